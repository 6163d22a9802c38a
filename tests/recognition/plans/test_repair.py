"""The incumbent plans of each goal, against the reference interpreter and Dijkstra's algorithm."""

import math
import random
from dataclasses import replace
from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sips_up import start
from sips_up.agents import Disposition
from sips_up.planning.observations import ActionSeen
from tests.planning.references import compute_cost_to_go, generate_tasks
from tests.recognition.filtering.test_exactness import MIXTURE_AGENT
from tests.recognition.worlds import load_bundled_task
from tests.reference import apply_action, find_applicable_actions, is_satisfied

REGRET_AGENT = replace(MIXTURE_AGENT, dispositions=(Disposition(waste=1.0), Disposition(1.0)))


def iterate_incumbent_and_optimal_costs(task, length, seed):
    """Yield (incumbent cost, optimal cost) for each goal and step of a random walk, and validate every plan."""
    observer = start(task, agent=REGRET_AGENT, complete=True, seed=seed, megabytes=1)
    median_cost = median(action.cost for action in task.actions)
    rng = random.Random(seed)
    state = task.initial
    costs = [action.cost / median_cost for action in task.actions]
    for _ in range(length):
        if not (applicable_actions := find_applicable_actions(task, state)):
            return
        action = rng.choice(applicable_actions)
        observer.observe(ActionSeen("", (action,)))
        state = apply_action(task, state, action)
        incumbent_plans = observer._observer_state.belief.hypotheses[0].incumbent_plans
        for goal, incumbent_cost in enumerate(incumbent_plans.statistics["cost"]):
            plan_costs = []
            for steps, plan_length in zip(incumbent_plans.actions[goal], incumbent_plans.lengths[goal], strict=True):
                if plan_length >= 0:
                    assert is_satisfied(task, execute_plan(task, state, steps[:plan_length]), task.goals[goal])
                    plan_costs.append(sum(costs[step] for step in steps[:plan_length]))
            assert plan_costs == pytest.approx(sorted(plan_costs))
            assert incumbent_cost == pytest.approx(plan_costs[0]) if plan_costs else not np.isfinite(incumbent_cost)
            yield incumbent_cost, compute_cost_to_go(task, state, goal, costs)


def execute_plan(task, state, plan):
    for action in plan:
        assert action in find_applicable_actions(task, state)
        state = apply_action(task, state, action)
    return state


@given(generate_tasks(), st.integers(0, 1000))
def test_incumbent_plans_are_valid_and_cost_infinity_only_for_unreachable_goals(task, seed):
    for incumbent_cost, optimal_cost in iterate_incumbent_and_optimal_costs(task, 6, seed):
        assert not incumbent_cost < optimal_cost - 1e-5  # NaN means that no plan is known
        assert incumbent_cost != math.inf or optimal_cost == math.inf


@pytest.mark.parametrize("names", [("taxi", "rush-hour"), ("doors-keys-gems", "short-cut")])
def test_incumbent_plans_stay_near_optimal_during_a_random_walk(names):
    cost_pairs = np.array(list(iterate_incumbent_and_optimal_costs(load_bundled_task(*names), 12, 0)))
    incumbent_costs, optimal_costs = cost_pairs[np.isfinite(cost_pairs[:, 1])].T
    assert len(optimal_costs) > 20
    assert np.mean(np.isclose(incumbent_costs, optimal_costs)) > 0.7
    assert np.mean(incumbent_costs / optimal_costs) < 1.05
