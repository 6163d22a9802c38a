"""Stochastic A*: the next node is drawn from the open list with probability ∝ exp(-f / noise).

The path to the n-th node popped is the plan of an agent whose budget is n expansions, so one search
yields the plans of all budgets. They are left in `frontier.popped_nodes`, as a tree.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.planning.arrays import Records, create_record_dtype
from sips_up.planning.heuristics.evaluator import EstimateCache, fill_successor_estimates, get_cached_estimate
from sips_up.planning.heuristics.relaxation import Relaxation
from sips_up.planning.space import Space
from sips_up.planning.world.compiled_task import CompiledTask, is_goal_satisfied
from sips_up.planning.world.state import State, copy_state
from sips_up.planning.world.state_registry import (
    StateRegistry,
    begin_traversal,
    clear_registry,
    expand_node,
    intern_scratch_state,
    intern_state,
    is_past_deadline,
)
from sips_up.probability.draws import RandomStream, create_stream, sample_uniform

FOUND, LIMIT_REACHED, EXHAUSTED, _REGISTRY_FULL = range(4)
_MAX_LOG_ODDS = 16.0  # a node that is exp(-16) times as likely as the best is never drawn
_SAFE_EXPONENT = 200.0

_ENTRY = create_record_dtype(node="i4", parent="i4", action="i4", next="i4")
_LEVEL = create_record_dtype(f="f4", count="i4", head="i4", weight="f8")  # a weight is NaN until needed
_POPPED_NODE = create_record_dtype(
    parent="i4",  # an index into `popped_nodes`; -1 for the root
    action="i4",
    node="i4",
    index="i4",  # this field and the next are scratch for callers
    mass="f8",
)


class Status(IntEnum):
    """The reason why a search ended."""

    FOUND = FOUND
    LIMIT_REACHED = LIMIT_REACHED  # the budget, the time or the memory ran out
    EXHAUSTED = EXHAUSTED  # the goal cannot be reached


class Frontier(NamedTuple):
    """The open list. Entries of equal f form a linked list, a *level*; the best level is last."""

    entries: Records
    levels: Records
    popped_nodes: Records  # the nodes popped after the root, in order
    stream: RandomStream


class AStar(NamedTuple):
    """The arrays that a stochastic A* search reads and writes."""

    compiled_task: CompiledTask
    registry: StateRegistry
    relaxation: Relaxation
    estimates: EstimateCache
    frontier: Frontier


def create_astar(space: Space, rng: np.random.Generator) -> AStar:
    """Return the arrays for searches in `space`, which share its caches, with a random stream seeded from `rng`."""
    capacity = len(space.registry.edges)
    frontier = Frontier(
        np.empty(capacity, _ENTRY), np.empty(capacity, _LEVEL), np.empty(capacity, _POPPED_NODE), create_stream(rng)
    )
    return AStar(space.compiled_task, space.registry, space.relaxation, space.estimates, frontier)


@compile_inline
def _push_entry(entries: Records, levels: Records, level_count: int, entry: int, f: float) -> int:
    """Add index `entry` of `entries` to the open list, and return the new `level_count`.

    `levels[:level_count]` has one linked list for each priority `f` = g + h, in descending order.
    """
    index = level_count
    while index > 0 and levels[index - 1]["f"] < f:
        index -= 1
    if index == 0 or levels[index - 1]["f"] != f:
        for level in range(level_count, index, -1):
            levels[level] = levels[level - 1]
        levels[index]["f"], levels[index]["count"], levels[index]["weight"] = f, 0, np.nan
        index += 1
        level_count += 1
    entries[entry]["next"] = levels[index - 1]["head"]
    levels[index - 1]["head"] = entry
    levels[index - 1]["count"] += 1
    return level_count


@compile_inline
def _pop_random_entry(frontier: Frontier, level_count: int, noise: float, base_f: float) -> tuple[int, int, float]:
    """Remove a random entry from the open list `frontier`, with probability proportional to exp(-f / `noise`).

    Return the entry's index, the new `level_count` and the new `base_f`. A level holds the entries of one f = g + h.
    One uniform sample selects the level, and its remainder the entry. Level weights are relative to the reference value
    `base_f`, which seldom changes, so that each is computed once.
    """
    entries, levels = frontier.entries, frontier.levels
    level_index = level_count - 1
    lowest_index = level_count
    min_f = float(levels[level_count - 1]["f"])
    total_weight = 0.0
    if abs(min_f - base_f) > _SAFE_EXPONENT * noise:
        base_f = min_f
        for index in range(level_count):
            levels[index]["weight"] = np.nan
    while lowest_index > 0 and levels[lowest_index - 1]["f"] - min_f <= _MAX_LOG_ODDS * noise:
        lowest_index -= 1
        level = levels[lowest_index]
        if np.isnan(level["weight"]):
            level["weight"] = 1.0 if level["f"] == base_f else np.exp((base_f - level["f"]) / noise)
        total_weight += level["weight"] * level["count"]
    draw = sample_uniform(frontier.stream) * total_weight
    while level_index > lowest_index and draw >= levels[level_index]["weight"] * levels[level_index]["count"]:
        draw -= levels[level_index]["weight"] * levels[level_index]["count"]
        level_index -= 1
    level = levels[level_index]
    entry, previous = level["head"], -1
    for _ in range(min(int(draw / level["weight"]), level["count"] - 1)):
        entry, previous = entries[entry]["next"], entry
    if previous < 0:
        level["head"] = entries[entry]["next"]
    else:
        entries[previous]["next"] = entries[entry]["next"]
    level["count"] -= 1
    if level["count"] == 0:
        level_count -= 1
        for later_index in range(level_index, level_count):
            levels[later_index] = levels[later_index + 1]
    return entry, level_count, base_f


@compile_inline
def _run_search(
    astar: AStar, root: int, estimator: int, noise: float, budget: int, forced_successor: int, should_prefetch: bool
) -> tuple[int, int]:
    """Run one attempt of `search_astar` from `root`, and return the number of popped nodes and the status.

    The status may be `_REGISTRY_FULL`. `should_prefetch` lets heuristic evaluation add nodes beyond the successors.
    """
    compiled_task, registry, relaxation, estimates, frontier = astar
    nodes, entries = registry.nodes, frontier.entries
    goal, visit = estimator % len(compiled_task.goals), begin_traversal(registry)
    nodes[root]["visit"], nodes[root]["cost"] = visit, 0.0
    node, popped_count, pushed_count, level_count = root, 0, 0, 0
    base_f = np.inf
    while not is_goal_satisfied(compiled_task, registry.states, node, goal):
        if popped_count >= budget or (nodes[node]["first"] < 0 and popped_count > 0 and is_past_deadline(registry)):
            return popped_count, LIMIT_REACHED
        if nodes[node]["first"] < 0 and not expand_node(compiled_task, registry, node):
            return popped_count, _REGISTRY_FULL
        parent = nodes[node]
        if pushed_count + parent["last"] - parent["first"] > len(entries):
            return popped_count, LIMIT_REACHED
        registry.control[0]["expansions"] += 1
        for index in range(parent["first"], parent["last"]):
            edge = registry.edges[index]
            target, cost = edge["target"], parent["cost"] + edge["cost"]
            child = nodes[target]
            if child["visit"] == visit and child["cost"] <= cost:
                continue
            estimate = get_cached_estimate(registry, estimates, target, estimator)
            if np.isnan(estimate):
                if popped_count > 0 and is_past_deadline(registry):
                    return popped_count, LIMIT_REACHED
                fill_successor_estimates(
                    compiled_task, relaxation, registry, estimates, node, estimator, should_prefetch
                )
                estimate = get_cached_estimate(registry, estimates, target, estimator)
            if estimate < np.inf:
                child["visit"], child["cost"], child["mark"] = visit, cost, pushed_count
                new_entry = entries[pushed_count]
                new_entry["node"], new_entry["parent"], new_entry["action"] = (target, popped_count - 1, edge["action"])
                if target != forced_successor or popped_count > 0:
                    level_count = _push_entry(entries, frontier.levels, level_count, pushed_count, cost + estimate)
                pushed_count += 1
        entry = nodes[forced_successor]["mark"] if popped_count == 0 and forced_successor >= 0 else -1
        # An entry is stale once a cheaper path to its node is known: draw again.
        while entry < 0 or nodes[entries[entry]["node"]]["mark"] != entry:
            if level_count == 0:
                return popped_count, EXHAUSTED
            entry, level_count, base_f = _pop_random_entry(frontier, level_count, noise, base_f)
        node = entries[entry]["node"]
        step = frontier.popped_nodes[popped_count]
        step["parent"], step["action"] = entries[entry]["parent"], entries[entry]["action"]
        step["node"] = node
        popped_count += 1
    return popped_count, FOUND


@compile_routine
def search_astar(
    astar: AStar, root: int, estimator: int, noise: float, budget: int, forced_successor: int
) -> tuple[int, int]:
    """Run stochastic A* from the node `root` for up to `budget` expansions. Return (popped node count, status).

    `estimator` is from `Space.get_estimator`, and selects the heuristic and the goal. Nodes are popped with probability
    proportional to exp(-f / `noise`). `forced_successor` is -1, or a successor node of the root with a finite estimate,
    which is then popped first. A search that fills the registry clears it and restarts, so that its result never
    depends on what was cached. Afterwards only the nodes in `frontier.popped_nodes` are certain to be valid.
    """
    registry, stream = astar.registry, astar.frontier.stream
    saved_stream_state, saved_expansions = stream[0], registry.control[0]["expansions"]
    should_prefetch = True
    while True:
        popped_count, status = _run_search(astar, root, estimator, noise, budget, forced_successor, should_prefetch)
        if status != _REGISTRY_FULL or not should_prefetch:
            return popped_count, LIMIT_REACHED if status == _REGISTRY_FULL else status
        stream[0], registry.control[0]["expansions"] = saved_stream_state, saved_expansions
        root, forced_successor = _clear_registry_except(registry, root, forced_successor)
        should_prefetch = False  # the second try adds only the nodes that it needs


@compile_routine
def _clear_registry_except(registry: StateRegistry, root: int, forced_successor: int) -> tuple[int, int]:
    """Clear `registry` except for `root` and `forced_successor`, which may be -1, and return their new nodes."""
    scratch_row = len(registry.nodes)
    copy_state(registry.states, max(forced_successor, 0), registry.states, scratch_row)
    clear_registry(registry)
    copy_state(registry.states, root, registry.states, 0)
    root = intern_scratch_state(registry)
    copy_state(registry.states, scratch_row, registry.states, 1)
    return root, intern_scratch_state(registry) if forced_successor >= 0 else -1


@compile_kernel
def _search_from_state(astar: AStar, state: State, estimator: int, noise: float, budget: int) -> tuple[int, int]:
    """Intern `state` and run `search_astar` from it. Return the number of popped nodes and the status."""
    root = intern_state(astar.compiled_task, astar.registry, state)
    return search_astar(astar, root, estimator, noise, budget, -1)


def sample_astar_plan(
    astar: AStar, state: State, estimator: int, noise: float, budget: int
) -> tuple[list[int], Status]:
    """Return the action indices of a plan from `state` by stochastic A* at temperature `noise`, and the status.

    `estimator` is from `Space.get_estimator`, and selects the heuristic and the goal. The plan is partial if `budget`,
    a number of expansions, or the time or memory ran out. It is empty if the goal is unreachable.
    """
    popped_count, status = _search_from_state(astar, state, estimator, float(noise), budget)
    actions = []
    index = -1 if status == EXHAUSTED else popped_count - 1
    while index >= 0:
        index, action = astar.frontier.popped_nodes[index].item()[:2]
        actions.append(action)
    return actions[::-1], Status(status)
