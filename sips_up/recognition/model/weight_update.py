"""Bayes' rule for one successor: the core update of the forward filter.

A *successor* is a transition, or several that lead to the same state. For successor m, observation o and agent type d,

    w'[goal, policy, d] = P(o | m) * ( slip * P(m | slip) * w[goal, policy, d]
                                     + (1 - slip) * ( planned[goal, policy, d, m]
                                                    + replanning[goal, policy, d] * P(m | goal, policy) ) )

Here planned is the weight whose stored plan has m next, replanning is the weight with no plan, and P(m | goal, policy)
comes from the agent model. A pause counts as a slip to waiting. So every search budget and every time of replanning is
summed over, and nothing is resampled.
"""

from typing import NamedTuple

import numpy as np

from sips_up.agents.model import PLAN_STEP
from sips_up.compilation.decorators import compile_allocating, compile_inline, compile_routine
from sips_up.planning.arrays import Ints, Records
from sips_up.probability.sums import sum_row
from sips_up.probability.weights import Floats

_TAKEN, _DROPPED = -1, -2  # sentinels for a plan step's new index


class ExecutionRates(NamedTuple):
    """The probabilities with which an agent deviates from its plan, and the pruning threshold for stored plans."""

    slip_prob: float
    pause_prob: float
    min_plan_fraction: float  # a stored plan is pruned below this fraction of the weight of its goal and policy
    plan_retention_probs: Floats  # by policy, the probability that a plan is kept for another step


@compile_allocating
def update_weights(
    rates: ExecutionRates,
    transitions: Records,
    likelihoods: Floats,
    successor_index: int,
    action_probs: Floats,
    stuck_probs: Floats,
    random_probs: Floats,
    old_weights: Floats,
    replanning_weights: Floats,
    old_plans: Records,
    old_plan_weights: Floats,
) -> tuple[Floats, float, float, float]:
    """Apply Bayes' rule to `old_weights[goal, policy, agent type]` for the successor of `transitions[successor_index]`.

    `likelihoods` is P(observation | transition). `action_probs[policy, goal, transition]`, `stuck_probs[policy, goal]`
    and `random_probs[slip or stuck, transition]` come from `Predictions`. `replanning_weights` is the part of
    `old_weights` that follows none of `old_plans`.

    Return (the new weights, their sum, the part of the sum due to slips, a plan factor). The factor multiplies the
    weight of each stored plan that predicted this successor.
    """
    new_weights = np.zeros(old_weights.shape)
    goal_count, policy_count, agent_type_count = old_weights.shape
    slip_prob, pause_prob = rates.slip_prob, rates.pause_prob
    deliberate_prob = (1 - slip_prob) * (1 - pause_prob)
    slip_likelihood = stuck_likelihood = plan_factor = 0.0
    choice_likelihoods = np.zeros(len(transitions))  # by intended transition: P(this successor, observation)
    for index in range(len(transitions)):
        transition = transitions[index]
        if transition["representative"] == successor_index:
            slip_likelihood += slip_prob * random_probs[0, index] * likelihoods[index]
            stuck_likelihood += random_probs[1, index] * likelihoods[index]
            plan_factor += deliberate_prob * transition["fraction"] * transition["probability"] * likelihoods[index]
            for intended_index in range(transition["choice"], len(transitions)):
                if transitions[intended_index]["choice"] != transition["choice"]:
                    break
                choice_likelihoods[intended_index] = transition["probability"] * likelihoods[index]
    pause_likelihood = (1 - slip_prob) * pause_prob * likelihoods[0] * (successor_index == 0)

    for goal in range(goal_count):
        for policy in range(policy_count):
            replan_likelihood = stuck_probs[policy, goal] * stuck_likelihood
            for index in range(len(transitions)):
                replan_likelihood += action_probs[policy, goal, index] * choice_likelihoods[index]
            for agent_type in range(agent_type_count):
                new_weights[goal, policy, agent_type] = (slip_likelihood + pause_likelihood) * old_weights[
                    goal, policy, agent_type
                ]
                new_weights[goal, policy, agent_type] += (
                    deliberate_prob * replan_likelihood * replanning_weights[goal, policy, agent_type]
                )
    _add_plan_weights(transitions, successor_index, plan_factor, old_plans, old_plan_weights, new_weights)
    mass = old_mass = 0.0
    for goal in range(goal_count):
        mass, old_mass = mass + sum_row(new_weights, goal), old_mass + sum_row(old_weights, goal)
    return new_weights, mass, slip_likelihood * old_mass, plan_factor


@compile_allocating
def advance_stored_plans(
    rates: ExecutionRates,
    action: int,
    plan_factor: float,
    old_plans: Records,
    old_plan_weights: Floats,
    new_plans: Records,
    replanning_weights: Floats,
    new_weights: Floats,
) -> tuple[Records, Floats]:
    """Return the remainders of those `old_plans` and `new_plans` whose first step is the action index `action`.

    The result is (`PLAN_STEP` records, their weights[step, agent type]). `new_plans` were just made by the agents in
    `replanning_weights`. `plan_factor` and `new_weights` come from `update_weights`: the first multiplies each weight,
    and steps that are negligible beside the second are pruned.
    """
    capacity, agent_type_count = len(old_plans) + len(new_plans), new_weights.shape[2]
    plans, plan_weights = np.empty(capacity, PLAN_STEP), np.zeros((capacity, agent_type_count))
    if capacity == 0:
        return plans, plan_weights
    new_plan_weights = np.zeros((len(new_plans), agent_type_count))
    for index in range(len(new_plans)):
        step = new_plans[index]
        for agent_type in range(agent_type_count):
            weight = replanning_weights[step["goal"], step["policy"], agent_type]
            new_plan_weights[index, agent_type] = weight * step["probability"]
    new_indices, retained_count = np.empty(capacity, np.int32), 0
    for steps, step_weights in ((old_plans, old_plan_weights), (new_plans, new_plan_weights)):
        retained_count = _append_plan_suffixes(
            rates,
            steps,
            step_weights,
            action,
            plan_factor,
            new_weights,
            new_indices,
            plans,
            plan_weights,
            retained_count,
        )
    return plans[:retained_count], plan_weights[:retained_count]


@compile_inline
def _add_plan_weights(
    transitions: Records,
    successor_index: int,
    plan_factor: float,
    plans: Records,
    plan_weights: Floats,
    new_weights: Floats,
) -> None:
    """Add to `new_weights[goal, policy, agent type]` the weight of the `plans` that predict the observed action.

    Those begin with any outcome of `transitions[successor_index]`. Their `plan_weights` are times `plan_factor`.
    """
    choice = choice_end = transitions[successor_index]["choice"]
    while choice_end < len(transitions) and transitions[choice_end]["choice"] == choice:
        choice_end += 1
    first_action = transitions[choice]["action"]  # the outcomes of an action have consecutive indices
    for index in range(len(plans)):
        step = plans[index]
        if step["parent"] < 0 and first_action <= step["action"] < first_action + choice_end - choice:
            for agent_type in range(new_weights.shape[2]):
                new_weights[step["goal"], step["policy"], agent_type] += plan_factor * plan_weights[index, agent_type]


@compile_routine
def _append_plan_suffixes(
    rates: ExecutionRates,
    steps: Records,
    step_weights: Floats,
    action: int,
    plan_factor: float,
    new_weights: Floats,
    new_indices: Ints,
    retained_steps: Records,
    retained_weights: Floats,
    retained_count: int,
) -> int:
    """Append to `retained_steps` and `retained_weights` the remainders of the plans that start with `action`.

    The plans are the trees in `steps`. Writing starts at row `retained_count`, and the new row count is returned.
    `step_weights[step, agent type]` is multiplied by `plan_factor` and the probability of keeping a plan. Steps that
    are then negligible beside `new_weights` are pruned. `new_indices` is scratch space.
    """
    for index in range(len(steps)):
        step = steps[index]
        if step["parent"] < 0:
            new_indices[index] = _TAKEN if step["action"] == action else _DROPPED
            continue
        parent, step_weight, policy_weight = new_indices[step["parent"]], 0.0, 0.0
        retention_factor = rates.plan_retention_probs[step["policy"]] * plan_factor
        for agent_type in range(step_weights.shape[1]):
            retained_weights[retained_count, agent_type] = step_weights[index, agent_type] * retention_factor
            step_weight += retained_weights[retained_count, agent_type]
            policy_weight += new_weights[step["goal"], step["policy"], agent_type]
        new_indices[index] = (
            _DROPPED if parent == _DROPPED or step_weight <= rates.min_plan_fraction * policy_weight else retained_count
        )
        if new_indices[index] == retained_count:
            retained_steps[retained_count] = step
            retained_steps[retained_count]["parent"] = parent
            retained_count += 1
    return retained_count
