"""Screening: selecting, from thousands of expressions, the few to fit in a template's hole.

With the rest of the program fixed, a step's likelihood is linear in the probability p of one predicate: `intercept + p
* coefficient`. A first pass approximates the predicate by a step function, so that one prefix sum over the sorted steps
scores every threshold of an expression. The best expressions are then scored with a grid of logistic predicates.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.compilation.decorators import compile_kernel
from sips_up.probability.weights import Floats, Indices
from sips_up.synthesis.language.expressions import Expression
from sips_up.synthesis.language.programs import Coin
from sips_up.synthesis.learning.fitting import FeatureCache

# The probability on each side of the threshold, for three step functions: a test that is necessary
# for a switch, one that is necessary and sufficient, and one that is sufficient.
_STEP_FUNCTION_PROBS = np.array([(0.001, 0.3), (0.01, 0.99), (0.7, 0.999)])
# The grid of logistic predicates: the slope times the expression's spread, and a shift in logits.
_GRID_SHARPNESS = np.repeat(3.0 ** np.arange(8), 3)
_GRID_SHIFTS = np.tile([-1.5, 0.0, 1.5], 8)
_CANDIDATE_COUNT = 3  # expressions refined for each step function


class LinearResponse(NamedTuple):
    """Each step's likelihood relative to the current program's, as `intercept + p * coefficient`.

    p is the probability that the predicate in a template's hole is true.
    """

    intercept: Floats
    coefficient: Floats


class ExpressionIndex:
    """The non-constant `expressions`, each with the order that sorts the `sampled_steps` by its value."""

    def __init__(self, expressions: Sequence[Expression], features: FeatureCache, sampled_steps: Indices) -> None:
        """Sort `sampled_steps`, indices of training time steps, by the value of each of `expressions`.

        An expression is dropped if it is constant on those steps, or reaches a magnitude of 1e100.
        """
        columns = {name: column[sampled_steps] for name, column in features.columns.items()}
        self._features, self._sampled_steps = features, sampled_steps
        self.expressions: list[Expression] = []
        sort_orders = np.empty((len(expressions), len(sampled_steps)), dtype=np.uint16)
        gap_masks = np.empty((len(expressions), len(sampled_steps) - 1), dtype=np.bool_)
        for expression in expressions:
            values = expression.compute_value(columns)
            order = np.argsort(values)
            sorted_values = values[order]
            # A threshold can lie only in a gap between values that is wider than rounding error.
            # An expression with no such gap is constant, and is dropped.
            max_magnitude = max(abs(sorted_values[0]), abs(sorted_values[-1]))
            if (
                max_magnitude < 1e100
                and (gap_mask := sorted_values[1:] - sorted_values[:-1] > 1e-12 * max_magnitude).any()
            ):
                sort_orders[len(self.expressions)], gap_masks[len(self.expressions)] = (order, gap_mask)
                self.expressions.append(expression)
        self._sort_orders, self._gap_masks = (sort_orders[: len(self.expressions)], gap_masks[: len(self.expressions)])
        self._sizes = np.array([expression.size for expression in self.expressions])

    def find_best_predicates(
        self, responses: Sequence[LinearResponse], size_penalty: float
    ) -> list[list[tuple[float, Coin]]]:
        """Return, for each of `responses`, a few (estimated log-likelihood gain, logistic predicate) candidates.

        A response gives each time step's likelihood as a linear function of the probability that the predicate is true.
        The indexed expressions are ranked with a penalty of `size_penalty` nats per node, which the gains exclude.
        """
        if not self.expressions or not responses:
            return [[] for _ in responses]
        intercept, coefficient = np.array(responses)[:, :, self._sampled_steps].transpose(1, 0, 2)[:, :, None]
        low_prob, high_prob = _STEP_FUNCTION_PROBS.T[:, :, None]
        gains = np.log((intercept + high_prob * coefficient) / (intercept + low_prob * coefficient)).astype(np.float32)
        flat_gains = np.ascontiguousarray(gains.reshape(-1, len(self._sampled_steps)).T)
        best_gains = np.empty((len(self.expressions), flat_gains.shape[1]), dtype=np.float32)
        _compute_best_split_gains(self._sort_orders, self._gap_masks, flat_gains, flat_gains.sum(axis=0), best_gains)
        sampled_fraction = len(self._sampled_steps) / self._features.step_count
        costs = sampled_fraction * size_penalty * self._sizes[:, None] - best_gains
        candidate_lists = np.argsort(costs.T, axis=1, kind="stable")[:, :_CANDIDATE_COUNT]
        return [
            self._refine_candidates(response, gain, candidates)
            for response, gain, candidates in zip(
                responses, gains, candidate_lists.reshape(len(responses), len(_STEP_FUNCTION_PROBS), -1), strict=True
            )
        ]

    def _refine_candidates(
        self, response: LinearResponse, gains: Floats, candidate_lists: Indices
    ) -> list[tuple[float, Coin]]:
        """Fit a logistic predicate to each candidate expression, and return (estimated log-likelihood gain, predicate).

        `response` gives each time step's likelihood as a linear function of the predicate's probability. For each step
        function in `_STEP_FUNCTION_PROBS`, `candidate_lists` has a row of indices into `expressions`, and `gains` has
        each sampled step's log-likelihood gain from lying on the side of the threshold where the predicate is more
        probable.
        """
        is_affected = np.abs(response.coefficient) > 1e-3 * response.intercept
        log_offset = np.log(response.intercept + 0.5 * response.coefficient)[~is_affected].sum()
        intercept, coefficient = response.intercept[is_affected], response.coefficient[is_affected]
        best_by_index: dict[int, tuple[float, Coin]] = {}
        for gain, candidates in zip(gains, candidate_lists, strict=True):
            for index in candidates.tolist():
                expression = self.expressions[index]
                values, spread = self._features.get_values_and_spread(expression)
                order = self._sort_orders[index]
                position, sign = _find_best_split(order, self._gap_masks[index], gain)
                split = values[self._sampled_steps[order[position : position + 2]]].mean()
                estimate, threshold, slope = _run_grid_search(
                    values[is_affected], intercept, coefficient, split, sign / spread
                )
                if index not in best_by_index or estimate + log_offset > best_by_index[index][0]:
                    best_by_index[index] = estimate + log_offset, Coin(expression, threshold, slope)
        return list(best_by_index.values())


@compile_kernel
def _compute_best_split_gains(
    sort_orders: NDArray, gap_masks: NDArray, gains: NDArray, totals: NDArray, best_gains: NDArray
) -> None:
    """Write to `best_gains[expression, column]` the greatest sum of `gains[step, column]` on one side of a threshold.

    The threshold is on the expression's value, and each column is a separate set of log-likelihood gains.
    `sort_orders[expression]` sorts the time steps by that value, `gap_masks[expression]` marks the sorted steps that a
    threshold may follow, and `totals` has the column sums of `gains`.
    """
    column_count = gains.shape[1]
    prefix_sum = np.empty(column_count, dtype=np.float32)
    max_sum, min_sum = np.empty_like(prefix_sum), np.empty_like(prefix_sum)
    for expression in range(len(sort_orders)):
        prefix_sum[:], max_sum[:], min_sum[:] = 0.0, -np.inf, np.inf
        order, gap_mask, position = sort_orders[expression], gap_masks[expression], 0
        while position < len(gap_mask):
            if (
                position + 3 < len(gap_mask)
                and gap_mask[position] & gap_mask[position + 1] & gap_mask[position + 2] & gap_mask[position + 3]
            ):
                # Unrolled over four thresholds, because loads and stores dominate this loop.
                a = order[position]
                b = order[position + 1]
                c = order[position + 2]
                d = order[position + 3]
                for column in range(column_count):
                    sum_a = prefix_sum[column] + gains[a, column]
                    sum_b = sum_a + gains[b, column]
                    sum_c = sum_b + gains[c, column]
                    prefix_sum[column] = sum_d = sum_c + gains[d, column]
                    max_sum[column] = max(max_sum[column], max(max(sum_a, sum_b), max(sum_c, sum_d)))
                    min_sum[column] = min(min_sum[column], min(min(sum_a, sum_b), min(sum_c, sum_d)))
                position += 4
                continue
            step = order[position]
            for column in range(column_count):
                prefix_sum[column] += gains[step, column]
            if gap_mask[position]:
                for column in range(column_count):
                    max_sum[column] = max(max_sum[column], prefix_sum[column])
                    min_sum[column] = min(min_sum[column], prefix_sum[column])
            position += 1
        for column in range(column_count):
            best_gains[expression, column] = max(max_sum[column], totals[column] - min_sum[column])


@compile_kernel
def _find_best_split(order: NDArray, gap_mask: NDArray, gains: NDArray) -> tuple[int, float]:
    """Return (index into `order`, side) of the threshold that maximises the sum of `gains[step]` on one side.

    `order` sorts the time steps by an expression's value. The threshold follows the returned index, and may follow only
    those marked in `gap_mask`. The side is +1 for above the threshold and -1 for below.
    """
    total_gain, prefix_sum = gains.sum(), 0.0
    best_gain, best_position, sign = -np.inf, 0, 1.0
    for position in range(len(gap_mask)):
        prefix_sum += gains[order[position]]
        if gap_mask[position] and max(prefix_sum, total_gain - prefix_sum) > best_gain:
            best_gain, best_position = max(prefix_sum, total_gain - prefix_sum), position
            sign = -1.0 if prefix_sum > total_gain - prefix_sum else 1.0
    return best_position, sign


@compile_kernel
def _run_grid_search(
    values: Floats, intercepts: Floats, coefficients: Floats, split: float, unit_slope: float
) -> tuple[float, float, float]:
    """Return the approximate log-likelihood, threshold and slope of the best logistic predicate on a grid.

    The grid's thresholds are near `split`, and its slopes are multiples of `unit_slope`. A time step's likelihood is
    `intercepts + p * coefficients`, where p is the predicate's probability given the expression's `values`.
    """
    # The grid is the inner loop, so that it vectorises.
    log_likelihoods, products = np.zeros(len(_GRID_SHIFTS)), np.ones(len(_GRID_SHIFTS))
    for step in range(len(values)):
        distance = unit_slope * (values[step] - split)
        intercept = intercepts[step]
        coefficient = coefficients[step]
        for point in range(len(_GRID_SHIFTS)):
            logit = _GRID_SHARPNESS[point] * distance - _GRID_SHIFTS[point]
            # (1 + x/16)^16 approximates exp(x): accurate enough for a grid, and much faster.
            odds = (1.0 + min(abs(logit), 60.0) / 16.0) ** 16
            products[point] *= intercept + coefficient * (odds if logit > 0.0 else 1.0) / (1.0 + odds)
        if step % 16 == 15:
            for point in range(len(_GRID_SHIFTS)):
                if not 1e-100 < products[point] < 1e100:
                    log_likelihoods[point] += np.log(products[point])
                    products[point] = 1.0
    log_likelihoods += np.log(products)
    best_point = np.argmax(log_likelihoods)
    slope = _GRID_SHARPNESS[best_point] * unit_slope
    return log_likelihoods[best_point], split + _GRID_SHIFTS[best_point] / slope, slope
