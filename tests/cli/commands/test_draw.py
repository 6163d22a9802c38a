import pytest
from click.testing import CliRunner
from PIL import Image

from sips_up import pddl
from sips_up.cli.main import main
from sips_up.recognition import registry

CASE_DIRECTORY = pddl.case_folder("doors-keys-gems", "wasted-key")


def run_draw(*arguments):
    return CliRunner().invoke(main, ["draw", *map(str, arguments)], catch_exceptions=False)


def test_a_storyboard_has_a_panel_for_each_method(tmp_path, monkeypatch):
    monkeypatch.setitem(registry._BUILT_IN_METHODS, "twin", registry._BUILT_IN_METHODS["sips"])
    output_path = tmp_path / "story.svg"
    result = run_draw(CASE_DIRECTORY, "--out", output_path, "--method", "sips", "--method", "twin", "--steps", "3, 8")
    assert (result.exit_code, result.stdout) == (0, "")
    svg_text = output_path.read_text()
    for text in ("Step 3", "Step 8", "sips", "twin", "(has blue-gem) (true)"):
        assert f"<!-- {text} -->" in svg_text


def test_four_input_files_render_an_animated_gif(tmp_path):
    (tmp_path / "seen").write_text("(move c7-5 c8-5)\n(--)\n")
    files = pddl.problem_files("doors-keys-gems", "short-cut")
    assert run_draw(*files, tmp_path / "seen", "--out", tmp_path / "a.GIF").exit_code == 0
    with Image.open(tmp_path / "a.GIF") as gif:
        assert (gif.format, gif.n_frames) == ("GIF", 3)


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("a.txt", [], "must end in a format"),
        ("a.png", ["--steps", "first"], "--steps takes step numbers"),
        ("a.png", ["--steps", "99"], "no step 99"),
        ("a.png", ["--steps", "1", "--frames", "2"], "not both"),
        ("a.png", ["--fps", "2"], "--fps is for a .gif"),
        ("a.gif", ["--frames", "2"], "are for a storyboard"),
        ("a.png", ["--renderer", "blocks"], "the blocks renderer cannot draw this task"),
        ("a.png", ["--planner", "any"], "--planner does not apply to sips"),
        ("a.png", ["second"], "give one CASE"),
    ],
)
def test_invalid_input_is_reported_and_preserves_the_existing_image(tmp_path, file_name, options, message):
    (tmp_path / file_name).write_text("old")
    result = run_draw(CASE_DIRECTORY, "--out", tmp_path / file_name, *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (tmp_path / file_name).read_text() == "old"
