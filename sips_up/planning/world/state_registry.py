"""The explored part of the state space: each state stored once, with its outgoing edges.

A *node* is the index of a stored state, in both `states` and `nodes`. The registry has a fixed capacity and is only a
cache. `intern_state` and searches may clear it, so data that must outlive them is stored as packed states and action
indices, never as nodes.
"""

from typing import NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_routine
from sips_up.compilation.intrinsics import CLOCK_ADDRESS, read_clock
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.observations import WAIT as WAIT
from sips_up.planning.world.compiled_task import (
    CompiledTask,
    apply_action,
    compute_action_cost,
    count_facts,
    is_applicable,
    update_derived_facts,
)
from sips_up.planning.world.state import (
    State,
    States,
    find_first_fact,
    find_next_fact,
    hash_state,
    is_same_state,
    store_state,
)

_INITIAL_SLOT_COUNT = 1024  # the hash table starts small, so that it stays in the CPU's cache
_MAX_NODES_WITH_DEADLINE = 24_000  # a limit under a deadline, since growing a larger table takes milliseconds
_MAX_VISITS = 1 << 30  # well before a node's `visit` overflows

_NODE = create_record_dtype(
    first="i4",  # its edges are edges[first:last]; -1 until it is expanded
    last="i4",
    block="i4",  # which block of heuristic estimates is cached for it; -1 for none
    visit="i4",  # the last traversal that reached it; the next two fields belong to that one
    cost="f4",
    mark="i4",
)
_EDGE = create_record_dtype(target="i4", action="i4", cost="f4")
_USAGE = create_record_dtype(nodes="i8", edges="i8", slots="i8", visits="i8")
_SEARCH_CONTROL = create_record_dtype(
    expansions="i8",  # nodes expanded by searches, whether or not their edges were cached
    deadline="i8",  # for searches, by time.perf_counter_ns; 0 for none
    grace="i8",  # nanoseconds from the deadline to the *cutoff*, when higher-priority work stops too
    clock="i8",  # the address of time.perf_counter_ns
)
TRANSITION = create_record_dtype(
    action="i4",
    target="i4",  # a node
    cost="f4",
    # Deterministic actions that lead to one state form one *successor*. Its representative is the first of its cheapest
    # transitions. Those have equal `fraction`s of the successor's probability, and the others have 0.
    representative="i4",
    fraction="f8",
    # The outcomes of a stochastic action are consecutive, and each is a separate successor. `choice` is the index of
    # the first. A deterministic action is its own choice, with probability 1.
    choice="i4",
    probability="f8",
)


class StateRegistry(NamedTuple):
    """A fixed-capacity graph of interned states."""

    states: States  # the row after the last node is scratch
    hash_table: Ints  # an open-addressing hash table of nodes
    nodes: Records
    edges: Records
    usage: Records  # one record: how much of each array is in use
    control: Records  # one record, which several registries may share


def create_registry(column_count: int, node_capacity: int, edge_capacity: int) -> StateRegistry:
    """Return an empty registry for states of `column_count` columns. Its memory is not touched until it is used."""
    hash_table = np.empty(max(_INITIAL_SLOT_COUNT, 2 << node_capacity.bit_length()), np.int32)
    hash_table[:_INITIAL_SLOT_COUNT] = -1
    return StateRegistry(
        np.empty((node_capacity + 1, column_count), np.int64),
        hash_table,
        np.empty(node_capacity, _NODE),
        np.empty(edge_capacity, _EDGE),
        np.array([(0, 0, _INITIAL_SLOT_COUNT, 0)], _USAGE),
        np.array([(0, 0, 0, CLOCK_ADDRESS)], _SEARCH_CONTROL),
    )


@compile_inline
def is_past_deadline(registry: StateRegistry) -> bool:
    """Return whether `registry` has a deadline for searches that has passed."""
    control = registry.control[0]
    return control["deadline"] > 0 and read_clock(control["clock"]) > control["deadline"]


@compile_inline
def is_past_cutoff(registry: StateRegistry) -> bool:
    """Return whether `registry` has a deadline and its later `Space.cutoff`, for work other than search, has passed."""
    control = registry.control[0]
    return control["deadline"] > 0 and read_clock(control["clock"]) > control["deadline"] + control["grace"]


@compile_inline
def _find_slot(states: States, hash_table: Ints, slot_count: int, row: int) -> int:
    """Return the `hash_table` slot of the node equal to `states[row]`, or the free slot where it belongs."""
    slot = hash_state(states, row) & (slot_count - 1)
    while hash_table[slot] >= 0 and not is_same_state(states, hash_table[slot], states, row):
        slot = (slot + 1) & (slot_count - 1)
    return slot


@compile_routine
def _rebuild_hash_table(states: States, hash_table: Ints, usage: Records, slot_count: int) -> None:
    """Resize the used part of `hash_table` to `slot_count`, a power of two, and reinsert every node."""
    usage[0]["slots"] = slot_count
    for slot in range(slot_count):
        hash_table[slot] = -1
    for node in range(usage[0]["nodes"]):
        hash_table[_find_slot(states, hash_table, slot_count, node)] = node


@compile_inline
def intern_scratch_state(registry: StateRegistry) -> int:
    """Return the node index of the state in the first unused row of `registry.states`, adding it if it is new."""
    usage, hash_table = registry.usage[0], registry.hash_table
    node, slot_count = usage["nodes"], usage["slots"]
    slot = _find_slot(registry.states, hash_table, slot_count, node)
    if hash_table[slot] >= 0:
        return hash_table[slot]
    hash_table[slot] = node
    entry = registry.nodes[node]
    entry["first"] = entry["block"] = entry["visit"] = -1
    usage["nodes"] = node + 1
    if 2 * node >= slot_count:
        _rebuild_hash_table(registry.states, hash_table, registry.usage, min(4 * slot_count, len(hash_table)))
    return node


@compile_inline
def clear_registry(registry: StateRegistry) -> None:
    """Remove all nodes and edges from `registry`. Its rows keep their states until new nodes overwrite them."""
    usage = registry.usage[0]
    usage["nodes"] = usage["edges"] = usage["visits"] = 0
    _rebuild_hash_table(registry.states, registry.hash_table, registry.usage, _INITIAL_SLOT_COUNT)


@compile_inline
def begin_traversal(registry: StateRegistry) -> int:
    """Return a new value for the `visit` field, with which a traversal of `registry` marks the nodes it reaches."""
    registry.usage[0]["visits"] += 1
    return registry.usage[0]["visits"]


@compile_routine
def intern_state(compiled_task: CompiledTask, registry: StateRegistry, state: State) -> int:
    """Return the node index of `state`, adding it if it is new. Its derived facts need not be up to date.

    It may first clear `registry`, which invalidates all other nodes: if it is over half full, to leave capacity for a
    search from that node, or if it is large and has a deadline.
    """
    usage = registry.usage[0]
    should_clear = 2 * usage["nodes"] > len(registry.nodes) or 2 * usage["edges"] > len(registry.edges)
    should_clear |= registry.control[0]["deadline"] > 0 and usage["nodes"] > _MAX_NODES_WITH_DEADLINE
    if should_clear or usage["visits"] > _MAX_VISITS:
        clear_registry(registry)
    store_state(state, registry.states, usage["nodes"])
    update_derived_facts(compiled_task, registry.states, usage["nodes"])
    return intern_scratch_state(registry)


@compile_routine
def expand_node(compiled_task: CompiledTask, registry: StateRegistry, node: int) -> bool:
    """Add an edge from `node` for each applicable action, unless it has them. Return False if `registry` is full."""
    if registry.nodes[node]["first"] >= 0:
        return True
    states, usage, fact_count = registry.states, registry.usage[0], count_facts(compiled_task)
    edge_end, trigger = usage["edges"], fact_count
    fact, cursor = find_first_fact(states, node, fact_count)
    while trigger >= 0:
        for offset in range(compiled_task.triggers[trigger]["start"], compiled_task.triggers[trigger]["end"]):
            action = compiled_task.index_buffer[offset]
            if is_applicable(compiled_task, states, node, action):
                if usage["nodes"] == len(registry.nodes) or edge_end == len(registry.edges):
                    return False
                apply_action(compiled_task, states, node, action, usage["nodes"])
                edge = registry.edges[edge_end]
                edge["target"], edge["action"] = intern_scratch_state(registry), action
                edge["cost"] = compute_action_cost(compiled_task, states, node, action)
                edge_end += 1
        trigger = fact
        if fact >= 0:
            fact, cursor = find_next_fact(states, node, fact_count, fact, cursor)
    registry.nodes[node]["first"], registry.nodes[node]["last"] = usage["edges"], edge_end
    usage["edges"] = edge_end
    return True


@compile_inline
def _is_stochastic(compiled_task: CompiledTask, action: int) -> bool:
    """Return whether `action`, which may be `WAIT`, is an outcome of a stochastic action."""
    return action != WAIT and compiled_task.actions[action]["group"] >= 0


@compile_inline
def _group_by_successor(
    compiled_task: CompiledTask, registry: StateRegistry, transitions: Records, transition_count: int
) -> None:
    """Group `transitions[:transition_count]` by target state, and set their `representative` and `fraction` fields.

    A group's representative is the index of its first cheapest transition. Its cheapest transitions have equal
    fractions that sum to 1, and the rest keep 0. Each stochastic outcome is a group by itself.
    """
    visit = begin_traversal(registry)
    for index in range(transition_count):
        transition = transitions[index]
        node = registry.nodes[transition["target"]]
        is_cheapest = node["visit"] != visit or transition["cost"] < node["cost"]
        if is_cheapest and not _is_stochastic(compiled_task, transition["action"]):
            node["visit"], node["cost"], node["mark"] = visit, transition["cost"], index
    for index in range(transition_count):  # each representative counts the actions that tie with it
        transition = transitions[index]
        is_stochastic = _is_stochastic(compiled_task, transition["action"])
        transition["representative"] = index if is_stochastic else registry.nodes[transition["target"]]["mark"]
        representative = transitions[transition["representative"]]
        representative["fraction"] += transition["cost"] == representative["cost"]
    for index in range(transition_count):  # a representative comes before those actions
        transition = transitions[index]
        representative = transitions[transition["representative"]]
        if transition["representative"] == index:
            transition["fraction"] = 1.0 / transition["fraction"]
        elif transition["cost"] == representative["cost"]:
            transition["fraction"] = representative["fraction"]


@compile_routine
def list_transitions(compiled_task: CompiledTask, registry: StateRegistry, state: State, transitions: Records) -> int:
    """Write the transitions from `state` to `transitions`, and return their count, or 0 if `registry` is full.

    Transition 0 is waiting, and transition i is the node's edge i - 1.
    """
    node = intern_state(compiled_task, registry, state)
    if not expand_node(compiled_task, registry, node):
        return 0
    first_edge = registry.nodes[node]["first"]
    transition_count = 1 + registry.nodes[node]["last"] - first_edge
    for index in range(transition_count):
        transition = transitions[index]
        if index == 0:  # the negative cost makes waiting represent actions that change nothing
            transition["action"], transition["target"], transition["cost"] = WAIT, node, -1.0
        else:
            edge = registry.edges[first_edge + index - 1]
            transition["action"], transition["target"] = edge["action"], edge["target"]
            transition["cost"] = edge["cost"]
        transition["fraction"], transition["choice"], transition["probability"] = 0.0, index, 1.0
        if _is_stochastic(compiled_task, transition["action"]):
            outcome = compiled_task.actions[transition["action"]]
            transition["choice"] = index - (transition["action"] - outcome["group"])
            transition["probability"] = outcome["probability"]
    _group_by_successor(compiled_task, registry, transitions, transition_count)
    return transition_count
