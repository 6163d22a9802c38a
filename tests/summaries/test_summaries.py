import json

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from sklearn.metrics.pairwise import rbf_kernel

from sips_up.errors import InputError
from sips_up.experiments.auxiliary import summaries as experiment
from sips_up.mdp import MDP, boltzmann_policy, greedy_policy, value_iteration
from sips_up.mdp.from_task import from_task
from sips_up.summaries import (
    Agent,
    MaxEntIRL,
    RandomField,
    accuracy,
    active_learning,
    machine_teaching,
    random_summary,
    robust_summary,
)
from sips_up.summaries.teaching import compute_reward_constraints, find_irredundant_constraints
from sips_up.summaries.worlds import gridworld
from tests.mdp.worlds import load_gems_task

seeds = st.integers(0, 10**6)
few_examples = settings(max_examples=8)


def create_random_agent(seed, state_count=12):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(3 * state_count, 3))
    transitions = rng.dirichlet(np.full(state_count, 0.1), (state_count, 3))
    rewards = (features @ [1, -2, 0.5]).reshape(state_count, 3)
    mdp = MDP.from_arrays(transitions, rewards, discount=0.9, terminal=[0])
    policy = greedy_policy(mdp, value_iteration(mdp).q)
    return Agent(mdp, policy, features, rng.normal(size=(state_count, 2)))


@few_examples
@given(seeds)
def test_the_field_is_the_harmonic_solution(seed):
    agent = create_random_agent(seed)
    summary = random_summary(agent, 5, seed=seed)
    unlabelled = agent.find_held_out_states(summary)
    weights = rbf_kernel(agent.state_features, gamma=1 / (2 * 1.5**2))
    laplacian = np.diag(weights[:, agent.states].sum(axis=1)) - weights
    boundary_term = weights[np.ix_(unlabelled, summary.states)] @ np.eye(3)[summary.actions]
    expected = np.linalg.solve(laplacian[np.ix_(unlabelled, unlabelled)], boundary_term).argmax(axis=1)
    predicted_policy = agent.mdp.table(RandomField(agent, 1.5)(summary))
    assert predicted_policy[unlabelled].argmax(axis=1).tolist() == expected.tolist()


@few_examples
@given(seeds, st.booleans())
@example(20, True)  # these three seeds label one node with two actions, so that scores tie exactly
@example(32, True)
@example(57, True)
def test_each_query_is_the_best_by_refitting(seed, has_duplicate_features):
    agent = create_random_agent(seed)
    if has_duplicate_features:
        agent = Agent(agent.mdp, agent.policy, agent.reward_features, agent.state_features.round())
    field = RandomField(agent)
    queried_states = active_learning(field, 5, seed=seed).states.tolist()
    for step, state in enumerate(queried_states):
        scores = {
            candidate: accuracy(agent, agent.summary([*queried_states[:step], candidate]), field)
            for candidate in set(agent.states) - set(queried_states[:step])
        }
        assert scores[state] == pytest.approx(max(scores.values()))


@pytest.mark.parametrize("seed", range(5))
def test_identical_features_with_different_actions_give_equal_probabilities(seed):
    agent = create_random_agent(seed)
    first_state = agent.states[0]
    second_state = agent.states[agent.actions[agent.states] != agent.actions[first_state]][0]
    state_features = agent.state_features.copy()
    state_features[second_state] = state_features[first_state]
    agent = Agent(agent.mdp, agent.policy, agent.reward_features, state_features)
    summary = agent.summary([first_state, second_state])
    predicted_policy = agent.mdp.table(RandomField(agent)(summary))
    assert (predicted_policy[np.ix_(agent.states, summary.actions)] == 0.5).all()


@few_examples
@given(seeds)
def test_irl_gradient_matches_finite_differences(seed):
    agent = create_random_agent(seed)
    irl, pairs = MaxEntIRL(agent), agent.find_summary_pairs(random_summary(agent, 6, seed=seed))
    point = np.random.default_rng(seed).normal(size=3)
    differences = [
        (irl.compute_loss(point + d, pairs)[0] - irl.compute_loss(point - d, pairs)[0]) / 2e-6 for d in 1e-6 * np.eye(3)
    ]
    assert irl.compute_loss(point, pairs)[1] == pytest.approx(differences, abs=1e-5)


def test_irl_recovers_the_reward_in_any_units():
    agent = create_random_agent(0, state_count=80)
    units = np.array([1, 1e3, 1e-3])
    scaled_agent = Agent(agent.mdp, agent.policy, agent.reward_features * units, agent.state_features)
    weights = MaxEntIRL(scaled_agent).weights(random_summary(scaled_agent, 60)) * units
    assert weights / -weights[1] * 2 == pytest.approx([1, -2, 0.5], abs=0.25)


def is_constraint_implied(normals, target_normal):
    return linprog(target_normal, A_ub=-normals, b_ub=np.zeros(len(normals)), bounds=(-1, 1)).fun > -1e-6


@settings(max_examples=3)
@given(seeds)
def test_teaching_shows_constraints_that_imply_all_others(seed):
    agent = create_random_agent(seed)
    normals, states, ids = compute_reward_constraints(agent)
    true_weights = [1, -2, 0.5] * np.abs(agent.reward_features).max(axis=0)
    assert (normals @ true_weights > 0).all()
    essential_indices = find_irredundant_constraints(normals, np.random.default_rng(seed))
    assert not any(
        is_constraint_implied(normals[[j for j in essential_indices if j != i]], normals[i]) for i in essential_indices
    )
    summary = machine_teaching(agent, len(essential_indices), length=1, seed=seed)
    taught_normals = normals[ids[np.isin(states, summary.states)]]
    assert all(is_constraint_implied(taught_normals, normal) for normal in normals)


@pytest.mark.parametrize("k", [1, 7, 80])
def test_summaries_show_exactly_k_true_pairs(k):
    agent = gridworld()
    for summary in (machine_teaching(agent, k, 4), active_learning(RandomField(agent), k)):
        assert len(set(summary.states)) == k
        assert (agent.policy[agent.find_summary_pairs(summary)] > 0).all()


def test_the_robust_summary_raises_the_worst_accuracy():
    agent = gridworld(seed=5)
    learners = [MaxEntIRL(agent), RandomField(agent)]
    initial_summaries = [machine_teaching(agent, 12), active_learning(learners[1], 12)]

    def compute_min_accuracy(summary):
        return min(accuracy(agent, summary, learner) for learner in learners)

    result = robust_summary(agent, 12, learners, starts=initial_summaries)
    assert len(result.states) == 12
    assert compute_min_accuracy(result) > max(map(compute_min_accuracy, initial_summaries))


def test_a_pddl_policy_is_reconstructed_from_a_few_states():
    task_mdp = from_task(load_gems_task(), discount=0.95)
    policy = greedy_policy(task_mdp.mdp, value_iteration(task_mdp.mdp).q)
    agent = Agent(task_mdp.mdp, policy, np.eye(3)[task_mdp.schemas], task_mdp.facts)
    assert accuracy(agent, machine_teaching(agent, 6), MaxEntIRL(agent)) > 0.95
    field = RandomField(agent)
    baseline_accuracy = accuracy(agent, random_summary(agent, 20), field)
    assert accuracy(agent, active_learning(field, 20), field) > baseline_accuracy + 0.1


def test_teaching_conveys_dead_end_avoidance():
    """States 0 to 2 choose between the goal 3 and the dead end 4, which the features do not distinguish."""
    mdp = MDP.deterministic([0, 2, 4, 6, 6, 6], [3, 4] * 3, -1, discount=0.9, terminal=[3])
    agent = Agent(mdp, [1, 0] * 3, np.ones(6), np.arange(5))
    assert accuracy(agent, machine_teaching(agent, 1), MaxEntIRL(agent)) == 1


def test_a_noisy_agent_is_scored_on_its_most_probable_actions():
    agent = create_random_agent(0)
    policy = boltzmann_policy(agent.mdp, value_iteration(agent.mdp).q)
    noisy_agent = Agent(agent.mdp, policy, agent.reward_features, agent.state_features)
    assert accuracy(noisy_agent, noisy_agent.summary([1]), lambda _: np.full(36, 1 / 3)) == pytest.approx(1 / 3)


GRID_AGENT = gridworld(3)
GRID_FEATURES = (GRID_AGENT.reward_features, GRID_AGENT.state_features)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Agent(GRID_AGENT.mdp.replace(discount=1), GRID_AGENT.policy, *GRID_FEATURES), "discount below 1"),
        (lambda: Agent(GRID_AGENT.mdp, GRID_AGENT.policy / 2, *GRID_FEATURES), "distribution in state 0"),
        (lambda: Agent(GRID_AGENT.mdp, GRID_AGENT.policy, np.ones(4), np.ones(9)), "33 or 9 rows"),
        (lambda: machine_teaching(GRID_AGENT, 9), "below the 9 states"),
        (lambda: machine_teaching(GRID_AGENT, 2, length=0), "length"),
        (lambda: RandomField(GRID_AGENT, 0), "length_scale"),
        (lambda: create_random_agent(0).summary([0]), "no choice in state 0"),
        (lambda: accuracy(GRID_AGENT, GRID_AGENT.summary(range(9)), MaxEntIRL(GRID_AGENT)), "none to score"),
    ],
)
def test_invalid_input_raises_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()


def test_experiment_writes_the_matrix(tmp_path):
    arguments = ["--out", tmp_path, "--restarts", "2", "--domain", "gridworld"]
    CliRunner().invoke(experiment.command, arguments, catch_exceptions=False)
    matrix = json.loads((tmp_path / "results.json").read_text())["gridworld"]
    assert matrix["irl"]["irl"] > matrix["irl"]["imitation"] < matrix["imitation"]["imitation"]
    assert min(matrix["robust"].values()) > min(matrix["random"].values())
    assert (tmp_path / "summaries.png").stat().st_size
