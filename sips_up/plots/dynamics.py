"""Learning curves of the meeting experiment, in which an agent's dynamics model is learnt."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sips_up.plots.style import COLOURS, new_figure
from sips_up.probability.weights import Floats

PANEL_TITLES = ("Steps to meet", "Model error", "Error on moves never tried")


def plot_learning_curves(curves: Mapping[str, Floats], true_steps: float) -> Figure:
    """Return a figure of the mean and standard error over seeds of `curves[method][seed, episode, measure]`.

    The measures are those of `PANEL_TITLES`, and only the first four methods are drawn. `true_steps` is the number of
    steps that the two robots take to meet under the true model, which is drawn as a reference line.
    """
    figure = new_figure(10, 3.2)
    panels = figure.subplots(1, 3)
    for measure_index, (axes, title) in enumerate(zip(panels, PANEL_TITLES, strict=True)):
        for colour, (method, runs) in zip(COLOURS[::2], curves.items(), strict=False):
            values = np.ma.masked_invalid(runs[:, :, measure_index])
            mean = values.mean(axis=0)
            standard_error = values.std(axis=0) / np.sqrt(values.count(axis=0))
            axes.plot(mean, color=colour, marker="o", markersize=3, label=method)
            axes.fill_between(
                range(len(mean)), mean - standard_error, mean + standard_error, color=colour, alpha=0.2, lw=0
            )
        axes.set(title=title, xlabel="Episodes seen")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if measure_index:
            axes.set_ylim(bottom=0)
    panels[0].axhline(true_steps, color="black", linestyle="--", linewidth=1, label="true model")
    panels[0].legend(frameon=False)
    return figure
