"""The base class of the maze and taxi renderers."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap

from sips_up.planning.tasks.task import Task
from sips_up.plots.renderer import Renderer
from sips_up.plots.renderers.grid import Point, find_grid, merge_cell_coordinates
from sips_up.plots.shapes import (
    AGENT_COLOUR,
    FLOOR_COLOUR,
    GRID_LINE_COLOUR,
    WALL_COLOUR,
    configure_axes,
    create_boxes,
    create_circle,
    create_rounded_box,
    fill_path,
)

_OLD_TRAIL_COLOUR = "#CFC6E6"
_TRAIL_COLOURMAP = LinearSegmentedColormap.from_list("trail", [_OLD_TRAIL_COLOUR, AGENT_COLOUR])
_INVENTORY_COLOUR = "#ECE9E1"
_TRAIL_OFFSET = 0.13  # in cells, to the right of the direction of travel, so that opposite arrows do not overlap
_BORDER_WIDTH = 0.22


class BoardRenderer(Renderer):
    """Base class for an agent on a grid. It draws the floor, the walls and the trail of the agent's past moves."""

    bears_gaps = True

    def __init__(self, task: Task, states: Sequence[frozenset[int]]) -> None:
        """Infer the grid of `task` and the agent's coordinates in each of `states`, or raise `UnsuitedError`."""
        super().__init__(task, states)
        self.facts, self.static = (list(map(merge_cell_coordinates, atoms)) for atoms in (self.facts, self.static))
        self.grid = find_grid(task, self.facts, self.static)
        points, positions = self.grid.points, self.grid.positions
        self._floor_points = np.array(sorted(points.values()))
        # On a large board, objects are drawn larger than a cell, so that they stay visible.
        self.scale = max(float(np.ptp(self._floor_points, axis=0).max()) / 15, 1)
        margin = (0.5 + _BORDER_WIDTH) * self.scale
        self.left, self.bottom = self._floor_points.min(axis=0) - margin
        self.right, self.top = self._floor_points.max(axis=0) + margin
        cells = {point: cell for cell, point in points.items()}
        undirected_edges = self.grid.edges | {(target, origin) for origin, target in self.grid.edges}
        self._wall_centres = [
            [
                (x + dx / 2, y + dy / 2)
                for (x, y), cell in cells.items()
                if (neighbour := cells.get((x + dx, y + dy))) and (cell, neighbour) not in undirected_edges
            ]
            for dx, dy in ((1, 0), (0, 1))
        ]
        # If a noisy state has the agent in no cell or in several, its previous position is kept.
        self.agent_positions: list[Point] = []
        for state in states:
            agent_points = [points[positions[fact]] for fact in state if fact in positions]
            self.agent_positions.append(agent_points[0] if len(agent_points) == 1 else self.agent_positions[-1])
        self.set_inventory_height(0)

    def set_inventory_height(self, height: float) -> None:
        """Reserve a strip of `height` cells below the board for the items that the agent holds, and update `aspect`."""
        self.inventory_height = height
        self.aspect = (self.right - self.left) / (self.top - self.bottom + self.inventory_height)

    def draw_board(self, ax: Axes) -> None:
        """Set the limits of `ax`, and draw the inventory strip, the floor and the walls."""
        configure_axes(ax, self.left, self.bottom - self.inventory_height, self.right, self.top)
        centre = (self.left + self.right) / 2, (self.bottom + self.top) / 2
        if self.inventory_height:
            width = self.right - self.left
            fill_path(
                ax,
                create_rounded_box(centre[0], self.bottom, width, 2 * self.inventory_height, _BORDER_WIDTH),
                _INVENTORY_COLOUR,
            )
        fill_path(
            ax, create_rounded_box(*centre, self.right - self.left, self.top - self.bottom, _BORDER_WIDTH), WALL_COLOUR
        )
        fill_path(ax, create_boxes(self._floor_points, 1.01, 1.01), GRID_LINE_COLOUR)
        fill_path(ax, create_boxes(self._floor_points, 0.95, 0.95), FLOOR_COLOUR)
        fill_path(ax, create_boxes(self._wall_centres[0], 0.12, 1.12), WALL_COLOUR)
        fill_path(ax, create_boxes(self._wall_centres[1], 1.12, 0.12), WALL_COLOUR)

    def draw_trail(self, ax: Axes, step: int) -> None:
        """Draw the agent's start cell, and an arrow for each of its moves up to `step`, the latest darkest."""
        trail = np.array([position for position, _ in groupby(self.agent_positions[: step + 1])], dtype=float)
        fill_path(ax, create_circle(*self.agent_positions[0], 0.3 * self.scale), _OLD_TRAIL_COLOUR, alpha=0.6)
        if self.scale > 2:  # arrows would be too small to see
            fill_path(ax, create_boxes(trail, 0.3 * self.scale + 0.4, 0.3 * self.scale + 0.4), AGENT_COLOUR, alpha=0.7)
            return
        directions = np.diff(trail, axis=0)
        is_single_step = np.abs(directions).sum(axis=1) == 1  # longer displacements span a gap
        origins, directions = trail[:-1][is_single_step], directions[is_single_step]
        normals = directions[:, ::-1] * (1, -1)
        half_outline = [(0.14, 0.042), (0.6, 0.042), (0.6, 0.135)]
        forward_offsets, lateral_offsets = np.array(
            [*half_outline, (0.88, 0), *[(x, -y) for x, y in half_outline[::-1]]]
        ).T
        arrows = (
            origins[:, None]
            + directions[:, None] * forward_offsets[:, None]
            + normals[:, None] * (lateral_offsets[:, None] + _TRAIL_OFFSET)
        )
        colours = _TRAIL_COLOURMAP(np.linspace(1, 0.15, len(arrows))[::-1])
        ax.add_collection(PolyCollection(list(arrows), facecolors=colours, linewidths=0), autolim=False)
