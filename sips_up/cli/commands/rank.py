"""`sips-up rank`: the most probable goals of each case in an event log."""

import csv
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import IO, Any

import click

from sips_up.cli.log_options import add_log_options, load_event_log, pop_log_columns
from sips_up.cli.options import METHODS_HELP, add_method_options, build_method_settings
from sips_up.cli.outputs import OutputFile, wrap_write_errors
from sips_up.cli.progress import show_progress_bar
from sips_up.errors import InputError, SipsError
from sips_up.evaluation.spreadsheets import sanitize_csv_cell
from sips_up.loading import load_task
from sips_up.ranking.event_logs import JSON_ONLY_KEYS, Row, rank
from sips_up.recognition.result import format_json_line

_RANKING_PATTERN = rb'case,events,goal_1,|\{"case": [^\n]*"goal_1"'
_MAX_LOGGED_ERRORS = 5  # the errors of further cases appear only in their rows
_log = logging.getLogger("sips_up")


@click.command()
@click.argument("domain")
@click.argument("problem")
@click.argument("goals")
@click.argument("log")
@add_log_options
@click.option("--method", default="sips", metavar="NAME", help=f"{METHODS_HELP}.")
@add_method_options
@click.option("--explain", is_flag=True, help="Also give the probability that the case's goal is not listed.")
@click.option("--top", default=3, type=click.IntRange(min=1), metavar="N", help="Goals per case (default 3).")
@click.option("--json", "as_json", is_flag=True, help="Write JSON lines, with whole posteriors.")
@click.option(
    "--out",
    type=OutputFile(_RANKING_PATTERN),
    help="Write here, not to standard output; a name ending in .jsonl implies --json.",
)
@click.option("--workers", default=1, type=click.IntRange(min=1), metavar="N", help="Local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def command(
    domain: str,
    problem: str,
    goals: str,
    log: str,
    method: str,
    finished: bool,
    top: int,
    as_json: bool,
    out: Path | None,
    workers: int,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Rank the goals of each case in an event log, and report the case's surprise.

    LOG is a CSV file, or - for standard input, with a row for each event: a case, an action (whole, or a name with its
    arguments in other columns) and optionally a time. Surprise is the mean over a case's events of -ln P(event |
    earlier events). A case that fails gets a row with the error.
    """
    if out and out.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError("a ranking is CSV, which spreadsheets open; end its name in .csv", str(out))
    columns = pop_log_columns(options)
    settings = build_method_settings([method], **options)
    task = load_task(domain, problem, goals)
    cases = load_event_log(task, log, columns)
    as_json = as_json or bool(out and out.suffix.lower() in (".jsonl", ".json", ".ndjson"))
    settings |= {"top": top, "workers": workers, "scheduler": scheduler}
    counts: Counter[str] = Counter()
    with ExitStack() as stack:
        # A bar would be drawn over rows that go to the terminal.
        update_progress = stack.enter_context(show_progress_bar(out is not None or not sys.stdout.isatty()))
        rows = rank(task, cases, method, finished, progress=update_progress, **settings)
        counted_rows = _count_warnings_and_errors(stack.enter_context(closing(rows)), counts)
        first_row = next(counted_rows)  # before opening `out`, so that a run that cannot start does not truncate it
        file: IO[str] = sys.stdout
        if out:
            stack.enter_context(wrap_write_errors(out))
            file = stack.enter_context(out.open("w", encoding="utf-8", newline=""))
        try:
            _write_rows(chain([first_row], counted_rows), file, as_json)
        except KeyboardInterrupt, SipsError:
            if out:
                _log.warning("stopped early, so %s holds only the first cases", out)
            raise
    if counts["warning"]:
        _log.warning("%d of %d cases have a warning in their rows", counts["warning"], len(cases))
    if counts["error"] == len(cases):
        raise InputError("every case failed", cases.name)
    if counts["error"]:
        _log.warning("%d of %d cases failed; their rows say why", counts["error"], len(cases))


def _count_warnings_and_errors(rows: Iterable[Row], counts: Counter[str]) -> Iterator[Row]:
    """Yield `rows`, counting those with a "warning" or an "error" in `counts` and logging the first few errors."""
    for row in rows:
        counts.update(name for name in ("warning", "error") if row[name])
        if row["error"] and counts["error"] <= _MAX_LOGGED_ERRORS:
            _log.warning("%s (case %r)", row["error"], row["case"][:60])
        yield row


def _write_rows(rows: Iterable[Row], file: IO[str], as_json: bool) -> None:
    """Write `rows` to `file` as JSON lines if `as_json`, otherwise as CSV with a header, and flush after each."""
    writer = csv.writer(file, lineterminator="\n")
    for index, row in enumerate(rows):
        if as_json:
            file.write(format_json_line(row) + "\n")
        else:
            cells = {name: value for name, value in row.items() if name not in JSON_ONLY_KEYS}
            if not index:
                writer.writerow(map(sanitize_csv_cell, cells))
            writer.writerow(
                f"{value:.6g}" if isinstance(value, float) else sanitize_csv_cell(value) for value in cells.values()
            )
        file.flush()
