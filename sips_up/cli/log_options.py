"""The command-line options for reading an event log."""

import sys
from collections.abc import Callable
from typing import Any

import click

from sips_up.errors import InputError
from sips_up.loading.sources import DECODE_ERROR_HANDLER, ENCODING
from sips_up.loading.tables.event_logs import EventLog
from sips_up.loading.tables.log_columns import Columns
from sips_up.planning.tasks.task import Task

_COLUMN_HELP = {
    "case": "The column that names the case, by heading or number. Repeat it to join several.",
    "action": "The column of the actions, or of their names.",
    "argument": "A column of arguments. Repeat it, in their order.",
    "time": "A column to sort each case by. May be repeated; none keeps the order of the rows.",
}


def add_log_options[F: Callable[..., Any]](command: F) -> F:
    """Return `command` with the column and date options that `pop_log_columns` reads."""
    command = click.option("--day-first/--month-first", default=None, help="How to read a date such as 01/02/2024.")(
        command
    )
    for name, help_text in reversed(_COLUMN_HELP.items()):
        option = click.option(f"--{name}-column", multiple=name != "action", metavar="HEADING", help=help_text)
        command = option(command)
    return command


def pop_log_columns(options: dict[str, Any]) -> Columns:
    """Remove the column and date options from `options` in place, and return them as `Columns`."""
    case, action, arguments, time = (options.pop(f"{name}_column") for name in _COLUMN_HELP)
    return Columns(case, action, arguments, time, options.pop("day_first"))


def load_event_log(task: Task, log_path: str, columns: Columns) -> EventLog:
    """Return the event log at `log_path`, or from standard input if that is `-`."""
    if log_path != "-":
        return EventLog(task, log_path, columns)
    if sys.stdin is None:
        raise InputError("standard input is closed")
    return EventLog(task, click.open_file("-", encoding=ENCODING, errors=DECODE_ERROR_HANDLER), columns)
