"""Checking PDDL and rewriting it in the subset that tarski parses.

Errors are detected here, while line numbers are still known. Every name is replaced by a mangled name, which cannot be
one of tarski's reserved words: `p0_2` is a predicate with two arguments, `f1_0` a numeric function or a number, `o2_1`
an object fluent, `c3` an object, `t4` a type and `?v5` a variable. Names are numbered within one action, so actions
with the same structure get the same text.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.parsing import builtin_functions
from sips_up.loading.parsing.formulas import ARITHMETIC, NUMBER_OF, Type
from sips_up.loading.parsing.s_expressions import Node, parse_number, quote_text
from sips_up.loading.parsing.symbols import OBJECT, SymbolTable, format_unknown_name

type Scope = Mapping[str, str]  # the normalised text of each source variable
# The variable declarations of the enclosing `forall`s, the conditions of the enclosing `when`s, and an atomic effect.
type _GuardedEffect = tuple[tuple[str, ...], tuple[str, ...], str]
type _OutcomeDistribution = list[tuple[float, list[_GuardedEffect]]]  # each outcome with its probability

UNDEFINED = "undefined"  # the value that clears an object fluent
_COMPARISONS = ("<", "<=", ">", ">=")
_UPDATE_OPERATORS = ("increase", "decrease", "assign", "scale-up", "scale-down")
_STOCHASTIC_OPERATORS = ("oneof", "probabilistic")
_PROBABILITY_TOLERANCE = 1e-6  # of the check that probabilities sum to 1
_MAX_EXPONENT = 8


class Normaliser:
    """Rewrites one action, rule or goal as text for tarski. `original_symbols` maps its mangled names back."""

    def __init__(self, symbols: SymbolTable) -> None:
        self.original_symbols: dict[str, Any] = {}
        self.has_computed_arguments = False  # whether a number or an array is an argument
        self._symbols = symbols
        self._mangled_names: dict[tuple[str, Any, str], str] = {}
        self._declaration_counts: Counter[str] = Counter()

    def _mangle_name(self, prefix: str, symbol: Any, suffix: str = "") -> str:
        """Return a tarski-safe name for `symbol`: `prefix`, a number assigned on first use, and `suffix`."""
        mangled_name = self._mangled_names.get((prefix, symbol, suffix))
        if mangled_name is None:
            mangled_name = self._mangled_names[prefix, symbol, suffix] = f"{prefix}{len(self.original_symbols)}{suffix}"
            self.original_symbols[mangled_name] = symbol
        return mangled_name

    def _format_call(self, prefix: str, symbol: Any, arguments: Sequence[str] = ()) -> str:
        """Return the text that applies `symbol` to `arguments`, such as `(p0_2 c1 c2)`.

        `prefix` is "p" for a predicate, "f" for a numeric function or a number, and "o" for an object fluent.
        """
        return _format_list(self._mangle_name(prefix, symbol, f"_{len(arguments)}"), *arguments)

    def declare_variables(self, node: Node, scope: Scope, start: int = 0) -> tuple[str, Scope]:
        """Return the typed variables in `node[start:]` as text for tarski, and `scope` extended with them.

        A scope maps each variable as written to its mangled name.
        """
        mangled_variables: dict[str, str] = {}
        declarations = []
        for variable, type_ in self._symbols.parse_variables(node, start):
            if variable in mangled_variables:
                raise node.create_error(f"variable {quote_text(variable)} is declared twice")
            # Guards get moved under other quantifiers, so no two variables may share a name.
            mangled_variables[variable] = self._mangle_name("?v", variable + "?" * self._declaration_counts[variable])
            self._declaration_counts[variable] += 1
            declarations.append(f"{mangled_variables[variable]} - {self._mangle_name('t', type_)}")
        return " ".join(declarations), {**scope, **mangled_variables}

    def normalise_condition(self, node: Node, scope: Scope) -> str:
        """Check the condition `node` and return it as text for tarski. `scope` has its variables' mangled names."""
        head = node.head
        if head in self._symbols.predicates and head not in ("=", "and", "or", "not"):
            return self.normalise_atom(node, scope)
        if head in ("and", "or") or not node:
            parts = [self.normalise_condition(part, scope) for part in node.iterate_lists()]
            if len(parts) == 1:
                return parts[0]
            return "(not (and))" if head == "or" and not parts else _format_list(head or "and", *parts)
        if head in ("not", "imply", "implies"):
            operands = map(node.expect_list, node.expect_arguments(1 if head == "not" else 2))
            parts = [self.normalise_condition(part, scope) for part in operands]
            return _format_list("not" if head == "not" else "imply", *parts)
        if head in ("forall", "exists"):
            variables, body = map(node.expect_list, node.expect_arguments(2))
            declaration, inner_scope = self.declare_variables(variables, scope)
            text = self.normalise_condition(body, inner_scope)
            return _format_list(head, _format_list(declaration), text) if declaration else text
        if head in ("=", "!=", *_COMPARISONS):
            return self._normalise_comparison(node, scope)
        if head == "get-index":  # a cell of a bit matrix
            return self._normalise_comparison(node.create_node("=", node, "1"), scope)
        if len(node) == 1 and not head:  # doubled brackets
            return self.normalise_condition(node.expect_list(node[0]), scope)
        raise self._symbols.create_predicate_error(node)

    def _normalise_comparison(self, node: Node, scope: Scope) -> str:
        """Return as text for tarski `node`, a numeric comparison or an equality or inequality of objects."""
        sides = node.expect_arguments(2)
        if node.head in _COMPARISONS or any(self._is_numeric(side, scope) for side in sides):
            texts = [self.normalise_expression(node, side, scope) for side in sides]
        else:
            texts = [self._normalise_argument(node, side, OBJECT, scope) for side in sides]
        return f"(not {_format_list('=', *texts)})" if node.head == "!=" else _format_list(node.head, *texts)

    def _is_numeric(self, item: Node | str, scope: Scope) -> bool:
        """Return whether `item`, one side of an equality, denotes a number and not an object."""
        symbols = self._symbols
        if isinstance(item, Node):
            return item.head not in symbols.object_fluents
        if item in scope:
            return scope[item][0] == "("  # ?duration
        if item in symbols.objects or item in symbols.object_fluents:
            return False
        is_numeric_symbol = item in symbols.functions or item in builtin_functions.TRUTH_VALUES
        return is_numeric_symbol or parse_number(item) is not None

    def normalise_atom(self, node: Node, scope: Scope) -> str:
        """Check the atom `node` against its predicate's signature and return it as text for tarski."""
        types = self._symbols.predicates.get(node.head)
        if types is None:
            raise self._symbols.create_predicate_error(node)
        return self._format_call("p", node.head, self._normalise_arguments(node, types, scope))

    def _normalise_arguments(self, node: Node, types: Sequence[Type], scope: Scope) -> list[str]:
        """Check the arguments of `node` against the parameter `types` and return each as text for tarski."""
        if len(node) != len(types) + 1:
            for item in node[1:]:  # an atom among the arguments indicates a missing bracket
                if isinstance(item, Node) and not self._is_function(item.head):
                    node.expect_word(item)
        pairs = zip(node.expect_arguments(len(types)), types, strict=True)
        return [self._normalise_argument(node, item, type_, scope) for item, type_ in pairs]

    def _is_function(self, name: str) -> bool:
        """Return whether `name` is a declared function, an arithmetic operator or a built-in function."""
        return name in self._symbols.functions or name in (*ARITHMETIC, *builtin_functions.FUNCTIONS)

    def _normalise_argument(self, parent: Node, item: Node | str, type_: Type, scope: Scope) -> str:
        """Return as text for tarski the argument `item` of `parent`: a variable, an object of `type_` or a call."""
        symbols = self._symbols
        if isinstance(item, str):
            if item in scope:
                return scope[item]
            if item[0] == "?":
                raise parent.create_error(format_unknown_name("variable", item, scope), item)
            if item in symbols.objects or item not in symbols.functions:
                return self._mangle_name("c", symbols.resolve_object(parent, item, type_))
            item = parent.create_node(item)
        if item.head in symbols.object_fluents:
            return self._normalise_function_call(item, scope)
        if not self._is_function(item.head):
            parent.expect_word(item)
        self.has_computed_arguments = True
        return self.normalise_expression(parent, item, scope)

    def _normalise_function_call(self, node: Node, scope: Scope) -> str:
        """Return as text for tarski `node`, an application of a declared numeric function or object fluent."""
        prefix = "o" if node.head in self._symbols.object_fluents else "f"
        types = self._symbols.functions[node.head]
        return self._format_call(prefix, node.head, self._normalise_arguments(node, types, scope))

    def normalise_expression(self, parent: Node, item: Node | str, scope: Scope) -> str:
        """Check the numeric expression `item` of the list `parent` and return it as text for tarski."""
        symbols = self._symbols
        if isinstance(item, str):
            if item in scope:
                text = scope[item]
                return text if text[0] == "(" else self._format_call("f", NUMBER_OF, [text])
            if (value := builtin_functions.TRUTH_VALUES.get(item, parse_number(item))) is not None:
                return self._format_call("f", value)
            if item == "#t":
                raise parent.create_unsupported_error("continuous effects ('#t')", item)
            if item[0] == "?":
                raise parent.create_error(format_unknown_name("variable", item, scope), item)
        node = item if isinstance(item, Node) else parent.create_node(item)
        head = node.head
        if head in symbols.functions and head not in symbols.object_fluents:
            return self._normalise_function_call(node, scope)
        if head in symbols.object_fluents or (node is not item and head in symbols.objects):
            raise parent.create_error(f"expected a number but found the object {quote_text(item)}", item)
        if head == "is-violated":
            raise symbols.create_predicate_error(node)
        if head not in (*ARITHMETIC, "^", *builtin_functions.FUNCTIONS) or len(node) < 2:
            raise parent.create_error(format_unknown_name("function", head, symbols.functions), item)
        operands = [self.normalise_expression(node, operand, scope) for operand in node[1:]]
        if head == "^":
            exponent = parse_number(node.expect_arguments(2)[1])
            if exponent not in range(1, _MAX_EXPONENT + 1) or "(^" in str(node[1]):
                raise node.create_unsupported_error(f"nested powers, and those outside 1 to {_MAX_EXPONENT},")
            head, operands = "*", operands[:1] * int(exponent or 1)
        if head not in ARITHMETIC:
            self.has_computed_arguments = True
            return self._format_call("f", f"#{head}", operands)
        if head == "-" and len(operands) == 1:
            operands.insert(0, self._format_call("f", 0.0))
        if head in ("-", "/") and len(operands) > 2:  # a - b - c is a - (b + c)
            operands[1:] = [_format_balanced_expression("+" if head == "-" else "*", operands[1:])]
        return _format_balanced_expression(head, operands)

    def normalise_outcomes(self, node: Node, scope: Scope) -> list[tuple[float, str]]:
        """Return (probability, text for tarski) for each outcome of the effect `node`.

        Nested `forall` and `when` are flattened to at most one `forall` around one `when`.
        """
        outcomes = []
        for probability, effects in self._expand_outcomes(node, scope):
            effects_by_guard: dict[tuple[tuple[str, ...], tuple[str, ...]], list[str]] = {}
            for variables, conditions, text in effects:
                effects_by_guard.setdefault((variables, conditions), []).append(text)
            parts = effects_by_guard.pop(((), ()), [])
            for (variables, conditions), texts in effects_by_guard.items():
                text = _format_list("when", _format_list("and", *conditions), _format_list("and", *texts))
                parts.append(_format_list("forall", _format_list(*variables), text) if variables else text)
            outcomes.append((probability, _format_list("and", *parts)))
        return outcomes

    def _expand_outcomes(self, node: Node, scope: Scope) -> _OutcomeDistribution:
        """Return (probability, atomic effects) for each outcome of the effect `node`.

        Each effect is (declarations of the enclosing `forall`s, conditions of the enclosing `when`s, its own text).
        """
        head = "" if node.head in self._symbols.predicates else node.head
        if head == "and" or not node:
            return _combine_independent_outcomes(
                node, (self._expand_outcomes(part, scope) for part in node.iterate_lists())
            )
        if head in _STOCHASTIC_OPERATORS:
            outcomes = [
                (weight * probability, effects)
                for weight, branch in _parse_branches(node)
                for probability, effects in self._expand_outcomes(branch, scope)
            ]
            _check_outcome_count(node, len(outcomes))
            return outcomes
        if head not in ("forall", "when"):
            return [(1.0, [((), (), self._normalise_atomic_effect(node, head, scope))])]
        guard, body = map(node.expect_list, node.expect_arguments(2))
        variables: tuple[str, ...] = ()
        conditions: tuple[str, ...] = ()
        if head == "when":
            conditions = (self.normalise_condition(guard, scope),)
        elif self._is_stochastic(body):
            return _combine_independent_outcomes(
                node,
                (self._expand_outcomes(body, bound_scope) for bound_scope in self._iterate_bound_scopes(guard, scope)),
            )
        else:
            declaration, scope = self.declare_variables(guard, scope)
            variables = (declaration,) if declaration else ()
        return [
            (
                probability,
                [
                    (variables + inner_variables, conditions + inner_conditions, text)
                    for inner_variables, inner_conditions, text in effects
                ],
            )
            for probability, effects in self._expand_outcomes(body, scope)
        ]

    def _is_stochastic(self, node: Node) -> bool:
        """Return whether the effect `node` contains a `oneof` or a `probabilistic`."""
        is_stochastic = node.head in _STOCHASTIC_OPERATORS and node.head not in self._symbols.predicates
        return is_stochastic or any(isinstance(item, Node) and self._is_stochastic(item) for item in node)

    def _iterate_bound_scopes(self, variables: Node, scope: Scope) -> Iterable[Scope]:
        """Yield `scope` extended with each binding of the typed list `variables` to objects.

        This expands a `forall` over a stochastic effect, so that each instance has an independent outcome.
        """
        types = dict(self._symbols.parse_variables(variables, 0))
        domains = [self._symbols.get_objects_of_type(type_) for type_ in types.values()]
        _check_outcome_count(variables, math.prod(map(len, domains)))
        for objects in product(*domains):
            yield {
                **scope,
                **{variable: self._mangle_name("c", name) for variable, name in zip(types, objects, strict=True)},
            }

    def _normalise_atomic_effect(self, node: Node, head: str, scope: Scope) -> str:
        """Return as text for tarski the effect `node`: an update if `head` is such as `increase`, or else a literal."""
        symbols = self._symbols
        if head not in _UPDATE_OPERATORS:
            atom = node.strip_negation()
            if atom.head == "=":
                raise node.create_error("equality cannot be set; use (assign FUNCTION VALUE)")
            text = self.normalise_atom(atom, scope)
            return text if atom is node else f"(not {text})"
        target_item, value = node.expect_arguments(2)
        target = target_item if isinstance(target_item, Node) else node.create_node(target_item)
        if target.head not in symbols.functions:
            raise node.create_error(format_unknown_name("function", target.head, symbols.functions), target_item)
        if target.head not in symbols.object_fluents:
            return _format_list(
                head, self._normalise_function_call(target, scope), self.normalise_expression(node, value, scope)
            )
        if head != "assign":
            raise node.create_error(f"{quote_text(target.head)} holds an object, so it can only be assigned")
        if value == UNDEFINED and value not in symbols.objects:
            text = self._mangle_name("c", None)
        else:
            text = self._normalise_argument(node, value, symbols.object_fluents[target.head], scope)
        return _format_list(head, self._normalise_function_call(target, scope), text)


def _format_list(*words: str) -> str:
    """Return `words` as a bracketed list."""
    return f"({' '.join(words)})"


def _format_balanced_expression(operator: str, operands: Sequence[str]) -> str:
    """Return `operator` over `operands` as a balanced binary tree, since tarski's operators take two operands."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    return _format_list(
        operator, *(_format_balanced_expression(operator, half) for half in (operands[:middle], operands[middle:]))
    )


def _parse_branches(node: Node) -> list[tuple[float, Node]]:
    """Return (probability, effect) for each alternative of `node`, a `oneof` (uniform) or a `probabilistic`.

    Any remaining probability goes to an empty effect, and alternatives of probability 0 are dropped.
    """
    if len(node) < 2 or (node.head == "probabilistic" and len(node) % 2 == 0):
        expected = "effects" if node.head == "oneof" else "pairs of a probability and an effect"
        raise node.create_error(f"{quote_text(node.head)} takes {expected}")
    if node.head == "oneof":
        return [(1 / (len(node) - 1), branch) for branch in node.iterate_lists()]
    weights = [_parse_probability(node, item) for item in node[1::2]]
    branches = list(zip(weights, map(node.expect_list, node[2::2]), strict=True))
    total = sum(weights)
    if total > 1 + _PROBABILITY_TOLERANCE:
        raise node.create_error(f"the probabilities add up to {total:g}, which is more than 1")
    if total < 1 - _PROBABILITY_TOLERANCE:
        branches, total = [*branches, (1 - total, node.create_node())], 1.0
    return [(weight / total, branch) for weight, branch in branches if weight]


def _parse_probability(node: Node, item: Node | str) -> float:
    """Return the probability `item` of `node`, written as 0.25, 1/4 or (/ 1 4)."""
    parts = item.split("/") if isinstance(item, str) else item[1:] if item.head == "/" else []
    values = [parse_number(part) for part in parts]
    if isinstance(item, Node) and (not values or None in values):
        raise node.create_unsupported_error("probabilities that are not plain numbers", item)
    value = values[0] if len(values) == 1 else builtin_functions.apply_function("/", values)
    if value is None or not 0 <= value <= 1:
        raise node.create_error(f"expected a probability but found {quote_text(item)}", item)
    return value


def _combine_independent_outcomes(node: Node, distributions: Iterable[_OutcomeDistribution]) -> _OutcomeDistribution:
    """Return the joint distribution of the independent `distributions`. `node` locates a limit error."""
    joint_outcomes: _OutcomeDistribution = [(1.0, [])]
    for distribution in distributions:
        if len(distribution) == 1:
            for _, effects in joint_outcomes:
                effects += distribution[0][1]
        else:
            _check_outcome_count(node, len(joint_outcomes) * len(distribution))
            joint_outcomes = [
                (p * q, left_effects + right_effects)
                for p, left_effects in joint_outcomes
                for q, right_effects in distribution
            ]
    return joint_outcomes


def _check_outcome_count(node: Node, outcome_count: int) -> None:
    """Raise `LimitError` at `node` if `outcome_count` exceeds `limits.OUTCOMES`."""
    if outcome_count > limits.OUTCOMES:
        message = f"an action has more than the limit of {limits.OUTCOMES:,} outcomes"
        raise node.create_error(message, error_type=LimitError)
