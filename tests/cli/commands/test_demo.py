import re

from click.testing import CliRunner
from PIL import Image

from sips_up.cli.main import main


def test_demo_prints_the_maze_and_posterior_and_writes_a_png(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["demo"], catch_exceptions=False)
    assert result.exit_code == 0
    assert ". . . # @ . k . ." in result.stdout
    rows = re.findall(r"^ *(\d+) +([\d.]+) +([\d.]+) +([\d.]+) ", result.stdout, re.MULTILINE)
    assert [int(row[0]) for row in rows] == list(range(32))
    assert float(rows[-1][3]) > 0.9
    assert [path.name for path in tmp_path.iterdir()] == ["sips-up-demo.png"]
    with Image.open("sips-up-demo.png") as image:
        assert image.format == "PNG"
