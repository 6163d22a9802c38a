"""The renderer for maze domains, such as Doors, Keys & Gems."""

from collections import defaultdict
from collections.abc import Sequence
from typing import override

import numpy as np
from matplotlib.axes import Axes

from sips_up.planning.tasks.labels import parse_goal_atoms
from sips_up.planning.tasks.task import Condition, Task
from sips_up.plots.renderer import UnsuitedError
from sips_up.plots.renderers.board import BoardRenderer
from sips_up.plots.renderers.grid import collect_changed_facts
from sips_up.plots.shapes import (
    AGENT_COLOUR,
    FLOOR_COLOUR,
    FOREGROUND_COLOUR,
    assign_colours,
    create_boxes,
    create_circle,
    create_polygons,
    create_rounded_box,
    fill_path,
)

_DOOR_COLOUR, _KEY_COLOUR = "#A9744A", "#8A5A2B"


class MazeRenderer(BoardRenderer):
    """Draws an agent on a grid, with doors that block its moves and items that it picks up."""

    def __init__(self, task: Task, states: Sequence[frozenset[int]]) -> None:
        """Infer the doors, items and goal colours of `task`, or raise `UnsuitedError` if it is not a maze."""
        super().__init__(task, states)
        grid, facts = self.grid, self.facts

        # For each cell, the preconditions of the moves into it, without the agent's position. They identify doors.
        self._entry_conditions: dict[str, list[Condition]] = defaultdict(list)
        for _, target, action in grid.moves:
            preconditions = (
                tuple(fact for fact in literals if fact < len(facts) and fact not in grid.positions)
                for literals in action.precondition
            )
            self._entry_conditions[target].append(Condition(*preconditions))
        # Grounding drops the moves through a door that nothing can open.
        reachable_cells = {*self._entry_conditions, *(grid.positions.get(fact) for fact in task.initial)}
        unreachable_cells = {
            destination
            for source, destination in grid.edges
            if source in reachable_cells and destination not in reachable_cells
        }
        self._doors = sorted(
            unreachable_cells | {cell for cell in self._entry_conditions if self._is_blocked(cell, task.initial)}
        )

        # A pick-up action deletes a fact (predicate item cell), and adds one whose last argument is the item.
        self._on_floor_predicates, self._holding_predicates = set(), set()
        for added, deleted in map(collect_changed_facts, grid.stationary_actions):
            for deleted_atom in (facts[fact] for fact in deleted):
                for added_atom in (facts[fact] for fact in added):
                    if len(deleted_atom) == 3 and deleted_atom[2] in grid.points and deleted_atom[1] == added_atom[-1]:
                        self._on_floor_predicates.add(deleted_atom[0])
                        self._holding_predicates.add(added_atom[0])
        blocking_facts = {
            fact
            for conditions in self._entry_conditions.values()
            for condition in conditions
            for fact in condition.negative
        }
        for index, fact in enumerate(facts):
            is_cell_fact = index in blocking_facts or (len(fact) == 2 and fact[1] in grid.points)
            is_item_fact = fact[0] in self._on_floor_predicates or fact[0] in self._holding_predicates
            if not (len(fact) == 1 or is_cell_fact or is_item_fact or index in grid.positions):
                raise UnsuitedError(f"{task.facts[index]} refers to neither a door nor an item")

        # An item that a goal mentions is drawn as a gem, even if it is unreachable.
        items = {fact[1] for fact in facts + self.static if fact[0] in self._on_floor_predicates}
        items |= {fact[-1] for fact in facts if fact[0] in self._holding_predicates}
        goal_objects = [
            {argument for atom in parse_goal_atoms(goal.lower()) or required_atoms for argument in atom[1:]}
            for goal, required_atoms in zip(task.goal_names, self.goal_atoms(), strict=True)
        ]
        goal_targets = [(objects & items) or (objects & grid.points.keys()) for objects in goal_objects]
        if not any(goal_targets):
            raise UnsuitedError("no goal refers to a cell or an item")
        self._colours = assign_colours(set().union(*goal_targets))
        self.goal_colours = [self._colours[min(targets)] if len(targets) == 1 else None for targets in goal_targets]
        if items:
            self.set_inventory_height(self.scale)

    @override
    def draw(self, ax: Axes, step: int) -> None:
        points, scale = self.grid.points, self.scale
        self.draw_board(ax)
        for name, colour in self._colours.items():
            if name in points:
                fill_path(ax, create_rounded_box(*points[name], 0.8 * scale, 0.8 * scale, 0.15), colour)
        open_doors = {cell for cell in self._doors if not self._is_blocked(cell, self.states[step])}
        for cell in open_doors:
            fill_path(ax, create_boxes(points[cell], 0.95, 0.95), _DOOR_COLOUR, alpha=0.25)
        self.draw_trail(ax, step)
        for cell in self._doors:
            if cell not in open_doors:
                _draw_door(ax, *points[cell], scale)
        atoms = self.atoms(step)
        for fact in atoms:
            if fact[0] in self._on_floor_predicates and fact[-1] in points:
                self._draw_item(ax, fact[1], *points[fact[-1]])
        held_items = [fact[-1] for fact in atoms if fact[0] in self._holding_predicates]
        spacing = min(0.9 * scale, (self.right - self.left - scale) / max(len(held_items), 1))
        for slot, item in enumerate(held_items):
            self._draw_item(ax, item, self.left + 0.6 * scale + slot * spacing, self.bottom - scale / 2)
        x, y = self.agent_positions[step]
        fill_path(ax, create_circle(x, y, 0.38 * scale), "white")
        fill_path(ax, create_circle(x, y, 0.32 * scale), AGENT_COLOUR)
        for x_offset in (-0.11, 0.11):
            fill_path(ax, create_circle(x + x_offset * scale, y + 0.05 * scale, 0.075 * scale), "white")

    def _is_blocked(self, cell: str, state: frozenset[int]) -> bool:
        """Return whether no move into `cell` is applicable in `state` (true fact indices), wherever the agent is."""
        return not any(
            state.issuperset(condition.positive) and state.isdisjoint(condition.negative)
            for condition in self._entry_conditions.get(cell, ())
        )

    def _draw_item(self, ax: Axes, name: str, x: float, y: float) -> None:
        """Draw the item `name` at (`x`, `y`): as a gem if a goal mentions it, and otherwise as a key."""
        if name in self._colours:
            _draw_gem(ax, x, y, self.scale, self._colours[name])
        else:
            _draw_key(ax, x, y, self.scale)


def _draw_gem(ax: Axes, x: float, y: float, scale: float, colour: str) -> None:
    """Draw a gem of `colour` at (`x`, `y`), to fit a square of side `scale`."""
    outline = [(-0.22, 0.3), (0.22, 0.3), (0.4, 0.08), (0, -0.38), (-0.4, 0.08)]
    crown = [(-0.22, 0.3), (0.22, 0.3), (0.4, 0.08), (-0.4, 0.08)]
    facet = [(-0.16, 0.08), (0, 0.3), (0.16, 0.08), (0, -0.38)]
    for corners, fill_colour, alpha in ((outline, colour, 1), (crown, "w", 0.3), (facet, "w", 0.25)):
        fill_path(ax, create_polygons([np.multiply(corners, scale) + np.array((x, y))]), fill_colour, alpha)


def _draw_key(ax: Axes, x: float, y: float, scale: float) -> None:
    """Draw a key at (`x`, `y`), to fit a square of side `scale`."""
    fill_path(ax, create_boxes((x + 0.14 * scale, y), 0.5 * scale, 0.11 * scale), _KEY_COLOUR)
    teeth = [(x + x_offset * scale, y - 0.1 * scale) for x_offset in (0.18, 0.345)]
    fill_path(ax, create_boxes(teeth, 0.09 * scale, 0.2 * scale), _KEY_COLOUR)
    fill_path(ax, create_circle(x - 0.21 * scale, y, 0.19 * scale), _KEY_COLOUR)
    fill_path(ax, create_circle(x - 0.21 * scale, y, 0.085 * scale), FLOOR_COLOUR)


def _draw_door(ax: Axes, x: float, y: float, scale: float) -> None:
    """Draw a closed door at (`x`, `y`), to fit a square of side `scale`."""
    fill_path(ax, create_rounded_box(x, y, 0.92 * scale, 0.92 * scale, 0.08), _DOOR_COLOUR)
    fill_path(ax, create_circle(x, y + 0.1 * scale, 0.13 * scale), FOREGROUND_COLOUR)
    keyhole = np.array([(0, 0.14), (0.12, -0.26), (-0.12, -0.26)]) * scale
    fill_path(ax, create_polygons([keyhole + np.array((x, y))]), FOREGROUND_COLOUR)
