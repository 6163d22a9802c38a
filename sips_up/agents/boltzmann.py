"""The agent that knows the cost to go of every state, and prefers cheap actions.

    P(a | s, goal) ∝ exp(-(cost(s, a) + cost to go(s', goal)) / temperature)

At temperature 0 it takes any optimal action, each as likely as the next. It never chooses to wait before its goal
holds. It assumes the best outcome of a stochastic action.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import override

import numpy as np

from sips_up.agents.model import AgentModel, find_satisfied_goals
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.errors import check_range
from sips_up.planning.search.optimal import MAX_STATES, CostToGoSolver
from sips_up.planning.world.state import State, States
from sips_up.planning.world.state_registry import WAIT
from sips_up.probability.weights import Floats, Indices


def compute_boltzmann_policy(costs: Floats, temperature: float) -> Floats:
    """Return [goal, action]: the softmax by row of `-costs / temperature`; uniform over the minima at temperature 0.

    `costs` is each action's cost plus the cost to go after it. Infinite costs get probability 0, even in a whole row.
    """
    is_finite, min_costs = np.isfinite(costs), costs.min(axis=1, keepdims=True)
    excess_costs = np.subtract(costs, min_costs, out=np.zeros(costs.shape), where=is_finite)
    weights = is_finite * (np.exp(-excess_costs / temperature) if temperature else 1.0 * (excess_costs == 0))
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1.0)


@dataclass(frozen=True)
class Boltzmann(AgentModel):
    """A policy that takes a softmax of exact costs to go, from searches of up to `max_states` states each."""

    temperature: float = 1.0  # in units of the median action's cost
    max_states: int = MAX_STATES
    weight: float = 1.0

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0, 1e6)
        check_range("max_states", self.max_states, 1)

    @override
    def action_probabilities(self, situation: Situation) -> Floats:
        """Return [goal, action]: a softmax of minus each action's cost and exact cost to go, at `temperature`.

        Waiting gets 0. A stochastic action's probability is on its first outcome, and assumes its best one.
        """
        transitions, goals = situation.transitions[1:], range(len(situation.goals))
        costs = np.full((len(goals), len(situation.transitions)), np.inf)
        for goal, solver in self._get_solvers(situation.planning_cache, goals).items():
            action_costs = solver.compute_action_costs(situation.state, transitions["action"]).tolist()
            total_costs = [
                solver.find_cheapest_state(successor[None], [action_cost])[1] / solver.unit
                for successor, action_cost in zip(situation.successors[1:], action_costs, strict=True)
            ]
            np.minimum.at(costs[goal], transitions["choice"], total_costs)
        return compute_boltzmann_policy(costs, self.temperature)

    @override
    def draw_plans(
        self, workspace: PlanningCache, states: States, previous: States, goals: Indices, rng: np.random.Generator
    ) -> list[list[int]]:
        """Sample a one-step plan for each agent i in `states[i]` with `goals[i]`, from exact costs to go.

        It is a wait if the goal holds, and [] if it is unreachable. `workspace` is the planning cache.
        """
        solvers = self._get_solvers(workspace, set(goals.tolist()))
        satisfied_flags = find_satisfied_goals(workspace, states)[np.arange(len(goals)), goals]
        return [
            [WAIT] if is_satisfied else self._sample_action(workspace, solvers[goal], state, rng)
            for state, goal, is_satisfied in zip(states, goals.tolist(), satisfied_flags, strict=True)
        ]

    def _sample_action(
        self, planning_cache: PlanningCache, solver: CostToGoSolver, state: State, rng: np.random.Generator
    ) -> list[int]:
        """Return a one-step plan sampled from the policy in `state`, or [] if the goal of `solver` is unreachable.

        By the Gumbel-max trick, one search gives an exact sample without computing the other actions' costs to go.
        """
        transitions, successors = planning_cache.space.get_successors(state)
        transition_count, choices = len(transitions), transitions["choice"]
        noise = np.round(rng.gumbel(size=transition_count) * self.temperature * solver.unit)
        order = 1 + rng.permutation(transition_count)[choices[1:]].argsort()  # ties go to the first
        actions = transitions["action"][order]
        offsets = solver.compute_action_costs(state, actions) - noise[choices[order]]
        row, _ = solver.find_cheapest_state(successors[order], offsets.tolist())
        return [] if row < 0 else [int(actions[row])]

    def _get_solvers(self, planning_cache: PlanningCache, goals: Iterable[int]) -> dict[int, CostToGoSolver]:
        """Return a cost-to-go solver for each index in `goals`, and evict other goals' solvers to bound memory."""
        cached_solvers = planning_cache.get_or_build(_create_solver_cache, self.max_states)
        settings = planning_cache.respect_costs, self.max_states
        solvers = {
            goal: cached_solvers.get(goal) or CostToGoSolver(planning_cache.space, goal, *settings) for goal in goals
        }
        cached_solvers.clear()
        cached_solvers.update(solvers)
        return solvers


def _create_solver_cache(planning_cache: PlanningCache, max_states: int) -> dict[int, CostToGoSolver]:
    """Return an empty map from goals to solvers. `max_states` serves only as the key in `planning_cache`."""
    return {}
