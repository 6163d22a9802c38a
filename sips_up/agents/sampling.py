"""Sampling the next steps of a batch of agents, for the simulator and the particle filter.

A step has three parts:

1. `update_latent_states`: an agent may change its policy, its goal or its confusion, or drop its plan.
2. `sample_plans`: each agent without a plan samples one from its policy.
3. `sample_transitions`: with i the next action of its plan, it takes transition m with probability

       P(m | i) = slip P(m | slip)
                + (1 - slip) (pause [m is waiting] + (1 - pause) P(m | intended))

   The intended transition is i, with a random outcome if i is stochastic. An agent that found no plan waits or acts
   randomly. Given an observation o, m is sampled in proportion to P(m | i) P(o | m) instead.

The forward filter sums over the same events, in `recognition/model/prediction.py` and `action_update.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.effective_goals import EffectiveGoals
from sips_up.agents.mixture import MIN_SLIP_PROB, Agent
from sips_up.agents.model import fill_random_policy
from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_inline, compile_kernel
from sips_up.errors import InputError
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state import State, States, copy_state, is_same_state
from sips_up.planning.world.state_registry import TRANSITION, StateRegistry, list_transitions
from sips_up.probability.weights import Floats, Indices

INTENDED, SLIP, PAUSE = range(3)  # the causes of a transition
_BATCH_WORDS = 1 << 17  # the size, in int64 words, of the buffer of successor states

LATENT_STATE = create_record_dtype(
    effective_goal="i8",
    policy="i4",
    agent_type="i4",
    cursor="i4",  # the rest of its plan is plans[row, cursor:length]
    length="i4",
    # The remaining fields describe its last step.
    planned="?",  # it drew a plan
    stuck="?",  # that plan was empty
    cause="i1",
    action="i4",
)
_CANDIDATE = create_record_dtype(
    action="i4",
    keeps_plan="?",  # whether the plan continues after it, if it was intended
    probability="f8",  # P(m | i); the next two are parts of it
    intended="f8",
    slip="f8",
)

# Returns log P(observation | transition), given records with an `action` and the states that they lead to.
type LogLikelihoods = Callable[[Records, States], Floats]


@dataclass(eq=False)
class Population:
    """The states, latent states and plans of a batch of agents, one in each row."""

    latent_states: Records
    states: States
    previous_states: States  # before the last step
    plans: Ints

    def __len__(self) -> int:
        return len(self.latent_states)

    def take_rows(self, rows: Indices) -> Self:
        """Return a new population with a copy of the agents in `rows`."""
        states, previous_states = self.states.take(rows, 0), self.previous_states.take(rows, 0)
        return type(self)(self.latent_states.take(rows), states, previous_states, self.plans.take(rows, 0))

    def put_rows(self, rows: Indices, source: Self) -> None:
        """Overwrite the agents in `rows` with all the agents of `source`, in order."""
        self.ensure_plan_capacity(source.plans.shape[1])
        self.latent_states[rows], self.plans[rows, : source.plans.shape[1]] = (source.latent_states, source.plans)
        self.states[rows], self.previous_states[rows] = source.states, source.previous_states

    def reset_states(self, rows: Indices, states: State | States) -> None:
        """Set the current and previous states of the agents in `rows` to `states`, and discard their plans."""
        self.states[rows] = self.previous_states[rows] = states
        self.latent_states["length"][rows] = 0

    def ensure_plan_capacity(self, length: int) -> None:
        """Widen `plans`, if necessary, to hold plans of `length` steps."""
        if length > self.plans.shape[1]:
            old_plans, self.plans = self.plans, np.zeros((len(self), length + 8), np.int32)
            self.plans[:, : old_plans.shape[1]] = old_plans


class Sampler:
    """Samples the steps of populations of one `Agent`. It holds only settings and caches."""

    def __init__(self, agent: Agent, effective_goals: EffectiveGoals, planning_cache: PlanningCache) -> None:
        """Allocate buffers for sampling the steps of `agent`. `planning_cache` must have the `effective_goals`."""
        self.agent = agent
        self.effective_goals = effective_goals
        self.planning_cache = planning_cache
        self.slip_prob = float(agent.slip_prob) if agent.slip_prob > MIN_SLIP_PROB else 0.0
        self._models, space = agent.models, planning_cache.space
        self._plans_successors = np.array([model.plans_moves for model in self._models])
        self._drop_probs = np.array([model.drop_prob for model in self._models], np.float64)
        self._can_drop_plan = self._drop_probs.any()
        self._can_be_confused = effective_goals.switch_probs.any()
        self._can_switch_goal = agent.fickle_prior > 0 and agent.goal_change_prob > 0
        max_successor_count = min(len(space.task.actions) + 1, len(space.registry.nodes))
        column_count = len(space.initial)
        capacity = max(max_successor_count, _BATCH_WORDS // column_count)
        self._transitions = np.empty(len(space.task.actions) + 1, TRANSITION)
        self._candidates = np.empty(capacity, _CANDIDATE)
        self._successors = np.empty((capacity, column_count), np.int64)
        self._candidate_ends = np.empty(capacity, np.int32)

    def create_population(self, goals: Indices, state: State, rng: np.random.Generator) -> Population:
        """Return an agent in `state` for each listed goal index in `goals`, with sampled policy, type and confusion."""
        latent_states, effective_goals = np.zeros(len(goals), LATENT_STATE), self.effective_goals
        latent_states["effective_goal"] = goals
        if len(self._models) > 1:
            latent_states["policy"] = _sample_indices(self.agent.kind_prior, len(goals), rng)
        if self._can_switch_goal:
            latent_states["agent_type"] = _sample_indices(self.agent.disposition_prior, len(goals), rng)
        if self.agent.confusion is not None:
            has_variants = np.bincount(effective_goals.parent_goals)[goals] > 1
            is_confused = has_variants & (rng.random(len(goals)) < self.agent.confusion.prior)
            latent_states["effective_goal"][is_confused] = self._sample_confused_goals(goals[is_confused], rng)
        states = state[None].repeat(len(goals), axis=0)
        return Population(latent_states, states, states.copy(), np.zeros((len(goals), 1), np.int32))

    def update_latent_states(self, population: Population, rng: np.random.Generator) -> None:
        """Sample plan drops and changes of policy, goal and confusion in `population`. Any change ends a plan.

        Call it between steps, and not before the first.
        """
        latent_states = population.latent_states
        agent = self.agent
        effective_goals = self.effective_goals

        def interrupt_plans(probabilities: Floats | float) -> Indices:
            """Select agents with `probabilities`, discard their plans, and return their rows."""
            rows = (rng.random(len(latent_states)) < probabilities).nonzero()[0]
            latent_states["length"][rows] = 0
            return rows

        if self._can_drop_plan:
            interrupt_plans(self._drop_probs[latent_states["policy"]])
        if agent.kind_change_prob:
            rows = interrupt_plans(agent.kind_change_prob)
            latent_states["policy"][rows] = _sample_indices(agent.kind_prior, len(rows), rng)
        if self._can_switch_goal:
            rows = interrupt_plans(agent.goal_change_probs[latent_states["agent_type"]])
            latent_states["effective_goal"][rows] = _sample_indices(effective_goals.prior, len(rows), rng)
        if self._can_be_confused:
            rows = interrupt_plans(effective_goals.switch_probs[latent_states["effective_goal"]])
            goals = effective_goals.parent_goals[latent_states["effective_goal"][rows]]
            is_unconfused = goals == latent_states["effective_goal"][rows]
            goals[is_unconfused] = self._sample_confused_goals(goals[is_unconfused], rng)
            latent_states["effective_goal"][rows] = goals

    def sample_plans(self, population: Population, rng: np.random.Generator) -> None:
        """Sample a new plan for each agent in `population` that has no planned steps left."""
        latent_states = population.latent_states
        latent_states["planned"] = needs_plan = latent_states["cursor"] >= latent_states["length"]
        for policy, model in enumerate(self._models):
            rows = (
                needs_plan & (latent_states["policy"] == policy) if len(self._models) > 1 else needs_plan
            ).nonzero()[0]
            if len(rows):
                states = population.states.take(rows, 0)
                previous_states = population.previous_states.take(rows, 0)
                plans = model.draw_plans(
                    self.planning_cache, states, previous_states, latent_states["effective_goal"][rows], rng
                )
                lengths = list(map(len, plans))
                if len(lengths) != len(rows):
                    class_name = type(model).__name__
                    raise InputError(f"{class_name}.draw_plans must give one plan for each agent")
                population.ensure_plan_capacity(max(lengths))
                packed_plans = np.fromiter(chain(lengths, *plans), np.int32)
                _store_plans(latent_states, population.plans, rows, packed_plans)

    def sample_transitions(
        self, population: Population, rng: np.random.Generator, log_likelihoods: LogLikelihoods | None = None
    ) -> Floats:
        """Advance each agent in `population` by one transition, conditioned on an observation's `log_likelihoods`.

        None means no observation. Return by agent the log probability of the observation, given its planned action. An
        agent with no transition that fits the observation keeps its state.
        """
        space, agent_count = self.planning_cache.space, len(population)
        latent_states, states, plans = population.latent_states, population.states, population.plans
        uniform_draws, log_evidence, start = rng.random((agent_count, 2)), np.empty(agent_count), 0
        while start < agent_count:
            batch_size = _list_candidates(
                space.compiled_task, space.registry, self.slip_prob, float(self.agent.pause_prob),
                self._plans_successors, latent_states, states, plans, start, self._transitions,
                self._candidates, self._successors, self._candidate_ends,
            )  # fmt: skip
            if batch_size == 0:
                space.get_transitions(states[start])  # raises if they do not fit in memory
                class_name = type(self._models[latent_states["policy"][start]]).__name__
                raise InputError(f"{class_name}.draw_plans gave an action that is not applicable")
            candidate_count = self._candidate_ends[batch_size - 1]
            candidates = self._candidates[:candidate_count]
            successors = self._successors[:candidate_count]
            candidate_log_likelihoods = (
                np.zeros(candidate_count) if log_likelihoods is None else log_likelihoods(candidates, successors)
            )
            _apply_sampled_transitions(
                candidates, successors, self._candidate_ends[:batch_size], candidate_log_likelihoods, uniform_draws,
                start, latent_states, states, population.previous_states, log_evidence,
            )  # fmt: skip
            start += batch_size
        return log_evidence

    def _sample_confused_goals(self, goals: Indices, rng: np.random.Generator) -> Indices:
        """Return for each listed goal index in `goals` a random variant with two objects exchanged, as an index."""
        goal_count = self.effective_goals.goal_count
        parent_goals = self.effective_goals.parent_goals[goal_count:]
        return goal_count + rng.integers(parent_goals.searchsorted(goals), parent_goals.searchsorted(goals, "right"))


def _sample_indices(probabilities: Floats, count: int, rng: np.random.Generator) -> Indices:
    """Return `count` indices sampled from `probabilities`, without the costly validation of `rng.choice`."""
    cumulative_probs = probabilities.cumsum()
    return cumulative_probs.searchsorted(rng.random(count) * cumulative_probs[-1], "right")


@compile_kernel
def _store_plans(latent_states: Records, plans: Ints, rows: Indices, packed_plans: Ints) -> None:
    """Store a new plan in each of `rows` of `plans`, and reset its cursor in `latent_states`.

    `packed_plans` holds the length of each plan, and then the actions of each.
    """
    offset = len(rows)
    for index in range(len(rows)):
        latent_state = latent_states[rows[index]]
        latent_state["cursor"], latent_state["length"], latent_state["stuck"] = (
            0,
            packed_plans[index],
            packed_plans[index] == 0,
        )
        for step in range(packed_plans[index]):
            plans[rows[index], step] = packed_plans[offset]
            offset += 1


@compile_kernel
def _list_candidates(
    compiled_task: CompiledTask,
    registry: StateRegistry,
    slip_prob: float,
    pause_prob: float,
    plans_successors: NDArray[np.bool_],
    latent_states: Records,
    states: States,
    plans: Ints,
    start: int,
    transitions: Records,
    candidates: Records,
    successors: States,
    candidate_ends: Ints,
) -> int:
    """Write the possible transitions of the agents from row `start` on to `candidates` and `successors`.

    Return the number of agents listed, of which the n-th's candidates end at `candidate_ends[n]`. Listing stops at an
    agent whose transitions do not fit, or whose planned action is inapplicable. `plans_successors[policy]` is whether
    it may take any cheapest action to its planned successor, and `transitions` is scratch.
    """
    slip_probs, stuck_probs = np.zeros(len(transitions)), np.zeros(len(transitions))
    candidate_count = transition_count = 0
    for row in range(start, len(latent_states)):
        latent_state = latent_states[row]
        if row == start or not is_same_state(states, row, states, row - 1):
            transition_count = list_transitions(compiled_task, registry, states[row], transitions)
        planned_index = (
            -1
            if latent_state["stuck"]
            else _find_transition_index(transitions, transition_count, plans[row, latent_state["cursor"]])
        )
        if (
            transition_count == 0
            or planned_index == transition_count
            or candidate_count + transition_count > len(candidates)
        ):
            return row - start
        needs_random_policy = slip_prob > 0 or planned_index < 0
        if needs_random_policy:
            fill_random_policy(transitions[:transition_count], slip_probs, stuck_probs)
        allow_any_cheapest = plans_successors[latent_state["policy"]] or latent_state["cursor"] > 0
        for index in range(transition_count):
            intended_prob = (
                stuck_probs[index]
                if planned_index < 0
                else _compute_intended_probability(transitions, index, planned_index, allow_any_cheapest)
            )
            if intended_prob > 0 or slip_prob > 0 or (index == 0 and pause_prob > 0):
                transition, candidate = transitions[index], candidates[candidate_count]
                candidate["action"] = transition["action"]
                candidate["keeps_plan"] = index == planned_index or transition["probability"] == 1
                candidate["intended"] = (1 - slip_prob) * (1 - pause_prob) * intended_prob
                candidate["slip"] = slip_prob * slip_probs[index]
                pause_mass = (1 - slip_prob) * pause_prob * (index == 0)
                candidate["probability"] = candidate["intended"] + candidate["slip"] + pause_mass
                copy_state(registry.states, transition["target"], successors, candidate_count)
                candidate_count += 1
        candidate_ends[row - start] = candidate_count
    return len(latent_states) - start


@compile_inline
def _find_transition_index(transitions: Records, transition_count: int, action: int) -> int:
    """Return the index of `action` in `transitions[:transition_count]`, or `transition_count` if it is absent."""
    index = 0
    while index < transition_count and transitions[index]["action"] != action:
        index += 1
    return index


@compile_inline
def _compute_intended_probability(
    transitions: Records, index: int, planned_index: int, allow_any_cheapest: bool
) -> float:
    """Return the probability of transition `index` for an agent that carries out transition `planned_index`.

    With `allow_any_cheapest`, it takes any of the cheapest deterministic actions to the planned successor.
    """
    transition, planned_transition = transitions[index], transitions[planned_index]
    if allow_any_cheapest and planned_transition["probability"] == 1:
        return transition["fraction"] * (transition["representative"] == planned_transition["representative"])
    return transition["probability"] * (transition["choice"] == planned_transition["choice"])


@compile_kernel
def _apply_sampled_transitions(
    candidates: Records,
    successors: States,
    candidate_ends: Ints,
    log_likelihoods: Floats,
    uniform_draws: Floats,
    start: int,
    latent_states: Records,
    states: States,
    previous_states: States,
    log_evidence: Floats,
) -> None:
    """Sample and apply one of `candidates` for each agent from row `start` on, weighted by `log_likelihoods`.

    `uniform_draws[row]` selects the candidate and then its cause. `latent_states`, `states` and `previous_states` are
    updated in place, and `log_evidence[row]` gets the log probability of the observation.
    """
    weights, first_candidate = np.empty(len(candidates)), 0
    for batch_index in range(len(candidate_ends)):
        row, max_log_likelihood, total = start + batch_index, -np.inf, 0.0
        for index in range(first_candidate, candidate_ends[batch_index]):
            max_log_likelihood = max(max_log_likelihood, log_likelihoods[index])
        for index in range(first_candidate, candidate_ends[batch_index]):
            weights[index] = 0.0
            if log_likelihoods[index] > -np.inf:
                weights[index] = candidates[index]["probability"] * np.exp(log_likelihoods[index] - max_log_likelihood)
            total += weights[index]
        selected_index, remaining_mass = -1, uniform_draws[row, 0] * total
        for index in range(first_candidate, candidate_ends[batch_index]):
            if weights[index] > 0 and remaining_mass >= 0:
                selected_index, remaining_mass = index, remaining_mass - weights[index]
        latent_state, log_evidence[row], first_candidate = (
            latent_states[row],
            max_log_likelihood + np.log(total),
            candidate_ends[batch_index],
        )
        if selected_index < 0:
            latent_state["length"] = 0
            continue
        candidate = candidates[selected_index]
        draw = uniform_draws[row, 1] * candidate["probability"] - candidate["intended"]
        latent_state["cause"] = INTENDED if draw < 0 else SLIP if draw < candidate["slip"] else PAUSE
        latent_state["action"] = candidate["action"]
        latent_state["cursor"] += 1
        if latent_state["cause"] != INTENDED or not candidate["keeps_plan"]:
            latent_state["length"] = 0
        copy_state(states, row, previous_states, row)
        copy_state(successors, selected_index, states, row)
