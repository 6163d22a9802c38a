"""Inference of a grid, and of one agent's moves on it, from a task's ground actions."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sips_up.planning.tasks.task import Action, Task
from sips_up.plots.renderer import Atom, UnsuitedError

Point = tuple[int, int]  # y grows upward

_DIRECTIONS = {
    **dict.fromkeys(["north", "up"], (0, 1)),
    **dict.fromkeys(["south", "down"], (0, -1)),
    **dict.fromkeys(["east", "right"], (1, 0)),
    **dict.fromkeys(["west", "left"], (-1, 0)),
}


class Move(NamedTuple):
    """A ground action that takes the agent from the cell `origin` to the cell `target`."""

    origin: str
    target: str
    action: Action


class Grid(NamedTuple):
    """The layout of a task in which one agent moves between named cells."""

    points: dict[str, Point]  # coordinates by cell name
    edges: set[tuple[str, str]]  # (origin, target) cells with no wall between them
    positions: dict[int, str]  # cell name by index of the fact that puts the agent there
    moves: list[Move]
    stationary_actions: list[Action]  # actions that do not move the agent


def collect_changed_facts(action: Action) -> tuple[set[int], set[int]]:
    """Return the indices of the facts that `action` may add, and of those that it may delete and never adds."""
    added = {fact for effect in action.effects for fact in effect.add}
    return added, {fact for effect in action.effects for fact in effect.delete} - added


def merge_cell_coordinates(atom: Atom) -> Atom:
    """Return `atom` with two trailing integer arguments joined into one cell name: `(door 4 7)` to `(door 4/7)`.

    The PDDL loader gives such cells the same names. Any other atom is returned unchanged.
    """
    has_coordinates = len(atom) > 2 and atom[-2].isdecimal() and atom[-1].isdecimal()
    return (*atom[:-2], "/".join(atom[-2:])) if has_coordinates else atom


def find_grid(task: Task, facts: Sequence[Atom], static_atoms: Sequence[Atom]) -> Grid:
    """Return the grid on which the agent of `task` moves, or raise `UnsuitedError` if there is none.

    `facts` and `static_atoms` are the task's atoms after `merge_cell_coordinates`.
    """
    # A move swaps one fact for another that differs in its last argument only.
    moves_by_prefix: dict[Atom, list[Move]] = defaultdict(list)
    for action in task.actions:
        added, deleted = collect_changed_facts(action)
        if len(added) == len(deleted) == 1:
            added_atom, deleted_atom = facts[added.pop()], facts[deleted.pop()]
            if len(added_atom) > 1 and added_atom[:-1] == deleted_atom[:-1]:
                moves_by_prefix[added_atom[:-1]].append(Move(deleted_atom[-1], added_atom[-1], action))
    if not moves_by_prefix:
        raise UnsuitedError("no action moves an agent from one cell to another")
    position_prefix, moves = max(moves_by_prefix.items(), key=lambda item: len(item[1]))
    positions = {index: fact[-1] for index, fact in enumerate(facts) if fact[:-1] == position_prefix}
    if len(task.initial & positions.keys()) != 1:
        raise UnsuitedError("the initial state does not have exactly one agent position")
    move_action_ids = {id(move.action) for move in moves}
    stationary_actions = [action for action in task.actions if id(action) not in move_action_ids]
    if any(positions.keys() & collect_changed_facts(action)[1] for action in stationary_actions):
        raise UnsuitedError("some moves change more than the agent's position")
    edges = {(move.origin, move.target) for move in moves}
    all_edges = _find_all_edges(edges, static_atoms)
    # Matrix row indices increase downward, so for cells such as `4/7` the moves' directions take priority.
    if "/" in moves[0].origin and (points := _infer_cell_coordinates(moves)):
        return Grid(points, edges, positions, moves, stationary_actions)
    if points := _parse_cell_coordinates(all_edges):
        return Grid(points, all_edges, positions, moves, stationary_actions)
    if points := _infer_cell_coordinates(moves):
        return Grid(points, edges, positions, moves, stationary_actions)
    raise UnsuitedError("coordinates cannot be inferred from the names of the cells or of the move actions")


def _find_all_edges(edges: set[tuple[str, str]], static_atoms: Sequence[Atom]) -> set[tuple[str, str]]:
    """Return the smallest relation in `static_atoms` that contains `edges`, (origin, target) cell names, else `edges`.

    This restores the edges of unreachable moves, which grounding omits.
    """
    relations: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for fact in static_atoms:
        if len(fact) > 2 and fact[1] != fact[2]:
            relations[fact[0]].add((fact[1], fact[2]))
    return min((pairs for pairs in relations.values() if edges <= pairs), key=len, default=edges)


def _parse_cell_coordinates(edges: Iterable[tuple[str, str]]) -> dict[str, Point] | None:
    """Map each cell name in `edges`, such as `c3-4`, to the (x, y) that it contains.

    Return None if a name does not contain exactly two integers, two cells coincide, or an edge's length is not 1.
    """
    points = {}
    for cell in {cell for edge in edges for cell in edge}:
        coordinates = re.findall(r"\d{1,6}", cell)
        if len(coordinates) != 2:
            return None
        points[cell] = (int(coordinates[0]), int(coordinates[1]))
    edge_lengths = (
        abs(points[origin][0] - points[target][0]) + abs(points[origin][1] - points[target][1])
        for origin, target in edges
    )
    return points if set(edge_lengths) == {1} and len(set(points.values())) == len(points) else None


def _infer_cell_coordinates(moves: Sequence[Move]) -> dict[str, Point] | None:
    """Map each cell name to an (x, y) inferred from the directions named in `moves`, such as `(go a b north)`.

    Return None if a move does not name exactly one direction, or the layout is inconsistent or disconnected.
    """
    neighbours: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for origin, target, action in moves:
        move_text = "-".join(word for word in (action.schema, *action.arguments) if word not in (origin, target))
        directions = {_DIRECTIONS[word] for word in re.split("[-_]", move_text) if word in _DIRECTIONS}
        if len(directions) != 1:
            return None
        dx, dy = directions.pop()
        neighbours[origin].append((target, dx, dy))
        neighbours[target].append((origin, -dx, -dy))
    frontier = [moves[0].origin]
    points = {frontier[0]: (0, 0)}
    for cell in frontier:
        for target, dx, dy in neighbours[cell]:
            point = (points[cell][0] + dx, points[cell][1] + dy)
            if target not in points:
                frontier.append(target)
            if points.setdefault(target, point) != point:
                return None
    return points if len(set(points.values())) == len(neighbours) else None
