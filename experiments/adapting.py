"""Fit an agent model to half of the participants, and score it on the other half.

Each seed gives a new split, and each half is held out in turn. The default agent was itself fitted on populations that
include these participants, so its own score is in-sample.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.compilation.clock import read_cpu_seconds
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    write_results,
)
from sips_up.fitting.datasets import load_case_examples
from sips_up.fitting.goals import GoalFit, fit_to_goals
from sips_up.loading import find_cases, read_case


def _average_losses_by_directory(fit: GoalFit) -> dict[str, dict[str, float]]:
    """Return the mean log loss of the examples in `fit`, by their cases' last two parent directories.

    "before" is the loss under the initial agent, and "held_out" that under a fit which excluded the example's person.
    """
    directories = np.array(["/".join(Path(example.name).parts[-3:-1]) for example in fit.examples])
    losses_by_stage = {"before": fit.before, "held_out": fit.held_out}
    return {
        directory: {stage: losses[directories == directory].mean() for stage, losses in losses_by_stage.items()}
        for directory in sorted(set(directories.tolist()))
    }


@click.command(help=__doc__)
@click.option("--data", required=True, type=DATA_DIRECTORY, help="Cases named PERSON_TRIAL, or a parent of people/.")
@click.option("--agent", default="default", show_default=True, help="The agent that the fit starts from.")
@click.option("--seeds", default=3, type=click.IntRange(min=1), show_default=True)
@out_option
def command(data: Path, agent: str, seeds: int, out: Path) -> None:
    """Cross-validate a fit of `agent` on the people in `data`, over `seeds` two-fold splits; write results to `out`."""
    examples = load_case_examples(map(read_case, find_cases([find_dataset_directory(data, "people")])))
    runs: list[dict[str, Any]] = []
    for seed in range(seeds):
        start_time = read_cpu_seconds()
        order = np.random.default_rng(seed).permutation(len(examples))
        fit = fit_to_goals([examples[index] for index in order], agent=agent, folds=2, seed=seed)
        run = {"seed": seed, "seconds": read_cpu_seconds() - start_time, **fit.log_loss()}
        runs.append(run | {"gain": fit.gain(), "folders": _average_losses_by_directory(fit)})
    write_results(out, {"cases": len(fit.examples), "people": len(set(fit.people)), "runs": runs})
    stages = ["before", "fitted", "held_out"]
    rows = [[str(run["seed"]), *(f"{run[stage]:.3f}" for stage in stages)] for run in runs]
    click.echo(format_markdown_table(["seed", *stages], rows))
