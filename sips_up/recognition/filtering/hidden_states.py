"""The update of a belief over several initial states: each is updated separately, and then reweighted.

    P(initial state | observations) ∝ P(initial state | earlier ones) * P(observation | initial state, earlier ones)

The filter prunes relative to the most probable hypothesis, so pruning is applied within each initial state. An initial
state is dropped only if an observation is impossible in it, or to respect `max_initial_states`.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from sips_up.planning.observations import ActionSeen, AnySeen, StateSeen, WaitSeen
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.trace import get_candidate_actions
from sips_up.planning.world.state import unpack
from sips_up.recognition.likelihoods.action import compute_action_outcomes
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.likelihoods.exogenous import compute_other_agent_outcomes
from sips_up.recognition.likelihoods.false_belief import (
    FALSE_ASSUMPTION_PROB,
    compute_failed_attempt_outcomes,
    compute_false_belief_action_outcomes,
    compute_false_belief_state_outcomes,
    compute_outcomes_in_true_state,
)
from sips_up.recognition.likelihoods.reachability import is_any_action_reachable
from sips_up.recognition.likelihoods.state import StateObservationResult, compute_state_outcomes
from sips_up.recognition.model.belief import (
    Belief,
    Outcome,
    StateHypothesis,
    group_by_initial_state,
    merge_and_prune_outcomes,
    sort_by_descending_weight,
)
from sips_up.recognition.model.initial_states import find_varying_facts, get_initial_state_distribution
from sips_up.recognition.model.noise_rates import LOW_MISS_RATE

_MIN_INITIAL_STATE_PROB = 1e-30  # a floor on the probability of a retained initial state, to prevent underflow
_BEST_MASS_CAP_FACTOR = 2  # times the mass ratio at which a successor gets no search; see `compute_step_outcomes`
_MAX_FALSE_BELIEF_HYPOTHESES = 512  # hypotheses that one failed attempt may transfer to other initial states


def split_by_initial_state(belief: Belief) -> list[tuple[float, Belief]]:
    """Return (probability, `belief` conditioned on it) for each initial state, the most probable first."""
    components = []
    for hypotheses in group_by_initial_state(belief.hypotheses).values():
        mass = sum(float(hypothesis.weights.sum()) for hypothesis in hypotheses)
        normalized_hypotheses = tuple(hypothesis.scale_weights(1 / mass) for hypothesis in hypotheses)
        components.append((mass, belief._replace(hypotheses=normalized_hypotheses)))
    return sorted(components, key=lambda component: -component[0])


def condition_prior_on_reachability(
    hypotheses: Sequence[StateHypothesis], unreachable_factor: float
) -> list[StateHypothesis]:
    """Return `hypotheses` with each goal's weight shifted away from the initial states in which it is unreachable.

    Its weight there is multiplied by `unreachable_factor`, and its total over `hypotheses` is preserved. Every
    hypothesis must have incumbent plans.
    """
    is_unreachable = np.array(
        [
            hypothesis.incumbent_plans.statistics["cost"] == np.inf
            for hypothesis in hypotheses
            if hypothesis.incumbent_plans
        ]
    )
    goal_weights = np.array([hypothesis.weights.sum(axis=(1, 2)) for hypothesis in hypotheses]) + 1e-300
    factors = np.where(is_unreachable, unreachable_factor, 1.0)
    factors *= goal_weights.sum(axis=0) / (goal_weights * factors).sum(axis=0)
    return [
        hypothesis.apply_goal_factors(goal_factors)
        for hypothesis, goal_factors in zip(hypotheses, factors, strict=True)
    ]


def compute_outcomes_per_initial_state(
    belief: Belief, compute_outcomes: Callable[[Belief], list[Outcome]]
) -> list[Outcome]:
    """Return the outcomes of `compute_outcomes` on `belief` given each initial state, times its probability."""
    return [
        outcome.scale_mass(mass)
        for mass, conditional_belief in split_by_initial_state(belief)
        for outcome in compute_outcomes(conditional_belief)
    ]


def compute_step_outcomes(
    context: FilterContext, belief: Belief, observation: ActionSeen | AnySeen | WaitSeen
) -> list[Outcome]:
    """Return the outcomes of `observation`, an action or wait of the agent, over all initial states.

    Initial states of low weight get no searches, gaps or spurious actions.
    """
    actions = get_candidate_actions(observation)
    space = context.planning_cache.space
    search_threshold = context.budget.search_threshold

    def is_applicable_in(conditional_belief: Belief) -> bool:
        return any(
            space.find_successor(hypothesis.true_state, actions) is not None
            for hypothesis in conditional_belief.hypotheses
        )

    components = sorted(
        (
            (is_applicable_in(conditional_belief), mass, conditional_belief)
            for mass, conditional_belief in split_by_initial_state(belief)
        ),
        key=lambda component: not component[0],
    )
    has_low_miss_rate = (
        context.dynamics.predict_belief(belief.hypotheses[0], belief.step_count).miss_rate <= LOW_MISS_RATE
    )
    outcomes, max_mass = list[Outcome](), 0.0
    for is_applicable, mass, conditional_belief in components:
        # Skipping searches lowers an initial state's weight further, so only one of very low weight skips them. The cap
        # on `best_mass` keeps its outcomes from being pruned.
        mass_ratio = max_mass / mass * (context.budget.negligible if is_applicable else 1.0)
        best_mass = (
            min(mass_ratio, _BEST_MASS_CAP_FACTOR / search_threshold) if search_threshold and has_low_miss_rate else 0.0
        )
        conditional_context = context.condition_on_initial_state(conditional_belief.hypotheses[0].initial_state)
        conditional_outcomes = compute_false_belief_action_outcomes(
            conditional_context, conditional_belief, observation, best_mass
        )
        if correct_hypotheses := tuple(
            hypothesis for hypothesis in conditional_belief.hypotheses if hypothesis.true_state_override is None
        ):
            conditional_outcomes += compute_action_outcomes(
                conditional_context, conditional_belief._replace(hypotheses=correct_hypotheses), observation, best_mass
            )
        outcomes += [outcome.scale_mass(mass) for outcome in conditional_outcomes]
        max_mass = max(
            [
                max_mass,
                *(
                    mass * outcome.mass
                    for outcome in conditional_outcomes
                    if not (outcome.follows_gap or outcome.is_spurious)
                ),
            ]
        )
    return outcomes


def compute_other_agent_step_outcomes(
    context: FilterContext, belief: Belief, likelihoods: dict[int, float], competes_with_agent: bool
) -> list[Outcome]:
    """Return the outcomes of another agent's action, with `likelihoods` by action, in each true state of `belief`.

    Set `competes_with_agent` if the observation may also be the observed agent's own action.
    """

    def compute_outcomes(conditional_belief: Belief) -> list[Outcome]:
        conditional_context = context.condition_on_initial_state(conditional_belief.hypotheses[0].initial_state)
        state = conditional_belief.hypotheses[0].true_state
        outcomes = compute_outcomes_in_true_state(
            conditional_context,
            conditional_belief,
            lambda true_belief: compute_other_agent_outcomes(
                conditional_context, true_belief, likelihoods, competes_with_agent
            ),
        )
        is_reachable = is_any_action_reachable(conditional_context.goal_hypotheses.joint_cache, state, likelihoods)
        return [outcome for outcome in outcomes if is_reachable or not outcome.follows_gap]

    return compute_outcomes_per_initial_state(belief, compute_outcomes)


def compute_failure_outcomes(context: FilterContext, belief: Belief, actions: tuple[int, ...]) -> list[Outcome]:
    """Return the outcomes of the agent's failed attempt at one of `actions`, over all initial states.

    If the task has hidden facts and does not say what the agent believes, these include outcomes in which the agent
    mistook one initial state for another.
    """

    def compute_outcomes(conditional_belief: Belief) -> list[Outcome]:
        return [
            outcome
            for hypothesis in conditional_belief.hypotheses
            for outcome in compute_failed_attempt_outcomes(context, conditional_belief, hypothesis, actions)
        ]

    outcomes = compute_outcomes_per_initial_state(belief, compute_outcomes)
    uncertainty = context.task.uncertainty
    if uncertainty and uncertainty.believed is None:
        for hypothesis in islice(
            _iterate_false_belief_hypotheses(context, belief, actions), _MAX_FALSE_BELIEF_HYPOTHESES
        ):
            outcomes += compute_failed_attempt_outcomes(context, belief, hypothesis, actions)
    return outcomes


def _iterate_false_belief_hypotheses(
    context: FilterContext, belief: Belief, actions: tuple[int, ...]
) -> Iterator[StateHypothesis]:
    """Yield hypotheses in which the agent believes that one of `actions` is applicable, but none really is.

    Each pairs a hypothesis of `belief` that allows an action, as the believed state, with one of the nearest initial
    states that allow none, as the true state. The agent is otherwise assumed to know the state, so its walk to a shop
    is evidence that the shop is open. If the door then fails to open, the walk is evidence only of what it believed.
    """
    task, space = context.task, context.goal_hypotheses.joint_cache.space
    varying_facts = context.planning_cache.get_or_build(find_varying_facts)
    component_by_unknown = get_initial_state_distribution(task).component_by_unknown
    enabling_hypotheses: list[tuple[StateHypothesis, frozenset[int]]] = []
    # keyed by the true facts that do not depend on the initial state
    blocking_hypotheses: dict[frozenset[int], list[StateHypothesis]] = {}
    for hypothesis in belief.hypotheses:
        common_facts = unpack(task, hypothesis.true_state) - varying_facts
        if space.find_successor(hypothesis.true_state, actions) is None:
            blocking_hypotheses.setdefault(common_facts, []).append(hypothesis)
        else:
            enabling_hypotheses.append((hypothesis, common_facts))
    for hypothesis, common_facts in enabling_hypotheses:
        alternatives = [
            alternative
            for alternative in blocking_hypotheses.get(common_facts, ())
            if alternative.initial_state != hypothesis.initial_state
        ]
        distances = [
            len({component_by_unknown[unknown] for unknown in alternative.initial_state ^ hypothesis.initial_state})
            for alternative in alternatives
        ]
        min_distance = min(distances, default=0)
        nearest_alternatives = [
            alternative
            for alternative, distance in zip(alternatives, distances, strict=True)
            if distance == min_distance
        ]
        total_weight = sum(alternative.weights.sum() for alternative in nearest_alternatives)
        for true_hypothesis in nearest_alternatives:
            believed_hypothesis = hypothesis.scale_weights(
                FALSE_ASSUMPTION_PROB * true_hypothesis.weights.sum() / total_weight
            )
            yield believed_hypothesis._replace(initial_state=true_hypothesis.initial_state).replace_true_state(
                true_hypothesis.true_state
            )


def compute_state_observation_outcomes(
    context: FilterContext, belief: Belief, observation: StateSeen
) -> StateObservationResult:
    """Return the outcomes of the state `observation` over all initial states.

    They are updated together, with equal weights, since an observation that one explains is no sensor fault in others.
    """
    components = {
        conditional_belief.hypotheses[0].initial_state: (mass, conditional_belief)
        for mass, conditional_belief in split_by_initial_state(belief)
    }
    equalized_hypotheses = (
        hypothesis.scale_weights(1 / len(components))
        for _, conditional_belief in components.values()
        for hypothesis in conditional_belief.hypotheses
    )
    belief = belief._replace(hypotheses=tuple(equalized_hypotheses))
    has_false_belief = any(hypothesis.true_state_override is not None for hypothesis in belief.hypotheses)
    result = (compute_false_belief_state_outcomes if has_false_belief else compute_state_outcomes)(
        context, belief, observation
    )
    outcomes = [
        outcome.scale_mass(components[outcome.hypothesis.initial_state][0] * len(components))
        for outcome in result.outcomes
    ]
    return result._replace(outcomes=outcomes)


def prune_per_initial_state(
    context: FilterContext,
    belief: Belief,
    outcomes: Sequence[Outcome],
    min_fraction: float,
    min_noise_free_fraction: float,
) -> tuple[tuple[StateHypothesis, ...], bool]:
    """Merge and prune `outcomes` within each initial state; return (normalised hypotheses, whether none was pruned).

    A state is pruned below `min_fraction` of the greatest mass, or of `min_noise_free_fraction` if that is lower and it
    needs no gap or spurious action. If more than `context.max_initial_states` initial states remain, they are
    resampled.
    """
    groups: dict[InitialState, list[Outcome]] = {}
    for outcome in outcomes:
        if outcome.mass > 0:
            groups.setdefault(outcome.hypothesis.initial_state, []).append(outcome)
    masses = {initial_state: sum(outcome.mass for outcome in group) for initial_state, group in groups.items()}
    total_mass = sum(masses.values())
    min_mass = min_fraction * max(masses.values())
    group_count = len(masses)
    masses = {
        initial_state: max(mass / total_mass, _MIN_INITIAL_STATE_PROB)
        for initial_state, mass in masses.items()
        if mass >= min_mass or not all(outcome.is_spurious for outcome in groups[initial_state])
    }
    if len(masses) > context.max_initial_states:
        masses = _resample_initial_states(
            masses, context.max_initial_states, np.random.default_rng(context.compute_seed(belief))
        )
    retained_hypotheses: list[StateHypothesis] = []
    total_mass, all_retained = sum(masses.values()), len(masses) == group_count
    for initial_state, mass in masses.items():
        hypotheses, is_group_retained = merge_and_prune_outcomes(
            groups[initial_state], context.budget.states, min_fraction, min_noise_free_fraction
        )
        retained_hypotheses += [hypothesis.scale_weights(mass / total_mass) for hypothesis in hypotheses]
        all_retained &= is_group_retained
    return sort_by_descending_weight(retained_hypotheses), all_retained


def _resample_initial_states(
    masses: dict[InitialState, float], max_count: int, rng: np.random.Generator
) -> dict[InitialState, float]:
    """Return `masses` reduced to `max_count` initial states, without bias (Fearnhead and Clifford, 2003).

    The greatest masses are kept, and the rest are resampled.
    """
    initial_states = sorted(masses, key=masses.__getitem__, reverse=True)
    weights = np.array([masses[initial_state] for initial_state in initial_states])
    thresholds = weights[::-1].cumsum()[::-1][:max_count] / np.arange(max_count, 0, -1)
    retained_count = int((weights[:max_count] <= thresholds).argmax())
    sample_points = (rng.random() + np.arange(max_count - retained_count)) * thresholds[retained_count]
    sampled_indices = np.minimum(
        retained_count + weights[retained_count:].cumsum().searchsorted(sample_points), len(initial_states) - 1
    )
    retained_masses = {initial_state: masses[initial_state] for initial_state in initial_states[:retained_count]}
    return retained_masses | {
        initial_states[index]: float(thresholds[retained_count]) for index in sampled_indices.tolist()
    }
