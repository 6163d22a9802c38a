import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sips_up import recognize
from sips_up.cli.main import main
from sips_up.loading import limits
from tests.recognition.workshop import GOALS, PROBLEM, build_domain, format_fetch_actions, load_workshop_task

FILES = ["domain.pddl", "problem.pddl", "goals.txt"]
OBSERVATIONS = [
    *format_fetch_actions("bolt", "rack"),
    "(cart wheel rack bench)",
    *format_fetch_actions("plank", "yard"),
]
CHECKPOINT_OPTIONS = ["--others", "cart", "--json", "--checkpoint", "saved"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in zip(FILES, (build_domain(cart=True), PROBLEM, "\n".join(GOALS)), strict=True):
        Path(name).write_text(text)


def run_infer(*options, lines=(), source="-"):
    stdin_text = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    command = ["infer", *FILES, source, *options]
    return CliRunner().invoke(main, command, input=stdin_text, catch_exceptions=False)


def collect_responses(*options, lines):
    result = run_infer(*options, lines=lines)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def compute_expected_posteriors(lines):
    return recognize(load_workshop_task(cart=True), lines, others="cart").posteriors


@pytest.mark.parametrize(
    "invalid_line",
    [
        "(walk bench", "(fly)", "(build trolley bolt wheel)", "\0", "{", "{" * 500, "x" * 3000, {},
        '"; a comment"', {"observation": ""}, {"weigh": [1]}, {"weigh": [1, None]}, {"weigh": 2},
        {"weigh": {"(free)": 1}}, {"add_goal": "(built)"}, {"add_goal": GOALS[0]},
        {"add_goal": "(free)", "weight": 2}, {"add_goal": "(free)", "action": "(--)"},
        {"remove_goal": 9}, {"remove_goal": True}, {"add_objects": "bolt"},
        {"add_objects": "leg", "facts": [3]}, {"any": {"(--)": float("nan")}},
        {"action": "(--)", "id": []}, {"add_goal": "(free)", "weight": 10**400},
        {"weigh": [1, 10**400]},
    ],
    ids=lambda bad: str(bad)[:40],
)  # fmt: skip
def test_an_invalid_line_gets_an_error_response_and_preserves_the_posterior(invalid_line, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 2000)
    options = "--others", "cart", "--json", "--complete"
    first, error, second, last_error = collect_responses(
        *options, lines=[OBSERVATIONS[0], "", invalid_line, OBSERVATIONS[1], "(fly)"]
    )
    assert (error["step"], error["line"], last_error["line"]) == (1, 3, 5) and error["error"]
    expected_responses = collect_responses(*options, lines=OBSERVATIONS[:2])
    assert [(response["step"], response["posterior"]) for response in (first, second)] == [
        (response["step"], response["posterior"]) for response in expected_responses
    ]


def test_goals_objects_and_evidence_change_in_the_stream():
    lines = [
        {"action": ["walk", "bench", "yard"], "id": "a"},
        {"add_objects": {"leg": "part"}, "facts": ["(on leg yard)"]},
        {"add_goal": "(has leg)", "weight": 0.5, "id": 2},
        {"remove_goal": GOALS[0]},
        {"weigh": [1, 3]},
        "(take leg yard)",
    ]
    responses = collect_responses("--json", "--plot", "p.png", lines=lines)
    assert [response["step"] for response in responses] == [1, 1, 1, 1, 1, 2]
    assert (responses[0]["id"], responses[2]["id"], responses[2]["change"]) == ("a", 2, "add_goal")
    assert responses[3]["goals"] == [GOALS[1], "(has leg)"]
    odds = [response["posterior"][1] / response["posterior"][0] for response in responses[3:]]
    assert odds[1] == pytest.approx(3 * odds[0]) and odds[2] > odds[1]
    assert Path("p.png").stat().st_size
    table = run_infer(lines=[*lines, "(fly)"]).stdout
    assert "(has leg)" in table and "error: <stdin>:7: unknown action 'fly'" in table


def test_the_summary_reflects_an_added_goal_before_any_observation():
    Path(FILES[2]).write_text("\n".join(GOALS * 5))
    result = run_infer("--finished", lines=[{"add_goal": "(has wheel)", "weight": 0.9}])
    assert result.stdout.partition("The likeliest of 11 goals:\n")[2].startswith("0.900")


def test_stream_and_file_input_resume_from_a_checkpoint():
    collect_responses(*CHECKPOINT_OPTIONS, lines=[*OBSERVATIONS[:3], {"add_objects": "crate - place"}])
    Path("more.txt").write_text("\n".join(OBSERVATIONS[3:6]))
    record = json.loads(run_infer(*CHECKPOINT_OPTIONS, source="more.txt").stdout)
    responses = collect_responses(*CHECKPOINT_OPTIONS, lines=[OBSERVATIONS[6], "(cart bolt bench crate)"])
    assert [response["step"] for response in responses] == [7, 8] and len(record["posteriors"]) == 4
    assert responses[0]["posterior"] == pytest.approx(compute_expected_posteriors(OBSERVATIONS[:7])[-1], abs=0.05)


@pytest.mark.skipif(sys.platform != "linux", reason="needs pipes and signals")
def test_the_checkpoint_has_every_acknowledged_step_after_sigkill():
    command = [sys.executable, "-m", "sips_up", "infer", *FILES, "-", *CHECKPOINT_OPTIONS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write("\n".join(OBSERVATIONS[:-1]) + "\n")
        process.stdin.flush()
        responses = [json.loads(process.stdout.readline()) for _ in range(3)]
        process.kill()
        responses += [json.loads(line) for line in process.stdout]
    Path(".saved.part").write_bytes(b"as a kill during a write leaves it")
    saved_step_count = collect_responses(*CHECKPOINT_OPTIONS, lines=[{"status": True}])[0]["step"]
    assert len(responses) <= saved_step_count <= len(responses) + 1
    assert sorted(path.name for path in Path().iterdir()) == sorted([*FILES, "saved"])
    last_response = collect_responses(*CHECKPOINT_OPTIONS, lines=OBSERVATIONS[saved_step_count:])[-1]
    assert last_response["posterior"] == pytest.approx(compute_expected_posteriors(OBSERVATIONS)[-1], abs=1e-9)


def _truncate_file(path):
    path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("modify_files", "options", "message"),
    [
        (lambda: _truncate_file(Path("saved")), [], "damaged"),
        (lambda: Path("saved").write_text("my notes"), [], "no checkpoint"),
        (lambda: Path("saved").write_text(""), [], "no checkpoint"),
        (lambda: Path(FILES[1]).write_text(PROBLEM.replace("glue) 2", "glue) 3")), [], "problem"),
        (lambda: Path(FILES[2]).write_text(GOALS[0]), [], "another list of goals"),
        (None, ["--gaps"], "other options: gaps"),
        (None, ["--others", "bolt"], "other options: others"),
        (None, ["--prior", "1,2"], "other options: prior"),
        (None, ["--seed", "1"], "other options: seed"),
        (None, ["--agent", "paper"], "another agent"),
    ],
)
def test_an_incompatible_checkpoint_is_rejected_and_not_modified(modify_files, options, message):
    collect_responses(*CHECKPOINT_OPTIONS, lines=OBSERVATIONS[:1])
    if modify_files:
        modify_files()
    original_bytes = Path("saved").read_bytes()
    result = run_infer(*CHECKPOINT_OPTIONS, *options, lines=OBSERVATIONS[1:2])
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
    assert Path("saved").read_bytes() == original_bytes


def test_a_checkpoint_that_cannot_be_saved_is_rejected_before_any_output():
    for options in ["--checkpoint", "no/folder"], ["--checkpoint", "x", "--method", "sips-paper"]:
        result = run_infer(*options, lines=OBSERVATIONS[:1])
        assert (result.exit_code, result.stdout) == (2, "") and "cannot" in result.stderr
