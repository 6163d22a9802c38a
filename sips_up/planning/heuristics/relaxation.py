"""h_add, h_max and relaxed plans, computed for up to `LANES` states at once.

Each state has a *lane*: one element of the SIMD vectors that hold the costs of facts. `load_states` fills the lanes,
`propagate_costs` runs the relaxed exploration, and `extract_relaxed_plan` reads one lane's plan. `relaxed_task.py`
defines the facts and operators.
"""

from collections.abc import Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_routine
from sips_up.compilation.intrinsics import (
    LANES,
    LaneRows,
    Lanes,
    add_lanes,
    allocate_lane_rows,
    broadcast_scalar,
    compare_less,
    extract_lane,
    load_lanes,
    multiply_lanes,
    select_lanes,
    store_lanes,
)
from sips_up.planning.arrays import SPAN, IndexBuffer, Ints, Records, create_record_dtype
from sips_up.planning.heuristics.operator_pruning import (
    NO_GATE,
    add_unachievable_gates,
    find_dominated_operators,
    find_operator_gates,
)
from sips_up.planning.heuristics.relaxed_task import RelaxedTask
from sips_up.planning.heuristics.subgoaling import Gain, NumericRelaxation, compute_repetitions, load_numeric_bounds
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import States, transpose_facts

_ALL_LANES = (1 << LANES) - 1
_SATURATION_COST = 1e30  # h_add can double at each step; from here on it grows as h_max does
_SATURATION_STEP = 1e27  # large enough to change _SATURATION_COST in float32
_BOUND_WORK = 8  # a numeric bound is evaluated lane by lane, and so costs several operators

_OPERATOR = create_record_dtype(
    start="i4",  # its preconditions are index_buffer[start:adds], and it achieves index_buffer[adds:end]
    adds="i4",
    end="i4",
    action="i4",  # -1 for a rule
    cost="f4",
    pending="i4",  # scratch: the number of preconditions not yet reached in any lane; -1 while it is queued
    numeric="i4",  # the facts index_buffer[numeric:end] are numeric; the indices of their gains follow them
    repetitions="f4",  # scratch: its number of repetitions in the last relaxed plan
)
_FACT = create_record_dtype(
    start="i4",  # scratch: the active operators that require it are index_buffer[start:end]
    end="i4",
    negates="i4",  # the fact of which it is the complement, or -1
    optional="i4",  # whether it is a complement that actions require
)
# The operators index_buffer[start:end]. The dominated ones come first, and end at `dominated_end`.
_GROUP = create_record_dtype(start="i4", dominated_end="i4", end="i4")


class Relaxation(NamedTuple):
    """The delete relaxation of a task as flat arrays, with the scratch space of one exploration."""

    index_buffer: Ints
    operators: Records
    facts: Records
    consumers: Records  # by fact, the ungated operators that require it, followed by capacity for gated ones
    gated_operators: Records  # by fact, the operators whose gate it is; and last, those with none
    goals: Records
    costs: LaneRows  # [fact, lane]
    supporters: LaneRows  # [fact, lane]: the operator that achieves it most cheaply
    queue: Ints  # of operators: a ring buffer during exploration, and then the last relaxed plan
    perturbations: LaneRows  # [operator, lane]: added to its cost; no rows if unperturbed
    fact_count: int  # of the task's facts, without complements and enabling facts
    lane_masks: Ints  # by fact, a bit for each lane in which it holds; in exploration, nonzero once reached in any lane
    numeric: NumericRelaxation


def build_relaxation(task: Task, costs: Sequence[float]) -> Relaxation:
    """Return the delete relaxation of `task`, where `costs` gives the cost of each action."""
    relaxed_task, index_buffer = RelaxedTask(task, costs), IndexBuffer()
    total_fact_count, operators, gains = relaxed_task.fact_count, [], list[Gain]()
    gates = find_operator_gates(relaxed_task.operators)
    dominated = find_dominated_operators(relaxed_task.operators, gates, relaxed_task.goals)
    gates = add_unachievable_gates(relaxed_task.operators, gates, set(range(len(task.atoms))) - task.initial)
    consumers: list[list[int]] = [[] for _ in range(total_fact_count)]
    gated_operators: list[list[int]] = [[] for _ in range(total_fact_count + 1)]
    for index, operator in enumerate(relaxed_task.operators):
        gated_operators[gates[index]].append(index)
        for fact in operator.preconditions:
            consumers[fact].append(index)
        start, adds_start = index_buffer.append_span(operator.preconditions)
        numeric_start = end = index_buffer.append_span(operator.adds)[1]
        if operator.gains:
            end = index_buffer.append_span(fact for fact, _ in operator.gains)[1]
            index_buffer.extend(range(len(gains), len(gains) + len(operator.gains)))
            gains += [gain for _, gain in operator.gains]
        operators.append((start, adds_start, end, operator.action, operator.cost, 0, numeric_start, 1))

    def append_group(operator_indices: list[int], capacity: int = 0) -> tuple[int, int, int]:
        """Append `operator_indices` to the index buffer, dominated ones first, and pad them to `capacity` entries.

        Return the offsets of their start, of the end of the dominated ones, and of their end.
        """
        start, dominated_end = index_buffer.append_span(filter(dominated.__contains__, operator_indices))
        end = index_buffer.append_span(filterfalse(dominated.__contains__, operator_indices))[1]
        index_buffer.extend([0] * (capacity - len(operator_indices)))
        return start, dominated_end, end

    consumer_groups = [
        append_group([index for index in operator_indices if gates[index] == NO_GATE], len(operator_indices))
        for operator_indices in consumers
    ]
    gate_groups = [append_group(operator_indices) for operator_indices in gated_operators]
    origins = {complement: origin for origin, complement in relaxed_task.complements.items()}
    facts = [(0, 0, *origins.get(fact, (-1, False))) for fact in range(total_fact_count)]
    goals = [index_buffer.append_span(goal) for goal in relaxed_task.goals]
    return Relaxation(
        np.array(index_buffer, np.int32),
        np.array(operators, _OPERATOR),
        np.array(facts, _FACT),
        np.array(consumer_groups, _GROUP),
        np.array(gate_groups, _GROUP),
        np.array(goals, SPAN),
        allocate_lane_rows(total_fact_count),
        allocate_lane_rows(total_fact_count),
        np.empty(2 << max(len(operators), total_fact_count).bit_length(), np.int32),
        allocate_lane_rows(0),
        relaxed_task.task_fact_count,
        np.zeros(total_fact_count, np.int32),
        relaxed_task.subgoaling.build_arrays(gains),
    )


def estimate_evaluation_work(relaxation: Relaxation) -> int:
    """Return the approximate time to evaluate one state with `relaxation`, in units of one operator's time."""
    numeric_work = len(relaxation.numeric.gains) + _BOUND_WORK * len(relaxation.numeric.bounds)
    return len(relaxation.operators) + len(relaxation.facts) + numeric_work


def perturb_costs(relaxation: Relaxation, rng: np.random.Generator, scale: float) -> Relaxation:
    """Return a copy of `relaxation` in which each SIMD lane raises each operator's cost by a random fraction.

    The fractions are uniform in [0, `scale`), stratified across the lanes. The other arrays are shared, not copied.
    """
    costs = relaxation.operators["cost"]
    perturbations = allocate_lane_rows(len(costs))
    strata = rng.permuted(np.broadcast_to(np.arange(LANES), perturbations.shape), axis=1)
    perturbations[:] = scale * costs[:, None] * (strata + rng.random(perturbations.shape)) / LANES
    return relaxation._replace(perturbations=perturbations)


@compile_routine
def load_states(
    relaxation: Relaxation, states: States, rows: Ints, batch_size: int, negative_preconditions: bool
) -> None:
    """Load `states[rows[:batch_size]]` into `relaxation`, one per SIMD lane. Unused lanes repeat the first state.

    Unless `negative_preconditions` is set, the negative preconditions of actions are assumed to hold.
    """
    lane_masks = relaxation.lane_masks
    transpose_facts(states, rows, batch_size, relaxation.fact_count, lane_masks)
    for fact in range(relaxation.fact_count, len(lane_masks)):
        entry = relaxation.facts[fact]
        if entry["negates"] >= 0:
            is_ignored = entry["optional"] and not negative_preconditions
            lane_masks[fact] = _ALL_LANES if is_ignored else ~lane_masks[entry["negates"]]
    if len(relaxation.numeric.bounds):
        load_numeric_bounds(relaxation.numeric, states, rows, batch_size, relaxation.fact_count, lane_masks)
    for fact in range(len(lane_masks)):
        lane_masks[fact] &= _ALL_LANES
        store_lanes(
            relaxation.costs, fact, select_lanes(lane_masks[fact], broadcast_scalar(0.0), broadcast_scalar(np.inf))
        )


@compile_inline
def _enqueue_consumers(relaxation: Relaxation, fact: int, newly_reached: int, tail: int) -> int:
    """Queue each operator that requires `fact` and has all its preconditions reached. Return the new `tail`.

    `newly_reached` is 1 if `fact` was not reached before, else 0. Unsigned indices avoid numba's wraparound check.
    """
    index_mask = len(relaxation.queue) - 1
    for offset in range(relaxation.facts[fact]["start"], relaxation.facts[fact]["end"]):
        index = np.uint32(relaxation.index_buffer[np.uint32(offset)])
        pending_count = relaxation.operators[index]["pending"] - newly_reached
        is_ready = pending_count == 0  # branchless: a branch would be mispredicted half the time
        relaxation.queue[np.uint32(tail & index_mask)] = index
        relaxation.operators[index]["pending"] = pending_count - is_ready
        tail += is_ready
    return tail


@compile_inline
def _combine_precondition_costs(relaxation: Relaxation, start: int, end: int, is_additive: bool) -> Lanes:
    """Return by lane the sum if `is_additive`, else the maximum, of the costs of the facts `index_buffer[start:end]`.

    To avoid overflow, a finite total above `_SATURATION_COST` is replaced by a value just above both that and each
    cost.
    """
    total = broadcast_scalar(0.0)
    for offset in range(start, end):
        cost = load_lanes(relaxation.costs, relaxation.index_buffer[np.uint32(offset)])
        total = add_lanes(total, cost) if is_additive else select_lanes(compare_less(total, cost), cost, total)
    saturated_lanes = compare_less(broadcast_scalar(_SATURATION_COST), total) & compare_less(
        total, broadcast_scalar(np.inf)
    )
    if saturated_lanes:
        max_cost = broadcast_scalar(_SATURATION_COST)
        for offset in range(start, end):
            cost = load_lanes(relaxation.costs, relaxation.index_buffer[offset])
            max_cost = select_lanes(compare_less(max_cost, cost), cost, max_cost)
        total = select_lanes(saturated_lanes, add_lanes(max_cost, broadcast_scalar(_SATURATION_STEP)), total)
    return total


@compile_inline
def _update_fact_cost(
    relaxation: Relaxation, fact: int, cost: Lanes, index: int, record_supporters: bool, tail: int
) -> int:
    """Lower the cost of `fact` to `cost`, achieved by operator `index`, in the SIMD lanes where that is cheaper.

    `record_supporters` also stores the operator as the fact's best achiever. If any lane improves, the operators that
    require `fact` and are ready are queued at `tail`. Return the new `tail`.
    """
    old_cost = load_lanes(relaxation.costs, fact)
    improved_lanes = compare_less(cost, old_cost)
    if record_supporters:  # ties go to the lower operator, since the order of updates depends on other lanes
        old_supporters = load_lanes(relaxation.supporters, fact)
        supported_lanes = improved_lanes | ~compare_less(old_cost, cost) & compare_less(
            broadcast_scalar(index), old_supporters
        )
        store_lanes(relaxation.supporters, fact, select_lanes(supported_lanes, broadcast_scalar(index), old_supporters))
    if improved_lanes:
        store_lanes(relaxation.costs, fact, select_lanes(improved_lanes, cost, old_cost))
        tail = _enqueue_consumers(relaxation, fact, int(relaxation.lane_masks[np.uint32(fact)] == 0), tail)
        relaxation.lane_masks[np.uint32(fact)] = _ALL_LANES
    return tail


@compile_inline
def _compute_repetitions_at(relaxation: Relaxation, operator: Any, offset: int) -> Lanes:
    """Return by lane how often `operator` must be repeated to achieve the numeric fact `index_buffer[offset]`."""
    return compute_repetitions(
        relaxation.numeric, relaxation.index_buffer[offset + operator["end"] - operator["numeric"]]
    )


@compile_inline
def _update_numeric_fact_costs(
    relaxation: Relaxation, index: int, precondition_cost: Lanes, record_supporters: bool, tail: int
) -> int:
    """Lower the cost of each numeric fact of operator `index` to `precondition_cost` plus its repetitions' cost.

    `record_supporters` and the queue's `tail` are as in `_update_fact_cost`. Return the new `tail`.
    """
    operator = relaxation.operators[index]
    operator_cost = broadcast_scalar(operator["cost"])
    if len(relaxation.perturbations):
        operator_cost = add_lanes(operator_cost, load_lanes(relaxation.perturbations, index))
    single_step_cost = add_lanes(precondition_cost, operator_cost)
    for offset in range(operator["numeric"], operator["end"]):
        fact = relaxation.index_buffer[np.uint32(offset)]
        # Most facts are already cheaper in every lane.
        if compare_less(load_lanes(relaxation.costs, fact), single_step_cost) != _ALL_LANES:
            cost = add_lanes(
                precondition_cost, multiply_lanes(operator_cost, _compute_repetitions_at(relaxation, operator, offset))
            )
            tail = _update_fact_cost(relaxation, fact, cost, index, record_supporters, tail)
    return tail


@compile_inline
def _activate_operators(relaxation: Relaxation, prune_dominated: bool) -> int:
    """Select the operators that can be useful from the loaded states, and return how many of them were queued.

    An operator is skipped if its gate, a precondition that is useless to achieve for it, holds in no loaded state, or
    if it is dominated and `prune_dominated` is set. Each of the rest is listed as a consumer of its preconditions, or
    queued if it has none. Skipped operators, often the great majority, cost no time.
    """
    index_buffer, facts, tail = relaxation.index_buffer, relaxation.facts, 0
    for fact in range(len(facts)):
        group = relaxation.consumers[fact]
        facts[fact]["start"] = group["dominated_end"] if prune_dominated else group["start"]
        facts[fact]["end"] = group["end"]
    for gate in range(len(facts) + 1):
        if gate < len(facts) and relaxation.lane_masks[gate] == 0:
            continue
        group = relaxation.gated_operators[gate]
        for offset in range(group["dominated_end"] if prune_dominated else group["start"], group["end"]):
            index = np.uint32(index_buffer[np.uint32(offset)])
            operator = relaxation.operators[index]
            operator["pending"] = operator["adds"] - operator["start"]
            relaxation.queue[np.uint32(tail)] = index
            tail += operator["pending"] == 0
            for precondition_offset in range(operator["start"], operator["adds"] if gate < len(facts) else 0):
                entry = facts[np.uint32(index_buffer[np.uint32(precondition_offset)])]
                index_buffer[np.uint32(entry["end"])] = index
                entry["end"] += 1
    return tail


@compile_inline
def _run_label_correction(
    relaxation: Relaxation, is_additive: bool, record_supporters: bool, has_numeric_effects: bool, prune_dominated: bool
) -> None:
    """Propagate fact costs in `relaxation` to a fixed point, with the flags of `propagate_costs_with_pruning`.

    `has_numeric_effects` enables h_add's counting of repetitions. It uses label correction, since Dijkstra's order
    would differ from lane to lane.
    """
    index_buffer, index_mask = relaxation.index_buffer, len(relaxation.queue) - 1
    head, tail = 0, _activate_operators(relaxation, prune_dominated)
    for fact in range(len(relaxation.facts)):
        if relaxation.lane_masks[fact]:
            tail = _enqueue_consumers(relaxation, fact, 1, tail)
    while head < tail:
        index = relaxation.queue[np.uint32(head & index_mask)]
        head += 1
        operator = relaxation.operators[np.uint32(index)]
        operator["pending"] = 0
        precondition_cost = _combine_precondition_costs(relaxation, operator["start"], operator["adds"], is_additive)
        total = add_lanes(precondition_cost, broadcast_scalar(operator["cost"]))
        if not is_additive and operator["action"] < 0:
            total = precondition_cost
        if len(relaxation.perturbations):
            total = add_lanes(total, load_lanes(relaxation.perturbations, index))
        if has_numeric_effects and is_additive:
            tail = _update_numeric_fact_costs(relaxation, index, precondition_cost, record_supporters, tail)
        for offset in range(operator["adds"], operator["numeric"] if is_additive else operator["end"]):
            tail = _update_fact_cost(relaxation, index_buffer[np.uint32(offset)], total, index, record_supporters, tail)


@compile_inline
def propagate_costs(relaxation: Relaxation, is_additive: bool, record_supporters: bool) -> None:
    """Compute the fact costs of the loaded states in `relaxation`: h_add if `is_additive`, else h_max.

    `record_supporters` stores each fact's cheapest achiever, which the extraction of relaxed plans requires.
    """
    propagate_costs_with_pruning(relaxation, is_additive, record_supporters, False)


@compile_routine
def propagate_costs_with_pruning(
    relaxation: Relaxation, is_additive: bool, record_supporters: bool, prune_dominated: bool
) -> None:
    """Run `propagate_costs`. With `prune_dominated`, skip dominated operators: only goal costs are then exact.

    To stay admissible, h_max counts one repetition of a numeric effect, and no cost for rules.
    """
    # This is the hottest loop, so the usual case gets a copy without the branches of the others.
    if is_additive and len(relaxation.numeric.gains) == 0:
        _run_label_correction(relaxation, True, record_supporters, False, prune_dominated)
    else:
        _run_label_correction(relaxation, is_additive, record_supporters, True, prune_dominated)


@compile_inline
def is_goal_reachable(relaxation: Relaxation, goal: int, lane: int) -> bool:
    """Return whether the last `propagate_costs` reached goal index `goal` from the state loaded in `lane`."""
    total = 0.0
    for offset in range(relaxation.goals[goal]["start"], relaxation.goals[goal]["end"]):
        total += relaxation.costs[relaxation.index_buffer[offset], lane]
    return total < np.inf


@compile_inline
def extract_relaxed_plan(relaxation: Relaxation, goal: int, lane: int) -> int:
    """Extract a relaxed plan for goal index `goal` from the state in `lane`, and return its number of steps.

    The goal must be reachable. It follows the cheapest achievers that the last `propagate_costs` recorded, so steps are
    in roughly reverse order. Read them with the `get_step_*` functions, before the next propagation or extraction.
    """
    span = relaxation.goals[goal]
    return extract_plan_for_facts(relaxation, relaxation.index_buffer, span["start"], span["end"], lane)


@compile_inline
def _update_repetitions(relaxation: Relaxation, index: int, fact: int, lane: int) -> None:
    """Raise operator `index`'s repetitions in the relaxed plan to those that achieve a numeric `fact` in `lane`."""
    operator, min_repetitions = relaxation.operators[index], np.inf
    for offset in range(operator["numeric"], operator["end"]):
        if relaxation.index_buffer[offset] == fact:
            min_repetitions = min(
                min_repetitions, extract_lane(_compute_repetitions_at(relaxation, operator, offset), lane)
            )
    if min_repetitions < np.inf:
        operator["repetitions"] = max(operator["repetitions"], min_repetitions)


@compile_routine
def extract_plan_for_facts(relaxation: Relaxation, facts: Ints, start: int, end: int, lane: int) -> int:
    """Extract a relaxed plan for `facts[start:end]`, all reached in `lane`, and return its number of steps."""
    step_count = processed_count = 0
    while True:
        for offset in range(start, end):
            fact = facts[offset]
            if relaxation.costs[fact, lane] > 0:
                index = int(relaxation.supporters[fact, lane])
                supporter = relaxation.operators[index]
                if supporter["pending"] == 0:
                    supporter["pending"], supporter["repetitions"] = -1, 1.0
                    relaxation.queue[step_count] = index
                    step_count += 1
                if supporter["numeric"] < supporter["end"]:
                    _update_repetitions(relaxation, index, fact, lane)
        if processed_count == step_count:
            break
        operator = relaxation.operators[relaxation.queue[processed_count]]
        facts, start, end = relaxation.index_buffer, operator["start"], operator["adds"]
        processed_count += 1
    for offset in range(step_count):
        relaxation.operators[relaxation.queue[offset]]["pending"] = 0
    return step_count


@compile_inline
def get_step_action(relaxation: Relaxation, step: int) -> int:
    """Return the action at `step` of the last relaxed plan, or -1 for a rule or another agent's action."""
    return relaxation.operators[relaxation.queue[step]]["action"]


@compile_inline
def get_step_repetitions(relaxation: Relaxation, step: int) -> float:
    """Return how often `step` of the last relaxed plan is repeated: more than once only for a numeric fact."""
    return relaxation.operators[relaxation.queue[step]]["repetitions"]


@compile_inline
def get_step_cost(relaxation: Relaxation, step: int) -> float:
    """Return the cost of all repetitions of `step` of the last relaxed plan, without perturbations."""
    return relaxation.operators[relaxation.queue[step]]["cost"] * get_step_repetitions(relaxation, step)


@compile_inline
def compute_step_depth(relaxation: Relaxation, step: int, lane: int) -> float:
    """Return the summed precondition costs of `step` of the last relaxed plan: 0 if they hold in `lane`'s state."""
    operator, total = relaxation.operators[relaxation.queue[step]], 0.0
    for offset in range(operator["start"], operator["adds"]):
        total += relaxation.costs[relaxation.index_buffer[offset], lane]
    return total
