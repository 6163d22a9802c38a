"""Support for deep recursion, which probabilistic programs use in place of loops."""

import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context

from sips_up.errors import LimitError

MAX_FRAMES = 200_000
_STACK_BYTES = 255 * 2**20  # reserved, not committed; the maximum on Windows
# true inside `run_with_recursion_guard`, which must not be nested
is_recursion_guarded = ContextVar("guarded", default=False)
_limits_lock = threading.Lock()  # the recursion limit and the stack size are process-wide


def run_with_recursion_guard[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`. After a `RecursionError`, call it again in a thread with a recursion limit of `MAX_FRAMES`.

    Raise `LimitError` if it exceeds that limit too.
    """
    token = is_recursion_guarded.set(True)
    try:
        with suppress(RecursionError):
            return _run_in_large_frame(function)
        with suppress(RecursionError):
            return _run_on_large_stack(function)
        raise LimitError(f"the model exceeds the recursion limit of {MAX_FRAMES:,} calls; check that it terminates")
    finally:
        is_recursion_guarded.reset(token)


def _run_in_large_frame[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`. This wrapper's `co_stacksize` is enlarged, so that CPython preallocates its frame stack."""
    return function()


# CPython allocates frames in 16 KB chunks, and maps and unmaps one each time a call crosses a chunk boundary, which
# takes a third of the time of deeply nested inference. A frame just over 512 KB gets a 1 MB chunk, and its callees use
# the rest.
_run_in_large_frame.__code__ = _run_in_large_frame.__code__.replace(co_stacksize=2**16)


def _run_on_large_stack[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, run in a thread with a stack of `_STACK_BYTES` and a raised recursion limit."""
    # Raising the limit on the caller's own stack could crash the interpreter.
    with _limits_lock:
        old_recursion_limit = sys.getrecursionlimit()
        old_stack_size = threading.stack_size(_STACK_BYTES)
        try:
            with ThreadPoolExecutor(1) as executor:
                thread_id = executor.submit(threading.get_ident).result()
                sys.setrecursionlimit(max(old_recursion_limit, MAX_FRAMES))
                try:
                    return executor.submit(copy_context().run, function).result()
                except KeyboardInterrupt as interrupt:  # only the main thread receives it
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(thread_id), ctypes.py_object(type(interrupt))
                    )
                    raise
        finally:
            sys.setrecursionlimit(old_recursion_limit)
            threading.stack_size(old_stack_size)
