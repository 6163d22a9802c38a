"""Exact inference by enumerating every execution.

Python cannot copy a continuation, so each execution calls the model again and replays a *path*: the row of the outcome
table selected at each choice so far. These loops dominate the cost of nested inference, so they avoid calls to helpers.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Any, override

import numpy as np
from autograd.tracer import getval

from sips_up.agent_models.arithmetic import Number, add_log_weights, sum_log_weights
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.tables import Marginal, Table
from sips_up.agent_models.errors import ImpossibleError
from sips_up.agent_models.keys import make_key
from sips_up.agent_models.program import LOG_ZERO, ExecutionAborted, Handler, Model, current_handler
from sips_up.errors import InputError, LimitError, check_count

MAX_EXECUTIONS = 1_000_000  # applies unless the caller gives `max_executions`
MAX_CHOICES = 1000  # per execution; applies unless the caller gives `max_executions`

type PathEntry = list[Any]  # [selected row, last row, distribution, its values, their log probabilities]

_NONDETERMINISM_MESSAGE = (
    "the model is nondeterministic when replayed with the same choices; "
    "it must draw only through sample and have no side effects"
)


class _DepthFirstEnumerator(Handler):
    """A handler that enumerates all paths in lexicographic order. `depth` is the index of the next choice in `path`."""

    path: list[PathEntry]
    depth: int

    @override
    def handle_sample(self, distribution: Distribution) -> Any:
        """Return the outcome recorded for this choice or, at a new choice, select one and append it to `path`.

        Add the outcome's log probability to `log_weight`.
        """
        path, depth = self.path, self.depth
        if depth < len(path):
            row, last_row, recorded_distribution, values, log_probs = path[depth]
            if distribution is not recorded_distribution:
                values, log_probs = distribution.outcomes()
                if len(values) == 1:
                    return values[0]
                if len(values) - 1 != last_row:
                    raise InputError(_NONDETERMINISM_MESSAGE)
        else:
            values, log_probs = distribution.outcomes()
            if len(values) == 1:
                return values[0]  # a deterministic choice needs no path entry
            row = self.select_row(log_probs)
            path.append([row, len(values) - 1, distribution, values, log_probs])
        self.depth = depth + 1
        self.log_weight += log_probs[row]
        return values[row]

    def select_row(self, log_probs: Sequence[Number]) -> int:
        """Return 0, the index in `log_probs` of the first outcome to try at a choice that is not yet in `path`.

        Raise `LimitError` if the execution has already made `MAX_CHOICES` choices.
        """
        if self.depth == MAX_CHOICES:
            raise _create_limit_error(f"makes over {MAX_CHOICES:,} choices in one execution")
        return 0

    def iterate_paths(self) -> Iterator[list[PathEntry]]:
        """Yield, for each execution, the outcomes to replay at its first choices, in depth-first order.

        Running the model appends its later choices to that list. Raise `LimitError` after `MAX_EXECUTIONS`.
        """
        path: list[PathEntry] = []
        self.path = path
        for _ in range(MAX_EXECUTIONS):
            yield path
            while path:
                entry = path[-1]
                if entry[0] < entry[1]:
                    entry[0] += 1
                    break
                path.pop()
            else:
                return
        raise _create_limit_error(f"has over {MAX_EXECUTIONS:,} executions")

    def compute_unexplored_mass(self) -> float:
        """Return the prior probability of the executions that were not enumerated: 0, as the search is complete."""
        return 0.0


class _BestFirstEnumerator(_DepthFirstEnumerator):
    """An enumerator that expands paths in order of prior probability, and stops after `max_executions` executions.

    An execution is suspended at each new choice, and its children are pushed on the frontier. With a long sequence of
    uniform choices, that search is breadth-first and completes no path. So once `remaining_suspensions` is 0, the most
    probable path is completed by sampling from the prior.
    """

    def __init__(self, max_executions: int) -> None:
        """Start with the empty path on the frontier, and a limit of `max_executions` executions of the model."""
        super().__init__()
        self.remaining_executions = max_executions
        self.remaining_suspensions = 1000 + 4 * max_executions
        self.surprisal = 0.0  # the path's negative log prior
        self.path_node: Any = None  # the path as a linked list of (parent, row, last row), so siblings share a prefix
        self.tie_breaker, self.rng = count(), np.random.default_rng(0)
        self.frontier: list[tuple[float, int, Any]] = [(self.surprisal, next(self.tie_breaker), self.path_node)]

    @override
    def select_row(self, log_probs: Sequence[Number]) -> int:
        """Push each outcome of a new choice on the frontier, and suspend the execution by raising `ExecutionAborted`.

        Once `remaining_suspensions` is 0, return an index sampled from `log_probs` instead, and push only the others.
        """
        children = [
            (self.surprisal - getval(log_prob), next(self.tie_breaker), (self.path_node, row, len(log_probs) - 1))
            for row, log_prob in enumerate(getval(log_probs))
        ]
        selected_row = -1 if self.remaining_suspensions else Table(children, log_probs).draw(self.rng)
        for row, child in enumerate(children):
            if row != selected_row:
                heappush(self.frontier, child)
        if self.remaining_suspensions:
            self.remaining_suspensions -= 1
            self.remaining_executions += 1
            raise ExecutionAborted
        self.surprisal, _, self.path_node = children[selected_row]
        return selected_row

    @override
    def iterate_paths(self) -> Iterator[list[PathEntry]]:
        """Pop and yield the frontier's most probable sequence of outcomes to replay, until no executions remain."""
        while self.remaining_executions and self.frontier:
            self.remaining_executions -= 1
            self.surprisal, _, self.path_node = heappop(self.frontier)
            self.path, node = [], self.path_node
            while node:
                node, row, last_row = node
                self.path.append([row, last_row, None, (), ()])
            self.path.reverse()
            yield self.path

    @override
    def compute_unexplored_mass(self) -> float:
        """Return the total prior probability of the partial executions left on the frontier."""
        return math.fsum(math.exp(-surprisal) for surprisal, _, _ in self.frontier)


def enumerate_executions(model: Model, max_executions: int | None = None) -> Marginal:
    """Return the distribution of `model`'s value: exact, or normalised over `max_executions` executions if not None.

    Those are the most probable under the prior, except that a search that reaches its suspension limit completes them
    by sampling. The result has `log_evidence` and `unexplored` set.
    """
    if max_executions is None:
        enumerator = _DepthFirstEnumerator()
    else:
        check_count("max_executions", max_executions)
        enumerator = _BestFirstEnumerator(max_executions)
    values: list[Any] = []
    log_totals: dict[Hashable, Number] = {}
    token = current_handler.set(enumerator)
    try:
        for path in enumerator.iterate_paths():
            enumerator.depth, enumerator.log_weight = 0, 0.0
            try:
                key = value = model()
            except ExecutionAborted:
                enumerator.log_weight = LOG_ZERO
            if enumerator.depth < len(path):
                raise InputError(_NONDETERMINISM_MESSAGE)
            if (log_weight := enumerator.log_weight) == LOG_ZERO:
                continue
            try:
                log_total = log_totals.get(key)
            except TypeError:
                log_total = log_totals.get(key := make_key(value))
            if log_total is None:
                values.append(value)
                log_totals[key] = log_weight
            else:
                log_totals[key] = add_log_weights(log_total, log_weight)
    finally:
        current_handler.reset(token)
    unexplored_mass = enumerator.compute_unexplored_mass()
    if not values:
        raise ImpossibleError(
            f"the conditions held in none of the first {max_executions:,} executions"
            if unexplored_mass
            else "the conditions can never hold: every execution has probability zero"
        )
    log_evidence = sum_log_weights(log_totals.values())
    marginal = Marginal(values, [log_total - log_evidence for log_total in log_totals.values()])
    marginal.log_evidence, marginal.unexplored = log_evidence, unexplored_mass
    return marginal


def _create_limit_error(reason: str) -> LimitError:
    """Return the error for an enumeration limit, where `reason` completes the sentence "the model ..."."""
    return LimitError(f"the model {reason}; pass max_executions, or use method 'rejection' or 'mh'")
