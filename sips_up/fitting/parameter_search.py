"""Least squares over any of an agent's parameters, where each evaluation runs the recogniser."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import approx_fprime, least_squares
from scipy.special import expit, logit

from sips_up.agents.mixture import Agent
from sips_up.errors import InputError
from sips_up.fitting.parameters import get_fittable_parameters, get_parameter_range, replace_parameters
from sips_up.probability.weights import Floats

DEFAULT_ROUNDS = 8
_DEFAULT_FOLDS = 4
_MAX_LOG_ODDS = 9.0
_FINITE_DIFFERENCE_STEP = 0.9  # in log odds; large, to exceed the noise of sampled searches
_REGULARIZATION = 0.4  # the residual per unit of log odds from the initial value, relative to the RMS error of a case


def optimize_agent(
    initial_agent: Agent, names: Sequence[str], compute_case_residuals: Callable[[Agent], Sequence[Floats]], rounds: int
) -> Agent:
    """Return `initial_agent` with the parameters of the dotted `names` fitted in at most `rounds` least-squares steps.

    `compute_case_residuals` returns an agent's residuals, as one array for each case. Each parameter is scaled from its
    range to [0, 1] and optimised as log odds, with an L2 penalty on the distance from its initial log odds.
    """
    lower_bounds, upper_bounds = np.array([get_parameter_range(name) for name in names], np.float64).T
    initial_values = get_fittable_parameters(initial_agent)
    fractions = (np.array([initial_values[name] for name in names]) - lower_bounds) / (upper_bounds - lower_bounds)
    # At a bound of its range a parameter has zero gradient, so it starts slightly inside.
    initial_log_odds = logit(np.where((fractions > 0) & (fractions < 1), fractions, fractions.clip(0.03, 0.97)))
    regularization = _REGULARIZATION * np.sqrt(
        np.mean([residuals @ residuals for residuals in compute_case_residuals(initial_agent)])
    )

    def build_agent(offsets: Floats) -> Agent:
        """Return the initial agent with `offsets` added to its parameters' log odds, clipped to ±`_MAX_LOG_ODDS`."""
        values = lower_bounds + (upper_bounds - lower_bounds) * expit(
            np.clip(initial_log_odds + offsets, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        )
        return replace_parameters(initial_agent, zip(names, values.tolist(), strict=True))

    def compute_residuals(offsets: Floats) -> Floats:
        """Return the residuals of all cases at the log odds `offsets`, followed by the regularisation terms."""
        return np.concatenate([*compute_case_residuals(build_agent(offsets)), regularization * offsets])

    solution = least_squares(
        compute_residuals,
        np.zeros(len(names)),
        lambda offsets: approx_fprime(offsets, compute_residuals, _FINITE_DIFFERENCE_STEP),
        x_scale=2.0,
        ftol=0.005,
        max_nfev=rounds + 1,
    )
    return build_agent(solution.x)


def resolve_fold_count(folds: int | None, item_count: int, item_name: str) -> int:
    """Return the number of cross-validation folds for `item_count` items, where 0 means no cross-validation.

    This is `folds`, which must be 0 or in [2, `item_count`]. If it is None, it is min(4, `item_count`), or 0 for a
    single item. `item_name` is the singular noun for an item in the error message.
    """
    if folds is None:
        return min(_DEFAULT_FOLDS, item_count) if item_count > 1 else 0
    if folds < 0 or folds == 1 or folds > item_count:
        message = f"cannot split {item_count} {item_name}{'s' * (item_count > 1)} into {folds} folds"
        raise InputError(f"{message}; folds must be at least 2 and at most one per {item_name}, or 0 for none")
    return folds


def check_rounds(rounds: int | None) -> None:
    """Raise `InputError` unless `rounds`, the limit on an optimiser's steps, is None or at least 1."""
    if rounds is not None and rounds < 1:
        raise InputError(f"rounds must be at least 1, got {rounds}")
