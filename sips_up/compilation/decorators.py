"""Decorators that compile functions with numba.

- `compile_kernel` makes a *kernel*: callable from Python or another kernel. It may allocate, and is cached on disk.
- `compile_routine` makes a *routine*: callable only from compiled code. It cannot allocate or return a new view of an
  array, and so needs no reference counting.
- `compile_inline` makes a routine that is inlined into its callers.
- `compile_allocating` makes a function that may allocate, but is callable only from compiled code.

With `NUMBA_DISABLE_JIT=1` they all run as plain Python.

numba's private names are used for these reasons:

    _nrt=False                              routines skip reference counting, which gives most of the speed
    JITCodeLibrary._optimize_final_module   only kernels are optimised, with private routines
    serialize_using_object_code             cached kernels are small, and load quickly
    get_call_template                       one version of a routine serves all integer types
    no_cpython_wrapper, no_cfunc_wrapper    no unused entry points are compiled
    FunctionCache._load_overload            cached kernels load without the compiler
    FunctionCache._cache_file               editing a module recompiles the kernels that import it

Kernels are cached beside the source, or in the user's cache directory if that is read-only, or in `NUMBA_CACHE_DIR`.
Each must return or call `check_signals` within a fraction of a second, so that Ctrl-C can interrupt it.
"""

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher

from sips_up.compilation.cache import KernelCache, NoCache
from sips_up.compilation.codegen import KernelCompiler, RoutineCompiler

_njit: Any = numba.njit  # its stubs reject the private options
_config: Any = numba.config
_COMMON_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INTERNAL_OPTIONS = {**_COMMON_OPTIONS, "_nrt": False, "no_cpython_wrapper": True}


def _emulate_compiled[F: Callable[..., Any]](function: F) -> F:
    """Wrap `function` to act as if compiled: overflow and division by zero are silent, and scalars are built-ins."""

    def convert_numpy_scalars(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(convert_numpy_scalars, value))
        return value.item() if isinstance(value, np.generic) else value

    @wraps(function)
    def call_function(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return convert_numpy_scalars(function(*arguments))

    return cast(F, call_function)


def compile_kernel[F: Callable[..., Any]](function: F) -> F:
    """Return `function` as a kernel: compiled on its first call, cached on disk, and callable from Python."""
    if _config.DISABLE_JIT:
        return _emulate_compiled(function)
    dispatcher = _njit(pipeline_class=KernelCompiler, _nrt=True, **_COMMON_OPTIONS)(function)
    try:
        dispatcher._cache = KernelCache(function)
    except RuntimeError:  # no cache directory is writable
        dispatcher._cache = NoCache()
    dispatcher.__class__ = _KernelDispatcher
    return cast(F, dispatcher)


class _KernelDispatcher(CPUDispatcher):
    """The numba dispatcher of a kernel, which other kernels can call."""

    @cached_property
    def _numba_type_(self) -> Any:
        """The type of an uncached copy, for calls from other kernels: a cached kernel has no IR to link."""
        untyped_self: Any = self
        untyped_self._copy = compile_allocating(untyped_self.py_func)  # keeps the copy alive
        return untyped_self._copy._numba_type_


def _widen_integer_type(numba_type: Any) -> Any:
    """Return int64 if `numba_type` is an integer type, and otherwise its non-literal form."""
    numba_type = types.unliteral(numba_type)
    return types.int64 if isinstance(numba_type, types.Integer) else numba_type


def _compile_internal[F: Callable[..., Any]](function: F, **options: bool) -> F:
    """Return `function` compiled for calls from compiled code only. `options` override the numba defaults."""
    if _config.DISABLE_JIT:
        return function
    dispatcher = _njit(pipeline_class=RoutineCompiler, **_INTERNAL_OPTIONS | options)(function)
    # Otherwise numba compiles a separate version for each literal argument and each integer width.
    get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: get_call_template(tuple(map(_widen_integer_type, args)), kws)
    return cast(F, dispatcher)


def compile_routine[F: Callable[..., Any]](function: F) -> F:
    """Return `function` as a routine: callable only from compiled code, and unable to allocate."""
    return _compile_internal(function)


def compile_inline[F: Callable[..., Any]](function: F) -> F:
    """Return `function` compiled as by `compile_routine`, and inlined into its compiled callers."""
    return _compile_internal(function, forceinline=True)


def compile_allocating[F: Callable[..., Any]](function: F) -> F:
    """Return `function` compiled with allocation enabled, for calls from compiled code only.

    Pass it a `StructPointer` in preference to a large tuple, whose arrays would each be reference-counted.
    """
    return _compile_internal(function, _nrt=True)


def create_entry_point[F: Callable[..., Any]](function: F) -> F:
    """Return a version of `function` that Python can call, if only compiled code could. It is compiled on first use."""
    return compile_kernel(get_python_function(function))


def get_python_function[F: Callable[..., Any]](function: F) -> F:
    """Return the uncompiled Python function behind the numba `function`, or `function` itself if it is not compiled."""
    return cast(F, getattr(function, "py_func", function))
