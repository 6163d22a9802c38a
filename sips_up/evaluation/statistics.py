"""Confidence intervals and significance tests for a mean over domains of means over cases.

Cases of one problem are correlated, so a jackknife resamples whole problems within each domain. A domain's degrees of
freedom are its effective number of problems minus one, and Welch's formula combines them. For one domain with problems
of equal size, this is Student's t test on the problems' means.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import stdtr, stdtrit  # scipy.stats takes a second longer to import

from sips_up.probability.weights import Floats

_WORKING_CORRELATION = 0.5
_ROUNDING_TOLERANCE = 1e-12


class Interval(NamedTuple):
    """A mean with its 95% interval, and the two-sided p-value for the null hypothesis that the mean is zero.

    `low`, `high` and `p` are NaN if there is a single problem or an infinite value.
    """

    mean: float
    low: float
    high: float
    p: float
    cases: int
    problems: int
    p_corrected: float = math.nan  # Holm-corrected over all tests of a comparison


def compute_interval(values: ArrayLike, problems: ArrayLike, domains: ArrayLike | None = None) -> Interval:
    """Return the mean over domains of the mean of `values` within each, with its 95% interval and p-value against 0.

    `values`, `problems` and `domains` have one entry for each case. Cases with the same label in `problems` are
    resampled together. Without `domains`, all cases are of one domain. For a paired test, pass differences.
    """
    values = np.asarray(values, np.float64)
    _, domain_ids = np.unique(np.zeros(len(values)) if domains is None else domains, return_inverse=True)
    _, problem_ids = np.unique(problems, return_inverse=True)
    _, first_indices, problem_ids, sizes = np.unique(
        problem_ids * len(values) + domain_ids, return_index=True, return_inverse=True, return_counts=True
    )
    means = np.bincount(problem_ids, values) / sizes
    strata = domain_ids[first_indices]
    case_counts = np.bincount(domain_ids)
    weights = sizes / case_counts[strata] / len(case_counts)
    with np.errstate(invalid="ignore"):  # a difference of two infinite losses is NaN
        mean = float(weights @ means)
    if len(sizes) < 2 or not math.isfinite(mean):
        return Interval(mean, math.nan, math.nan, math.nan, len(values), len(sizes))
    if np.bincount(strata).min() < 2:  # a domain with one problem has no variance estimate, so pool the domains
        strata = np.zeros_like(strata)
    stratum_masks = [strata == stratum for stratum in range(strata.max() + 1)]
    variances, stratum_dofs = np.transpose(
        [_compute_jackknife_variance(means[mask], weights[mask], sizes[mask]) for mask in stratum_masks]
    )
    standard_error = math.sqrt(variances.sum())
    if standard_error < _ROUNDING_TOLERANCE:  # zero variance: use a sign test
        p_value = 1.0 if abs(mean) < _ROUNDING_TOLERANCE else 2.0 ** (1 - len(sizes))
        return Interval(mean, mean, mean, p_value, len(values), len(sizes))
    dof = variances.sum() ** 2 / (variances**2 / stratum_dofs).sum()
    margin = float(stdtrit(dof, 0.975)) * standard_error
    p_value = float(2 * stdtr(dof, -abs(mean) / standard_error))
    return Interval(mean, mean - margin, mean + margin, p_value, len(values), len(sizes))


def _compute_jackknife_variance(means: Floats, weights: Floats, sizes: Floats) -> tuple[float, float]:
    """Return the bias-corrected jackknife variance of `weights @ means`, and its degrees of freedom, at least 1.

    Each array has an entry for each problem: the mean over its cases, its weight, and in `sizes` its number of cases.
    """
    fractions = weights / weights.sum()
    factors = (fractions / (1 - fractions)) ** 2
    variance = factors @ (means - fractions @ means) ** 2  # the sum of squared leave-one-out effects
    # The jackknife overestimates the variance, especially if problems are few or unequal in size. Divide by the bias
    # that it would have if the cases of a problem had the working correlation.
    model_variances = _WORKING_CORRELATION + (1 - _WORKING_CORRELATION) / sizes
    mean_variance = fractions**2 @ model_variances
    bias_factor = factors @ (model_variances - 2 * fractions * model_variances + mean_variance) / mean_variance
    return float(weights.sum() ** 2 * variance / bias_factor), max(1 / float(fractions @ fractions) - 1, 1)


def apply_holm_correction(p_values: Sequence[float]) -> Floats:
    """Return `p_values` corrected by Holm's method, which is valid under any dependence between the tests.

    A NaN does not count as a test, and stays NaN.
    """
    corrected = np.array(p_values, np.float64)
    order = np.argsort(corrected)[: np.count_nonzero(~np.isnan(corrected))]
    corrected[order] = np.minimum(np.maximum.accumulate(corrected[order] * np.arange(len(order), 0, -1)), 1)
    return corrected
