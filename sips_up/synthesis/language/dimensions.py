"""Physical dimensions, written as units: `m`, `m/s^2`, `kg*m/s`, or `1` for a pure number."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from sips_up.errors import InputError
from sips_up.synthesis.language.expressions import Expression, parse_expression

type Dimension = frozenset[tuple[str, int]]  # each base unit with its non-zero exponent
DIMENSIONLESS: Dimension = frozenset()


@lru_cache(maxsize=4096)
def combine_dimensions(operation: str, left: Dimension, right: Dimension = DIMENSIONLESS) -> Dimension | None:
    """Return the physical dimension of the result of `operation` on operands of dimensions `left` and `right`.

    `operation` is one of `+ - * /`, or "abs" or "square", which ignore `right`. Return None for a sum or difference of
    unequal dimensions.
    """
    if operation == "abs":
        return left
    if operation in "+-":
        return left if left == right else None
    exponents = Counter(dict(left))
    for base, exponent in left if operation == "square" else right:
        exponents[base] += -exponent if operation == "/" else exponent
    return frozenset(item for item in exponents.items() if item[1])


def compute_dimension(expression: Expression, column_dimensions: Mapping[str, Dimension]) -> Dimension | None:
    """Return the physical dimension of `expression`, or None if it adds or subtracts unequal dimensions.

    Numbers, and names that are not in `column_dimensions`, are dimensionless.
    """
    if not expression.operands:
        return column_dimensions.get(expression.head, DIMENSIONLESS)
    dimensions = [compute_dimension(operand, column_dimensions) for operand in expression.operands]
    valid_dimensions = [dimension for dimension in dimensions if dimension is not None]
    return combine_dimensions(expression.head, *valid_dimensions) if len(valid_dimensions) == len(dimensions) else None


def parse_unit(text: str) -> Dimension:
    """Return the physical dimension of the unit `text`, such as `m/s^2`, as a set of (base unit, exponent).

    Any name is a base unit, so `km` and `m` are unrelated.
    """
    try:
        return _convert_unit_to_dimension(parse_expression(text.replace("²", "^2").replace("³", "^3") or "1"))
    except InputError:
        raise InputError(f"cannot read the unit {text!r}; write it like m, m/s^2 or 1") from None


def _convert_unit_to_dimension(unit: Expression) -> Dimension:
    """Return the dimension of `unit`, which must be a product, quotient or integer power of names and 1."""
    match unit:
        case Expression(str() as base, ()):
            return frozenset({(base, 1)})
        case Expression(1, ()):
            return DIMENSIONLESS
        case Expression("*" | "/" | "square" as operation, operands):
            return combine_dimensions(operation, *map(_convert_unit_to_dimension, operands)) or DIMENSIONLESS
        case Expression("^", (base, power)) if not power.names:
            if (multiplier := float(power.compute_value({}))).is_integer() and multiplier:
                return frozenset(
                    (name, exponent * int(multiplier)) for name, exponent in _convert_unit_to_dimension(base)
                )
    raise InputError("not a unit")
