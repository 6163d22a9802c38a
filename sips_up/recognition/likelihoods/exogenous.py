"""Exogenous changes: events, and the actions of other agents.

Neither is a step of the agent or evidence of its goal, but another agent's action is evidence of the state. If the
change is relevant to its plans, the agent replans.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import FeatureExtractor
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.planning.arrays import Records
from sips_up.planning.events import apply_event
from sips_up.planning.observations import EventSeen
from sips_up.planning.time_budget import is_deadline_passed
from sips_up.planning.world.state import (
    State,
    States,
    build_partial_state,
    get_fluent_values,
    list_true_monitors,
    overwrite_facts,
    replace_numbers,
    unpack,
)
from sips_up.planning.world.state_registry import WAIT
from sips_up.probability.weights import Floats
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.model.belief import Belief, Outcome, StateHypothesis
from sips_up.recognition.model.prediction import PredictedBelief
from sips_up.recognition.model.sensor import find_enabling_states
from sips_up.recognition.plans.repair import IncumbentPlans, update_incumbent_plans

_MAX_UNOBSERVED_STEPS_BY_RANK = (4, 2, 2)  # alternative unobserved steps kept for each of the top hypotheses
_OTHER_AGENT_FAILURE_PROB = 0.002  # the probability that an applicable action of another agent has no effect
_MIN_SEARCH_WEIGHT_FRACTION = 0.01  # of the maximum goal weight; see `repair_plans_after_change`
_INDEFINITE_BACKOFF = 1 << 30  # a value of `backoff_steps` that disables a goal's searches


def compute_event_outcomes(context: FilterContext, belief: Belief, observation: EventSeen) -> list[Outcome]:
    """Return an outcome for each hypothesis of `belief`, with the event `observation` applied to its believed state."""
    states = apply_event(
        context.planning_cache.space, np.array([hypothesis.state for hypothesis in belief.hypotheses]), observation
    )
    return [
        apply_exogenous_change(context, belief, hypothesis, state, allow_search=hypothesis is belief.hypotheses[0])
        for hypothesis, state in zip(belief.hypotheses, states, strict=True)
    ]


def list_other_agent_transitions(context: FilterContext, state: State) -> tuple[Records, States]:
    """Return (the transitions of other agents from `state`, their successor states)."""
    transitions, successors = context.goal_hypotheses.joint_cache.space.get_successors(state)
    is_other_agent_action = [
        action in context.goal_hypotheses.other_agent_actions for action in transitions["action"].tolist()
    ]
    return transitions[is_other_agent_action], successors[is_other_agent_action]


def compute_other_agent_outcomes(
    context: FilterContext, belief: Belief, likelihoods: Mapping[int, float], competes_with_agent: bool
) -> list[Outcome]:
    """Return the outcomes of an action of another agent, observed with `likelihoods` by action index.

    The list is empty if no candidate is applicable and no step can have been missed. Set `competes_with_agent` if the
    observation may also be the observed agent's own action. The other agents are then taken to choose uniformly among
    their applicable actions, so that the masses are comparable.
    """
    outcomes: list[Outcome] = []
    gap_candidates: list[tuple[StateHypothesis, float]] = []  # (hypothesis that needs unobserved steps, choice count)
    for rank, hypothesis in enumerate(belief.hypotheses):
        transitions, successors = list_other_agent_transitions(context, hypothesis.state)
        transition_likelihoods = np.array([likelihoods.get(action, 0.0) for action in transitions["action"].tolist()])
        choice_count = max(transitions["probability"].sum(), 1.0) if competes_with_agent else 1.0
        probabilities = transition_likelihoods * transitions["probability"] / choice_count
        for successor_index in np.flatnonzero(probabilities).tolist():
            allow_search = not (rank or outcomes)
            outcomes.append(
                apply_exogenous_change(
                    context,
                    belief,
                    hypothesis,
                    successors[successor_index],
                    probabilities[successor_index],
                    allow_search,
                )
            )
        if (gap_candidates or not rank) and transition_likelihoods.max(initial=0) < max(likelihoods.values()):
            gap_candidates.append((hypothesis, choice_count))
    if gap_candidates and not context.noise_model.is_complete:
        outcomes += [
            outcome._replace(follows_gap=True)
            for outcome in _compute_outcomes_after_gap(context, belief, gap_candidates, likelihoods)
        ]
    return outcomes


def compute_other_agent_failure_outcomes(
    context: FilterContext, belief: Belief, actions: tuple[int, ...]
) -> list[Outcome]:
    """Return the outcomes of another agent's failed attempt at one of `actions`.

    The action was inapplicable, or failed at random, or an unobserved step of the agent made it inapplicable.
    """
    outcomes, task = list[Outcome](), context.goal_hypotheses.task
    for rank, hypothesis in enumerate(belief.hypotheses):
        decision_context = context.create_decision_context(hypothesis)
        is_enabled = find_enabling_states(task, decision_context.successors, actions)  # by transition; 0 is waiting
        is_out_of_turn = is_enabled.any() and not len(list_other_agent_transitions(context, hypothesis.state)[0])
        is_unexplained = is_enabled[0] or is_out_of_turn
        outcomes.append(
            Outcome(hypothesis, hypothesis.weights.sum()).scale_mass(_OTHER_AGENT_FAILURE_PROB if is_unexplained else 1)
        )
        if is_unexplained and rank < len(_MAX_UNOBSERVED_STEPS_BY_RANK) and not context.noise_model.is_complete:
            predicted = context.dynamics.predict_belief(hypothesis, belief.step_count)
            is_candidate = ~is_enabled
            is_candidate[0] = False
            step_outcomes = _compute_unobserved_step_outcomes(
                context, belief, predicted, decision_context, is_candidate, _MAX_UNOBSERVED_STEPS_BY_RANK[rank]
            )
            outcomes += [
                step_outcome.scale_mass(predicted.miss_rate)._replace(follows_gap=True)
                for step_outcome in step_outcomes
            ]
    return outcomes


def _find_most_likely_actions(likelihoods: Mapping[int, float]) -> tuple[tuple[int, ...], float]:
    """Return (the actions with the greatest value in `likelihoods`, that value)."""
    max_likelihood = max(likelihoods.values())
    return tuple(action for action, likelihood in likelihoods.items() if likelihood == max_likelihood), max_likelihood


def _compute_outcomes_after_gap(
    context: FilterContext,
    belief: Belief,
    gap_candidates: list[tuple[StateHypothesis, float]],
    likelihoods: Mapping[int, float],
) -> list[Outcome]:
    """Return the outcomes in which an unobserved step of the agent enables the most likely actions in `likelihoods`.

    `gap_candidates` pairs each hypothesis with the other agents' number of choices in it. Where agents take turns, any
    step enables the action, so the agent model weights the steps. If no single step does, a relaxed plan is forced.
    """
    actions, max_likelihood = _find_most_likely_actions(likelihoods)
    predicted_beliefs = [
        context.dynamics.predict_belief(hypothesis, belief.step_count) for hypothesis, _ in gap_candidates
    ]
    gap_probs = [
        predicted.miss_rate / choice_count
        for predicted, (_, choice_count) in zip(predicted_beliefs, gap_candidates, strict=True)
    ]
    outcomes, every_step_enables = list[Outcome](), True
    for predicted, gap_prob, max_count in zip(
        predicted_beliefs, gap_probs, _MAX_UNOBSERVED_STEPS_BY_RANK, strict=False
    ):
        if outcomes and is_deadline_passed(context.planning_cache.space.cutoff):
            break
        decision_context = context.create_decision_context(predicted.hypothesis)
        is_enabled = find_enabling_states(context.goal_hypotheses.task, decision_context.successors, actions)
        every_step_enables &= bool(is_enabled[1:].all() and not is_enabled[0])
        for step_outcome in _compute_unobserved_step_outcomes(
            context, belief, predicted, decision_context, is_enabled, max_count
        ):
            transitions, successors = list_other_agent_transitions(context, step_outcome.hypothesis.state)
            for successor_index in np.flatnonzero(np.isin(transitions["action"], actions)).tolist():
                probability = gap_prob * max_likelihood * transitions["probability"][successor_index]
                outcomes.append(
                    apply_exogenous_change(
                        context, belief, step_outcome.hypothesis, successors[successor_index], probability, False
                    )
                )
        if not outcomes:
            return compute_forced_outcomes(context, belief, gap_candidates[0][0], likelihoods, gap_prob)
    if not every_step_enables:
        return outcomes
    # An unobserved turn is no evidence of the goal, so restore the goal weights that pruning has changed.
    target_weights = sum(
        predicted.hypothesis.weights * (gap_prob * max_likelihood)
        for predicted, gap_prob in zip(predicted_beliefs, gap_probs, strict=True)
    )
    retained_weights = sum(outcome.hypothesis.weights for outcome in outcomes)
    factors = np.sum(target_weights, axis=1) / np.maximum(np.sum(retained_weights, axis=1), 1e-300)
    hypotheses = [outcome.hypothesis.apply_goal_factors(factors) for outcome in outcomes]
    return [Outcome(hypothesis, hypothesis.weights.sum(), is_exogenous=True) for hypothesis in hypotheses]


def _compute_unobserved_step_outcomes(
    context: FilterContext,
    belief: Belief,
    predicted: PredictedBelief,
    decision_context: Situation,
    is_candidate: NDArray[np.bool_],
    max_count: int,
) -> list[Outcome]:
    """Return the outcomes of the `max_count` most probable unobserved steps from `predicted`, without search.

    `is_candidate` is the mask of the transitions of `decision_context` that may be such a step.
    """
    likelihoods, seed = is_candidate.astype(np.float64), context.compute_seed(belief)
    return context.action_updater.compute_outcomes(
        predicted, decision_context, likelihoods, None, seed, max_count=max_count, skip_search=True
    )


def compute_forced_outcomes(
    context: FilterContext,
    belief: Belief,
    hypothesis: StateHypothesis,
    likelihoods: Mapping[int, float],
    probability: float,
) -> list[Outcome]:
    """Return the outcomes of the most likely other-agent action in `likelihoods`, after forcing the steps it needs.

    The weights of `hypothesis` are multiplied by `probability`, the action's likelihood and each outcome's probability.
    """
    actions, max_likelihood = _find_most_likely_actions(likelihoods)
    return [
        apply_exogenous_change(context, belief, hypothesis, state, probability * max_likelihood * endpoint_prob)
        for state, _, endpoint_prob in context.joint_gap_model.infer_endpoints(hypothesis, actions)
    ]


def apply_exogenous_change(
    context: FilterContext,
    belief: Belief,
    hypothesis: StateHypothesis,
    state: State,
    probability: float = 1.0,
    allow_search: bool = True,
) -> Outcome:
    """Return the outcome in which `hypothesis` changes to `state` exogenously, with its weights times `probability`.

    If the change is relevant to the agent's plans, its stored plans are discarded and its incumbent plans are repaired
    by `repair_plans_after_change`. That gets the seed of the step after `belief` if `allow_search`, and otherwise None.
    """
    task, new_hypothesis = context.task, hypothesis.scale_weights(probability)
    if state.tobytes() != hypothesis.state.tobytes():
        old_facts, new_facts = unpack(task, hypothesis.state), unpack(task, state)
        old_values = get_fluent_values(task, hypothesis.state)
        new_values = get_fluent_values(task, state)
        changed_fluents = np.flatnonzero(old_values.view(np.int64) != new_values.view(np.int64))
        fact_changes = build_partial_state(task, new_facts - old_facts, old_facts - new_facts)
        value_changes = [(fluent, new_values[fluent]) for fluent in changed_fluents.tolist()]
        # The previous and relaxed states get the same change, so that they differ from `state` as they did before.
        auxiliary_states = [
            replace_numbers(overwrite_facts(auxiliary_state, fact_changes), value_changes)
            for auxiliary_state in hypothesis[1:3]
        ]
        previous_state, relaxed_state = context.planning_cache.space.derive_facts(np.array(auxiliary_states))
        new_hypothesis = new_hypothesis._replace(
            state=state, previous_state=previous_state, relaxed_state=relaxed_state
        )
        relevant_fluents = context.planning_cache.get_or_build(
            _find_relevant_fluents, context.goal_hypotheses.relevant_facts
        )
        if (
            relevant_fluents.intersection(changed_fluents.tolist())
            or context.goal_hypotheses.relevant_facts & (new_facts ^ old_facts)
            or (task.monitors and list_true_monitors(task, state) != list_true_monitors(task, hypothesis.state))
        ):
            incumbent_plans = repair_plans_after_change(
                context, hypothesis, state, context.compute_seed(belief) if allow_search else None
            )
            new_hypothesis = new_hypothesis.clear_plans(new_hypothesis.weights)._replace(
                incumbent_plans=incumbent_plans
            )
    return Outcome(new_hypothesis, new_hypothesis.weights.sum(), is_exogenous=True)


def _find_relevant_fluents(planning_cache: PlanningCache, relevant_facts: frozenset[int]) -> frozenset[int]:
    """Return the fluents in comparisons among `relevant_facts`, in products, and in effect and cost amounts."""
    task = planning_cache.task
    expressions = [comparison.expression for comparison in task.comparisons if comparison.head in relevant_facts]
    expressions += [operand for product in task.products for operand in product[:2]]
    for action in task.actions:
        expressions += [update.amount for effect in action.effects for update in effect.updates]
        expressions += [conditional_cost.amount for conditional_cost in action.conditional_costs]
    return frozenset(fluent for expression in expressions for fluent, _ in expression.terms)


def repair_plans_after_change(
    context: FilterContext, hypothesis: StateHypothesis, state: State, seed: int | None
) -> IncumbentPlans | None:
    """Return `hypothesis.incumbent_plans` repaired for a change to `state` that adds no regret; None stays None.

    A goal gets a new search if its cost to go changes by more than its relaxed plans' cost does plus a margin. The
    margin is 1 for goals with at least `_MIN_SEARCH_WEIGHT_FRACTION` of the maximum weight. It is 0 for the other
    goals, and for all goals if `seed` is None. If there is no time for a repair, the plans are cleared.
    """
    if (incumbent_plans := hypothesis.incumbent_plans) is None:
        return None
    feature_extractor = context.planning_cache.get_or_build(FeatureExtractor)
    goal_weights = hypothesis.weights.sum(axis=(1, 2))
    if not feature_extractor.has_time(hypothesis.state, state):
        return incumbent_plans.clear_plans()
    plan_statistics = incumbent_plans.statistics.copy()
    plan_statistics["cost"][plan_statistics["cost"] == np.inf], plan_statistics["backoff_steps"] = (np.nan, 0)
    plan_statistics["backoff_steps"][context.goal_hypotheses.find_goals_needing_help(state)] = _INDEFINITE_BACKOFF
    estimates = feature_extractor(hypothesis.state).estimates, feature_extractor(state).estimates
    should_search = (goal_weights >= _MIN_SEARCH_WEIGHT_FRACTION * goal_weights.max()) & (seed is not None)
    # With an action cost of inf, only the margin decides whether a goal gets a search.
    repaired_plans, _ = update_incumbent_plans(
        context.planning_cache,
        incumbent_plans._replace(statistics=plan_statistics),
        WAIT,
        np.inf,
        state,
        estimates,
        seed or 0,
        should_search.astype(float),
    )
    for field_name in ("regret", "was_optimal"):
        repaired_plans.statistics[field_name] = plan_statistics[field_name]
    return defer_goals_needing_help(context, repaired_plans, state)


def defer_goals_needing_help(context: FilterContext, incumbent_plans: IncumbentPlans, state: State) -> IncumbentPlans:
    """Return `incumbent_plans` with unknown cost and no searches for the goals that need another agent from `state`.

    Such a goal is then not a dead end, and its regret comes from relaxed plans.
    """
    if not context.goal_hypotheses.other_agent_actions:
        return incumbent_plans
    estimates: Floats = context.planning_cache.get_or_build(FeatureExtractor)(state).estimates
    plan_statistics = incumbent_plans.statistics.copy()
    needs_help = np.isfinite(estimates).all(axis=0) & (plan_statistics["cost"] == np.inf)
    needs_help |= context.goal_hypotheses.find_goals_needing_help(state)
    plan_statistics["cost"][needs_help], plan_statistics["backoff_steps"][needs_help] = (np.nan, _INDEFINITE_BACKOFF)
    return incumbent_plans._replace(statistics=plan_statistics)
