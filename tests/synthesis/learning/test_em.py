import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sips_up.errors import InputError
from sips_up.synthesis import (
    Coin,
    Control,
    Policy,
    Program,
    Rule,
    Settings,
    Task,
    infer_labels,
    learn,
    learn_from_labels,
    score,
)
from sips_up.synthesis.language.expressions import parse_expression
from sips_up.synthesis.learning.fitting import FeatureCache, Objective
from sips_up.synthesis.learning.labelling import ControlLikelihood, CountLikelihood, count_transitions
from sips_up.synthesis.learning.margins import add_threshold_margins
from sips_up.synthesis.learning.screening import _compute_best_split_gains

FAST_SETTINGS = Settings(climbs=2)
HEATER_TASK = Task(
    ["OFF", "ON"],
    {"room": "K", "setpoint": "K", "outside": "K", "price": "EUR"},
    {"power": Control(0.6, {"OFF": 0, "ON": 1})},
)


def create_predicate(text, threshold, slope):
    return Coin(parse_expression(text), threshold, slope)


def create_switch_program(on_guard, off_guard):
    rules = Rule(frozenset({0}), 1, on_guard), Rule(frozenset({1}), 0, off_guard)
    return Program(("OFF", "ON"), rules)


THERMOSTAT = create_switch_program(
    ((create_predicate("room - setpoint", -1, -8),),), ((create_predicate("room - setpoint", 1, 8),),)
)
PRICE_AWARE_THERMOSTAT = create_switch_program(
    ((create_predicate("room - setpoint", -1, -8), create_predicate("price", 0.6, -40)),),
    ((create_predicate("room - setpoint", 1, 8),), (create_predicate("price", 0.9, 60),)),
)


def generate_demonstrations(program, seed, run_count=10):
    rng, demonstrations, labels = np.random.default_rng(seed), [], []
    for _ in range(run_count):
        policy, rows = Policy(program, HEATER_TASK, rng, noisy=True), []
        setpoint = temperature = rng.uniform(15, 25)
        for _ in range(80):
            state = {"room": temperature, "setpoint": setpoint, "outside": rng.normal(), "price": rng.random()}
            rows.append(state | policy.act(state))
            labels.append(program.labels.index(policy.label))
            temperature += rng.normal(0.3 if policy.label == "ON" else -0.3, 0.3)
        demonstrations.append({name: [row[name] for row in rows] for name in rows[0]})
    return demonstrations, np.array(labels)


@pytest.fixture(scope="module")
def thermostat_data():
    return generate_demonstrations(THERMOSTAT, 0), generate_demonstrations(THERMOSTAT, 1)


@pytest.mark.parametrize("particle_count", [None, 300])
def test_em_recovers_a_policy_from_noisy_controls(thermostat_data, particle_count):
    (training_runs, _), (test_runs, labels) = thermostat_data
    program, history = learn(HEATER_TASK, training_runs, Settings(climbs=2, particles=particle_count))
    assert program.columns == {"room", "setpoint"}
    reference_accuracy = score(THERMOSTAT, HEATER_TASK, test_runs, labels).accuracy
    assert score(program, HEATER_TASK, test_runs, labels).accuracy > reference_accuracy - 0.03
    assert not history[0].program.rules
    assert history[-1].log_likelihood > history[0].log_likelihood + 0.2
    posteriors = np.concatenate([infer_labels(program, HEATER_TASK, run) for run in test_runs])
    assert np.mean(posteriors.argmax(axis=1) == labels) > 0.95


def test_the_search_finds_conjunctions_and_disjunctions():
    demonstrations, labels = generate_demonstrations(PRICE_AWARE_THERMOSTAT, 0)
    program = learn_from_labels(HEATER_TASK, demonstrations, labels, FAST_SETTINGS)
    state = HEATER_TASK.build_steps(demonstrations).state
    assert np.abs(program.compute_transitions(state) - PRICE_AWARE_THERMOSTAT.compute_transitions(state)).mean() < 0.015
    assert program.size <= PRICE_AWARE_THERMOSTAT.size + 1


def test_learning_is_deterministic_and_scale_invariant(thermostat_data):
    demonstrations = thermostat_data[0][0][:4]
    scaled_runs = [run | {name: 1024 * np.array(run[name]) for name in HEATER_TASK.state} for run in demonstrations]
    program, repeated_program, scaled_program = (
        learn(HEATER_TASK, runs, FAST_SETTINGS).program for runs in (demonstrations, demonstrations, scaled_runs)
    )
    assert program == repeated_program
    assert program.compute_transitions(demonstrations[0]) == pytest.approx(
        scaled_program.compute_transitions(scaled_runs[0]), abs=1e-3
    )


def test_uninformative_states_give_no_guards():
    rng = np.random.default_rng(0)
    noise_run = {name: rng.normal(size=300) for name in HEATER_TASK.state} | {"power": rng.normal(1, 0.6, 300)}
    constant_run = noise_run | {name: np.ones(300) for name in HEATER_TASK.state}
    single_step_run = {name: column[:1] for name, column in constant_run.items()}
    for run in (noise_run, constant_run):
        assert str(learn(HEATER_TASK, [run], FAST_SETTINGS).program) in ("any -> ON", "OFF -> ON")
    assert not learn(HEATER_TASK, [single_step_run], FAST_SETTINGS).program.coins


def test_fitting_one_predicate_matches_logistic_regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    labels = (rng.logistic(size=4000) < 2 * (x - 0.5)).astype(int)
    likelihood = CountLikelihood(count_transitions(labels, np.arange(4001), 2))
    initial_program = Program(("A", "B"), (Rule(frozenset({0}), 1, ((create_predicate("x", -1, 0.3),),)),))
    (predicate,) = (
        Objective(likelihood, FeatureCache({"x": x}), 1e-9, 1.0).fit_parameters(initial_program, 100).program.coins
    )
    reference = LogisticRegression(alpha=1e-9).fit(x[:, None], labels)
    slope = reference.coef_[0, 0]
    assert predicate[1:] == pytest.approx((-reference.intercept_[0] / slope, slope), abs=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_a_manhattan_distance_is_found_in_one_em_run(seed):
    rng = np.random.default_rng(seed)
    state = {name: rng.normal(size=500) for name in "abcdef"}
    labels = (np.abs(state["b"]) + np.abs(state["e"]) < 0.5).astype(int)
    task = Task(["FAR", "NEAR"], dict.fromkeys(state, "m"), {"u": Control(0.2, {"FAR": 0, "NEAR": 1})})
    program = learn(task, [state | {"u": rng.normal(labels, 0.2)}], Settings(climbs=1)).program
    assert {str(predicate.expression) for predicate in program.coins} == {"abs(b) + abs(e)"}


@pytest.mark.parametrize("seed", range(3))
def test_screening_tries_every_threshold_between_distinct_values(seed):
    rng = np.random.default_rng(seed)
    values = np.array([rng.integers(distinct_count, size=41) for distinct_count in (2, 10, 100, 10**6)])
    gains, best_gains = rng.normal(size=(41, 5)).astype(np.float32), np.empty((4, 5), np.float32)
    sort_orders, gap_masks = np.argsort(values).astype(np.uint16), np.diff(np.sort(values)) > 0
    _compute_best_split_gains(sort_orders, gap_masks, gains, gains.sum(axis=0), best_gains)
    for row, actual in zip(values, best_gains, strict=True):
        is_below = np.array([row <= threshold for threshold in np.unique(row)[:-1]])
        assert actual == pytest.approx((np.vstack([is_below, ~is_below]) @ gains).max(axis=0), abs=1e-4)


def test_threshold_margins_improve_accuracy_when_a_missed_switch_is_permanent():
    # The room warms until the heater switches at 20 K, and then cools, so a missed switch never occurs later.
    task = Task(["ON", "OFF"], {"room": "K"}, {"power": Control(0.2, {"ON": 1, "OFF": 0})})
    rng, demonstrations, labels = np.random.default_rng(0), [], []
    for _ in range(200):
        peak = rng.uniform(20, 21)
        labels.append((np.arange(60) >= 10).astype(int))
        demonstrations.append({"room": peak - abs(np.arange(60) - 10), "power": 1 - labels[-1]})
    initial_program = Program(("ON", "OFF"), (Rule(frozenset({0}), 1, ((create_predicate("room", 20, 3),),)),))
    gains = []
    for offset in range(0, 40, 4):
        steps = task.build_steps(demonstrations[offset : offset + 4])
        likelihood = ControlLikelihood(steps.log_emissions, steps.starts, 1e-3)
        features = FeatureCache(steps.state)
        fitted_program = Objective(likelihood, features, 1e-3, 1.0).fit_parameters(initial_program, 100).program
        shifted_program = add_threshold_margins(fitted_program, likelihood, features, 1e-3)
        assert 19 < shifted_program.coins[0].threshold < fitted_program.coins[0].threshold
        fitted_score, shifted_score = (
            score(program, task, demonstrations[40:], np.ravel(labels[40:]))
            for program in (fitted_program, shifted_program)
        )
        gains.append(shifted_score.accuracy - fitted_score.accuracy)
    assert np.mean(gains) > 0.03


def test_score_is_the_mean_over_sampled_runs(thermostat_data):
    (demonstrations, labels), _ = thermostat_data
    states = [{name: demonstrations[0][name][step] for name in HEATER_TASK.state} for step in range(20)]
    noisy_program = create_switch_program(
        ((create_predicate("room - setpoint", -1, -1),),), ((create_predicate("room - setpoint", 1, 1),),)
    )
    rng, matches = np.random.default_rng(0), []
    for _ in range(150):
        policy = Policy(noisy_program, HEATER_TASK, rng)
        matches.append([policy.act(state)["power"] for state in states][1:] == labels[1:20])
    prefix = {name: column[:20] for name, column in demonstrations[0].items()}
    assert score(noisy_program, HEATER_TASK, [prefix], labels[:20]).accuracy == pytest.approx(
        np.mean(matches), abs=0.03
    )


def test_invalid_arguments_are_rejected(thermostat_data):
    with pytest.raises(InputError, match="no demonstrations"):
        learn(HEATER_TASK, [])
    with pytest.raises(InputError, match="each of 800 steps"):
        learn_from_labels(HEATER_TASK, thermostat_data[0][0], [0, 1])
    with pytest.raises(InputError, match="positive"):
        Settings(size_penalty=float("nan"))
    with pytest.raises(InputError, match="not the task's"):
        Policy(Program(("A", "B")), HEATER_TASK)
