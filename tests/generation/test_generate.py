import json
import tarfile
from itertools import permutations
from pathlib import Path

import pytest
from click.testing import CliRunner
from unified_planning.engines import SequentialPlanValidator, ValidationResultStatus
from unified_planning.io import PDDLReader

from sips_up import InputError, Source, evaluate, generate, load_task, pddl, read_case
from sips_up.cli.main import main
from sips_up.generation import benchmark

POST_DOMAIN = """(define (domain Post) (:requirements :strips :typing) (:types place parcel)
  (:predicates (van ?a - place) (road ?a ?b - place) (in ?p - parcel) (at ?p - parcel ?a - place))
  (:action drive :parameters (?a ?b - place) :precondition (and (van ?a) (road ?a ?b))
    :effect (and (van ?b) (not (van ?a))))
  (:action load :parameters (?p - parcel ?a - place) :precondition (and (van ?a) (at ?p ?a))
    :effect (and (in ?p) (not (at ?p ?a))))
  (:action unload :parameters (?p - parcel ?a - place) :precondition (and (van ?a) (in ?p))
    :effect (and (at ?p ?a) (not (in ?p)))))"""
TOWN_PROBLEM = """(define (problem town) (:domain post) (:objects a b c d e island - place p q r - parcel)
  (:init (van a) (at p b) (at q c) (at r d) (road a b) (road b c) (road c d) (road d e) (road e a)
    (road b a) (road d c))
  (:goal (and (at p e) (at q a))))"""
TANKS_DOMAIN = """(define (domain tanks) (:requirements :typing :numeric-fluents) (:types tank)
  (:functions (level ?t - tank) (water))
  (:action fill :parameters (?t - tank) :precondition (and (>= (water) 1) (< (level ?t) 9))
    :effect (and (increase (level ?t) 1) (decrease (water) 1))))"""
FARM_PROBLEM = """(define (problem farm) (:domain tanks) (:objects x y z - tank)
  (:init (= (level x) 0) (= (level y) 1) (= (level z) 0) (= (water) 12))
  (:goal (and (>= (level x) 6) (= (level y) 4))))"""
LAMPS_DOMAIN = """(define (domain lamps) (:requirements :adl) (:types lamp) (:predicates (lit ?l - lamp))
  (:action light :parameters (?l - lamp) :precondition (not (lit ?l)) :effect (lit ?l)))"""
HALL_PROBLEM = """(define (problem hall) (:domain lamps) (:objects a b c d e f - lamp) (:init)
  (:goal (forall (?l - lamp) (lit ?l))))"""


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("domain.pddl").write_text(POST_DOMAIN)
    Path("town.pddl").write_text(TOWN_PROBLEM)


def run_generate(*arguments):
    command = ["generate", "domain.pddl", *arguments, "--out", "out"]
    return CliRunner().invoke(main, command, catch_exceptions=False)


def read_all_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def load_problem_record(directory):
    return json.loads(next(Path(directory).glob("*/problems/*.json")).read_text())


def is_goal_achieved(case, goal):
    """Return whether the observations of `case` are a valid plan for `goal`, by unified-planning's validator."""
    reader = PDDLReader()
    problem_text = case.problem.text.replace("<HYPOTHESIS>", goal.replace(",", " "))
    problem = reader.parse_problem_string(case.domain.text, problem_text)
    plan = reader.parse_plan_string(problem, case.observations.text)
    return SequentialPlanValidator().validate(problem, plan).status == ValidationResultStatus.VALID


@pytest.mark.parametrize(
    ("domain", "problem", "origin"),
    [(POST_DOMAIN, TOWN_PROBLEM, "own"), (TANKS_DOMAIN, FARM_PROBLEM, "own"), (LAMPS_DOMAIN, HALL_PROBLEM, "part")],
    ids=["typed", "numeric", "quantified"],
)
def test_goals_are_reachable_distinct_and_of_similar_cost(domain, problem, origin):
    generated = generate(Source(domain), Source(problem), "out", candidates=3, observed=[100])
    cases, record = list(map(read_case, generated.cases)), load_problem_record("out")
    assert origin in record["origins"]
    assert [case.true_goal.text.strip() for case in cases] == record["goals"]
    assert all(is_goal_achieved(case, case.true_goal.text) for case in cases)
    plan_lengths = [len(case.observations.text.splitlines()) for case in cases]
    assert max(plan_lengths) <= min(plan_lengths) * 1.25 / 0.75
    witnesses = [
        case._replace(observations=Source("\n".join(plan))) for case, plan in zip(cases, record["plans"], strict=True)
    ]
    assert not any(
        is_goal_achieved(witness, other_case.true_goal.text) for witness, other_case in permutations(witnesses, 2)
    )


@pytest.mark.parametrize(
    "actor_options",
    [
        ["--agent", "bounded", "--set", "slip_prob=0.3"],
        ["--agent", "optimal"],
        ["--planner", "pyperplan", "--set", "search=bfs"],
    ],
    ids=lambda actor: actor[1],
)
def test_agents_and_planners_reach_the_true_goal(actor_options):
    result = run_generate("town.pddl", "--candidates", "2", "--observed", "100", *actor_options)
    assert (result.exit_code, result.stdout) == (0, f"2 cases are in {Path('out/post')}\n")
    cases = [read_case(path) for path in sorted(Path("out/post/100").iterdir())]
    assert all(is_goal_achieved(case, case.true_goal.text) for case in cases)
    step_count = sum(len(case.observations.text.splitlines()) for case in cases)
    assert (step_count > sum(load_problem_record("out")["costs"])) == ("slip_prob=0.3" in actor_options)


def test_a_domain_unsupported_by_the_planner_is_reported_once():
    Path("domain.pddl").write_text(TANKS_DOMAIN)
    Path("farm.pddl").write_text(FARM_PROBLEM)
    result = run_generate("farm.pddl", "--candidates", "2", "--planner", "pyperplan")
    assert result.exit_code == 2
    assert result.stderr.count("pyperplan failed: it does not support") == 1


def read_observed_steps(level, goal=1, sample_number=1):
    path = f"out/post/{level}/town_hyp-{goal}_{level}_{sample_number}.tar.bz2"
    return read_case(path).observations.text.splitlines()


def is_subsequence(subsequence, sequence):
    remaining_steps = iter(sequence)
    return all(step in remaining_steps for step in subsequence)


@pytest.mark.parametrize("noise_kind", ["replace", "insert"])
def test_steps_are_dropped_and_corrupted_at_the_requested_rates(noise_kind):
    options = {"observed": [30, 60, 100], "noise": [0, 25], "noise_kind": noise_kind}
    generate("domain.pddl", "town.pddl", "out", candidates=2, count=10, **options)
    corrupted_count = step_count = 0
    for goal, sample_number in [(goal, sample_number) for goal in (1, 2) for sample_number in range(1, 11)]:
        steps_30, steps_60, all_steps, noisy_steps = (
            read_observed_steps(level, goal, sample_number) for level in (30, 60, 100, "100-noise25")
        )
        assert is_subsequence(steps_30, steps_60) and is_subsequence(steps_60, all_steps)
        assert 0 <= len(steps_30) - 0.3 * len(all_steps) < 1
        if noise_kind == "insert":
            assert is_subsequence(all_steps, noisy_steps)
            corrupted_count += len(noisy_steps) - len(all_steps)
        else:
            assert [step.split()[0] for step in noisy_steps] == [step.split()[0] for step in all_steps]
            corrupted_count += sum(
                noisy_step != true_step for noisy_step, true_step in zip(noisy_steps, all_steps, strict=True)
            )
        step_count += len(all_steps)
    assert corrupted_count / step_count == pytest.approx(0.25, abs=0.03)
    assert len({tuple(read_observed_steps(30, 1, sample_number)) for sample_number in range(1, 11)}) > 3


def test_cases_use_the_standard_benchmark_format_and_can_be_recognised():
    domain, problem, _ = pddl.problem_files("block-words", "garden")
    generated = generate(domain, problem, "out", observed=[70], noise=[0, 10])
    with tarfile.open(generated.cases[0]) as archive:
        member_names = archive.getnames()
    assert member_names == ["domain.pddl", "template.pddl", "hyps.dat", "real_hyp.dat", "obs.dat"]
    case = read_case(generated.cases[0])
    assert len(load_task(case.domain, case.problem, case.goals).goals) == 5
    for summary in evaluate("out", gaps=True, finished=True, by="split"):
        assert (summary.cases, summary.failed) == (5, 0)
        assert summary.intervals["precision_last"].mean >= 0.8


def test_output_depends_on_the_seed_and_not_on_workers_or_formatting():
    pytest.importorskip("distributed")
    generate("domain.pddl", "town.pddl", "one", seed=3)
    generate("domain.pddl", "town.pddl", "other", seed=4)
    Path("town.pddl").write_bytes(f"\ufeff; é\n{TOWN_PROBLEM.upper()}".replace("\n", "\r\n").encode())
    assert run_generate("town.pddl", "domain.pddl", "--seed", "3", "--workers", "2").exit_code == 0
    assert read_all_files("out") == read_all_files("one")
    assert load_problem_record("one")["goals"] != load_problem_record("other")["goals"]
    assert json.loads(Path("one/post/settings.json").read_text())["seed"] == 3


def test_a_rerun_writes_only_what_is_missing(monkeypatch):
    def interrupt_generation(completed_count, total_count):
        if completed_count == 4:
            raise KeyboardInterrupt

    generate("domain.pddl", "town.pddl", "whole")
    with pytest.raises(KeyboardInterrupt):
        generate("domain.pddl", "town.pddl", "out", progress=interrupt_generation)
    original_inodes = {path: path.stat().st_ino for path in Path("out").rglob("*.bz2")}
    monkeypatch.setattr(benchmark, "generate_candidate_goals", None)
    assert len(generate("domain.pddl", "town.pddl", "out").cases) == 25
    assert len(original_inodes) == 10 and all(path.stat().st_ino == inode for path, inode in original_inodes.items())
    assert read_all_files("out") == read_all_files("whole")
    monkeypatch.setattr(benchmark.trajectories, "search_trajectory", None)
    generate("domain.pddl", Path("town.pddl").rename("moved.pddl"), "out", observed=[90])
    assert is_subsequence(read_observed_steps(70), read_observed_steps(90))


def test_an_output_directory_with_conflicting_content_is_rejected():
    generate("domain.pddl", "town.pddl", "out", observed=[100])
    original_files = read_all_files("out")
    with pytest.raises(InputError, match="seed was 0, and is now 1"):
        generate("domain.pddl", "town.pddl", "out", seed=1)
    Path("town.pddl").write_text(TOWN_PROBLEM.replace("(van a)", "(van b)"))
    with pytest.raises(InputError, match="a different problem named town"):
        generate("domain.pddl", "town.pddl", "out")
    assert read_all_files("out") == original_files
    Path("out/post/settings.json").write_text("[]")
    with pytest.raises(InputError, match="not a file that `generate` wrote"):
        generate("domain.pddl", "town.pddl", "out")
    Path("out/post/settings.json").unlink()
    with pytest.raises(InputError, match="holds other files"):
        generate("domain.pddl", "town.pddl", "out")


def test_a_failing_problem_does_not_stop_others_with_the_same_name():
    problem_texts = {
        "a": TOWN_PROBLEM,
        "b": TOWN_PROBLEM.replace("(at p e)", "(at p island)"),  # only the goal's other conjunct is reachable
        "c": TOWN_PROBLEM.replace("(van a)", "(van island)"),
        "d": TOWN_PROBLEM.replace("(van a)", "(vna a)").replace("(at q a)", "(ta q a)"),
    }
    for name, text in problem_texts.items():
        Path(name).mkdir()
        Path(name, "p.pddl").write_text(text)
    result = run_generate(*(f"{name}/p.pddl" for name in problem_texts), "--observed", "100")
    assert result.exit_code == 2
    assert "found only 0 of 5" in result.stderr and "2 of the problems" in result.stderr
    generated_names = {path.name.partition("_")[0] for path in Path("out/post/100").iterdir()}
    assert generated_names == {"a-p", "b-p"}
    assert "island" not in Path("out/post/problems/b-p.json").read_text()


def test_a_hidden_initial_state_is_refused():
    uncertain_problem = Source(TOWN_PROBLEM.replace("(at r d)", "(oneof (at r d) (at r a))"))
    generated = generate("domain.pddl", uncertain_problem, "out")
    assert not generated.cases and "without `oneof`" in generated.failures[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.pddl"], "cannot be read"),
        (["--observed", "0.3"], "from 1 to 100"),
        (["--noise", "0.2"], "from 1 to 100"),
        (["--candidates", "1"], "at least 2"),
        (["--candidates", "100000"], "from 2 to 200"),
        (["--agent", "nobody"], "unknown agent"),
        (["--agent", "optimal", "--set", "flip=0.1"], "no setting 'flip'"),
        (["--agent", "optimal", "--planner", "pyperplan"], "not both"),
        (["--planner", "pyperplam"], "did you mean 'pyperplan'"),
        (["--set", "search=bfs"], "needs an agent or a planner"),
        (["--set", "seed=1"], "set already"),
    ],
)
def test_invalid_options_are_rejected_before_generation(arguments, message):
    result = run_generate("town.pddl", *arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not Path("out").exists()


def test_percentages_accept_a_percent_sign():
    assert run_generate("town.pddl", "--observed", "30%,70%", "--candidates", "2").exit_code == 0
    assert {path.parent.name for path in Path("out").rglob("*.bz2")} == {"30", "70"}


def test_a_problem_file_passed_as_the_domain_is_named_in_the_error():
    with pytest.raises(InputError, match=r"town\.pddl: expected a PDDL domain"):
        generate("town.pddl", "domain.pddl", "out")
