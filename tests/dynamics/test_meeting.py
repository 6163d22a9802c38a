import json
from itertools import islice

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up.dynamics.meeting import Meeting
from sips_up.errors import InputError
from sips_up.experiments.auxiliary import meeting as experiment

DETOUR_MAP = ["....o", "oo#o.", "o..oB", "Ao..."]


def test_a_corridor_needs_two_successful_moves():
    assert Meeting(["A.B"], rationality=200).true_turns == pytest.approx(2 / 0.9)


def test_simulated_episodes_match_the_exact_cost():
    meeting, rng = Meeting(["Ao.", ".oB"]), np.random.default_rng(0)
    policy = meeting.compute_joint_policy([meeting.true_mdp] * 2)
    lengths = [len(meeting.sample_episode(policy, rng)) for _ in range(1000)]
    assert np.mean(lengths) == pytest.approx(meeting.true_turns, rel=0.04)


@pytest.mark.parametrize("by_cell", [False, True])
def test_inverse_learning_outperforms_counting_on_detours(by_cell):
    meeting = Meeting(DETOUR_MAP, by_cell=by_cell)
    direct_history, inverse_history = (
        list(islice(meeting.learn(is_inverse, np.random.default_rng(38)), 3)) for is_inverse in (False, True)
    )
    assert direct_history[0] == inverse_history[0]
    assert inverse_history[-1].turns < 1.1 * meeting.true_turns < direct_history[-1].turns
    assert inverse_history[-1].untried_error < direct_history[-1].untried_error


@pytest.mark.parametrize(
    ("rows", "message"), [(["A#B"], "never meet"), (["A.", "B"], "one length"), (["AxB"], "'x'"), (["A.."], "start")]
)
def test_invalid_maps_raise_descriptive_errors(rows, message):
    with pytest.raises(InputError, match=message):
        Meeting(rows)


def test_experiment_writes_its_results(tmp_path):
    arguments = ["--out", tmp_path, "--seeds", "2", "--episodes", "1"]
    CliRunner().invoke(experiment.command, arguments, catch_exceptions=False)
    results = json.loads((tmp_path / "results.json").read_text())
    for method in ("direct", "inverse"):
        assert results[f"{method}_episodes"] == np.mean(results[method]["episodes_by_seed"]) >= 1
        assert results[method]["steps_to_meet"][0] > 1.1 * results["true_model_steps"]
    assert (tmp_path / "meeting.png").stat().st_size
