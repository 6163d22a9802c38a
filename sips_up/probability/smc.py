"""Weights and resampling for sequential Monte Carlo. The caller stores and propagates the particles:

smc = SMC(np.zeros(particle_count), rng)
for observation in observations:
    if (ancestors := smc.resample_particles()) is not None:
        particles = particles[ancestors]
    particles = propagate_particles(particles)
    smc.update_weights(compute_log_likelihoods(particles, observation))
"""

import numpy as np
from numpy.typing import ArrayLike

from sips_up.probability.weights import (
    Floats,
    Indices,
    compute_effective_sample_size,
    normalise_log_weights,
    resample_residual,
)


class SMC:
    """The weights and marginal likelihood of a particle population, and with `trace_lineages` its ancestry.

    It resamples when the effective sample size falls below `resample_threshold` times the particle count.
    """

    def __init__(
        self,
        log_weights: ArrayLike,
        rng: np.random.Generator,
        resample_threshold: float = 0.25,
        trace_lineages: bool = False,
    ) -> None:
        """Start from the particles' unnormalised `log_weights`. `trace_lineages` enables `compute_lineages`.

        Resampling occurs when the effective sample size is below `resample_threshold` times the particle count.
        """
        self.probabilities: Floats = normalise_log_weights(log_weights)[0]
        self.log_marginal_likelihood = 0.0
        self.log_weights = np.array(log_weights, dtype=np.float64) - normalise_log_weights(log_weights)[1]
        self._rng = rng
        self._resample_threshold = resample_threshold
        self._ancestors: Indices | None = None
        self._ancestor_history: list[Indices | None] | None = [] if trace_lineages else None

    @property
    def effective_sample_size(self) -> float:
        return compute_effective_sample_size(self.probabilities)

    def update_weights(self, log_increments: ArrayLike) -> float:
        """Add one observation's `log_increments` to the log weights, and return its log predictive probability.

        If every particle would have zero weight, the result is -inf and the weights are unchanged.
        """
        if self._ancestor_history is not None:
            self._ancestor_history.append(self._ancestors)
        self._ancestors = None
        log_weights = self.log_weights + np.asarray(log_increments)
        probabilities, log_total = normalise_log_weights(log_weights)
        if log_total > -np.inf:
            self.probabilities, self.log_weights = probabilities, log_weights - log_total
        self.log_marginal_likelihood += log_total
        return log_total

    def resample_particles(self) -> Indices | None:
        """Resample, and return each particle's ancestor index; or return None if the effective sample size suffices."""
        particle_count = len(self.probabilities)
        if self.effective_sample_size >= self._resample_threshold * particle_count:
            return None
        ancestors = resample_residual(self.probabilities, self._rng)
        return self._record_resampling(ancestors, np.full(particle_count, -np.log(particle_count)))

    def resample_within_strata(self, strata: Indices) -> Indices | None:
        """Resample each stratum separately, and return each particle's ancestor index, or None if not needed.

        `strata` labels each particle. Resampling is needed if any stratum's effective sample size is too low. Each
        stratum of nonzero weight keeps its total weight, and gets an equal number of particles.
        """
        particle_count, nonzero_indices = len(strata), (self.log_weights > -np.inf).nonzero()[0]
        order = nonzero_indices[strata[nonzero_indices].argsort(kind="stable")]
        _, starts, stratum_indices = np.unique(strata[order], return_index=True, return_inverse=True)
        log_totals = np.logaddexp.reduceat(self.log_weights[order], starts)
        fractions = np.exp(self.log_weights[order] - log_totals[stratum_indices])
        if 1 / np.add.reduceat(fractions**2, starts).max() >= self._resample_threshold * particle_count / len(starts):
            return None
        # Systematic resampling: stratum s covers the interval [s, s + 1) of the cumulative `fractions`.
        new_strata = np.arange(particle_count) * len(starts) // particle_count
        counts = np.bincount(new_strata)
        offsets = (
            np.arange(particle_count) - new_strata.searchsorted(new_strata) + self._rng.random(len(starts))[new_strata]
        )
        positions = fractions.cumsum().searchsorted(new_strata + offsets / counts[new_strata])
        positions = positions.clip(starts[new_strata], np.append(starts[1:], len(order))[new_strata] - 1)
        return self._record_resampling(order[positions], (log_totals - np.log(counts))[new_strata])

    def _record_resampling(self, ancestors: Indices, log_weights: Floats) -> Indices:
        """Store a resampling's normalised `log_weights` and each particle's ancestor index, and return `ancestors`."""
        self._ancestors = ancestors if self._ancestors is None else self._ancestors[ancestors]
        self.probabilities, self.log_weights = np.exp(log_weights), log_weights
        return ancestors

    def compute_lineages(self) -> Indices:
        """Return [t, i]: the index, at the t-th `update_weights`, of the ancestor of the current particle i."""
        if self._ancestor_history is None:
            raise ValueError("lineages are kept only with trace_lineages=True")
        particle_count = len(self.probabilities)
        indices = np.arange(particle_count) if self._ancestors is None else self._ancestors
        lineages = np.empty((len(self._ancestor_history), particle_count), dtype=np.intp)
        for step, ancestors in reversed(list(enumerate(self._ancestor_history))):
            lineages[step] = indices
            if ancestors is not None:
                indices = ancestors[indices]
        return lineages
