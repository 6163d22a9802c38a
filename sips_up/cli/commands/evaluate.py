"""`sips-up evaluate`: accuracy and cost of methods on directories of cases."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from sips_up.cli.comparison_tables import print_tables
from sips_up.cli.method_parsing import parse_method
from sips_up.cli.options import METHODS_HELP, add_method_options, build_method_settings
from sips_up.cli.outputs import ImageFile, OutputFile, wrap_write_errors
from sips_up.cli.progress import show_progress_bar
from sips_up.errors import InputError, SipsError
from sips_up.evaluation.comparison import GROUPINGS, RESAMPLING_UNITS, Comparison, compare, write_csv
from sips_up.evaluation.export import LATEX_HEADER, MARKDOWN_HEADER
from sips_up.evaluation.measures import DEFAULT_MEASURES
from sips_up.evaluation.suite import MAX_LOGGED_ERRORS, run_suite
from sips_up.recognition.result import Record
lazy from sips_up.plots.comparison import comparison_figure, create_reliability_figure

_MATCH_ANY_FILE = b""  # `run_suite` validates the file's records itself, and never overwrites other content


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["sips"],
    metavar="METHOD",
    help=f"{METHODS_HELP}. Repeat it to compare methods with the first. It may have a label and "
    "settings of its own: 'published agent: sips agent=paper'.",
)
@add_method_options
@click.option(
    "--by",
    type=click.Choice(list(GROUPINGS)),
    default="domain",
    help="Group by PDDL domain (default), by a case's parent directory (folder), or by that directory's name (split).",
)
@click.option(
    "--measure",
    "measures",
    multiple=True,
    metavar="NAME",
    help="A measure to test and export; may be repeated. p, precision, strict or ties_win, with "
    "_q1, _q2, _q3 or _last; or log_loss, accuracy, spread or agreement "
    f"(default {', '.join(DEFAULT_MEASURES)}).",
)
@click.option(
    "--resample",
    type=click.Choice(RESAMPLING_UNITS),
    default=RESAMPLING_UNITS[0],
    help="The independent unit of intervals and tests: all cases with one initial state (default), or each case.",
)
@click.option("--out", type=OutputFile(_MATCH_ANY_FILE), help="One result record per line. A rerun resumes it.")
@click.option("--csv", type=OutputFile(b"group,method,oracle,"), help="Write the tables' figures as CSV.")
@click.option("--plot", type=ImageFile(), help="Draw the comparison.")
@click.option("--reliability", type=ImageFile(), help="Draw confidence against accuracy.")
@click.option(
    "--latex", type=OutputFile(LATEX_HEADER.encode()), help="Write the tables of means and differences in LaTeX."
)
@click.option("--markdown", type=OutputFile(MARKDOWN_HEADER.encode()), help="Write the same tables in Markdown.")
@click.option("--workers", default=1, type=click.IntRange(min=1), metavar="N", help="Local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")
def command(
    paths: Sequence[str],
    methods: Sequence[str],
    finished: bool,
    by: str,
    measures: Sequence[str],
    resample: str,
    out: Path | None,
    csv: Path | None,
    plot: Path | None,
    reliability: Path | None,
    latex: Path | None,
    markdown: Path | None,
    workers: int,
    scheduler: str | None,
    **options: Any,
) -> None:
    """Measure accuracy and cost on every case at or under each PATH."""
    compare_records = partial(compare, by=by, measures=measures, resample=resample)
    compare_records([])  # reject an unknown measure before running any case
    parsed_methods = list(map(parse_method, methods))
    settings = build_method_settings([str(method.method) for method in parsed_methods], **options)
    completed_records: list[Record] = []
    try:
        with show_progress_bar() as update_progress:

            def collect_record(record: Record, total: int) -> None:
                """Keep `record` for the tables of an interrupted run, and report progress out of `total` records."""
                completed_records.append(record)
                update_progress(len(completed_records), total)

            records = run_suite(
                paths,
                parsed_methods,
                out=out,
                workers=workers,
                scheduler=scheduler,
                progress=collect_record,
                finished=finished,
                **settings,
            )
    except KeyboardInterrupt, SipsError, OSError:
        if completed_records:
            resume_hint = f"; the same command resumes from {out}" if out else ""
            click.echo(f"\nstopped early, with {len(completed_records)} of the results{resume_hint}", err=True)
            labels = [method.label for method in parsed_methods]
            print_tables(compare_records(sorted(completed_records, key=lambda record: labels.index(record["method"]))))
        raise
    comparison = compare_records(records)
    _warn_about_missing_measures(measures, comparison)
    try:
        if csv:
            with wrap_write_errors(csv):
                write_csv(comparison, csv)
        for path, render in (latex, comparison.to_latex), (markdown, comparison.to_markdown):
            if path:
                with wrap_write_errors(path):
                    path.write_text(render(), encoding="utf-8")
        if plot or reliability:
            _save_figures(comparison, plot, reliability)
    finally:  # print the tables even if a file could not be written
        print_tables(comparison)
    if failure_count := sum("error" in record for record in records):
        error_hint = f"their records in {out} say why" if out else "--out FILE records every cause"
        suffix = f"; {error_hint}" if failure_count > MAX_LOGGED_ERRORS else ""
        raise InputError(f"{failure_count} of {len(records)} runs failed{suffix}")


def _warn_about_missing_measures(measures: Sequence[str], comparison: Comparison) -> None:
    """Log a warning for each of `measures` that no finished case of `comparison` has."""
    finished_cases = [case for cases in comparison.cases.values() for case in cases]
    for name in measures:
        if finished_cases and not any(name in case.values for case in finished_cases):
            requirement = "a .solution file" if name == "agreement" else "a true goal"
            logging.getLogger("sips_up").warning("no case has %s, which %s needs", requirement, name)


def _save_figures(comparison: Comparison, plot_path: Path | None, reliability_path: Path | None) -> None:
    """Save the plot and the reliability diagram of `comparison`, each if it has a path and any case finished."""
    if any(summary.cases for summary in comparison):
        for path, create_figure in ((plot_path, comparison_figure), (reliability_path, create_reliability_figure)):
            if path:
                with wrap_write_errors(path):
                    create_figure(comparison).savefig(path)
