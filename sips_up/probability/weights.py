"""Normalising, ranking and resampling of particle weights."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]


def normalise_log_weights(log_weights: ArrayLike) -> tuple[Floats, float]:
    """Return the probabilities proportional to `exp(log_weights)`, and the log of the normalising constant.

    If every weight is zero, the probabilities are uniform and the log constant is -inf, never NaN.
    """
    log_values = np.asarray(log_weights, dtype=np.float64)
    max_log_weight = log_values.max()
    if max_log_weight == -np.inf:
        return np.full(log_values.shape, 1.0 / log_values.size), -np.inf
    weights = np.exp(log_values - max_log_weight)
    total = weights.sum()
    return weights / total, float(max_log_weight + np.log(total))


def compute_effective_sample_size(probabilities: Floats) -> float:
    """Return `1 / sum(probabilities ** 2)`: the equivalent number of equally weighted samples."""
    return float(1.0 / np.dot(probabilities, probabilities))


def resample_residual(probabilities: Floats, rng: np.random.Generator) -> Indices:
    """Return sorted ancestor indices, drawn from `probabilities` by residual resampling.

    Each particle gets the integer part of its expected count, and the rest are drawn multinomially.
    """
    particle_count = len(probabilities)
    expected_counts = probabilities * particle_count
    counts = np.floor(expected_counts + 1e-9).astype(np.intp)  # 1/n * n may round to just under 1
    if residual_count := particle_count - int(counts.sum()):
        remainders = np.maximum(expected_counts - counts, 0.0)
        counts += rng.multinomial(residual_count, remainders / remainders.sum())
    return np.repeat(np.arange(particle_count), counts)


def find_top_indices(weights: Floats, count: int) -> Indices:
    """Return the indices of the `count` largest `weights`, in descending order. Ties go to the lower index."""
    if not (count := min(count, len(weights))):
        return np.empty(0, np.intp)
    indices = np.flatnonzero(weights >= np.partition(weights, -count)[-count])
    return indices[np.argsort(-weights[indices], kind="stable")[:count]]
