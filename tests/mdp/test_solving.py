from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from sips_up.errors import InputError
from sips_up.mdp import (
    MDP,
    boltzmann_policy,
    boltzmann_value_iteration,
    greedy_actions,
    greedy_policy,
    occupancy,
    policy_values,
    soft_value_iteration,
    value_iteration,
)

seeds = st.integers(0, 10**6)


def sample_mdp_arrays(seed, state_count=4, action_count=2):
    rng = np.random.default_rng(seed)
    transitions = rng.random((state_count, action_count, state_count)) * (
        rng.random((state_count, action_count, state_count)) < 0.3
    )
    transitions[transitions.sum(axis=2) == 0, rng.integers(state_count)] = 1
    return transitions / transitions.sum(axis=2, keepdims=True), rng.normal(size=(state_count, action_count))


@given(seeds)
def test_optimal_values_are_the_best_over_all_policies(seed):
    transitions, rewards = sample_mdp_arrays(seed)
    states = np.arange(4)
    best_values = np.max(
        [
            np.linalg.solve(np.eye(4) - 0.9 * transitions[states, actions], rewards[states, actions])
            for actions in product(range(2), repeat=4)
        ],
        axis=0,
    )
    mdp = MDP.from_arrays(transitions, rewards, discount=0.9)
    solution = value_iteration(mdp)
    assert solution.values == pytest.approx(best_values, abs=1e-7)
    assert policy_values(mdp, greedy_policy(mdp, solution.q)) == pytest.approx(best_values, abs=1e-7)


@given(seeds)
def test_undiscounted_values_are_the_best_over_terminating_policies(seed):
    transitions, rewards = sample_mdp_arrays(seed, state_count=5)
    rewards = np.minimum(rewards, 0)  # so some cycles have zero cost
    states, best_values = np.arange(1, 5), np.full(4, -np.inf)
    for actions in product(range(2), repeat=4):
        step_matrix = transitions[states, actions][:, 1:]
        is_terminating = np.linalg.matrix_power(step_matrix, 2**30).sum(axis=1) < 1e-9
        system_matrix = np.eye(is_terminating.sum()) - step_matrix[is_terminating][:, is_terminating]
        best_values[is_terminating] = np.maximum(
            best_values[is_terminating], np.linalg.solve(system_matrix, rewards[states, actions][is_terminating])
        )
    values = value_iteration(MDP.from_arrays(transitions, rewards, terminal=[0])).values
    assert values[1:] == pytest.approx(best_values, rel=1e-5, abs=1e-6)


@given(seeds)
def test_finite_horizons_match_dense_recursions(seed):
    transitions, rewards = sample_mdp_arrays(seed)
    mdp = MDP.from_arrays(transitions, rewards, discount=0.8, terminal=[3])
    for solution, backup in [
        (value_iteration(mdp, horizon=3), lambda q: q.max(axis=1)),
        (soft_value_iteration(mdp, 2, horizon=3), lambda q: logsumexp(2 * q, axis=1) / 2),
        (boltzmann_value_iteration(mdp, 2, horizon=3), lambda q: (softmax(2 * q, 1) * q).sum(1)),
    ]:
        values = np.zeros(4)
        for t in (2, 1, 0):
            q = rewards + 0.8 * transitions @ values
            values = backup(q) * [1, 1, 1, 0]
            assert mdp.table(solution.q[t]) == pytest.approx(q)
            assert solution.values[t] == pytest.approx(values)


@pytest.mark.parametrize("horizon", [None, 4])
def test_occupancy_is_the_gradient_of_the_soft_value(horizon):
    mdp = MDP.from_arrays(*sample_mdp_arrays(3), discount=0.9, terminal=[3])

    def compute_value(rewards):
        variant = mdp.replace(rewards=rewards)
        return soft_value_iteration(variant, horizon=horizon, tolerance=1e-14).values.flat[0]

    differences = [(compute_value(mdp.rewards + d) - compute_value(mdp.rewards - d)) / 2e-5 for d in 1e-5 * np.eye(8)]
    policy = boltzmann_policy(mdp, soft_value_iteration(mdp, horizon=horizon).q)
    assert occupancy(mdp, policy, 0) == pytest.approx(differences, abs=1e-6)


def create_branching_mdp():
    """Return an MDP whose state 0 leads to the goal 1 (directly or by 4), the dead end 2 and the self-loop 3."""
    return MDP.deterministic([0, 4, 4, 4, 5, 6], [1, 2, 3, 4, 3, 1], [-5, -1, -1, -1, -1, -1], terminal=[1])


def test_dead_ends_and_infinite_loops_are_never_chosen():
    mdp = create_branching_mdp()
    values, q = value_iteration(mdp)
    assert values.tolist() == [-2, 0, -np.inf, -np.inf, -1]
    assert greedy_actions(mdp, q).tolist() == [3, -1, -1, 0, 0]
    assert boltzmann_policy(mdp, q, 0).tolist() == [0.5, 0, 0, 0.5, 1, 1]
    assert occupancy(mdp, greedy_policy(mdp, q), 0).tolist() == [0, 0, 0, 1, 0, 1]
    assert soft_value_iteration(mdp).values[0] == pytest.approx(np.logaddexp(-5, -2))


def test_replace_does_not_modify_the_original():
    mdp = create_branching_mdp()
    assert value_iteration(mdp.replace(terminal=[3])).values[0] == -1
    assert value_iteration(mdp.replace(discount=0.5)).values == pytest.approx([-1.5, 0, -10, -2, -1])
    assert value_iteration(mdp).values[0] == -2


def test_a_distant_discounted_reward_determines_the_greedy_policy():
    state_count = 2000
    successors = np.column_stack([np.arange(state_count) - 1, np.arange(state_count) + 1]).clip(0, state_count - 1)
    mdp = MDP.deterministic(
        2 * np.arange(state_count + 1),
        successors,
        successors.ravel() == state_count - 1,
        discount=0.9,
        terminal=[state_count - 1],
    )
    assert (greedy_actions(mdp, value_iteration(mdp).q)[:-1] == 1).all()


def test_a_rare_terminal_transition_is_valued_exactly():
    transitions = [[[0, 1 - 1e-7, 1e-7]], [[1, 0, 0]], [[0, 0, 1]]]
    values = value_iteration(MDP.from_arrays(transitions, [-1, -1, 0], terminal=[2])).values
    assert values == pytest.approx([1 - 2e7, -2e7, 0])


def test_occupancy_on_a_large_well_connected_graph():
    state_count = 4000
    successors = np.random.default_rng(0).integers(state_count, size=4 * state_count)
    mdp = MDP.deterministic(4 * np.arange(state_count + 1), successors, 0, discount=0.8)
    policy = np.full(4 * state_count, 0.25)
    assert np.allclose(occupancy(mdp, policy, 0), occupancy(mdp, policy, 0, horizon=150), atol=1e-9)


SELF_LOOPS = np.eye(2)[:, None, :]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: MDP.from_arrays(SELF_LOOPS * [1, 0.9], [0, 0]), "state 1, action 0 sum to 0.9,"),
        (lambda: MDP.from_arrays([[[2, -1]], [[0, 1]]], [0, 0]), "probabilities, not -1"),
        (lambda: MDP.from_arrays(np.eye(2), [0, 0]), r"\(states, actions, states\)"),
        (lambda: MDP.from_arrays([[[1]], [[0, 1]]], [0, 0]), "rectangular"),
        (lambda: MDP.from_arrays(SELF_LOOPS, [0, 0, 0]), "rewards must have shape"),
        (lambda: MDP.from_arrays(SELF_LOOPS, [0, np.nan]), "rewards must be finite"),
        (lambda: MDP.from_arrays(SELF_LOOPS, [0, 0], discount=1.1), "discount"),
        (lambda: MDP.from_arrays(SELF_LOOPS, [0, 0], terminal=[2]), "from 0 to 1, not 2"),
        (lambda: MDP.deterministic([0, 2, 1], [0], 0), "offsets must be non-decreasing"),
        (lambda: value_iteration(MDP.from_arrays(SELF_LOOPS, [0, 1])), "needs a discount below 1"),
        (lambda: soft_value_iteration(MDP.deterministic([0, 3, 3], [0, 0, 1], 0, terminal=[1])), "entropy"),
        (lambda: create_branching_mdp().find_pairs([4], [1]), "state 4 has no action 1"),
        (lambda: value_iteration(create_branching_mdp(), horizon=2.5), "horizon"),
        (lambda: value_iteration(MDP.deterministic([0, 2, 2], [0, 1], 1, terminal=[1])), "loop"),
        (lambda: occupancy(create_branching_mdp(), [0, 0, 1, 0, 1, 1], 0), "never terminates from state 0"),
        (lambda: policy_values(create_branching_mdp(), np.ones(6)), "distribution in state 0"),
    ],
)
def test_invalid_models_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
