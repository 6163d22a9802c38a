"""Low-level operations that numba does not provide, for use in compiled code.

A `Lanes` value is a SIMD vector of `LANES` float32 numbers. LLVM maps it to whatever vector instructions the processor
has; numba's own vectoriser leaves loops this short scalar.

The body of each operation is its NumPy equivalent, which runs under `NUMBA_DISABLE_JIT=1`. Its decorator gives its
numba signature and the function that emits its LLVM IR.
"""

import ctypes
import time
from collections.abc import Callable
from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numpy.typing import NDArray

LANES = 16
Lanes = Any  # float32[LANES]
type LaneRows = NDArray[np.float32]  # [row, lane]

_extending: Any = numba.extending
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_MASK, _INT32, _INT64 = ir.IntType(LANES), ir.IntType(32), ir.IntType(64)
_LANE_BITS = 1 << np.arange(LANES)


class _LanesType(types.Type):
    """The numba type of a `Lanes` value."""

    def __init__(self) -> None:
        super().__init__(name="Lanes")


@_extending.register_model(_LanesType)
class _LanesModel(_extending.models.PrimitiveModel):
    """The data model that represents a `Lanes` value as an LLVM vector."""

    def __init__(self, manager: Any, lanes: Any) -> None:
        """Represent the numba type `lanes` as `_VECTOR` in numba's data model `manager`."""
        super().__init__(manager, lanes, _VECTOR)


_lanes_type: Any = _LanesType()
_int_type, _rows_type = types.int64, types.float32[:, ::1]


def _register_intrinsic(signature: Any, emit: Callable[..., Any]) -> Callable[[Any], Any]:
    """Return a decorator that compiles calls of a function with `signature` to `emit(builder, *arguments)`.

    A `LaneRows` first argument is passed to `emit` as a pointer to its first row.
    """

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit the LLVM IR of one call with the arguments `values`, and return its result."""
        values = list(values)
        if signature.args[0] == _rows_type:
            data = context.make_array(_rows_type)(context, builder, values[0]).data
            values[0] = builder.bitcast(data, _VECTOR.as_pointer())
        result = emit(builder, *values)
        return context.get_dummy_value() if signature.return_type == types.none else result

    def register_function(function: Any) -> Any:
        """Register the typing and the lowering of `function` with numba, and return it unchanged."""
        _extending.type_callable(function)(lambda _: _create_typer(signature))
        _extending.lower_builtin(function, *signature.args)(generate_code)
        return function

    return register_function


def _create_typer(signature: Any) -> Any:
    """Return a numba typer that yields `signature`. numba inspects its parameters, so it cannot take `*args`."""
    typers_by_arity = [lambda a: signature, lambda a, b: signature, lambda a, b, c: signature]
    return typers_by_arity[len(signature.args) - 1]


def allocate_lane_rows(row_count: int) -> LaneRows:
    """Return a zeroed [`row_count`, `LANES`] array, aligned so that no row spans two cache lines."""
    buffer = np.zeros((row_count + 1) * LANES, dtype=np.float32)
    padding = -buffer.ctypes.data % (4 * LANES) // 4
    return buffer[padding : padding + row_count * LANES].reshape(row_count, LANES)


def _emit_load(builder: Any, rows: Any, index: Any) -> Any:
    """Emit a load of the vector `rows[index]`."""
    return builder.load(builder.gep(rows, [index]), align=4)


@_register_intrinsic(_lanes_type(_rows_type, _int_type), _emit_load)
def load_lanes(rows: LaneRows, index: int) -> Lanes:
    """Return a copy of `rows[index]` as a vector."""
    return rows[index].copy()


def _emit_store(builder: Any, rows: Any, index: Any, value: Any) -> None:
    """Emit a store of the vector `value` to `rows[index]`."""
    builder.store(value, builder.gep(rows, [index]), align=4)


@_register_intrinsic(types.none(_rows_type, _int_type, _lanes_type), _emit_store)
def store_lanes(rows: LaneRows, index: int, value: Lanes) -> None:
    """Write the vector `value` to `rows[index]`."""
    rows[index] = value


def _emit_broadcast(builder: Any, value: Any) -> Any:
    """Emit a vector with the scalar `value` in every lane."""
    vector = builder.insert_element(_VECTOR(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, LANES)(None))


@_register_intrinsic(_lanes_type(types.float32), _emit_broadcast)
def broadcast_scalar(value: float) -> Lanes:
    """Return a vector with `value` in every lane."""
    return np.full(LANES, value, np.float32)


@_register_intrinsic(types.float32(_lanes_type, _int_type), ir.IRBuilder.extract_element)
def extract_lane(value: Lanes, lane: int) -> float:
    """Return element `lane` of the vector `value`."""
    return value[lane]


@_register_intrinsic(_lanes_type(_lanes_type, _lanes_type), ir.IRBuilder.fadd)
def add_lanes(left: Lanes, right: Lanes) -> Lanes:
    """Return the elementwise sum of `left` and `right`."""
    return left + right


@_register_intrinsic(_lanes_type(_lanes_type, _lanes_type), ir.IRBuilder.fmul)
def multiply_lanes(left: Lanes, right: Lanes) -> Lanes:
    """Return the elementwise product of `left` and `right`."""
    return left * right


def _emit_divide_ceil(builder: Any, left: Any, right: Any) -> Any:
    """Emit the elementwise `ceil(left / right)`."""
    name, function_type = f"llvm.ceil.v{LANES}f32", ir.FunctionType(_VECTOR, [_VECTOR])
    ceil = builder.module.globals.get(name) or ir.Function(builder.module, function_type, name)
    return builder.call(ceil, [builder.fdiv(left, right)])


@_register_intrinsic(_lanes_type(_lanes_type, _lanes_type), _emit_divide_ceil)
def divide_ceil(left: Lanes, right: Lanes) -> Lanes:
    """Return the elementwise `ceil(left / right)`."""
    return np.ceil(left / right)


def _emit_compare_less(builder: Any, left: Any, right: Any) -> Any:
    """Emit the elementwise `left < right`, packed into an int64 bit mask."""
    return builder.zext(builder.bitcast(builder.fcmp_ordered("<", left, right), _MASK), _INT64)


@_register_intrinsic(_int_type(_lanes_type, _lanes_type), _emit_compare_less)
def compare_less(left: Lanes, right: Lanes) -> int:
    """Return a bit mask in which bit i is set if `left[i] < right[i]`."""
    return int(_LANE_BITS @ (left < right))


def _emit_select(builder: Any, mask: Any, if_set: Any, if_clear: Any) -> Any:
    """Emit a per-lane choice between `if_set` and `if_clear` by the bits of `mask`."""
    flags = builder.bitcast(builder.trunc(mask, _MASK), ir.VectorType(ir.IntType(1), LANES))
    return builder.select(flags, if_set, if_clear)


@_register_intrinsic(_lanes_type(_int_type, _lanes_type, _lanes_type), _emit_select)
def select_lanes(mask: int, if_set: Lanes, if_clear: Lanes) -> Lanes:
    """Return a vector with `if_set` in the lanes whose bit in `mask` is set, and `if_clear` in the rest."""
    return np.where(_LANE_BITS & mask, if_set, if_clear)


@_register_intrinsic(_int_type(_int_type), lambda builder, bits: builder.cttz(bits, ir.IntType(1)(1)))
def find_lowest_bit(bits: int) -> int:
    """Return the index of the lowest set bit of `bits`, which must not be 0."""
    return (int(bits) & -int(bits)).bit_length() - 1


def _emit_call(builder: Any, address: Any, *arguments: Any) -> Any:
    """Emit a call to the C function at `address`, with int64 `arguments` and an int64 result."""
    pointer_type = ir.FunctionType(_INT64, [_INT64] * len(arguments)).as_pointer()
    return builder.call(builder.inttoptr(address, pointer_type), arguments)


wrap_callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def get_callback_address(callback: Any) -> int:
    """Return the address of the ctypes function `callback`.

    Pass it to kernels as data: an address compiled into a cached kernel would be stale in the next process.
    """
    return ctypes.cast(callback, ctypes.c_void_p).value or 0


@_register_intrinsic(_int_type(_int_type, _int_type, _int_type), _emit_call)
def invoke_callback(address: int, first: int, second: int) -> int:
    """Return `callback(first, second)`, where `callback` is the result of `wrap_callback` at `address`."""
    return wrap_callback(int(address))(int(first), int(second))


_clock_callback = ctypes.CFUNCTYPE(ctypes.c_int64)(time.perf_counter_ns)
CLOCK_ADDRESS = get_callback_address(_clock_callback)


@_register_intrinsic(_int_type(_int_type), _emit_call)
def read_clock(address: int) -> int:
    """Return `time.perf_counter_ns()`. `address` must be `CLOCK_ADDRESS`."""
    return time.perf_counter_ns()


def check_signals() -> None:
    """Run Python's handlers for pending signals, so that Ctrl-C interrupts a long kernel."""


_extending.type_callable(check_signals)(lambda _: lambda: types.none)


@_extending.lower_builtin(check_signals)
def _emit_check_signals(context: Any, builder: Any, *_: Any) -> Any:
    """Emit, with `builder`, a call to `PyErr_CheckSignals` under the GIL that propagates any exception."""
    python_api, function_type = context.get_python_api(builder), ir.FunctionType(_INT32, [])
    check_function = cgutils.get_or_insert_function(builder.module, function_type, "PyErr_CheckSignals")
    gil_state = python_api.gil_ensure()
    has_error = builder.icmp_signed("!=", builder.call(check_function, []), _INT32(0))
    python_api.gil_release(gil_state)
    with builder.if_then(has_error, likely=False):
        context.call_conv.return_exc(builder)
    return context.get_dummy_value()
