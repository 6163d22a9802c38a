"""A line plot of the goal posterior over time."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from sips_up.errors import InputError
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS, format_legend_labels, truncate_text
from sips_up.plots.style import COLOURS, MARKERS, new_figure
from sips_up.probability.weights import Floats

_GREY = "#B4B9C0"
_QUERY_LINE_STYLES = ("--", ":", "-.", (0, (8, 2)))
# above this many points, the grey lines are slow and unreadable, so only their maximum is drawn
_MAX_GREY_POINTS = 10_000


def plot_posterior(
    posteriors: ArrayLike,
    goals: Sequence[str],
    ax: Axes | None = None,
    true_goal: int | None = None,
    *,
    shown: Sequence[int] | None = None,
    colours: Sequence[str | None] | None = None,
    legend: bool = True,
    formulas: bool = False,
    queries: Mapping[str, Sequence[float]] | None = None,
) -> Axes:
    """Draw one line per goal from `posteriors[step, goal]`, and return the axes, which are created if `ax` is None.

    `goals` has each column's formula or label, and `true_goal` and `shown` index it. Up to seven goals are coloured and
    labelled: those in `shown`, or by default `true_goal` and the most probable goals. The rest are grey. `colours` may
    fix a colour for any goal. With `formulas`, the columns are the marginals of the formulas that set-valued goals
    consist of. `queries` maps a name to its probability at each step; the first four are drawn as dashed or dotted
    lines.
    """
    rows = validate_posteriors(posteriors, len(goals))
    if true_goal is not None and not 0 <= true_goal < len(goals):
        raise InputError(f"true_goal must be an index in [0, {len(goals) - 1}], got {true_goal}")
    if ax is None:
        ax = new_figure(8, 3.4).add_subplot()
    shown = select_top_goals(rows, true_goal) if shown is None else list(shown)
    steps, noun = np.arange(len(rows)), "formula" if formulas else "goal"

    handles: list[Artist] = []
    labels = format_legend_labels(goals, shown)
    for index, (goal, colour) in enumerate(zip(shown, _assign_colours(shown, colours), strict=True)):
        # Markers are staggered so that coinciding lines can be distinguished.
        marker_interval = max(len(rows) // 8, 1)
        handles += ax.plot(
            steps,
            rows[:, goal],
            color=colour,
            linewidth=(2.8 if goal == true_goal else 1.7) * (1 if len(rows) < 1000 else 0.5),
            marker=MARKERS[index % len(MARKERS)],
            markevery=(index * marker_interval // len(shown), marker_interval),
            markersize=6,
            markeredgecolor="white",
            markeredgewidth=0.7,
            zorder=4 if goal == true_goal else 3,
        )
        if goal == true_goal:
            labels[index] += " (true)"
    is_other_goal = np.ones(len(goals), dtype=bool)
    is_other_goal[shown] = False
    if other_count := int(is_other_goal.sum()):
        if other_count * len(rows) <= _MAX_GREY_POINTS:
            lines = [np.column_stack([steps, column]) for column in rows[:, is_other_goal].T]
            handles.append(ax.add_collection(LineCollection(lines, colors=_GREY, linewidths=0.8)))
            labels.append(f"{other_count:,} other {noun}{'s' * (other_count > 1)}")
        else:
            max_probabilities = rows.max(axis=1, where=is_other_goal, initial=0)
            handles += ax.plot(steps, max_probabilities, color=_GREY, linewidth=1)
            labels.append(f"highest of {other_count:,} other {noun}s")

    for (query, values), line_style in zip((queries or {}).items(), _QUERY_LINE_STYLES, strict=False):
        handles += ax.plot(steps, values, color="black", linestyle=line_style, linewidth=1.2)
        labels.append(f"{truncate_text(query, 40)}?")

    _style_axes(ax, len(rows) - 1)
    if formulas:
        ax.set_ylabel("Probability of being part of the goal")
    if queries:
        ax.set_ylabel("Probability")
    if legend:
        # Labels are set afterwards, because some matplotlib versions drop one that starts with an underscore.
        legend_artist = ax.legend(
            handles,
            ["-"] * len(handles),
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=8 if any("\n" in label for label in labels) else 10,
        )
        for text, label in zip(legend_artist.get_texts(), labels, strict=True):
            text.set(text=label, **PLAIN_TEXT_OPTIONS)
    return ax


def validate_posteriors(posteriors: ArrayLike, goal_count: int) -> Floats:
    """Return `posteriors` as a [step, goal] array; raise `InputError` if it is empty or lacks `goal_count` columns."""
    rows = np.asarray(posteriors, dtype=np.float64)
    if rows.ndim != 2 or rows.shape[1] != goal_count or not rows.size:
        raise InputError(f"posteriors must have a row of {goal_count} probabilities per step, got shape {rows.shape}")
    return rows


def select_top_goals(posteriors: Floats, true_goal: int | None = None) -> list[int]:
    """Return the sorted column indices of the goals to colour in `posteriors[step, goal]`, at most one per colour.

    They are `true_goal`, unless it is None, and those with the highest sum of maximum and mean probability.
    """
    # The maximum selects a goal that is only briefly probable; the mean breaks ties, such as a maximum at the prior.
    scores = posteriors.max(axis=0) + posteriors.mean(axis=0)
    if true_goal is not None:
        scores[true_goal] = np.inf
    return sorted(np.argsort(-scores, kind="stable")[: len(COLOURS)].tolist())


def _assign_colours(goal_indices: Sequence[int], colours: Sequence[str | None] | None) -> list[str]:
    """Return a colour for each of `goal_indices`: `colours[goal]`, unless that is None or an earlier goal has it.

    The other goals get unused colours of the palette, then grey.
    """
    requested_colours = [colours[goal] if colours else None for goal in goal_indices]
    unused_colours = iter([colour for colour in COLOURS if colour not in requested_colours])
    return [
        colour if colour and colour not in requested_colours[:index] else next(unused_colours, _GREY)
        for index, colour in enumerate(requested_colours)
    ]


def _style_axes(ax: Axes, last_step: int) -> None:
    """Set the limits, labels, ticks and grid of `ax` for probabilities over steps 0 to `last_step`."""
    span = max(last_step, 1)
    ax.set(xlim=(-0.015 * span, 1.015 * span), ylim=(-0.04, 1.04), yticks=[0, 0.25, 0.5, 0.75, 1])
    ax.set(xlabel="Step", ylabel="Probability of goal", axisbelow=True)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color="#E7E9EC", linewidth=0.8)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(_GREY)
    ax.tick_params(color=_GREY, labelsize=9)
    ax.tick_params(axis="y", length=0)
