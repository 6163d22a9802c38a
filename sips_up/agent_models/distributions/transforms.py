"""Smooth bijections from the reals onto a constrained range, so that optimisers and samplers can ignore bounds."""

import math
from dataclasses import dataclass
from typing import override

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval

from sips_up.agent_models.arithmetic import Number


@dataclass
class Transform:
    """The identity transform, for unbounded values, and the base class of the other transforms."""

    def constrain_value(self, unconstrained: Number) -> tuple[Number, Number]:
        """Map the real number or array `unconstrained` into the range; return (value, log Jacobian determinant)."""
        return unconstrained, 0.0

    def unconstrain_value(self, value: Number) -> Number:
        """Return the unconstrained number or array that maps to `value`."""
        return value


@dataclass
class HalfLineTransform(Transform):
    """The exponential map onto the values above `bound`, or below it if `sign` is -1."""

    bound: float
    sign: float = 1.0

    @override
    def constrain_value(self, unconstrained: Number) -> tuple[Number, Number]:
        return self.bound + self.sign * anp.exp(unconstrained), anp.sum(unconstrained)

    @override
    def unconstrain_value(self, value: Number) -> Number:
        return np.log(self.sign * (value - self.bound))


@dataclass
class IntervalTransform(Transform):
    """The logistic map onto the open interval from `low` to `high`."""

    low: Number
    high: Number

    @override
    def constrain_value(self, unconstrained: Number) -> tuple[Number, Number]:
        width, log_fraction = self.high - self.low, -anp.logaddexp(0.0, -unconstrained)
        log_jacobian = anp.log(width) + 2 * log_fraction - unconstrained
        return self.low + width * anp.exp(log_fraction), anp.sum(log_jacobian)

    @override
    def unconstrain_value(self, value: Number) -> Number:
        return np.log(value - self.low) - np.log(self.high - value)


class SimplexTransform(Transform):
    """The map onto n probabilities from the n - 1 log ratios of each to the last."""

    @override
    def constrain_value(self, unconstrained: Number) -> tuple[Number, Number]:
        log_probs = compute_log_softmax(anp.concatenate([unconstrained, np.zeros(1)]))
        return anp.exp(log_probs), anp.sum(log_probs)

    @override
    def unconstrain_value(self, value: Number) -> Number:
        return np.log(value[:-1]) - np.log(value[-1])


def create_interval_transform(low: float, high: float) -> Transform:
    """Return a bijection from the reals onto the open interval from `low` to `high`. Either may be infinite."""
    if high == math.inf:
        return Transform() if low == -math.inf else HalfLineTransform(low)
    return HalfLineTransform(high, -1.0) if low == -math.inf else IntervalTransform(low, high)


def compute_log_softmax(logits: Number) -> Number:
    """Return the log-softmax of the vector `logits`, which autograd may be tracing."""
    shifted_logits = logits - np.max(getval(logits))
    return shifted_logits - anp.log(anp.sum(anp.exp(shifted_logits)))
