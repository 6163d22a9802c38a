import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sips_up.cli.main import main
from sips_up.evaluation.results_file import read_records
from tests.evaluation.toy_methods import write_case

pytestmark = pytest.mark.usefixtures("toy_methods")


@pytest.fixture(autouse=True)
def cases_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_case(tmp_path / "cases/a")
    write_case(tmp_path / "cases/b", true_goal="(at c1)")
    return tmp_path / "cases"


def run_evaluate(*arguments, method="counter"):
    command = ["evaluate", "cases", "--method", method, *arguments]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def parse_table_rows(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_methods_are_compared_in_one_table_and_exported():
    result = run_evaluate("--method", "oracle", "--csv", "t.csv", "--plot", "t.svg", "--out", "r.jsonl")
    assert (result.exit_code, result.stderr) == (0, "")
    assert "corridor P counter 0.33 0.40 0.40 0.44 0.98" in parse_table_rows(result)
    assert "oracle (oracle) 0.33 0.50 0.50 0.50 inf" in parse_table_rows(result)
    assert "flat guess 0.33 0.33 0.33 0.33 1.10" in parse_table_rows(result)
    assert "One problem gives no interval" in result.stdout
    case_resampled_rows = parse_table_rows(run_evaluate("--resample", "case", method="oracle"))
    assert "corridor P oracle (oracle) 0.33±0.00 0.50±6.35 0.50±6.35 0.50±6.35 inf" in case_resampled_rows
    assert [record["case"] for record in read_records("r.jsonl")] == ["cases/a"] * 2 + ["cases/b"] * 2
    assert len(Path("t.csv").read_text().splitlines()) == 3
    assert "<svg" in Path("t.svg").read_text()


def test_a_failed_case_is_reported_and_remaining_cases_are_scored(cases_directory):
    write_case(cases_directory / "c", "(--)")
    result = run_evaluate()
    assert result.exit_code == 2
    assert result.stderr.splitlines() == [
        "counter failed: cases/c/obs.dat:1: no waiting here",
        "Error: 1 of 3 runs failed",
    ]
    assert any(row.startswith("corridor counter 2 1 ") for row in parse_table_rows(result))


def test_ctrl_c_still_prints_completed_results(cases_directory):
    write_case(cases_directory / "interrupt")
    result = run_evaluate(method="faulty")
    assert result.exit_code == 1
    assert any(row.startswith("corridor faulty 2 0 ") for row in parse_table_rows(result))


def test_judgements_are_correlated_by_category(cases_directory):
    correlated_row, anticorrelated_row = "1,.25,.5,.25\n", "1,.4,.2,.4\n"
    for name, row in {"x_1": correlated_row, "x_2": correlated_row, "y_1": anticorrelated_row}.items():
        (write_case(cases_directory / name) / "judgements.csv").write_text(f"step,a,b,c\n{row}")
    table_rows = parse_table_rows(run_evaluate())
    assert "x counter 2 1.000 1.000 to 1.000" in table_rows
    assert "y counter 1 -1.000 -" in table_rows


def test_names_are_not_read_as_markup(cases_directory):
    write_case(cases_directory / "[bold]:smile:" / "c")
    assert "cases/[bold]:smile:" in run_evaluate("--by", "folder").stdout


def test_a_terminal_shows_a_progress_bar_on_stderr(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    result = run_evaluate()
    assert "2/2" in result.stderr
    assert "2/2" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: no such file"),
        (["--out", "no/where"], "cannot write"),
        (["--csv", "cases"], "cannot write"),
        (["--out", "same", "--csv", "./same"], "different files"),
        (["--planner", "x", "--out", "r"], "--planner does not apply"),
        (["--method", "sips", "--agent", "nobody", "--out", "r"], "unknown agent 'nobody'"),
        (["--set", "workers=2"], "use --workers"),
        (["--set", "progress=2"], "no setting 'progress'"),
        (["--workers", "2", "--scheduler", "unused"], "either"),
    ],
)
def test_invalid_options_are_rejected_before_evaluation(arguments, message):
    result = run_evaluate(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["cases"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("option", ["--out", "--csv"])
def test_a_full_disk_is_reported_and_the_table_is_still_printed(option):
    result = run_evaluate(option, "/dev/full")
    assert result.exit_code == 1
    assert "No space left" in result.stderr
    assert "corridor" in result.stdout
