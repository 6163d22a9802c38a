import math
from contextlib import closing
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sips_up import InputError, UnsupportedError, pddl, recognize, start
from sips_up.baselines.prp.strips import StripsTask
from sips_up.evaluation.jobs import recognize_case
from sips_up.evaluation.suite import evaluate
from sips_up.loading import read_case
from tests.baselines.references import (
    build_action_observation,
    build_blocks_task,
    build_state_observation,
    compute_optimal_cost,
    generate_tasks,
    replace_inf_with_none,
    sample_trajectory,
)
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, load_post_task
from tests.reference import apply_action, find_applicable_actions, load_task_from_text

RNG_STRATEGY = st.randoms(use_true_random=True)
ADL_GOALS = ["(has wax)", "(or (alarm) (exists (?l - lamp) (and (lit ?l) (not (has ?l)))))"]


def run_prp(task, observations, planner="pyperplan", **settings):
    return recognize(task, observations, "prp", planner=planner, **settings)


def check_prefix_costs(task, trajectory, planner="pyperplan"):
    result = run_prp(task, [build_action_observation(task, action) for action, _ in trajectory], planner)
    optimal_costs = np.array([compute_optimal_cost(task, task.initial, goal) for goal in task.goals])
    prefix_cost = 0.0
    for (action, state), diagnostics, posterior in zip(
        trajectory, result.diagnostics, result.posteriors[1:], strict=True
    ):
        prefix_cost += task.actions[action].cost
        compliant_costs = np.array([prefix_cost + compute_optimal_cost(task, state, goal) for goal in task.goals])
        assert diagnostics["costs"]["best"] == pytest.approx(replace_inf_with_none(optimal_costs))
        assert diagnostics["costs"]["fitting"] == pytest.approx(replace_inf_with_none(compliant_costs))
        assert not diagnostics["unproven"]
        if (is_reachable := compliant_costs < math.inf).any():
            weights = np.exp(optimal_costs[is_reachable] - compliant_costs[is_reachable])
            assert posterior[is_reachable] == pytest.approx(weights / weights.sum())
    return result


def check_gap_costs(task, observations, planner="pyperplan"):
    result, accepted_observations = run_prp(task, observations, planner, gaps=True), []
    for observation, diagnostics, posterior in zip(
        observations, result.diagnostics, result.posteriors[1:], strict=True
    ):
        compliant_costs = [
            compute_optimal_cost(task, task.initial, goal, [*accepted_observations, observation]) for goal in task.goals
        ]
        assert diagnostics["ignored"] == (min(compliant_costs) == math.inf)
        if diagnostics["ignored"]:
            continue
        accepted_observations.append(observation)
        noncompliant_costs = [
            compute_optimal_cost(task, task.initial, goal, accepted_observations, False) for goal in task.goals
        ]
        assert diagnostics["costs"]["fitting"] == pytest.approx(replace_inf_with_none(compliant_costs))
        assert diagnostics["costs"]["avoiding"] == pytest.approx(replace_inf_with_none(noncompliant_costs))
        weights = np.array(
            [
                0 if cost == math.inf else 1 / (1 + math.exp(cost - noncompliant_cost))
                for cost, noncompliant_cost in zip(compliant_costs, noncompliant_costs, strict=True)
            ]
        )
        assert posterior == pytest.approx(weights / weights.sum())


@settings(max_examples=25)
@given(generate_tasks(), RNG_STRATEGY)
def test_prefix_costs_match_exhaustive_search(task, rng):
    check_prefix_costs(task, sample_trajectory(task, 5, rng))


@settings(max_examples=20)
@given(generate_tasks(), RNG_STRATEGY)
def test_costs_with_gaps_match_exhaustive_search(task, rng):
    actions = [action for action, _ in sample_trajectory(task, 6, rng)[::2]]
    actions.insert(1, rng.randrange(len(task.actions)))
    check_gap_costs(task, [build_action_observation(task, action) for action in actions])


@settings(max_examples=10)
@given(generate_tasks(), RNG_STRATEGY)
def test_state_observations_with_gaps_are_matched_in_order(task, rng):
    task = replace(task, goals=(*task.goals[:2], task.goals[2]._make([(), ()])))
    trajectory = sample_trajectory(task, 5, rng)
    observations = [build_state_observation(task, state, rng.sample(range(5), 3)) for _, state in trajectory[::2]]
    observations[1:1] = [build_action_observation(task, action) for action, _ in trajectory[1:2]]
    for prefix_length, diagnostics in enumerate(run_prp(task, observations, gaps=True).diagnostics, 1):
        expected_costs = [
            compute_optimal_cost(task, task.initial, goal, observations[:prefix_length]) for goal in task.goals
        ]
        assert diagnostics["costs"]["fitting"] == pytest.approx(replace_inf_with_none(expected_costs))


@settings(max_examples=10)
@given(generate_tasks(), RNG_STRATEGY)
def test_partial_state_observations_cost_the_cheapest_consistent_path(task, rng):
    observations = [build_state_observation(task, state, [0, 1]) for _, state in sample_trajectory(task, 4, rng)]
    state_costs = {task.initial: 0.0}
    for observation, diagnostics in zip(observations, run_prp(task, observations).diagnostics, strict=True):
        successors = [*state_costs.items()] + [
            (apply_action(task, state, action), prefix_cost + task.actions[action].cost)
            for state, prefix_cost in state_costs.items()
            for action in find_applicable_actions(task, state)
        ]
        successors.sort(key=lambda entry: -entry[1])
        state_costs = {
            state: prefix_cost
            for state, prefix_cost in successors
            if build_state_observation(task, state, [0, 1]) == observation
        }
        expected_costs = [
            min(prefix_cost + compute_optimal_cost(task, state, goal) for state, prefix_cost in state_costs.items())
            for goal in task.goals
        ]
        assert diagnostics["costs"]["fitting"] == pytest.approx(replace_inf_with_none(expected_costs))


@pytest.mark.parametrize("use_blind_search", [True, False])
def test_block_tower_costs_match_exhaustive_search(use_blind_search, monkeypatch):
    if not use_blind_search:
        monkeypatch.setattr("sips_up.baselines.prp.planners._BLIND_SECONDS", 1e-9)
    task = build_blocks_task()
    trajectory = sample_trajectory(task, 9, Random(2))
    check_prefix_costs(task, trajectory)
    check_gap_costs(task, [build_action_observation(task, action) for action, _ in trajectory[1:8:3]])


def test_fast_downward_supports_zero_cost_actions_and_adl_conditions():
    pytest.importorskip("up_fast_downward")
    task = load_task_from_text(ADL_DOMAIN, ADL_PROBLEM, ADL_GOALS)
    result = check_prefix_costs(task, sample_trajectory(task, 3, Random(1)), planner=None)
    assert result.diagnostics[0]["planner"] == "fast-downward"
    assert result.nodes > 0


def test_pyperplan_rejects_zero_and_very_large_action_costs():
    task = load_task_from_text(ADL_DOMAIN, ADL_PROBLEM, ADL_GOALS)
    with pytest.raises(UnsupportedError, match=r"pyperplan .* cost nothing.*--planner fast-downward"):
        start(task, "prp", planner="pyperplan-opt")
    task = load_post_task()
    expensive_actions = (task.actions[0]._replace(cost=500.0), *task.actions[1:])
    with pytest.raises(UnsupportedError, match="over 100"):
        start(replace(task, actions=expensive_actions), "prp", planner="pyperplan")


def test_irrational_costs_are_rounded_with_a_small_relative_error():
    task = load_post_task()
    costs = [math.sqrt(2 + index) for index in range(len(task.actions))]
    actions = tuple(action._replace(cost=cost) for action, cost in zip(task.actions, costs, strict=True))
    strips = StripsTask(replace(task, actions=actions))
    assert np.multiply(strips.action_costs, strips.cost_unit) == pytest.approx(costs, rel=1e-5)


def test_symmetric_hosts_reuse_planner_calls():
    case = read_case(pddl.case_folder("intrusion-detection", "decoys"))
    diagnostics = recognize_case(case, "prp", planner="pyperplan").diagnostics
    assert 0 < sum(step["calls"] for step in diagnostics) < 10  # for 20 goals and 20 steps


def test_an_unreachable_goal_gets_zero_and_duplicates_get_equal_probability():
    task = load_post_task(goals="(held letter)\n(held crate)\n(at cedar)\n(held letter)")
    result = run_prp(task, "(drive ash birch)\n(--)", prior=[1, 5, 2, 1])
    assert result.posteriors[1] == pytest.approx(np.array([1, 0, 2 / math.e**2, 1]) / (2 + 2 / math.e**2))
    assert result.posteriors[2] == pytest.approx(result.posteriors[1])


def test_an_unreachable_state_observation_is_rejected_with_gaps():
    with closing(start(load_post_task(), "prp", planner="pyperplan", gaps=True)) as observer:
        with pytest.raises(InputError, match="takes a state as exact"):
            observer.observe("(:seen (at ash) (at birch))")
        assert observer.observe("(drive ash isle)").diagnostics["ignored"]
        assert observer.observe("(load letter birch)").posterior[0] > 0.9


def test_intrusion_detection_scores_match_those_from_exact_costs(shared_directory):
    directory = shared_directory / "data/paper/intrusion-detection/optimal"
    (summary,) = evaluate(directory, "prp", planner="pyperplan")
    assert summary.accuracy["p"].mean[:3] == pytest.approx([0.22, 0.75, 0.91], abs=0.005)


def test_an_exponential_compilation_is_rejected_with_its_cause():
    domain = """(define (domain lamps) (:requirements :adl) (:predicates (on ?l) (seen ?l))
      (:action switch :parameters (?l) :effect (on ?l))
      (:action look :effect (forall (?l) (when (on ?l) (seen ?l)))))"""
    lamps = " ".join(f"l{index}" for index in range(30))
    problem = f"(define (problem p) (:domain lamps) (:objects {lamps}) (:init) (:goal (and)))"
    with pytest.raises(UnsupportedError, match=r"conditional effects of \(look\)"):
        start(load_task_from_text(domain, problem, ["(seen l0)"]), "prp")
    domain = domain.replace("(forall (?l) (when (on ?l) (seen ?l)))", "(forall (?l) (seen ?l))")
    with pytest.raises(UnsupportedError, match="disjunctions of a goal"):
        start(load_task_from_text(domain, problem, ["(forall (?l) (or (on ?l) (seen ?l)))"]), "prp")
