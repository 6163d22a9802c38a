"""The clock that times every method: CPU time, or wall-clock time on Windows.

On Windows, CPU time has a resolution of 16 ms, longer than most steps, and excludes child processes.
"""

import sys
from functools import cache
from time import perf_counter
from typing import override

import numpy as np
from numba import typeof
from numba.core import entrypoints, event

from sips_up.processes import read_process_tree_seconds

COUNTS_CPU = sys.platform != "win32"


def read_cpu_seconds() -> float:
    """Return the CPU seconds of this process and its reaped children, or wall-clock seconds on Windows."""
    return read_process_tree_seconds() if COUNTS_CPU else perf_counter()


@cache
def prepare_numba() -> None:
    """Run the imports that numba defers to a kernel's first call, which `kernel_load_timer` cannot measure."""
    entrypoints.init_all()
    typeof(np.empty(0))


class _KernelLoadTimer(event.Listener):
    """A listener that accumulates, in `seconds`, the CPU time that numba spends loading or compiling kernels."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0  # the compiler's lock is re-entrant
        self._start_time = 0.0

    @override
    def on_start(self, event: event.Event) -> None:
        """Start timing when numba acquires its compiler lock, unless it already holds it."""
        if not self._depth:
            self._start_time = read_cpu_seconds()
        self._depth += 1

    @override
    def on_end(self, event: event.Event) -> None:
        """Add the elapsed time to `seconds` when numba releases its outermost hold of the compiler lock."""
        self._depth -= 1
        if not self._depth:
            self.seconds += read_cpu_seconds() - self._start_time


kernel_load_timer = _KernelLoadTimer()
event.register("numba:compiler_lock", kernel_load_timer)
