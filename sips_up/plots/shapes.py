"""Shapes sized in data units, so that a frame looks the same at any size."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.patches import BoxStyle, PathPatch
from matplotlib.path import Path
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D
from numpy.typing import ArrayLike

from sips_up.plots.style import COLOURS

AGENT_COLOUR = "#5B3FA3"  # no goal has this colour
FOREGROUND_COLOUR = "#1F2633"
WALL_COLOUR = "#414B5E"
FLOOR_COLOUR = "#F8F6F0"
GRID_LINE_COLOUR = "#E4E0D5"

_COLOURS_BY_NAME = dict(zip(["red", "yellow", "blue", "green", "pink"], COLOURS, strict=False))


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    """Map each of `names` to the colour that it mentions, as `red-gem` does, or else to an unmentioned colour.

    The unmentioned colours are assigned in the names' natural sort order, and repeat if there are too few.
    """
    sorted_names = sorted(set(names), key=lambda name: (re.sub(r"\d+", "", name), len(name), name))
    named_colours = {
        name: _COLOURS_BY_NAME[word]
        for name in sorted_names
        for word in re.findall("[a-z]+", name)
        if word in _COLOURS_BY_NAME
    }
    unused_colours = cycle([colour for colour in COLOURS if colour not in named_colours.values()])
    return {name: named_colours.get(name) or next(unused_colours) for name in sorted_names}


def configure_axes(ax: Axes, left: float, bottom: float, right: float, top: float) -> None:
    """Set the limits of `ax` in data units, give it an equal aspect ratio, and hide its axis lines and labels."""
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()


def fill_path(ax: Axes, path: Path, colour: str, alpha: float | None = None) -> None:
    """Draw `path` filled with `colour` on `ax`, on top of the shapes drawn before it."""
    # `Axes.add_patch` would iterate over every segment in Python, to update limits that are already set.
    ax.add_artist(PathPatch(path, facecolor=colour, linewidth=0, alpha=alpha, snap=False))


def create_polygons(corners: ArrayLike) -> Path:
    """Return one compound path of the polygons in `corners[polygon, corner, coordinate]`."""
    return Path.make_compound_path_from_polys(np.asarray(corners, dtype=float))


def create_boxes(centres: ArrayLike, width: float, height: float) -> Path:
    """Return one compound path with a `width` by `height` rectangle at each (x, y) in `centres`."""
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (width / 2, height / 2)
    return create_polygons(np.reshape(centres, (-1, 1, 2)) + corners)


def create_rounded_box(x: float, y: float, width: float, height: float, radius: float = 0.1) -> Path:
    """Return the path of a rectangle centred at (`x`, `y`), whose corners are rounded with `radius`."""
    return BoxStyle.Round(pad=0, rounding_size=radius)(x - width / 2, y - height / 2, width, height, 1)


def create_circle(x: float, y: float, radius: float) -> Path:
    """Return the path of a circle centred at (`x`, `y`)."""
    return Path.circle((x, y), radius)


def create_centred_text(text: str, x: float, y: float, height: float, width: float) -> Path:
    """Return the path of bold `text` centred at (`x`, `y`), with cap height `height`, shrunk if wider than `width`."""
    text_path = create_text_path(text, is_bold=True)
    x_values = np.asarray(text_path.vertices)[text_path.codes != Path.CLOSEPOLY, 0]
    scale = min(height, width / np.ptp(x_values))
    transform = Affine2D().translate(-(x_values.min() + x_values.max()) / 2, -0.5)
    return text_path.transformed(transform.scale(scale).translate(x, y))


@lru_cache(maxsize=256)
def create_text_path(text: str, is_bold: bool = False, font_family: str = "DejaVu Sans") -> Path:
    """Return the outline of `text`, starting at the origin, with a cap height of 1."""
    font = FontProperties(family=[font_family], weight="bold" if is_bold else "normal")
    vertices, codes = text_to_path.get_text_path(font, text, ismath=False)
    return Path(np.asarray(vertices) / (0.73 * text_to_path.FONT_SCALE), codes)
