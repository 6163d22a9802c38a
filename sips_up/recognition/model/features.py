"""Stacked evidence: how strongly an action supports each goal.

The mixture of policies predicts actions well, but each policy has biases that real agents lack, and Bayes' rule would
treat those as evidence. So the evidence is a weighted product of several *features*, with weights fitted to the log
loss of the goal (stacking: Yao, Vehtari, Simpson and Gelman, 2018):

    evidence[goal, d] = exp(bias[d] + sum over features f of weight[d, f] * feature[goal, f])

    likelihood    log P(action | goal) under the mixture, minus its maximum over goals
    plan_share    the log of the fraction of the goal's relaxed plans that contain the action, minus its maximum
    next_step     the same, with the fraction divided by its sum over all applicable actions
    arrival       the log of the goal's literal count if the action achieves it, since many literals seldom
                  become true by chance; the negative of that if the goal held already and the agent acted
    waste         minus the action's regret; see `plans.repair`
    fresh_waste   minus the change in log(1 + accumulated regret / scale)
    dead_end      -1 if the action makes the goal unreachable

An agent with few successors often picks a good one by luck, and a bad one because none is better. So with
`weigh_choices`, all features but `arrival` and `dead_end` are scaled by the log of the number of successors.

Here d is the agent type. The evidence redistributes weight among goals and agent types, and is normalised to keep the
total that the mixture gave the action. With only `likelihood`, at weight 1, this is Bayes' rule.
"""

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import ADDITIVE_COST, PLAN_FRACTION, RELAXED_PLAN_COST
from sips_up.agents.mixture import FEATURE_NAMES, Agent, Disposition
from sips_up.agents.relaxed_plan_policy import PLAN_FRACTION_SMOOTHING
from sips_up.compilation.decorators import compile_allocating, compile_inline, compile_routine
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Records
from sips_up.planning.search.stochastic_astar import AStar
from sips_up.planning.world.compiled_task import CompiledTask, is_goal_satisfied
from sips_up.planning.world.state import States
from sips_up.probability.sums import sum_row
from sips_up.probability.weights import Floats
from sips_up.recognition.model.belief import StateHypothesis
from sips_up.recognition.plans.repair import DEAD_END, LOG_REGRET_CHANGE, REGRET

_LIKELIHOOD, _NEXT_STEP, _PLAN_FRACTION, _ARRIVAL, _REGRET, _LOG_REGRET_CHANGE, _DEAD_END = range(len(FEATURE_NAMES))
_MIN_RELATIVE_EVIDENCE = 1e-3  # in `apply_goal_evidence`, as a fraction of the maximum over goals
# Numbers of successors, including waiting. At the reference, features are scaled by 1.
_MIN_BRANCHING, _REFERENCE_BRANCHING, _MAX_BRANCHING = (3, 4, 16)
_FRACTION_SMOOTHING = 0.01  # divided by the number of transitions and added to the probability in `next_step`


class StackingModel:
    """The feature weights of `agent`, as `coefficients[agent type, feature]` with the bias in the last column."""

    def __init__(self, agent: Agent, unreachable: NDArray[np.bool_]) -> None:
        """Collect the feature weights of `agent`. `unreachable[goal]` is true if it has no plan from the start."""

        def get_coefficients(agent_type: Disposition) -> list[float]:
            return [getattr(agent_type, name) for name in (*FEATURE_NAMES, "bias")]

        self.coefficients = np.array([get_coefficients(agent_type) for agent_type in agent.dispositions], np.float64)
        self.discount = agent.hopeless_discount or 0.0
        self.unreachable = unreachable
        self.needs_incumbent_plans = bool(self.coefficients[:, _REGRET : _DEAD_END + 1].any())
        has_default_coefficients = bool((self.coefficients == get_coefficients(Disposition())).all())
        self.is_bayes = has_default_coefficients and not self.discount
        self.scale_by_branching = agent.weigh_choices and not has_default_coefficients


def apply_goal_evidence(hypothesis: StateHypothesis, evidence: Floats) -> None:
    """Multiply the weights of `hypothesis` in place by `evidence[goal]`, and rescale them to their old total.

    The evidence has a floor of `_MIN_RELATIVE_EVIDENCE` times its maximum. `hypothesis` must not be in a `Belief` yet.
    """
    factors = np.maximum(evidence / max(evidence.max(), 1e-300), _MIN_RELATIVE_EVIDENCE)
    goal_weights = hypothesis.weights.sum(axis=(1, 2))
    factors *= goal_weights.sum() / (goal_weights @ factors)
    hypothesis.weights[:] *= factors[:, None, None]
    hypothesis.plan_weights[:] *= factors[hypothesis.plans["goal"], None]


@compile_routine
def fill_features(
    astar_pointer: StructPointer[AStar],
    old_weights: Floats,
    new_weights: Floats,
    relaxed_features: Floats,
    estimates: Floats,
    transitions: Records,
    successors: States,
    successor_index: int,
    repair_features: Floats,
    features: Floats,
    is_dead_end: NDArray[np.bool_],
) -> None:
    """Fill `features[goal, feature]` for `transitions[successor_index]`, and `is_dead_end[goal]` if h_add is inf.

    `old_weights` and `new_weights`, [goal, policy, agent type], are from before and after Bayes' rule.
    `relaxed_features` and `estimates` are the `RelaxedPlanFeatures` of the state before the action, and
    `repair_features` comes from `update_incumbent_plans`. Either may be empty, which leaves its features at 0.
    """
    for goal in range(len(features)):
        is_dead_end[goal] = False
        for feature in range(features.shape[1]):
            features[goal, feature] = 0.0
        old_goal_weight = sum_row(old_weights, goal)
        if old_goal_weight > 0:
            features[goal, _LIKELIHOOD] = np.log(max(sum_row(new_weights, goal) / old_goal_weight, 1e-300))
    _subtract_maximum(old_weights, features, _LIKELIHOOD)
    if relaxed_features.shape[1]:
        _fill_relaxed_plan_fractions(
            old_weights, relaxed_features, estimates, transitions, successor_index, features, is_dead_end
        )
    if successor_index > 0:
        _fill_arrival_features(astar_pointer.value.compiled_task, successors, successor_index, features)
    for goal in range(len(repair_features)):
        features[goal, _REGRET] = -repair_features[goal, REGRET]
        features[goal, _LOG_REGRET_CHANGE] = -repair_features[goal, LOG_REGRET_CHANGE]
        features[goal, _DEAD_END] = -repair_features[goal, DEAD_END]


@compile_routine
def scale_features_by_branching(transitions: Records, features: Floats) -> None:
    """Multiply `features[goal, feature]` in place by log4 of the number of choices among `transitions`.

    That number is clamped to [`_MIN_BRANCHING`, `_MAX_BRANCHING`]. The `arrival` and `dead_end` columns are unchanged.
    """
    branching_factor = 0
    for index in range(len(transitions)):
        branching_factor += transitions[index]["representative"] == transitions[index]["choice"] == index
    factor = np.log(min(max(branching_factor, _MIN_BRANCHING), _MAX_BRANCHING)) / np.log(_REFERENCE_BRANCHING)
    for goal in range(len(features)):
        for feature in range(features.shape[1]):
            if feature not in (_ARRIVAL, _DEAD_END):
                features[goal, feature] *= factor


@compile_inline
def _fill_relaxed_plan_fractions(
    old_weights: Floats,
    relaxed_features: Floats,
    estimates: Floats,
    transitions: Records,
    successor_index: int,
    features: Floats,
    is_dead_end: NDArray[np.bool_],
) -> None:
    """Fill two columns of `features[goal, feature]` for `transitions[successor_index]`, from `relaxed_features`.

    `plan_share` is the log of the fraction of the goal's relaxed plans that contain the action, and `next_step` is the
    same with that fraction normalised over `transitions`. Both are relative to their maximum over goals.
    `is_dead_end[goal]` is set to whether h_add is inf in `estimates`.
    """
    transition_count = len(transitions)
    for goal in range(len(features)):
        chosen_fraction = total_fraction = 0.0
        for index in range(transition_count):
            if transitions[index]["fraction"] > 0:
                plan_fraction = relaxed_features[PLAN_FRACTION, goal, index] + PLAN_FRACTION_SMOOTHING
                total_fraction += plan_fraction
                representative = transitions[index]["representative"]
                chosen_fraction += plan_fraction * (
                    transitions[representative]["choice"] == transitions[successor_index]["choice"]
                )
        next_step_prob = chosen_fraction / total_fraction
        if successor_index == 0:  # waiting is in no plan, so it only indicates whether the goal holds
            next_step_prob = (estimates[RELAXED_PLAN_COST, goal] == 0) + 1 / transition_count
        elif estimates[RELAXED_PLAN_COST, goal] == 0:
            next_step_prob = 0.0
        features[goal, _NEXT_STEP] = np.log(next_step_prob + _FRACTION_SMOOTHING / transition_count)
        features[goal, _PLAN_FRACTION] = np.log(
            min(chosen_fraction, 1 + PLAN_FRACTION_SMOOTHING) if successor_index > 0 else 1.0
        )
        is_dead_end[goal] = estimates[ADDITIVE_COST, goal] == np.inf
    _subtract_maximum(old_weights, features, _NEXT_STEP)
    _subtract_maximum(old_weights, features, _PLAN_FRACTION)


@compile_inline
def _fill_arrival_features(
    compiled_task: CompiledTask, successors: States, successor_index: int, features: Floats
) -> None:
    """Set each goal's `arrival` feature to log(its literal count) if `successors[successor_index]` newly achieves it.

    The value is negated if the goal held already in the current state, `successors[0]`, and is 0 if it holds in
    neither.
    """
    for goal in range(len(features)):
        was_satisfied = is_goal_satisfied(compiled_task, successors, 0, goal)  # the first transition is waiting
        sign = -1.0 if was_satisfied else 1.0 * is_goal_satisfied(compiled_task, successors, successor_index, goal)
        literal_count = compiled_task.goals[goal]["end"] - compiled_task.goals[goal]["start"]
        features[goal, _ARRIVAL] = sign * np.log(max(literal_count, 1))


@compile_inline
def _subtract_maximum(weights: Floats, features: Floats, feature: int) -> None:
    """Subtract from column `feature` of `features` its maximum over goals with positive `weights`, capping at 0."""
    max_value = -np.inf
    for goal in range(len(features)):
        for agent_type in range(weights.shape[2]):
            if weights[goal, 0, agent_type] > 0:
                max_value = max(max_value, features[goal, feature])
    for goal in range(len(features)):
        features[goal, feature] = min(features[goal, feature] - max_value, 0.0)


@compile_inline
def fill_evidence(
    coefficients: Floats,
    discount: float,
    unreachable: NDArray[np.bool_],
    features: Floats,
    is_dead_end: NDArray[np.bool_],
    evidence: Floats,
) -> None:
    """Fill `evidence[goal, agent type]` with exp(bias + the weighted sum of `features[goal, feature]`).

    `coefficients` is [agent type, feature], with the bias in an extra last column. The exponent is clamped to ±200. If
    `discount` is nonzero, a goal with `is_dead_end` gets the mean evidence of the goals without, and the evidence of
    such goals and of `unreachable` ones is multiplied by `discount`.
    """
    for agent_type in range(len(coefficients)):
        total_evidence, reachable_count = 0.0, 0
        for goal in range(len(features)):
            log_evidence = coefficients[agent_type, features.shape[1]]
            for feature in range(features.shape[1]):
                log_evidence += coefficients[agent_type, feature] * features[goal, feature]
            evidence[goal, agent_type] = np.exp(min(max(log_evidence, -200.0), 200.0))
            if not is_dead_end[goal]:
                total_evidence = total_evidence + evidence[goal, agent_type]
                reachable_count = reachable_count + 1
        for goal in range(len(features) if discount else 0):
            if is_dead_end[goal] and reachable_count:
                evidence[goal, agent_type] = total_evidence / reachable_count
            if is_dead_end[goal] or unreachable[goal]:
                evidence[goal, agent_type] *= discount


@compile_allocating
def apply_feature_evidence(
    coefficients: Floats,
    discount: float,
    unreachable: NDArray[np.bool_],
    features: Floats,
    is_dead_end: NDArray[np.bool_],
    old_weights: Floats,
    new_weights: Floats,
    plans: Records,
    plan_weights: Floats,
) -> None:
    """Rescale `new_weights` in place so that the evidence from `fill_evidence` replaces the policies' likelihood.

    The weights are [goal, policy, agent type], before and after Bayes' rule. Each goal and agent type becomes
    proportional to `old_weights` times its evidence, and the total is preserved. `plan_weights` is rescaled by the same
    factors.
    """
    goal_count, policy_count, agent_type_count = new_weights.shape
    factors = np.zeros((goal_count, agent_type_count))
    fill_evidence(coefficients, discount, unreachable, features, is_dead_end, factors)
    mixture_mass = stacked_mass = 0.0
    for goal in range(goal_count):
        for agent_type in range(agent_type_count):
            mixture_weight = target_weight = 0.0
            for policy in range(policy_count):
                mixture_weight += new_weights[goal, policy, agent_type]
                target_weight += old_weights[goal, policy, agent_type] * factors[goal, agent_type]
            factors[goal, agent_type] = target_weight / mixture_weight if mixture_weight > 0 else 0.0
            mixture_mass = mixture_mass + mixture_weight
            stacked_mass = stacked_mass + target_weight * (mixture_weight > 0)
    if stacked_mass == 0:
        return
    for agent_type in range(agent_type_count):
        for goal in range(goal_count):
            factors[goal, agent_type] *= mixture_mass / stacked_mass
            for policy in range(policy_count):
                new_weights[goal, policy, agent_type] *= factors[goal, agent_type]
        for step in range(len(plans)):
            plan_weights[step, agent_type] *= factors[plans[step]["goal"], agent_type]
