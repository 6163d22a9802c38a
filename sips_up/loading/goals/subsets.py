"""Parsing `(:subsets LEAST MOST FORMULA...)`, which stands for one goal for each subset of the formulas."""

from sips_up.errors import InputError, LimitError
from sips_up.loading import limits
from sips_up.loading.goals.templates import Template
from sips_up.loading.parsing.s_expressions import Node, quote_text
from sips_up.loading.parsing.symbols import SymbolTable
from sips_up.planning.tasks.goal_spaces import Subsets

SUBSETS = ":subsets"


def find_subsets(node: Node) -> Node | None:
    """Return the first `:subsets` list at any depth in `node`, or None."""
    if node.head == SUBSETS:
        return node
    return next(filter(None, (find_subsets(item) for item in node if isinstance(item, Node))), None)


def read_subsets(node: Node, symbols: SymbolTable) -> tuple[Subsets, dict[str, Node]]:
    """Return the goal space of the `:subsets` list `node`, and a map from each member formula's text to its node.

    `:each` templates among the members are expanded.
    """
    if len(node) < 4 or not all(isinstance(item, str) for item in node[1:3]):
        raise node.create_error(f"expected ({SUBSETS} LEAST MOST FORMULA...), with two sizes")
    for size in map(str, node[1:3]):
        if not (size.isascii() and size.isdecimal() and len(size) < 10):
            raise node.create_error(f"a size is a whole number, not {quote_text(size)}", size)
    parts = list(node.iterate_lists(3))
    if nested_subsets := next(filter(None, map(find_subsets, parts)), None):
        raise nested_subsets.create_error(f"one {SUBSETS} cannot lie within another")
    templates = [Template(part, symbols) for part in parts]
    if sum(template.binding_count for template in templates) > limits.FORMULAS or (
        sum(template.size for template in templates) > limits.TEMPLATE_LISTS
    ):
        message = f"these formulas are past the limit of {limits.FORMULAS:,}, or too large"
        raise node.create_error(message, error_type=LimitError)
    formulas = {str(formula): formula for template in templates for formula, _ in template}
    try:
        return Subsets(list(formulas), int(str(node[1])), int(str(node[2]))), formulas
    except InputError as error:
        raise node.create_error(error.cause, error_type=type(error)) from None
