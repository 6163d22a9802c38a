import json

import pytest
from click.testing import CliRunner

from sips_up import load_problem, load_task, pddl, read_case, read_observations, simulate
from sips_up.cli.main import main
from sips_up.loading import find_cases, find_true_goal_index
from sips_up.planning.trace import replay_observations

DOMAIN, PROBLEM, GOALS = pddl.problem_files("block-words", "lamp")


def run_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_command_output_matches_the_python_api():
    options = ["-r", 3, "-q", 0.5, "--gamma", 0.7, "--heuristic", "ff", "--seed", 4]
    result = run_cli("simulate", DOMAIN, PROBLEM, *options)
    settings = {"failures": 3, "continue_prob": 0.5, "search_noise": 0.7, "heuristic": "ff"}
    expected = simulate(load_problem(DOMAIN, PROBLEM), goal=0, seed=4, **settings)
    assert (result.exit_code, result.stdout) == (0, expected.text())


@pytest.mark.parametrize("options", [[], ["--flip", "0.05"], ["--flip", "on=0.1, *=0"]])
def test_infer_finds_the_goal_of_a_printed_trajectory(tmp_path, options):
    goal = load_task(DOMAIN, PROBLEM, GOALS).goal_names[3]
    result = run_cli("simulate", DOMAIN, PROBLEM, "--agent", "optimal", "--goal", goal, *options)
    assert result.stdout.startswith("(:state") == bool(options)
    (tmp_path / "seen").write_text(result.stdout)
    record = json.loads(run_cli("infer", DOMAIN, PROBLEM, GOALS, tmp_path / "seen", "--json").stdout)
    assert record["posteriors"][-1][3] > 0.9


def test_a_goal_switching_agents_case_records_its_final_goal(tmp_path):
    files = pddl.problem_files("taxi", "river")
    agent_config = {"format": 1, "agent": {"fickle_prior": 1, "goal_change_prob": 0.2}}
    (tmp_path / "fickle.json").write_text(json.dumps(agent_config))
    command = ["simulate", *files[:2], "--goals", files[2], "--agent", tmp_path / "fickle.json"]
    task = load_task(*files)
    for options in [], ["--steady"]:
        goal_switched = []
        for case_directory in run_cli(*command, "--out", tmp_path / str(options), *options).stdout.splitlines():
            case = read_case(case_directory)
            goal = find_true_goal_index(task, case)
            final_state = replay_observations(task, read_observations(task, case.observations))[-1]
            assert final_state.issuperset(task.goals[goal].positive)
            goal_switched.append(f"-fickle-seed0-goal{goal + 1}-" not in case_directory)
        assert len(goal_switched) == 3 and any(goal_switched) == (not options)


def test_an_unreached_goal_is_reported():
    result = run_cli("simulate", DOMAIN, PROBLEM, "--max-steps", 2)
    assert (result.exit_code, result.stdout.count("\n")) == (0, 3)
    assert "had not reached its goal after step 2" in result.stderr


def test_cases_are_readable_by_evaluate_and_traits_and_never_overwritten(tmp_path):
    output_directory = tmp_path / "new" / "cases"
    command = ["simulate", DOMAIN, PROBLEM, "--goals", GOALS, "--out", output_directory, "-q", 0.3, "--gamma", 2]
    command += ["--max-steps", 12]
    result = run_cli(*command, "--count", 2)
    cases = find_cases(output_directory)
    assert sorted(result.stdout.splitlines()) == sorted(map(str, output_directory.iterdir()))
    task = load_task(DOMAIN, PROBLEM, GOALS)
    assert [find_true_goal_index(task, read_case(case)) for case in cases] == sorted([*range(5)] * 2)

    original_files = read_all_files(output_directory)
    rerun_result = run_cli(*command, "--count", 3)
    assert rerun_result.exit_code == 2
    assert "exists already" in rerun_result.stderr
    assert read_all_files(output_directory) == original_files

    assert run_cli("evaluate", output_directory, "--workers", 1, "--out", tmp_path / "records").exit_code == 0
    assert len((tmp_path / "records").read_text().splitlines()) == 10

    grid_options = ["--budgets", "2,39", "--search-noises", "0.1,2", "--slip-probs", "0.01"]
    marginals = json.loads(run_cli("traits", output_directory, *grid_options, "--json").stdout)["marginals"]
    assert marginals["budget"][0] > 0.9 < marginals["search_noise"][1]
    table_lines = run_cli("traits", cases[0], *grid_options, "--unknown-goals").stdout.splitlines()
    assert table_lines[0].split() == ["mean", "budget", "2", "39"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--agent", "optimal", "-q", 0.5], "the optimal agent has no setting 'continue_prob'"),
        (["--agent", "optimal", "--max-states", 2], "over 2 states"),
        (["-q", "nan"], "continue_prob must be a number"),
        (["--flip", "on:1"], "--flip takes P or PREDICATE=P"),
        (["--reading-sd", "x"], "--reading-sd takes SD or FUNCTION=SD"),
        (["--agent", "nobody"], "unknown agent 'nobody'"),
        (["--goal", "(on l z)"], "unknown object 'z'"),
        (["--goals", GOALS, "--out", GOALS], "cannot create a directory here"),
    ],
)
def test_invalid_input_prints_a_one_line_error(options, message):
    result = run_cli("simulate", DOMAIN, PROBLEM, *options)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_count_without_an_output_directory_prints_a_usage_error():
    result = run_cli("simulate", DOMAIN, PROBLEM, "--count", 2)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr.startswith("Usage:")
    assert "needs both --goals FILE and --out DIR" in result.stderr.splitlines()[-1]
