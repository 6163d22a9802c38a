"""Score policy summaries under reconstructors that differ from the one that their extractor assumed."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.plots.summaries import plot_accuracies
from sips_up.summaries import (
    Agent,
    MaxEntIRL,
    RandomField,
    Reconstructor,
    accuracy,
    active_learning,
    machine_teaching,
    random_summary,
    robust_summary,
)
from sips_up.summaries.hiv import Treatment, hiv_agent
from sips_up.summaries.worlds import gridworld, pacman

BUDGETS = {"gridworld": 48, "pacman": 24, "hiv": 24}
TRAJECTORY_LENGTHS = {f"irl, length {length}": length for length in (2, 3, 4)}
LENGTH_SCALES = {f"imitation, scale {scale}": scale for scale in (1, 10)}

Scores = dict[str, dict[str, list[float]]]  # [extractor][reconstructor][restart]


def sample_agents(domain: str, restart_count: int, rng: np.random.Generator) -> list[Agent]:
    """Return `restart_count` random agents whose policies are to be summarised, for `domain`, a key of `BUDGETS`.

    Each "gridworld" agent has new tile colours, and each "hiv" agent new simulated patients and state clusters.
    "pacman" has only one maze, so its agent is repeated.
    """
    if domain == "gridworld":
        return [gridworld(seed=rng) for _ in range(restart_count)]
    if domain == "pacman":
        return [pacman()] * restart_count
    treatment = Treatment(seed=rng)
    return [hiv_agent(treatment, seed=rng) for _ in range(restart_count)]


def compare_extractors(agents: Sequence[Agent], summary_size: int, rng: np.random.Generator) -> tuple[Scores, str, str]:
    """Summarise the policy of each of `agents` in `summary_size` states, and score each reconstruction of it.

    An extractor selects a summary's states, and a reconstructor infers the policy from them. Return the accuracies as
    [extractor][reconstructor][agent], then the names of the best IRL extractor and of the best imitation extractor,
    each judged by the reconstructor that it assumes.
    """
    scores: Scores = defaultdict(lambda: defaultdict(list))
    random_fields = {
        agent: {name: RandomField(agent, length_scale) for name, length_scale in LENGTH_SCALES.items()}
        for agent in set(agents)
    }
    restarts = []
    for agent in agents:
        reconstructors: dict[str, Reconstructor] = {"irl": MaxEntIRL(agent), **random_fields[agent]}
        summaries = {
            name: machine_teaching(agent, summary_size, length, seed=rng) for name, length in TRAJECTORY_LENGTHS.items()
        }
        summaries |= {
            name: active_learning(field, summary_size, seed=rng) for name, field in random_fields[agent].items()
        }
        summaries["random"] = random_summary(agent, summary_size, seed=rng)
        restarts.append((agent, reconstructors, summaries))
        for extractor, summary in summaries.items():
            for name, reconstructor in reconstructors.items():
                scores[extractor][name].append(accuracy(agent, summary, reconstructor))
    best_length = max(TRAJECTORY_LENGTHS, key=lambda name: sum(scores[name]["irl"]))
    best_scale = max(LENGTH_SCALES, key=lambda name: sum(scores[name][name]))
    for agent, reconstructors, summaries in restarts:
        best_reconstructors = [reconstructors["irl"], reconstructors[best_scale]]
        summary = robust_summary(
            agent, summary_size, best_reconstructors, starts=[summaries[best_length], summaries[best_scale]], seed=rng
        )
        for name, reconstructor in reconstructors.items():
            scores["robust"][name].append(accuracy(agent, summary, reconstructor))
    return scores, best_length, best_scale


@click.command()
@out_option
@seed_option
@click.option("--restarts", default=20, type=click.IntRange(min=2), show_default=True)
@click.option(
    "--domain",
    "domains",
    multiple=True,
    type=click.Choice(list(BUDGETS)),
    help="Run only this domain; may be repeated.",
)
def command(out: Path, seed: int, restarts: int, domains: tuple[str, ...]) -> None:
    """Score each summary extractor under each reconstructor.

    details.json has every trajectory length and length scale. results.json gives each family the
    setting that scores best under its own reconstructor. A restart draws new colours, or new
    patients and clusters.
    """
    results, details, matrices = {}, {}, {}
    for (domain, summary_size), rng in zip(BUDGETS.items(), np.random.default_rng(seed).spawn(3), strict=True):
        if domains and domain not in domains:
            continue
        start_time = time.process_time()
        with threadpool_limits(1):
            scores, best_length, best_scale = compare_extractors(
                sample_agents(domain, restarts, rng), summary_size, rng
            )
        means = {
            extractor: {reconstructor: float(np.mean(accuracies)) for reconstructor, accuracies in row.items()}
            for extractor, row in scores.items()
        }
        extractor_by_family = {"irl": best_length, "imitation": best_scale, "random": "random", "robust": "robust"}
        results[domain] = {
            family: {"irl": means[extractor]["irl"], "imitation": means[extractor][best_scale]}
            for family, extractor in extractor_by_family.items()
        }
        seconds = time.process_time() - start_time
        details[domain] = {
            "best_settings": [best_length, best_scale],
            "worst_accuracy": {
                family: np.minimum(scores[extractor]["irl"], scores[extractor][best_scale]).mean()
                for family, extractor in extractor_by_family.items()
            },
            "cpu_seconds": seconds,
            "accuracy_by_restart": scores,
        }
        matrices[f"{domain}, k = {summary_size}"] = scores
        logging.getLogger("sips_up").info("%s took %.0f s", domain, seconds)
        for family, row in results[domain].items():
            click.echo(f"{domain:10}{family:10} read by IRL {row['irl']:.3f}, by imitation {row['imitation']:.3f}")
    write_results(out, results)
    (out / "details.json").write_text(json.dumps(details, indent=2) + "\n", encoding="utf-8")
    plot_accuracies(matrices).savefig(out / "summaries.png")
