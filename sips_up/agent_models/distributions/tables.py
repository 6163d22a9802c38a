"""Finite distributions, stored as tables of values and log probabilities."""

import math
from bisect import bisect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import Any, override

import numpy as np
from autograd.tracer import getval
lazy from matplotlib.axes import Axes

from sips_up.agent_models.arithmetic import Number, compute_exponentials, compute_log, convert_to_array, sum_log_weights
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.transforms import compute_log_softmax
from sips_up.agent_models.errors import DomainError
from sips_up.agent_models.keys import make_key
from sips_up.errors import InputError
lazy from sips_up.plots.distributions import plot_distribution

type Selector = Callable[[Any], Any] | str | int | None  # a function of a value, or a key or index in it


class Table(Distribution):
    """A finite distribution over `values`, which may repeat, with finite `log_probs`. Neither is validated.

    A method's `part` selects a component of each value: it is a function, a key or an index, or None for the whole
    value.
    """

    def __init__(self, values: Sequence[Any], log_probs: Sequence[Number]) -> None:
        """Give `values[i]` the finite log probability `log_probs[i]`, without validation. Values may repeat."""
        self._values, self._log_probs = values, log_probs

    @override
    def outcomes(self) -> tuple[Sequence[Any], Sequence[Number]]:
        return self._values, self._log_probs

    @override
    def draw(self, rng: np.random.Generator) -> int:
        """Return a random row index, which `get_value_at` converts to a value."""
        cumulative_probs = self._cumulative_probs
        return bisect(cumulative_probs, rng.random() * cumulative_probs[-1], hi=len(cumulative_probs) - 1)

    @override
    def get_value_at(self, point: int) -> Any:
        return self._values[point]

    @override
    def compute_log_prob_at(self, point: int) -> Number:
        """Return the log probability of the row with index `point`, or -inf if the table has no such row."""
        return self._log_probs[point] if point < len(self._values) else -math.inf

    @override
    def log_prob(self, value: Any) -> Number:
        rows = self._rows_by_key.get(make_key(value))
        return sum_log_weights([self._log_probs[row] for row in rows]) if rows else -math.inf

    def items(self) -> Iterator[tuple[Any, Number]]:
        """Yield each distinct value with its probability."""
        probs = compute_exponentials(self._log_probs)
        for rows in self._rows_by_key.values():
            yield self._values[rows[0]], sum(probs[row] for row in rows)

    @property
    def support(self) -> list[Any]:
        return [value for value, _ in self.items()]

    @property
    def mode(self) -> Any:
        return max(self.items(), key=itemgetter(1))[0]

    def expectation(self, part: Selector = None) -> Number:
        """Return the mean of the value, or of its component `part`: a function of it, or a key or index in it.

        Sequences are averaged elementwise.
        """
        total = 0.0
        for value, prob in zip(self._select_components(part), compute_exponentials(self._log_probs), strict=True):
            try:
                total = total + prob * (value if type(value) is float else convert_to_array(value))
            except TypeError, ValueError:
                raise InputError(f"cannot average {value!r}; pass a key or a function that gives a number") from None
        return total

    def std(self, part: Selector = None) -> Number:
        """Return the standard deviation of the value, or of its component `part`: a function, key or index."""
        marginal = self.marginal(part)
        mean = marginal.expectation()
        return marginal.expectation(lambda value: (convert_to_array(value) - mean) ** 2) ** 0.5

    def marginal(self, part: Selector) -> Table:
        """Return the distribution of the component `part` of the value: a function of it, or a key or index in it."""
        return Table(self._select_components(part), self._log_probs)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw bars, or a histogram of many numbers, on `axes` (new ones if None), and return the axes.

        Save the plot with `.figure.savefig(path)`.
        """
        return plot_distribution(list(self.items()), axes)

    def __repr__(self) -> str:
        items = sorted(self.items(), key=itemgetter(1), reverse=True)
        entries = [f"{value!r}: {getval(prob):.4g}" for value, prob in items[:8]]
        suffix = f", and {len(items) - 8} more" if len(items) > 8 else ""
        return f"{type(self).__name__}({{{', '.join(entries)}{suffix}}})"

    def _select_components(self, selector: Selector) -> Sequence[Any]:
        """Return the component that `selector` selects from each row's value, or the values if it is None."""
        if selector is None:
            return self._values
        return list(map(selector if callable(selector) else itemgetter(selector), self._values))

    @cached_property
    def _rows_by_key(self) -> dict[Hashable, list[int]]:
        """The indices of the rows that hold each distinct value, keyed by `make_key(value)`."""
        rows_by_key: dict[Hashable, list[int]] = {}
        for row, value in enumerate(self._values):
            rows_by_key.setdefault(make_key(value), []).append(row)
        return rows_by_key

    @cached_property
    def _cumulative_probs(self) -> list[float]:
        return list(accumulate(math.exp(getval(log_prob)) for log_prob in getval(self._log_probs)))


class Categorical(Table):
    """A distribution over `values`: uniform, with probabilities `probs`, or with the softmax of `logits`.

    `values` may also be a mapping from value to probability.
    """

    def __init__(self, values: Iterable[Any], probs: Any = None, *, logits: Any = None) -> None:
        """Give `values` the probabilities `probs` or the softmax of `logits`; if both are None, equal probabilities.

        A mapping `values` supplies its own probabilities. Values of probability 0 are dropped.
        """
        if type(values) not in (tuple, list):
            if isinstance(values, Mapping) and probs is None and logits is None:
                probs = list(values.values())
            elif isinstance(values, set | frozenset):
                if probs is not None or logits is not None:
                    raise InputError("a set has no order to match probabilities with; use a list")
                values = sorted(values, key=repr)  # a set's order changes between processes
        self._values = values = tuple(values)
        if not values:
            raise InputError("there are no values to choose from")
        if logits is not None:
            if probs is not None:
                raise InputError("give probs or logits, not both")
            self._set_logits(convert_to_array(logits))
        elif probs is not None:
            self._set_probs(probs)
        else:
            self._log_probs = [-math.log(len(values))] * len(values)

    def _set_probs(self, probs: Any) -> None:
        """Validate `probs`, store their logarithms, and drop the values of probability 0."""
        try:
            is_valid = len(probs) == len(self._values) and bool(min(probs) >= 0)
        except TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise DomainError(
                f"{len(self._values)} values need as many probabilities, none negative, not {_format_numbers(probs)}"
            )
        if not abs(sum(probs) - 1) <= 1e-6:
            raise DomainError(f"probabilities {_format_numbers(probs)} sum to {_format_numbers(sum(probs))}, not 1")
        self._log_probs = [compute_log(prob) for prob in probs if prob > 0]
        if len(self._log_probs) < len(probs):
            self._values = [value for value, prob in zip(self._values, probs, strict=True) if prob > 0]

    def _set_logits(self, logits: Number) -> None:
        """Validate `logits`, store their log-softmax, and drop the values whose logit is -inf."""
        untraced = getval(logits)
        if np.shape(untraced) != (len(self._values),) or not np.isfinite(np.max(untraced)):
            raise DomainError(
                f"{len(self._values)} values need as many logits, the largest finite, not {_format_numbers(untraced)}"
            )
        possible_rows = np.flatnonzero(untraced > -np.inf).tolist()
        if len(possible_rows) < len(untraced):
            self._values = [self._values[row] for row in possible_rows]
            logits = logits[possible_rows]
        self._log_probs = compute_log_softmax(logits)


class Bernoulli(Table):
    """A distribution that is True with probability `p`. `log_prob` treats a list or array as independent draws."""

    def __init__(self, p: Number = 0.5) -> None:
        if type(p) is not float and np.ndim(getval(p)):
            raise InputError("Bernoulli takes one probability; for several, use Binomial(1, ps)")
        if 0 < p < 1:
            self._values, self._log_probs = (False, True), (compute_log(1 - p), compute_log(p))
        elif p in (0, 1):
            self._values, self._log_probs = (bool(p),), (0.0,)
        else:
            raise DomainError(f"p must be between 0 and 1, got {_format_numbers(p)}")

    @override
    def log_prob(self, value: Any) -> Number:
        """Return the log probability of `value`, summed over its entries if it is a list, tuple or array."""
        scalar_log_prob = super().log_prob
        if not isinstance(value, list | tuple | np.ndarray):
            return scalar_log_prob(value)
        outcomes, counts = np.unique(value, return_counts=True)
        return sum(count * scalar_log_prob(outcome) for outcome, count in zip(outcomes, counts, strict=True))


class Marginal(Table):
    """The result of `infer`: the distribution of a model's return value."""

    log_evidence: Number = None  # enumeration: the log of the executions' total weight
    unexplored = 0.0  # enumeration: the prior probability of the executions beyond `max_executions`
    draws: Sequence[Any] = ()  # samplers: the values, in the order drawn
    acceptance: float | None = None  # samplers: the fraction of proposals accepted
    effective_samples: float | None = None  # MH and HMC: the minimum over the components of the value

    @classmethod
    def create_from_draws(cls, draws: Sequence[Any], acceptance: float) -> Marginal:
        """Return the empirical distribution of `draws`, recording them and the sampler's `acceptance` rate."""
        # Merge equal draws, so that an enumeration that samples from this result has fewer executions.
        values, counts = zip(*Table(draws, [0.0] * len(draws)).items(), strict=True)
        marginal = cls(values, [math.log(count / len(draws)) for count in counts])
        marginal.draws, marginal.acceptance = draws, acceptance
        return marginal


def _format_numbers(numbers: Any) -> str:
    """Return `numbers` as one line for an error message, abbreviated if there are more than 8."""
    text = np.array2string(np.asarray(getval(convert_to_array(numbers))), threshold=8, separator=", ")
    return " ".join(text.split())
