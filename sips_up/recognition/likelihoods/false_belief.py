"""The observation models for an agent with a false belief about the state, and for failed attempts.

The agent chooses in its believed state, which is a hypothesis's `state`, and acts in the true state. It learns the true
values of the precondition of any action that it attempts, and observes the action's effects. It also observes events
and the actions of other agents.

The constants below keep the posterior from becoming overconfident where this model is wrong.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.planning.observations import WAIT, ActionSeen, AnySeen, StateSeen, WaitSeen
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.trace import follow
from sips_up.planning.world.state import State, get_fluent_values, unpack_truth_values
from sips_up.recognition.likelihoods.action import compute_action_outcomes
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.likelihoods.exogenous import apply_exogenous_change
from sips_up.recognition.likelihoods.reachability import is_any_action_reachable
from sips_up.recognition.likelihoods.state import (
    StateObservationResult,
    compute_no_step_odds,
    compute_no_step_outcomes,
    compute_state_outcomes,
)
from sips_up.recognition.model.belief import Belief, Outcome, StateHypothesis
from sips_up.recognition.model.initial_states import build_knowledge_model
from sips_up.recognition.model.sensor import StateLikelihood, compute_transition_likelihoods, map_action_likelihoods

PRECONDITION_CHECK_PROB = 0.02  # the probability that the agent checks an action that it believes inapplicable
UNOBSERVED_FAILURE_ODDS = 0.5  # the odds that it abandons a failing action unobserved, against an observed attempt
FALSE_ASSUMPTION_PROB = 0.05  # the probability that it assumes a given literal that is not in its stated belief
RANDOM_FAILURE_PROB = 1e-4  # the probability that an applicable action has no effect
BELIEF_CORRECTION_PROB = 0.5  # the probability that it learns the true state, once its believed state is a dead end
_MAX_UNOBSERVED_FAILURE_HYPOTHESES = 3  # per initial state, the hypotheses for which unobserved failures are considered


class _ActionGroup(NamedTuple):
    """Candidate actions that the agent would choose in the same believed state."""

    hypothesis: StateHypothesis  # in that believed state
    actions: AnySeen
    true_successor: State | None  # the true state after them; None if it changes as the believed one does


def compute_false_belief_action_outcomes(
    context: FilterContext, belief: Belief, observation: ActionSeen | AnySeen | WaitSeen, best_mass: float
) -> list[Outcome]:
    """Return the outcomes of `observation`, an action or wait, for the hypotheses of `belief` with a false belief.

    An unobserved failed attempt may precede it. `best_mass` is the greatest outcome mass found elsewhere, for pruning.
    """
    outcomes: list[Outcome] = []
    hypotheses = [hypothesis for hypothesis in belief.hypotheses if hypothesis.true_state_override is not None]
    for hypothesis in () if context.noise_model.is_complete else hypotheses[:_MAX_UNOBSERVED_FAILURE_HYPOTHESES]:
        if failing_actions := _find_falsely_applicable_actions(context, hypothesis):
            unobserved_failures = compute_failed_attempt_outcomes(context, belief, hypothesis, failing_actions)
            hypotheses += [outcome.hypothesis.scale_weights(UNOBSERVED_FAILURE_ODDS) for outcome in unobserved_failures]
    for hypothesis in hypotheses:
        if hypothesis.true_state_override is None:
            outcomes += compute_action_outcomes(
                context, belief._replace(hypotheses=(hypothesis,)), observation, best_mass
            )
            continue
        for action_group in _iterate_action_groups(context, belief, hypothesis, map_action_likelihoods(observation)):
            group_observation = action_group.actions if isinstance(observation, AnySeen) else observation
            believed_outcomes = compute_action_outcomes(
                context, belief._replace(hypotheses=(action_group.hypothesis,)), group_observation, best_mass
            )
            outcomes += [
                outcome
                for believed_outcome in believed_outcomes
                for outcome in _apply_to_true_state(context, belief, action_group, believed_outcome)
            ]
        best_mass = max(
            [best_mass, *(outcome.mass for outcome in outcomes if not (outcome.follows_gap or outcome.is_spurious))]
        )
    return outcomes


def compute_false_belief_state_outcomes(
    context: FilterContext, belief: Belief, observation: StateSeen
) -> StateObservationResult:
    """Return the outcomes of the state `observation` when some hypotheses of `belief` have a false belief.

    The observation shows the true state, but the steps were chosen in the believed one. So gaps and events are inferred
    from the variables on which the two states agree, and are then weighted by the whole observation.
    """
    space = context.planning_cache.space
    knowledge = context.planning_cache.get_or_build(build_knowledge_model)
    undisputed_observation = _remove_disputed_variables(context, belief, observation)
    hypothesis_by_state = _index_false_belief_hypotheses(belief)
    state_likelihood, undisputed_likelihood = (
        StateLikelihood(context.sensor, source_observation, belief.exact_sensor_prob)
        for source_observation in (observation, undisputed_observation)
    )
    true_successors = np.concatenate(
        [space.get_successors(hypothesis.true_state)[1] for hypothesis in belief.hypotheses]
    )
    undisputed_result = compute_state_outcomes(context, belief, undisputed_observation)
    is_contradiction = undisputed_result.surprise is not None and state_likelihood.contradicts_states(true_successors)
    outcomes, log_weights = [], []
    for outcome in undisputed_result.outcomes:
        if is_contradiction or outcome.follows_gap or outcome.is_exogenous:
            hypothesis, true_state = outcome.hypothesis, outcome.hypothesis.state
            if hypothesis.true_state_override is not None:
                old_hypothesis = hypothesis_by_state[hypothesis.initial_state, hypothesis.true_state_override.tobytes()]
                true_state = knowledge.transfer_changes(
                    hypothesis.true_state_override, old_hypothesis.state, hypothesis.state
                )
            if (is_contradiction or outcome.is_exogenous) and not undisputed_likelihood.contradicts_states(
                hypothesis.state[None]
            ):
                true_state = follow(space, true_state, observation)
            outcomes.append(outcome._replace(hypothesis=hypothesis.replace_true_state(true_state)))
            full_log_likelihood = state_likelihood.compute_log_likelihoods(true_state[None])
            undisputed_log_likelihood = undisputed_likelihood.compute_log_likelihoods(hypothesis.state[None])
            log_weights.append(
                undisputed_result.log_scale + float(full_log_likelihood[0] - undisputed_log_likelihood[0])
            )
    state_likelihood.log_scale = max(
        [
            *log_weights,
            *(() if is_contradiction else state_likelihood.compute_log_likelihoods(true_successors).tolist()),
        ]
    )
    outcomes = [
        outcome.scale_mass(math.exp(log_weight - state_likelihood.log_scale))
        for outcome, log_weight in zip(outcomes, log_weights, strict=True)
    ]
    for hypothesis in () if is_contradiction else belief.hypotheses:
        outcomes += _compute_observed_step_outcomes(context, belief, hypothesis, state_likelihood)
        outcomes += compute_no_step_outcomes(
            [hypothesis], state_likelihood, compute_no_step_odds(context, belief, observation)
        )
    return StateObservationResult(
        outcomes,
        state_likelihood.log_scale,
        undisputed_result.exact_sensor_prob,
        undisputed_result.surprise if is_contradiction else None,
    )


def _remove_disputed_variables(context: FilterContext, belief: Belief, observation: StateSeen) -> StateSeen:
    """Return `observation` without the facts and numbers on which any believed state differs from its true state."""
    task = context.task
    believed_states = np.array([hypothesis.state for hypothesis in belief.hypotheses])
    true_states = np.array([hypothesis.true_state for hypothesis in belief.hypotheses])
    is_undisputed_fact = (unpack_truth_values(task, believed_states) == unpack_truth_values(task, true_states)).min(
        axis=0
    )
    is_undisputed_fluent = np.isclose(
        get_fluent_values(task, believed_states), get_fluent_values(task, true_states), equal_nan=True
    ).min(axis=0)
    return observation._replace(
        true=tuple(fact for fact in observation.true if is_undisputed_fact[fact]),
        false=tuple(fact for fact in observation.false if is_undisputed_fact[fact]),
        numbers=tuple(measurement for measurement in observation.numbers if is_undisputed_fluent[measurement[0]]),
    )


def compute_outcomes_in_true_state(
    context: FilterContext, belief: Belief, compute_outcomes: Callable[[Belief], list[Outcome]]
) -> list[Outcome]:
    """Run `compute_outcomes` on the true states of `belief`, and apply each resulting change to the believed state."""
    knowledge, outcomes = context.planning_cache.get_or_build(build_knowledge_model), []
    if correct_hypotheses := tuple(
        hypothesis for hypothesis in belief.hypotheses if hypothesis.true_state_override is None
    ):
        outcomes += compute_outcomes(belief._replace(hypotheses=correct_hypotheses))
    for old_hypothesis in belief.hypotheses:
        if (true_state := old_hypothesis.true_state_override) is None:
            continue
        true_hypothesis = old_hypothesis.clear_plans(old_hypothesis.weights)._replace(
            state=true_state, previous_state=true_state, relaxed_state=true_state, true_state_override=None,
            incumbent_plans=old_hypothesis.incumbent_plans and old_hypothesis.incumbent_plans.clear_plans(),
        )  # fmt: skip
        for outcome in compute_outcomes(belief._replace(hypotheses=(true_hypothesis,))):
            believed_state = knowledge.transfer_changes(old_hypothesis.state, true_state, outcome.hypothesis.state)
            hypothesis = apply_exogenous_change(
                context, belief, _copy_outcome_weights(old_hypothesis, outcome), believed_state
            ).hypothesis
            outcomes.append(outcome._replace(hypothesis=hypothesis.replace_true_state(outcome.hypothesis.state)))
    return outcomes


def compute_failed_attempt_outcomes(
    context: FilterContext, belief: Belief, hypothesis: StateHypothesis, actions: tuple[int, ...]
) -> list[Outcome]:
    """Return the outcomes of the agent's failed attempt at one of `actions` in `hypothesis`.

    Only the actions that need the fewest false assumptions to seem applicable are considered.
    """
    knowledge = context.planning_cache.get_or_build(build_knowledge_model)
    ground_actions = context.task.actions
    assumptions_by_action = {
        action: assumption
        for action in actions
        if ground_actions[action].group in (-1, action) and action not in context.goal_hypotheses.other_agent_actions
        if (assumption := knowledge.find_enabling_state(hypothesis.state, action)) is not None
    }
    min_assumption_count = min((assumption_count for _, assumption_count in assumptions_by_action.values()), default=0)
    outcomes = []
    for action, (assumed_state, assumption_count) in assumptions_by_action.items():
        if assumption_count > min_assumption_count:
            continue
        probability = FALSE_ASSUMPTION_PROB ** min(min_assumption_count, 20) * _compute_failure_probability(
            context, hypothesis.true_state, [action]
        )
        attempt_hypothesis = apply_exogenous_change(context, belief, hypothesis, assumed_state, probability).hypothesis
        attempted_actions = tuple(
            candidate for candidate in actions if action in (candidate, ground_actions[candidate].group)
        )
        for outcome in _compute_next_step_outcomes(
            context, belief, attempt_hypothesis, ActionSeen("", attempted_actions)
        ):
            outcomes += _update_belief_after_failure(context, belief, hypothesis, outcome, [action])
    if outcomes:
        return outcomes
    # The agent model gives no probability for any of the actions, so the attempt is no evidence of the goal.
    unchanged_hypothesis = hypothesis.scale_weights(
        FALSE_ASSUMPTION_PROB**2 * _compute_failure_probability(context, hypothesis.true_state, actions)
    )
    agent_actions = [action for action in actions if action not in context.goal_hypotheses.other_agent_actions]
    return _update_belief_after_failure(
        context, belief, hypothesis, Outcome(unchanged_hypothesis, unchanged_hypothesis.weights.sum()), agent_actions
    )


def _find_falsely_applicable_actions(context: FilterContext, hypothesis: StateHypothesis) -> tuple[int, ...]:
    """Return the actions that are applicable in the believed state of `hypothesis` but not in its true state."""
    get_transitions = context.planning_cache.space.get_transitions
    applicable_actions = set(get_transitions(hypothesis.true_state)["action"].tolist())
    return tuple(
        action for action in get_transitions(hypothesis.state)["action"].tolist() if action not in applicable_actions
    )


def _compute_failure_probability(context: FilterContext, state: State, actions: Iterable[int]) -> float:
    """Return the probability that an attempt at `actions` fails in `state`.

    It is `RANDOM_FAILURE_PROB` if any of them is applicable, and otherwise 1.
    """
    is_applicable = context.goal_hypotheses.joint_cache.space.find_successor(state, actions) is not None
    return RANDOM_FAILURE_PROB if is_applicable else 1.0


def _update_belief_after_failure(
    context: FilterContext, belief: Belief, old_hypothesis: StateHypothesis, outcome: Outcome, actions: Iterable[int]
) -> list[Outcome]:
    """Return the outcomes in which the agent of `old_hypothesis` learns the preconditions of the failed `actions`.

    The true state is unchanged, and the weights are those of `outcome`. There is a second outcome if the agent may then
    learn the whole true state.
    """
    knowledge = context.planning_cache.get_or_build(build_knowledge_model)
    true_state = old_hypothesis.true_state
    updated_state = old_hypothesis.state
    for action in actions:
        updated_state = knowledge.learn_precondition(updated_state, true_state, action)
    weighted_hypothesis = _copy_outcome_weights(old_hypothesis, outcome)
    hypothesis = apply_exogenous_change(
        context, belief, weighted_hypothesis, updated_state
    ).hypothesis.replace_true_state(true_state)
    return _split_on_belief_correction(context, belief, outcome._replace(hypothesis=hypothesis))


def _split_on_belief_correction(context: FilterContext, belief: Belief, outcome: Outcome) -> list[Outcome]:
    """Return `outcome` split in two: the agent keeps its false belief, or it learns the true state.

    Only the weight of goals that have a relaxed plan from the true state but none from the believed one is split. If
    there is no such weight, the result is `[outcome]`.
    """
    hypothesis = outcome.hypothesis
    feature_extractor = context.planning_cache.get_or_build(FeatureExtractor)
    if (true_state := hypothesis.true_state_override) is None:
        return [outcome]
    believed_costs, true_costs = (
        feature_extractor(state).estimates[RELAXED_PLAN_COST] for state in (hypothesis.state, true_state)
    )
    correction_probs = BELIEF_CORRECTION_PROB * (np.isinf(believed_costs) & np.isfinite(true_costs))[:, None, None]
    if not (correction_probs * hypothesis.weights).any():
        return [outcome]
    corrected_hypothesis = hypothesis.clear_plans(hypothesis.weights * correction_probs)
    split_hypotheses = [
        hypothesis.clear_plans(hypothesis.weights * (1 - correction_probs)),
        apply_exogenous_change(context, belief, corrected_hypothesis, true_state).hypothesis.replace_true_state(
            true_state
        ),
    ]
    return [
        outcome.scale_mass(split_hypothesis.weights.sum() / outcome.mass)._replace(hypothesis=split_hypothesis)
        for split_hypothesis in split_hypotheses
    ]


def _iterate_action_groups(
    context: FilterContext, belief: Belief, hypothesis: StateHypothesis, likelihoods: Mapping[int, float]
) -> Iterator[_ActionGroup]:
    """Yield the observed candidate actions, the keys of `likelihoods`, in groups that need the same believed state.

    Each group has `hypothesis` after the agent learnt the actions' preconditions, and their common true successor.
    """
    planning_cache = context.planning_cache
    knowledge = context.planning_cache.get_or_build(build_knowledge_model)
    believed_state, true_state = hypothesis.state, hypothesis.true_state
    transitions, successors = planning_cache.space.get_successors(true_state)
    successor_by_action = dict(zip(transitions["action"].tolist(), successors, strict=True))
    applicable_likelihoods = {
        action: likelihood for action, likelihood in likelihoods.items() if action in successor_by_action
    }
    if max(applicable_likelihoods.values(), default=0) >= max(likelihoods.values(), default=0):
        likelihoods = applicable_likelihoods
    elif not (applicable_likelihoods or is_any_action_reachable(planning_cache, believed_state, likelihoods)):
        believed_state = true_state  # the agent must have learnt the true state during a gap
    groups: dict[Hashable, tuple[State, float, State | None, dict[int, float]]] = {}
    for action, likelihood in likelihoods.items():
        updated_state = believed_state
        has_noticed = believed_state is not hypothesis.state
        true_successor = None
        if action != WAIT:
            updated_state = knowledge.learn_precondition(believed_state, true_state, action)
            precondition = context.task.actions[action].precondition
            believed_unmet, truly_unmet = (
                knowledge.find_unmet_literals(state, precondition) for state in (believed_state, true_state)
            )
            has_noticed |= not believed_unmet.keys() <= truly_unmet.keys()
        if (
            action in successor_by_action
            and (believed_successor := planning_cache.space.find_successor(updated_state, [action])) is not None
        ):
            is_expected_result = np.array_equal(
                successor_by_action[action], knowledge.transfer_changes(true_state, updated_state, believed_successor)
            )
            true_successor = None if is_expected_result else successor_by_action[action]
        key = (updated_state.tobytes(), has_noticed, None if true_successor is None else true_successor.tobytes())
        probability = PRECONDITION_CHECK_PROB if has_noticed else 1.0
        groups.setdefault(key, (updated_state, probability, true_successor, {}))[-1][action] = likelihood
    for updated_state, probability, true_successor, group_likelihoods in groups.values():
        group_hypothesis = apply_exogenous_change(context, belief, hypothesis, updated_state, probability).hypothesis
        yield _ActionGroup(
            group_hypothesis, AnySeen("", tuple(group_likelihoods), tuple(group_likelihoods.values())), true_successor
        )


def _apply_to_true_state(
    context: FilterContext, belief: Belief, action_group: _ActionGroup, outcome: Outcome
) -> list[Outcome]:
    """Return `outcome`, computed in the believed state, with the true state that follows `action_group`.

    The agent learns any unexpected effects, which may split the outcome in two.
    """
    knowledge = context.planning_cache.get_or_build(build_knowledge_model)
    hypothesis = outcome.hypothesis
    old_states = (action_group.hypothesis.state, action_group.hypothesis.true_state)
    true_state = action_group.true_successor
    executed_actions = (action for action in action_group.actions.actions if action != WAIT)
    if true_state is None or outcome.follows_gap or outcome.is_spurious:
        true_state = knowledge.transfer_changes(old_states[1], old_states[0], hypothesis.state)
    elif (
        perceived_state := knowledge.learn_effects(old_states, hypothesis.state, true_state, executed_actions)
    ) is not hypothesis.state:
        hypothesis = apply_exogenous_change(context, belief, hypothesis, perceived_state).hypothesis
        return _split_on_belief_correction(
            context, belief, outcome._replace(hypothesis=hypothesis.replace_true_state(true_state))
        )
    return [outcome._replace(hypothesis=hypothesis.replace_true_state(true_state))]


def _compute_next_step_outcomes(
    context: FilterContext, belief: Belief, hypothesis: StateHypothesis, observation: ActionSeen | AnySeen
) -> list[Outcome]:
    """Return the outcomes in which `observation` is the agent's next step from the believed state of `hypothesis`."""
    predicted = context.dynamics.predict_belief(hypothesis, belief.step_count)
    decision_context = context.create_decision_context(hypothesis)
    likelihoods = compute_transition_likelihoods(observation, decision_context.transitions)
    source_probs = context.noise_model.get_source_probabilities(belief.step_count).next_step_or_gap
    seed = context.compute_seed(belief)
    return context.action_updater.compute_outcomes(predicted, decision_context, likelihoods, source_probs, seed)


def _compute_observed_step_outcomes(
    context: FilterContext, belief: Belief, hypothesis: StateHypothesis, state_likelihood: StateLikelihood
) -> list[Outcome]:
    """Return the outcomes of one step from `hypothesis`, weighted by `state_likelihood` of the true successor.

    A failed attempt has the likelihood of a wait.
    """
    space = context.planning_cache.space
    transitions, successors = space.get_successors(hypothesis.true_state)
    likelihood_by_action = dict(
        zip(transitions["action"].tolist(), state_likelihood.compute_likelihoods(successors), strict=True)
    )
    min_likelihood = max(likelihood_by_action.values()) * context.budget.pruning_threshold
    matching_likelihoods = {
        action: float(likelihood) for action, likelihood in likelihood_by_action.items() if likelihood > min_likelihood
    }
    outcomes = [
        outcome
        for action_group in _iterate_action_groups(context, belief, hypothesis, matching_likelihoods)
        for believed_outcome in _compute_next_step_outcomes(
            context, belief, action_group.hypothesis, action_group.actions
        )
        for outcome in _apply_to_true_state(context, belief, action_group, believed_outcome)
    ]
    if WAIT in matching_likelihoods and (failing_actions := _find_falsely_applicable_actions(context, hypothesis)):
        outcomes += [
            outcome.scale_mass(likelihood_by_action[WAIT])
            for outcome in compute_failed_attempt_outcomes(context, belief, hypothesis, failing_actions)
        ]
    return outcomes


def _index_false_belief_hypotheses(belief: Belief) -> dict[tuple[InitialState, bytes], StateHypothesis]:
    """Map (initial state, true state bytes) to the most probable hypothesis of `belief` with a false belief."""
    return {
        (hypothesis.initial_state, hypothesis.true_state_override.tobytes()): hypothesis
        for hypothesis in belief.hypotheses[::-1]
        if hypothesis.true_state_override is not None
    }


def _copy_outcome_weights(hypothesis: StateHypothesis, outcome: Outcome) -> StateHypothesis:
    """Return `hypothesis` with the weights and rate posterior of `outcome`, and no stored plans."""
    return hypothesis.clear_plans(outcome.hypothesis.weights)._replace(rate_posterior=outcome.hypothesis.rate_posterior)
