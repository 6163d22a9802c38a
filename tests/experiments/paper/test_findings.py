"""The report's findings are computed correctly from the measured values."""

import numpy as np
import pytest

from sips_up.evaluation.jobs import recognize_case
from sips_up.evaluation.metrics import compute_scores
from sips_up.experiments.paper import ablations, accuracy, reproduction, robustness
from sips_up.experiments.paper.report import format_fraction, format_number
from sips_up.loading import find_cases, read_case
from sips_up.recognition.result import Result


def create_result(p):
    """Return a two-goal result whose true goal has posterior `p` at every row."""
    return Result(("a", "b"), np.tile([p, 1 - p], (4, 1)), "m", 9, 3, [1, 1, 1], 7, true_goal=0)


def test_deviations_over_trajectories_and_seeds():
    row = accuracy.summarise_runs([[create_result(0.5), create_result(0.7)], [create_result(0.1), create_result(0.3)]])
    assert row["p_q2"] == pytest.approx(0.4)
    assert row["p_q2_sd"] == pytest.approx(np.sqrt(0.02))
    assert row["p_q2_seed_sd"] == pytest.approx(np.sqrt(0.08))
    assert (row["top1_q1"], row["precision_q1"]) == (0.5, 0.375)
    assert [row[name] for name in reproduction.COSTS] == [3, 1, 2, 7]


def test_only_values_outside_the_tolerance_are_reported_as_not_reproduced():
    row = accuracy.summarise_runs([[create_result(0.5)] * 16])
    row |= {"domain": "taxi", "split": "optimal", "method": "prp", "nodes": 6000}
    row |= {"p_q1": 0.33, "p_q2": 0.36, "p_q3": 0.44}
    pairs = reproduction.pair_with_published([row])
    assert reproduction.compute_correlations(pairs)[0]["r"] == pytest.approx(1)
    (text,) = reproduction.format_findings(pairs)
    assert "3 of the replication's 3" in text and "Not reproduced" not in text
    assert "factor of 2 in 1 of 1" in text

    row |= {"p_q2": 0.5, "p_q3": 0.3, "p_q3_sd": 0.4, "nodes": 60}
    (text,) = reproduction.format_findings(reproduction.pair_with_published([row]))
    assert "higher in 1 and lower in 0: Taxi (optimal) P at Q2." in text
    assert "factor of 2 in 0 of 1" in text


def test_a_robustness_deficit_is_reported_only_beyond_its_paired_error():
    def create_row(failure_count, agent):
        trials = np.ones((40, 5))
        trials[:10, :2] = 0  # both methods fail, which adds nothing to the paired standard error
        trials[40 - failure_count :, 0] = 0
        return robustness.summarise_trials({"taxi": trials}, "taxi", agent)

    small_deficit, large_deficit = create_row(1, "r 1"), create_row(8, "r 4")
    assert (small_deficit["difference"], small_deficit["difference_se"]) == pytest.approx((-0.025, 0.025))
    assert "in 1 of 1 columns" in robustness.format_findings([small_deficit])[0]
    (text,) = robustness.format_findings([small_deficit, large_deficit])
    assert "in 1 of 2 columns" in text and "behind in: Taxi, r 4 (−.20 ± .06)." in text


def test_an_ablation_is_significant_only_beyond_its_paired_error():
    baseline = np.random.default_rng(0).random((20, 5))
    noise = np.zeros((20, 5))
    noise[:, 0] = np.tile([0.01, -0.01], 10)
    tables = {"all": baseline, "noise": baseline + noise, "less": baseline + noise - [0.05, 0, 0, 0, 0]}
    rows = [
        {"variant": name, **ablations.summarise_variant(table, baseline, ["taxi"] * 20)}
        for name, table in tables.items()
    ]
    text = ablations.format_finding("Parts", rows)
    assert text.endswith("P is lower with: less (−.050 ± .002). No clear change with: noise.")


def test_fractions_and_numbers_are_formatted():
    assert [format_fraction(value) for value in (0.996, 0.304, -0.001, 10.5, np.inf)] == [
        "1.00",
        ".30",
        ".00",
        "10.50",
        "∞",
    ]
    assert [format_number(value) for value in (0, 0.1234, 12.34, 12345.6)] == ["0", "0.123", "12.3", "12,346"]


def test_the_default_ranks_the_finished_word_first(shared_directory):
    cases = [*map(read_case, find_cases([shared_directory / "data" / "human" / "block-words"]))]
    assert len(cases) == 16
    assert [case.path.name for case in cases if not compute_scores(recognize_case(case), [-1]).strict[0]] == []
