"""Conversion of a small ground PDDL task to an MDP over its reachable states."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sips_up.errors import InputError, check_count, format_suggestion
from sips_up.mdp.model import MDP
from sips_up.planning.search.breadth_first import StateGraph, enumerate_states
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import get_fluent_values, unpack_truth_values
from sips_up.probability.weights import Floats, Indices


@dataclass(frozen=True, eq=False)
class TaskMDP:
    """The MDP of a PDDL task. State 0 is the initial state, and an action's label is its index in `task.actions`.

    A stochastic action is labelled by the index of its first outcome.
    """

    task: Task
    graph: StateGraph
    mdp: MDP

    @cached_property
    def facts(self) -> NDArray[np.uint8]:
        """`[state, fact]`: 1 where `task.facts[fact]` holds."""
        return unpack_truth_values(self.task, self.graph.states)

    @cached_property
    def numbers(self) -> Floats:
        """`[state, fluent]`: the value of `task.fluents[fluent]`."""
        return get_fluent_values(self.task, self.graph.states)

    @cached_property
    def schema_names(self) -> list[str]:
        return sorted({action.schema for action in self.task.actions})

    @cached_property
    def schemas(self) -> Indices:
        """For each state-action pair, the index of its action's schema in `schema_names`."""
        names = [action.schema for action in self.task.actions]
        return np.searchsorted(self.schema_names, names)[self.mdp.actions]

    def true_facts(self, state: int) -> list[str]:
        """Return the facts that hold in the state with index `state`, as PDDL text."""
        fact_values = unpack_truth_values(self.task, self.graph.states[state])
        return [self.task.facts[fact] for fact in np.flatnonzero(fact_values)]

    def action_name(self, action: int) -> str:
        """Return the PDDL text of `action`, an MDP action label, which is an index into `task.actions`."""
        return self.task.actions[action].name

    def steps(self, plan: Iterable[str]) -> Indices:
        """Return index rows of (state, action, next state) along `plan`, actions as PDDL text, from the initial state.

        Raise `InputError` if an action is inapplicable or has several next states.
        """
        rows, state = [], 0
        for step_number, text in enumerate(plan, 1):
            name = f"({' '.join(text.lower().strip().strip('()').split())})"
            pairs = range(*self.mdp.offsets[state : state + 2])
            names = [self.action_name(self.mdp.actions[pair]) for pair in pairs]
            if name not in names:
                raise InputError(f"{name} is not possible{format_suggestion(name, names)}", "plan", step_number)
            pair = pairs[names.index(name)]
            outcomes = self.mdp.transitions[[pair]].indices
            if len(outcomes) > 1:
                message = f"{name} has several outcomes, so the plan does not determine the next state"
                raise InputError(message, "plan", step_number)
            rows.append((state, self.mdp.actions[pair], state := outcomes[0]))
        return np.array(rows, dtype=np.intp).reshape(-1, 3)


def from_task(task: Task, goal: int = 0, *, discount: float = 1.0, limit: int = 1_000_000) -> TaskMDP:
    """Return the MDP of `task`, with negated expected costs as rewards, ending where `task.goal_names[goal]` holds.

    Raise `LimitError` if more than `limit` states are reachable.
    """
    check_count("limit", limit)
    if goal not in range(len(task.goal_names)):
        raise InputError(f"goal must be an index from 0 to {len(task.goal_names) - 1}, got {goal!r}")
    graph = enumerate_states(task, limit)
    is_goal_state = graph.goals[:, task.goal_ids[goal]]
    if not is_goal_state.any():
        raise InputError(f"the goal {task.goal_names[goal]} holds in no reachable state")
    # Each pair is one action: a single edge, or the consecutive edges of its stochastic outcomes.
    groups = np.array([action.group for action in task.actions], np.int32)[graph.actions]
    probabilities = np.array([action.probability for action in task.actions])[graph.actions]
    first_edges = np.flatnonzero((groups < 0) | (groups == graph.actions))
    csr_arrays = (probabilities.copy(), graph.targets.copy(), np.append(first_edges, len(probabilities)))
    transitions = sparse.csr_array(csr_arrays, shape=(len(first_edges), len(graph.states)))
    transitions.sum_duplicates()
    mdp = MDP(
        np.searchsorted(first_edges, graph.offsets),
        transitions,
        -np.add.reduceat(probabilities * graph.costs, first_edges),
        discount=discount,
        terminal=is_goal_state,
        actions=graph.actions[first_edges],
    )
    return TaskMDP(task, graph, mdp)
