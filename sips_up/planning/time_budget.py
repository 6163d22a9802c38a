"""Deadlines that enforce a limit on the wall-clock time of each observation."""

import time

from sips_up.errors import check_range

_MIN_RESERVE_FRACTION = 0.2  # of the limit, for the work that cannot be interrupted


def is_deadline_passed(deadline: int) -> bool:
    """Return whether `time.perf_counter_ns()` has passed `deadline`. A deadline of 0 means none."""
    return 0 < deadline < time.perf_counter_ns()


class TimeBudget:
    """Divides a limit of `seconds` per step between searches and a reserve, which adapts to recent steps.

    The reserve is for the remaining work. That is more informative about the goal, so it runs until a later *cutoff*.
    """

    def __init__(self, seconds: float) -> None:
        """Set a wall-clock limit of `seconds` per observation, initially reserving half for work after search."""
        check_range("time_limit", seconds, 1e-6, 1e6)
        self._limit_ns = seconds * 1e9
        self._reserve_ns = 0.5 * self._limit_ns
        self._deadline = 0

    def begin_step(self, state_count: int) -> tuple[int, int]:
        """Start timing an observation. Return the deadlines for searches and for all interruptible work.

        Both are `time.perf_counter_ns` values. The time for searches is divided by `state_count`, the number of states
        that the agent may be in.
        """
        now = time.perf_counter_ns()
        self._deadline = now + int(self._limit_ns - self._reserve_ns)
        return now + int((self._limit_ns - self._reserve_ns) / state_count), now + int(
            (1 - _MIN_RESERVE_FRACTION) * self._limit_ns
        )

    def end_step(self) -> bool:
        """Return whether this observation overran the time for searches, and adapt the time reserved for other work."""
        overrun = time.perf_counter_ns() - self._deadline
        target_reserve = max(2 * overrun, 0.95 * self._reserve_ns, _MIN_RESERVE_FRACTION * self._limit_ns)
        self._reserve_ns = min(target_reserve, self._limit_ns)
        return overrun > 0
