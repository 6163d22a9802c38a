"""Value iteration with three backups: the maximum, the soft maximum and the Boltzmann mean.

Without a horizon, states are updated in place, nearest to a terminal state first, from a lower
bound. A shortest-path problem then converges in a few sweeps, however long its paths are.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sips_up.compilation.decorators import compile_kernel
from sips_up.errors import InputError, check_count
from sips_up.mdp.linear import solve_fixed_point
from sips_up.mdp.model import MDP, BoolArray
from sips_up.probability.weights import Floats, Indices

# _SELF_LOOP_BACKUP is the maximum for an infinite horizon, with each action's self-loop solved in closed form.
_MAX_BACKUP, _SELF_LOOP_BACKUP, _SOFT_BACKUP, _BOLTZMANN_BACKUP = range(4)
_SWEEPS_PER_ROUND = 500  # undiscounted sweeps between linear solves, which are expensive


class Solution(NamedTuple):
    """The result of value iteration: `values[state]` and `q[pair]`, or `values[t, state]` and `q[t, pair]`.

    With a horizon, t is the number of steps already taken, so `values[horizon]` is zero.
    """

    values: Floats
    q: Floats


def value_iteration(mdp: MDP, *, horizon: int | None = None, tolerance: float = 1e-12) -> Solution:
    """Return the optimal `values[state]` and Q-values `q[state-action pair]` of `mdp`, to the relative `tolerance`.

    With a `horizon` in steps, both have a leading time axis. With neither discount nor horizon the agent must reach a
    terminal state: a state from which it cannot do so with probability 1 has the value minus infinity.
    """
    return _solve_mdp(mdp, _SELF_LOOP_BACKUP if horizon is None else _MAX_BACKUP, 1.0, horizon, tolerance)


def soft_value_iteration(
    mdp: MDP, rationality: float = 1.0, *, horizon: int | None = None, tolerance: float = 1e-12
) -> Solution:
    """Return the maximum-causal-entropy values and Q-values of `mdp`: V = log Σ exp(βQ) / β, for β = `rationality`.

    With a `horizon` in steps, both have a leading time axis. With None, they converge to the relative `tolerance`.
    """
    if not 0 < rationality < np.inf:
        raise InputError(f"rationality must be positive and finite, not {rationality}")
    return _solve_mdp(mdp, _SOFT_BACKUP, rationality, horizon, tolerance)


def boltzmann_value_iteration(mdp: MDP, rationality: float = 1.0, *, horizon: int) -> Solution:
    """Return the values and Q-values of an agent that chooses by the softmax of `rationality` × Q at every step.

    This backup is not a contraction and may have several fixed points, so it needs a `horizon`.
    """
    check_rationality(rationality)
    return _solve_finite_horizon(mdp, _BOLTZMANN_BACKUP, float(rationality), horizon)


def check_rationality(rationality: float) -> None:
    """Raise `InputError` unless `rationality` is finite and non-negative."""
    if not 0 <= rationality < np.inf:
        raise InputError(f"rationality must be finite and not negative, not {rationality}")


def check_bounded(mdp: MDP) -> None:
    """Raise `InputError` if `mdp` is neither discounted nor episodic, so that its returns may be unbounded."""
    if mdp.discount == 1 and not mdp.is_episodic:
        raise InputError("with no horizon, an MDP needs a discount below 1 or terminal states")


def _solve_mdp(mdp: MDP, backup: int, beta: float, horizon: int | None, tolerance: float) -> Solution:
    """Return the values and Q-values of `mdp` over `horizon` steps or, if None, to the relative `tolerance`.

    `backup` is one of the `_*_BACKUP` constants, and `beta` is its inverse temperature.
    """
    if horizon is not None:
        return _solve_finite_horizon(mdp, backup, float(beta), horizon)
    check_bounded(mdp)
    if not tolerance > 0:
        raise InputError(f"tolerance must be positive, not {tolerance}")
    values = np.where(mdp.terminal, 0.0, mdp.dead_end_value)
    is_decision_state = mdp.acting
    if mdp.discount < 1:
        order = np.flatnonzero(is_decision_state)
        if mdp.terminal.any():
            nearest_states, _ = _find_exit_pairs(mdp, mdp.terminal, np.ones(mdp.n_pairs, dtype=np.bool_))
            order = np.concatenate([nearest_states, np.setdiff1d(order, nearest_states, assume_unique=True)])
        values[order] = mdp.rewards.min(initial=0.0) / (1 - mdp.discount)
    else:
        order, exit_pairs = _find_proper_policy(mdp, ~is_decision_state & (values > -np.inf))
        values[is_decision_state] = -np.inf
        values[order] = 0.0
        # Start from the values of a proper policy, so that a zero-cost cycle is not mistaken for termination.
        _iterate_to_convergence(mdp, order, exit_pairs, exit_pairs + 1, _SELF_LOOP_BACKUP, 1.0, values, tolerance)
    _iterate_to_convergence(mdp, order, mdp.offsets[:-1], mdp.offsets[1:], backup, float(beta), values, tolerance)
    return Solution(values, mdp.rewards + mdp.discount * (mdp.transitions @ values))


def _solve_finite_horizon(mdp: MDP, backup: int, beta: float, horizon: int) -> Solution:
    """Return `values[t, state]` and `q[t, pair]` of `mdp` by `horizon` steps of backward induction.

    `backup` is one of the `_*_BACKUP` constants, and `beta` is its inverse temperature.
    """
    check_count("horizon", horizon, minimum=0)
    values, q = np.zeros((horizon + 1, mdp.n_states)), np.zeros((horizon, mdp.n_pairs))
    values[:horizon] = np.where(mdp.terminal, 0.0, mdp.dead_end_value)
    transitions, order = mdp.transitions, np.flatnonzero(mdp.acting)
    model = (transitions.indptr, transitions.indices, transitions.data, mdp.rewards, mdp.discount)
    pair_starts, pair_ends = mdp.offsets[:-1], mdp.offsets[1:]
    for t in reversed(range(horizon)):
        _run_sweeps(*model, order, pair_starts, pair_ends, backup, beta, values[t + 1], values[t], q[t], 1, 0.0, 0.0)
    if (terminal_pairs := np.flatnonzero(mdp.terminal[mdp.states])).size:
        q[:, terminal_pairs] = (
            mdp.rewards[terminal_pairs] + mdp.discount * (transitions[terminal_pairs] @ values[1:].T).T
        )
    return Solution(values, q)


def _iterate_to_convergence(
    mdp: MDP,
    order: Indices,
    pair_starts: Indices,
    pair_ends: Indices,
    backup: int,
    beta: float,
    values: Floats,
    tolerance: float,
) -> None:
    """Update `values` in place by Bellman backups of the states in `order`, to the relative `tolerance`.

    `backup` is one of the `_*_BACKUP` constants, and `beta` is its inverse temperature. State s chooses among the
    state-action pairs `pair_starts[s]:pair_ends[s]`. Raise `InputError` if undiscounted values do not converge.
    """
    transitions, q = mdp.transitions, np.full(mdp.n_pairs, -np.inf)
    model = (transitions.indptr, transitions.indices, transitions.data, mdp.rewards, mdp.discount)
    # The tolerance is relative, so that a distant goal's tiny value still determines the policy. A value that
    # approaches 0 never converges in relative terms, so the minimum cost is added to its magnitude.
    min_cost = np.abs(mdp.rewards[mdp.rewards < 0]).min() if (mdp.rewards < 0).any() else 0.0
    # A kernel cannot be interrupted, so keep each call short enough for Ctrl-C.
    batch_size = int(np.clip(5_000_000 // (transitions.nnz + 1), 1, _SWEEPS_PER_ROUND))

    def run_batch() -> bool:
        """Run up to `batch_size` sweeps, and return whether the values have converged."""
        return _run_sweeps(
            *model, order, pair_starts, pair_ends, backup, beta, values, values, q, batch_size, tolerance, min_cost
        )

    if mdp.discount < 1:
        for _ in range(0, int(-745 / np.log(mdp.discount)) + 2, batch_size):  # until γⁿ underflows
            if run_batch():
                break
        return
    round_count = int(np.clip(500_000 // (transitions.nnz + 1), 2, 200)) if backup == _SOFT_BACKUP else 200
    for _ in range(round_count):
        for _ in range(0, _SWEEPS_PER_ROUND, batch_size):
            if run_batch():
                return
        if backup == _SELF_LOOP_BACKUP and not _run_policy_iteration_step(mdp, order, q, values):
            break
    raise InputError(
        "the values do not converge, as when a loop has positive reward or entropy: "
        "give a discount below 1 or a horizon"
    )


def _run_policy_iteration_step(mdp: MDP, order: Indices, q: Floats, values: Floats) -> bool:
    """Set `values[order]` to the exact undiscounted values of the greedy policy of `q`, if that policy terminates.

    `order` has the indices of the states to solve for. This accelerates convergence when episodes are very long. Return
    False only if the policy does not terminate and some reward is positive, which indicates a cycle with positive
    reward.
    """
    state_values = values[mdp.states]
    is_greedy = (q > -np.inf) & (q >= state_values - 1e-12 * np.abs(state_values))
    is_absorbing = ~mdp.acting & (values > -np.inf)
    if len(_find_exit_pairs(mdp, is_absorbing, is_greedy)[0]) < len(order):
        return bool(mdp.rewards.max() <= 0)
    pairs = np.flatnonzero(is_greedy)
    states = mdp.states[pairs]
    policy_entries = (1 / np.bincount(states)[states], (states, pairs))
    policy_matrix = sparse.csr_array(policy_entries, shape=(mdp.n_states, mdp.n_pairs))[order]
    expected_rewards = policy_matrix @ (mdp.rewards + mdp.transitions @ np.where(is_absorbing, values, 0.0))
    values[order] = solve_fixed_point((policy_matrix @ mdp.transitions)[:, order], expected_rewards)
    return True


def _find_proper_policy(mdp: MDP, is_absorbing: BoolArray) -> tuple[Indices, Indices]:
    """Return the states outside the mask `is_absorbing` that can reach it with probability 1, and a policy that does.

    The states are sorted nearest first. The policy is a state-action pair's index for each state of `mdp`, and is
    meaningful only for the states returned.
    """
    is_safe = np.ones(mdp.n_pairs, dtype=np.bool_)
    while True:
        order, exit_pairs = _find_exit_pairs(mdp, is_absorbing, is_safe)
        dead_end_mask = (~is_absorbing).astype(np.float64)
        dead_end_mask[order] = 0.0
        is_safe = mdp.transitions @ dead_end_mask == 0
        if is_safe[exit_pairs[order]].all():
            return order, exit_pairs


def _find_exit_pairs(mdp: MDP, is_absorbing: BoolArray, is_allowed: BoolArray) -> tuple[Indices, Indices]:
    """Return the states outside the mask `is_absorbing` that may reach it, nearest first, and a first step for each.

    Paths use only the state-action pairs in the mask `is_allowed`. The second array has, at each such state's index,
    the first pair of a shortest path.
    """
    queue, exit_pairs = np.empty(mdp.n_states, dtype=np.intp), np.zeros(mdp.n_states, dtype=np.intp)
    sources = np.flatnonzero(is_absorbing)
    queue[: len(sources)] = sources
    offsets, pairs = (np.asarray(array, np.intp) for array in (mdp.arrivals.indptr, mdp.arrivals.indices))
    queue_size = _search_backward(
        offsets, pairs, mdp.states, is_allowed, is_absorbing.copy(), queue, len(sources), exit_pairs
    )
    return queue[len(sources) : queue_size], exit_pairs


@compile_kernel
def _search_backward(
    offsets: Indices,
    pairs: Indices,
    states: Indices,
    is_allowed: BoolArray,
    is_visited: BoolArray,
    queue: Indices,
    queue_size: int,
    exit_pairs: Indices,
) -> int:
    """Extend `queue[:queue_size]`, of state indices, by backward breadth-first search, and return its new size.

    The state-action pairs `pairs[offsets[s]:offsets[s + 1]]` may lead to state s, and `states` has each pair's state.
    Only pairs in the mask `is_allowed` are followed. For each state that is reached, set `is_visited` and write the
    pair that reached it to `exit_pairs`.
    """
    head = 0
    while head < queue_size:
        for entry in range(offsets[queue[head]], offsets[queue[head] + 1]):
            pair = pairs[entry]
            state = states[pair]
            if is_allowed[pair] and not is_visited[state]:
                is_visited[state], exit_pairs[state], queue[queue_size] = True, pair, state
                queue_size += 1
        head += 1
    return queue_size


@compile_kernel
def _run_sweeps(
    offsets: Indices,
    successors: Indices,
    probabilities: Floats,
    rewards: Floats,
    discount: float,
    order: Indices,
    pair_starts: Indices,
    pair_ends: Indices,
    backup: int,
    beta: float,
    source_values: Floats,
    target_values: Floats,
    q: Floats,
    max_sweeps: int,
    tolerance: float,
    min_cost: float,
) -> bool:
    """Run up to `max_sweeps` sweeps of Bellman backups over the states in `order`, and return whether they converged.

    `backup` is one of the `_*_BACKUP` constants, and `beta` is its inverse temperature. State s chooses among the
    state-action pairs `pair_starts[s]:pair_ends[s]`, which are rows of the CSR transition matrix `offsets`,
    `successors` and `probabilities`. A sweep reads `source_values` and writes `q` and `target_values`, which may be the
    same array as `source_values`. It has converged if each value changes by less than `tolerance * (abs(value) +
    min_cost)`.
    """
    for _ in range(max_sweeps):
        has_converged = True
        for state in order:
            value = -np.inf
            for pair in range(pair_starts[state], pair_ends[state]):
                future_value = self_loop_weight = 0.0
                for entry in range(offsets[pair], offsets[pair + 1]):
                    discounted_probability = discount * probabilities[entry]
                    if successors[entry] == state and backup == _SELF_LOOP_BACKUP and discounted_probability < 1:
                        self_loop_weight = discounted_probability
                    else:
                        future_value += discounted_probability * source_values[successors[entry]]
                q[pair] = (rewards[pair] + future_value) / (1 - self_loop_weight)
                value = max(value, q[pair])
            if backup >= _SOFT_BACKUP and value > -np.inf:
                total_weight = weighted_sum = 0.0
                for pair in range(pair_starts[state], pair_ends[state]):
                    if q[pair] > -np.inf:
                        weight = np.exp(beta * (q[pair] - value))
                        total_weight += weight
                        weighted_sum += weight * q[pair]
                value = value + np.log(total_weight) / beta if backup == _SOFT_BACKUP else weighted_sum / total_weight
            max_change = tolerance * (abs(value) + min_cost)
            if value != target_values[state] and not abs(value - target_values[state]) < max_change:
                has_converged = False
            target_values[state] = value
        if has_converged:
            return True
    return False
