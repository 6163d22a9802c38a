"""Precision and calibration by observation level, as tables and a reliability plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sips_up.evaluation.metrics import average_over_domains, compute_calibration, compute_scores
from sips_up.experiments.benchmark.cases import LEVELS, Entry
from sips_up.experiments.common import format_markdown_table
from sips_up.plots.style import COLOURS, new_figure
from sips_up.probability.weights import Floats
from sips_up.recognition.result import Result

Table = dict[str, dict[str, Any]]


def score_by_level(entries: Sequence[Entry], results: Sequence[Result]) -> Table:
    """Return precision and calibration of the final posteriors, by level (percentage of actions observed).

    `results` has one result for each of `entries`. Calibration pools the cases; the other metrics are means over
    domains.
    """
    table = {}
    for level in LEVELS:
        pairs = [pair for pair in zip(entries, results, strict=True) if pair[0].level == level]
        if not pairs:
            continue
        domains = np.array([entry.domain for entry, _ in pairs])
        p, precision, strict, ties_win, confidence = np.hstack([compute_scores(result, [-1]) for _, result in pairs])
        mean, error = average_over_domains(np.transpose([precision, strict, ties_win, p]), domains)
        bins = compute_calibration(confidence, precision)
        table[level] = {
            "cases": len(pairs),
            **dict(zip(("precision", "strict", "ties_win", "p"), mean, strict=True)),
            "precision_error": None if np.isnan(error[0]) else error[0],
            "calibration_error": bins.error,
            "if_calibrated": _estimate_null_calibration_error(confidence),
            "overconfidence": np.mean(confidence - precision),
            "reliability": bins._asdict(),
            "domains": {name: precision[domains == name].mean() for name in sorted(set(domains))},
        }
    return table


def _estimate_null_calibration_error(confidence: Floats) -> float:
    """Return the expected calibration error of a perfectly calibrated predictor with these `confidence` values."""
    draws = np.random.default_rng(0).random((200, len(confidence)))
    return float(np.mean([compute_calibration(confidence, row < confidence).error for row in draws]))


def plot_reliability(table: Table) -> Figure:
    """Return a figure of the most probable goal's accuracy against its posterior, from `score_by_level`'s `table`."""
    figure = new_figure(10, 4.9)
    panels = figure.subplots(2, 5, sharex=True, sharey=True).ravel()
    for axes, level in zip(panels, [*LEVELS, None], strict=True):
        if level not in table:
            axes.set_axis_off()
            continue
        bins = table[level]["reliability"]
        colour = COLOURS[0 if "noisy" in level else 2]
        axes.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
        areas = 4 + 300 * bins["counts"] / bins["counts"].sum()
        axes.scatter(bins["confidence"], bins["accuracy"], areas, colour, alpha=0.7, linewidths=0)
        axes.set(title=f"{level}%", xlim=(-0.05, 1.1), ylim=(-0.05, 1.1), aspect="equal")
        axes.text(1.05, 0.1, f"error {bins['error']:.3f}", ha="right", fontsize="small")
    figure.supxlabel("Posterior of the likeliest goal (a disc's area shows its share of cases)")
    figure.supylabel("How often it was true")
    return figure


def format_score_table(title: str, table: Table) -> str:
    """Return the scalar columns of `table` as Markdown, with `title` as the header of the row labels."""
    first_row = next(iter(table.values()), {})
    columns = [name for name, value in first_row.items() if not isinstance(value, dict | list)]
    rows = []
    for label, row in table.items():
        values = [row[name] for name in columns]
        rows.append([label, *(f"{value:.3f}" if isinstance(value, float) else str(value) for value in values)])
    return format_markdown_table([title, *columns], rows)
