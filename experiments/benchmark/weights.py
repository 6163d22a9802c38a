"""Halve and double each long-gap weight, and score each domain with the best setting on the other domains."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.evaluation.metrics import average_over_domains, compute_scores
from sips_up.experiments.benchmark.cases import data_option, read_entries, recognize_entries, sample_option
from sips_up.experiments.benchmark.scoring import format_score_table, score_by_level
from sips_up.experiments.common import out_option, seed_option, write_results
from sips_up.recognition.gaps.long_gaps import GapWeights

_MIN_POSTERIOR = 1e-6  # added before the logarithm, so that one case cannot dominate the loss


@click.command(help=__doc__)
@out_option
@seed_option
@data_option
@sample_option
def command(out: Path, data: Path, sample: int | None, seed: int) -> None:
    """Score the benchmark in `data` with each `GapWeights` field halved and doubled, and write results to `out`."""
    default_weights, input_entries = GapWeights(), read_entries(data, sample)
    candidates = [default_weights] + [
        replace(default_weights, **{name: value * factor})
        for name, value in asdict(default_weights).items()
        for factor in (0.5, 2)
    ]
    runs = [list(recognize_entries(input_entries, seed=seed, gaps=True, weights=weights)) for weights in candidates]
    entries = [entry for entry, _ in runs[0]]
    domains = np.array([entry.domain for entry in entries])
    posteriors = np.array([[compute_scores(result, [-1]).p[0] for _, result in run] for run in runs])
    losses = -np.log(posteriors.T + _MIN_POSTERIOR)  # [case, candidate]
    mean_losses = average_over_domains(losses, domains).mean
    best_by_domain = {
        name: int(average_over_domains(losses[domains != name], domains[domains != name]).mean.argmin())
        for name in sorted(set(domains))
    }
    held_out_results = [runs[best_by_domain[entry.domain]][index][1] for index, entry in enumerate(entries)]
    results: dict[str, Any] = {
        "weights": asdict(candidates[mean_losses.argmin()]),
        "trials": [
            {**asdict(weights), "log_loss": loss} for weights, loss in zip(candidates, mean_losses, strict=True)
        ],
        "weights_without": {name: asdict(candidates[index]) for name, index in best_by_domain.items()},
        "left out": score_by_level(entries, held_out_results),
    }
    write_results(out, results)
    click.echo("\n".join(map(str, results["trials"])))
    click.echo(format_score_table("left out", results["left out"]))
