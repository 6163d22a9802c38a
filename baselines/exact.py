"""Tracking of the agent's possible states, given no gaps and no observation noise."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sips_up.errors import InputError, LimitError
from sips_up.planning.observations import ActionSeen, EventSeen, Observation, StateSeen
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import create_inapplicable_error
from sips_up.planning.world.state import State, unpack
from sips_up.recognition.model.sensor import SensorModel, StateLikelihood, compute_transition_likelihoods

MAX_STATES = 2000
NOISY_METHODS_HINT = "sips and birl take noisy states"

type Facts = frozenset[int]  # the basic facts that hold in a state


class Transition(NamedTuple):
    """One step of the agent from the state `source` to the state `target`."""

    source: Facts
    action: int  # index in `task.actions`, or WAIT
    target: Facts
    packed_target: State  # `target` as a packed state


class ExactStateTracker:
    """Finds the transitions that match each observation exactly. `method` is the name used in error messages.

    Several states are possible only after a partial state observation, or an action name that several actions share.
    """

    def __init__(self, task: Task, method: str) -> None:
        """Prepare to track the states of `task`. `method` is the recogniser's name, for error messages."""
        self._task, self._method = task, method
        self._space, self._sensor = Space(task, megabytes=1), SensorModel(task)
        self.initial_states = {task.initial: self._space.initial}

    def __reduce__(self) -> tuple[type, tuple[Task, str]]:
        """Pickle or copy only the constructor's arguments, since the other attributes are caches."""
        return ExactStateTracker, (self._task, self._method)

    def find_transitions(self, states: Mapping[Facts, State], observation: Observation) -> list[Transition]:
        """Return every transition from one of `states` that matches `observation`; raise `InputError` if none does.

        `states` maps each possible state's true facts to its packed form. Over `MAX_STATES` targets raise `LimitError`.
        """
        assert not isinstance(observation, EventSeen)  # `check_observation_supported` has rejected it
        state_observation = StateLikelihood(self._sensor, observation) if isinstance(observation, StateSeen) else None
        matches = []
        for facts, state in states.items():
            transitions, successors = self._space.get_successors(state)
            if isinstance(observation, StateSeen):
                assert state_observation is not None
                matching_indices = np.flatnonzero(state_observation.compute_errors(successors) == 0)
            else:
                matching_indices = np.flatnonzero(compute_transition_likelihoods(observation, transitions))
            for index in matching_indices:
                action, successor = int(transitions["action"][index]), successors[index]
                matches.append(Transition(facts, action, unpack(self._task, successor), successor))
        if not matches:
            raise self._create_mismatch_error(next(iter(states.values())), observation)
        if len({match.target for match in matches}) > MAX_STATES:
            message = f"{self._method} tracks exact states, and over {MAX_STATES} match the observations"
            raise LimitError(f"{message}; {NOISY_METHODS_HINT}", observation.source, observation.line)
        return matches

    def _create_mismatch_error(self, state: State, observation: Observation) -> InputError:
        """Return the error that explains why no transition from `state` matches `observation`."""
        if not isinstance(observation, StateSeen):
            assert isinstance(observation, ActionSeen)  # waiting is always possible
            return create_inapplicable_error(self._task, state, observation)
        _, successors = self._space.get_successors(state)
        error_counts = StateLikelihood(self._sensor, observation).compute_errors(successors)
        nearest_facts = unpack(self._task, successors[error_counts.argmin()])
        fact = min((set(observation.true) - nearest_facts) | (set(observation.false) & nearest_facts))
        return InputError(
            f"{self._method} takes a state as exact, but no single step leads to this one: the "
            f"nearest has {self._task.facts[fact]} {'true' if fact in nearest_facts else 'false'}; "
            f"{NOISY_METHODS_HINT}, and if steps are missing, use --gaps",
            observation.source,
            observation.line,
        )
