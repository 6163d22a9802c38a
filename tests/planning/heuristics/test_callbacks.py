import gc
import math
from dataclasses import replace

import numpy as np
import pytest

from sips_up import InputError
from sips_up.planning.search.stochastic_astar import Status, create_astar, sample_astar_plan
from sips_up.planning.space import Space
from tests.planning.world.test_rich_tasks import create_counter_task, create_increment
from tests.recognition.worlds import load_bundled_task


def count_unmet_goals(task, facts, goal):
    return len(set(goal.positive) - facts)


def plan_for_all_goals(task, heuristic, budget=60):
    space = Space(task, ["add", heuristic], megabytes=1)
    astar, initial_state = create_astar(space, np.random.default_rng(0)), space.initial
    estimators = [space.get_estimator(heuristic, goal) for goal in range(len(task.goals))]
    del space  # the search must keep the callback alive by itself
    gc.collect()
    return [sample_astar_plan(astar, initial_state, estimator, 0.3, budget) for estimator in estimators]


def test_callback_gives_the_same_plans_as_the_equivalent_builtin():
    task = load_bundled_task("block-words", "lamp")
    assert (
        plan_for_all_goals(task, count_unmet_goals)
        == plan_for_all_goals(task, "goal-count")
        != plan_for_all_goals(task, "add")
    )


def test_callback_values_are_in_task_cost_units():
    task = load_bundled_task("block-words", "lamp")
    scaled_task = replace(task, actions=tuple(action._replace(cost=50.0) for action in task.actions))
    assert plan_for_all_goals(scaled_task, lambda *args: 50 * count_unmet_goals(*args)) == plan_for_all_goals(
        task, count_unmet_goals
    )


def test_callback_is_called_once_per_state_and_goal():
    calls = []
    task = load_bundled_task("taxi", "river")
    space = Space(task, [lambda _, facts, goal: calls.append((facts, goal)) or 1], megabytes=1)
    astar = create_astar(space, np.random.default_rng(0))
    for goal in (0, 1, 0, 1):
        sample_astar_plan(astar, space.initial, goal, 0.3, 40)
    assert len(calls) == len(set(calls)) > 40


def test_infinity_is_a_dead_end_and_a_huge_value_is_not():
    task = load_bundled_task("taxi", "river")
    assert plan_for_all_goals(task, lambda *_: math.inf)[0] == ([], Status.EXHAUSTED)
    assert plan_for_all_goals(task, lambda *_: 10**400, 3)[0][1] == Status.LIMIT_REACHED


def test_callback_receives_fluent_values():
    task = create_counter_task(">=", 30, create_increment(0, 1), create_increment(0, -1), create_increment(1, 1))
    visited_states = set()

    def estimate_distance(task, facts, goal):
        visited_states.add(facts)
        return 3 * (30 - facts.numbers[0])

    assert plan_for_all_goals(task, estimate_distance, 35) == [([0] * 30, Status.FOUND)]
    assert len(visited_states) > 30


@pytest.mark.parametrize("value", [math.nan, -1, None, "3"])
def test_invalid_callback_value_is_rejected(value):
    def return_invalid_value(task, facts, goal):
        return value

    with pytest.raises(InputError, match=f"the heuristic return_invalid_value returned {value!r}; it must"):
        plan_for_all_goals(load_bundled_task("taxi", "river"), return_invalid_value)


@pytest.mark.parametrize("error", [ZeroDivisionError("oops"), KeyboardInterrupt()])
def test_callback_exception_propagates_and_the_space_remains_usable(error, capfd):
    pending_errors, task = [error], load_bundled_task("block-words", "lamp")

    def raise_on_first_call(task, facts, goal):
        if pending_errors:
            raise pending_errors.pop()
        return count_unmet_goals(task, facts, goal)

    space = Space(task, [raise_on_first_call], megabytes=1)
    with pytest.raises((InputError, KeyboardInterrupt)) as raised:
        sample_astar_plan(create_astar(space, np.random.default_rng(0)), space.initial, 0, 0.3, 60)
    if isinstance(error, Exception):
        assert str(raised.value) == "the heuristic raise_on_first_call raised ZeroDivisionError: oops"
    assert error in (raised.value, raised.value.__cause__)
    retry_result = sample_astar_plan(create_astar(space, np.random.default_rng(0)), space.initial, 0, 0.3, 60)
    assert retry_result == plan_for_all_goals(task, count_unmet_goals)[0]
    assert capfd.readouterr().err == ""
