import json

import pytest
from click.testing import CliRunner

from sips_up import pddl, simulate_cases
from sips_up.experiments import particles


def test_the_experiment_writes_its_results_tables_and_figure(tmp_path, monkeypatch):
    key, out = ("block-words", "suboptimal"), tmp_path / "out"
    monkeypatch.setattr(particles, "AUTHORS_RESULTS", {key: (1000, 200, (0.0, 0.0, 0.0), 1)})
    monkeypatch.setattr(particles, "PARTICLE_COUNTS", (2, 8))
    simulate_cases(*pddl.problem_files("block-words", "lamp"), tmp_path.joinpath(*key))
    arguments = ["--data", str(tmp_path), "--out", str(out), "--seeds", "2"]
    run = CliRunner().invoke(particles.command, arguments, catch_exceptions=False)
    assert run.stdout == (out / "tables.md").read_text()
    assert (out / "scaling.png").stat().st_size > 0
    results = json.loads((out / "results.json").read_text())
    (row,) = results["faithful"]
    assert row["cases"] == 5
    assert row["z"][2] == pytest.approx(row["p"][2] / row["error_of_difference"][2])
    assert row["speed_ratio"] == pytest.approx(1000 / row["ms_per_step"])
    assert results["noisy_states"]["sips"]["p"][2] > 0.5
