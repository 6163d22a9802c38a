import itertools
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from sips_up.agent_models import (
    Bernoulli,
    Categorical,
    ImpossibleError,
    Normal,
    choice,
    condition,
    factor,
    flip,
    infer,
    memoise,
    observe,
    param,
    sample,
)
from sips_up.agent_models.inference import enumeration
from sips_up.errors import InputError, LimitError


@given(st.integers(0, 10**6), st.sampled_from([None, 81]))
def test_hidden_markov_models_match_a_sum_over_all_paths(seed, max_executions):
    rng = np.random.default_rng(seed)
    transitions = rng.random((3, 3)) * (rng.random((3, 3)) < 0.6) + np.eye(3)
    transitions /= transitions.sum(axis=1, keepdims=True)
    log_emissions = rng.normal(size=(4, 3))

    def sample_state_sum():
        states = [0]
        for step in range(4):
            states.append(choice(range(3), transitions[states[-1]]))
            factor(log_emissions[step, states[-1]])
        return sum(states)

    weights = Counter()
    for path in itertools.product(range(3), repeat=4):
        weights[sum(path)] += transitions[(0, *path[:-1]), path].prod() * np.exp(log_emissions[range(4), path].sum())
    result = infer(sample_state_sum, max_executions=max_executions)
    assert result.unexplored == 0
    assert result.log_evidence == approx(math.log(weights.total()))
    assert dict(result.items()) == approx(
        {total: weight / weights.total() for total, weight in weights.items() if weight}
    )


def test_max_executions_completes_paths_of_equal_probability():
    result = infer(lambda: tuple(flip() for _ in range(60)), max_executions=20)
    assert [prob for _, prob in result.items()] == approx([1 / 20] * 20)


def test_extreme_log_weights_do_not_overflow():
    def sample_outcome():
        outcome = flip()
        factor(5000.0 if outcome else 3000.0)
        return outcome

    assert infer(sample_outcome).log_prob(False) == approx(-2000)


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "wrap_value", [lambda x: [x], lambda x: {"a": [x]}, lambda x: np.array([x, 1]), lambda x: {x}, Point]
)
def test_unhashable_values_are_merged_and_memoised(wrap_value):
    assert infer(lambda: wrap_value(flip() + flip())).prob(wrap_value(1)) == approx(0.5)
    create_object = memoise(lambda value: object())
    assert create_object(wrap_value(1)) is create_object(wrap_value(1)) is not create_object(wrap_value(2))
    assert create_object(value=wrap_value(1)) is create_object(value=wrap_value(1))


def test_a_model_may_mutate_the_values_it_creates():
    def sample_list_length():
        items = choice([[0], [1]])
        items.append(flip())
        return len(items)

    assert infer(sample_list_length).support == [2]


def test_nested_conditions_do_not_affect_the_outer_model():
    def sample_outcome(bias):
        outcome = flip(bias)
        condition(outcome or flip(0.1))
        return outcome

    def sample_bias():
        bias = choice([0.1, 0.9])
        sample(infer(lambda: sample_outcome(bias), "rejection", samples=20))
        return bias

    assert infer(sample_bias).prob(0.1) == approx(0.5)


def test_an_except_clause_in_a_model_does_not_suppress_a_condition():
    def sample_outcome():
        outcome = flip()
        try:
            condition(outcome)
        except Exception:
            return "suppressed"
        return outcome

    assert infer(sample_outcome).support == [True]


@pytest.mark.parametrize("method", ["enumerate", "rejection", "mh", "hmc"])
def test_an_unsatisfiable_condition_raises_impossible_error(method):
    options = {} if method == "enumerate" else {"max_attempts": 50}
    with pytest.raises(ImpossibleError, match="conditions"):
        infer(lambda: condition(flip() == 2), method, **options)
    assert flip(1.0)  # the default handler is restored after the failure


def test_a_model_that_changes_between_runs_is_rejected():
    sizes = itertools.count(2)
    with pytest.raises(InputError, match="nondeterministic"):
        infer(lambda: choice(range(next(sizes))))


def test_exceeding_a_limit_raises_limit_error(monkeypatch):
    def loop_forever():
        while not flip():
            pass

    def recurse_forever():
        return recurse_forever()

    monkeypatch.setattr(enumeration, "MAX_CHOICES", 50)
    with pytest.raises(LimitError, match="choices in one execution"):
        infer(loop_forever)
    with pytest.raises(LimitError, match="recursion limit"):
        infer(recurse_forever)
    monkeypatch.setattr(enumeration, "MAX_EXECUTIONS", 8)
    assert len(infer(lambda: (flip(), flip(), flip())).support) == 8
    with pytest.raises(LimitError, match="over 8 executions"):
        infer(lambda: choice(range(9)))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: infer(flip()), "the model itself"),
        (lambda: infer(flip, "gibbs"), "choose from enumerate"),
        (lambda: infer(flip, samples=10), "no option 'samples'"),
        (lambda: infer(flip, "mh", samples=0), "whole number"),
        (lambda: infer(lambda: sample(Normal())), "no finite list"),
        (lambda: infer(lambda: sample([1, 2])), "expected a distribution"),
        (lambda: infer(lambda: observe(1, Normal())), "expected a distribution"),
        (lambda: infer(lambda: factor(math.nan)), "NaN"),
        (lambda: infer(lambda: factor(np.zeros(2))), "one number"),
        (lambda: infer(lambda: condition(flip)), "truth value"),
        (lambda: infer(lambda: condition(Bernoulli())), "neither true nor false"),
        (lambda: infer(memoise(flip)), "outside infer"),
        (lambda: memoise(lambda: infer(lambda: param("a", 1)))(), "as an argument"),
        (lambda: infer(lambda: param("bias", 1), params={"bais": 2}), "did you mean 'bais'"),
        (lambda: condition(True), "passed to infer"),
        (lambda: Categorical("ab").expectation(), "cannot average"),
    ],
)
def test_invalid_calls_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
