"""The `instructions` experiment: how much utterances improve goal inference when one of two actors speaks."""

import json
import logging
import time
from pathlib import Path
from typing import Any

import click
import numpy as np

from sips_up.evaluation.metrics import compute_quartile_rows
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    format_markdown_table,
    out_option,
    seed_option,
    write_results,
)
from sips_up.loading import find_cases, load_task, read_case
from sips_up.loading.loaded_cases import load_case
from sips_up.planning.observations import Utterance
from sips_up.recognition.sips import Sips

# Maps each data set to the name of its helper, the actor that listens.
HELPER_BY_DATASET = {"team-mazes": "robot", "household": "helper", "clips-mazes": "robot"}
_MEASURES = "P at Q1", "P at Q2", "P at Q3", "P at the end"

type Metrics = dict[str, float]


def evaluate_case(directory: Path, helper: str, seeds: range, scorer: str) -> dict[str, list[Metrics]]:
    """Return the true goal's posterior at the quartiles and end of the case in `directory`, by condition and seed.

    A condition is with or without the utterances, and with the actor named `helper` as another agent or as part of one
    team; the authors' results are added if comparable. `scorer` names the utterance scorer. Quartiles count actions,
    not utterances. Raise InputError if the case has no true goal.
    """
    case = read_case(directory)
    task = load_task(case.domain, case.problem, case.goals)
    loaded_case = load_case(case, task)
    true_goal_mask = np.array(task.goal_ids) == task.goal_ids[loaded_case.known_goal]
    results: dict[str, list[Metrics]] = {}
    for actors, others in ("two actors", [helper]), ("one team", []):
        for seed in seeds:
            observer = Sips(task, others=others, seed=seed, scorer=scorer)
            for speech_mode in "with words", "without":
                observer.restart()
                probabilities, seconds = [observer.posterior[true_goal_mask].sum()], []
                for observation in loaded_case.observations:
                    if not isinstance(observation, Utterance):
                        probabilities.append(observer.observe(observation).posterior[true_goal_mask].sum())
                    elif speech_mode == "with words":
                        start_time = time.thread_time()
                        probabilities[-1] = observer.observe(observation).posterior[true_goal_mask].sum()
                        seconds.append(time.thread_time() - start_time)
                metrics = _select_quartiles(probabilities)
                if seconds:
                    metrics["ms an utterance"] = 1e3 * min(seconds)
                if others and (option_file := directory / "best-option.txt").exists():
                    metrics |= _score_helper_plan(observer, set(option_file.read_text(encoding="utf-8").split()))
                results.setdefault(f"{actors}, {speech_mode}", []).append(metrics)
    if reference := _read_comparable_reference(directory):
        results["published, with words"] = [_select_quartiles(reference["with_language"])] * len(seeds)
        results["published, without"] = [_select_quartiles(reference["without_language"])] * len(seeds)
    return results


def _select_quartiles(probabilities: list[float]) -> Metrics:
    """Return the per-step `probabilities`, prior first, at the three quartiles and the end, keyed by `_MEASURES`."""
    return dict(
        zip(_MEASURES, (probabilities[row] for row in (*compute_quartile_rows(len(probabilities)), -1)), strict=True)
    )


def _score_helper_plan(observer: Sips, best_options: set[str]) -> Metrics:
    """Return a metric that is 1 if the plan that `observer` suggests to the helper uses one of `best_options`, else 0.

    `best_options` holds the names of the objects that human raters chose as the helper's best option.
    """
    plan_tokens = {token for step in observer.suggest().plan for token in step.strip("()").split()}
    return {"heads for the best option": float(not plan_tokens.isdisjoint(best_options))}


def _read_comparable_reference(directory: Path) -> dict[str, Any] | None:
    """Return the authors' posteriors from reference.json in the case `directory`.

    Return None if there is no such file, or if they were computed for another map or plan length.
    """
    if not (path := directory / "reference.json").exists():
        return None
    reference = json.loads(path.read_text(encoding="utf-8"))
    is_comparable = reference["same_length_as_plan"] and not reference["map_changed_since"]
    return reference if is_comparable else None


def summarise_cases(cases: list[dict[str, list[Metrics]]]) -> dict[str, dict[str, dict[str, float]]]:
    """Return the mean and standard deviation over seeds of each metric's mean over `cases`, by condition and metric.

    `cases` has the result of `evaluate_case` for each case. Conditions that some case lacks are omitted.
    """
    summary: dict[str, dict[str, dict[str, float]]] = {}
    for condition in (condition for condition in cases[0] if all(condition in case for case in cases)):
        for measure in cases[0][condition][0]:
            case_runs = [case[condition] for case in cases if measure in case[condition][0]]
            means = np.mean([[run[measure] for run in runs] for runs in case_runs], axis=0)
            statistics = {"mean": float(means.mean()), "sd": float(means.std(ddof=len(means) > 1))}
            summary.setdefault(condition, {})[measure] = statistics
    return summary


@click.command()
@click.option("--data", type=DATA_DIRECTORY, required=True, help="A directory with a subdirectory for each data set.")
@click.option("--set", "sets", type=click.Choice(HELPER_BY_DATASET), multiple=True, help="By default all.")
@click.option("--scorer", default="words", show_default=True, help="The utterance scorer, as for infer.")
@click.option("--seeds", default=3, type=click.IntRange(min=1), show_default=True,
              help="Number of seeds, counting from --seed.")  # fmt: skip
@seed_option
@out_option
def command(data: Path, sets: list[str], scorer: str, seeds: int, seed: int, out: Path) -> None:
    """Infer goals with and without the utterances, and score the suggested helper plans."""
    results: dict[str, Any] = {"scorer": scorer, "seeds": list(range(seed, seed + seeds))}
    logger, tables = logging.getLogger("sips_up"), []
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        for name in sets or HELPER_BY_DATASET:
            directories = find_cases([find_dataset_directory(data, "instructions") / name])
            cases = {
                directory: evaluate_case(directory, HELPER_BY_DATASET[name], range(seed, seed + seeds), scorer)
                for directory in directories
            }
            groups = {name: directories, f"{name}, comparable": list(filter(_read_comparable_reference, directories))}
            for title, group in groups.items():
                if group:
                    metrics = results[title] = summarise_cases([cases[directory] for directory in group])
                    tables.append(_format_table(f"{title} ({len(group)})", metrics))
                    click.echo(tables[-1])
            results[f"{name}, cases"] = {directory.name: case_results for directory, case_results in cases.items()}
    finally:
        logger.setLevel(previous_level)
    write_results(out, results)
    (out / "tables.md").write_text("\n".join(tables), encoding="utf-8")


def _format_table(title: str, metrics: dict[str, dict[str, dict[str, float]]]) -> str:
    """Return the summary `metrics` as a Markdown table of mean ± standard deviation, headed by `title`."""
    measures = list(next(iter(metrics.values())))
    rows = [
        [key, *("{mean:.3f} ± {sd:.3f}".format(**row[measure]) if measure in row else "" for measure in measures)]
        for key, row in metrics.items()
    ]
    return format_markdown_table([title, *measures], rows)
