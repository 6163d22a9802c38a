"""Smoke tests of the performance experiments on small inputs. No test asserts a duration."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import load_task, pddl
from sips_up.agents import Leanings
from sips_up.experiments.benchmark import feature_weights
from sips_up.experiments.performance import scale, speed
from sips_up.loading import read_case


def test_speed_scores_and_times_each_interface(tmp_path, monkeypatch):
    case = read_case(pddl.case_folder("doors-keys-gems", "direct"))
    monkeypatch.setattr(speed, "_REPEAT_COUNT", 1)
    monkeypatch.setattr(speed, "_read_case_groups", lambda data: {"maze": [case]})
    run = CliRunner().invoke(speed.command, ["--out", tmp_path, "--seeds", "2"])
    assert run.exit_code == 0, run.output
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["python"]["maze"]["p"][2] > 0.9
    assert results["command_line"].keys() == {"maze"}
    assert list(results["engine"]) == pddl.domains()


@pytest.mark.parametrize(("generate_files", "sizes"), [(scale.generate_maze, (20,)), (scale.generate_towers, (7, 70))])
def test_generated_inputs_have_valid_trajectories(generate_files, sizes):
    rng = np.random.default_rng(0)
    files = generate_files(*sizes, rng)
    task = load_task(*files)
    lines = scale.generate_trajectory(task, 30, rng)
    assert len(set(lines)) > 10
    assert scale._measure_performance(files, lines, 0, 0.01)["ground_actions"] == len(task.actions)


def test_the_fit_recovers_the_true_feature_weights():
    rng, true_weights = np.random.default_rng(0), np.array(Leanings())
    decisions = []
    for index in range(3000):
        features = rng.normal(size=(rng.integers(2, 7), len(true_weights)))
        chosen_index = (features @ true_weights + rng.gumbel(size=len(features))).argmax()
        decisions.append(feature_weights.Decision(f"domain {index % 3}", features, chosen_index))
    assert feature_weights.fit_feature_weights(decisions) == pytest.approx(true_weights, rel=0.15, abs=0.1)
