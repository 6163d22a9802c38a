import json

import pytest
from click.testing import CliRunner

from sips_up.experiments.performance import streams


@pytest.mark.parametrize(("part", "field", "expected"), [("crowd", "observers", 3), ("stream", "steps", 20)])
def test_each_part_gives_its_table(part, field, expected, tmp_path):
    options = ["--part", part, "--observers", "3", "--steps", "20", "--out", str(tmp_path)]
    run = CliRunner().invoke(streams.command, options, catch_exceptions=False)
    assert "MB" in run.stdout
    assert json.loads((tmp_path / "results.json").read_text())[part][-1][field] == expected
