"""Parsing a problem's `:init`. It is most of a problem and holds no formulas, so it bypasses tarski."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from sips_up.errors import InputError, LimitError
from sips_up.loading.parsing import builtin_functions
from sips_up.loading.parsing.formulas import ARITHMETIC
from sips_up.loading.parsing.s_expressions import Node, parse_number, quote_text
from sips_up.loading.parsing.symbols import SymbolTable, format_unknown_name
from sips_up.planning.tasks.task import Atom, format_atom

_MAX_WARNINGS = 10


class InitialState:
    """The atoms, function values, timed literals and uncertain clauses of the `:init` lists in `sections`.

    Atoms and values of undeclared predicates and functions are ignored with a warning.
    """

    def __init__(self, sections: Iterable[Node], symbols: SymbolTable, derived_predicates: Collection[str]) -> None:
        """Read the atoms, function values, timed literals and uncertain clauses in the `:init` lists `sections`.

        Names not in `symbols` are skipped with a warning. An atom of `derived_predicates` raises `InputError`.
        """
        self.atoms: set[Atom] = set()
        self.values: dict[Atom, Any] = {}  # numbers, and the arrays of PDDL.jl's dialect
        self.timed_effects: dict[float, list[Node]] = defaultdict(list)  # effects, by their time
        self._symbols = symbols
        self._object_fluent_values: dict[Atom, str] = {}
        self.uncertain_nodes: list[Node] = []  # each `oneof`, `or` and `unknown`; see `initial_constraints`
        self.negated_atoms = negated_atoms = dict[Atom, Node]()
        warnings_by_name: dict[str, InputError] = {}
        for node in (node for section in sections for node in section.iterate_conjuncts()):
            head = node.head
            if head == "=":
                if (function := _get_assigned_function(node)) and function not in symbols.functions:
                    message = f"values of {format_unknown_name('function', function, symbols.functions)}"
                    warnings_by_name.setdefault(function, node.create_error(message))
                else:
                    self._read_assignment(node)
            elif head == "at" and len(node) == 3 and isinstance(node[2], Node):
                self._read_timed_literal(node)
            elif head in ("oneof", "or", "unknown") and head not in symbols.predicates:
                self.uncertain_nodes.append(node)
            elif head in symbols.predicates or any(isinstance(item, Node) for item in node):
                atom = symbols.parse_ground_atom(node.strip_negation())
                if atom[0] == "=" or atom[0] in derived_predicates:
                    raise node.create_error(f"{quote_text(atom[0])} is derived, so it cannot be set")
                if head == "not":
                    negated_atoms[atom] = node
                else:
                    self.atoms.add(atom)
            elif head not in warnings_by_name:
                warnings_by_name[head] = symbols.create_predicate_error(node)
                warnings_by_name[head].cause = f"atoms of {warnings_by_name[head].cause}"
        for atom, node in negated_atoms.items():
            if atom in self.atoms:
                raise node.create_error(f"{format_atom(atom)} is listed as both true and false")
        for warning in islice(warnings_by_name.values(), _MAX_WARNINGS):
            warning.cause = f"ignoring the initial {warning.cause}"
            logging.getLogger("sips_up").warning("%s", warning)

    def _read_assignment(self, node: Node) -> None:
        """Record `node`, an `(= FUNCTION VALUE)`, in `values`, or in `atoms` if it sets an object fluent."""
        target, expression = node.expect_arguments(2)
        term = self._symbols.parse_ground_function(node, target)
        value: Any
        previous_value: Any
        if type_ := self._symbols.object_fluents.get(term[0]):
            value = self._symbols.resolve_object(node, expression, type_)
            previous_value = self._object_fluent_values.setdefault(term, value)
            self.atoms.add((*term, value))
        else:
            value = evaluate_constant(node, expression, self._symbols, self.values)
            # PDDL.jl's files fill a matrix by repeated assignment.
            previous_value = value if isinstance(value, tuple) else self.values.get(term, value)
            self.values[term] = value
        if previous_value != value:
            raise node.create_error(f"{format_atom(term)} is given two values")

    def _read_timed_literal(self, node: Node) -> None:
        """Check `node`, an `(at TIME EFFECT)`, and add its effects to `timed_effects`."""
        time = parse_number(node[1])
        if time is None or time < 0:
            raise node.create_error(f"expected a time but found {quote_text(node[1])}")
        for effect in node.create_node("and", node[2]).iterate_conjuncts():
            if effect.head == "=":
                target, value = effect.expect_arguments(2)
                function = self._symbols.parse_ground_function(effect, target)[0]
                if function not in self._symbols.object_fluents and parse_number(value) is None:
                    raise effect.create_error(f"expected a number but found {quote_text(value)}")
                effect = effect.create_node("assign", target, value)
            else:
                self._symbols.parse_ground_atom(effect.strip_negation())
            self.timed_effects[time].append(effect)


def _get_assigned_function(assignment: Node) -> str:
    """Return the function name in `assignment`, an `(= FUNCTION VALUE)`. Raise `InputError` for another arity."""
    target = assignment.expect_arguments(2)[0]
    return target if isinstance(target, str) else target.head


def evaluate_constant(parent: Node, item: Node | str, symbols: SymbolTable, function_values: dict[Atom, Any]) -> Any:
    """Return the number or array that the expression `item` has, given `function_values` by ground term.

    If it has none, raise `InputError` located in the enclosing list `parent`.
    """
    head = item if isinstance(item, str) else item.head
    if isinstance(item, str) and head not in symbols.functions:
        value = builtin_functions.TRUTH_VALUES.get(item, parse_number(item))
    elif head in symbols.functions:
        value = function_values.get(symbols.parse_ground_function(parent, item))
    elif head in ARITHMETIC or head in builtin_functions.FUNCTIONS:
        operands = [evaluate_constant(parent, operand, symbols, function_values) for operand in item[1:]]
        try:
            value = builtin_functions.apply_function(head, [0.0] * (head == "-" and len(item) == 2) + operands)
        except LimitError as error:
            raise parent.create_error(error.cause, item, LimitError) from None
    else:
        value = None
    if value is None:
        raise parent.create_error(f"expected a number but found {quote_text(item)}", item)
    return value
