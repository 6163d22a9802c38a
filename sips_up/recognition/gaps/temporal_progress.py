"""The filter's handling of temporal goals, beyond advancing their monitors at each step.

A *milestone* is a monitor that a goal needs to become true. The path through a long gap is only inferred, so it must
not count as violating a constraint, and the sampled plans are better evidence of which milestones precede the observed
action.
"""

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_kernel
from sips_up.planning.arrays import Ints
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.compiled_task import CompiledTask, try_action
from sips_up.planning.world.monitors import find_goal_monitors
from sips_up.planning.world.state import State, States, build_partial_state, get_fact_values, overwrite_facts
from sips_up.probability.weights import Floats, Indices
from sips_up.recognition.gaps.contingencies import PlanExecution
from sips_up.recognition.model.belief import Belief, Outcome
from sips_up.recognition.model.features import apply_goal_evidence

_MIN_MILESTONE_FRACTION = 0.7  # of the plans that contain an action, the fraction that must pass a milestone first
_UNSAMPLED_PLAN_PROB = 0.02  # the probability of the unsampled plans, which count as votes against every milestone


class MilestoneIndex:
    """An index of which of its goal's milestones hold before each step of the sampled plans."""

    def __init__(
        self, space: Space, start_state: State, executions: list[list[PlanExecution]], canonical_actions: Indices
    ) -> None:
        """Replay each goal's `executions` from `start_state`, recording which milestones hold before each step.

        A milestone is a monitor fact that a temporal goal needs to become true. `canonical_actions` maps each action
        index to the first with the same name.
        """
        rows = [np.empty((5, 0))]
        for goal_executions, facts in zip(executions, find_goal_monitors(space.task, is_desirable=True), strict=True):
            for plan, probability, _ in goal_executions if facts else ():
                states = np.tile(start_state, (len(plan) + 1, 1))
                length = _fill_plan_states(space.compiled_task, plan, states)
                steps = canonical_actions[plan[:length]]
                is_achieved = get_fact_values(states[:length], np.array(facts))
                prior_occurrences = np.tril(steps[:, None] == steps, -1).sum(axis=1)
                columns = (steps[:, None], prior_occurrences[:, None], facts, is_achieved, probability)
                rows.append(np.reshape(np.broadcast_arrays(*columns), (5, -1)))
        *keys, self._is_achieved, self._probabilities = np.concatenate(rows, axis=1)
        self._actions, self._prior_occurrences, self._facts = np.array(keys, np.intp)

    def find_achieved_milestones(self, action_counts: Floats, likelihoods: Floats) -> list[int]:
        """Return the temporal goals' monitor facts that hold before the observed action in most plans that contain it.

        `action_counts` (earlier observations) and `likelihoods` (of this one) are by action. An action observed n times
        before is matched with its occurrence n + 1 in each plan.
        """
        is_next_occurrence = self._prior_occurrences == action_counts[self._actions].round()
        weights = is_next_occurrence * likelihoods[self._actions] / likelihoods.max() * self._probabilities
        votes = np.bincount(self._facts, weights * (self._is_achieved - _MIN_MILESTONE_FRACTION))
        return np.flatnonzero(votes > _UNSAMPLED_PLAN_PROB).tolist()


@compile_kernel
def _fill_plan_states(compiled_task: CompiledTask, plan: Ints, states: States) -> int:
    """Fill `states[1:]` by applying `plan` from `states[0]`, and return the number of steps that were applicable."""
    for step in range(len(plan)):
        if not try_action(compiled_task, states, step, plan[step], step + 1):
            return step
    return len(plan)


def find_violation_monitors(planning_cache: PlanningCache) -> Indices:
    """Return the monitor facts of `planning_cache.task` that record a violated constraint."""
    return np.array([monitor.fact for monitor in planning_cache.task.monitors if not monitor.is_desirable], np.intp)


def clear_new_violations(planning_cache: PlanningCache, old_state: State, inferred_state: State) -> State:
    """Return a copy of `inferred_state` that records no temporal constraint as violated unless `old_state` does."""
    violation_monitors = planning_cache.get_or_build(find_violation_monitors)
    monitors_to_clear = violation_monitors[~get_fact_values(old_state, violation_monitors)].tolist()
    return planning_cache.space.derive_facts(
        overwrite_facts(inferred_state, build_partial_state(planning_cache.task, (), monitors_to_clear))
    )


def copy_monitors(task: Task, state: State, source_state: State) -> State:
    """Return `state` with the temporal-goal monitor facts of `source_state`, as a copy with stale derived facts."""
    facts = np.array([monitor.fact for monitor in task.monitors], np.intp)
    is_true = get_fact_values(source_state, facts)
    return overwrite_facts(state, build_partial_state(task, facts[is_true].tolist(), facts[~is_true].tolist()))


def penalize_constraint_violations(
    planning_cache: PlanningCache, belief: Belief, outcomes: list[Outcome], slip_prob: float
) -> None:
    """Reweight `outcomes` in place by `slip_prob` for each goal whose own constraint the step has just violated.

    The features penalise a dead end only mildly, since an agent may not foresee it, but a violation requires a slip.
    """
    violation_monitors = planning_cache.get_or_build(find_violation_monitors)
    feature_extractor = planning_cache.get_or_build(FeatureExtractor)
    map_states = {hypothesis.initial_state: hypothesis.state for hypothesis in reversed(belief.hypotheses)}
    for outcome in outcomes:
        new_state = outcome.hypothesis.state
        old_state = map_states.get(outcome.hypothesis.initial_state, new_state)
        if (
            not outcome.is_exogenous
            and (get_fact_values(new_state, violation_monitors) > get_fact_values(old_state, violation_monitors)).any()
        ):
            was_unreachable, is_unreachable = (
                np.isinf(feature_extractor(state).estimates[RELAXED_PLAN_COST]) for state in (old_state, new_state)
            )
            is_violated = is_unreachable & ~was_unreachable & planning_cache.get_or_build(_find_constrained_goals)
            apply_goal_evidence(outcome.hypothesis, np.where(is_violated, slip_prob, 1.0))


def _find_constrained_goals(planning_cache: PlanningCache) -> NDArray[np.bool_]:
    """Return, for each goal of `planning_cache.task`, whether it depends on a violation monitor."""
    return np.array(
        [bool(goal_monitors) for goal_monitors in find_goal_monitors(planning_cache.task, is_desirable=False)]
    )
