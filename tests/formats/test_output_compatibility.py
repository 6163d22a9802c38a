"""Result records, benchmarks and synthesis files of released versions remain readable."""

import json
import shutil
from importlib.metadata import version

import pytest

from sips_up import generate, load_task, pddl, read_case, read_observations
from sips_up.evaluation.comparison import compare
from sips_up.evaluation.results_file import read_records
from sips_up.recognition.result import Result
from sips_up.synthesis import Program, Task
from tests.formats.scenarios import DATA_DIRECTORY, GENERATE_SETTINGS


def read_json(path):
    return json.loads(path.read_text())


def test_result_record_round_trips():
    record = read_json(DATA_DIRECTORY / "record.json")
    assert Result.from_record(record).record() == record


def test_result_record_of_release_0_1_0_keeps_its_values():
    expected = read_json(DATA_DIRECTORY / "0.1.0" / "record.json")
    actual = Result.from_record(expected).record()
    assert {key: actual[key] for key in expected} == expected


def test_results_file_can_be_summarized():
    records = list(read_records(DATA_DIRECTORY / "results.jsonl"))
    assert [record["posteriors"] for record in records] == [read_json(DATA_DIRECTORY / "results.jsonl")["posteriors"]]
    (summary,) = compare(records)
    assert (summary.method, summary.cases, summary.failed) == ("sips", 1, 0)


def test_generate_reuses_the_stored_benchmark(tmp_path):
    output_directory = shutil.copytree(DATA_DIRECTORY / "benchmark", tmp_path / "benchmark")
    manifest_path = output_directory / "block-words" / "settings.json"
    # `generate` extends a benchmark only with the version that created it.
    manifest = read_json(manifest_path) | {"version": version("sips-up")}
    manifest_path.write_text(json.dumps(manifest))
    expected = {path: path.read_bytes() for path in output_directory.rglob("*.tar.bz2")}
    domain, problem, _ = pddl.problem_files("block-words", "lamp")
    agent_path = DATA_DIRECTORY / "agents" / "custom.json"
    generated = generate(domain, problem, output_directory, agent=agent_path, **GENERATE_SETTINGS)
    assert {path: path.read_bytes() for path in generated.cases} == expected
    assert read_json(manifest_path) == manifest
    for case in map(read_case, generated.cases):
        task = load_task(case.domain, case.problem, case.goals)
        assert read_observations(task, case.observations)


def test_program_round_trips():
    program = Program.load(DATA_DIRECTORY / "program.json")
    assert json.loads(program.to_json()) == read_json(DATA_DIRECTORY / "program.json")
    assert str(program).splitlines() == [
        "ACC | CON -> DEC if (flip(target - pos < 40, slope 0.5) and flip(vel > 1.5, slope 2))"
        " or flip(abs(pos) > 99, slope 3)",
        "ACC -> CON",
    ]


def test_synthesis_task_loads():
    task = Task.load(DATA_DIRECTORY / "task.toml")
    assert list(task.labels) == ["ACC", "CON", "DEC"]
    assert (task.state["vel"], task.columns) == ("m/s", {"acc": "LA.acc"})
    assert task.controls["acc"].noise == 0.5
    state = dict.fromkeys(task.state, 6.0)
    assert task.compute_means(state, {"acc": 2.0}, "ACC") == pytest.approx({"acc": 3.0})
