"""Tests of the samplers against enumeration and closed forms, including variable structure and coupled choices."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import signal, stats

from sips_up.agent_models import (
    Categorical,
    Dirichlet,
    Gamma,
    ImpossibleError,
    Normal,
    Poisson,
    Scipy,
    Uniform,
    choice,
    condition,
    factor,
    flip,
    infer,
    observe,
    sample,
)
from sips_up.agent_models.inference.diagnostics import estimate_effective_sample_size
from sips_up.errors import InputError


def sample_variable_length():
    flips = [flip(0.4) for _ in range(choice([1, 2, 5]))]
    factor(0.7 * sum(flips) - 1)
    return len(flips)


def sample_coupled_choices():
    first, second = flip(0.3), flip(0.6)
    condition(first == second)
    return first


def sample_variable_support():
    return choice(["a", "b", "c"] if flip(0.3) else ["x", "y"])


def apply_sampled_function():
    outcome = flip(0.3)
    return choice([lambda x: x, lambda x: x + 2])(outcome)


@pytest.mark.parametrize(
    "model", [sample_variable_length, sample_coupled_choices, sample_variable_support, apply_sampled_function]
)
@pytest.mark.parametrize(("method", "sample_count"), [("rejection", 1000), ("mh", 3500)])
def test_samplers_agree_with_enumeration(model, method, sample_count):
    result = infer(model, method, samples=sample_count)
    assert dict(result.items()) == approx(dict(infer(model).items()), abs=0.05)


@pytest.mark.parametrize(("method", "sample_count"), [("mh", 2000), ("hmc", 350)])
def test_samplers_handle_control_flow_on_a_continuous_choice(method, sample_count):
    def sample_pair():
        x = sample(Uniform(0, 1))
        y = sample(Uniform(0, x)) if x > 0.5 else 0.0
        factor(x)
        return x > 0.5, y

    options = {"steps": 2} if method == "hmc" else {}
    result = infer(sample_pair, method, samples=sample_count, burn_in=100, **options)
    sqrt_e = math.sqrt(math.e)
    assert result.expectation(0) == approx((math.e - sqrt_e) / (math.e - 1), abs=0.09)
    assert result.expectation(1) == approx(sqrt_e / 4 / (math.e - 1), abs=0.05)


@pytest.mark.parametrize(("method", "sample_count"), [("mh", 1000), ("hmc", 100)])
def test_conjugate_posteriors_on_bounded_supports(method, sample_count):
    def sample_parameters():
        probabilities, rate = sample(Dirichlet([1, 2, 1])), sample(Gamma(2, 1))
        for observation in "aaac":
            observe(Categorical("abc", probabilities), observation)
        observe(Poisson(rate), [0, 1, 0])
        return probabilities, rate

    options = {"steps": 2} if method == "hmc" else {}
    result = infer(sample_parameters, method, samples=sample_count, burn_in=50, **options)
    assert result.expectation(0) == approx([4 / 8, 2 / 8, 2 / 8], abs=0.05)
    assert result.expectation(1) == approx(3 / 4, abs=0.12)


def test_hmc_also_updates_discrete_choices():
    def sample_component():
        is_high = flip(0.3)
        x = sample(Normal(2.0 * is_high, 1))
        factor(-((x - 2) ** 2) / 2)
        return is_high

    result = infer(sample_component, "hmc", samples=250, burn_in=30, steps=1)
    assert result.prob(True) == approx(0.3 / (0.3 + 0.7 / math.e), abs=0.12)


def test_a_scipy_distribution_as_prior():
    prior = Scipy(stats.expon())

    def sample_value():
        x = sample(prior)
        factor(-x)
        return x

    assert infer(sample_value, "mh", samples=1200, burn_in=100).expectation() == approx(0.5, abs=0.08)


def test_rejection_raises_its_bound_for_a_rare_high_weight():
    def sample_rare_event():
        is_rare = flip(0.05)
        factor(math.log(19) if is_rare else 0.0)
        return is_rare

    assert infer(sample_rare_event, "rejection", samples=500).prob(True) == approx(0.5, abs=0.06)


def test_rejection_reports_the_best_log_weight_when_all_are_rejected():
    with pytest.raises(ImpossibleError, match="best log weight was -50"):
        infer(lambda: factor(-50), "rejection", max_attempts=100)
    assert infer(lambda: factor(-50), "rejection", max_log_weight=-50).acceptance == 1


@pytest.mark.parametrize("method", ["rejection", "mh", "hmc"])
def test_a_seed_fixes_the_draws(method):
    def sample_draws(seed):
        options = {} if method == "rejection" else {"burn_in": 2}
        return infer(lambda: sample(Normal()), method, samples=5, seed=seed, **options).draws

    assert sample_draws(1) == sample_draws(1) != sample_draws(2)


def test_effective_samples_of_an_autoregression():
    series = signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=40_000))
    assert estimate_effective_sample_size(series) == approx(40_000 * 0.2 / 1.8, rel=0.15)


def test_a_chain_that_has_not_mixed_warns(caplog):
    def sample_correlated_value():
        x, y = sample(Uniform(0, 1)), sample(Uniform(0, 1))
        factor(-1e6 * (x - y) ** 2)
        return x

    infer(sample_correlated_value, "mh", samples=500, burn_in=200)
    assert "effective sample size" in caplog.text


def test_hmc_rejects_non_differentiable_arithmetic():
    with pytest.raises(InputError, match=r"autograd\.numpy"):
        infer(lambda: factor(math.sin(sample(Normal()))), "hmc")
