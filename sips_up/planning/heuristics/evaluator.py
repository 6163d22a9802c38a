"""Heuristic estimates of the cost to each goal, cached by node.

An *estimator* is one of a space's heuristics applied to one goal, numbered
`heuristic * goals + goal`. Each node caches the values of one *block* of consecutive estimators,
so that memory does not grow with the number of goals.
"""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_inline, compile_routine
from sips_up.compilation.intrinsics import (
    LANES,
    add_lanes,
    allocate_lane_rows,
    broadcast_scalar,
    compare_less,
    invoke_callback,
    load_lanes,
    select_lanes,
    store_lanes,
)
from sips_up.errors import InputError
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    extract_relaxed_plan,
    get_step_cost,
    load_states,
    propagate_costs_with_pruning,
)
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state_registry import StateRegistry, expand_node

# A built-in name, or `heuristic(task, facts, goal)`: given the basic facts that hold, the cost to
# the goal in the task's own units, or inf at a dead end. In a numeric task, `facts.numbers` has
# the value of each fluent.
type Heuristic = str | Callable[[Task, frozenset[int], Condition], float]

BLOCK_SIZE = 64  # estimators in a block
# With at least this many operators and at most this many states in a batch, as in a maze, it is faster to fill the
# unused lanes with states that the search may reach next.
_PREFETCH_MIN_OPERATORS, _PREFETCH_MAX_BATCH = 300, 4

_ADD, _FF, _MAX, _GOAL_COUNT, _PYTHON = range(5)
# By name: the formula, and whether negative preconditions count. If not, they are assumed to hold.
HEURISTICS = frozendict(
    {
        "add": (_ADD, False),
        "ff": (_FF, False),
        "max": (_MAX, False),
        "goal-count": (_GOAL_COUNT, False),
        "wary-add": (_ADD, True),
        "wary-ff": (_FF, True),
        "wary-max": (_MAX, True),
    }
)
_HEURISTIC_CONFIG = create_record_dtype(formula="i4", negative_preconditions="?", callback="i8", additive="i4")

callback_failure = threading.local()  # its `error` is what a Python heuristic raised in this thread


class _Reraise(Exception):
    """An exception whose constructor raises `callback_failure.error`, since kernels can raise only a fixed class."""

    def __init__(self) -> None:
        """Raise and clear the exception that a Python heuristic stored in `callback_failure.error`."""
        raise vars(callback_failure).pop("error")


class EstimateCache(NamedTuple):
    """The cached heuristic values of a state registry's nodes, with the scratch space of one batch."""

    configs: Records  # by heuristic
    values: NDArray[np.float32]  # [node, estimator % BLOCK_SIZE]; NaN if not yet computed
    batch: Ints  # scratch: the nodes being evaluated, one for each lane
    totals: NDArray[np.float32]  # scratch: their values, as one row of lanes


def check_heuristic(heuristic: Heuristic) -> None:
    """Raise `InputError` unless `heuristic` is callable or a name in `HEURISTICS`."""
    if not (callable(heuristic) or (isinstance(heuristic, str) and heuristic in HEURISTICS)):
        raise InputError(f"unknown heuristic '{heuristic}'; choose from {', '.join(HEURISTICS)}")


def create_estimate_cache(heuristics: Sequence[Heuristic], goal_count: int, node_count: int) -> EstimateCache:
    """Return an empty cache of the values of `heuristics` for `goal_count` goals and `node_count` nodes."""
    configs = [HEURISTICS[heuristic] if isinstance(heuristic, str) else (_PYTHON, False) for heuristic in heuristics]
    # h_FF computes h_add first. If one block holds both, the field `additive` names the heuristic to cache it as.
    config_indices = {config: index for index, config in enumerate(configs) if len(configs) * goal_count <= BLOCK_SIZE}
    rows = [(*config, 0, config_indices.get((_ADD, config[1]), -1) if config[0] == _FF else -1) for config in configs]
    return EstimateCache(
        np.array(rows, _HEURISTIC_CONFIG),
        np.empty((node_count, min(BLOCK_SIZE, len(heuristics) * goal_count)), np.float32),
        np.empty(LANES, np.int32),
        allocate_lane_rows(1),
    )


@compile_inline
def get_cached_estimate(registry: StateRegistry, estimates: EstimateCache, node: int, estimator: int) -> float:
    """Return the cached estimate at `node` for the (heuristic, goal) index `estimator`, or NaN if there is none."""
    if registry.nodes[node]["block"] != estimator // BLOCK_SIZE:
        return np.float32(np.nan)  # type: ignore[return-value]
    return estimates.values[node, estimator % BLOCK_SIZE]


@compile_inline
def _combine_goal_costs(relaxation: Relaxation, estimates: EstimateCache, formula: int, goal: int) -> None:
    """Write to `estimates.totals`, for each loaded state, the combined costs of the facts of goal index `goal`.

    `formula` selects their maximum (`_MAX`), the number of unmet facts (`_GOAL_COUNT`), or otherwise their sum.
    """
    total = broadcast_scalar(0.0)
    for offset in range(relaxation.goals[goal]["start"], relaxation.goals[goal]["end"]):
        cost = load_lanes(relaxation.costs, relaxation.index_buffer[offset])
        if formula == _GOAL_COUNT:
            cost = select_lanes(compare_less(cost, broadcast_scalar(1.0)), cost, broadcast_scalar(1.0))
        if formula == _MAX:
            total = select_lanes(compare_less(total, cost), cost, total)
        else:
            total = add_lanes(total, cost)
    store_lanes(estimates.totals, 0, total)


@compile_inline
def _assign_cache_block(registry: StateRegistry, estimates: EstimateCache, batch_size: int, block: int) -> None:
    """Make the nodes `estimates.batch[:batch_size]` cache `block`, clearing their values if they held another.

    A block is a range of `BLOCK_SIZE` consecutive (heuristic, goal) indices, and a node caches only one.
    """
    for lane in range(batch_size):
        node = estimates.batch[lane]
        if registry.nodes[node]["block"] != block:
            registry.nodes[node]["block"] = block
            for slot in range(estimates.values.shape[1]):
                estimates.values[node, slot] = np.nan


@compile_inline
def _cache_totals(estimates: EstimateCache, batch_size: int, estimator: int) -> None:
    """Cache `estimates.totals` for the nodes `estimates.batch[:batch_size]` and (heuristic, goal) index `estimator`."""
    slot = np.uint32(estimator % BLOCK_SIZE)  # unsigned indices avoid numba's wraparound check
    for lane in range(batch_size):
        estimates.values[np.uint32(estimates.batch[lane]), slot] = estimates.totals[0, lane]


@compile_routine
def estimate_batch(
    relaxation: Relaxation, registry: StateRegistry, estimates: EstimateCache, batch_size: int, estimator: int
) -> None:
    """Compute and cache the estimates of the nodes `estimates.batch[:batch_size]` for one heuristic and goal.

    `estimator` is `heuristic index * goal count + goal index`. One relaxed exploration gives h_add or h_max for every
    goal, so those of the other goals in the same cache block are stored too.
    """
    goal_count, block = len(relaxation.goals), estimator // BLOCK_SIZE
    config = estimates.configs[estimator // goal_count]
    first_estimator = estimator // goal_count * goal_count
    formula = config["formula"]
    _assign_cache_block(registry, estimates, batch_size, block)
    if formula == _PYTHON:
        if not invoke_callback(config["callback"], estimator, batch_size):
            raise _Reraise
        _cache_totals(estimates, batch_size, estimator)
        return
    load_states(relaxation, registry.states, estimates.batch, batch_size, config["negative_preconditions"])
    if formula != _GOAL_COUNT:
        propagate_costs_with_pruning(relaxation, formula != _MAX, formula == _FF, True)
    for goal in range(goal_count if config["additive"] >= 0 else 0):
        _combine_goal_costs(relaxation, estimates, _ADD, goal)
        _cache_totals(estimates, batch_size, config["additive"] * goal_count + goal)
    start = max(first_estimator, block * BLOCK_SIZE)
    end = min(first_estimator + goal_count, (block + 1) * BLOCK_SIZE)
    if formula == _FF:  # each goal's relaxed plans cost about as much as the exploration
        start, end = estimator, estimator + 1
    for block_estimator in range(start, end):
        _combine_goal_costs(relaxation, estimates, formula, block_estimator - first_estimator)
        for lane in range(batch_size if formula == _FF else 0):
            if estimates.totals[0, lane] < np.inf:
                total = np.float32(0.0)
                for step in range(extract_relaxed_plan(relaxation, block_estimator - first_estimator, lane)):
                    total += get_step_cost(relaxation, step)
                estimates.totals[0, lane] = total
        _cache_totals(estimates, batch_size, block_estimator)


@compile_inline
def _add_descendants_to_batch(
    compiled_task: CompiledTask, registry: StateRegistry, estimates: EstimateCache, batch_size: int, estimator: int
) -> int:
    """Extend `estimates.batch[:batch_size]` breadth-first with its descendants, and return the new `batch_size`.

    It adds only nodes with no cached value for the (heuristic, goal) index `estimator`, up to `LANES` in all.
    """
    batch, expanded_count = estimates.batch, 0
    while expanded_count < batch_size < LANES and expand_node(compiled_task, registry, batch[expanded_count]):
        for edge in range(
            registry.nodes[batch[expanded_count]]["first"], registry.nodes[batch[expanded_count]]["last"]
        ):
            target = registry.edges[edge]["target"]
            should_add = batch_size < LANES and np.isnan(get_cached_estimate(registry, estimates, target, estimator))
            for lane in range(batch_size if should_add else 0):
                should_add &= batch[lane] != target
            if should_add:
                batch[batch_size] = target
                batch_size += 1
        expanded_count += 1
    return batch_size


@compile_inline
def estimate_successors(
    compiled_task: CompiledTask,
    relaxation: Relaxation,
    registry: StateRegistry,
    estimates: EstimateCache,
    node: int,
    estimator: int,
) -> None:
    """Cache the estimates of the expanded `node`'s successors for the (heuristic, goal) index `estimator`.

    It skips `node` itself. It may also evaluate deeper descendants, which adds nodes to `registry`.
    """
    fill_successor_estimates(compiled_task, relaxation, registry, estimates, node, estimator, True)


@compile_routine
def fill_successor_estimates(
    compiled_task: CompiledTask,
    relaxation: Relaxation,
    registry: StateRegistry,
    estimates: EstimateCache,
    node: int,
    estimator: int,
    should_prefetch: bool,
) -> None:
    """Cache the estimates of the expanded `node`'s successors for the (heuristic, goal) index `estimator`.

    It skips `node` itself. With `should_prefetch`, unused SIMD lanes may evaluate deeper descendants, which adds nodes
    to `registry`.
    """
    is_compiled = estimates.configs[estimator // len(relaxation.goals)]["formula"] != _PYTHON
    should_prefetch = should_prefetch and is_compiled and len(relaxation.operators) >= _PREFETCH_MIN_OPERATORS
    batch_size, edge_end = 0, registry.nodes[node]["last"]
    for edge in range(registry.nodes[node]["first"], edge_end):
        target = registry.edges[edge]["target"]
        if target != node and np.isnan(get_cached_estimate(registry, estimates, target, estimator)):
            estimates.batch[batch_size] = target
            batch_size += 1
        if batch_size == LANES or (batch_size > 0 and edge + 1 == edge_end):
            if should_prefetch and batch_size <= _PREFETCH_MAX_BATCH:
                batch_size = _add_descendants_to_batch(compiled_task, registry, estimates, batch_size, estimator)
            estimate_batch(relaxation, registry, estimates, batch_size, estimator)
            batch_size = 0
