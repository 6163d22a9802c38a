"""`sips-up learn`: synthesise a policy from demonstrations."""

import csv
import logging
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from sips_up.cli.outputs import check_distinct_paths, check_replaceable
from sips_up.errors import InputError
from sips_up.synthesis import Iteration, Program, Settings, Task, infer_labels, learn, score, stop_sign
from sips_up.synthesis.tasks import Demonstration

_EXISTING_PATH = click.Path(exists=True, path_type=Path)
_PROGRAM_PATTERN = rb'\s*\{\s*"format": .*"rules":'
_DEMO_RUNS = 100


@click.command()
@click.argument(
    "task_file", metavar="[TASK]", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.argument("paths", metavar="[CSV]...", nargs=-1, type=_EXISTING_PATH)
@click.option("--demo", is_flag=True, help="Learn to stop at a sign, from simulated drives.")
@click.option("--test", multiple=True, type=_EXISTING_PATH, help="A CSV file or directory to score on.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Directory for program.json and labels/; with --demo, also for the demo's input files.",
)
@click.option(
    "--climbs",
    default=Settings.climbs,
    type=click.IntRange(min=1),
    show_default=True,
    help="Number of EM restarts; the best program is kept.",
)
@click.option(
    "--size-penalty",
    default=Settings.size_penalty,
    show_default=True,
    help="Penalty per program node, in nats. A larger one gives smaller programs.",
)
@click.option(
    "--particles",
    type=click.IntRange(1, 100_000),
    help="Infer labels with a particle filter of this size, not exactly.",
)
@click.option("--seed", default=0, type=click.IntRange(min=0), show_default=True)
def command(
    task_file: Path | None,
    paths: tuple[Path, ...],
    demo: bool,
    test: tuple[Path, ...],
    out: Path | None,
    seed: int,
    **options: Any,
) -> None:
    """Learn a program that switches between high-level actions, and print it.

    TASK is a TOML file of labels, state columns with units, and an observation model. Each CSV
    file, or each one in a directory, is a demonstration. `--demo --out DIR` writes examples of both.
    """
    if bool(task_file) == demo or (task_file and not paths):
        raise click.UsageError("give a task file and its demonstrations, or --demo alone")
    settings = Settings(**options)
    task = Task.load(task_file) if task_file else stop_sign.task()
    training_files = _find_csv_files(paths)
    training_set = stop_sign.demonstrate(seed=seed) if demo else [task.read(file) for file in training_files]
    test_files = _find_csv_files(test)
    test_set = [task.read(file) for file in test_files]
    if out:
        inputs = [*filter(None, [task_file]), *training_files, *test_files]
        if any(file.resolve().parent == (out / "labels").resolve() for file in inputs):
            raise InputError("the results would replace demonstrations; choose another --out", str(out))
        if demo:
            training_files = [out / "stop-sign" / f"drive{index}.csv" for index in range(len(training_set))]
        label_files = [out / "labels" / f"{i}-{file.stem}.csv" for i, file in enumerate(training_files, 1)]
        check_distinct_paths({str(path): path for path in [out / "program.json", *label_files]}, inputs)
        check_replaceable(out / "program.json", _PROGRAM_PATTERN)
        for path in label_files:
            check_replaceable(path, b"step,label,")
        (out / "labels").mkdir(parents=True, exist_ok=True)
        if demo:
            _write_demo_inputs(training_files, task, training_set)

    program = _learn_with_progress(task, training_set, settings, seed)
    click.echo(program)
    if out:
        program.save(out / "program.json")
        for path, demonstration in zip(label_files, training_set, strict=True):
            _write_labels(path, program, task, demonstration)
    click.echo(f"\n{program.size} nodes")
    for name, demonstrations in (("training", training_set), ("test", test_set)):
        if demonstrations:
            log_likelihood = score(program, task, demonstrations).log_likelihood
            click.echo(f"{name} log-likelihood per step: {log_likelihood:.3f}")
    if demo:
        _print_overshoot_quantiles(program, seed)


def _find_csv_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` with each directory replaced by its sorted CSV files. Raise `InputError` if one has none."""
    files = []
    for path in paths:
        matches = sorted(path.glob("[!.]*.[cC][sS][vV]")) if path.is_dir() else [path]
        if not matches:
            raise InputError("the directory holds no CSV files", str(path))
        files += matches
    return files


def _learn_with_progress(task: Task, training_set: Sequence[Demonstration], settings: Settings, seed: int) -> Program:
    """Return the program learnt from `training_set`, showing each iteration in a progress bar or in the log."""
    console = Console(stderr=True)
    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task_id = bar.add_task("listing expressions", total=settings.climbs)

        def report_iteration(iteration: Iteration) -> None:
            """Show the restart number, program size and log likelihood of an EM `iteration` in the bar or the log."""
            restart, program, _ = iteration
            stage = f"climb {restart + 1} of {settings.climbs}" if restart < settings.climbs else "polish"
            description = f"{stage}: {program.size} nodes, fit {iteration.log_likelihood:.3f} per step"
            bar.update(task_id, completed=restart, description=description)
            if not console.is_terminal:
                logging.getLogger("sips_up").info(description)

        return learn(task, training_set, settings, seed, report_iteration).program


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write `header` and `rows` to the CSV file `path`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def _write_labels(path: Path, program: Program, task: Task, demonstration: Demonstration) -> None:
    """Write to the CSV file `path` the posterior under `program` over `task.labels` at each step of `demonstration`.

    The labels are the high-level actions. Each row also names the most probable one.
    """
    rows = (
        [step, task.labels[probabilities.argmax()], *probabilities.round(4).tolist()]
        for step, probabilities in enumerate(infer_labels(program, task, demonstration), 1)
    )
    _write_csv(path, ["step", "label", *task.labels], rows)


def _write_demo_inputs(files: Sequence[Path], task: Task, demonstrations: Sequence[Demonstration]) -> None:
    """Write `demonstrations` to `files`, and the demo's task file beside them. Their directory must not exist."""
    directory = files[0].parent
    if directory.exists():  # the user may have edited these files into their own task
        raise InputError("the demo will not replace this directory; choose another --out", str(directory))
    directory.mkdir()
    shutil.copyfile(stop_sign.TASK_FILE, directory / "task.toml")
    for file, demonstration in zip(files, demonstrations, strict=True):
        header = [task.columns.get(name, name) for name in demonstration]
        _write_csv(file, header, np.array(list(demonstration.values())).T.tolist())


def _print_overshoot_quantiles(program: Program, seed: int) -> None:
    """Print quantiles of how far past the demo's stop sign a car stops under `program` and under the demonstrator.

    Both are simulated on the same random scenarios, drawn from `seed`.
    """
    click.echo(f"\nMetres past the sign on the same {_DEMO_RUNS} new drives (10%, median, 90%):")
    for name, driver in (("learnt program", program), ("demonstrator", stop_sign.DRIVER)):
        rngs = np.random.default_rng(seed).spawn(_DEMO_RUNS)
        overshoots = [stop_sign.simulate_drive(driver, rng).overshoot for rng in rngs]
        quantiles = np.quantile(overshoots, [0.1, 0.5, 0.9], method="nearest")
        click.echo(f"  {name:15}" + "".join(f"{metres:7.1f}" for metres in quantiles))
