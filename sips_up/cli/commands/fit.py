"""`sips-up fit`: fitting an agent to known goals or to human judgements."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from sips_up.cli.log_options import add_log_options, load_event_log, pop_log_columns
from sips_up.cli.options import add_method_options, build_method_settings
from sips_up.cli.outputs import OutputFile, wrap_write_errors
from sips_up.cli.progress import show_progress_bar
from sips_up.fitting.goals import GoalFit, fit_to_goals
from sips_up.fitting.judgements import Fit, fit_agent
from sips_up.fitting.parameters import get_fittable_parameters
from sips_up.loading import find_cases, load_task, read_case
from sips_up.loading.cases import ARCHIVE_SUFFIXES
from sips_up.loading.tables.log_columns import Columns
from sips_up.recognition.registry import DEFAULT_METHOD

_FITTED_AGENT_PATTERN = rb'\{\s+"format":.*"fit":'
_log = logging.getLogger("sips_up")


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="CASES... | DOMAIN PROBLEM GOALS LOG")
@click.option("--out", required=True, type=OutputFile(_FITTED_AGENT_PATTERN), help="The file for --agent to read.")
@click.option(
    "--to",
    type=click.Choice(["judgements", "goals"]),
    help="What to fit to. By default judgements, if any case has them.",
)
@click.option(
    "--parameter",
    "parameters",
    multiple=True,
    metavar="NAME",
    help="Fit only this parameter, such as report.lapse. May be repeated.",
)
@click.option("--folds", type=int, help="Number of cross-validation folds (default 4); 0 for none.")
@click.option("--rounds", type=int, help="Maximum number of optimiser steps.")
@add_method_options
@add_log_options
def command(
    paths: Sequence[str],
    out: Path,
    to: str | None,
    parameters: Sequence[str],
    folds: int | None,
    rounds: int | None,
    finished: bool,
    **options: Any,
) -> None:
    """Fit an agent to the cases at or under each path, or to an event log with a goal column.

    If cases have a judgements.csv, the fit matches the posteriors to those human judgements, starting from --agent
    human. Otherwise it minimises the log loss of the true goals, starting from the default agent.
    """
    columns = pop_log_columns(options)
    settings = build_method_settings([DEFAULT_METHOD], **options)
    settings |= {"parameters": parameters, "folds": folds, "finished": finished}
    settings |= {} if rounds is None else {"rounds": rounds}
    fit = _run_fit(paths, to, columns, settings)
    try:
        with wrap_write_errors(out):
            fit.save(out)
    finally:  # print the fitted values even if the file could not be written
        _print_fit(fit)


def _run_fit(paths: Sequence[str], target: str | None, columns: Columns, settings: dict[str, Any]) -> Fit | GoalFit:
    """Return an agent fitted with `settings` to the cases in `paths`, or to DOMAIN PROBLEM GOALS LOG in `paths`.

    `target` is "goals" or "judgements"; None means human judgements if any case has them. `columns` says how to read an
    event log.
    """
    if _is_event_log_input(paths):
        if target == "judgements":
            raise click.UsageError("a log holds no judgements; give cases with a judgements.csv")
        task = load_task(*paths[:3])
        log = load_event_log(task, paths[3], columns)
        with show_progress_bar() as update_progress:
            return fit_to_goals(task, log, progress=update_progress, **settings)
    if columns != Columns():
        raise click.UsageError("the column and date options require an event log: DOMAIN PROBLEM GOALS LOG")
    use_judgements = target == "judgements" or (
        not target and any(read_case(path).judgements for path in find_cases(paths))
    )
    with show_progress_bar() as update_progress:
        if use_judgements:
            return fit_agent(paths, progress=update_progress, **settings)
        return fit_to_goals(paths, progress=update_progress, **settings)


def _is_event_log_input(paths: Sequence[str]) -> bool:
    """Return whether `paths` is DOMAIN PROBLEM GOALS LOG: four paths, of which none is a directory or an archive."""
    return len(paths) == 4 and not any(Path(path).is_dir() or path.lower().endswith(ARCHIVE_SUFFIXES) for path in paths)


def _print_fit(fit: Fit | GoalFit) -> None:
    """Print the initial and fitted parameters of `fit`, and then its log loss or its agreement with the judgements."""
    before, after = get_fittable_parameters(fit.start), get_fittable_parameters(fit.agent)
    click.echo(f"{'parameter':<28}{'before':>10}{'fitted':>10}")
    for name in fit.parameters:
        click.echo(f"{name:<28}{before[name]:>10.3g}{after[name]:>10.3g}")
    if isinstance(fit, GoalFit):
        _print_log_loss(fit)
    else:
        _print_agreement(fit)


def _print_log_loss(fit: GoalFit) -> None:
    """Print the log losses of `fit` and their reduction on held-out data, and warn if that is not positive."""
    case_count, person_count = len(fit.examples), len(set(fit.people))
    cases_text = f"{case_count} case{'s' * (case_count > 1)}"
    people_text = f" of {person_count} people" * (person_count < case_count)
    click.echo(f"\nLog loss of the true goal (lower is better), {cases_text}{people_text}")
    for stage, loss in fit.log_loss().items():
        click.echo(f"  {stage.replace('_', ' '):<10}{loss:.3f}")
    if gain := fit.gain():
        held_out_unit = "people" if people_text else "cases"
        click.echo(f"Gain on {held_out_unit} held out, and 95% interval: {_format_with_interval(*gain)}")
        if gain.mean <= 0:
            _log.warning("the fit does no better on %s that it has not seen; do not use it", held_out_unit)


def _print_agreement(fit: Fit) -> None:
    """Print Pearson's r of `fit` and the raters' reliability for each domain, and overall if there are several."""
    domains = list(dict.fromkeys(stimulus.domain for stimulus in fit.stimuli))
    for domain in [*domains, None] if len(domains) > 1 else domains:
        click.echo(f"\nPearson r and 95% interval, {domain or 'all domains'}")
        for stage, agreement in fit.agreement(domain).items():
            click.echo(f"  {stage.replace('_', ' '):<10}{_format_with_interval(*agreement[:3])}")
        if reliability := fit.split_half(domain):
            click.echo(
                f"  The {reliability.raters} raters' own split-half r is {reliability.r:.3f}, "
                f"or {reliability.corrected:.3f} corrected to the whole group."
            )


def _format_with_interval(value: float, low: float, high: float) -> str:
    """Return `value` with the interval from `low` to `high`, which is omitted if NaN; "-" if the value is NaN too."""
    if math.isnan(low):
        return "-" if math.isnan(value) else f"{value:.3f}"
    return f"{value:.3f} ({low:.3f} to {high:.3f})"
