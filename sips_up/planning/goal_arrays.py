"""Reuse of a task's compiled arrays for other goals, without recompiling the task.

The base arrays are those of the same task with single-literal goals, of which the new goals are conjunctions.
"""

from collections.abc import Sequence

import numpy as np

from sips_up.planning.arrays import SPAN, IndexBuffer
from sips_up.planning.heuristics.relaxation import Relaxation
from sips_up.planning.tasks.task import Condition
from sips_up.planning.world.compiled_task import CompiledTask
from sips_up.planning.world.state import encode_literals


def replace_goals[Arrays: (CompiledTask, Relaxation)](
    arrays: Arrays, goal_by_literal: dict[int, int], goals: Sequence[Condition]
) -> Arrays:
    """Return a copy of the compiled task or relaxation `arrays` that has `goals` as its goals.

    Each goal of `arrays` must be one literal, and `goal_by_literal` maps every literal in `goals` to the index of that
    goal. The result shares its scratch space with `arrays`.
    """
    index_buffer = IndexBuffer()
    spans = np.array(
        [index_buffer.append_span(goal_by_literal[literal] for literal in encode_literals(goal)) for goal in goals],
        SPAN,
    )
    spans["start"] += len(arrays.index_buffer)
    spans["end"] += len(arrays.index_buffer)
    items = arrays.index_buffer[arrays.goals["start"][np.array(index_buffer, np.intp)]]
    return arrays._replace(index_buffer=np.append(arrays.index_buffer, items), goals=spans)
