"""A task's arithmetic as flat arrays: products, comparisons, numeric effects and conditional costs.

Each of them is a *formula*: an operation, its target, and one or two linear expressions. A linear
expression is a span of the array of terms.
"""

import numpy as np

from sips_up.compilation.decorators import compile_inline
from sips_up.planning.arrays import IndexBuffer, Records, create_record_dtype
from sips_up.planning.tasks.task import TOLERANCE, Action, Condition, Linear, Task
from sips_up.planning.world.state import States, encode_literals, get_number

MULTIPLY, DIVIDE, GREATER_EQUAL, GREATER, EQUAL, ASSIGN, INCREASE, ADD_COST = range(8)
RELATIONS = frozendict({">=": GREATER_EQUAL, ">": GREATER, "=": EQUAL})

_TERM = create_record_dtype(number="i4", weight="f8")  # number -1 marks the constant term
_FORMULA = create_record_dtype(
    operation="i4",
    target="i4",  # the number that it sets, or the fact that a comparison decides
    start="i4",  # its expression is terms[start:end]; a product's second is terms[end:second_end]
    end="i4",
    second_end="i4",
    condition="i4",  # it applies if the literals index_buffer[condition:condition_end] hold
    condition_end="i4",
)
_EMPTY_CONDITION = Condition()


class TermBuffer(list[tuple[int, float]]):
    """An array of terms under construction."""

    def append_span(self, expression: Linear) -> tuple[int, int]:
        """Append the terms of `expression`, and return their start and end indices."""
        start = len(self)
        self.extend(expression.terms)
        if expression.constant:
            self.append((-1, expression.constant))
        return start, len(self)

    def build_array(self) -> Records:
        """Return the terms as a record array."""
        return np.array(self, _TERM)


class FormulaBuffer(list[tuple[int, ...]]):
    """An array of formulas under construction. Their conditions are appended to `index_buffer`."""

    def __init__(self, index_buffer: IndexBuffer) -> None:
        """Start an empty list of numeric formulas, whose conditions will be appended to `index_buffer`."""
        self.terms, self._index_buffer = TermBuffer(), index_buffer

    def add_derived_formulas(self, task: Task) -> None:
        """Append the products and then the comparisons of `task`, which is their evaluation order."""
        for target, product in enumerate(task.products, len(task.fluents)):
            self._add_formula(DIVIDE if product.divides else MULTIPLY, target, product.left, product.right)
        for head, expression, relation in task.comparisons:
            self._add_formula(RELATIONS[relation], head, expression)

    def add_updates(self, action: Action) -> None:
        """Append the numeric effects of `action`, assignments first so that they do not overwrite an increase."""
        updates = [(update, effect.condition) for effect in action.effects for update in effect.updates]
        for update, condition in sorted(updates, key=lambda pair: not pair[0].assigns):
            operation = ASSIGN if update.assigns else INCREASE
            self._add_formula(operation, update.fluent, update.amount, condition=condition)

    def add_conditional_costs(self, action: Action) -> None:
        """Append the terms of the state-dependent cost of `action`."""
        for condition, amount in action.conditional_costs:
            self._add_formula(ADD_COST, -1, amount, condition=condition)

    def build_array(self) -> Records:
        """Return the formulas as a record array."""
        return np.array(self, _FORMULA)

    def _add_formula(
        self, operation: int, target: int, *expressions: Linear, condition: Condition = _EMPTY_CONDITION
    ) -> None:
        """Append a formula that applies `operation` to one or two `expressions` if `condition` holds.

        `target` is the index of the number that it sets, the fact that a comparison decides, or -1 for a cost.
        """
        spans = [self.terms.append_span(expression) for expression in expressions]
        self.append(
            (operation, target, *spans[0], spans[-1][1], *self._index_buffer.append_span(encode_literals(condition)))
        )


@compile_inline
def evaluate_expression(terms: Records, start: int, end: int, states: States, row: int) -> float:
    """Return the value of the linear expression `terms[start:end]` in `states[row]`."""
    total = 0.0
    for index in range(start, end):
        term = terms[index]
        value = get_number(states, row, term["number"]) if term["number"] >= 0 else 1.0
        total += term["weight"] * value
    return total


@compile_inline
def compare_with_zero(relation: int, value: float) -> bool:
    """Return whether `value <relation> 0`, within `TOLERANCE`. It is False if `value` is NaN."""
    if relation == GREATER:
        return value > TOLERANCE
    return value >= -TOLERANCE and (relation == GREATER_EQUAL or value <= TOLERANCE)
