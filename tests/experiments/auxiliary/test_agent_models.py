import json

from click.testing import CliRunner
from pytest import approx
from scipy.special import expit

from sips_up.experiments.__main__ import main


def test_the_experiment_writes_its_figures(tmp_path):
    run = CliRunner().invoke(main, ["agent-models", "--out", str(tmp_path), "--samples", "10"])
    assert run.exit_code == 0, run.output
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["alice_popular"] == approx(0.55**10 / (0.55**10 + 0.45**10))
    assert results["softmax_french"] == approx(expit(2.1))
    assert results["bandit_best_arms"] >= 0.95
    assert (tmp_path / "agent-models.png").read_bytes().startswith(b"\x89PNG")
