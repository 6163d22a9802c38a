"""Running clingo. It cannot be interrupted, so a large job runs this file as a child process.

The child imports nothing of sips-up, which keeps its start short.
"""

import os
import sys
import threading
import time

import clingo
lazy import psutil

OVER_LIMIT_STATUS = 3  # the child's exit status


def solve_program(program: str) -> str:
    """Return the shown atoms of the only model of the stratified `program`, separated by spaces."""
    control = clingo.Control(["--warn=none"])
    control.add("base", [], program)
    control.ground([("base", [])])
    with control.solve(yield_=True) as models:
        return str(next(iter(models)))


def _enforce_limits(timeout: float, max_bytes: int) -> None:
    """Exit with `OVER_LIMIT_STATUS` once this process uses `timeout` CPU seconds or `max_bytes` of memory."""
    time.sleep(0.2)  # most jobs end sooner, and so never import psutil
    process = psutil.Process()
    while time.process_time() < timeout and process.memory_info().rss < max_bytes:
        time.sleep(0.02)
    os._exit(OVER_LIMIT_STATUS)


if __name__ == "__main__":
    resource_limits = float(sys.argv[1]), int(sys.argv[2])
    threading.Thread(target=_enforce_limits, args=resource_limits, daemon=True).start()
    try:
        print(solve_program(sys.stdin.read()), flush=True)
    except MemoryError:
        os._exit(OVER_LIMIT_STATUS)
    os._exit(0)
