"""Storyboards: frames that show the state at selected steps, above the posterior over time."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.patches import ConnectionPatch

from sips_up.errors import InputError, LimitError
from sips_up.planning.tasks.task import Task
from sips_up.plots.episode import Episode
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS, truncate_text
from sips_up.plots.renderer import Renderer
from sips_up.plots.shapes import FOREGROUND_COLOUR
from sips_up.plots.style import new_figure
from sips_up.probability.weights import Floats
from sips_up.recognition.result import Result

DEFAULT_FRAME_COUNT = 5
MAX_FRAMES = 24
_FRAME_WIDTH_INCHES = 2.15
_CHARACTERS_PER_INCH = 15
_GUIDE_LINE_STYLE: dict[str, Any] = {"color": "#9AA1AC", "linewidth": 0.8, "linestyle": (0, (2, 2))}


def storyboard(
    task: Task,
    results: Result | Sequence[Result],
    *,
    steps: int | Sequence[int] = DEFAULT_FRAME_COUNT,
    renderer: str | type[Renderer] | None = None,
    true_goal: int | None = None,
    figure: FigureBase | None = None,
) -> Figure:
    """Return a figure with frames of some steps of an episode, above one posterior panel for each of `results`.

    `steps` lists the time steps to show, or is the number to select. `renderer` is a name or a class; by default it is
    the first that supports `task`. `true_goal` indexes `task.goal_names`, and defaults to the first result's. `figure`
    is created if None; if it is a subfigure, its root figure is returned.
    """
    episode = Episode(task, results, renderer, true_goal)
    frame_count = steps if isinstance(steps, int) else len(steps)
    if frame_count < 1:
        raise InputError(f"steps must select at least one frame, got {steps!r}")
    if frame_count > MAX_FRAMES:
        raise LimitError(f"steps must select at most {MAX_FRAMES} frames, got {frame_count}")
    if isinstance(steps, int):
        frame_steps = select_key_steps(episode.posteriors[0], steps)
    else:
        frame_steps = sorted({episode.normalise_step(step) for step in steps})

    width = _FRAME_WIDTH_INCHES * max(len(frame_steps), 4)
    frame_height = min(width / len(frame_steps) / max(episode.renderer.aspect, 0.6), 3.2) * 0.95
    # The legend is beside the first panel, which must be taller if there are many goals.
    panel_height = 2.5 if len(task.goal_names) > 5 else 2.0 if len(episode.results) == 1 else 1.5
    total_panel_height = panel_height * len(episode.results)
    if figure is None:
        figure = new_figure(width, frame_height + total_panel_height + 1.4)
    grid_spec = figure.add_gridspec(2, 1, height_ratios=[frame_height + 0.65, total_panel_height + 0.75])
    # Subfigures, so that the panels' labels and legend do not narrow the row of frames.
    frame_figure, panel_figure = (figure.add_subfigure(grid_spec[row], facecolor="none") for row in (0, 1))
    frame_axes = frame_figure.subplots(1, len(frame_steps), squeeze=False)[0]
    panels = list(panel_figure.subplots(len(episode.results), squeeze=False, sharex=True)[:, 0])

    episode.plot_posteriors(panels)
    panels[0].set_title(" ", pad=10)  # reserves space for the connectors to the frames
    for ax, step in zip(frame_axes, frame_steps, strict=True):
        episode.renderer.draw(ax, step)
        _label_frame(ax, step, episode.describe_step(step), width / len(frame_steps))
        for panel in panels:
            panel.axvline(step, zorder=1, **_GUIDE_LINE_STYLE)
        connector = ConnectionPatch(
            (0.5, 0), (step, 1), ax.transAxes, panels[0].get_xaxis_transform(), **_GUIDE_LINE_STYLE
        )
        panel_figure.add_artist(connector).set_in_layout(False)
    return cast(Figure, figure.figure)  # the root figure, if `figure` is a subfigure


def _label_frame(ax: Axes, step: int, observation_text: str, width_inches: float) -> None:
    """Title `ax` with `step` and, below it, `observation_text` truncated to fit `width_inches`."""
    ax.set_title(f"Step {step}" if step else "Start", size=10, color=FOREGROUND_COLOUR, pad=15)
    ax.annotate(
        truncate_text(observation_text, int(width_inches * _CHARACTERS_PER_INCH)), (0.5, 1), (0, 4), "axes fraction",
        "offset points", ha="center", size=8, color=FOREGROUND_COLOUR, in_layout=False, **PLAIN_TEXT_OPTIONS,
    )  # fmt: skip


def draw_step(
    task: Task, result: Result, step: int = -1, ax: Axes | None = None, *, renderer: str | type[Renderer] | None = None
) -> Axes:
    """Draw the state after `step` observations of `result` on `ax`, or on new axes if None. Return the axes.

    A negative `step` counts from the end. `renderer` is a name or a class; by default, the first that supports `task`.
    """
    episode = Episode(task, result, renderer)
    if ax is None:
        ax = new_figure(4, 4 / max(episode.renderer.aspect, 0.6)).add_subplot()
    episode.renderer.draw(ax, episode.normalise_step(step))
    return ax


def select_key_steps(posteriors: Floats, step_count: int) -> list[int]:
    """Return up to `step_count` sorted step indices that summarise `posteriors[step, goal]`.

    The last and first steps are taken first, then those with the largest interpolation error, favouring distant steps.
    """
    steps = np.arange(len(posteriors))
    top_posteriors = posteriors[:, np.argsort(-posteriors.max(axis=0), kind="stable")[:10]]
    key_steps = sorted({len(posteriors) - 1, 0})[-step_count:]
    while len(key_steps) < min(step_count, len(posteriors)):
        interpolated_posteriors = np.column_stack(
            [np.interp(steps, key_steps, curve[key_steps]) for curve in top_posteriors.T]
        )
        interpolation_error = np.abs(top_posteriors - interpolated_posteriors).max(axis=1)
        distance = np.abs(steps[:, None] - np.array(key_steps)).min(axis=1)
        relative_distance = distance / len(posteriors)
        scores = (
            interpolation_error * np.minimum((step_count + 1) * relative_distance, 1) ** 2 + 0.3 * relative_distance
        )
        key_steps = sorted([*key_steps, int(scores.argmax())])
    return key_steps
