"""The optimal cost of a goal from a state, with bounds that avoid planner calls where they are equal.

The lower bounds are the previous state's cost minus the step's cost, and h². The upper bounds are the previous plan,
reordered if necessary, and one step followed by a cached plan.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from sips_up.baselines.prp.decomposition import Subproblem, split_into_components
from sips_up.baselines.prp.h2 import H2Heuristic
from sips_up.baselines.prp.planners import Planner
from sips_up.baselines.prp.strips import Literals, Operator
from sips_up.errors import SipsError

_MAX_CACHED_STATES = 20_000  # per subproblem
_MAX_CACHED_SUBPROBLEMS = 256
_RETRY_COST_FRACTION = 0.8  # after a timeout, retry optimal search at this fraction of the unproven plan's cost

type _Plan = tuple[int, ...]  # indices into a subproblem's operators


class CostBounds(NamedTuple):
    """Bounds on an optimal cost. `upper` is the cost of `plan`, and is infinite if no plan was found."""

    lower: float
    upper: float
    plan: tuple[Operator, ...] = ()

    @property
    def is_proven(self) -> bool:
        """Whether the bounds are equal, so that `plan` is optimal or, if they are infinite, no plan exists."""
        return self.lower == self.upper

    def add_offset(self, offset: float) -> CostBounds:
        """Return a copy with `offset` added to both bounds."""
        return CostBounds(self.lower + offset, self.upper + offset, self.plan)

    def compute_excess(self, optimal_cost: CostBounds) -> float:
        """Return how much this cost exceeds `optimal_cost`: at least 0, and infinite if either provably has no plan.

        If no plan was found, the lower bound is used, so a timeout alone adds nothing.
        """
        if self.lower == math.inf or optimal_cost.lower == math.inf:
            return math.inf
        return max(0.0, (self.upper if self.upper < math.inf else self.lower) - optimal_cost.upper)


ZERO_COST = CostBounds(0.0, 0.0)


def sum_costs(costs: Iterable[CostBounds]) -> CostBounds:
    """Return the summed bounds and concatenated plans of `costs`, which belong to independent subproblems."""
    lower_bounds, upper_bounds, plans = zip(ZERO_COST, *costs, strict=True)
    return CostBounds(sum(lower_bounds), sum(upper_bounds), sum(plans, ()))


class _CostEntry(NamedTuple):
    """`CostBounds` within one subproblem, with the plan as operator indices."""

    lower: float
    upper: float
    plan: _Plan


class _CostTable:
    """A cache of the cost bounds of one subproblem, by state."""

    def __init__(self, planner: Planner, subproblem: Subproblem) -> None:
        """Create an empty cache of bounds on the optimal cost from states of `subproblem`, searched by `planner`."""
        self._planner, self._subproblem = planner, subproblem
        self._heuristic = H2Heuristic(subproblem)
        self._entries: dict[Literals, _CostEntry] = {}
        self._min_unproven_cost = math.inf  # cost of the last plan that optimal search failed to prove in time

    def get_cost(self, state: Literals, previous_state: Literals, step_cost: float) -> _CostEntry:
        """Return lower and upper bounds on the optimal cost from `state` to the subproblem's goal, and the best plan.

        On a cache miss this may run the planner. `state` must be reachable from `previous_state` at `step_cost`, so
        that the cached entry of `previous_state` gives an initial lower bound and a candidate plan.
        """
        if state not in self._entries:
            previous_entry = self._entries.get(previous_state, _CostEntry(0.0, math.inf, ()))
            if len(self._entries) > _MAX_CACHED_STATES:
                self._entries.clear()
            self._store_entry(
                state, self._compute_cost(state, max(previous_entry.lower - step_cost, 0.0), previous_entry.plan)
            )
        return self._entries[state]

    def _compute_cost(self, state: Literals, lower_bound: float, previous_plan: _Plan) -> _CostEntry:
        """Return cost bounds from `state`, calling the planner only if cheaper methods leave them unequal.

        Those are the known `lower_bound`, the h² heuristic, cached plans, and the preceding state's `previous_plan`.
        After a timeout, optimal search is retried only if a satisficing plan is well below that call's cost.
        """
        best_entry = _CostEntry(lower_bound, math.inf, ())
        for plan in self._iterate_candidate_plans(state, previous_plan):
            best_entry = self._update_upper_bound(best_entry, plan)
        if best_entry.lower == best_entry.upper:
            return best_entry
        heuristic_value, operator_indices = self._heuristic(state, best_entry.upper)
        best_entry = best_entry._replace(lower=max(lower_bound, heuristic_value))
        call_planner = partial(self._call_planner, state, operator_indices)
        if self._min_unproven_cost < math.inf:
            best_entry = call_planner(best_entry, optimal=False)
            if best_entry.upper > _RETRY_COST_FRACTION * self._min_unproven_cost:
                return best_entry
        best_entry = call_planner(best_entry, optimal=True)
        if best_entry.lower < best_entry.upper and self._planner.has_satisficing_search:
            if self._min_unproven_cost == math.inf:
                best_entry = call_planner(best_entry, optimal=False)
            self._min_unproven_cost = best_entry.upper
        return best_entry

    def _call_planner(
        self, state: Literals, operator_indices: list[int], best_entry: _CostEntry, optimal: bool
    ) -> _CostEntry:
        """Return the bounds `best_entry`, tightened by a planner call from `state` unless they are already equal.

        The planner may use only the operators at `operator_indices`. `optimal` selects optimal, not satisficing,
        search.
        """
        if best_entry.lower == best_entry.upper:
            return best_entry
        operators = tuple(self._subproblem.operators[index] for index in operator_indices)
        steps, is_proven = self._planner.find_plan(self._subproblem._replace(operators=operators), state, optimal)
        if steps is not None:
            self._validate_plan(state, plan := tuple(operator_indices[step] for step in steps))
            best_entry = self._update_upper_bound(best_entry, plan)
        return best_entry._replace(lower=best_entry.upper) if is_proven else best_entry

    def _update_upper_bound(self, best_entry: _CostEntry, plan: _Plan) -> _CostEntry:
        """Return `best_entry` with `plan` and its cost as the upper bound, if that is lower."""
        cost = float(sum(self._subproblem.operators[step].cost for step in plan))
        return _CostEntry(best_entry.lower, cost, plan) if cost < best_entry.upper else best_entry

    def _iterate_candidate_plans(self, state: Literals, previous_plan: _Plan) -> Iterator[_Plan]:
        """Yield plans from `state` that need no search: a step plus a cached plan, or `previous_plan` reordered."""
        operators = self._subproblem.operators
        for step, operator in enumerate(operators):
            if operator.preconditions <= state:
                entry = self._entries.get(operator.apply_effects(state))
                if entry and entry.upper < math.inf:
                    yield (step, *entry.plan)
        remaining_steps, applied_steps = list(previous_plan), []
        while not self._subproblem.goal <= state:
            for step in remaining_steps:
                if operators[step].preconditions <= state and not operators[step].adds <= state:
                    break
            else:
                return
            remaining_steps.remove(step)
            applied_steps.append(step)
            state = operators[step].apply_effects(state)
        yield tuple(applied_steps)

    def _store_entry(self, state: Literals, entry: _CostEntry) -> None:
        """Cache `entry` for `state`. If its plan is optimal, so is each suffix, so cache each state along it too."""
        self._entries[state] = entry
        if entry.lower == entry.upper:
            cost = entry.upper
            for step_count, step in enumerate(entry.plan, 1):
                operator = self._subproblem.operators[step]
                state, cost = operator.apply_effects(state), cost - operator.cost
                self._entries[state] = _CostEntry(cost, cost, entry.plan[step_count:])

    def _validate_plan(self, state: Literals, plan: _Plan) -> None:
        """Raise `SipsError` unless `plan` is applicable in `state` and achieves the goal."""
        for step in plan:
            if not self._subproblem.operators[step].preconditions <= state:
                break
            state = self._subproblem.operators[step].apply_effects(state)
        else:
            if self._subproblem.goal <= state:
                return
        raise SipsError(f"the planner {self._planner.name} returned an invalid plan")


class CostTableCache:
    """`get_table(subproblem)` returns one shared table for equal subproblems, so that no planner call is repeated."""

    def __init__(self, planner: Planner) -> None:
        """Define `get_table(subproblem)`, an LRU cache of `_CostTable`s that all search with `planner`."""
        self.get_table = lru_cache(_MAX_CACHED_SUBPROBLEMS)(partial(_CostTable, planner))


class CostToGo:
    """Computes the optimal cost of `goal` from any state, as the sum over its independent components."""

    def __init__(self, cost_tables: CostTableCache, operators: Sequence[Operator], goal: Literals) -> None:
        """Split the problem of reaching `goal` with `operators` into components, each cached in `cost_tables`."""
        self._components = [
            (component, cost_tables.get_table(component.subproblem))
            for component in split_into_components(operators, goal)
        ]

    def __call__(self, state: Literals, previous_state: Literals | None = None, step_cost: float = 0) -> CostBounds:
        """Return bounds on the optimal cost from `state` to the goal.

        `previous_state`, if given, led to `state` at `step_cost`. Its cached bounds and plan may save a planner call.
        """
        costs = []
        for component, table in self._components:
            local_state = component.project_state(state)
            lower, upper, plan = table.get_cost(
                local_state,
                local_state if previous_state is None else component.project_state(previous_state),
                step_cost,
            )
            if lower == math.inf:
                return CostBounds(lower, upper)
            costs.append(CostBounds(lower, upper, tuple(component.operators[step] for step in plan)))
        return sum_costs(costs)
