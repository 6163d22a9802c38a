"""A scatter plot of a method's goal probabilities against human judgements."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from sips_up.evaluation.human import JudgementPairs
from sips_up.plots.labels import truncate_text
from sips_up.plots.style import COLOURS

_MARKERS = "os^DvPX"


def plot_agreement(categories: Mapping[str, Sequence[JudgementPairs]], ax: Axes) -> Axes:
    """Scatter human against model goal probabilities on `ax`, a point per goal and judged step. Return `ax`.

    `categories` maps each series' label to the (model, human) probability arrays of its cases.
    """
    ax.plot([0, 1], [0, 1], color="0.8", linewidth=1, zorder=0)
    for index, (category, cases) in enumerate(categories.items()):
        model_probabilities, human_probabilities = map(np.concatenate, zip(*cases, strict=True))
        ax.scatter(
            model_probabilities,
            human_probabilities,
            s=12,
            color=COLOURS[index % len(COLOURS)],
            marker=_MARKERS[index % len(_MARKERS)],
            alpha=0.65,
            linewidths=0,
            label=truncate_text(category, 20).replace("$", r"\$"),
        )
    ax.set(xlim=(-0.04, 1.04), ylim=(-0.04, 1.04), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))
    ax.set(xlabel="model", ylabel="people", aspect="equal")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
