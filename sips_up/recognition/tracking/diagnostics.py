"""The diagnostics of each step of a `sips` observer, and its warnings."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.errors import InputError
from sips_up.planning.observations import Observation, Utterance
from sips_up.planning.world.state import State
from sips_up.recognition.filtering.forward_filter import UpdateDiagnostics
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.model.belief import Belief
from sips_up.recognition.tracking.observer_state import ObserverState
from sips_up.recognition.tracking.open_set import find_remaining_plan, predict_next_actions
from sips_up.recognition.tracking.tracker import Tracker

_MAX_LISTED_GOALS = 5  # unreachable goals named in one warning
_MAX_QUOTE_LENGTH = 60  # characters; a longer observation is not quoted in a warning


def is_anomalous(update_diagnostics: UpdateDiagnostics) -> bool:
    """Return whether an observation more probably than not was spurious or followed unobserved steps.

    Both probabilities are read from its `update_diagnostics`.
    """
    return update_diagnostics.gap_prob + update_diagnostics.spurious_prob > 0.5


def build_step_diagnostics(
    tracker: Tracker, observer_state: ObserverState, update_diagnostics: UpdateDiagnostics
) -> dict[str, Any]:
    """Return the JSON diagnostics of the step that produced `observer_state` and `update_diagnostics`."""
    filter_ = tracker.filter
    belief = observer_state.belief
    open_set_filter = tracker.open_set_filter
    diagnostics: dict[str, Any] = {}
    if filter_.noise_model.expects_gaps or open_set_filter or is_anomalous(update_diagnostics):
        diagnostics.update(missed=update_diagnostics.gap_prob, spurious=update_diagnostics.spurious_prob)
    if update_diagnostics.exogenous_prob:
        diagnostics.update(outside=update_diagnostics.exogenous_prob)
    if isinstance(observer_state.history[-1].evidence, Utterance):
        diagnostics.update(described=list(update_diagnostics.described_steps))
    if open_set_filter and observer_state.open_set_belief:
        plan = find_remaining_plan(filter_, belief, tracker.get_filter_goal_index(observer_state, None))
        diagnostics.update(
            surprise=update_diagnostics.surprise,
            slip=update_diagnostics.slip_prob,
            replan=update_diagnostics.replan_prob,
            no_listed_goal=open_set_filter.compute_unlisted_probability(observer_state.open_set_belief),
            next_actions=predict_next_actions(filter_, belief),
            plan=list(plan),
            plan_reaches_goal=plan.reaches_goal,
        )
    return diagnostics


def warn_about_anomaly(observation: Observation, update_diagnostics: UpdateDiagnostics) -> None:
    """Warn that `observation` follows unobserved steps or is misread, whichever `update_diagnostics` favours."""
    text = observation.text if 0 < len(observation.text) <= _MAX_QUOTE_LENGTH else "this observation"
    if update_diagnostics.gap_prob > update_diagnostics.spurious_prob:
        symptom = f"steps seem to be missing before {text}"
    else:
        symptom = f"{text} seems to be misread"
    message = f"{symptom}; allowing for that from here on (--complete refuses)"
    logging.getLogger("sips_up").warning("%s", InputError(message, observation.source, observation.line))


def warn_if_believed_dead_end(context: FilterContext, belief: Belief) -> None:
    """Warn if every state that the agent may believe in `belief` is a dead end, but the true state is not.

    The usual cause is a `believes` file that lists only the facts about which the agent is wrong.
    """
    extractor = context.planning_cache.get_or_build(FeatureExtractor)

    def is_dead_end(state: State) -> bool:
        """Return whether no goal is reachable from `state` in the delete relaxation."""
        return bool(np.isinf(extractor(state).estimates[RELAXED_PLAN_COST]).all())

    hypotheses = belief.hypotheses
    if all(is_dead_end(hypothesis.state) for hypothesis in hypotheses) and not is_dead_end(hypotheses[0].true_state):
        logging.getLogger("sips_up").warning(
            "the agent believes that no goal can be reached; the :init that it believes must "
            "list all that it takes to be true, and not only its mistakes"
        )


def warn_about_unreachable_goals(goals: Sequence[str]) -> None:
    """Warn that no plan reaches `goals`, a list of goal texts, unless it is empty."""
    if goals:
        suffix = f" and {len(goals) - _MAX_LISTED_GOALS} more" * (len(goals) > _MAX_LISTED_GOALS)
        goal_list = ", ".join(goals[:_MAX_LISTED_GOALS]) + suffix
        logging.getLogger("sips_up").warning("no plan can reach the goal %s", goal_list)
