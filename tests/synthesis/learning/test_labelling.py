from itertools import product

import numpy as np
import pytest

from sips_up.synthesis.learning.labelling import (
    ControlLikelihood,
    CountLikelihood,
    WeightedLikelihood,
    propagate_label_probs,
)

STARTS = np.array([0, 4, 5, 8])


@pytest.fixture(params=range(3))
def markov_model(request):
    rng = np.random.default_rng(request.param)
    transitions = rng.dirichlet([0.7] * 3, size=(3, 8)).transpose(0, 2, 1).copy()
    return transitions, rng.normal(scale=1.5, size=(8, 3))


def enumerate_sequences(transitions, log_emissions):
    """Return the log-likelihood, posterior transition counts and prior label probabilities, by enumeration."""
    log_likelihood = 0.0
    counts = np.zeros(transitions.shape)
    label_probs = np.zeros(log_emissions.shape)
    for steps in np.split(np.arange(8), STARTS[1:-1]):
        for labels in product(range(3), repeat=len(steps)):
            path = (0, *labels[:-1]), labels, steps
            label_probs[steps, labels] += transitions[path].prod()
            counts[path] += transitions[path].prod() * np.exp(log_emissions[steps, labels].sum())
        evidence = counts[:, :, steps[0]].sum()
        counts[:, :, steps] /= evidence
        log_likelihood += np.log(evidence)
    return log_likelihood, counts, label_probs


def test_exact_inference_matches_enumeration(markov_model):
    transitions, log_emissions = markov_model
    log_likelihood, counts, label_probs = enumerate_sequences(*markov_model)
    likelihood = ControlLikelihood(log_emissions, STARTS, emission_floor=0.0)
    assert likelihood(transitions)[0] == pytest.approx(log_likelihood)
    assert likelihood.compute_expected_counts(transitions) == pytest.approx(counts)
    assert propagate_label_probs(transitions, STARTS) == pytest.approx(label_probs)
    predicted_densities = (label_probs * np.exp(log_emissions)).sum(axis=1)
    assert likelihood.compute_open_loop_likelihood(transitions)[0] == pytest.approx(np.log(predicted_densities).sum())


def test_the_particle_filter_agrees_with_forward_backward():
    rng = np.random.default_rng(0)
    switch_probs = rng.dirichlet([0.3] * 3, size=(3, 30)).transpose(0, 2, 1)
    transitions = 0.8 * np.eye(3)[:, :, None] + 0.2 * switch_probs.copy()
    likelihood = ControlLikelihood(rng.normal(scale=2, size=(30, 3)), np.array([0, 20, 30]), 1e-3)
    sampled_counts = likelihood.sample_counts(transitions, 20_000, rng)
    assert sampled_counts == pytest.approx(likelihood.compute_expected_counts(transitions), abs=0.03)


def test_gradients_match_finite_differences(markov_model):
    transitions, log_emissions = markov_model
    likelihood = ControlLikelihood(log_emissions, STARTS, 1e-3)
    perturbation = 1e-6 * transitions * np.random.default_rng(0).normal(size=transitions.shape)
    count_likelihood = CountLikelihood(likelihood.compute_expected_counts(transitions))
    for function in (
        likelihood,
        likelihood.compute_open_loop_likelihood,
        count_likelihood,
        WeightedLikelihood(count_likelihood, likelihood.compute_open_loop_likelihood, 0.3),
    ):
        difference = (function(transitions + perturbation)[0] - function(transitions - perturbation)[0]) / 2
        assert (function(transitions)[1] * perturbation).sum() == pytest.approx(difference, rel=1e-5)


def test_long_demonstrations_do_not_underflow():
    step_count = 5000
    likelihood = ControlLikelihood(np.tile([-800.0, -900.0], (step_count, 1)), np.array([0, step_count]), 0.0)
    assert likelihood(np.full((2, 2, step_count), 0.5))[0] == pytest.approx(step_count * (np.log(0.5) - 800))
