"""Accuracy matrices of the policy summary experiment, by extractor and reconstructor."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from sips_up.plots.style import new_figure


def plot_accuracies(domains: Mapping[str, Mapping[str, Mapping[str, Sequence[float]]]]) -> Figure:
    """Return a heat map for each domain of the mean accuracy of policy summaries, with its standard error.

    `domains[title][extractor][reconstructor]` lists the accuracy of each restart, for one method of selecting a summary
    and one of reconstructing the policy from it.
    """
    figure = new_figure(1.8 + 3.2 * len(domains), 4.2)
    panels = figure.subplots(1, len(domains), sharey=True, squeeze=False)[0]
    for axes, (title, scores) in zip(panels, domains.items(), strict=True):
        accuracies = np.array([list(row.values()) for row in scores.values()])
        means = accuracies.mean(axis=2)
        standard_errors = accuracies.std(axis=2, ddof=1) / np.sqrt(accuracies.shape[2])
        axes.imshow(means, cmap="Blues", vmin=0.2, vmax=1, aspect="auto")
        for (row, column), mean in np.ndenumerate(means):
            text = f"{mean:.2f} ± {standard_errors[row, column]:.2f}"
            colour = "white" if mean > 0.7 else "black"
            axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
        reconstructor_labels = [name.replace(", ", ",\n") for name in next(iter(scores.values()))]
        axes.set_xticks(range(len(reconstructor_labels)), reconstructor_labels)
        axes.set_yticks(range(len(scores)), list(scores))
        axes.set(title=title, xlabel="Reconstructor")
    panels[0].set_ylabel("Extractor")
    figure.suptitle("Accuracy on states outside the summary")
    return figure
