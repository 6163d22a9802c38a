"""Recognising many traces of one task, reusing the observer's state after a common prefix."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from copy import copy
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from sips_up.errors import InputError, MissingExtraError, SipsError
from sips_up.loading.observations.plans import read_sorted_observations
from sips_up.parallel.faults import format_unexpected_error
from sips_up.parallel.warning_capture import capture_warnings
from sips_up.planning.tasks.task import Task
from sips_up.recognition.goal_set_history import MAX_REPORTED_SETS
from sips_up.recognition.observer import Observer
from sips_up.recognition.registry import start
from sips_up.recognition.sips import Sips

Trace = tuple[str, ...]  # lines of an observations file

_MAX_CACHED_PREFIX = 64  # a snapshot is kept after each of this many initial events
_log = logging.getLogger("sips_up")


class TraceResult(NamedTuple):
    """A method's result for a whole trace."""

    posterior: list[float]  # over the goals that `labels` names
    labels: Sequence[str]
    goal_ids: Sequence[int]
    surprises: tuple[float, ...]  # of each event, in nats; empty if the method has no likelihood
    warnings: tuple[tuple[int, str], ...]  # (event index, message)
    extra_fields: dict[str, Any]  # row columns that depend on the settings, such as the probabilities of queries


class TraceFailure(NamedTuple):
    """The error that stopped a trace. `event_index` is None if it did not occur while observing an event."""

    event_index: int | None
    message: str


class _PartialRun(NamedTuple):
    """An observer after a prefix of a trace, with the surprises and warnings so far."""

    observer: Observer
    surprises: tuple[float, ...] = ()
    warnings: tuple[tuple[int, str], ...] = ()


class _Snapshot(NamedTuple):
    """A `_PartialRun` without the observer's caches, which change with the active goals and would accumulate."""

    observer_state: Any
    surprises: tuple[float, ...]
    warnings: tuple[tuple[int, str], ...]


class TraceRecognizer:
    """Gives each trace the same posterior as `recognize`, regardless of earlier traces.

    A trace reuses the work of its common prefix with the previous trace, so pass traces in sorted order.
    """

    def __init__(self, task: Task, method: str, finished: bool, settings: Mapping[str, Any], top_count: int) -> None:
        """Prepare to run `method` on event sequences of `task`. Invalid `settings` raise here.

        With `finished`, each agent stopped after its last event. If the goals are sets too numerous to list, a result
        has up to max(`top_count`, `MAX_REPORTED_SETS`) of them.
        """
        self._task, self._method, self._finished, self._settings = task, method, finished, settings
        with closing(start(task, method, **settings)) as observer:  # invalid settings raise here, once
            self._initial_observer = observer if isinstance(observer, Sips) else None
        self._max_goal_sets = max(top_count, MAX_REPORTED_SETS)
        self._last_result: tuple[Trace, TraceResult | TraceFailure] | None = None
        self._snapshots: list[tuple[str, _Snapshot]] = []  # (event, state after it) for a prefix of the last trace

    def recognize_trace(self, trace: Trace) -> TraceResult | TraceFailure:
        """Return the final goal posterior and the surprises for `trace`, a tuple of observation lines, or its failure.

        The work for a prefix in common with the previous trace is reused where possible.
        """
        if not (self._last_result and self._last_result[0] == trace):
            self._last_result = trace, self._process_trace(trace)
        return self._last_result[1]

    def _process_trace(self, trace: Trace) -> TraceResult | TraceFailure:
        """Observe the events of `trace` after its cached prefix, saving snapshots, and return its result or failure."""
        event_index = None
        try:
            with capture_warnings() as captured_warnings:
                partial_run = self._restore_common_prefix(trace)
                with closing(observer := partial_run.observer):
                    surprises, warnings = list(partial_run.surprises), list(partial_run.warnings)
                    for event_index in range(len(self._snapshots), len(trace)):
                        captured_warnings.clear()
                        surprises += _observe_with_surprise(observer, trace[event_index])
                        warnings += [(event_index, warning) for warning in captured_warnings]
                        if self._initial_observer and event_index < _MAX_CACHED_PREFIX:
                            snapshot = _Snapshot(observer.__getstate__(), tuple(surprises), tuple(warnings))
                            self._snapshots.append((trace[event_index], snapshot))
                    event_index = None
                    return self._build_result(_PartialRun(observer, tuple(surprises), tuple(warnings)))
        except MissingExtraError:
            raise
        except SipsError as error:
            return TraceFailure(event_index, error.cause if isinstance(error, InputError) else str(error))
        except Exception as error:  # an exception in the method on one trace must not stop the others
            _log.debug("%s failed", trace, exc_info=True)
            return TraceFailure(event_index, format_unexpected_error(error))

    def _restore_common_prefix(self, trace: Trace) -> _PartialRun:
        """Return an observer that has seen the longest cached prefix of `trace`, with its surprises and warnings.

        Snapshots beyond that prefix are discarded. Methods other than `Sips` have no snapshots, and get a new observer.
        """
        if self._initial_observer is None:
            observer = start(self._task, self._method, **self._settings)
            if observer.sees_future:
                observer.preview(read_sorted_observations(self._task, trace))
            return _PartialRun(observer)
        pairs = zip(self._snapshots, trace, strict=False)
        del self._snapshots[sum(1 for _ in takewhile(lambda pair: pair[0][0] == pair[1], pairs)) :]
        if not self._snapshots:
            return _PartialRun(copy(self._initial_observer))
        snapshot = self._snapshots[-1][1]
        restored_observer = object.__new__(type(self._initial_observer))
        restored_observer.__setstate__(snapshot.observer_state)
        return _PartialRun(restored_observer, snapshot.surprises, snapshot.warnings)

    def _build_result(self, partial_run: _PartialRun) -> TraceResult:
        """Return the result of `partial_run`, which has observed a whole trace."""
        observer = partial_run.observer
        extra_fields = dict[str, Any](observer.evaluate_queries_if_stopped() if self._finished else observer.queries)
        posterior = observer.finished() if self._finished else observer.posterior
        if not np.isfinite(posterior).all():
            raise SipsError("the method's posterior is not a number")
        if "no_listed_goal" in observer.diagnostics:
            extra_fields["no_listed_goal"] = observer.diagnostics["no_listed_goal"]
        task = observer.task
        goal_fields = posterior.tolist(), task.labels, task.goal_ids
        if task.sets.formulas:
            summary = observer.summarize_goals(self._max_goal_sets * bool(task.sets.spaces), self._finished)
            extra_fields["marginals"] = summary.marginals
            if task.sets.spaces:  # too many goal sets to enumerate, so report only the most probable
                extra_fields["goals"] = goal_names = list(summary.top_goals)
                goal_fields = (
                    list(summary.top_goals.values()),
                    tuple(summary.label_top_goals(task)),
                    tuple(range(len(goal_names))),
                )
        return TraceResult(*goal_fields, *partial_run[1:], extra_fields)


def _observe_with_surprise(observer: Any, line: str) -> list[float]:
    """Pass the observation `line` to `observer`, and return `[-ln P(line | earlier lines)]`.

    Return [] if the observer has no `log_marginal_likelihood`.
    """
    previous_log_likelihood = getattr(observer, "log_marginal_likelihood", None)
    observer.observe(line)
    return [] if previous_log_likelihood is None else [previous_log_likelihood - observer.log_marginal_likelihood]
