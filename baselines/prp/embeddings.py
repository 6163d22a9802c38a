"""Goal costs given observations with gaps, which are compiled into the task (Ramírez and Geffner, 2010).

A plan is *compliant* if it embeds the observations in order. Actions in *regions* of the task that share no fact
commute, so each region embeds its own observations, and an observation needs a planner call only in its own regions.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from sips_up.baselines.exact import NOISY_METHODS_HINT
from sips_up.baselines.prp.costs import ZERO_COST, CostBounds, CostTableCache, CostToGo, sum_costs
from sips_up.baselines.prp.decomposition import DisjointSets
from sips_up.baselines.prp.strips import NO_LITERALS, Literals, Operator, StripsTask, encode_literals
from sips_up.errors import InputError
from sips_up.planning.observations import ActionSeen, Observation, StateSeen
from sips_up.planning.tasks.task import Task


class _RegionObservation(NamedTuple):
    """An observation within one region: one of `actions` was taken or, if `actions` is empty, `literals` held."""

    actions: frozenset[int]
    literals: Literals = NO_LITERALS


class EmbeddingEvidence:
    """Maintains, by goal, `optimal_costs` (c), `compliant_costs` (c(O)) and `noncompliant_costs` (c(¬O)), with gaps."""

    def __init__(self, task: Task, strips: StripsTask, cost_tables: CostTableCache) -> None:
        """Compute each goal's optimal cost in `strips`, the STRIPS form of `task`, caching in `cost_tables`."""
        self._task, self._strips, self._cost_tables = task, strips, cost_tables
        self._initial_state = strips.encode_state(task.initial)
        self._regions = DisjointSets()
        for operator in strips.operators:
            facts = [literal >> 1 for literal in operator.preconditions | operator.adds | operator.deletes]
            action_names = [task.actions[operator.action].name] if operator.action >= 0 else []
            self._regions.merge_sets([*facts, *action_names])
        self._operators: dict[Hashable, list[Operator]] = defaultdict(list)
        for operator in strips.operators:
            action_name = task.actions[operator.action].name if operator.action >= 0 else None
            region = self._regions.find_root(action_name or min(operator.adds) >> 1)
            self._operators[region].append(operator)
        self._goals = [self._group_by_region(goal) for goal in strips.goals]
        self._region_observations: dict[Hashable, list[_RegionObservation]] = {}
        self._action_observations: list[_RegionObservation] | None = []  # in order; None after a state observation
        self._region_costs = [
            {region: self._compute_compliant_cost(region, subgoal, []) for region, subgoal in goal.items()}
            for goal in self._goals
        ]
        self.optimal_costs = [sum_costs(costs.values()) for costs in self._region_costs]
        self.compliant_costs = self.optimal_costs
        # Every plan embeds the empty observation sequence.
        self.noncompliant_costs = [CostBounds(math.inf, math.inf)] * len(self.optimal_costs)
        self.is_last_ignored = False  # whether the last observation was an action that no goal's plan can embed

    def add_observation(self, observation: Observation) -> None:
        """Update each goal's cheapest costs with and without the observations as a subsequence, for `observation`.

        If no goal's plan can contain it, an observed action is ignored, and an observed state raises `InputError`.
        """
        new_observations = self._split_observation(observation)
        observations = self._region_observations | {
            region: [*self._region_observations.get(region, ()), region_observation]
            for region, region_observation in new_observations.items()
        }
        costs = [
            previous_costs
            | {region: self._recompute_region_cost(goal, region, observations[region]) for region in new_observations}
            for goal, previous_costs in enumerate(self._region_costs)
        ]
        compliant_costs = [sum_costs(region_costs.values()) for region_costs in costs]
        is_infeasible = all(cost.lower == math.inf for cost in compliant_costs)
        if isinstance(observation, StateSeen) and is_infeasible:
            message = "prp takes a state as exact, but no plan for any goal passes through this one"
            raise InputError(f"{message}; {NOISY_METHODS_HINT}", observation.source, observation.line)
        self.is_last_ignored = isinstance(observation, ActionSeen) and (is_infeasible or not new_observations)
        if self.is_last_ignored or not new_observations:
            return
        if isinstance(observation, StateSeen) or self._action_observations is None:
            # Avoiding a state has no compact compilation, so the optimal cost is used instead.
            self._action_observations, self.noncompliant_costs = None, self.optimal_costs
        else:
            actions = [*self._action_observations, *new_observations.values()]
            self.noncompliant_costs = [self._compute_noncompliant_cost(goal, actions) for goal in range(len(costs))]
            self._action_observations = actions
        self._region_observations = observations
        self._region_costs = costs
        self.compliant_costs = compliant_costs

    def _split_observation(self, observation: Observation) -> dict[Hashable, _RegionObservation]:
        """Return `observation` split by region (independent part of the task); {} unless it is a state or an action."""
        if isinstance(observation, StateSeen):
            region_literals = self._group_by_region(encode_literals(observation.true, observation.false))
            return {region: _RegionObservation(NO_LITERALS, literals) for region, literals in region_literals.items()}
        if isinstance(observation, ActionSeen) and observation.actions:
            region = self._regions.find_root(self._task.actions[observation.actions[0]].name)
            return {region: _RegionObservation(frozenset(observation.actions))}
        return {}

    def _group_by_region(self, literals: Literals) -> dict[Hashable, Literals]:
        """Return `literals` partitioned by region: the independent part of the task that contains their fact."""
        region_literals: dict[Hashable, Literals] = defaultdict(frozenset)
        for literal in sorted(literals):
            region_literals[self._regions.find_root(literal >> 1)] |= {literal}
        return dict(region_literals)

    def _recompute_region_cost(self, goal: int, region: Hashable, observations: list[_RegionObservation]) -> CostBounds:
        """Return bounds on the cheapest plan for goal index `goal` that contains `observations`, the last being new.

        Only `region`, one independent part of the task, is planned for. A further observation never lowers the cost, so
        the previous plan is reused if it contains the new one too.
        """
        previous_cost = self._region_costs[goal].get(region, ZERO_COST)
        if self.compliant_costs[goal].lower == math.inf:
            return previous_cost
        if previous_cost.upper < math.inf and self._is_compliant(previous_cost.plan, observations):
            return previous_cost
        cost = self._compute_compliant_cost(region, self._goals[goal].get(region, NO_LITERALS), observations)
        return cost._replace(lower=max(cost.lower, previous_cost.lower))

    def _is_compliant(self, plan: Iterable[Operator], observations: Sequence[_RegionObservation]) -> bool:
        """Return whether `plan`, applied from the initial state, embeds `observations` in order."""
        state, matched_count = self._initial_state, 0
        for operator in (None, *plan):
            if operator:
                state = operator.apply_effects(state)
                matched_count += operator.action in observations[matched_count].actions
            while (
                matched_count < len(observations)
                and not observations[matched_count].actions
                and observations[matched_count].literals <= state
            ):
                matched_count += 1
            if matched_count == len(observations):
                return True
        return False

    def _compute_compliant_cost(
        self, region: Hashable, goal: Literals, observations: Sequence[_RegionObservation]
    ) -> CostBounds:
        """Return bounds on the cost of the cheapest plan that achieves `goal` and contains `observations` in order.

        Only the operators of `region`, one independent part of the task, are used. In the compiled task, the marker
        literal `literal_count + n` means that the first n observations have been matched.
        """
        first_marker, auxiliary_cost = self._strips.literal_count, self._strips.auxiliary_cost
        region_operators = self._operators[region]
        operators, cost_offset = list(region_operators), 0
        for matched_count, (actions, literals) in enumerate(observations):
            if actions:
                matches = [operator for operator in region_operators if operator.action in actions]
            else:
                matches = [Operator(literals, NO_LITERALS, NO_LITERALS, auxiliary_cost)]
                cost_offset = cost_offset + auxiliary_cost
            # Deleting the previous marker keeps the state space small, and excludes no plan.
            operators += [
                _add_marker_transition(operator, {first_marker + matched_count}, {first_marker + matched_count + 1})
                for operator in matches
            ]
        compiled_goal = goal | {first_marker + len(observations)} if observations else goal
        return CostToGo(self._cost_tables, operators, compiled_goal)(self._initial_state | {first_marker}).add_offset(
            -cost_offset
        )

    def _compute_noncompliant_cost(self, goal: int, observations: Sequence[_RegionObservation]) -> CostBounds:
        """Return bounds on the cheapest plan for goal index `goal` without the action `observations` as a subsequence.

        In the compiled task, marker literals count the matched observations. An action that matches the next
        observation must advance the marker, and matching the last observation is forbidden.
        """
        optimal_cost, previous_cost = self.optimal_costs[goal], self.noncompliant_costs[goal]
        if optimal_cost.upper == math.inf or not self._is_compliant(optimal_cost.plan, observations):
            return optimal_cost
        if previous_cost.upper <= optimal_cost.upper:
            return previous_cost._replace(lower=optimal_cost.lower)
        first_marker = self._strips.literal_count
        action_sets = [observation.actions for observation in observations]
        inactive_markers = {
            actions: first_marker + len(observations) + index for index, actions in enumerate(action_sets)
        }
        action_set_by_action = {action: actions for actions in action_sets for action in actions}
        operators = []
        for operator in self._strips.operators:
            if (action_set := action_set_by_action.get(operator.action)) is None:
                operators.append(operator)
                continue
            operators.append(operator._replace(preconditions=operator.preconditions | {inactive_markers[action_set]}))
            for matched_count, next_action_set in enumerate(action_sets[1:]):
                if action_sets[matched_count] == action_set:
                    marked_operator = _add_marker_transition(
                        operator, {first_marker + matched_count}, {first_marker + matched_count + 1}
                    )
                    if next_action_set != action_set:
                        adds = {inactive_markers[action_set]}
                        deletes = {inactive_markers[next_action_set]}
                        marked_operator = marked_operator._replace(
                            adds=marked_operator.adds | adds, deletes=marked_operator.deletes | deletes
                        )
                    operators.append(marked_operator)
        initial_markers = {first_marker, *inactive_markers.values()} - {inactive_markers[action_sets[0]]}
        cost = CostToGo(self._cost_tables, operators, self._strips.goals[goal])(self._initial_state | initial_markers)
        return CostBounds(max(cost.lower, optimal_cost.lower), min(cost.upper, previous_cost.upper))


def _add_marker_transition(operator: Operator, old_markers: set[int], new_markers: set[int]) -> Operator:
    """Return a copy of `operator` that also requires and deletes the literals `old_markers`, and adds `new_markers`."""
    return operator._replace(
        preconditions=operator.preconditions | old_markers,
        adds=operator.adds | new_markers,
        deletes=operator.deletes | old_markers,
    )
