import json

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up.experiments.assistance.episodes import MAX_STEPS, choose_no_action, run_episode
from sips_up.experiments.assistance.run import command, create_trials, load_environments
from sips_up.experiments.assistance.sensors import Classifier


def test_sensor_has_the_stated_error_rates_and_calibrated_confidences():
    classifier = Classifier({"(a)": ["(b)", "(c)"]}, [0])
    measurements = [classifier.read("(a)") for _ in range(20_000)]
    assert np.mean([measurement.guess is None for measurement in measurements]) == pytest.approx(0.1, abs=0.01)
    assert np.mean([measurement.guess in ("(b)", "(c)") for measurement in measurements]) == pytest.approx(
        0.1, abs=0.01
    )
    low_confidence = [
        (measurement.confidence, measurement.guess == "(a)")
        for measurement in measurements
        if measurement.confidence < 0.8
    ]
    mean_confidence, accuracy = np.mean(low_confidence, axis=0)
    assert mean_confidence == pytest.approx(accuracy, abs=0.02)


def test_people_reach_every_goal_unaided(shared_directory):
    for environments in load_environments(shared_directory / "data").values():
        assert (
            max(run_episode(trial, choose_no_action).step_count for trial in create_trials(environments, 48, 0))
            < MAX_STEPS
        )


def test_the_experiment_writes_its_results(tmp_path):
    arguments = ["--episodes", "2", "--seeds", "1", "--out", str(tmp_path)]
    outcome = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0
    kitchen = json.loads((tmp_path / "results.json").read_text())["kitchen"]
    assert list(kitchen) == ["perception", "help", "latency"]
    saved_steps = {robot: metrics["saved"]["mean"] for robot, metrics in kitchen["help"].items()}
    assert saved_steps["suggest"] > max(saved_steps["random"], 0)
