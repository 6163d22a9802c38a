import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import pddl, recognize
from sips_up.agents.presets import DEFAULT_AGENT, read_agent
from sips_up.experiments.default_agent import fitting, run, scoring
from sips_up.experiments.default_agent.populations import read_episodes


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return a directory with bundled cases in the layout of the public data."""
    root = tmp_path_factory.mktemp("data")
    for domain, directory in ("taxi", "paper/taxi/all"), ("doors-keys-gems", "benchmark/mazes/100"):
        for name in pddl.cases(domain):
            shutil.copytree(pddl.case_folder(domain, name), root / directory / name)
    return root


def run_experiment(command, data_directory, output_directory, *options):
    """Invoke `command` with `options`, and return the results.json that it writes to `output_directory`."""
    arguments = ["--data", str(data_directory), "--out", str(output_directory), *options]
    CliRunner().invoke(command, arguments, catch_exceptions=False)
    return json.loads((output_directory / "results.json").read_text())


def test_recorded_features_approximate_the_recognisers_posteriors(data_directory):
    recorded = fitting.record_episodes(read_episodes(data_directory), DEFAULT_AGENT, seed=0)
    assert len(recorded) > 4
    posteriors = fitting.compute_listed_goal_posteriors(recorded, run.INITIAL_AGENT)
    for (episode, _), rows in zip(recorded, posteriors, strict=True):
        expected = recognize(episode.task, episode.observations, agent=run.INITIAL_AGENT, complete=True)
        assert np.abs(rows - expected.posteriors).mean() < 0.03


def test_the_fit_lowers_the_loss_and_a_held_out_domain_scores_worse(data_directory, tmp_path):
    results = run_experiment(run.command, data_directory, tmp_path, "--rounds", "15", "--folds", "2")
    objective = fitting.build_objective(fitting.record_episodes(read_episodes(data_directory), DEFAULT_AGENT, 0))
    assert (
        objective.compute_loss(read_agent(tmp_path / "agent.json"))[0]
        < objective.compute_loss(run.INITIAL_AGENT)[0] - 0.01
    )
    training_loss, held_out_loss = (sum(results[name]["log_loss"].values()) for name in ("fitted", "left_out"))
    assert training_loss < held_out_loss


def test_populations_are_scored_by_the_real_recogniser(data_directory, tmp_path):
    results = run_experiment(scoring.command, data_directory, tmp_path, "--seeds", "2", "--pruning")
    assert results["seeds"][0]["log_loss"]["paper"] < np.log(3)
    assert 0 < results["seed_deviation_99th"]["paper"] < 0.15
    assert max(results["pruning"].values()) < 0.05
