"""Tests of each example model against a closed form or an independent calculation."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit

from sips_up.agent_models import Normal, choice, condition, examples, fit, infer, maximise, sample


def test_geometric_is_enumerated_in_order_of_probability():
    result = infer(lambda: examples.sample_geometric(0.7), max_executions=12)
    assert sorted(result.support) == list(range(1, 13))
    assert result.unexplored == approx(0.7**12)
    for count, prob in result.items():
        assert prob == approx(0.3 * 0.7 ** (count - 1) / (1 - 0.7**12))


def test_geometric_is_conditioned_on_a_count_under_four():
    def sample_count():
        count = examples.sample_geometric()
        condition(count < 4)
        return count

    assert dict(infer(sample_count, max_executions=20).items()) == approx({1: 4 / 7, 2: 2 / 7, 3: 1 / 7})


@pytest.mark.parametrize("method", ["rejection", "mh"])
def test_geometric_weight_posterior_matches_closed_form(method):
    result = infer(examples.sample_geometric_weight, method, samples=2000)
    assert result.expectation() == approx(2 / 5, abs=0.03)
    assert result.expectation(lambda weight: weight < 0.5) == approx(31 / 48, abs=0.05)


@pytest.mark.parametrize("statement", ["condition", "observe", "factor"])
@pytest.mark.parametrize(("method", "tolerance"), [("enumerate", 1e-12), ("rejection", 0.04), ("mh", 0.04)])
def test_three_ways_to_condition_agree(statement, method, tolerance):
    result = infer(lambda: examples.sample_rain_given_wet_grass(statement), method)
    assert result.prob(True) == approx(0.27 / (0.27 + 0.14), abs=tolerance)


def test_regression_by_hmc_matches_quadrature():
    # Given the noise, the line's posterior is Gaussian; the noise is summed over a grid.
    design, y_values = np.column_stack([examples.X_VALUES, np.ones(8)]), 2 * examples.X_VALUES
    noises = np.linspace(0.02, 1.5, 75)
    weights, means, second_moments = [], [], []
    for noise in noises:
        covariance = np.linalg.inv(design.T @ design / noise**2 + np.eye(2) / 4)
        mean = covariance @ design.T @ y_values / noise**2
        data_distribution = stats.multivariate_normal(cov=4 * design @ design.T + noise**2 * np.eye(8))
        weights.append(stats.gamma.pdf(noise, 25, scale=0.02) * data_distribution.pdf(y_values))
        means.append(mean)
        second_moments.append(np.diag(covariance) + mean**2)
    mean = np.average(means, 0, weights)
    sd = np.sqrt(np.average(second_moments, 0, weights) - mean**2)

    result = infer(examples.sample_regression_line, "hmc", samples=150, burn_in=100, steps=4)
    assert mean[0] == approx(2, abs=0.005)
    for index, name in enumerate(["slope", "intercept"]):
        assert result.expectation(name) == approx(mean[index], abs=0.35 * sd[index])
        assert result.std(name) == approx(sd[index], rel=0.3)
    assert result.expectation("noise") == approx(np.average(noises, 0, weights), abs=0.04)


def test_binomial_posterior_matches_beta_distribution():
    result = infer(examples.sample_bernoulli_weight, "mh", samples=1000, burn_in=100)
    assert result.expectation() == approx(1 / 3, abs=0.02)
    assert result.std() == approx(stats.beta.std(4, 8), abs=0.015)


@pytest.mark.parametrize("samples", [None, 1])
def test_binomial_fit_finds_maximum_likelihood_weight(samples):
    learned = fit(examples.observe_bernoulli_trials, samples=samples)
    assert learned.params == approx({"weight": 0.3}, abs=1e-5)
    assert learned.history[-1] == approx(stats.binom.logpmf(3, 10, 0.3))


def test_planning_as_inference():
    assert infer(lambda: examples.choose_restaurant_for_meal("spectacular")).prob("italian") == approx(0.8)


@pytest.mark.parametrize("rationality", [0, 1, 5])
def test_softmax_choice_of_restaurant(rationality):
    assert examples.compute_expected_utility("italian") == approx(3.2)
    assert examples.compute_expected_utility("french") == approx(5.3)
    result = infer(lambda: examples.choose_restaurant_by_softmax(rationality))
    assert result.prob("french") == approx(expit(2.1 * rationality))


VISITS = ["italian", "italian", "french", "italian"]


def compute_visit_likelihood(utility):
    italian_prob = expit(0.15 * utility - 3.3)
    return italian_prob**3 * (1 - italian_prob)


def test_utility_from_choices_by_enumeration():
    utilities = np.array([0, 10, 20, 30, 40])
    result = infer(lambda: examples.sample_spectacular_utility(VISITS, lambda: choice(utilities)))
    expected = compute_visit_likelihood(utilities) / compute_visit_likelihood(utilities).sum()
    assert [result.prob(utility) for utility in utilities] == approx(expected)


def test_utility_from_choices_by_hmc_through_nested_enumeration():
    def sample_utility():
        return examples.sample_spectacular_utility(VISITS, lambda: sample(Normal(10, 10)))

    grid = np.linspace(-40, 70, 500)
    expected = np.average(grid, weights=stats.norm.pdf(grid, 10, 10) * compute_visit_likelihood(grid))
    result = infer(sample_utility, "hmc", samples=100, burn_in=30, steps=2)
    assert result.acceptance > 0.6
    assert result.expectation() == approx(expected, abs=2)


@pytest.mark.parametrize("depth", [1, 2, 5, 600])
def test_coordination_game_log_odds_are_linear_in_depth(depth):
    log_odds = math.log(0.55 / 0.45)
    for infer_choice, multiplier in [
        (examples.infer_alice_choice, 2 * depth),
        (examples.infer_bob_choice, 2 * depth + 1),
    ]:
        posterior = infer_choice(depth)
        assert posterior.log_prob("popular") - posterior.log_prob("unpopular") == approx(multiplier * log_odds)


def test_policy_gradient_finds_the_rewarded_arms(caplog):
    learned = maximise(examples.sample_bandit_reward, steps=80, seed=1)
    odds = np.exp(learned.params["logits"])
    arms = infer(examples.choose_bandit_arm, params=learned.params)
    assert arms.prob(3) + arms.prob(7) == approx(odds[[3, 7]].sum() / odds.sum())
    assert arms.prob(3) + arms.prob(7) > 0.95
    assert not caplog.text
