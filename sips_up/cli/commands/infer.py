"""`sips-up infer`: the posterior after every observation, from files or from a stream."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from time import monotonic
from typing import Any

import click
import numpy as np

from sips_up.cli.commands.stream import StreamProcessor
from sips_up.cli.options import (
    METHODS_HELP,
    add_method_options,
    build_method_settings,
    check_inputs,
    read_case_arguments,
)
from sips_up.cli.outputs import ImageFile, wrap_write_errors
from sips_up.cli.posterior_table import format_result_table
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError
from sips_up.evaluation.jobs import recognize_case
from sips_up.loading import load_task
from sips_up.loading.sources import DECODE_ERROR_HANDLER, ENCODING
from sips_up.probability.weights import Floats
from sips_up.recognition.registry import find_method
from sips_up.recognition.result import TimedObserver, format_json_line
lazy from sips_up.cli.progress import show_progress_bar
lazy from sips_up.plots.posterior import plot_posterior

_PROGRESS_DELAY_SECONDS = 2.0  # before progress is shown


@click.command()
@click.argument("inputs", nargs=-1, metavar="CASE | DOMAIN PROBLEM GOALS OBSERVATIONS")
@click.option("--method", default="sips", metavar="NAME", help=f"{METHODS_HELP}.")
@add_method_options
@click.option("--explain", is_flag=True, help="Also show surprise, likely slips and replans, and the predicted plan.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@click.option("--plot", type=ImageFile(), help="Draw the posterior over time.")
@click.option(
    "--checkpoint",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Resume from this file if it exists, and keep it up to date.",
)
def command(
    inputs: Sequence[str],
    method: str,
    finished: bool,
    as_json: bool,
    plot: Path | None,
    checkpoint: Path | None,
    **options: Any,
) -> None:
    """Print the probability of each goal after every observation.

    A CASE is a directory or archive with domain.pddl, template.pddl, hyps.dat and obs.dat. If OBSERVATIONS is -, each
    line of standard input is answered as it arrives.
    """
    check_inputs(inputs)
    if "-" in inputs[:3]:
        raise click.UsageError("only OBSERVATIONS, the last of four files, may be -")

    if plot and checkpoint and plot.resolve() == checkpoint.resolve():
        raise click.UsageError("--plot and --checkpoint name the same file")

    settings = build_method_settings([method], **options)
    run_inference = _infer_from_stream if inputs[-1] == "-" else _infer_from_files
    run_inference(inputs, method, finished, settings, as_json, plot, checkpoint)


def _infer_from_files(
    inputs: Sequence[str],
    method: str,
    finished: bool,
    settings: dict[str, Any],
    as_json: bool,
    plot_path: Path | None,
    checkpoint: Path | None,
) -> None:
    """Run `method` on the case that `inputs` names, and print the result as a table or, with `as_json`, as JSON.

    With `finished`, the agent stopped after the last observation. Unless they are None, the posterior is plotted to
    `plot_path`, and the observer resumes from and is saved to the file `checkpoint`.
    """
    start_time = read_cpu_seconds()
    case = read_case_arguments(inputs)
    read_seconds = read_cpu_seconds() - start_time
    with _show_delayed_progress() as progress:
        options = {"checkpoint": checkpoint, "progress": progress, **settings}
        result = recognize_case(case, method, finished, **options)
    result.load_seconds += read_seconds
    try:
        if plot_path and result.marginals:
            marginals = np.transpose(list(result.marginals.values()))
            _save_posterior_plot(
                marginals, list(result.marginals), None, plot_path, formulas=True, queries=result.queries
            )
        elif plot_path:
            _save_posterior_plot(result.posteriors, result.labels, result.true_goal, plot_path, queries=result.queries)
    finally:  # print the result even if the plot could not be written
        explain = bool(settings.get("explain"))
        click.echo(format_json_line(result.record()) if as_json else format_result_table(result, explain))


@contextmanager
def _show_delayed_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback that starts a bar only after a delay, so that short runs do not import rich."""
    show_time, callbacks = monotonic() + _PROGRESS_DELAY_SECONDS, list[Callable[[int, int], None]]()

    def update_progress(completed: int, total: int) -> None:
        """Show `completed` of `total`, starting the bar on the first call after `_PROGRESS_DELAY_SECONDS`."""
        if not callbacks and monotonic() > show_time:
            callbacks.append(stack.enter_context(show_progress_bar()))
        if callbacks:
            callbacks[0](completed, total)

    with ExitStack() as stack:
        yield update_progress


def _infer_from_stream(
    inputs: Sequence[str],
    method: str,
    finished: bool,
    settings: dict[str, Any],
    as_json: bool,
    plot_path: Path | None,
    checkpoint: Path | None,
) -> None:
    """Run `method` on standard input for DOMAIN PROBLEM GOALS in `inputs`, and print a response to each line.

    With `finished`, the agent stopped when the input ends. Unless they are None, the posterior is plotted to
    `plot_path` at the end, and the observer resumes from and is saved to the file `checkpoint`.
    """
    if getattr(find_method(method), "sees_future", False):
        raise InputError(f"{method} sees the whole trajectory first, so it cannot read from -")
    if sys.stdin is None:
        raise InputError("standard input is closed")
    task = load_task(*inputs[:3])
    stdin = click.open_file("-", encoding=ENCODING, errors=DECODE_ERROR_HANDLER)
    with closing(TimedObserver(task, method, settings, checkpoint=checkpoint)) as timed_observer:
        explain = bool(settings.get("explain"))
        processor = StreamProcessor(timed_observer, as_json, explain, checkpoint, keep_history=plot_path is not None)
        try:
            processor.process_input(stdin, finished)
        finally:  # Ctrl-C is a usual way to end a stream
            if plot_path:
                _save_posterior_plot(
                    *processor.get_posterior_history(), None, plot_path, formulas=bool(task.sets.formulas)
                )


def _save_posterior_plot(
    posteriors: Floats, goals: Sequence[str], true_goal: int | None, path: Path, **options: Any
) -> None:
    """Plot `posteriors` [step, goal] with the labels `goals`, and save the figure to `path`.

    `true_goal` is an index into `goals`, or None if it is unknown. `options` are passed to `plot_posterior`.
    """
    figure: Any = plot_posterior(posteriors, goals, true_goal=true_goal, **options).figure
    with wrap_write_errors(path):
        figure.savefig(path)
