"""Capturing logged warnings as strings, so that a job can return them from another process."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the `sips_up` logger's warning and error messages, instead of logging them."""
    logger, warnings = logging.getLogger("sips_up"), list[str]()

    def intercept_warning(record: logging.LogRecord) -> bool:
        """Collect the message of `record` if it is a warning or worse, and return whether it should still be logged."""
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return record.levelno < logging.WARNING

    logger.filters.insert(0, intercept_warning)  # first, so that the innermost of nested contexts gets the warning
    try:
        yield warnings
    finally:
        logger.removeFilter(intercept_warning)
