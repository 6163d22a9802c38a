"""Numeric distributions: SciPy's densities, autograd's gradients of them, and NumPy's draws.

Parameters broadcast, and the entries of an array are independent, so their log densities add.
"""

import math
from collections.abc import Sequence
from typing import Any, override

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
lazy from autograd.scipy import stats  # the import takes over a second, and tables do not need it

from sips_up.agent_models.arithmetic import Number, convert_to_array
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.transforms import (
    HalfLineTransform,
    IntervalTransform,
    SimplexTransform,
    Transform,
    create_interval_transform,
)
from sips_up.agent_models.errors import DomainError
from sips_up.errors import InputError, check_count

_TINY = float(np.finfo(float).tiny)  # draws can round to 0, where a density may be infinite


class _NumericDistribution(Distribution):
    """The base class of numeric families. `shape` is the broadcast shape of the parameters."""

    shape: tuple[int, ...] = ()
    differentiable = True

    def _validate_parameter(
        self, name: str, value: Any, lower_bound: float = -math.inf, upper_bound: float = math.inf
    ) -> Number:
        """Return `value` as a number or array, and broadcast its shape into `self.shape`.

        Raise a `DomainError` that cites the parameter's `name` unless every entry is strictly between the bounds.
        """
        parameter = convert_to_array(value)
        untraced, label = getval(parameter), f"{type(self).__name__}'s {name}"
        if isinstance(untraced, float | int):
            is_valid = lower_bound < untraced < upper_bound
        else:
            untraced = np.asarray(untraced)
            is_valid = untraced.dtype.kind in "biuf" and bool(
                ((lower_bound < untraced) & (untraced < upper_bound)).all()
            )
            try:
                self.shape = np.broadcast_shapes(self.shape, untraced.shape)
            except ValueError:
                raise InputError(f"{label} has shape {untraced.shape}, not {self.shape}") from None
        if not is_valid:
            raise DomainError(f"{label} cannot be {' '.join(str(untraced).split())}")
        return parameter

    @property
    @override
    def kind(self) -> object:
        """The class and shape: a key that is equal for distributions that can evaluate each other's draws."""
        return type(self), self.shape

    @override
    def log_prob(self, value: Any) -> Number:
        """Return the log density of `value`. The entries of an array are independent, so their log densities add."""
        value = convert_to_array(value)
        untraced = np.asarray(getval(value))
        if untraced.dtype.kind not in "biuf":
            raise InputError(f"a value of {type(self).__name__} must be numeric, got {untraced.ravel()[:3]}")
        shape = untraced.shape
        # Broadcasting a column of means against a row of data would silently sum over every pair.
        if self.shape and (
            len(shape) < len(self.shape)
            or any(n not in (1, m) for n, m in zip(self.shape[::-1], shape[::-1], strict=False))
        ):
            raise InputError(f"{type(self).__name__} has shape {self.shape}, but the value has shape {shape}")
        log_probs = self._compute_log_probs(value)
        return anp.sum(log_probs) if shape else log_probs

    def _compute_log_probs(self, value: Number) -> Number:
        """Return the log density of each independent entry of `value`, whose shape has been validated."""
        raise NotImplementedError


class Normal(_NumericDistribution):
    """The normal distribution with mean `mean` and standard deviation `sd`."""

    transform = Transform()

    def __init__(self, mean: Any = 0.0, sd: Any = 1.0) -> None:
        self.mean, self.sd = (self._validate_parameter("mean", mean), self._validate_parameter("sd", sd, lower_bound=0))

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return rng.normal(getval(self.mean), getval(self.sd))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.norm.logpdf(value, self.mean, self.sd)


class StudentT(_NumericDistribution):
    """Student's t distribution with `df` degrees of freedom, location `centre` and scale `scale`."""

    transform = Transform()

    def __init__(self, df: Any, centre: Any = 0.0, scale: Any = 1.0) -> None:
        """Validate the degrees of freedom `df`, the location `centre` and the `scale`, which may be arrays."""
        self.df = self._validate_parameter("df", df, lower_bound=0)
        self.centre = self._validate_parameter("centre", centre)
        self.scale = self._validate_parameter("scale", scale, lower_bound=0)

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        standard_draw = rng.standard_t(getval(self.df), self.shape or None)
        return getval(self.centre) + getval(self.scale) * standard_draw

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.t.logpdf(value, self.df, self.centre, self.scale)


class Uniform(_NumericDistribution):
    """The continuous uniform distribution between `low` and `high`."""

    def __init__(self, low: Any = 0.0, high: Any = 1.0) -> None:
        self.low, self.high = (self._validate_parameter("low", low), self._validate_parameter("high", high))
        self.width = self._validate_parameter("high - low", self.high - self.low, lower_bound=0)
        self.transform = IntervalTransform(self.low, self.high)

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return rng.uniform(getval(self.low), getval(self.high))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        is_in_support = (self.low <= value) & (value <= self.high)
        return np.where(is_in_support, 0.0, -np.inf) - anp.log(self.width)


class Beta(_NumericDistribution):
    """The beta distribution with shape parameters `a` and `b`, whose mean is a / (a + b)."""

    transform = IntervalTransform(0.0, 1.0)

    def __init__(self, a: Any, b: Any) -> None:
        """Take the positive shape parameters `a` and `b`, as numbers or arrays."""
        self.a, self.b = (
            self._validate_parameter("a", a, lower_bound=0),
            self._validate_parameter("b", b, lower_bound=0),
        )

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        """Return a random value, clipped to the open interval (0, 1), where the density is finite."""
        return np.clip(rng.beta(getval(self.a), getval(self.b)), _TINY, math.nextafter(1, 0))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.beta.logpdf(value, self.a, self.b)


class Gamma(_NumericDistribution):
    """The gamma distribution with parameters `shape` and `scale`, whose mean is their product."""

    transform = HalfLineTransform(0.0)

    def __init__(self, shape: Any, scale: Any = 1.0) -> None:
        """Take the positive parameters `shape` and `scale` (the inverse rate), as numbers or arrays."""
        self.k = self._validate_parameter("shape", shape, lower_bound=0)
        self.scale = self._validate_parameter("scale", scale, lower_bound=0)

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        """Return a random value, floored at the smallest normal float, since the density at 0 may be infinite."""
        return np.maximum(rng.gamma(getval(self.k), getval(self.scale)), _TINY)

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.gamma.logpdf(value / self.scale, self.k) - anp.log(self.scale)


class Exponential(Gamma):
    """The exponential distribution with mean 1 / `rate`."""

    def __init__(self, rate: Any = 1.0) -> None:
        super().__init__(1.0, 1.0 / self._validate_parameter("rate", rate, lower_bound=0))


class Dirichlet(_NumericDistribution):
    """The Dirichlet distribution over probability vectors as long as `concentration`."""

    transform = SimplexTransform()

    def __init__(self, concentration: Any) -> None:
        """Take `concentration`, a vector of two or more positive numbers."""
        self.concentration = self._validate_parameter("concentration", concentration, lower_bound=0)
        if len(self.shape) != 1 or self.shape[0] < 2:
            raise InputError("Dirichlet's concentration is a vector of two or more numbers")

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        """Return a random probability vector, with each entry floored at the smallest normal float."""
        return np.maximum(rng.dirichlet(getval(self.concentration)), _TINY)

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        """Return the log density of the vector `value`, or the sum over its rows; -inf outside the open simplex."""
        if value.ndim > 1:
            return sum(self._compute_log_probs(row) for row in value)
        untraced = getval(value)
        if not (untraced.min() > 0 and abs(untraced.sum() - 1) < 1e-9):
            return -math.inf  # SciPy raises an exception outside the simplex
        return stats.dirichlet.logpdf(value, self.concentration)


class MultivariateNormal(_NumericDistribution):
    """The multivariate normal distribution with vector `mean` and positive definite matrix `covariance`."""

    transform = Transform()

    def __init__(self, mean: Any, covariance: Any) -> None:
        self.mean = self._validate_parameter("mean", mean)
        self.covariance = convert_to_array(covariance)
        untraced = getval(self.covariance)
        if len(self.shape) != 1 or np.shape(untraced) != self.shape * 2:
            raise InputError("MultivariateNormal takes a mean of length n and an n by n covariance")
        if not (np.allclose(untraced, untraced.T) and np.linalg.eigvalsh(untraced)[0] > 0):
            raise DomainError("a covariance must be symmetric and positive definite")

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return rng.multivariate_normal(getval(self.mean), getval(self.covariance))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.multivariate_normal.logpdf(value, self.mean, self.covariance)


class Poisson(_NumericDistribution):
    """The Poisson distribution with mean `mean`."""

    differentiable = False

    def __init__(self, mean: Any) -> None:
        self.mean = self._validate_parameter("mean", mean, lower_bound=-_TINY)

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return rng.poisson(getval(self.mean))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        return stats.poisson.logpmf(value, self.mean)


class Binomial(_NumericDistribution):
    """The number of successes in `n` independent trials, each with success probability `p`."""

    differentiable = False

    def __init__(self, n: int, p: Any) -> None:
        """Take the trial count `n`, and the success probability `p` as a number or an array."""
        check_count("Binomial's n", n, minimum=0)
        self.n, self.p = (n, self._validate_parameter("p", p, lower_bound=-_TINY, upper_bound=math.nextafter(1, 2)))

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return rng.binomial(self.n, getval(self.p))

    @override
    def outcomes(self) -> tuple[Sequence[Any], Sequence[Number]]:
        if self.shape:
            return super().outcomes()
        return _filter_possible_outcomes(np.arange(self.n + 1), self._compute_log_probs(np.arange(self.n + 1)))

    @override
    def _compute_log_probs(self, value: Number) -> Number:
        """Return the log probability of each count in `value`, or a single -inf if any is not an integer in [0, n]."""
        if np.any((value < 0) | (value > self.n) | (value % 1 > 0)):
            return -math.inf
        # autograd has no binomial, but as a function of p it is a beta density.
        return stats.beta.logpdf(self.p, value + 1, self.n - value + 1) - math.log(self.n + 1)


class Scipy(Distribution):
    """A wrapper for `frozen`, any frozen univariate `scipy.stats` distribution. It is not differentiable."""

    def __init__(self, frozen: Any) -> None:
        """Wrap `frozen`, a univariate `scipy.stats` distribution with its parameters set, such as `lognorm(1)`."""
        if not hasattr(frozen, "dist") or np.ndim(frozen.support()[0]):
            raise InputError("Scipy takes a frozen scalar distribution, such as stats.lognorm(1)")
        self.frozen, (self.low, self.high) = frozen, frozen.support()
        if math.isnan(self.low):
            raise DomainError(f"scipy.stats.{frozen.dist.name} was given invalid parameters")
        if hasattr(frozen.dist, "pdf"):
            self.transform = create_interval_transform(self.low, self.high)

    @property
    @override
    def kind(self) -> object:
        """The SciPy family's class: a key that is equal for distributions that can evaluate each other's draws."""
        return type(self.frozen.dist)

    @override
    def draw(self, rng: np.random.Generator) -> Number:
        return self.frozen.rvs(random_state=rng)

    @override
    def log_prob(self, value: Any) -> Number:
        """Return the log density or log probability of `value`, summed over its entries if it is an array."""
        return np.sum(self.frozen.logpdf(value) if self.transform else self.frozen.logpmf(value))

    @override
    def outcomes(self) -> tuple[Sequence[Any], Sequence[Number]]:
        if self.transform or math.isinf(self.high - self.low):
            return super().outcomes()
        explicit_support = getattr(self.frozen.dist, "xk", None)  # set by rv_discrete(values=...)
        values = (
            np.arange(self.low, self.high + 1)
            if explicit_support is None
            else explicit_support - explicit_support[0] + self.low
        )
        return _filter_possible_outcomes(values, self.frozen.logpmf(values))


def _filter_possible_outcomes(values: np.ndarray, log_probs: Number) -> tuple[Sequence[Any], Sequence[Number]]:
    """Return the `values` of positive probability, and their entries of `log_probs`."""
    rows = np.flatnonzero(log_probs > -np.inf)
    return values[rows].tolist(), log_probs[rows]
