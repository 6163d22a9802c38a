"""The filter's prediction step: between two actions, the agent may change its policy, goal or goal confusion.

For weights w[goal g, policy k, agent type d], in this order:

    w[g, k, d] <- (1 - policy_change) w[g, k, d] + policy_change P(k) sum over k' of w[g, k', d]
    w[g, k, d] <- (1 - goal_change[d]) w[g, k, d] + goal_change[d] P(g) sum over g' of w[g', k, d]

Then weight is transferred between each goal and its confused variants. Any change discards the agent's plan.
"""

from typing import NamedTuple

import numpy as np

from sips_up.agents.effective_goals import EffectiveGoals
from sips_up.agents.mixture import Agent
from sips_up.compilation.decorators import compile_allocating, compile_inline, compile_kernel, compile_routine
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Records, create_record_dtype
from sips_up.probability.sums import sum_row
from sips_up.probability.weights import Floats
from sips_up.recognition.model.belief import StateHypothesis
from sips_up.recognition.model.noise_rates import HIGH_NOISE_RATE, LOW_MISS_RATE, NoiseRateModel

_MIN_WEIGHT_FACTOR = 1e-200  # times the prior, a floor on weights so that no goal underflows to 0
_RATE_CHANGE_PROB = 1e-3  # the probability that the rate index is redrawn, at each step
_MAX_NOISY_GOAL_CHANGE_PROB = 0.005  # see `_TransitionParameters.noisy_goal_change_probs`
_EFFECTIVE_GOAL = create_record_dtype(prior="f8", confusion_change_prob="f8", variant_fraction="f8", parent_goal="i8")


class PredictedBelief(NamedTuple):
    """A state hypothesis after the prediction step, just before the agent's next action."""

    hypothesis: StateHypothesis
    replanning_weights: Floats  # the part of `hypothesis.weights` that has no stored plan
    mass: float  # the sum of `hypothesis.weights`
    miss_rate: float  # the posterior mean, as is `noise_rate`
    noise_rate: float


class _TransitionParameters(NamedTuple):
    """The constants that the kernel of the prediction step reads."""

    goals: Records
    policy_prior: Floats
    policy_change_prob: float
    goal_change_probs: Floats  # by agent type
    # A high goal change probability fitted by stacking mostly serves to discount outlier steps. When noise explains
    # those, it would discount valid steps too, so these lower probabilities apply.
    noisy_goal_change_probs: Floats
    rate_grid: Floats  # [0 for the miss rate or 1 for the noise rate, rate index]


class LatentDynamics:
    """The transition model of the latent variables, and their `prior[goal, policy, agent type]`."""

    def __init__(
        self, agent: Agent, effective_goals: EffectiveGoals, noise_model: NoiseRateModel, use_stacking: bool
    ) -> None:
        """Collect the probabilities with which `agent` changes its policy, goal and goal confusion between steps.

        With `use_stacking` (fitted feature weights in place of Bayes' rule), the probability of a goal change is capped
        while the observations appear noisy.
        """
        goal_records = np.empty(len(effective_goals.prior), _EFFECTIVE_GOAL)
        goal_change_probs = agent.goal_change_probs
        goal_records["prior"], goal_records["parent_goal"] = (effective_goals.prior, effective_goals.parent_goals)
        goal_records["confusion_change_prob"], goal_records["variant_fraction"] = (
            effective_goals.switch_probs,
            effective_goals.variant_fractions,
        )
        self._noise_model, self.pointer = noise_model, StructPointer(_TransitionParameters(
            goal_records, agent.kind_prior, float(agent.kind_change_prob), goal_change_probs,
            np.minimum(goal_change_probs, _MAX_NOISY_GOAL_CHANGE_PROB) if use_stacking else goal_change_probs,
            np.array([noise_model.miss_rates, noise_model.noise_rates]),
        ))  # fmt: skip
        self.prior = effective_goals.prior[:, None, None] * agent.kind_prior[:, None] * agent.disposition_prior

    def predict_belief(
        self, hypothesis: StateHypothesis, step_count: int, advance_time: bool = True
    ) -> PredictedBelief:
        """Return `hypothesis` after the changes of policy, goal and confusion that may precede the next action.

        `step_count` is the number of steps observed so far. Nothing changes if it is 0 or `advance_time` is false.
        """
        weights, rate_posterior, plan_weights, replanning_weights, mass, miss_rate, noise_rate = run_prediction_step(
            self.pointer, advance_time and step_count > 0, self._noise_model.get_rate_prior(step_count),
            hypothesis.weights, hypothesis.rate_posterior, hypothesis.plans, hypothesis.plan_weights,
        )  # fmt: skip
        predicted_hypothesis = StateHypothesis(
            hypothesis.state, hypothesis.previous_state, hypothesis.relaxed_state, weights, rate_posterior,
            hypothesis.plans, plan_weights, *hypothesis[7:],
        )  # fmt: skip
        return PredictedBelief(predicted_hypothesis, replanning_weights, mass, miss_rate, noise_rate)


@compile_kernel
def run_prediction_step(
    parameters_pointer: StructPointer[_TransitionParameters],
    advance_time: bool,
    rate_prior: Floats,
    weights: Floats,
    rate_posterior: Floats,
    plans: Records,
    plan_weights: Floats,
) -> tuple[Floats, Floats, Floats, Floats, float, float, float]:
    """Apply one step's changes of policy, goal and confusion, if `advance_time`, to copies of a hypothesis's arrays.

    The axes are `weights[goal, policy, agent type]`, `rate_posterior[goal, rate index]`, `rate_prior[rate index]` and
    `plan_weights[step of plans, agent type]`; a rate index is a point of the noise-rate grid. Return (weights, rate
    posterior, plan weights, the part of the weights with no stored plan, the sum of the weights, the mean miss rate,
    the mean noise rate).
    """
    parameters = parameters_pointer.value
    weights = weights.copy()
    rate_posterior = rate_posterior.copy()
    plan_weights = plan_weights.copy()
    if advance_time:
        _, miss_rate, noise_rate = _compute_mean_rates(parameters.rate_grid, rate_posterior, weights)
        is_noisy = miss_rate > LOW_MISS_RATE or noise_rate > HIGH_NOISE_RATE
        _apply_latent_transitions(
            parameters.goals, parameters.policy_prior, parameters.policy_change_prob,
            parameters.noisy_goal_change_probs if is_noisy else parameters.goal_change_probs,
            rate_prior, weights, rate_posterior, plans, plan_weights,
        )  # fmt: skip
    replanning_weights = weights.copy()
    _subtract_plan_weights(plans, plan_weights, replanning_weights)
    mass, miss_rate, noise_rate = _compute_mean_rates(parameters.rate_grid, rate_posterior, weights)
    return weights, rate_posterior, plan_weights, replanning_weights, mass, miss_rate, noise_rate


@compile_allocating
def _apply_latent_transitions(
    goals: Records,
    policy_prior: Floats,
    policy_change_prob: float,
    goal_change_probs: Floats,
    rate_prior: Floats,
    weights: Floats,
    rate_posterior: Floats,
    plans: Records,
    plan_weights: Floats,
) -> None:
    """Update `weights`, `rate_posterior` and `plan_weights` in place for changes of policy, goal and confusion.

    Their axes are [goal, policy, agent type], [goal, rate index] and [step of `plans`, agent type]. `goals` holds
    `_EFFECTIVE_GOAL` records, and `goal_change_probs` is by agent type. A change discards the agent's stored plan.
    """
    goal_count, policy_count, agent_type_count = weights.shape
    weights_before_confusion = np.zeros(goal_count)
    _mix_rate_posteriors(
        goals, goal_change_probs, rate_prior, weights, rate_posterior, np.zeros(rate_posterior.shape[1])
    )
    for agent_type in range(agent_type_count):
        type_weights, goal_change_prob = weights[:, :, agent_type], goal_change_probs[agent_type]
        for goal in range(goal_count):
            total = 0.0
            for policy in range(policy_count):
                total += type_weights[goal, policy]
            for policy in range(policy_count):
                type_weights[goal, policy] += policy_change_prob * (
                    total * policy_prior[policy] - type_weights[goal, policy]
                )
        for policy in range(policy_count):
            total = 0.0
            for goal in range(goal_count):
                total += type_weights[goal, policy]
            for goal in range(goal_count):
                prior = goals[goal]["prior"]
                weight = type_weights[goal, policy] + goal_change_prob * (total * prior - type_weights[goal, policy])
                type_weights[goal, policy] = weights_before_confusion[goal] = max(weight, _MIN_WEIGHT_FACTOR * prior)
            if goals[goal_count - 1]["parent_goal"] != goal_count - 1:
                _apply_goal_confusion(goals, weights_before_confusion, type_weights[:, policy])
        for step in range(len(plans)):
            confusion_stay_prob = 1 - goals[plans[step]["goal"]]["confusion_change_prob"]
            plan_weights[step, agent_type] *= (1 - policy_change_prob) * (1 - goal_change_prob) * confusion_stay_prob


@compile_inline
def _apply_goal_confusion(goals: Records, old_weights: Floats, new_weights: Floats) -> None:
    """Transfer weight in `new_weights[goal]` between goals and their variants with two objects exchanged.

    The amount is `old_weights[goal]` times the `confusion_change_prob` in the records `goals`.
    """
    for goal in range(len(goals)):
        goal_record, parent_goal = goals[goal], goals[goal]["parent_goal"]
        new_weights[goal] -= old_weights[goal] * goal_record["confusion_change_prob"]
        if parent_goal != goal:
            new_weights[parent_goal] += old_weights[goal] * goal_record["confusion_change_prob"]
            new_weights[goal] += (
                old_weights[parent_goal] * goals[parent_goal]["confusion_change_prob"] * goal_record["variant_fraction"]
            )


@compile_inline
def _mix_rate_posteriors(
    goals: Records,
    goal_change_probs: Floats,
    rate_prior: Floats,
    weights: Floats,
    rate_posterior: Floats,
    pooled_posterior: Floats,
) -> None:
    """Update `rate_posterior[goal, rate index]`, the posterior over noise rates, in place for one step's goal changes.

    The part of `weights[goal, policy, agent type]` that changes goal, by `goal_change_probs[agent type]`, keeps its
    rates. The rates are then redrawn from `rate_prior` with probability `_RATE_CHANGE_PROB`. `pooled_posterior` is
    scratch space by rate index, and must be zero on entry.
    """
    total_switching_weight = 0.0
    for goal in range(len(goals)):
        switching_weight = _split_weight_by_goal_change(weights, goal, goal_change_probs)[0]
        total_switching_weight += switching_weight
        for rate_index in range(len(rate_prior)):
            pooled_posterior[rate_index] += switching_weight * rate_posterior[goal, rate_index]
    for goal in range(len(goals)):
        staying_weight = _split_weight_by_goal_change(weights, goal, goal_change_probs)[1] + 1e-300
        goal_prior = goals[goal]["prior"]
        total = staying_weight + goal_prior * total_switching_weight
        for rate_index in range(len(rate_prior)):
            mixed_prob = (
                staying_weight / total * rate_posterior[goal, rate_index]
                + goal_prior * pooled_posterior[rate_index] / total
            )
            rate_posterior[goal, rate_index] = mixed_prob + _RATE_CHANGE_PROB * (rate_prior[rate_index] - mixed_prob)


@compile_inline
def _split_weight_by_goal_change(weights: Floats, goal: int, goal_change_probs: Floats) -> tuple[float, float]:
    """Return the sum of `weights[goal]` as (the part that redraws its goal, the part that keeps it).

    `weights` is [goal, policy, agent type], and `goal_change_probs` is by agent type.
    """
    switching_weight = staying_weight = 0.0
    for policy in range(weights.shape[1]):
        for agent_type in range(weights.shape[2]):
            switching_weight += weights[goal, policy, agent_type] * goal_change_probs[agent_type]
            staying_weight += weights[goal, policy, agent_type] * (1 - goal_change_probs[agent_type])
    return switching_weight, staying_weight


@compile_routine
def _compute_mean_rates(rate_grid: Floats, rate_posterior: Floats, weights: Floats) -> tuple[float, float, float]:
    """Return (the sum of `weights`, the posterior mean miss rate, the posterior mean noise rate).

    `weights` is [goal, policy, agent type] and `rate_posterior` is [goal, rate index]. The two rows of `rate_grid` are
    the miss rates and the noise rates, by rate index.
    """
    mass = miss_rate_sum = noise_rate_sum = 0.0
    for goal in range(len(weights)):
        weight = sum_row(weights, goal)
        mass += weight
        for rate_index in range(rate_posterior.shape[1]):
            miss_rate_sum += weight * rate_posterior[goal, rate_index] * rate_grid[0, rate_index]
            noise_rate_sum += weight * rate_posterior[goal, rate_index] * rate_grid[1, rate_index]
    return mass, miss_rate_sum / mass, noise_rate_sum / mass


@compile_routine
def _subtract_plan_weights(plans: Records, plan_weights: Floats, weights: Floats) -> None:
    """Subtract from `weights[goal, policy, agent type]` in place the weight that follows `plans`, with a floor of 0.

    That is the `plan_weights[step, agent type]` of each plan's first step.
    """
    for index in range(len(plans)):
        step = plans[index]
        for agent_type in range(weights.shape[2] if step["parent"] < 0 else 0):
            remaining_weight = weights[step["goal"], step["policy"], agent_type]
            remaining_weight -= plan_weights[index, agent_type]
            weights[step["goal"], step["policy"], agent_type] = max(remaining_weight, 0.0)
