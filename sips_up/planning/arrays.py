"""Flat arrays that replace lists of objects, which kernels cannot take.

An object is a record in a structured array. Its lists of integers are concatenated in one shared array, the *index
buffer*, and the record holds each list's start and end.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]
type Records = NDArray[Any]


def create_record_dtype(**fields: str) -> np.dtype[np.void]:
    """Return an aligned structured dtype, where `fields` maps each field name to its NumPy type code."""
    return np.dtype(list(fields.items()), align=True)


SPAN = create_record_dtype(start="i4", end="i4")


class IndexBuffer(list[int]):
    """An index buffer under construction."""

    def append_span(self, items: Iterable[int]) -> tuple[int, int]:
        """Append `items`, and return their start and end indices."""
        start = len(self)
        self.extend(items)
        return start, len(self)
