"""Colour-blind-safe colours, markers, and creation of figures that need no window system."""

from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

# Based on Okabe and Ito's palette, with a purer red. Red, yellow and blue are first, in the order of the maze gems.
COLOURS = ("#CC3311", "#E6B800", "#0072B2", "#009E73", "#CC79A7", "#56B4E9", "#000000")
MARKERS = "osD^vPX"  # so that colour is never the only difference between two lines


class _NotebookFigure(Figure):
    """A figure that a notebook can display without pyplot having been imported."""

    def _repr_png_(self) -> bytes:
        """Return the figure as PNG data, for IPython's display protocol."""
        image = BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def new_figure(width: float, height: float, **options: Any) -> Figure:
    """Return a figure of `width` by `height` inches. It bypasses pyplot, which is slow to import and keeps state."""
    return _NotebookFigure(figsize=(width, height), dpi=130, layout="constrained", **options)
