"""Parsing temporal goals: PDDL3's operators over all the states of a trajectory.

Each use of an operator becomes one literal, whose predicate is a `Temporal`. Anything outside the operators is a
condition on the last state. Quantifiers around operators are expanded here.
"""

import math
from collections.abc import Iterator, Mapping
from itertools import product

from sips_up.errors import LimitError
from sips_up.loading import limits
from sips_up.loading.compilers.lifted_task import LiftedTask
from sips_up.loading.parsing.formulas import (
    Formula,
    Literal,
    Temporal,
    compute_canonical_key,
    get_temporal_operator,
    join_formulas,
    negate_formula,
    split_formula,
)
from sips_up.loading.parsing.s_expressions import Node, quote_text

SOMETIME, ALWAYS, AT_MOST_ONCE = "sometime", "always", "at-most-once"
BEFORE, AFTER = "sometime-before", "sometime-after"
_OPERAND_COUNTS = {SOMETIME: 1, ALWAYS: 1, AT_MOST_ONCE: 1, BEFORE: 2, AFTER: 2}


def parse_goal_formula(node: Node, lifted_task: LiftedTask) -> Formula:
    """Return the closed formula for the goal `node`, in which each temporal operator is one literal.

    Redundant conjuncts are added for the orderings that `sometime-before` and `sometime-after` imply.
    """
    reader = _TemporalReader(lifted_task)
    if not reader.has_temporal_operator(node):
        return lifted_task.parse_condition(node)
    formula = reader.read_formula(node, is_nested=False)
    return join_formulas(True, [formula, *_iterate_implied_orderings(formula)])


class _TemporalReader:
    """Parses one temporal goal, and counts its expanded subformulas against `limits.TEMPORAL_PARTS`."""

    def __init__(self, lifted_task: LiftedTask) -> None:
        self._lifted_task, self._part_count = lifted_task, 0

    def has_temporal_operator(self, node: Node) -> bool:
        """Return whether `node` is or contains a temporal operator."""
        if self._get_operator_name(node):
            return True
        return any(isinstance(item, Node) and self.has_temporal_operator(item) for item in node)

    def _get_operator_name(self, node: Node) -> str:
        """Return the temporal operator that `node` applies, or "". A predicate of the same name takes priority."""
        head = node.head
        if head == "at" and len(node) == 3 and node[1] == "end" and isinstance(node[2], Node):
            return "at end"
        return head if head in _OPERAND_COUNTS.keys() - self._lifted_task.symbols.predicates else ""

    def read_formula(self, node: Node, is_nested: bool) -> Formula:
        """Return the formula for `node`. `is_nested` says that it is inside a `sometime`."""
        self._count_parts(node, 1)
        head = node.head
        if not self.has_temporal_operator(node):
            return self._lifted_task.parse_condition(node)
        if operator := self._get_operator_name(node):
            if is_nested and operator != SOMETIME:
                raise node.create_unsupported_error(f"uses of {quote_text(operator)} within 'sometime'")
            return self._read_temporal_operator(node, operator)
        if head in ("and", "or") or (len(node) == 1 and not head):
            parts = node.iterate_lists(1 if head else 0)
            return join_formulas(head != "or", [self.read_formula(part, is_nested) for part in parts])
        if head in ("forall", "exists"):
            return join_formulas(
                head == "forall",
                [self.read_formula(instance, is_nested) for instance in self._iterate_quantifier_instances(node)],
            )
        if head not in ("not", "imply", "implies"):
            return self._lifted_task.parse_condition(node)  # this raises the specific error
        negated_node, *consequents = map(node.expect_list, node.expect_arguments(1 if head == "not" else 2))
        if is_nested and self.has_temporal_operator(negated_node):
            raise negated_node.create_unsupported_error("negated temporal operators within 'sometime'")
        disjuncts = [self.read_formula(part, is_nested) for part in consequents]
        return join_formulas(False, [negate_formula(self.read_formula(negated_node, is_nested)), *disjuncts])

    def _read_temporal_operator(self, node: Node, operator: str) -> Formula:
        """Return the literal that stands for `node`, a use of the temporal `operator`; for `at end`, its operand."""
        if operator == SOMETIME:
            return _create_temporal_literal(
                operator, self.read_formula(node.expect_list(*node.expect_arguments(1)), True)
            )
        items = node[2:] if operator == "at end" else node.expect_arguments(_OPERAND_COUNTS[operator])
        operands = list(map(node.expect_list, items))
        for operand in filter(self.has_temporal_operator, operands):
            message = f"temporal operators within {quote_text(operator)} (only 'sometime' nests)"
            raise operand.create_unsupported_error(message)
        formulas = list(map(self._lifted_task.parse_condition, operands))
        return formulas[0] if operator == "at end" else _create_temporal_literal(operator, *formulas)

    def _iterate_quantifier_instances(self, node: Node) -> Iterator[Node]:
        """Yield the body of the quantifier `node` under each binding of its variables."""
        symbols = self._lifted_task.symbols
        variables, body = map(node.expect_list, node.expect_arguments(2))
        domains = {name: symbols.get_objects_of_type(type_) for name, type_ in symbols.parse_variables(variables, 0)}
        self._count_parts(node, math.prod(map(len, domains.values())))
        for objects in product(*domains.values()):
            yield _bind_node(body, dict(zip(domains, objects, strict=True)))

    def _count_parts(self, node: Node, part_count: int) -> None:
        """Add `part_count` to the goal's subformula count; raise `LimitError` at `node` beyond `TEMPORAL_PARTS`."""
        self._part_count += part_count
        if self._part_count > limits.TEMPORAL_PARTS:
            message = f"this goal expands to more than the limit of {limits.TEMPORAL_PARTS:,} parts"
            raise node.create_error(message, error_type=LimitError)


def _bind_node(node: Node, binding: Mapping[str, str]) -> Node:
    """Return a copy of `node` with `binding` applied to its free variables."""
    if node.head in ("exists", "forall") and len(node) > 1 and isinstance(node[1], Node):
        binding = {name: value for name, value in binding.items() if name not in node[1]}
    return node.create_node(
        *[binding.get(item, item) if isinstance(item, str) else _bind_node(item, binding) for item in node]
    )


def _create_temporal_literal(operator: str, *operands: Formula) -> Literal:
    """Return the positive literal that represents the temporal `operator` applied to `operands`."""
    return Literal((Temporal(operator, tuple(compute_canonical_key(operand, {}) for operand in operands), operands),))


def _iterate_implied_orderings(goal: Formula) -> Iterator[Formula]:
    """Yield the nested `sometime` implied by each `sometime-before` or `sometime-after` conjunct of `goal`.

    If `goal` requires F at some time, `(sometime-after F G)` gives `(sometime (and F (sometime G)))`, and
    `(sometime-before F G)` the reverse order. These are redundant, but without them a relaxed plan would omit G until F
    had held.
    """
    required_sets = [
        {compute_canonical_key(conjunct, {}) for conjunct in split_formula(True, formula)}
        for formula in _iterate_required_formulas(goal)
    ]
    for part in split_formula(True, goal):
        temporal = get_temporal_operator(part, require_positive=True)
        if temporal and temporal.operator in (BEFORE, AFTER):
            trigger = {compute_canonical_key(conjunct, {}) for conjunct in split_formula(True, temporal.operands[0])}
            if any(trigger <= required_set for required_set in required_sets):
                earlier_formula, later_formula = temporal.operands[:: 1 if temporal.operator == AFTER else -1]
                yield _create_temporal_literal(
                    SOMETIME, join_formulas(True, [earlier_formula, _create_temporal_literal(SOMETIME, later_formula)])
                )


def _iterate_required_formulas(formula: Formula) -> Iterator[Formula]:
    """Yield `formula` and, recursively, the operand of each `sometime` among its conjuncts."""
    yield formula
    for part in split_formula(True, formula):
        temporal = get_temporal_operator(part, require_positive=True)
        if temporal and temporal.operator == SOMETIME:
            yield from _iterate_required_formulas(temporal.operands[0])
