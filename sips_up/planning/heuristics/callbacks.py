"""Heuristics written in Python, which the compiled search calls back for a batch of states."""

import weakref
from collections.abc import Sequence
from numbers import Real

import numpy as np

from sips_up.compilation.intrinsics import get_callback_address, wrap_callback
from sips_up.errors import InputError
from sips_up.planning.heuristics.evaluator import EstimateCache, Heuristic, callback_failure
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.compiled_task import compute_cost_unit
from sips_up.planning.world.state import States, get_fluent_values, unpack

_MAX_ESTIMATE = 1e30  # a finite estimate must stay finite in float32


class NumericState(frozenset[int]):
    """The basic facts that hold, with the value of each of the task's fluents in `numbers`."""

    numbers: tuple[float, ...]

    def __eq__(self, other: object) -> bool:
        """Compare `numbers` too, so that a heuristic that caches by state distinguishes numeric states."""
        return frozenset.__eq__(self, other) is True and (
            not isinstance(other, NumericState) or self.numbers == other.numbers
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = frozenset.__hash__


class HeuristicCaller:
    """The callback through which kernels evaluate Python `heuristics` on a registry's `states`."""

    def __init__(self, task: Task, heuristics: Sequence[Heuristic], states: States, estimates: EstimateCache) -> None:
        """Prepare to call `heuristics` on a registry's `states`, using the batch and result arrays of `estimates`."""
        self._task, self._heuristics, self._states = task, heuristics, states
        self._estimates, self._cost_unit = estimates, compute_cost_unit(task.actions)

    def attach_callback(self) -> EstimateCache:
        """Return a copy of the estimate cache whose configs hold the address of this callback."""
        callback = wrap_callback(self._evaluate_batch)
        heuristic_configs = self._estimates.configs.copy()
        # Kernels hold only the callback's address, so it must live as long as the array they read.
        weakref.finalize(heuristic_configs, lambda _: None, callback)
        heuristic_configs["callback"] = get_callback_address(callback)
        return self._estimates._replace(configs=heuristic_configs)

    def _evaluate_batch(self, estimator: int, batch_size: int) -> int:
        """Evaluate a Python heuristic on the nodes `estimates.batch[:batch_size]`, into `estimates.totals[0]`.

        `estimator` is `heuristic index * goal count + goal index`. Return 1 on success. On an exception, store it in
        `callback_failure.error` and return 0, since it cannot propagate through the calling kernel.
        """
        try:
            heuristic_index, goal = divmod(estimator, len(self._task.goals))
            for lane, node in enumerate(self._estimates.batch[:batch_size].tolist()):
                self._estimates.totals[0, lane] = self._call_heuristic(self._heuristics[heuristic_index], node, goal)
        except BaseException as error:  # ctypes would print and discard it, even KeyboardInterrupt
            callback_failure.error = error
            return 0
        return 1

    def _call_heuristic(self, heuristic: Heuristic, node: int, goal: int) -> float:
        """Return `heuristic`'s estimate from registry `node` to `task.goals[goal]`, in units of the median action cost.

        A finite value is capped at `_MAX_ESTIMATE`. An exception, or a result that is not >= 0, raises `InputError`.
        """
        assert callable(heuristic)
        task, name = self._task, getattr(heuristic, "__name__", type(heuristic).__name__)
        facts = unpack(task, self._states[node])
        if task.fluents:
            facts = NumericState(facts)
            facts.numbers = tuple(get_fluent_values(task, self._states[node]).tolist())
        try:
            value = heuristic(task, facts, task.goals[goal])
        except Exception as error:
            message = f"the heuristic {name} raised {type(error).__name__}: {error}"
            raise InputError(message) from error
        if not (isinstance(value, Real | np.bool_) and value >= 0):
            raise InputError(
                f"the heuristic {name} returned {value!r}; it must return a cost of at least 0, or inf for a dead end"
            )
        return np.inf if value == np.inf else float(min(value, _MAX_ESTIMATE * self._cost_unit)) / self._cost_unit
