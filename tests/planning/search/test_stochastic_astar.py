import math

import numpy as np
import pytest
from hypothesis import given

from sips_up import LimitError
from sips_up.planning.heuristics.lmcut import compute_lm_cut, create_lm_cut_state
from sips_up.planning.search.optimal import CostToGoSolver
from sips_up.planning.search.stochastic_astar import Status, create_astar, sample_astar_plan
from sips_up.planning.space import Space
from sips_up.planning.world.state import pack_state
from tests.planning.references import compute_cost_to_go, compute_heuristic, generate_tasks, list_reachable_states
from tests.recognition.worlds import load_bundled_task
from tests.reference import apply_action, find_applicable_actions, is_satisfied

RANDOM_TASKS = generate_tasks(fact_count=7, action_count=12, goal_count=2, costs=(0.1, 1, 2, 2, 7))


def apply_actions(task, actions):
    state = task.initial
    for action in actions:
        assert action in find_applicable_actions(task, state)
        state = apply_action(task, state, action)
    return state


def pack_states(space, states):
    """Return the reference `states` packed, with their derived facts."""
    targets = [space.get_transitions(pack_state(space.task, state))["target"][0] for state in states]
    return space.registry.states[targets]


@given(RANDOM_TASKS)
def test_noiseless_search_on_h_max_is_optimal_and_complete(task):
    space = Space(task, ["wary-max"], megabytes=1)
    planner = create_astar(space, np.random.default_rng(0))
    for goal in range(2):
        actions, status = sample_astar_plan(planner, space.initial, goal, 0, 10_000)
        optimal_cost = compute_cost_to_go(task, task.initial, goal, space.costs)
        assert status == (Status.FOUND if optimal_cost < math.inf else Status.EXHAUSTED)
        assert is_satisfied(task, apply_actions(task, actions), task.goals[goal]) == (optimal_cost < math.inf)
        if optimal_cost < math.inf:
            assert sum(space.costs[action] for action in actions) == pytest.approx(optimal_cost, rel=1e-5)


@pytest.mark.parametrize(("budget", "megabytes"), [(1, 1), (7, 1), (10_000, 0)])
def test_exhausted_budget_or_cache_gives_a_valid_partial_plan(budget, megabytes):
    task = load_bundled_task("block-words", "garden")
    space = Space(task, ["max"], megabytes=megabytes)
    planner = create_astar(space, np.random.default_rng(0))
    for _ in range(5):
        previous_expansions = space.expansions
        actions, status = sample_astar_plan(planner, space.initial, 0, 0.5, budget)
        assert status == Status.LIMIT_REACHED
        assert 1 <= len(actions) <= space.expansions - previous_expansions <= budget
        assert not is_satisfied(task, apply_actions(task, actions), task.goals[0])


@given(RANDOM_TASKS)
def test_lm_cut_lies_between_h_max_and_the_cost_to_go(task):
    states = list_reachable_states(task)[:8]
    costs = [round(10 * action.cost) for action in task.actions]
    bounds = np.full(len(states), np.nan)
    compute_lm_cut(
        create_lm_cut_state(task, 0, np.array(costs, float)), pack_states(Space(task, megabytes=1), states), bounds
    )
    for state, bound in zip(states, bounds, strict=True):
        assert bound <= compute_cost_to_go(task, state, 0, costs)
        assert (bound == 0) == is_satisfied(task, state, task.goals[0])
        if all(len(action.effects) == 1 for action in task.actions):
            assert bound >= compute_heuristic(task, state, 0, "wary-max", costs)


@given(RANDOM_TASKS)
def test_costs_to_go_stay_exact_when_searches_reuse_cached_bounds(task):
    space, rng = Space(task, megabytes=1), np.random.default_rng(0)
    costs_to_go, states = CostToGoSolver(space, 0), list_reachable_states(task)[:10]
    packed_states = pack_states(space, states)
    true_costs = np.array([compute_cost_to_go(task, state, 0, costs_to_go.costs) for state in states])
    for _ in range(12):
        indices = rng.integers(len(states), size=3)
        offsets = rng.integers(-2, 3, size=3) * 1e6
        total_costs = offsets + true_costs[indices]
        best_index = total_costs.argmin() if total_costs.min() < math.inf else -1
        assert costs_to_go.find_cheapest_state(packed_states[indices], offsets.tolist()) == (
            best_index,
            total_costs.min(),
        )


def test_search_over_max_states_raises_limit_error():
    task = load_bundled_task("block-words", "garden")
    space = Space(task, megabytes=1)
    with pytest.raises(LimitError, match="over 20 states"):
        CostToGoSolver(space, 1, max_states=20).find_cheapest_state(pack_states(space, [task.initial]), [0.0])


@pytest.mark.parametrize("problem_id", [("block-words", "garden"), ("doors-keys-gems", "vaults")])
@pytest.mark.parametrize("megabytes", [0, 0.2])
def test_a_search_does_not_depend_on_what_is_cached(problem_id, megabytes):
    task = load_bundled_task(*problem_id)
    reused_space, rng = Space(task, ["max"], megabytes=megabytes), np.random.default_rng(0)
    state = reused_space.initial
    for seed in range(40):
        goal, budget = rng.integers(len(task.goals)), int(rng.choice([5, 80, 400, 10**5]))
        results = []
        for space in (reused_space, Space(task, ["max"], megabytes=megabytes)):
            space.expansions, astar = 0, create_astar(space, np.random.default_rng(seed))
            result = sample_astar_plan(astar, state, goal, 0.5, budget)
            results.append((result, space.expansions, astar.frontier.stream[0]))
        assert results[0] == results[1]
        state = rng.choice(reused_space.get_successors(state)[1])
