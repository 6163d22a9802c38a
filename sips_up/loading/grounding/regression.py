"""Regression of conditions through ground steps, used to compose steps and to enforce invariants."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from itertools import product
from typing import NamedTuple

from sips_up.loading.grounding.axioms import ALWAYS, DerivedFacts, GroundCondition, LiteralSet, compute_weighted_sum
from sips_up.loading.parsing.formulas import SourceLocation
from sips_up.planning.tasks.task import Comparison, Linear, Update


class GroundStep(NamedTuple):
    """One outcome of a ground action. Each change, update and cost is paired with its guard."""

    precondition: Set[int]
    changes: dict[LiteralSet, tuple[set[int], set[int]]]  # the facts added, and those deleted
    updates: list[tuple[LiteralSet, Update]]
    costs: list[tuple[LiteralSet, Linear]]


class GroundAction(NamedTuple):
    """A ground action in the intermediate form that steps are composed in."""

    schema: str
    arguments: tuple[str, ...]
    outcomes: list[tuple[float, GroundStep]]  # with their probabilities
    location: SourceLocation


def compute_write_mask(step: GroundStep, derived_facts: DerivedFacts) -> int:
    """Return the bitmask of what `step` may change: one bit for each basic fact, then one for each numeric fluent."""
    facts = {fact for fact_sets in step.changes.values() for fact_set in fact_sets for fact in fact_set}
    fluents = {update.fluent for _, update in step.updates}
    return sum(1 << fact for fact in facts) | derived_facts.compute_fluent_mask(fluents)


class Regression:
    """Rewrites conditions and expressions on the state after `step` as equivalent ones on the state before it."""

    def __init__(self, step: GroundStep, derived_facts: DerivedFacts, location: SourceLocation) -> None:
        """Prepare to rewrite conditions on the state after the action outcome `step` as conditions before it.

        New facts are added to `derived_facts`, and errors are reported at `location`.
        """
        self._step, self._derived_facts, self._location = step, derived_facts, location
        self._add_guards: dict[int, list[LiteralSet]] = defaultdict(list)
        self._delete_guards: dict[int, list[LiteralSet]] = defaultdict(list)
        for guard, fact_sets in step.changes.items():
            for guards_by_fact, facts in zip((self._add_guards, self._delete_guards), fact_sets, strict=True):
                for fact in facts:
                    guards_by_fact[fact].append(guard)
        self.write_mask = compute_write_mask(step, derived_facts)
        self._regressed_facts: dict[int, GroundCondition] = {}

    def regress_condition(self, literals: Set[int]) -> GroundCondition:
        """Return the condition before the step under which `literals` hold after it, or None if they never do."""
        derived_facts = self._derived_facts
        if not derived_facts.compute_dependency_mask(literals) & self.write_mask:
            return frozenset(literals)
        for fact in derived_facts.collect_dependencies(
            [max(literal, ~literal) for literal in literals], self._needs_regression
        ):
            definition = derived_facts.get_definition(fact)
            if fact in derived_facts.recursive_facts or self._negates_recursion(definition):
                feature = "recursive derived predicates in 'always', 'over all' and 'at end'"
                raise self._location.create_unsupported_error(f"{feature} conditions or beside timed literals")
            if isinstance(definition, Comparison):
                self._regressed_facts[fact] = derived_facts.build_disjunction(
                    derived_facts.build_conjunction([guard, derived_facts.build_comparison(value, definition.relation)])
                    for guard, value in self.regress_expression(definition.expression)
                )
            else:
                self._regressed_facts[fact] = derived_facts.build_disjunction(
                    map(self._regress_conjunction, definition)
                )
        return self._regress_conjunction(literals)

    def _needs_regression(self, fact: int) -> bool:
        """Return whether the step may change the derived `fact` and its regression is not cached yet."""
        return fact not in self._regressed_facts and bool(
            self._derived_facts.compute_dependency_mask([fact]) & self.write_mask
        )

    def _negates_recursion(self, definition: tuple[LiteralSet, ...] | Comparison) -> bool:
        """Return whether `definition` negates a recursive fact that the step may change."""
        bodies = () if isinstance(definition, Comparison) else definition
        return any(
            ~literal in self._derived_facts.recursive_facts and self._needs_regression(~literal)
            for body in bodies
            for literal in body
        )

    def _regress_conjunction(self, literals: Set[int]) -> GroundCondition:
        """Return the regression of `literals`, whose derived facts must have been regressed already."""
        return self._derived_facts.build_conjunction(map(self._regress_literal, sorted(literals)))

    def _regress_literal(self, literal: int) -> GroundCondition:
        """Return the condition before the step under which `literal` holds after it. Adds override deletes."""
        derived_facts = self._derived_facts
        fact = max(literal, ~literal)
        held_before = frozenset((literal,))
        if fact not in self._add_guards and fact not in self._delete_guards:
            return self._regressed_facts.get(literal, held_before)
        add_guards = self._add_guards.get(fact, [])
        delete_guards = self._delete_guards.get(fact, [])
        if literal >= 0:
            stays_true = derived_facts.build_conjunction(
                [*map(derived_facts.build_negation, delete_guards), held_before]
            )
            return derived_facts.build_disjunction([*add_guards, stays_true])
        false_unless_added = derived_facts.build_disjunction([*delete_guards, held_before])
        return derived_facts.build_conjunction([*map(derived_facts.build_negation, add_guards), false_unless_added])

    def regress_expression(self, expression: Linear) -> Iterator[tuple[LiteralSet, Linear | None]]:
        """Yield (condition, expression) pairs over the state before the step that give `expression` after it.

        There is one for each consistent truth assignment to the guards of the updates that it reads. The expression is
        None where it is undefined.
        """
        derived_facts = self._derived_facts
        read_fluents = self._derived_facts.collect_fluents(expression)
        updates = [(guard, update) for guard, update in self._step.updates if update.fluent in read_fluents]
        guards = list(dict.fromkeys(guard for guard, _ in updates if guard))
        derived_facts.count_steps(16 * (2 ** len(guards) - 1))
        for truth_values in product((True, False), repeat=len(guards)):
            fires = dict(zip(guards, truth_values, strict=True))
            case = derived_facts.build_conjunction(
                guard if fires[guard] else derived_facts.build_negation(guard) for guard in guards
            )
            if case is None:
                continue
            values: dict[int, Linear] = {}
            for guard, (fluent, amount, assigns) in sorted(updates, key=lambda pair: not pair[1].assigns):
                if fires.get(guard, True):
                    old_value = values.get(fluent, Linear(((fluent, 1.0),)))
                    values[fluent] = amount if assigns else compute_weighted_sum([(old_value, 1), (amount, 1)])
            yield case, self._substitute_fluents(expression, values)

    def _substitute_fluents(self, expression: Linear, values: Mapping[int, Linear]) -> Linear | None:
        """Return `expression` with each fluent in `values` replaced, or None if the result is undefined."""
        derived_facts, parts = self._derived_facts, [(Linear((), expression.constant), 1.0)]
        for index, weight in expression.terms:
            replacement: Linear | None = values.get(index, Linear(((index, 1.0),)))
            if index >= derived_facts.fluent_count:
                *sides, divides = derived_facts.products[index - derived_facts.fluent_count]
                left, right = (self._substitute_fluents(side, values) for side in sides)
                replacement = left and right and derived_facts.build_product(left, right, divides)
            if replacement is None:
                return None
            parts.append((replacement, weight))
        return compute_weighted_sum(parts)

    def regress_conditional_amount(self, guard: LiteralSet, amount: Linear) -> Iterator[tuple[LiteralSet, Linear]]:
        """Yield (guard, amount) pairs over the state before the step for `amount` under `guard` in the state after it.

        `amount` is a cost or the operand of a numeric update. Cases in which it is undefined are omitted.
        """
        regressed_guard = self.regress_condition(guard)
        for case, value in self.regress_expression(amount):
            if value and (combined_guard := self._derived_facts.build_conjunction([regressed_guard, case])) is not None:
                yield combined_guard, value


def compose_steps(
    first_step: GroundStep, second_step: GroundStep, derived_facts: DerivedFacts, location: SourceLocation
) -> GroundStep | None:
    """Return one action outcome equivalent to `first_step` followed by `second_step`, or None if that is impossible.

    New facts are added to `derived_facts`, and errors are reported at `location`.
    """
    regression = Regression(first_step, derived_facts, location)
    preconditions = (frozenset(first_step.precondition), regression.regress_condition(second_step.precondition))
    if (precondition := derived_facts.build_conjunction(preconditions)) is None:
        return None
    changes: dict[LiteralSet, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    delete_guards: dict[int, list[LiteralSet]] = defaultdict(list)
    for original_guard, (added, deleted) in second_step.changes.items():
        if (guard := regression.regress_condition(original_guard)) is not None:
            changes[guard][0].update(added)
            changes[guard][1].update(deleted)
            for fact in deleted:
                delete_guards[fact].append(guard)

    def exclude_guards(guard: LiteralSet, excluded_guards: list[LiteralSet]) -> GroundCondition:
        """Return the condition that `guard` holds and none of `excluded_guards` does; None if that is impossible."""
        return (
            derived_facts.build_conjunction([guard, *map(derived_facts.build_negation, excluded_guards)])
            if excluded_guards
            else guard
        )

    # Within one step an add overrides a delete, so the adds that the second step undoes must be removed.
    for original_guard, (added, deleted) in first_step.changes.items():
        changes[original_guard][1].update(deleted)
        for fact in sorted(added):
            if (guard := exclude_guards(original_guard, delete_guards[fact])) is not None:
                changes[guard][0].add(fact)
    updates = [
        (guard, update._replace(amount=amount))
        for original_guard, update in second_step.updates
        for guard, amount in regression.regress_conditional_amount(original_guard, update.amount)
    ]
    second_updates = updates.copy()
    for original_guard, update in first_step.updates:
        overwrite_guards = [
            guard
            for guard, later_update in second_updates
            if later_update.assigns and later_update.fluent == update.fluent
        ]
        if (guard := exclude_guards(original_guard, overwrite_guards)) is not None:
            updates.append((guard, update))
    costs = [
        regressed_cost for cost in second_step.costs for regressed_cost in regression.regress_conditional_amount(*cost)
    ]
    return GroundStep(precondition, {ALWAYS: (set(), set()), **changes}, updates, first_step.costs + costs)


class Invariant:
    """A condition that holds in the initial state and that every action must preserve."""

    def __init__(self, condition: LiteralSet, derived_facts: DerivedFacts, location: SourceLocation) -> None:
        """Index the literals of the `always` constraint `condition` by the facts and fluents that they depend on.

        Errors are reported at `location`.
        """
        self._derived_facts, self._location = derived_facts, location
        self._literals_by_dependency: dict[int, set[int]] = defaultdict(set)  # keyed by dependency-mask bit
        for literal in condition:
            for bit in _iterate_set_bits(derived_facts.compute_dependency_mask([literal])):
                self._literals_by_dependency[bit].add(literal)

    def restrict_action(self, action: GroundAction) -> GroundAction | None:
        """Return `action` with the preconditions that preserve the invariant, or None if an outcome never does."""
        outcomes = []
        for probability, step in action.outcomes:
            regression = Regression(step, self._derived_facts, self._location)
            affected_literals = {
                literal
                for bit in _iterate_set_bits(regression.write_mask)
                for literal in self._literals_by_dependency.get(bit, ())
            }
            preconditions = (frozenset(step.precondition), regression.regress_condition(affected_literals))
            if (precondition := self._derived_facts.build_conjunction(preconditions)) is None:
                return None
            outcomes.append((probability, step._replace(precondition=precondition)))
        return action._replace(outcomes=outcomes)


def _iterate_set_bits(mask: int) -> Iterator[int]:
    """Yield the indices of the set bits of `mask`, highest first."""
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit
