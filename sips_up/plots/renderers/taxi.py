"""The renderer for taxi domains."""

from collections.abc import Sequence
from typing import override

import numpy as np
from matplotlib.axes import Axes

from sips_up.planning.tasks.task import Task
from sips_up.plots.labels import truncate_text
from sips_up.plots.renderer import UnsuitedError
from sips_up.plots.renderers.board import BoardRenderer
from sips_up.plots.renderers.grid import collect_changed_facts
from sips_up.plots.shapes import (
    AGENT_COLOUR,
    FOREGROUND_COLOUR,
    assign_colours,
    create_boxes,
    create_centred_text,
    create_circle,
    create_rounded_box,
    fill_path,
)


class TaxiRenderer(BoardRenderer):
    """Draws a street grid on which a vehicle carries one passenger between stands. Costlier edges are striped."""

    def __init__(self, task: Task, states: Sequence[frozenset[int]]) -> None:
        """Infer the pick-up cells and costlier edges, or raise `UnsuitedError` if `task` is not a taxi task."""
        super().__init__(task, states)
        grid = self.grid

        # Each pick-up or drop-off requires one cell, and swaps a "passenger at stand" fact with the "in taxi" fact.
        transfers, deleted_facts, added_facts = [], set(), set()
        for action in grid.stationary_actions:
            added, deleted = collect_changed_facts(action)
            cells = [grid.positions[fact] for fact in action.precondition.positive if fact in grid.positions]
            if not len(added) == len(deleted) == len(cells) == 1:
                raise UnsuitedError(f"{action.name} neither picks up nor drops off")
            transfers.append((added | deleted, cells[0]))
            deleted_facts |= deleted
            added_facts |= added
        common_facts = set.intersection(*(changed_facts for changed_facts, _ in transfers)) if transfers else set()
        if len(common_facts) != 1 or deleted_facts != added_facts:
            raise UnsuitedError("it does not have exactly one passenger who is carried between stands")
        self._in_taxi_fact = common_facts.pop()
        self._stand_points = {
            min(changed_facts - {self._in_taxi_fact}): grid.points[cell] for changed_facts, cell in transfers
        }
        if len(self._stand_points) == len(grid.points):
            raise UnsuitedError("the passenger can be dropped off in every cell, so there are no stands")

        goal_facts = [task.goals[goal].positive for goal in task.goal_ids]
        targets = [goal[0] if len(goal) == 1 else None for goal in goal_facts]
        names = {stand: self.facts[stand][-1] for stand in self._stand_points}
        colours = assign_colours(names.values())
        self._colours = {stand: colours[name] for stand, name in names.items()}
        self.goal_colours = [None if target is None else self._colours.get(target) for target in targets]

        min_cost = min(move.action.cost for move in grid.moves)
        self._slow_edge_centres = {
            tuple(np.add(grid.points[origin], grid.points[target]) / 2)
            for origin, target, action in grid.moves
            if action.cost > min_cost
        }

    @override
    def draw(self, ax: Axes, step: int) -> None:
        self.draw_board(ax)
        for x, y in self._slow_edge_centres:
            stripe_offsets = np.array([-0.3, 0, 0.3])
            if x % 1:
                fill_path(ax, create_boxes([(x, y + offset) for offset in stripe_offsets], 0.12, 0.19), "#D9A066")
            else:
                fill_path(ax, create_boxes([(x + offset, y) for offset in stripe_offsets], 0.19, 0.12), "#D9A066")
        for stand, (x, y) in self._stand_points.items():
            fill_path(ax, create_rounded_box(x, y, 0.86, 0.86), self._colours[stand])
            fill_path(ax, create_rounded_box(x, y, 0.76, 0.76, 0.06), "white", alpha=0.62)
        self.draw_trail(ax, step)
        state = self.states[step]
        x, y = self.agent_positions[step]
        _draw_taxi(ax, x, y - 0.06, self._in_taxi_fact in state)
        for stand, point in self._stand_points.items():
            name = truncate_text(self.facts[stand][-1], 12)
            fill_path(ax, create_centred_text(name, point[0], point[1] + 0.27, 0.12, 0.7), FOREGROUND_COLOUR)
            if stand in state:
                x_offset = 0.33 if point == (x, y) else 0
                _draw_passenger(ax, point[0] + x_offset, point[1] - 0.08)


def _draw_taxi(ax: Axes, x: float, y: float, is_occupied: bool) -> None:
    """Draw a taxi at (`x`, `y`), with a passenger in its window if `is_occupied`."""
    fill_path(ax, create_rounded_box(x, y + 0.06, 0.44, 0.34, 0.11), AGENT_COLOUR)
    fill_path(ax, create_rounded_box(x, y - 0.07, 0.72, 0.22, 0.08), AGENT_COLOUR)
    fill_path(ax, create_rounded_box(x, y + 0.1, 0.33, 0.17, 0.06), "white")
    if is_occupied:
        fill_path(ax, create_circle(x, y + 0.09, 0.075), FOREGROUND_COLOUR)
    for x_offset in (-0.2, 0.2):
        fill_path(ax, create_circle(x + x_offset, y - 0.18, 0.09), FOREGROUND_COLOUR)
        fill_path(ax, create_circle(x + x_offset, y - 0.18, 0.035), "white")


def _draw_passenger(ax: Axes, x: float, y: float) -> None:
    """Draw a waiting passenger at (`x`, `y`)."""
    fill_path(ax, create_rounded_box(x, y - 0.11, 0.24, 0.26, 0.09), FOREGROUND_COLOUR)
    fill_path(ax, create_circle(x, y + 0.13, 0.09), FOREGROUND_COLOUR)
