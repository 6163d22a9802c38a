"""Goal costs given observations without gaps, which form a prefix of the plan."""

import math
from typing import NamedTuple

from sips_up.baselines.exact import ExactStateTracker, Facts
from sips_up.baselines.prp.costs import CostBounds, CostTableCache, CostToGo
from sips_up.baselines.prp.strips import StripsTask
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state_registry import WAIT


class _Prefix(NamedTuple):
    """The cheapest path to one state that matches all the observations."""

    cost: float
    previous_facts: Facts  # the state before the last step
    lower_bounds: list[float]  # by goal, on the cost of any plan with this prefix


class PrefixEvidence:
    """Maintains, by goal, `optimal_costs` (c) and `compliant_costs` (c(O)): the prefix's cost plus the cost to go."""

    def __init__(self, task: Task, strips: StripsTask, cost_tables: CostTableCache) -> None:
        """Compute each goal's optimal cost in `strips`, the STRIPS form of `task`, caching in `cost_tables`."""
        self._strips = strips
        self._state_tracker = ExactStateTracker(task, "prp")
        self._costs_to_go = [CostToGo(cost_tables, strips.operators, goal) for goal in strips.goals]
        initial_state = strips.encode_state(task.initial)
        self.optimal_costs = [cost_to_go(initial_state) for cost_to_go in self._costs_to_go]
        self.compliant_costs = self.optimal_costs
        self._states = self._state_tracker.initial_states
        self._prefixes = {task.initial: _Prefix(0.0, task.initial, [cost.lower for cost in self.optimal_costs])}

    def add_observation(self, observation: Observation) -> None:
        """Extend the observed paths by each transition that matches `observation`, and update `compliant_costs`.

        Those are, by goal, the bounds on the cost of the cheapest plan that starts with one of these paths.
        """
        transitions = self._state_tracker.find_transitions(self._states, observation)
        prefixes: dict[Facts, _Prefix] = {}
        for source, action, target, _ in transitions:
            previous_prefix = self._prefixes[source]
            cost = previous_prefix.cost + (0 if action == WAIT else self._strips.action_costs[action])
            if target not in prefixes or cost < prefixes[target].cost:
                prefixes[target] = _Prefix(cost, source, list(previous_prefix.lower_bounds))
        self.compliant_costs = [self._compute_compliant_cost(prefixes, goal) for goal in range(len(self.optimal_costs))]
        self._states = {transition.target: transition.packed_target for transition in transitions}
        self._prefixes = prefixes

    def _compute_compliant_cost(self, prefixes: dict[Facts, _Prefix], goal: int) -> CostBounds:
        """Return bounds on the cost of the cheapest plan for goal index `goal` that starts with one of `prefixes`.

        `prefixes` holds the cheapest observed path to each possible state. Their `lower_bounds` are raised in place.
        """
        lower = upper = math.inf
        for facts, prefix in sorted(prefixes.items(), key=lambda item: (item[1].lower_bounds[goal], item[1][0])):
            if prefix.lower_bounds[goal] >= upper:
                break
            step_cost = prefix.cost - self._prefixes[prefix.previous_facts].cost
            state = self._strips.encode_state(facts)
            previous_state = self._strips.encode_state(prefix.previous_facts)
            cost = self._costs_to_go[goal](state, previous_state, step_cost).add_offset(prefix.cost)
            prefix.lower_bounds[goal] = max(prefix.lower_bounds[goal], cost.lower)
            lower, upper = min(lower, prefix.lower_bounds[goal]), min(upper, cost.upper)
        return CostBounds(lower, upper)
