"""The h² lower bound: a goal costs at least as much as its most expensive pair of literals."""

from itertools import compress

import numpy as np

from sips_up.baselines.prp.decomposition import Subproblem
from sips_up.baselines.prp.dominance import prune_dominated_operators
from sips_up.baselines.prp.strips import Literals
from sips_up.compilation.decorators import compile_kernel
from sips_up.planning.arrays import IndexBuffer, Ints, Records, create_record_dtype
from sips_up.probability.weights import Floats

_MAX_LITERALS = 2000  # above this, computing the bound takes about as long as a planner call
_OPERATOR_DTYPE = create_record_dtype(preconditions="i4", deletes="i4", adds="i4", end="i4", cost="f8")


class H2Heuristic:
    """Computes h² for `subproblem`, and uses its mutexes to prune operators. It is 0 above `_MAX_LITERALS` literals."""

    def __init__(self, subproblem: Subproblem) -> None:
        """Pack the operators of `subproblem` into arrays, unless it has more than `_MAX_LITERALS` literals."""
        self._subproblem = subproblem
        self._is_enabled = subproblem.literal_count <= _MAX_LITERALS
        index_buffer, rows = IndexBuffer(), []
        for operator in subproblem.operators if self._is_enabled else ():
            preconditions_start, deletes_start = index_buffer.append_span(operator.preconditions)
            index_buffer.extend(operator.deletes)
            rows.append((preconditions_start, deletes_start, *index_buffer.append_span(operator.adds), operator.cost))
        self._index_buffer = np.array(index_buffer, np.int32)
        self._operators = np.array(rows, _OPERATOR_DTYPE)

    def __call__(self, state: Literals, upper_bound: float) -> tuple[float, list[int]]:
        """Return the h² lower bound on the cost from `state`, and the indices of the operators that a plan may need.

        Dominated operators are pruned only if the bound is below `upper_bound`, the cost of a known plan, since
        otherwise no search follows. Above `_MAX_LITERALS` literals, the result is 0 and all the operators.
        """
        operator_indices = list(range(len(self._subproblem.operators)))
        if not self._is_enabled:
            return 0.0, operator_indices
        bound, operator_indices, mutexes = self._compute_bound(state, operator_indices)
        if bound < upper_bound:
            pruned_indices = prune_dominated_operators(
                self._subproblem, operator_indices, lambda literal, literals: any(mutexes[literal, list(literals)])
            )
            if len(pruned_indices) < len(operator_indices):
                bound, operator_indices, _ = self._compute_bound(state, pruned_indices)
        return bound, operator_indices

    def _compute_bound(self, state: Literals, operator_indices: list[int]) -> tuple[float, list[int], np.ndarray]:
        """Return (h² from `state`, the reachable `operator_indices`, the [literal, literal] mutex matrix)."""
        true_literals, goal = list(state), list(self._subproblem.goal)
        pair_costs = np.full((self._subproblem.literal_count, self._subproblem.literal_count), np.inf)
        pair_costs[np.ix_(true_literals, true_literals)] = 0.0
        is_reachable = np.zeros(len(operator_indices), np.bool_)
        _update_pair_costs(self._index_buffer, self._operators[operator_indices], pair_costs, is_reachable)
        bound = float(pair_costs[np.ix_(goal, goal)].max())
        return bound, list(compress(operator_indices, is_reachable)), pair_costs == np.inf


@compile_kernel
def _update_pair_costs(index_buffer: Ints, operators: Records, pair_costs: Floats, is_reachable: np.ndarray) -> None:
    """Lower `pair_costs[literal, literal]` in place to the h² fixed point, and set `is_reachable[operator]`.

    The fields of each of `operators` are the offsets in `index_buffer` that delimit its lists of literals.
    """
    literal_count = len(pair_costs)
    # By literal: the cost of achieving it together with the operator's preconditions, so that it holds afterwards.
    joint_costs = np.empty(literal_count)
    has_changed, is_forward = True, True
    while has_changed:
        has_changed, is_forward = False, not is_forward
        for position in range(len(operators)):
            index = position if is_forward else len(operators) - 1 - position
            operator = operators[index]
            preconditions = index_buffer[operator["preconditions"] : operator["deletes"]]
            precondition_cost = 0.0
            for first in preconditions:
                for second in preconditions:
                    precondition_cost = max(precondition_cost, pair_costs[first, second])
            if precondition_cost == np.inf:
                continue
            is_reachable[index] = True
            for literal in range(literal_count):
                joint_costs[literal] = max(precondition_cost, pair_costs[literal, literal])
            for precondition in preconditions:
                for literal in range(literal_count):
                    joint_costs[literal] = max(joint_costs[literal], pair_costs[precondition, literal])
            for offset in range(operator["deletes"], operator["end"]):
                joint_costs[index_buffer[offset]] = np.inf if offset < operator["adds"] else precondition_cost
            for added_literal in index_buffer[operator["adds"] : operator["end"]]:
                for literal in range(literal_count):
                    cost = joint_costs[literal] + operator["cost"]
                    if cost < pair_costs[added_literal, literal]:
                        pair_costs[added_literal, literal] = pair_costs[literal, added_literal] = cost
                        has_changed = True
