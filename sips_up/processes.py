"""Child processes and temporary directories that do not outlive this process."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import process_time
from types import ModuleType

lazy import psutil

# The cleanup script. Nothing is written to its stdin, so the read returns when the parent process exits. It retries,
# because the parent's other children may still be exiting.
_REMOVE_WHEN_ORPHANED = """
import sys
sys.stdin.read()
import shutil, time
for pause in (0.2, 2, 0):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    time.sleep(pause)
"""


class TemporaryDirectory:
    """A private temporary directory, which a child process removes if this process dies before `close`."""

    def __init__(self, parent: Path | None = None, prefix: str = "sips-up-") -> None:
        """Create the directory in `parent`, by default the system's temporary one, and start its cleanup process."""
        self.name = tempfile.mkdtemp(prefix=prefix, dir=parent)
        self._cleanup_process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _REMOVE_WHEN_ORPHANED, self.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # signals to this process group do not reach it
        )

    def __enter__(self) -> str:
        """Return the directory's path."""
        return self.name

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the directory and stop the cleanup process."""
        shutil.rmtree(self.name, ignore_errors=True)
        with self._cleanup_process:
            self._cleanup_process.kill()


def read_process_tree_seconds() -> float:
    """Return the CPU seconds of this process and of the child processes that it has reaped."""
    times = os.times()
    return process_time() + times.children_user + times.children_system


def kill_descendants(pid: int | None = None) -> None:
    """Kill all descendants of the process `pid`, or of this process if it is None.

    Each is killed before its parent, so that the parent reaps it and its CPU time is counted.
    """
    with suppress(psutil.NoSuchProcess):
        root, killed = psutil.Process(pid), set()
        while remaining := [child for child in root.children(recursive=True) if child not in killed]:
            killed.add(remaining[-1])
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                remaining[-1].kill()
                remaining[-1].wait(1)


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Replace `__main__` with a stub in this context, so that spawned processes do not rerun the user's script.

    `multiprocessing` imports the main module in each, which is safe only if the script keeps its work under `if
    __name__ == "__main__"`.
    """
    main_module = sys.modules["__main__"]
    stub_module = ModuleType("__main__")
    vars(stub_module).update(vars(main_module), __file__=None, __spec__=None)
    sys.modules["__main__"] = stub_module
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
