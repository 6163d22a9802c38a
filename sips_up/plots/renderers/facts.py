"""The fallback renderer, which supports any task."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import override

from matplotlib.axes import Axes
from matplotlib.transforms import Affine2D

from sips_up.plots.labels import truncate_text
from sips_up.plots.renderer import Atom, Renderer
from sips_up.plots.shapes import (
    FLOOR_COLOUR,
    FOREGROUND_COLOUR,
    configure_axes,
    create_rounded_box,
    create_text_path,
    fill_path,
)

_MAX_LINES = 9
_MAX_LINE_LENGTH = 28


class FactsRenderer(Renderer):
    """Lists the most recent changes to facts and numeric fluents as text, or at step 0 the initial state."""

    aspect = 1.25
    bears_gaps = True

    @override
    def draw(self, ax: Axes, step: int) -> None:
        """List on `ax` the latest changes to facts and numeric fluents up to `step`, or at step 0 the initial state."""
        configure_axes(ax, 0, 0, self.aspect, 1)
        fill_path(ax, create_rounded_box(self.aspect / 2, 0.5, self.aspect, 1, 0.03), FLOOR_COLOUR)
        if step:
            lines = list(islice(self._iterate_changes(step), _MAX_LINES + 1)) or [(step, "nothing changed")]
        else:
            lines = [(0, text) for text in self._format_fluents(0).values()]
            lines += [(0, " ".join(self.facts[fact])) for fact in sorted(self.states[0])]
        if len(lines) > _MAX_LINES:
            lines[_MAX_LINES - 1 :] = [(-1, "…")]
        for row, (change_step, text) in enumerate(lines or [(0, "nothing has happened")]):
            text_path = create_text_path(
                truncate_text(text, _MAX_LINE_LENGTH), change_step == step > 0, "DejaVu Sans Mono"
            )
            transform = Affine2D().scale(0.05).translate(0.05, 0.97 - (row + 1) / (_MAX_LINES + 1))
            fill_path(ax, text_path.transformed(transform), FOREGROUND_COLOUR if change_step == step else "#656C78")

    def _format_fluents(self, step: int) -> dict[Atom, str]:
        """Map each numeric fluent that is defined at `step` to the text "name = value"."""
        fluent_values = zip(self.task.fluents, self.values[step], strict=True)
        return {fluent: f"{' '.join(fluent)} = {value:g}" for fluent, value in fluent_values if not math.isnan(value)}

    def _iterate_changes(self, step: int) -> Iterator[tuple[int, str]]:
        """Yield (step of the change, text) for the changes up to `step`, latest first, and each numeric fluent once."""
        current_texts = self._format_fluents(step)
        for change_step in range(step, 0, -1):
            previous_state, state = self.states[change_step - 1], self.states[change_step]
            previous_texts = self._format_fluents(change_step - 1)
            for fluent in [term for term, text in current_texts.items() if previous_texts.get(term) != text]:
                yield change_step, current_texts.pop(fluent)
            for sign, changed_facts in (("+", state - previous_state), ("−", previous_state - state)):
                for fact in sorted(changed_facts):
                    yield change_step, f"{sign} {' '.join(self.facts[fact])}"
