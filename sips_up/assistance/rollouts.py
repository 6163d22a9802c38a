"""Kernels that estimate how much a helper plan saves an agent that has a plan.

A *helper plan* is a few steps of the other agents. It is simulated in alternation with the agent's plan, so help that
comes too late saves nothing. When the helper plan ends or interferes with the agent's plan, the agent drops the steps
that it no longer needs. Each step spent waiting for the helper plan to end costs one step.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints
from sips_up.planning.world.compiled_task import CompiledTask, compute_action_cost, is_goal_satisfied, try_action
from sips_up.planning.world.replay import replay_plan
from sips_up.planning.world.state import State, States, copy_state, has_fact, is_same_state, store_state
from sips_up.planning.world.state_registry import StateRegistry, expand_node, intern_state
from sips_up.probability.weights import Floats

# Indices into `rows`, an array of scratch states. `replay_plan` uses rows 0 and 1.
_CURRENT, _NEXT, _FINAL, _FROM, _VIA, _TO = range(2, 8)
_ROW_COUNT = 8


class RolloutContext(NamedTuple):
    """The parts of a `JointTask` that the kernels use."""

    compiled_task: CompiledTask  # with the actions of all agents
    is_helper_action: NDArray[np.bool_]
    agent_compiled_task: CompiledTask  # with only the agent's actions
    agent_registry: StateRegistry
    agent_action_indices: Ints  # maps the actions of `agent_compiled_task` to those of `compiled_task`


@compile_inline
def _replay_plan(
    compiled_task: CompiledTask, rows: States, start_row: int, goal: int, plan: Ints, output: Ints
) -> tuple[int, float]:
    """Execute the applicable actions of `plan` from the state `rows[start_row]`, until goal index `goal` holds.

    Write them to `output`, and return their count and their cost, which is inf if the goal is not reached.
    """
    return replay_plan(compiled_task, rows, start_row, goal, plan, -1, output, 0)


@compile_inline
def _deletes_new_fact(compiled_task: CompiledTask, rows: States, action: int) -> bool:
    """Return whether action index `action` may delete a fact that holds in `rows[_VIA]` but not in `rows[_FROM]`."""
    entry = compiled_task.actions[action]
    for effect_index in range(entry["first_effect"], entry["last_effect"]):
        for index in range(compiled_task.effects[effect_index]["deletes"], compiled_task.effects[effect_index]["adds"]):
            fact = compiled_task.index_buffer[index]
            if has_fact(rows, _VIA, fact) and not has_fact(rows, _FROM, fact):
                return True
    return False


@compile_routine
def _find_replacement_action(context: RolloutContext, rows: States, first_action: int, second_action: int) -> int:
    """Return the index of one cheaper agent action that reaches the same state as `first_action` then `second_action`.

    They start from the state `rows[_FROM]`. Return -1 if there is none, or if the second deletes no fact that the first
    added. The state after `first_action` is left in `rows[_VIA]`.
    """
    compiled_task, registry = context.compiled_task, context.agent_registry
    try_action(compiled_task, rows, _FROM, first_action, _VIA)
    if not _deletes_new_fact(compiled_task, rows, second_action):
        return -1
    try_action(compiled_task, rows, _VIA, second_action, _TO)
    cost = compute_action_cost(compiled_task, rows, _FROM, first_action) + compute_action_cost(
        compiled_task, rows, _VIA, second_action
    )
    node = intern_state(context.agent_compiled_task, registry, rows[_FROM])
    if expand_node(context.agent_compiled_task, registry, node):
        for index in range(registry.nodes[node]["first"], registry.nodes[node]["last"]):
            edge = registry.edges[index]
            if edge["cost"] < cost and is_same_state(registry.states, edge["target"], rows, _TO):
                return context.agent_action_indices[edge["action"]]
    return -1


@compile_routine
def _shorten_plan(
    context: RolloutContext, rows: States, start_row: int, goal: int, plan: Ints, scratch: Ints
) -> tuple[int, float]:
    """Shorten `plan`, action indices from the state `rows[start_row]` to goal index `goal`, in place.

    Return its new length and its cost, which is inf if it does not reach the goal. Inapplicable and redundant actions
    are dropped, and two actions are replaced by one cheaper action where possible.
    """
    compiled_task = context.compiled_task
    length, remaining_cost = _replay_plan(compiled_task, rows, start_row, goal, plan, plan)
    if remaining_cost == np.inf:
        return length, remaining_cost
    copy_state(rows, start_row, rows, _FROM)
    position = 0
    while position < length:
        suffix_length, cost = _replay_plan(compiled_task, rows, _FROM, goal, plan[position + 1 : length], scratch)
        if cost < remaining_cost:
            length, remaining_cost = position + suffix_length, cost
            for step in range(suffix_length):
                plan[position + step] = scratch[step]
        else:
            remaining_cost -= compute_action_cost(compiled_task, rows, _FROM, plan[position])
            try_action(compiled_task, rows, _FROM, plan[position], _VIA)
            copy_state(rows, _VIA, rows, _FROM)
            position += 1
    copy_state(rows, start_row, rows, _FROM)
    position = 0
    for step in range(1, length):
        action = _find_replacement_action(context, rows, plan[position], plan[step])
        if action < 0:
            copy_state(rows, _VIA, rows, _FROM)
            position, action = position + 1, plan[step]
        plan[position] = action
    return _replay_plan(compiled_task, rows, start_row, goal, plan[: min(position + 1, length)], plan)


@compile_kernel
def shorten_plan(
    context_pointer: StructPointer[RolloutContext], state: State, goal: int, plan: Ints
) -> tuple[int, float]:
    """Remove the needless actions from `plan`, action indices from `state` to goal index `goal`, in place.

    Return its new length and its cost, which is inf if it does not reach the goal.
    """
    rows = np.empty((_ROW_COUNT, len(state)), np.int64)
    store_state(state, rows, _CURRENT)
    return _shorten_plan(context_pointer.value, rows, _CURRENT, goal, plan, np.empty_like(plan))


@compile_routine
def _try_apply_action(compiled_task: CompiledTask, rows: States, row: int, action: int) -> bool:
    """Apply action index `action` to the state `rows[row]` in place if it is applicable, and return whether it was."""
    if not try_action(compiled_task, rows, row, action, _NEXT):
        return False
    copy_state(rows, _NEXT, rows, row)
    return True


@compile_kernel
def filter_applicable_steps(context_pointer: StructPointer[RolloutContext], state: State, steps: Ints) -> int:
    """Compact the action indices `steps` in place to those applicable in sequence from `state`; return their count."""
    rows, step_count = np.empty((_ROW_COUNT, len(state)), np.int64), 0
    store_state(state, rows, _CURRENT)
    for action in steps:
        if _try_apply_action(context_pointer.value.compiled_task, rows, _CURRENT, action):
            steps[step_count] = action
            step_count += 1
    return step_count


@compile_routine
def _simulate_helper_plan(
    context: RolloutContext, rows: States, goal: int, plan: Ints, helper_plan: Ints, scratch: Ints
) -> tuple[float, float, int]:
    """Simulate the other agents' `helper_plan` in alternation with the agent's `plan` to goal index `goal`.

    Both are action indices, and start from the state `rows[_CURRENT]`. Return the agent's cost until it revises `plan`,
    its remaining cost (inf if it must replan), and the number of steps that it waits. `plan` is overwritten, and
    `rows[_FINAL]` is set to the state after `helper_plan`.
    """
    compiled_task, elapsed_cost, agent_step, helper_step = context.compiled_task, 0.0, 0, 0
    while helper_step < len(helper_plan):
        helper_step += 1
        if not _try_apply_action(compiled_task, rows, _CURRENT, helper_plan[helper_step - 1]):
            continue  # the agent made this step inapplicable; later steps may still help
        if helper_step == len(helper_plan) or agent_step == len(plan) or context.is_helper_action[plan[agent_step]]:
            break
        replayed_length, remaining_cost = _replay_plan(compiled_task, rows, _CURRENT, goal, plan[agent_step:], scratch)
        if remaining_cost == np.inf or replayed_length < len(plan) - agent_step:
            break
        elapsed_cost += compute_action_cost(compiled_task, rows, _CURRENT, plan[agent_step])
        _try_apply_action(compiled_task, rows, _CURRENT, plan[agent_step])
        agent_step += 1
    copy_state(rows, _CURRENT, rows, _FINAL)
    if is_goal_satisfied(compiled_task, rows, _CURRENT, goal):
        return elapsed_cost, 0.0, 0
    wait_steps = 0
    for action in helper_plan[helper_step:]:
        wait_steps += _try_apply_action(compiled_task, rows, _FINAL, action)
    length, remaining_cost = _shorten_plan(context, rows, _FINAL, goal, plan[agent_step:], scratch)
    if remaining_cost < np.inf:  # the agent waits only when it has nothing else to do
        for agent_action in plan[agent_step : agent_step + length]:
            if (
                wait_steps > 0
                and not context.is_helper_action[agent_action]
                and _try_apply_action(compiled_task, rows, _CURRENT, agent_action)
            ):
                wait_steps -= 1
    return elapsed_cost, remaining_cost, wait_steps


@compile_kernel
def simulate_helper_plans(
    context_pointer: StructPointer[RolloutContext], state: State, goal: int, plan: Ints, steps: Ints, offsets: Ints
) -> tuple[Floats, States]:
    """Simulate each plan of the other agents, alternating with the agent's `plan` from `state` to goal index `goal`.

    Their plan i is the action indices `steps[offsets[i]:offsets[i + 1]]`. Return the agent's costs, [i, (cost until it
    revises `plan`, remaining cost, steps spent waiting)], and the state after each plan i. A remaining cost of inf
    means that the agent must replan.
    """
    rows, plan_count = np.empty((_ROW_COUNT, len(state)), np.int64), len(offsets) - 1
    costs, final_states = np.empty((plan_count, 3)), np.empty((plan_count, len(state)), np.int64)
    plan_copy, scratch = np.empty_like(plan), np.empty_like(plan)
    for index in range(plan_count):
        store_state(state, rows, _CURRENT)
        for step in range(len(plan)):
            plan_copy[step] = plan[step]
        helper_plan = steps[offsets[index] : offsets[index + 1]]
        costs[index, 0], costs[index, 1], costs[index, 2] = _simulate_helper_plan(
            context_pointer.value, rows, goal, plan_copy, helper_plan, scratch
        )
        copy_state(rows, _FINAL, final_states, index)
    return costs, final_states
