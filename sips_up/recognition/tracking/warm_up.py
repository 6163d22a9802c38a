"""Loading the filter's kernels before the first observation, so that no step waits for them."""

import numpy as np

from sips_up.agents.features import FeatureExtractor
from sips_up.agents.model import compute_random_policy
from sips_up.planning.observations import ActionSeen, StateSeen, WaitSeen
from sips_up.planning.search.satisficing import sample_plan
from sips_up.planning.world.state_registry import WAIT
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.likelihoods.exogenous import apply_exogenous_change, repair_plans_after_change
from sips_up.recognition.plans.sampling import build_satisficers


def preload_kernels(filter_: ForwardFilter, load_all: bool) -> None:
    """Load the compiled kernels of `filter_` by running an update and discarding its result.

    If `load_all`, also load those for state observations, gaps, exogenous changes and stopping.
    """
    space, initial_belief = filter_.planning_cache.space, filter_.create_initial_belief(0.0)
    hypothesis, expansions = initial_belief.hypotheses[0], space.expansions
    action = int(space.get_transitions(hypothesis.state)["action"][-1])
    next_belief, _ = filter_.update_belief(initial_belief, WaitSeen() if action == WAIT else ActionSeen("", (action,)))
    # Timed after the update above, so that the measurement excludes kernel loading.
    filter_.planning_cache.get_or_build(FeatureExtractor).extract_timed(hypothesis.state)
    if load_all:
        filter_.update_belief(next_belief, StateSeen("", (), ()))
        filter_.compute_weights_if_stopped(next_belief)
        compute_random_policy(space.get_transitions(hypothesis.state))
        filter_.action_updater.makes_map_goal_unreachable(hypothesis, hypothesis.state)
        repair_plans_after_change(filter_, hypothesis, hypothesis.state, None)
        sample_plan(filter_.planning_cache.get_or_build(build_satisficers)[0], hypothesis.state, 0, budget=1)
        if other_actions := filter_.goal_hypotheses.other_agent_actions:
            filter_.joint_gap_model.infer_endpoints(hypothesis, (min(other_actions),))
            apply_exogenous_change(filter_, initial_belief, hypothesis, next_belief.hypotheses[0].state)
        if space.task.actions:
            filter_.short_gap_search.find_paths_to_action(hypothesis.state, (0,))
            filter_.long_gap_model.infer_endpoints(hypothesis, (0,))
        if not filter_.noise_model.is_complete:
            filter_.long_gap_model.compute_goal_likelihoods(
                hypothesis, initial_belief.action_counts, np.eye(1, len(initial_belief.action_counts))[0]
            )
    space.expansions = expansions
