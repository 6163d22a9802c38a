"""The public common-sense cases, if the shared directory is beside the checkout."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up.cli.main import main


def test_the_public_cases(shared_directory, monkeypatch):
    directories = sorted((shared_directory / "cases" / "common-sense").glob("*/"))
    if not directories:
        pytest.skip("no such cases are beside the checkout")
    failures = []
    for directory in directories:
        expected = json.loads((directory / "expect.json").read_text())
        monkeypatch.chdir(directory)
        files = ["domain.pddl", "problem.pddl", "goals.txt", "observations.txt"]
        run = CliRunner().invoke(main, ["infer", *files, "--json", *expected.get("options", [])])
        assert run.exit_code == 0, (directory.name, run.stderr)
        posteriors = np.array(json.loads(run.stdout)["posteriors"])
        top_goal_bounds = (
            [{"rows": [-1], "goal": expected["top"], "least": 0.5, "most": 1}] if "top" in expected else []
        )
        for bound in top_goal_bounds + expected.get("bounds", []):
            values = posteriors[bound["rows"], bound["goal"]]
            if not bound["least"] <= values.min() <= values.max() <= bound["most"]:
                failures.append((directory.name, bound, values.round(2).tolist()))
        if expected.get("warns") and not run.stderr:
            failures.append((directory.name, "no warning"))
    assert not failures, "\n".join(map(str, failures))
