"""The built-in functions of PDDL.jl's dialect, on integers, indices and matrices.

A vector or an index is a tuple of numbers, and a matrix is a tuple of rows. Array positions are 1-based.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from sips_up.errors import LimitError
from sips_up.loading import limits

TYPES = ("bit-matrix", "bit-vector", "bit-array", "int-matrix", "int-vector", "matrix-index")
TRUTH_VALUES = frozendict({"false": 0.0, "true": 1.0})


def _compute_offset(array: Sequence[Any], position: float) -> int:
    """Return the 0-based index for the 1-based `position` in `array`, or raise `IndexError`."""
    if position != int(position) or not 1 <= position <= len(array):
        raise IndexError(position)
    return int(position) - 1


def _unpack_index(index: Sequence[Any]) -> Sequence[float]:
    """Return the coordinates in `index`, which holds either the numbers themselves or one tuple of them."""
    return index[0] if len(index) == 1 and isinstance(index[0], tuple) else index


def _get_element(array: Any, *index: Any) -> Any:
    """Return the element of the vector or matrix `array` at the 1-based `index`, or raise `IndexError`."""
    for position in _unpack_index(index):
        array = array[_compute_offset(array, position)]
    return array


def _replace_element(array: Any, value: Any, *index: Any) -> Any:
    """Return a copy of the vector or matrix `array` with `value` at the 1-based `index`."""
    position, *inner_positions = _unpack_index(index)
    offset = _compute_offset(array, position)
    return (
        *array[:offset],
        _replace_element(array[offset], value, *inner_positions) if inner_positions else value,
        *array[offset + 1 :],
    )


def _create_matrix(value: float, height: float, width: float) -> Any:
    """Return a matrix of `height` rows and `width` columns filled with `value`."""
    if max(height, 1) * max(width, 1) > limits.GROUND_FACTS:
        raise LimitError(f"a matrix has more than the limit of {limits.GROUND_FACTS:,} cells")
    return ((value,) * int(width),) * int(height)


def _transpose_matrix(matrix: Any) -> Any:
    """Return `matrix` with its rows and columns exchanged."""
    return tuple(zip(*matrix, strict=True))


def _create_vector(*items: float) -> Any:
    """Return `items` as a vector or an index."""
    return items


def _create_matrix_from_columns(*columns: Any) -> Any:
    """Return the matrix whose columns are the vectors `columns`."""
    return _transpose_matrix(columns)


FUNCTIONS: frozendict[str, Callable[..., Any]] = frozendict(
    {
        "get-index": _get_element,
        "set-index": _replace_element,
        "new-bit-matrix": _create_matrix,
        "new-int-matrix": _create_matrix,
        "bit-vec": _create_vector,
        "int-vec": _create_vector,
        "bit-mat": _create_matrix_from_columns,
        "int-mat": _create_matrix_from_columns,
        "transpose": _transpose_matrix,
        "length": lambda vector: float(len(vector)),
        "height": lambda matrix: float(len(matrix)),
        "width": lambda matrix: float(len(matrix[0])),
        "index": _create_vector,
        "get-row": lambda index: index[0],
        "get-col": lambda index: index[1],
        "increase-row": lambda index, by: (index[0] + by, index[1]),
        "decrease-row": lambda index, by: (index[0] - by, index[1]),
        "increase-col": lambda index, by: (index[0], index[1] + by),
        "decrease-col": lambda index, by: (index[0], index[1] - by),
    }
)
_ARITHMETIC_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def apply_function(name: str, values: Sequence[Any]) -> Any:
    """Return the built-in function or arithmetic operator `name` applied to `values`.

    Return None if that is undefined: for a None operand, a division by 0, a bad index, or a wrong type or arity.
    """
    try:
        if name in _ARITHMETIC_OPERATORS:
            return _ARITHMETIC_OPERATORS[name](*map(float, values))
        return None if None in values else FUNCTIONS[name](*values)
    except LimitError:
        raise
    except ArithmeticError, LookupError, TypeError, ValueError:
        return None
