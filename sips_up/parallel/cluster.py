"""Running jobs on Dask workers: local processes, or those of a remote scheduler.

A job carries the text of its files, so workers need no file access. Only a few jobs are submitted at a time, so memory
does not grow with the suite, and each result is returned as soon as it is computed.
"""

import json
import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from statistics import fmean
from time import monotonic
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker, Status, get_worker
from distributed.comm import CommClosedError

from sips_up.errors import InputError, SipsError, require_extra
lazy from sips_up.parallel.local_cluster import start_local_cluster

_BATCHES_PER_WORKER = 2  # one running, and one waiting so that the worker never idles
_BATCH_SECONDS, _MAX_BATCH_SIZE = 0.5, 16  # a Dask task costs about 15 ms, so quick jobs share one
_TOPIC = "sips-up"
_CONNECT_TIMEOUT_SECONDS = 10
_CONNECTION_LOST_MESSAGE = "lost the connection to the Dask scheduler"

type BatchResults = dict[str, str | None]  # by job key: [seconds, result] as JSON, or None if the worker died
_job_lock = threading.Lock()


def connect_client(worker_count: int, scheduler: str | None) -> AbstractContextManager[Client]:
    """Return a context manager for a Dask client of the scheduler at the address `scheduler`.

    If `scheduler` is None, it starts a local cluster of `worker_count` processes, and stops it on exit.
    """
    return _connect_remote_client(scheduler) if scheduler else _start_local_client(worker_count)


def run_jobs[J](client: Client, function: Callable[[J], Any], jobs: Iterable[J]) -> Generator[tuple[J, Any]]:
    """Run `function` on each of `jobs` through the Dask `client`, and yield (job, result) as each finishes.

    If a worker dies, its job is retried alone. The result is None if the retry's worker dies too. `function` must
    return a JSON-serialisable value other than None.
    """
    interrupted_jobs = []
    for job, result in _iterate_job_results(client, function, iter(jobs)):
        if result is None:
            interrupted_jobs.append(job)
        else:
            yield job, result
    # Dask fails every job that a dead worker held. Retry each alone, to find the one that caused the crash.
    for retried_job in interrupted_jobs:
        yield from _iterate_job_results(client, function, iter([retried_job]))


def _iterate_job_results[J](client: Client, function: Callable[[J], Any], jobs: Iterator[J]) -> Iterator[tuple[J, Any]]:
    """Submit `jobs` in batches, and yield each with the result of `function`, or with None if its worker died."""
    executor = client.get_executor(pure=False)
    # A job's result arrives twice, as an event and with its batch's future. The first to arrive is used.
    messages: SimpleQueue[Future[BatchResults] | BatchResults] = SimpleQueue()
    client.subscribe_topic(_TOPIC, lambda event: messages.put(event[1]["answers"]))
    pending_jobs: dict[str, J] = {}
    keys_by_future: dict[Future[BatchResults], list[str]] = {}
    job_seconds: deque[float] = deque([_BATCH_SECONDS], maxlen=20)  # durations of the latest jobs
    max_batches, next_poll_time, has_recent_message = 0, 0.0, False
    while True:
        if client.status != "running":
            raise SipsError(_CONNECTION_LOST_MESSAGE)
        if client.cluster and all(
            nanny.status in (Status.closed, Status.failed) for nanny in client.cluster.workers.values()
        ):
            raise SipsError("the workers died, and could not be restarted")
        if monotonic() >= next_poll_time:  # the number of workers can change
            max_batches = _BATCHES_PER_WORKER * max(len(client.nthreads()), 1)
            next_poll_time = monotonic() + (2 if has_recent_message else 0.3)
        # Size a batch to take _BATCH_SECONDS, at the mean duration of the latest jobs.
        batch_size = min(math.ceil(_BATCH_SECONDS / max(fmean(job_seconds), 1e-3)), _MAX_BATCH_SIZE)
        while len(keys_by_future) < max_batches and (batch := {uuid4().hex: job for job in islice(jobs, batch_size)}):
            # Wrapping the jobs in `partial` stops Dask from searching them for task keys.
            future = executor.submit(partial(_run_batch, function, batch))
            future.add_done_callback(messages.put)
            keys_by_future[future] = list(batch)
            pending_jobs.update(batch)
        if not keys_by_future:
            return
        try:
            message = messages.get(timeout=0.2)
        except Empty:
            has_recent_message = False
            continue
        has_recent_message = True
        if isinstance(message, Future):
            message = dict.fromkeys(keys_by_future.pop(message)) | _get_batch_results(message)
        for key, result_json in message.items():
            if key in pending_jobs:
                result = None
                if result_json:
                    seconds, result = json.loads(result_json)
                    job_seconds.append(seconds)
                yield pending_jobs.pop(key), result


def _get_batch_results(future: Future[BatchResults]) -> BatchResults:
    """Return the results of the batch `future` by job key, or {} if its worker died. Other errors are `SipsError`."""
    try:
        return future.result()
    except KilledWorker:
        return {}
    except SipsError:
        raise
    except CancelledError, OSError:
        raise SipsError(_CONNECTION_LOST_MESSAGE) from None
    except Exception as error:
        message = f"the cluster cannot run cases; is sips-up installed there? {error!r}"
        raise SipsError(message) from None


def _run_batch[J](function: Callable[[J], Any], batch: dict[str, J]) -> BatchResults:
    """Run `function` on each job of `batch`, and return `[seconds, result]` as JSON under the job's key.

    This runs on a Dask worker. Each result is also published as an event, so that it arrives before the batch ends.
    """
    results: BatchResults = {}
    for key, job in batch.items():
        # CPU time is measured for the whole process, so only one of a worker's threads may run a job.
        with _job_lock:
            start_time = monotonic()
            result = function(job)
            results[key] = json.dumps([monotonic() - start_time, result])
        get_worker().log_event(_TOPIC, {"answers": {key: results[key]}})
    return results


@contextmanager
def _connect_remote_client(address: str) -> Iterator[Client]:
    """Yield a client of the scheduler at `address`, and raise a lost connection as `SipsError`."""
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler at {address}: {error}") from None
    with client:
        try:
            if not client.nthreads():
                logging.getLogger("sips_up").warning("waiting for a worker to join %s", address)
            yield client
        except Exception as error:
            if client.status != "running" or isinstance(error, CommClosedError):
                raise SipsError(_CONNECTION_LOST_MESSAGE) from None
            raise


def _start_local_client(worker_count: int) -> AbstractContextManager[Client]:
    """Return a context manager for a client of `worker_count` new local workers, which require `cryptography`."""
    require_extra("dask", ["cryptography"], "local workers need cryptography")
    return start_local_cluster(worker_count)
