"""Updates of the state that an agent believes, from what its actions reveal of the true state."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from sips_up.compilation.decorators import get_python_function
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Comparison, Condition, Linear, Task
from sips_up.planning.world.state import (
    State,
    build_partial_state,
    get_fluent_values,
    has_fact,
    overwrite_facts,
    replace_numbers,
    unpack_truth_values,
)

type FactChanges = dict[int, bool]  # new values for some basic facts


class EpistemicModel:
    """Compares and corrects believed states of `space`, tracing derived facts to the basic facts behind them."""

    def __init__(self, space: Space) -> None:
        self._space, self._task = space, space.task
        self._dependency_cache: dict[int, tuple[frozenset[int], frozenset[int]]] = {}

    def find_unmet_literals(self, state: State, condition: Condition) -> FactChanges:
        """Return {fact: required value} for the literals of `condition`, basic or derived, that fail in `state`."""
        return {fact: value for fact, value in _list_literals(condition) if _is_fact_true(state, fact) != value}

    def learn_precondition(self, believed_state: State, true_state: State, action: int) -> State:
        """Return `believed_state`, corrected from `true_state` on the precondition of `task.actions[action]`."""
        wrong_facts = _find_differing_facts(self._task.actions[action].precondition, believed_state, true_state)
        return self._correct_belief(believed_state, true_state, wrong_facts)

    def learn_effects(
        self, previous_states: tuple[State, State], believed_state: State, true_state: State, actions: Iterable[int]
    ) -> State:
        """Return `believed_state` after a step, corrected to `true_state` on the facts that changed in either.

        `previous_states` holds the believed and the true state before the step. If a conditional effect of `actions`
        had an unexpected result, its condition is corrected too, or the agent would repeat the action.
        """
        old_believed, old_true, new_believed, new_true = self._unpack_truth_values(
            *previous_states, believed_state, true_state
        )
        is_changed = (old_believed ^ new_believed) | (old_true ^ new_true)
        if not (unexpected_facts := set(np.flatnonzero(is_changed & (new_believed ^ new_true)).tolist())):
            return believed_state
        condition_facts = [
            fact
            for action in actions
            for effect in self._task.actions[action].effects
            if not unexpected_facts.isdisjoint((*effect.add, *effect.delete))
            for fact in _find_differing_facts(effect.condition, *previous_states)
        ]
        return self._correct_belief(believed_state, true_state, [*unexpected_facts, *condition_facts])

    def _correct_belief(self, believed_state: State, true_state: State, wrong_facts: list[int]) -> State:
        """Return `believed_state` with the basic facts and fluents that `wrong_facts` use set from `true_state`."""
        if not wrong_facts:
            return believed_state
        facts, fluents = self._get_dependencies(wrong_facts)
        values = get_fluent_values(self._task, true_state)
        changes = {fact: _is_fact_true(true_state, fact) for fact in facts}
        return self.apply_changes(believed_state, changes, [(fluent, values[fluent]) for fluent in fluents])

    def transfer_changes(self, state: State, before: State, after: State) -> State:
        """Return `state` with the differences from `before` to `after` applied. Numeric differences are added."""
        old_facts, new_facts = self._unpack_truth_values(before, after)
        changes = {fact: bool(new_facts[fact]) for fact in np.flatnonzero(old_facts ^ new_facts).tolist()}
        state_values, old_values, new_values = get_fluent_values(self._task, np.array([state, before, after]))
        changed_fluents = np.flatnonzero(old_values.view(np.int64) != new_values.view(np.int64)).tolist()
        values = np.where(np.isnan(state_values - old_values), new_values, new_values + (state_values - old_values))
        return self.apply_changes(state, changes, [(fluent, values[fluent]) for fluent in changed_fluents])

    def apply_changes(self, state: State, changes: FactChanges, values: Iterable[tuple[int, float]] = ()) -> State:
        """Return `state` with the fact `changes` and (fluent, value) pairs `values` set, and derived facts updated."""
        if not ((values := list(values)) or changes):
            return state
        true_facts, false_facts = (
            [fact for fact in changes if changes[fact] == polarity] for polarity in (True, False)
        )
        state = overwrite_facts(state, build_partial_state(self._task, true_facts, false_facts))
        return self._space.derive_facts(replace_numbers(state, values))

    def find_enabling_changes(self, state: State, action: int) -> FactChanges | None:
        """Return {basic fact: new value} changes meant to make action index `action` applicable in `state`.

        The changes are chosen greedily and are not verified. The result is None if none are found.
        """
        unmet_literals = self.find_unmet_literals(state, self._task.actions[action].precondition)
        return self._find_achieving_changes(state, unmet_literals, frozenset())

    def find_enabling_state(self, state: State, action: int) -> tuple[State, int] | None:
        """Return `state` modified to enable action index `action`, and the number of facts and fluents changed.

        The changes are chosen greedily and are not verified. The result is None if none are found.
        """
        values, fluent_changes = get_fluent_values(self._task, state), dict[int, float]()
        for fact in self.find_unmet_literals(state, self._task.actions[action].precondition):
            if fact not in self._comparisons:
                continue
            _, (terms, constant), relation = self._comparisons[fact]
            if terms and terms[-1][0] < len(values):  # the expression reads no product
                (fluent, weight), *other_terms = terms
                target = (
                    float(relation == ">")
                    - constant
                    - sum(coefficient * values[index] for index, coefficient in other_terms)
                )
                fluent_changes[fluent] = values[fluent] = target / weight
        state = self.apply_changes(state, {}, fluent_changes.items())
        if (changes := self.find_enabling_changes(state, action)) is None:
            return None
        return self.apply_changes(state, changes), len(changes) + len(fluent_changes)

    def get_precondition_facts(self, action: int) -> frozenset[int]:
        """Return the basic facts on which the precondition of action index `action` depends, also through rules."""
        return self._get_dependencies(fact for fact, _ in _list_literals(self._task.actions[action].precondition))[0]

    def _find_achieving_changes(
        self, state: State, unmet_literals: FactChanges, ancestors: frozenset[int]
    ) -> FactChanges | None:
        """Return a few basic-fact changes that satisfy `unmet_literals` in `state`; None if none are found.

        `ancestors` holds the derived facts that the enclosing recursive calls are expanding.
        """
        changes: FactChanges = {}
        for fact, value in unmet_literals.items():
            if fact < len(self._task.atoms):
                changes[fact] = value
                continue
            # The depth of nested rules is limited, to bound the work.
            bodies = self._rule_bodies.get(fact, []) if value and len(ancestors) < 3 else []
            alternatives = (
                self._find_achieving_changes(state, self.find_unmet_literals(state, body), ancestors | {fact})
                for body in bodies
                if ancestors.isdisjoint(body.positive)
            )
            if (best_changes := min(filter(None, alternatives), key=len, default=None)) is None:
                return None
            changes |= best_changes
        return changes

    def _get_dependencies(self, facts: Iterable[int]) -> tuple[frozenset[int], frozenset[int]]:
        """Return the basic facts and the fluents on which any of `facts` depends, using the cache."""
        dependencies = [
            self._dependency_cache.get(fact)
            or self._dependency_cache.setdefault(fact, self._compute_dependencies(fact))
            for fact in facts
        ]
        empty = frozenset[int]()
        return empty.union(*(indices for indices, _ in dependencies)), empty.union(
            *(indices for _, indices in dependencies)
        )

    def _compute_dependencies(self, fact: int) -> tuple[frozenset[int], frozenset[int]]:
        """Return the basic facts and the fluents on which `fact` depends, through rules and comparisons."""
        task, reached, pending, fluents = self._task, {fact}, [fact], set[int]()
        for current_fact in pending:
            body_facts = {
                body_fact
                for body in self._rule_bodies.get(current_fact, ())
                for side_facts in body
                for body_fact in side_facts
            }
            pending += body_facts - reached
            reached |= body_facts
            if current_fact in self._comparisons:
                fluents |= self._collect_fluents(self._comparisons[current_fact].expression)
        return frozenset(body_fact for body_fact in reached if body_fact < len(task.atoms)), frozenset(fluents)

    def _collect_fluents(self, expression: Linear) -> set[int]:
        """Return the fluents that `expression` reads, directly or through products."""
        fluent_count, indices = len(self._task.fluents), {index for index, _ in expression.terms}
        operands = [
            operand
            for index in indices
            if index >= fluent_count
            for operand in self._task.products[index - fluent_count][:2]
        ]
        return {index for index in indices if index < fluent_count}.union(*map(self._collect_fluents, operands))

    def _unpack_truth_values(self, *states: State) -> list[np.ndarray]:
        """Return for each of `states` an array of 0 or 1 by basic fact."""
        return list(unpack_truth_values(self._task, np.array(states)))

    @cached_property
    def _rule_bodies(self) -> dict[int, list[Condition]]:
        """The bodies of the rules of each derived fact."""
        bodies = defaultdict(list)
        for head, body in self._task.rules:
            bodies[head].append(body)
        return dict(bodies)

    @cached_property
    def _comparisons(self) -> dict[int, Comparison]:
        """The numeric comparison that defines each derived fact that has one."""
        return {comparison.head: comparison for comparison in self._task.comparisons}


def find_static_facts(task: Task) -> list[int]:
    """Return the basic facts of `task` whose predicate no action changes, which states store only if hidden."""
    effects = (effect for action in task.actions for effect in action.effects)
    changed_predicates = {task.atoms[fact][0] for effect in effects for fact in (*effect.add, *effect.delete)}
    return [fact for fact, atom in enumerate(task.atoms) if atom[0] not in changed_predicates]


def _list_literals(condition: Condition) -> list[tuple[int, bool]]:
    """Return the literals of `condition` as (fact, required value) pairs."""
    return [(fact, True) for fact in condition.positive] + [(fact, False) for fact in condition.negative]


def _find_differing_facts(condition: Condition, believed_state: State, true_state: State) -> list[int]:
    """Return the facts of `condition` whose values differ between `believed_state` and `true_state`."""
    return [
        fact
        for fact, _ in _list_literals(condition)
        if _is_fact_true(believed_state, fact) != _is_fact_true(true_state, fact)
    ]


def _is_fact_true(state: State, fact: int) -> bool:
    """Return whether `fact` holds in `state`."""
    return bool(get_python_function(has_fact)(state[None], 0, fact))
