"""An animated GIF of an episode: the state, beside a posterior plot that is revealed step by step."""

from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

from sips_up.errors import InputError
from sips_up.planning.tasks.task import Task
from sips_up.plots.episode import Episode
from sips_up.plots.labels import PLAIN_TEXT_OPTIONS, truncate_text
from sips_up.plots.renderer import Renderer
from sips_up.plots.shapes import FOREGROUND_COLOUR
from sips_up.plots.style import new_figure
from sips_up.recognition.result import Result

DEFAULT_FPS, FPS_RANGE = 4, (0.1, 50)  # browsers slow down a GIF with a higher frame rate
MAX_FRAMES = 200  # a longer episode is sampled evenly
_LAST_FRAME_MS = 2000


def animate(
    task: Task,
    results: Result | Sequence[Result],
    path: str | PathLike[str],
    *,
    renderer: str | type[Renderer] | None = None,
    true_goal: int | None = None,
    fps: float = DEFAULT_FPS,
) -> None:
    """Write a looping GIF of one episode's states and the posteriors in `results` to `path`, at `fps` frames a second.

    Each step is a frame, but an episode is sampled evenly down to `MAX_FRAMES`. `renderer` is a name or a class; by
    default it is the first that supports `task`. `true_goal` indexes `task.goal_names`, and defaults to the first
    result's.
    """
    if not FPS_RANGE[0] <= fps <= FPS_RANGE[1]:
        raise InputError(f"fps must be in [{FPS_RANGE[0]}, {FPS_RANGE[1]}] frames a second, got {fps}")
    episode = Episode(task, results, renderer, true_goal)
    frame_count = min(episode.last_step + 1, MAX_FRAMES)
    steps = np.linspace(0, episode.last_step, frame_count).round().astype(int).tolist()
    frames = list(_render_frames(episode, steps))
    durations = [round(1000 / fps)] * frame_count
    durations[-1] = max(durations[-1], _LAST_FRAME_MS)
    frames[0].save(path, format="GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _render_frames(episode: Episode, steps: Sequence[int]) -> Iterator[Image.Image]:
    """Yield a palette image for each time step in `steps`, with the state of `episode` and its posteriors so far."""
    height = max(3.6, 1.5 * len(episode.results) + 0.6)
    state_width = 3.3 * min(max(episode.renderer.aspect, 0.9), 1.6)
    figure = new_figure(state_width + 6.5, height)
    figure.set_dpi(90)
    canvas = FigureCanvasAgg(figure)
    grid_spec = figure.add_gridspec(1, 2, width_ratios=[state_width, 6.5])
    state_figure, panel_figure = (figure.add_subfigure(grid_spec[column]) for column in (0, 1))
    state_axes = state_figure.add_subplot()
    panels = list(panel_figure.subplots(len(episode.results), squeeze=False, sharex=True)[:, 0])
    episode.plot_posteriors(panels)
    state_axes.set_axis_off()
    caption = state_figure.suptitle(" ", size=9, color=FOREGROUND_COLOUR, x=0.03, ha="left", **PLAIN_TEXT_OPTIONS)

    # The panels are rendered twice, with and without their lines. Each frame copies the pixel columns up to its step
    # from the first image and the rest from the second, so only the state is rendered again.
    canvas.draw()
    figure.set_layout_engine("none")
    full_pixels = np.array(canvas.buffer_rgba())
    for ax in panels:
        for artist in (*ax.lines, *ax.collections):
            artist.set_visible(False)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    start_column = int(panels[0].bbox.x0) - 5

    for step in steps:
        canvas.restore_region(background)
        state_axes.clear()
        episode.renderer.draw(state_axes, step)
        caption_text = f"Step {step}  {episode.observations[step - 1]}" if step else "Start"
        caption.set_text(truncate_text(caption_text, int(12 * state_width)))
        figure.draw_artist(state_axes)
        figure.draw_artist(caption)
        pixels = np.array(canvas.buffer_rgba())
        end_column = int(panels[0].transData.transform((step, 0))[0]) + 4
        pixels[:, start_column:end_column] = full_pixels[:, start_column:end_column]
        yield Image.fromarray(pixels[..., :3]).quantize(method=Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
