"""Relaxed plans as Python lists, for every goal from one exploration."""

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_kernel
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    extract_relaxed_plan,
    get_step_action,
    get_step_repetitions,
    is_goal_reachable,
    load_states,
    propagate_costs,
)
from sips_up.planning.world.state import State, States

type RelaxedPlan = tuple[tuple[int, int], ...]  # (action, repetitions) pairs, in no particular order


@compile_kernel
def _propagate_from_state(relaxation: Relaxation, states: States) -> None:
    """Compute each fact's h_add cost and cheapest achiever from `states[0]`, in all SIMD lanes of `relaxation`."""
    load_states(relaxation, states, np.zeros(1, np.int32), 1, True)
    propagate_costs(relaxation, True, True)


@compile_kernel
def _fill_plans(relaxation: Relaxation, goal: int, steps: NDArray[np.int32], lengths: Ints) -> bool:
    """Write each SIMD lane's relaxed plan for goal index `goal`, or return False if the goal is unreachable.

    `steps[lane, step]` receives (action index, repetitions), and `lengths[lane]` the step count. Rules are omitted.
    """
    if not is_goal_reachable(relaxation, goal, 0):
        return False
    for lane in range(len(lengths)):
        length = 0
        for step in range(extract_relaxed_plan(relaxation, goal, lane)):
            if get_step_action(relaxation, step) >= 0:
                steps[lane, length, 0] = get_step_action(relaxation, step)
                steps[lane, length, 1] = min(np.ceil(get_step_repetitions(relaxation, step)), 1e6)
                length += 1
        lengths[lane] = length
    return True


def compute_reachable_facts(relaxation: Relaxation, state: State) -> NDArray[np.bool_]:
    """Return by fact whether it is reachable from `state` in the delete `relaxation`.

    The relaxation omits effects that no goal needs, so a fact that is irrelevant to every goal may be missed.
    """
    _propagate_from_state(relaxation, np.array([state]))
    return np.isfinite(relaxation.costs[: relaxation.fact_count, 0])


def extract_relaxed_plans(relaxation: Relaxation, state: State, lane_count: int) -> list[list[RelaxedPlan]]:
    """Return by goal `lane_count` relaxed plans from `state`, or [] if the goal is unreachable in `relaxation`.

    Each plan comes from one SIMD lane, so they differ only if `relaxation` is from `perturb_costs`.
    """
    _propagate_from_state(relaxation, np.array([state]))
    steps = np.empty((lane_count, len(relaxation.facts), 2), np.int32)
    lengths, plans_by_goal = np.empty(lane_count, np.int32), []
    for goal in range(len(relaxation.goals)):
        plans = zip(steps, lengths, strict=True) if _fill_plans(relaxation, goal, steps, lengths) else ()
        plans_by_goal.append([tuple(dict(lane_steps[:length].tolist()).items()) for lane_steps, length in plans])
    return plans_by_goal
