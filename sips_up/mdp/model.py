"""A finite MDP, stored by state-action *pairs* so that each state may have its own actions.

The pairs of state `s` are `offsets[s]:offsets[s + 1]`. Rewards, Q-values and policies are vectors
over pairs, and `transitions` is a sparse matrix from pairs to next states.
"""

import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from sips_up.errors import InputError
from sips_up.probability.weights import Floats, Indices

type BoolArray = NDArray[np.bool_]
SUM_TOLERANCE = 1e-6  # large enough for single-precision probabilities


def to_finite_array(values: ArrayLike, name: str) -> Floats:
    """Return a copy of `values` as an array of finite floats, or raise an `InputError` that cites `name`."""
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, but holds {array[~np.isfinite(array)][0]}")
    return array


def to_index_array(values: ArrayLike, name: str, limit: float = np.inf, minimum: int = 0) -> Indices:
    """Return a copy of `values` as integers in `range(minimum, limit)`, or raise an `InputError` that cites `name`."""
    array = to_finite_array(values, name)
    is_invalid = (array < minimum) | (array >= limit) | (array != np.floor(array))
    if is_invalid.any():
        range_text = f"from {minimum}" if limit == np.inf else f"from {minimum} to {limit - 1}"
        raise InputError(f"{name} must be whole numbers {range_text}, not {array[is_invalid][0]:g}")
    return array.astype(np.intp)


class MDP:
    """A finite Markov decision process, with a reward and a next-state distribution for each state-action pair."""

    def __init__(
        self,
        offsets: ArrayLike,
        transitions: Any,
        rewards: ArrayLike,
        *,
        discount: float = 1.0,
        terminal: ArrayLike | None = None,
        actions: ArrayLike | None = None,
        dead_end_value: float | None = None,
    ) -> None:
        """Validate and copy a model in which the state-action pairs of state `s` are `offsets[s]:offsets[s + 1]`.

        `transitions` is `[pair, next state]`, and `rewards` is a vector over pairs or a scalar. `actions` labels each
        pair (by default with its index within its state). `terminal` is a mask or a list of states that end the
        episode, and so have the value 0. Any other state without actions is a dead end, with the value
        `dead_end_value`: by default the lowest reward (at most 0) repeated for ever, or minus infinity without
        discounting.
        """
        self.offsets = to_index_array(offsets, "offsets")
        pair_offsets = self.offsets
        if pair_offsets.ndim != 1 or len(pair_offsets) < 2 or pair_offsets[0] or (np.diff(pair_offsets) < 0).any():
            raise InputError("offsets must be non-decreasing from 0, with one entry more than there are states")
        self.n_states, self.n_pairs = len(pair_offsets) - 1, int(pair_offsets[-1])
        self.states = np.repeat(np.arange(self.n_states), np.diff(pair_offsets))  # the state of each pair
        if actions is None:
            self.actions = np.arange(self.n_pairs) - pair_offsets[self.states]
        else:
            self.actions = to_index_array(actions, "actions")
        if self.actions.shape != (self.n_pairs,):
            raise InputError(f"actions must label {self.n_pairs} pairs, not {self.actions.shape}")
        self.n_actions = int(self.actions.max(initial=-1)) + 1
        self.transitions = self._validate_transitions(transitions)
        self.rewards = self._validate_rewards(rewards)
        self.terminal = self._validate_terminal(() if terminal is None else terminal)
        # whether episodes are intended to terminate
        self.is_episodic = terminal is not None or dead_end_value is not None
        self.discount = _validate_discount(discount)
        if dead_end_value is not None and not dead_end_value < np.inf:
            raise InputError(f"dead_end_value must be finite or -inf, not {dead_end_value}")
        self._dead_end_value = dead_end_value

    @classmethod
    def from_arrays(cls, transitions: ArrayLike, rewards: ArrayLike, **options: Any) -> Self:
        """Return an MDP from `transitions[s, a, s']` and `rewards[s]`, `rewards[s, a]` or `rewards[s, a, s']`."""
        transition_array = to_finite_array(transitions, "transitions")
        reward_array = to_finite_array(rewards, "rewards")
        if transition_array.ndim != 3 or transition_array.shape[0] != transition_array.shape[2]:
            raise InputError(f"transitions must have shape (states, actions, states), not {transition_array.shape}")
        state_count, action_count, _ = transition_array.shape
        if reward_array.shape == transition_array.shape:
            reward_array = (transition_array * reward_array).sum(axis=2)
        elif reward_array.shape == (state_count,):
            reward_array = np.repeat(reward_array, action_count)
        elif reward_array.shape != (state_count, action_count):
            shapes = f"{(state_count,)}, {(state_count, action_count)} or {transition_array.shape}"
            raise InputError(f"rewards must have shape {shapes}, not {reward_array.shape}")
        matrix = transition_array.reshape(state_count * action_count, state_count)
        return cls(np.arange(state_count + 1) * action_count, matrix, reward_array.ravel(), **options)

    @classmethod
    def deterministic(cls, offsets: ArrayLike, successors: ArrayLike, rewards: ArrayLike, **options: Any) -> Self:
        """Return an MDP in which each state-action pair leads to one next state, `successors[pair]`.

        The pairs of state `s` are `offsets[s]:offsets[s + 1]`. `rewards` and `options` are passed to the constructor.
        """
        state_count = np.size(offsets) - 1
        columns = to_index_array(successors, "successors", state_count).ravel()
        pair_count = len(columns)
        matrix = sparse.csr_array((np.ones(pair_count), columns, np.arange(pair_count + 1)), (pair_count, state_count))
        return cls(offsets, matrix, rewards, **options)

    def replace(
        self,
        *,
        rewards: ArrayLike | None = None,
        terminal: ArrayLike | None = None,
        discount: float | None = None,
        transitions: Any = None,
    ) -> Self:
        """Return a shallow copy with the given `rewards`, `terminal`, `discount` or `transitions`.

        This is the cheap way to set another goal. `transitions` is a dense or sparse `[pair, next state]` matrix.
        """
        variant = copy.copy(self)
        if rewards is not None:
            variant.rewards = self._validate_rewards(rewards)
        if terminal is not None:
            variant.terminal, variant.is_episodic = self._validate_terminal(terminal), True
        if discount is not None:
            variant.discount = _validate_discount(discount)
        if transitions is not None:
            variant.transitions = self._validate_transitions(transitions)
            vars(variant).pop("arrivals", None)
        elif terminal is not None:
            variant.arrivals = self.arrivals
        return variant

    @cached_property
    def arrivals(self) -> sparse.csc_array:
        """The transitions in CSC format: for each state, the state-action pairs that may lead to it."""
        return self.transitions.tocsc()

    @property
    def dead_end_value(self) -> float:
        """The value of a non-terminal state without actions."""
        if self._dead_end_value is not None:
            return float(self._dead_end_value)
        if self.discount == 1:
            return -np.inf
        return float(self.rewards.min(initial=0.0)) / (1 - self.discount)

    @property
    def acting(self) -> BoolArray:
        """A mask of the decision states: those that are neither terminal nor dead ends."""
        return (np.diff(self.offsets) > 0) & ~self.terminal

    def find_pairs(self, states: ArrayLike, actions: ArrayLike) -> Indices:
        """Return the index of the state-action pair for each state index in `states` and action label in `actions`.

        Raise `InputError` if a state has no such action.
        """
        state_array = to_index_array(states, "states", self.n_states)
        action_array = to_index_array(actions, "actions", self.n_actions)
        if state_array.shape != action_array.shape:
            raise InputError(f"{state_array.size} states were given with {action_array.size} actions")
        keys = self.states * self.n_actions + self.actions
        query_keys = state_array * self.n_actions + action_array
        order = np.argsort(keys, kind="stable")
        pairs = order[np.searchsorted(keys, query_keys, sorter=order).clip(max=self.n_pairs - 1)]
        if (is_missing := keys[pairs] != query_keys).any():
            raise InputError(f"state {state_array[is_missing][0]} has no action {action_array[is_missing][0]}")
        return pairs

    def table(self, by_pair: ArrayLike, missing: float = 0.0) -> Floats:
        """Return `by_pair[..., state-action pair]`, such as Q-values, as `[..., state, action]`.

        An action that a state lacks has the value `missing`.
        """
        values = np.asarray(by_pair)
        table = np.full((*values.shape[:-1], self.n_states, self.n_actions), float(missing))
        table[..., self.states, self.actions] = values
        return table

    def describe_pair(self, pair: int | np.integer) -> str:
        """Return "state S, action A" for the state-action pair with index `pair`, for error messages."""
        return f"state {self.states[pair]}, action {self.actions[pair]}"

    def __repr__(self) -> str:
        return f"<MDP: {self.n_states} states, {self.n_pairs} pairs, discount {self.discount:g}>"

    def _validate_transitions(self, transitions: Any) -> sparse.csr_array:
        """Return a validated CSR copy of `transitions[pair, next state]`, with normalised rows and no stored zeros."""
        array = transitions
        if not sparse.issparse(array):
            array = to_finite_array(array, "transitions")
        shape = (self.n_pairs, self.n_states)
        if array.shape != shape:
            raise InputError(f"transitions must have shape (pairs, states) = {shape}, not {array.shape}")
        matrix = sparse.csr_array(array, dtype=np.float64, copy=True)
        if not (matrix.data >= 0).all():
            raise InputError(f"transitions must be probabilities, not {matrix.data.min():g}")
        matrix.sum_duplicates()
        matrix.eliminate_zeros()  # a stored zero times an infinite value would be NaN
        row_sums = matrix @ np.ones(self.n_states)
        if (invalid_pairs := np.flatnonzero(np.abs(row_sums - 1) > SUM_TOLERANCE)).size:
            pair = invalid_pairs[0]
            raise InputError(f"the transitions of {self.describe_pair(pair)} sum to {row_sums[pair]:.7g}, not 1")
        matrix.data /= np.repeat(row_sums, np.diff(matrix.indptr))
        # Use one index dtype, so that each kernel compiles once.
        matrix.indices, matrix.indptr = (matrix.indices.astype(np.intp), matrix.indptr.astype(np.intp))
        return matrix

    def _validate_rewards(self, rewards: ArrayLike) -> Floats:
        """Return `rewards` as a validated vector over state-action pairs, broadcasting a scalar."""
        reward_array = to_finite_array(rewards, "rewards")
        if reward_array.ndim == 0:
            return np.full(self.n_pairs, reward_array)
        if reward_array.shape != (self.n_pairs,):
            raise InputError(
                f"rewards must have one entry for each of the {self.n_pairs} state-action pairs, "
                f"not shape {reward_array.shape}"
            )
        return reward_array

    def _validate_terminal(self, terminal: ArrayLike) -> BoolArray:
        """Return `terminal`, a mask or a collection of state indices, as a validated mask over states."""
        array = np.array(list(terminal) if isinstance(terminal, set | frozenset) else terminal)
        if array.dtype == np.bool_:
            if array.shape != (self.n_states,):
                raise InputError(f"the terminal mask needs {self.n_states} flags, not {array.shape}")
            return array
        mask = np.zeros(self.n_states, dtype=np.bool_)
        mask[to_index_array(array, "terminal states", self.n_states)] = True
        return mask


def _validate_discount(discount: float) -> float:
    """Return `discount` as a float, or raise `InputError` unless it is in (0, 1]."""
    if not 0 < discount <= 1:
        raise InputError(f"discount must be above 0 and at most 1, not {discount}")
    return float(discount)
