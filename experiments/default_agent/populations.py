"""Fully observed trajectories of varied populations of agents, and a recogniser's scores on them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from sips_up.errors import InputError
from sips_up.evaluation.human import JudgementPairs, compute_agreement
from sips_up.evaluation.metrics import (
    average_over_domains,
    compute_calibration,
    compute_prefix_rows,
    compute_quartile_rows,
    compute_scores,
)
from sips_up.experiments.benchmark.cases import sample_per_group
from sips_up.experiments.common import DATA_DIRECTORY
from sips_up.loading import find_cases, read_case, read_judgements
from sips_up.loading.loaded_cases import load_cases
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.result import Result

PREFIX_POPULATION, JUDGED_POPULATION = "benchmark prefixes", "judged"
# The first glob pattern that matches a case's directory determines its population. The number is the population's
# weight in the fit. Unsolvable Sokoban has a low weight: its decoy goals are all reachable, so the fit would learn that
# agents prefer unreachable goals.
POPULATIONS = {
    "handcrafted": ("paper/*/handcrafted", 1.2),
    "intrusion": ("paper/intrusion-detection/*", 1.2),
    "paper": ("paper/*/*", 2.0),
    PREFIX_POPULATION: ("benchmark/*/100", 3.0),
    "tower of london": ("people/tower-of-london/*", 1.8),
    "unsolvable sokoban": ("people/sokoban/unsolvable", 0.18),
    "solvable sokoban": ("people/sokoban/solvable", 2.3),
    JUDGED_POPULATION: ("human/*", 1.9),
}

data_option = click.option(
    "--data", required=True, type=DATA_DIRECTORY, help="A directory with paper/, benchmark/, people/ and human/."
)
sample_option = click.option("--sample", type=click.IntRange(min=1), help="Cases per directory.  [default: all]")


class Episode(NamedTuple):
    """A fully observed case, with the population and domain that determine its weight."""

    population: str
    domain: str
    name: str
    task: Task
    observations: list[Observation]
    true_goal: int  # an index into the goal list
    judgements: tuple[list[int], Floats] | None  # the judged steps, and human probabilities as [judged step, goal]

    @property
    def scored_rows(self) -> list[int]:
        """The indices of the posteriors to score: at `PREFIX_FRACTIONS` for benchmark plans, else the quartiles."""
        observation_count = len(self.observations)
        return (
            compute_prefix_rows(observation_count)
            if self.population == PREFIX_POPULATION
            else compute_quartile_rows(observation_count + 1)
        )


def read_episodes(data_directory: Path, sample_size: int | None = None) -> list[Episode]:
    """Return the episodes of each data set of `POPULATIONS` in `data_directory`; raise InputError if it has none.

    Up to `sample_size` cases are read from each directory, or all if `sample_size` is None. Within a directory,
    episodes that share a task are adjacent.
    """
    directories: dict[Path, str] = {}
    for population, (pattern, _) in POPULATIONS.items():
        for directory in sorted(data_directory.glob(pattern)):
            if directory.is_dir() and not directory.parent.name.endswith("-noisy"):
                directories.setdefault(directory, population)
    if not directories:
        raise InputError("holds none of paper/, benchmark/, people/ and human/", str(data_directory))
    return [
        episode
        for directory, population in directories.items()
        for episode in _read_directory(
            directory, population, directory.relative_to(data_directory).parts[1], sample_size
        )
    ]


def _read_directory(directory: Path, population: str, domain: str, sample_size: int | None) -> Iterator[Episode]:
    """Yield an episode, labelled `population` and `domain`, for each case in `directory` with observations and a goal.

    Up to `sample_size` cases are read, or all if `sample_size` is None.
    """
    cases = map(read_case, sample_per_group(find_cases([directory]), lambda path: 0, sample_size))
    for case, task, observations, goal in load_cases(cases):
        judgements = case.judgements and read_judgements(case.judgements, task)
        if observations and goal is not None:
            yield Episode(population, domain, str(case.path), task, observations, goal, judgements)


def compute_episode_weights(episodes: Sequence[Episode]) -> Floats:
    """Return a weight for each of `episodes`. Those of a population (data set) sum to 1, split equally by domain."""
    episode_counts = Counter((episode.population, episode.domain) for episode in episodes)
    domain_counts = Counter(population for population, _ in episode_counts)
    return np.array(
        [
            1 / episode_counts[episode.population, episode.domain] / domain_counts[episode.population]
            for episode in episodes
        ]
    )


def summarise_posteriors(episodes: Sequence[Episode], posteriors: Sequence[Floats]) -> dict[str, Any]:
    """Return the log loss by population (data set), Pearson's r with human judgements by domain, and prefix metrics.

    The last are the precision and calibration error on prefixes of benchmark plans, if there are any. `posteriors` has
    a [row, index into `task.goal_names`] array for each of `episodes`; row 0 is the prior.
    """
    losses: Counter[str] = Counter()
    prefix_scores = []
    pairs_by_domain: dict[str, list[JudgementPairs]] = {}
    for episode, rows, weight in zip(episodes, posteriors, compute_episode_weights(episodes), strict=True):
        task = episode.task
        result = Result(task.goal_names, rows, "", goal_ids=task.goal_ids)
        result.true_goal = episode.true_goal
        episode_scores = compute_scores(result, episode.scored_rows)
        losses[episode.population] -= weight * np.log(np.maximum(episode_scores.p, 1e-300)).mean()
        if episode.population == PREFIX_POPULATION:
            prefix_scores.append((episode.domain, episode_scores.precision, episode_scores.confidence))
        if episode.judgements:
            steps, judgements = episode.judgements
            pairs_by_domain.setdefault(episode.domain, []).append(
                JudgementPairs(rows[steps].ravel(), judgements.ravel())
            )
    summary: dict[str, Any] = {"log_loss": dict(losses)}
    summary["r"] = {domain: compute_agreement(pairs, resample_count=0).r for domain, pairs in pairs_by_domain.items()}
    if prefix_scores:
        domains, precision, confidence = zip(*prefix_scores, strict=True)
        summary["precision"] = average_over_domains(precision, domains).mean
        summary["calibration_error"] = compute_calibration(confidence, precision).error
    return summary
