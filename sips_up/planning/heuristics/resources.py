"""Resources: numeric fluents, such as fuel, that actions consume and that cannot fall below a floor.

A relaxed plan ignores consumption, so it may use more than is available. The satisficer adds the shortfall to its
estimate, and so detects it while it can still save or refill.
"""

import math

import numpy as np

from sips_up.compilation.decorators import compile_routine
from sips_up.planning.arrays import Records, create_record_dtype
from sips_up.planning.heuristics.relaxation import Relaxation, get_step_action, get_step_repetitions
from sips_up.planning.tasks.task import TOLERANCE, Task
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.numeric import INCREASE, evaluate_expression
from sips_up.planning.world.state import States, get_number

_RESOURCE = create_record_dtype(
    floor="f8",  # -inf if the fluent is not a resource
    step_size="f8",  # the most that one action produces, or if none produces any, the most that one consumes
    remaining="f8",  # scratch
)


def find_resources(task: Task) -> Records:
    """Return a `_RESOURCE` record for each fluent of `task`.

    A fluent is a resource if every action that decreases it by a constant has a lower bound on it as a precondition.
    """
    minimums = {
        head: (terms[0][0], -constant / terms[0][1])
        for head, (terms, constant), _ in task.comparisons
        if len(terms) == 1 and terms[0][1] > 0
    }
    floors = [math.inf] * len(task.fluents)
    max_production, max_consumption = [0.0] * len(floors), [0.0] * len(floors)
    for action in task.actions if task.fluents else ():
        required_minimums = [minimums[fact] for fact in action.precondition.positive if fact in minimums]
        for fluent, (terms, change), assigns in (update for effect in action.effects for update in effect.updates):
            if assigns or terms or change >= 0:
                max_production[fluent] = max(max_production[fluent], change)
            else:
                required_level = max(
                    (level for bounded_fluent, level in required_minimums if bounded_fluent == fluent),
                    default=-math.inf,
                )
                floors[fluent] = min(floors[fluent], required_level + change)
                max_consumption[fluent] = max(max_consumption[fluent], -change)
    rows = zip(floors, max_production, max_consumption, strict=True)
    return np.array(
        [
            (floor if consumption else -math.inf, production or consumption, 0)
            for floor, production, consumption in rows
        ],
        _RESOURCE,
    )


@compile_routine
def compute_resource_shortfall(
    resources: Records, compiled_task: CompiledTask, relaxation: Relaxation, plan_length: int, states: States, row: int
) -> float:
    """Return the number of refills that the last relaxed plan lacks to keep all `resources` at or above their floors.

    A refill is a resource's `step_size`. The plan has `plan_length` steps and starts in `states[row]`.
    """
    for fluent in range(len(resources)):
        resources[fluent]["remaining"] = get_number(states, row, fluent)
    for step in range(plan_length):
        if get_step_action(relaxation, step) < 0:
            continue
        action = compiled_task.actions[get_step_action(relaxation, step)]
        for index in range(action["updates"], action["first_cost"]):
            formula = compiled_task.formulas[index]
            amount = evaluate_expression(compiled_task.terms, formula["start"], formula["end"], states, row)
            if formula["operation"] == INCREASE:
                amount *= get_step_repetitions(relaxation, step)
            else:  # an assignment may come after any use, so it counts in full
                amount -= resources[formula["target"]]["floor"]
            resources[formula["target"]]["remaining"] += amount
    total = 0.0
    for fluent in range(len(resources)):
        resource = resources[fluent]
        if resource["remaining"] < resource["floor"] - TOLERANCE:
            total += np.ceil((resource["floor"] - resource["remaining"]) / resource["step_size"])
    return total
