"""Low-cost plans from the built-in satisficing search, under a deterministic work limit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sips_up.planning.heuristics.relaxation import estimate_evaluation_work
from sips_up.planning.search.satisficing import SearchConfig, create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import State, build_partial_state, match_partial_states

# Work is the number of evaluated states times the size of the relaxed task. About 1e9 takes one second.
LONG_SEARCH_WORK, SHORT_SEARCH_WORK = 1e9, 3e7
_STATE_OVERHEAD = 500
_MIN_STATES = 100
_LOW_GREED_CONFIG = SearchConfig(heuristic_weight=1.5, undo_penalty=1.0, novelty_penalty=0.3, unhelpful_penalty=1.0)


class Plan(NamedTuple):
    """A sequence of action indices and its total cost."""

    cost: float
    actions: tuple[int, ...]


class PlanSearch:
    """Finds plans for the goals of one task. A plan may choose any outcome of a stochastic action."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        """Prepare a randomised satisficing search for the goals of `task`, driven by `rng`."""
        self.space = Space(task, megabytes=1)
        self._satisficer = create_satisficer(self.space, rng)
        self._work_per_state = estimate_evaluation_work(self.space.relaxation) + _STATE_OVERHEAD
        self._goal_conditions = np.array([build_partial_state(task, *goal) for goal in task.goals])

    @property
    def total_work(self) -> float:
        """The work of all searches so far: expanded states times an estimated cost each. 1e9 takes about a second."""
        return self.space.expansions * self._work_per_state

    def find_plan(self, goal: int, work_limit: float) -> Plan | None:
        """Return the cheapest plan that three randomised searches find for `task.goals[goal]`; None if the first fails.

        `work_limit` bounds each search, in the units of `total_work`, but `_MIN_STATES` states are always allowed.
        """
        plans: list[Plan] = []
        start_work = self.total_work
        for config in SearchConfig(), _LOW_GREED_CONFIG, SearchConfig():
            satisficer = self._satisficer._replace(config=config)
            max_states = max(int(work_limit / self._work_per_state), _MIN_STATES)
            actions, status = sample_plan(satisficer, self.space.initial, goal, max_states)
            if status == Status.FOUND:
                plans.append(Plan(self.execute_plan(actions)[0], tuple(actions)))
            elif not plans:
                return None
            if config != _LOW_GREED_CONFIG:
                work_limit = min(work_limit, max(2 * (self.total_work - start_work), SHORT_SEARCH_WORK))
        return min(plans, key=lambda plan: plan.cost)

    def execute_plan(self, actions: Sequence[int]) -> tuple[float, State]:
        """Return the cost and the final state of executing `actions`, indices into `task.actions`, from the start.

        A stochastic action takes its first outcome.
        """
        space, state, cost = self.space, self.space.initial, 0.0
        for action in actions:
            transitions = space.get_transitions(state)
            transition = transitions[transitions["action"] == action][0]
            cost += float(transition["cost"])
            state = space.registry.states[transition["target"]].copy()
        return cost, state

    def evaluate_goals(self, state: State) -> np.ndarray:
        """Return, for each of `task.goals`, whether it holds in `state`."""
        return match_partial_states(state[None], self._goal_conditions)[0]
