"""Computing a row for each case of an event log, with its most probable goals and its surprise."""

import pickle
from collections.abc import Callable, Generator
from contextlib import closing
from functools import lru_cache
from itertools import islice
from time import monotonic
from typing import Any

import numpy as np

from sips_up.agents.presets import named_agent
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError, SipsError, check_count, check_flag
from sips_up.evaluation.jobs import get_package_version
from sips_up.loading.sources import read_source
from sips_up.loading.tables.event_logs import EventLog, LoggedCase, LogLike
from sips_up.loading.tables.log_columns import Columns
from sips_up.parallel.warning_capture import capture_warnings
from sips_up.parallel.workers import JobRunner, open_worker_pool
from sips_up.planning.tasks.task import Task
from sips_up.ranking.prefix_sharing import TraceFailure, TraceRecognizer, TraceResult
from sips_up.recognition.plausible import find_plausible_goals
from sips_up.recognition.registry import DEFAULT_METHOD

Row = dict[str, Any]
Job = list[tuple[int, LoggedCase]]  # cases, with their indices in a batch
type ProgressCallback = Callable[[int, int], None]

JSON_ONLY_KEYS = ("marginals", "goals", "plausible", "posterior")  # omitted from CSV output
# A larger batch shares more prefixes, but delays its rows and takes more memory.
_INITIAL_BATCH_SIZE, _BATCH_GROWTH_FACTOR, _BATCH_SECONDS = 32, 20, 300
_MAX_BATCH_VALUES = 2_000_000  # approximate limit on the number of values in the rows of a batch
_CASES_PER_JOB = 16  # on a worker; the messages for a job cost as much as a few steps


def rank(
    task: Task,
    log: LogLike | EventLog,
    method: str = DEFAULT_METHOD,
    finished: bool = False,
    *,
    top: int = 3,
    columns: Columns | dict[str, Any] | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> Generator[Row]:
    """Yield a row for each case of an event log, with its most probable goals and its surprise.

    `log` is a path, an open text file, a `Source` or a data frame. `columns` resolves ambiguous headers and dates, as
    in `{"case": "ticket", "day_first": True}`. Rows are in the order of the cases' first lines. A row has the columns
    of `sips-up rank` for the `top` goals, `plausible` and `posterior`; that of a failed case has an `error`.
    `pandas.DataFrame(rows)` accepts the rows. Goals that are sets add `marginals` and, if there are too many to list,
    the most probable ones as `goals`. `progress` is called with the number of completed cases and their total.
    """
    check_flag("finished", finished)
    check_count("top", top)
    if "agent" in settings:  # workers may have no access to the files
        settings["agent"] = named_agent(settings["agent"])
    if settings.get("believes") is not None:
        settings["believes"] = read_source(settings["believes"])
    cases = log if isinstance(log, EventLog) else EventLog(task, log, columns)
    return _iterate_rows(
        _Ranker(task, method, finished, settings, top, cases.name), cases, workers, scheduler, progress
    )


class _Ranker:
    """A callable that returns a row for each case of a job.

    It is unpickled as a `_RemoteRanker`, so that a worker reuses one ranker and its caches for all jobs.
    """

    def __init__(
        self, task: Task, method: str, finished: bool, settings: Row, top_count: int, source_name: str
    ) -> None:
        """Prepare to run `method` with `settings` on cases of `task`, reporting the `top_count` most probable goals.

        With `finished`, each agent stopped after its last event. `source_name` is the event log's name in error
        messages.
        """
        self._init_arguments = (task, method, finished, settings, top_count, source_name)
        self._pickled = b""
        self._recognizer = TraceRecognizer(task, method, finished, settings, top_count)
        self._top_count = top_count if task.sets.spaces else min(top_count, len(task.goals))
        self._source_name = source_name
        self.max_batch_size = _MAX_BATCH_VALUES // (len(task.goal_names) + 80)
        # Every row has every column, so that the CSV header can be written from the first row.
        with capture_warnings():
            prior_result = self._recognizer.recognize_trace(())
        extra_fields = prior_result.extra_fields if isinstance(prior_result, TraceResult) else {}
        rank_columns = [
            f"{prefix}_{index + 1}" for index in range(self._top_count) for prefix in ("goal", "probability")
        ]
        columns = ["case", "events", *rank_columns, "surprise", "oddest_event", "oddest_line"]
        columns += ["no_listed_goal"] * bool(settings.get("explain"))
        self._empty_row = dict.fromkeys([*columns, *extra_fields, "warning", "error", "plausible", "posterior"])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a `_RemoteRanker` of the constructor arguments, so that a worker builds one ranker for all jobs."""
        self._pickled = self._pickled or pickle.dumps(self._init_arguments)
        return _RemoteRanker, (get_package_version(), self._pickled)

    def __call__(self, job: Job) -> list[Row]:
        """Return the output row of each case in `job`, a list of (index in the batch, case)."""
        return [self._build_row(case) for _, case in job]

    def build_error_row(self, case: LoggedCase, error: InputError) -> Row:
        """Return the row for `case` with `error` in its `error` column and no ranking."""
        return self._empty_row | {"case": case.name, "events": len(case.events), "error": str(error)}

    def _build_row(self, case: LoggedCase) -> Row:
        """Run the recogniser on `case`, and return its row, or an error row if it fails."""
        if case.error:
            return self.build_error_row(case, case.error)
        result = self._recognizer.recognize_trace(case.events)
        if isinstance(result, TraceFailure):
            return self.build_error_row(case, self._make_located_error(case, *result))
        row = self._empty_row | {"case": case.name, "events": len(case.events)} | result.extra_fields
        posterior = np.bincount(result.goal_ids, result.posterior)  # duplicates count as one goal
        for position, goal in enumerate(np.argsort(-posterior, kind="stable")[: self._top_count].tolist(), 1):
            row[f"goal_{position}"] = result.labels[result.goal_ids.index(goal)]
            row[f"probability_{position}"] = float(posterior[goal])
        if result.surprises:
            most_surprising = int(np.argmax(result.surprises))
            row["surprise"] = sum(result.surprises) / len(result.surprises)
            row["oddest_event"], row["oddest_line"] = (case.events[most_surprising], case.lines[most_surprising])
        if result.warnings:
            row["warning"] = str(self._make_located_error(case, *result.warnings[0]))
        plausible = find_plausible_goals(np.array(result.posterior) / posterior.sum(), result.goal_ids)
        return row | {"plausible": plausible, "posterior": list(result.posterior)}

    def _make_located_error(self, case: LoggedCase, event_index: int | None, message: str) -> InputError:
        """Return an error with `message` at the log line of `case.events[event_index]`; None means the first event."""
        return InputError(message, self._source_name, case.lines[event_index or 0])


class _RemoteRanker:
    """A worker's proxy for a pickled `_Ranker`, which checks the package version before unpickling it."""

    def __init__(self, sender_version: str, pickled: bytes) -> None:
        """Store the `pickled` constructor arguments of a `_Ranker`, and the sips-up version that pickled them."""
        self._sender_version, self._pickled = sender_version, pickled

    def __call__(self, job: Job) -> list[Row]:
        """Return the output row of each case in `job`, a list of (index in the batch, case), from a cached `_Ranker`.

        Raise `SipsError` if this worker's version of sips-up differs from the sender's.
        """
        if self._sender_version != get_package_version():
            raise SipsError(f"a worker has sips-up {get_package_version()}, but this is {self._sender_version}")
        return _unpickle_ranker(self._pickled)(job)


@lru_cache(1)
def _unpickle_ranker(pickled: bytes) -> _Ranker:
    """Return the ranker for the `pickled` constructor arguments, cached across jobs.

    The bytes come from `_Ranker.__reduce__` through Dask, which itself pickles everything that it sends.
    """
    with capture_warnings():  # the sender has already logged these warnings
        return _Ranker(*pickle.loads(pickled))


def _iterate_rows(
    ranker: _Ranker, log: EventLog, worker_count: int, scheduler: str | None, progress: ProgressCallback | None
) -> Generator[Row]:
    """Yield the output row that `ranker` gives each case of `log`, in the log's order.

    Cases run in batches, sorted by their events so that common prefixes are computed once. They run in `worker_count`
    local processes, or on the Dask cluster at `scheduler`. `progress` takes the completed and total case counts.
    """
    is_remote = worker_count > 1 or bool(scheduler)
    clock, cases_per_job = (monotonic, _CASES_PER_JOB) if is_remote else (read_cpu_seconds, 1)
    remaining_cases, batch_size, completed_count = iter(log), _INITIAL_BATCH_SIZE * worker_count, 0
    with open_worker_pool(worker_count, scheduler) as run_jobs:
        while batch := list(islice(remaining_cases, batch_size)):
            sorted_cases = sorted(enumerate(batch), key=lambda pair: pair[1].events)
            jobs = [sorted_cases[start : start + cases_per_job] for start in range(0, len(sorted_cases), cases_per_job)]
            rows, start_time = {}, clock()
            with closing(_run_ranking_jobs(run_jobs, ranker, jobs)) as results:
                for index, row in results:
                    rows[index] = row
                    if progress:
                        progress(completed_count + len(rows), len(log))
            completed_count += len(batch)
            time_limited_size = int(len(batch) * _BATCH_SECONDS / max(clock() - start_time, 1e-3))
            batch_size = max(
                min(time_limited_size, _BATCH_GROWTH_FACTOR * batch_size, ranker.max_batch_size),
                _INITIAL_BATCH_SIZE * worker_count,
            )
            yield from map(rows.pop, range(len(batch)))


def _run_ranking_jobs(run_jobs: JobRunner, ranker: _Ranker, jobs: list[Job]) -> Generator[tuple[int, Row]]:
    """Run `ranker` on `jobs` through `run_jobs`, and yield (index in the batch, output row) for each of their cases.

    A case that crashes its worker gets an error row.
    """
    retry_jobs: list[Job] = []
    with closing(run_jobs(ranker, jobs)) as results:
        for job, rows in results:
            if rows is not None:
                yield from zip((index for index, _ in job), rows, strict=True)
            elif len(job) > 1:  # retry each case alone, so that only the one that caused the crash fails
                retry_jobs += [[pair] for pair in job]
            else:
                yield (job[0][0], ranker.build_error_row(job[0][1], InputError("its worker died, twice")))
    if retry_jobs:
        yield from _run_ranking_jobs(run_jobs, ranker, retry_jobs)
