"""The default method against enumeration of its own model."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import recognize, start
from sips_up.agents import Agent, Disposition, Kind
from sips_up.evaluation.metrics import compute_calibration
from sips_up.planning.observations import ActionSeen, WaitSeen
from sips_up.recognition.gaps.long_gaps import LongGapModel
from sips_up.simulation.simulator import sample_state_observation
from tests.planning.references import create_random_task
from tests.recognition.enumeration import ExactFilter, ReferenceModel
from tests.recognition.worlds import GreedyModel, format_walk, load_ring_task, load_tree_task
from tests.reference import load_task_from_text

PRECISE_SETTINGS = {"runs": 4000, "negligible": 0, "budget_tail": 1e-6, "megabytes": 1, "complete": True}
SIMPLE_AGENT = Agent(
    (Kind(2, 0.6, 0.7, "add", 0.0),),
    slip_prob=0.02,
    kind_change_prob=0,
    fickle_prior=0,
    goal_change_prob=0,
    respect_costs=False,
)
MIXTURE_AGENT = Agent(
    (Kind(1, 0.4, 1.0, "goal-count", 0.3, 2.0), Kind(2, 0.7, 0.4, "add", 0.1, 1.0)),
    slip_prob=0.1,
    kind_change_prob=0.2,
    fickle_prior=0.4,
    goal_change_prob=0.15,
    respect_costs=True,
)
AGENTS = {
    "plain": SIMPLE_AGENT,
    "mixed": MIXTURE_AGENT,
    "one node": replace(SIMPLE_AGENT, kinds=(Kind(2, 0.0, 0.7, "max", 0.0),)),
    "always drops": replace(SIMPLE_AGENT, kinds=(Kind(2, 0.6, 0.7, "add", 1.0),), respect_costs=True),
    "pauses": replace(MIXTURE_AGENT, pause_prob=0.3),
    "three agent types": replace(MIXTURE_AGENT, dispositions=(Disposition(0.5, 3.0), Disposition(), Disposition(4.0))),
    "plain Python": replace(MIXTURE_AGENT, kinds=(GreedyModel(), Kind(1, 0.5, 0.6, "add", 0.2)), pause_prob=0.1),
}
TRAJECTORIES = {
    "direct": "(walk a b) (walk b c) (walk c d) (--)",
    "backtracking": "(walk a e) (walk e a) (walk a b) (walk b c) (walk c b) (walk b c)",
    "waits": "(--) (walk a b) (rest b) (walk b c) (--) (--)",
    "parallel actions": "(ride a b) (walk b a) (fly a b) (walk b c)",
    "shared name": "(walk a b) (wander) (--) (:seen (at c)) (walk c d)",
    "dead end": "(walk a b) (walk b c) (ride c pit) (--) (--)",
    "noisy states": "(:state (at b)) (:state (at c) (at e)) (:state) (:state (at d))",
    "partial states": "(:seen (not (at e))) (:seen) (:seen (at d)) (walk d c)",
}


def split_observations(text):
    """Return the top-level parenthesised expressions in `text`."""
    expressions, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        expressions[-1] += character
        if character == ")" and depth == 0:
            expressions.append("")
    return [line.strip() for line in expressions[:-1]]


def assert_matches_enumeration(task, agent, observations, prior=None, flip=0.1, tolerance=0.015, reference_agent=None):
    exact = ExactFilter(ReferenceModel(task, reference_agent or agent, prior, flip, reading_sd=0.7))
    observer = start(task, agent=agent, prior=prior, flip=flip, reading_sd=0.7, **PRECISE_SETTINGS)
    for observation in observations:
        assert observer.observe(observation).posterior == pytest.approx(exact.observe(observation), abs=tolerance)
    assert observer.log_marginal_likelihood == pytest.approx(exact.log_likelihood, abs=0.06)
    assert observer.finished() == pytest.approx(exact.finished(), abs=tolerance)
    assert observer.next_actions() == pytest.approx(exact.next_actions(), abs=tolerance)


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("trajectory", TRAJECTORIES)
def test_the_filter_matches_enumeration(agent, trajectory):
    # In "partial states" the last action leaves only an improbable state, which received few of the searches.
    tolerance = 0.03 if trajectory == "partial states" else 0.015
    assert_matches_enumeration(
        load_ring_task(), AGENTS[agent], split_observations(TRAJECTORIES[trajectory]), tolerance=tolerance
    )


@pytest.mark.parametrize("prior", [(5, 1, 2), (1, 0, 3)])
def test_with_a_prior(prior):
    assert_matches_enumeration(load_ring_task(), MIXTURE_AGENT, split_observations(TRAJECTORIES["backtracking"]), prior)


def test_with_goals_that_hold_at_once_or_never():
    task = load_ring_task("(at a)", "(and (at b) (at d))", "(or (at e) (at pit))", "(road pit a)")
    assert_matches_enumeration(task, MIXTURE_AGENT, split_observations("(--) (walk a b) (walk b a) (walk a e) (--)"))


def test_with_a_heuristic_in_python():
    def estimate_goal_count(task, facts, goal):
        return 2 * len(set(goal.positive) - facts)  # in the task's cost units, where the median action costs 2

    python_agent, built_in_agent = (
        replace(MIXTURE_AGENT, kinds=(Kind(2, 0.6, 0.5, heuristic),))
        for heuristic in (estimate_goal_count, "goal-count")
    )
    assert_matches_enumeration(
        load_ring_task(), python_agent, split_observations(TRAJECTORIES["backtracking"]), reference_agent=built_in_agent
    )


ICE_DOMAIN = """(define (domain ice) (:constants shore floe bank hole) (:predicates (at ?p))
  (:action step :precondition (at shore)
    :effect (and (not (at shore)) (probabilistic 0.7 (at floe) 0.3 (at hole))))
  (:action leap :precondition (at floe)
    :effect (and (not (at floe)) (probabilistic 0.6 (at bank) 0.4 (at hole))))
  (:action back :precondition (at floe) :effect (and (not (at floe)) (at shore)))
  (:action climb :precondition (at hole) :effect (and (not (at hole)) (at shore)))
  (:action swim :precondition (at bank) :effect (and (not (at bank)) (at floe))))"""


@pytest.mark.parametrize("agent", ["mixed", "plain Python"])
@pytest.mark.parametrize(
    "trajectory", ["(step) (leap) (climb) (step) (--)", "(step) (:seen (at bank)) (:seen (not (at hole))) (leap)"]
)
def test_with_probabilistic_outcomes(agent, trajectory):
    problem = "(define (problem p) (:domain ice) (:init (at shore)))"
    task = load_task_from_text(ICE_DOMAIN, problem, ["(at bank)", "(at floe)", "(at hole)"])
    assert_matches_enumeration(task, AGENTS[agent], split_observations(trajectory))


TANK_DOMAIN = """(define (domain tank) (:predicates (shut) (rung)) (:functions (level))
  (:action fill :precondition (and (not (shut)) (< (level) 3)) :effect (increase (level) 1))
  (:action drain :precondition (and (not (shut)) (> (level) 0)) :effect (decrease (level) 1))
  (:action close :precondition (and (not (shut)) (>= (level) 3)) :effect (shut))
  (:action ring :precondition (and (not (rung)) (<= (level) 0)) :effect (rung)))"""


def load_tank_task():
    problem = "(define (problem p) (:domain tank) (:init (= (level) 1)))"
    return load_task_from_text(TANK_DOMAIN, problem, ["(shut)", "(rung)"])


@pytest.mark.parametrize("measurements", [(1.8, 3.3, 2.9), (0.4, -0.2, 0.1), (1.5, 1.5, 1.5)])
def test_with_numeric_measurements(measurements):
    agent = replace(MIXTURE_AGENT, kinds=(GreedyModel(), Kind(2, 0.7, 0.5, "goal-count")))
    assert_matches_enumeration(
        load_tank_task(), agent, [f"(:seen (= (level) {measurement}))" for measurement in measurements]
    )


@pytest.mark.parametrize(
    ("observations", "missed_index"),
    [(format_walk(*"abcde"), 1), (format_walk(*"abfg"), 0), (format_walk(*"abcbfg"), 2)],
)
def test_one_missed_step_gives_the_same_posterior_as_observing_it(observations, missed_index, monkeypatch):
    def observe_with_gap(step_count):
        observer = start(load_tree_task(), agent=MIXTURE_AGENT, **{**PRECISE_SETTINGS, "complete": False})
        for line in np.delete(observations[:step_count], missed_index).tolist():
            observer.observe(line)
        return observer

    exact = ExactFilter(ReferenceModel(load_tree_task(), MIXTURE_AGENT))
    expected = [exact.observe(line) for line in observations]
    assert observe_with_gap(len(observations)).posterior == pytest.approx(expected[-1], abs=0.15)
    # The posterior is exact given that the gap was short and the action after it was not spurious.
    monkeypatch.setattr(LongGapModel, "compute_goal_likelihoods", lambda *_: np.full(3, 1e-9))
    weights = observe_with_gap(missed_index + 2)._observer_state.belief.hypotheses[0].weights.sum(axis=(1, 2))
    assert weights / weights.sum() == pytest.approx(expected[missed_index + 1], abs=0.01)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.booleans())
def test_on_random_tasks(seed, as_states):
    task = create_random_task(seed, fact_count=4, action_count=4, derived_count=1, goal_count=2)
    agent = replace(MIXTURE_AGENT, kinds=(Kind(1, 0.4, 0.6, "wary-add", 0.2), Kind(1, 0.3, 1, "max", 0)))
    rng = np.random.default_rng(seed)
    action_indices = {action.name: i for i, action in enumerate(task.actions)}
    observations = []
    for name, _, state, _ in ReferenceModel(task, agent).sample_trajectory(4, rng):
        observation = ActionSeen(name, (action_indices[name],)) if name in action_indices else WaitSeen()
        observations.append(sample_state_observation(task, state, np.full(4, 0.1), rng) if as_states else observation)
    assert_matches_enumeration(task, agent, observations)


@pytest.mark.parametrize("trajectory", ["backtracking", "waits", "parallel actions"])
def test_surprise_and_slips_match_enumeration(trajectory):
    exact = ExactFilter(ReferenceModel(load_ring_task(), MIXTURE_AGENT))
    observer = start(load_ring_task(), agent=MIXTURE_AGENT, explain=True, **PRECISE_SETTINGS)
    for observation in split_observations(TRAJECTORIES[trajectory]):
        exact.observe(observation)
        diagnostics = observer.observe(observation).diagnostics
        assert diagnostics["surprise"] == pytest.approx(exact.surprise, abs=0.03)
        assert diagnostics["slip"] == pytest.approx(exact.step_type_probs["slip"], abs=0.015)


@pytest.mark.parametrize("flip", [None, 0.1])
def test_the_default_budget_is_calibrated_on_its_own_model(flip):
    task, rng = load_ring_task(), np.random.default_rng(0)
    model, posteriors, true_goal_indicators = ReferenceModel(task, MIXTURE_AGENT), [], []
    for seed in range(300):
        observations, _, states, goals = zip(*model.sample_trajectory(4, rng), strict=True)
        if flip:
            observations = [
                sample_state_observation(task, state, np.full(len(task.facts), flip), rng) for state in states
            ]
        result = recognize(task, observations, agent=MIXTURE_AGENT, flip=0.1, seed=seed, megabytes=1, complete=True)
        posteriors.append(result.posteriors[1:])
        true_goal_indicators.append(np.eye(3)[list(goals)])
    assert compute_calibration(posteriors, true_goal_indicators, bin_count=5).error < 0.03
    # A uniform posterior is calibrated too, so also require more than its 1/3 on the true goal.
    assert np.mean(np.sum(np.multiply(posteriors, true_goal_indicators), axis=2)) > 0.38
