import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import root

from sips_up.errors import InputError
from sips_up.mdp import policy_values
from sips_up.summaries import hiv
from sips_up.summaries.worlds import pacman


def compute_derivatives(state, action=0):
    derivatives = np.empty(6)
    getattr(hiv.compute_derivatives, "py_func", hiv.compute_derivatives)(state, *hiv.EFFICACIES[action], derivatives)
    return derivatives


@pytest.mark.parametrize("published_state", [hiv.UNINFECTED_STATE, hiv.HEALTHY_STATE, hiv.UNHEALTHY_STATE])
def test_hiv_steady_states_are_the_published_ones(published_state):
    steady_state = root(compute_derivatives, published_state, tol=1e-13).x
    assert steady_state == pytest.approx(published_state, abs=1, rel=2e-5)


@pytest.mark.parametrize("action", range(4))
def test_hiv_steps_match_scipy(action):
    for initial_state in (hiv.UNHEALTHY_STATE, hiv.HEALTHY_STATE, np.array([9e5, 900, 300, 90, 2000, 40])):
        reference = solve_ivp(
            lambda _, state: compute_derivatives(state, action), (0, 5), initial_state, "LSODA", rtol=1e-9
        )
        assert hiv.apply_treatment([initial_state], [action])[0] == pytest.approx(reference.y[:, -1], rel=2e-3)


def test_hiv_input_is_checked():
    with pytest.raises(InputError, match="between 0 and"):
        hiv.apply_treatment([-hiv.HEALTHY_STATE], [0])


def test_fitted_q_iteration_restores_the_immune_response():
    treatment = hiv.Treatment(rounds=8)
    final_states = treatment.simulate_patients(5, np.random.default_rng(1))[-1]
    assert (final_states[:, 5] > 1000 * hiv.UNHEALTHY_STATE[5]).all()
    agent = hiv.hiv_agent(treatment)
    assert len(agent.states) == 100
    assert len(set(agent.actions)) > 2


def test_pacman_walks_round_the_wall_and_avoids_the_ghost():
    agent = pacman()
    mdp, (_, is_eaten, is_caught) = agent.mdp, agent.reward_features.T

    def get_action(pacman_cell, ghost_cell):
        return agent.actions[42 * (7 * pacman_cell[0] + pacman_cell[1]) + 7 * ghost_cell[0] + ghost_cell[1]]

    assert get_action((4, 3), (0, 0)) == 1  # up, into the pellet's cell
    assert get_action((3, 1), (0, 6)) == 2  # down, though the pellet lies to the right
    assert get_action((4, 2), (0, 0)) == 4
    assert get_action((4, 2), (4, 4)) != 4  # the ghost would reach the same cell
    can_escape = np.bincount(mdp.states, 1 - is_caught) > 0
    assert not (is_caught * agent.policy)[can_escape[mdp.states]].any()
    assert (policy_values(mdp.replace(rewards=is_eaten), agent.policy)[agent.states] > 0).mean() > 0.5
