"""State values for each goal, computed exactly or estimated by asynchronous value iteration.

Rewards are minus the actions' costs, in units of the median cost, and a goal ends the episode.
"""

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_kernel
from sips_up.errors import LimitError
from sips_up.mdp import MDP, value_iteration
from sips_up.planning.arrays import Ints
from sips_up.planning.search.breadth_first import enumerate_states
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state import State, States, build_partial_state, encode_state_keys, match_partial_states
from sips_up.planning.world.state_registry import StateRegistry, create_registry, expand_node, intern_state
from sips_up.probability.weights import Floats

_MAX_WALK_LENGTH = 500  # steps of a random walk before it restarts
_BATCH_SIZE = 20_000  # iterations per kernel call, so that Ctrl-C is handled promptly
_MAX_TABLE_ENTRIES = 50_000_000  # numbers in a table of states and their values
_MAX_EDGES = 10_000_000  # transitions of an MDP that is solved exactly
_REGISTRY_MEGABYTES = 192  # for the states that the walks visit, and as much again for their edges


class ValueTable:
    """Holds `values[state, goal]` for `states`. Any other state has `default_value`, or 0 if the goal holds in it."""

    def __init__(self, task: Task, states: States, values: Floats, default_value: float, discount: float) -> None:
        """Store `values[row, goal]` for the rows of `states`, computed with `discount`.

        Any other state has `default_value`. A state in which the goal holds always has 0.
        """
        self.discount = discount
        self._row_indices = {key: row for row, key in enumerate(encode_state_keys(states))}
        self._values = np.vstack([values, np.full(len(task.goals), default_value)])
        self._goal_conditions = _pack_goal_conditions(task)

    def __call__(self, states: States) -> Floats:
        """Return the values of `states` as a [state, goal] array."""
        rows = [self._row_indices.get(key, -1) for key in encode_state_keys(states)]
        return np.where(self.match_goals(states), 0.0, self._values[rows])

    def match_goals(self, states: States) -> NDArray[np.bool_]:
        """Return a [state, goal] array of whether each goal holds in each of `states`."""
        return match_partial_states(states, self._goal_conditions)


def create_zero_values(space: Space) -> ValueTable:
    """Return a table in which every state of `space` has value 0."""
    empty_values = np.empty((0, len(space.task.goals)))
    return ValueTable(space.task, space.registry.states[:0], empty_values, 0.0, 1.0)


def compute_exact_values(space: Space, state_limit: int, discount: float) -> tuple[ValueTable, int]:
    """Return each goal's optimal state values under `discount`, and the number of reachable states.

    Raise `LimitError` above `state_limit` states, or if the table or the transitions exceed their size limits.
    """
    row_width = len(space.task.goals) + len(space.initial)
    state_graph = enumerate_states(space.task, min(state_limit, _MAX_TABLE_ENTRIES // row_width))
    if len(state_graph.targets) > _MAX_EDGES:
        raise LimitError(f"the task has over {_MAX_EDGES:,} transitions")
    rewards = -np.array(space.costs)[state_graph.actions]
    mdp = MDP.deterministic(state_graph.offsets, state_graph.targets, rewards, discount=discount)
    values = [value_iteration(mdp.replace(terminal=is_goal_state)).values for is_goal_state in state_graph.goals.T]
    table = ValueTable(space.task, state_graph.states, np.transpose(values), -np.inf, discount)
    return table, len(state_graph.states)


def estimate_values_from_walks(space: Space, iterations: int, discount: float, rng: np.random.Generator) -> ValueTable:
    """Return values estimated by `iterations` Bellman backups along uniform random walks from the initial state.

    The walks are backed up in reverse, so that one pass propagates a goal's value along a whole walk.
    """
    state_width = len(space.initial)
    min_capacity = 2 * len(space.task.actions) + 8
    state_capacity = max((_REGISTRY_MEGABYTES << 20) // (40 + 8 * state_width), min_capacity)
    registry = create_registry(state_width, state_capacity, max((_REGISTRY_MEGABYTES << 20) // 12, min_capacity))
    order = np.empty(iterations, np.int32)
    for start in range(0, iterations, _BATCH_SIZE):
        batch = order[start : start + _BATCH_SIZE]
        _sample_random_walks(space.compiled_task, registry, space.initial, rng.random(len(batch)), batch)
    return _run_value_iteration(space, registry, order[::-1].copy(), discount)


def estimate_values_from_trajectory(
    space: Space, trajectory: States, iterations: int, discount: float, rng: np.random.Generator
) -> ValueTable:
    """Return values estimated by `iterations` Bellman backups of states drawn uniformly from `trajectory`."""
    # `intern_state` clears a registry that is over half full
    capacity = 2 * len(trajectory) * (len(space.task.actions) + 1) + 8
    registry = create_registry(len(space.initial), capacity, capacity)
    nodes = np.empty(len(trajectory), np.int32)
    _intern_states(space.compiled_task, registry, trajectory, nodes)
    return _run_value_iteration(space, registry, rng.choice(nodes, iterations), discount)


def _run_value_iteration(space: Space, registry: StateRegistry, order: Ints, discount: float) -> ValueTable:
    """Return the values after backing up the `registry` nodes in `order`: V(s) <- max of discount V(s') - cost(a).

    Every non-goal state starts at the minimum value, that of never reaching the goal. `discount` must be below 1.
    """
    min_value = -max(space.costs, default=0.0) / (1 - discount)
    sampled_nodes = np.unique(order)
    if len(sampled_nodes) * len(space.task.goals) > _MAX_TABLE_ENTRIES:
        max_iterations = _MAX_TABLE_ENTRIES // len(space.task.goals)
        raise LimitError(f"iterations must be at most {max_iterations:,} for birl with this many goals")
    rows = np.full(registry.usage["nodes"][0], -1, np.int32)
    rows[sampled_nodes] = np.arange(len(sampled_nodes))
    states = registry.states[sampled_nodes]
    values = np.where(match_partial_states(states, _pack_goal_conditions(space.task)), 0.0, min_value)
    for start in range(0, len(order), _BATCH_SIZE):
        _apply_bellman_backups(registry, order[start : start + _BATCH_SIZE], rows, values, discount, min_value)
    is_updated = (values > min_value * (1 - 1e-9)).any(axis=1)
    return ValueTable(space.task, states[is_updated], values[is_updated], min_value, discount)


def _pack_goal_conditions(task: Task) -> NDArray[np.int64]:
    """Return the goals of `task` as an array of partial states, for `match_partial_states`."""
    return np.array([build_partial_state(task, *goal) for goal in task.goals])


@compile_kernel
def _sample_random_walks(
    compiled_task: CompiledTask, registry: StateRegistry, initial_state: State, uniform_samples: Floats, order: Ints
) -> None:
    """Fill `order` with the nodes of random walks from `initial_state`, using one of `uniform_samples` per step.

    A walk restarts after `_MAX_WALK_LENGTH` steps, if no action applies, or if `registry` is too full to expand a node.
    """
    if registry.usage[0]["nodes"] == 0:
        intern_state(compiled_task, registry, initial_state)
        expand_node(compiled_task, registry, 0)
    node = step_count = 0
    for index in range(len(order)):
        order[index] = node
        edge_start, edge_end = registry.nodes[node]["first"], registry.nodes[node]["last"]
        step_count += 1
        if edge_start < edge_end:
            node = registry.edges[edge_start + int(uniform_samples[index] * (edge_end - edge_start))]["target"]
        if edge_start == edge_end or step_count == _MAX_WALK_LENGTH or not expand_node(compiled_task, registry, node):
            node = step_count = 0


@compile_kernel
def _intern_states(compiled_task: CompiledTask, registry: StateRegistry, states: States, nodes: Ints) -> None:
    """Add each of `states` to `registry`, expand it, and write its node index to `nodes`."""
    for index in range(len(states)):
        nodes[index] = node = intern_state(compiled_task, registry, states[index])
        expand_node(compiled_task, registry, node)


@compile_kernel
def _apply_bellman_backups(
    registry: StateRegistry, order: Ints, rows: Ints, values: Floats, discount: float, min_value: float
) -> None:
    """Back up each node in `order`, updating `values[row, goal]` in place.

    `rows[node]` is the node's row, or -1 if it is never backed up and so has `min_value`. Values start at a lower bound
    and only increase, so the old value can be included in the maximum.
    """
    for node in order:
        node_values, unsampled_value = values[rows[node]], min_value
        for index in range(registry.nodes[node]["first"], registry.nodes[node]["last"]):
            edge = registry.edges[index]
            row = rows[edge["target"]]
            if row < 0:
                unsampled_value = max(unsampled_value, discount * min_value - edge["cost"])
                continue
            for goal in range(len(node_values)):
                node_values[goal] = max(node_values[goal], discount * values[row, goal] - edge["cost"])
        for goal in range(len(node_values)):
            node_values[goal] = max(node_values[goal], unsampled_value)
