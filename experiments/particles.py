"""Compare `sips-paper` with its authors' implementation, and with `sips` on noisy state observations."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up.evaluation.metrics import compute_scores
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.experiments.paper.trials import STUDY_SETTINGS
from sips_up.loading import find_cases, read_case
from sips_up.loading.loaded_cases import load_case
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import replay_observations
from sips_up.plots.style import COLOURS, new_figure
from sips_up.recognition.result import recognize
from sips_up.simulation.simulator import sample_state_observation

# InversePlanning.jl 7d530bb at the same settings, warm and compiled, on one core of an AMD EPYC:
# CPU ms and expansions per step, P at the quartiles, and the number of seeds.
AUTHORS_RESULTS = {
    ("taxi", "optimal"): (25, 65, (0.43, 0.54, 0.61), 1),
    ("taxi", "suboptimal"): (28, 77, (0.46, 0.45, 0.61), 1),
    ("doors-keys-gems", "optimal"): (35, 67, (0.39, 0.61, 0.78), 1),
    ("doors-keys-gems", "suboptimal"): (29, 82, (0.40, 0.50, 0.68), 1),
    ("block-words", "optimal"): (68, 205, (0.38, 0.72, 0.77), 3),
    ("block-words", "suboptimal"): (66, 234, (0.48, 0.79, 0.84), 3),
    ("intrusion-detection", "optimal"): (432, 851, (0.54, 0.75, 0.75), 1),
    ("intrusion-detection", "suboptimal"): (401, 760, (0.51, 0.82, 0.82), 1),
}
PARTICLE_COUNTS = (10, 30, 100, 300, 1000)
SCALING_CASE_COUNT = 3
FLIP_PROBABILITY = 0.05
LOST_THRESHOLD = 1e-3  # the true goal counts as lost if its final posterior is below this
PUBLISHED_SETTINGS = STUDY_SETTINGS["sips-paper"]
NOISY_STATE_METHODS: dict[str, tuple[str, Mapping[str, Any]]] = {
    "sips": ("sips", STUDY_SETTINGS["sips"]),
    "sips-paper": ("sips-paper", {}),
    "as published": ("sips-paper", PUBLISHED_SETTINGS),
    "as published, both moves": ("sips-paper", {**PUBLISHED_SETTINGS, "goal_moves": 1, "replan_moves": 1}),
    "as published, 100 per goal": ("sips-paper", {**PUBLISHED_SETTINGS, "particles_per_goal": 100}),
}


class Episode(NamedTuple):
    """A case's task and observations, with the index of its true goal."""

    task: Task
    observations: list[Observation]
    goal: int


def load_episodes(directory: Path) -> list[Episode]:
    """Return an episode for each case in `directory`; raise InputError if one has no true goal."""
    cases = map(load_case, map(read_case, find_cases([directory])))
    return [Episode(case.task, case.observations, case.known_goal) for case in cases]


def convert_to_noisy_states(episodes: Sequence[Episode], seed: int) -> list[Episode]:
    """Return `episodes` with each action replaced by a noisy observation of the state that it leads to.

    Each fact is observed wrongly with probability `FLIP_PROBABILITY`.
    """
    rng, noisy_episodes = np.random.default_rng(seed), []
    for task, observations, goal in episodes:
        flip_rates = np.full(len(task.facts), FLIP_PROBABILITY)
        states = replay_observations(task, observations)[1:]
        noisy_episodes.append(
            Episode(task, [sample_state_observation(task, state, flip_rates, rng) for state in states], goal)
        )
    return noisy_episodes


def evaluate_method(
    repetitions: Sequence[Sequence[Episode]], seed: int, method: str, **settings: Any
) -> dict[str, Any]:
    """Run `method` with `settings`, and return its ms and search nodes per step, start-up included.

    `repetitions` has a list of episodes for each repeat, all of the same cases in the same order. With two or more,
    also return the true goal's posterior at the quartiles, its sampling errors, and the fraction of runs in which it
    ends under `LOST_THRESHOLD`.
    """
    quartile_probs, lost_flags, seconds, node_count, step_count = [], [], 0.0, 0, 0
    for index, (task, observations, goal) in enumerate(episode for episodes in repetitions for episode in episodes):
        result = recognize(task, observations, method, seed=[seed, index], **settings)
        result.true_goal = goal
        quartile_probs.append(compute_scores(result).p[:3])
        lost_flags.append(result.posteriors[-1, goal] < LOST_THRESHOLD)
        seconds += result.start_seconds + sum(result.step_seconds)
        node_count, step_count = node_count + result.nodes, step_count + len(observations)
    table = np.reshape(quartile_probs, (len(repetitions), -1, 3))
    metrics: dict[str, Any] = {"ms_per_step": 1e3 * seconds / step_count, "nodes_per_step": node_count / step_count}
    if len(repetitions) > 1:
        case_count = table.shape[1]
        metrics |= {
            "cases": case_count,
            "lost": np.mean(lost_flags),
            "p": table.mean(axis=(0, 1)),
            "error_over_cases": table.mean(axis=0).std(axis=0) / np.sqrt(max(case_count - 1, 1)),
            "spread_of_one_seed": np.sqrt(table.var(axis=0, ddof=1).sum(axis=0)) / case_count,
        }
    return metrics


def compare_with_authors(key: tuple[str, str], metrics: dict[str, Any], seed_count: int) -> dict[str, Any]:
    """Return `metrics` with the entry `key` (domain, split) of `AUTHORS_RESULTS`, and z-scores of the differences.

    `metrics` comes from `evaluate_method` with `seed_count` repetitions. The cases are the same, so only seeds cause
    sampling error. The authors' variance per seed is assumed to equal ours.
    """
    ms, nodes, p, authors_seed_count = AUTHORS_RESULTS[key]
    variance = metrics["spread_of_one_seed"] ** 2 * (1 / seed_count + 1 / authors_seed_count)
    error = np.sqrt(variance + 0.01**2 / 12)  # the variance of rounding their values to two decimals
    return {
        "domain": key[0],
        "split": key[1],
        **metrics,
        "authors": {"ms_per_step": ms, "nodes_per_step": nodes, "p": p},
        "error_of_difference": error,
        "z": (metrics["p"] - p) / error,
        "speed_ratio": ms / metrics["ms_per_step"],
    }


def format_tables(results: dict[str, Any]) -> str:
    """Return `results` as Markdown tables: published settings, default settings, scaling and noisy states."""

    def format_fractions(values: Sequence[float]) -> str:
        """Return `values` separated by spaces, each with two decimals and no leading zero."""
        return " ".join(f"{value:.2f}".removeprefix("0") for value in values)

    def format_table(header: str, rows: list[list[str]]) -> str:
        """Return a Markdown table of `rows`; `header` has the column titles, separated by ", "."""
        return format_markdown_table(header.split(", "), rows)

    comparison_rows = [
        [
            f"{row['domain']}, {row['split']} ({row['cases']})",
            *map(format_fractions, (row["p"], row["authors"]["p"], row["error_of_difference"])),
            f"{row['nodes_per_step']:.0f} / {row['authors']['nodes_per_step']}",
            f"{row['ms_per_step']:.2f} / {row['authors']['ms_per_step']}",
            f"{row['speed_ratio']:.0f}",
        ]
        for row in results["faithful"]
    ]
    default_rows = [
        [
            f"{row['domain']}, {row['split']} ({row['defaults']['cases']})",
            format_fractions(row["defaults"]["p"]),
            *(format_fractions([metrics["lost"]]) for metrics in (row["defaults"], row)),
            f"{row['defaults']['ms_per_step']:.2f}",
        ]
        for row in results["faithful"]
    ]
    scaling_rows = [[name, *(f"{ms:.2f}" for ms in row)] for name, row in results["scaling"].items()]
    noisy_rows = [
        [
            name,
            format_fractions(row["p"]),
            format_fractions(row["error_over_cases"]),
            format_fractions([row["lost"]]),
            f"{row['ms_per_step']:.2f}",
        ]
        for name, row in results["noisy_states"].items()
    ]
    header = "Cases, P, Authors' P, Error of the difference, Nodes / theirs, ms / theirs, Ratio"
    return "\n".join(
        [
            format_table(header, comparison_rows),
            format_table("At its defaults, P, Lost, Lost as published, ms per step", default_rows),
            format_table(", ".join(["ms per step by particles per goal", *map(str, PARTICLE_COUNTS)]), scaling_rows),
            format_table("Block Words as noisy states, P, Error over cases, Lost, ms per step", noisy_rows),
        ]
    )


def plot_scaling(scaling: dict[str, list[float]], path: Path) -> None:
    """Save to `path` a log-log plot of `scaling`, each domain's ms per step at each of `PARTICLE_COUNTS`."""
    figure = new_figure(5, 3.5)
    axes = figure.subplots()
    for (domain, times), colour in zip(scaling.items(), COLOURS, strict=False):
        axes.loglog(PARTICLE_COUNTS, times, "o-", color=colour, label=domain)
    max_initial_ms = max(times[0] for times in scaling.values())
    axes.loglog(
        PARTICLE_COUNTS, np.multiply(PARTICLE_COUNTS, max_initial_ms / PARTICLE_COUNTS[0]), "k:", label="linear"
    )
    axes.set(xlabel="particles per goal", ylabel="CPU ms per step")
    axes.legend(frameon=False)
    figure.savefig(path)


@click.command()
@click.option("--data", required=True, type=DATA_DIRECTORY, help="The paper's cases, as DOMAIN/SPLIT.")
@out_option
@seed_option
@click.option("--seeds", default=5, type=click.IntRange(min=2), show_default=True)
def command(data: Path, out: Path, seed: int, seeds: int) -> None:
    """Measure SIPS as published on the paper's trajectories. It takes a CPU minute or two.

    The authors' figures are for InversePlanning.jl 7d530bb, warm and with compiled domains, on
    another machine: three seeds on Block Words and one elsewhere. In the mazes it has its own
    distance heuristic. The true goal is lost if it ends under .001.
    """
    data = find_dataset_directory(data, "paper")
    results: dict[str, Any] = {"seeds": seeds, "particles": PARTICLE_COUNTS, "faithful": [], "scaling": {}}
    block_episodes = []
    for domain, split in AUTHORS_RESULTS:
        logging.getLogger("sips_up").info("%s, %s", domain, split)
        episodes = load_episodes(data / domain / split)
        metrics = evaluate_method([episodes] * seeds, seed, "sips-paper", **PUBLISHED_SETTINGS)
        # domains with many goals are much slower, so they get fewer cases
        default_subset = episodes[:: max(len(episodes[0].task.goals) // 4, 1)]
        default_metrics = evaluate_method([default_subset] * 2, seed, "sips-paper")
        row = compare_with_authors((domain, split), metrics, seeds) | {"defaults": default_metrics}
        results["faithful"].append(row)
        if split == "suboptimal":
            scaling_subset = episodes[:: -(-len(episodes) // SCALING_CASE_COUNT)]
            runs = [
                evaluate_method(
                    [scaling_subset], seed, "sips-paper", **{**PUBLISHED_SETTINGS, "particles_per_goal": count}
                )
                for count in PARTICLE_COUNTS
            ]
            results["scaling"][domain] = [run["ms_per_step"] for run in runs]
        if domain == "block-words":
            block_episodes += episodes
    repetitions = [convert_to_noisy_states(block_episodes, seed * seeds + repeat) for repeat in range(seeds)]
    results["noisy_states"] = {
        name: evaluate_method(repetitions, seed, method, flip=FLIP_PROBABILITY, **settings)
        for name, (method, settings) in NOISY_STATE_METHODS.items()
    }
    write_results(out, results)
    (out / "tables.md").write_text(format_tables(results), encoding="utf-8")
    plot_scaling(results["scaling"], out / "scaling.png")
    click.echo(format_tables(results), nl=False)
