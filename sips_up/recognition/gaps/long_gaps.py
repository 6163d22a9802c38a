"""The likelihood of an action after any number of unobserved steps, and the state that the action implies.

Summing over all paths is intractable. The action is instead drawn from a mixture of four components, of which the last
three have the names of their `GapWeights`:

    sampled plans   one of their steps that has not been observed (`UnobservedStepModel`)
    `lookalike`     an action with the effects of such steps (`EffectSimilarityModel`)
    `trusting`      a step of a relaxed plan from the hypothesis's state
    `wary`          the same from its relaxed state, which still has the facts that earlier actions deleted,
                    in case one of those actions was spurious or wrongly inferred

A component with no steps left falls back on `trusting`. The action implies its precondition, and so a relaxed plan for
the literals that did not hold. The new state is the result of forcing those steps.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sips_up.agents.features import PERTURBATION_SCALE, FeatureExtractor
from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_kernel, compile_routine
from sips_up.errors import check_range
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    compute_step_depth,
    extract_plan_for_facts,
    extract_relaxed_plan,
    get_step_action,
    get_step_repetitions,
    is_goal_reachable,
    load_states,
    propagate_costs,
)
from sips_up.planning.world.compiled_task import CompiledTask, apply_action, update_derived_facts
from sips_up.planning.world.state import (
    Mask,
    State,
    States,
    build_partial_state,
    copy_state,
    merge_facts,
    overwrite_facts,
    set_literal,
)
from sips_up.probability.weights import Floats
from sips_up.recognition.gaps.plan_prior import PlanPrior
from sips_up.recognition.gaps.temporal_progress import clear_new_violations, copy_monitors
from sips_up.recognition.model.belief import StateHypothesis

_RANDOM_WAIT_PROB = 0.05  # the probability of a wait that is independent of the goal
_TERMINATION_PROB = 0.5  # the probability of no further observation, once no steps remain
_MAX_REPETITIONS = 1000  # of one forced step
_STATE_ROW, _RELAXED_ROW, _SCRATCH_ROW = range(3)  # in the kernels' `rows`

type GapEndpoint = tuple[State, State, float]  # a possible result of a gap: (state, relaxed state, probability)


@dataclass(frozen=True)
class GapWeights:
    """The odds of three models of the action after a long gap against the sampled plans, and a prior on noise."""

    lookalike: float = 0.058  # an action with effects like those of the sampled plans
    trusting: float = 0.039  # a step of a relaxed plan from the current state
    wary: float = 0.23  # a step of a relaxed plan from the relaxed state
    strays: float = 2.9  # in a noisy sequence, the typical odds of a spurious action times the sequence length

    def __post_init__(self) -> None:
        for field in fields(self):
            check_range(field.name, getattr(self, field.name), 1e-9, 1e9)


class RelaxedPlanPrediction(NamedTuple):
    """What relaxed plans predict about the next observation. Each array is by goal."""

    observation_probs: Floats  # the probability that the next observed step matches the observation
    exhausted_probs: Floats  # the probability that all remaining steps are unobserved
    remaining_steps: Floats  # the mean length of the relaxed plans; inf if there are none


class LongGapModel:
    """The mixture model of the next observed action, and of the resulting state, after a gap of any length."""

    def __init__(
        self, planning_cache: PlanningCache, plan_prior: PlanPrior, weights: GapWeights, never_negated_facts: Mask
    ) -> None:
        """Set up a mixture of four models of the action that is observed after a gap.

        The action is a step of a sampled plan in `plan_prior` (odds 1), has effects similar to such steps (odds
        `weights.lookalike`), or is a step of a relaxed plan from the state (`weights.trusting`) or from the relaxed
        state (`weights.wary`). The relaxed state never loses `never_negated_facts`, which no condition needs false.
        """
        self._planning_cache = planning_cache
        self._plan_prior = plan_prior
        self._never_negated_facts = never_negated_facts
        odds = np.array([1, weights.lookalike, weights.trusting, weights.wary])
        self._mixture_weights = odds / odds.sum()
        self._feature_extractor = planning_cache.get_or_build(FeatureExtractor)

    def precompute_models(self) -> None:
        """Build the lazily computed models of the sampled plans, so that the first gap is not delayed."""
        _ = self._plan_prior.step_model, self._plan_prior.effect_model

    def compute_goal_likelihoods(
        self, hypothesis: StateHypothesis, action_counts: Floats, likelihoods: Floats
    ) -> Floats:
        """Return, by goal, the likelihood of an observation after a gap that starts at `hypothesis`.

        `action_counts` (earlier observations) and `likelihoods` are by action. All-zero `likelihoods` mean a wait.
        """
        state_prediction = self._predict_from_relaxed_plans(hypothesis.state, likelihoods)
        relaxed_prediction = self._predict_from_relaxed_plans(hypothesis.relaxed_state, likelihoods)
        step_model, effect_model = self._plan_prior.step_model, self._plan_prior.effect_model
        plan_likelihoods, exhausted_probs = step_model.compute_goal_likelihoods(action_counts, likelihoods)
        is_wait = not likelihoods.any()
        fallback_likelihoods = state_prediction.exhausted_probs if is_wait else state_prediction.observation_probs
        effect_likelihoods = 0.0 if is_wait else effect_model.compute_goal_likelihoods(likelihoods)
        component_likelihoods = [
            plan_likelihoods + exhausted_probs * fallback_likelihoods,
            effect_likelihoods + effect_model.exhausted_probs * fallback_likelihoods,
            fallback_likelihoods,
            relaxed_prediction.observation_probs + relaxed_prediction.exhausted_probs * fallback_likelihoods,
        ]
        continue_probs = 1 - _TERMINATION_PROB / (1 + _replace_infinite_steps(state_prediction.remaining_steps))
        return (self._mixture_weights @ component_likelihoods + _RANDOM_WAIT_PROB * is_wait) * continue_probs

    def estimate_remaining_steps(self, state: State) -> Floats:
        """Return each goal's relaxed plan length from `state`. An unreachable goal gets the greatest finite length."""
        return _replace_infinite_steps(
            self._predict_from_relaxed_plans(state, np.zeros(len(self._planning_cache.task.actions))).remaining_steps
        )

    def infer_endpoints(self, hypothesis: StateHypothesis, actions: tuple[int, ...]) -> list[GapEndpoint]:
        """Return each (state, relaxed state, probability) that may follow unobserved steps and then one of `actions`.

        The action is the one that is cheapest to enable from `hypothesis`, and the steps are a relaxed plan for its
        precondition. There is one result for each of its stochastic outcomes in `actions`.
        """
        space, task = self._planning_cache.space, self._planning_cache.task
        rows = np.array([hypothesis.state, hypothesis.relaxed_state, hypothesis.state])
        common_arguments = space.compiled_task, self._never_negated_facts
        action = _force_nearest_precondition(
            *common_arguments, space.relaxation, self._relaxed_fact_by_literal, rows, np.array(actions, np.int32)
        )
        if task.monitors:
            rows[_STATE_ROW] = clear_new_violations(self._planning_cache, hypothesis.state, rows[_STATE_ROW])
        group = task.actions[action].group
        endpoints = []
        for outcome in [candidate for candidate in actions if task.actions[candidate].group == group >= 0] or [action]:
            _force_action_kernel(*common_arguments, successor_rows := rows.copy(), outcome)
            endpoints.append(
                (successor_rows[_STATE_ROW], successor_rows[_RELAXED_ROW], task.actions[outcome].probability)
            )
        return endpoints

    def add_implied_milestones(
        self, endpoints: list[GapEndpoint], action_counts: Floats, likelihoods: Floats
    ) -> list[GapEndpoint]:
        """Return `endpoints` with the milestones that precede the observed action in the sampled plans made true.

        A milestone is a monitor fact that a temporal goal needs to become true. `action_counts` (earlier observations)
        and `likelihoods` (of this one) are by action.
        """
        space = self._planning_cache.space
        if not likelihoods.any():
            return endpoints
        milestone_facts = self._plan_prior.milestones.find_achieved_milestones(action_counts, likelihoods)
        assignment = build_partial_state(space.task, milestone_facts, ())
        return [
            (
                space.derive_facts(overwrite_facts(state, assignment)),
                overwrite_facts(relaxed_state, assignment),
                probability,
            )
            for state, relaxed_state, probability in endpoints
        ]

    def clear_gap_violations(self, old_hypothesis: StateHypothesis, new_hypothesis: StateHypothesis) -> State:
        """Return `new_hypothesis.state` without constraint violations by unobserved steps since `old_hypothesis`."""
        task, planning_cache = self._planning_cache.task, self._planning_cache
        previous_state = clear_new_violations(planning_cache, old_hypothesis.state, new_hypothesis.previous_state)
        return planning_cache.space.derive_facts(copy_monitors(task, new_hypothesis.state, previous_state))

    @cached_property
    def _relaxed_fact_by_literal(self) -> Ints:
        """For each encoded literal of a precondition, the fact that represents it in the relaxation."""
        facts = self._planning_cache.space.relaxation.facts
        fact_by_literal = np.repeat(np.arange(len(facts), dtype=np.int32), 2)
        complements = np.flatnonzero(facts["optional"])
        fact_by_literal[2 * facts["negates"][complements] + 1] = complements
        return fact_by_literal

    def _predict_from_relaxed_plans(self, state: State, likelihoods: Floats) -> RelaxedPlanPrediction:
        """Return the prediction of relaxed plans from `state` for an observation with `likelihoods` by action."""
        prediction = RelaxedPlanPrediction(*np.zeros((3, len(self._planning_cache.task.goals))))
        rows = self._planning_cache.space.derive_facts(state[None])
        feature_extractor = self._feature_extractor
        _fill_relaxed_plan_prediction(
            feature_extractor.relaxation, feature_extractor.lane_count, rows, likelihoods, *prediction
        )
        return prediction


def _replace_infinite_steps(step_counts: Floats) -> Floats:
    """Return `step_counts` with inf replaced by the greatest finite count, or by 1 if that is greater."""
    is_finite = np.isfinite(step_counts)
    return np.where(is_finite, step_counts, step_counts.max(where=is_finite, initial=1.0))


@compile_kernel
def _fill_relaxed_plan_prediction(
    relaxation: Relaxation,
    lane_count: int,
    rows: States,
    likelihoods: Floats,
    observation_probs: Floats,
    exhausted_probs: Floats,
    remaining_steps: Floats,
) -> None:
    """Fill the last three arrays, by goal and zero on entry, with means over `lane_count` relaxed plans from `rows[0]`.

    They are the probability that the next observed step matches `likelihoods[action]`, the probability that no further
    step is observed, and the plan length (inf if there is no plan). A step with d predecessors has weight 1/(1+d): the
    probability that all d are unobserved under a uniform prior on the miss rate.
    """
    load_states(relaxation, rows, np.zeros(1, np.int32), 1, True)
    propagate_costs(relaxation, True, True)
    for goal in range(len(remaining_steps)):
        if not is_goal_reachable(relaxation, goal, 0):
            exhausted_probs[goal], remaining_steps[goal] = 1.0, np.inf
            continue
        for lane in range(lane_count):
            matching_weight = total_weight = plan_length = 0.0
            for step in range(extract_relaxed_plan(relaxation, goal, lane)):
                action = get_step_action(relaxation, step)
                if action >= 0:
                    depth = compute_step_depth(relaxation, step, lane) / (1 + PERTURBATION_SCALE / 2)
                    repetitions = get_step_repetitions(relaxation, step)
                    weight = 1 / (1 + depth) + np.log((depth + repetitions + 0.5) / (depth + 1.5))
                    total_weight += weight
                    matching_weight += weight * likelihoods[action]
                    plan_length += repetitions
            total_weight += 1 / (1 + plan_length)
            observation_probs[goal] += matching_weight / total_weight / lane_count
            exhausted_probs[goal] += 1 / (1 + plan_length) / total_weight / lane_count
            remaining_steps[goal] += plan_length / lane_count


@compile_kernel
def _force_nearest_precondition(
    compiled_task: CompiledTask,
    never_negated_facts: Mask,
    relaxation: Relaxation,
    fact_by_literal: Ints,
    rows: States,
    actions: Ints,
) -> int:
    """Return the one of `actions` whose precondition has the least relaxed cost, and achieve that precondition.

    `rows` is (state, relaxed state, scratch) and is updated in place by a relaxed plan; the returned action itself is
    not applied. `fact_by_literal` maps encoded literals to facts of `relaxation`.
    """
    load_states(relaxation, rows, np.zeros(1, np.int32), 1, True)
    propagate_costs(relaxation, True, True)
    nearest_action, min_cost = actions[0], np.inf
    for action in actions:
        cost = 0.0
        for index in range(compiled_task.actions[action]["start"], compiled_task.actions[action]["end"]):
            cost += relaxation.costs[fact_by_literal[compiled_task.index_buffer[index]], 0]
        if cost < min_cost:
            nearest_action, min_cost = action, cost
    start = compiled_task.actions[nearest_action]["start"]
    end = compiled_task.actions[nearest_action]["end"]
    facts, fact_count = np.empty(end - start, np.int32), 0
    for index in range(start, end):
        facts[fact_count] = fact_by_literal[compiled_task.index_buffer[index]]
        fact_count += relaxation.costs[facts[fact_count], 0] < np.inf
    plan_length = extract_plan_for_facts(relaxation, facts, 0, fact_count, 0)
    depths = np.empty(plan_length)
    for step in range(plan_length):
        depths[step] = compute_step_depth(relaxation, step, 0)
    for _ in range(plan_length):  # in ascending order of depth
        step = plan_length - 1
        for candidate_step in range(plan_length - 2, -1, -1):
            step = candidate_step if depths[candidate_step] < depths[step] else step
        depths[step] = np.inf
        if get_step_action(relaxation, step) >= 0:
            for _ in range(int(min(np.ceil(get_step_repetitions(relaxation, step)), _MAX_REPETITIONS))):
                _force_action(compiled_task, never_negated_facts, rows, get_step_action(relaxation, step))
    return nearest_action


@compile_kernel
def _force_action_kernel(compiled_task: CompiledTask, never_negated_facts: Mask, rows: States, action: int) -> None:
    """Make the precondition of `action` true and apply it in `rows`. This is Python's entry to `_force_action`."""
    _force_action(compiled_task, never_negated_facts, rows, action)


@compile_routine
def _force_action(compiled_task: CompiledTask, never_negated_facts: Mask, rows: States, action: int) -> None:
    """Make the precondition of `action` true and apply it, in place in `rows`: (state, relaxed state, scratch).

    The relaxed state keeps those of `never_negated_facts` that the action deletes.
    """
    for index in range(compiled_task.actions[action]["start"], compiled_task.actions[action]["end"]):
        set_literal(rows, _STATE_ROW, compiled_task.index_buffer[index])
    update_derived_facts(compiled_task, rows, _STATE_ROW)
    apply_action(compiled_task, rows, _STATE_ROW, action, _SCRATCH_ROW)
    merge_facts(rows, _RELAXED_ROW, _STATE_ROW, never_negated_facts)
    copy_state(rows, _SCRATCH_ROW, rows, _RELAXED_ROW)
    merge_facts(rows, _STATE_ROW, _RELAXED_ROW, never_negated_facts)
    copy_state(rows, _SCRATCH_ROW, rows, _STATE_ROW)
