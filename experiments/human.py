"""Agreement of every method with human judgements of goals, in-sample and cross-validated."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import click
import numpy as np
from matplotlib.figure import Figure

from sips_up.agents import Confusion, Kind, Report
from sips_up.agents.presets import HUMAN_AGENT
from sips_up.evaluation.human import JudgementPairs, compute_agreement, extract_judgement_pairs, parse_case_category
from sips_up.evaluation.spreadsheets import write_csv_rows
from sips_up.evaluation.suite import run_suite
from sips_up.experiments.common import (
    DATA_DIRECTORY,
    find_dataset_directory,
    out_option,
    require_success,
    seed_option,
    write_results,
)
from sips_up.fitting.judgements import Stimulus, fit_agent, predict_judgements, read_stimuli
from sips_up.plots.agreement import plot_agreement
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS, truncate_text
from sips_up.plots.style import COLOURS, new_figure
from sips_up.recognition.paper.particle_filter import PAPER_SETTINGS
from sips_up.recognition.result import format_json_line

# The best r that Alanqary et al. (2021) recorded, with parameters tuned on each domain's data.
PUBLISHED = {"block-words": 0.876, "doors-keys-gems": 0.904}
QUICK_METHODS = ("sips", "sips-paper", "birl", "birl-oracle", "landmarks")
HUMAN, HELD_OUT, OTHER_DOMAINS = "human", "human, cross-validated", "human, fitted on other domains"

# `HUMAN_AGENT` was fitted on every stimulus, so fits start from its components at round values instead.
UNFITTED_AGENT = replace(
    HUMAN_AGENT,
    kinds=(Kind(continue_prob=0.9, search_noise=0.3, heuristic="ff", drop_prob=1.0),),
    far_sighted=HUMAN_AGENT.far_sighted and replace(HUMAN_AGENT.far_sighted, weight=1.0),
    slip_prob=0.05,
    kind_change_prob=0.1,
    fickle_prior=0.5,
    goal_change_prob=0.03,
    confusion=Confusion(),
    report=Report(),
)
VARIANTS = {
    "human, before any fit": UNFITTED_AGENT,
    "human, no confusion": replace(HUMAN_AGENT, confusion=None),
    "human, no far-sighted kind": replace(HUMAN_AGENT, far_sighted=None),
    "human, no change of mind": replace(HUMAN_AGENT, fickle_prior=0.0),
    "human, no report": replace(HUMAN_AGENT, report=None),
    "human, h_add for FF": replace(HUMAN_AGENT, kinds=(replace(cast(Kind, HUMAN_AGENT.kinds[0]), heuristic="add"),)),
}

Row = dict[str, Any]
_log = logging.getLogger("sips_up")


class StudyResult(NamedTuple):
    """The agreement statistics and figures of `run_study`."""

    rows: list[Row]  # with domain, method, category ("all" for the whole domain), r, low, high, cases and values
    figures: dict[str, Figure]  # by file stem


def run_study(
    data_directory: Path,
    output_directory: Path | None = None,
    *,
    methods: Sequence[str] = QUICK_METHODS,
    folds: int = 4,
    seed: int = 0,
) -> StudyResult:
    """Correlate people's judgements of goals with the agent model `human`, its `VARIANTS` and each of `methods`.

    The cases are in `data_directory` or its subdirectory human/. `folds` is the number of cross-validation folds; 0
    skips the fits, which take nearly all the time. The figures, the fitted agent and the cached results of slow methods
    are saved in `output_directory`, unless that is None.
    """
    stimuli = read_stimuli(find_dataset_directory(data_directory, "human"))
    predictions = {HUMAN: predict_judgements(HUMAN_AGENT, stimuli, seed)}
    if folds:
        predictions |= _cross_validate(stimuli, folds, seed, output_directory)
    for method in methods:
        _log.info("running %s", method)
        results_path = (
            output_directory / f"{method}.jsonl" if output_directory and method not in QUICK_METHODS else None
        )
        settings = PAPER_SETTINGS if method == "sips-paper" else {}
        records = run_suite([stimulus.name for stimulus in stimuli], method, out=results_path, seed=seed, **settings)
        pairs_by_case = {record["case"]: extract_judgement_pairs(record) for record in require_success(records)}
        predictions[method] = [pairs_by_case[stimulus.name] for stimulus in stimuli]
    plotted_methods = list(predictions)
    predictions |= {name: predict_judgements(agent, stimuli, seed) for name, agent in VARIANTS.items()}

    rows, figures = [], {}
    for index, domain in enumerate(dict.fromkeys(stimulus.domain for stimulus in stimuli), 1):
        groups = {name: _group_by_category(stimuli, pairs, domain) for name, pairs in predictions.items()}
        for method, categories in groups.items():
            all_cases = [case for cases in categories.values() for case in cases]
            for name, cases in [("all", all_cases), *(categories.items() if categories.keys() - {""} else ())]:
                statistics = compute_agreement(cases, seed=seed)._asdict()
                rows.append({"domain": domain, "method": method, "category": name, **statistics})
        figures[f"human-scatter-{index}"] = _plot_scatters(domain, {name: groups[name] for name in plotted_methods})
    figures = {"human-agreement": _plot_intervals(rows), **figures}
    if output_directory:
        for name, figure in figures.items():
            figure.savefig(output_directory / f"{name}.png")
    return StudyResult(rows, figures)


def _cross_validate(
    stimuli: list[Stimulus], folds: int, seed: int, output_directory: Path | None
) -> dict[str, list[JudgementPairs]]:
    """Return held-out model and human probabilities for each of `stimuli`, keyed by how they were held out.

    `HELD_OUT` is `folds`-fold cross-validation. `OTHER_DOMAINS` fits on the other domains, and is absent with only one
    domain. The fit on all stimuli is saved as agent.json in `output_directory`, if given.
    """

    def log_progress(done_count: int, total_count: int) -> None:
        _log.info("fit %d of %d", done_count + 1, total_count)

    fit = fit_agent(stimuli, UNFITTED_AGENT, folds=folds, seed=seed, progress=log_progress)
    if output_directory:
        fit.save(output_directory / "agent.json")
    predictions = {HELD_OUT: fit.held_out}
    if len(domains := dict.fromkeys(stimulus.domain for stimulus in stimuli)) > 1:
        agents = {}
        for domain in domains:
            _log.info("fit without %s", domain)
            training_stimuli = [stimulus for stimulus in stimuli if stimulus.domain != domain]
            agents[domain] = fit_agent(training_stimuli, UNFITTED_AGENT, folds=0, seed=seed).agent
        predictions[OTHER_DOMAINS] = [
            predict_judgements(agents[stimulus.domain], [stimulus], seed)[0] for stimulus in stimuli
        ]
    return predictions


def _group_by_category(
    stimuli: list[Stimulus], predictions: list[JudgementPairs], domain: str
) -> dict[str, list[JudgementPairs]]:
    """Return the `predictions`, one for each of `stimuli`, that belong to `domain`, grouped by the case's category.

    The category comes from `parse_case_category`, and is "" if a case has none.
    """
    groups = defaultdict(list)
    for stimulus, pairs in zip(stimuli, predictions, strict=True):
        if stimulus.domain == domain:
            groups[parse_case_category(stimulus.name) or ""].append(pairs)
    return dict(sorted(groups.items()))


def _plot_scatters(domain: str, methods: dict[str, dict[str, list[JudgementPairs]]]) -> Figure:
    """Return a figure titled `domain`, with a scatter plot of model against human probabilities for each method.

    `methods` maps a method's name, then a stimulus category, to the probabilities of each case.
    """
    column_count = math.ceil(len(methods) / (row_count := math.ceil(len(methods) / 4)))
    figure = new_figure(2.4 * column_count, 2.6 * row_count + 0.7)
    for index, (method, categories) in enumerate(methods.items()):
        ax = plot_agreement(categories, figure.add_subplot(row_count, column_count, index + 1))
        r = compute_agreement([case for cases in categories.values() for case in cases], 0).r
        ax.set_title(f"{method}\nr = {r:.3f}", fontsize="medium", **PLAIN_TEXT_OPTIONS)
        if index % column_count:
            ax.set(ylabel="", yticklabels=[])
    figure.suptitle(truncate_text(domain, 60), **PLAIN_TEXT_OPTIONS)
    if 1 < len(categories) <= len(COLOURS):
        legend_options: dict[str, Any] = {"title": "category", "frameon": False, "markerscale": 2}
        figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", **legend_options)
    return figure


def _plot_intervals(rows: list[Row]) -> Figure:
    """Return a figure of each method's Pearson's r with people and its 95% interval in `rows`, by domain."""
    overall_rows = [row for row in rows if row["category"] == "all"]
    domains, methods = (list({row[key]: 0 for row in overall_rows}) for key in ("domain", "method"))
    figure = new_figure(2.6 + 2.8 * len(domains), 1.3 + 0.27 * len(methods))
    axes = figure.subplots(1, len(domains), sharex=True, sharey=True, squeeze=False)[0]
    for ax, domain in zip(axes, domains, strict=True):
        intervals = [[row["r"], row["low"], row["high"]] for row in overall_rows if row["domain"] == domain]
        r, low, high = np.transpose(intervals)
        ax.hlines(range(len(methods)), low, high, color=COLOURS[2])
        ax.plot(r, range(len(methods)), "o", color=COLOURS[2])
        if domain in PUBLISHED:
            ax.axvline(PUBLISHED[domain], color=COLOURS[0], linestyle="--", label="best published")
            if not figure.legends:
                figure.legend(loc="outside lower left", frameon=False)
        ax.set_title(truncate_text(domain, 30), fontsize="medium", **PLAIN_TEXT_OPTIONS)
        ax.set(xlabel="r with people, and 95% interval", ylim=(len(methods) - 0.5, -0.5))
        ax.set_yticks(range(len(methods)), methods, **PLAIN_TEXT_OPTIONS)
        ax.spines[["top", "right"]].set_visible(False)
        ax.grid(axis="y", alpha=0.3)
    return figure


@click.command()
@out_option
@seed_option
@click.option("--data", required=True, type=DATA_DIRECTORY, help="Cases with a judgements.csv.")
@click.option("--method", "extra_methods", multiple=True, help="Also run this method, such as prp.")
@click.option("--folds", default=4, show_default=True, help="For cross-validation; 0 fits nothing.")
def command(out: Path, seed: int, data: Path, extra_methods: tuple[str, ...], folds: int) -> None:
    """Correlate each method's posteriors with human judgements.

    Pearson's r is over all goals and judged steps, and its 95% interval is a bootstrap over whole stimuli.
    Cross-validation starts from round values, and fits twelve parameters without the stimuli that it scores. The
    model's components were chosen using all stimuli, so it is still somewhat optimistic. The mazes' categories are
    model-labelled from their plans.
    """
    methods = list(dict.fromkeys((*QUICK_METHODS, *extra_methods)))
    rows = run_study(data, out, methods=methods, folds=folds, seed=seed).rows
    results = {"format": 1, "seed": seed, "folds": folds, "published": PUBLISHED, "agreement": rows}
    write_results(out, json.loads(format_json_line(results)))  # non-finite values become null
    write_csv_rows(rows, out / "agreement.csv")
    for row in rows:
        if row["category"] == "all":
            click.echo("{domain:<18} {method:<32} {r:.3f} ({low:.3f} to {high:.3f})".format(**row))
