"""Time `sips-up rank` on a long log of intrusions, and check it against `infer`.

Each case is the first ten steps of a simulated short-sighted intruder, who sometimes takes a random action. The cases
are interleaved, and their rows are written out of order.
"""

import json
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up import Simulator, load_task, pddl, recognize
from sips_up.evaluation.spreadsheets import write_csv_rows
from sips_up.experiments.common import (
    SIPS_UP_COMMAND,
    format_markdown_table,
    measure_process_usage,
    out_option,
    seed_option,
    write_results,
)
from sips_up.planning.tasks.task import Task

_FILES = pddl.problem_files("intrusion-detection", "office")
_EVENTS_PER_CASE = 10
_CHECKED_CASE_COUNT = 50  # cases that are also recognised one by one


def _write_log(traces: list[list[str]], path: Path, rng: np.random.Generator) -> None:
    """Write `traces`, one list of action names per case, to `path` as a CSV event log with shuffled rows.

    Timestamps are random, and increase within each case.
    """
    rows = []
    for case, actions in enumerate(traces):
        timestamp = datetime(2024, 1, 1) + timedelta(seconds=int(rng.integers(86_400)))
        for action in actions:
            timestamp += timedelta(seconds=int(rng.integers(1, 600)))
            name, _, host = action.strip("()").partition(" ")
            row = {"case_id": case, "activity": name if host else action, "host": host}
            rows.append(row | {"timestamp": timestamp.isoformat()})
    write_csv_rows([rows[index] for index in rng.permutation(len(rows))], path)


def _measure_ranking(task: Task, traces: list[list[str]], output_directory: Path, seed: int) -> dict[str, Any]:
    """Return the CPU seconds and peak MB of `sips-up rank` on `traces`, one list of action names per case.

    Also return the maximum difference of its posteriors from those of `recognize` in `task`, on a subset of the cases.
    The log and the ranking are written to `output_directory`.
    """
    log_path = output_directory / f"log-{len(traces)}.csv"
    ranking_path = output_directory / f"ranked-{len(traces)}.jsonl"
    _write_log(traces, log_path, np.random.default_rng(seed))
    command = [*SIPS_UP_COMMAND, "rank", *map(str, _FILES), str(log_path), "--out", str(ranking_path)]
    seconds, megabytes = measure_process_usage(command)
    with ranking_path.open(encoding="utf-8") as file:
        posteriors = {int(row["case"]): row["posterior"] for row in map(json.loads, file)}
    differences = [
        np.abs(recognize(task, traces[case]).posteriors[-1] - posteriors[case]).max()
        for case in range(0, len(traces), max(len(traces) // _CHECKED_CASE_COUNT, 1))
    ]
    return {
        "cases": len(posteriors),
        "distinct": len(set(map(tuple, traces))),
        "CPU seconds": round(seconds, 1),
        "peak MB": round(megabytes),
        "largest difference from infer": max(differences),
    }


@click.command(help=__doc__)
@click.option("--cases", default=10_000, type=click.IntRange(min=1), show_default=True)
@click.option(
    "--sizes", default=2, type=click.IntRange(1, 4), help="Number of logs, each a tenth the size of the next."
)
@seed_option
@out_option
def command(cases: int, sizes: int, seed: int, out: Path) -> None:
    """Time `sips-up rank` on `sizes` simulated logs, the largest of `cases` cases, and write results to `out`."""
    task = load_task(*_FILES)
    simulator = Simulator(task, max_steps=_EVENTS_PER_CASE, continue_prob=0.7, slip_prob=0.05, seed=seed)
    traces = [simulator.run().actions for _ in range(cases)]
    recognize(task, traces[0])  # compiles the kernels if they are not cached
    rows = [
        _measure_ranking(task, traces[: max(cases // 10**exponent, 1)], out, seed)
        for exponent in reversed(range(sizes))
    ]
    write_results(out, {"sizes": rows})
    click.echo(format_markdown_table(list(rows[0]), [list(map(str, row.values())) for row in rows]))
