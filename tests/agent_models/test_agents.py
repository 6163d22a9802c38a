"""Tests of `SoftmaxAgent` against the solvers of `sips_up.mdp`, which share no code with it."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from sips_up import mdp as solvers
from sips_up import pddl
from sips_up.agent_models import SoftmaxAgent, agents, choice, examples, fit, infer, observe, param
from sips_up.errors import InputError, LimitError
from sips_up.loading import load_task
from sips_up.mdp.from_task import from_task
from sips_up.mdp.grid import compute_grid_successors

SOLVERS = {
    "softmax": solvers.boltzmann_value_iteration,
    "soft": solvers.soft_value_iteration,
    "optimal": lambda mdp, rationality, horizon: solvers.value_iteration(mdp, horizon=horizon),
}


def assert_matches_mdp_solver(mdp, states, rationality, future, horizon):
    agent = SoftmaxAgent.from_mdp(mdp, rationality, future)
    values, q = SOLVERS[future](mdp, rationality, horizon=horizon)
    policy = solvers.boltzmann_policy(mdp, q[0], rationality)
    for state in states:
        assert agent.value(state, horizon) == approx(values[0, state], abs=1e-9)
        for pair in np.flatnonzero((mdp.states == state) & mdp.acting[state]):
            action = mdp.actions[pair]
            assert agent.act(state, horizon).prob(action) == approx(policy[pair], abs=1e-9)
            assert agent.expected_utility(state, action, horizon) == approx(q[0, pair], abs=1e-9)


@pytest.mark.parametrize("future", SOLVERS)
@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([0.9, 1]), st.sampled_from([0.3, 2, 500]))
def test_agent_matches_solver_on_random_mdps_with_dead_ends(future, seed, discount, rationality):
    rng = np.random.default_rng(seed)
    offsets = np.cumsum([0, 2, *rng.integers(0, 4, size=5)])
    rows = rng.random((offsets[-1], 6)) * (rng.random((offsets[-1], 6)) < 0.2)
    rows[range(len(rows)), rng.integers(6, size=len(rows))] += 1
    rows /= rows.sum(axis=1, keepdims=True)
    mdp = solvers.MDP(offsets, rows, rng.normal(size=len(rows)), discount=discount, terminal=[5])
    assert_matches_mdp_solver(mdp, range(6), rationality, future, horizon=4)


def test_recursive_and_iterative_agents_match_solver_on_slippery_grid():
    successors = np.eye(9)[compute_grid_successors(np.zeros((3, 3), bool))[:, [1, 4, 2, 3]]]
    transitions = 0.8 * successors + 0.1 * (np.roll(successors, 1, axis=1) + np.roll(successors, -1, axis=1))
    mdp = solvers.MDP.from_arrays(transitions, [-0.1] * 8 + [1])
    q = solvers.boltzmann_value_iteration(mdp, 2, horizon=6).q[0]
    policy, grid = mdp.table(solvers.boltzmann_policy(mdp, q, 2)), examples.SlipperyGrid(3)
    for act in (examples.recursive_agent(grid, 2), grid.create_agent(2).act):
        assert [[act(s, 6).prob(a) for a in range(4)] for s in range(9)] == approx(policy)


def test_agent_matches_solver_on_a_pddl_task():
    task = load_task(*pddl.problem_files("doors-keys-gems", "two-doors"))
    mdp = from_task(task, goal=0).mdp
    optimal_length = round(-solvers.value_iteration(mdp).values[0])
    assert_matches_mdp_solver(mdp, [0], 3, "softmax", optimal_length + 3)
    rational_agent = SoftmaxAgent.from_mdp(mdp, rationality=50)
    (episode,) = infer(lambda: rational_agent.simulate(0, optimal_length + 3), "rejection", samples=1).draws
    assert len(episode) == optimal_length
    assert mdp.terminal[mdp.transitions[[int(mdp.find_pairs(*episode[-1]))]].indices].all()


def create_line_agent(bonus, **options):
    """Return an agent on a line of three cells, with utility `bonus` in the last. Its states are unhashable."""
    return SoftmaxAgent(
        lambda state: [-1, 1],
        lambda state, step: {"at": min(max(state["at"] + step, 0), 2)},
        lambda state, step: bonus * (state["at"] == 2),
        **options,
    )


def test_a_long_horizon_does_not_overflow_the_stack():
    assert create_line_agent(1.0, future="optimal").value({"at": 0}, 2000) == 1998


def test_a_utility_is_recovered_from_choices():
    # With two steps left, the log odds of stepping up from the middle are the bonus itself.
    def observe_choices(bonus):
        for step in (1, 1, 1, -1):
            observe(create_line_agent(bonus).act({"at": 1}, 2), step)
        return bonus

    assert fit(lambda: observe_choices(param("bonus", 0.0))).params["bonus"] == approx(math.log(3))
    posterior = infer(lambda: observe_choices(choice([0.0, math.log(3)])))
    assert posterior.prob(0.0) == approx(16 / (16 + 27))


def test_invalid_arguments_raise_descriptive_errors(monkeypatch):
    with pytest.raises(InputError, match="horizon"):
        create_line_agent(1.0).act({"at": 0}, 0)
    with pytest.raises(InputError, match="no action 5"):
        create_line_agent(1.0).expected_utility({"at": 0}, 5, 1)
    with pytest.raises(InputError, match="utility of -1"):
        create_line_agent(math.nan).act({"at": 0}, 1)
    with pytest.raises(InputError, match="unknown future"):
        create_line_agent(1.0, future="greedy")
    monkeypatch.setattr(agents, "MAX_STATE_STEP_PAIRS", 10)
    with pytest.raises(LimitError, match="shorten the horizon"):
        create_line_agent(1.0).act({"at": 0}, 10)
