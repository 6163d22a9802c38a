"""Accuracy and calibration metrics of goal posteriors. Duplicate goals always count as one goal."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sips_up.errors import InputError
from sips_up.probability.weights import Floats
from sips_up.recognition.result import Result

TIE_TOLERANCE = 1e-9  # relative: goals that differ by rounding alone are tied
PREFIX_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.99)


class Scores(NamedTuple):
    """Accuracy metrics of one result. Each array has one value for each scored row of the posteriors."""

    p: Floats  # the posterior of the true goal
    precision: Floats  # 1/k if the true goal is among the k goals tied for most probable, else 0
    strict: Floats  # 1 if the true goal is the only most probable goal
    ties_win: Floats  # 1 if the true goal is among the most probable goals
    confidence: Floats  # the maximum posterior of any goal


class SetScores(NamedTuple):
    """Metrics of the set of plausible goals at the last row. NaN where the case has no true goal or solution."""

    accuracy: float  # 1 if the true goal is in the set
    spread: float  # the size of the set
    agreement: float  # the Jaccard index of the set and the reference solution


class Estimate(NamedTuple):
    """A mean and its standard error, each NaN where there are too few cases."""

    mean: Floats
    error: Floats


class Calibration(NamedTuple):
    """The expected calibration error, and the mean confidence, mean outcome and size of each non-empty bin."""

    error: float
    confidence: Floats
    accuracy: Floats
    counts: NDArray[np.intp]


def compute_quartile_rows(row_count: int) -> list[int]:
    """Return the indices of the rows 1/4, 1/2 and 3/4 of the way through `row_count` posteriors; row 0 is the prior."""
    return [max(end, 1) - 1 for end in (row_count // 4, (row_count + 1) // 2, 3 * row_count // 4)]


def compute_scores(result: Result, rows: Sequence[int] | None = None) -> Scores:
    """Return the accuracy of `result` at `rows`, indices into its posteriors. It must have a true goal.

    If `rows` is None, they are the rows 1/4, 1/2 and 3/4 of the way through, and the last.
    """
    if result.true_goal is None:
        raise InputError("no true goal to score against", result.case)
    if rows is None:
        rows = [*compute_quartile_rows(len(result.posteriors)), -1]
    _, goal_ids = np.unique(np.array(result.goal_ids or result.goals), return_inverse=True)
    posteriors = np.array([np.bincount(goal_ids, result.posteriors[row]) for row in rows], np.float64)
    true_id, max_posterior = goal_ids[result.true_goal], posteriors.max(axis=1)
    is_top = posteriors >= max_posterior[:, None] * (1 - TIE_TOLERANCE)
    precision = is_top[:, true_id] / is_top.sum(axis=1)
    return Scores(
        posteriors[:, true_id], precision, 1.0 * (precision == 1), is_top[:, true_id].astype(float), max_posterior
    )


def compute_set_scores(result: Result, solution: Sequence[int] = (), plausible: Sequence[int] = ()) -> SetScores:
    """Score the set of goals `plausible` against the true goal of `result` and against the reference set `solution`.

    Both hold indices into `result.goals`. An empty `plausible` means `result.plausible`, and an empty `solution` gives
    an `agreement` of NaN.
    """
    goal_ids: Sequence[Hashable] = result.goal_ids or result.goals
    predicted, expected = ({goal_ids[goal] for goal in goals} for goals in (plausible or result.plausible, solution))
    return SetScores(
        math.nan if result.true_goal is None else float(goal_ids[result.true_goal] in predicted),
        len(predicted),
        len(predicted & expected) / len(predicted | expected) if expected else math.nan,
    )


def compute_log_loss(result: Result) -> float:
    """Return the mean of -ln P(true goal) at 1/4, 1/2 and 3/4 of the way through `result`; infinite if one P is 0."""
    with np.errstate(divide="ignore"):
        return float(np.abs(np.log(compute_scores(result).p[:3])).mean())


def compute_prefix_precision(result: Result, fractions: Sequence[float] = PREFIX_FRACTIONS) -> Floats:
    """Return the precision of `result` after min(floor(f n) + 1, n) of its n observations, for each f in `fractions`.

    Precision is 1/k if the true goal is among the k goals tied for most probable, else 0 (Wilken et al., 2024).
    """
    return compute_scores(result, compute_prefix_rows(len(result.posteriors) - 1, fractions)).precision


def compute_prefix_rows(observation_count: int, fractions: Sequence[float] = PREFIX_FRACTIONS) -> list[int]:
    """Return the row index min(floor(f n) + 1, n) for each f in `fractions`, where n is `observation_count`."""
    # The 1e-9 absorbs rounding: 0.7 * 90 is just below 63 in floating point.
    return [min(math.floor(fraction * observation_count + 1e-9) + 1, observation_count) for fraction in fractions]


def average_over_domains(values: Iterable[ArrayLike], domains: Iterable[Hashable]) -> Estimate:
    """Return the mean over domains of the mean over cases, with the standard error of sampling cases within domains.

    `values` has a number or an array for each case, and `domains` has each case's domain.
    """
    values_by_domain = defaultdict(list)
    for value, domain in zip(values, domains, strict=True):
        values_by_domain[domain].append(value)
    groups = [np.array(group, dtype=np.float64) for group in values_by_domain.values()] or [np.full(1, np.nan)]
    with np.errstate(invalid="ignore"):  # the variance of one case, or of an infinite loss, is NaN
        variances = [group.var(axis=0) / (len(group) - 1) for group in groups]
    mean = np.mean([group.mean(axis=0) for group in groups], axis=0)
    return Estimate(mean, np.sqrt(np.sum(variances, axis=0)) / len(groups))


def compute_calibration(confidence: ArrayLike, outcome: ArrayLike, bin_count: int = 10) -> Calibration:
    """Compare each probability in `confidence` with its `outcome` in [0, 1], in `bin_count` bins of equal width.

    To calibrate a method's most probable goal, pass the `confidence` and `precision` from `compute_scores`.
    """
    confidences, outcomes = np.ravel(confidence), np.ravel(outcome)
    if not confidences.size or confidences.size != outcomes.size:
        message = "confidence and outcome must have the same size, at least 1"
        raise InputError(f"{message}, got {confidences.size} and {outcomes.size}")
    bin_indices = np.minimum((confidences * bin_count).astype(np.intp), bin_count - 1)
    _, bin_indices, counts = np.unique(bin_indices, return_inverse=True, return_counts=True)
    confidence_sums = np.bincount(bin_indices, confidences)
    outcome_sums = np.bincount(bin_indices, outcomes)
    return Calibration(
        float(np.abs(confidence_sums - outcome_sums).sum() / confidences.size),
        confidence_sums / counts,
        outcome_sums / counts,
        counts,
    )
