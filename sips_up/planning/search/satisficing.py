"""A randomised planner for whole, nearly optimal plans.

It is a weighted best-first search on FF with deferred evaluation, which pops the best few entries at a time so that one
relaxed exploration evaluates them all. A state's helpful actions are queued at once, and its other actions with a
penalty. Two more penalties help it to leave FF's plateaus: one for goal facts that the relaxed plan would delete, and
one for states that lack novelty.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_inline, compile_kernel, compile_routine
from sips_up.compilation.intrinsics import LANES
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.heuristics.relaxation import (
    Relaxation,
    extract_relaxed_plan,
    get_step_action,
    get_step_cost,
    get_step_repetitions,
    is_goal_reachable,
    load_states,
    propagate_costs_with_pruning,
)
from sips_up.planning.heuristics.resources import compute_resource_shortfall, find_resources
from sips_up.planning.search.stochastic_astar import EXHAUSTED, FOUND, LIMIT_REACHED, Status
from sips_up.planning.space import Space
from sips_up.planning.world.compiled_task import (
    CompiledTask,
    compute_action_cost,
    count_facts,
    freeze_unrelated_monitors,
    is_applicable,
    is_goal_satisfied,
    try_action,
    unfreeze_monitors,
)
from sips_up.planning.world.state import (
    State,
    States,
    add_fact,
    clear_state,
    copy_state,
    count_numbers,
    delete_fact,
    find_first_fact,
    find_next_fact,
    get_fact_count,
    get_literal_fact,
    has_fact,
    hash_number,
    is_negative,
)
from sips_up.planning.world.state_registry import (
    StateRegistry,
    clear_registry,
    create_registry,
    expand_node,
    intern_scratch_state,
    intern_state,
    is_past_deadline,
)
from sips_up.probability.draws import RandomStream, create_stream, sample_uniform

MAX_PLAN_LENGTH = 4096  # steps in a plan; a longer one is truncated
_NOVELTY_LEVELS = 64  # novelty is counted separately for each integer estimate, modulo this
_MAX_NOVELTY_COUNT = 255
_VALUE_BUCKETS = 1024
_FACT_DISCOUNT = 32  # numeric values may always be novel, so their count is raised by the facts' count divided by this
_SHORTFALL_PENALTY = 1.0  # for each refill of a resource that the relaxed plan lacks
_NODE_BYTES = 112  # besides its state: its records, hash table slots, edges and heap entries
_OTHER_ACTIONS = -1  # the action of a heap entry that represents all of a node's actions

_ENTRY = create_record_dtype(priority="f4", parent="i4", action="i4")
_LINK = create_record_dtype(parent="i4", action="i4", cost="f4")


class SearchConfig(NamedTuple):
    """The satisficer's search parameters. Costs are in units of the median action's."""

    heuristic_weight: float = 8.0  # of the estimate, relative to the cost so far
    jitter: float = 1.0  # each search raises each action's relaxed cost by up to this fraction
    jitter_weight: float = 0.0  # 0 sums a relaxed plan's true costs, 1 its jittered ones
    undo_penalty: float = 3.0  # added to the estimate for each goal fact the relaxed plan deletes
    novelty_penalty: float = 4.0  # for each earlier occurrence of the state's least frequent feature
    unhelpful_penalty: float = 20.0  # for an action outside the relaxed plan
    batch_size: int = LANES  # states in a batch
    prune_dominated: int = 0  # 1 skips dominated operators: faster, but its plans vary less


class Satisficer(NamedTuple):
    """The arrays and settings of the satisficing planner. Of its `Space` it changes only `expansions`."""

    compiled_task: CompiledTask
    registry: StateRegistry  # private, and cleared for each search; it shares the space's deadline
    relaxation: Relaxation  # with its own costs, jittered for each search
    config: SearchConfig
    stream: RandomStream
    heap: Records
    links: Records  # by node, the last step of the cheapest known path to it
    novelty_counts: NDArray[np.uint8]  # [estimate, feature]: in how many evaluated states it held
    negated_fact_count: int  # how many facts' negations are features too: all or none
    resources: Records
    batch: Ints
    scratch_states: States
    steps: Ints  # the plan
    scratch_steps: Ints  # scratch for shortening it


def create_satisficer(
    space: Space, rng: np.random.Generator, config: SearchConfig | None = None, megabytes: float = 32
) -> Satisficer:
    """Return a randomised, non-optimal planner for `space`, seeded from `rng`, whose arrays take about `megabytes`.

    `config` defaults to `SearchConfig()`.
    """
    column_count, base_relaxation = len(space.initial), space.relaxation
    min_node_count = 4 * len(space.task.actions) + 64
    node_count = max(int(megabytes * 2**20) // (8 * column_count + _NODE_BYTES), min_node_count)
    task = space.task
    negated_fact_count = get_fact_count(task) if task.recursive_strata else 0
    feature_count = get_fact_count(task) + _VALUE_BUCKETS * bool(task.fluents) + negated_fact_count
    *weights, batch_size, prune_dominated = config or SearchConfig()
    return Satisficer(
        space.compiled_task,
        create_registry(column_count, node_count, 2 * node_count)._replace(control=space.registry.control),
        base_relaxation._replace(operators=base_relaxation.operators.copy()),
        SearchConfig._make([*map(float, weights), min(max(int(batch_size), 1), LANES), int(prune_dominated)]),
        create_stream(rng),
        np.empty(3 * node_count, _ENTRY),
        np.empty(node_count, _LINK),
        np.empty((_NOVELTY_LEVELS, feature_count), np.uint8),
        negated_fact_count,
        find_resources(task),
        np.empty(LANES, np.int32),
        np.empty((4, column_count), np.int64),
        np.empty(MAX_PLAN_LENGTH, np.int32),
        np.empty(MAX_PLAN_LENGTH, np.int32),
    )


@compile_routine
def _push_entry(heap: Records, size: int, priority: float, parent: int, action: int) -> int:
    """Push `action` from the node `parent` onto the min-heap `heap[:size]` at `priority`, and return the new size."""
    index = size
    while index > 0 and heap[(index - 1) >> 1]["priority"] > priority:
        heap[index] = heap[(index - 1) >> 1]
        index = (index - 1) >> 1
    heap[index]["priority"], heap[index]["parent"], heap[index]["action"] = priority, parent, action
    return size + 1


@compile_inline
def _remove_min_entry(heap: Records, size: int) -> int:
    """Remove the root of the binary min-heap `heap[:size]`, and return the new size."""
    size -= 1
    index, child = 0, 1
    while child < size:
        child += child + 1 < size and heap[child + 1]["priority"] < heap[child]["priority"]
        if heap[child]["priority"] >= heap[size]["priority"]:
            break
        heap[index] = heap[child]
        index, child = child, 2 * child + 1
    heap[index] = heap[size]
    return size


@compile_routine
def jitter_costs(compiled_task: CompiledTask, relaxation: Relaxation, jitter: float, stream: RandomStream) -> None:
    """Set each action operator's cost in `relaxation` to the action's, raised by a random fraction up to `jitter`."""
    for index in range(len(relaxation.operators)):
        operator = relaxation.operators[index]
        if operator["action"] >= 0:
            cost = compiled_task.actions[operator["action"]]["cost"]
            operator["cost"] = cost * (1 + jitter * sample_uniform(stream))


@compile_inline
def _increment_novelty_count(novelty_counts: NDArray[np.uint8], level: int, feature: int) -> int:
    """Increment the saturating counter `novelty_counts[level, feature]`, and return its previous value."""
    previous_count = novelty_counts[level, feature]
    novelty_counts[level, feature] = previous_count + (previous_count < _MAX_NOVELTY_COUNT)
    return int(previous_count)


@compile_inline
def _update_novelty_counts(satisficer: Satisficer, node: int, level: int) -> int:
    """Increment the occurrence counts of the features of `node`, and return their minimum previous count.

    `level` selects the counters, by heuristic value. The features are the true facts and the values of the numbers,
    which are hashed into buckets and whose counts are raised by a fraction of the facts' minimum. With recursive rules,
    where progress often means falsifying a derived fact, false facts are features too.
    """
    states, novelty_counts = satisficer.registry.states, satisficer.novelty_counts
    total_fact_count, min_count = count_facts(satisficer.compiled_task), _MAX_NOVELTY_COUNT
    fact, cursor = find_first_fact(states, node, total_fact_count)
    while fact >= 0:
        min_count = min(min_count, _increment_novelty_count(novelty_counts, level, fact))
        fact, cursor = find_next_fact(states, node, total_fact_count, fact, cursor)
    for fact in range(satisficer.negated_fact_count):
        if not has_fact(states, node, fact):
            min_count = min(min_count, _increment_novelty_count(novelty_counts, level, total_fact_count + fact))
    fact_penalty = min_count // _FACT_DISCOUNT
    first_bucket = total_fact_count + satisficer.negated_fact_count
    for index in range(count_numbers(states, total_fact_count)):
        bucket = hash_number(states, node, index) & (_VALUE_BUCKETS - 1)
        min_count = min(
            min_count, fact_penalty + _increment_novelty_count(novelty_counts, level, first_bucket + bucket)
        )
    return min_count


@compile_inline
def _compute_estimate(satisficer: Satisficer, node: int, goal: int, plan_length: int) -> float:
    """Return the cost of the last relaxed plan, which has `plan_length` steps from `node`, plus penalties.

    Each action's cost blends its true cost with its randomly jittered cost (divided by the mean jitter factor), which
    has the weight `config.jitter_weight`. The penalties are for true facts of goal index `goal` that the plan deletes,
    and for numeric resources that the plan overdraws.
    """
    compiled_task = satisficer.compiled_task
    relaxation = satisficer.relaxation
    config = satisficer.config
    achieved_facts = satisficer.scratch_states  # row 0: the goal facts that hold and are not yet undone
    clear_state(achieved_facts, 0)
    for offset in range(compiled_task.goals[goal]["start"], compiled_task.goals[goal]["end"]):
        literal = compiled_task.index_buffer[offset]
        if not is_negative(literal) and has_fact(satisficer.registry.states, node, get_literal_fact(literal)):
            add_fact(achieved_facts, 0, get_literal_fact(literal))
    total, mean_jitter = 0.0, 1 + config.jitter / 2
    for step in range(plan_length):
        if get_step_action(relaxation, step) < 0:
            total += get_step_cost(relaxation, step)
            continue
        action = compiled_task.actions[get_step_action(relaxation, step)]
        cost = action["cost"] * get_step_repetitions(relaxation, step)
        total += cost + config.jitter_weight * (get_step_cost(relaxation, step) / mean_jitter - cost)
        for effect in range(action["first_effect"], action["last_effect"]):
            for offset in range(compiled_task.effects[effect]["deletes"], compiled_task.effects[effect]["adds"]):
                total += config.undo_penalty * has_fact(achieved_facts, 0, compiled_task.index_buffer[offset])
                delete_fact(achieved_facts, 0, compiled_task.index_buffer[offset])
    if len(satisficer.resources):
        states = satisficer.registry.states
        total += _SHORTFALL_PENALTY * compute_resource_shortfall(
            satisficer.resources, compiled_task, relaxation, plan_length, states, node
        )
    return total


@compile_inline
def _queue_helpful_actions(satisficer: Satisficer, node: int, estimate: float, plan_length: int, heap_size: int) -> int:
    """Queue the last relaxed plan's actions that apply at `node`, and one entry for the rest.

    Their priority combines the path cost, `estimate` and novelty. Return the new `heap_size`.
    """
    config, heap = satisficer.config, satisficer.heap
    previous_count = _update_novelty_counts(satisficer, node, int(min(estimate, 2.0**62)) % _NOVELTY_LEVELS)
    priority = satisficer.links[node]["cost"] + config.heuristic_weight * estimate
    priority += config.novelty_penalty * previous_count
    for step in range(plan_length):
        action = get_step_action(satisficer.relaxation, step)
        if action >= 0 and is_applicable(satisficer.compiled_task, satisficer.registry.states, node, action):
            heap_size = _push_entry(heap, heap_size, priority + sample_uniform(satisficer.stream), node, action)
    return _push_entry(heap, heap_size, priority + config.unhelpful_penalty, node, _OTHER_ACTIONS)


@compile_inline
def _queue_all_actions(satisficer: Satisficer, node: int, priority: float, heap_size: int) -> int:
    """Queue each action from `node` to an unvisited node, at `priority` plus noise. Return the new `heap_size`."""
    registry = satisficer.registry
    expand_node(satisficer.compiled_task, registry, node)
    for index in range(registry.nodes[node]["first"], registry.nodes[node]["last"]):
        edge = registry.edges[index]
        if registry.nodes[edge["target"]]["visit"] < 0:
            delayed_priority = priority + satisficer.config.unhelpful_penalty * sample_uniform(satisficer.stream)
            heap_size = _push_entry(satisficer.heap, heap_size, delayed_priority, node, edge["action"])
    return heap_size


@compile_inline
def _generate_successor(satisficer: Satisficer, parent: int, action: int) -> int:
    """Apply `action` at the node `parent`, and record the path if it is the cheapest to the resulting node.

    Return that node, or -1 if it was already visited or `action` is inapplicable.
    """
    compiled_task, registry, links = satisficer.compiled_task, satisficer.registry, satisficer.links
    if not try_action(compiled_task, registry.states, parent, action, registry.usage[0]["nodes"]):
        return -1
    node = intern_scratch_state(registry)
    cost = links[parent]["cost"] + compute_action_cost(compiled_task, registry.states, parent, action)
    is_new = registry.nodes[node]["visit"] < 0
    if is_new or cost < links[node]["cost"]:
        links[node]["parent"], links[node]["action"], links[node]["cost"] = parent, action, cost
    registry.nodes[node]["visit"] = 0
    return node if is_new else -1


@compile_inline
def _search_best_first(satisficer: Satisficer, goal: int, budget: int) -> tuple[int, int]:
    """Search from node 0 for goal index `goal`, evaluating about `budget` states at most. Return (node, status).

    The node satisfies the goal if `FOUND`, has the lowest estimate if `LIMIT_REACHED`, and is 0 if `EXHAUSTED`.
    """
    compiled_task = satisficer.compiled_task
    registry = satisficer.registry
    relaxation = satisficer.relaxation
    heap, batch = satisficer.heap, satisficer.batch
    usage, max_successor_count = registry.usage[0], len(compiled_task.actions) + 1
    batch[0], satisficer.links[0]["cost"], registry.nodes[0]["visit"] = 0, 0.0, 0
    prune_dominated = satisficer.config.prune_dominated != 0
    batch_size, heap_size, best_node, best_estimate = 1, 0, 0, np.inf
    while batch_size > 0:
        load_states(relaxation, registry.states, batch, batch_size, True)
        propagate_costs_with_pruning(relaxation, True, True, prune_dominated)
        registry.control[0]["expansions"] += batch_size
        budget -= batch_size
        for lane in range(batch_size):
            if is_goal_reachable(relaxation, goal, lane):
                plan_length = extract_relaxed_plan(relaxation, goal, lane)
                if heap_size + plan_length >= len(heap):
                    return best_node, LIMIT_REACHED
                estimate = _compute_estimate(satisficer, batch[lane], goal, plan_length)
                if estimate < best_estimate:
                    best_node, best_estimate = batch[lane], estimate
                heap_size = _queue_helpful_actions(satisficer, batch[lane], estimate, plan_length, heap_size)
        if heap_size > 0 and (budget <= 0 or is_past_deadline(registry)):
            return best_node, LIMIT_REACHED
        batch_size = 0
        while heap_size > 0 and batch_size < satisficer.config.batch_size:
            is_full = max(2 * usage["nodes"], usage["edges"]) + 2 * max_successor_count > len(registry.nodes)
            if is_full or heap_size + max_successor_count > len(heap):
                return best_node, LIMIT_REACHED
            priority, parent, action = heap[0]["priority"], heap[0]["parent"], heap[0]["action"]
            heap_size = _remove_min_entry(heap, heap_size)
            if action == _OTHER_ACTIONS:
                heap_size = _queue_all_actions(satisficer, parent, priority, heap_size)
                continue
            node = _generate_successor(satisficer, parent, action)
            if node >= 0:
                if is_goal_satisfied(compiled_task, registry.states, node, goal):
                    return node, FOUND
                batch[batch_size] = node
                batch_size += 1
    return 0, EXHAUSTED


@compile_inline
def shorten_plan(satisficer: Satisficer, goal: int, plan_length: int) -> int:
    """Remove the actions that goal index `goal` does not need from `satisficer.steps[:plan_length]`.

    Return the new length. This is greedy action elimination: an action is removed with those that depend on it. The
    plan starts at node 0. It stops early at the deadline.
    """
    compiled_task = satisficer.compiled_task
    steps = satisficer.steps
    trial_steps = satisficer.scratch_steps
    states = satisficer.scratch_states  # rows 0 and 1 alternate in a trial; 2 is the state before step `fixed_count`
    copy_state(satisficer.registry.states, 0, states, 2)
    fixed_count = 0
    while fixed_count < plan_length and not is_past_deadline(satisficer.registry):
        copy_state(states, 2, states, 0)
        row, trial_length = 0, fixed_count
        for step in range(fixed_count + 1, plan_length):
            if try_action(compiled_task, states, row, steps[step], 1 - row):
                row, trial_steps[trial_length] = 1 - row, steps[step]
                trial_length += 1
        if is_goal_satisfied(compiled_task, states, row, goal):
            plan_length = trial_length
            for step in range(fixed_count, plan_length):
                steps[step] = trial_steps[step]
        else:
            try_action(compiled_task, states, 2, steps[fixed_count], 3)
            copy_state(states, 3, states, 2)
            fixed_count += 1
    return plan_length


@compile_routine
def search_plan(satisficer: Satisficer, state: State, goal: int, budget: int) -> tuple[int, int]:
    """Write a plan from `state` to goal index `goal` to `satisficer.steps`, and return its length and `Status` value.

    It evaluates about `budget` states at most. If the budget, the time or the memory runs out, the plan leads to the
    state with the lowest estimate. A plan over `MAX_PLAN_LENGTH` is truncated, with `LIMIT_REACHED`. `state` is left in
    row 0 of the satisficer's registry.
    """
    compiled_task, registry, links = satisficer.compiled_task, satisficer.registry, satisficer.links
    clear_registry(registry)
    if is_goal_satisfied(compiled_task, registry.states, intern_state(compiled_task, registry, state), goal):
        return 0, FOUND
    for level in range(_NOVELTY_LEVELS):
        for fact in range(satisficer.novelty_counts.shape[1]):
            satisficer.novelty_counts[level, fact] = 0
    jitter_costs(compiled_task, satisficer.relaxation, satisficer.config.jitter, satisficer.stream)
    freeze_unrelated_monitors(compiled_task, goal, satisficer.scratch_states)
    end_node, status = _search_best_first(satisficer, goal, budget)
    unfreeze_monitors(compiled_task)
    plan_length, node = 0, end_node
    while node > 0:
        plan_length, node = plan_length + 1, links[node]["parent"]
    for step in range(plan_length - 1, -1, -1):
        if step < MAX_PLAN_LENGTH:
            satisficer.steps[step] = links[end_node]["action"]
        end_node = links[end_node]["parent"]
    if plan_length > MAX_PLAN_LENGTH:
        return MAX_PLAN_LENGTH, LIMIT_REACHED
    return (shorten_plan(satisficer, goal, plan_length) if status == FOUND else plan_length), status


@compile_kernel
def _search_plan_kernel(
    satisficer_pointer: StructPointer[Satisficer], state: State, goal: int, budget: int
) -> tuple[int, int]:
    """Run `search_plan` on `satisficer_pointer.value`, and return the plan's length and the status."""
    return search_plan(satisficer_pointer.value, state, goal, budget)


def sample_plan(
    satisficer: Satisficer | StructPointer[Satisficer], state: State, goal: int, budget: int = 20_000
) -> tuple[list[int], Status]:
    """Return the action indices of a random plan from `state` to `task.goals[goal]`, and the status of the search.

    The plan is partial if `budget`, a number of states, or the time or memory ran out. It is empty if the goal is
    unreachable.
    """
    satisficer_pointer = satisficer if isinstance(satisficer, StructPointer) else StructPointer(satisficer)
    plan_length, status = _search_plan_kernel(satisficer_pointer, state, goal, budget)
    return satisficer_pointer.value.steps[:plan_length].tolist(), Status(status)
