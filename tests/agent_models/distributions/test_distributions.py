import io
import math

import numpy as np
import pytest
from autograd import grad
from pytest import approx
from scipy import stats

from sips_up.agent_models import (
    Bernoulli,
    Beta,
    Binomial,
    Categorical,
    Dirichlet,
    Exponential,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
    Scipy,
    StudentT,
    Uniform,
    infer,
    sample,
)
from sips_up.agent_models.distributions.transforms import SimplexTransform, create_interval_transform
from sips_up.errors import InputError

SCALAR_FAMILIES = [
    (lambda a: Normal(a, 2 * a), stats.norm(0.4, 0.8)),
    (lambda a: StudentT(10 * a, a, 2 * a), stats.t(4, 0.4, 0.8)),
    (lambda a: Uniform(-a, 5 * a), stats.uniform(-0.4, 2.4)),
    (lambda a: Beta(5 * a, 10 * a), stats.beta(2, 4)),
    (lambda a: Gamma(5 * a, a), stats.gamma(2, scale=0.4)),
    (Exponential, stats.expon(scale=2.5)),
    (lambda a: Poisson(10 * a), stats.poisson(4)),
    (lambda a: Binomial(7, a), stats.binom(7, 0.4)),
    (Bernoulli, stats.bernoulli(0.4)),
]


@pytest.mark.parametrize(("family", "reference"), SCALAR_FAMILIES)
def test_draws_densities_and_gradients(family, reference):
    draws = family(0.4).sample(2000, seed=0)
    assert np.mean(draws) == approx(reference.mean(), abs=0.1 * reference.std())
    assert np.std(draws) == approx(reference.std(), rel=0.15)
    log_prob = getattr(reference, "logpdf", None) or reference.logpmf
    for value in (draws[0], draws[:5], -3, 0.5, 20):
        assert family(0.4).log_prob(value) == approx(np.sum(log_prob(value)))

    def compute_log_prob(a):
        return family(a).log_prob(draws[:5])

    assert grad(compute_log_prob)(0.4) == approx(
        (compute_log_prob(0.400001) - compute_log_prob(0.399999)) / 2e-6, rel=1e-4
    )


def test_vector_distributions():
    covariance = [[2, 0.6], [0.6, 1]]
    for distribution, reference in [
        (MultivariateNormal([1, -1], covariance), stats.multivariate_normal([1, -1], covariance)),
        (Dirichlet([1, 2, 3]), stats.dirichlet([1, 2, 3])),
    ]:
        draws = distribution.sample(1000, seed=0)
        assert np.cov(draws, rowvar=False) == approx(np.cov(reference.rvs(5000, 0).T), rel=0.3)
        assert distribution.log_prob(draws[:3]) == approx(sum(map(reference.logpdf, draws[:3])))
    assert Dirichlet([1, 1]).log_prob([0.7, 0.7]) == -math.inf


@pytest.mark.parametrize("p", [0, 0.3, 1])
def test_finite_numeric_distributions_enumerate(p):
    for distribution in (Binomial(4, p), Scipy(stats.binom(4, p))):
        result = infer(lambda: sample(distribution))  # noqa: B023
        assert [result.prob(k) for k in range(5)] == approx(stats.binom.pmf(range(5), 4, p))


@pytest.mark.parametrize(
    "transform",
    [
        create_interval_transform(1, math.inf),
        create_interval_transform(-math.inf, 2),
        create_interval_transform(-1, 3),
        SimplexTransform(),
    ],
)
def test_transforms_invert_and_report_their_jacobians(transform):
    unconstrained = np.array([0.3, -1.2])
    value, log_jacobian = transform.constrain_value(unconstrained)
    jacobian = [(transform.constrain_value(unconstrained + step)[0] - value)[:2] / 1e-6 for step in 1e-6 * np.eye(2)]
    assert transform.unconstrain_value(value) == approx(unconstrained)
    assert log_jacobian == approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)


def test_table_statistics_and_repr():
    table = Categorical([1, 2, 1, 9], [0.25, 0.4, 0.35, 0])
    assert (table.support, table.mode, table.prob(9)) == ([1, 2], 1, 0)
    assert (table.prob(1), table.expectation(), table.std()) == approx((0.6, 1.4, 0.24**0.5))
    assert repr(table) == "Categorical({1: 0.6, 2: 0.4})"
    assert dict(Categorical("abc", logits=[0, -math.inf, math.log(3)]).items()) == approx({"a": 0.25, "c": 0.75})


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Categorical("ab", [0.5, 0.6]), "sum to 1.1"),
        (lambda: Categorical("ab", [0.5, math.nan]), "sum to nan"),
        (lambda: Categorical("ab", [1.5, -0.5]), "none negative"),
        (lambda: Categorical("abc", [0.5, 0.5]), "3 values need"),
        (lambda: Categorical("ab", np.eye(2)), "2 values need"),
        (lambda: Categorical("ab", logits=[0, math.nan]), "logits"),
        (lambda: Categorical({"a", "b"}, [0.1, 0.9]), "no order"),
        (lambda: Categorical([]), "no values"),
        (lambda: Bernoulli(55), "between 0 and 1"),
        (lambda: Bernoulli([0.1, 0.2]), "one probability"),
        (lambda: Normal(0, -1), "sd cannot be -1"),
        (lambda: Normal([0, 0], [1, 1, 1]), "shape"),
        (lambda: Normal(np.zeros((3, 1))).log_prob(np.zeros(3)), "shape"),
        (lambda: Normal().log_prob(["1.5"]), "must be numeric"),
        (lambda: Uniform(2, 1), "high - low"),
        (lambda: MultivariateNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: Scipy(stats.norm), "frozen"),
    ],
)
def test_invalid_distributions_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()


def test_plots_show_the_probabilities_and_keep_labels_as_text():
    axes = Categorical({r"$\oops$": 0.3, "b": 0.7}).plot()
    axes.figure.savefig(io.BytesIO())
    assert [label.get_text() for label in axes.get_yticklabels()] == ["b", r"$\oops$"]
    assert [bar.get_width() for bar in axes.patches] == approx([0.7, 0.3])
    histogram = Categorical(np.linspace(0, 1, 200)).plot()
    assert sum(bar.get_width() * bar.get_height() for bar in histogram.patches) == approx(1)
