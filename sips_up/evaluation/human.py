"""Correlation of goal posteriors with human judgements, and inter-rater reliability."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from sips_up.loading.tables.ratings import Ratings
from sips_up.probability.weights import Floats


class JudgementPairs(NamedTuple):
    """The method's and the human probabilities for one case, each flattened from [judged step, goal]."""

    model: Floats
    human: Floats


class Agreement(NamedTuple):
    """Pearson's r and its 95% interval; NaN where it is undefined."""

    r: float
    low: float
    high: float
    cases: int
    values: int  # the number of pairs of probabilities


class SplitHalf(NamedTuple):
    """Split-half reliability: Pearson's r between the mean ratings of two halves of the raters."""

    r: float
    corrected: float  # by the Spearman-Brown formula: the expected r for two groups of the full size
    raters: int


def extract_judgement_pairs(record: Mapping[str, Any]) -> JudgementPairs:
    """Return the posteriors of the result `record` at the steps that people judged, and their probabilities there."""
    judgements = record["judgements"]
    model = np.array(record["posteriors"])[judgements["steps"]]
    return JudgementPairs(model.ravel(), np.ravel(judgements["probabilities"]))


def parse_case_category(case: str) -> str | None:
    """Return the file name of the path `case` up to its first underscore, or None if it has no underscore.

    For example, `mazes/slip_2` gives `slip`.
    """
    prefix, underscore, _ = PurePath(case).name.partition("_")
    return prefix if underscore else None


def compute_agreement(cases: Sequence[JudgementPairs], resample_count: int = 2000, seed: int = 0) -> Agreement:
    """Return Pearson's r between the model's and the human probabilities of all `cases`, with a 95% interval.

    The interval is from `resample_count` bootstrap resamples of whole cases, because the steps of one case are
    correlated. It is NaN for a single case.
    """
    sums = np.array([[len(x), x.sum(), y.sum(), x @ x, y @ y, x @ y] for x, y in cases])
    case_count, low, high = len(cases), np.nan, np.nan
    if case_count > 1 and resample_count:
        rng = np.random.default_rng(seed)
        bootstrap_rs = _compute_pearson_r(
            rng.multinomial(case_count, np.full(case_count, 1 / case_count), resample_count) @ sums
        )
        if np.isfinite(bootstrap_rs).any():
            low, high = np.nanpercentile(bootstrap_rs, [2.5, 97.5])
    r = _compute_pearson_r(sums.sum(axis=0))
    return Agreement(float(r), float(low), float(high), case_count, int(sums[:, 0].sum()))


def compute_agreement_by_category(records: Iterable[Mapping[str, Any]]) -> dict[str | None, Agreement]:
    """Return Pearson's r between the posteriors and the human judgements in `records`, by category of case.

    The key None covers all records that have judgements; without any, the dict is empty. A category is a case's name up
    to its first underscore. Categories are included only if there are at least two, and fewer than there are judged
    cases.
    """
    judged_cases = [
        (parse_case_category(record["case"]), extract_judgement_pairs(record))
        for record in records
        if "judgements" in record
    ]
    if not judged_cases:
        return {}
    pairs_by_category = defaultdict(list)
    for name, pairs in judged_cases:
        if name:
            pairs_by_category[name].append(pairs)
    agreements: dict[str | None, Agreement] = {None: compute_agreement([pairs for _, pairs in judged_cases])}
    if 1 < len(pairs_by_category) < len(judged_cases):
        agreements.update({name: compute_agreement(pairs_by_category[name]) for name in sorted(pairs_by_category)})
    return agreements


def compute_split_half_reliability(cases: Sequence[Ratings], split_count: int = 200, seed: int = 0) -> SplitHalf | None:
    """Return the mean split-half reliability of `cases` over `split_count` random splits, or None if it is undefined.

    It is undefined if, for example, no step has two raters. A participant's name identifies the same rater in every
    case, and each split uses one permutation of all names to halve the raters of each case.
    """
    rater_indices = {
        name: index for index, name in enumerate(sorted({rater for case in cases for rater in case.participants}))
    }
    sort_keys = np.random.default_rng(seed).random((split_count, len(rater_indices)))
    sums = np.zeros((split_count, 6))
    for case in cases:
        case_keys = sort_keys[:, [rater_indices[name] for name in case.participants]]
        is_first_half = case_keys < np.median(case_keys, axis=1, keepdims=True)
        ratings = case.fractions.reshape(len(case.participants), -1)
        with np.errstate(invalid="ignore"):
            x, y = (
                half @ np.nan_to_num(ratings) / (half @ (1.0 * (ratings >= 0)))
                for half in (is_first_half, ~is_first_half)
            )
        is_valid = np.isfinite(x + y)
        x, y = np.where(is_valid, x, 0), np.where(is_valid, y, 0)
        sums += np.sum([is_valid, x, y, x * x, y * y, x * y], axis=2).T
    correlations = _compute_pearson_r(sums[sums[:, 0] > 0])
    if not np.isfinite(correlations).any():
        return None
    r = float(np.nanmean(correlations))
    return SplitHalf(r, 2 * r / (1 + r) if r > 0 else r, len(rater_indices))


def _compute_pearson_r(sums: Floats) -> Floats:
    """Return Pearson's r from `sums`, whose last axis is (n, Σx, Σy, Σx², Σy², Σxy); NaN if x or y is constant."""
    count, x, y, xx, yy, xy = sums.T
    squares_x, squares_y = xx - x * x / count, yy - y * y / count
    has_variance = (squares_x > 1e-12 * count) & (squares_y > 1e-12 * count)  # more than rounding error
    squares_product = np.where(has_variance, squares_x * squares_y, np.nan)
    return np.clip((xy - x * y / count) / np.sqrt(squares_product), -1, 1)
