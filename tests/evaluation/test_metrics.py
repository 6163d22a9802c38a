import math
from statistics import stdev

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up.errors import InputError
from sips_up.evaluation import human, metrics
from sips_up.recognition.result import Result


def build_result(posteriors, true_goal=0, goal_ids=()):
    posteriors = np.array(posteriors, dtype=float)
    goals = tuple(f"g{goal}" for goal in range(posteriors.shape[1]))
    return Result(goals, posteriors, "m", true_goal=true_goal, goal_ids=goal_ids)


@pytest.mark.parametrize(
    ("row_count", "expected_rows"), [(1, [0, 0, 0]), (2, [0, 0, 0]), (5, [0, 2, 2]), (8, [1, 3, 5]), (13, [2, 6, 8])]
)
def test_quartile_rows_match_hand_computed_indices(row_count, expected_rows):
    assert metrics.compute_quartile_rows(row_count) == expected_rows


def test_precision_strict_and_ties_win_score_ties_differently():
    posteriors = [[0.6, 0.2, 0.2], [0.4, 0.4 + 1e-15, 0.2], [1 / 3] * 3, [0.3, 0.5, 0.2]]
    scores = metrics.compute_scores(build_result(posteriors), range(4))
    assert scores.precision == pytest.approx([1, 1 / 2, 1 / 3, 0])
    assert scores.strict.tolist() == [1, 0, 0, 0]
    assert scores.ties_win.tolist() == [1, 1, 1, 0]
    assert scores.confidence == pytest.approx([0.6, 0.4, 1 / 3, 0.5])


def test_duplicate_goals_count_as_one():
    scores = metrics.compute_scores(build_result([[0.3, 0.4, 0.3]], true_goal=2, goal_ids=(0, 1, 0)), [0])
    assert (scores.p[0], scores.precision[0], scores.strict[0]) == (0.6, 1, 1)


def test_log_loss_reads_the_quartiles_only():
    posteriors = [[p, 1 - p] for p in (0.0, 0.5, 0.0, 0.25, 0.0, 0.125, 0.0, 0.0)]
    assert metrics.compute_log_loss(build_result(posteriors)) == pytest.approx(2 * math.log(2))
    assert metrics.compute_log_loss(build_result([[0, 1]])) == math.inf


def test_scoring_needs_a_true_goal():
    with pytest.raises(InputError, match="no true goal"):
        metrics.compute_scores(build_result([[1.0]], true_goal=None))


@pytest.mark.parametrize(
    ("step_count", "expected_rows"), [(10, [2, 4, 6, 8, 10]), (90, [10, 28, 46, 64, 90]), (1, [1] * 5), (0, [0] * 5)]
)
def test_prefix_precision_uses_the_rows_of_the_benchmark_protocol(step_count, expected_rows):
    for correct_row in set(expected_rows):
        result = build_result([[1, 0] if step == correct_row else [0, 1] for step in range(step_count + 1)])
        assert metrics.compute_prefix_precision(result).tolist() == [row == correct_row for row in expected_rows]


def test_domains_have_equal_weight_regardless_of_size():
    small_domain, large_domain = [0.0, 1.0], [0.1, 0.2, 0.3, 0.2]
    mean, standard_error = metrics.average_over_domains(small_domain + large_domain, "aabbbb")
    assert mean == pytest.approx(0.35)
    assert standard_error == pytest.approx(math.hypot(stdev(small_domain) / 2**0.5, stdev(large_domain) / 2) / 2)
    assert np.isnan(metrics.average_over_domains([0.5], "a").error)


def test_calibration_matches_hand_computed_values():
    calibration = metrics.compute_calibration([0.55, 0.55, 0.9, 1.0], [1, 0, 1, 0.5])
    assert calibration.error == pytest.approx(0.5 * 0.05 + 0.5 * 0.2)
    assert calibration.confidence == pytest.approx([0.55, 0.95])
    assert calibration.accuracy == pytest.approx([0.5, 0.75])
    assert calibration.counts.tolist() == [2, 2]


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_agreement_equals_the_pearson_correlation(seed, case_count):
    rng = np.random.default_rng(seed)
    cases = [human.JudgementPairs(*rng.random((2, rng.integers(3, 9)))) for _ in range(case_count)]
    expected = np.corrcoef(*map(np.concatenate, zip(*cases, strict=True)))[0, 1]
    assert human.compute_agreement(cases, resample_count=0).r == pytest.approx(expected)


def test_the_interval_is_a_bootstrap_over_cases():
    rng = np.random.default_rng(1)
    predictions = rng.random((20, 6))
    judgements = predictions + rng.normal(0, 0.3, (20, 1))
    agreement = human.compute_agreement(
        [human.JudgementPairs(*pair) for pair in zip(predictions, judgements, strict=True)]
    )
    resamples = rng.integers(20, size=(2000, 20))
    correlations = [
        np.corrcoef(predictions[indices].ravel(), judgements[indices].ravel())[0, 1] for indices in resamples
    ]
    assert [agreement.low, agreement.high] == pytest.approx(np.percentile(correlations, [2.5, 97.5]), abs=0.02)


def test_a_uniform_posterior_has_undefined_correlation():
    uniform_pairs = human.JudgementPairs(np.full(6, 1 / 3), np.linspace(0, 1, 6))
    assert np.isnan(human.compute_agreement([uniform_pairs, uniform_pairs])[:3]).all()
