"""Executing a plan from a state other than the one it was made for."""

import numpy as np

from sips_up.compilation.decorators import compile_routine
from sips_up.planning.arrays import Ints
from sips_up.planning.world.compiled_task import CompiledTask, compute_action_cost, is_goal_satisfied, try_action
from sips_up.planning.world.state import States, copy_state


@compile_routine
def replay_plan(
    compiled_task: CompiledTask,
    states: States,
    start_row: int,
    goal: int,
    plan: Ints,
    skipped_step: int,
    output: Ints,
    output_length: int,
) -> tuple[int, float]:
    """Execute the applicable actions of `plan` from `states[start_row]`, until goal index `goal` holds.

    `skipped_step` is an index into `plan` to omit, or negative for none. The executed actions are appended to
    `output[:output_length]` until it is full. Return the new output length and their cost, which is inf if they do not
    reach the goal. Rows 0 and 1 of `states` are scratch.
    """
    copy_state(states, start_row, states, 0)
    row, cost = 0, 0.0
    for step in range(len(plan)):
        if is_goal_satisfied(compiled_task, states, row, goal) or output_length == len(output):
            break
        if step != skipped_step and try_action(compiled_task, states, row, plan[step], 1 - row):
            cost += compute_action_cost(compiled_task, states, row, plan[step])
            row, output[output_length] = 1 - row, plan[step]
            output_length += 1
    return output_length, cost if is_goal_satisfied(compiled_task, states, row, goal) else np.inf
