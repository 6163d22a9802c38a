"""Checkpoints of released versions restore completely. See `data/README.md`."""

import json
import shutil

import pytest
from click.testing import CliRunner

from sips_up import pddl, start
from sips_up.cli.main import main
from tests.formats.scenarios import (
    DATA_DIRECTORY,
    SCENARIOS,
    apply_step,
    describe_observer,
    read_checkpoint_json,
    restore_observer,
)

CHECKPOINT_DIRECTORY = DATA_DIRECTORY / "checkpoints"


def read_expected(name):
    return json.loads((CHECKPOINT_DIRECTORY / f"{name}.json").read_text())


def copy_checkpoint(name, directory):
    return shutil.copy(CHECKPOINT_DIRECTORY / f"{name}.checkpoint", directory)


@pytest.mark.parametrize("name", SCENARIOS)
def test_restore_preserves_goals_prior_and_posterior(name):
    assert describe_observer(restore_observer(name)) == read_expected(name)["restored"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_save_after_restore_preserves_settings_history_and_belief(name, tmp_path):
    restore_observer(name).save(path := tmp_path / "checkpoint")
    expected = read_checkpoint_json(CHECKPOINT_DIRECTORY / f"{name}.checkpoint")
    assert read_checkpoint_json(path) == expected


@pytest.mark.parametrize("name", SCENARIOS)
def test_resume_accepts_the_original_settings(name, tmp_path):
    observer = start(SCENARIOS[name].load_task(), **SCENARIOS[name].settings)
    observer.resume(copy_checkpoint(name, tmp_path))
    assert describe_observer(observer) == read_expected(name)["restored"]


def test_stream_resumes_from_its_checkpoint(tmp_path):
    task_files = map(str, pddl.problem_files(*SCENARIOS["stream"].problem))
    options = ["--json", "--checkpoint", copy_checkpoint("stream", tmp_path)]
    result = CliRunner().invoke(main, ["infer", *task_files, "-", *options], '{"status": true}\n')
    status, expected = json.loads(result.stdout), read_expected("stream")["restored"]
    assert status["step"] == expected["observation_count"]
    assert status["posterior"] == expected["posterior"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_restored_observer_accepts_further_steps(name):
    observer = restore_observer(name)
    for step in SCENARIOS[name].steps_after_restore:
        apply_step(observer, step)
        assert observer.posterior.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_later_posteriors_match_the_release(name):
    """Unlike the tests above, this one depends on the inference model."""
    observer, posteriors = restore_observer(name), read_expected(name)["later_posteriors"]
    for step, expected in zip(SCENARIOS[name].steps_after_restore, posteriors, strict=True):
        apply_step(observer, step)
        assert observer.posterior == pytest.approx(expected, abs=1e-9)
