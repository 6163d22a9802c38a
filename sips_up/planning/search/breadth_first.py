"""Breadth-first enumeration of all the reachable states of a small task."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_kernel
from sips_up.errors import LimitError
from sips_up.planning.arrays import Ints
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.compiled_task import CompiledTask, apply_conditional_costs, compile_task, is_goal_satisfied
from sips_up.planning.world.state import State, States, compute_state_width, pack_state
from sips_up.planning.world.state_registry import StateRegistry, create_registry, expand_node, intern_state
from sips_up.probability.weights import Floats

_CHUNK_SIZE = 20_000  # states expanded per kernel call, which Ctrl-C cannot interrupt
_MAX_EDGES = 100_000_000


class StateGraph(NamedTuple):
    """The reachable states and their edges, in breadth-first order from the initial state 0.

    Each outcome of a stochastic action is an edge.
    """

    states: States
    offsets: NDArray[np.int64]  # the edges of state s are offsets[s]:offsets[s + 1]
    targets: Ints
    actions: Ints
    goals: NDArray[np.bool_]  # [state, goal]: whether it holds there
    costs: Floats  # by edge, in the task's own units


@compile_kernel
def _expand_chunk(
    compiled_task: CompiledTask, registry: StateRegistry, initial_state: State, node: int, goal_flags: NDArray[np.bool_]
) -> int:
    """Expand up to `_CHUNK_SIZE` nodes from `node` on, and fill in their rows of `goal_flags` [node, goal].

    Return the first node not expanded, or -1 if `registry` is full.
    """
    if node == 0:
        intern_state(compiled_task, registry, initial_state)
    end = node + _CHUNK_SIZE
    while node < min(end, registry.usage[0]["nodes"]):
        if not expand_node(compiled_task, registry, node):
            return -1
        for goal in range(len(compiled_task.goals)):
            goal_flags[node, goal] = is_goal_satisfied(compiled_task, registry.states, node, goal)
        node += 1
    return node


def enumerate_states(task: Task, max_states: int) -> StateGraph:
    """Return the graph of the reachable states of `task`. Raise `LimitError` if there are over `max_states`."""
    compiled_task = compile_task(task)
    registry = create_registry(
        compute_state_width(task), max_states + 1, min(max_states * len(task.actions), _MAX_EDGES)
    )
    goal_flags = np.empty((max_states + 1, len(task.goals)), np.bool_)
    initial_state, expanded_count = pack_state(task, task.initial), 0
    while expanded_count == 0 or expanded_count < registry.usage["nodes"][0]:
        expanded_count = _expand_chunk(compiled_task, registry, initial_state, expanded_count, goal_flags)
        if expanded_count < 0 or registry.usage["nodes"][0] > max_states:
            raise LimitError(f"the task is too large to enumerate: the limit is {max_states:,} states")
    offsets = np.append(0, registry.nodes["last"][:expanded_count]).astype(np.int64)
    states, edges = registry.states[:expanded_count].copy(), registry.edges[: offsets[-1]]
    actions = edges["action"].copy()
    costs = np.array([action.cost for action in task.actions], np.float64)[actions]
    if any(action.conditional_costs for action in task.actions):
        sources = np.repeat(np.arange(expanded_count, dtype=np.int32), np.diff(offsets))
        apply_conditional_costs(compiled_task, states, sources, actions, costs)
    return StateGraph(states, offsets, edges["target"].copy(), actions, goal_flags[:expanded_count].copy(), costs)
