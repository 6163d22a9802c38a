"""Hamiltonian Monte Carlo on the unconstrained values of a trace's continuous choices.

Metropolis-Hastings steps between trajectories update the discrete choices, and move the chain between executions that
make different sets of choices.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from sips_up.agent_models.arithmetic import Number, compute_value_and_gradient
from sips_up.agent_models.distributions.distribution import Distribution
from sips_up.agent_models.distributions.tables import Marginal
from sips_up.agent_models.errors import DomainError
from sips_up.agent_models.inference.diagnostics import summarise_chain
from sips_up.agent_models.inference.metropolis import MarkovChain
from sips_up.agent_models.inference.rejection import MAX_ATTEMPTS
from sips_up.agent_models.inference.traces import Address, Trace
from sips_up.agent_models.program import ExecutionAborted, Model
from sips_up.errors import check_count

_TARGET_ACCEPTANCE = 0.75
_DAMPING = 0.2  # dual averaging's γ; with the paper's 0.05, a short burn-in gives far too small a step size
_MAX_ENERGY_ERROR = 1000.0  # a trajectory whose energy error exceeds this has diverged
_ADAPTATION_WINDOWS = (0.1, 0.2, 0.4, 0.75)  # fractions of the burn-in at which the metric is re-estimated


class _ContinuousSubspace:
    """The executions of `model` that differ from `trace` only in the values of its differentiable choices."""

    def __init__(self, model: Model, trace: Trace) -> None:
        """Flatten the unconstrained values of the differentiable choices in `trace` into `initial_position`."""
        self.model, self.sites = model, trace.sites
        self.indices: dict[Address, Any] = {}  # each choice's indices in the position vector
        coordinates: list[float] = []
        for address, (distribution, point, _) in trace.sites.items():
            if distribution.differentiable and distribution.transform:
                unconstrained = distribution.transform.unconstrain_value(point)
                indices = len(coordinates) + np.arange(np.size(unconstrained)).reshape(np.shape(unconstrained))
                self.indices[address] = indices if indices.ndim else int(indices)
                coordinates.extend(np.ravel(unconstrained))
        self.initial_position = np.array(coordinates)

    def compute_trace(self, position: Number) -> tuple[Trace, Number]:
        """Run the model with its differentiable choices set from `position`, the vector of their unconstrained values.

        Return the trace and its log density, including the log Jacobian. Raise `ExecutionAborted` if that execution is
        impossible or makes a different set of choices.
        """
        log_jacobians = []

        def choose_point(address: Address, distribution: Distribution) -> Any:
            """Return the choice at `address`: from `position` if differentiable, else from the original trace."""
            if address not in self.sites:
                raise ExecutionAborted
            if address not in self.indices or not distribution.transform:
                return self.sites[address].point
            point, log_jacobian = distribution.transform.constrain_value(position[self.indices[address]])
            log_jacobians.append(log_jacobian)
            return point

        trace = Trace(self.model, choose_point)
        if not trace.is_possible or len(trace.sites) < len(self.sites):
            raise ExecutionAborted
        return trace, sum(log_jacobians, trace.log_joint)

    def differentiate_log_density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log density and its gradient at `position`, the differentiable choices' unconstrained values."""
        return compute_value_and_gradient(lambda x: self.compute_trace(x)[1], position)


class _StepSizeAdapter:
    """Dual averaging of the leapfrog step size towards `_TARGET_ACCEPTANCE` (Hoffman and Gelman, 2014)."""

    def __init__(self, step_size: float) -> None:
        """Start the adaptation from the leapfrog step size `step_size`."""
        self.current_size = self.averaged_size = step_size
        self._shrinkage_target = math.log(2 * step_size)
        self._mean_error = 0.0
        self._update_count = 0

    def update_size(self, acceptance: float) -> None:
        """Update `current_size` and `averaged_size`, given the last trajectory's `acceptance` probability."""
        self._update_count += 1
        self._mean_error += (_TARGET_ACCEPTANCE - acceptance - self._mean_error) / (self._update_count + 10)
        log_size = self._shrinkage_target - math.sqrt(self._update_count) / _DAMPING * self._mean_error
        self.current_size, weight = math.exp(min(max(log_size, -40), 40)), self._update_count**-0.75
        self.averaged_size = self.current_size**weight * self.averaged_size ** (1 - weight)


def _simulate_trajectory(
    chain: MarkovChain, subspace: _ContinuousSubspace, cholesky_factor: np.ndarray, step_size: float, step_count: int
) -> float:
    """Run `step_count` leapfrog steps, set `chain.trace` if the end is accepted, and return the acceptance probability.

    `cholesky_factor` is a square root of the posterior covariance, or a scalar. The momentum is in its whitened space.
    """
    position = subspace.initial_position
    momentum = chain.rng.standard_normal(len(subspace.initial_position))
    try:
        log_density, gradient = subspace.differentiate_log_density(position)
        initial_energy, log_ratio = momentum @ momentum / 2 - log_density, 0.0
        for _ in range(step_count):
            momentum = momentum + step_size / 2 * np.dot(gradient, cholesky_factor)
            position = position + step_size * np.dot(cholesky_factor, momentum)
            log_density, gradient = subspace.differentiate_log_density(position)
            momentum = momentum + step_size / 2 * np.dot(gradient, cholesky_factor)
            log_ratio = initial_energy - (momentum @ momentum / 2 - log_density)
            if not log_ratio > -_MAX_ENERGY_ERROR:
                return 0.0
    except ExecutionAborted, DomainError, OverflowError:
        return 0.0  # a divergence; the MH steps raise the error if the model's prior reaches such values
    acceptance = math.exp(min(log_ratio, 0.0))
    if chain.rng.random() < acceptance:
        chain.trace = subspace.compute_trace(position)[0]
    return acceptance


def _estimate_covariance_factor(positions: list[np.ndarray]) -> np.ndarray:
    """Return the Cholesky factor of the sample covariance of `positions`, shrunk towards its diagonal."""
    draw_count, dimension_count = len(positions), len(positions[0])
    covariance = np.atleast_2d(np.cov(positions, rowvar=False))
    # Correlations estimated from few draws are mostly noise.
    correlation_weight = draw_count / (draw_count + dimension_count) if draw_count > 2 * dimension_count else 0.0
    return np.linalg.cholesky(correlation_weight * covariance + (1 - correlation_weight) * np.diag(np.diag(covariance)))


def run_hamiltonian_monte_carlo(
    model: Model,
    samples: int = 1000,
    burn_in: int = 300,
    steps: int = 8,
    seed: int = 0,
    max_attempts: int = MAX_ATTEMPTS,
) -> Marginal:
    """Return the empirical distribution of `samples` draws of `model`'s value, one after each HMC trajectory.

    A trajectory has 1 to `steps` leapfrog steps. The first `burn_in` trajectories tune the step size and the mass
    matrix. At most `max_attempts` prior draws are tried to find a possible initial execution.
    """
    check_count("samples", samples)
    check_count("burn_in", burn_in, minimum=0)
    check_count("steps", steps)
    chain = MarkovChain(model, seed, max_attempts)
    # Each set of continuous choices has its own metric and step size.
    cholesky_factors: dict[tuple[Address, ...], np.ndarray] = {}
    adapters: dict[tuple[Address, ...], _StepSizeAdapter] = defaultdict(lambda: _StepSizeAdapter(0.1))
    window_positions: dict[tuple[Address, ...], list[np.ndarray]] = defaultdict(list)
    window_ends = {int(fraction * burn_in) for fraction in _ADAPTATION_WINDOWS}
    draws, acceptances, mh_step_count = [], [], 1
    for iteration in range(burn_in + samples):
        is_tuning = iteration < burn_in
        for _ in range(mh_step_count):
            chain.run_step(is_tuning)
        subspace, acceptance = _ContinuousSubspace(model, chain.trace), 1.0
        if addresses := tuple(subspace.indices):
            step_size = adapters[addresses].current_size if is_tuning else adapters[addresses].averaged_size
            with np.errstate(all="ignore"):
                step_count = int(chain.rng.integers(1, steps + 1))
                acceptance = _simulate_trajectory(
                    chain, subspace, cholesky_factors.get(addresses, np.array(1.0)), step_size, step_count
                )
        if not is_tuning:
            draws.append(chain.trace.value)
            acceptances.append(acceptance)
            continue
        # Run several MH steps for each choice that HMC cannot update: one costs less than a leapfrog step.
        mh_step_count = max(mh_step_count, 4 * (len(subspace.sites) - len(addresses)))
        if addresses:
            adapters[addresses].update_size(acceptance)
            window_positions[addresses].append(subspace.initial_position)
        if iteration in window_ends:
            for addresses, positions in window_positions.items():
                if len(positions) >= 10 and np.ptp(positions, axis=0).all():
                    cholesky_factors[addresses], adapters[addresses] = (
                        _estimate_covariance_factor(positions),
                        _StepSizeAdapter(0.4),
                    )
            window_positions.clear()
    return summarise_chain(draws, float(np.mean(acceptances)))
