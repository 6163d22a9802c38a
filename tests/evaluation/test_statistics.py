import numpy as np
import pytest
from scipy import stats

from sips_up.evaluation.metrics import average_over_domains
from sips_up.evaluation.statistics import apply_holm_correction, compute_interval


def test_equal_sized_problems_match_a_t_test_on_their_means():
    values = np.random.default_rng(0).normal(0.3, size=(6, 4))
    estimate = compute_interval(values.ravel(), np.repeat(range(6), 4))
    reference = stats.ttest_1samp(values.mean(axis=1), 0)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(reference.confidence_interval()))
    assert (estimate.p, estimate.cases, estimate.problems) == (pytest.approx(reference.pvalue), 24, 6)


def test_two_domains_give_welchs_test():
    rng = np.random.default_rng(1)
    first_sample, second_sample = rng.normal(1, 1, 4), rng.normal(0, 3, 7)
    estimate = compute_interval([*first_sample, *second_sample], [*range(4), *range(7)], ["a"] * 4 + ["b"] * 7)
    assert estimate.p == pytest.approx(stats.ttest_ind(first_sample, -second_sample, equal_var=False).pvalue)


def test_the_mean_is_over_domains_of_means_over_cases():
    rng = np.random.default_rng(2)
    values, problems, domains = rng.random(50), rng.integers(5, size=50), rng.integers(3, size=50)
    assert compute_interval(values, problems, domains).mean == pytest.approx(average_over_domains(values, domains).mean)


DESIGNS = {  # for each domain, the number of cases of each problem
    "three problems": [[12] * 3],
    "unequal problems": [[3, 5, 8, 12, 20, 30]],
    "many problems": [list(range(1, 21))],
    "several domains": [[8] * 4] * 4,
    "one problem a domain": [[6]] * 8,
}


def estimate_rejection_rate(
    design, correlation, trial_count, score_function=lambda values: values, resample_cases=False
):
    """Return the fraction of paired tests with p < 0.05 for two equal methods with random problem and case effects."""
    rng, case_counts = np.random.default_rng(0), np.concatenate(design)
    problems = np.repeat(np.arange(len(case_counts)), case_counts)
    domains = np.repeat(np.arange(len(design)), [sum(domain_case_counts) for domain_case_counts in design])
    problem_effects = rng.normal(size=(trial_count, 1, len(case_counts)))
    interaction_effects = rng.normal(size=(trial_count, 2, len(case_counts))) * correlation**0.5
    noise = rng.normal(size=(trial_count, 2, len(problems))) * (1 - correlation) ** 0.5
    cluster_ids = np.arange(len(problems)) if resample_cases else problems
    values = score_function((problem_effects + interaction_effects)[..., problems] + noise)
    return np.mean(
        [
            compute_interval(first_scores - second_scores, cluster_ids, domains).p < 0.05
            for first_scores, second_scores in values
        ]
    )


@pytest.mark.parametrize("correlation", [0, 0.7])
@pytest.mark.parametrize("design", DESIGNS)
def test_the_false_positive_rate_is_five_percent(design, correlation):
    assert 0.03 <= estimate_rejection_rate(DESIGNS[design], correlation, 1500) <= 0.068


def test_binary_scores_keep_the_false_positive_rate_unless_resampled_by_case():
    def binarize_scores(scores):
        return 1.0 * (scores > -0.5)

    assert 0.03 <= estimate_rejection_rate([[10] * 15], 0.5, 1500, binarize_scores) <= 0.068
    assert estimate_rejection_rate([[10] * 15], 0.5, 300, binarize_scores, resample_cases=True) > 0.2


def test_a_true_difference_is_detected():
    assert estimate_rejection_rate([[10] * 8], 0.3, 200, lambda scores: scores + np.array([[1.2], [0]])) > 0.8


def test_degenerate_samples_give_nan_or_conservative_p_values():
    assert np.isnan(compute_interval([1, 2, 3], [0, 0, 0])[1:4]).all()
    assert np.isnan(compute_interval([1, np.inf, -np.inf], [0, 1, 2])[:4]).all()
    assert compute_interval([1, 1, 1], [0, 1, 2]).p == stats.binomtest(3, 3).pvalue
    assert compute_interval([0, 0, 0], [0, 1, 2]).p == 1


def test_holm_correction_matches_hand_computed_values():
    corrected_p_values = apply_holm_correction([0.04, np.nan, 0.01, 0.03, 0.005, 0.6])
    assert corrected_p_values == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.025, 0.6], nan_ok=True)
