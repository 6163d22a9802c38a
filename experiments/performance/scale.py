"""Time and memory of the default method on large inputs, each in its own process."""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up import pddl
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.loading import Source, load_task
from sips_up.pddl.mazes import Maze
from sips_up.planning.search.satisficing import create_satisficer, sample_plan
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.recognition.registry import start


class TaskFiles(NamedTuple):
    """The domain, problem and goals of a generated task, in the order of the arguments of `load_task`."""

    domain: Path
    problem: Source
    goals: list[str]


def generate_maze(side: int, rng: np.random.Generator) -> TaskFiles:
    """Return a `side` by `side` maze of four-cell-wide rooms, with a gem in each corner and the agent central.

    `rng` is unused; it gives all generators in `INPUTS` the same signature.
    """
    cells = [(x, y) for x in range(1, side + 1) for y in range(1, side + 1)]
    floor = {(x, y) for x, y in cells if (x % 5 != 3 or y % 5 == 0) and (y % 5 != 3 or x % 5 == 0)}
    corners = [(1, 1), (1, side), (side, 1), (side, side)]
    gems = {f"gem{index}": cell for index, cell in enumerate(corners)}
    maze = Maze(floor, (side // 10 * 5, side // 10 * 5), gems)
    return TaskFiles(pddl.domain_file("doors-keys-gems"), Source(maze.problem()), maze.goals())


def generate_towers(block_count: int, goal_count: int, rng: np.random.Generator) -> TaskFiles:
    """Return a task with `block_count` blocks in stacks of three, and `goal_count` random towers of five as goals."""
    names = [f"b{index}" for index in range(block_count)]

    def format_tower(stack: list[str]) -> str:
        on = " ".join(f"(on {upper} {lower})" for upper, lower in pairwise(stack))
        return f"(top {stack[0]}) {on} (base {stack[-1]})"

    stacks = " ".join(format_tower(names[start : start + 3]) for start in range(0, block_count, 3))
    problem = f"""(define (problem towers) (:domain block-words)
        (:objects {" ".join(names)} - letter) (:init (hand-free) {stacks}))"""
    goals = [format_tower(rng.permutation(names)[:5].tolist()) for _ in range(goal_count)]
    return TaskFiles(pddl.domain_file("block-words"), Source(problem), goals)


# Each value is the task generator, its size arguments, and the number of observations.
INPUTS: dict[str, tuple[Callable[..., TaskFiles], tuple[int, ...], int]] = {
    "2,000 observations": (generate_towers, (8, 5), 2_000),
    "20,000 observations": (generate_towers, (8, 5), 20_000),
    "100 goals": (generate_towers, (10, 100), 100),
    "1,000 goals": (generate_towers, (10, 1000), 100),
    "30x30 maze": (generate_maze, (30,), 200),
    "100x100 maze": (generate_maze, (100,), 200),
    "30 blocks": (generate_towers, (30, 5), 100),
    "100,000 ground actions": (generate_maze, (215,), 100),
}


def generate_trajectory(task: Task, length: int, rng: np.random.Generator) -> list[str]:
    """Return `length` action names of an agent that pursues one random goal of `task` after another.

    A goal with an empty plan adds one wait, "(--)".
    """
    space = Space(task, megabytes=1)
    planner, state = create_satisficer(space, rng), space.initial
    action_names: list[str] = []
    while len(action_names) < length:
        for action in sample_plan(planner, state, int(rng.integers(len(task.goals))))[0] or [-1]:
            action_names.append(task.actions[action].name if action >= 0 else "(--)")
            state = space.find_successor(state, [action])  # type: ignore[assignment]
    return action_names[:length]


def _prepare_inputs(name: str, seed: int) -> tuple[TaskFiles, list[str]]:
    """Return the task files and observation lines of the entry `name` of `INPUTS`."""
    generate_files, sizes, length = INPUTS[name]
    rng = np.random.default_rng(seed)
    files = generate_files(*sizes, rng)
    return files, generate_trajectory(load_task(*files), length, rng)


def _time_observer(task: Task, lines: list[str], **settings: Any) -> tuple[float, np.ndarray]:
    """Time an observer of `task` with `settings` on the observation `lines`.

    Return the CPU seconds of its start, and a [clock, step] array of ms, with CPU time in row 0 and wall time in row 1.
    """
    start_time = read_cpu_seconds()
    observer = start(task, **settings)
    start_seconds = read_cpu_seconds() - start_time
    timestamps = np.empty((len(lines) + 1, 2))
    timestamps[0] = time.process_time(), time.perf_counter()
    for step, line in enumerate(lines, 1):
        observer.observe(line)
        timestamps[step] = time.process_time(), time.perf_counter()
    return start_seconds, 1e3 * np.diff(timestamps, axis=0).T


def _measure_performance(files: TaskFiles, lines: list[str], seed: int, time_limit: float) -> dict[str, float]:
    """Return the load time, CPU step times and peak memory of observing `lines` in the task of `files`.

    The load time includes the observer's start. The "limited" values are wall-clock step times from a second run, on
    the first 2,000 lines, with `time_limit` seconds per step.
    """
    # loads the imports and kernels before timing
    start(load_task(*pddl.problem_files("taxi", pddl.problems("taxi")[0])))
    start_time = read_cpu_seconds()
    task = load_task(*files)
    load_seconds = read_cpu_seconds() - start_time
    start_seconds, (cpu_ms, _) = _time_observer(task, lines, seed=seed)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    _, (_, limited_wall_ms) = _time_observer(task, lines[:2000], seed=seed, time_limit=time_limit)
    decile_size = max(len(lines) // 10, 1)
    return {
        "ground_actions": len(task.actions),
        "load_seconds": load_seconds + start_seconds,
        "step_ms": cpu_ms.mean(),
        "step_ms_first_tenth": cpu_ms[:decile_size].mean(),
        "step_ms_last_tenth": cpu_ms[-decile_size:].mean(),
        "step_ms_99th": np.quantile(cpu_ms, 0.99),
        "limited_wall_ms_99th": np.quantile(limited_wall_ms, 0.99),
        "limited_wall_ms_worst": limited_wall_ms.max(),
        "peak_mb": peak_mb,
    }


def run_in_subprocess(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, evaluated in a newly spawned process."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.command(help=__doc__)
@click.option("--only", multiple=True, type=click.Choice(list(INPUTS)), help="May be repeated.")
@click.option("--time-limit", default=0.01, show_default=True, help="Seconds per observation in the time-limited run.")
@seed_option
@out_option
def command(only: tuple[str, ...], time_limit: float, seed: int, out: Path) -> None:
    """Measure time and memory on the `INPUTS` named in `only`, or by default all, and write results to `out`."""
    results = {}
    for name in only or INPUTS:
        results[name] = row = run_in_subprocess(
            _measure_performance, *run_in_subprocess(_prepare_inputs, name, seed), seed, time_limit
        )
        click.echo(f"{name}: " + ", ".join(f"{key} {value:.6g}" for key, value in row.items()))
    write_results(out, results)
