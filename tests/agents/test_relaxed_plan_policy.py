"""The relaxed-plan policy, against feature values derived in the tests."""

import numpy as np
import pytest

from sips_up import start
from sips_up.agents import Agent, FarSightedKind, Kind, Leanings
from tests.reference import load_task_from_text

STREET_DOMAIN = """(define (domain errands) (:predicates (at ?p) (road ?a ?b) (visited ?p))
  (:action go :parameters (?a ?b) :precondition (and (at ?a) (road ?a ?b))
    :effect (and (at ?b) (not (at ?a))))
  (:action visit :parameters (?p) :precondition (at ?p) :effect (visited ?p)))"""
STREET_PROBLEM = """(define (problem street) (:domain errands) (:objects west home east)
  (:init (at home) (road home west) (road west home) (road home east) (road east home)))"""


def create_relaxed_plan_agent(**fields):
    search_policies = (Kind(continue_prob=0, weight=1e-9),)
    policy = FarSightedKind(**fields)
    return Agent(search_policies, slip_prob=1e-12, kind_change_prob=0, fickle_prior=0, far_sighted=policy)


def test_relaxed_plan_policy_probabilities_are_the_softmax_of_the_features():
    task = load_task_from_text(STREET_DOMAIN, STREET_PROBLEM, ["(and (visited home) (visited east))"])
    observer, weights = start(task, agent=create_relaxed_plan_agent()), Leanings()
    in_plan_score, off_plan_score = weights.in_plans * np.log(1.03), weights.in_plans * np.log(0.03)
    # Cost plus h_add: 3 after the visit, 4 to the east, 6 to the west. Leaving disables the visit.
    scores = {
        "(visit home)": in_plan_score,
        "(go home east)": in_plan_score + weights.detour * np.log(2) + weights.haste,
        "(go home west)": off_plan_score + weights.detour * np.log(4) + weights.haste,
        "(--)": off_plan_score + weights.turning_back,
    }
    total = np.exp(list(scores.values())).sum()
    expected = {name: np.exp(score) / total for name, score in scores.items()}
    assert observer.next_actions() == pytest.approx(expected, abs=1e-6)

    observer.observe("(go home east)")
    probabilities = observer.next_actions()
    # Both actions are in the plan and newly applicable; going back also disables the visit.
    log_odds = np.log(probabilities["(go east home)"] / probabilities["(visit east)"])
    assert log_odds == pytest.approx(weights.turning_back + weights.haste + weights.detour * np.log(2), abs=1e-5)


def test_progress_shifts_the_posterior_but_not_the_marginal_likelihood():
    task = load_task_from_text(STREET_DOMAIN, STREET_PROBLEM, ["(visited west)", "(visited east)"])
    unshifted, shifted = (
        start(task, agent=create_relaxed_plan_agent(progress=value), complete=True) for value in (0, 0.5)
    )
    log_odds = [np.log(np.divide(*observer.observe("(go home west)").posterior)) for observer in (unshifted, shifted)]
    assert log_odds[1] - log_odds[0] == pytest.approx(0.5 * 2, abs=1e-4)  # costs to go change by -1 and +1
    assert shifted.log_marginal_likelihood == pytest.approx(unshifted.log_marginal_likelihood)
