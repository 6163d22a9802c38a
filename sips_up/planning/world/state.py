"""The packed state. No other module knows its layout or does arithmetic on its bits.

A state is one row of int64, so that it is cheap to copy, hash and compare:

    | basic facts, then derived facts: one bit each | numbers: one float64 each, last first |

Fact f is bit `f % 64` of column `f // 64`. The numbers are the numeric fluents and then the
products; number i is stored, bit for bit, in column `-1 - i`. A classical task has none. Products
and derived facts are a function of the rest of the row, and `update_derived_facts` fills them in.
Monitors are the exception: their new values depend on the values that the row already has.

Three other things share the layout:
- A *literal* is `2 * fact`, or `2 * fact + 1` for its negation.
- A *mask* is a row in which the bits of some facts are set.
- A *partial state* is two rows: the mask of the facts that it fixes, and the mask of the true ones.

Compiled functions name a state as `states, row`, because making a view of one row costs more than
most of them do.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_inline, compile_kernel, get_python_function
from sips_up.compilation.intrinsics import find_lowest_bit
from sips_up.planning.arrays import Ints
from sips_up.planning.tasks.task import Condition, Task
from sips_up.probability.weights import Floats

State = NDArray[np.int64]  # [column]
type States = NDArray[np.int64]  # [row, column]
type Mask = NDArray[np.int64]  # [column]
type PartialState = NDArray[np.int64]  # [2, column]

_HASH_MULTIPLIER = -0x61C8864680B583EB  # 2**64 divided by the golden ratio, as an int64
# Numbers are rounded to 12 decimals, or to 9 if large, so that sums in any order give one state. Beyond the second
# limit a float64 has too little precision to round.
_FINE_LIMIT, _COARSE_LIMIT = 1e2, 1e6


def get_fact_count(task: Task) -> int:
    """Return the number of basic and derived facts of `task`."""
    return len(task.facts) + task.derived_count


def compute_state_width(task: Task) -> int:
    """Return the number of int64 columns in a state of `task`."""
    return get_fact_count(task) // 64 + 1 + len(task.fluents) + len(task.products)


def encode_literals(condition: Condition) -> list[int]:
    """Return the literals of `condition`: `2 * fact` if positive, and `2 * fact + 1` if negative."""
    return [2 * fact for fact in condition.positive] + [2 * fact + 1 for fact in condition.negative]


def build_fact_mask(task: Task, facts: Iterable[int]) -> Mask:
    """Return a state row for `task` in which only the bits of `facts` are set."""
    bits = np.zeros(64 * compute_state_width(task), dtype=np.uint8)
    bits[list(facts)] = 1
    return np.packbits(bits, bitorder="little").view("<i8")


def pack_state(task: Task, facts: Iterable[int], values: Iterable[float] | None = None) -> State:
    """Return the packed state with the true `facts` and the fluent `values`, by default the initial ones.

    `facts` are basic facts or temporal-goal monitors. `Space.derive_facts` fills in the other derived facts.
    """
    values = task.initial_values if values is None else values
    return replace_numbers(build_fact_mask(task, facts), list(enumerate(values)))


def repack_state(task: Task, state: State) -> State:
    """Return `state`, from a task that differs from `task` only in derived facts, in the layout of `task`.

    For tasks whose monitors differ, use `monitors.translate_state`.
    """
    return pack_state(task, list_stored_facts(task, state), get_fluent_values(task, state))


def list_stored_facts(task: Task, state: State) -> list[int]:
    """Return the true basic facts and temporal-goal monitors of `state`, which `pack_state` needs to rebuild it."""
    return [*unpack_truth_values(task, state).nonzero()[0].tolist(), *list_true_monitors(task, state)]


def list_true_monitors(task: Task, state: State) -> list[int]:
    """Return the true monitors of `state`: the derived facts that record its history for temporal goals."""
    if not task.monitors:
        return []
    facts = np.array([monitor.fact for monitor in task.monitors], np.intp)
    return facts[get_fact_values(state, facts)].tolist()


def get_fact_values(states: State | States, facts: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return whether each of `facts` holds in `states`: [fact] for one state, or [row, fact]."""
    return states[..., facts >> 6] >> (facts & 63) & 1 != 0


def replace_numbers(state: State, values: Sequence[tuple[int, float]]) -> State:
    """Return a copy of `state` with the (fluent, value) pairs in `values` set. Derived facts are not updated."""
    states = np.array([state])
    for fluent, value in values:
        get_python_function(set_number)(states, 0, fluent, value)
    return states[0]


def get_fluent_values(task: Task, states: State | States) -> Floats:
    """Return the numeric fluents' values in `states`, NaN if undefined: [fluent] for one state, or [row, fluent]."""
    return states[..., : -1 - len(task.fluents) : -1].view(np.float64).copy()


def compute_measurement_log_likelihoods(
    task: Task, states: States, measurements: Sequence[tuple[int, float]], sd: float | Floats
) -> Floats:
    """Return by row of `states` the log density of the (fluent, value) `measurements` under Gaussian noise.

    The noise is independent, and its `sd` is positive: a scalar, or one for each fluent. An undefined fluent gives
    -inf.
    """
    fluents = [fluent for fluent, _ in measurements]
    scales = np.broadcast_to(sd, len(task.fluents))[fluents]
    errors = (get_fluent_values(task, states)[:, fluents] - [value for _, value in measurements]) / scales
    totals = -(errors**2 / 2 + np.log(scales * np.sqrt(2 * np.pi))).sum(axis=1)
    return np.where(np.isnan(totals), -np.inf, totals)


def unpack_truth_values(task: Task, states: State | States) -> NDArray[np.uint8]:
    """Return 0 or 1 for each basic fact in `states`: [fact] for one state, or [row, fact]."""
    return np.unpackbits(states.view(np.uint8), axis=-1, count=len(task.facts), bitorder="little")


def unpack(task: Task, state: State) -> frozenset[int]:
    """Return the indices of the basic facts that hold in `state`."""
    return frozenset(np.flatnonzero(unpack_truth_values(task, state)).tolist())


def encode_state_keys(states: States) -> list[bytes]:
    """Return the bytes of each row of `states`, as a hashable key."""
    return np.ascontiguousarray(states).view(f"V{8 * states.shape[1]}").ravel().tolist()


def decode_state_key(key: bytes) -> State:
    """Return the state for a `key` from `encode_state_keys`."""
    return np.frombuffer(key, np.int64).copy()


def build_partial_state(task: Task, true_facts: Iterable[int], false_facts: Iterable[int]) -> PartialState:
    """Return the partial state that fixes `true_facts` and `false_facts`. For a condition, pass `*condition`."""
    values = build_fact_mask(task, true_facts)
    return np.array([values | build_fact_mask(task, false_facts), values])


def restrict_to_mask(partial: PartialState, mask: Mask) -> PartialState:
    """Return `partial` with only the facts in `mask` fixed."""
    return partial & mask


def overwrite_facts(state: State, partial: PartialState) -> State:
    """Return a copy of `state` with the facts that `partial` fixes overwritten. Derived facts are not updated."""
    return state & ~partial[0] | partial[1]


def match_partial_states(states: States, partials: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return [row, i]: whether `states[row]` agrees with the partial state `partials[i]`."""
    is_match = np.ones((len(states), len(partials)), np.bool_)
    for column in np.flatnonzero(partials[:, 0].any(axis=0)):
        is_match &= states[:, column, None] & partials[:, 0, column] == partials[:, 1, column]
    return is_match


def count_mismatches(states: States, partials: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return [row, i]: the number of facts on which `states[row]` differs from the partial state `partials[i]`."""
    differing_bits = (states[:, None] ^ partials[:, 1]) & partials[:, 0]
    return np.bitwise_count(differing_bits.view(np.uint64)).sum(axis=2, dtype=np.int64)


def compute_mismatch_weights(states: States, partial: PartialState, weights: Floats) -> Floats:
    """Return by row of `states` the sum of `weights[fact]` over the facts on which it differs from `partial`."""
    totals = np.empty(len(states))
    _fill_mismatch_weights(np.ascontiguousarray(states), partial, weights, totals)
    return totals


@compile_kernel
def _fill_mismatch_weights(states: States, partial: PartialState, weights: Floats, totals: Floats) -> None:
    """Write `sum_mismatch_weights` for each row of `states` to `totals`."""
    for row in range(len(states)):
        totals[row] = sum_mismatch_weights(states, row, partial, weights)


@compile_inline
def sum_mismatch_weights(states: States, row: int, partial: PartialState, weights: Floats) -> float:
    """Return the sum of `weights[fact]` over the facts on which `states[row]` differs from `partial`."""
    total = 0.0
    for column in range(states.shape[1]):
        differing_bits = (states[row, column] ^ partial[1, column]) & partial[0, column]
        while differing_bits:
            total += weights[64 * column + find_lowest_bit(differing_bits)]
            differing_bits &= differing_bits - 1
    return total


@compile_inline
def has_fact(states: States, row: int, fact: int) -> bool:
    """Return whether `fact` holds in `states[row]`."""
    return states[row, fact >> 6] >> (fact & 63) & 1 != 0


@compile_inline
def add_fact(states: States, row: int, fact: int) -> None:
    """Make `fact` true in `states[row]`."""
    states[row, fact >> 6] |= np.int64(1) << (fact & 63)


@compile_inline
def delete_fact(states: States, row: int, fact: int) -> None:
    """Make `fact` false in `states[row]`."""
    states[row, fact >> 6] &= ~(np.int64(1) << (fact & 63))


@compile_inline
def count_numbers(states: States, fact_count: int) -> int:
    """Return the number of numeric columns in `states`, given the task's `fact_count`."""
    return states.shape[1] - 1 - (fact_count >> 6)


@compile_inline
def get_number(states: States, row: int, index: int) -> float:
    """Return number `index` of `states[row]`: the numeric fluents come first, and then the non-linear terms."""
    return np.int64(states[row, states.shape[1] - 1 - index]).view(np.float64)


@compile_inline
def set_number(states: States, row: int, index: int, value: float) -> None:
    """Set fluent `index` of `states[row]` to `value`, rounded so that nearly equal values have the same bits."""
    if abs(value) < _COARSE_LIMIT:
        scale = 1e12 if abs(value) < _FINE_LIMIT else 1e9
        value = np.rint(value * scale) / scale + 0.0  # adding zero turns -0.0 into 0.0
    elif np.isnan(value):
        value = np.nan
    states[row, states.shape[1] - 1 - index] = np.float64(value).view(np.int64)


@compile_inline
def set_product(states: States, row: int, index: int, value: float) -> None:
    """Set the non-linear term at number `index` of `states[row]` to `value`, unrounded: its operands are rounded."""
    states[row, states.shape[1] - 1 - index] = np.float64(value).view(np.int64)


@compile_inline
def get_literal_fact(literal: int) -> int:
    """Return the fact that `literal` asserts or negates."""
    return literal >> 1


@compile_inline
def is_negative(literal: int) -> bool:
    """Return whether `literal` negates its fact."""
    return literal & 1 != 0


@compile_inline
def set_literal(states: States, row: int, literal: int) -> None:
    """Make `literal` hold in `states[row]`."""
    if is_negative(literal):
        delete_fact(states, row, get_literal_fact(literal))
    else:
        add_fact(states, row, get_literal_fact(literal))


@compile_inline
def are_literals_true(states: States, row: int, index_buffer: Ints, start: int, end: int) -> bool:
    """Return whether all the literals `index_buffer[start:end]` hold in `states[row]`."""
    while start < end:
        literal = index_buffer[start]
        if (states[row, literal >> 7] >> (literal >> 1 & 63) ^ literal) & 1 == 0:
            break
        start += 1
    return start == end


@compile_inline
def find_first_fact(states: States, row: int, fact_count: int) -> tuple[int, int]:
    """Return the lowest true fact of `states[row]`, or -1 if there is none, and a cursor for `find_next_fact`."""
    return find_next_fact(states, row, fact_count, 0, states[row, 0])


@compile_inline
def find_next_fact(states: States, row: int, fact_count: int, fact: int, cursor: int) -> tuple[int, int]:
    """Return the next true fact of `states[row]` after `fact`, or -1, and the new `cursor`.

    The cursor holds the unread bits of the fact's column.
    """
    column = fact >> 6
    while cursor == 0:
        if column == fact_count >> 6:
            return -1, 0
        column += 1
        cursor = states[row, column]
    return 64 * column + find_lowest_bit(cursor), cursor & (cursor - 1)


@compile_inline
def transpose_facts(states: States, rows: Ints, row_count: int, fact_count: int, row_masks: Ints) -> None:
    """Set bit i of `row_masks[fact]` to whether the fact holds in `states[rows[i]]`, for `fact_count` facts.

    The bits from `row_count` on repeat bit 0.
    """
    for fact in range(fact_count):
        row_masks[fact] = 0
    for column in range((fact_count >> 6) + 1):
        # The states of a batch are mostly alike, so only their differences from the first are read.
        first_bits = bits = states[rows[0], column]
        while bits:
            row_masks[64 * column + find_lowest_bit(bits)] = -1
            bits &= bits - 1
        for index in range(1, row_count):
            bits = first_bits ^ states[rows[index], column]
            while bits:
                row_masks[64 * column + find_lowest_bit(bits)] ^= 1 << index
                bits &= bits - 1


@compile_inline
def copy_state(source: States, row: int, target: States, target_row: int) -> None:
    """Copy `source[row]` to `target[target_row]`."""
    for column in range(source.shape[1]):
        target[target_row, column] = source[row, column]


@compile_inline
def clear_state(states: States, row: int) -> None:
    """Set every column of `states[row]` to 0."""
    for column in range(states.shape[1]):
        states[row, column] = 0


@compile_inline
def store_state(state: State, target: States, target_row: int) -> None:
    """Copy the one-dimensional `state` to `target[target_row]`."""
    for column in range(len(state)):
        target[target_row, column] = state[column]


@compile_inline
def merge_facts(states: States, row: int, target_row: int, mask: Mask) -> None:
    """Add to `states[target_row]` the facts of `mask` that hold in `states[row]`."""
    for column in range(len(mask)):
        states[target_row, column] |= states[row, column] & mask[column]


@compile_inline
def is_same_state(states: States, row: int, other_states: States, other_row: int) -> bool:
    """Return whether `states[row]` equals `other_states[other_row]`."""
    difference = 0
    for column in range(states.shape[1]):
        difference |= states[row, column] ^ other_states[other_row, column]
    return difference == 0


@compile_inline
def hash_state(states: States, row: int) -> int:
    """Return a hash of `states[row]` whose low 32 bits are well mixed."""
    hash_value = 0
    for column in range(states.shape[1]):
        hash_value = (hash_value ^ states[row, column]) * _HASH_MULTIPLIER
        hash_value ^= hash_value >> 32 & 0xFFFFFFFF
    return hash_value * _HASH_MULTIPLIER >> 32


@compile_inline
def hash_number(states: States, row: int, index: int) -> int:
    """Return a hash of `index` together with the value of that number in `states[row]`."""
    bits = states[row, states.shape[1] - 1 - index]
    return ((bits ^ bits >> 32) + index) * _HASH_MULTIPLIER >> 32
