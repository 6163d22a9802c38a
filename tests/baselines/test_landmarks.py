import numpy as np
import pytest
from hypothesis import given

from sips_up import recognize
from sips_up.baselines.landmarks import compute_fact_landmarks
from sips_up.planning.heuristics.relaxation import build_relaxation
from tests.baselines.references import generate_tasks
from tests.loading.worlds import load_post_task
from tests.reference import load_task_from_text

KITCHEN_DOMAIN = """(define (domain kitchen) (:predicates (home) (water) (hot) (tea) (cup) (soup) (pot))
  (:action fill :precondition (home) :effect (water))
  (:action boil :precondition (water) :effect (hot))
  (:action fetch-cup :effect (cup))
  (:action fetch-pot :effect (pot))
  (:action leave :effect (not (home)))
  (:action brew :precondition (and (hot) (cup)) :effect (tea))
  (:action cook :precondition (hot) :effect (soup)))"""
MORNING_PROBLEM = "(define (problem morning) (:domain kitchen) (:init (home)) (:goal (and)))"


def compute_reachable_facts(relaxation, initial_facts, excluded_fact):
    """Return the facts reachable from `initial_facts` without the operators that require `excluded_fact`."""
    reached_facts, previous_count = set(initial_facts), -1
    while previous_count < len(reached_facts):
        previous_count = len(reached_facts)
        for start, adds_start, end in relaxation.operators[["start", "adds", "end"]].tolist():
            if set(relaxation.index_buffer[start:adds_start].tolist()) <= reached_facts - {excluded_fact}:
                reached_facts.update(relaxation.index_buffer[adds_start:end].tolist())
    return reached_facts


@given(generate_tasks(fact_count=8))
def test_a_landmark_is_a_fact_that_every_relaxed_plan_requires(task):
    relaxation = build_relaxation(task, [1.0] * len(task.actions))
    facts = range(len(relaxation.facts))
    initial_facts = [*task.initial, *(fact for fact in facts if relaxation.facts[fact]["negates"] >= 0)]
    landmarks = compute_fact_landmarks(relaxation, initial_facts)
    for excluded_fact in facts:
        reachable_facts = compute_reachable_facts(relaxation, initial_facts, excluded_fact)
        for fact in facts:
            assert landmarks[fact] >> excluded_fact & 1 == (fact == excluded_fact or fact not in reachable_facts)


@pytest.mark.parametrize(
    ("settings", "expected_scores"),
    [
        # The landmarks of tea are water, hot, cup and tea; of soup, water, hot and soup; of pot, only pot.
        ({}, [2 / 4, (2 / 3 + 0) / 2]),
        ({"count_initial": True}, [3 / 5, (3 / 4 + 0) / 2]),
        ({"heuristic": "uniqueness"}, [1 / 3, 1 / 3]),
    ],
)
@pytest.mark.parametrize("observation", ["(boil)", "(:seen (hot))"])
def test_scores_match_hand_computed_values(settings, expected_scores, observation):
    task = load_task_from_text(KITCHEN_DOMAIN, MORNING_PROBLEM, ["(tea)", "(and (soup) (pot))"])
    result = recognize(task, observation, "landmarks", gaps=True, sharpness=3, **settings)
    assert result.diagnostics[0]["scores"] == pytest.approx(expected_scores)
    weights = np.exp(3 * np.array(expected_scores))
    assert result.posteriors[1] == pytest.approx(weights / weights.sum())


def test_negated_and_disjunctive_goals_can_be_completed():
    task = load_task_from_text(KITCHEN_DOMAIN, MORNING_PROBLEM, ["(not (home))", "(or (cup) (pot))", "(tea)"])
    diagnostics = recognize(task, "(leave)\n(fetch-pot)", "landmarks").diagnostics
    assert [step["scores"] for step in diagnostics] == [[1, 0, 0], [1, 1, 0]]


def test_an_unreachable_goal_gets_zero_and_a_spurious_action_is_ignored():
    task = load_post_task(goals="(held letter)\n(held crate)\n(at cedar)")
    result = recognize(task, "(drive ash isle)", "landmarks", gaps=True)
    assert result.posteriors[1] == pytest.approx([0.5, 0, 0.5])
