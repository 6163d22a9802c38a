"""The interface that inference requires of a distribution."""

from collections.abc import Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np

from sips_up.agent_models.arithmetic import Number
from sips_up.agent_models.distributions.transforms import Transform
from sips_up.errors import InputError

Seed = int | np.random.Generator | None


class Distribution:
    """The base class of distributions. A subclass defines `draw` and `log_prob`, and `outcomes` if it is finite.

    Samplers store *points*. A point is the value itself, except in a `Table`, where it is the row index: values such as
    functions are recreated in each execution and never compare equal.
    """

    transform: Transform | None = None  # bijection from the reals onto the support; None if the support is discrete
    differentiable = False  # whether HMC can update the value

    def draw(self, rng: np.random.Generator) -> Any:
        """Return a random point, drawn with `rng`: a row index in a `Table`, and otherwise the value itself."""
        raise NotImplementedError

    def log_prob(self, value: Any) -> Number:
        """Return the log probability or log density of `value`, or -inf outside the support."""
        raise NotImplementedError

    def outcomes(self) -> tuple[Sequence[Any], Sequence[Number]]:
        """Return the values of positive probability, and their log probabilities.

        Raise `InputError` if they cannot be enumerated.
        """
        raise InputError(
            f"{type(self).__name__} has no finite list of values to enumerate; "
            "infer with method 'rejection', 'mh' or 'hmc', or fit with samples=N"
        )

    def get_value_at(self, point: Any) -> Any:
        """Return the value that `point`, a result of `draw`, represents."""
        return point

    def compute_log_prob_at(self, point: Any) -> Number:
        """Return the log probability or log density of `point`, a result of `draw`."""
        return self.log_prob(point)

    @property
    def kind(self) -> object:
        """A key that is equal for distributions that can evaluate each other's draws, so MCMC can reuse them."""
        return type(self)

    def prob(self, value: Any) -> Number:
        """Return the probability or density of `value`."""
        return anp.exp(self.log_prob(value))

    def sample(self, size: int | None = None, seed: Seed = None) -> Any:
        """Return a random value, or a list of `size` values. Inside a model, call `sample(distribution)`."""
        rng = np.random.default_rng(seed)
        if size is None:
            return self.get_value_at(self.draw(rng))
        return [self.get_value_at(self.draw(rng)) for _ in range(size)]

    def __bool__(self) -> bool:
        """Raise `InputError`, to catch a model that tests a distribution in place of a draw from it."""
        raise InputError("a distribution is neither true nor false; draw from it with sample(...)")
