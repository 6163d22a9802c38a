"""Arithmetic that accepts both ordinary numbers and those that autograd traces.

Enumeration handles a few scalars at a time, where `math` is much faster than NumPy.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import autograd.numpy as anp
from autograd import make_vjp
from autograd.tracer import isbox

from sips_up.errors import InputError

Number = Any  # a float or an array, which autograd may be tracing


def compute_exponentials(terms: Sequence[Number]) -> list[Number]:
    """Return the exponential of each of `terms`, which autograd may be tracing."""
    try:
        return list(map(math.exp, terms))
    except TypeError:  # some terms are traced
        return list(map(anp.exp, terms))


def compute_log(x: Number) -> Number:
    """Return the natural logarithm of the scalar `x`, which autograd may be tracing."""
    return math.log(x) if type(x) is float or not isbox(x) else anp.log(x)


def add_log_weights(a: Number, b: Number) -> Number:
    """Return log(exp(`a`) + exp(`b`)) for finite `a` and `b`."""
    if type(a) is float and type(b) is float:
        return a + math.log1p(math.exp(b - a)) if a > b else b + math.log1p(math.exp(a - b))
    return anp.logaddexp(a, b)


def sum_log_weights(log_weights: Collection[Number]) -> Number:
    """Return the log-sum-exp of `log_weights`, which must be finite and non-empty."""
    max_log_weight = max(log_weights)
    return max_log_weight + compute_log(sum(compute_exponentials([term - max_log_weight for term in log_weights])))


def convert_to_array(value: Any) -> Number:
    """Return a list, tuple or range `value` as an array that autograd can trace, and any other value unchanged."""
    return anp.array(value) if isinstance(value, list | tuple | range) else value


def compute_value_and_gradient(function: Callable[[Any], Number], point: Any) -> tuple[float, Any]:
    """Return the value of the scalar `function` at `point`, and its gradient, structured like `point`.

    `point` is a float, an array, or a list, tuple or dict of these.
    """
    try:
        backward, value = make_vjp(function)(point)
    except (TypeError, ValueError) as error:
        if "ArrayBox" not in f"{error} {error.__cause__}":
            raise
        raise InputError(
            "the model cannot be differentiated: compute with autograd.numpy, "
            f"not with math, float() or plain NumPy ({error})"
        ) from error
    return float(value), backward(1.0)
