"""Figures that compare methods by accuracy, calibration and CPU time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from sips_up.evaluation.comparison import Comparison
from sips_up.evaluation.measures import ACCURACY_MEASURES, SCORED_STEPS
from sips_up.evaluation.methods import UNIFORM_BASELINE_LABEL
from sips_up.evaluation.statistics import Interval
from sips_up.evaluation.summaries import Intervals, Summary
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS, truncate_text
from sips_up.plots.style import COLOURS, MARKERS, new_figure

_MAX_COLUMNS, _MAX_PANELS = 5, 20
_UNIFORM_BASELINE_STYLE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1}


def comparison_figure(summaries: Sequence[Summary], measure: str = "p") -> Figure:
    """Return a figure with an accuracy panel for each group of cases in `summaries`, above a panel of CPU time.

    `measure` is a key of `ACCURACY_MEASURES`; "p" is the true goal's probability. If there are more than twenty groups,
    only the first nineteen and the last, which is the mean, are drawn.
    """
    all_groups = list(dict.fromkeys(summary.group for summary in summaries))
    groups = all_groups if len(all_groups) <= _MAX_PANELS else [*all_groups[: _MAX_PANELS - 1], all_groups[-1]]
    plotted_summaries = [summary for summary in summaries if summary.group in groups]
    methods = list(dict.fromkeys(summary.method for summary in plotted_summaries))
    scored_groups = list(dict.fromkeys(summary.group for summary in plotted_summaries if summary.accuracy))
    row_count = math.ceil(len(scored_groups) / _MAX_COLUMNS)
    column_count = math.ceil(len(scored_groups) / row_count) if row_count else 1
    cost_height = 0.8 + len(groups) * max(0.25, 0.07 * len(methods))
    figure = new_figure(max(2.3 * column_count, 6.5), 2.2 * row_count + cost_height + 0.5)
    if scored_groups:
        grid_spec = figure.add_gridspec(2, 1, height_ratios=[2.2 * row_count, cost_height])
        accuracy_figure = figure.add_subfigure(grid_spec[0])
        cost_figure = figure.add_subfigure(grid_spec[1])
        for index, group in enumerate(scored_groups):
            ax = accuracy_figure.add_subplot(row_count, column_count, index + 1)
            plot_accuracy([summary for summary in plotted_summaries if summary.group == group], ax, measure, methods)
            ax.set_title(_format_title(group), fontsize="medium", **PLAIN_TEXT_OPTIONS)
            if index % column_count:
                ax.set(ylabel="", yticklabels=[])
        plot_cost(plotted_summaries, cost_figure.add_subplot(), methods)
    else:
        plot_cost(plotted_summaries, figure.add_subplot(), methods)
    labels = {summary.method: summary.label for summary in plotted_summaries if summary.cases}
    legend_entries = [(labels.get(method, method), _get_method_style(index)) for index, method in enumerate(methods)]
    if any("log_loss" in summary.flat for summary in plotted_summaries):
        legend_entries.append((UNIFORM_BASELINE_LABEL, _UNIFORM_BASELINE_STYLE))
    legend = figure.legend(
        [Line2D([], [], **style) for _, style in legend_entries],
        [truncate_text(label, 30) for label, _ in legend_entries],
        loc="outside upper center",
        ncols=min(len(legend_entries), 3),
        frameon=False,
        title=f"{len(groups)} of {len(all_groups)} groups" if groups != all_groups else None,
    )
    for text in legend.get_texts():
        text.set(**PLAIN_TEXT_OPTIONS)
    return figure


def create_reliability_figure(comparison: Comparison) -> Figure:
    """Return a reliability diagram of `comparison`: each method's accuracy against its top goal's probability."""
    methods, bins_by_method = list(comparison.cases), comparison.reliability()
    figure = new_figure(4.6, 4.6 + 0.22 * len(bins_by_method))
    ax = figure.add_subplot()
    ax.plot([0, 1], [0, 1], **_UNIFORM_BASELINE_STYLE)
    handles, labels = [], []
    for method, bins in bins_by_method.items():
        style = _get_method_style(methods.index(method))
        ax.plot(bins.confidence, bins.accuracy, color=style["color"], linewidth=0.8)
        marker_areas = 6 + 250 * bins.counts / bins.counts.sum()
        ax.scatter(bins.confidence, bins.accuracy, marker_areas, style["color"], marker=style["marker"])
        handles.append(Line2D([], [], **style))
        labels.append(f"{truncate_text(method, 30)}: calibration error {bins.error:.3f}")
    ax.set(xlim=(-0.03, 1.05), ylim=(-0.03, 1.05), ylabel="How often it was the true goal")
    ax.set_xlabel("Posterior of the likeliest goal\n(a marker's area shows its share of answers)")
    _style_axes(ax)
    for text in figure.legend(handles, labels, loc="outside upper center", frameon=False).get_texts():
        text.set(**PLAIN_TEXT_OPTIONS)
    return figure


def plot_accuracy(summaries: Sequence[Summary], ax: Axes, measure: str = "p", methods: Sequence[str] = ()) -> Axes:
    """Draw each method's accuracy along the trajectory, with 95% intervals, from one group's `summaries`. Return `ax`.

    `measure` is a key of `ACCURACY_MEASURES`; "p" is the true goal's probability. A method's index in `methods`, by
    default its order in `summaries`, determines its colour and marker.
    """
    methods = methods or [summary.method for summary in summaries]

    def select_intervals(intervals: Intervals) -> list[Interval]:
        """Return the confidence interval of `measure` at each of `SCORED_STEPS`."""
        return [intervals[f"{measure}_{point.lower()}"] for point in SCORED_STEPS]

    if summaries and "log_loss" in summaries[0].flat:
        ax.plot(
            [interval.mean for interval in select_intervals(summaries[0].flat)],
            label=UNIFORM_BASELINE_LABEL,
            **_UNIFORM_BASELINE_STYLE,
        )
    for summary in summaries:
        if summary.accuracy:
            method_index = methods.index(summary.method)
            mean, error = np.transpose(
                [(interval.mean, interval.high - interval.mean) for interval in select_intervals(summary.intervals)]
            )
            steps = np.arange(len(SCORED_STEPS)) + _compute_offset(method_index, len(methods), 0.25)
            ax.errorbar(
                steps, mean, np.nan_to_num(error), label=summary.label, elinewidth=1, **_get_method_style(method_index)
            )
    ax.set_xticks(range(len(SCORED_STEPS)), SCORED_STEPS)
    ax.set(ylim=(-0.03, 1.05), ylabel="P(true goal)" if measure == "p" else ACCURACY_MEASURES[measure])
    _style_axes(ax)
    return ax


def plot_cost(summaries: Sequence[Summary], ax: Axes, methods: Sequence[str] = ()) -> Axes:
    """Draw each method's mean CPU time per step in `summaries`, with a row for each group of cases. Return `ax`.

    A method's index in `methods`, by default its order in `summaries`, determines its colour and marker.
    """
    methods = methods or list(dict.fromkeys(summary.method for summary in summaries))
    groups = list(dict.fromkeys(summary.group for summary in summaries))
    for summary in summaries:
        method_index, cost = methods.index(summary.method), summary.costs["average_seconds"].mean
        if cost > 0:
            row = groups.index(summary.group) + _compute_offset(method_index, len(methods), 0.5)
            ax.plot(1000 * cost, row, linestyle="none", **_get_method_style(method_index))
    ax.set_yticks(range(len(groups)), [truncate_text(group, 40) for group in groups], **PLAIN_TEXT_OPTIONS)
    ax.set(xscale="log", ylim=(len(groups) - 0.5, -0.5), xlabel="CPU per step, start-up included (ms)")
    low, high = np.log10(ax.get_xlim())
    ax.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
    ax.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
    _style_axes(ax)
    return ax


def _format_title(group: str) -> str:
    """Return the name `group` in at most two lines of 26 characters, split after its last slash if it is too long."""
    if len(group) <= 26:
        return truncate_text(group, 26)
    split_index = group.rfind("/") + 1 or 26
    return f"{truncate_text(group[:split_index], 26)}\n{truncate_text(group[split_index:], 26)}"


def _get_method_style(method_index: int) -> dict[str, Any]:
    """Return the `Line2D` colour and marker options for the method at `method_index`."""
    return {
        "color": COLOURS[method_index % len(COLOURS)],
        "marker": MARKERS[method_index % len(MARKERS)],
        "markersize": 5,
    }


def _compute_offset(method_index: int, method_count: int, total_width: float) -> float:
    """Return the offset for `method_index` that spreads `method_count` markers over `total_width`, centred on 0."""
    return total_width * (method_index - (method_count - 1) / 2) / method_count


def _style_axes(ax: Axes) -> None:
    """Hide the top and right spines of `ax`, and add horizontal grid lines."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", alpha=0.3)
