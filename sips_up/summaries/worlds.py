"""The random gridworld and PAC-MAN of Lage, Lifschitz, Doshi-Velez and Amir."""

import numpy as np

from sips_up.mdp import MDP, greedy_policy, value_iteration
from sips_up.mdp.grid import MOVE_OFFSETS, compute_grid_successors
from sips_up.mdp.policies import compute_goal_distances
from sips_up.summaries.agent import Agent, Seed

DISCOUNT = 0.95
COLOUR_REWARDS = np.array([100.0, 10.0, 0.0, -10.0, -100.0])
MAZE = (".......", ".......", "..###..", "..#*#..", ".......", ".......")


def gridworld(side: int = 9, *, seed: Seed = 0) -> Agent:
    """Return an optimal agent on a `side` × `side` grid of random colours, rewarded by the colour of its cell.

    The state features are the colours of the cell and of its four neighbours.
    """
    next_cells = compute_grid_successors(np.zeros((side, side), dtype=np.bool_))
    colours = np.eye(5)[np.random.default_rng(seed).integers(5, size=len(next_cells))]
    states, actions = np.nonzero((next_cells != next_cells[:, :1]) | (np.arange(5) == 0))
    mdp = MDP.deterministic(
        np.searchsorted(states, np.arange(len(next_cells) + 1)),
        next_cells[states, actions],
        colours[states] @ COLOUR_REWARDS,
        discount=DISCOUNT,
        actions=actions,
    )
    policy = greedy_policy(mdp, value_iteration(mdp).q)
    return Agent(mdp, policy, colours, colours[next_cells].reshape(len(next_cells), -1))


def pacman() -> Agent:
    """Return a PAC-MAN agent that takes the safe move with the shortest remaining path to the pellet.

    The ghost then moves along a shortest path to PAC-MAN. A state is `42 × PAC-MAN's cell + the ghost's cell`. The
    reward features are the Manhattan distance to the pellet, eating it and being caught. The state features are the
    pellet's compass direction, and the directions in which a wall or the ghost is adjacent.
    """
    maze = np.array([list(row) for row in MAZE])
    walls, cell_count, pellet = (maze == "#").ravel(), maze.size, int(np.argmax(maze == "*"))
    next_cells = compute_grid_successors(maze == "#")
    movement_mdp = MDP.deterministic(5 * np.arange(cell_count + 1), next_cells, 0.0)
    distance = np.array(
        [compute_goal_distances(movement_mdp, np.arange(cell_count) == cell) for cell in range(cell_count)]
    )
    # The ghost's next cell, by [PAC-MAN's cell, ghost's cell].
    ghost_policy = next_cells[np.arange(cell_count), distance[:, next_cells].argmin(axis=2)]

    pacman_cell, ghost_cell = np.divmod(np.arange(cell_count * cell_count), cell_count)
    is_terminal = (pacman_cell == pellet) | (pacman_cell == ghost_cell) | walls[pacman_cell] | walls[ghost_cell]
    is_blocked = next_cells == next_cells[:, :1]
    states, actions = np.nonzero((~is_blocked[pacman_cell] | (np.arange(5) == 0)) & ~is_terminal[:, None])
    next_pacman_cell = next_cells[pacman_cell[states], actions]
    # The game ends as the pellet is eaten, before the ghost can move.
    next_ghost_cell = np.where(
        next_pacman_cell == pellet, ghost_cell[states], ghost_policy[next_pacman_cell, ghost_cell[states]]
    )
    is_caught = next_pacman_cell == next_ghost_cell
    mdp = MDP.deterministic(
        np.searchsorted(states, np.arange(cell_count * cell_count + 1)),
        next_pacman_cell * cell_count + next_ghost_cell,
        0.0,
        discount=DISCOUNT,
        terminal=is_terminal,
        actions=actions,
    )
    policy = greedy_policy(mdp, -distance[pellet, next_pacman_cell] - cell_count * is_caught)

    coordinates = np.column_stack(np.unravel_index(np.arange(cell_count), maze.shape))
    pellet_offsets = coordinates[pellet] - coordinates
    is_eaten = (next_pacman_cell == pellet) & ~is_caught
    reward_features = np.column_stack([np.abs(pellet_offsets[next_pacman_cell]).sum(axis=1), is_eaten, is_caught])
    is_ghost_adjacent = (next_cells[pacman_cell] == ghost_cell[:, None])[:, 1:]
    state_features = np.column_stack(
        [pellet_offsets[pacman_cell] @ MOVE_OFFSETS[1:].T > 0, is_blocked[pacman_cell, 1:], is_ghost_adjacent]
    )
    return Agent(mdp, policy, reward_features, state_features)
