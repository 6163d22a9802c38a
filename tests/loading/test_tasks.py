"""Replacing the goals of a ground task, and using a task in another process."""

import copy
import os
import pickle
import subprocess
import sys

import pytest

from sips_up.errors import InputError
from tests.loading.worlds import ADL_DOMAIN, ADL_PROBLEM, get_ground_components, load_post_task, replace_first

FIRST_GOALS = ["(or (alarm) (has oil))", "(in attic)"]
SECOND_GOALS = ["(has wax), (in hall)", "(exists (?l - lamp) (lit ?l))", "(in hall) (has wax)"]


def load_manor_task(goals, problem=ADL_PROBLEM):
    return load_post_task(ADL_DOMAIN, problem, goals)


def test_replacing_goals_is_equivalent_to_reloading():
    task = load_manor_task(FIRST_GOALS)
    new_task = task.copy_with_goals(SECOND_GOALS)
    assert new_task.actions is task.actions and new_task.goal_ids == (0, 1, 0)
    assert get_ground_components(new_task) == get_ground_components(load_manor_task(SECOND_GOALS))
    assert get_ground_components(new_task.copy_with_goals(task.goal_names)) == get_ground_components(task)
    assert get_ground_components(task) == get_ground_components(load_manor_task(FIRST_GOALS))
    assert (task.goal_place(FIRST_GOALS[1]), new_task.goal_place(SECOND_GOALS[1])) == (1, 1)
    with pytest.raises(InputError, match="goals:2: unknown predicate 'hass'"):
        task.copy_with_goals(["(alarm)", "(hass oil)"])


def test_fingerprint_depends_on_the_problem_but_not_the_goals():
    assert load_manor_task(FIRST_GOALS).fingerprint == load_manor_task(SECOND_GOALS).fingerprint
    for old, new in [("(in hall)", "(in study)"), ("(length hall) 1", "(length hall) 2")]:
        assert (
            load_manor_task(FIRST_GOALS, replace_first(ADL_PROBLEM, old, new)).fingerprint
            != load_manor_task(FIRST_GOALS).fingerprint
        )


def test_a_pickled_task_works_in_a_new_process():
    task = load_manor_task(FIRST_GOALS)
    assert copy.deepcopy(task) is task
    script = (
        "import pickle, sys; task = pickle.load(sys.stdin.buffer);"
        f"print(task.fingerprint, task.copy_with_goals({SECOND_GOALS}).goals, task.goal_place('(in attic)'),"
        "task.language.read_observation('(RING)').actions)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(task), env=os.environ | {"PYTHONHASHSEED": "7"}
    )
    ring_actions = task.language.read_observation("(ring)").actions
    assert output.decode() == f"{task.fingerprint} {load_manor_task(SECOND_GOALS).goals} 1 {ring_actions}\n"
