"""The *miss rate*, at which steps go unobserved, and the *noise rate*, at which observed actions are spurious.

Neither rate is known. The filter sums over a grid of pairs of rates, numbered by *rate index*, and so learns them from
the observations. `--gaps` and `--complete` only choose the prior over that grid.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sips_up.probability.weights import Floats

_MISS_RATES = np.array([0.002, 0.15, 0.4, 0.7, 0.9])
_DEFAULT_MISS_PRIOR = np.array([0.9, 0.04, 0.02, 0.02, 0.02])
_GAPS_MISS_PRIOR = np.array([0.04, 0.06, 0.2, 0.3, 0.4])
_NOISE_ODDS = np.array([1e-3, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 1, 4])  # of a spurious action; the first means no noise
_DEFAULT_NOISY_ODDS, _GAPS_NOISY_ODDS = 0.03, 2.0  # prior odds of a noisy sequence against a noise-free one
_MAX_PRIOR_STEP_COUNT = 256  # observations after which the prior no longer changes
# While gaps are too improbable to justify sampling plans, this is the likelihood of an applicable action after a gap
# relative to its likelihood as the next step, for every goal.
_AFTER_GAP_LIKELIHOOD_RATIO = 0.3

# Thresholds on the posterior mean of the rates.
LOW_MISS_RATE = 0.1  # below it, no gap is considered before an applicable action
HIGH_MISS_RATE = 0.3  # above it, the state is too uncertain to search from
HIGH_NOISE_RATE = 0.05  # above it, an improbable action is attributed to noise rather than to a goal change
LOW_NOISE_RATE = 0.02  # below it, an applicable action is not considered as possibly spurious


class SourceProbabilities(NamedTuple):
    """The probability of each source of an observation, by rate index."""

    next_step: Floats  # the observation shows the agent's next step
    after_gap: Floats  # it shows a later step
    next_step_or_gap: Floats  # `next_step` plus `after_gap` times `_AFTER_GAP_LIKELIHOOD_RATIO`
    spurious: Floats  # it shows an action that was not taken
    rate_prior: Floats  # the prior of the rate index itself, before the observation


@dataclass(frozen=True)
class NoiseRateModel:
    """The grid of miss and noise rates, and its prior. With `is_complete` the grid is the single point (0, 0)."""

    expects_gaps: bool
    is_complete: bool
    spurious_scale: float  # in a noisy sequence, the typical odds of a spurious action times the sequence length

    @cached_property
    def miss_rates(self) -> Floats:
        """The probability that a step is unobserved, at each point of the grid of (miss rate, noise rate) pairs."""
        return np.zeros(1) if self.is_complete else np.repeat(_MISS_RATES, len(_NOISE_ODDS))

    @cached_property
    def noise_rates(self) -> Floats:
        """The probability that an observed action is spurious, at each point of the grid of rate pairs."""
        rates = _NOISE_ODDS / (1 + _NOISE_ODDS)
        return np.zeros(1) if self.is_complete else np.tile(rates, len(_MISS_RATES))

    def get_rate_prior(self, step_count: int) -> Floats:
        """Return the prior over the grid of (miss rate, noise rate) pairs, for `step_count` observations in all.

        `step_count` is clamped to [1, `_MAX_PRIOR_STEP_COUNT`].
        """
        return _compute_rate_prior(self, min(max(step_count, 1), _MAX_PRIOR_STEP_COUNT))

    def get_source_probabilities(self, step_count: int) -> SourceProbabilities:
        """Return, by grid point, how probably the next observation shows the next step, a later one, or no real step.

        `step_count` is the number of earlier observations. The probabilities are multiplied by the ratio by which one
        more observation changes the rate prior.
        """
        return _compute_source_probabilities(self, min(step_count, _MAX_PRIOR_STEP_COUNT))


@lru_cache(4 * _MAX_PRIOR_STEP_COUNT)
def _compute_rate_prior(noise_model: NoiseRateModel, step_count: int) -> Floats:
    """Return the prior over the rate pairs of `noise_model`, for a sequence of `step_count` observations."""
    if noise_model.is_complete:
        return np.ones(1)
    # A noisy sequence has a few spurious actions whatever its length, and is seldom very short. The floor of 1e-4 lets
    # the posterior reach a high noise rate in a long sequence.
    scaled_odds = _NOISE_ODDS[1:] * step_count / noise_model.spurious_scale
    noisy_weights = (scaled_odds * np.exp(-scaled_odds)) ** 4 + 1e-4
    noisy_odds = _GAPS_NOISY_ODDS if noise_model.expects_gaps else _DEFAULT_NOISY_ODDS
    noisy_weights *= noisy_odds * step_count**2 / (step_count**2 + 4) / noisy_weights.sum()
    prior = np.outer(
        _GAPS_MISS_PRIOR if noise_model.expects_gaps else _DEFAULT_MISS_PRIOR, [1.0, *noisy_weights]
    ).ravel()
    return prior / prior.sum()


@lru_cache(4 * _MAX_PRIOR_STEP_COUNT)
def _compute_source_probabilities(noise_model: NoiseRateModel, step_count: int) -> SourceProbabilities:
    """Return the probabilities of a next step, a gap and a spurious action after `step_count` observations.

    Each is by grid point of `noise_model`, and is multiplied by the ratio of the next rate prior to the current one.
    """
    prior_ratio = noise_model.get_rate_prior(step_count + 1) / noise_model.get_rate_prior(step_count)
    non_spurious_probs = prior_ratio * (1 - noise_model.noise_rates)
    next_step_probs = non_spurious_probs * (1 - noise_model.miss_rates)
    after_gap_probs = non_spurious_probs * noise_model.miss_rates
    return SourceProbabilities(
        next_step_probs,
        after_gap_probs,
        next_step_probs + _AFTER_GAP_LIKELIHOOD_RATIO * after_gap_probs,
        prior_ratio * noise_model.noise_rates,
        noise_model.get_rate_prior(step_count),
    )
