"""Time the default method through every interface, and score it on the same cases.

Without --data the cases are the bundled ones. Times are CPU time unless they say otherwise.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
lazy from unified_planning.io import PDDLReader

from sips_up import pddl
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.evaluation.metrics import compute_log_loss, compute_scores
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    SIPS_UP_COMMAND,
    find_dataset_directory,
    measure_process_usage,
    out_option,
    write_results,
)
from sips_up.loading import Case, find_cases, load_task, read_case, read_observations
from sips_up.loading.loaded_cases import load_case
from sips_up.recognition.registry import start
from sips_up.recognition.result import recognize
lazy from sips_up.plugin import GoalRecognizer

_IMPORT_COMMAND = [sys.executable, "-c", "import numba, tarski.io, clingo"]
_REPEAT_COUNT = 7
# InversePlanning.jl 7d530bb, warm, with compiled domains and memoised h_add: CPU ms per step, and CPU ms from files to
# answer. On that machine `_time_reference_loop` took `_AUTHORS_LOOP_SECONDS`.
_AUTHORS_MS = {
    "taxi": (14, 28_700),
    "doors-keys-gems": (16, None),
    "block-words": (34, 30_100),
    "intrusion-detection": (308, 31_200),
}
_AUTHORS_LOOP_SECONDS = 0.11


def _read_case_groups(data_directory: Path | None) -> dict[str, list[Case]]:
    """Return the paper's cases in `data_directory` by domain, or the bundled cases if `data_directory` is None.

    The handcrafted split is a separate group, as the paper's Table 1 excludes it.
    """
    roots = (
        [find_dataset_directory(data_directory, "paper")]
        if data_directory
        else [pddl.ROOT / name for name in pddl.domains()]
    )
    groups: dict[str, list[Case]] = {}
    for path in find_cases(roots):
        name = path.parent.parent.name + " handcrafted" * (path.parent.name == "handcrafted")
        groups.setdefault(name, []).append(read_case(path))
    return groups


def _benchmark_python_api(cases: list[Case], seed_count: int, agent: str) -> dict[str, Any]:
    """Return the accuracy and CPU times of `recognize` with `agent` on `cases`, over `seed_count` seeds.

    Each run has a new observer, whose start-up is timed separately from its steps.
    """
    results = []
    for _, task, observations, goal in map(load_case, cases):
        for seed in range(seed_count):
            results.append(recognize(task, observations, seed=seed, agent=agent))
            results[-1].true_goal = goal
    step_seconds = np.concatenate([result.step_seconds for result in results])
    quartile_probs = np.array([compute_scores(result).p[:3] for result in results])
    losses = [compute_log_loss(result) for result in results]
    deviations = [
        np.std([run.posteriors[:, run.true_goal] for run in results[offset : offset + seed_count]], axis=0)
        for offset in range(0, len(results), seed_count)
    ]
    return {
        "cases": len(cases),
        "p": quartile_probs.mean(axis=0),
        "p_seed_0": quartile_probs[::seed_count].mean(axis=0),
        "log_loss": np.mean(losses),
        "log_loss_seed_0": np.mean(losses[::seed_count]),
        "seed_deviation": np.concatenate(deviations).mean(),
        "seed_deviation_99th": np.quantile(np.concatenate(deviations), 0.99),
        "step_ms": 1e3 * step_seconds.mean(),
        "step_ms_99th": 1e3 * np.quantile(step_seconds, 0.99),
        "steps": len(step_seconds) / len(results),
        "start_ms": 1e3 * np.mean([result.start_seconds for result in results]),
    }


def _measure_min_seconds(*jobs: Callable[[], float]) -> list[float]:
    """Call each of `jobs`, which returns its own duration in seconds, `_REPEAT_COUNT` times; return each minimum.

    The calls are interleaved to equalise background load.
    """
    return np.min([[job() for job in jobs] for _ in range(_REPEAT_COUNT)], axis=0).tolist()


def _time_reference_loop() -> float:
    """Return the CPU seconds of a fixed Python loop, which is used to scale times between machines."""
    start_time, table = time.process_time(), {}
    for index in range(2_000_000):
        table[index * 2654435761 % 65521] = index
    return time.process_time() - start_time


def _compute_speedups(name: str, results: dict[str, Any]) -> dict[str, float]:
    """Return the ratios of InversePlanning.jl's times in the domain `name` to ours, adjusted for machine speed.

    `results` has our measurements by interface, as in results.json. Their start-up, of 7 to 9 s, counts only in
    "files_to_answer".
    """
    machine_factor = results["machine"]["reference loop"]["seconds"] / _AUTHORS_LOOP_SECONDS
    (step_ms, total_ms), metrics = _AUTHORS_MS[name], results["python"][name]
    ratios = {
        "step": machine_factor * step_ms / metrics["step_ms"],
        "with_our_start": machine_factor * step_ms / (metrics["step_ms"] + metrics["start_ms"] / metrics["steps"]),
    }
    if total_ms:
        ratios["files_to_answer"] = machine_factor * total_ms / 1e3 / results["command_line"][name]["seconds"]
    return ratios


def _benchmark_engine(domain: str) -> dict[str, float]:
    """Return the start and step times of the unified-planning plugin, on the first bundled case of `domain`.

    "ratio" is its step time divided by that of the Python API.
    """
    case = read_case(pddl.case_folder(domain, pddl.cases(domain)[0]))
    task = load_task(case.domain, case.problem, case.goals)
    observations = read_observations(task, case.observations)
    reader = PDDLReader()
    text = case.problem.text.replace("<HYPOTHESIS>", task.goal_names[0])
    problem = reader.parse_problem_string(case.domain.text, text)
    plan = reader.parse_plan_string(problem, "\n".join(observation.text for observation in observations))

    def time_steps(observer: Any, inputs: Sequence[Any]) -> float:
        """Pass each of `inputs` to `observer.observe`, and return the mean CPU seconds per call."""
        start_time = time.process_time()
        for observation in inputs:
            observer.observe(observation)
        return (time.process_time() - start_time) / len(inputs)

    with GoalRecognizer() as engine:
        start_time = read_cpu_seconds()
        engine.start(problem, task.goal_names)
        start_seconds = read_cpu_seconds() - start_time
        engine_step, python_step = _measure_min_seconds(
            lambda: time_steps(engine.start(problem, task.goal_names), plan.actions),
            lambda: time_steps(start(task), observations),
        )
    return {"start_seconds": start_seconds, "step_ms": 1e3 * engine_step, "ratio": engine_step / python_step}


def _benchmark_command_line(cases: list[Case]) -> dict[str, float]:
    """Return the CPU seconds and peak MB of `sips-up infer` on the longest of `cases`.

    "ratio_to_imports" divides that time by the time of a process that only imports numba, tarski and clingo.
    """
    longest_case = max(cases, key=lambda case: len(case.observations.text))
    command = [*SIPS_UP_COMMAND, "infer", str(longest_case.path)]
    infer_seconds, import_seconds = _measure_min_seconds(
        lambda: measure_process_usage(command)[0], lambda: measure_process_usage(_IMPORT_COMMAND)[0]
    )
    return {
        "seconds": infer_seconds,
        "ratio_to_imports": infer_seconds / import_seconds,
        "peak_mb": measure_process_usage(command)[1],
    }


@click.command(help=__doc__)
@click.option("--data", type=DATA_DIRECTORY, help="Cases in DOMAIN/SPLIT/, or a directory with paper/.")
@click.option("--seeds", default=5, type=click.IntRange(min=1), show_default=True)
@click.option("--agent", default="default", show_default=True, help="The agent for the Python API's runs.")
@click.option("--compiling", is_flag=True, help="Also time a first run, with nothing compiled.")
@out_option
def command(data: Path | None, seeds: int, agent: str, compiling: bool, out: Path) -> None:
    """Time the Python API, command line and plugin on `data` or the bundled cases, and write results to `out`."""
    groups = _read_case_groups(data)
    # This runs first, because a child's peak memory includes that of this process at the fork.
    command_line_results = {name: _benchmark_command_line(cases) for name, cases in groups.items()}
    results: dict[str, Any] = {
        "machine": {"reference loop": {"seconds": _measure_min_seconds(_time_reference_loop)[0]}},
        "python": {name: _benchmark_python_api(cases, seeds, agent) for name, cases in groups.items()},
        "command_line": command_line_results,
        "engine": {domain: _benchmark_engine(domain) for domain in pddl.domains()},
    }
    if data:
        compared_domains = [name for name in _AUTHORS_MS if name in groups]
        results["ratios"] = {name: _compute_speedups(name, results) for name in compared_domains}
    if compiling:
        case = next(iter(groups.values()))[0]
        with tempfile.TemporaryDirectory() as directory:
            first_run = measure_process_usage([*SIPS_UP_COMMAND, "infer", str(case.path)], NUMBA_CACHE_DIR=directory)
        results["first_run"] = {"infer": {"seconds": first_run[0], "peak_mb": first_run[1]}}
    write_results(out, results)
    for interface, rows in results.items():
        click.echo(interface)
        for name, row in rows.items():
            rounded = {key: np.round(value, 3).tolist() for key, value in row.items()}
            click.echo(f"  {name:30}{json.dumps(rounded)}")
