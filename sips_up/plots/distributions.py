"""A plot of the distribution of a probabilistic program's return values."""

from collections.abc import Sequence
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sips_up.plots.style import COLOURS, new_figure

_MAX_BARS = 25


def plot_distribution(items: Sequence[tuple[Any, float]], axes: Axes | None = None) -> Axes:
    """Draw the (value, probability) pairs in `items` and return the axes, which are created if `axes` is None.

    The axis is numeric only if every value is a finite number, not a bool. Otherwise all values are labelled bars.
    """
    axes = axes or new_figure(5, 3.2).subplots()
    values, probabilities = zip(*items, strict=True)
    if not all(
        isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value)) for value in values
    ):
        _draw_labelled_bars(axes, sorted(items, key=itemgetter(1), reverse=True))
        return axes
    numbers = np.array(values, dtype=float)
    if (numbers % 1 == 0).all() and np.ptp(numbers) <= 100:
        axes.bar(numbers, probabilities, color=COLOURS[2])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_ylabel("probability")
    elif len(numbers) <= _MAX_BARS:
        axes.vlines(numbers, 0, probabilities, color=COLOURS[2], linewidth=4)
        axes.set(ylabel="probability", ylim=(0, None))
    else:
        bin_count = min(50, round(2 * len(numbers) ** (1 / 3)) + 5)
        axes.hist(numbers, bin_count, weights=probabilities, density=True, color=COLOURS[2])
        axes.set_ylabel("density")
    return axes


def _draw_labelled_bars(axes: Axes, items: list[tuple[Any, float]]) -> None:
    """Draw a horizontal bar for each of the first `_MAX_BARS` (value, probability) `items`, and one for the rest."""
    texts = [str(value) for value, _ in items[:_MAX_BARS]]
    labels = [text if len(text) <= 40 else text[:39] + "…" for text in texts]
    bar_lengths = [probability for _, probability in items[:_MAX_BARS]]
    if omitted_items := items[_MAX_BARS:]:
        labels.append(f"({len(omitted_items)} others)")
        bar_lengths.append(sum(probability for _, probability in omitted_items))
    axes.barh(range(len(labels)), bar_lengths, color=COLOURS[2])
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.yaxis.set_inverted(True)
    axes.set_xlabel("probability")
