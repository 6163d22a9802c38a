"""The search for a short gap: paths of a few unobserved steps to a state that matches an observation.

The filter then follows each path as if its steps had been observed.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_inline, compile_kernel
from sips_up.planning.arrays import Records, create_record_dtype
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state import State, States, build_partial_state, get_fact_count, sum_mismatch_weights
from sips_up.planning.world.state_registry import (
    StateRegistry,
    clear_registry,
    create_registry,
    expand_node,
    intern_state,
    is_past_cutoff,
)
from sips_up.probability.weights import Floats
from sips_up.recognition.model.sensor import StateLikelihood

_REGISTRY_MEGABYTES = 16
_MAX_ACTION_GAP_LENGTH = 3  # steps before an observed action; more are a long gap
_MAX_STATE_GAP_LENGTH = 64  # steps before a state observation
_ACTION_SEARCH_BUDGET = 200  # expansions
_STATE_SEARCH_BUDGETS = 40, 3000  # expansions: if sensor noise could explain the observation, and if not
_MAX_PATHS = 3
_MAX_TARGETS = 64
_STEP_PENALTY = 0.7  # the approximate decrease in a path's log probability for each unobserved step

_SEARCH_NODE = create_record_dtype(parent="i4", action="i4", depth="i4", error="f4")


class GapPath(NamedTuple):
    """A sequence of action indices that may fill a gap, and the state that it leads to."""

    actions: list[int]
    end_state: State


class ShortGapSearch:
    """A bounded best-first search for the unobserved steps before an observation."""

    def __init__(self, planning_cache: PlanningCache) -> None:
        """Allocate a private state registry of about `_REGISTRY_MEGABYTES` for the task of `planning_cache`."""
        space, self._task = planning_cache.space, planning_cache.task
        state_width = len(space.initial)
        node_capacity = max((_REGISTRY_MEGABYTES << 20) // (8 * state_width + 100), 2 * len(self._task.actions) + 8)
        # The search has its own state registry, so that its results never depend on what was cached.
        self._registry = create_registry(state_width, node_capacity, 3 * node_capacity)._replace(
            control=space.registry.control
        )
        self._compiled_task = space.compiled_task
        self._nodes = np.empty(node_capacity, _SEARCH_NODE)
        self._unit_penalties = np.full(get_fact_count(self._task), 2 * _STEP_PENALTY)

    def find_paths_to_action(self, state: State, actions: tuple[int, ...]) -> list[GapPath]:
        """Return up to `_MAX_PATHS` shortest paths from `state` to a state where one of `actions` is applicable.

        The list is empty if the bounded search finds none within `_MAX_ACTION_GAP_LENGTH` steps.
        """
        conditions = list(dict.fromkeys(self._task.actions[action].precondition for action in actions))
        targets = np.array([build_partial_state(self._task, *condition) for condition in conditions[:_MAX_TARGETS]])
        search_nodes = self._run_search(
            state, targets, self._unit_penalties, _MAX_ACTION_GAP_LENGTH, _ACTION_SEARCH_BUDGET
        )
        end_nodes = np.flatnonzero(search_nodes["error"] == 0)
        nearest_nodes = end_nodes[
            search_nodes["depth"][end_nodes] == search_nodes["depth"][end_nodes].min(initial=np.iinfo("i4").max)
        ]
        return [self._extract_path(node) for node in nearest_nodes[:_MAX_PATHS].tolist()]

    def find_paths_to_observation(
        self, state: State, state_likelihood: StateLikelihood, use_large_budget: bool
    ) -> list[GapPath]:
        """Return the best paths from `state` whose end matches `state_likelihood` better than any single step does.

        A bounded search finds at most `_MAX_PATHS`. `use_large_budget` selects the higher limit on expansions.
        """
        budget = _STATE_SEARCH_BUDGETS[use_large_budget]
        search_nodes = self._run_search(
            state, state_likelihood.partial_state[None], state_likelihood.penalties, _MAX_STATE_GAP_LENGTH, budget
        )
        errors = state_likelihood.compute_errors(self._registry.states[: len(search_nodes)])
        depths = search_nodes["depth"]
        end_nodes = np.flatnonzero(errors < errors[depths <= 1].min() - _STEP_PENALTY)
        scores = errors[end_nodes] + _STEP_PENALTY * depths[end_nodes]
        best_nodes = end_nodes[scores.argsort(kind="stable")[:_MAX_PATHS]]
        return [
            self._extract_path(node) for node in best_nodes.tolist() if errors[node] <= errors[best_nodes[0]] + 1e-9
        ]

    def _run_search(
        self, state: State, targets: NDArray[np.int64], penalties: Floats, max_depth: int, budget: int
    ) -> Records:
        """Search from `state` for the partial states `targets`, and return a `_SEARCH_NODE` for each state reached.

        Node i is row i of the registry. `penalties[fact]` is the cost of a mismatch, and `budget` limits expansions.
        """
        node_count = _run_best_first_search(
            self._compiled_task, self._registry, self._nodes, state, targets, penalties, max_depth, budget
        )
        return self._nodes[:node_count]

    def _extract_path(self, node: int) -> GapPath:
        """Return the path from the start of the last search to the search node at index `node`."""
        actions, end_state = [], self._registry.states[node].copy()
        while node > 0:
            node, action = self._nodes[node].item()[:2]
            actions.append(action)
        return GapPath(actions[::-1], end_state)


@compile_kernel
def _run_best_first_search(
    compiled_task: CompiledTask,
    registry: StateRegistry,
    search_nodes: Records,
    state: State,
    targets: NDArray[np.int64],
    penalties: Floats,
    max_depth: int,
    budget: int,
) -> int:
    """Search from `state` for any of the partial states `targets`; fill `search_nodes` and return their count.

    A node's priority is its minimum mismatch, summed from `penalties` by fact, plus `_STEP_PENALTY` per step. `budget`
    limits expansions. Once a target is matched, no deeper node is generated.
    """
    clear_registry(registry)
    intern_state(compiled_task, registry, state)
    search_nodes[0]["depth"], search_nodes[0]["error"] = (
        0,
        _compute_min_mismatch(registry.states, 0, targets, penalties),
    )
    heap, node_count, best_depth = [(0.0, np.int64(0))], 1, np.inf
    while heap and budget > 0 and not (node_count > 1 and is_past_cutoff(registry)):
        node = heapq.heappop(heap)[1]
        depth = search_nodes[node]["depth"] + 1
        if depth > min(max_depth, best_depth):
            continue
        budget -= 1 if best_depth == np.inf else 8  # after a match, further paths get little of the budget
        if not expand_node(compiled_task, registry, int(node)):
            break
        for edge in registry.edges[registry.nodes[node]["first"] : registry.nodes[node]["last"]]:
            target, child = edge["target"], search_nodes[edge["target"]]
            if target == node_count or depth < child["depth"]:
                node_count += target == node_count
                child["parent"], child["action"], child["depth"] = node, edge["action"], depth
                child["error"] = _compute_min_mismatch(registry.states, target, targets, penalties)
                if child["error"] == 0:
                    best_depth = min(best_depth, depth)
                else:
                    heapq.heappush(heap, (child["error"] + _STEP_PENALTY * depth, np.int64(target)))
    return node_count


@compile_inline
def _compute_min_mismatch(states: States, row: int, targets: NDArray[np.int64], penalties: Floats) -> float:
    """Return the minimum over `targets` of the summed `penalties` of facts on which `states[row]` disagrees."""
    min_mismatch = np.inf
    for index in range(len(targets)):
        min_mismatch = min(min_mismatch, sum_mismatch_weights(states, row, targets[index], penalties))
    return min_mismatch
