"""Fitting an agent's types (`dispositions`) by the log loss of the true goal.

The features of each step hardly depend on the agent types, so the filter runs once to record them. Each evaluation of
the loss is then a forward pass that accumulates the evidence as the filter would, and a backward pass for the gradient.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import approx_fprime, minimize
from scipy.special import expit, logit, softmax

from sips_up.agents.mixture import FEATURE_NAMES, Agent, Disposition
from sips_up.compilation.decorators import compile_kernel
from sips_up.fitting.feature_recording import FeatureRecording
from sips_up.probability.weights import Floats, Indices
from sips_up.recognition.model.features import StackingModel, fill_evidence

type LossTarget = tuple[int, int, float]  # a row, a goal, and the weight of that log posterior in the loss

_LAST_ROW_WEIGHT = 0.25  # relative to the mean over the other rows, so that the final posterior is accurate too
_SHRINKAGE = 1e-3  # L2 penalty on the biases and on the log odds of the priors and rates
# A greater weight would amplify its feature's sampling noise. The weight of `arrival` is overestimated from data in
# which nearly every trajectory ends at the goal.
_MAX_FEATURE_WEIGHTS = np.array([1.0 if feature == "arrival" else 2.0 for feature in FEATURE_NAMES])
_BIAS_SCALE = 0.1  # a bias accumulates over all steps, so it is optimised on a finer scale
_MAX_LOG_ODDS = 8.0
_EPSILON = 1e-300


def build_goal_targets(goal: int, rows: Sequence[int], last_row: int | None) -> list[LossTarget]:
    """Return the (row, `goal`, weight) terms of a log loss, each of which stands for -weight * ln P(goal) at that row.

    `goal` indexes `task.goals`, and row n is the posterior after n observations. Each of `rows` has the weight 1 /
    len(rows), but row 0, the prior, is omitted. Unless it is None, `last_row` is added with `_LAST_ROW_WEIGHT`.
    """
    final_targets = [] if last_row is None else [(last_row, goal, _LAST_ROW_WEIGHT)]
    return [(row, goal, 1 / len(rows)) for row in rows if row] + final_targets


class _StepArrays(NamedTuple):
    """All recordings concatenated. The first axis of each array is the flattened [trajectory, row, goal]."""

    features: Floats
    dead_end: NDArray[np.bool_]
    unreachable: NDArray[np.bool_]
    recorded_posteriors: Floats  # row 0 of each trajectory is its prior
    corrections: Floats  # multipliers of the evidence, for what the features do not capture
    target_weights: Floats


class LogLossObjective:
    """The log loss on `recordings` of agents that differ only in their agent types and `hopeless_discount`.

    `targets` has the loss terms of each recording. Missed steps, state observations and so on are evidence that no
    feature captures. Given the `recording_agent`, each step gets a correction factor that reproduces its recorded
    posterior.
    """

    def __init__(
        self,
        recordings: Sequence[FeatureRecording],
        targets: Iterable[Iterable[LossTarget]],
        recording_agent: Agent | None = None,
    ) -> None:
        """Define the loss on `recordings`. `targets` has, for each, the (row, goal, weight) terms of its log loss.

        `recording_agent` is the agent with which they were recorded. If given, each step gets a correction factor so
        that `recording_agent` reproduces the recorded posteriors. The factor covers evidence that no feature captures.
        """
        self._goal_counts = np.array([recording.posteriors.shape[1] for recording in recordings])
        self._offsets = np.cumsum([0] + [recording.posteriors.size for recording in recordings])
        features, dead_end, unreachable, posteriors = (
            np.concatenate([array.ravel() for array in field_arrays]) for field_arrays in zip(*recordings, strict=True)
        )
        size = self._offsets[-1]
        self._steps = _StepArrays(
            features.reshape(size, -1), dead_end, unreachable, posteriors, np.ones(size), np.zeros(size)
        )
        for recording_targets, offset, goal_count in zip(targets, self._offsets, self._goal_counts, strict=False):
            for row, goal, weight in recording_targets:
                self._steps.target_weights[offset + row * goal_count + goal] += weight
        if recording_agent:
            self._evaluate_agent(recording_agent, update_corrections=True)

    def compute_posteriors(self, agent: Agent) -> list[Floats]:
        """Return for each recording the posteriors under `agent`, as [row, distinct goal] with the prior in row 0."""
        parts = np.split(self._evaluate_agent(agent)[0], self._offsets[1:-1])
        return [part.reshape(-1, goal_count) for part, goal_count in zip(parts, self._goal_counts, strict=True)]

    def compute_loss(self, agent: Agent) -> tuple[float, Floats]:
        """Return the log loss under `agent`, and its flattened gradient by `build_parameter_matrix(agent)`."""
        posteriors, gradient = self._evaluate_agent(agent)
        return float(-self._steps.target_weights @ np.log(posteriors + _EPSILON)), gradient.ravel()

    def fit_agent(self, initial_agent: Agent, rounds: int = 60, regularization: float = 0.0) -> Agent:
        """Return `initial_agent` with its agent types (`dispositions`) fitted in at most `rounds` iterations.

        A feature weight of 0 stays 0. The penalty added to the log loss is `regularization` times the squared distance
        from the initial parameters, plus a small L2 penalty on the biases and log odds.
        """
        space = _ParameterSpace(initial_agent)

        def compute_objective(values: Floats) -> tuple[float, Floats]:
            """Return the penalised log loss at the optimiser's vector `values`, and its gradient."""
            loss, gradient = self.compute_loss(space.build_agent(values))
            jacobian = approx_fprime(values, lambda point: build_parameter_matrix(space.build_agent(point)).ravel())
            shrinkage_values, offsets = values * space.shrinkage_mask, values - space.initial_values
            loss += float(_SHRINKAGE * shrinkage_values @ shrinkage_values + regularization * offsets @ offsets)
            return (loss, gradient @ jacobian + 2 * _SHRINKAGE * shrinkage_values + 2 * regularization * offsets)

        options = {"maxiter": rounds, "ftol": 1e-6}
        solution = minimize(compute_objective, space.initial_values, jac=True, bounds=space.bounds, options=options)
        return space.build_agent(solution.x)

    def _evaluate_agent(self, agent: Agent, update_corrections: bool = False) -> tuple[Floats, Floats]:
        """Return the flattened posteriors under `agent`, and the gradient of the loss as [agent type, parameter].

        With `update_corrections`, first set the correction factors so that `agent` reproduces the recorded posteriors.
        """
        parameters = build_parameter_matrix(agent)
        posteriors, gradient = np.empty(self._offsets[-1]), np.zeros_like(parameters)
        _run_forward_backward(
            parameters, agent.hopeless_discount or 0.0, self._steps, self._offsets, self._goal_counts,
            update_corrections, posteriors, gradient,
        )  # fmt: skip
        return posteriors, gradient


def build_parameter_matrix(agent: Agent) -> Floats:
    """Return a row for each type of `agent`: its feature weights, bias, prior and goal switching probability."""
    coefficients = StackingModel(agent, np.empty(0, np.bool_)).coefficients
    return np.column_stack([coefficients, agent.disposition_prior, agent.goal_change_probs])


class _ParameterSpace:
    """The mapping from the optimiser's vector to an agent, with the vector's initial values and bounds.

    The vector holds all feature weights; the scaled biases and then the prior log odds of the agent types after the
    first; and the log odds of the goal switching rates of the types that switch.
    """

    def __init__(self, initial_agent: Agent) -> None:
        """Encode the agent types of `initial_agent` as the optimiser's `initial_values`, and set their `bounds`."""
        self._initial_agent, parameters = initial_agent, build_parameter_matrix(initial_agent)
        self._can_switch_goal = np.array([agent_type.goal_change > 0 for agent_type in initial_agent.dispositions])
        weights, (biases, prior, rates) = parameters[:, :-3], parameters[:, -3:].T
        prior = np.maximum(prior, _EPSILON)
        other_values = np.concatenate(
            [biases[1:] / _BIAS_SCALE, np.log(prior[1:] / prior[0]), logit(rates[self._can_switch_goal])]
        )
        self.initial_values = np.append(weights, other_values.clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        self.shrinkage_mask = np.arange(len(self.initial_values)) >= weights.size
        self.bounds = [
            (0.0, upper_bound) for upper_bound in (np.maximum(_MAX_FEATURE_WEIGHTS, weights) * (weights > 0)).ravel()
        ]
        self.bounds += [(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)] * len(other_values)

    def build_agent(self, values: Floats) -> Agent:
        """Return the initial agent with the agent types (`dispositions`) encoded in the optimiser's vector `values`."""
        type_count = len(self._can_switch_goal)
        weights, biases, log_odds, logits = np.split(
            values, np.cumsum([type_count * len(FEATURE_NAMES), type_count - 1, type_count - 1])
        )
        prior, rates = softmax([0, *log_odds]), np.zeros(type_count)
        rates[self._can_switch_goal] = expit(logits)
        biases = np.append(self._initial_agent.dispositions[0].bias, _BIAS_SCALE * biases)
        rows = np.column_stack([rates / rates.max(), prior, weights.reshape(type_count, -1), biases])
        return replace(
            self._initial_agent,
            dispositions=tuple(Disposition(*row) for row in rows.tolist()),
            fickle_prior=float(prior[self._can_switch_goal].sum()),
            goal_change_prob=float(rates.max()),
        )


@compile_kernel
def _run_forward_backward(
    parameters: Floats,
    discount: float,
    steps: _StepArrays,
    offsets: Indices,
    goal_counts: Indices,
    update_corrections: bool,
    posteriors: Floats,
    gradient: Floats,
) -> None:
    """Write the posteriors of all trajectories in `steps` to `posteriors`, and add the loss's gradient to `gradient`.

    `parameters` and `gradient` have the layout of `build_parameter_matrix`. `posteriors` and the arrays of `steps` are
    flattened from [trajectory, row, goal]; `offsets` has the start of each trajectory in them, and then the end of the
    last. `discount` multiplies an unreachable goal's evidence, unless it is 0. With `update_corrections`,
    `steps.corrections` is set to reproduce the recorded posteriors.
    """
    coefficients = np.ascontiguousarray(parameters[:, :-2])
    for trajectory in range(len(goal_counts)):
        start, goal_count = offsets[trajectory], goal_counts[trajectory]
        shape = (offsets[trajectory + 1] - start) // goal_count, goal_count, len(parameters)
        weights, evidence, step_factors = np.empty(shape), np.empty(shape), np.empty(shape)
        for row in range(1, shape[0]):
            row_slice = slice(start + row * goal_count, start + (row + 1) * goal_count)
            fill_evidence(
                coefficients, discount, steps.unreachable[row_slice], steps.features[row_slice],
                steps.dead_end[row_slice], evidence[row],
            )  # fmt: skip
        _run_forward_pass(parameters, steps, start, update_corrections, evidence, weights, step_factors, posteriors)
        _run_backward_pass(discount, parameters, steps, start, evidence, weights, step_factors, posteriors, gradient)


@compile_kernel
def _run_forward_pass(
    parameters: Floats,
    steps: _StepArrays,
    start: int,
    update_corrections: bool,
    evidence: Floats,
    weights: Floats,
    step_factors: Floats,
    posteriors: Floats,
) -> None:
    """Filter the trajectory at offset `start` in `steps`, writing `weights`, `step_factors` and `posteriors`.

    `parameters` is from `build_parameter_matrix`, and `posteriors` is flattened like `steps`. The joint posterior
    `weights`, the normalised multipliers `step_factors` and the input `evidence` are [row, goal, agent type]. With
    `update_corrections`, `steps.corrections` is set to reproduce the recorded posteriors.
    """
    row_count, goal_count, type_count = weights.shape
    prior = steps.recorded_posteriors[start : start + goal_count]
    for goal in range(goal_count):
        posteriors[start + goal] = prior[goal]
        for agent_type in range(type_count):
            weights[0, goal, agent_type] = prior[goal] * parameters[agent_type, -2]
    for row in range(1, row_count):
        total, row_start = _EPSILON, start + row * goal_count
        for agent_type in range(type_count):
            switch_prob = parameters[agent_type, -1]
            switched_mass = switch_prob * weights[row - 1, :, agent_type].sum()
            for goal in range(goal_count):
                weight = (1 - switch_prob) * weights[row - 1, goal, agent_type] + switched_mass * prior[goal]
                weights[row, goal, agent_type] = weight * evidence[row, goal, agent_type]
        for goal in range(goal_count):
            weight = weights[row, goal].sum()
            if update_corrections:
                steps.corrections[row_start + goal] = steps.recorded_posteriors[row_start + goal] / max(weight, 1e-150)
            posteriors[row_start + goal] = weight * steps.corrections[row_start + goal]
            total += posteriors[row_start + goal]
        for goal in range(goal_count):
            posteriors[row_start + goal] /= total
            factor = steps.corrections[row_start + goal] / total
            for agent_type in range(type_count):
                weights[row, goal, agent_type] *= factor
                step_factors[row, goal, agent_type] = factor * evidence[row, goal, agent_type]


@compile_kernel
def _run_backward_pass(
    discount: float,
    parameters: Floats,
    steps: _StepArrays,
    start: int,
    evidence: Floats,
    weights: Floats,
    step_factors: Floats,
    posteriors: Floats,
    gradient: Floats,
) -> None:
    """Backpropagate the log loss of the trajectory at offset `start` in `steps`, and add the result to `gradient`.

    `parameters` and `gradient` have the layout of `build_parameter_matrix`. The other arrays are as `_run_forward_pass`
    left them. `discount` multiplies an unreachable goal's evidence, unless it is 0.
    """
    row_count, goal_count, type_count = weights.shape
    prior = steps.recorded_posteriors[start : start + goal_count]
    adjoints = np.zeros((goal_count, type_count))  # the gradient with respect to the current row's weights
    source_evidence = np.empty(goal_count)
    for row in range(row_count - 1, 0, -1):
        mean_adjoint, row_start = 0.0, start + row * goal_count
        for goal in range(goal_count):
            target_gradient = steps.target_weights[row_start + goal] / (posteriors[row_start + goal] + _EPSILON)
            for agent_type in range(type_count):
                adjoints[goal, agent_type] -= target_gradient
                mean_adjoint += adjoints[goal, agent_type] * weights[row, goal, agent_type]
        for agent_type in range(type_count):
            # A dead-end goal's evidence is computed from the other goals', so its gradient is distributed over them.
            dead_end_gradient, switch_adjoint = 0.0, 0.0
            for goal in range(goal_count):
                adjoints[goal, agent_type] -= mean_adjoint
                source_evidence[goal] = evidence[row, goal, agent_type]
                if discount and steps.dead_end[row_start + goal]:
                    dead_end_gradient += adjoints[goal, agent_type] * weights[row, goal, agent_type]
                    source_evidence[goal] = 0.0
                elif discount and steps.unreachable[row_start + goal]:
                    source_evidence[goal] /= discount
            total_evidence = source_evidence.sum()
            for goal in range(goal_count):
                log_gradient = adjoints[goal, agent_type] * weights[row, goal, agent_type]
                if total_evidence:
                    log_gradient = (
                        log_gradient + dead_end_gradient * source_evidence[goal] / total_evidence
                        if source_evidence[goal]
                        else 0.0
                    )
                for feature in range(steps.features.shape[1]):
                    gradient[agent_type, feature] += log_gradient * steps.features[row_start + goal, feature]
                gradient[agent_type, -3] += log_gradient
                adjoints[goal, agent_type] *= step_factors[row, goal, agent_type]
                switch_adjoint += prior[goal] * adjoints[goal, agent_type]
            for goal in range(goal_count):
                difference = switch_adjoint - adjoints[goal, agent_type]
                gradient[agent_type, -1] += difference * weights[row - 1, goal, agent_type]
                adjoints[goal, agent_type] += parameters[agent_type, -1] * difference
    for goal in range(goal_count):
        for agent_type in range(type_count):
            gradient[agent_type, -2] += prior[goal] * adjoints[goal, agent_type]
