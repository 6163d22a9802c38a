"""The E-step: the posterior over latent labels given the controls, exactly or by a particle filter.

Demonstrations are concatenated; `starts` has the index of each one's first step, then the step count. The label before
a demonstration's first step is label 0.
"""

from typing import NamedTuple, Protocol

import numpy as np

from sips_up.compilation.decorators import compile_kernel
from sips_up.probability.smc import SMC
from sips_up.probability.weights import Floats, Indices


class Likelihood(Protocol):
    """A differentiable log-likelihood of transition probabilities, to which a program is fitted."""

    def __call__(self, transitions: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood of the label probabilities `transitions[from, to, step]`, and its gradient.

        For a likelihood that is exact, the gradient times `transitions` is the expected count of each transition.
        """


class CountLikelihood:
    """The `Likelihood` of fixed, possibly fractional, transition `counts[from, to, step]`."""

    def __init__(self, counts: Floats) -> None:
        """Store the non-zero entries of `counts[from label, to label, step]`, which may be fractional."""
        self._nonzero_indices = np.flatnonzero(counts)
        self._counts = counts.ravel()[self._nonzero_indices]

    def __call__(self, transitions: Floats) -> tuple[float, Floats]:
        """Return `sum(counts * log(transitions))`, and its gradient in `transitions[from, to, step]`."""
        probabilities = transitions.ravel()[self._nonzero_indices]
        gradient = np.zeros(transitions.shape)
        gradient.ravel()[self._nonzero_indices] = self._counts / probabilities
        return float(self._counts @ np.log(probabilities)), gradient


class ControlLikelihood:
    """The `Likelihood` of the recorded controls, with the labels summed out by forward-backward."""

    def __init__(self, log_emissions: Floats, starts: Indices, emission_floor: float) -> None:
        """Store `log_emissions[step, label]`, the log density of each step's controls.

        `starts` has the index of each demonstration's first step, then the step count. Each label's density is raised
        to at least `emission_floor` times that of the step's best label.
        """
        max_log_emissions = log_emissions.max(axis=1, keepdims=True)
        self._emissions = np.maximum(np.exp(log_emissions - max_log_emissions), emission_floor, order="C")
        self._log_offset, self._starts = float(max_log_emissions.sum()), starts

    def __call__(self, transitions: Floats) -> tuple[float, Floats]:
        """Return the controls' log-likelihood, labels summed out, and its gradient in `transitions[from, to, step]`."""
        gradient = np.empty(transitions.shape)
        log_likelihood = _run_forward_backward(transitions, self._emissions, self._starts, gradient)
        return log_likelihood + self._log_offset, gradient

    def compute_open_loop_likelihood(self, transitions: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood of the controls given only the states, and its gradient in `transitions`.

        The exact likelihood conditions on past controls, so it penalises a missed switch for one step. This one
        penalises every step until the label is correct again, as when the policy is executed.
        """
        gradient = np.empty(transitions.shape)
        log_likelihood = _compute_open_loop_likelihood(transitions, self._emissions, self._starts, gradient)
        return log_likelihood + self._log_offset, gradient

    def compute_expected_counts(self, transitions: Floats) -> Floats:
        """Return the posterior probability of each transition, `[from, to, step]`, under the prior `transitions`."""
        return self(transitions)[1] * transitions

    def sample_counts(self, transitions: Floats, particle_count: int, rng: np.random.Generator) -> Floats:
        """Return a particle estimate of each label transition's posterior probability, `[from, to, step]`.

        `transitions` is the prior, and the estimate is from the lineages of `particle_count` particles.
        """
        counts = np.zeros(transitions.shape)
        for start, stop in zip(self._starts[:-1], self._starts[1:], strict=True):
            sequences, weights = self._run_particle_filter(transitions, range(start, stop), particle_count, rng)
            previous_labels = np.vstack([np.zeros(particle_count, dtype=np.intp), sequences[:-1]])
            steps = np.arange(start, stop)[:, None]
            np.add.at(counts, (previous_labels, sequences, steps), np.broadcast_to(weights, previous_labels.shape))
        return counts

    def _run_particle_filter(
        self, transitions: Floats, steps: range, particle_count: int, rng: np.random.Generator
    ) -> tuple[Indices, Floats]:
        """Filter the labels over one demonstration's time `steps`, under the prior `transitions[from, to, step]`.

        Return each final particle's lineage of label indices, `[step, particle]`, and the particles' normalised
        weights.
        """
        smc = SMC(np.zeros(particle_count), rng, resample_threshold=0.5, trace_lineages=True)
        labels, label_history = np.zeros(particle_count, dtype=np.intp), []
        for step in steps:
            if (ancestors := smc.resample_particles()) is not None:
                labels = labels[ancestors]
            # Sample from the locally optimal proposal, which also finds switches of low prior probability.
            cumulative_weights = np.cumsum(transitions[:, :, step] * self._emissions[step], axis=1)[labels]
            totals = cumulative_weights[:, -1]
            labels = (cumulative_weights < (rng.random(particle_count) * totals)[:, None]).sum(axis=1)
            smc.update_weights(np.log(totals))
            label_history.append(labels)
        return np.take_along_axis(np.array(label_history), smc.compute_lineages(), axis=1), smc.probabilities


class WeightedLikelihood(NamedTuple):
    """A `Likelihood` that is the weighted mean of two log-likelihoods."""

    first: Likelihood
    second: Likelihood
    second_weight: float  # `first` has weight 1 - second_weight

    def __call__(self, transitions: Floats) -> tuple[float, Floats]:
        """Return the weighted mean of two log-likelihoods of `transitions[from, to, step]`, and its gradient."""
        (first_value, gradient) = self.first(transitions)
        (second_value, second_gradient) = self.second(transitions)
        gradient *= 1.0 - self.second_weight
        second_gradient *= self.second_weight
        gradient += second_gradient
        return first_value + self.second_weight * (second_value - first_value), gradient


def get_previous_labels(labels: Indices, starts: Indices) -> Indices:
    """Return the label index before each time step of `labels`, which is 0 at a demonstration's first step.

    `starts` has the index of each demonstration's first step, then the step count.
    """
    previous_labels = np.roll(labels, 1)
    previous_labels[starts[:-1]] = 0
    return previous_labels


def count_transitions(labels: Indices, starts: Indices, label_count: int) -> Floats:
    """Return the one-hot transition counts `[from, to, step]` of `labels`, which has a label index for each step.

    `starts` has the index of each demonstration's first step, which follows label 0, then the step count.
    """
    counts = np.zeros((label_count, label_count, len(labels)))
    counts[get_previous_labels(labels, starts), labels, np.arange(len(labels))] = 1.0
    return counts


@compile_kernel
def _run_forward_backward(transitions: Floats, emissions: Floats, starts: Indices, gradient: Floats) -> float:
    """Return the log-likelihood of a hidden Markov model, and write its derivative in `transitions` to `gradient`.

    `transitions` is `[from, to, step]`, and `emissions[step, label]` has the observations' densities. `starts` has the
    index of each demonstration's first step, which follows label 0, then the step count.
    """
    step_count, label_count = emissions.shape
    forward, scale = np.zeros((step_count + 1, label_count)), np.empty(step_count)
    backward, weighted_probs = np.empty(label_count), np.empty(label_count)
    log_likelihood, product = 0.0, 1.0
    for run in range(len(starts) - 1):
        start, stop = starts[run], starts[run + 1]
        for label in range(label_count):
            forward[start, label] = label == 0
        for step in range(start, stop):
            evidence = 0.0
            for target in range(label_count):
                prior = 0.0
                for source in range(label_count):
                    prior += forward[step, source] * transitions[source, target, step]
                weighted_probs[target] = prior * emissions[step, target]
                evidence += weighted_probs[target]
            scale[step] = 1.0 / evidence
            for target in range(label_count):
                forward[step + 1, target] = weighted_probs[target] * scale[step]
            product *= evidence
            if product < 1e-100:  # take the logarithm only when underflow is near
                log_likelihood, product = log_likelihood + np.log(product), 1.0
        backward[:] = 1.0
        for step in range(stop - 1, start - 1, -1):
            for target in range(label_count):
                weighted_probs[target] = backward[target] * emissions[step, target] * scale[step]
            for source in range(label_count):
                backward_sum = 0.0
                for target in range(label_count):
                    gradient[source, target, step] = forward[step, source] * weighted_probs[target]
                    backward_sum += transitions[source, target, step] * weighted_probs[target]
                backward[source] = backward_sum
    return log_likelihood + np.log(product)


@compile_kernel
def propagate_label_probs(transitions: Floats, starts: Indices) -> Floats:
    """Return the prior probabilities `[step, label]` under `transitions[from, to, step]`, ignoring the controls.

    `starts` has the index of each demonstration's first step, which follows label 0, then the step count. The result is
    the exact mean of all label sequences that a policy could sample along the recorded states.
    """
    label_count, _, step_count = transitions.shape
    label_probs = np.empty((step_count, label_count))
    for run in range(len(starts) - 1):
        for target in range(label_count):
            label_probs[starts[run], target] = transitions[0, target, starts[run]]
        for step in range(starts[run] + 1, starts[run + 1]):
            for target in range(label_count):
                probability = 0.0
                for source in range(label_count):
                    probability += label_probs[step - 1, source] * transitions[source, target, step]
                label_probs[step, target] = probability
    return label_probs


@compile_kernel
def _compute_open_loop_likelihood(transitions: Floats, emissions: Floats, starts: Indices, gradient: Floats) -> float:
    """Return the sum over steps of the log mean of `emissions[step, label]` under that step's prior over labels.

    The prior is `propagate_label_probs(transitions, starts)`, which ignores all emissions. Write the derivative in
    `transitions[from, to, step]` to `gradient`.
    """
    label_probs, label_count = propagate_label_probs(transitions, starts), len(transitions)
    backward, label_gradient = np.empty(label_count), np.empty(label_count)
    log_likelihood, product = 0.0, 1.0
    for run in range(len(starts) - 1):
        backward[:] = 0.0
        for step in range(starts[run + 1] - 1, starts[run] - 1, -1):
            evidence = 0.0
            for label in range(label_count):
                evidence += label_probs[step, label] * emissions[step, label]
            for label in range(label_count):
                label_gradient[label] = backward[label] + emissions[step, label] / evidence
            for source in range(label_count):
                source_prob = label_probs[step - 1, source] if step > starts[run] else 1.0 * (source == 0)
                backward_sum = 0.0
                for target in range(label_count):
                    gradient[source, target, step] = source_prob * label_gradient[target]
                    backward_sum += transitions[source, target, step] * label_gradient[target]
                backward[source] = backward_sum
            product *= evidence
            if product < 1e-100:
                log_likelihood, product = log_likelihood + np.log(product), 1.0
    return log_likelihood + np.log(product)
