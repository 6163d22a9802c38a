"""Mixing diagnostics for Markov chains."""

import logging
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from sips_up.agent_models.distributions.tables import Marginal
from sips_up.agent_models.keys import make_key

_MIN_EFFECTIVE_SAMPLES = 25


def summarise_chain(draws: Sequence[Any], acceptance: float) -> Marginal:
    """Return the empirical distribution of `draws`, with the `acceptance` rate and the effective sample size.

    That size is the minimum over the components of a draw. Log a warning if it is below `_MIN_EFFECTIVE_SAMPLES`.
    """
    marginal = Marginal.create_from_draws(draws, acceptance)
    label_indices: dict[Hashable, int] = {}
    components = map(np.array, zip(*(_flatten_to_numbers(draw, label_indices) for draw in draws), strict=False))
    effective_sizes = [
        estimate_effective_sample_size(series) for series in components if np.isfinite(series).all() and np.ptp(series)
    ]
    marginal.effective_samples = min(effective_sizes, default=len(draws) * acceptance)
    if marginal.effective_samples < _MIN_EFFECTIVE_SAMPLES:
        logging.getLogger("sips_up").warning(
            "the chain's %d draws have an effective sample size of %.0f; raise samples and burn_in",
            len(draws),
            marginal.effective_samples,
        )
    return marginal


def estimate_effective_sample_size(series: np.ndarray) -> float:
    """Return the effective sample size of the non-constant scalar chain `series`, at most its length.

    Geyer's estimator sums consecutive pairs of autocorrelations while each pair's sum is positive.
    """
    draw_count = len(series)
    power_spectrum = np.abs(np.fft.rfft(series - series.mean(), 2 * draw_count)) ** 2
    autocovariances = np.fft.irfft(power_spectrum)[: draw_count - draw_count % 2]
    pair_sums = (autocovariances / autocovariances[0]).reshape(-1, 2).sum(axis=1)
    return draw_count / max(1.0, 2 * float(pair_sums[np.logical_and.accumulate(pair_sums > 0)].sum()) - 1)


def _flatten_to_numbers(value: Any, label_indices: dict[Hashable, int]) -> list[float]:
    """Return the numbers nested in `value`. A non-numeric item gives its index in `label_indices`, added if new."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, np.ndarray):
        value = value.ravel().tolist()
    if isinstance(value, list | tuple):
        return [number for item in value for number in _flatten_to_numbers(item, label_indices)]
    if isinstance(value, Real):
        return [float(value)]
    return [label_indices.setdefault(make_key(value), len(label_indices))]
