"""Passing many long-lived arrays to a kernel as one pointer.

numba type-checks and unboxes every array of every argument at each call, which for a search's arrays takes longer than
a small search. A `StructPointer` builds the native struct once, and kernels receive its address.
"""

from collections.abc import Hashable
from typing import Any

import numba.extending
import numpy as np
from numba import typeof, types
from numba.core import imputils

_extending: Any = numba.extending
_type_cache: dict[Hashable, Any] = {}  # `typeof` is slow on records


class StructPointer[T]:
    """A pointer to `value`: an array, a number, another `StructPointer`, or nested tuples of them.

    Python and compiled code both read it as `.value`. The arrays are shared, not copied. A kernel must not return them.
    """

    def __init__(self, value: T) -> None:
        """Lay out `value`, an array, number, pointer or nested tuple of them, as a native struct sharing its arrays."""
        self.value = value
        words: list[int] = []
        self._layout_key = _append_struct_words(value, words)
        self._buffer = np.array(words, np.int64)
        self._address = self._buffer.ctypes.data
        if self._layout_key not in _type_cache:
            _type_cache[self._layout_key] = _StructPointerType(typeof(value))
        self._numba_type_ = _type_cache[self._layout_key]

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy only `value`, since the native struct holds addresses and must be rebuilt."""
        return StructPointer, (self.value,)


def _append_struct_words(value: Any, words: list[int]) -> Hashable:
    """Append numba's native representation of `value` to `words`, and return a key that determines its type.

    Every field takes whole 64-bit words, so there is no padding. An array is numba's `arystruct_t` with no owner, since
    the `StructPointer` keeps it alive.
    """
    if isinstance(value, np.ndarray):
        words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *(_append_struct_words(element, words) for element in value)
    if isinstance(value, StructPointer):
        words.append(value._address)
        return StructPointer, value._layout_key
    if type(value) in (float, np.float64):
        words.append(int(np.float64(value).view(np.int64)))
        return float
    if type(value) in (int, np.int64):
        words.append(value)
        return int
    raise TypeError(f"value must be an array, int, float, tuple or StructPointer, got {type(value).__name__}")


class _StructPointerType(types.Type):
    """The numba type of a `StructPointer`. `value` is the numba type of the struct."""

    def __init__(self, value: Any) -> None:
        """Create the type of a pointer to a struct whose numba type is `value`."""
        self.value = value
        super().__init__(name=f"StructPointer({value})")

    @property
    def mangling_args(self) -> tuple[str, tuple[Any, ...]]:
        """The name and the type arguments from which numba builds symbol names."""
        return "StructPointer", (self.value,)


_extending.register_model(_StructPointerType)(_extending.models.OpaqueModel)


@_extending.unbox(_StructPointerType)
def _unbox_pointer(_: Any, struct_pointer: Any, context: Any) -> Any:
    """Emit code that converts the Python object `struct_pointer` to its native address."""
    address = context.pyapi.object_getattr_string(struct_pointer, "_address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return _extending.NativeValue(pointer)


@_extending.infer_getattr
class _StructPointerAttributes(numba.core.typing.templates.AttributeTemplate):
    """The typing of a `StructPointer`'s attributes in compiled code."""

    key = _StructPointerType

    def resolve_value(self, pointer_type: _StructPointerType) -> Any:
        """Return the numba type of the `.value` attribute of `pointer_type`."""
        return pointer_type.value


@imputils.lower_getattr(_StructPointerType, "value")
def _load_struct_value(context: Any, builder: Any, pointer_type: _StructPointerType, pointer: Any) -> Any:
    """Emit code that loads the struct at `pointer`, which implements `.value`."""
    typed_pointer = builder.bitcast(pointer, context.get_data_type(pointer_type.value).as_pointer())
    return context.unpack_value(builder, pointer_type.value, typed_pointer)
