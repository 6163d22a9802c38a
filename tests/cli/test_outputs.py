import os
from pathlib import Path
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner

from sips_up.cli.main import COMMANDS, main
from sips_up.synthesis import stop_sign
from tests.evaluation.toy_methods import write_case

pytestmark = pytest.mark.usefixtures("toy_methods")
EVALUATE_COMMAND = "evaluate case --method counter"
FIT_COMMAND = "fit case --parameter slip_prob --folds 0 --rounds 1"


def run_cli(command_line):
    return CliRunner().invoke(main, command_line.split(" "), catch_exceptions=False, color=True)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, toy_methods):
    monkeypatch.chdir(tmp_path)
    (write_case(Path("case")) / "judgements.csv").write_text("step,c0,c1,c2\n1,.2,.5,.3\n")
    write_case(Path("empty"), "")
    Path("prior.csv").write_text("2,1,1")
    Path("agent.json").write_text('{\n"format": 1, "agent": {}, "fit": {}}')
    Path("notes.txt").write_text("notes")
    Path("link.svg").symlink_to("case/obs.dat")
    os.link("prior.csv", "twin.svg")
    assert run_cli(f"{EVALUATE_COMMAND} --out results.svg").exit_code == 0
    Path("program.json").write_bytes(stop_sign.TASK_FILE.read_bytes())
    Path("drive.csv").write_text("x")


@pytest.mark.parametrize(
    "command_line",
    [
        f"{EVALUATE_COMMAND} --csv case/judgements.csv",
        f"{EVALUATE_COMMAND} --csv empty/judgements.csv",
        f"{EVALUATE_COMMAND} --csv prior.csv --prior prior.csv",
        f"{EVALUATE_COMMAND} --csv results.svg",
        f"{EVALUATE_COMMAND} --csv notes.txt",
        f"{EVALUATE_COMMAND} --plot results.svg",
        "evaluate empty --method counter --out empty/obs.dat",
        f"{FIT_COMMAND} --out case/domain.pddl",
        f"{FIT_COMMAND} --out results.svg",
        f"{FIT_COMMAND} --out notes.txt",
        f"{FIT_COMMAND} --agent agent.json --out ./agent.json",
        "infer case --plot link.svg",
        "infer case --prior prior.csv --plot twin.svg",
        "draw case --out results.svg",
        "learn --demo --out .",
    ],
)
def test_output_never_overwrites_an_input_or_unrelated_results(command_line):
    original_files = read_all_files()
    result = run_cli(command_line)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "choose another" in result.stderr
    assert read_all_files() == original_files


@pytest.mark.parametrize(
    "command_line", [f"{EVALUATE_COMMAND} --csv t.csv --plot t.svg", f"{FIT_COMMAND} --out a.json"]
)
def test_a_command_may_overwrite_its_previous_output(command_line):
    assert [run_cli(command_line).exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("command_name", COMMANDS)
def test_repeating_a_single_value_option_is_rejected(command_name):
    for option in main.get_command(click.Context(main), command_name).params:
        if isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            result = run_cli(f"{command_name} {option.opts[0]} 1 {option.opts[-1]} 2")
            assert result.exit_code == 2
            assert f"{option.opts[-1]} takes one value" in result.stderr


def test_control_characters_are_escaped_in_terminal_and_svg_output():
    case_directory = write_case(Path("odd/\x1b[2J\x07/a"), domain="d\x07")
    for path in case_directory.iterdir():
        path.write_text(path.read_text().replace("c1", "c\x07\x1b[31m\x9b"))
    write_case(case_directory.with_name("b"), "(go\x07)")
    Path("link").symlink_to(case_directory)
    for command_line, svg_path in (
        ("infer link --method landmarks --plot", "a.svg"),
        ("draw link --method landmarks --out", "b.svg"),
        ("evaluate odd --method landmarks --plot", "c.svg"),
        ("evaluate odd --method landmarks --by split --plot", "d.svg"),
    ):
        result = run_cli(f"{command_line} {svg_path}")
        assert "\x07" not in result.output and "\x9b" not in result.output
        ElementTree.parse(svg_path)
    assert r"\x1b[2J\x07" in result.stdout and r"\x1b[2J\x07" in result.stderr
