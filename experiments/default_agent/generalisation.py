"""Score the default method on competition domains and recorded activities, and measure how much the seed matters."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.errors import InputError
from sips_up.evaluation.metrics import average_over_domains, compute_log_loss, compute_prefix_rows, compute_scores
from sips_up.experiments.common import DATA_DIRECTORY, out_option, write_results
from sips_up.loading import find_cases, read_case
from sips_up.loading.loaded_cases import LoadedCase, load_cases
from sips_up.recognition.result import Result, recognize

_SEED_CHANGE_QUANTILE = 0.9
_DISMISSAL_THRESHOLD = 0.01  # a true goal under this probability counts as dismissed
_CASE_STRIDES = {"captaincook": 5}  # every fifth case of this set is scored, since each takes seconds


def _recognize_case(loaded_case: LoadedCase, seed: int, **settings: Any) -> Result:
    """Return the result of `recognize` on `loaded_case` with `seed` and `settings`, with its true goal set."""
    result = recognize(loaded_case.task, loaded_case.observations, seed=seed, **settings)
    result.true_goal = loaded_case.known_goal
    return result


def measure_plans(paths: Sequence[Path], has_gaps: bool, agent: str) -> dict[str, Any]:
    """Return the log loss with `agent` on the cases at `paths`, each in DOMAIN/LEVEL/, and its sensitivity to the seed.

    The loss is at seed 0. "seed_change" is the 0.9 quantile, over cases, of the maximum change of a posterior between
    seeds 0 and 1. With `has_gaps`, steps may be missing and only the final posterior counts; otherwise the loss is a
    mean over `PREFIX_FRACTIONS`.
    """
    losses, seed_changes, domain_names = [], [], []
    for loaded_case in load_cases(map(read_case, paths)):
        result, reseeded = (
            _recognize_case(loaded_case, seed, agent=agent, gaps=has_gaps, finished=has_gaps) for seed in (0, 1)
        )
        domain_names.append(loaded_case.case.path.parent.parent.name)
        rows = [-1] if has_gaps else compute_prefix_rows(len(result.posteriors) - 1)
        losses.append(-np.log(compute_scores(result, rows).p).mean())
        differences = np.abs(result.posteriors - reseeded.posteriors)
        seed_changes.append((differences[-1] if has_gaps else differences).max())
    domains = np.array(domain_names)
    return {
        "cases": len(losses),
        "log_loss": average_over_domains(losses, domains).mean,
        "seed_change": np.quantile(seed_changes, _SEED_CHANGE_QUANTILE),
        "log_loss_by_domain": {str(domain): np.mean(losses, where=domains == domain) for domain in np.unique(domains)},
    }


def measure_activity(directory: Path, agent: str) -> dict[str, Any]:
    """Return the mean log loss with `agent` and seed 0 on the recorded activities in `directory`.

    "dismissed" is the fraction of cases whose true goal's posterior ever falls below `_DISMISSAL_THRESHOLD`. Data sets
    in `_CASE_STRIDES` are subsampled.
    """
    paths = find_cases([directory])[:: _CASE_STRIDES.get(directory.name, 1)]
    results = [_recognize_case(loaded_case, 0, agent=agent) for loaded_case in load_cases(map(read_case, paths))]
    min_probabilities = np.array([compute_scores(result, range(len(result.posteriors))).p.min() for result in results])
    return {
        "cases": len(results),
        "log_loss": np.mean([compute_log_loss(result) for result in results]),
        "dismissed": np.mean(min_probabilities < _DISMISSAL_THRESHOLD),
    }


@click.command(help=__doc__)
@click.option(
    "--data",
    required=True,
    type=DATA_DIRECTORY,
    help="Holds activities/SET/, and ipc/DOMAIN/ with lama/, near-optimal/ and lama-30/.",
)
@click.option("--agent", default="default", show_default=True, help="A name or a file.")
@out_option
def command(data: Path, agent: str, out: Path) -> None:
    """Score `agent` on the competition plans and recorded activities in `data`, and write results to `out`."""
    results = {}
    for name, levels, has_gaps in ("prefixes", ("lama", "near-optimal"), False), ("gaps", ("lama-30",), True):
        if directories := sorted(directory for level in levels for directory in data.glob(f"ipc/*/{level}/")):
            results[name] = measure_plans(find_cases(directories), has_gaps, agent)
    for directory in sorted(data.glob("activities/*/")):
        results[directory.name] = measure_activity(directory, agent)
    if not results:
        raise InputError("holds neither ipc/ nor activities/", str(data))
    write_results(out, results)
    click.echo((out / "results.json").read_text(encoding="utf-8"))
