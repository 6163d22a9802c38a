import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from sips_up import InputError, Method, UnsupportedError, evaluate
from sips_up.cli.main import main
from sips_up.evaluation import suite
from sips_up.evaluation.comparison import compare
from sips_up.evaluation.results_file import read_records
from sips_up.evaluation.suite import run_suite
from sips_up.plots.comparison import create_reliability_figure
from sips_up.recognition.plausible import find_plausible_goals
from tests.evaluation.toy_methods import Counter, strip_timings, write_case

pytestmark = pytest.mark.usefixtures("toy_methods")
CUSTOM_METHOD_SOURCE = """
from tests.evaluation.toy_methods import Counter

class Eager(Counter):
    def __init__(self, task, zeal=3.0, **settings):
        super().__init__(task, **{**settings, "factor": zeal})
"""


@pytest.fixture(autouse=True)
def case_files(tmp_path, monkeypatch):
    """Four problems, each with two cases."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for cell_count in range(3, 7):
        write_case(tmp_path / f"cases/{cell_count}a", cell_count=cell_count)
        write_case(tmp_path / f"cases/{cell_count}b", "(go c0 c1)", cell_count, "(at c1)")
    Path("mine.py").write_text(CUSTOM_METHOD_SOURCE)
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def forbid_reruns(monkeypatch):
    """A function after whose call the test fails if any job runs."""
    return lambda: monkeypatch.setattr(suite, "run_job", lambda job: pytest.fail("it ran again"))


def run_evaluate(*methods, extra_arguments=()):
    arguments = [argument for method in methods for argument in ("--method", method)]
    return CliRunner().invoke(main, ["evaluate", "cases", *arguments, *extra_arguments], catch_exceptions=False)


def test_a_method_is_specified_by_module_file_or_class():
    result = run_evaluate("mine:Eager", "keen: mine.py:Eager zeal=9", extra_arguments=["--out", "r"])
    assert (result.exit_code, result.stderr) == (0, "")
    module_record, file_record = read_records("r")[:2]
    assert (module_record["method"], file_record["method"]) == ("mine:Eager", "keen")
    assert module_record["posteriors"][1] == pytest.approx([0.2, 0.6, 0.2])
    (class_record,) = run_suite("cases/3a", Counter, factor=9)
    assert (class_record["method"], class_record["posteriors"]) == ("Counter", file_record["posteriors"])


def test_a_scripts_class_runs_on_workers():
    pytest.importorskip("distributed")
    namespace = {"__name__": "__main__"}
    exec(CUSTOM_METHOD_SOURCE, namespace)
    methods = [Method(namespace["Eager"], zeal=5), "mine:Eager"]
    worker_records = run_suite("cases/3a", methods, workers=2)
    assert strip_timings(worker_records) == strip_timings(run_suite("cases/3a", methods))
    assert [record["posteriors"][1][1] for record in worker_records] == pytest.approx([5 / 7, 0.6])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        (["mine:Eagre"], "no class 'Eagre'; did you mean 'Eager'"),
        (["nowhere:Eager"], "cannot import nowhere"),
        (["nowhere.py:Eager"], "nowhere.py: no such file"),
        (["broken:Eager"], "broken.py:2: cannot import broken: ZeroDivisionError"),
        (["json.py:Eager"], "another module is named json"),
        (["json:loads"], "is not a subclass of"),
        (["sips_up.recognition.observer:Observer"], "does not define `update`"),
        (["counter factr=2"], "did you mean 'factor'"),
        (["counter noisy"], "NAME=VALUE"),
        (["counter factor=x"], "not a valid float"),
        (["counter factor='2"], "--method takes"),
        ([""], "--method takes"),
        (["a: counter", "a: oracle"], "two methods have the label 'a'"),
    ],
)
def test_an_invalid_method_prints_a_one_line_error(methods, message):
    Path("broken.py").write_text("\n1 / 0")
    Path("json.py").write_text(CUSTOM_METHOD_SOURCE)
    result = run_evaluate(*methods)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_posterior_that_is_not_normalised_is_not_scored():
    class UnnormalizedMethod(Counter):
        def update(self, observation):
            return super().update(observation) / 2

    assert "must sum to 1" in run_suite("cases/3a", UnnormalizedMethod)[0]["error"]


def test_an_unsupported_error_is_logged_once(caplog):
    class UnsupportedMethod(Counter):
        def __init__(self, task, **settings):
            raise UnsupportedError("no gaps, please")

    unsupported_summary, counter_summary = evaluate("cases", [UnsupportedMethod, "counter"], gaps=True)
    assert (unsupported_summary.failed, counter_summary.cases) == (8, 8)
    assert caplog.text.count("no gaps, please") == 1
    assert len(caplog.messages) == 2


def test_differences_are_paired_by_case_and_resampled_by_problem():
    methods = ["counter", Method("counter", "keen", factor=5), Method("counter", finished=True)]
    records = run_suite("cases", methods)
    comparison = compare(records, measures=["p_last", "p_q2"])
    problem_means = np.reshape([record["posteriors"][-1][record["true_goal"]] for record in records], (4, 2, 3)).mean(1)
    reference = stats.ttest_rel(problem_means[:, 1], problem_means[:, 0])
    difference = comparison[1].differences["p_last"]
    assert (difference.low, difference.high, difference.p) == pytest.approx(
        (*reference.confidence_interval(), reference.pvalue)
    )
    most_significant = min(
        (estimate for summary in comparison for estimate in summary.differences.values()),
        key=lambda estimate: estimate.p,
    )
    assert most_significant.p_corrected == pytest.approx(4 * most_significant.p)
    assert not comparison[0].differences
    assert compare(records, resample="case")[1].differences["p_q2"].problems == 8

    frame = comparison.to_frame().set_index(["method", "measure"])
    assert frame.loc[("keen", "p_last"), "p"] == difference.p
    assert frame.loc[("counter finished=True", "p_last"), "mean"] == 1
    assert frame.loc[("flat guess", "p_q2"), "mean"] == pytest.approx(np.mean(1 / np.arange(3, 7)))
    method_means = comparison.cases_frame().groupby("method")["p_last"].mean()
    assert method_means["keen"] == pytest.approx(problem_means[:, 1].mean())

    unpaired = compare([{**records[0], "error": "oops"}, *records[:0:-1]])
    assert [summary.differences["p_q2"].cases for summary in unpaired[1:]] == [7, 7]


def test_problem_identity_ignores_the_formatting_of_the_initial_state():
    template = Path("cases/3b/template.pddl")
    text = template.read_text().replace("(problem p)", "(problem q) ; another\n")
    template.write_text(text.replace("(at c0) (link c0 c1)", "(link c0 c1)\n(at c0)").upper())
    assert len({record["problem"] for record in run_suite("cases", "counter")}) == 4


def test_labels_are_escaped_in_latex_and_markdown():
    label = r"[a]_b & 5% $\x|<i>*--"
    export_options = ["--latex", "t.tex", "--markdown", "t.md", "--csv", "t.csv", "--reliability", "r.svg"]
    for _ in range(2):  # the second run overwrites the first run's files
        result = run_evaluate(f"{label}: counter", "oracle", extra_arguments=[*export_options, "--measure", "p_last"])
        assert result.exit_code == 0
    latex, markdown = Path("t.tex").read_text(), Path("t.md").read_text(encoding="utf-8")
    escaped_label = r"{[}a{]}\_b \& 5\% \$\textbackslash{}x\textbar{}\textless{}i\textgreater{}{*}-{}-"
    assert latex.count(escaped_label) == 2  # its row, and the caption of the differences
    assert "\n" + r"oracle (oracle) & $1.00 \pm 0.00$ &" in latex
    assert latex.count("corridor") == latex.count("(domain corridor)}") == 2
    assert "Holm" not in latex  # one test needs no correction
    assert r"| corridor | \[a\]\_b \& 5% \$\\x\|\<i\>\*-- |" in markdown
    assert "|  | flat guess | 0.24±0.12 |" in markdown
    _, oracle_row = csv.DictReader(Path("t.csv").read_text().splitlines())
    assert 0 < float(oracle_row["p_last_difference_low"]) < float(oracle_row["p_last_difference"])


def test_the_reliability_plot_shows_confidence_against_accuracy():
    comparison = evaluate(["cases/4a"], [Method("oracle", r"$\oops$")])
    figure = create_reliability_figure(comparison)
    figure.draw_without_rendering()
    # Q1 is the prior over four goals, and the oracle gives the true goal probability 1 at the other three rows.
    assert figure.axes[0].collections[0].get_offsets().tolist() == [[0.25, 0.25], [1, 1]]


def test_each_label_resumes_with_its_own_settings_and_code(forbid_reruns):
    methods = ["counter", Method("counter", "keen", factor=5), "mine:Eager"]
    original_records = run_suite("cases", methods, out="r")
    original_bytes = Path("r").read_bytes()
    forbid_reruns()
    Path("mine.py").write_text(f"{CUSTOM_METHOD_SOURCE}\n# a remark")
    assert run_suite("cases", methods, out="r") == original_records
    with pytest.raises(InputError, match="factor was 5, and is now 6"):
        run_suite("cases", Method("counter", "keen", factor=6), out="r")
    with pytest.raises(InputError, match="other code under the label 'keen'"):
        run_suite("cases", Method("oracle", "keen"), out="r")
    Path("mine.py").write_text(CUSTOM_METHOD_SOURCE.replace("3.0", "4.0"))
    del sys.modules["mine"]
    with pytest.raises(InputError, match="other code under the label 'mine:Eager'"):
        run_suite("cases", methods, out="r")
    del sys.modules["mine"]
    run_suite("cases", "counter", out="r")
    assert "mine" not in sys.modules  # a file's records never cause an import
    assert Path("r").read_bytes() == original_bytes


def test_a_labelled_method_rejects_resuming_with_different_run_settings():
    run_suite("cases/3a", Method("counter", "seeded", seed=5), out="r")
    run_suite("cases/3a", Method("counter", "plain"), out="r")
    with pytest.raises(InputError, match=r"plain with other settings .seed was 0"):
        run_suite("cases/3a", "oracle", seed=1, out="r")


def test_plausible_goals_match_hand_computed_sets():
    assert find_plausible_goals(np.array([0.6, 0.3, 0.1])) == [0, 1]
    assert find_plausible_goals(np.full(1000, 0.001)) == list(range(1000))
    assert find_plausible_goals(np.array([0.1, 0.8, 0.1]), [0, 1, 0]) == [0, 1, 2]
    assert find_plausible_goals(np.array([0.1, 0.8, 0.1])) == [1]


def test_sets_of_goals_are_scored_against_a_solution():
    write_case(Path("cases/3a"), true_goal="(at c0)")
    Path("cases/3a.solution").write_bytes("\ufeff(AT C0)\r\n\r\n(at c2)\r\n".encode())
    (summary,) = evaluate("cases/3a", "counter", factor=5, out="r")
    assert [read_records("r")[0][name] for name in ("plausible", "solution")] == [[1, 2], [0, 2]]
    set_measures = ("accuracy", "spread", "agreement")
    assert [summary.intervals[name].mean for name in set_measures] == [0, 2, 1 / 3]
    assert [summary.flat[name].mean for name in set_measures] == [1, 3, 2 / 3]
    assert "agreement" in run_evaluate("counter").stdout


def test_non_enumerable_goal_sets_have_no_uniform_baseline_or_solution():
    case = write_case(Path("sets/a"), cell_count=30)
    (case / "hyps.dat").write_text("(:subsets 1 5 (:each (?a) (at ?a)))")
    (summary,) = evaluate(case, finished=True)
    assert (summary.intervals["accuracy"].mean, summary.flat) == (1, {})
    Path("sets/a.solution").write_text("(at c2)")
    assert "can all be listed" in run_suite(case)[0]["error"]


def test_older_records_are_compared_but_not_mixed_with_new_ones():
    records = run_suite("cases", "counter", out="r")
    legacy_records = [
        {key: value for key, value in record.items() if key not in ("plausible", "problem")} for record in records
    ]
    Path("r").write_text("".join(f"{json.dumps(record | {'version': '0.1.0'})}\n" for record in legacy_records))
    assert compare(read_records("r"))[0].intervals == compare(records)[0].intervals
    with pytest.raises(InputError, match="version was"):  # that version had a different default agent
        run_suite("cases", "counter", out="r")


def test_new_solutions_need_no_rerun(forbid_reruns):
    run_suite("cases", "counter", out="r")
    forbid_reruns()
    for text, expected_indices in ("(at c1)", [1]), ("(at c2)", [2]):
        Path("cases/3a/reference.solution").write_text(text)
        assert run_suite("cases", "counter", out="r")[0]["solution"] == expected_indices
    assert len(read_records("r")) == len(Path("r").read_text().splitlines()) == 8


def test_stored_records_are_preserved_when_a_case_file_is_unreadable(forbid_reruns):
    run_suite("cases", "counter", out="r")
    original_bytes = Path("r").read_bytes()
    forbid_reruns()
    Path("cases/3a.solution").write_text("(at c1)\n(at c0), (at c1)")
    Path("cases/3b/hyps.dat").unlink()
    solution_error, goals_error = (record["error"] for record in run_suite("cases", "counter", out="r")[:2])
    assert "3a.solution:2" in solution_error
    assert "no hyps.dat" in goals_error
    assert Path("r").read_bytes() == original_bytes


@pytest.mark.parametrize("posterior", [None, [0.5, 0.5], np.full(9, 1 / 3), np.eye(3)[:, :1]])
def test_a_posterior_of_the_wrong_shape_is_reported(posterior):
    class Misshapen(Counter):
        def update(self, observation):
            return posterior

    error = run_suite("cases/3a", Misshapen)[0]["error"]
    assert error == "Misshapen must return a probability for each of the 3 goals"


def test_an_exception_in_a_method_reports_its_file_and_line():
    faulty_source = "    def update(self, seen):\n        return solve()\ndef solve():\n    json.loads('')\n"
    Path("mine.py").write_text(f"import json{CUSTOM_METHOD_SOURCE}{faulty_source}")
    assert run_suite("cases/3a", "mine:Eager")[0]["error"].endswith("mine.py:10)")


def test_a_measure_that_no_case_supports_is_reported():
    result = run_evaluate("counter", "oracle", extra_arguments=["--measure", "agreement", "--measure", "p_last"])
    assert result.stderr == "no case has a .solution file, which agreement needs\n"
