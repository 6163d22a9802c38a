from itertools import product

import numpy as np
import pytest

from sips_up.probability.smc import SMC

STAY_PROB, OBSERVATIONS = 0.8, [1, 1, 0, 1, 0, 0]


def compute_likelihood(states, observation):
    return np.where(states == observation, 0.9, 0.1)


@pytest.mark.parametrize("resample_threshold", [0, 0.5, 2])
def test_a_hidden_markov_model_is_smoothed_as_by_enumeration(resample_threshold):
    paths = np.array(list(product([0, 1], repeat=len(OBSERVATIONS))))
    step_probs = np.where(np.diff(paths, prepend=0) == 0, STAY_PROB, 1 - STAY_PROB) * compute_likelihood(
        paths, OBSERVATIONS
    )
    joint_probs = step_probs.prod(axis=1)

    rng, states, history = np.random.default_rng(0), np.zeros(60_000, int), []
    smc = SMC(np.zeros(len(states)), rng, resample_threshold, trace_lineages=True)
    for observation in OBSERVATIONS:
        if (ancestors := smc.resample_particles()) is not None:
            states = states[ancestors]
        states = states ^ (rng.random(len(states)) > STAY_PROB)
        history.append(states)
        smc.update_weights(np.log(compute_likelihood(states, observation)))
    assert smc.log_marginal_likelihood == pytest.approx(np.log(joint_probs.sum()), abs=0.05)
    smc.resample_particles()
    smoothed_probs = np.take_along_axis(np.array(history), smc.compute_lineages(), axis=1) @ smc.probabilities
    assert smoothed_probs == pytest.approx(joint_probs @ paths / joint_probs.sum(), abs=0.025)


def test_it_resamples_only_below_the_threshold():
    rng = np.random.default_rng(0)
    assert SMC([0, 0, -np.inf, -np.inf], rng, 0.5).resample_particles() is None
    assert SMC([0, 0, -np.inf, -np.inf], rng, 0.51).resample_particles().tolist() == [0, 0, 1, 1]


def test_zero_likelihood_leaves_the_weights_unchanged():
    smc = SMC(np.log([3, 1]), np.random.default_rng(0))
    assert smc.update_weights([-np.inf, -np.inf]) == -np.inf
    assert smc.probabilities == pytest.approx([0.75, 0.25])
    assert smc.update_weights(np.log([0.2, 0.6])) == pytest.approx(np.log(0.3))
    assert smc.probabilities == pytest.approx([0.5, 0.5])


def test_lineages_require_trace_lineages():
    with pytest.raises(ValueError, match="trace_lineages"):
        SMC([0], np.random.default_rng(0)).compute_lineages()
