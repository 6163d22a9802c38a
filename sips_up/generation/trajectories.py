"""Producing a trajectory for one goal, and sampling incomplete or noisy observations of it."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sips_up.errors import InputError, SipsError
from sips_up.generation.plans import LONG_SEARCH_WORK, PlanSearch
from sips_up.loading import Source, read_observations
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import follow
from sips_up.simulation.simulator import Simulator

NOISE_KINDS = ("replace", "insert")
_MAX_ATTEMPTS = 10  # for an agent to reach its goal


class ObservationLevel(NamedTuple):
    """The observation rate and noise rate of a case. `name` is its directory's name, such as `30-noise10`."""

    observed_percent: float  # percent of the trajectory's steps
    noise_percent: float  # false actions, as a percentage of the observed ones

    @property
    def name(self) -> str:
        """The name of the directory for cases with these percentages, such as `30` or `30-noise10`."""
        return f"{self.observed_percent:g}" + (f"-noise{self.noise_percent:g}" if self.noise_percent else "")


def search_trajectory(task: Task, rng: np.random.Generator) -> list[str] | None:
    """Return the action names of a low-cost plan for the only goal of `task`, or None if the bounded search fails."""
    plan = PlanSearch(task, rng).find_plan(0, LONG_SEARCH_WORK)
    return plan and [task.actions[action].name for action in plan.actions]


def simulate_trajectory(task: Task, agent: Any, settings: Mapping[str, Any], rng: np.random.Generator) -> list[str]:
    """Return the action names of the first simulated trajectory in which `agent` reaches the only goal of `task`.

    `agent` (an `AgentLike`) and `settings` are passed to `Simulator`. Waiting steps are omitted, because the standard
    benchmark format cannot represent them. Raise `SipsError` after `_MAX_ATTEMPTS` failed attempts.
    """
    simulator = Simulator(task, agent, seed=int(rng.integers(2**63)), **settings)
    for _ in range(_MAX_ATTEMPTS):
        if (trajectory := simulator.run(0)).outcome == "reached":
            action_names = {action.name for action in task.actions}
            return [step for step in trajectory.actions if step in action_names]
    raise SipsError(f"the agent did not reach its goal in {_MAX_ATTEMPTS} attempts")


def check_plan(task: Task, actions: Sequence[str], rng: np.random.Generator) -> None:
    """Raise `SipsError` unless an external planner's `actions`, in sequence, achieve the only goal of `task`."""
    search = PlanSearch(task, rng)
    state = search.space.initial
    try:
        for observation in read_observations(task, Source("\n".join(actions))):
            state = follow(search.space, state, observation)
    except InputError as error:
        message = error.cause.partition("; ")[0]
        raise SipsError(f"the planner's plan does not work as a sequence: {message}") from None
    if not search.evaluate_goals(state)[0]:
        raise SipsError("the planner's plan does not achieve the goal")


class ObservationSampler:
    """Samples observations of the trajectory `actions` by dropping steps and by replacing or inserting actions."""

    def __init__(self, task: Task, actions: Sequence[str], noise_kind: str, seed: list[int]) -> None:
        """Prepare to sample observations of the trajectory `actions`, which are names of actions of `task`.

        `noise_kind` says whether false actions "replace" observed ones or are added by "insert". `seed` seeds every
        sample.
        """
        self._actions, self._should_insert_noise, self._seed = actions, noise_kind == "insert", seed
        self._schema_by_action = {action.name: action.schema for action in task.actions}
        self._action_names = list(self._schema_by_action)
        self._actions_by_schema = defaultdict(list)
        for name, schema in self._schema_by_action.items():
            self._actions_by_schema[schema].append(name)

    def sample_observations(self, level: ObservationLevel) -> list[str]:
        """Return `level.observed_percent` percent of the trajectory's actions, rounded up, chosen at random, in order.

        Then `level.noise_percent` percent as many false actions replace some or are inserted. Every call uses the same
        seed, so a higher percentage observed selects all the steps that a lower one does.
        """
        rng = np.random.default_rng(self._seed)
        observed_count = math.ceil(level.observed_percent * len(self._actions) / 100)
        observations = [self._actions[index] for index in sorted(rng.permutation(len(self._actions))[:observed_count])]
        # Stochastic rounding gives short trajectories the correct expected amount of noise.
        noise_count = int(level.noise_percent * observed_count / 100 + rng.random())
        if self._should_insert_noise:
            for _ in range(noise_count):
                observations.insert(
                    rng.integers(len(observations) + 1), self._action_names[rng.integers(len(self._action_names))]
                )
        else:
            for index in rng.permutation(observed_count)[:noise_count]:
                observations[index] = self._corrupt_action(observations[index], rng)
        return observations

    def _corrupt_action(self, action: str, rng: np.random.Generator) -> str:
        """Return a random action other than `action`, of the same schema if possible; `action` if there is no other."""
        schema_actions = self._actions_by_schema[self._schema_by_action.get(action, "")]
        alternatives = [
            name for name in (schema_actions if len(schema_actions) > 1 else self._action_names) if name != action
        ]
        return alternatives[rng.integers(len(alternatives))] if alternatives else action
