"""Policies, which are vectors of probabilities over pairs, and their values and occupancies."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
lazy from scipy.sparse.csgraph import dijkstra  # a slow import that value iteration never needs

from sips_up.errors import InputError, check_count
from sips_up.mdp.bellman import check_bounded, check_rationality, value_iteration
from sips_up.mdp.linear import solve_fixed_point
from sips_up.mdp.model import MDP, SUM_TOLERANCE, BoolArray, to_finite_array, to_index_array
from sips_up.probability.weights import Floats, Indices

TIE_TOLERANCE = 1e-8  # relative tolerance within which Q-values are tied


def log_boltzmann_policy(mdp: MDP, q: ArrayLike, rationality: float = 1.0) -> Floats:
    """Return each state-action pair's log probability under the softmax of `rationality * q` within its state.

    The policy is uniform in a state whose Q-values are all -inf.
    """
    check_rationality(rationality)
    logits, _ = _compute_advantages(mdp, q)
    np.multiply(logits, rationality, out=logits, where=logits > -np.inf)
    return logits - np.log(_reduce_by_state(np.add, mdp, np.exp(logits)))


def boltzmann_policy(mdp: MDP, q: ArrayLike, rationality: float = 1.0) -> Floats:
    """Return each state-action pair's probability under the softmax of `rationality * q` within its state."""
    return np.exp(log_boltzmann_policy(mdp, q, rationality))


def greedy_policy(mdp: MDP, q: ArrayLike) -> Floats:
    """Return each state-action pair's probability under the policy that is uniform over the actions of maximal `q`.

    Q-values within the relative `TIE_TOLERANCE` of their state's maximum count as maximal.
    """
    advantages, max_q = _compute_advantages(mdp, q)
    greedy_mask = (advantages >= -TIE_TOLERANCE * np.abs(max_q)).astype(np.float64)
    return greedy_mask / _reduce_by_state(np.add, mdp, greedy_mask)


def greedy_actions(mdp: MDP, q: ArrayLike) -> Indices:
    """Return the label of each state's first action of maximal `q`, or -1 for terminal states and dead ends."""
    policy = greedy_policy(mdp, q)
    if policy.ndim != 1:
        raise InputError(f"q must have the Q-values of one time step, such as q[0], got shape {policy.shape}")
    greedy_pairs = np.flatnonzero(policy)
    states, first_indices = np.unique(mdp.states[greedy_pairs], return_index=True)
    actions = np.full(mdp.n_states, -1)
    actions[states] = mdp.actions[greedy_pairs[first_indices]]
    actions[mdp.terminal] = -1
    return actions


def policy_values(mdp: MDP, policy: ArrayLike) -> Floats:
    """Return the expected discounted return from each state under the stationary `policy[state-action pair]`.

    Without discounting, it is minus infinity where the policy may never terminate.
    """
    probabilities = validate_policy(mdp, policy)
    if probabilities.ndim != 1:
        raise InputError(f"policy must be stationary, with one probability per pair, got shape {probabilities.shape}")
    check_bounded(mdp)
    policy_matrix, is_decision_state = _build_policy_matrix(mdp, probabilities), mdp.acting
    markov_chain = MDP(
        np.concatenate([[0], np.cumsum(is_decision_state)]),
        (policy_matrix @ mdp.transitions)[is_decision_state],
        (policy_matrix @ mdp.rewards)[is_decision_state],
        discount=mdp.discount,
        terminal=mdp.terminal,
        dead_end_value=mdp.dead_end_value,
    )
    return value_iteration(markov_chain).values


def occupancy(mdp: MDP, policy: ArrayLike, start: ArrayLike, *, horizon: int | None = None) -> Floats:
    """Return the expected discounted number of times that `policy` chooses each state-action pair.

    `start` is a state or a distribution over states. A policy with one row for each time step determines the `horizon`;
    otherwise, None is an infinite horizon.
    """
    probabilities = validate_policy(mdp, policy)
    start_distribution = _build_start_distribution(mdp, start)
    if probabilities.ndim == 2 and horizon not in (None, len(probabilities)):
        raise InputError(f"the policy covers {len(probabilities)} steps, but the horizon is {horizon}")
    if horizon is not None:
        check_count("horizon", horizon, minimum=0)
        probabilities = np.broadcast_to(probabilities, (horizon, mdp.n_pairs))
    return compute_occupancy(mdp, probabilities, start_distribution)


def compute_occupancy(mdp: MDP, policy: Floats, sources: Floats) -> Floats:
    """Return the expected discounted count of each state-action pair under `policy[pair]` or `policy[step, pair]`.

    Nothing is validated. `sources` is each state's initial weight, of either sign, so this also solves the adjoint of
    the Bellman equation.
    """
    probabilities = policy * ~mdp.terminal[mdp.states]
    if probabilities.ndim == 1:
        return probabilities * _compute_state_visits(mdp, probabilities, sources)[mdp.states]
    total_occupancy, transposed_transitions = np.zeros(mdp.n_pairs), mdp.transitions.T
    for step_policy in probabilities:
        step_occupancy = step_policy * sources[mdp.states]
        total_occupancy += step_occupancy
        sources = mdp.discount * (transposed_transitions @ step_occupancy)
    return total_occupancy


def compute_goal_distances(mdp: MDP, targets: BoolArray) -> Floats:
    """Return the fewest actions that may lead from each state to one in the mask `targets`, or inf if none do."""
    return _compute_graph_distances(_build_policy_matrix(mdp, np.ones(mdp.n_pairs)).dot(mdp.transitions).T, targets)


def _build_policy_matrix(mdp: MDP, policy: Floats) -> sparse.csr_array:
    """Return `policy`, a probability for each state-action pair, as a sparse `[state, pair]` matrix."""
    csr_arrays = (policy, np.arange(mdp.n_pairs), mdp.offsets)
    return sparse.csr_array(csr_arrays, shape=(mdp.n_states, mdp.n_pairs))


def _compute_graph_distances(graph: sparse.sparray, sources: BoolArray) -> Floats:
    """Return the fewest edges of `graph` from the mask `sources` to each node, or inf if it is unreachable."""
    return dijkstra(graph, indices=np.flatnonzero(sources), unweighted=True, min_only=True)


def _compute_state_visits(mdp: MDP, policy: Floats, sources: Floats) -> Floats:
    """Return the expected discounted visits to each state under `policy[pair]`, from initial state weights `sources`.

    Raise `InputError` if `mdp` is undiscounted and the policy reaches a state from which it never terminates.
    """
    transition_matrix = _build_policy_matrix(mdp, policy) @ mdp.transitions
    transition_matrix.eliminate_zeros()
    reachable_states = np.flatnonzero(_compute_graph_distances(transition_matrix, sources != 0) < np.inf)
    if (
        mdp.discount == 1
        and (
            trapped_states := reachable_states[
                _compute_graph_distances(transition_matrix.T, ~mdp.acting)[reachable_states] == np.inf
            ]
        ).size
    ):
        raise InputError(
            f"the policy never terminates from state {trapped_states[0]}: give a discount below 1 or a horizon"
        )
    visits = np.zeros(mdp.n_states)
    visits[reachable_states] = solve_fixed_point(
        mdp.discount * transition_matrix[reachable_states][:, reachable_states].T, sources[reachable_states]
    )
    return visits


def _reduce_by_state(operation: np.ufunc, mdp: MDP, pair_values: Floats) -> Floats:
    """Return, for each state-action pair, the reduction by `operation` of `pair_values[..., pair]` over its state."""
    action_counts = np.diff(mdp.offsets)
    state_values = operation.reduceat(pair_values, mdp.offsets[:-1][action_counts > 0], axis=-1)
    return np.repeat(state_values, action_counts[action_counts > 0], axis=-1)


def _compute_advantages(mdp: MDP, q: ArrayLike) -> tuple[Floats, Floats]:
    """Return two arrays over state-action pairs: `q` minus the maximum Q-value of the pair's state, and that maximum.

    The difference is 0 where the maximum is -inf.
    """
    q_values = np.asarray(q, dtype=np.float64)
    if q_values.shape[-1:] != (mdp.n_pairs,):
        raise InputError(f"q needs a value for each of {mdp.n_pairs} pairs, not {q_values.shape}")
    if not (q_values < np.inf).all():
        raise InputError("q must be finite or -inf")
    max_q = _reduce_by_state(np.maximum, mdp, q_values)
    return np.subtract(q_values, max_q, out=np.zeros(q_values.shape), where=max_q > -np.inf), max_q


def validate_policy(mdp: MDP, policy: ArrayLike) -> Floats:
    """Return a validated copy of `policy[pair]` or `policy[step, pair]`, with zeros in terminal states.

    Raise `InputError` unless it is a distribution over the state-action pairs of each non-terminal state.
    """
    probabilities = to_finite_array(policy, "the policy")
    if probabilities.ndim not in (1, 2) or probabilities.shape[-1] != mdp.n_pairs:
        raise InputError(f"the policy needs a probability for each of {mdp.n_pairs} pairs, not {probabilities.shape}")
    is_nonterminal = ~mdp.terminal[mdp.states]
    is_invalid = is_nonterminal & (
        (probabilities < 0) | (np.abs(_reduce_by_state(np.add, mdp, probabilities) - 1) > SUM_TOLERANCE)
    )
    if is_invalid.any():
        state = mdp.states[np.nonzero(is_invalid)[-1][0]]
        raise InputError(f"the policy is not a probability distribution in state {state}")
    return probabilities * is_nonterminal


def _build_start_distribution(mdp: MDP, start: ArrayLike) -> Floats:
    """Return `start`, a state index or a distribution, as a validated distribution over states."""
    start_array = to_finite_array(start, "start")
    if start_array.ndim == 0:
        return (np.arange(mdp.n_states) == to_index_array(start_array, "start", mdp.n_states)) * 1.0
    if start_array.shape != (mdp.n_states,) or start_array.min() < 0 or abs(start_array.sum() - 1) > SUM_TOLERANCE:
        raise InputError(f"start must be a state or a distribution over {mdp.n_states} states")
    return start_array
