import shutil
from itertools import islice

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from sips_up import InputError, pddl
from sips_up.experiments.goal_spaces import fitting, run
from sips_up.experiments.goal_spaces.episodes import read_open_word_episodes, simulate_episodes
from sips_up.recognition.goal_selection.scorer import WEIGHT_MATRIX


@pytest.fixture(scope="module")
def episodes():
    return list(islice(simulate_episodes(1, 0), 3, 6))  # episodes of the satisficing planner


def test_the_gradient_is_that_of_the_loss_and_a_fit_lowers_it(episodes):
    features = fitting.extract_episode_features(episodes[0], range(len(episodes[0].actions)))
    initial_weights = WEIGHT_MATRIX / 4
    initial_loss, gradient = fitting.compute_loss(features, initial_weights)
    numerical_gradient = approx_fprime(
        initial_weights.ravel(), lambda weights: fitting.compute_loss(features, weights.reshape(2, -1))[0]
    )
    assert gradient.ravel() == pytest.approx(numerical_gradient, abs=1e-4)
    assert fitting.compute_loss(features, fitting.fit_weights([features], initial_weights, 5))[0] < initial_loss


def test_simulated_agents_are_recognised_better_than_by_the_prior(episodes):
    assert run.score_episodes(episodes)["log loss"] < np.log(len(episodes[0].task.goals)) - 1


def test_scaling_benchmark_handles_a_billion_goal_sets(monkeypatch):
    monkeypatch.setattr(run, "_STEP_COUNT", 3)
    assert run._measure_performance("10^9 sets", *run._prepare_inputs("10^9 sets", 0))["goals"] > 1e9


def test_an_open_word_case_without_a_true_goal_is_rejected(tmp_path):
    case_directory = shutil.copytree(pddl.case_folder("taxi", "direct"), tmp_path / "unlabelled")
    (case_directory / "real_hyp.dat").unlink()
    with pytest.raises(InputError, match="unlabelled: no true goal"):
        next(read_open_word_episodes(tmp_path))


def test_open_word_scores_meet_their_thresholds(shared_directory):
    scores = run.score_episodes(read_open_word_episodes(shared_directory / "data" / "open-words"))
    assert scores["P"] >= 0.21
    assert scores["log loss"] <= 2.9
