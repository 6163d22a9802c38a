import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from sips_up.dynamics import LogPosterior, TransitionFamily, count_dynamics, fit_dynamics
from sips_up.errors import InputError
from sips_up.mdp import MDP, greedy_actions, value_iteration
from sips_up.mdp.from_task import from_task
from tests.mdp.worlds import load_gems_task


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([0.9, 1.0]))
def test_gradient_matches_finite_differences(seed, is_soft, discount):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.ones(5), (5, 2))
    mdp = MDP.from_arrays(transitions, rng.uniform(-3, -1, (5, 2)), discount=discount, terminal=[0])
    successors = rng.integers(5, size=(10, 3)) * [0, 1, 1]  # outcomes may coincide
    groups = np.append(rng.integers(-1, 3, 9), 0)
    family = TransitionFamily(mdp, successors, groups, prior=[1, 2, 3.5])
    pairs = rng.integers(2, 10, 12)
    steps = np.column_stack([pairs // 2, pairs % 2, successors[pairs, rng.integers(3, size=12)]])
    posterior = LogPosterior(family, steps, 2.0, is_soft)
    point = rng.normal(size=family.support.sum())
    differences = [(posterior(point + d)[0] - posterior(point - d)[0]) / 2e-6 for d in 1e-6 * np.eye(len(point))]
    assert posterior(point)[1] == pytest.approx(differences, abs=1e-4)


def create_crossing_family(prior=2.0):
    """Return a family in which, from state 0, action 0 costs 1 and may fail, and action 1 costs 3 and succeeds."""
    mdp = MDP.deterministic([0, 2, 2], [1, 1], [-1, -3], terminal=[1])
    return TransitionFamily.from_failures(mdp, [0, -1], prior)


def test_counting_is_the_dirichlet_mode():
    mdp = MDP.from_arrays([[[0.2, 0.3, 0.5]], [[0, 0.5, 0.5]], [[0, 0, 1]]], [0, 0, 0])
    steps = [(0, 0, 0)] * 5 + [(0, 0, 2)] * 2
    fit = count_dynamics(TransitionFamily.from_support(mdp), steps)
    expected = [[0.6, 0.1, 0.3], [0, 0.5, 0.5], [0, 0, 1]]
    assert fit.mdp.transitions.toarray() == pytest.approx(np.array(expected), abs=1e-4)


def test_an_avoided_action_gets_a_low_success_probability():
    steps = [(0, 1, 1)] * 5

    def compute_loss(p):
        value = max(-1 / p, -3)
        return -np.log(p * (1 - p)) - 5 * log_softmax([2 * (-1 + (1 - p) * value), 2 * -3])[1]

    expected_prob = minimize_scalar(compute_loss, bounds=(0.001, 0.999)).x
    assert expected_prob < 0.2
    assert fit_dynamics(create_crossing_family(), steps, 2.0).table[0, 0] == pytest.approx(expected_prob, abs=1e-3)
    assert count_dynamics(create_crossing_family(), steps).table[0, 0] == pytest.approx(0.5)


def test_a_uniform_prior_allows_probabilities_near_one():
    fit = fit_dynamics(create_crossing_family(prior=1), [(0, 0, 0)] * 3)
    assert 0 < fit.table[0, 0] < 1
    assert count_dynamics(create_crossing_family(prior=1), [(0, 0, 1)]).table[0, 0] > 0.999


def test_success_probabilities_are_recovered_in_a_pddl_task_with_dead_ends():
    task_mdp = from_task(load_gems_task(), goal=2)
    family = TransitionFamily.from_failures(task_mdp.mdp, task_mdp.schemas)
    success_probs = np.array([0.9, 0.9, 0.3])
    true_mdp = family.model(np.column_stack([success_probs, 1 - success_probs]))
    values, q = value_iteration(true_mdp)
    assert np.isinf(values).any()
    best_actions, rng, steps, state = greedy_actions(true_mdp, q), np.random.default_rng(0), [], 0
    while len(steps) < 800:
        pair = int(true_mdp.find_pairs(state, best_actions[state]))
        successor = family.successors[pair, int(rng.random() > success_probs[task_mdp.schemas[pair]])]
        steps.append((state, best_actions[state], successor))
        state = 0 if true_mdp.terminal[successor] else successor
    assert fit_dynamics(family, steps, 10.0).table[:, 0] == pytest.approx(success_probs, abs=0.1)


CROSSING_MDP = create_crossing_family().mdp
DEAD_END_MDP = MDP.deterministic([0, 2, 2, 2], [1, 2], -1, terminal=[1])


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: fit_dynamics(create_crossing_family(), [(0, 0, 1), (0, 1, 0)]), "step 1: .* cannot lead"),
        (lambda: fit_dynamics(create_crossing_family(), [(0, 1)]), "rows of"),
        (lambda: fit_dynamics(create_crossing_family(), [(0, 0, 2)]), "next states"),
        (lambda: fit_dynamics(create_crossing_family(), [], -1), "rationality"),
        (lambda: fit_dynamics(TransitionFamily.from_failures(DEAD_END_MDP), [(0, 1, 2)]), "may never terminate"),
        (lambda: create_crossing_family(prior=0.5), "at least 1"),
        (lambda: create_crossing_family(prior=[1, 2, 3]), "does not fit"),
        (lambda: create_crossing_family().model([[0.5, 0.6]]), "sum to 1.1"),
        (lambda: TransitionFamily(CROSSING_MDP, [[1, 0], [1, -1]], [0, 0]), "action 1 lacks an outcome"),
        (lambda: TransitionFamily(CROSSING_MDP, [[1, 0]]), "shape"),
    ],
)
def test_invalid_input_raises_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
