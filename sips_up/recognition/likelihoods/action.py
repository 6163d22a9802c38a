"""The outcomes that can explain an observed action or wait, by source.

    the next step      the agent model gives its probability (`action_update`)
    a short gap        the agent model scores each step of a path found by search (`path_search`)
    a long gap         sampled whole plans give its probability (`long_gaps`)
    a substitution     the next step was another action of the same schema
    a spurious action  there was no step

An observation with several candidate actions is the sum of their outcomes, each times its likelihood. Sources that are
improbable under the posterior over noise rates are skipped, so a noise-free observation costs one update.
"""

from collections import Counter

import numpy as np

from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.planning.heuristics.relaxation import estimate_evaluation_work
from sips_up.planning.multi_agent import is_action_disabled
from sips_up.planning.observations import WAIT, ActionSeen, AnySeen, WaitSeen
from sips_up.planning.time_budget import is_deadline_passed
from sips_up.planning.trace import get_candidate_actions
from sips_up.probability.weights import Floats
from sips_up.recognition.likelihoods.context import FilterContext, create_jump_outcome, find_max_mass
from sips_up.recognition.likelihoods.reachability import is_any_action_reachable
from sips_up.recognition.model.belief import Belief, Outcome, StateHypothesis
from sips_up.recognition.model.features import apply_goal_evidence
from sips_up.recognition.model.noise_rates import HIGH_MISS_RATE, LOW_MISS_RATE, LOW_NOISE_RATE
from sips_up.recognition.model.prediction import PredictedBelief
from sips_up.recognition.model.sensor import (
    compute_transition_likelihoods,
    find_enabling_states,
    map_action_likelihoods,
)

_MAX_SUBSTITUTIONS = 2  # successors kept as the true step behind a misreported action
_MAX_CANDIDATE_ACTIONS = 8  # of one observation, that `_is_gap_possible` checks
_MIN_RELATIVE_LIKELIHOOD = 0.5  # a gap may lead to any candidate action with this fraction of the maximum likelihood
_FULL_EVIDENCE_MISS_RATE = 0.5  # the miss rate from which the sampled plans' evidence has exponent 1
_MAX_NOISY_HYPOTHESES = 3  # hypotheses for which sources other than the next step are considered
_MAX_EXPANSION_WORK = 1e5  # of evaluating one state's successors; see `estimate_evaluation_work`

type StepObservation = ActionSeen | AnySeen | WaitSeen


def compute_action_outcomes(
    context: FilterContext, belief: Belief, observation: StepObservation, best_mass: float = 0.0
) -> list[Outcome]:
    """Return the outcomes that explain `observation`, an action or wait of the agent, from all of `belief`.

    The list is empty if the action is inapplicable and the noise-rate model allows no gap or spurious action.
    `best_mass` is the greatest outcome mass found elsewhere, for pruning. Past the time limit, the remaining hypotheses
    are skipped once there is an outcome.
    """
    if not (isinstance(observation, WaitSeen) or observation.actions or context.noise_model.expects_gaps):
        return []  # the action is applicable in no state, which is more probably an input error than noise
    outcomes: list[Outcome] = []
    for rank, hypothesis in enumerate(belief.hypotheses):
        if outcomes and is_deadline_passed(context.planning_cache.space.cutoff):
            break
        if (
            not (rank or best_mass or isinstance(observation, AnySeen))
            and len(observed_actions := get_candidate_actions(observation)) == 1
        ):
            fused_outcome = context.fused_updater(
                hypothesis, observed_actions[0], belief.step_count, context.compute_seed(belief)
            )
            if fused_outcome is not None:
                outcomes.append(fused_outcome)
                continue
        decision_context = context.create_decision_context(hypothesis)
        for observation_part in (
            _split_ambiguous_observation(observation, decision_context)
            if isinstance(observation, AnySeen)
            else (observation,)
        ):
            current_best_mass = max(find_max_mass(outcomes), best_mass)
            outcomes += _compute_hypothesis_outcomes(
                context, belief, hypothesis, decision_context, observation_part, current_best_mass, rank
            )
    return outcomes


def update_action_counts(
    context: FilterContext, belief: Belief, observation: ActionSeen | AnySeen, outcomes: list[Outcome]
) -> Floats:
    """Return a copy of `belief.action_counts` with `observation` added.

    An `ActionSeen` adds 1 to each of its ground actions. An `AnySeen` divides 1 among its actions by the mass of their
    non-spurious `outcomes`, or by its own likelihoods if those outcomes are mostly not next steps of the most probable
    hypothesis. Waiting is not counted.
    """
    action_counts = belief.action_counts.copy()
    if isinstance(observation, ActionSeen):
        for action in observation.actions:
            action_counts[action] += 1
        return action_counts
    mass_by_state: dict[bytes, float] = {}
    for outcome in outcomes:
        key = outcome.hypothesis.state.tobytes()
        mass_by_state[key] = mass_by_state.get(key, 0.0) + outcome.mass * (not outcome.is_spurious)
    likelihood_by_action = map_action_likelihoods(observation)
    decision_context = context.create_decision_context(belief.hypotheses[0])
    action_successor_pairs = zip(
        decision_context.transitions["action"].tolist(), decision_context.successors, strict=True
    )
    action_weights = {
        action: mass_by_state.get(state.tobytes(), 0.0)
        for action, state in action_successor_pairs
        if action in likelihood_by_action
    }
    # Most of the mass is not a next step of the most probable hypothesis, so divide by likelihood instead.
    if 2 * sum(action_weights.values()) <= sum(mass_by_state.values()):
        action_weights = likelihood_by_action
    total_weight = sum(action_weights.values())
    for action in action_weights.keys() - {WAIT}:
        action_counts[action] += action_weights[action] / total_weight
    return action_counts


def _split_ambiguous_observation(observation: AnySeen, decision_context: Situation) -> list[AnySeen]:
    """Return `observation` in two parts: the second has the candidates more likely than every applicable one.

    A gap or noise is then considered for those. If there are none, or no candidate is applicable in `decision_context`,
    the result is `[observation]`.
    """
    max_applicable_likelihood = compute_transition_likelihoods(observation, decision_context.transitions).max()
    if max_applicable_likelihood in (0, max(observation.likelihoods, default=0)):
        return [observation]
    candidates = map_action_likelihoods(observation).items()
    groups = [
        {
            action: likelihood
            for action, likelihood in candidates
            if (likelihood > max_applicable_likelihood) == is_more_likely
        }
        for is_more_likely in (False, True)
    ]
    return [AnySeen(observation.text, tuple(group), tuple(group.values())) for group in groups]


def _compute_hypothesis_outcomes(
    context: FilterContext,
    belief: Belief,
    hypothesis: StateHypothesis,
    decision_context: Situation,
    observation: StepObservation,
    best_mass: float,
    rank: int,
) -> list[Outcome]:
    """Return the outcomes that explain `observation` from `hypothesis`: as its next step, after a gap, or as noise.

    `rank` is its index in `belief.hypotheses`. Gaps and noise are considered only for the first few, and only if their
    mass could matter beside `best_mass`, the greatest outcome mass so far.
    """
    predicted = context.dynamics.predict_belief(hypothesis, belief.step_count)
    sources = context.noise_model.get_source_probabilities(belief.step_count)
    seed = context.compute_seed(belief)
    likelihoods = compute_transition_likelihoods(observation, decision_context.transitions)
    is_applicable = likelihoods.any()
    noise_mass = predicted.mass * (predicted.miss_rate + predicted.noise_rate)
    consider_noise = rank < _MAX_NOISY_HYPOTHESES and noise_mass > context.budget.negligible * best_mass
    consider_gap = consider_noise and (predicted.miss_rate > LOW_MISS_RATE or not is_applicable)
    is_state_reliable = predicted.miss_rate < HIGH_MISS_RATE
    source_probs = sources.next_step if consider_gap else sources.next_step_or_gap
    is_low_priority = rank > 0 or (
        context.action_updater.searches_best_only and _is_expansion_too_costly(context, decision_context)
    )
    skip_search = not is_state_reliable or (is_low_priority and context.action_updater.searches_best_only)
    outcomes = context.action_updater.compute_outcomes(
        predicted, decision_context, likelihoods, source_probs, seed, best_mass, skip_search=skip_search
    )
    consider_spurious = consider_noise and (predicted.noise_rate > LOW_NOISE_RATE or not is_applicable)
    # Suspect an action that makes the most probable goal unreachable: if misreported, no later step could undo it.
    if consider_noise and outcomes and not (consider_spurious or rank):
        consider_spurious = context.action_updater.makes_map_goal_unreachable(
            predicted.hypothesis, outcomes[0].hypothesis.state
        )
    if not (consider_gap or consider_spurious):
        return outcomes
    likelihood_by_action = {
        action: likelihood for action, likelihood in map_action_likelihoods(observation).items() if action != WAIT
    }
    if consider_gap and context.task.uncertainty and not is_applicable:  # no gap changes the initial state
        consider_gap = is_any_action_reachable(context.planning_cache, hypothesis.state, likelihood_by_action)
    if consider_gap and (likelihood_by_action or is_applicable):
        if is_state_reliable and not is_applicable:
            outcomes = _compute_short_gap_outcomes(context, belief, predicted, observation, skip_search=is_low_priority)
        long_gap_outcomes = _compute_long_gap_outcomes(context, belief, predicted, likelihood_by_action, outcomes)
        if is_applicable and likelihood_by_action and not _is_gap_possible(context, decision_context, likelihoods):
            long_gap_outcomes = [outcome._replace(follows_gap=False) for outcome in long_gap_outcomes]
        outcomes += long_gap_outcomes
    if consider_spurious and not isinstance(observation, WaitSeen):
        schema_likelihoods = _sum_likelihoods_by_schema(context, likelihood_by_action)
        spurious_outcomes = (
            _compute_substitution_outcomes(
                context, belief, predicted, decision_context, observation, schema_likelihoods
            )
            if is_state_reliable
            else []
        )
        # If the state is unreliable anyway, the relaxed state accounts for a spurious action.
        resulting_hypothesis = predicted.hypothesis
        if outcomes and not is_state_reliable:
            resulting_hypothesis = max(outcomes, key=lambda outcome: outcome.mass).hypothesis
        spurious_likelihood = (0.5 if spurious_outcomes else 1.0) / (
            context.planning_cache.get_or_build_shared(_count_actions_by_schema).total() + 1
        )
        spurious_likelihood *= sum(schema_likelihoods.values()) or 1.0
        spurious_outcomes.append(
            create_jump_outcome(
                predicted.hypothesis,
                resulting_hypothesis.state,
                resulting_hypothesis.relaxed_state,
                spurious_likelihood,
                sources.spurious,
            )
        )
        outcomes += [outcome._replace(is_spurious=True) for outcome in spurious_outcomes]
    return outcomes


def _is_expansion_too_costly(context: FilterContext, decision_context: Situation) -> bool:
    """Return whether gaps are expected and evaluating the successors in `decision_context` exceeds the work limit.

    With both gaps and unobserved stochastic outcomes, the state is too uncertain to justify costly searches.
    """
    work = estimate_evaluation_work(context.planning_cache.space.relaxation) * len(decision_context.transitions)
    return context.noise_model.expects_gaps and work > _MAX_EXPANSION_WORK


def _is_gap_possible(context: FilterContext, decision_context: Situation, likelihoods: Floats) -> bool:
    """Return whether an action with positive `likelihoods` would also be applicable after some other action.

    If not, only a round trip can have been unobserved. The sampled plans still give the action's likelihood, but it is
    not reported as following a gap.
    """
    transitions = decision_context.transitions
    candidate_actions = transitions["action"][likelihoods > 0][:_MAX_CANDIDATE_ACTIONS].tolist()
    actions = [action for action in candidate_actions if action != WAIT]
    other_successors = decision_context.successors[(likelihoods == 0) & (transitions["representative"] > 0)]
    return not actions or bool(find_enabling_states(context.task, other_successors, actions).any())


def _compute_short_gap_outcomes(
    context: FilterContext, belief: Belief, predicted: PredictedBelief, observation: StepObservation, skip_search: bool
) -> list[Outcome]:
    """Return the outcomes of the shortest unobserved paths from `predicted` after which `observation` is applicable."""

    def compute_likelihoods(decision_context: Situation) -> Floats:
        return compute_transition_likelihoods(observation, decision_context.transitions)

    paths = context.short_gap_search.find_paths_to_action(
        predicted.hypothesis.state, _select_probable_actions(map_action_likelihoods(observation))
    )
    skip_search |= len(paths) > 1 or predicted.miss_rate > LOW_MISS_RATE
    return [
        outcome
        for path in paths
        for outcome in context.compute_path_outcomes(belief, predicted, path.actions, compute_likelihoods, skip_search)
    ]


def _compute_long_gap_outcomes(
    context: FilterContext,
    belief: Belief,
    predicted: PredictedBelief,
    likelihood_by_action: dict[int, float],
    path_outcomes: list[Outcome],
) -> list[Outcome]:
    """Return the outcomes of a gap of any length before an observation with `likelihood_by_action`.

    `path_outcomes` explain it by the next step or a short gap. If there are any, the gap ends in their states. Unless
    the model is plain Bayes' rule, those without a gap are also reweighted in place by the sampled plans' evidence.
    """
    hypothesis, likelihoods = predicted.hypothesis, np.zeros(len(context.task.actions))
    likelihoods[list(likelihood_by_action)] = list(likelihood_by_action.values())
    goal_likelihoods = context.discount_unreachable_goals(
        context.long_gap_model.compute_goal_likelihoods(hypothesis, belief.action_counts, likelihoods)
    )
    source_probs = context.noise_model.get_source_probabilities(belief.step_count).after_gap
    if path_outcomes and path_outcomes[0].follows_gap:  # the shortest gaps are counted already
        source_probs = source_probs * context.noise_model.miss_rates
    elif not context.action_updater.stacking_model.is_bayes:
        for outcome in path_outcomes:  # when steps are missed, the sampled plans are an extra feature
            apply_goal_evidence(
                outcome.hypothesis, goal_likelihoods ** min(predicted.miss_rate / _FULL_EVIDENCE_MISS_RATE, 1.0) ** 2
            )
    if path_outcomes:
        total_mass = sum(outcome.mass for outcome in path_outcomes)
        endpoints = [
            (path_outcome.hypothesis.state, path_outcome.hypothesis.relaxed_state, path_outcome.mass / total_mass)
            for path_outcome in path_outcomes
        ]
    else:
        endpoints = context.long_gap_model.infer_endpoints(hypothesis, _select_probable_actions(likelihood_by_action))
    if context.task.monitors:
        for index, path_outcome in enumerate(path_outcomes):
            endpoints[index] = (
                context.long_gap_model.clear_gap_violations(hypothesis, path_outcome.hypothesis),
                *endpoints[index][1:],
            )
        endpoints = context.long_gap_model.add_implied_milestones(endpoints, belief.action_counts, likelihoods)
    outcomes = [
        create_jump_outcome(hypothesis, state, relaxed_state, probability * goal_likelihoods, source_probs)
        for state, relaxed_state, probability in endpoints
    ]
    if path_outcomes:  # reuse the incumbent plans that were repaired along those paths
        outcome_pairs = zip(outcomes, path_outcomes, strict=True)
        outcomes = [
            outcome._replace(
                hypothesis=outcome.hypothesis._replace(incumbent_plans=path_outcome.hypothesis.incumbent_plans)
            )
            for outcome, path_outcome in outcome_pairs
        ]
    return [outcome._replace(follows_gap=True) for outcome in outcomes]


def _select_probable_actions(likelihood_by_action: dict[int, float]) -> tuple[int, ...]:
    """Return the actions in `likelihood_by_action` with at least `_MIN_RELATIVE_LIKELIHOOD` of the maximum."""
    min_likelihood = _MIN_RELATIVE_LIKELIHOOD * max(likelihood_by_action.values())
    return tuple(action for action, likelihood in likelihood_by_action.items() if likelihood >= min_likelihood)


def _sum_likelihoods_by_schema(context: FilterContext, likelihood_by_action: dict[int, float]) -> dict[str, float]:
    """Return the sum of `likelihood_by_action` for each schema, counting each action name once."""
    ground_actions, schema_likelihoods = context.task.actions, dict[str, float]()
    for (schema, _), likelihood in {
        (ground_actions[action].schema, ground_actions[action].name): likelihood
        for action, likelihood in likelihood_by_action.items()
    }.items():
        schema_likelihoods[schema] = schema_likelihoods.get(schema, 0.0) + likelihood
    return schema_likelihoods


def _compute_substitution_outcomes(
    context: FilterContext,
    belief: Belief,
    predicted: PredictedBelief,
    decision_context: Situation,
    observation: ActionSeen | AnySeen,
    schema_likelihoods: dict[str, float],
) -> list[Outcome]:
    """Return the outcomes in which the agent took another action of the same schema as `observation`.

    `schema_likelihoods` is the observation's total likelihood by schema name. Substitutions get half of the probability
    of a spurious observation, and only the best `_MAX_SUBSTITUTIONS` are kept.
    """
    actions = context.task.actions
    schema_sizes = context.planning_cache.get_or_build_shared(_count_actions_by_schema)
    substitution_probs = {schema: total / schema_sizes[schema] for schema, total in schema_likelihoods.items()}
    likelihoods = np.array([
        0.0 if action == WAIT or action in observation.actions else substitution_probs.get(actions[action].schema, 0.0)
        for action in decision_context.transitions["action"].tolist()
    ])  # fmt: skip
    source_probs = context.noise_model.get_source_probabilities(belief.step_count).spurious / 2
    seed = context.compute_seed(belief)
    return context.action_updater.compute_outcomes(
        predicted, decision_context, likelihoods, source_probs, seed, max_count=_MAX_SUBSTITUTIONS, skip_search=True
    )


def _count_actions_by_schema(planning_cache: PlanningCache) -> Counter[str]:
    """Return the number of the agent's distinct action names in each schema of `planning_cache.task`."""
    agent_actions = (action for action in planning_cache.task.actions if not is_action_disabled(action))
    return Counter({action.name: action.schema for action in agent_actions}.values())
