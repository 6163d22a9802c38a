"""Measure memory and time with many observers of one task, and over one long stream.

The task is the bundled kitchen. The person and the robot act at random, which is harder to track than a plan. One of
the person's actions in five has its last argument unobserved, and one in ten of all actions is missed.
"""

import logging
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from sips_up import load_task, pddl, start
from sips_up.experiments.common import format_markdown_table, out_option, seed_option, write_results
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task, format_atom

_ROBOT = "robot"
_MISS_RATE, _MASK_RATE = 0.1, 0.2
_SEGMENT_COUNT = 10  # the long stream is measured in this many segments


def _generate_observations(space: Space, rng: np.random.Generator) -> Iterator[str]:
    """Yield the observation lines of an endless random walk in `space`.

    Actions are omitted at `_MISS_RATE`. At `_MASK_RATE`, a person's action has "?" for its last argument after the
    actor.
    """
    state = space.initial
    while True:
        transitions, successors = space.get_successors(state)
        index = rng.integers(1, len(transitions))
        state, action = successors[index], space.task.actions[transitions["action"][index]]
        tokens = [action.schema, *action.arguments]
        if tokens[1] != _ROBOT and len(tokens) > 2 and rng.random() < _MASK_RATE:
            tokens[-1] = "?"
        if rng.random() >= _MISS_RATE:
            yield format_atom(tuple(tokens))


def _measure_rss_megabytes() -> float:
    """Return the resident set size of this process in MB."""
    return psutil.Process().memory_info().rss / 1e6


def _measure_many_observers(
    task: Task, observer_count: int, step_count: int, seed: int, **settings: Any
) -> dict[str, float]:
    """Start `observer_count` observers of `task` with `settings`, and give each `step_count` random observations.

    Return the CPU ms of the first start and of each further one, and the resident MB before the first start and at the
    end.
    """
    space = Space(task, megabytes=1)
    rng = np.random.default_rng(seed)
    initial_megabytes = _measure_rss_megabytes()
    start_time = time.process_time()
    observers = [start(task, **settings)]
    first_ready_time = time.process_time()
    observers += [start(task, **settings) for _ in range(observer_count - 1)]
    all_ready_time = time.process_time()
    streams = [_generate_observations(space, rng) for _ in observers]
    for _ in range(step_count):
        for observer, lines in zip(observers, streams, strict=True):
            observer.observe(next(lines))
    return {
        "observers": observer_count,
        "steps each": step_count,
        "first start, ms": 1e3 * (first_ready_time - start_time),
        "each further start, ms": 1e3 * (all_ready_time - first_ready_time) / max(observer_count - 1, 1),
        "MB before": initial_megabytes,
        "MB after": _measure_rss_megabytes(),
    }


def _measure_long_stream(task: Task, step_count: int, seed: int, **settings: Any) -> list[dict[str, float]]:
    """Give one observer of `task` `step_count` random observations, in `_SEGMENT_COUNT` equal segments.

    Return, for each segment, the resident MB at its end and the median and 99th percentile of the CPU ms per step.
    """
    observer, rows = start(task, **settings), []
    lines = _generate_observations(Space(task, megabytes=1), np.random.default_rng(seed))
    for _ in range(_SEGMENT_COUNT):
        seconds = []
        for line in islice(lines, step_count // _SEGMENT_COUNT):
            start_time = time.process_time()
            observer.observe(line)
            seconds.append(time.process_time() - start_time)
        median_ms, p99_ms = 1e3 * np.quantile(seconds, [0.5, 0.99])
        count = observer.observation_count
        rows.append({"steps": count, "MB": _measure_rss_megabytes(), "median ms": median_ms, "99% ms": p99_ms})
    return rows


@click.command(help=__doc__)
@click.option("--part", type=click.Choice(["crowd", "stream"]), required=True)
@click.option("--observers", default=1000, type=click.IntRange(min=1), help="Number of observers in --part crowd.")
@click.option("--steps", type=click.IntRange(min=_SEGMENT_COUNT), help="Per observer: 20, or 100,000 in a stream.")
@click.option("--explain", is_flag=True, help="Explain each step too.")
@seed_option
@out_option
def command(part: str, observers: int, steps: int | None, explain: bool, seed: int, out: Path) -> None:
    """Measure many observers (`part` "crowd") or one long stream ("stream"), and write results to `out`."""
    logging.getLogger("sips_up").addFilter(reject_all := lambda record: False)  # silences warnings of missed steps
    try:
        files = pddl.problem_files("kitchen", "breakfast")
        start(load_task(*files), others=_ROBOT).close()  # loads the kernels
        task, settings = load_task(*files), {"others": _ROBOT, "explain": explain}
        if part == "crowd":
            rows = [_measure_many_observers(task, observers, steps or 20, seed, **settings)]
        else:
            rows = _measure_long_stream(task, steps or 100_000, seed, **settings)
    finally:
        logging.getLogger("sips_up").removeFilter(reject_all)
    write_results(out, {part: rows})
    cells = [[f"{value:,}" if isinstance(value, int) else f"{value:.3g}" for value in row.values()] for row in rows]
    click.echo(format_markdown_table(list(rows[0]), cells))
