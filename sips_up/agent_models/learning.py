"""Gradient-based learning of a model's `param`s, to maximise the likelihood or the expected reward."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np
from autograd.misc import flatten
from autograd.tracer import getval, isbox
lazy from scipy.optimize import minimize

from sips_up.agent_models.arithmetic import Number, compute_value_and_gradient, sum_log_weights
from sips_up.agent_models.distributions.distribution import Distribution, Seed
from sips_up.agent_models.distributions.families import Uniform
from sips_up.agent_models.distributions.transforms import Transform
from sips_up.agent_models.errors import DomainError, ImpossibleError
from sips_up.agent_models.inference.enumeration import enumerate_executions
from sips_up.agent_models.program import DefaultHandler, Model, PriorSampler
from sips_up.errors import InputError, check_count

logger = logging.getLogger("sips_up")


@dataclass(frozen=True)
class Learned:
    """The result of `fit` or `maximise`. Pass `params` to `infer`. `history` is the objective at each step."""

    params: dict[str, Any]
    history: list[float]


class _ParameterStore:
    """The unconstrained values of the params declared so far. Any execution may declare a new one."""

    def __init__(self) -> None:
        self.unconstrained: dict[str, Number] = {}
        self._declarations: dict[str, tuple[Transform, tuple[int, ...]]] = {}

    def differentiate_objective(self, objective: Callable[[], Number]) -> tuple[float, dict[str, Number]]:
        """Return `objective()`, and its gradient in the unconstrained value of each learnable param, by name.

        A param first declared during this call is stored, but has no entry in the gradient.
        """

        def evaluate_objective(traced_parameters: Any) -> Number:
            """Return `objective()` at `traced_parameters`, the params' unconstrained values by name."""
            values: dict[str, Number] = {}

            def get_parameter(name: str, initial: Any, transform: Transform) -> Number:
                """Return the constrained value of the param `name`, registering it at `initial` if it is new.

                Raise `InputError` if `name` was declared before with another shape or `transform`.
                """
                declaration = transform, np.shape(initial)
                if self._declarations.setdefault(name, declaration) != declaration:
                    raise InputError(f"param '{name}' is declared with two shapes or ranges")
                if name not in values:
                    unconstrained = self.unconstrained.setdefault(name, transform.unconstrain_value(initial))
                    values[name] = transform.constrain_value(traced_parameters.get(name, unconstrained))[0]
                return values[name]

            result = DefaultHandler(get_parameter).run_model(objective)
            # autograd warns of a constant output, which is normal if an execution reads no known param.
            return result if isbox(result) else result + 0.0 * traced_parameters[None]

        value, gradient = compute_value_and_gradient(evaluate_objective, {None: 0.0, **self.unconstrained})
        del gradient[None]
        if not all(np.isfinite(component).all() for component in (value, *gradient.values())):
            raise DomainError("the objective or its gradient is not finite; bound the params")
        return value, gradient

    def build_result(self, history: list[float]) -> Learned:
        """Return the params' constrained values, with `history`, the objective at each optimisation step.

        Raise `InputError` if the model declared no params.
        """
        if not self.unconstrained:
            raise InputError("the model has nothing to learn; declare param(name, initial) in it")
        values = {
            name: self._declarations[name][0].constrain_value(unconstrained)[0]
            for name, unconstrained in self.unconstrained.items()
        }
        return Learned({name: value if np.ndim(value) else float(value) for name, value in values.items()}, history)


class _ScoreFunctionExecution(PriorSampler):
    """One execution of `model` under the prior, with the `score_term` for a score-function gradient estimate."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        """Run `model` once under the prior. Set `value`, and `score_term`: 0, with the gradient of the log prior."""
        super().__init__(rng)
        self.log_prior: Number = 0.0
        self.value = self.run_model(model)
        self.score_term = self.log_prior - getval(self.log_prior)  # zero, with the gradient of `log_prior`

    @override
    def handle_sample(self, distribution: Distribution) -> Any:
        """Return a draw from `distribution`, adding its log probability to `log_prior`; reparameterise a `Uniform`."""
        if isinstance(distribution, Uniform):
            # Reparameterise: the bounds move the support, which the gradient of the log density omits.
            return distribution.low + distribution.width * self.rng.random(distribution.shape or None)
        point = distribution.draw(self.rng)
        self.log_prior = self.log_prior + distribution.compute_log_prob_at(point)
        return distribution.get_value_at(point)


def fit(
    model: Model, *, samples: int | None = None, steps: int = 300, step_size: float = 0.1, seed: Seed = 0
) -> Learned:
    """Return the params that maximise the log probability of the observations in `model`, its choices summed out.

    The sum is exact, by enumeration, and is maximised by at most `steps` iterations of L-BFGS. With `samples`, it is
    estimated from that many draws of the prior at each step, and maximised by Adam with learning rate `step_size`.
    """
    check_count("steps", steps)
    if samples is None:
        return _maximise_with_lbfgs(lambda: enumerate_executions(model).log_evidence, steps)
    check_count("samples", samples)
    rng = np.random.default_rng(seed)

    def estimate_log_evidence() -> Number:
        """Return the log mean weight of `samples` prior executions, with a score-function gradient."""
        runs = [_ScoreFunctionExecution(model, rng) for _ in range(samples)]
        log_weights = [run.log_weight + run.score_term for run in runs if run.log_weight > -math.inf]
        if not log_weights:
            raise ImpossibleError(f"the conditions held in none of {samples} runs; raise samples")
        return sum_log_weights(log_weights) - math.log(samples)

    return _maximise_with_adam(estimate_log_evidence, steps, step_size)


def maximise(model: Model, *, samples: int = 10, steps: int = 300, step_size: float = 0.1, seed: Seed = 0) -> Learned:
    """Return the params that maximise the expected return value of `model`, by policy gradient.

    Each of the `steps` Adam updates uses `samples` executions, and `step_size` is the learning rate.
    """
    check_count("steps", steps)
    check_count("samples", samples, minimum=2)
    rng = np.random.default_rng(seed)

    def estimate_expected_reward() -> Number:
        """Return the mean reward of `samples` executions, with a REINFORCE gradient and a leave-one-out baseline."""
        runs = [_ScoreFunctionExecution(model, rng) for _ in range(samples)]
        for run in runs:
            reward = np.asarray(getval(run.value))
            if run.log_weight != 0 or reward.ndim or reward.dtype.kind not in "biuf":
                raise InputError(
                    "to maximise, a model returns its reward as one number and has no "
                    "condition, observe or factor; to explain observations, use fit"
                )
        mean_reward = np.mean([getval(run.value) for run in runs])
        # Dividing by samples - 1 makes each execution's baseline the mean of the other executions, which is unbiased.
        return sum(
            run.value / samples + (getval(run.value) - mean_reward) / (samples - 1) * run.score_term for run in runs
        )

    return _maximise_with_adam(estimate_expected_reward, steps, step_size)


def _maximise_with_lbfgs(objective: Callable[[], Number], max_steps: int) -> Learned:
    """Maximise the deterministic `objective` over the params that it reads, in at most `max_steps` iterations."""
    store = _ParameterStore()
    history = [store.differentiate_objective(objective)[0]]
    store.build_result(history)  # raises if the model has no params
    names = list(store.unconstrained)
    initial_position, unflatten = flatten([store.unconstrained[name] for name in names])

    def compute_loss(position: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negated objective and its gradient at `position`, the flattened unconstrained params.

        Where the objective cannot be evaluated, return a finite loss above the initial one, and a zero gradient.
        """
        store.unconstrained.update(zip(names, unflatten(position), strict=True))
        try:
            with np.errstate(all="ignore"):
                value, gradient = store.differentiate_objective(objective)
        except DomainError, ImpossibleError, OverflowError:
            # The line search overshot. It backtracks from a finite, worse loss, but would stop at an infinite one.
            return 1 + abs(history[0]) - history[0], np.zeros_like(position)
        return -value, -flatten([gradient[name] for name in names])[0]

    result = minimize(
        compute_loss,
        initial_position,
        jac=True,
        method="L-BFGS-B",
        callback=lambda intermediate_result: history.append(-float(intermediate_result.fun)),
        options={"maxiter": max_steps, "ftol": 1e-13, "gtol": 1e-8},
    )
    if result.status == 1:
        logger.warning("the fit did not converge in %d steps; raise steps", max_steps)
    store.unconstrained.update(zip(names, unflatten(result.x), strict=True))
    return store.build_result(history)


def _maximise_with_adam(objective: Callable[[], Number], step_count: int, step_size: float) -> Learned:
    """Maximise the stochastic `objective` by Adam, with `step_size` decaying to 0 over the second half of the steps.

    autograd's Adam has a fixed step size, and cannot add a param that is first declared in a later step.
    """
    if not 0 < step_size < math.inf:
        raise InputError(f"step_size must be positive, not {step_size}")
    store, history = _ParameterStore(), []
    moments: dict[str, tuple[int, Number, Number]] = {}
    mean_update_norm = 0.0
    store.differentiate_objective(objective)
    for step in range(step_count):
        value, gradient = store.differentiate_objective(objective)
        history.append(value)
        update_norm = 0.0
        for name, derivative in gradient.items():
            update_count, first_moment, second_moment = moments.get(name, (0, 0.0, 0.0))
            update_count = update_count + 1
            first_moment = 0.9 * first_moment + 0.1 * derivative
            second_moment = 0.99 * second_moment + 0.01 * derivative**2
            moments[name] = update_count, first_moment, second_moment
            update = (
                first_moment / (1 - 0.9**update_count) / (np.sqrt(second_moment / (1 - 0.99**update_count)) + 1e-12)
            )
            store.unconstrained[name] = (
                store.unconstrained[name] + step_size * min(1, 2 - 2 * step / step_count) * update
            )
            update_norm = max(update_norm, np.max(np.abs(update)))
        mean_update_norm = 0.9 * mean_update_norm + 0.1 * update_norm
    if mean_update_norm > 0.7:  # at an optimum the gradient's sign is noise, so the updates are small
        logger.warning("the params did not converge in %d steps; raise steps or step_size", step_count)
    return store.build_result(history)
