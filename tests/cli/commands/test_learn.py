import pytest
from click.testing import CliRunner

from sips_up.cli.main import main
from sips_up.synthesis import Program, stop_sign


def run_learn(*arguments):
    return CliRunner().invoke(main, ["learn", *map(str, arguments)])


def test_learning_from_the_demo_files_reproduces_the_demo_program(tmp_path):
    demo_result = run_learn("--demo", "--climbs", 2, "--out", tmp_path)
    assert demo_result.exit_code == 0, demo_result.output
    assert "climb 2 of 2" in demo_result.stderr
    program = Program.load(tmp_path / "program.json")
    assert demo_result.stdout.startswith(str(program))
    assert {"pos", "target", "vel", "decMax", "vMax"} <= program.columns
    label_lines = (tmp_path / "labels" / "1-drive0.csv").read_text().splitlines()
    assert [line.split(",")[1] for line in (*label_lines[:2], label_lines[-1])] == ["label", "ACC", "DEC"]

    directory = tmp_path / "stop-sign"
    rerun_result = run_learn(directory / "task.toml", directory, "--climbs", 2, "--test", directory / "drive0.csv")
    assert rerun_result.stdout.startswith(str(program))
    assert "test log-likelihood" in rerun_result.stdout

    (directory / "task.toml").write_text("edited")
    assert run_learn("--demo", "--out", tmp_path).exit_code == 2
    assert (directory / "task.toml").read_text() == "edited"


def test_an_invalid_csv_cell_prints_a_one_line_error(tmp_path):
    (tmp_path / "a.CSV").write_text("pos,vel,target,vMax,accMax,decMax,LA.acc\n1,?,1,1,1,1,1\n")
    result = run_learn(stop_sign.TASK_FILE, tmp_path)
    assert result.exit_code == 2
    assert result.stderr.endswith("a.CSV:2: row 2, column 'vel': '?' is not a plain number\n")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("arguments", [[], [stop_sign.TASK_FILE], ["--demo", stop_sign.TASK_FILE]])
def test_invalid_argument_combinations_print_a_usage_error(arguments):
    result = run_learn(*arguments)
    assert result.exit_code == 2
    assert "or --demo alone" in result.stderr
