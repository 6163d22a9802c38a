"""Behaviour that all baselines share: an engine, a `--method`, state observations, and errors that name their cause."""

import copy
import csv
import json
import pickle
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from sips_up import GoalRecognizer, InputError, UnsupportedError, load_task, pddl, recognize, simulate, start
from sips_up.cli.main import main
from sips_up.experiments import baselines as experiment
from sips_up.recognition.registry import get_setting_names
from tests.agents.worlds import load_camp_task, load_ferry_task
from tests.loading.worlds import load_post_task
from tests.reference import load_task_from_text

METHODS = ["prp", "birl", "birl-oracle", "landmarks"]
PLAN = "(drive ash birch)\n(load letter birch)"
STATES = """(:state (at birch) (lies letter birch))
(:state (at birch) (held letter))"""


def get_planner_settings(method):
    return {"planner": "pyperplan"} if "planner" in get_setting_names(method) else {}


@pytest.mark.parametrize("method", METHODS)
def test_each_baseline_engine_gives_equal_posteriors_for_states_and_actions(method):
    noise_settings = {"flip": 0} if "flip" in get_setting_names(method) else {}
    with GoalRecognizer(name=method, params=get_planner_settings(method) | noise_settings) as engine:
        action_result, state_result = (
            engine.recognize(load_post_task(), observations) for observations in (PLAN, STATES)
        )
    assert action_result.method == method and action_result.posteriors[-1, 0] > 0.9
    assert state_result.posteriors == pytest.approx(action_result.posteriors)


@pytest.mark.parametrize("method", ["prp", "birl", "landmarks"])
def test_an_inapplicable_action_is_rejected_and_preserves_the_posterior(method):
    with closing(start(load_post_task(), method, **get_planner_settings(method))) as observer:
        with pytest.raises(InputError, match=r"\(at birch\) does not hold.*--gaps"):
            observer.observe("(load letter birch)")
        posteriors = [observer.observe(line).posterior for line in PLAN.splitlines()]
    assert posteriors == pytest.approx(
        recognize(load_post_task(), PLAN, method, **get_planner_settings(method)).posteriors[1:]
    )


@pytest.mark.parametrize("method", ["prp", "landmarks"])
def test_a_noisy_state_is_rejected_by_methods_without_a_noise_model(method):
    noisy_observations = "(--)\n(:state (at birch) (lies letter birch) (held letter))"
    with pytest.raises(InputError, match=rf"observations:2: {method} takes a state as exact"):
        recognize(load_post_task(), noisy_observations, method, **get_planner_settings(method))
    assert recognize(load_post_task(), noisy_observations, "birl").posteriors[-1, 0] > 0.5


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_actions_that_share_a_name_are_all_considered(method, gaps):
    if gaps and method.startswith("birl"):
        pytest.skip("birl does not support gaps")
    domain = """(define (domain twins) (:predicates (start) (left) (right) (west) (east))
      (:action go :precondition (start) :effect (and (left) (not (start))))
      (:action go :precondition (start) :effect (and (right) (not (start))))
      (:action walk-west :precondition (left) :effect (west))
      (:action walk-east :precondition (right) :effect (east)))"""
    problem = "(define (problem p) (:domain twins) (:init (start)) (:goal (and)))"
    task = load_task_from_text(domain, problem, ["(west)", "(east)"])
    posteriors = recognize(task, "(go)\n(walk-east)", method, gaps=gaps, **get_planner_settings(method)).posteriors
    assert posteriors[1] == pytest.approx([0.5, 0.5]) and posteriors[2, 1] > 0.9


@pytest.mark.parametrize(
    ("method", "setting", "value"),
    [
        ("prp", "call_limit", 0),
        ("prp", "rationality", float("nan")),
        ("prp", "planner", 3),
        ("birl", "iterations", 1.5),
        ("birl", "discount", 2),
        ("birl", "beam", 0),
        ("landmarks", "heuristic", "gc"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(method, setting, value):
    with pytest.raises(InputError, match=setting):
        start(load_post_task(), method, **{setting: value})


@pytest.mark.parametrize(
    ("method", "build_task", "feature"),
    [
        ("prp", load_camp_task, "numeric fluents"),
        ("landmarks", load_camp_task, "numeric fluents"),
        ("prp", load_ferry_task, "stochastic outcomes"),
        ("birl", load_ferry_task, "stochastic outcomes"),
    ],
)
def test_an_unsupported_feature_is_named_in_the_error(method, build_task, feature):
    with pytest.raises(UnsupportedError, match=f"{method} cannot take {feature}"):
        start(build_task(), method, **get_planner_settings(method))


def test_birl_supports_numeric_observations():
    observations = [f"(:state (= (wood) 0.1) (= (water) {litres}))" for litres in (1.2, 1.9, 3.1)]
    assert recognize(load_camp_task(), observations, "birl").posteriors[-1, 1] > 0.9


@pytest.mark.parametrize("method", ["sips-paper", "prp", "birl", "landmarks"])
@pytest.mark.parametrize("change_step", [0, 1])
def test_a_new_prior_takes_effect_immediately(method, change_step):
    task, lines = load_post_task(), PLAN.splitlines()
    expected = recognize(task, lines, method, prior=[1, 9], **get_planner_settings(method)).posteriors
    initial_prior = [1, 1] if method == "sips-paper" else [1, 0]
    with closing(start(task, method, prior=initial_prior, **get_planner_settings(method))) as observer:
        for line in lines[:change_step]:
            observer.observe(line)
        observer.prior = [1, 9]
        posteriors = [observer.posterior, *(observer.observe(line).posterior for line in lines[change_step:])]
    is_resampled = method == "sips-paper" and change_step == 0  # its particles are resampled
    assert posteriors == pytest.approx(expected[change_step:], abs=0.05 if is_resampled else 1e-9)


def test_copied_and_pickled_observers_give_the_same_posteriors():
    task = load_task(*pddl.problem_files("taxi", "river"))
    lines = simulate(task, goal=1).actions
    observers = [
        start(task, "sips-paper"),
        start(task, "sips-paper", agent="human", particles_per_goal=10, goal_moves=1, replan_moves=1, resample_below=2),
        start(task, "sips-paper", agent="boltzmann", particles_per_goal=2),
        start(task, "birl"),
        start(task, "birl", state_limit=0, iterations=2000),
        start(task, "landmarks"),
    ]
    for observer in observers:
        for line in lines[:4]:
            observer.observe(line)
    pickled_input, copies = pickle.dumps((observers, lines[4:])), copy.deepcopy(observers)
    assert len(pickled_input) < 1_000_000
    posteriors_expression = "[[x.observe(line).posterior.tolist() for line in lines] for x in observers]"
    program = f"import pickle, sys; observers, lines = pickle.load(sys.stdin.buffer); print({posteriors_expression})"
    child = subprocess.run([sys.executable, "-c", program], input=pickled_input, capture_output=True, check=True)
    original_posteriors, copied_posteriors = (
        [[observer.observe(line).posterior.tolist() for line in lines[4:]] for observer in observer_group]
        for observer_group in (observers, copies)
    )
    assert original_posteriors == copied_posteriors == json.loads(child.stdout)


def test_copying_or_pickling_prp_raises_unsupported_error():
    with closing(start(load_post_task(), "prp", **get_planner_settings("prp"))) as observer:
        for copy_function in copy.deepcopy, pickle.dumps:
            with pytest.raises(UnsupportedError, match="cannot be copied or pickled"):
                copy_function(observer)


def test_evaluate_compares_all_baselines_on_bundled_cases(tmp_path):
    options = [argument for method in METHODS for argument in ("--method", method)]
    csv_path = tmp_path / "table.csv"
    arguments = [str(pddl.ROOT / "taxi"), *options, "--planner", "pyperplan", "--csv", str(csv_path)]
    result = CliRunner().invoke(main, ["evaluate", *arguments])
    assert result.exit_code == 0, result.output
    assert "birl-oracle (oracle)" in result.stdout
    rows = list(csv.DictReader(csv_path.read_text().splitlines()))
    assert [row["method"] for row in rows] == METHODS
    assert all(float(row["p_last"]) > 0.8 for row in rows)


def test_the_experiment_scores_a_small_data_set(tmp_path, monkeypatch):
    monkeypatch.setattr("sips_up.baselines.prp.planners._FAST_DOWNWARD", "absent")
    for case_path in ("paper/taxi/optimal/a", "paper/taxi/suboptimal/b", "benchmark/taxi/100/c"):
        shutil.copytree(pddl.case_folder("taxi", "direct"), tmp_path / case_path)
    arguments = ["--data", tmp_path, "--out", tmp_path, "--part", "paper", "--part", "landmarks"]
    result = CliRunner().invoke(experiment.command, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["paper"]["taxi/optimal prp"]["p"][2] > 0.9
    assert results["landmarks"]["completion: 100"]["accuracy"] == 100
