"""Stochastic outcomes in the sampled plans, which assume that every action has its intended outcome.

Another outcome may require further steps, or lead to a dead end. So each plan gets its expected *repairs*, and if plans
risk a dead end, *safe* plans that avoid the risk are sampled too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_kernel
from sips_up.compilation.intrinsics import LANES
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    extract_relaxed_plan,
    get_step_action,
    is_goal_reachable,
    load_states,
    propagate_costs,
)
from sips_up.planning.search.satisficing import sample_plan
from sips_up.planning.search.stochastic_astar import Status
from sips_up.planning.tasks.features import FEATURES
from sips_up.planning.tasks.task import Condition
from sips_up.planning.world.compiled_task import CompiledTask, apply_action, try_action
from sips_up.planning.world.state import State, States, copy_state, encode_literals, is_same_state, store_state
from sips_up.probability.weights import Floats, normalise_log_weights
from sips_up.recognition.plans.sampling import GoalPlans, build_satisficers, compute_state_budget

_LENGTH_PENALTY = 6.0  # a plan is e^-6 times as likely if it is twice as long as the goal's shortest
_RISK_AVERSE_PROB = 0.5  # the probability that an agent follows a safe plan, if there is one
_PLANS_PER_SAFE_PLAN = 3
_SEARCHES_PER_PLAN = 8  # a search for a safe plan may only reveal further risky actions
_DISABLED_ACTION_COST = 1000.0  # in steps; it keeps an action out of relaxed plans


class PlanExecution(NamedTuple):
    """One plan by which an agent may pursue a goal, with its probability and expected repairs."""

    plan: Ints
    probability: float  # given the goal
    repair_counts: dict[int, float]  # by action, the expected number of executions beyond the plan's own steps


def build_plan_executions(
    planning_cache: PlanningCache, state: State, sampled_plans: list[GoalPlans], plan_count: int
) -> list[list[PlanExecution]]:
    """Return, by goal, `sampled_plans` from `state` with their probabilities and expected extra steps.

    Extra steps repair the unintended outcomes of stochastic actions. If such an outcome can be a dead end, safe plans
    that avoid it are added, up to one for every `_PLANS_PER_SAFE_PLAN` of `plan_count`. Observers share the result, so
    no deadline applies and its expansions are not counted.
    """
    space = planning_cache.space
    if not FEATURES["stochastic outcomes"](planning_cache.task):
        return [
            _weight_plans_by_length(goal_plans.plans, [{}] * len(goal_plans.plans), 1.0) for goal_plans in sampled_plans
        ]
    safe_plan_count = -(-plan_count // _PLANS_PER_SAFE_PLAN)
    saved_counters = (space.deadline, space.expansions)
    space.deadline = 0
    try:
        return [
            _build_stochastic_executions(planning_cache, state, goal, goal_plans.plans, safe_plan_count)
            for goal, goal_plans in enumerate(sampled_plans)
        ]
    finally:
        space.deadline, space.expansions = saved_counters


def _weight_plans_by_length(
    plans: list[Ints], repair_counts: list[dict[int, float]], total_probability: float
) -> list[PlanExecution]:
    """Return each of `plans` with its `repair_counts` and a probability that decays with its length.

    The probabilities sum to `total_probability`.
    """
    if not plans:
        return []
    lengths = np.array([len(plan) + 1 for plan in plans], np.float64)
    probabilities = total_probability * normalise_log_weights(-_LENGTH_PENALTY * lengths / lengths.min())[0]
    return list(map(PlanExecution, plans, probabilities.tolist(), repair_counts, strict=True))


def _build_stochastic_executions(
    planning_cache: PlanningCache, state: State, goal: int, plans: list[Ints], safe_plan_count: int
) -> list[PlanExecution]:
    """Return `plans` for the goal at index `goal`, each with its probability and its expected repair steps.

    If a stochastic outcome of any is a dead end, up to `safe_plan_count` plans that avoid such actions are added.
    """
    contingencies = [_analyze_contingencies(planning_cache, state, goal, plan) for plan in plans]
    risky_actions = [action for _, actions in contingencies for action in actions]
    safe_plans = (
        _sample_safe_plans(planning_cache, state, goal, risky_actions, safe_plan_count) if risky_actions else []
    )
    sampled_executions = _weight_plans_by_length(
        plans, [repair_counts for repair_counts, _ in contingencies], 1 - _RISK_AVERSE_PROB * bool(safe_plans)
    )
    return sampled_executions + _weight_plans_by_length(
        [plan for plan, _ in safe_plans], [repair_counts for _, repair_counts in safe_plans], _RISK_AVERSE_PROB
    )


def _analyze_contingencies(
    planning_cache: PlanningCache, state: State, goal: int, plan: Ints
) -> tuple[dict[int, float], list[int]]:
    """Return the consequences of unintended stochastic outcomes while `plan` runs from `state` to the goal `goal`.

    The result is (by action index, the expected number of extra executions; the actions of `plan` with an outcome that
    is a dead end in the delete relaxation).
    """
    space = planning_cache.space
    repair_counts, is_risky_step = np.zeros(len(space.task.actions)), np.zeros(len(plan), np.bool_)
    _simulate_action_outcomes(space.compiled_task, space.relaxation, state, goal, plan, repair_counts, is_risky_step)
    repair_actions = np.flatnonzero(repair_counts)
    count_by_action = dict(zip(repair_actions.tolist(), repair_counts[repair_actions].tolist(), strict=True))
    return count_by_action, plan[is_risky_step].tolist()


def _sample_safe_plans(
    planning_cache: PlanningCache, state: State, goal: int, risky_actions: list[int], max_count: int
) -> list[tuple[Ints, dict[int, float]]]:
    """Return up to `max_count` plans from `state` to the goal at index `goal` that risk no dead end.

    Each is (actions, expected extra executions by action). They avoid `risky_actions`, and any further actions that
    turn out to have a dead end as an outcome.
    """
    space, satisficers = planning_cache.space, planning_cache.get_or_build(build_satisficers)
    contradiction = np.array(encode_literals(Condition((0,), (0,))), np.int32)
    index_buffer = np.append(space.compiled_task.index_buffer, contradiction)
    actions = space.compiled_task.actions.copy()
    compiled_task = space.compiled_task._replace(index_buffer=index_buffer, actions=actions)
    rng = np.random.default_rng(planning_cache.seed)
    expansion_limit = space.expansions + compute_state_budget(planning_cache, max_count)
    safe_plans = list[tuple[Ints, dict[int, float]]]()
    for _ in range(_SEARCHES_PER_PLAN * max_count):
        is_disabled = np.isin(actions["group"], actions["group"][risky_actions])
        actions["start"][is_disabled], actions["end"][is_disabled] = (
            len(index_buffer) - len(contradiction),
            len(index_buffer),
        )
        actions["cost"][is_disabled] = _DISABLED_ACTION_COST
        satisficer = satisficers[len(safe_plans) % len(satisficers)]._replace(compiled_task=compiled_task)
        satisficer.stream[0] = rng.integers(2**63)
        steps, status = sample_plan(satisficer, state, goal, expansion_limit - space.expansions)
        if status != Status.FOUND:
            break
        plan = np.array(steps, np.int32)
        repair_counts, risky_actions = _analyze_contingencies(planning_cache, state, goal, plan)
        safe_plans += [(plan, repair_counts)] * (not risky_actions)
        if len(safe_plans) == max_count or space.expansions >= expansion_limit:
            break
    return safe_plans


@compile_kernel
def _simulate_action_outcomes(
    compiled_task: CompiledTask,
    relaxation: Relaxation,
    state: State,
    goal: int,
    plan: Ints,
    repair_counts: Floats,
    is_risky_step: NDArray[np.bool_],
) -> None:
    """Try the unintended stochastic outcomes of each step of `plan`, from `state` to the goal at index `goal`.

    Add to `repair_counts[action]` the expected extra executions that they require, and set `is_risky_step[step]` if one
    is a dead end in the delete relaxation. An outcome that changes nothing counts as a retry.
    """
    current_row, intended_row = LANES, LANES + 1
    rows, pair_count = np.empty((LANES + 2, len(state)), np.int64), 0
    steps, outcome_probs = np.empty(LANES // 2, np.int32), np.empty(LANES // 2)
    store_state(state, rows, current_row)
    for step in range(len(plan)):
        action = plan[step]
        if not try_action(compiled_task, rows, current_row, action, intended_row):
            break  # the remaining steps come from a relaxed plan
        outcome = group = compiled_task.actions[action]["group"]
        no_op_prob = 0.0
        while 0 <= outcome < len(compiled_task.actions) and compiled_task.actions[outcome]["group"] == group:
            apply_action(compiled_task, rows, current_row, outcome, 2 * pair_count + 1)
            if is_same_state(rows, 2 * pair_count + 1, rows, current_row):
                no_op_prob += compiled_task.actions[outcome]["probability"]
            elif not is_same_state(rows, 2 * pair_count + 1, rows, intended_row):
                copy_state(rows, intended_row, rows, 2 * pair_count)
                steps[pair_count], outcome_probs[pair_count] = (step, compiled_task.actions[outcome]["probability"])
                pair_count += 1
                if 2 * pair_count == LANES:
                    _compare_outcome_pairs(relaxation, rows, goal, steps, outcome_probs, repair_counts, is_risky_step)
                    pair_count = 0
            outcome += 1
        repair_counts[action] += no_op_prob / max(1 - no_op_prob, 0.1)
        copy_state(rows, intended_row, rows, current_row)
    if pair_count:
        _compare_outcome_pairs(relaxation, rows, goal, steps[:pair_count], outcome_probs, repair_counts, is_risky_step)


@compile_kernel
def _compare_outcome_pairs(
    relaxation: Relaxation,
    rows: States,
    goal: int,
    steps: Ints,
    outcome_probs: Floats,
    repair_counts: Floats,
    is_risky_step: NDArray[np.bool_],
) -> None:
    """Add to `repair_counts` the relaxed plan steps that only an unintended outcome needs, and mark dead ends.

    For pair i, `rows[2i]` is the intended state after plan step `steps[i]`, and `rows[2i + 1]` is the outcome with
    probability `outcome_probs[i]`. The step is marked in `is_risky_step` if only that outcome cannot reach `goal`.
    """
    load_states(relaxation, rows, np.arange(LANES).astype(np.int32), 2 * len(steps), True)
    propagate_costs(relaxation, True, True)
    last_pair_by_action = np.full(len(repair_counts), -1, np.int32)
    for pair in range(len(steps)):
        if not is_goal_reachable(relaxation, goal, 2 * pair):
            continue
        if not is_goal_reachable(relaxation, goal, 2 * pair + 1):
            is_risky_step[steps[pair]] = True
            continue
        for lane in range(2 * pair, 2 * pair + 2):
            for step in range(extract_relaxed_plan(relaxation, goal, lane)):
                action = get_step_action(relaxation, step)
                if action >= 0 and last_pair_by_action[action] != pair:
                    last_pair_by_action[action] = pair
                    repair_counts[action] += outcome_probs[pair] * (lane & 1)
