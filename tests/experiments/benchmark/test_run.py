import json
import shutil

import pytest
from click.testing import CliRunner

from sips_up import InputError, pddl
from sips_up.evaluation.jobs import recognize_case
from sips_up.experiments.benchmark import run, weights
from sips_up.experiments.benchmark.cases import read_entries, recognize_entries


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Return a directory with bundled cases in the benchmark's layout."""
    root = tmp_path_factory.mktemp("data")
    for domain in ("block-words", "taxi"):
        for directory, stride in [(f"{domain}/100", 1), (f"{domain}/30", 3), (f"{domain}-noisy/50", 2)]:
            for name in pddl.cases(domain)[:2]:
                case = shutil.copytree(pddl.case_folder(domain, name), root / directory / name)
                lines = [line for line in (case / "obs.dat").read_text().splitlines() if line[:1] == "("]
                spurious_lines = lines[:1] * ("noisy" in directory)
                (case / "obs.dat").write_text("\n".join(lines[::stride] + spurious_lines))
    return root


def run_experiment(command, data_directory, output_directory, *options):
    """Invoke `command` with `options`, and return the results.json that it writes to `output_directory`."""
    arguments = ["--data", str(data_directory), "--out", str(output_directory), *options]
    CliRunner().invoke(command, arguments, catch_exceptions=False)
    return json.loads((output_directory / "results.json").read_text())


def test_every_part_is_measured_and_a_rerun_resumes(data_directory, tmp_path):
    results = run_experiment(run.command, data_directory, tmp_path, "--peer-sample", "1")
    assert list(results["gaps"]) == ["30", "100", "noisy 50"]
    assert results["gaps"]["100"]["cases"] == results["prefixes"]["mean"]["cases"] == 4
    assert results["gaps"]["100"]["precision"] == results["prefixes"]["mean"]["99%"] == 1
    assert list(results["unwarned"]) == ["30", "100"]
    assert results["time"]["sips --gaps"]["mean_seconds"] > 0
    assert [row["failed"] for row in results["peers"].values()] == [0, 0, 0]
    assert (tmp_path / "reliability.png").stat().st_size > 0
    # The recorded times are equal too, so no case ran again.
    assert run_experiment(run.command, data_directory, tmp_path, "--peer-sample", "1") == results
    with pytest.raises(InputError, match="another seed"):
        run_experiment(run.command, data_directory, tmp_path, "--seed", "1")


def test_sharing_a_task_changes_no_posterior(data_directory):
    settings = {"gaps": True, "seed": 2, "weights": {"lookalike": 1, "trusting": 2}}
    pairs = list(recognize_entries(read_entries(data_directory, 1), **settings))
    assert len(pairs) == 6
    for entry, result in pairs:
        expected = recognize_case(entry.case, finished=True, **settings)
        assert result.posteriors == pytest.approx(expected.posteriors)


def test_weights_are_selected_by_leave_one_domain_out(data_directory, tmp_path):
    results = run_experiment(weights.command, data_directory, tmp_path / "both", "--sample", "1")
    taxi_directory = copy_single_domain(data_directory, "taxi", tmp_path)
    taxi_results = run_experiment(weights.command, taxi_directory, tmp_path / "alone", "--sample", "1")
    assert results["weights_without"]["block-words"] == taxi_results["weights"]
    assert results["left out"]["30"]["cases"] == 2


def copy_single_domain(data_directory, domain, tmp_path):
    for directory in data_directory.glob(f"{domain}*"):
        shutil.copytree(directory, tmp_path / "benchmark" / directory.name)
    return tmp_path


def test_a_case_outside_the_directory_layout_is_rejected():
    with pytest.raises(InputError, match="not in a directory such as"):
        read_entries(pddl.case_folder("taxi", "direct"), None)
