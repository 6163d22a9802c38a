import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from sips_up.probability.weights import compute_effective_sample_size, normalise_log_weights, resample_residual

LOG_WEIGHTS = st.lists(st.floats(-1e4, 1e4) | st.just(-np.inf), min_size=1, max_size=30).filter(
    lambda log_weights: max(log_weights) > -np.inf
)


@given(LOG_WEIGHTS)
def test_normalising_matches_scipy(log_weights):
    probabilities, log_total = normalise_log_weights(log_weights)
    assert probabilities == pytest.approx(softmax(log_weights))
    assert log_total == pytest.approx(logsumexp(log_weights))


def test_all_zero_weights_give_uniform_probabilities():
    probabilities, log_total = normalise_log_weights([-np.inf] * 4)
    assert (probabilities.tolist(), log_total) == ([0.25] * 4, -np.inf)


def test_effective_sample_size():
    assert compute_effective_sample_size(np.array([0.5, 0, 0.5])) == 2
    assert compute_effective_sample_size(np.array([0.75, 0.25])) == 1.6


@given(LOG_WEIGHTS, st.integers(0, 100))
def test_resampling_keeps_floored_counts_and_drops_zero_weight_particles(log_weights, seed):
    probabilities = normalise_log_weights(log_weights)[0]
    ancestors = resample_residual(probabilities, np.random.default_rng(seed))
    counts = np.bincount(ancestors, minlength=len(log_weights))
    assert len(ancestors) == len(log_weights)
    assert (counts >= np.floor(probabilities * len(log_weights))).all()
    assert not counts[probabilities == 0].any()


def test_resampling_equal_weights_is_the_identity_despite_rounding():
    for particle_count in range(1, 200):
        ancestors = resample_residual(np.full(particle_count, 1 / particle_count), np.random.default_rng(0))
        assert ancestors.tolist() == list(range(particle_count))


def test_resampling_is_unbiased():
    probabilities, rng = np.array([0.05, 0.6, 0.15, 0.2]), np.random.default_rng(0)
    draws = np.concatenate([resample_residual(probabilities, rng) for _ in range(3000)])
    assert np.bincount(draws) / len(draws) == pytest.approx(probabilities, abs=0.01)
