"""`rank` gives each case of a log the same posterior as `recognize` on that case alone."""

import csv
import gc
import io
import json
import pickle

import numpy as np
import pandas
import pytest
from click.testing import CliRunner

from sips_up import GoalRecognizer, InputError, Simulator, Source, load_task, pddl, rank, recognize, start
from sips_up.cli.main import main
from sips_up.experiments.__main__ import main as experiments
from sips_up.loading.tables.event_logs import EventLog
from sips_up.ranking import event_logs, prefix_sharing
from sips_up.recognition.tracking.active_set import ActiveSetTracker
from tests.recognition.rooms import build_problem, format_walk, load_house_task

FILES = pddl.problem_files("doors-keys-gems", "crossroads")


@pytest.fixture(scope="module")
def task():
    return load_task(*FILES)


@pytest.fixture(scope="module")
def cases(task):
    """Action lists by case name, with common prefixes of several lengths. Some have a missing step."""
    simulator = Simulator(task, max_steps=6, slip_prob=0.1)
    trajectories = [simulator.run().actions for _ in range(5)]
    trajectories += [
        trajectories[0],
        trajectories[0][:3],
        trajectories[1][:2] + trajectories[1][3:],
        trajectories[1][:2] + trajectories[1][3:5],
    ]
    return {f"c{index}": actions for index, actions in enumerate(trajectories)}


def format_event_log(cases):
    rows = [(step, name, action) for name, actions in cases.items() for step, action in enumerate(actions)]
    return "case,action\n" + "".join(f"{row[1]},{row[2]}\n" for row in sorted(rows, key=lambda row: row[0]))


def run_rank(log, *options):
    arguments = ["rank", *map(str, FILES), "-", *map(str, options)]
    return CliRunner().invoke(main, arguments, input=log, catch_exceptions=False)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gaps": True, "finished": True, "seed": 3},
        {"agent": "human", "prior": [3, 1, 1], "explain": True},
        {"method": "landmarks", "gaps": True},
    ],
    ids=str,
)
def test_posteriors_match_recognize(task, cases, settings):
    rows = list(rank(task, Source(format_event_log(cases)), **settings))
    assert [row["case"] for row in rows] == list(cases)
    for row, actions in zip(rows, cases.values(), strict=True):
        expected = recognize(task, actions, **settings)
        assert row["posterior"] == expected.posteriors[-1].tolist()
        assert row["goal_1"] == task.labels[expected.posteriors[-1].argmax()]
        assert row["plausible"] == expected.plausible
        assert row.get("no_listed_goal") == expected.diagnostics[-1].get("no_listed_goal")


@pytest.mark.parametrize("finished", [False, True])
def test_hidden_initial_states_false_beliefs_and_queries_match_recognize(finished):
    task = load_house_task("(locked study) (oneof (key-in shed) (key-in attic))")
    cases = {"a": format_walk("hall", "porch", "shed"), "b": format_walk("hall", "porch", "hall", "stairs")}
    cases["c"] = ["(:failed (go hall study))", "(go hall stairs)"]
    for believed_problem in (None, build_problem("(key-in shed)")):
        settings = {"queries": ["(key-in attic)"], "believes": believed_problem, "finished": finished}
        for row in rank(task, Source(format_event_log(cases)), **settings):
            expected = recognize(task, cases[row["case"]], **settings)
            assert row["posterior"] == expected.posteriors[-1].tolist()
            assert row["(key-in attic)"] == expected.queries["(key-in attic)"][-1]


@pytest.mark.parametrize("max_size", [1, 2, 8])
def test_goal_sets_match_recognize(max_size):
    """The values of `max_size` give a short goal list, a long one, and too many goal sets to enumerate."""
    domain, problem_file, _ = pddl.problem_files("intrusion-detection", "office")
    formulas = " ".join(f"(:each (?h - host) ({predicate} ?h))" for predicate in ("mapped", "robbed", "defaced"))
    task = load_task(domain, problem_file, Source(f"(:subsets 1 {max_size} {formulas})"))
    assert bool(task.sets.spaces) == (max_size == 8)
    cases = {host: ["(scan wiki)", "(map-services wiki)", f"(scan {host})"] for host in ("mail", "shop")}
    for row in rank(task, Source(format_event_log(cases)), finished=True):
        expected = recognize(task, cases[row["case"]], finished=True)
        best_goal, coverage = expected.posteriors[-1].argmax(), (expected.coverage or [1])[-1]
        assert row.get("goals", task.goal_names)[np.argmax(row["posterior"])] == expected.goals[best_goal]
        assert row["probability_1"] == pytest.approx(expected.posteriors[-1, best_goal] * coverage)
        assert row["marginals"] == {name: history[-1] for name, history in expected.marginals.items()}


def test_trackers_of_previous_active_goals_are_garbage_collected(task):
    def count_trackers():
        gc.collect()
        return sum(type(instance) is ActiveSetTracker for instance in gc.get_objects())

    actions = Simulator(task, max_steps=8).run().actions
    location_goals = [fact for fact in task.facts if fact.startswith("(agent-in")]
    case_recognizer = prefix_sharing.TraceRecognizer(
        task.copy_with_goals(location_goals), "sips", False, {"shortlist": 2}, 1
    )
    initial_count = count_trackers()
    assert isinstance(case_recognizer.recognize_trace(tuple(actions)), prefix_sharing.TraceResult)
    assert count_trackers() == initial_count


def test_temporal_goals_match_recognize(task, cases):
    task = task.copy_with_goals([*task.goal_names, f"once: (sometime {task.goal_names[0]})"])
    for row in rank(task, Source(format_event_log(cases))):
        assert row["posterior"] == recognize(task, cases[row["case"]]).posteriors[-1].tolist()


def test_utterances_match_recognize():
    task = load_task(*pddl.problem_files("kitchen", "breakfast"))
    walk_action = "(walk person counter sink)"
    log = f'case,action\na,{walk_action}\na,"(:said ""Coffee, please"")"\nb,{walk_action}\n'
    utterance_row, action_only_row = rank(task, Source(log), others="robot")
    expected = recognize(task, [walk_action, '(:said "Coffee, please")'], others="robot").posteriors
    assert [action_only_row["posterior"], utterance_row["posterior"]] == expected[1:].tolist()
    assert "coffee" in utterance_row["goal_1"]


def test_a_data_frame_gives_the_same_rows_as_csv(task, cases):
    frame = pandas.read_csv(io.StringIO(format_event_log(cases)))
    expected = pandas.DataFrame(rank(task, Source(format_event_log(cases), "the data frame")))
    for input_frame in (frame, frame.set_index("case")):
        assert pandas.DataFrame(rank(task, input_frame)).equals(expected)


def test_common_prefixes_are_processed_once_and_batch_size_has_no_effect(task, cases, monkeypatch):
    update_calls, original_update = [], prefix_sharing.Sips.update
    monkeypatch.setattr(
        prefix_sharing.Sips, "update", lambda *arguments: update_calls.append(1) or original_update(*arguments)
    )
    rows = list(rank(task, Source(format_event_log(cases))))
    assert len(update_calls) == len(
        {tuple(actions[: index + 1]) for actions in cases.values() for index in range(len(actions))}
    )
    monkeypatch.setattr(prefix_sharing, "_MAX_CACHED_PREFIX", 2)
    monkeypatch.setattr(event_logs, "_INITIAL_BATCH_SIZE", 2)
    assert list(rank(task, Source(format_event_log(cases)))) == rows


def test_surprise_and_warnings_refer_to_the_log_lines_of_each_case(task, cases):
    log = format_event_log(cases)
    lines = dict(enumerate(log.splitlines(), 1))
    for row in list(rank(task, Source(log, "log")))[-2:]:
        observer, actions = start(task), cases[row["case"]]
        for action in actions:
            observer.observe(action)
        assert row["surprise"] == pytest.approx(-observer.log_marginal_likelihood / len(actions))
        assert lines[row["oddest_line"]] == f"{row['case']},{actions[2]}"
        assert row["warning"].startswith(f"log:{row['oddest_line']}: ")


def test_duplicate_goals_count_as_one(task, cases):
    task_with_duplicate = task.copy_with_goals([*task.goal_names, task.goal_names[0]])
    row = next(rank(task_with_duplicate, Source(format_event_log(cases)), top=9))
    assert sum(row[f"probability_{position}"] for position in (1, 2, 3)) == pytest.approx(1)
    assert "goal_4" not in row


def test_engine_rank_matches_the_rank_function(task, cases):
    log = Source(format_event_log(cases))
    with GoalRecognizer(params={"seed": 2}) as engine:
        assert list(engine.rank(task, None, log)) == list(rank(task, log, seed=2))


def test_invalid_settings_are_rejected_before_iteration(task, cases):
    with pytest.raises(InputError, match="did you mean 'gaps'"):
        rank(task, Source(format_event_log(cases)), gap=True)


def test_a_failed_case_gets_an_error_row_and_csv_formulas_are_escaped(cases):
    result = run_rank(format_event_log({"bad": ["(fly)"], "=1+1": cases["c0"]}))
    failed_row, valid_row = csv.DictReader(io.StringIO(result.stdout))
    assert result.exit_code == 0 and "1 of 2 cases failed" in result.stderr
    assert ":2: unknown action 'fly'" in failed_row["error"] and not failed_row["goal_1"]
    assert (valid_row["case"], valid_row["error"]) == ("'=1+1", "")
    assert run_rank(format_event_log({"bad": [cases["c0"][0], "(fly)"]})).exit_code == 2


def test_the_output_file_replaces_only_a_ranking(task, cases, tmp_path):
    output_path = tmp_path / "ranked.jsonl"
    for _ in range(2):
        assert run_rank(format_event_log(cases), "--out", output_path).exit_code == 0
    rows = list(map(json.loads, output_path.read_text().splitlines()))
    assert [row["posterior"] for row in rows] == [
        row["posterior"] for row in rank(task, Source(format_event_log(cases)))
    ]
    output_path.write_text("case,action\n")
    assert run_rank(format_event_log(cases), "--out", output_path).exit_code == 2
    assert output_path.read_text() == "case,action\n"


def test_workers_give_the_same_rows_in_the_same_order(task, cases, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(event_logs, "_CASES_PER_JOB", 2)
    log = Source(format_event_log(cases) + "bad,(fly)\n")
    assert list(rank(task, log, workers=2)) == list(rank(task, log))


def test_a_case_that_kills_its_worker_does_not_affect_other_cases(task, cases):
    def map_with_worker_crash(function, jobs):
        remote_function = pickle.loads(pickle.dumps(function))
        for job in jobs:
            yield job, None if any(case.name == "c1" for _, case in job) else remote_function(job)

    logged_cases = list(EventLog(task, Source(format_event_log(cases))))[:3]
    ranker = event_logs._Ranker(task, "sips", False, {}, 3, "log")
    rows = dict(event_logs._run_ranking_jobs(map_with_worker_crash, ranker, [list(enumerate(logged_cases))]))
    assert [rows[index]["error"] for index in range(3)] == [None, "its worker died, twice", None]


def test_the_rank_experiment_reports_no_difference_from_infer(tmp_path):
    arguments = ["rank", "--cases", "4", "--sizes", "1", "--out", str(tmp_path)]
    assert CliRunner().invoke(experiments, arguments, catch_exceptions=False).exit_code == 0
    [row] = json.loads((tmp_path / "results.json").read_text())["sizes"]
    assert (row["cases"], row["largest difference from infer"]) == (4, 0)
    assert np.isfinite(row["CPU seconds"])


def test_an_xlsx_output_path_is_rejected(cases, tmp_path):
    assert "end its name in .csv" in run_rank(format_event_log(cases), "--out", tmp_path / "r.xlsx").stderr
    assert not list(tmp_path.iterdir())


def test_an_interrupted_ranking_reports_that_its_file_is_incomplete(cases, tmp_path, monkeypatch):
    def yield_row_then_interrupt(*_):
        yield {"case": "c0", "warning": None, "error": None}
        raise KeyboardInterrupt

    monkeypatch.setattr(event_logs, "_iterate_rows", yield_row_then_interrupt)
    assert "holds only the first cases" in run_rank(format_event_log(cases), "--out", tmp_path / "r.csv").stderr
