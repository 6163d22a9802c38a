"""Numeric conditions in the relaxation, by subgoaling (Scala, Haslum and Thiébaux, IJCAI 2016).

A comparison is a *bound*, `expression >= 0` or `> 0`; an equality is two. An effect that raises the expression by a
constant *gain* achieves the bound after ceil(deficit / gain) repetitions.

A state-dependent gain is evaluated in the state being estimated. Its effect then also requires `gain > 0`, an
*enabling* fact that is achieved by subgoaling in turn. Where the gain is unknown, as with products, an effect that
changes the expression achieves the bound in one step. So the relaxation never reports a false dead end.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sips_up.compilation.decorators import compile_inline, compile_routine, get_python_function
from sips_up.compilation.intrinsics import (
    LaneRows,
    Lanes,
    allocate_lane_rows,
    broadcast_scalar,
    compare_less,
    divide_ceil,
    extract_lane,
    load_lanes,
    multiply_lanes,
    select_lanes,
    store_lanes,
)
from sips_up.planning.arrays import Ints, Records, create_record_dtype
from sips_up.planning.tasks.task import TOLERANCE, Linear, Task, Update
from sips_up.planning.world.numeric import (
    EQUAL,
    GREATER,
    GREATER_EQUAL,
    RELATIONS,
    TermBuffer,
    compare_with_zero,
    evaluate_expression,
)
from sips_up.planning.world.state import States

_MAX_REPETITIONS = 1e9  # keeps costs finite in float32
_ROUNDING_MARGIN = 1e-6  # a relative margin, so that float32 does not miscount a whole number of steps
_CANCELLATION_TOLERANCE = 1e-12  # a coefficient this small, relative to its summands, counts as 0

_BOUND = create_record_dtype(fact="i4", relation="i4", start="i4", end="i4")
_GAIN = create_record_dtype(bound="i4", variable="i4", amount="f4", min_repetitions="f4")


class Gain(NamedTuple):
    """The amount by which one repetition of an effect raises a bound's expression."""

    bound: int
    variable: int = -1  # the enabling fact's bound, whose expression is the gain; or -1
    amount: float = math.inf  # the gain if it is constant; otherwise an estimate for states where it is not yet enabled
    min_repetitions: float = 1  # 2 if it overshoots an equality, which takes another step to correct


class Achiever(NamedTuple):
    """An effect that achieves a numeric fact."""

    effect: int
    gain: Gain
    enabler: int = -1  # the enabling fact that the effect also requires, or -1


class NumericRelaxation(NamedTuple):
    """The bounds and gains of a relaxation as flat arrays."""

    terms: Records
    bounds: Records
    gains: Records
    deficits: LaneRows  # [bound, lane]: minus its expression; positive exactly where the bound fails


class Subgoaling:
    """Finds the effects that achieve numeric facts, and numbers new enabling facts from `first_enabler`.

    `updates` maps the caller's index for each effect to its numeric updates.
    """

    def __init__(self, task: Task, updates: Mapping[int, Sequence[Update]], first_enabler: int) -> None:
        """Index `updates`, which maps the caller's index for each effect to its numeric updates.

        `first_enabler` is the first unused fact index. New facts, each stating that an effect makes progress, start
        there.
        """
        self.fact_count = first_enabler
        self._task, self._updates, self._first_enabler = task, updates, first_enabler
        self._effects_by_fluent: dict[int, list[int]] = defaultdict(list)
        for effect, effect_updates in updates.items():
            for update in effect_updates:
                self._effects_by_fluent[update.fluent].append(effect)
        self._comparisons = {head: (expression, RELATIONS[relation]) for head, expression, relation in task.comparisons}
        self._fact_by_comparison = {comparison: head for head, comparison in self._comparisons.items()}
        self._bounds: dict[tuple[int, int, Linear], int] = {}
        self._gain_estimates: dict[int, float] = {}

    def iterate_achievers(self, fact: int) -> Iterator[Achiever]:
        """Yield each effect that moves the comparison `fact` towards holding, or nothing if `fact` is not numeric."""
        if fact not in self._comparisons:
            return
        expression, relation = self._comparisons[fact]
        inequalities = [(expression, relation)]
        if relation == EQUAL:
            inequalities = [(expression, GREATER_EQUAL), (_combine_linear([(-1.0, expression)]), GREATER_EQUAL)]
        for bound_expression, bound_relation in inequalities:
            bound = self._intern_bound(fact, bound_relation, bound_expression)
            for effect in self._find_affecting_effects(bound_expression):
                if achiever := self._create_achiever(fact, bound, bound_expression, effect):
                    yield achiever

    def build_arrays(self, gains: Sequence[Gain]) -> NumericRelaxation:
        """Return as flat arrays the inequalities found so far, and `gains`: each effect's progress on one."""
        terms = TermBuffer()
        bounds = [(fact, relation, *terms.append_span(expression)) for fact, relation, expression in self._bounds]
        return NumericRelaxation(
            terms.build_array(), np.array(bounds, _BOUND), np.array(gains, _GAIN), allocate_lane_rows(len(bounds))
        )

    def _intern_bound(self, fact: int, relation: int, expression: Linear) -> int:
        """Return the index of the inequality `expression <relation> 0` that `fact` requires, adding it if it is new."""
        return self._bounds.setdefault((fact, relation, expression), len(self._bounds))

    def _create_achiever(self, fact: int, bound: int, expression: Linear, effect: int) -> Achiever | None:
        """Return how effect index `effect` raises `expression` to satisfy `fact`, or None if it cannot.

        `bound` is the index of that inequality. If the increase depends on the state, the achiever may require an
        enabling fact, `increase > 0`, which is created on first use.
        """
        single_step_achiever = Achiever(effect, Gain(bound))
        gain = self._compute_gain(expression, effect)
        if gain is None:
            return single_step_achiever
        if not gain.terms:
            return Achiever(effect, Gain(bound, -1, gain.constant)) if gain.constant > 0 else None
        new_expression = _combine_linear([(1.0, expression), (1.0, gain)])
        if not new_expression.terms:  # the effect assigns every number that the comparison reads
            relation = self._comparisons[fact][1]
            is_satisfied = get_python_function(compare_with_zero)
            if is_satisfied(relation, new_expression.constant):
                return single_step_achiever
            overshoots = relation == EQUAL and new_expression.constant > 0
            return Achiever(effect, Gain(bound, min_repetitions=2)) if overshoots else None
        assigns_undefined = any(
            update.assigns and math.isnan(self._task.initial_values[update.fluent]) for update in self._updates[effect]
        )
        if assigns_undefined or fact >= self._first_enabler:  # nested enabling facts might not terminate
            return single_step_achiever
        enabler = self._fact_by_comparison.setdefault((gain, GREATER), self.fact_count)
        if enabler == self.fact_count:
            self._comparisons[enabler] = gain, GREATER
            self.fact_count += 1
        gain_bound = self._intern_bound(enabler, GREATER, gain)
        return Achiever(effect, Gain(bound, gain_bound, self._estimate_gain_once_enabled(enabler)), enabler)

    def _estimate_gain_once_enabled(self, enabler: int) -> float:
        """Return the assumed value of a state-dependent increase, for states in which it is not yet positive.

        `enabler` is the fact `increase > 0`. The value is the greatest constant by which one effect raises that
        increase, or inf if no effect raises it by a constant.
        """
        if enabler not in self._gain_estimates:
            expression = self._comparisons[enabler][0]
            gains = (self._compute_gain(expression, effect) for effect in self._find_affecting_effects(expression))
            constant_gains = [gain.constant for gain in gains if gain and not gain.terms and gain.constant > 0]
            self._gain_estimates[enabler] = max(constant_gains, default=math.inf)
        return self._gain_estimates[enabler]

    def _compute_gain(self, expression: Linear, effect: int) -> Linear | None:
        """Return the change that effect index `effect` makes to `expression`, or None if that has a non-linear term."""
        weights = dict(expression.terms)
        if max(weights) >= len(self._task.fluents):
            return None
        parts = []
        for fluent, amount, assigns in self._updates[effect]:
            if fluent in weights:
                parts.append((weights[fluent], amount))
                if assigns:
                    parts.append((-weights[fluent], Linear(((fluent, 1.0),))))
        return _combine_linear(parts)

    def _find_affecting_effects(self, expression: Linear) -> list[int]:
        """Return the indices of the effects that change a fluent which `expression` reads, also in non-linear terms."""
        read_indices = {index for index, _ in expression.terms}
        fluent_count = len(self._task.fluents)
        pending = list(read_indices)
        while pending:
            if (index := pending.pop()) >= fluent_count:
                left, right, _ = self._task.products[index - fluent_count]
                new_indices = {index for index, _ in (*left.terms, *right.terms)} - read_indices
                read_indices |= new_indices
                pending += new_indices
        return sorted({effect for index in read_indices for effect in self._effects_by_fluent.get(index, ())})


def _combine_linear(parts: Sequence[tuple[float, Linear]]) -> Linear:
    """Return the sum of `factor * expression` over the pairs in `parts`, without the terms that cancel."""
    if len(parts) == 1 and not parts[0][1].terms:  # by far the commonest case
        return Linear((), parts[0][0] * parts[0][1].constant)
    sums: dict[int, float] = defaultdict(float)
    magnitudes: dict[int, float] = defaultdict(float)
    for factor, expression in parts:
        for index, weight in (*expression.terms, (-1, expression.constant)):
            sums[index] += factor * weight
            magnitudes[index] += abs(factor * weight)
    coefficients = {
        index: total for index, total in sums.items() if abs(total) > _CANCELLATION_TOLERANCE * magnitudes[index]
    }
    constant = coefficients.pop(-1, 0.0)
    return Linear(tuple(sorted(coefficients.items())), constant)


@compile_inline
def _compute_deficit(relation: int, value: float) -> float:
    """Return how far `value` falls short of `value <relation> 0`: positive exactly if that fails, as it does for NaN.

    It is `-value`, with a rounding margin so that ceil(deficit / increase per step) is the number of steps needed.
    """
    if compare_with_zero(relation, value):
        return min(-value, 0.0)
    if np.isnan(value):
        return TOLERANCE
    if relation == GREATER:
        return max(-value, 0.0) * (1 + _ROUNDING_MARGIN) + TOLERANCE
    return -value * (1 - _ROUNDING_MARGIN)


@compile_routine
def load_numeric_bounds(
    numeric: NumericRelaxation, states: States, rows: Ints, batch_size: int, first_enabler: int, lane_masks: Ints
) -> None:
    """Write to `numeric.deficits` how far each inequality is from holding in each of `states[rows[:batch_size]]`.

    For each fact from `first_enabler` on, which states do not store, set bit i of `lane_masks[fact]` to whether it
    holds in the i-th of those states.
    """
    for index in range(len(numeric.bounds)):
        bound = numeric.bounds[index]
        for lane in range(batch_size):
            value = evaluate_expression(numeric.terms, bound["start"], bound["end"], states, rows[lane])
            numeric.deficits[index, lane] = _compute_deficit(bound["relation"], value)
        deficits = load_lanes(numeric.deficits, index)
        deficits = select_lanes((1 << batch_size) - 1, deficits, broadcast_scalar(extract_lane(deficits, 0)))
        store_lanes(numeric.deficits, index, deficits)
        if bound["fact"] >= first_enabler:
            lane_masks[bound["fact"]] = ~compare_less(broadcast_scalar(0.0), deficits)


@compile_inline
def compute_repetitions(numeric: NumericRelaxation, index: int) -> Lanes:
    """Return by SIMD lane how often the effect of `numeric.gains[index]` must be repeated to satisfy its inequality.

    The count is clamped to [`min_repetitions`, `_MAX_REPETITIONS`]. It is inf where the inequality already holds: only
    the other half of an equality can then be unmet.
    """
    gain = numeric.gains[index]
    zero = broadcast_scalar(0.0)
    min_count = broadcast_scalar(gain["min_repetitions"])
    max_count = broadcast_scalar(_MAX_REPETITIONS)
    amount, deficit = broadcast_scalar(gain["amount"]), load_lanes(numeric.deficits, gain["bound"])
    if gain["variable"] >= 0:
        current_gain = multiply_lanes(load_lanes(numeric.deficits, gain["variable"]), broadcast_scalar(-1.0))
        amount = select_lanes(compare_less(zero, current_gain), current_gain, amount)
    count = divide_ceil(deficit, amount)
    count = select_lanes(
        compare_less(min_count, count), select_lanes(compare_less(count, max_count), count, max_count), min_count
    )
    return select_lanes(compare_less(zero, deficit), count, broadcast_scalar(np.inf))
