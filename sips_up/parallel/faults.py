"""Formatting an unexpected exception in a recognition method as a message for its author."""

from traceback import walk_tb

from sips_up.recognition.observer import Observer


def format_unexpected_error(error: Exception) -> str:
    """Return the type and message of `error`, followed by "(file:line)" if it arose in a user-defined observer.

    The location is that of the innermost traceback frame in a file that holds such an observer's methods.
    """
    frames = list(walk_tb(error.__traceback__))
    observer_files = {
        frame.f_code.co_filename
        for frame, _ in frames
        if isinstance(frame.f_locals.get("self"), Observer)
        and not frame.f_globals.get("__name__", "").startswith("sips_up.")
    }
    locations = [f" ({file}:{line})" for frame, line in frames if (file := frame.f_code.co_filename) in observer_files]
    return f"{type(error).__name__}: {error}{''.join(locations[-1:])}"
