"""Compiling object fluents, the functions whose values are objects, into predicates.

`(= (location ?t) ?p)` becomes the atom `(location ?t ?p)`. Where a value is used as an argument, a new variable
replaces it: a hidden parameter if the action always needs it, and otherwise a quantified variable.
"""

from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

from sips_up.loading.parsing.formulas import (
    TRUE,
    Call,
    Change,
    Formula,
    LiftedOutcome,
    Literal,
    Phase,
    Quantified,
    Relation,
    Schema,
    Term,
    Type,
    join_formulas,
    rewrite_leaves,
    rewrite_terms,
    split_formula,
)


class _FluentScope:
    """The variables that replace applications of object fluents within one scope."""

    def __init__(
        self, fluent_types: Mapping[str, Type], variable_counter: Iterator[int], value_by_call: Mapping[Call, str]
    ) -> None:
        """Create a scope for the object-valued functions in `fluent_types`, which gives the type of each one's value.

        `variable_counter` numbers new variables. `value_by_call` has the variable or object that already stands for a
        call.
        """
        self._fluent_types, self._variable_counter = fluent_types, variable_counter
        self.value_by_call = dict(value_by_call)
        self.variables: dict[str, Type] = {}
        self.atoms: list[Formula] = []  # one for each new variable, binding it to its fluent's value

    def create_child_scope(self) -> _FluentScope:
        """Return a nested scope that inherits this scope's values and collects its own variables and atoms."""
        return _FluentScope(self._fluent_types, self._variable_counter, self.value_by_call)

    def _create_variable(self) -> str:
        """Return a fresh variable name."""
        return f"?value?{next(self._variable_counter)}"

    def _is_fluent(self, term: Any) -> bool:
        """Return whether `term` is an application of an object fluent."""
        return isinstance(term, Call) and term.head in self._fluent_types

    def flatten_term(self, term: Term) -> Term:
        """Return `term` with each call of an object-valued function replaced by the variable or object for its value.

        For a call that has none yet, a variable is added to `variables`, and the atom that binds it to `atoms`.
        """
        if not isinstance(term, Call):
            return term
        call = Call(term.head, tuple(map(self.flatten_term, term.arguments)))
        if call.head not in self._fluent_types:
            return call
        if call not in self.value_by_call:
            self.value_by_call[call] = variable = self._create_variable()
            self.variables[variable] = self._fluent_types[call.head]
            self.atoms.append(Literal((call.head, *call.arguments, variable)))
        return self.value_by_call[call]

    def flatten_leaf(self, leaf: Literal | Relation, is_required: bool = False) -> Formula:
        """Return the literal or comparison `leaf` with object-valued functions replaced by predicates and variables.

        `is_required` says that `leaf` must hold, so that `(= (f x) y)` lets `y` stand for `(f x)` in this scope.
        """
        if isinstance(leaf, Literal) and leaf.atom[0] == "=":
            fluent, other_side = sorted(leaf.atom[1:], key=self._is_fluent, reverse=True)
            if self._is_fluent(fluent):
                call = Call(fluent.head, tuple(map(self.flatten_term, fluent.arguments)))
                value = self.flatten_term(other_side)
                if is_required and leaf.positive and isinstance(value, str):
                    self.value_by_call.setdefault(call, value)
                return Literal((call.head, *call.arguments, value), leaf.positive)
        return rewrite_terms(leaf, self.flatten_term)

    def flatten_formula(self, formula: Formula) -> Formula:
        """Return `formula` without object fluents. New variables get an `exists` around their literal or comparison."""

        def flatten_and_quantify(leaf: Literal | Relation) -> Formula:
            """Return the literal or comparison `leaf` without object fluents, in an `exists` of any new variables."""
            child_scope = self.create_child_scope()
            flat_leaf = child_scope.flatten_leaf(leaf)
            body = join_formulas(True, [*child_scope.atoms, flat_leaf])
            return Quantified(False, child_scope.variables, body) if child_scope.variables else flat_leaf

        return rewrite_leaves(formula, flatten_and_quantify)

    def flatten_change(self, change: Change, is_unconditional: bool) -> list[Change]:
        """Return the changes equivalent to `change`, with assignments to object fluents as adds and deletes.

        New variables are added to this scope if `is_unconditional`, and otherwise to the returned changes.
        """
        scope = self if is_unconditional else self.create_child_scope()
        literals = [rewrite_terms(literal, scope.flatten_term) for literal in change.literals]
        assignments, cleared_targets = [], []
        for source_assignment in change.assignments:
            target, value = assignment = rewrite_terms(source_assignment, scope.flatten_term)
            if target.head not in self._fluent_types:
                assignments.append(assignment)
                continue
            if value is not None:
                literals.append(Literal((target.head, *target.arguments, value)))
            if target in scope.value_by_call:
                old_value = scope.value_by_call[target]
                literals.append(Literal((target.head, *target.arguments, old_value), False))
            else:
                cleared_targets.append(target)
        variables, condition = change.variables, self.flatten_formula(change.condition)
        if not is_unconditional:
            variables = {**variables, **scope.variables}
            condition = join_formulas(True, [*scope.atoms, condition])
        changes = [Change(variables, condition, literals, assignments)]
        for target in cleared_targets:  # the old value is unknown, so every value is deleted
            old_value = self._create_variable()
            delete_literal = Literal((target.head, *target.arguments, old_value), False)
            extended_variables = {**variables, old_value: self._fluent_types[target.head]}
            changes.append(Change(extended_variables, condition, [delete_literal], []))
        return changes


def flatten_formula(formula: Formula, fluent_types: Mapping[str, Type]) -> Formula:
    """Return `formula` with object-valued functions as predicates. `fluent_types` has each one's value type."""
    return _FluentScope(fluent_types, count(), {}).flatten_formula(formula)


def flatten_schema(schema: Schema, fluent_types: Mapping[str, Type]) -> Schema:
    """Return `schema` with object-valued functions as predicates. `fluent_types` has each one's value type.

    A value that the action always needs becomes an extra parameter, which observations do not show.
    """
    parameters, duration, variable_counter = dict(schema.parameters), schema.duration, count()
    phases: list[Phase] = []
    for phase in schema.phases:
        scope = _FluentScope(fluent_types, variable_counter, {})
        # One hidden parameter cannot represent a value that a stochastic start phase has set.
        can_add_parameters = not phases or len(phases[0].outcomes) == 1
        # Equalities go first, as they may name a value that other parts use.
        parts = sorted(split_formula(True, phase.condition), key=lambda part: not _is_equality(part))
        conditions = [
            scope.flatten_leaf(part, True)
            if can_add_parameters and isinstance(part, Literal | Relation)
            else scope.flatten_formula(part)
            for part in parts
        ]
        if duration is not None and not phases:
            duration = scope.flatten_term(duration)
        outcomes = []
        for probability, source_changes in phase.outcomes:
            changes = source_changes if can_add_parameters else [Change({}, TRUE, [], []), *source_changes]
            flat_changes = [
                flat_change
                for i, change in enumerate(changes)
                for flat_change in scope.flatten_change(change, is_unconditional=i == 0)
            ]
            outcomes.append(LiftedOutcome(probability, flat_changes))
        parameters |= scope.variables
        phases.append(Phase(join_formulas(True, [*scope.atoms, *conditions]), outcomes))
    return schema._replace(parameters=parameters, phases=phases, duration=duration)


def _is_equality(formula: Formula) -> bool:
    """Return whether `formula` is an equality of objects or its negation."""
    return isinstance(formula, Literal) and formula.atom[0] == "="
