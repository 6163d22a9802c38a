"""Progress on standard error: a bar on a terminal, and periodic log lines otherwise."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

import rich.progress
from rich.console import Console

type ProgressCallback = Callable[[int, int], None]  # takes the completed count and the total

_LOG_INTERVAL_SECONDS = 10  # between progress log lines, when there is no bar
_log = logging.getLogger("sips_up")


@contextmanager
def show_progress_bar(is_visible: bool = True) -> Iterator[ProgressCallback]:
    """Yield a progress callback that draws a bar if `is_visible` and on a terminal, and otherwise logs periodically.

    Log messages appear above the bar.
    """
    console = Console(stderr=True)
    bar = rich.progress.Progress(
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=console,
        auto_refresh=False,  # a drawing thread would add to the CPU time of the running case
        transient=True,
        redirect_stdout=False,
        disable=not (is_visible and console.is_interactive),
    )
    task_id, last_refresh_time = bar.add_task("", total=None), monotonic()

    def update_progress(completed: int, total: int) -> None:
        """Show `completed` of `total` by redrawing the bar or, without one, by logging. Both are rate-limited."""
        nonlocal last_refresh_time
        bar.update(task_id, completed=completed, total=total)
        if monotonic() > last_refresh_time + (_LOG_INTERVAL_SECONDS if bar.disable else 0.25):
            last_refresh_time = monotonic()
            bar.refresh()
            if bar.disable:
                _log.info("%d of %d done", completed, total)

    handlers = [handler for handler in _log.handlers if type(handler) is logging.StreamHandler]
    with bar:
        # While the bar is active, rich replaces sys.stderr with a proxy that writes above it.
        original_streams = [handler.setStream(sys.stderr) for handler in handlers]
        try:
            yield update_progress
        finally:
            for handler, stream in zip(handlers, original_streams, strict=True):
                if stream:
                    handler.setStream(stream)
