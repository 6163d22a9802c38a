from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from sips_up import InputError
from sips_up.planning.heuristics.evaluator import BLOCK_SIZE, HEURISTICS
from sips_up.planning.search.stochastic_astar import create_astar, sample_astar_plan
from sips_up.planning.space import Space
from sips_up.planning.world.state import pack_state, unpack
from tests.planning.references import (
    compute_heuristic,
    compute_relaxed_plan_costs,
    create_random_task,
    generate_tasks,
    list_reachable_states,
)
from tests.recognition.worlds import load_bundled_task
from tests.reference import is_satisfied, load_task_from_text


def check_estimates(space, planner, state, heuristic_name, goal):
    """Compare the estimates cached by one expansion of `state` with the reference, and return their count."""
    task = space.task
    packed_state = pack_state(space.task, state)
    estimator = space.get_estimator(heuristic_name, goal)
    if is_satisfied(task, state, task.goals[goal]):
        return 0
    sample_astar_plan(planner, packed_state, estimator, 0.1, 1)
    transitions = space.get_transitions(packed_state)
    targets = set(transitions["target"].tolist()) - {transitions["target"][0]}
    for target in targets:
        next_state = unpack(task, space.registry.states[target])
        assert space.registry.nodes[target]["block"] == estimator // BLOCK_SIZE
        value = space.estimates.values[target, estimator % BLOCK_SIZE]
        if heuristic_name.endswith("ff"):
            expected = compute_relaxed_plan_costs(task, next_state, goal, heuristic_name, space.costs)
        else:
            expected = [compute_heuristic(task, next_state, goal, heuristic_name, space.costs)]
        assert any(value == pytest.approx(candidate, rel=1e-5) for candidate in expected), (value, expected)
    return len(targets)


@pytest.mark.parametrize("heuristic_name", HEURISTICS)
@settings(max_examples=25)
@given(generate_tasks(fact_count=8, action_count=12, goal_count=2, costs=(0, 1, 2, 3, 7)))
def test_estimates_match_the_reference_fixpoint(heuristic_name, task):
    space = Space(task, [heuristic_name], megabytes=1)
    planner = create_astar(space, np.random.default_rng(0))
    for state in list_reachable_states(task)[:5]:
        for goal in range(2):
            check_estimates(space, planner, state, heuristic_name, goal)


@pytest.mark.parametrize("heuristic_name", ["add", "wary-max", "ff"])
def test_estimates_are_correct_with_more_successors_than_batch_lanes(heuristic_name):
    task = create_random_task(3, fact_count=40, action_count=110, goal_count=2)
    space = Space(task, [heuristic_name], megabytes=1)
    planner = create_astar(space, np.random.default_rng(0))
    assert check_estimates(space, planner, task.initial, heuristic_name, 0) > 32


def test_estimates_are_correct_across_cache_blocks_in_any_order():
    task = create_random_task(5, fact_count=9, action_count=16, goal_count=70)
    heuristics = ["add", "wary-ff", "goal-count"]
    space, rng = Space(task, heuristics, megabytes=1), np.random.default_rng(0)
    planner = create_astar(space, rng)
    estimators = [*rng.integers(210, size=60), 63, 64, 69, 70, 127, 128, 139, 140, 209]
    checked_counts = [
        check_estimates(space, planner, task.initial, heuristics[index // 70], index % 70) for index in estimators
    ]
    assert sum(checked_counts) > 100


def test_cache_flush_leaves_no_stale_estimates():
    task = create_random_task(2, fact_count=12, action_count=16, goal_count=2)
    space, rng = Space(task, ["add"], megabytes=0), np.random.default_rng(0)
    planner, flush_count, checked_count = create_astar(space, rng), 0, 0
    for _ in range(80):
        state = frozenset(rng.choice(12, 3).tolist())
        previous_node_count = space.registry.usage["nodes"][0]
        sample_astar_plan(planner, pack_state(task, state), 0, 0.1, 1)
        flush_count += space.registry.usage["nodes"][0] < previous_node_count
        if 2 * space.registry.usage["nodes"][0] <= len(space.registry.nodes):
            checked_count += check_estimates(space, planner, state, "add", 0)
    assert flush_count > 5
    assert checked_count > 50


def test_unknown_heuristic_is_rejected():
    with pytest.raises(InputError, match="unknown heuristic 'hadd'; choose from add, ff"):
        Space(create_random_task(0), ["hadd"])


def test_skipping_inverse_and_dominated_operators_changes_no_estimate():
    task = load_bundled_task("block-words", "stone")
    space, rng = Space(task, ["add", "ff"], megabytes=1), np.random.default_rng(0)
    relaxation, planner = space.relaxation, create_astar(space, rng)
    gated_ranges, operator_count = relaxation.gated_operators, len(relaxation.operators)
    assert (gated_ranges["end"] - gated_ranges["start"])[:-1].sum() > 0.3 * operator_count
    assert (gated_ranges["dominated_end"] - gated_ranges["start"]).sum() > 0.1 * operator_count
    state = space.initial
    for step in range(12):
        goal = step % len(task.goals)
        if step % 2:  # leaves h_add in the cache
            sample_astar_plan(planner, state, space.get_estimator("ff", goal), 0.1, 1)
        assert check_estimates(space, planner, unpack(task, state), "add", goal)
        state = rng.choice(space.get_successors(state)[1][1:])


@pytest.mark.parametrize("heuristic_name", ["add", "ff"])
def test_precondition_without_achievers_is_usable_when_the_state_satisfies_it(heuristic_name):
    domain = """(define (domain d) (:predicates (gift) (a) (b) (c) (done))
      (:action one :effect (a)) (:action two :precondition (a) :effect (b))
      (:action three :precondition (b) :effect (c)) (:action slow :precondition (c) :effect (done))
      (:action quick :precondition (and (a) (gift)) :effect (done))
      (:action lose :precondition (gift) :effect (not (gift))))"""
    task = load_task_from_text(domain, "(define (problem p) (:domain d) (:init (gift)))", ["(done)"])
    state_with_gift, task = task.initial, replace(task, initial=frozenset())
    space = Space(task, [heuristic_name], megabytes=1)
    (gift_fact,), gated_ranges = state_with_gift, space.relaxation.gated_operators
    assert gated_ranges["end"][gift_fact] - gated_ranges["start"][gift_fact] == 1
    planner = create_astar(space, np.random.default_rng(0))
    assert all(check_estimates(space, planner, state, heuristic_name, 0) for state in (task.initial, state_with_gift))
