"""`birl` and `birl-oracle`: Bayesian inverse reinforcement learning over the candidate goals.

The agent follows a Boltzmann policy at temperature 1 / rationality, on the state values V from the module `values`:

    P(a | s, goal) = (1 - slip) softmax over a of rationality (discount V(s', goal) - cost(a))
                     + slip P(a | slip)

It waits once its goal holds. If the goal is unreachable, its actions are all equally likely.

`birl` samples states by random walks from the initial one, since a space that cannot be enumerated
cannot be sampled uniformly. `state_limit` is 1,000,000 (100,000 for the oracle), which can take
about 600 MB; 0 always samples. `iterations` is 250,000 for each goal (10,000 for the oracle), the
SIPS paper's counts. `discount` is 1 if values are exact, and otherwise 0.9.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, override

import numpy as np

from sips_up.agents.boltzmann import compute_boltzmann_policy
from sips_up.agents.model import compute_random_policy
from sips_up.baselines.values import (
    ValueTable,
    compute_exact_values,
    create_zero_values,
    estimate_values_from_trajectory,
    estimate_values_from_walks,
)
from sips_up.errors import InputError, LimitError, UnsupportedError, check_count, check_range
from sips_up.planning.arrays import Records
from sips_up.planning.observations import ActionSeen, EventSeen, Observation, StateSeen
from sips_up.planning.space import Space
from sips_up.planning.tasks.features import reject_unsupported_features
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import create_inapplicable_error
from sips_up.planning.world.state import States, encode_state_keys
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.model.sensor import (
    DEFAULT_FLIP_PROB,
    DEFAULT_READING_SD,
    NoiseSetting,
    SensorModel,
    StateLikelihood,
    compute_transition_likelihoods,
)
from sips_up.recognition.observer import Observer

_DEFAULT_SAMPLING_DISCOUNT = 0.9  # below 1, so that a state that is never backed up has a finite value
_MAX_ITERATIONS_OR_STATES = 20_000_000  # upper limit of the settings `iterations` and `state_limit`


class _Belief(NamedTuple):
    """The states that the agent may be in, with their likelihoods under each goal."""

    states: States  # the most probable first
    log_likelihoods: Floats  # [state, goal]: log P(state, observations | goal), up to a constant


class Birl(Observer):
    """Bayesian inverse reinforcement learning, with exact values if at most `state_limit` states are reachable.

    Otherwise the values come from `iterations` backups of sampled states. With noisy state observations, the `beam`
    most probable states are tracked.
    """

    default_iterations: ClassVar[int] = 250_000
    default_state_limit: ClassVar[int] = 1_000_000

    def __init__(
        self,
        task: Task,
        *,
        rationality: float = 1.0,
        slip_prob: float = 0.01,
        discount: float | None = None,
        iterations: int | None = None,
        state_limit: int | None = None,
        flip: NoiseSetting = DEFAULT_FLIP_PROB,
        reading_sd: NoiseSetting = DEFAULT_READING_SD,
        beam: int = 200,
        **settings: Any,
    ) -> None:
        """Compute the state values of `task`: exactly, or by `iterations` backups above `state_limit` states.

        `rationality` is the policy's inverse temperature, and `slip_prob` the probability of a random action.
        `discount` defaults to 1 for exact values, else 0.9; `iterations` and `state_limit` default to the class's
        `default_*`. `flip` is the probability of observing a fact wrongly, and `reading_sd` the noise of an observed
        number. `beam` is the maximum number of tracked states. `settings` go to `Observer`.
        """
        super().__init__(task, **settings)
        if self.gaps:
            raise UnsupportedError(
                "birl needs every step to be seen, and cannot take --gaps; sips, prp and landmarks can"
            )
        reject_unsupported_features(task, "birl", "stochastic outcomes", "state-dependent costs")
        self._iterations = self.default_iterations if iterations is None else iterations
        state_limit = self.default_state_limit if state_limit is None else state_limit
        check_range("rationality", rationality, 0)
        check_range("slip_prob", slip_prob, 1e-12, 1)
        check_count("beam", beam)
        for name, count in ("iterations", self._iterations), ("state_limit", state_limit):
            check_count(name, count, minimum=0)
            check_range(name, count, 0, _MAX_ITERATIONS_OR_STATES)
        if discount is not None:
            check_range("discount", discount, 0.01, 1)
        self._temperature = 1 / rationality if rationality else np.inf
        self._slip_prob = slip_prob
        self._beam_width = beam
        self._sensor = SensorModel(task, flip, reading_sd)
        initial_states = self._space.initial[None]
        self._belief = _Belief(initial_states, np.zeros((1, len(task.goals))))

        self._values: ValueTable | None = None
        if state_limit:
            with suppress(LimitError):
                self._values, self.nodes = compute_exact_values(self._space, state_limit, discount or 1.0)
        self._has_exact_values = self._values is not None
        self._discount = discount or _DEFAULT_SAMPLING_DISCOUNT
        if not self._has_exact_values:
            if self._discount == 1:
                raise InputError(f"discount must be below 1 when values are sampled, as for this task, got {discount}")
            self.nodes = self._iterations
            if not self.sees_future:
                self._values = estimate_values_from_walks(self._space, self.nodes, self._discount, self.rng)

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle or copy, without the state space, which is a cache and is rebuilt on use."""
        return {name: value for name, value in vars(self).items() if name != "_space"}

    @override
    def update(self, observation: Observation) -> Floats:
        if self._values is None:
            raise InputError("birl-oracle sees the whole trajectory first, so it cannot run online")
        self._belief = self._update_belief(self._belief, observation, self._values)
        self.diagnostics |= {"exact_values": self._has_exact_values, "states": len(self._belief.states)}
        return self._compute_posterior(self._belief.log_likelihoods)

    @override
    def if_stopped(self) -> Floats | None:
        """Return the goal posterior if the agent has stopped, or None if the values are not yet computed.

        The likelihood of stopping is 1 in a state where the goal holds, and `slip_prob` in any other.
        """
        if self._values is None:
            return None
        is_goal_reached = self._values.match_goals(self._belief.states)
        return self._compute_posterior(
            self._belief.log_likelihoods + np.where(is_goal_reached, 0.0, np.log(self._slip_prob))
        )

    @override
    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        super().change_hypotheses(task, prior)
        return self._compute_posterior(self._belief.log_likelihoods)

    @cached_property
    def _space(self) -> Space:
        return Space(self.task, megabytes=4)

    def _compute_posterior(self, log_likelihoods: Floats) -> Floats:
        """Return the goal posterior from the prior and `log_likelihoods[state, goal]`, summed over states."""
        with np.errstate(divide="ignore"):
            return normalise_log_weights(np.logaddexp.reduce(log_likelihoods, axis=0) + np.log(self.prior))[0]

    def _update_belief(self, belief: _Belief, observation: Observation, values: ValueTable) -> _Belief:
        """Return `belief` after one step of the forward algorithm on `observation`, pruned to the beam width.

        The step sums P(s | goal) P(a | s, goal) P(observation | a, s') over s and a, with the policy of the state
        `values`. Raise `InputError` if the observed action is applicable in no state of `belief`.
        """
        assert not isinstance(observation, EventSeen)  # `check_observation_supported` has rejected it
        state_observation = StateLikelihood(self._sensor, observation) if isinstance(observation, StateSeen) else None
        states, rows = [], []
        for state, log_likelihoods in zip(*belief, strict=True):
            transitions, successors = self._space.get_successors(state)
            matching_indices: Any = slice(None)
            if not isinstance(observation, StateSeen):
                matching_indices = compute_transition_likelihoods(observation, transitions).nonzero()[0]
            states.append(successors[matching_indices])
            rows.append(
                log_likelihoods + np.log(self._compute_policy(transitions, successors, values)[matching_indices])
            )
        next_states, log_likelihoods = np.concatenate(states), np.concatenate(rows)
        if not len(next_states):
            assert isinstance(observation, ActionSeen)  # any other observation is possible in every state
            raise create_inapplicable_error(self.task, belief.states[0], observation)
        if state_observation is not None:
            log_likelihoods += state_observation.compute_log_likelihoods(next_states)[:, None]
        _, first_indices, inverse_indices = np.unique(
            encode_state_keys(next_states), return_index=True, return_inverse=True
        )
        merged_log_likelihoods = np.full((len(first_indices), log_likelihoods.shape[1]), -np.inf)
        np.logaddexp.at(merged_log_likelihoods, inverse_indices, log_likelihoods)
        # Rank a state by its greatest P(state | goal), so that no goal loses its most probable states.
        scores = (merged_log_likelihoods - np.logaddexp.reduce(merged_log_likelihoods, axis=0)).max(axis=1)
        beam_indices = np.argsort(-scores, kind="stable")[: self._beam_width]
        return _Belief(
            next_states[first_indices[beam_indices]],
            merged_log_likelihoods[beam_indices] - merged_log_likelihoods.max(),
        )

    def _compute_policy(self, transitions: Records, successors: States, values: ValueTable) -> Floats:
        """Return the probability of each of a state's `transitions` under each goal, as a [transition, goal] array.

        It is the Boltzmann policy on the `values` of the target states `successors`, mixed with random slips.
        Transition 0 is waiting, so `successors[0]` is the state itself.
        """
        costs = transitions["cost"] - values.discount * values(successors).T
        costs[np.isinf(costs[:, 1:]).all(axis=1)] = 0.0
        costs[:, 0] = np.inf
        should_wait = values.match_goals(successors[:1])[0] | (len(transitions) == 1)
        costs[should_wait], costs[should_wait, 0] = np.inf, 0.0
        slip_probabilities = self._slip_prob * compute_random_policy(transitions)[0]
        return ((1 - self._slip_prob) * compute_boltzmann_policy(costs, self._temperature) + slip_probabilities).T


class OracleBirl(Birl):
    """A variant of `Birl` that samples its states from the whole trajectory in advance, so it cannot run online."""

    sees_future = True
    default_iterations = 10_000
    default_state_limit = 100_000

    @override
    def preview(self, observations: Sequence[Observation]) -> None:
        """Estimate the values from the most probable states along `observations`, unless the values are exact."""
        if self._has_exact_values:
            return
        belief, zero_values = self._belief, create_zero_values(self._space)
        trajectory = [belief.states[0]]
        for observation in observations:
            belief = self._update_belief(belief, observation, zero_values)
            trajectory.append(belief.states[0])
        self._values = estimate_values_from_trajectory(
            self._space, np.array(trajectory), self._iterations, self._discount, self.rng
        )
