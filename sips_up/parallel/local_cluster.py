"""The local Dask cluster for `--workers`. Dask starts the workers and restarts any that die.

Dask runs any code that reaches its ports, and every user of a machine can reach the loopback interface. So each
connection must authenticate with a TLS key that is generated for this run.
"""

import gc
import logging
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, override

import dask
import psutil
from distributed import Client, LocalCluster, Nanny, Security, Status, WorkerPlugin
from distributed.utils import silence_logging_cmgr

from sips_up.errors import SipsError
from sips_up.processes import TemporaryDirectory, hide_main_module, kill_descendants

_CONFIG: dict[str, object] = {
    "distributed.scheduler.allowed-failures": 0,  # `run_jobs` retries the jobs of a dead worker one at a time
    "distributed.scheduler.worker-ttl": None,  # a worker busy with a long case is not dead
    # Dask always opens HTTP ports, which have no authentication. With no routes they serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # Dask's profiling and monitoring would be counted in the CPU time of the case being run.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ": dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], 1
    ),
}


@contextmanager
def start_local_cluster(worker_count: int) -> Iterator[Client]:
    """Yield a client of a new cluster of `worker_count` processes. On exit, kill them and delete temporary files."""
    with ExitStack() as stack:
        # `silence_logs` ends before Dask's event loop does, which may still log a killed worker's closed connection.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        temporary_directory = stack.enter_context(TemporaryDirectory())
        stack.enter_context(dask.config.set({**_CONFIG, "temporary-directory": temporary_directory}))
        stack.enter_context(_preserve_environment())
        stack.enter_context(hide_main_module())
        security = Security.temporary()
        with _block_sigint():
            try:
                cluster = LocalCluster(
                    n_workers=worker_count,
                    threads_per_worker=1,
                    memory_limit=0,  # with a limit, Dask would pause a large case for ever
                    host="127.0.0.1",
                    security=security,
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    silence_logs=logging.CRITICAL,
                    worker_class=_LoopbackNanny,
                    plugins=[_WorkerSetup(temporary_directory)],
                )
            except RuntimeError as error:
                raise SipsError(f"the workers did not start: {error.__cause__ or error}") from None
            stack.enter_context(cluster)
            stack.callback(cluster.sync, _kill_workers, cluster)
        yield stack.enter_context(Client(cluster, security=security, set_as_default=False))


class _LoopbackNanny(Nanny):
    """Keeps a worker's HTTP port on the loopback interface, without turning its dashboard on."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Create Dask's supervisor of one worker, with `dashboard_address` forced to a free port of 127.0.0.1."""
        super().__init__(*arguments, **{**options, "dashboard_address": "127.0.0.1:0"})


class _WorkerSetup(WorkerPlugin):
    """A plugin that gives each worker the run's temporary directory and the parent's garbage collection threshold."""

    def __init__(self, temporary_directory: str) -> None:
        """Store the run's `temporary_directory` and this process's garbage collection threshold, for the workers."""
        self._temporary_directory, self._gc_threshold = temporary_directory, gc.get_threshold()

    @override
    def setup(self, worker: object) -> None:
        """Apply the stored temporary directory and garbage collection threshold to the process of the Dask `worker`."""
        tempfile.tempdir = os.environ["TMPDIR"] = self._temporary_directory
        gc.set_threshold(*self._gc_threshold)  # so that CPU times match those of a run without workers


async def _kill_workers(cluster: LocalCluster) -> None:
    """Kill the running workers of `cluster` and their descendants.

    Dask's own shutdown waits seconds for a running case, and leaves its planner running. This coroutine runs in Dask's
    event loop, so that no worker changes status meanwhile. A worker that is still starting is left for Dask to stop,
    because some versions wait indefinitely for one that dies.
    """
    for nanny in cluster.workers.values():
        if nanny.process and nanny.process.status == Status.running and (pid := nanny.pid):
            nanny.close_gracefully()  # stops the nanny from restarting the worker
            kill_descendants(pid)
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()


@contextmanager
def _preserve_environment() -> Iterator[None]:
    """Restore `os.environ` on exit, because Dask modifies it to set the workers' environment variables."""
    saved_environment = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - saved_environment.keys():
            del os.environ[name]
        os.environ.update(saved_environment)


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT within the context. Threads and processes started in it inherit the mask, and never get Ctrl-C."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
