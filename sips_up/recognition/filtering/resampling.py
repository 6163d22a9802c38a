"""Rejuvenation of a belief that tracks only some initial states, just before an observation rules some out.

Each initial state inconsistent with the observation is copied. In the copy, the constraint components concerned are
resampled to agree with the observation and with all revealed facts. The copies share the weight of the consistent
initial states, goal by goal. So they leave the goal posterior unchanged, and maintain the diversity of the other
unknowns. If no initial state is consistent, the copies represent the true one, which was not sampled or was pruned, and
they keep their own evidence of the goal.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.loading.compilers.initial_states import ConstraintComponent, PartialAssignment
from sips_up.planning.epistemic import FactChanges
from sips_up.planning.observations import (
    CONFIDENCE_THRESHOLD,
    WAIT,
    ActionSeen,
    AnySeen,
    EventSeen,
    FailedSeen,
    Observation,
    StateSeen,
)
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.trace import get_candidate_actions
from sips_up.planning.world.state import State, unpack
from sips_up.probability.weights import Floats
from sips_up.recognition.likelihoods.context import FilterContext
from sips_up.recognition.likelihoods.exogenous import apply_exogenous_change
from sips_up.recognition.model.belief import Belief, StateHypothesis, group_by_initial_state, sort_by_descending_weight
from sips_up.recognition.model.initial_states import (
    build_knowledge_model,
    find_varying_facts,
    get_initial_state_distribution,
)

_MAX_CANDIDATE_ACTIONS = 8  # of an ambiguous observation, that are checked
_UNSAMPLED_STATE_PROB = 1e-3  # the probability of the true initial state, if it is not among those tracked


class _Inconsistency(NamedTuple):
    """An initial state that contradicts an observation, with the constraints on its replacement."""

    initial_state: InitialState
    required_values: PartialAssignment  # the values of unknowns that the observation requires
    modified_unknowns: frozenset[int]  # the unknowns whose facts have changed since the start


def rejuvenate_initial_states(context: FilterContext, belief: Belief, observation: Observation) -> Belief:
    """Return `belief` plus resampled, consistent copies of the initial states that contradict `observation`.

    Copies are made only if the initial states are a sample, or if all of them contradict it. The unknowns (hidden facts
    of the initial state) that `observation` involves are added to `revealed_unknowns`.
    """
    planning_cache = context.goal_hypotheses.joint_cache
    is_sampled = get_initial_state_distribution(planning_cache.task).has_more_states_than(context.max_initial_states)
    if not (unknown_by_fact := planning_cache.get_or_build(_map_facts_to_unknowns)) or (
        context.noise_model.is_complete and not is_sampled
    ):
        return belief
    actions = _find_nearest_actions(planning_cache, belief.hypotheses[0].true_state, observation)
    if not (
        involved_unknowns := {
            unknown_by_fact[fact]
            for fact in _iterate_involved_facts(planning_cache, observation, actions)
            if fact in unknown_by_fact
        }
    ):
        return belief
    rng = np.random.default_rng(context.compute_seed(belief))
    groups = group_by_initial_state(belief.hypotheses)
    check_results = (
        _find_inconsistency(planning_cache, hypotheses[0], observation, actions, rng) for hypotheses in groups.values()
    )
    inconsistencies = {inconsistency.initial_state: inconsistency for inconsistency in check_results if inconsistency}
    consistent_hypotheses = [
        hypothesis for hypothesis in belief.hypotheses if hypothesis.initial_state not in inconsistencies
    ]
    replacements: dict[InitialState, InitialState] = {}
    if is_sampled:
        replacements = _resample_inconsistent_initial_states(
            planning_cache, list(inconsistencies.values()), belief.revealed_unknowns, rng
        )
    if not (consistent_hypotheses or replacements):  # an earlier observation must have been wrong
        replacements = _resample_inconsistent_initial_states(
            planning_cache, list(inconsistencies.values()), frozenset(), rng
        )
    if consistent_hypotheses:  # a duplicate initial state would add no diversity
        source_by_replacement = {
            new_state: old_state for old_state, new_state in replacements.items() if new_state not in groups
        }
        replacements = {old_state: new_state for new_state, old_state in source_by_replacement.items()}
    new_hypotheses = [
        _change_initial_state(context, belief, hypothesis, new_state)
        for old_state, new_state in replacements.items()
        for hypothesis in groups[old_state]
    ]
    if consistent_hypotheses and new_hypotheses:
        new_fraction = len(replacements) / (len(replacements) + len(groups) - len(inconsistencies))
        factors = (
            new_fraction
            * _sum_weights_by_goal(consistent_hypotheses)
            / np.maximum(_sum_weights_by_goal(new_hypotheses), 1e-300)
        )
        hypotheses = [
            *(hypothesis.scale_weights(1 - new_fraction) for hypothesis in consistent_hypotheses),
            *(hypothesis.apply_goal_factors(factors) for hypothesis in new_hypotheses),
        ]
    else:
        hypotheses = [
            *consistent_hypotheses,
            *(hypothesis.scale_weights(_UNSAMPLED_STATE_PROB) for hypothesis in new_hypotheses),
        ]
    hypotheses += [hypothesis for hypothesis in belief.hypotheses if hypothesis.initial_state in inconsistencies]
    return belief._replace(
        hypotheses=sort_by_descending_weight(hypotheses), revealed_unknowns=belief.revealed_unknowns | involved_unknowns
    )


def _sum_weights_by_goal(hypotheses: Sequence[StateHypothesis]) -> Floats:
    """Return the total weight of each effective goal over `hypotheses`."""
    return np.sum([hypothesis.weights for hypothesis in hypotheses], axis=(0, 2, 3))


def may_need_unsampled_initial_state(context: FilterContext, observation: ActionSeen | AnySeen) -> bool:
    """Return whether initial states are sampled and the precondition of `observation` can differ between them."""
    planning_cache = context.goal_hypotheses.joint_cache
    if not (
        context.task.uncertainty
        and get_initial_state_distribution(planning_cache.task).has_more_states_than(context.max_initial_states)
    ):
        return False
    varying_facts = planning_cache.get_or_build(find_varying_facts)
    knowledge = planning_cache.get_or_build(build_knowledge_model)
    return any(
        varying_facts & knowledge.get_precondition_facts(action) for action in observation.actions if action != WAIT
    )


def _map_facts_to_unknowns(planning_cache: PlanningCache) -> dict[int, int]:
    """Map each hidden fact of `planning_cache.task` to its index in `uncertainty.facts`, which numbers the unknowns."""
    uncertainty = planning_cache.task.uncertainty
    return {fact: unknown for unknown, fact in enumerate(uncertainty.facts if uncertainty else ())}


def _find_nearest_actions(planning_cache: PlanningCache, state: State, observation: Observation) -> list[int]:
    """Return the candidate actions of `observation` that need the fewest changes to `state`, ignoring hidden facts.

    The list is empty if `observation` names no action, or may be a wait.
    """
    if not isinstance(observation, ActionSeen | AnySeen | FailedSeen):
        return []
    knowledge = planning_cache.get_or_build(build_knowledge_model)
    unknown_by_fact = planning_cache.get_or_build(_map_facts_to_unknowns)
    actions = observation.actions if isinstance(observation, FailedSeen) else get_candidate_actions(observation)
    if len(actions) == 1 or WAIT in actions:  # a wait is consistent with every initial state
        return [] if WAIT in actions else list(actions)
    unmet_counts = {
        action: len((knowledge.find_enabling_changes(state, action) or {}).keys() - unknown_by_fact.keys())
        for action in actions
    }
    min_unmet_count = min(unmet_counts.values(), default=0)
    return [action for action in actions if unmet_counts[action] == min_unmet_count][:_MAX_CANDIDATE_ACTIONS]


def _iterate_involved_facts(
    planning_cache: PlanningCache, observation: Observation, actions: Sequence[int]
) -> Iterator[int]:
    """Yield the facts that `observation` lists, and those in the preconditions and effects of `actions`."""
    if isinstance(observation, StateSeen | EventSeen):
        yield from (*observation.true, *observation.false)
    for action in actions:
        yield from planning_cache.get_or_build(build_knowledge_model).get_precondition_facts(action)
        for effect in planning_cache.task.actions[action].effects:
            yield from (*effect.add, *effect.delete, *effect.condition[0], *effect.condition[1])


def _find_inconsistency(
    planning_cache: PlanningCache,
    hypothesis: StateHypothesis,
    observation: Observation,
    actions: Sequence[int],
    rng: np.random.Generator,
) -> _Inconsistency | None:
    """Return how the initial state of `hypothesis` contradicts `observation`, or None if it does not.

    It is consistent if it allows any of the candidate `actions`. Otherwise `rng` picks the one to be satisfied.
    """
    unknown_by_fact = planning_cache.get_or_build(_map_facts_to_unknowns)
    true_facts = unpack(planning_cache.task, hypothesis.true_state)
    modified_unknowns = frozenset(
        unknown
        for fact, unknown in unknown_by_fact.items()
        if (fact in true_facts) != (unknown in hypothesis.initial_state)
    )
    requirements: list[FactChanges] = []
    if isinstance(observation, StateSeen):
        uncertain_facts = {fact for fact, flip_prob in observation.flips if 1 - flip_prob < CONFIDENCE_THRESHOLD}
        observed_values = dict.fromkeys(observation.true, True) | dict.fromkeys(observation.false, False)
        requirements = [{fact: value for fact, value in observed_values.items() if fact not in uncertain_facts}]
    elif not isinstance(observation, FailedSeen):
        knowledge = planning_cache.get_or_build(build_knowledge_model)
        for action in actions:
            positive, negative = planning_cache.task.actions[action].precondition
            precondition_values = dict.fromkeys(positive, True) | dict.fromkeys(negative, False)
            requirements.append(
                precondition_values | (knowledge.find_enabling_changes(hypothesis.true_state, action) or {})
            )
    required_assignments = [
        {
            unknown_by_fact[fact]: value
            for fact, value in requirement.items()
            if fact in unknown_by_fact and unknown_by_fact[fact] not in modified_unknowns
        }
        for requirement in requirements
    ]
    if not required_assignments or any(
        all((unknown in hypothesis.initial_state) == value for unknown, value in assignment.items())
        for assignment in required_assignments
    ):
        return None
    return _Inconsistency(
        hypothesis.initial_state, required_assignments[rng.integers(len(required_assignments))], modified_unknowns
    )


def _resample_inconsistent_initial_states(
    planning_cache: PlanningCache,
    inconsistencies: Sequence[_Inconsistency],
    revealed_unknowns: InitialState,
    rng: np.random.Generator,
) -> dict[InitialState, InitialState]:
    """Map each initial state in `inconsistencies` to a resampled one that agrees with the observation.

    The hidden facts in `revealed_unknowns` keep their values. An initial state with no such replacement is omitted.
    """
    component_by_unknown = get_initial_state_distribution(planning_cache.task).component_by_unknown
    requests: dict[ConstraintComponent, dict[InitialState, PartialAssignment]] = {}
    failed_states: set[InitialState] = set()
    for initial_state, required_values, modified_unknowns in inconsistencies:
        conflicting_unknowns = [
            unknown for unknown, value in required_values.items() if (unknown in initial_state) != value
        ]
        if not revealed_unknowns.isdisjoint(conflicting_unknowns):
            failed_states.add(initial_state)
            continue
        for component in dict.fromkeys(component_by_unknown[unknown] for unknown in conflicting_unknowns):
            fixed_values = {
                unknown: unknown in initial_state
                for unknown in sorted(component.unknowns & (revealed_unknowns | modified_unknowns))
            }
            fixed_values |= {
                unknown: value for unknown, value in required_values.items() if unknown in component.unknowns
            }
            requests.setdefault(component, {})[initial_state] = fixed_values
    replacements = {inconsistency.initial_state: inconsistency.initial_state for inconsistency in inconsistencies}
    for component, component_requests in requests.items():
        for initial_state, sampled_unknowns in zip(
            component_requests, component.sample_consistent_solutions(component_requests.values(), rng), strict=True
        ):
            if sampled_unknowns is None:
                failed_states.add(initial_state)
            else:
                replacements[initial_state] = replacements[initial_state] - component.unknowns | sampled_unknowns
    return {old_state: new_state for old_state, new_state in replacements.items() if old_state not in failed_states}


def _change_initial_state(
    context: FilterContext, belief: Belief, hypothesis: StateHypothesis, initial_state: InitialState
) -> StateHypothesis:
    """Return `hypothesis` with its hidden facts changed as if it had started in `initial_state`."""
    uncertainty = context.task.uncertainty
    assert uncertainty
    changes = {
        uncertainty.facts[unknown]: unknown in initial_state for unknown in initial_state ^ hypothesis.initial_state
    }
    state = context.planning_cache.get_or_build(build_knowledge_model).apply_changes(hypothesis.true_state, changes)
    if uncertainty.believed is None:
        hypothesis = apply_exogenous_change(context, belief, hypothesis, state).hypothesis
    return hypothesis.replace_true_state(state)._replace(initial_state=initial_state)
