"""The monitors of temporal goals: the facts of a state that record its history. See `tasks/task.py`."""

from collections import defaultdict

from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.state import State, get_fluent_values, list_true_monitors, pack_state, unpack


def translate_state(old_task: Task, new_task: Task, state: State) -> State:
    """Return `state` of `old_task` repacked for `new_task`, which differs only in its goals.

    Progress on the temporal goals that both share is kept. The other derived facts are not filled in.
    """
    facts = unpack(old_task, state).union(translate_monitors(old_task, new_task, state))
    return pack_state(new_task, facts, get_fluent_values(old_task, state))


def translate_monitors(old_task: Task, new_task: Task, state: State) -> list[int]:
    """Return the facts of `new_task` that record the same temporal-goal progress as `state` of `old_task` has."""
    true_facts = set(list_true_monitors(old_task, state))
    keys = {monitor.key for monitor in old_task.monitors if monitor.fact in true_facts}
    return [monitor.fact for monitor in new_task.monitors if monitor.key in keys]


def find_goal_monitors(task: Task, is_desirable: bool) -> list[list[int]]:
    """Return for each of `task.goals` the monitors (facts that record a state's history) that it depends on.

    If `is_desirable`, only monitors that advance the goal when true are listed; otherwise only those that harm it.
    """
    monitor_facts = {monitor.fact for monitor in task.monitors if monitor.is_desirable == is_desirable}
    bodies: dict[int, list[Condition]] = defaultdict(list)
    for head, body in task.rules:
        if monitor_facts and head >= task.monitors[0].fact:
            bodies[head].append(body)
    monitors_by_goal = []
    for goal in task.goals:
        dependencies, conditions = set[int](), [goal]
        while conditions:
            new_facts = {fact for side in conditions.pop() for fact in side} - dependencies
            dependencies |= new_facts
            conditions += [body for fact in new_facts for body in bodies.get(fact, ())]
        monitors_by_goal.append(sorted(dependencies & monitor_facts))
    return monitors_by_goal
