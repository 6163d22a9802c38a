"""Figures of accuracy by method, likelihoods, the convergence of EM, and the effect of noise."""

from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sips_up.experiments.plunder.tasks import MERGE_NOISE
from sips_up.plots.style import COLOURS, new_figure

type Results = dict[str, dict[str, Any]]

# Each method's key in a task's record, and its colour. None denotes the top level of the record.
_METHODS = {
    "sips-up": (None, COLOURS[2]),
    "Plunder, published": ("published", COLOURS[5]),
    "one-shot synthesis": ("one_shot", COLOURS[1]),
    "neural network": ("network", COLOURS[0]),
    "true policy": ("demonstrator", "grey"),
}


def save_figures(results: Results, output_directory: Path) -> None:
    """Write to `output_directory` a PNG file of each figure for which `results` has data."""
    noise_results = {name: results[name] for name in MERGE_NOISE if name in results}
    main_results = {name: record for name, record in results.items() if "published" in record} or results
    labelled_results = {name: record for name, record in main_results.items() if record["accuracy"] is not None}
    for name, plot, subset in (
        ("accuracy", _plot_accuracy, labelled_results),
        ("likelihood", _plot_likelihood, results),
        ("convergence", _plot_convergence, labelled_results),
        ("noise", _plot_noise, noise_results),
    ):
        if subset:
            plot(subset).savefig(output_directory / f"{name}.png")


def _tabulate_field(results: Results, field: str) -> np.ndarray:
    """Return the metric `field` of `results` as a [method, task] array, with NaN for missing values."""
    return np.array(
        [
            [(record.get(key, {}) if key else record).get(field) for record in results.values()]
            for key, _ in _METHODS.values()
        ],
        dtype=float,
    )


def _plot_accuracy(results: Results) -> Figure:
    """Return a bar chart of each method's accuracy in predicting the discrete actions, for each task in `results`."""
    figure = new_figure(9, 4)
    axes, positions = figure.subplots(), np.arange(len(results))
    for row, (method, (_, colour)) in enumerate(_METHODS.items()):
        heights = 100 * _tabulate_field(results, "accuracy")[row]
        bars = axes.bar(positions + 0.17 * (row - 2), heights, 0.17, color=colour, label=method)
        axes.bar_label(bars, fmt="%.1f", fontsize=7)
    axes.set(xticks=positions, xticklabels=list(results), ylim=(0, 105))
    axes.set_ylabel("test label accuracy (%)")
    figure.legend(loc="outside upper center", ncols=len(_METHODS), frameon=False)
    return figure


def _plot_likelihood(results: Results) -> Figure:
    """Return a heat map of each method's test log likelihood on each task in `results`."""
    figure, values = new_figure(10, 4), _tabulate_field(results, "log_likelihood")
    axes, gaps_to_best = figure.subplots(), np.nanmax(values, axis=0) - values
    image = axes.imshow(gaps_to_best, cmap="YlOrBr", vmin=0, vmax=2, aspect="auto")
    for row, column in np.argwhere(np.isfinite(values)):
        text_colour = "white" if gaps_to_best[row, column] > 1.2 else "black"
        axes.text(column, row, f"{values[row, column]:.2f}", ha="center", va="center", color=text_colour)
    axes.set_xticks(range(len(results)), list(results), rotation=25, ha="right")
    axes.set_yticks(range(len(_METHODS)), list(_METHODS))
    axes.set_title("Test log-likelihood per step")
    figure.colorbar(image, label="nats below the task's best", extend="max")
    return figure


def _plot_convergence(results: Results) -> Figure:
    """Return a figure of training likelihood and test accuracy by EM iteration, for the first seed in `results`."""
    figure = new_figure(max(6, 2.4 * len(results)), 4.6)
    panels = figure.subplots(2, len(results), sharex="col", squeeze=False)
    for (fit_axes, accuracy_axes), (name, record) in zip(panels.T, results.items(), strict=True):
        first_seed = record["seeds"][0]
        for _, climb in groupby(enumerate(first_seed["iterations"]), key=lambda item: item[1]["climb"]):
            indices, steps = zip(*climb, strict=True)
            fit_axes.plot(indices, [step["training_log_likelihood"] for step in steps], ".-", c=COLOURS[2])
            accuracy_axes.plot(indices, [100 * step["accuracy"] for step in steps], ".-", c=COLOURS[2])
        accuracy_axes.axhline(100 * record["demonstrator"]["accuracy"], color="grey", linestyle="--")
        fit_axes.set_title(name)
        accuracy_axes.set_xlabel("EM iteration")
        accuracy_axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panels[0, 0].set_ylabel("training fit (nats per step)")
    panels[1, 0].set_ylabel("test accuracy (%)")
    figure.suptitle("One line for each climb; dashed: the true policy", fontsize=10)
    return figure


def _plot_noise(results: Results) -> Figure:
    """Return a figure of accuracy and log likelihood against control noise, for the merge tasks in `results`."""
    figure = new_figure(9, 3.8)
    accuracy_axes, likelihood_axes = figure.subplots(1, 2)
    noise = [MERGE_NOISE[name][1] for name in results]
    accuracy = 100 * _tabulate_field(results, "accuracy")
    likelihood = _tabulate_field(results, "log_likelihood")
    for row, (method, (_, colour)) in enumerate(_METHODS.items()):
        accuracy_axes.plot(noise, accuracy[row], "o-", color=colour, label=method)
        likelihood_axes.plot(noise, likelihood[row] - likelihood[-1], "o-", color=colour)
    accuracy_axes.set_ylabel("test label accuracy (%)")
    likelihood_axes.set_yscale("symlog", linthresh=1)
    likelihood_axes.set_ylabel("log-likelihood less the true policy's")
    for axes in (accuracy_axes, likelihood_axes):
        axes.set(xticks=noise, xlabel="noise in acceleration (m/s²); steering has 1/100 of it")
    figure.legend(loc="outside upper center", ncols=len(_METHODS), frameon=False)
    return figure
