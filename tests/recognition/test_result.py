import json
import subprocess
import sys
import time
from time import process_time

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from sips_up.errors import InputError
from sips_up.loading import load_task
from sips_up.recognition.result import Result, format_json_line, recognize
from tests.evaluation.toy_methods import OBSERVATIONS_TEXT, Counter, write_case

pytestmark = pytest.mark.usefixtures("toy_methods")
BUSY_LOOP_SCRIPT = "import time\nwhile time.process_time() < 0.1: pass"


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    case = write_case(tmp_path_factory.mktemp("case"))
    return load_task(case / "domain.pddl", case / "template.pddl", case / "hyps.dat")


def test_finished_changes_the_last_row_only(task):
    unfinished = recognize(task, ["; a comment", "", *OBSERVATIONS_TEXT.splitlines()], "counter")
    finished = recognize(task, OBSERVATIONS_TEXT, "counter", finished=True)
    assert unfinished.posteriors[-1] == pytest.approx(np.array([1, 4, 4]) / 9)
    assert finished.posteriors[-1].tolist() == [0, 0, 1]
    assert (unfinished.posteriors[:-1] == finished.posteriors[:-1]).all()
    assert (finished.nodes, len(finished.step_seconds)) == (40, 4)
    assert recognize(task, [], "counter", finished=True).posteriors.tolist() == [[1 / 3] * 3]


def test_an_oracle_previews_and_is_labelled(task):
    result = recognize(task, OBSERVATIONS_TEXT, "oracle")
    assert result.oracle
    assert result.posteriors[1].tolist() == [0, 0, 1]


def test_the_observer_is_closed_after_an_error(task, monkeypatch):
    closed = []
    monkeypatch.setattr(Counter, "close", lambda self: closed.append(self))
    with pytest.raises(InputError, match="observations:2: no waiting"):
        recognize(task, ["(go c0 c1)", "(--)"], "counter")
    assert len(closed) == 1


def test_kernel_load_child_process_and_foreign_time_are_attributed_correctly(task, monkeypatch):
    def simulate_kernel_load():
        with global_compiler_lock:
            end_time = process_time() + 0.1
            while process_time() < end_time:
                pass

    def fake_update(self, observation):
        if observation.line == 1:
            simulate_kernel_load()
        elif observation.line == 2 and sys.platform != "win32":
            subprocess.run([sys.executable, "-S", "-c", BUSY_LOOP_SCRIPT], check=True)
        elif observation.line == 3:
            self.foreign_seconds = 7.0
        return self.prior

    monkeypatch.setattr(Counter, "update", fake_update)
    result = recognize(task, OBSERVATIONS_TEXT, "counter")
    kernel_seconds, child_seconds, foreign_seconds, _ = result.step_seconds
    assert result.load_seconds - result.start_seconds >= 0.1 > kernel_seconds
    assert child_seconds >= 0.07
    assert round(foreign_seconds) == 7


def test_a_record_round_trips_through_strict_json(task):
    result = recognize(task, OBSERVATIONS_TEXT, "counter", explain=True)
    record = json.loads(format_json_line(result.record()), parse_constant=pytest.fail)
    assert [step["surprise"] for step in record["diagnostics"]] == [0.25, 0.25, None, 0.25]
    assert Result.from_record({**record, "new": 1}).record() == record


@pytest.mark.parametrize(
    "record",
    [
        {"format": 2},
        {"format": 1, "error": "no"},
        {"format": 1, "method": "m", "goals": ["a"], "posteriors": [[0.5, 0.5]]},
    ],
)
def test_invalid_records_are_rejected(record):
    with pytest.raises(InputError):
        Result.from_record(record)


def test_the_notebook_display_is_escaped_and_bounded():
    posteriors = np.full((5000, 100), 0.01)
    html = Result(("<b>",) * 100, posteriors, "<i>", observations=["<u>"] * 4999)._repr_html_()
    assert not any(tag in html for tag in ("<b>", "<i>", "<u>"))
    assert "&lt;b&gt;" in html
    assert html.count("<tr>") < 70


def test_where_cpu_time_is_coarse_elapsed_time_is_counted_once(task, monkeypatch):
    def fake_update(self, observation):
        time.sleep(0.01)
        self.foreign_seconds = 1000.0
        return self.prior

    monkeypatch.setattr("sips_up.compilation.clock.COUNTS_CPU", False)
    monkeypatch.setattr(Counter, "update", fake_update)
    assert all(0.01 <= seconds < 1000 for seconds in recognize(task, OBSERVATIONS_TEXT, "counter").step_seconds)
