import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click import unstyle
from click.testing import CliRunner

from sips_up.cli.main import main
from sips_up.cli.posterior_table import PosteriorTable
from tests.evaluation.toy_methods import OBSERVATIONS_TEXT, write_case

pytestmark = pytest.mark.usefixtures("toy_methods")
FILES = ["case/domain.pddl", "case/template.pddl", "case/hyps.dat"]
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs pipes and /dev/full")


@pytest.fixture(autouse=True)
def case_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    return write_case(tmp_path / "case")


def run_infer(*arguments, stdin=None):
    command = ["infer", *arguments, *([] if "--method" in arguments else ["--method", "counter"])]
    return CliRunner().invoke(main, command, input=stdin, catch_exceptions=False)


def start_infer_process(*arguments, python_options=(), **popen_options):
    command = [sys.executable, *python_options, "-m", "sips_up", "infer", "--method", "counter", *arguments]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    return subprocess.Popen(command, text=True, env=environment, **{**pipes, **popen_options})


def test_case_file_and_stream_inputs_give_equal_posteriors():
    options = ["--json", "--seed", "4", "--set", "noisy=yes", "--finished"]
    record = json.loads(run_infer("case", *options).stdout)
    assert (record["format"], record["case"], record["true_goal"]) == (1, "case", 2)
    assert json.loads(run_infer(*FILES, "case/obs.dat", *options).stdout)["posteriors"] == record["posteriors"]
    windows_input = b"\xef\xbb\xbf; caf\xe9\r\n\r\n" + OBSERVATIONS_TEXT.upper().replace("\n", "\r\n").encode()
    responses = list(map(json.loads, run_infer(*FILES, "-", *options, stdin=windows_input).stdout.splitlines()))
    assert [(response["step"], response["finished"]) for response in responses[-2:]] == [(4, False), (4, True)]
    del responses[-2]
    assert [response["posterior"] for response in responses] == record["posteriors"][1:]
    assert responses[0]["diagnostics"] == record["diagnostics"][0] == {"cell": 1}


def test_the_table_is_the_same_from_a_stream():
    table = run_infer(*FILES, "case/obs.dat").stdout
    assert table.splitlines()[:3] == [
        " step  (at c0)  (at c1)  (at c2)  observation",
        "    0    0.333    0.333    0.333  (prior)",
        "    1    0.250    0.500    0.250  (go c0 c1)",
    ]
    assert run_infer(*FILES, "-", stdin=OBSERVATIONS_TEXT).stdout == table


def test_many_goals_are_ranked(case_directory):
    write_case(case_directory, cell_count=120, true_goal="(at c119)")
    lines = run_infer("case", "--set", "factor=50").stdout.splitlines()
    assert " ".join(lines[4].split()).startswith("3 (at c1) 0.937 (at c2) 0.019")
    assert lines[-1].split() == ["0.000", "g120*", "(at", "c119)"]
    assert max(map(len, lines)) < 80


def test_long_goal_names_appear_verbatim_in_a_legend():
    goals = [f"[bold]:smile: {'x' * 50} {suffix}" for suffix in "ab"]
    assert PosteriorTable(goals).format_header().splitlines()[:2] == [f"g1   {goals[0]}", f"g2   {goals[1]}"]


def test_explain_marks_slips():
    lines = run_infer("case", "--explain").stdout.splitlines()
    assert [line.split()[0] for line in lines if "likely slip" in line] == ["3"]
    assert lines[2].split()[4:8] == ["0.25", "0.01", "0.20", "0.03"]
    assert lines[3].strip() == "next: (go c1 c2) 0.75, (go c1 c0) 0.25"
    assert lines[4].endswith("and 2 more")


@pytest.mark.parametrize("prior", ["2,1,1", "2 1 1", "[0.5, 0.25, 0.25]", "prior.txt"])
def test_prior_is_parsed_from_a_list_or_a_file(prior):
    Path("prior.txt").write_bytes(b"\xef\xbb\xbf2 ; 9\r\n\r\n1\r\n1")
    assert json.loads(run_infer("case", "--json", "--prior", prior).stdout)["posteriors"][0] == [0.5, 0.25, 0.25]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: cannot be read"),
        (["case", "--method", "nope"], "unknown method 'nope'"),
        (["case", "--prior", "1,2"], "2 weights for 3 goals"),
        (["case", "--prior", "1,x"], "numbers or a file"),
        (["case", "--prior", "case/hyps.dat"], "hyps.dat:1: '(at c0)' is not a number"),
        (["case", "--gaps", "--complete"], "not both"),
        (["case", "--set", "factor=2", "--set", "factor=3"], "gives factor twice"),
        (["case", "--set", "factor"], "NAME=VALUE"),
        (["case", "--set", "factor=big"], "not a valid float"),
        (["case", "--set", "noisy=perhaps"], "not a valid boolean"),
        (["case", "--set", "factr=2"], "did you mean 'factor'"),
        (["case", "--set", "seed=2"], "use --seed"),
        (["case", "--set", "method=sips"], "use --method"),
        (["case", "--set", "task=1"], "no setting 'task'"),
        (["case", "--agent", "human"], "--agent does not apply to counter"),
        (["case", "--plot", "no/where.png"], "no/where.png: cannot write"),
        (["case", "--plot", "picture.doc"], ".png"),
        (["nowhere", "--plot", "picture.png"], "nowhere"),
        ([*FILES, "-", "--method", "oracle"], "cannot read from -"),
    ],
)
def test_invalid_input_prints_a_one_line_error(arguments, message):
    result = run_infer(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr
    assert [path.name for path in Path().iterdir()] == ["case"]


@pytest.mark.parametrize("arguments", [[], FILES, ["-"]])
def test_wrong_positional_arguments_exit_with_code_2(arguments):
    assert run_infer(*arguments).exit_code == 2


def test_an_invalid_line_gets_an_error_response_and_the_plot_is_written():
    result = run_infer(*FILES, "-", "--json", "--plot", "p.png", stdin="(go c0 c1)\n\n(go c1 c9)\n")
    assert (result.exit_code, result.stdout.count("\n")) == (0, 2)
    assert json.loads(result.stdout.splitlines()[1])["line"] == 3 and "refused: 1" in result.stderr
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


@requires_linux
def test_each_response_is_flushed_until_the_pipe_closes():
    with start_infer_process(*FILES, "-", "--json") as process:
        for step, line in enumerate(OBSERVATIONS_TEXT.splitlines()[:2], 1):
            print(line, file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["step"] == step
        process.stdout.close()
        print("(go c2 c1)", file=process.stdin, flush=True)
        assert process.stderr.read() == ""
    assert process.returncode == 1


def test_ctrl_c_exits_without_a_traceback(tmp_path):
    result = run_infer(str(write_case(tmp_path / "interrupt")), "--method", "faulty")
    assert (result.exit_code, result.stderr.strip()) == (1, "Aborted!")


@pytest.mark.parametrize("options", [[], ["--gaps"], ["--complete"]])
def test_explain_prints_the_next_actions_for_the_default_method(options):
    result = run_infer("case", "--method", "sips", "--explain", *options)
    assert result.exit_code == 0
    assert "(go c1 c2)" in result.stdout.split("next: ")[1].splitlines()[0]


@pytest.mark.parametrize("options", [[], ["--explain"], ["--gaps"]])
def test_a_step_after_a_gap_is_marked_from_a_file_and_from_a_stream(case_directory, options):
    write_case(case_directory, cell_count=7)
    observations = "(go c0 c1)\n(go c1 c2)\n(go c3 c4)\n(go c4 c5)\n"
    Path("case/obs.dat").write_text(observations)
    for source in ("case/obs.dat", "-"):
        lines = run_infer(*FILES, source, "--method", "sips", *options, stdin=observations).stdout.splitlines()
        assert [line.split()[0] for line in lines if "after missed steps" in line] == ["3"]


@pytest.mark.parametrize(
    ("diagnostics", "expected_annotation"),
    [
        ({"missed": 0.1, "spurious": 0.8}, "<- likely misread or spurious"),
        ({"missed": 0.6, "spurious": 0.0}, "<- likely after missed steps"),
        ({"missed": 0.4, "spurious": 0.05}, ""),
        ({"missed": None}, ""),
    ],
)
def test_the_table_annotates_only_probable_noise(diagnostics, expected_annotation):
    row = PosteriorTable(["a", "b"]).format_row(1, "(go)", np.array([0.5, 0.5]), diagnostics)
    assert unstyle(row).partition("(go)")[2].strip() == expected_annotation


def test_the_table_reports_a_plan_that_does_not_reach_the_goal():
    def format_plan_lines(plan, reaches_goal):
        diagnostics = {"plan": plan, "plan_reaches_goal": reaches_goal}
        row = PosteriorTable(["a"], explain=True).format_row(1, "(go)", np.ones(1), diagnostics)
        return [line.strip() for line in unstyle(row).splitlines()[1:]]

    assert format_plan_lines(["(x)"], True) == ["plan: (x)"]
    assert format_plan_lines([], True) == []
    assert format_plan_lines(["(x)"], False) == ["plan: (x)", "that plan does not reach the likeliest goal"]
    assert format_plan_lines([], False) == ["no plan was found for the likeliest goal"]


@requires_linux
def test_a_full_disk_prints_one_error_line_and_no_slow_library_is_imported():
    with (
        Path("/dev/full").open("w") as full_device,
        start_infer_process("case", python_options=["-Ximporttime"], stdout=full_device) as process,
    ):
        lines = process.stderr.read().splitlines()
    imported_modules = {line.split("|")[-1].strip() for line in lines if line.startswith("import time")}
    assert "numba" in imported_modules
    assert not imported_modules & {"unified_planning", "matplotlib", "dask", "rich", "scipy.special"}
    assert [line for line in lines if not line.startswith("import time")] == [
        "Error: [Errno 28] No space left on device"
    ]
    assert process.returncode == 1


def test_a_mapping_setting_accepts_the_simulate_syntax():
    def infer_posterior(flip):
        options = ["--method", "sips", "--json", "--set", f"flip={flip}"]
        return json.loads(run_infer(*FILES, "-", *options, stdin="(:seen (at c1))").stdout)["posterior"]

    assert infer_posterior("at=0.3,*=0.01") == infer_posterior('{"at": 0.3}') != infer_posterior("0.01")


@requires_linux
def test_a_full_disk_error_names_the_file_and_the_table_is_still_printed():
    Path("full.svg").symlink_to("/dev/full")
    result = run_infer("case", "--plot", "full.svg")
    assert result.stderr == "Error: full.svg: cannot write: No space left on device\n"
    assert (result.exit_code, result.stdout) == (1, run_infer("case").stdout)


def test_ranked_goals_are_shown_by_name_if_the_names_fit():
    table = PosteriorTable([f"word{index}" for index in range(12)])
    row = table.format_row(1, "(go)", np.array([0.1, 0.2, 0.7, *[0.0] * 9]))
    assert unstyle(row).split()[1:7] == ["word2", "0.700", "word1", "0.200", "word0", "0.100"]


def test_every_goal_number_in_a_ranked_row_appears_in_the_footer():
    table = PosteriorTable([f"a name too long for any column, {index}" for index in range(12)])
    assert "g12 0.700" in table.format_row(1, "(go)", np.array([*[0.0] * 9, 0.1, 0.2, 0.7]))
    footer = table.format_footer(np.array([*[0.2] * 5, *[0.0] * 7]))
    assert footer.endswith("0.000  g12   a name too long for any column, 11")
