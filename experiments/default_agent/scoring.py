"""Score `sips`, with no option but the agent, on varied populations of agents."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.experiments.common import out_option, write_results
from sips_up.experiments.default_agent.populations import (
    Episode,
    data_option,
    read_episodes,
    sample_option,
    summarise_posteriors,
)
from sips_up.recognition.result import Result, recognize


def _recognize_episodes(episodes: Sequence[Episode], **settings: Any) -> list[Result]:
    """Return the result of `recognize` with `settings` for each of `episodes`."""
    return [recognize(episode.task, episode.observations, **settings) for episode in episodes]


def _group_by_population(episodes: Sequence[Episode], values: Sequence[Any]) -> dict[str, Any]:
    """Return `values`, a number or array for each of `episodes`, flattened into one list per `episode.population`."""
    groups: dict[str, list[float]] = defaultdict(list)
    for episode, value in zip(episodes, values, strict=True):
        groups[episode.population].extend(np.ravel(value))
    return groups


@click.command(help=__doc__)
@data_option
@sample_option
@click.option("--agent", default="default", show_default=True, help="A preset name or an agent file.")
@click.option("--seeds", default=3, type=click.IntRange(min=1), show_default=True)
@click.option("--pruning", is_flag=True, help="Also compare seed 0 with a run that prunes nothing.")
@out_option
def command(data: Path, sample: int | None, agent: str, seeds: int, pruning: bool, out: Path) -> None:
    """Score `sips` with `agent` on each data set in `data`, for `seeds` seeds, and write results to `out`."""
    episodes = read_episodes(data, sample)
    runs = [_recognize_episodes(episodes, agent=agent, seed=seed) for seed in range(seeds)]
    results: dict[str, Any] = {
        "seeds": [summarise_posteriors(episodes, [result.posteriors for result in run]) for run in runs]
    }
    seconds = [result.start_seconds + sum(result.step_seconds) for result in runs[0]]
    results["seconds"] = {name: np.mean(values) for name, values in _group_by_population(episodes, seconds).items()}
    if seeds > 1:
        deviations = [
            np.std([run[index].posteriors[:, episode.true_goal] for run in runs], axis=0)
            for index, episode in enumerate(episodes)
        ]
        groups = _group_by_population(episodes, deviations)
        results["seed_deviation_99th"] = {name: np.quantile(values, 0.99) for name, values in groups.items()}
    if pruning:
        pairs = zip(runs[0], _recognize_episodes(episodes, agent=agent, negligible=0), strict=True)
        max_differences = [np.abs(pruned.posteriors - unpruned.posteriors).max() for pruned, unpruned in pairs]
        results["pruning"] = {
            name: max(values) for name, values in _group_by_population(episodes, max_differences).items()
        }
    write_results(out, results)
    click.echo((out / "results.json").read_text(encoding="utf-8"))
