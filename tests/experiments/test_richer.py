import json
import shutil

from click.testing import CliRunner

from sips_up import load_problem, pddl
from sips_up.experiments import richer


def test_the_ground_blocks_world_has_every_action():
    task = load_problem(*richer.generate_ground_blocks_world(4))
    assert len(task.actions) == 2 * 4 * 4 and len(task.atoms) == 1 + 3 * 4 + 4 * 3


def test_each_data_set_that_is_present_gets_its_table(tmp_path, monkeypatch):
    monkeypatch.setattr(richer, "_GROUND_BLOCK_COUNT", 3)
    case, pddl_directory = pddl.case_folder("watering", "full-can"), tmp_path / "pddl/numeric"
    shutil.copytree(case, tmp_path / "richer/numeric/watering/one")
    shutil.copytree(case, tmp_path / "nondeterministic/plain-goals/watering/100/one")
    ordered_case = shutil.copytree(case, tmp_path / "nondeterministic/ordered-goals/watering/100/one")
    for file in ordered_case / "hyps.dat", ordered_case / "real_hyp.dat":
        goals = file.read_text().splitlines()
        file.write_text("".join(f"(sometime (and {goal}))\n" for goal in goals))
    for name, problem in {"good": "template.pddl", "bad": "obs.dat"}.items():
        shutil.copytree(case, pddl_directory / name)
        shutil.copy(case / problem, pddl_directory / name / "problem.pddl")
    run = CliRunner().invoke(richer.command, ["--data", tmp_path, "--out", tmp_path / "out"])
    assert run.exit_code == 0, run.output
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["loading"]["numeric"]["loaded"] == 1
    assert list(results["loading"]["numeric"]["refused"]) == ["bad"]
    assert results["richer"]["numeric/watering"]["at the end"] == 1
    assert results["ordered"]["100% seen"]["at the end"] == 1
    assert results["nondeterministic"]["100% seen"]["ran"] == 1 and not results["mazes"]
