"""Exact costs to go, by A* on LM-cut. Each search tightens the lower bounds that the next one uses."""

import math
from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from sips_up.errors import LimitError
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.lmcut import compute_lm_cut, create_lm_cut_state
from sips_up.planning.space import Space
from sips_up.planning.world.compiled_task import apply_conditional_costs, compute_cost_unit
from sips_up.planning.world.state import (
    State,
    States,
    build_partial_state,
    decode_state_key,
    encode_state_keys,
    match_partial_states,
)
from sips_up.probability.weights import Floats

MAX_STATES = 200_000
_COST_DIGITS = 6  # the median cost is scaled to at least 10**6

type _Paths = dict[bytes, tuple[float, int, bytes | None]]  # by state: cost, starting row, parent


class CostToGoSolver:
    """Computes optimal costs to `goal`, scaled to integers so that ties are exact.

    The median action costs `unit`. A free action costs 1, so that no cheapest plan has a cycle. The best outcome of a
    stochastic action is assumed. A search of over `max_states` states raises `LimitError`.
    """

    def __init__(self, space: Space, goal: int, respect_costs: bool = True, max_states: int = MAX_STATES) -> None:
        """Prepare to compute optimal costs to `space.task.goals[goal]`, with unit costs unless `respect_costs`.

        A search of over `max_states` states raises `LimitError`.
        """
        task = space.task
        median_cost = compute_cost_unit(task.actions) if respect_costs else 1.0
        self._scale = 10.0 ** (_COST_DIGITS - math.floor(math.log10(median_cost)))
        self.unit = median_cost * self._scale
        self._unscaled_costs = np.array([action.cost if respect_costs else 1.0 for action in task.actions], float)
        self.costs = self._quantize_costs(self._unscaled_costs)  # only estimates where they depend on the state
        is_state_dependent = [respect_costs and bool(action.conditional_costs) for action in task.actions]
        self._space = space
        self._max_states = max_states
        self._has_conditional_costs = any(is_state_dependent)
        self._lm_cut = create_lm_cut_state(task, goal, np.where(is_state_dependent, 1.0, self.costs))
        self._goal = build_partial_state(task, *task.goals[goal])[None]
        self._negates_derived = bool(task.recursive_strata)
        self._bounds: dict[bytes, float] = {}
        self._solved_states: set[bytes] = set()  # the states whose bound is their cost to go

    def compute_action_costs(self, state: State, actions: Ints) -> Floats:
        """Return the cost in `state` of each action index in `actions`, scaled so that the median is `self.unit`.

        The derived facts of `state` must be up to date.
        """
        if not self._has_conditional_costs:
            return self.costs.take(actions)
        costs, rows = self._unscaled_costs.take(actions), np.zeros(len(actions), np.int32)
        apply_conditional_costs(self._space.compiled_task, np.array([state]), rows, actions.astype(np.int32), costs)
        return self._quantize_costs(costs)

    def find_cheapest_state(self, states: States, offsets: Sequence[float]) -> tuple[int, float]:
        """Return the first row of `states` that minimises `offsets[row]` plus cost to go, and that sum.

        Both are scaled so that the median action costs `self.unit`. The result is (-1, inf) if no row reaches the goal.
        One search covers all rows, and explores each only while it could still be the minimum. The search updates the
        cached bounds, and raises `LimitError` if it exceeds `max_states`.
        """
        if len(self._bounds) > self._max_states:
            self._bounds.clear()
            self._solved_states.clear()
        bounds, solved_states = self._bounds, self._solved_states
        paths: _Paths = {}
        heap: list[tuple[float, int, float, float, bytes]] = []

        def push_state(key: bytes, cost: float, row: int, parent: bytes | None) -> None:
            """Queue the state `key`, reached at `cost` from `states[row]`, unless it is a dead end or no cheaper."""
            bound = bounds[key]
            if bound < math.inf and (key not in paths or (cost, row) < paths[key][:2]):
                paths[key] = cost, row, parent
                heappush(heap, (cost + bound, row, 0.0 if key in solved_states else bound, cost, key))

        for row, key in enumerate(self._cache_lower_bounds(states)):
            push_state(key, offsets[row], row, None)
        while heap:
            total_cost, row, remaining_cost, cost, key = heappop(heap)
            if (cost, row) != paths[key][:2]:
                continue
            if remaining_cost == 0:
                self._tighten_bounds(paths, key, total_cost)
                return row, total_cost
            if len(paths) > self._max_states:
                message = f"an optimal plan needs a search of over {self._max_states:,} states"
                raise LimitError(f"{message}; raise max_states, or use the bounded agent")
            state = decode_state_key(key)
            transitions = self._space.get_transitions(state)[1:]
            action_costs = self.compute_action_costs(state, transitions["action"]).tolist()
            children = self._cache_lower_bounds(self._space.registry.states.take(transitions["target"], axis=0))
            for child, action_cost in zip(children, action_costs, strict=True):
                push_state(child, cost + action_cost, row, key)
        bounds.update(dict.fromkeys(paths, math.inf))
        return -1, math.inf

    def _quantize_costs(self, costs: Floats) -> Floats:
        """Return `costs`, given in the task's units, scaled and rounded to whole numbers of at least 1."""
        return np.maximum(np.round(costs * self._scale), 1.0)

    def _cache_lower_bounds(self, states: States) -> list[bytes]:
        """Cache an LM-cut bound on the cost to go of each of `states` that has none. Return every state's cache key."""
        keys = encode_state_keys(states)
        values = np.array([self._bounds.get(key, math.nan) for key in keys], np.float64)
        compute_lm_cut(self._lm_cut, states, values)
        if self._negates_derived:  # LM-cut gives such negations no cost, but a bound of 0 means that the goal holds
            values = np.maximum(values, ~match_partial_states(states, self._goal)[:, 0])
        self._bounds.update(zip(keys, values.tolist(), strict=True))
        return keys

    def _tighten_bounds(self, paths: _Paths, path_key: bytes | None, total_cost: float) -> None:
        """Raise the bound of each state in `paths` to the optimal `total_cost` minus its path cost, as in Adaptive A*.

        Mark the states on the optimal path, which ends at the state `path_key`, as solved.
        """
        for key, (cost, _, _) in paths.items():
            if total_cost - cost > self._bounds[key]:
                self._bounds[key] = total_cost - cost
        while path_key is not None:
            self._solved_states.add(path_key)
            path_key = paths[path_key][2]
