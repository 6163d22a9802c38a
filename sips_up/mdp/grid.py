"""Moves on a rectangular grid, whose cells are numbered row by row."""

import numpy as np

from sips_up.mdp.model import BoolArray
from sips_up.probability.weights import Indices

MOVE_OFFSETS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # stay, up, down, left, right


def compute_grid_successors(walls: BoolArray) -> Indices:
    """Return the next cell for each `[cell, move]` of the grid `walls[row, column]`, with cells numbered row by row.

    The moves are stay, up, down, left and right. A move into a wall or off the grid stays in its cell.
    """
    cells = np.arange(walls.size)
    coordinates = np.column_stack(np.unravel_index(cells, walls.shape))[:, None] + MOVE_OFFSETS
    successors = np.ravel_multi_index((coordinates[..., 0], coordinates[..., 1]), walls.shape, mode="clip")
    return np.where(walls.flat[successors], cells[:, None], successors)
