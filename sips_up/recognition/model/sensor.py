"""The likelihood of an observation given a transition or a state, for all recognition methods.

An observed action matches the transitions that take it. A *state observation* has a likelihood in every state: each
fact in it is flipped independently, and each number has Gaussian noise.
"""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from sips_up.errors import InputError, check_range, format_suggestion
from sips_up.planning.arrays import Records
from sips_up.planning.observations import ActionSeen, AnySeen, Observation, StateSeen, WaitSeen
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import get_candidate_actions
from sips_up.planning.world.state import (
    States,
    build_partial_state,
    compute_measurement_log_likelihoods,
    compute_mismatch_weights,
    match_partial_states,
)
from sips_up.probability.weights import Floats

DEFAULT_FLIP_PROB = 0.05
DEFAULT_READING_SD = 0.25
NoiseSetting = float | Mapping[str, float]  # one value for all names, or a value by name with "*" as the default
_MIN_FLIP_PROB = 1e-12  # replaces 0, so that states that contradict an observation can still be ranked
_CONTRADICTION_P_VALUE = 1e-4  # below this p-value, an observation contradicts a state
_CHERNOFF_PARAMETERS = np.linspace(0.1, 0.9, 9)  # over which the Chernoff bound is minimised
_EXACT_SENSOR_THRESHOLD = 0.9  # if the sensor is exact with a higher probability, any mismatch is a contradiction


def resolve_flip_probabilities(task: Task, flip: NoiseSetting) -> Floats:
    """Return the probability that each basic fact of `task` is observed wrongly, from the setting `flip`."""
    names = [atom[0] for atom in task.atoms]
    return _resolve_setting_by_name("flip", flip, names, "predicate", DEFAULT_FLIP_PROB, 0, 0.5)


def _resolve_setting_by_name(
    setting_name: str,
    setting: NoiseSetting,
    names: list[str],
    symbol_type: str,
    default: float,
    min_value: float,
    max_value: float,
) -> Floats:
    """Validate `setting` and return its value for each of `names`, falling back on its "*" entry, then `default`.

    `setting_name` and `symbol_type` ("predicate" or "function") are used in error messages.
    """
    if not isinstance(setting, Mapping):
        check_range(setting_name, setting, min_value, max_value)
        return np.full(len(names), float(setting))
    values_by_name = {str(name).lower(): value for name, value in setting.items()}
    for name, value in values_by_name.items():
        if name != "*" and name not in names:
            message = f"{setting_name} names '{name}', which is not a {symbol_type} that actions change"
            raise InputError(message + format_suggestion(name, set(names)))
        check_range(f"the {setting_name} of '{name}'", value, min_value, max_value)
    fallback = values_by_name.get("*", default)
    return np.array([values_by_name.get(name, fallback) for name in names], np.float64)


def _compute_mismatch_penalties(flip_probs: Floats) -> Floats:
    """Return, by fact, the decrease in log likelihood if it is observed wrongly, given `flip_probs`."""
    return np.log1p(-flip_probs) - np.log(flip_probs)


class SensorModel:
    """The noise in state observations: the probability `flip` for facts, and Gaussian `reading_sd` for numbers."""

    def __init__(
        self, task: Task, flip: NoiseSetting = DEFAULT_FLIP_PROB, reading_sd: NoiseSetting = DEFAULT_READING_SD
    ) -> None:
        """Set the probability `flip` that a fact is observed wrongly, and the standard deviation of observed numbers.

        `flip` and `reading_sd` are each one value, or a mapping by predicate or function name with "*" as the default.
        """
        self.task = task
        self.flip_probs = np.maximum(resolve_flip_probabilities(task, flip), _MIN_FLIP_PROB)
        self.penalties = _compute_mismatch_penalties(self.flip_probs)
        names = [fluent[0] for fluent in task.fluents]
        self.measurement_sds = _resolve_setting_by_name(
            "reading_sd", reading_sd, names, "function", DEFAULT_READING_SD, 1e-9, 1e12
        )

    def compute_log_likelihoods(self, observation: Observation, transitions: Records, successors: States) -> Floats:
        """Return log P(`observation` | transition) for each of `transitions`, which lead to `successors`."""
        if isinstance(observation, StateSeen):
            return StateLikelihood(self, observation).compute_log_likelihoods(successors)
        with np.errstate(divide="ignore"):
            return np.log(compute_transition_likelihoods(observation, transitions))


def map_action_likelihoods(observation: ActionSeen | AnySeen | WaitSeen) -> dict[int, float]:
    """Return P(`observation` | action) by action index, for the actions that match it."""
    if isinstance(observation, AnySeen):
        return dict(zip(observation.actions, observation.likelihoods, strict=True))
    return dict.fromkeys(get_candidate_actions(observation), 1.0)


def compute_transition_likelihoods(observation: Observation, transitions: Records) -> Floats:
    """Return P(`observation` | transition) for each of `transitions`, for an observed action or wait."""
    if isinstance(observation, AnySeen):
        likelihood_by_action = map_action_likelihoods(observation)
        return np.array([likelihood_by_action.get(action, 0.0) for action in transitions["action"].tolist()])
    likelihoods, transition_actions = np.zeros(len(transitions)), transitions["action"]
    for action in get_candidate_actions(observation):
        likelihoods[transition_actions == action] = 1.0
    return likelihoods


def find_enabling_states(task: Task, states: States, actions: Iterable[int]) -> NDArray[np.bool_]:
    """Return, for each of `states`, whether any of `actions` is applicable in it. `actions` must not be empty."""
    preconditions = np.array([build_partial_state(task, *task.actions[action].precondition) for action in actions])
    return np.asarray(match_partial_states(states, preconditions).any(axis=1))


class StateLikelihood:
    """The likelihood function of one state observation. `exact_sensor_prob` is P(the sensor flips no facts)."""

    def __init__(self, sensor: SensorModel, observation: StateSeen, exact_sensor_prob: float = 0.0) -> None:
        """Prepare to score states against `observation`. `exact_sensor_prob` is P(`sensor` never flips a fact).

        Flip probabilities in `observation` override those of `sensor`, and make `exact_sensor_prob` 0.
        """
        self.partial_state = build_partial_state(sensor.task, observation.true, observation.false)
        self.penalties, self.log_scale = sensor.penalties, 0.0
        self._sensor = sensor
        self._measurements = observation.numbers
        self._exact_sensor_prob = exact_sensor_prob
        self._facts = np.array([*observation.true, *observation.false], np.intp)
        self._flip_probs = sensor.flip_probs
        if observation.flips:  # an observation that gives its own confidences is never treated as exact
            facts, flip_probs = map(list, zip(*observation.flips, strict=True))
            self._flip_probs, self._exact_sensor_prob = sensor.flip_probs.copy(), 0.0
            self._flip_probs[facts] = np.maximum(flip_probs, _MIN_FLIP_PROB)
            self.penalties = _compute_mismatch_penalties(self._flip_probs)
        self._log_no_flip_prob = float(np.log1p(-self._flip_probs[self._facts]).sum())

    def compute_errors(self, states: States) -> Floats:
        """Return, for each of `states`, the log likelihood in nats that it loses by mismatching the observation.

        It is 0 for an exact match. The possibility of an exact sensor is ignored.
        """
        errors = compute_mismatch_weights(states, self.partial_state, self.penalties)
        return errors + self._compute_measurement_errors(states) if self._measurements else errors

    def compute_log_likelihoods(self, states: States) -> Floats:
        """Return log P(observation | state) for each of `states`."""
        fact_errors = compute_mismatch_weights(states, self.partial_state, self.penalties)
        log_likelihoods = self._log_no_flip_prob - fact_errors
        if self._exact_sensor_prob:
            log_likelihoods += np.log1p(-self._exact_sensor_prob)
            log_likelihoods[fact_errors == 0] = np.log(
                self._exact_sensor_prob + (1 - self._exact_sensor_prob) * np.exp(self._log_no_flip_prob)
            )
        if self._measurements:
            log_likelihoods += self._max_measurement_log_likelihood - self._compute_measurement_errors(states)
        return log_likelihoods

    def set_log_scale(self, states: States) -> None:
        """Set `log_scale` so that `compute_likelihoods` gives 1 for the best of `states`, to avoid underflow."""
        self.log_scale = float(self.compute_log_likelihoods(states).max())

    def compute_likelihoods(self, states: States) -> Floats:
        """Return P(observation | state) / exp(`log_scale`) for each of `states`, capped at exp(100)."""
        return np.exp(np.minimum(self.compute_log_likelihoods(states) - self.log_scale, 100.0))

    def compute_exact_sensor_posteriors(self, states: States) -> Floats:
        """Return, for each of `states`, the posterior probability of an exact sensor if it is the true state."""
        exact_posterior = self._exact_sensor_prob / max(
            self._exact_sensor_prob + (1 - self._exact_sensor_prob) * np.exp(self._log_no_flip_prob), 1e-300
        )
        return exact_posterior * (compute_mismatch_weights(states, self.partial_state, self.penalties) == 0)

    @property
    def max_log_likelihood(self) -> float:
        """The log likelihood of a state that matches the observation exactly, under the noisy sensor."""
        return self._log_no_flip_prob + self._max_measurement_log_likelihood

    @cached_property
    def expected_error(self) -> float:
        """The expected value of `compute_errors` for the true state."""
        flip_probs, penalties = self._flip_probs[self._facts], self.penalties[self._facts]
        return float(flip_probs @ penalties) + len(self._measurements) / 2

    def contradicts_states(self, states: States) -> bool:
        """Return whether even the best of `states` mismatches the observation by more than noise can explain."""
        if (
            self._exact_sensor_prob > _EXACT_SENSOR_THRESHOLD
            and compute_mismatch_weights(states, self.partial_state, self.penalties).min() > 0
        ):
            return True
        min_error = self.compute_errors(states).min()
        if min_error <= self.expected_error:
            return False
        # Chernoff: P(errors > x) <= E[exp(t errors)] exp(-t x), for every t.
        flip_probs, penalties = self._flip_probs[self._facts], self.penalties[self._facts]
        log_mgf = np.log1p(flip_probs * np.expm1(np.outer(_CHERNOFF_PARAMETERS, penalties))).sum(axis=1)
        log_mgf -= len(self._measurements) / 2 * np.log1p(-_CHERNOFF_PARAMETERS)
        return bool((log_mgf - _CHERNOFF_PARAMETERS * min_error).min() < np.log(_CONTRADICTION_P_VALUE))

    @cached_property
    def _max_measurement_log_likelihood(self) -> float:
        """The log density of the observed numbers in a state that has exactly those values."""
        standard_deviations = self._sensor.measurement_sds[[fluent for fluent, _ in self._measurements]]
        return float(-np.log(standard_deviations * np.sqrt(2 * np.pi)).sum())

    def _compute_measurement_errors(self, states: States) -> Floats:
        """Return how far the log likelihood of the observed numbers in each of `states` is below its maximum."""
        sensor = self._sensor
        log_likelihoods = compute_measurement_log_likelihoods(
            sensor.task, states, self._measurements, sensor.measurement_sds
        )
        # The cap keeps the error finite if a fluent is undefined.
        return np.minimum(self._max_measurement_log_likelihood - log_likelihoods, 1e12)
