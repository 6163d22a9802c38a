"""Sampling of whole plans for each goal from the initial state, within a fixed work budget.

They initialise the incumbent plans of `repair`, and predict the actions after a gap in `gaps.long_gaps`.
"""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.compilation.decorators import compile_inline, compile_routine, create_entry_point
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints
from sips_up.planning.heuristics.relaxation import (
    estimate_evaluation_work,
    extract_relaxed_plan,
    get_step_action,
    is_goal_reachable,
    load_states,
    propagate_costs,
)
from sips_up.planning.search.satisficing import Satisficer, SearchConfig, create_satisficer, search_plan
from sips_up.planning.search.stochastic_astar import EXHAUSTED, FOUND, LIMIT_REACHED
from sips_up.planning.world.compiled_task import try_action
from sips_up.planning.world.state import State, copy_state

DEFAULT_PLAN_COUNT = 36  # for each goal
# Agents differ in how well they plan: narrow, noisy searches model the suboptimal ones.
_SEARCH_CONFIGS = (
    SearchConfig(),
    SearchConfig(batch_size=3, jitter=2.0, jitter_weight=1.0),
    SearchConfig(batch_size=4, jitter=2.0),
    SearchConfig(batch_size=8, jitter_weight=1.0),
    SearchConfig(heuristic_weight=1.5, undo_penalty=1.0, novelty_penalty=0.3, unhelpful_penalty=1.0),
    SearchConfig(batch_size=3, jitter=2.0, jitter_weight=1.0),
)
# Work is counted in states evaluated, times the size of the relaxed task plus an overhead.
_WORK_PER_PLAN = 2e5
_STATE_OVERHEAD = 200
_MAX_CACHED_GOALS = 4096  # the plan cache is cleared when it has more entries
_MAX_FULL_BUDGET_GOALS = 20  # more goals than this share the work budget of this many
_NUMERIC_BUDGET_FRACTION = 0.4  # numeric plans differ mostly in repetitions, so further samples add little
_MIN_STATE_BUDGET = 200  # states
_MIN_SHORTEST_PLAN_COUNT, _MIN_PLANS_IF_LENGTHS_DIFFER = len(_SEARCH_CONFIGS), 12  # see `_has_min_length_converged`
_MAX_OVERRUN_FACTOR = 2  # a configuration is dropped if it needs this many times the expansions of the first


class GoalPlans(NamedTuple):
    """The plans sampled for one goal."""

    plans: list[Ints]  # empty if the goal was proved unreachable
    is_solved: bool  # if not, there is one partial plan, continued by a relaxed plan
    has_converged: bool = False  # whether sampling stopped early because the minimum length converged


def build_satisficers(planning_cache: PlanningCache) -> list[Satisficer]:
    """Return a satisficing planner for each of `_SEARCH_CONFIGS`, all sharing buffers for `planning_cache.space`."""
    base_satisficer = create_satisficer(planning_cache.space, np.random.default_rng(0))
    return [base_satisficer._replace(config=config) for config in _SEARCH_CONFIGS]


type PlannerPointer = StructPointer[tuple[Satisficer, tuple[SearchConfig, ...]]]


def build_planner_pointer(planning_cache: PlanningCache) -> PlannerPointer:
    """Return a pointer, for kernels, to (a satisficing planner of `planning_cache`, all search configurations)."""
    satisficers = planning_cache.get_or_build(build_satisficers)
    return StructPointer((satisficers[0], tuple(satisficer.config for satisficer in satisficers)))


@compile_inline
def configure_satisficer(planner_pointer: PlannerPointer, config_index: int, prune_dominated: int) -> Satisficer:
    """Return the planner at `planner_pointer` with `_SEARCH_CONFIGS[config_index]` and `prune_dominated` (1 or 0)."""
    base_satisficer, configs = planner_pointer.value
    config = SearchConfig(*configs[config_index][:-1], prune_dominated)
    return Satisficer(
        base_satisficer.compiled_task,
        base_satisficer.registry,
        base_satisficer.relaxation,
        config,
        *base_satisficer[4:],
    )


def compute_state_budget(planning_cache: PlanningCache, plan_count: float) -> int:
    """Return how many states one goal's searches may evaluate, given the work budget of `plan_count` plans."""
    work_per_state = estimate_evaluation_work(planning_cache.space.relaxation) + _STATE_OVERHEAD
    budget_fraction = min(1, _MAX_FULL_BUDGET_GOALS / len(planning_cache.task.goals))
    budget_fraction *= _NUMERIC_BUDGET_FRACTION if planning_cache.task.fluents else 1.0
    return max(int(plan_count * _WORK_PER_PLAN / work_per_state * budget_fraction), _MIN_STATE_BUDGET)


def sample_plans(
    planning_cache: PlanningCache, state: State, plan_count: int, first_pass: list[GoalPlans] | None = None
) -> list[GoalPlans]:
    """Return up to `plan_count` plans from `state` for each goal, sampled with common random numbers.

    Without `first_pass`, sampling stops early for each goal whose minimum plan length has converged, which suffices to
    estimate its cost. Given such a result as `first_pass`, those goals are sampled in full. No deadline applies, so the
    plans depend only on the seed.
    """
    space, budget = planning_cache.space, compute_state_budget(planning_cache, plan_count)
    seeds = np.random.default_rng(planning_cache.seed).integers(2**63, size=plan_count).tolist()
    keys = [(goal, state.tobytes(), plan_count, budget, first_pass is None) for goal in planning_cache.task.goals]
    plan_cache = planning_cache.base.get_or_build(_create_plan_cache) if planning_cache.base else {}
    if len(plan_cache) > _MAX_CACHED_GOALS:
        plan_cache.clear()
    deadline, space.deadline = space.deadline, 0
    try:
        for goal, key in enumerate(keys):
            if first_pass and not first_pass[goal].has_converged:
                plan_cache[key] = first_pass[goal]
            elif key not in plan_cache:
                plan_cache[key] = _sample_goal_plans(planning_cache, goal, state, seeds, budget, first_pass is None)
        return [plan_cache[key] for key in keys]
    finally:
        space.deadline = deadline


def _create_plan_cache(planning_cache: PlanningCache) -> dict[Hashable, GoalPlans]:
    """Return an empty cache of sampled plans, as a factory for `get_or_build`. It outlasts changes of the goal list."""
    return {}


def _sample_goal_plans(
    planning_cache: PlanningCache, goal: int, state: State, seeds: list[int], budget: int, can_stop_early: bool
) -> GoalPlans:
    """Sample a plan from `state` to the goal at index `goal` for each of `seeds`, cycling through the configurations.

    Sampling stops after `budget` expansions in all, or with `can_stop_early` once the minimum length has converged.
    """
    config_queue = deque(range(len(_SEARCH_CONFIGS)))
    space = planning_cache.space
    planner_pointer = planning_cache.get_or_build(build_planner_pointer)
    start_expansions = space.expansions
    search_budget = budget
    steps = planner_pointer.value[0].steps
    complete_plans: list[Ints] = []
    partial_plans: list[Ints] = []
    for seed in seeds:
        config_index = config_queue.popleft()
        length, status = _sample_plan(planner_pointer, config_index, seed, state, goal, search_budget)
        if status == EXHAUSTED:
            return GoalPlans([], False)
        expansion_count = space.expansions - start_expansions
        if not complete_plans:
            search_budget = min(_MAX_OVERRUN_FACTOR * expansion_count, budget)
        (complete_plans if status == FOUND else partial_plans).append(steps[:length].copy())
        if status == FOUND:
            config_queue.append(config_index)
        if expansion_count >= budget or not config_queue or length == 0:
            break
        if can_stop_early and _has_min_length_converged([len(plan) for plan in complete_plans]):
            return GoalPlans(complete_plans, True, has_converged=True)
    return GoalPlans(complete_plans or partial_plans[:1], bool(complete_plans))


def _has_min_length_converged(lengths: list[int]) -> bool:
    """Return whether the minimum of the plan `lengths` has recurred often enough that a shorter plan is improbable."""
    shortest_count = lengths.count(min(lengths, default=0))
    return shortest_count >= _MIN_SHORTEST_PLAN_COUNT and (
        shortest_count == len(lengths) or len(lengths) >= _MIN_PLANS_IF_LENGTHS_DIFFER
    )


@compile_routine
def _sample_plan_kernel(
    planner_pointer: PlannerPointer, config_index: int, seed: int, state: State, goal: int, budget: int
) -> tuple[int, int]:
    """Write a plan from `state` to the goal at index `goal` to the planner's `steps`; return (length, status).

    The status is `FOUND`, `EXHAUSTED` or `LIMIT_REACHED`. In the last case, as after evaluating `budget` states, the
    partial plan is extended with the actions of a relaxed plan. `config_index` indexes `_SEARCH_CONFIGS`.
    """
    satisficer = configure_satisficer(planner_pointer, config_index, 0)
    satisficer.stream[0] = seed
    length, status = search_plan(satisficer, state, goal, budget)
    if status != LIMIT_REACHED:
        return length, status
    rows, relaxation, row = satisficer.scratch_states, satisficer.relaxation, 0
    copy_state(satisficer.registry.states, 0, rows, 0)
    for step in range(length):
        try_action(satisficer.compiled_task, rows, row, satisficer.steps[step], 1 - row)
        row = 1 - row
    satisficer.batch[0] = row
    load_states(relaxation, rows, satisficer.batch, 1, True)
    propagate_costs(relaxation, True, True)
    if is_goal_reachable(relaxation, goal, 0):
        for step in range(extract_relaxed_plan(relaxation, goal, 0) - 1, -1, -1):
            if get_step_action(relaxation, step) >= 0 and length < len(satisficer.steps):
                satisficer.steps[length] = get_step_action(relaxation, step)
                length += 1
    return length, status


_sample_plan = create_entry_point(_sample_plan_kernel)
