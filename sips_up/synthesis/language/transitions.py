"""Transition probabilities as a function of a program's predicate probabilities, and its gradient.

Steps are the last axis of every array, so that the inner loops vectorise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_kernel, compile_routine
from sips_up.probability.weights import Floats


class Circuit(NamedTuple):
    """A program's structure as flat arrays. Predicates, clauses and rules are numbered in program order."""

    predicate_offsets: NDArray[np.int64]  # each clause's first predicate, then the predicate count
    clause_offsets: NDArray[np.int64]  # each rule's first clause, then the clause count
    sources: NDArray[np.bool_]  # [rule, label]: whether the rule applies under the label
    targets: NDArray[np.int64]  # each rule's next label

    def compute_transitions(self, predicate_probs: Floats, outlier_prob: float) -> Floats:
        """Return label transition probabilities `[from, to, step]` under the program's rules.

        `predicate_probs[predicate, step]` is the probability that a predicate is true. With probability `outlier_prob`,
        the next label is drawn uniformly.
        """
        label_count = self.sources.shape[1]
        transitions = np.full((label_count, label_count, predicate_probs.shape[1]), outlier_prob / label_count)
        _add_transitions(*self, predicate_probs, 1.0 - outlier_prob, transitions)
        return transitions

    def compute_gradient(self, predicate_probs: Floats, outlier_prob: float, weights: Floats) -> Floats:
        """Return `[predicate, step]`: the gradient of `sum(weights * transitions)` in `predicate_probs`.

        `weights` is `[from, to, step]`, and `transitions` is `compute_transitions(predicate_probs, outlier_prob)`. The
        sum is linear in each entry of `predicate_probs`.
        """
        gradient = np.empty_like(predicate_probs)
        _backpropagate_transitions(*self, predicate_probs, 1.0 - outlier_prob, weights, gradient)
        return gradient


def compute_logistic(logits: Floats) -> Floats:
    """Return the logistic function of `logits`, clipped to [-40, 40] to avoid slow subnormal numbers.

    This is faster than SciPy's `expit`.
    """
    return 1.0 / (1.0 + np.exp(-np.clip(logits, -40.0, 40.0)))


@compile_routine
def _multiply_rows(factors: Floats, start: int, stop: int, skipped_row: int, product: Floats) -> None:
    """Multiply `product` in place by each row of `factors[start:stop]` except `skipped_row` (-1 for none)."""
    for row in range(start, stop):
        if row != skipped_row:
            for step in range(len(product)):
                product[step] *= factors[row, step]


@compile_kernel
def _compute_failure_probs(
    predicate_offsets: NDArray, clause_offsets: NDArray, predicate_probs: Floats
) -> tuple[Floats, Floats]:
    """Return the probability that each clause is false, `[clause, step]`, and that each guard is, `[rule, step]`.

    A rule's guard is a disjunction of clauses, from `clause_offsets[rule]`, and a clause is a conjunction of
    predicates, from `predicate_offsets[clause]`. `predicate_probs[predicate, step]` is the probability that a predicate
    is true.
    """
    clause_failure_probs = np.ones((len(predicate_offsets) - 1, predicate_probs.shape[1]))
    rule_failure_probs = np.ones((len(clause_offsets) - 1, predicate_probs.shape[1]))
    for clause in range(len(clause_failure_probs)):
        _multiply_rows(
            predicate_probs, predicate_offsets[clause], predicate_offsets[clause + 1], -1, clause_failure_probs[clause]
        )
        for step in range(predicate_probs.shape[1]):
            clause_failure_probs[clause, step] = 1.0 - clause_failure_probs[clause, step]
    for rule in range(len(rule_failure_probs)):
        _multiply_rows(
            clause_failure_probs, clause_offsets[rule], clause_offsets[rule + 1], -1, rule_failure_probs[rule]
        )
    return clause_failure_probs, rule_failure_probs


@compile_kernel
def _add_transitions(
    predicate_offsets: NDArray,
    clause_offsets: NDArray,
    sources: NDArray,
    targets: NDArray,
    predicate_probs: Floats,
    total_mass: float,
    transitions: Floats,
) -> None:
    """Add `total_mass` times the rules' label transition probabilities to `transitions[from, to, step]`, in place.

    The first rule that fires gives the next label. The offsets locate each clause's predicates and each rule's clauses,
    `sources[rule, label]` is whether a rule applies under a label, and `targets[rule]` is its next label.
    `predicate_probs[predicate, step]` is the probability that a predicate is true.
    """
    rule_failure_probs = _compute_failure_probs(predicate_offsets, clause_offsets, predicate_probs)[1]
    step_count = predicate_probs.shape[1]
    remaining_mass = np.empty(step_count)
    for source in range(len(transitions)):
        remaining_mass[:] = total_mass
        for rule in range(len(targets)):
            if sources[rule, source]:
                row = transitions[source, targets[rule]]
                for step in range(step_count):
                    row[step] += remaining_mass[step] * (1.0 - rule_failure_probs[rule, step])
                    remaining_mass[step] *= rule_failure_probs[rule, step]
        for step in range(step_count):
            transitions[source, source, step] += remaining_mass[step]


@compile_kernel
def _backpropagate_transitions(
    predicate_offsets: NDArray,
    clause_offsets: NDArray,
    sources: NDArray,
    targets: NDArray,
    predicate_probs: Floats,
    total_mass: float,
    weights: Floats,
    gradient: Floats,
) -> None:
    """Write the derivative of `sum(weights * transitions)` in `predicate_probs` to `gradient[predicate, step]`.

    This is the reverse pass of `_add_transitions`, and the other arguments are the same as there.
    """
    clause_failure_probs, rule_failure_probs = _compute_failure_probs(
        predicate_offsets, clause_offsets, predicate_probs
    )
    rule_count, step_count = rule_failure_probs.shape
    rule_gradient = np.zeros((rule_count, step_count))
    advantage = np.empty((rule_count, step_count))
    accumulator = np.empty(step_count)
    for source in range(len(weights)):
        for step in range(step_count):
            accumulator[step] = weights[source, source, step]  # expected weight if the rules up to `rule` do not fire
        for rule in range(rule_count - 1, -1, -1):
            if sources[rule, source]:
                target_weights = weights[source, targets[rule]]
                for step in range(step_count):
                    advantage[rule, step] = target_weights[step] - accumulator[step]
                    accumulator[step] += (1.0 - rule_failure_probs[rule, step]) * advantage[rule, step]
        accumulator[:] = total_mass  # the probability that no earlier rule fires
        for rule in range(rule_count):
            if sources[rule, source]:
                for step in range(step_count):
                    rule_gradient[rule, step] += accumulator[step] * advantage[rule, step]
                    accumulator[step] *= rule_failure_probs[rule, step]
    for rule in range(rule_count):
        for clause in range(clause_offsets[rule], clause_offsets[rule + 1]):
            for predicate in range(predicate_offsets[clause], predicate_offsets[clause + 1]):
                row = gradient[predicate]
                for step in range(step_count):
                    row[step] = rule_gradient[rule, step]
                _multiply_rows(clause_failure_probs, clause_offsets[rule], clause_offsets[rule + 1], clause, row)
                _multiply_rows(
                    predicate_probs, predicate_offsets[clause], predicate_offsets[clause + 1], predicate, row
                )
