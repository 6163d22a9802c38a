"""Observation sequences with many unobserved steps, and the components of the long-gap model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import recognize, simulate, start
from sips_up.agents.planning_cache import PlanningCache
from sips_up.planning.world.state import unpack
from sips_up.recognition.gaps.plan_prior import EffectSimilarityModel, UnobservedStepModel
from sips_up.recognition.model.noise_rates import NoiseRateModel
from sips_up.recognition.plans import sampling as plan_sampling
from tests.planning.references import generate_tasks
from tests.recognition.enumeration import observe_full_state
from tests.recognition.worlds import (
    TREE_DOMAIN,
    TREE_PROBLEM,
    find_tree_path,
    format_walk,
    load_bundled_task,
    load_ring_task,
    load_tree_task,
)
from tests.reference import find_applicable_actions, load_task_from_text


def get_most_probable_facts(observer):
    facts = unpack(observer.task, observer._observer_state.belief.hypotheses[0].state)
    return {observer.task.facts[fact] for fact in facts}


@settings(max_examples=20)
@given(generate_tasks(), st.lists(st.integers(0, 9), max_size=3))
def test_each_gap_model_is_a_distribution_over_actions_and_exhaustion(task, history):
    executions = start(task, plans=6, megabytes=1)._tracker.filter._plan_prior.executions
    action_counts, action_weights = np.bincount(history, minlength=10), np.ones(10)
    assert sum(
        UnobservedStepModel(PlanningCache(task), executions).compute_goal_likelihoods(action_counts, action_weights)
    ) == pytest.approx(1)
    similar_actions = EffectSimilarityModel(PlanningCache(task), executions)
    assert similar_actions.compute_goal_likelihoods(action_weights) + similar_actions.exhausted_probs == pytest.approx(
        1
    )


@given(st.booleans(), st.integers(0, 400))
def test_observation_source_probabilities_sum_to_one(gaps, observation_count):
    noise_model = NoiseRateModel(gaps, is_complete=False, spurious_scale=3.0)
    sources = noise_model.get_source_probabilities(observation_count)
    total = noise_model.get_rate_prior(observation_count) @ (sources.next_step + sources.after_gap + sources.spurious)
    assert total == pytest.approx(1)


def test_an_action_that_is_not_yet_applicable_is_explained_by_a_gap():
    observer = start(load_bundled_task("block-words", "garden"), gaps=True)
    step = observer.observe("(lay-on i n)")
    assert step.diagnostics["missed"] > 0.5 > step.diagnostics["spurious"]
    assert "(on i n)" in get_most_probable_facts(observer)


def test_observation_order_changes_the_posterior():
    towards_g = recognize(load_tree_task("d", "g"), format_walk(*"bcbf"), gaps=True, finished=True)
    towards_d = recognize(load_tree_task("d", "g"), format_walk(*"bfbc"), gaps=True, finished=True)
    assert towards_g.posteriors[-1, 1] > 0.6 < towards_d.posteriors[-1, 0]


@pytest.mark.parametrize("settings", [{}, {"gaps": True}])
def test_rows_do_not_depend_on_later_observations_or_on_earlier_episodes(settings):
    task = load_ring_task()
    observations = ["(walk a b)", "(:seen (at c))", "(--)", "(walk d e)", "(wander)"]
    expected = recognize(task, observations, finished=True, seed=3, **settings).posteriors
    observer = start(task, seed=3, **settings)
    for _ in range(2):
        for row, line in enumerate(observations[:-1], 1):
            assert (observer.observe(line).posterior == expected[row]).all()
            observer.finished()
        observer.restart()
        assert (observer.posterior == expected[0]).all()


def test_spurious_actions_are_marked_and_outweighed():
    observations = [*format_walk(*"ab"), "(go a isle)", *format_walk(*"bc"), "(go f g)", *format_walk(*"cde")]
    result = recognize(load_tree_task(), observations, gaps=True, finished=True)
    spurious_probs = [step["spurious"] for step in result.diagnostics]
    assert spurious_probs[1] == pytest.approx(1)
    assert spurious_probs[3] > 0.5 > spurious_probs[5]
    assert result.posteriors[-1, 0] > 0.7
    assert result.nodes > 0


def test_goals_that_are_impossible_or_already_true():
    observer = start(load_tree_task("a", "e", "isle"), gaps=True)
    assert observer.observe("(--)").posterior.argmax() == 0
    observer.restart()
    assert observer.observe("(go c d)").posterior.argmax() == 1
    assert start(load_tree_task("isle"), gaps=True).observe("(go a b)").posterior == pytest.approx([1])


def test_state_observations_are_weighted_by_the_flip_probability():
    def compute_goal_probability(flip):
        return start(load_tree_task(), gaps=True, flip=flip).observe("(:state (at f))").posterior[1]

    assert compute_goal_probability(0) > 0.6
    assert compute_goal_probability(0) > compute_goal_probability(0.1) > compute_goal_probability(0.3)
    assert compute_goal_probability(0.5) == pytest.approx(1 / 3, abs=0.05)


def test_a_state_observation_updates_the_state_even_off_every_plan():
    observer = start(load_tree_task(), gaps=True, flip=0)
    for location in "dh":
        observer.observe(f"(:state (at {location}))")
        assert get_most_probable_facts(observer) == {f"(at {location})"}
        assert observer.rest_of_plan(1) == format_walk(*find_tree_path(location, "g"))


@pytest.mark.parametrize("names", [("block-words", "stone"), ("doors-keys-gems", "vaults")])
def test_every_third_step_identifies_the_goal_from_actions_or_states(names):
    task = load_bundled_task(*names)
    observer = start(task, gaps=True)
    for goal in range(len(task.goals)):
        run = simulate(task, goal=goal, heuristic="wary-ff", continue_prob=0.999)
        assert run.outcome == "reached"
        for observations in (run.observations, [observe_full_state(task, state) for state in run.states[1:]]):
            observer.restart()
            for observation in observations[::-3][::-1]:
                observer.observe(observation)
            assert observer.finished().argmax() == goal


@pytest.mark.parametrize("wind_count", [1, 6], ids=["short gap", "long gap"])
def test_unobserved_steps_that_delete_a_fact_are_inferred(wind_count):
    domain = """(define (domain gate) (:requirements :negative-preconditions)
      (:predicates (shut) (wound ?n) (next ?n ?m) (last ?n) (through) (bell))
      (:action wind :parameters (?n ?m) :precondition (and (wound ?n) (next ?n ?m))
        :effect (wound ?m))
      (:action open :parameters (?n) :precondition (and (wound ?n) (last ?n)) :effect (not (shut)))
      (:action pass :precondition (not (shut)) :effect (through))
      (:action ring :precondition (and (through) (not (shut))) :effect (bell)))"""
    links = " ".join(f"(next n{i} n{i + 1})" for i in range(wind_count))
    problem = f"""(define (problem yard) (:domain gate) (:objects n0 n1 n2 n3 n4 n5 n6)
      (:init (shut) (wound n0) (last n{wind_count}) {links}))"""
    observer = start(load_task_from_text(domain, problem, ["(bell)", "(wound n1)"]), gaps=True)
    observer.observe("(pass)")
    assert [observer.rest_of_plan(goal) for goal in range(2)] == [["(ring)"], []]


def test_a_goal_that_exceeds_the_search_budget_still_gets_an_approximate_plan(monkeypatch):
    monkeypatch.setattr(plan_sampling, "compute_state_budget", lambda *_: 20)
    task = load_bundled_task("block-words", "garden")
    sampled_plans = start(task, gaps=True)._tracker.filter.sampled_plans
    assert not any(goal_plans.is_solved for goal_plans in sampled_plans)
    for goal, goal_plans in zip(task.goals, sampled_plans, strict=True):
        added_facts = {fact for action in goal_plans.plans[0] for fact in task.actions[action].effects[0].add}
        assert set(goal.positive) <= added_facts | task.initial
        assert goal_plans.plans[0][0] in find_applicable_actions(task, task.initial)


def test_a_task_with_no_applicable_action():
    problem = TREE_PROBLEM.replace("(at a)", "")
    task = load_task_from_text(TREE_DOMAIN, problem, ["(at e)", "(not (at e))"])
    result = recognize(task, ["(go a b)", "(--)", "(:seen)"], gaps=True, time_limit=1)
    assert result.posteriors[-1, 1] > 0.5


def test_a_long_stream_whose_return_steps_are_never_observed():
    observer = start(load_tree_task("e", "g"), gaps=True)
    for line in format_walk(*find_tree_path("a", "e")) * 80:
        step = observer.observe(line)
    assert step.posterior[0] > 0.8
    assert step.diagnostics["spurious"] < 0.5


def test_an_applicable_action_follows_a_gap_only_if_one_fits():
    tree_result = recognize(load_tree_task(), format_walk("a", "b", "c"), gaps=True)
    assert [step["missed"] for step in tree_result.diagnostics] == [0, 0]
    domain = """(define (domain chores) (:predicates (swept) (washed))
      (:action sweep :effect (swept)) (:action wash :effect (washed)))"""
    task = load_task_from_text(domain, "(define (problem p) (:init))", ["(and (swept) (washed))"])
    assert recognize(task, ["(wash)"], gaps=True).diagnostics[0]["missed"] > 0.2


@pytest.mark.parametrize("agent", ["default", "paper", "human"])
def test_a_misread_irreversible_action_does_not_permanently_exclude_a_goal(agent):
    domain = """(define (domain fuses) (:requirements :negative-preconditions)
      (:predicates (lit ?x))
      (:action light :parameters (?x) :precondition (not (lit ?x)) :effect (lit ?x)))"""
    fuses = " ".join(f"f{n}" for n in range(30))
    problem = f"(define (problem p) (:domain fuses) (:objects {fuses}) (:init))"
    lit_atoms = " ".join(f"(lit f{n})" for n in range(14))
    goals = [f"(and {lit_atoms} (not (lit f20)))", "(and (lit f20) (lit f21))", "(lit f25)"]
    observations = [f"(light f{n})" for n in (0, 1, 20, *range(3, 13))]
    result = recognize(load_task_from_text(domain, problem, goals), observations, agent=agent)
    assert result.posteriors[-1, 0] > 0.85
