"""Compiling numbers that serve as arguments or array indices, as in PDDL.jl's mazes, into atoms.

A function that changes and is used in this way has finitely many values, which are found by applying the actions from
the initial values. Functions that are used together, as `xpos` and `ypos` are in `(wall xpos ypos)`, form one
*position* with atoms such as `(xpos/ypos 3/4)`; as separate variables, the delete relaxation would ignore the walls.
Each action is then copied for each value of the positions that it reads, with the numbers substituted.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.parsing import builtin_functions
from sips_up.loading.parsing.formulas import (
    ARITHMETIC,
    FALSE,
    NUMBER_OF,
    TRUE,
    Assignment,
    Binding,
    Call,
    Change,
    Definition,
    Formula,
    Junction,
    LiftedOutcome,
    Literal,
    Phase,
    Quantified,
    Relation,
    Schema,
    SourceLocation,
    Term,
    Variables,
    bind_atom,
    bind_formula,
    bind_term,
    collect_calls,
    collect_leaves,
    format_term,
    get_leaf_terms,
    iterate_subterms,
    join_formulas,
    negate_formula,
    rewrite_terms,
    split_formula,
)
from sips_up.loading.parsing.s_expressions import parse_number
from sips_up.loading.parsing.symbols import SymbolTable
from sips_up.planning.tasks.task import Atom

type PositionValue = tuple[Any, ...]  # one value for each function of a position; None where it is undefined
type _Leaf = Literal | Relation | Assignment
_WORK_PER_COPY = 5  # extra units of `limits.POSITIONS` counted for a combination in which the action may apply
_COMPARISON_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}


class Position(NamedTuple):
    """Ground numeric functions with the same arguments that are compiled into one finite-domain variable."""

    functions: tuple[str, ...]  # ("xloc", "yloc")
    arguments: tuple[str, ...]  # ("robot",)

    def create_atom(self, value: PositionValue) -> Atom:
        """Return the atom that holds when these functions have `value`, such as `(xloc/yloc robot 3/4)` for (3, 4)."""
        return "/".join(self.functions), *self.arguments, _format_value(value)

    def list_terms(self) -> list[Atom]:
        """Return the ground term of each of `functions`, such as `(xloc robot)` and `(yloc robot)`."""
        return [(function, *self.arguments) for function in self.functions]


class PositionCompiler:
    """Replaces numbers used as arguments by position atoms. `values` has each position's values, initial first."""

    def __init__(
        self,
        symbols: SymbolTable,
        schemas: Sequence[Schema],
        derived_predicates: Mapping[str, Sequence[Definition]],
        constraint: Formula,
        initial_atoms: Set[Atom],
        initial_values: Mapping[Atom, Any],
        location: SourceLocation,
    ) -> None:
        """Find the changing numeric functions that serve as arguments, and group those used together into positions.

        `schemas`, `derived_predicates` and the `always` `constraint` are searched. Errors are reported at `location`.
        """
        self._symbols = symbols
        self._derived_predicates = derived_predicates
        self._location = location
        self._initial_atoms, self._initial_values = initial_atoms, initial_values
        changes = [(schema, change) for schema in schemas for change in schema.iterate_changes()]
        self._changed_predicates = {literal.atom[0] for _, change in changes for literal in change.literals}
        self._assignment_targets = [
            ({**schema.parameters, **change.variables}, assignment.target)
            for schema, change in changes
            for assignment in change.assignments
        ]
        self._assigned_functions = {target.head for _, target in self._assignment_targets}
        self._array_functions = {term[0] for term, value in initial_values.items() if isinstance(value, tuple)}
        formulas = [
            constraint,
            *(definition.body for definitions in derived_predicates.values() for definition in definitions),
        ]
        leaves: list[_Leaf] = [leaf for formula in formulas for leaf in collect_leaves(formula)]
        self._function_groups = self._group_functions(
            leaves + [leaf for schema in schemas for leaf in _collect_schema_leaves(schema)]
        )
        self._position_cache: dict[Call, Position | None] = {}
        self.values: dict[Position, dict[PositionValue, None]] = {}
        self._unexplored_values: list[tuple[Position, PositionValue]] = []
        self._work_count = 0

    def _group_functions(self, leaves: Sequence[_Leaf]) -> dict[str, tuple[str, ...]]:
        """Return, for each changing function that must be compiled into atoms, the sorted functions compiled with it.

        `leaves` are the task's literals, comparisons and assignments. Functions that occur in one argument list, as in
        `(wall xpos ypos)`, form one group, called a position.
        """
        groups = {name: {name} for name in self._array_functions & self._assigned_functions}

        def merge_groups(function_calls: Iterable[Call]) -> None:
            """Merge the groups of the changing scalar functions in `function_calls` that have the same arguments."""
            groups_by_arguments: dict[tuple[Term, ...], set[str]] = defaultdict(set)
            for call in function_calls:
                if call.head in self._assigned_functions and call.head not in self._array_functions:
                    groups_by_arguments[call.arguments] |= groups.get(call.head, {call.head})
            for group in groups_by_arguments.values():
                group = group.union(*(groups.get(name, ()) for name in group))
                groups.update(dict.fromkeys(group, group))

        for arguments in (argument_list for leaf in leaves for argument_list in _iterate_argument_lists(leaf)):
            merge_groups(collect_calls(arguments))
        # Functions that are compared with a position and only assigned constants, such as a key's coordinates, form a
        # position too.
        assignments = [leaf for leaf in leaves if isinstance(leaf, Assignment)]
        unbounded_functions = {target.head for target, value in assignments if isinstance(value, Call)}
        calls_by_relation = [collect_calls(get_leaf_terms(leaf)) for leaf in leaves if isinstance(leaf, Relation)]
        compared_calls = [
            call
            for relation_calls in calls_by_relation
            if any(operand.head in groups for operand in relation_calls)
            for call in relation_calls
        ]
        merge_groups(
            call for call in compared_calls if call.head not in unbounded_functions and call.head not in groups
        )
        # Each changing function from which a position is computed must be a position too.
        while input_functions := {
            call.head
            for target, value in assignments
            if target.head in groups
            for call in collect_calls([value])
            if call.head in self._assigned_functions and call.head not in groups
        }:
            groups.update({name: {name} for name in input_functions})
        return {name: tuple(sorted(group)) for name, group in groups.items()}

    def is_position_function(self, function: str) -> bool:
        """Return whether the numeric `function` is compiled into atoms, as `xpos` is in `(wall xpos ypos)`."""
        return function in self._function_groups

    def find_position(self, call: Call) -> Position | None:
        """Return the position (group of terms compiled into one variable) that includes the ground term `call`.

        Return None if `call` is in none, or no action changes it. A new position is added to `values`. Raise
        `UnsupportedError` if an argument of `call` is itself a function call.
        """
        if call.head not in self._function_groups:
            return None
        if call not in self._position_cache:
            if not all(isinstance(argument, str) for argument in call.arguments):
                raise self._location.create_unsupported_error(f"positions as arguments of positions ('{call.head}')")
            position = Position(self._function_groups[call.head], call.arguments)
            is_assigned = any(self._can_assign(position, *target) for target in self._assignment_targets)
            self._position_cache[call] = position if is_assigned else None
            if is_assigned and position not in self.values:
                self.values[position] = {}
                self._record_value(position, tuple(map(self._initial_values.get, position.list_terms())))
        return self._position_cache[call]

    def _can_assign(self, position: Position, variables: Variables, target: Call) -> bool:
        """Return whether the assignment `target` is a term of `position` under some binding of `variables`."""
        return target.head in position.functions and all(
            name in self._symbols.get_objects_of_type(variables[term]) if term in variables else name == term
            for name, term in zip(position.arguments, target.arguments, strict=True)
        )

    def _record_value(self, position: Position, value: PositionValue) -> None:
        """Add `value` to the reachable values of `position`, and queue it for exploration if it is new."""
        if value not in self.values[position]:
            self.values[position][value] = None
            self._unexplored_values.append((position, value))

    def _count_work(self, work_count: int) -> None:
        """Add `work_count` enumerated combinations to the total, and raise `LimitError` beyond `limits.POSITIONS`."""
        self._work_count += work_count
        if self._work_count > limits.POSITIONS:
            message = f"numbers used as arguments take more than the limit of {limits.POSITIONS:,}"
            raise LimitError(f"{message} combinations; are they bounded?", self._location.source)

    # First pass: variables that occur in a computed argument are replaced by objects.

    def _find_computed_terms(self, leaves: Iterable[_Leaf]) -> set[Term]:
        """Return the terms in `leaves` (literals, comparisons, assignments) to evaluate at compile time, and subterms.

        A function call is included if it is an argument, is built in, reads an array, or reads a function that is
        compiled into atoms (one in `_function_groups`). So is any value assigned to a function in `_function_groups`.
        """
        terms: list[Term] = []
        for leaf in leaves:
            terms += [
                term for arguments in _iterate_argument_lists(leaf) for term in arguments if isinstance(term, Call)
            ]
            for call in collect_calls(_get_terms(leaf)):
                if call.head in self._function_groups or call.head in self._array_functions or _is_built_in(call):
                    terms.append(call)
            if isinstance(leaf, Assignment) and leaf.target.head in self._function_groups:
                terms.append(leaf.value)
        return set(iterate_subterms(terms))

    def _iterate_bindings(self, variables: Variables, leaves: Iterable[_Leaf]) -> Iterator[Binding]:
        """Iterate over all bindings of those `variables` that `leaves` use in a term evaluated at compile time."""
        computed_terms = self._find_computed_terms(leaves)
        names = [name for name in variables if name in computed_terms]
        domains = [list(self._symbols.get_objects_of_type(variables[name])) for name in names]
        self._count_work(math.prod(map(len, domains)))
        return (dict(zip(names, objects, strict=True)) for objects in product(*domains))

    def _expand_quantifiers(self, formula: Formula) -> Formula:
        """Return `formula` with its quantifiers expanded over the variables of terms evaluated at compile time."""
        if isinstance(formula, Junction):
            return join_formulas(formula.conjunctive, map(self._expand_quantifiers, formula.parts))
        if not isinstance(formula, Quantified):
            return formula
        instances = []
        for binding in self._iterate_bindings(formula.variables, collect_leaves(formula)):
            body = self._expand_quantifiers(bind_formula(formula.body, binding))
            remaining_variables = _remove_variables(formula.variables, binding)
            instances.append(Quantified(formula.universal, remaining_variables, body) if remaining_variables else body)
        return join_formulas(formula.universal, instances)

    def _instantiate_change(self, change: Change, outer_binding: Binding) -> Iterator[Change]:
        """Yield the effect `change` under `outer_binding`, once for each binding of its own compile-time variables.

        Those are its `forall` variables that occur in a term evaluated at compile time.
        """
        for inner_binding in self._iterate_bindings(change.variables, _collect_change_leaves(change)):
            binding = {**outer_binding, **inner_binding}
            apply_binding = partial(bind_term, binding=binding)
            yield Change(
                _remove_variables(change.variables, inner_binding),
                self._expand_quantifiers(bind_formula(change.condition, binding)),
                [rewrite_terms(literal, apply_binding) for literal in change.literals],
                [rewrite_terms(assignment, apply_binding) for assignment in change.assignments],
            )

    def _instantiate_schema(self, schema: Schema, binding: Binding) -> Schema:
        """Return `schema` under `binding`, with quantifiers expanded where terms are evaluated at compile time."""
        phases = [
            Phase(
                self._expand_quantifiers(bind_formula(phase.condition, binding)),
                [
                    LiftedOutcome(
                        probability,
                        [instance for change in changes for instance in self._instantiate_change(change, binding)],
                    )
                    for probability, changes in phase.outcomes
                ],
            )
            for phase in schema.phases
        ]
        return schema._replace(
            arguments=bind_atom(schema.arguments, binding),
            parameters=_remove_variables(schema.parameters, binding),
            phases=phases,
            duration=None if schema.duration is None else bind_term(schema.duration, binding),
        )

    def _find_read_positions(self, leaves: Iterable[_Leaf]) -> list[Position]:
        """Return the distinct positions (groups of terms compiled into one variable) that `leaves` read or assign.

        `find_position` adds each new position to `values`, and may raise `UnsupportedError`.
        """
        positions = (self.find_position(call) for leaf in leaves for call in collect_calls(_get_terms(leaf)))
        return [position for position in dict.fromkeys(positions) if position]

    # Second pass: positions are replaced by their values.

    def compile_schemas(self, schemas: Iterable[Schema]) -> list[Schema]:
        """Return `schemas` with the numeric functions that serve as arguments replaced by atoms for their values.

        Each schema is copied for each combination of reachable values under which it may apply. Those values are found
        here, from the initial ones, and recorded in `values`.
        """
        instances = [
            self._instantiate_schema(schema, binding)
            for schema in schemas
            for binding in self._iterate_bindings(schema.parameters, _collect_schema_leaves(schema))
        ]
        read_positions = [self._find_read_positions(_collect_schema_leaves(instance)) for instance in instances]
        for schema, positions in zip(instances, read_positions, strict=True):
            if positions and schema.time is not None:
                raise schema.location.create_unsupported_error("timed literals that set a position")
        copies = [
            [] if positions else [self._specialise_schema(instance, {})]
            for instance, positions in zip(instances, read_positions, strict=True)
        ]
        readers_by_position = defaultdict(list)
        for index, positions in enumerate(read_positions):
            for position in positions:
                readers_by_position[position].append(index)
        explored_values: dict[Position, list[PositionValue]] = defaultdict(list)
        for position, value in self._unexplored_values:  # the list grows as new values are reached
            explored_values[position].append(value)
            for index in readers_by_position[position]:
                choices = [
                    [value] if read_position == position else explored_values[read_position]
                    for read_position in read_positions[index]
                ]
                self._count_work(math.prod(map(len, choices)))
                for values in product(*choices):
                    copies[index].append(
                        self._specialise_schema(instances[index], dict(zip(read_positions[index], values, strict=True)))
                    )
        self._unexplored_values.clear()
        return [copy for instance_copies in copies for copy in instance_copies if copy]

    def compile_formula(self, formula: Formula) -> Formula:
        """Return the closed `formula` with the numeric functions that serve as arguments replaced by atoms.

        Each part that reads such functions becomes a disjunction over their reachable values.
        """
        self._work_count = 0
        formula = self._expand_quantifiers(formula)
        if isinstance(formula, Junction) and not formula.conjunctive:
            return join_formulas(False, map(self.compile_formula, formula.parts))
        parts_by_positions = defaultdict(list)
        for part in split_formula(True, formula):
            parts_by_positions[tuple(sorted(self._find_read_positions(collect_leaves(part))))].append(part)
        conjuncts = []
        for positions, parts in parts_by_positions.items():
            self._count_work(math.prod(len(self.values[position]) for position in positions))
            combinations = product(*(self.values[position] for position in positions))
            disjuncts = (
                self._specialise_formula(join_formulas(True, parts), dict(zip(positions, values, strict=True)))
                for values in combinations
            )
            conjuncts.append(join_formulas(False, disjuncts))
        return join_formulas(True, conjuncts)

    def compile_definition(self, definition: Definition) -> Definition:
        """Return the derived-predicate rule `definition` with `compile_formula` applied to its body.

        Parameters that occur in terms evaluated at compile time are expanded into a disjunction over their objects.
        """
        disjuncts = []
        for binding in self._iterate_bindings(definition.parameters, collect_leaves(definition.body)):
            equalities = [Literal(("=", *pair)) for pair in binding.items()]
            body = self.compile_formula(bind_formula(definition.body, binding))
            disjuncts.append(join_formulas(True, [*equalities, body]))
        return definition._replace(body=join_formulas(False, disjuncts))

    def _specialise_formula(self, formula: Formula, valuation: Mapping[Position, PositionValue]) -> Formula:
        """Return `formula` simplified under the function values in `valuation`, and conjoined with their atoms."""
        simplified_formula = self._simplify_formula(formula, valuation)
        if simplified_formula == FALSE:
            return FALSE
        return join_formulas(
            True, [*(Literal(position.create_atom(value)) for position, value in valuation.items()), simplified_formula]
        )

    def _specialise_schema(self, schema: Schema, valuation: Mapping[Position, PositionValue]) -> Schema | None:
        """Return `schema` for states with the function values in `valuation`, or None if it cannot apply in them."""
        conditions = [self._specialise_formula(phase.condition, valuation) for phase in schema.phases]
        if FALSE in conditions:
            return None
        self._count_work(_WORK_PER_COPY)
        phases = []
        for phase, condition in zip(schema.phases, conditions, strict=True):
            outcomes, preconditions = [], [condition]
            for probability, changes in phase.outcomes:
                specialised_changes, position_updates = self._specialise_changes(changes, valuation, preconditions)
                if position_updates and phase is not schema.phases[-1]:
                    raise schema.location.create_unsupported_error("positions that change before an action's end")
                outcomes.append(
                    LiftedOutcome(
                        probability,
                        specialised_changes
                        + self._build_position_changes(position_updates, valuation, specialised_changes[0]),
                    )
                )
            if FALSE in preconditions:
                return None
            phases.append(Phase(join_formulas(True, preconditions), outcomes))
        duration = None if schema.duration is None else self._evaluate_term(schema.duration, valuation)
        return schema._replace(phases=phases, duration=duration)

    def _specialise_changes(
        self, changes: Sequence[Change], valuation: Mapping[Position, PositionValue], preconditions: list[Formula]
    ) -> tuple[list[Change], list[tuple[Formula, Call, Any]]]:
        """Simplify the effects `changes` under the function values in `valuation`, and return them in two lists.

        The second holds the assignments to functions that are compiled into atoms, as (guard, target, new value), and
        the first all other effects. The negated guard of each effect that uses an undefined value is appended to
        `preconditions`.
        """
        specialised_changes, position_updates = [], []
        for change in changes:
            guard = self._simplify_formula(change.condition, valuation)
            if guard == FALSE:
                continue
            literals = [self._evaluate_literal_arguments(literal, valuation) for literal in change.literals]
            closed_guard = Quantified(False, change.variables, guard) if change.variables else guard
            assignments, is_defined = [], None not in literals
            for target, value in change.assignments:
                new_value = self._evaluate_term(value, valuation)
                arguments = self._evaluate_arguments(target.arguments, valuation)
                if new_value is None or arguments is None:
                    is_defined = False
                elif target.head in self._function_groups:
                    position_updates.append((closed_guard, target, new_value))
                else:
                    assignments.append(Assignment(Call(target.head, arguments), new_value))
            if not is_defined:  # an effect that uses an undefined value forbids the action
                preconditions.append(negate_formula(closed_guard))
            specialised_changes.append(
                Change(change.variables, guard, [literal for literal in literals if literal], assignments)
            )
        return specialised_changes, position_updates

    def _build_position_changes(
        self,
        position_updates: Sequence[tuple[Formula, Call, Any]],
        valuation: Mapping[Position, PositionValue],
        unconditional_change: Change,
    ) -> list[Change]:
        """Return effects that replace the atoms for the function values in `valuation` by those for the new values.

        `position_updates` holds (guard, target, new value). There is one effect for each truth assignment to the
        guards. If no update has a guard, the literals are appended to `unconditional_change` instead and the list is
        empty.
        """
        guards = list({repr(guard): guard for guard, _, _ in position_updates if guard != TRUE}.values())
        self._count_work(2 ** len(guards) - 1)
        changes = []
        for truth_values in product((True, False), repeat=len(guards)):
            conjuncts = [
                guard if holds else negate_formula(guard) for guard, holds in zip(guards, truth_values, strict=True)
            ]
            next_valuation = {position: list(value) for position, value in valuation.items()}
            for guard, target, new_value in position_updates:
                if (position := self.find_position(target)) and (guard == TRUE or guard in conjuncts):
                    next_valuation[position][position.functions.index(target.head)] = new_value
            change = Change({}, join_formulas(True, conjuncts), [], []) if guards else unconditional_change
            for position, components in next_valuation.items():
                if (value := tuple(components)) != valuation[position]:
                    self._record_value(position, value)
                    change.literals.append(Literal(position.create_atom(valuation[position]), False))
                    change.literals.append(Literal(position.create_atom(value)))
            changes += [change] * bool(guards)
        return changes

    def _simplify_formula(self, formula: Formula, valuation: Mapping[Position, PositionValue]) -> Formula:
        """Return `formula` with the values in `valuation` substituted and its constant parts evaluated."""
        if isinstance(formula, Relation):
            left = self._evaluate_term(formula.left, valuation)
            right = self._evaluate_term(formula.right, valuation)
            if left is None or right is None:
                return FALSE
            if isinstance(left, Call) or isinstance(right, Call):
                return Relation(formula.operator, left, right)
            return TRUE if type(left) is type(right) and _COMPARISON_OPERATORS[formula[0]](left, right) else FALSE
        if isinstance(formula, Literal):
            literal = self._evaluate_literal_arguments(formula, valuation)
            return self._resolve_static_literal(literal, valuation) if literal else FALSE
        if isinstance(formula, Quantified):
            return formula._replace(body=self._simplify_formula(formula.body, valuation))
        parts, absorbing_value = [], FALSE if formula.conjunctive else TRUE
        for part in formula.parts:
            parts.append(self._simplify_formula(part, valuation))
            if parts[-1] == absorbing_value:
                return absorbing_value
        return join_formulas(formula.conjunctive, parts)

    def _resolve_static_literal(self, literal: Literal, valuation: Mapping[Position, PositionValue]) -> Formula:
        """Return TRUE or FALSE if `literal` is ground and no action changes it; otherwise return it unchanged.

        A ground derived atom with one rule that passes `_has_only_plain_literals` is replaced by that rule's body,
        simplified under the function values in `valuation`. This lets static atoms bound the search for values.
        """
        predicate, *terms = literal.atom
        if predicate in self._changed_predicates or any(term[0] == "?" for term in terms):
            return literal
        if predicate not in self._derived_predicates:
            is_true = terms[0] == terms[1] if predicate == "=" else literal.atom in self._initial_atoms
            return TRUE if is_true == literal.positive else FALSE
        (parameters, body), *other_definitions = self._derived_predicates[predicate]
        domains = map(self._symbols.get_objects_of_type, parameters.values())
        if (
            other_definitions
            or not all(map(operator.contains, domains, terms, strict=False))
            or not self._has_only_plain_literals(body)
        ):
            return literal
        body = bind_formula(body, dict(zip(parameters, terms, strict=True)))
        return self._simplify_formula(body if literal.positive else negate_formula(body), valuation)

    def _has_only_plain_literals(self, formula: Formula) -> bool:
        """Return whether `formula` has no quantifier, comparison, function application or derived predicate."""
        if isinstance(formula, Junction):
            return all(map(self._has_only_plain_literals, formula.parts))
        is_simple_literal = isinstance(formula, Literal) and not collect_calls(formula.atom)
        return is_simple_literal and isinstance(formula, Literal) and formula.atom[0] not in self._derived_predicates

    def _evaluate_literal_arguments(
        self, literal: Literal, valuation: Mapping[Position, PositionValue]
    ) -> Literal | None:
        """Return `literal` with the calls among its arguments evaluated under `valuation`; None if one is undefined."""
        terms = self._evaluate_arguments(literal.atom[1:], valuation)
        return None if terms is None else Literal((literal.atom[0], *terms), literal.positive)

    def _evaluate_arguments(self, terms: Iterable[Term], valuation: Mapping[Position, PositionValue]) -> Atom | None:
        """Return `terms` as object names, with each numeric one evaluated under `valuation`; None if one is undefined.

        Each resulting number is declared as an object of type `integer`.
        """
        names = []
        for term in terms:
            if not isinstance(term, str):
                value = self._evaluate_term(term, valuation)
                if value is None:
                    return None
                if isinstance(value, tuple):
                    feature = f"arrays and unbounded numbers as arguments ({format_term(term)})"
                    raise self._location.create_unsupported_error(feature)
                term = self._symbols.declare_integer(format_term(value))
            names.append(term)
        return tuple(names)

    def _evaluate_term(self, term: Term, valuation: Mapping[Position, PositionValue]) -> Any:
        """Return the number or array that `term` has under the function values in `valuation`, or None if undefined.

        If it depends on an unbound variable or on a numeric fluent that stays in the state, return a simplified `Call`.
        """
        if not isinstance(term, Call):
            return term
        if term.head == NUMBER_OF:
            return term if term.arguments[0][0] == "?" else parse_number(term.arguments[0])
        if term.head in ARITHMETIC or term.head[0] == "#":
            values = [self._evaluate_term(argument, valuation) for argument in term.arguments]
            if not any(isinstance(value, Call) for value in values):
                return builtin_functions.apply_function(term.head.removeprefix("#"), values)
            if term.head[0] == "#":
                raise self._location.create_unsupported_error(f"unbounded numbers as indices ({format_term(term)})")
            return None if None in values else Call(term.head, tuple(values))
        if position := self.find_position(term):
            return valuation[position][position.functions.index(term.head)]
        arguments = self._evaluate_arguments(term.arguments, valuation)
        if arguments is None:
            return None
        is_fluent = term.head in self._assigned_functions and term.head not in self._function_groups
        if is_fluent or any(name[0] == "?" for name in arguments):
            return Call(term.head, arguments)
        return self._initial_values.get((term.head, *arguments))


def _is_built_in(call: Call) -> bool:
    """Return whether `call` applies one of PDDL.jl's built-in array functions, such as `get-index`."""
    return call.head[0] == "#" and call.head != NUMBER_OF


def _get_terms(leaf: _Leaf) -> Sequence[Term]:
    """Return the arguments of a literal `leaf`, the sides of a comparison, or an assignment's target and value."""
    return leaf if isinstance(leaf, Assignment) else get_leaf_terms(leaf)


def _iterate_argument_lists(leaf: _Leaf) -> Iterator[Sequence[Term]]:
    """Yield the arguments of each predicate and function in `leaf`, except those of arithmetic operators."""
    if isinstance(leaf, Literal):
        yield leaf.atom[1:]
    yield from (call.arguments for call in collect_calls(_get_terms(leaf)) if call.head not in ARITHMETIC)


def _collect_change_leaves(change: Change) -> list[_Leaf]:
    """Return the literals, comparisons and assignments in the condition and the effects of `change`."""
    return [*collect_leaves(change.condition), *change.literals, *change.assignments]


def _collect_schema_leaves(schema: Schema) -> list[_Leaf]:
    """Return the literals, comparisons and assignments in all conditions and effects of `schema`."""
    conditions = [leaf for phase in schema.phases for leaf in collect_leaves(phase.condition)]
    return [*conditions, *(leaf for change in schema.iterate_changes() for leaf in _collect_change_leaves(change))]


def _remove_variables(variables: Variables, names: Collection[str]) -> Variables:
    """Return a copy of `variables` without `names`."""
    return {name: type_ for name, type_ in variables.items() if name not in names}


def _format_value(value: Any) -> str:
    """Return the number or nested tuple `value` as one word, such as `3/4`. None is written `undefined`."""
    if isinstance(value, tuple):
        return "/".join(map(_format_value, value))
    return "undefined" if value is None else format_term(value)
