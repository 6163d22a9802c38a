import base64
import csv
import json
import re

import pytest
from click.testing import CliRunner

from sips_up.evaluation.suite import run_suite
from sips_up.experiments.__main__ import main
from sips_up.experiments.paper import report
from sips_up.experiments.paper.episodes import DOMAINS, import_episodes
from sips_up.experiments.paper.trials import MethodSetup, ResultCache
from tests.experiments.paper.layout import write_layout


def run_paper_command(*options):
    return CliRunner().invoke(main, ["paper", *map(str, options)])


def test_the_whole_study_on_one_maze(tmp_path):
    data, out = write_layout(tmp_path / "data"), tmp_path / "out"
    run = run_paper_command("--data", data, "--out", out, "--samples", 2, "--seeds", 2)
    assert run.exit_code == 0, run.output
    results = json.loads((out / "results.json").read_text())
    table = {(row["split"], row["method"]): row for row in results["accuracy"]["accuracy"]}
    assert table["both", "sips"]["trajectories"] == 3 and table["optimal", "sips"]["p_q3"] > 0.9
    assert ("both", "prp") not in table and "Add --slow prp" in run.output
    final_probabilities = {
        row["method"]: row["probability"]
        for row in results["storyboards"]["storyboards"]
        if row["true"] and row["step"] == 12
    }
    assert list(final_probabilities) == ["sips", "sips-paper", "prp", "birl"] and final_probabilities["sips"] > 0.9
    with (out / "robustness.csv").open(encoding="utf-8") as file:
        csv_differences = [float(row["difference"]) for row in csv.DictReader(file)]
    assert csv_differences == [row["difference"] for row in results["robustness"]["robustness"]]

    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<h2>") == 5 and "--judgements" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    embedded_images = {base64.b64decode(image) for image in re.findall('base64,(.*?)"', page)}
    assert embedded_images == {path.read_bytes() for path in out.glob("*.png")} and len(embedded_images) == 7


def test_bundled_problems_are_not_reported_as_a_reproduction(tmp_path):
    run = run_paper_command("--out", tmp_path, "--domain", "taxi", "--section", "accuracy", "--seeds", 1)
    assert run.exit_code == 0, run.output
    assert "not the authors' problems" in run.output


def test_a_directory_with_another_layout_is_rejected(tmp_path):
    run = run_paper_command("--out", tmp_path, "--data", tmp_path)
    assert run.exit_code == 2 and "observations/SPLIT/DOMAIN" in run.output


@pytest.fixture
def episodes(tmp_path):
    return import_episodes(write_layout(tmp_path / "data"), tmp_path / "cases", DOMAINS)[:3]


def test_a_slow_baseline_resumes_from_cached_results(tmp_path, episodes):
    first_results = ResultCache(tmp_path, 0).get_or_compute_results("birl", MethodSetup("birl"), episodes[:2])
    resumed_results = ResultCache(tmp_path, 0).get_or_compute_results("birl", MethodSetup("birl"), episodes)
    assert [result.step_seconds for result in resumed_results[:2]] == [result.step_seconds for result in first_results]
    assert [result.case for result in resumed_results] == [str(episode.path) for episode in episodes]


def test_records_are_imported_only_for_the_same_case_and_settings(tmp_path, episodes):
    copies = import_episodes(tmp_path / "data", tmp_path / "elsewhere", DOMAINS)[:2]
    records = run_suite([episode.path for episode in copies], "birl", out=(file := tmp_path / "made.jsonl"))

    def import_results(requested_episodes, setup=MethodSetup("birl"), seed=0):  # noqa: B008
        return ResultCache(tmp_path, seed, [file]).get_or_compute_results(
            "birl", setup, requested_episodes, should_run=False
        )

    assert [result.step_seconds for result in import_results(episodes[:2])] == [
        result["step_seconds"] for result in records
    ]
    assert import_results(episodes) is None
    assert import_results(episodes[:2], seed=1) is None
    assert import_results(episodes[:2], MethodSetup("birl", {"state_limit": 0})) is None


def test_report_escapes_html_and_csv_formulas(tmp_path):
    text = "=<b>$x$"
    table = report.ReportTable(text, [text], {text: [[report.Cell(text), report.Cell(text, text)]]})
    section = report.Section(text, text, [text], {"table": [{"goal": text}]}, [table])
    metadata = {"trajectories": 1, "authors_data": False, "seed": 0, "version": "0"}
    metadata["records_taken"] = 0
    report.write_report(tmp_path, metadata, {"section": section})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page and page.count("=&lt;b&gt;$x$") == 10
    assert (tmp_path / "table.csv").read_text().split() == ["goal", f"'{text}"]


def test_judgements_copied_from_a_method_correlate_perfectly_with_it(tmp_path, episodes):
    for episode in episodes:
        rows = enumerate(MethodSetup("birl").run_episode(episode, 0).posteriors)
        lines = ["step,gem1,gem2", *(f"{step},{a},{b}" for step, (a, b) in rows if step)]
        (episode.path / "judgements.csv").write_text("\n".join(lines))
    options = ["--data", tmp_path / "data", "--out", tmp_path / "out", "--section", "people"]
    run = run_paper_command(*options, "--judgements", episodes[0].path.parent)
    assert run.exit_code == 0, run.output
    assert "the best of the other methods is birl, with 1.000" in run.output
    assert (tmp_path / "out" / "report.html").read_text(encoding="utf-8").count("<img") == 2
