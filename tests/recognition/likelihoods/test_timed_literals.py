"""An action's start time determines which timed literals have taken effect."""

import pytest

from sips_up import InputError, restore, start
from tests.reference import load_task_from_text

DOMAIN = """(define (domain town) (:predicates (out) (open ?s) (bought ?s))
  (:durative-action leave :duration (= ?duration 1) :effect (at end (out)))
  (:durative-action buy :parameters (?s) :duration (= ?duration 1)
    :condition (and (at start (out)) (over all (open ?s))) :effect (at end (bought ?s))))"""
PROBLEM = """(define (problem day) (:objects baker grocer)
  (:init (open baker) (open grocer) (at 12 (not (open baker)))))"""


@pytest.fixture(scope="module")
def task():
    return load_task_from_text(DOMAIN, PROBLEM, ["(bought baker)", "(bought grocer)"])


def test_leaving_after_one_shop_has_closed_is_evidence_for_the_other(task):
    early_probability, late_probability = (start(task).observe(f"{hour}: (leave)").posterior[1] for hour in (9, 13))
    assert early_probability == pytest.approx(0.5, abs=0.01) and late_probability > early_probability + 0.02


def test_a_closed_shop_stays_closed_after_a_checkpoint(task, tmp_path):
    observer = start(task, complete=True)
    observer.observe("13: (leave)")
    observer.save(tmp_path / "state")
    observer = restore(task, tmp_path / "state")
    observer.add_goal("(out)")  # adding a goal replays the history
    with pytest.raises(InputError, match=r"\(open baker\) does not hold"):
        observer.observe("(buy baker)")
