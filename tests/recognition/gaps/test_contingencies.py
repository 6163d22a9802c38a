"""Expected retries, repairs and safe plans for actions with stochastic outcomes."""

import pytest

from sips_up import recognize, start
from tests.reference import load_task_from_text

# A crossing may flood the boat, which can be bailed out only at a quay. Rowing may have no effect.
RIVER_DOMAIN = """(define (domain d) (:predicates (at ?p) (rapids ?a ?b) (calm ?a ?b) (quay ?p) (dry))
  (:action cross :parameters (?a ?b) :precondition (and (at ?a) (rapids ?a ?b) (dry))
    :effect (and (at ?b) (not (at ?a)) (probabilistic 0.25 (not (dry)))))
  (:action row :parameters (?a ?b) :precondition (and (at ?a) (calm ?a ?b) (dry))
    :effect (probabilistic 0.25 (and (at ?b) (not (at ?a)))))
  (:action bail :parameters (?p) :precondition (and (at ?p) (quay ?p)) :effect (dry)))"""
RIVER_PROBLEM = """(define (problem p) (:objects home rock mill q1 q2 farm q3 pond)
  (:init (at home) (dry) (quay q1) (quay q2) (quay q3) (calm home pond)
    (rapids home rock) (rapids rock mill) (rapids home q1) (rapids q1 q2) (rapids q2 mill)
    (rapids home q3) (rapids q3 farm)))"""


@pytest.fixture(scope="module")
def river_task():
    return load_task_from_text(RIVER_DOMAIN, RIVER_PROBLEM, ["(at mill)", "(at farm)", "(at pond)"])


def compute_expected_action_counts(task, goal):
    action_counts = {}
    for plan, probability, repairs in start(task)._tracker.filter._plan_prior.executions[goal]:
        for action, count in [*((step, 1) for step in plan.tolist()), *repairs.items()]:
            name = task.actions[action].name
            action_counts[name] = action_counts.get(name, 0) + probability * count
    return action_counts


def test_expected_repair_and_retry_counts_follow_the_outcome_probabilities(river_task):
    expected_counts = {"(cross home q3)": 1, "(bail q3)": 0.25, "(cross q3 farm)": 1}
    assert compute_expected_action_counts(river_task, 1) == pytest.approx(expected_counts, abs=0.02)
    assert compute_expected_action_counts(river_task, 2) == pytest.approx({"(row home pond)": 4})


def test_sampled_plans_include_both_safe_and_risky_paths(river_task):
    action_counts = compute_expected_action_counts(river_task, 0)
    assert 0.4 < action_counts["(cross home rock)"] <= 0.5 <= action_counts["(cross q1 q2)"]


@pytest.mark.parametrize(("observation", "goal"), [("(bail q2)", 0), ("(bail q3)", 1)])
def test_a_repair_action_alone_is_evidence_of_the_goal(river_task, observation, goal):
    posterior = recognize(river_task, [observation], gaps=True).posteriors[-1]
    assert posterior[goal] > 1.5 * posterior[1 - goal]
