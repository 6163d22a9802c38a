"""Incremental plan repair, which maintains the cost to go to each goal as the agent acts.

An *incumbent plan* is a whole plan from the current state. Each goal has a few, and its cost to go is that of the
cheapest. After an action the plans are repaired: the action is removed wherever it occurs, or one action is prepended.
A new search runs only if that fails or gives the action regret, since a cheaper plan may then exist.

An action's *regret* for a goal is its cost plus the change in the cost to go, which is 0 on a cheapest plan.
"""

from typing import NamedTuple

import numpy as np

from sips_up.agents.features import ADDITIVE_COST, RELAXED_PLAN_COST
from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine, create_entry_point
from sips_up.compilation.intrinsics import check_signals
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.search.satisficing import Satisficer, search_plan, shorten_plan
from sips_up.planning.search.stochastic_astar import EXHAUSTED, FOUND, AStar
from sips_up.planning.world.compiled_task import compute_action_cost, try_action
from sips_up.planning.world.replay import replay_plan
from sips_up.planning.world.state import State, States, copy_state, store_state
from sips_up.planning.world.state_registry import expand_node, intern_state, is_past_cutoff, is_past_deadline
from sips_up.probability.draws import seed_stream
from sips_up.probability.weights import Floats
from sips_up.recognition.plans.sampling import (
    GoalPlans,
    PlannerPointer,
    build_planner_pointer,
    compute_state_budget,
    configure_satisficer,
)

PLANS_PER_GOAL = 10
_SEARCH_CONFIG_INDICES = 2, 4, 2, 3  # the faster of the configurations in `sampling`; the seed selects one
_SEARCH_WORK = 4  # the budget of a search after an action, in plans; see `compute_state_budget`
_MAX_LENGTH_TO_SHORTEN = 200  # shortening a plan takes time quadratic in its length
_MAX_STEP_REGRET = 8.0  # upper bound on the absolute regret of one action
REGRET_DECAY = 0.98  # the fraction of accumulated regret that is retained at each step
_GOALS_PER_SIGNAL_CHECK = 64  # signals are checked this often, so that Ctrl-C interrupts the kernel
_MIN_CONFIRMATIONS = 2  # from this `confirmation_count` on, a goal's search margin is 1 greater
_EXTRA_STEP_CAPACITY = 16  # the steps by which a plan may grow before the update must be rerun with larger arrays
_MISSING = -1  # the length of an absent plan, or the index of no step

PLAN_STATISTICS = create_record_dtype(
    cost="f8",  # the cost to go: inf if there is no plan, NaN if none is known
    initial_cost="f8",
    regret="f8",  # accumulated; never negative, so a cheaper plan found late only cancels earlier regret
    was_optimal="i4",  # whether the last action's regret was less than half its cost
    failure_count="i4",  # consecutive searches that found no plan
    confirmation_count="i4",  # consecutive searches that found the same cost as the repair
    backoff_steps="i4",  # searches to skip before the next one runs
)
# The columns of `repair_features`, which describe one action for each goal.
REGRET = 0
LOG_REGRET_CHANGE = 1  # the change in log(1 + accumulated regret / scale), so the first detour counts most
DEAD_END = 2  # 1 if the goal has just become unreachable
OPTIMALITY_CHANGED = 3  # 1 if the agent has just left a cheapest plan, or returned to one


class IncumbentPlans(NamedTuple):
    """Up to `PLANS_PER_GOAL` of the cheapest known plans from the current state to each goal."""

    actions: Ints  # [goal, plan, step]
    lengths: Ints  # [goal, plan], in ascending order of cost; -1 for an absent plan
    statistics: Records  # a `PLAN_STATISTICS` record for each goal

    def clear_plans(self) -> IncumbentPlans:
        """Return a copy with no plans and unknown costs to go, which keeps each goal's accumulated regret.

        Use it when the state changes and the plans cannot be repaired.
        """
        statistics = self.statistics.copy()
        statistics["cost"], statistics["backoff_steps"] = np.nan, 0
        return IncumbentPlans(self.actions[:, :, :0].copy(), np.full_like(self.lengths, _MISSING), statistics)

    def get_best_plan(self, goal: int) -> list[int] | None:
        """Return the actions of the cheapest known plan for the effective goal at index `goal`, or None if none is."""
        length = self.lengths[goal, 0]
        return None if length == _MISSING else self.actions[goal, 0, :length].tolist()


NO_INCUMBENT_PLANS = IncumbentPlans(
    np.empty((0, PLANS_PER_GOAL, 0), np.int32), np.empty((0, PLANS_PER_GOAL), np.int32), np.empty(0, PLAN_STATISTICS)
)
# the int is the state budget of a search
type RepairerPointer = StructPointer[tuple[StructPointer[AStar], PlannerPointer, int]]


def build_repairer_pointer(planning_cache: PlanningCache) -> RepairerPointer:
    """Return the search structures of `planning_cache` that repair kernels use. Call it through `get_or_build`."""
    budget = compute_state_budget(planning_cache, _SEARCH_WORK)
    return StructPointer((planning_cache.astar_pointer, planning_cache.get_or_build(build_planner_pointer), budget))


def build_incumbent_plans(
    planning_cache: PlanningCache, state: State, sampled_plans: list[GoalPlans]
) -> IncumbentPlans:
    """Return the cheapest `PLANS_PER_GOAL` distinct complete plans of each goal in `sampled_plans`, from `state`."""
    astar_pointer, rows = planning_cache.astar_pointer, np.tile(state, (3, 1))
    step_capacity = max(
        (len(plan) for goal_plans in sampled_plans if goal_plans.is_solved for plan in goal_plans.plans), default=0
    )
    actions = np.zeros((len(sampled_plans), PLANS_PER_GOAL, step_capacity), np.int32)
    scratch = np.empty(step_capacity, np.int32)
    lengths = np.full(actions.shape[:2], _MISSING, np.int32)
    statistics = np.zeros(len(sampled_plans), PLAN_STATISTICS)
    for goal, (plans, is_solved, _) in enumerate(sampled_plans):
        distinct_plans = {plan.tobytes(): plan for plan in plans if is_solved}.values()
        plans_with_costs = [
            (_compute_plan_cost(astar_pointer, rows, goal, plan, scratch), plan) for plan in distinct_plans
        ]
        plans_with_costs.sort(key=lambda pair: pair[0])
        for plan_index, (_, plan) in enumerate(plans_with_costs[:PLANS_PER_GOAL]):
            actions[goal, plan_index, : len(plan)], lengths[goal, plan_index] = plan, len(plan)
        cost = plans_with_costs[0][0] if plans_with_costs else np.nan if plans else np.inf
        statistics[goal] = cost, cost, 0.0, 1, 0, 0, 0
    return IncumbentPlans(actions, lengths, statistics)


def update_incumbent_plans(
    planning_cache: PlanningCache,
    incumbent_plans: IncumbentPlans,
    action: int,
    cost: float,
    state: State,
    estimates: tuple[Floats, Floats],
    seed: int,
    margins: Floats,
) -> tuple[IncumbentPlans, Floats]:
    """Repair `incumbent_plans` after `action`, at `cost`, led to `state`; return (new plans, features[goal, column]).

    The columns are `REGRET`, `LOG_REGRET_CHANGE`, `DEAD_END` and `OPTIMALITY_CHANGED`. `estimates` are the relaxed-plan
    estimates before and after the action. A goal gets a new search if the action has regret under its repaired plan,
    and its cost to go changes by more than its relaxed plans' cost does plus `margins[goal]`. A margin of inf disables
    search, and failed searches back off exponentially.
    """
    actions, lengths, statistics, repair_features = update_plan_arrays(
        planning_cache.get_or_build(build_repairer_pointer), seed, np.asarray(margins, np.float64), *incumbent_plans,
        action, float(cost), state, *estimates,
    )  # fmt: skip
    return IncumbentPlans(actions, lengths, statistics), repair_features


@compile_routine
def _replay_plan_cost(astar_pointer: StructPointer[AStar], rows: States, goal: int, plan: Ints, scratch: Ints) -> float:
    """Return the cost of `plan` from the state `rows[2]`, or inf if it does not reach the goal at index `goal`.

    Rows 0 and 1 and `scratch`, which needs the length of `plan`, are overwritten.
    """
    return replay_plan(astar_pointer.value.compiled_task, rows, 2, goal, plan, _MISSING, scratch, 0)[1]


_compute_plan_cost = create_entry_point(_replay_plan_cost)


@compile_inline
def _repair_plan(
    satisficer: Satisficer, rows: States, goal: int, plan: Ints, action: int, outgoing_edges: Records
) -> tuple[int, float]:
    """Write to `satisficer.steps` a version of `plan` that reaches `goal` from `rows[2]`, the state after `action`.

    Return (length, cost): (-1, inf) on failure, and a cost of NaN if it is not known. If removing `action` fails and
    `outgoing_edges` is not empty, one of their actions may be prepended, and the result is shortened.
    """
    compiled_task, steps, length = satisficer.compiled_task, satisficer.steps, len(plan)
    for step in range(length):
        if plan[step] == action:
            best_length, cost = replay_plan(compiled_task, rows, 2, goal, plan, step, steps, 0)
            if cost < np.inf:
                return best_length, cost
            break
    best_length, best_cost = replay_plan(compiled_task, rows, 2, goal, plan, _MISSING, steps, 0)
    for index in range(len(outgoing_edges) if best_cost == np.inf else 0):
        first_action = outgoing_edges[index]["action"]
        try_action(compiled_task, rows, 2, first_action, 3)
        candidate_length, cost = replay_plan(compiled_task, rows, 3, goal, plan, _MISSING, satisficer.scratch_steps, 1)
        cost += compute_action_cost(compiled_task, rows, 2, first_action)
        if cost < best_cost:
            best_length, best_cost, steps[0] = candidate_length, cost, first_action
            for step in range(1, candidate_length):
                steps[step] = satisficer.scratch_steps[step]
    if best_cost == np.inf:
        return _MISSING, best_cost
    if len(outgoing_edges) == 0 or best_length > _MAX_LENGTH_TO_SHORTEN:
        return best_length, best_cost
    copy_state(rows, 2, satisficer.registry.states, 0)
    shortened_length = shorten_plan(satisficer, goal, best_length)
    return shortened_length, best_cost if shortened_length == best_length else np.nan


@compile_inline
def _compute_buffered_plan_cost(satisficer: Satisficer, rows: States, goal: int, length: int) -> float:
    """Return the cost of `satisficer.steps[:length]` from `rows[2]`, or inf if it does not reach `goal`."""
    compiled_task, steps = satisficer.compiled_task, satisficer.steps
    return replay_plan(compiled_task, rows, 2, goal, steps[:length], _MISSING, satisficer.scratch_steps, 0)[1]


@compile_routine
def _insert_plan(
    satisficer: Satisficer,
    rows: States,
    goal: int,
    length: int,
    cost: float,
    actions: Ints,
    lengths: Ints,
    costs: Floats,
) -> None:
    """Insert the plan `satisficer.steps[:length]` among those of `goal`, which are in ascending order of cost.

    They are `actions[plan, step]`, `lengths[plan]` and `costs[plan]`. Nothing is inserted if `length` is -1 or exceeds
    the capacity, or if the plan is a duplicate or costlier than all those kept. A `cost` of NaN is computed from the
    state `rows[2]`.
    """
    steps = satisficer.steps
    if length == _MISSING or length > actions.shape[1]:
        return
    if np.isnan(cost):
        cost = _compute_buffered_plan_cost(satisficer, rows, goal, length)
    for plan_index in range(len(costs)):
        is_duplicate = lengths[plan_index] == length
        for step in range(length if is_duplicate else 0):
            is_duplicate &= actions[plan_index, step] == steps[step]
        if is_duplicate:
            return
    insert_index = len(costs)
    while insert_index > 0 and costs[insert_index - 1] > cost:
        insert_index -= 1
        if insert_index + 1 < len(costs):
            lengths[insert_index + 1], costs[insert_index + 1] = (lengths[insert_index], costs[insert_index])
            for step in range(lengths[insert_index]):
                actions[insert_index + 1, step] = actions[insert_index, step]
    if insert_index < len(costs):
        lengths[insert_index], costs[insert_index] = length, cost
        for step in range(length):
            actions[insert_index, step] = steps[step]


@compile_kernel
def update_plan_arrays(
    repairer_pointer: RepairerPointer,
    seed: int,
    margins: Floats,
    old_actions: Ints,
    old_lengths: Ints,
    old_statistics: Records,
    action: int,
    cost: float,
    state: State,
    old_estimates: Floats,
    new_estimates: Floats,
) -> tuple[Ints, Ints, Records, Floats]:
    """Repair each goal's plans after `action` led to `state`; return (actions, lengths, statistics, repair features).

    The first three are the new `IncumbentPlans` arrays that replace `old_actions`, `old_lengths` and `old_statistics`.
    This is the kernel of `update_incumbent_plans`, which describes the features and the other parameters.
    """
    goal_count, step_capacity = len(old_statistics), 0
    for goal in range(goal_count):
        for plan_index in range(PLANS_PER_GOAL):
            step_capacity = max(step_capacity, old_lengths[goal, plan_index] + _EXTRA_STEP_CAPACITY)
    lengths = np.empty((goal_count, PLANS_PER_GOAL), np.int32)
    statistics = np.empty(goal_count, PLAN_STATISTICS)
    repair_features = np.zeros((goal_count, 4))
    costs = np.zeros(PLANS_PER_GOAL)
    rows = np.empty((4, len(state)), np.int64)
    store_state(state, rows, 2)
    while True:
        actions = np.zeros((goal_count, PLANS_PER_GOAL, step_capacity), np.int32)
        max_length = _fill_repaired_plans(
            repairer_pointer, seed, margins, old_actions, old_lengths, old_statistics, actions, lengths, statistics,
            action, cost, state, old_estimates, new_estimates, repair_features, rows, costs,
        )  # fmt: skip
        if max_length <= step_capacity:
            return actions, lengths, statistics, repair_features
        step_capacity = 2 * max_length


@compile_routine
def _fill_repaired_plans(
    repairer_pointer: RepairerPointer,
    seed: int,
    margins: Floats,
    old_actions: Ints,
    old_lengths: Ints,
    old_statistics: Records,
    actions: Ints,
    lengths: Ints,
    statistics: Records,
    action: int,
    step_cost: float,
    state: State,
    old_estimates: Floats,
    new_estimates: Floats,
    repair_features: Floats,
    rows: States,
    costs: Floats,
) -> int:
    """Fill `actions`, `lengths`, `statistics` and `repair_features` by repairing each goal's plans after `action`.

    Return the length of the longest plan found by search, which was not stored if it exceeds the capacity of `actions`.
    `rows[2]` must hold `state`; the other rows and `costs` are scratch space.
    """
    astar_pointer, planner_pointer, budget = repairer_pointer.value
    satisficer = configure_satisficer(planner_pointer, _SEARCH_CONFIG_INDICES[seed % len(_SEARCH_CONFIG_INDICES)], 1)
    registry = astar_pointer.value.registry
    max_length = 0
    node = intern_state(satisficer.compiled_task, registry, state)
    expand_node(satisficer.compiled_task, registry, node)
    outgoing_edges = registry.edges[registry.nodes[node]["first"] : registry.nodes[node]["last"]]
    for goal in range(len(statistics)):
        if (goal + 1) % _GOALS_PER_SIGNAL_CHECK == 0:
            check_signals()
        statistics[goal] = old_statistics[goal]
        goal_statistics, old_cost = statistics[goal], old_statistics[goal]["cost"]
        for plan_index in range(PLANS_PER_GOAL):
            lengths[goal, plan_index], costs[plan_index] = _MISSING, np.inf
        is_dead_end = old_cost == np.inf or new_estimates[RELAXED_PLAN_COST, goal] == np.inf
        for plan_index in range(0 if is_dead_end else PLANS_PER_GOAL):
            if old_lengths[goal, plan_index] != _MISSING and not is_past_cutoff(satisficer.registry):
                plan = old_actions[goal, plan_index, : old_lengths[goal, plan_index]]
                prefix_edges = outgoing_edges[: len(outgoing_edges) if plan_index == 0 else 0]
                length, plan_cost = _repair_plan(satisficer, rows, goal, plan, action, prefix_edges)
                _insert_plan(satisficer, rows, goal, length, plan_cost, actions[goal], lengths[goal], costs)

        max_cost_change = (
            0.0
            if is_dead_end
            else new_estimates[RELAXED_PLAN_COST, goal] - old_estimates[RELAXED_PLAN_COST, goal] + margins[goal]
        )
        max_cost_change += goal_statistics["confirmation_count"] >= _MIN_CONFIRMATIONS
        if margins[goal] < np.inf and not (
            is_dead_end or costs[0] - old_cost <= max(max_cost_change, -0.9 * step_cost)
        ):
            goal_statistics["backoff_steps"] -= 1
            if goal_statistics["backoff_steps"] < 0 and not is_past_deadline(satisficer.registry):
                seed_stream(satisficer.stream, seed, 0)
                length, status = search_plan(satisficer, state, goal, budget)
                if status == FOUND:
                    max_length = max(max_length, length)
                    plan_cost = _compute_buffered_plan_cost(satisficer, rows, goal, length)
                    goal_statistics["confirmation_count"] = (
                        goal_statistics["confirmation_count"] + 1 if plan_cost == costs[0] else 0
                    )
                    _insert_plan(satisficer, rows, goal, length, plan_cost, actions[goal], lengths[goal], costs)
                is_dead_end = status == EXHAUSTED
                goal_statistics["failure_count"] = (
                    0 if status == FOUND else min(goal_statistics["failure_count"] + 1, 8)
                )
                goal_statistics["backoff_steps"] = (1 << goal_statistics["failure_count"]) - 1
        goal_statistics["cost"] = np.inf if is_dead_end else costs[0] if costs[0] < np.inf else np.nan
        _record_regret(statistics, goal, old_cost, step_cost, old_estimates, new_estimates, repair_features)
    return max_length


@compile_inline
def _record_regret(
    statistics: Records,
    goal: int,
    old_cost: float,
    step_cost: float,
    old_estimates: Floats,
    new_estimates: Floats,
    repair_features: Floats,
) -> None:
    """Add an action's regret to `statistics[goal]`, decay the total, and fill `repair_features[goal]`.

    The regret is `step_cost` plus the change in the cost to go, clamped to ±`_MAX_STEP_REGRET`; the total is never
    negative. The change comes from the first of these that is finite before and after the action: the best plan's cost
    (`old_cost` before), the relaxed plan cost, h_add. The last two are in `old_estimates` and `new_estimates`.
    """
    goal_statistics, cost_change = statistics[goal], 0.0
    if old_cost < np.inf and goal_statistics["cost"] < np.inf:
        cost_change = goal_statistics["cost"] - old_cost
    elif max(old_estimates[RELAXED_PLAN_COST, goal], new_estimates[RELAXED_PLAN_COST, goal]) < np.inf:
        cost_change = new_estimates[RELAXED_PLAN_COST, goal] - old_estimates[RELAXED_PLAN_COST, goal]
    elif max(old_estimates[ADDITIVE_COST, goal], new_estimates[ADDITIVE_COST, goal]) < np.inf:
        cost_change = new_estimates[ADDITIVE_COST, goal] - old_estimates[ADDITIVE_COST, goal]
    if not goal_statistics["initial_cost"] < np.inf:
        goal_statistics["initial_cost"] = min(
            old_estimates[RELAXED_PLAN_COST, goal], old_estimates[ADDITIVE_COST, goal], 16.0
        )
    old_regret = goal_statistics["regret"]
    new_regret = max(old_regret + min(max(step_cost + cost_change, -_MAX_STEP_REGRET), _MAX_STEP_REGRET), 0.0)
    scale = np.sqrt(max(goal_statistics["initial_cost"], 1.0)) / 2  # a costlier goal tolerates more regret
    is_optimal = new_regret - old_regret < step_cost / 2
    repair_features[goal, REGRET] = new_regret - old_regret
    repair_features[goal, LOG_REGRET_CHANGE] = np.log((scale + new_regret) / (scale + old_regret))
    repair_features[goal, DEAD_END] = goal_statistics["cost"] == np.inf and old_cost != np.inf
    repair_features[goal, OPTIMALITY_CHANGED] = is_optimal != (goal_statistics["was_optimal"] != 0)
    goal_statistics["regret"], goal_statistics["was_optimal"] = (REGRET_DECAY * new_regret, is_optimal)
