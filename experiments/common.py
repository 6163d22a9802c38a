"""The options, checks and output that experiments share."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from sips_up.errors import InputError


def _prepare_output_directory(context: click.Context, parameter: click.Parameter, directory: Path) -> Path:
    """Create and return `directory`, and mark it with the experiment's name.

    Raise InputError if it holds another experiment's results.json, which this one would overwrite.
    """
    directory.mkdir(parents=True, exist_ok=True)
    marker_file, experiment = directory / ".experiment", str(context.info_name)
    if marker_file.exists() and (directory / "results.json").exists():
        previous_experiment = marker_file.read_text(encoding="utf-8")
        if previous_experiment != experiment:
            raise InputError(f"holds the results of {previous_experiment!r}; give another --out", str(directory))
    marker_file.write_text(experiment, encoding="utf-8")
    return directory


out_option = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    callback=_prepare_output_directory,
    help="Directory for results.json, tables and figures.",
)
seed_option = click.option("--seed", default=0, type=click.IntRange(min=0), show_default=True, help="Random seed.")
DATA_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
SIPS_UP_COMMAND = [sys.executable, "-m", "sips_up"]


def write_results(output_directory: Path, results: dict[str, Any]) -> None:
    """Write `results` to results.json in `output_directory`, with NumPy values as JSON numbers and lists."""
    text = json.dumps(results, indent=2, allow_nan=False, default=lambda value: value.tolist())
    (output_directory / "results.json").write_text(text + "\n", encoding="utf-8")


def find_dataset_directory(data_directory: Path, name: str) -> Path:
    """Return the subdirectory `name` of `data_directory` if it exists, or else `data_directory` itself."""
    return data_directory / name if (data_directory / name).is_dir() else data_directory


def require_success(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the `records` of `run_suite` unchanged, or raise InputError for the first one that has an error."""
    for record in records:
        if "error" in record:
            raise InputError(f"{record['method']} failed: {record['error']}", record["case"])
    return records


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return `items` grouped by `key(item)`, with groups and items in order of appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with the column titles `header` and the cell texts `rows`."""
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *rows])


def measure_process_usage(command: Sequence[str], **environment: str) -> tuple[float, float]:
    """Run `command` with the extra variables `environment`, and return its CPU seconds and peak memory in MB.

    Its output is discarded. Raise ClickException if it fails.
    """
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=os.environ | environment
    ) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException(f"command failed with wait status {status}: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
