import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import load_task, pddl, read_case, read_observations, recognize
from sips_up.experiments.default_agent.generalisation import command

CASE_DIRECTORY = pddl.case_folder("taxi", "wrong-turn")


def compute_posteriors(**settings):
    """Return the posteriors of the bundled case, and the index of its true goal."""
    case = read_case(CASE_DIRECTORY)
    task = load_task(case.domain, case.problem, case.goals)
    posteriors = recognize(task, read_observations(task, case.observations), **settings).posteriors
    return posteriors, task.goal_place(case.true_goal.text.strip())


def test_the_figures_follow_their_definitions(tmp_path):
    for directory in "ipc/taxi/lama", "ipc/taxi/lama-30", "activities/driving":
        shutil.copytree(CASE_DIRECTORY, tmp_path / directory / "case")
    CliRunner().invoke(command, ["--data", str(tmp_path), "--out", str(tmp_path / "out")], catch_exceptions=False)
    results = json.loads((tmp_path / "out/results.json").read_text())

    posteriors, true_goal = compute_posteriors()
    losses, row_count = -np.log(posteriors[:, true_goal]), len(posteriors)
    prefix_rows = [percent * (row_count - 1) // 100 + 1 for percent in (10, 30, 50, 70, 99)]
    assert results["prefixes"]["log_loss"] == pytest.approx(losses[prefix_rows].mean())
    assert results["prefixes"]["seed_change"] == pytest.approx(np.abs(posteriors - compute_posteriors(seed=1)[0]).max())
    quartile_rows = [row_count // 4 - 1, (row_count + 1) // 2 - 1, 3 * row_count // 4 - 1]
    assert results["driving"]["log_loss"] == pytest.approx(losses[quartile_rows].mean())
    assert results["driving"]["dismissed"] == (posteriors[:, true_goal].min() < 0.01)
    final_posterior = compute_posteriors(gaps=True, finished=True)[0][-1]
    assert results["gaps"]["log_loss"] == pytest.approx(-np.log(final_posterior[true_goal]))


def test_a_directory_without_the_data_sets_is_rejected(tmp_path):
    result = CliRunner().invoke(command, ["--data", str(tmp_path), "--out", str(tmp_path / "out")])
    assert "neither ipc/ nor activities/" in str(result.exception)
