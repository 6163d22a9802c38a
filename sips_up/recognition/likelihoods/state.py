"""The outcomes that can explain a state observation, by source.

the next step   every successor has some likelihood (`sensor`)
no step         where actions are reported, a partial observation may fall between two of them
a gap           a longer path matches it better (`path_search`)
an event        before the step, the state changed to match facts observed with confidence (`exogenous`)
none of those   it is a sensor fault, a larger event, or a gap too long to find
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.planning_cache import Situation
from sips_up.planning.observations import CONFIDENCE_THRESHOLD, StateSeen
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.time_budget import is_deadline_passed
from sips_up.planning.trace import follow
from sips_up.planning.world.state import State, build_partial_state, count_mismatches, unpack
from sips_up.probability.weights import Floats
from sips_up.recognition.likelihoods.context import (
    FilterContext,
    collapse_hypotheses,
    create_jump_outcome,
    find_max_mass,
)
from sips_up.recognition.likelihoods.exogenous import apply_exogenous_change
from sips_up.recognition.model.belief import Belief, Outcome, StateHypothesis, group_by_initial_state
from sips_up.recognition.model.noise_rates import LOW_MISS_RATE
from sips_up.recognition.model.path_search import GapPath
from sips_up.recognition.model.prediction import PredictedBelief
from sips_up.recognition.model.sensor import StateLikelihood

_LOG_ODDS_PER_COST = 0.7  # a goal's gain in log odds for each unit by which a recovery reduces its cost to go
_MAX_COST_DIFFERENCE = 8.0
_MAX_SEARCHED_HYPOTHESES = 4
_EVENTS_PER_FACT = 4  # the assumed number of possible events, for each fact of the task
_MAX_EXACT_SENSOR_PROB = 0.999  # upper bound on the posterior probability of an exact sensor
_EXACT_SENSOR_DECAY = 2 / 3  # the factor for that probability after an observation that no step explains
_UNREPORTED_EVENT_PROB = 0.05  # the probability of an unreported event that changes a given fact
_ADDITIONAL_FACT_PROB = 0.2  # the probability that it also changes another given fact
_NO_STEP_ODDS = 9.0  # if the observation shows no change; otherwise 1, since it may replace a reported action
_MIN_NO_STEP_LIKELIHOOD = 1e-12  # relative to the best state's; an outcome with no step is pruned below it
_MAX_PLAUSIBLE_GAP_LENGTH = 3  # steps; at a low miss rate, a longer path does not rule out an event


class StateObservationResult(NamedTuple):
    """The outcomes of a state observation, with the updated probability that the sensor is exact."""

    outcomes: list[Outcome]
    log_scale: float  # to be added to the log of the outcomes' mass
    exact_sensor_prob: float
    surprise: float | None = None  # in nats; None unless the observation contradicted every state


def compute_state_outcomes(context: FilterContext, belief: Belief, observation: StateSeen) -> StateObservationResult:
    """Return the outcomes that explain the state `observation`: by one step, no step, a gap or an unreported event.

    If it contradicts all of those, the outcomes force the state to match it, and the result's `surprise` is set.
    """
    state_likelihood = StateLikelihood(context.sensor, observation, belief.exact_sensor_prob)
    is_complete = context.noise_model.is_complete
    predicted_beliefs = [
        context.dynamics.predict_belief(hypothesis, belief.step_count) for hypothesis in belief.hypotheses
    ]
    decision_contexts = [context.create_decision_context(hypothesis) for hypothesis in belief.hypotheses]
    end_states = np.concatenate([decision_context.successors for decision_context in decision_contexts])
    is_contradiction = state_likelihood.contradicts_states(end_states)
    paths_by_index = dict[int, list[GapPath]]()
    gap_candidates = []
    map_indices = _find_map_hypothesis_indices(belief)
    no_step_odds = compute_no_step_odds(context, belief, observation)
    if is_contradiction or not (is_complete or state_likelihood.compute_errors(end_states).min() == 0):
        use_large_budget = (
            is_contradiction or max(belief.exact_sensor_prob, predicted_beliefs[0].miss_rate) > LOW_MISS_RATE
        )
        paths_by_index = {
            index: context.short_gap_search.find_paths_to_observation(
                belief.hypotheses[index].state, state_likelihood, use_large_budget
            )
            for index in map_indices
        }
        if len(observation.true) + len(observation.false) < len(context.task.facts):
            # A partial observation is easily attributed to noise, so a less probable hypothesis may be the true one.
            gap_candidates = [
                (
                    predicted,
                    context.short_gap_search.find_paths_to_observation(
                        predicted.hypothesis.state, state_likelihood, use_large_budget
                    ),
                )
                for index, predicted in enumerate(predicted_beliefs[:_MAX_SEARCHED_HYPOTHESES])
                if index not in map_indices and predicted.mass > context.budget.search_threshold
            ]
        gap_candidates = [
            *((predicted_beliefs[index], gap_paths) for index, gap_paths in paths_by_index.items()),
            *gap_candidates,
        ]
        end_states = np.concatenate(
            [end_states, *(path.end_state[None] for _, gap_paths in gap_candidates for path in gap_paths)]
        )
    outcomes: list[Outcome] = []
    all_paths = [path for _, gap_paths in gap_candidates for path in gap_paths]
    event_hypotheses = _infer_unreported_events(
        context, belief, observation, decision_contexts, all_paths, predicted_beliefs[0].miss_rate
    )
    if event_hypotheses or not (is_contradiction and (is_complete or state_likelihood.contradicts_states(end_states))):
        event_contexts = [context.create_decision_context(hypothesis) for hypothesis in event_hypotheses]
        state_likelihood.set_log_scale(
            np.concatenate([end_states, *(event_context.successors for event_context in event_contexts)])
        )
        if not is_complete:
            for predicted, gap_paths in gap_candidates:
                outcomes += _compute_gap_outcomes(context, belief, predicted, state_likelihood, gap_paths)
        if event_hypotheses:
            event_predictions = [
                context.dynamics.predict_belief(hypothesis, belief.step_count) for hypothesis in event_hypotheses
            ]
            event_outcomes = _add_next_step_outcomes(
                context, belief, event_predictions, event_contexts, state_likelihood, []
            )
            event_outcomes += compute_no_step_outcomes(event_hypotheses, state_likelihood, no_step_odds)
            outcomes = _combine_event_and_gap_outcomes(event_outcomes, outcomes, len(context.task.facts))
        outcomes = _add_next_step_outcomes(
            context, belief, predicted_beliefs, decision_contexts, state_likelihood, outcomes
        )
        outcomes += compute_no_step_outcomes(belief.hypotheses, state_likelihood, no_step_odds)
    if not outcomes:
        hypothesis_groups = zip(group_by_initial_state(belief.hypotheses).values(), map_indices, strict=True)
        recovery_inputs = [
            (collapse_hypotheses(hypotheses), paths_by_index.get(index, [])) for hypotheses, index in hypothesis_groups
        ]
        return _recover_from_contradiction(
            context, belief, predicted_beliefs[0].miss_rate, state_likelihood, observation, recovery_inputs
        )
    exact_sensor_prob = belief.exact_sensor_prob
    if exact_sensor_prob and not observation.flips:
        exact_posteriors = state_likelihood.compute_exact_sensor_posteriors(
            np.array([outcome.hypothesis.state for outcome in outcomes])
        )
        exact_posteriors[[outcome.is_exogenous for outcome in outcomes]] = _EXACT_SENSOR_DECAY * exact_sensor_prob
        exact_sensor_prob = float(np.average(exact_posteriors, weights=[outcome.mass for outcome in outcomes]))
    return StateObservationResult(outcomes, state_likelihood.log_scale, min(exact_sensor_prob, _MAX_EXACT_SENSOR_PROB))


def compute_no_step_odds(context: FilterContext, belief: Belief, observation: StateSeen) -> float:
    """Return the odds that the agent took no step between the previous observation and `observation`.

    They are 0 unless `observation` is partial and actions have been observed too.
    """
    if not (observation.partial and belief.has_observed_actions):
        return 0.0
    observed_literals = build_partial_state(context.task, observation.true, observation.false)[None]
    has_new_information = count_mismatches(belief.hypotheses[0].true_state[None], observed_literals).any()
    return 1.0 if has_new_information else _NO_STEP_ODDS


def compute_no_step_outcomes(
    hypotheses: Sequence[StateHypothesis], state_likelihood: StateLikelihood, no_step_odds: float
) -> list[Outcome]:
    """Return `hypotheses` as outcomes, weighted by `no_step_odds` times the likelihood of their true states."""
    if not no_step_odds:
        return []
    likelihoods = no_step_odds * state_likelihood.compute_likelihoods(
        np.array([hypothesis.true_state for hypothesis in hypotheses])
    )
    pairs = zip(hypotheses, likelihoods.tolist(), strict=True)
    return [
        Outcome(hypothesis, hypothesis.weights.sum()).scale_mass(likelihood)
        for hypothesis, likelihood in pairs
        if likelihood > _MIN_NO_STEP_LIKELIHOOD
    ]


def _find_map_hypothesis_indices(belief: Belief) -> list[int]:
    """Return the index in `belief.hypotheses` of the most probable hypothesis of each initial state."""
    index_by_initial_state: dict[InitialState, int] = {}
    for index, hypothesis in enumerate(belief.hypotheses):
        index_by_initial_state.setdefault(hypothesis.initial_state, index)
    return list(index_by_initial_state.values())


def _combine_event_and_gap_outcomes(
    event_outcomes: list[Outcome], gap_outcomes: list[Outcome], fact_count: int
) -> list[Outcome]:
    """Return `event_outcomes` marked as exogenous, then `gap_outcomes` scaled up to at most the events' total mass.

    An event's mass is overestimated, since it omits the prior of this change among all possible changes, whose number
    grows with the task's `fact_count`. Gaps that explain the same observation are scaled up likewise, so that the
    comparison is unbiased.
    """
    event_mass = sum(outcome.mass for outcome in event_outcomes)
    event_prior = 1 / (_EVENTS_PER_FACT * max(fact_count, 1))
    factor = (
        max(event_mass / (event_mass * event_prior + sum(outcome.mass for outcome in gap_outcomes)), 1.0)
        if event_mass
        else 1.0
    )
    return [outcome._replace(is_exogenous=True) for outcome in event_outcomes] + [
        outcome.scale_mass(factor) for outcome in gap_outcomes
    ]


def _infer_unreported_events(
    context: FilterContext,
    belief: Belief,
    observation: StateSeen,
    decision_contexts: list[Situation],
    paths: list[GapPath],
    miss_rate: float,
) -> list[StateHypothesis]:
    """Return the probable hypotheses of `belief` after an unreported event that explains `observation`.

    The event changes the facts that were observed with confidence. In a partial observation without confidences, all
    facts count as such, with the probability that the sensor is exact. The list is empty if a successor in
    `decision_contexts` (one per hypothesis) matches those facts, or one of the gap `paths` that is plausible at
    `miss_rate`.
    """
    if observation.flips:
        confident_facts = {fact for fact, flip_prob in observation.flips if 1 - flip_prob >= CONFIDENCE_THRESHOLD}
        event_prob = _UNREPORTED_EVENT_PROB
    elif belief.exact_sensor_prob > _UNREPORTED_EVENT_PROB and observation.partial:
        confident_facts = {*observation.true, *observation.false}
        event_prob = _UNREPORTED_EVENT_PROB * belief.exact_sensor_prob
    else:
        return []
    true_facts = confident_facts.intersection(observation.true)
    false_facts = confident_facts.intersection(observation.false)
    max_gap_length = (
        0 if context.noise_model.is_complete else _MAX_PLAUSIBLE_GAP_LENGTH if miss_rate < LOW_MISS_RATE else np.inf
    )
    end_states = [decision_context.successors for decision_context in decision_contexts]
    end_states += [path.end_state[None] for path in paths if len(path.actions) <= max_gap_length]
    observed_literals = build_partial_state(context.task, true_facts, false_facts)[None]
    if count_mismatches(np.concatenate(end_states), observed_literals).min() == 0:
        return []
    event_hypotheses = []
    candidates = enumerate(belief.hypotheses[:_MAX_SEARCHED_HYPOTHESES])
    probable_indices = [
        index for index, hypothesis in candidates if hypothesis.weights.sum() > context.budget.search_threshold
    ]
    for index in sorted({*_find_map_hypothesis_indices(belief), *probable_indices}):
        hypothesis, successors = belief.hypotheses[index], decision_contexts[index].successors
        error_counts = count_mismatches(successors, observed_literals)[:, 0]
        # The event explains either all mismatches, or those that remain after the best-matching step.
        for successor_index in sorted({0, int(error_counts.argmin())}):
            facts = unpack(context.task, successors[successor_index])
            event = StateSeen("", tuple(true_facts - facts), tuple(false_facts & facts))
            state = follow(context.planning_cache.space, hypothesis.state, event)
            weight = event_prob * _ADDITIONAL_FACT_PROB ** min(int(error_counts[successor_index]) - 1, 100)
            event_hypotheses.append(apply_exogenous_change(context, belief, hypothesis, state, weight).hypothesis)
    return event_hypotheses


def _compute_gap_outcomes(
    context: FilterContext,
    belief: Belief,
    predicted: PredictedBelief,
    state_likelihood: StateLikelihood,
    paths: list[GapPath],
) -> list[Outcome]:
    """Return the outcomes of following each of `paths` from `predicted`, with only the last step observed."""

    def compute_last_step_likelihoods(decision_context: Situation) -> Floats:
        likelihoods = state_likelihood.compute_likelihoods(decision_context.successors)
        return likelihoods * (likelihoods == likelihoods.max())

    # A gap that sensor noise could explain instead does not justify searches.
    skip_search = max(belief.exact_sensor_prob, predicted.miss_rate) < LOW_MISS_RATE
    return [
        outcome
        for rank, path in enumerate(paths)
        for outcome in context.compute_path_outcomes(
            belief, predicted, path.actions[:-1], compute_last_step_likelihoods, skip_search or rank > 0
        )
    ]


def _add_next_step_outcomes(
    context: FilterContext,
    belief: Belief,
    predicted_beliefs: list[PredictedBelief],
    decision_contexts: list[Situation],
    state_likelihood: StateLikelihood,
    outcomes: list[Outcome],
) -> list[Outcome]:
    """Return `outcomes` plus those of one step from each of `predicted_beliefs`, weighted by `state_likelihood`."""
    all_likelihoods = [
        state_likelihood.compute_likelihoods(decision_context.successors) for decision_context in decision_contexts
    ]
    mass_bounds = [
        predicted.mass * likelihoods.max()
        for predicted, likelihoods in zip(predicted_beliefs, all_likelihoods, strict=True)
    ]
    # The best successor has at least a slip's weight, so one with a far lower likelihood is negligible.
    min_mass = max(mass_bounds) * context.agent.slip_prob * context.budget.negligible / 2
    source_probs = context.noise_model.get_source_probabilities(belief.step_count).next_step_or_gap
    seed = context.compute_seed(belief)
    for index in sorted(range(len(mass_bounds)), key=mass_bounds.__getitem__, reverse=True):
        predicted, likelihoods = predicted_beliefs[index], all_likelihoods[index]
        is_past_cutoff = is_deadline_passed(context.planning_cache.space.cutoff)
        if is_past_cutoff and any(
            outcome.hypothesis.initial_state == predicted.hypothesis.initial_state for outcome in outcomes
        ):
            continue
        likelihoods[predicted.mass * likelihoods * len(likelihoods) < min_mass] = 0.0
        outcomes = outcomes + context.action_updater.compute_outcomes(
            predicted, decision_contexts[index], likelihoods, source_probs, seed, find_max_mass(outcomes)
        )
    return outcomes


def _recover_from_contradiction(
    context: FilterContext,
    belief: Belief,
    miss_rate: float,
    state_likelihood: StateLikelihood,
    observation: StateSeen,
    recovery_inputs: list[tuple[StateHypothesis, list[GapPath]]],
) -> StateObservationResult:
    """Return outcomes that keep the goal weights and move each initial state's hypothesis to match `observation`.

    `recovery_inputs` has the collapsed hypothesis and the gap paths of each initial state. If no path matches, the
    observation overwrites the state, and half of the mass keeps the old state in case of a sensor fault.
    """
    end_states = np.array([paths[0].end_state if paths else hypothesis.state for hypothesis, paths in recovery_inputs])
    log_likelihoods = state_likelihood.compute_log_likelihoods(end_states)
    errors = state_likelihood.compute_errors(np.array([hypothesis.state for hypothesis, _ in recovery_inputs]))
    outcomes = []
    for (hypothesis, _), end_state, log_weight in zip(
        recovery_inputs, end_states, log_likelihoods - log_likelihoods.max(), strict=True
    ):
        state, sensor_fault_outcomes = end_state, []
        if state_likelihood.contradicts_states(end_state[None]):
            sensor_fault_outcomes = [create_jump_outcome(hypothesis, hypothesis.state, hypothesis.relaxed_state)]
            state = follow(context.planning_cache.space, end_state, observation)
        goal_factors = _compute_progress_factors(context, hypothesis, state, miss_rate)
        recovery_outcomes = [
            create_jump_outcome(
                hypothesis, state, context.action_updater.update_relaxed_state(hypothesis, state), goal_factors
            ),
            *sensor_fault_outcomes,
        ]
        outcomes += [outcome.scale_mass(math.exp(log_weight) / len(recovery_outcomes)) for outcome in recovery_outcomes]
    surprise = max(float(errors.min()) - state_likelihood.expected_error, 0.0)
    return StateObservationResult(
        outcomes, float(log_likelihoods.max()), _EXACT_SENSOR_DECAY * belief.exact_sensor_prob, surprise
    )


def _compute_progress_factors(
    context: FilterContext, hypothesis: StateHypothesis, state: State, miss_rate: float
) -> Floats:
    """Return factors by goal that favour the goals whose relaxed cost falls most from `hypothesis.state` to `state`.

    Their strength is proportional to `miss_rate`, and they preserve the total weight of `hypothesis`.
    """
    feature_extractor = context.planning_cache.get_or_build(FeatureExtractor)
    goal_weights = hypothesis.weights.sum(axis=(1, 2))
    old_costs, new_costs = (
        feature_extractor(evaluated_state).estimates[RELAXED_PLAN_COST] for evaluated_state in (hypothesis.state, state)
    )
    is_finite = np.isfinite(old_costs) & np.isfinite(new_costs)
    cost_changes = np.subtract(new_costs, old_costs, out=np.zeros(len(is_finite)), where=is_finite)
    relative_cost_changes = np.minimum(cost_changes - cost_changes.min(), _MAX_COST_DIFFERENCE)
    goal_factors = 1 - miss_rate + miss_rate * np.exp(-_LOG_ODDS_PER_COST * relative_cost_changes)
    return goal_factors * goal_weights.sum() / (goal_factors @ goal_weights)
