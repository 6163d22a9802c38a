"""Sampling the trajectories of any agent, observed as actions or as noisy states."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from sips_up.agents import Boltzmann, Kind
from sips_up.agents.model import find_satisfied_goals
from sips_up.agents.planning_cache import get_action_name
from sips_up.agents.presets import AgentLike
from sips_up.agents.sampling import INTENDED, SLIP, Population
from sips_up.agents.settings import configure_agent, is_simple_agent
from sips_up.errors import UnsupportedError, check_count, check_range
from sips_up.loading.sources import Readable
from sips_up.loading.tasks import add_believed_state
from sips_up.planning.epistemic import find_static_facts
from sips_up.planning.observations import WAIT, Observation, StateSeen
from sips_up.planning.tasks.task import Task, format_atom
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.world.state import State, build_partial_state, get_fluent_values, match_partial_states, unpack
from sips_up.probability.weights import Floats
from sips_up.recognition.model.initial_states import (
    build_knowledge_model,
    build_start_states,
    get_initial_state_distribution,
)
from sips_up.recognition.model.sensor import DEFAULT_READING_SD, NoiseSetting, SensorModel, resolve_flip_probabilities
from sips_up.recognition.paper.particles import create_sampler

MAX_STEPS = 1000
MAX_STUCK_STEPS = 10  # the default `patience` of an agent that is not a simple one, and so may switch policy or goal
Outcome = Literal["reached", "stuck", "mistaken", "out of steps", "out of time"]
_OUTCOME_DESCRIPTIONS = {
    "reached": "reached its goal",
    "stuck": "gave up, with its goal out of reach,",
    "mistaken": "wrongly took its goal to be reached",
    "out of steps": "had not reached its goal",
    "out of time": "ran out of time",
}


@dataclass(frozen=True)
class Trajectory:
    """One simulated run of an agent. Goals are indices into the task's listed goals."""

    goal: int  # the agent's final goal
    outcome: Outcome
    actions: list[str]  # "(--)" for a wait, and "(:failed ...)" for a failed attempt
    observations: list[Observation]  # the actions, or a noisy state observation after each
    states: list[frozenset[int]]  # the true facts initially and after each step
    slipped: list[bool]  # whether each action was a random slip
    replanned: list[bool]  # whether each action came from a plan made at that step
    goals: list[int]  # the agent's goal at each step
    numbers: list[dict[str, float]]  # for each state, the values of the numeric fluents that are defined
    goal_names: tuple[str, ...] = field(repr=False)
    world: tuple[str, ...] | None = None  # the hidden atoms that were true initially, if the problem has any
    believed: tuple[str, ...] | None = None  # the same for the `:init` that the agent believed

    @property
    def ending(self) -> str:
        """A sentence that gives the outcome and the number of steps."""
        return f"the agent {_OUTCOME_DESCRIPTIONS[self.outcome]} after step {len(self.actions)}"

    def text(self) -> str:
        """Return the contents of an observations file, with comments on hidden atoms, goal changes and the outcome."""
        hidden_atoms = {"held": self.world, "the agent believed": self.believed}
        lines = [
            f";; the hidden atoms that {description}: {' '.join(atoms) or 'none'}"
            for description, atoms in hidden_atoms.items()
            if atoms is not None
        ]
        for step, (observation, goal) in enumerate(zip(self.observations, self.goals, strict=True)):
            if goal != self.goals[max(step - 1, 0)]:
                lines.append(f";; the agent changed its goal to {self.goal_names[goal]}")
            lines.append(observation.text)
        return "\n".join([*lines, f"; {self.ending}\n"])


class Simulator:
    """Samples trajectories of one agent, and reuses its search caches between them.

    `settings` are fields of `Agent`, or those of a simple agent; see `agents/settings.py`. With `flip` or `reading_sd`,
    the observations are full states with that noise. An agent that finds no plan for its goal stops after `patience`
    consecutive such steps. With `believes`, a problem file, it assumes that file's `:init` to be true. The facts under
    `oneof` and `unknown` are sampled for each trajectory.
    """

    def __init__(
        self,
        task: Task,
        agent: AgentLike = "bounded",
        *,
        believes: Readable | None = None,
        flip: NoiseSetting | None = None,
        reading_sd: NoiseSetting | None = None,
        max_steps: int = MAX_STEPS,
        patience: int | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        """Prepare to simulate `agent` in `task`, for at most `max_steps` steps a run. `settings` override its fields.

        `believes` is a problem file whose `:init` the agent believes. `flip` is the probability of observing a fact
        wrongly, and `reading_sd` the noise in observed numbers; if both are None, actions are observed instead of
        states. `patience` is the number of consecutive steps without a plan that are allowed; None means 0 for a simple
        agent such as "bounded", and otherwise `MAX_STUCK_STEPS`.
        """
        self._original_task = task
        task = task if believes is None else add_believed_state(task, believes)
        if task.sets.spaces:
            raise UnsupportedError("a simulation needs listed goals, and these sets are too many")
        self.task, self.agent = task, configure_agent(agent, settings)
        self._max_stuck_steps = MAX_STUCK_STEPS * (not is_simple_agent(agent)) if patience is None else patience
        check_count("patience", self._max_stuck_steps, minimum=0)
        check_range("max_steps", max_steps, 0, 1e6)
        self._max_steps, self._emits_states = max_steps, flip is not None or reading_sd is not None
        self._flip_probabilities = resolve_flip_probabilities(task, flip or 0)
        self._measurement_sds = np.zeros(len(task.fluents))
        if reading_sd != 0:
            sd_setting = DEFAULT_READING_SD if reading_sd is None else reading_sd
            self._measurement_sds = SensorModel(task, reading_sd=sd_setting).measurement_sds
        # The sensor has its own random stream, so that a seed gives the same actions under any observation noise.
        self._rng, self._sensor_rng = np.random.default_rng(seed).spawn(2)
        uniform_prior = np.full(len(task.goals), 1 / len(task.goals))
        self._sampler = create_sampler(task, uniform_prior, self.agent, int(self._rng.integers(2**48)))
        self._goal_conditions = np.array([build_partial_state(task, *goal) for goal in task.goals])
        self._unobserved_facts = find_static_facts(task) if task.uncertainty else []

    @property
    def is_sound(self) -> bool:
        """Whether the outcome "stuck" proves that there is no plan. User-defined code gives no such guarantee."""
        is_built_in = all(type(policy) in (Kind, Boltzmann) for policy in self.agent.models)
        has_standard_planning = self.agent.confusion is None and not any(map(callable, self.agent.heuristics))
        return is_built_in and has_standard_planning

    def run(self, goal: int | str | None = None, timeout: float | None = None) -> Trajectory:
        """Return one trajectory for `goal`, given by its index, label or text; by default a uniformly random goal.

        `timeout` is in seconds of wall-clock time, and is checked between steps.
        """
        task = self.task
        sampler = self._sampler
        rng = self._rng
        goal_index = self._resolve_goal_index(goal)
        deadline = np.inf if timeout is None else time.perf_counter() + timeout
        initial_state = get_initial_state_distribution(task).sample_state(rng)
        current_goal = task.goal_ids[goal_index]
        believed_state, true_state = build_start_states(sampler.planning_cache.space, initial_state)
        particle = sampler.create_population(np.array([current_goal]), believed_state, rng)
        states = [true_state]
        latent_states = list[np.void]()
        failed_steps = set[int]()
        stuck_steps = 0
        outcome: Outcome = "reached"
        while not match_partial_states(particle.states, self._goal_conditions[current_goal, None])[0, 0]:
            if len(latent_states) >= self._max_steps or time.perf_counter() > deadline:
                outcome = "out of steps" if len(latent_states) >= self._max_steps else "out of time"
                break
            if latent_states:
                sampler.update_latent_states(particle, rng)
            sampler.sample_plans(particle, rng)
            stuck_steps = stuck_steps + 1 if self._is_stuck(particle, current_goal) else 0
            if stuck_steps > self._max_stuck_steps:
                outcome = "stuck"
                break
            sampler.sample_transitions(particle, rng)
            if (next_state := self._execute_last_action(particle, states[-1])) is None:
                failed_steps.add(len(latent_states))
            latent_states.append(particle.latent_states[0].copy())
            states.append(states[-1] if next_state is None else next_state)
            current_goal = sampler.effective_goals.parent_goals[latent_states[-1]["effective_goal"]]
        if (
            outcome == "reached"
            and not match_partial_states(states[-1][None], self._goal_conditions[current_goal, None])[0, 0]
        ):
            outcome = "mistaken"
        trajectory = self._attach_hidden_atoms(
            self._build_trajectory(goal_index, outcome, latent_states, states, failed_steps), initial_state
        )
        return trajectory if task is self._original_task else self._translate_to_original_task(trajectory)

    def _translate_to_original_task(self, trajectory: Trajectory) -> Trajectory:
        """Return `trajectory` with the fact and action indices of the task before it was regrounded for `believes`."""
        original_task, atoms = self._original_task, self.task.atoms
        fact_indices = {atom: fact for fact, atom in enumerate(original_task.atoms)}
        states = [
            {fact_indices[atoms[fact]] for fact in state if atoms[fact] in fact_indices} for state in trajectory.states
        ]
        observations = (
            original_task.language.read_observation(observation.text) for observation in trajectory.observations
        )
        return replace(
            trajectory,
            observations=[observation for observation in observations if observation],
            states=list(map(frozenset, states)),
        )

    def _execute_last_action(self, particle: Population, true_state: State) -> State | None:
        """Apply the last action of `particle` to `true_state`, and return the successor, or None if the action fails.

        The state that `particle` believes is revised in place with what the result reveals.
        """
        previous_state = particle.previous_states[0]
        believed_state = particle.states[0]
        action = int(particle.latent_states["action"][0])
        if np.array_equal(previous_state, true_state):
            return believed_state.copy()
        planning_cache = self._sampler.planning_cache
        knowledge = planning_cache.get_or_build(build_knowledge_model)
        next_state = planning_cache.space.find_successor(true_state, [action])
        if next_state is None:
            revised_state = knowledge.learn_precondition(previous_state, true_state, action)
        else:
            revised_state = knowledge.learn_effects(
                (previous_state, true_state), believed_state, next_state, [action] * (action != WAIT)
            )
        if revised_state is not believed_state:
            particle.reset_states(np.zeros(1, np.intp), revised_state.copy())
        return next_state

    def _attach_hidden_atoms(self, trajectory: Trajectory, initial_state: InitialState) -> Trajectory:
        """Return `trajectory` with the uncertain initial atoms that held, as `world`, and that the agent `believed`.

        `initial_state` has their indices, with the believed atoms numbered after the others.
        """
        if (uncertainty := self.task.uncertainty) is None:
            return trajectory

        def list_true_atoms(facts: Sequence[int], offset: int) -> tuple[str, ...] | None:
            """Return the text of each `facts[i]` with `offset + i` in `initial_state`, or None if `facts` is empty."""
            true_atoms = (self.task.facts[fact] for index, fact in enumerate(facts, offset) if index in initial_state)
            return tuple(true_atoms) if facts else None

        facts, believed_uncertainty = uncertainty.facts, uncertainty.believed
        return replace(
            trajectory,
            world=list_true_atoms(facts, 0),
            believed=list_true_atoms(believed_uncertainty.facts if believed_uncertainty else (), len(facts)),
        )

    def _resolve_goal_index(self, goal: int | str | None) -> int:
        """Return the index in `task.goal_names` of `goal` (an index, label or text); None draws a goal uniformly."""
        if goal is None:
            return self.task.goal_ids.index(self._rng.integers(len(self.task.goals)))
        return self.task.goal_place(goal)

    def _is_stuck(self, particle: Population, goal: int) -> bool:
        """Return whether the agent `particle` finds no plan, or has achieved the reachable part of `task.goals[goal]`.

        The second case applies only to an agent with `hopeless_discount`, which pursues part of an unreachable goal.
        """
        latent_state = particle.latent_states[0]
        if latent_state["stuck"] or self.agent.hopeless_discount is None or latent_state["effective_goal"] != goal:
            return bool(latent_state["stuck"])
        return bool(find_satisfied_goals(self._sampler.planning_cache, particle.states)[0, goal])

    def _build_trajectory(
        self,
        goal_index: int,
        outcome: Outcome,
        latent_states: Sequence[np.void],
        states: Sequence[State],
        failed_steps: Collection[int],
    ) -> Trajectory:
        """Return the trajectory of a run, from the agent's `latent_states` and its true `states`, the initial first.

        `goal_index` is the initial goal's index in `task.goal_names`, and `failed_steps` has the time steps whose
        action failed.
        """
        task, policies = self.task, self.agent.models
        actions = [get_action_name(task, latent_state["action"]) for latent_state in latent_states]
        actions = [f"(:failed {action})" if step in failed_steps else action for step, action in enumerate(actions)]
        goal_ids = [
            self._sampler.effective_goals.parent_goals[latent_state["effective_goal"]] for latent_state in latent_states
        ]
        goals = [
            goal_index if goal_id == task.goal_ids[goal_index] else task.goal_ids.index(goal_id) for goal_id in goal_ids
        ]
        facts = [unpack(task, state) for state in states]
        values = get_fluent_values(task, np.array(states))
        observations: list[Observation]
        if self._emits_states:
            observations = [
                sample_state_observation(
                    task,
                    state,
                    self._flip_probabilities,
                    self._sensor_rng,
                    state_values,
                    self._measurement_sds,
                    self._unobserved_facts,
                )
                for state, state_values in zip(facts[1:], values[1:], strict=True)
            ]
        else:
            observations = [observation for observation in map(task.language.read_observation, actions) if observation]
        new_plan_flags = [
            latent_state["planned"]
            and not latent_state["stuck"]
            and (policies[latent_state["policy"]].plans_moves or latent_state["length"] > 1)
            for latent_state in latent_states
        ]
        fluent_names = list(map(format_atom, task.fluents))
        return Trajectory(
            goal=goals[-1] if goals else goal_index,
            outcome=outcome,
            actions=actions,
            observations=observations,
            states=facts,
            slipped=[bool(latent_state["cause"] == SLIP) for latent_state in latent_states],
            replanned=[
                bool(is_new_plan and latent_state["cause"] == INTENDED)
                for is_new_plan, latent_state in zip(new_plan_flags, latent_states, strict=True)
            ],
            goals=goals,
            numbers=[
                {name: value for name, value in zip(fluent_names, row, strict=True) if not np.isnan(value)}
                for row in values.tolist()
            ],
            goal_names=task.goal_lines,
        )


def simulate(task: Task, agent: AgentLike = "bounded", *, goal: int | str | None = None, **settings: Any) -> Trajectory:
    """Return one `Trajectory` of `agent` in `task`, with its `actions`, `observations`, `states` and `outcome`. The
    settings are those of `Simulator`.

    `goal` is an index into `task.goal_names`, a label or a formula. None draws a goal uniformly.
    """
    return Simulator(task, agent, **settings).run(goal)


def sample_state_observation(
    task: Task,
    state: Collection[int],
    flip_probs: Floats,
    rng: np.random.Generator,
    values: Floats | None = None,
    measurement_sds: Floats | float = 0.0,
    unobserved_facts: Sequence[int] = (),
) -> StateSeen:
    """Return a noisy observation of the full state whose true facts are `state`.

    Each fact is flipped with its probability in `flip_probs`, and `unobserved_facts` are omitted. Each numeric fluent
    that is defined in `values` gets Gaussian noise with its standard deviation in `measurement_sds`.
    """
    is_true = rng.random(len(flip_probs)) < flip_probs
    is_true[list(state)] ^= True
    observed_facts = np.delete(np.arange(len(flip_probs)), list(unobserved_facts))
    true_facts = observed_facts[is_true[observed_facts]].tolist()
    false_facts = observed_facts[~is_true[observed_facts]].tolist()
    noisy_values = [] if values is None else rng.normal(values, measurement_sds).tolist()
    measurements = tuple((fluent, value) for fluent, value in enumerate(noisy_values) if not np.isnan(value))
    parts = [":state", *(task.facts[fact] for fact in true_facts)]
    for fluent, value in measurements:
        value_text = np.format_float_positional(value, trim="-")  # PDDL has no exponents
        parts.append(f"(= {format_atom(task.fluents[fluent])} {value_text})")
    return StateSeen(f"({' '.join(parts)})", tuple(true_facts), tuple(false_facts), numbers=measurements)
