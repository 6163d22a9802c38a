import json

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up.experiments.__main__ import main
from sips_up.experiments.plunder.demonstrators import DEMONSTRATORS
from sips_up.experiments.plunder.simulators import SIMULATORS
from sips_up.experiments.plunder.tasks import BENCHMARKS
from sips_up.synthesis import Program, score


def test_the_experiment_on_simulated_drives(tmp_path):
    directory, out = tmp_path / "stop-sign", tmp_path / "out"
    generation_result = CliRunner().invoke(main, ["plunder-data", "--task", "stop-sign", "--out", str(tmp_path)])
    assert generation_result.exit_code == 0, generation_result.output
    for index in range(10):
        # Reverse the training files' labels, so that the test fails if the learner reads them.
        path = directory / f"data{index}.csv"
        header = path.read_text().splitlines()[0]
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        table[:, -1] = table[::-1, -1]
        np.savetxt(path, table, delimiter=",", header=header, comments="")
    options = ["--data", tmp_path, "--out", out, "--seeds", 2, "--success", "--runs", 10]
    result = CliRunner().invoke(main, ["plunder", *map(str, options)])
    assert result.exit_code == 0, result.output
    record = json.loads((out / "results.json").read_text())["stop-sign"]
    assert record["accuracy"] > record["demonstrator"]["accuracy"] - 0.02
    assert record["accuracy"] > record["one_shot"]["accuracy"] > 0.4
    assert record["log_likelihood"] > record["network"]["log_likelihood"]
    assert record["ast_size"] == Program.load(out / "stop-sign-0.json").size
    first, second = (seed["seconds"] for seed in record["seeds"])
    # With two seeds, Student's t has one degree of freedom.
    assert record["interval"]["seconds"] == pytest.approx(12.706 * abs(first - second) / 2, 1e-4)
    assert record["success"] >= 0.7
    assert {path.stem for path in out.glob("*.png")} == {"accuracy", "likelihood", "convergence"}


@pytest.mark.parametrize(
    ("name", "accuracy", "log_likelihood"),
    [
        ("stop-sign", 0.983, -0.79),
        ("pass-traffic", 0.954, 0.53),
        ("merge-impossible", 0.977, -0.69),
        ("pick-place", 0.988, 0.66),
        ("stack", 0.987, -0.69),
    ],
)
def test_true_policies_score_as_published(shared_directory, name, accuracy, log_likelihood):
    benchmark, directory = BENCHMARKS[name], shared_directory / "data" / "plunder" / name
    demonstrations = benchmark.read_demonstrations(directory, benchmark.test)
    labels = benchmark.read_true_labels(directory, benchmark.test)
    scores = score(DEMONSTRATORS[name], benchmark.task, demonstrations, labels)
    assert scores.accuracy == pytest.approx(accuracy, abs=0.002)
    assert scores.log_likelihood == pytest.approx(log_likelihood, abs=0.02)


@pytest.mark.parametrize(
    ("name", "package"),
    [("stop-sign", "numpy"), ("merge-impossible", "highway_env"), ("pick-place", "panda_gym"), ("stack", "panda_gym")],
)
def test_simulators_distinguish_the_true_policy_from_an_empty_program(name, package):
    pytest.importorskip(package)
    true_program = DEMONSTRATORS[name]
    assert SIMULATORS[name](true_program, 1002).strict_success
    assert not SIMULATORS[name](Program(true_program.labels), 1002).strict_success
