"""Compare the baselines with their published results, and the cost of PRP with that of SIPS."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.baselines.landmarks import HEURISTICS, Landmarks
from sips_up.errors import InputError
from sips_up.evaluation.comparison import compare, summarise_records, write_csv
from sips_up.evaluation.metrics import TIE_TOLERANCE, average_over_domains
from sips_up.evaluation.suite import run_suite
from sips_up.experiments.benchmark.cases import LEVELS
from sips_up.experiments.common import DATA_DIRECTORY, out_option, require_success, seed_option, write_results
from sips_up.experiments.paper.published import PAPER, REPLICATION
from sips_up.loading import Source, find_cases, load_task, read_case
from sips_up.loading.loaded_cases import load_case
from sips_up.planning.tasks.task import Task
from sips_up.plots.comparison import comparison_figure
from sips_up.recognition.result import Record

PARTS = ("paper", "sampled-birl", "landmarks", "speed")
METHODS = ("prp", "birl", "birl-oracle", "landmarks")
SPLITS = ("optimal", "suboptimal")

# Accuracy in percent at each of `LEVELS`, as stored with lp-recognizer. It excludes `UNPUBLISHED_DOMAINS`.
PUBLISHED_LANDMARKS = {
    "completion": (51.4, 71.3, 81.8, 93.8, 100.0, 45.2, 68.9, 83.8, 94.9),
    "uniqueness": (45.4, 65.5, 77.9, 90.8, 99.7, 33.4, 58.1, 74.8, 92.6),
}
UNPUBLISHED_DOMAINS = ("campus", "kitchen", "intrusion-detection")

Table = dict[str, dict[str, Any]]


def evaluate_on_paper_cases(data_directory: Path, output_directory: Path, seed: int) -> Table:
    """Return the scores of each of `METHODS` at its defaults on `data_directory`/paper, by domain and split.

    Also write paper.csv, paper.png and paper.jsonl, from which a rerun resumes, to `output_directory`.
    """
    directories = {
        (directory.parent.name, split): directory
        for split in SPLITS
        for directory in sorted(_require_directory(data_directory / "paper").glob(f"*/{split}"))
    }
    records = require_success(run_suite(directories.values(), METHODS, out=output_directory / "paper.jsonl", seed=seed))
    summaries = compare(records, "folder")
    write_csv(summaries, output_directory / "paper.csv")
    comparison_figure(summaries).savefig(output_directory / "paper.png")
    table = {}
    for ((domain, split), directory), method in product(sorted(directories.items()), METHODS):
        method_records = [
            record for record in records if record["method"] == method and directory in Path(record["case"]).parents
        ]
        row = table[f"{domain}/{split} {method}"] = _build_row(method_records)
        if method == "prp":
            steps = [step for record in method_records for step in record["diagnostics"]]
            row["calls_per_case"] = sum(step["calls"] for step in steps) / len(method_records)
            row["unproven_steps"] = sum(bool(step["unproven"]) for step in steps)
            published = REPLICATION.get((domain, split), {}).get(method)
            row["replication"] = published.p if published else None
    return table


def evaluate_sampled_birl(data_directory: Path, output_directory: Path, seed: int) -> Table:
    """Return Bayesian IRL's scores by domain on `data_directory`/paper, beside the published ones.

    Values are sampled for the paper's iteration counts, never solved exactly. Optimal and suboptimal trajectories are
    pooled. `output_directory` is unused.
    """
    table = {}
    for domain, method in product(PAPER, ("birl", "birl-oracle")):
        published = PAPER[domain][f"{method}-sampled"]
        iterations = published.nodes  # the paper's N for Bayesian IRL
        directories = [_require_directory(data_directory / "paper" / domain / split) for split in SPLITS]
        records = run_suite(directories, method, seed=seed, iterations=iterations, state_limit=0)
        row = _build_row(require_success(records))
        table[f"{domain} {method}"] = {**row, "iterations": iterations, "paper": published.p}
    return table


def evaluate_landmarks(data_directory: Path, output_directory: Path, seed: int) -> Table:
    """Return each landmark heuristic's scores on `data_directory`/benchmark, by percentage of actions observed.

    Accuracy is the percentage of cases whose true goal is among the top-ranked goals; spread is their mean number.
    `UNPUBLISHED_DOMAINS` are skipped. `output_directory` and `seed` are unused.
    """
    scores = defaultdict(list)
    for path in find_cases([_require_directory(data_directory / "benchmark")]):
        domain, noisy, _ = path.parents[1].name.partition("-noisy")
        if domain in UNPUBLISHED_DOMAINS:
            continue
        case, level = read_case(path), "noisy " * bool(noisy) + path.parent.name
        task, observers = _create_landmark_observers(*(source.text for source in case[1:4]))
        loaded = load_case(case, task)
        observations, goal = loaded.observations, loaded.known_goal
        for variant, initial_observer in observers.items():
            observer = copy.copy(initial_observer)
            for observation in observations:
                observer.observe(observation)
            goal_posterior = np.bincount(task.goal_ids, observer.posterior)
            is_top = goal_posterior >= goal_posterior.max() * (1 - TIE_TOLERANCE)
            is_hit, spread = is_top[task.goal_ids[goal]], is_top.sum()
            scores[variant, level].append(((100 * is_hit, spread, is_hit / spread), domain))
    table = {}
    for heuristic, count_initial in product(HEURISTICS, (False, True)):
        for level, published in zip(LEVELS, PUBLISHED_LANDMARKS[heuristic], strict=True):
            if level_scores := scores[(heuristic, count_initial), level]:
                mean = average_over_domains(*zip(*level_scores, strict=True)).mean
                row = dict(zip(("accuracy", "spread", "precision"), mean, strict=True))
                name = f"{heuristic}{', counting initial facts' * count_initial}: {level}"
                table[name] = {"cases": len(level_scores), **row, "published": published}
    return table


@lru_cache(64)
def _create_landmark_observers(*texts: str) -> tuple[Task, dict[tuple[str, bool], Landmarks]]:
    """Return the task of the domain, problem and goal `texts`, and a landmark observer for each variant.

    A variant is a heuristic's name and whether initial facts count as landmarks. The result is cached, because many
    cases share a problem, so copy an observer before using it.
    """
    task = load_task(*map(Source, texts, ("domain.pddl", "template.pddl", "hyps.dat"), strict=True))
    return task, {
        (heuristic, count_initial): Landmarks(task, heuristic=heuristic, count_initial=count_initial, gaps=True)
        for heuristic, count_initial in product(HEURISTICS, (False, True))
    }


def compare_speed(data_directory: Path, output_directory: Path, seed: int, sample_size: int = 6) -> Table:
    """Return the CPU ms per step of the methods sips and prp, and each one's ratio to that of sips, by domain.

    They run on up to `sample_size` random cases of each domain in `data_directory`/paper. `output_directory` is unused.
    """
    table, rng = {}, np.random.default_rng(seed)
    for domain in sorted(path.parent for path in _require_directory(data_directory / "paper").glob("*/optimal")):
        cases = find_cases([domain / split for split in SPLITS])
        sampled_cases = [cases[index] for index in rng.permutation(len(cases))[:sample_size]]
        records = require_success(run_suite(sampled_cases, ["sips", "prp"], seed=seed))
        records_by_method = {"sips": records[::2], "prp": records[1::2]}
        records_by_method["prp pyperplan"] = require_success(
            run_suite(sampled_cases, "prp", seed=seed, planner="pyperplan")
        )
        rows = {name: _build_row(method_records) for name, method_records in records_by_method.items()}
        for name, row in rows.items():
            table[f"{domain.name} {name}"] = {
                **{cost: row[cost] for cost in ("cases", "start_ms", "marginal_ms", "average_ms")},
                "marginal_ratio": row["marginal_ms"] / rows["sips"]["marginal_ms"],
                "average_ratio": row["average_ms"] / rows["sips"]["average_ms"],
            }
    return table


def _require_directory(directory: Path) -> Path:
    """Return `directory`, or raise InputError if it does not exist."""
    if not directory.is_dir():
        raise InputError("no such directory; --help gives the data's layout", str(directory))
    return directory


def _build_row(records: list[Record]) -> dict[str, Any]:
    """Return the case count, accuracy at the three quartiles, times and search nodes of one method's `records`."""
    summary = summarise_records(records)
    return {
        "cases": summary.cases,
        "p": summary.accuracy["p"].mean[:3],
        "top1_with_ties": summary.accuracy["ties_win"].mean[:3],
        **{f"{cost}_ms": 1000 * summary.costs[f"{cost}_seconds"].mean for cost in ("start", "marginal", "average")},
        "nodes": summary.costs["nodes"].mean,
        "cpu_seconds": sum(record["load_seconds"] + sum(record["step_seconds"]) for record in records),
    }


def _format_value(value: Any) -> str:
    """Return `value`, a number or an iterable of numbers, as text with two decimals for floats."""
    if isinstance(value, Iterable):
        return " ".join(map(_format_value, value))
    return f"{value:.2f}" if isinstance(value, float) else str(value)


@click.command()
@out_option
@seed_option
@click.option("--data", required=True, type=DATA_DIRECTORY, help="A directory with paper/ and benchmark/.")
@click.option("--part", "parts", multiple=True, type=click.Choice(PARTS), help="Run only this part; may be repeated.")
def command(out: Path, seed: int, data: Path, parts: tuple[str, ...]) -> None:
    """Measure PRP, Bayesian IRL and landmarks on the public data.

    --data holds cases as paper/DOMAIN/SPLIT/ and benchmark/DOMAIN/PERCENT/. The published landmark
    figures are those stored with lp-recognizer, and count ties as wins. The authors' PRP runs A*
    with h_add and stops at 1,000 nodes, whereas ours proves its costs optimal. BIRL's rewards and
    samplers are our own, so that part is not a rerun of the paper's code.
    """
    results = {}
    for name, part in zip(
        PARTS, (evaluate_on_paper_cases, evaluate_sampled_birl, evaluate_landmarks, compare_speed), strict=True
    ):
        if name in parts or not parts:
            results[name] = part(data, out, seed)
            write_results(out, results)
            click.echo(name)
            for label, row in results[name].items():
                cells = (f"{key} {_format_value(value)}" for key, value in row.items() if value is not None)
                click.echo(f"  {label}: {', '.join(cells)}")
