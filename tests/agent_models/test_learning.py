import numpy as np
import pytest
from pytest import approx

from sips_up.agent_models import Bernoulli, Normal, Uniform, factor, fit, flip, maximise, observe, param, sample
from sips_up.errors import InputError


def test_fit_reaches_a_distant_optimum():
    data = np.random.default_rng(0).normal(5000, 30, 50)
    learned = fit(lambda: observe(Normal(param("mean", 0), param("sd", 1, low=0)), data))
    assert learned.params == approx({"mean": data.mean(), "sd": data.std()}, rel=1e-3)


@pytest.mark.parametrize(("options", "tolerance"), [({}, 1e-5), ({"samples": 15, "steps": 50}, 0.06)])
def test_fit_sums_out_hidden_choices(options, tolerance):
    def observe_mixture():
        is_biased = flip(param("fraction", 0.2, low=0, high=1))
        observe(Bernoulli(0.9 if is_biased else 0.1), True)
        factor(-param("fraction", 0.2, low=0, high=1) * 1.6)

    # log(0.1 + 0.8 s) - 1.6 s peaks at s = 0.5.
    assert fit(observe_mixture, **options).params["fraction"] == approx(0.5, abs=tolerance)


@pytest.mark.parametrize("create_distribution", [lambda x: Normal(x, 0.5), lambda x: Uniform(x - 1, x + 1)])
def test_maximise_through_continuous_choices(create_distribution):
    learned = maximise(lambda: -((sample(create_distribution(param("location", 0.0))) - 2) ** 2), samples=4, steps=70)
    assert learned.params["location"] == approx(2, abs=0.25)


def test_a_param_declared_in_a_rare_execution_is_learned():
    def sample_reward():
        return -((param("rare", 0.0) - 1) ** 2) if flip(0.1) else 0.0

    assert maximise(sample_reward, samples=2).params["rare"] == approx(1, abs=0.1)


def test_stopping_before_convergence_logs_a_warning(caplog):
    maximise(lambda: -((param("x", 0.0) - 1000) ** 2), samples=2, steps=40)
    assert "did not converge" in caplog.text


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: fit(lambda: observe(Bernoulli(0.5), True)), "nothing to learn"),
        (lambda: fit(lambda: param("p", 1, low=0, high=1)), "strictly between"),
        (lambda: fit(lambda: param("p", 1) + param("p", 1, low=0)), "two shapes or ranges"),
        (lambda: maximise(lambda: factor(param("x", 1.0))), "returns its reward"),
    ],
)
def test_invalid_models_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(InputError, match=message):
        invalid_call()
