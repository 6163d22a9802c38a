"""Running a function on many jobs: in this process, on local workers, or on a Dask cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

lazy from threadpoolctl import threadpool_limits

from sips_up.errors import InputError, require_extra

type JobRunner = Callable[[Callable[[Any], Any], Iterable[Any]], Generator[tuple[Any, Any]]]


@contextmanager
def open_worker_pool(worker_count: int = 1, scheduler: str | None = None) -> Iterator[JobRunner]:
    """Yield `run(function, jobs)`, which generates `(job, function(job))` pairs in order of completion.

    Jobs run on the cluster at `scheduler`, on `worker_count` local workers, or in this process if that is 1. A result
    must be JSON-serialisable, and is None if the job's worker died twice. `jobs` is consumed lazily, and workers start
    on the first call of `run`.
    """
    if worker_count < 1 or (scheduler and worker_count > 1):
        message = "give either a number of workers, at least 1, or a scheduler"
        raise InputError(f"{message}, got workers={worker_count} and scheduler={scheduler!r}")
    if worker_count == 1 and not scheduler:
        yield _run_in_process
        return
    require_extra("dask", ["distributed"], "several workers need Dask")
    # Not a lazy import, which `help` would resolve even where Dask is missing.
    from sips_up.parallel.cluster import connect_client, run_jobs  # noqa: PLC0415

    with ExitStack() as stack:
        client = None

        def run_on_cluster(function: Callable[[Any], Any], jobs: Iterable[Any]) -> Generator[tuple[Any, Any]]:
            """Return a generator of `(job, function(job))` for `jobs` on Dask. The first call creates the client."""
            nonlocal client
            if client is None:
                client = stack.enter_context(connect_client(worker_count, scheduler))
            return run_jobs(client, function, jobs)

        yield run_on_cluster


def _run_in_process(function: Callable[[Any], Any], jobs: Iterable[Any]) -> Generator[tuple[Any, Any]]:
    """Yield `(job, function(job))` for each of `jobs`, computed in this process."""
    with threadpool_limits(1):  # one thread, as on a worker, so that sums round the same way
        for job in jobs:
            yield job, function(job)
