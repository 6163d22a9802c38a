import pickle
import signal
from typing import NamedTuple

import numba
import numpy as np
import pytest

from sips_up.compilation.intrinsics import check_signals
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import SPAN


class SampleStruct(NamedTuple):
    count: int
    spans: np.ndarray
    scales: tuple[float, float]
    table_pointer: StructPointer


def read_and_update_struct(pointer):
    count, spans, scales, table_pointer = pointer.value
    table = table_pointer.value
    table[1, 0] += 1
    return count + spans[1]["end"] * scales[1] + table[1, 2] * table.shape[1]


def test_a_kernel_shares_the_arrays_of_a_struct_pointer():
    table = np.arange(12.0).reshape(3, 4)[:, 1:]
    pointer = StructPointer(SampleStruct(-7, np.array([(1, 2), (3, 4)], SPAN), (0.5, 0.25), StructPointer(table)))
    compiled_function = numba.njit(read_and_update_struct)
    assert compiled_function(pointer) == read_and_update_struct(pointer) == -7 + 1 + 21
    assert table[1, 0] == 7
    assert compiled_function(pickle.loads(pickle.dumps(pointer))) == 15
    assert table[1, 0] == 7


def test_a_field_that_is_not_word_sized_is_rejected():
    with pytest.raises(TypeError, match="bool"):
        StructPointer((np.zeros(1), True))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_signal_interrupts_a_kernel_that_checks_signals():
    @numba.njit(nogil=True)
    def run_busy_loop(iteration_count):
        for _ in range(iteration_count):
            check_signals()

    run_busy_loop(1)
    previous_handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt) as error_info:
            run_busy_loop(10**10)
    finally:
        signal.signal(signal.SIGVTALRM, previous_handler)
    assert error_info.traceback[-1].name.startswith("test_")
