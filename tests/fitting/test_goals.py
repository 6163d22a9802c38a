"""Fitting to trajectories with known goals."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import InputError, Simulator, Source, fit_to_goals, load_task, pddl, recognize, start
from sips_up.agents.presets import AGENTS, named_agent
from sips_up.cli.main import main
from sips_up.evaluation.metrics import compute_log_loss
from sips_up.experiments.__main__ import main as experiments
from sips_up.fitting import feature_weights
from sips_up.fitting.datasets import Example
from sips_up.fitting.feature_recording import FeatureRecording, record_features
from sips_up.fitting.feature_weights import LogLossObjective, build_goal_targets

FILES = pddl.problem_files("doors-keys-gems", "crossroads")


@pytest.fixture(scope="module")
def task():
    return load_task(*FILES)


@pytest.fixture(scope="module")
def examples(task):
    """Trajectories of four people who take random actions far more often than the default agent expects."""
    simulator = Simulator(task, "optimal", slip_prob=0.6, max_steps=12)
    trajectories = [simulator.run() for _ in range(24)]
    return [
        Example(f"c{index}", task, trajectory.observations, trajectory.goal, f"p{index % 4}")
        for index, trajectory in enumerate(trajectories)
    ]


@pytest.fixture(scope="module")
def fit(examples):
    return fit_to_goals(examples, folds=2)


def format_event_log(examples):
    rows = [
        f"{example.name},{example.person},{observation.text},{example.task.labels[example.goal]}\n"
        for example in examples
        for observation in example.observations
    ]
    return "case,user,action,goal\n" + "".join(rows)


def run_cli(*arguments, command=main, **options):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False, **options)


def test_the_gradient_matches_finite_differences(monkeypatch):
    rng, shape, agent = np.random.default_rng(0), (6, 4), AGENTS["default"]
    recordings = [
        FeatureRecording(
            -rng.random((*shape, 7)),
            rng.random(shape) < fraction,
            rng.random(shape) < 0.3,
            rng.dirichlet(np.ones(4), 6),
        )
        for fraction in (0.0, 0.3, 0.9)
    ]
    objective = LogLossObjective(recordings, [build_goal_targets(goal, [0, 2, 4], 5) for goal in range(3)], agent)
    parameters = feature_weights.build_parameter_matrix(agent)
    (_, gradient) = objective.compute_loss(agent)
    for index, perturbation in enumerate(1e-6 * np.eye(parameters.size).reshape(-1, *parameters.shape)):
        losses = []
        for perturbed in (parameters + perturbation, parameters - perturbation):
            monkeypatch.setattr(feature_weights, "build_parameter_matrix", lambda _, perturbed=perturbed: perturbed)
            losses.append(objective.compute_loss(agent)[0])
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx(gradient[index], abs=1e-5)


def test_recorded_features_reproduce_the_posteriors_with_gaps(task, examples):
    observations, agent = examples[0].observations[::3], AGENTS["default"]
    recording = record_features(start(task, gaps=True, prior=[1, 2, 0]), observations)
    [posteriors] = LogLossObjective([recording], [[]], agent).compute_posteriors(agent)
    assert posteriors == pytest.approx(recognize(task, observations, gaps=True, prior=[1, 2, 0]).posteriors)


def test_fitting_reduces_the_log_loss_of_held_out_people(fit):
    losses = fit.log_loss()
    assert max(losses["fitted"], losses["held_out"]) < losses["before"]
    gain = fit.gain()
    assert gain.low < gain.mean == pytest.approx(losses["before"] - losses["held_out"])


def test_reported_losses_match_the_evaluation_log_loss(task, fit):
    for agent, losses in (fit.start, fit.before), (fit.agent, fit.fitted):
        result = recognize(task, fit.examples[0].observations, agent=agent)
        assert compute_log_loss(replace(result, true_goal=fit.examples[0].goal)) == pytest.approx(losses[0])


def test_a_held_out_person_does_not_influence_their_fold(examples, fit):
    altered_examples = [
        example._replace(goal=(example.goal + 1) % 3) if example.name == "c4" else example for example in examples
    ]
    altered_fit = fit_to_goals(altered_examples, folds=2)
    assert examples[4].person == examples[0].person
    assert altered_fit.held_out[0] == fit.held_out[0] and altered_fit.held_out[1] != fit.held_out[1]


@pytest.mark.parametrize(
    ("options", "fitted_parameter"),
    [({"agent": "paper"}, "fickle_prior"), ({"parameters": ["slip_prob"]}, "slip_prob")],
)
def test_fitting_supports_other_agents_and_parameters(examples, options, fitted_parameter):
    fit = fit_to_goals(examples[:8], folds=0, rounds=3, **options)
    assert fitted_parameter in fit.parameters and fit.gain() is None
    assert fit.fitted.mean() < fit.before.mean()


def test_the_command_fits_to_a_log_and_skips_invalid_cases(examples, fit, tmp_path):
    log = format_event_log(examples) + "x,p0,(fly),gem1\ny,p0,(--),gem9\nunknown,p0,(--),\n"
    result = run_cli("fit", *FILES, "-", "--out", tmp_path / "a.json", "--folds", 2, input=log)
    assert named_agent(tmp_path / "a.json") == fit.agent
    assert "24 cases of 4 people" in result.stdout
    assert f"held out  {fit.held_out.mean():.3f}" in result.stdout
    assert "leaving out 2 of the 27 cases" in result.stderr


def test_many_goals_are_fitted_and_non_enumerable_goal_sets_are_rejected():
    files = pddl.problem_files("intrusion-detection", "office")[:2]
    log = Source("case,action,goal\n" + "a,scan wiki,(mapped wiki)\n" * 3)
    formulas = " ".join(f"(:each (?h - host) ({predicate} ?h))" for predicate in ("mapped", "robbed", "defaced"))
    fit = fit_to_goals(load_task(*files, Source(f"(:subsets 1 2 {formulas})")), log, rounds=1)
    assert fit.fitted < fit.before
    with pytest.raises(InputError, match="goals that can be listed"):
        fit_to_goals(load_task(*files, Source(f"(:subsets 1 8 {formulas})")), log)


def test_a_log_without_goals_is_refused(task):
    with pytest.raises(InputError, match="no column is headed 'goal'"):
        fit_to_goals(task, Source("case,action\na,(--)"))


def test_fitting_case_directories_matches_the_adapting_experiment(examples, tmp_path):
    task_texts = [path.read_text() for path in FILES]
    for example in examples[:6]:
        (directory := tmp_path / "people" / f"{example.person}_{example.name}").mkdir(parents=True)
        file_texts = [
            *task_texts,
            "\n".join(observation.text for observation in example.observations),
            example.task.goal_names[example.goal],
        ]
        file_names = ["domain.pddl", "template.pddl", "hyps.dat", "obs.dat", "real_hyp.dat"]
        for name, text in zip(file_names, file_texts, strict=True):
            (directory / name).write_text(text)
    result = run_cli("fit", tmp_path / "people", "--out", tmp_path / "a.json", "--folds", 0)
    assert "6 cases of 4 people" in result.stdout
    run_cli("adapting", "--data", tmp_path, "--seeds", 1, "--out", tmp_path, command=experiments)
    [experiment_run] = json.loads((tmp_path / "results.json").read_text())["runs"]
    assert f"fitted    {experiment_run['fitted']:.3f}" in result.stdout
