import csv
import itertools
import json
import logging
import sys
import tarfile
from dataclasses import replace

import numpy as np
import pytest

from sips_up.agents.presets import AGENTS
from sips_up.errors import InputError, MissingExtraError
from sips_up.evaluation import suite
from sips_up.evaluation.comparison import OVERALL_GROUP, compare, write_csv
from sips_up.evaluation.results_file import read_records
from sips_up.evaluation.suite import evaluate, run_suite
from sips_up.plots.comparison import comparison_figure
from tests.evaluation.toy_methods import Counter, strip_timings, write_case

pytestmark = pytest.mark.usefixtures("toy_methods")


@pytest.fixture
def cases_directory(tmp_path):
    for name in "abc":
        write_case(tmp_path / "cases" / name)
    return tmp_path / "cases"


@pytest.fixture
def results_path(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def executed_cases(monkeypatch):
    """A list that collects the name of each case that is run rather than reused."""
    names, run_job = [], suite.run_job
    monkeypatch.setattr(suite, "run_job", lambda job: names.append(job.case.path.name) or run_job(job))
    return names


def test_a_setting_is_passed_only_to_methods_that_accept_it(cases_directory):
    counter_record, oracle_record = run_suite(cases_directory / "a", ["counter", "oracle"], factor=3.0)
    assert counter_record["posteriors"][1] == pytest.approx([0.2, 0.6, 0.2])
    assert "factor" not in oracle_record["settings"]
    with pytest.raises(InputError, match=r"none of counter, oracle has a setting 'factr'.*'factor'"):
        run_suite(cases_directory, ["counter", "oracle"], factr=3.0)


def test_failing_cases_do_not_affect_other_cases(cases_directory, results_path):
    write_case(cases_directory / "bug")
    write_case(cases_directory / "nan")
    write_case(cases_directory / "typo", "(go c0 c1)\n(og c1 c2)")
    (cases_directory / "torn.tar.bz2").write_bytes(b"BZh9")
    (write_case(cases_directory / "judged") / "judgements.csv").write_text("step,a,b,c\n5,1,0,0\n")
    records = run_suite(cases_directory, "faulty", out=results_path)
    errors = {record["case"].rpartition("/")[2]: record.get("error") for record in records}
    assert [errors[name] for name in "abc"] == [None] * 3
    assert errors["bug"].startswith("ZeroDivisionError: oops (")
    assert "not a number" in errors["nan"]
    assert "obs.dat:2" in errors["typo"]
    assert "archive" in errors["torn.tar.bz2"]
    assert "step 5 is judged, but only 4" in errors["judged"]
    assert sorted(read_records(results_path), key=lambda record: record["case"]) == records


def test_an_archive_gives_the_same_record_as_its_directory(cases_directory):
    with tarfile.open(cases_directory / "a.tar.bz2", "w:bz2") as archive:
        archive.add(cases_directory / "a", ".")
    directory_record, archive_record = strip_timings(
        run_suite([cases_directory / "a", cases_directory / "a.tar.bz2"], "counter", noisy=True)
    )
    assert {**directory_record, "case": ""} == {**archive_record, "case": ""}


def test_an_interrupted_run_resumes_without_repeating_cases(cases_directory, results_path, executed_cases):
    def interrupt_after_case_b(record, total_count):
        if record["case"].endswith("b"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_suite(cases_directory, "counter", out=results_path, progress=interrupt_after_case_b)
    partial_records = read_records(results_path)
    assert run_suite(cases_directory, "counter", out=results_path)[:2] == partial_records
    assert executed_cases == ["a", "b", "c"]


@pytest.mark.parametrize(("prefix_length", "rerun_case"), [(1, "c"), (12, "c"), (200, "c"), (-1, "")])
def test_a_case_with_a_truncated_record_is_rerun(
    cases_directory, results_path, executed_cases, prefix_length, rerun_case
):
    run_suite(cases_directory, "counter", out=results_path)
    *complete_lines, last_line = results_path.read_text().splitlines(keepends=True)
    results_path.write_text("".join(complete_lines) + last_line[:prefix_length])
    write_case(cases_directory / "d")
    records = run_suite(cases_directory, "counter", out=results_path)
    assert "".join(executed_cases) == f"abc{rerun_case}d"
    assert list(map(json.loads, results_path.read_text().splitlines())) == records


def test_only_changed_and_failed_cases_are_rerun(cases_directory, results_path, executed_cases, monkeypatch):
    write_case(cases_directory / "c", "(--)")
    run_suite(cases_directory, "counter", out=results_path, prior=np.array([1, 2, 1]))
    write_case(cases_directory / "b", true_goal="(at c1)")
    write_case(cases_directory / "c")
    monkeypatch.chdir(cases_directory)
    run_suite(["./a", "b", "c"], "counter", out=results_path, prior=[1, 2, 1], seed=0)
    run_suite("a", "oracle", out=results_path, prior=[1, 2, 1])
    assert "".join(executed_cases) == "abcbca"
    assert [json.loads(line)["true_goal"] for line in results_path.read_text().splitlines()] == [2, 1, 2, 2]


@pytest.mark.parametrize("method", ["counter", "oracle"])
@pytest.mark.parametrize("changed_settings", [{"seed": 1}, {"gaps": True}, {"finished": True}, {"prior": [1, 2, 3]}])
def test_resuming_with_different_settings_is_rejected(cases_directory, results_path, method, changed_settings):
    run_suite(cases_directory / "a", "counter", out=results_path)
    original_bytes = results_path.read_bytes()
    with pytest.raises(InputError, match=f"other settings .{next(iter(changed_settings))} was"):
        run_suite(cases_directory, method, out=results_path, **changed_settings)
    assert results_path.read_bytes() == original_bytes


def test_a_results_file_with_only_errors_accepts_different_settings(cases_directory, results_path):
    assert all("error" in record for record in run_suite(cases_directory, "counter", out=results_path, prior=[1]))
    assert run_suite(cases_directory, "counter", out=results_path) == read_records(results_path)


@pytest.mark.parametrize(
    "content", [b"my notes", b'{"a": 1}\n', b"[1]", b"\xff\xfe\x00", b'{"format": 1, "ca\n\n', b'{"format": 2, "ca']
)
def test_a_file_in_another_format_is_rejected_and_not_modified(cases_directory, results_path, content):
    results_path.write_bytes(content)
    with pytest.raises(InputError, match=r"results\.jsonl:1: not a result record"):
        run_suite(cases_directory, "counter", out=results_path)
    assert results_path.read_bytes() == content


@pytest.mark.skipif(sys.platform == "win32", reason="no advisory locks")
def test_two_runs_cannot_share_a_file(cases_directory, results_path):
    with pytest.raises(InputError, match="another run"):
        run_suite(
            cases_directory,
            "counter",
            out=results_path,
            progress=lambda *_: run_suite(cases_directory, "counter", out=results_path),
        )


def test_missing_dask_gives_the_install_command(cases_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[dask\]"'):
        run_suite(cases_directory, "counter", workers=2)


def test_records_are_grouped_by_domain_directory_and_split(tmp_path):
    write_case(tmp_path / "x/100/a", domain="ONE")
    write_case(tmp_path / "x/100/b", domain="one")
    write_case(tmp_path / "x/30/a", domain="one", true_goal=None)
    write_case(tmp_path / "y/100/a", domain="two", true_goal="(at c0)")
    write_case(tmp_path / "y/100/b", "(--)", domain="two")
    records = run_suite(tmp_path, "counter")

    def summarize_by_group(grouping):
        return {summary.group: summary for summary in compare(records, grouping)}

    assert [(name, summary.cases, summary.failed) for name, summary in summarize_by_group("domain").items()] == [
        ("one", 3, 0),
        ("two", 1, 1),
        (OVERALL_GROUP, 4, 1),
    ]
    assert list(summarize_by_group("folder")) == ["x/30", "x/100", "y/100", OVERALL_GROUP]
    splits = summarize_by_group("split")
    assert not splits["30"].accuracy
    assert splits["100"].accuracy["p"].mean[-1] == pytest.approx((4 / 9 + 1 / 9) / 2)


def test_step_costs_exclude_loading_time(cases_directory):
    (record,) = run_suite(cases_directory / "a", "counter")
    record.update(load_seconds=10.0, start_seconds=4.0, step_seconds=[1.0, 1.0, 2.0, 4.0])
    costs = {name: summary.mean for name, summary in compare([record])[0].costs.items()}
    assert list(costs.values()) == [6, 4, 2, 3, 40]


def test_user_text_is_escaped_in_csv_and_figure(tmp_path):
    write_case(tmp_path / r"=$\oops$" / "a")
    summaries = evaluate(tmp_path, ["counter", "oracle"], by="split")
    write_csv(summaries, tmp_path / "table.csv")
    counter_row, oracle_row = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert counter_row["group"] == r"'=$\oops$"
    assert (counter_row["precision_last"], counter_row["precision_last_se"]) == ("0.5", "")
    assert (oracle_row["oracle"], oracle_row["p_q2"]) == ("True", "1.0")
    figure = comparison_figure(summaries)
    figure.draw_without_rendering()  # would raise if the name were read as TeX
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["counter", "oracle (oracle)", "flat guess"]


def test_a_warning_is_recorded_for_each_case_and_logged_once(cases_directory, caplog, monkeypatch):
    def log_warning(self):
        logging.getLogger("sips_up").warning("gave up after %d nodes", len(caplog.records))

    monkeypatch.setattr(Counter, "close", log_warning)
    records = run_suite(cases_directory, "counter")
    assert [len(record["warnings"]) for record in records] == [1, 1, 1]
    (message,) = caplog.messages
    assert message.startswith(f"{cases_directory / 'a'}: gave up after 0 nodes")


def test_an_agent_file_is_recorded_by_its_content(cases_directory, results_path, executed_cases, tmp_path):
    agent_path = tmp_path / "agent.json"
    agent_path.write_text('{"format": 1, "agent": {"slip_prob": 0.25}}')
    file_records = run_suite(cases_directory, agent=str(agent_path), out=results_path)
    object_records = run_suite(cases_directory, agent=replace(AGENTS["paper"], slip_prob=0.25))
    assert [record["posteriors"] for record in file_records] == [record["posteriors"] for record in object_records]
    executed_cases.clear()
    moved_path = agent_path.rename(tmp_path / "moved.json")
    assert run_suite(cases_directory, agent=moved_path, out=results_path) == file_records
    moved_path.write_text('{"format": 1, "agent": {"slip_prob": 0.5}}')
    with pytest.raises(InputError, match=r"agent\.slip_prob was 0\.25, and is now 0\.5"):
        run_suite(cases_directory, agent=moved_path, out=results_path)
    with pytest.raises(InputError, match="unknown agent"):
        run_suite(cases_directory, agent=agent_path)
    assert not executed_cases


def test_one_relative_path_in_two_directories_is_two_cases(tmp_path, results_path, executed_cases, monkeypatch):
    for goal in (1, 2):
        write_case(tmp_path / f"study{goal}" / "a", true_goal=f"(at c{goal})")
    for goal in (1, 2, 1, 2):
        monkeypatch.chdir(tmp_path / f"study{goal}")
        run_suite("a", "counter", out=results_path)
    assert [record["true_goal"] for record in read_records(results_path)] == [1, 2]
    assert [summary.group for summary in compare(read_records(results_path), "folder")] == ["study1", "study2"]
    assert len(executed_cases) == 2


@pytest.mark.parametrize("has_working_directory", [True, False])
def test_results_are_reused_after_the_cases_directory_is_moved(
    cases_directory, results_path, executed_cases, monkeypatch, has_working_directory
):
    write_case(cases_directory / "c", "(--)")
    monkeypatch.chdir(cases_directory)
    records = run_suite(".", "counter", out=results_path)
    if not has_working_directory:
        for record in records:
            del record["working_directory"]
        results_path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    monkeypatch.chdir(cases_directory.rename(cases_directory.with_name("moved")))
    assert run_suite(".", "counter", out=results_path) == read_records(results_path)
    assert "".join(executed_cases) == "abcc"


def test_a_corrupt_record_is_accepted_or_raises_input_error(cases_directory, results_path):
    (cases_directory / "a" / "judgements.csv").write_text("step,c0,c1,c2\n1,.2,.5,.3\n")
    (record,) = run_suite(cases_directory / "a", "counter", out=results_path)
    invalid_judgements = [{"steps": [9], "probabilities": [[1, 0, 0]]}, {"steps": [1], "probabilities": [[1]]}]
    invalid_values = [None, "x", -1, 7, 1.5, 10**400, [], [None], ["x"], [[]], [[1, 2]], {}, *invalid_judgements]
    rejected_fields = set()
    for field, value in itertools.product(record, invalid_values):
        results_path.write_text(json.dumps({**record, field: value}) + "\n")
        try:
            compare(read_records(results_path), "folder")
            evaluate(cases_directory / "a", "counter", out=results_path)
        except InputError as error:
            assert error.source == str(results_path)
            rejected_fields.add(field)
    assert {"settings", "true_goal", "posteriors", "step_seconds", "judgements"} <= rejected_fields
