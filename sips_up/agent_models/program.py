"""The statements of a probabilistic program.

Each statement delegates to the current `Handler`. An inference method is a handler and a loop that
runs the model under it, so inference nests by installing another handler.
"""

import math
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, override

import numpy as np

from sips_up.agent_models.arithmetic import Number, convert_to_array
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.tables import Bernoulli, Categorical
from sips_up.agent_models.distributions.transforms import Transform, create_interval_transform
from sips_up.agent_models.errors import DomainError
from sips_up.errors import InputError

type Model = Callable[[], Any]
type ParameterLookup = Callable[[str, Any, Transform], Number]  # (name, initial value, transform) -> value

LOG_ZERO = -math.inf  # the log weight of an impossible execution


class ExecutionAborted(BaseException):
    """Raised to end an execution early. It is a `BaseException`, so a model's `except Exception` does not catch it."""


class Handler:
    """An effect handler: it implements `sample`, `factor` and `param`, and sums an execution's log weight."""

    log_weight: Number = 0.0

    def __init__(self) -> None:
        """Inherit `get_parameter`, the lookup for `param` statements, from the enclosing handler."""
        self.get_parameter: ParameterLookup = current_handler.get().get_parameter

    def handle_sample(self, distribution: Distribution) -> Any:
        """Return the value that the current execution takes for a draw from `distribution`."""
        raise NotImplementedError

    def handle_factor(self, log_weight: Number) -> None:
        """Add `log_weight` to the current execution's log weight."""
        self.log_weight = self.log_weight + log_weight

    def run_model(self, model: Model) -> Any:
        """Return the value of one execution of `model`. If it aborts, return None and set `log_weight` to -inf."""
        self.log_weight = 0.0
        token = current_handler.set(self)
        try:
            return model()
        except ExecutionAborted:
            self.log_weight = LOG_ZERO
            return None
        finally:
            current_handler.reset(token)


class DefaultHandler(Handler):
    """The handler outside inference: draws are unseeded, evidence is an error, and `get_parameter` supplies params."""

    def __init__(self, get_parameter: ParameterLookup) -> None:
        """Store `get_parameter(name, initial value, transform)`, which returns the value of a `param` statement."""
        self.get_parameter = get_parameter

    @override
    def handle_sample(self, distribution: Distribution) -> Any:
        """Return an unseeded draw from `distribution`."""
        return distribution.sample()

    @override
    def handle_factor(self, log_weight: Number) -> None:
        """Raise `InputError`, because evidence is valid only inside inference."""
        raise InputError("condition, observe and factor work only in a model passed to infer")


class PriorSampler(Handler):
    """A handler that draws each choice from its prior, using `rng`."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.rng = rng

    @override
    def handle_sample(self, distribution: Distribution) -> Any:
        return distribution.get_value_at(distribution.draw(self.rng))


_DEFAULT_HANDLER = DefaultHandler(lambda name, initial, transform: initial)
current_handler: ContextVar[Handler] = ContextVar("handler", default=_DEFAULT_HANDLER)


def sample(distribution: Distribution) -> Any:
    """Make a random choice from `distribution`, and return its value."""
    if not isinstance(distribution, Distribution):
        raise _create_distribution_type_error(distribution)
    return current_handler.get().handle_sample(distribution)


def flip(p: Number = 0.5) -> bool:
    """Return True with probability `p`. Short for `sample(Bernoulli(p))`."""
    return current_handler.get().handle_sample(Bernoulli(p))


def choice(values: Iterable[Any], probs: Any = None, *, logits: Any = None) -> Any:
    """Return one of `values` at random. Short for `sample(Categorical(values, probs, logits=logits))`."""
    return current_handler.get().handle_sample(Categorical(values, probs, logits=logits))


def factor(log_weight: Number) -> None:
    """Multiply the current execution's weight by exp(`log_weight`)."""
    if type(log_weight) is not float and np.ndim(log_weight):
        raise InputError("factor takes one number; sum the array first")
    if not log_weight < math.inf:
        raise DomainError("a log weight is NaN or +inf; check the factors and the observed data")
    current_handler.get().handle_factor(log_weight)
    if log_weight == LOG_ZERO:
        raise ExecutionAborted


def condition(holds: object) -> None:
    """Discard the current execution unless `holds` is true."""
    if callable(holds) or getattr(holds, "shape", None):
        raise InputError("condition takes one truth value, not a function or an array")
    factor(0.0 if holds else LOG_ZERO)


def observe(distribution: Distribution, value: Any) -> None:
    """Multiply the current execution's weight by the probability, or density, of `value` under `distribution`."""
    if not isinstance(distribution, Distribution):
        raise _create_distribution_type_error(distribution)
    factor(distribution.log_prob(value))


def param(name: str, initial: Any, *, low: float = -math.inf, high: float = math.inf) -> Number:
    """Return the parameter `name`: a number or array that `fit` and `maximise` learn, starting from `initial`.

    It stays strictly between `low` and `high`.
    """
    initial = np.asarray(convert_to_array(initial), dtype=float)
    if not ((low < initial) & (initial < high)).all():
        raise InputError(f"param '{name}' must start strictly between {low} and {high}")
    return current_handler.get().get_parameter(name, initial[()], create_interval_transform(low, high))


def _create_distribution_type_error(value: object) -> InputError:
    """Return the error for a `value` that was passed in place of a `Distribution`."""
    return InputError(
        f"expected a distribution, not {type(value).__name__}; "
        "use Categorical(values) for a list and Scipy(frozen) for one from scipy.stats"
    )
