"""Fitting, on judgements made by a known agent; and the human agent on the public data."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from sips_up import InputError, fit_agent, pddl, read_case
from sips_up.agents import Disposition, Report
from sips_up.agents.presets import AGENTS, named_agent
from sips_up.cli.main import main
from sips_up.evaluation.human import compute_agreement
from sips_up.evaluation.jobs import recognize_case
from sips_up.experiments.__main__ import main as experiments
from sips_up.fitting.judgements import predict_judgements, read_stimuli
from sips_up.fitting.parameters import get_fittable_parameters, replace_parameters, select_parameters

TRUE_AGENT = replace(AGENTS["human"], slip_prob=0.5, report=Report(0.9, 0.3))
FREE_PARAMETERS = ["slip_prob", "report.lapse"]


@pytest.fixture(scope="module")
def cases_directory(tmp_path_factory):
    root = tmp_path_factory.mktemp("judged")
    for index, name in enumerate(pddl.cases("doors-keys-gems")):
        case = read_case(pddl.case_folder("doors-keys-gems", name))
        directory = root / f"${index}^$_a"
        shutil.copytree(case.path, directory)
        (directory / "domain.pddl").write_text(case.domain.text)
        posteriors = recognize_case(case, agent=TRUE_AGENT).posteriors
        table = np.column_stack([np.arange(len(posteriors)), posteriors])[::2]
        np.savetxt(directory / "judgements.csv", table, "%g", ",", header="step,a,b,c", comments="")
    return root


def run_cli(*arguments, command=main):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_fitting_recovers_the_true_agent_and_changes_only_free_parameters(cases_directory):
    fit = fit_agent(cases_directory, parameters=FREE_PARAMETERS, folds=0)
    assert fit.start.slip_prob < fit.agent.slip_prob < TRUE_AGENT.slip_prob  # three cases say little
    assert replace(fit.agent, slip_prob=0.5, report=TRUE_AGENT.report) == TRUE_AGENT
    scores = fit.agreement()
    assert list(scores) == ["before", "fitted"]
    assert scores["fitted"].r > scores["before"].r
    for _ in range(2):  # the pull toward the start fades with the error
        fit = fit_agent(fit.stimuli, fit.agent, parameters=FREE_PARAMETERS, folds=0)
    assert get_fittable_parameters(fit.agent) == pytest.approx(get_fittable_parameters(TRUE_AGENT), abs=0.08)


def test_default_human_parameters_exclude_agent_types_and_pauses():
    names = select_parameters(AGENTS["human"], [])
    assert "report.lapse" in names
    assert not any(name.startswith(("dispositions", "pause")) for name in names)


@pytest.mark.parametrize("agent_name", AGENTS)
def test_every_parameter_can_be_set_independently(agent_name):
    original_values = get_fittable_parameters(AGENTS[agent_name])
    for parameter in original_values:
        updated_agent = replace_parameters(AGENTS[agent_name], [(parameter, 0.123)])
        assert get_fittable_parameters(updated_agent) == original_values | {parameter: 0.123}


@pytest.mark.parametrize("parameter", ["dispositions.0.waste", "dispositions.0.likelihood"])
def test_a_feature_weight_is_fitted(cases_directory, parameter):
    agent_types = Disposition(likelihood=0.1, waste=0.1), Disposition(1.0)
    initial_agent = replace(AGENTS["paper"], dispositions=agent_types, fickle_prior=0.0)
    assert parameter in select_parameters(initial_agent, [])
    stimuli = read_stimuli(cases_directory)
    predictions = predict_judgements(replace_parameters(initial_agent, [(parameter, 0.8)]), stimuli)
    stimuli = [
        stimulus._replace(judgements=pairs.model.reshape(-1, 3))
        for stimulus, pairs in zip(stimuli, predictions, strict=True)
    ]
    fit = fit_agent(stimuli, initial_agent, parameters=[parameter], folds=0)
    assert 0.2 < get_fittable_parameters(fit.agent)[parameter] < 1


def test_the_command_fits_the_default_agent(cases_directory, tmp_path):
    names = ["pause_prob", "hopeless_discount", "dispositions.1.bias"]
    options = [argument for name in names for argument in ("--parameter", name)]
    output_path = tmp_path / "agent.json"
    result = run_cli(
        "fit", cases_directory, "--agent", "default", "--out", output_path, "--folds", 0, "--rounds", 2, *options
    )
    assert result.exit_code == 0
    initial_values = get_fittable_parameters(AGENTS["default"])
    fitted_values = get_fittable_parameters(named_agent(output_path))
    changed_names = {name for name in initial_values if initial_values[name] != fitted_values[name]}
    assert {"pause_prob"} <= changed_names <= set(names)


def test_a_held_out_case_does_not_influence_its_prediction(cases_directory):
    stimuli = read_stimuli(cases_directory)
    altered_stimuli = [stimuli[0]._replace(judgements=stimuli[0].judgements[:, ::-1]), *stimuli[1:]]
    original_fit, altered_fit = (
        fit_agent(dataset, parameters=["report.lapse"]) for dataset in (stimuli, altered_stimuli)
    )
    assert np.array_equal(original_fit.held_out[0].model, altered_fit.held_out[0].model)
    assert not np.allclose(original_fit.held_out[1].model, altered_fit.held_out[1].model, atol=0.01)


def test_ratings_need_not_be_normalised(cases_directory):
    stimuli = read_stimuli(cases_directory)
    halved_stimuli = [stimulus._replace(judgements=stimulus.judgements / 2) for stimulus in stimuli]
    original_fit, halved_fit = (
        fit_agent(dataset, parameters=["report.lapse"], folds=0) for dataset in (stimuli, halved_stimuli)
    )
    assert original_fit.agent.report.lapse == pytest.approx(halved_fit.agent.report.lapse)


def test_the_command_writes_the_agent_that_infer_then_uses(cases_directory, tmp_path):
    output_path, case = tmp_path / "agent.json", min(cases_directory.iterdir())
    result = run_cli("fit", cases_directory, "--out", output_path, "--parameter", "report.lapse")
    assert result.exit_code == 0
    assert "held out" in result.stdout
    agent = named_agent(output_path)
    assert agent.report.lapse > 0.2
    record = json.loads(run_cli("infer", case, "--agent", output_path, "--json").stdout)
    expected = recognize_case(read_case(case), agent=agent).posteriors
    assert np.array(record["posteriors"]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--folds", 4], "cannot deal 3 judged cases into 4 folds"),
        (["--folds", 1], "into 1 folds"),
        (["--rounds", 0], "at least one round"),
        (["--parameter", "report.lapses"], "did you mean 'report.lapse'"),
        (["--agent", "humane"], "unknown agent"),
    ],
)
def test_invalid_options_are_reported_and_preserve_the_existing_file(cases_directory, tmp_path, options, message):
    (output_path := tmp_path / "agent.json").write_text('{\n"format": 1, "fit": {}}')
    result = run_cli("fit", cases_directory, "--out", output_path, *options)
    assert (result.exit_code, output_path.read_text()) == (2, '{\n"format": 1, "fit": {}}')
    assert message in result.stderr


def test_cases_without_judgements_are_refused():
    with pytest.raises(InputError, match=r"no case there has a judgements\.csv"):
        fit_agent(pddl.case_folder("taxi", "direct"))


def test_the_experiment_scores_every_method(cases_directory, tmp_path):
    result = run_cli("human", "--data", cases_directory, "--out", tmp_path, "--folds", 0, command=experiments)
    assert result.exit_code == 0
    rows = json.loads((tmp_path / "results.json").read_text())["agreement"]
    correlations = {row["method"]: row["r"] for row in rows if row["category"] == "all"}
    assert correlations["human"] == pytest.approx(
        compute_agreement(predict_judgements(AGENTS["human"], read_stimuli(cases_directory))).r
    )
    assert correlations["human"] > max(correlations["sips-paper"], correlations["birl"], correlations["landmarks"])
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.parametrize(("domain", "min_correlation"), [("doors-keys-gems", 0.94), ("block-words", 0.89)])
def test_the_human_agent_correlates_with_human_judgements(shared_directory, domain, min_correlation):
    stimuli = read_stimuli(shared_directory / "data" / "human" / domain)
    assert compute_agreement(predict_judgements(AGENTS["human"], stimuli)).r >= min_correlation
