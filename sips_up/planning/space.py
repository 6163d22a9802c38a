"""A task prepared for search: its compiled arrays, and a bounded cache of states and heuristic values."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from sips_up.compilation.decorators import compile_kernel, compile_routine
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.errors import LimitError
from sips_up.planning.arrays import Records
from sips_up.planning.goal_arrays import replace_goals
from sips_up.planning.heuristics.callbacks import HeuristicCaller
from sips_up.planning.heuristics.evaluator import BLOCK_SIZE, Heuristic, check_heuristic, create_estimate_cache
from sips_up.planning.heuristics.relaxation import Relaxation, build_relaxation
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.compiled_task import (
    CompiledTask,
    compile_task,
    compute_normalised_costs,
    update_derived_facts,
)
from sips_up.planning.world.state import State, States, compute_state_width, copy_state, encode_literals, pack_state
from sips_up.planning.world.state_registry import TRANSITION, StateRegistry, create_registry, list_transitions

TOO_MANY_SUCCESSORS = "one state's successors do not fit in memory; raise `megabytes`"
_EDGES_PER_NODE = 3
_NODE_BYTES = 24 + 16 + 12 * _EDGES_PER_NODE  # its record, its hash table slots and its edges
_MAX_EXTRA_BYTES = 128 << 20  # the most that is allocated, despite `megabytes`, to fit one state's successors


@compile_kernel
def _derive_facts_in_rows(compiled_task: CompiledTask, states: States) -> None:
    """Update the derived facts of every row of `states` in place."""
    for row in range(len(states)):
        update_derived_facts(compiled_task, states, row)


type _SpacePointer = StructPointer[tuple[CompiledTask, StateRegistry, Records]]


@compile_kernel
def list_successors(space_pointer: _SpacePointer, state: State, with_states: bool) -> tuple[Records, States]:
    """Return the `TRANSITION` records from `state`, waiting first, and their target states if `with_states`.

    Without it, the second array has no rows. Both arrays are empty if the registry is too small.
    """
    transition_count = _fill_transition_buffer(space_pointer, state)
    transitions = np.empty(transition_count, TRANSITION)
    successors = np.empty((transition_count * with_states, len(state)), np.int64)
    _copy_successors(space_pointer, transitions, successors)
    return transitions, successors


@compile_routine
def _fill_transition_buffer(space_pointer: _SpacePointer, state: State) -> int:
    """Write the transitions from `state` to the space's buffer, and return their count, or 0 if they do not fit."""
    compiled_task, registry, transition_buffer = space_pointer.value
    transition_count = list_transitions(compiled_task, registry, state, transition_buffer)
    return transition_count if 2 * transition_count < len(registry.nodes) else 0


@compile_routine
def _copy_successors(space_pointer: _SpacePointer, transitions: Records, successors: States) -> None:
    """Copy the space's buffered transitions to `transitions`, and their target states to `successors`."""
    _, registry, transition_buffer = space_pointer.value
    for index in range(len(transitions)):
        transitions[index] = transition_buffer[index]
    for index in range(len(successors)):
        copy_state(registry.states, transition_buffer[index]["target"], successors, index)


class Space:
    """The state space of a task, for use by one thread.

    `heuristics` lists those that searches may use: built-in names, or Python functions. `megabytes` bounds the cache.
    `base` is a space with single-literal goals whose arrays are reused; see `goal_arrays.py`.
    """

    def __init__(
        self,
        task: Task,
        heuristics: Sequence[Heuristic] = ("add",),
        respect_costs: bool = True,
        megabytes: float = 64,
        base: Space | None = None,
    ) -> None:
        """Compile `task`, and allocate about `megabytes` to cache states and the values of `heuristics`.

        Without `respect_costs`, every action costs 1. `base`, if given, is a space of the same task with single-literal
        goals, whose costs and compiled arrays are reused.
        """
        for heuristic in heuristics:
            check_heuristic(heuristic)
        self.task = task
        self.heuristics = tuple(heuristic for i, heuristic in enumerate(heuristics) if heuristic not in heuristics[:i])
        self.costs: list[float] = base.costs if base else compute_normalised_costs(task.actions, respect_costs)
        if base:
            self.compiled_task: CompiledTask = replace_goals(base.compiled_task, base.goal_by_literal, task.goals)
            self.relaxation = replace_goals(base.relaxation, base.goal_by_literal, task.goals)
        else:
            self.compiled_task = compile_task(task, respect_costs)
        column_count = compute_state_width(task)
        estimate_count = min(BLOCK_SIZE, len(heuristics) * len(task.goals))
        node_bytes = _NODE_BYTES + 8 * column_count + 4 * estimate_count
        # Half the registry must hold one state's successors: one for every action, if memory allows.
        min_node_count = min(2 * len(task.actions) + 8, _MAX_EXTRA_BYTES // node_bytes)
        node_count = max(int(megabytes * 2**20) // node_bytes, min_node_count)
        self.registry = create_registry(column_count, node_count, _EDGES_PER_NODE * node_count)
        self.estimates = create_estimate_cache(self.heuristics, len(task.goals), node_count)
        if any(callable(heuristic) for heuristic in self.heuristics):
            caller = HeuristicCaller(task, self.heuristics, self.registry.states, self.estimates)
            self.estimates = caller.attach_callback()
        self.timed_out = False  # set by any computation that stops early to meet the deadline
        self.initial = self.derive_facts(pack_state(task, task.initial))
        self.pointer = StructPointer((self.compiled_task, self.registry, np.empty(len(task.actions) + 1, TRANSITION)))

    @cached_property
    def relaxation(self) -> Relaxation:
        """The task's delete relaxation, built on first use."""
        return build_relaxation(self.task, self.costs)

    @cached_property
    def goal_by_literal(self) -> dict[int, int]:
        """The goal index of each literal, in a space whose goals are single literals."""
        return {literal: index for index, goal in enumerate(self.task.goals) for literal in encode_literals(goal)}

    @property
    def expansions(self) -> int:
        """The number of nodes expanded by all searches so far."""
        return self.registry.control.item(0)[0]

    @expansions.setter
    def expansions(self, count: int) -> None:
        self.registry.control["expansions"] = count

    @property
    def deadline(self) -> int:
        """The `time.perf_counter_ns()` at which searches stop; 0 for no deadline."""
        return self.registry.control.item(0)[1]

    @deadline.setter
    def deadline(self, nanoseconds: int) -> None:
        self.registry.control["deadline"] = nanoseconds

    @property
    def cutoff(self) -> int:
        """A later deadline, at which plan repair and likelihood updates stop too, in `perf_counter_ns`; 0 for none."""
        _, deadline, grace, _ = self.registry.control.item(0)
        return int(deadline and deadline + grace)

    @cutoff.setter
    def cutoff(self, nanoseconds: int) -> None:
        """Store the cutoff `nanoseconds` relative to `deadline`, which must therefore be set first."""
        self.registry.control["grace"] = nanoseconds - self.deadline

    def get_estimator(self, heuristic: Heuristic, goal: int = 0) -> int:
        """Return the index by which kernels identify `heuristic` for `task.goals[goal]`. Goals are consecutive."""
        return self.heuristics.index(heuristic) * len(self.task.goals) + goal

    def derive_facts(self, states: State | States) -> State | States:
        """Return a copy of `states`, which is one state or several rows, with the derived facts updated."""
        states = np.array(states, order="C")
        if self.task.derived_count or self.task.products:
            _derive_facts_in_rows(self.compiled_task, np.atleast_2d(states))
        return states

    def get_transitions(self, state: State) -> Records:
        """Return the `TRANSITION` records from `state`: waiting, and then each applicable action.

        Their target nodes are valid until the space is next used. Raise `LimitError` if they do not fit in the cache.
        """
        return self.get_successors(state, with_states=False)[0]

    def get_successors(self, state: State, with_states: bool = True) -> tuple[Records, States]:
        """Return the `TRANSITION` records from `state`, waiting first, and their target states if `with_states`.

        Without it, the second array has no rows. Raise `LimitError` if the successors do not fit in the cache.
        """
        result = list_successors(self.pointer, state, with_states)
        if not len(result[0]):
            raise LimitError(TOO_MANY_SUCCESSORS)
        return result

    def find_successor(self, state: State, actions: Iterable[int]) -> State | None:
        """Return the result of the first action index in `actions` that applies in `state`, or None if none does."""
        transitions = self.get_transitions(state)
        targets = dict(zip(transitions["action"].tolist(), transitions["target"].tolist(), strict=True))
        for action in actions:
            if action in targets:
                return self.registry.states[targets[action]].copy()
        return None
