"""The satisficer's plans, against the reference interpreter, Dijkstra's algorithm and unified-planning."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from unified_planning.engines import ValidationResultStatus
from unified_planning.engines.plan_validator import SequentialPlanValidator
from unified_planning.io import PDDLReader

from sips_up import load_task, pddl
from sips_up.loading import find_true_goal_index, read_case, read_observations
from sips_up.planning.search.satisficing import SearchConfig, create_satisficer, sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.space import Space
from sips_up.planning.world.state import pack_state
from tests.planning.references import compute_cost_to_go, generate_tasks, list_reachable_states
from tests.recognition.worlds import load_bundled_task
from tests.reference import apply_action, find_applicable_actions, is_satisfied


def create_space_and_planner(task, seed=0, config=None, megabytes=1):
    space = Space(task, megabytes=0)
    return space, create_satisficer(space, np.random.default_rng(seed), config, megabytes)


def apply_actions(task, state, actions, skip_inapplicable=False):
    for action in actions:
        if action in find_applicable_actions(task, state):
            state = apply_action(task, state, action)
        else:
            assert skip_inapplicable
    return state


@given(
    generate_tasks(fact_count=8, action_count=14, costs=(0, 1, 2, 7)),
    st.sampled_from(
        [
            SearchConfig(),
            SearchConfig(batch_size=1, jitter=3, jitter_weight=1),
            SearchConfig(heuristic_weight=1, unhelpful_penalty=0),
        ]
    ),
)
def test_plan_is_found_from_any_state_iff_one_exists(task, config):
    space, planner = create_space_and_planner(task, config=config)
    for state in list_reachable_states(task)[::5]:
        for goal, condition in enumerate(task.goals):
            actions, status = sample_plan(planner, pack_state(task, state), goal)
            if compute_cost_to_go(task, state, goal, space.costs) == math.inf:
                assert (actions, status) == ([], Status.EXHAUSTED)
            else:
                assert status == Status.FOUND
                assert is_satisfied(task, apply_actions(task, state, actions), condition)


def test_plans_are_nearly_optimal_and_have_no_redundant_step():
    cost_ratios = []
    for problem_id in [("doors-keys-gems", "two-doors"), ("block-words", "lamp"), ("taxi", "river")]:
        task = load_bundled_task(*problem_id)
        space, planner = create_space_and_planner(task)
        for goal, condition in enumerate(task.goals[:3]):
            actions, _ = sample_plan(planner, space.initial, goal)
            optimal_cost = compute_cost_to_go(task, task.initial, goal, space.costs)
            cost_ratios.append(sum(space.costs[action] for action in actions) / optimal_cost)
            for step in range(len(actions)):
                shortened_plan = actions[:step] + actions[step + 1 :]
                assert not is_satisfied(task, apply_actions(task, task.initial, shortened_plan, True), condition)
    assert np.mean(cost_ratios) < 1.1


def test_plans_are_diverse_and_reproducible_from_the_seed():
    def sample_plans(seed):
        space, planner = create_space_and_planner(load_bundled_task("intrusion-detection", "office"), seed)
        return [tuple(sample_plan(planner, space.initial, 0)[0]) for _ in range(10)]

    assert sample_plans(1) == sample_plans(1) != sample_plans(2)
    assert len(set(sample_plans(1))) > 3


@pytest.mark.parametrize("limit", ["budget", "deadline", "memory"])
def test_search_that_reaches_a_limit_returns_a_valid_plan_prefix(limit):
    task = load_bundled_task("block-words", "garden")
    space, planner = create_space_and_planner(task)
    if limit == "deadline":
        space.registry.control["deadline"] = 1
    if limit == "memory":
        planner = planner._replace(heap=planner.heap[: len(task.actions) + 30])
    actions, status = sample_plan(planner, space.initial, 0, 40 if limit == "budget" else 10**6)
    assert status == Status.LIMIT_REACHED
    assert not is_satisfied(task, apply_actions(task, task.initial, actions), task.goals[0])
    assert 0 < space.expansions < 40 + SearchConfig().batch_size
    assert actions or limit != "budget"


@pytest.mark.parametrize("domain", pddl.domains())
def test_unified_planning_accepts_the_plans(domain):
    directory = pddl.case_folder(domain, pddl.cases(domain)[0])
    case = read_case(directory)
    task = load_task(case.domain, case.problem, case.goals)
    space, planner = create_space_and_planner(task)
    actions, _ = sample_plan(planner, space.initial, task.goal_ids[find_true_goal_index(task, case)])
    reader = PDDLReader()
    problem = reader.parse_problem(str(directory / "domain.pddl"), str(directory / "template.pddl"))
    plan = reader.parse_plan_string(problem, "\n".join(task.actions[a].name for a in actions))
    assert SequentialPlanValidator().validate(problem, plan).status == ValidationResultStatus.VALID


@pytest.mark.parametrize("domain", ["blocks-world", "depots", "dwr", "sokoban"])
def test_the_hard_domains_of_the_benchmark_are_solved(shared_directory, domain):
    case = read_case(min((shared_directory / "data/benchmark" / domain / "100").glob("*p07*")))
    task = load_task(case.domain, case.problem, case.goals)
    space, planner = create_space_and_planner(task, megabytes=32)
    goal = task.goal_ids[find_true_goal_index(task, case)]
    actions, _ = sample_plan(planner, space.initial, goal)
    assert is_satisfied(task, apply_actions(task, task.initial, actions), task.goals[goal])
    assert len(actions) < 1.5 * len(read_observations(task, case.observations))
