"""A worker process that runs a function under a timeout, which is enforced by killing the process.

On Linux the process is forked, which saves the seconds that importing unified-planning takes. A
fork beside other threads can deadlock, so a threaded parent asks a fork server for it. Forking is
unsafe on macOS and missing on Windows, so there the process is spawned. It runs in a temporary
directory, since Fast Downward writes into the working directory. Neither the process nor the
directory outlives `close`, or this process.
"""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any, NoReturn

import cloudpickle
import psutil
from threadpoolctl import ThreadpoolController

from sips_up.errors import SipsError
from sips_up.processes import TemporaryDirectory, hide_main_module, kill_descendants, read_process_tree_seconds

_WALL_PER_CPU_SECOND = 10  # a call that blocks is killed after this multiple of its timeout in wall-clock time
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 60.0  # range of the interval between checks of the CPU time used


def _choose_start_method() -> str:
    """Return the quickest `multiprocessing` start method that is safe in this process now."""
    if sys.platform != "linux":
        return "spawn"
    # The operating system's count includes native threads, such as OpenMP's. OpenBLAS stops its own before a fork.
    extra_thread_count = psutil.Process().num_threads() - 1
    if extra_thread_count and len(sys._current_frames()) == 1:
        pools = ThreadpoolController().select(internal_api="openblas").info()
        extra_thread_count -= sum(pool["num_threads"] - 1 for pool in pools if pool["threading_layer"] == "pthreads")
    return "forkserver" if extra_thread_count else "fork"


class Worker[T]:
    """Calls `function` in a child process, which starts on the first call and after a timeout.

    `initializer` runs once in each new process, outside the timeout. Both functions may refer to
    classes of the user's script or notebook, which the child never runs again.
    """

    def __init__(self, function: Callable[..., T], initializer: Callable[[], object] | None = None) -> None:
        """Prepare to call `function` in a child process. `initializer`, if given, runs once in each new child."""
        self._function, self._initializer = function, initializer
        self._finalizer: Callable[[], object] | None = None
        self._child_seconds = 0.0  # CPU time that the running child last reported
        self._uncounted_seconds = 0.0  # CPU time of ended children, if the fork server reaped them

    @property
    def cpu_seconds(self) -> float:
        """The CPU time of this worker's children that `read_process_tree_seconds` does not include."""
        return self._uncounted_seconds + self._child_seconds

    def call_function(self, arguments: tuple[Any, ...], timeout: float) -> T | None:
        """Return `function(*arguments)`, or None if it exceeds `timeout` CPU seconds or runs out of memory.

        Raise `SipsError` if the function raises any other exception, or if the child process exits.
        """
        try:
            if self._finalizer is None:
                self._start_child()
            self._connection.send(arguments)
            if not self._wait_for_result(timeout):
                self.close()
                return None
            result, error_message, self._child_seconds = self._connection.recv()
        except EOFError, ConnectionError:
            self.close()
            raise SipsError("its process exited without a result") from None
        except BaseException:  # such as Ctrl-C: the next call must not receive this call's result
            self.close()
            raise
        if error_message:
            raise SipsError(error_message)
        return result

    def close(self) -> None:
        """Kill the child process, if one is running, and remove its directory."""
        if self._finalizer:
            if self._start_method == "forkserver":
                self._uncounted_seconds += self._measure_child_seconds()
            self._finalizer()
            self._connection.close()
        self._finalizer, self._child_seconds = None, 0.0

    def _start_child(self) -> None:
        """Start the child process, and wait until it has run `initializer`."""
        self._start_method, self._pid = _choose_start_method(), None
        context: Any = multiprocessing.get_context(self._start_method)
        functions: Any = self._function, self._initializer
        if self._start_method != "fork":
            functions = cloudpickle.dumps(functions)
        if self._start_method == "forkserver":
            context.set_forkserver_preload([__name__, self._function.__module__])
        self._connection, child_connection = context.Pipe()
        directory = TemporaryDirectory()
        arguments = functions, child_connection, directory.name
        process = context.Process(target=_serve_requests, args=arguments, daemon=True)
        self._finalizer = weakref.finalize(self, _terminate_worker, process, directory)
        # A daemon, such as a Dask worker, may not have children, in case it orphans them. This
        # child exits when its parent does, so the rule is lifted while it starts.
        parent = multiprocessing.current_process()
        was_daemon, parent.daemon = parent.daemon, False
        try:
            with nullcontext() if self._start_method == "fork" else hide_main_module():
                process.start()
        finally:
            parent.daemon = was_daemon
            child_connection.close()
        self._pid = process.pid
        self._child_seconds = self._connection.recv()

    def _measure_child_seconds(self) -> float:
        """Return the CPU time that the child and all its descendants have used so far."""
        seconds = 0.0
        if self._pid is not None:
            with suppress(psutil.NoSuchProcess):
                child = psutil.Process(self._pid)
                for process in [child, *child.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        seconds += sum(process.cpu_times()[:4])  # includes its terminated children
        return max(seconds, self._child_seconds)

    def _wait_for_result(self, timeout: float) -> bool:
        """Return whether the child sends a result before its process tree uses `timeout` CPU seconds."""
        deadline, remaining_seconds = monotonic() + _WALL_PER_CPU_SECOND * timeout, timeout
        while not self._connection.poll(min(max(remaining_seconds, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)):
            call_seconds = self._measure_child_seconds() - self._child_seconds
            remaining_seconds = min(timeout - call_seconds, deadline - monotonic())
            if remaining_seconds <= 0:
                return False
        return True


def _terminate_worker(process: BaseProcess, directory: TemporaryDirectory) -> None:
    """Kill `process` and its descendants if it is alive, and remove `directory`."""
    if process.is_alive():
        kill_descendants(process.pid)
        process.kill()
        process.join()
    directory.close()


def _serve_requests(functions: Any, connection: Connection, directory: str) -> None:
    """Run the child's main loop in `directory`: answer each call on `connection` with (result, error, CPU seconds).

    `functions` is the worker's (`function`, `initializer`), pickled by the parent unless it forked.
    """

    def exit_process(*_: object) -> NoReturn:
        kill_descendants()
        os._exit(0)

    def exit_with_parent(parent: Any) -> None:
        parent.join()
        exit_process()

    gc.freeze()  # after a fork, never collect the parent's objects or run their finalisers
    if sys.platform != "win32":
        os.setsid()  # Ctrl-C reaches only the parent, which then ends this process
    signal.signal(signal.SIGTERM, exit_process)
    threading.Thread(target=exit_with_parent, args=[multiprocessing.parent_process()], daemon=True).start()
    os.chdir(directory)
    tempfile.tempdir = os.environ["TMPDIR"] = directory
    with open(os.devnull, "w") as null_stream, suppress(EOFError, ConnectionError):  # noqa: PTH123
        for descriptor in (1, 2):
            os.dup2(null_stream.fileno(), descriptor)
        sys.stdout = sys.stderr = null_stream
        function, initializer = cloudpickle.loads(functions) if isinstance(functions, bytes) else functions
        if initializer:
            initializer()
        connection.send(read_process_tree_seconds())
        while True:
            arguments, result, error_message = connection.recv(), None, None
            try:
                result = function(*arguments)
            except MemoryError:
                pass
            except Exception as error:
                error_message = " ".join(str(error).split()) or type(error).__name__
            connection.send((result, error_message, read_process_tree_seconds()))
    exit_process()
