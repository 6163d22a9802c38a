"""The candidate expressions for a guard: all small ones, and the neighbours of a given one."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, islice, product

import numpy as np

from sips_up.probability.weights import Floats
from sips_up.synthesis.language.dimensions import Dimension, combine_dimensions, compute_dimension
from sips_up.synthesis.language.expressions import Expression

MAX_ENUMERATED_SIZE = 4
MAX_SIZE = 12
MAX_EXPRESSIONS = 6000  # per list of candidates; the simplest are kept
_TWO = Expression(2.0)


class Grammar:
    """A generator of dimensionally consistent expressions over the state columns.

    `base_expressions` has the small ones, deduplicated by their values on the training data `columns`.
    """

    def __init__(self, dimensions: Mapping[str, Dimension], columns: Mapping[str, Floats]) -> None:
        """Enumerate `base_expressions` over `columns`, the training states by name, whose units are `dimensions`."""
        self._dimensions, self._columns = dimensions, columns
        self._random_projection = np.random.default_rng(0).normal(size=len(next(iter(columns.values()))))
        self._random_projection -= self._random_projection.mean()
        self._leaves = [Expression(name) for name in dimensions]
        self._divisors = [leaf for leaf in self._leaves if self._has_constant_sign(leaf)]
        base_units = {frozenset({(base, 1)}) for unit in dimensions.values() for base, _ in unit}
        # A guard's expression must have a column's unit or a base unit, which rules out m^3/s.
        self._allowed_units = {*dimensions.values(), *base_units}
        self._term_units = dict(islice(self._enumerate_expressions(), MAX_EXPRESSIONS))
        self.base_expressions = [term for term, unit in self._term_units.items() if unit in self._allowed_units]

    def find_neighbours(self, expression: Expression) -> list[Expression]:
        """Return the expressions one edit from `expression`: a term or factor added, or a subtree changed.

        Each has at most `MAX_SIZE` nodes, and a column's unit or a base unit. At most `MAX_EXPRESSIONS` are returned.
        """
        unit = compute_dimension(expression, self._dimensions)
        edits = list(self._iterate_edits(expression))
        for term in (term for term, term_unit in self._term_units.items() if term_unit == unit):
            if term.names & expression.names:
                continue
            scaled_terms = [term]
            if term.head not in ("+", "-", "abs"):
                scaled_terms += [Expression("/", (term, _TWO)), Expression("*", (_TWO, term))]
            edits += [Expression(sign, (expression, operand)) for sign in "+-" for operand in scaled_terms]
        valid_edits = (
            edit
            for edit in dict.fromkeys(edits)
            if edit.size <= MAX_SIZE and compute_dimension(edit, self._dimensions) in self._allowed_units
        )
        return list(islice(valid_edits, MAX_EXPRESSIONS))

    def find_column_substitutions(self, expression: Expression) -> list[Expression]:
        """Return `expression` and its variants with one column replaced by another, all of the same dimension."""
        unit, size = compute_dimension(expression, self._dimensions), expression.size
        same_size_edits = (edit for edit in self._iterate_edits(expression) if edit.size == size)
        return [edit for edit in same_size_edits if compute_dimension(edit, self._dimensions) == unit]

    def _iterate_edits(self, expression: Expression) -> Iterator[Expression]:
        """Yield `expression` with one subtree edited, without checking dimensions.

        An edit replaces a column by any column or an operation by an operand, applies `abs`, or multiplies or divides
        by a column.
        """
        head, operands = expression.head, expression.operands
        if not expression.names:
            return
        yield from operands or self._leaves
        if self._has_mixed_signs(expression):
            yield Expression("abs", (expression,))
        yield from (Expression("*", (expression, leaf)) for leaf in self._leaves)
        yield from (Expression("/", (expression, leaf)) for leaf in self._divisors)
        for index, operand in enumerate(operands):
            for edit in self._iterate_edits(operand):
                if head != "/" or index == 0 or self._has_constant_sign(edit):
                    yield Expression(head, (*operands[:index], edit, *operands[index + 1 :]))

    def _has_mixed_signs(self, expression: Expression) -> bool:
        """Return whether `expression` takes both negative and positive values on the training data."""
        values = expression.compute_value(self._columns)
        return bool(values.min() < 0 < values.max())

    def _has_constant_sign(self, expression: Expression) -> bool:
        """Return whether `expression` is always positive or always negative on the training data."""
        values = expression.compute_value(self._columns)
        return bool(np.all(values > 0) or np.all(values < 0))

    def _enumerate_expressions(self) -> Iterator[tuple[Expression, Dimension]]:
        """Yield (expression, physical dimension) up to `MAX_ENUMERATED_SIZE` nodes, then for each `abs(a) + abs(b)`.

        A compound expression is skipped if it equals an earlier one on the training data, up to sign and offset.
        """
        units = {leaf: self._dimensions[leaf.head] for leaf in self._leaves}
        yield from units.items()
        terms_by_size = {1: self._leaves}
        visited_keys = {(unit, self._compute_fingerprint(leaf)) for leaf, unit in units.items()}
        for size in range(2, MAX_ENUMERATED_SIZE + 1):
            terms_by_size[size] = []
            for expression in self._iterate_compositions(terms_by_size, size):
                unit = combine_dimensions(expression.head, *(units[operand] for operand in expression.operands))
                if unit is None or (size > 2 and unit not in self._allowed_units):
                    continue
                if (key := (unit, self._compute_fingerprint(expression))) not in visited_keys:
                    visited_keys.add(key)
                    units[expression] = unit
                    terms_by_size[size].append(expression)
                    yield expression, unit
        # Manhattan distances. Either term alone may score too low for the search to reach the sum by edits.
        absolute_terms = [term for term in terms_by_size[2] if term.head == "abs"]
        for left, right in combinations(absolute_terms, 2):
            if units[left] == units[right]:
                yield Expression("+", (left, right)), units[left]

    def _iterate_compositions(self, terms_by_size: Mapping[int, list[Expression]], size: int) -> Iterator[Expression]:
        """Yield the expressions of `size` nodes that apply one operation to terms in `terms_by_size`."""
        for operand in terms_by_size[size - 1]:
            if not self._has_constant_sign(operand):
                yield Expression("abs", (operand,))
            if size == 2:
                yield Expression("square", (operand,))
        for right_size in range(1, (size + 1) // 2):
            left_size = size - 1 - right_size
            pairs: Iterable[tuple[Expression, Expression]] = (
                combinations(terms_by_size[left_size], 2)
                if left_size == right_size
                else product(terms_by_size[left_size], terms_by_size[right_size])
            )
            for left, right in pairs:
                if left.names & right.names:
                    continue
                yield from (Expression(operation, (left, right)) for operation in "-+*")
                for numerator, denominator in ((left, right), (right, left)):
                    if self._has_constant_sign(denominator):
                        yield Expression("/", (numerator, denominator))

    def _compute_fingerprint(self, expression: Expression) -> str:
        """Return a hash of the values of `expression` on the training data, invariant to their sign and offset.

        Expressions with equal hashes are interchangeable, since a predicate's slope and threshold absorb both.
        """
        values = expression.compute_value(self._columns)
        return f"{abs((values - values[0]) @ self._random_projection):.9e}"
