"""Arithmetic on named columns: the formulas of guards and of observation models.

Formulas are written as in Python, which only parses them. The tree is checked against an
allowlist of operations and interpreted with NumPy, so a formula cannot run code.
"""

import ast
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sips_up.errors import InputError, LimitError, format_suggestion

MAX_LENGTH = 2000
MAX_DEPTH = 50

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "^",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_PRECEDENCE = {"<": 1, "<=": 1, ">": 1, ">=": 1, "+": 2, "-": 2, "*": 3, "/": 3, "^": 5}
_UNARY_PRECEDENCE, _ATOM_PRECEDENCE = 4, 6
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "abs": (1, np.abs),
    "atan": (1, np.arctan),
    "clip": (3, np.clip),
    "cos": (1, np.cos),
    "exp": (1, np.exp),
    "max": (2, np.maximum),
    "min": (2, np.minimum),
    "round": (1, np.round),
    "sin": (1, np.sin),
    "sqrt": (1, np.sqrt),
    "where": (3, np.where),
}
OPERATIONS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        "+": np.add,
        "-": np.subtract,
        "*": np.multiply,
        "/": np.divide,
        "^": np.power,
        "<": lambda a, b: 1.0 * np.less(a, b),
        "<=": lambda a, b: 1.0 * np.less_equal(a, b),
        ">": lambda a, b: 1.0 * np.greater(a, b),
        ">=": lambda a, b: 1.0 * np.greater_equal(a, b),
        "negate": np.negative,
        "square": np.square,
        **{name: function for name, (_, function) in _FUNCTIONS.items()},
    }
)


class Expression:
    """An immutable syntax tree: the operation `head` on `operands`. In a leaf, `head` is a column name or a number.

    `size` is its node count and `names` has the columns that it reads. The search reads these and the hash millions of
    times, so they are precomputed.
    """

    __slots__ = ("_hash", "head", "names", "operands", "size")
    __match_args__ = ("head", "operands")

    def __init__(self, head: Any, operands: tuple[Expression, ...] = ()) -> None:
        """Build the node that applies the operation named `head` to `operands`.

        Without operands, `head` is a column name or a number.
        """
        self.head, self.operands = head, operands
        self.size: int = 1
        self.names = frozenset([head] if isinstance(head, str) and not operands else [])
        for operand in operands:
            self.size += operand.size
            self.names |= operand.names
        self._hash = hash((head, operands))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        """Compare the syntax trees, so `a + b` differs from `b + a`."""
        if not isinstance(other, Expression):
            return NotImplemented
        return self.head == other.head and self.operands == other.operands

    def __reduce__(self) -> tuple:
        """Pickle without the cached hash, because strings hash differently in each process."""
        return Expression, (self.head, self.operands)

    def __repr__(self) -> str:
        return f"Expression({self.head!r}, {self.operands!r})"

    def compute_value(self, columns: Mapping[str, Any]) -> Any:
        """Evaluate the expression on `columns`, numbers or arrays by name. Division by zero gives infinity or NaN."""
        with np.errstate(all="ignore"):
            return self._evaluate_tree(columns)

    def _evaluate_tree(self, columns: Mapping[str, Any]) -> Any:
        """Return the value for `columns` by recursion, under the caller's NumPy error state."""
        if self.operands:
            return OPERATIONS[self.head](*[operand._evaluate_tree(columns) for operand in self.operands])
        return columns[self.head] if isinstance(self.head, str) else self.head

    def __str__(self) -> str:
        return self._format_infix(0)

    def _format_infix(self, min_precedence: int) -> str:
        """Return the infix text, in parentheses if its operator's precedence is below `min_precedence`."""
        head, operands = self.head, self.operands
        if not operands:
            return head if isinstance(head, str) else repr(head).removesuffix(".0")
        if head in _FUNCTIONS:
            return f"{head}({', '.join(map(str, operands))})"
        if head == "negate":
            precedence = _UNARY_PRECEDENCE
            text = f"-{operands[0]._format_infix(_UNARY_PRECEDENCE + 1)}"
        elif head == "square":
            precedence, text = _PRECEDENCE["^"], f"{operands[0]._format_infix(_ATOM_PRECEDENCE)}^2"
        else:
            precedence = _PRECEDENCE[head]
            left_text = operands[0]._format_infix(precedence if head in "+-*/" else precedence + 1)
            text = f"{left_text} {head} {operands[1]._format_infix(precedence + 1)}"
        return f"({text})" if precedence < min_precedence else text


def parse_expression(text: str) -> Expression:
    """Return the syntax tree of the formula `text`, such as `clip(40 - speed, -6, 4)`."""
    if len(text) > MAX_LENGTH:
        raise LimitError(f"a formula may have at most {MAX_LENGTH} characters")
    try:
        tree = ast.parse(" ".join(text.replace("^", "**").split()), mode="eval")
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(f"cannot read the formula {text!r}") from None
    return _convert_ast_node(tree.body, MAX_DEPTH)


def _convert_ast_node(node: ast.expr, remaining_depth: int) -> Expression:
    """Return the Python AST `node` as an `Expression`.

    Raise `LimitError` if it is deeper than `remaining_depth`, and `InputError` for syntax that formulas do not allow.
    """
    if remaining_depth == 0:
        raise LimitError(f"a formula may nest at most {MAX_DEPTH} deep")

    def build_operation(head: str, *operands: ast.expr) -> Expression:
        """Return the operation named `head` applied to the converted AST nodes `operands`."""
        return Expression(head, tuple(_convert_ast_node(operand, remaining_depth - 1) for operand in operands))

    match node:
        case ast.Name(id=name):
            return Expression(name)
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            if not math.isfinite(number := float(str(value))):
                raise InputError("a number in the formula is too large")
            return Expression(number)
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return _convert_ast_node(operand, remaining_depth - 1)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return build_operation("negate", operand)
        case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2)):
            return build_operation("square", left)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return build_operation(_OPERATORS[type(op)], left, right)
        case ast.Compare(left=left, ops=[comparison], comparators=[right]) if type(comparison) in _OPERATORS:
            return build_operation(_OPERATORS[type(comparison)], left, right)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            if name not in _FUNCTIONS:
                raise InputError(f"unknown function '{name}'{format_suggestion(name, _FUNCTIONS)}")
            if len(arguments) != (expected_count := _FUNCTIONS[name][0]):
                raise InputError(f"{name} takes {expected_count} argument(s), not {len(arguments)}")
            return build_operation(name, *arguments)
    raise InputError(f"a formula holds only numbers, names, + - * / ^ < > and {', '.join(_FUNCTIONS)}")
