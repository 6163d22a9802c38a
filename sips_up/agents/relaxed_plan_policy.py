"""The relaxed-plan (far-sighted) policy, which has a whole plan and takes any applicable step of it.

Relaxed plans approximate whole ones. An action's probability is a softmax of five features.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, override

import numpy as np

from sips_up.agents.features import CONFLICT, DETOUR, NO_FEATURES, PLAN_FRACTION, RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.model import AgentModel, Prediction, Query
from sips_up.agents.planning_cache import Situation
from sips_up.agents.replanning import Kind
from sips_up.compilation.decorators import compile_kernel, compile_routine
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.errors import build_from_fields, check_range
from sips_up.planning.arrays import Records
from sips_up.planning.search.stochastic_astar import AStar
from sips_up.planning.world.compiled_task import is_applicable
from sips_up.planning.world.state import State, States, is_same_state, store_state
from sips_up.probability.weights import Floats

PLAN_FRACTION_SMOOTHING = 0.03  # added to each action's plan fraction, so that no action has probability 0
_MAX_PROGRESS = 8.0  # the cap on one step's change in cost to go
ONE_STEP_POLICY = Kind(continue_prob=0, search_noise=1.0)  # looks one step ahead


class Leanings(NamedTuple):
    """The feature weights of the relaxed-plan policy, in log odds."""

    in_plans: float = 1.4  # log of the fraction of the goal's relaxed plans that contain the action
    momentum: float = 1.7  # the last step made it applicable
    detour: float = -0.35  # log(1 + the amount by which its cost plus h_add exceeds the minimum)
    turning_back: float = -3.1  # it undoes the last step, or is a wait
    haste: float = -0.95  # it disables a step of the plans that could have come first


class PolicyInputs(NamedTuple):
    """The relaxed-plan features of a state, and the relaxed-plan costs after each requested transition."""

    features: Floats
    estimates: Floats
    successor_estimates: Floats  # [requested transition, goal]; no rows if `progress` is 0


NO_POLICY_INPUTS = PolicyInputs(*NO_FEATURES, np.empty((0, 0)))


@dataclass(frozen=True)
class FarSightedKind(AgentModel):
    """The relaxed-plan policy: a softmax of action features with the weights `leanings`.

    `progress` affects inference only, and makes it inexact. Relaxed plans miss detours that real plans need, and each
    detour would lower a goal's weight permanently. So this policy's weight shifts to the goals whose plans get shorter,
    by `progress` log odds for each unit of cost. Its total weight, and so its predictions, are unchanged.
    """

    weight: float = 1.0
    leanings: Leanings = Leanings()  # noqa: RUF009
    progress: float = 0.33

    def __post_init__(self) -> None:
        """Validate the relaxed-plan policy's settings, and convert `leanings`, its feature weights, to `Leanings`."""
        check_range("weight", self.weight, 1e-9)
        check_range("progress", self.progress, 0, 10)
        raw_weights: Any = self.leanings
        if isinstance(raw_weights, list | tuple) and len(raw_weights) == len(Leanings._fields):
            raw_weights = dict(zip(Leanings._fields, raw_weights, strict=True))
        weights = build_from_fields(Leanings, raw_weights, "the leanings")
        for name, value in weights._asdict().items():
            check_range(name, value, -20, 20)
        object.__setattr__(self, "leanings", Leanings._make(map(float, weights)))

    @override
    def action_probabilities(self, situation: Situation) -> Floats:
        """Return [goal, action]: the relaxed-plan policy's softmax of action features in `situation`."""
        inputs = PolicyInputs(
            *situation.planning_cache.get_or_build(FeatureExtractor)(situation.state),
            NO_POLICY_INPUTS.successor_estimates,
        )
        likelihoods = np.zeros(len(situation.transitions))
        goal_weights = np.ones(len(situation.goals))
        return self._predict_from_inputs(situation, inputs, likelihoods, goal_weights).first

    @override
    def predict(self, situation: Situation, query: Query) -> Prediction:
        """Return the relaxed-plan policy's prediction in `situation`; if out of time, that of a one-step lookahead."""
        inputs = self.compute_inputs(situation, query.likelihoods.nonzero()[0].tolist())
        if inputs is NO_POLICY_INPUTS:
            return ONE_STEP_POLICY.predict(situation, query._replace(keep_plans=False))
        prediction = self._predict_from_inputs(situation, inputs, query.likelihoods, query.weights)
        return prediction._replace(explained=max(query.explained, prediction.explained))

    def compute_inputs(self, situation: Situation, transition_indices: list[int]) -> PolicyInputs:
        """Return the relaxed-plan features of `situation` that this policy needs; `NO_POLICY_INPUTS` if out of time.

        If `progress` is nonzero, they include the relaxed plan costs after the transitions at `transition_indices`.
        """
        extractor = situation.planning_cache.get_or_build(FeatureExtractor)
        if not extractor.has_time(situation.state, extra_count=len(transition_indices) if self.progress else 0):
            return NO_POLICY_INPUTS
        features, estimates = extractor(situation.state)
        if not (self.progress and transition_indices):
            return PolicyInputs(features, estimates, NO_POLICY_INPUTS.successor_estimates)
        successor_estimates = [
            extractor(situation.successors[index]).estimates[RELAXED_PLAN_COST] for index in transition_indices
        ]
        return PolicyInputs(features, estimates, np.array(successor_estimates))

    def _predict_from_inputs(
        self, situation: Situation, inputs: PolicyInputs, likelihoods: Floats, weights: Floats
    ) -> Prediction:
        """Return the relaxed-plan policy's prediction, given `likelihoods[transition]` and `weights[goal]`."""
        action_probs = np.zeros((len(weights), len(likelihoods)))
        stuck_probs = np.zeros(len(weights))
        max_mass = predict_from_features(
            situation.planning_cache.astar_pointer, self.leanings, float(self.progress), *inputs,
            situation.transitions, situation.successors, situation.previous, likelihoods, weights,
            action_probs, stuck_probs,
        )  # fmt: skip
        return Prediction(action_probs, stuck_probs, max_mass)


@compile_kernel
def predict_from_features(
    astar_pointer: StructPointer[AStar],
    feature_weights: Leanings,
    progress: float,
    features: Floats,
    estimates: Floats,
    successor_estimates: Floats,
    transitions: Records,
    successors: States,
    previous: State,
    likelihoods: Floats,
    weights: Floats,
    action_probs: Floats,
    stuck_probs: Floats,
) -> float:
    """Write the relaxed-plan policy's prediction to `action_probs` [goal, transition] and `stuck_probs` [goal].

    Return the greatest of the goal `weights` after the observation, which has `likelihoods` by transition.
    `successor_estimates` has a row for each transition of nonzero likelihood, or none. `previous` is the state before
    the last step.
    """
    costs_to_go, scratch = estimates[RELAXED_PLAN_COST], np.zeros((2, len(transitions)))
    previous_states = np.empty((1, len(previous)), np.int64)
    store_state(previous, previous_states, 0)
    _fill_softmax(
        astar_pointer, feature_weights, features, costs_to_go, transitions, successors, previous_states, scratch[0],
        scratch[1], action_probs, stuck_probs,
    )  # fmt: skip
    reweighted_count, max_mass = 0, 0.0
    for index in range(len(transitions)):
        if likelihoods[index] != 0 and progress and reweighted_count < len(successor_estimates):
            _reweight_by_progress(
                action_probs, index, weights, costs_to_go, successor_estimates[reweighted_count], progress
            )
            reweighted_count += 1
    for goal in range(len(weights)):
        goal_likelihood = 0.0
        for index in range(len(transitions)):
            goal_likelihood += action_probs[goal, index] * likelihoods[index]
        max_mass = max(max_mass, weights[goal] * goal_likelihood)
    return max_mass


@compile_routine
def _fill_softmax(
    astar_pointer: StructPointer[AStar],
    feature_weights: Leanings,
    features: Floats,
    costs_to_go: Floats,
    transitions: Records,
    successors: States,
    previous: States,
    history_scores: Floats,
    successor_weights: Floats,
    action_probs: Floats,
    stuck_probs: Floats,
) -> None:
    """Write the softmax of the weighted `features` to `action_probs` [goal, transition].

    A goal whose entry in `costs_to_go` is 0 waits, and one whose entry is inf gets 1 in `stuck_probs`. `previous[0]` is
    the state before the last step. `history_scores` and `successor_weights` are scratch.
    """
    plan_weight, momentum_weight, detour_weight, reversal_weight, conflict_weight = feature_weights
    compiled_task = astar_pointer.value.compiled_task
    history_scores[0] = reversal_weight
    for index in range(1, len(transitions)):
        is_newly_applicable = not is_applicable(compiled_task, previous, 0, transitions[index]["action"])
        history_scores[index] = momentum_weight * is_newly_applicable
        history_scores[index] += reversal_weight * is_same_state(successors, index, previous, 0)
    for goal in range(len(costs_to_go)):
        if costs_to_go[goal] == 0 or costs_to_go[goal] == np.inf:
            action_probs[goal, 0], stuck_probs[goal] = (costs_to_go[goal] == 0, costs_to_go[goal] == np.inf)
            continue
        total = 0.0
        for index in range(len(transitions)):
            successor_weights[index] = 0.0
        for index in range(len(transitions)):
            if transitions[index]["fraction"] > 0:
                score = plan_weight * np.log(features[PLAN_FRACTION, goal, index] + PLAN_FRACTION_SMOOTHING)
                score += detour_weight * features[DETOUR, goal, index]
                weight = np.exp(score + conflict_weight * features[CONFLICT, goal, index] + history_scores[index])
                successor_weights[transitions[index]["representative"]] += weight
                total += weight
        for index in range(len(transitions)):
            transition = transitions[index]
            action_probs[goal, index] = successor_weights[transition["representative"]] * transition["fraction"] / total


@compile_routine
def _reweight_by_progress(
    action_probs: Floats, index: int, weights: Floats, old_costs: Floats, new_costs: Floats, progress: float
) -> None:
    """Multiply `action_probs[:, index]` by exp(`progress` × each goal's decrease from `old_costs` to `new_costs`).

    The decrease is clamped to ±`_MAX_PROGRESS`. Then rescale the column, so that `weights @ action_probs[:, index]` is
    unchanged. `index` is a transition's index, and `weights` is by goal.
    """
    old_total = new_total = 0.0
    for goal in range(len(weights)):
        old_total += weights[goal] * action_probs[goal, index]
        if old_costs[goal] < np.inf:
            change = min(max(new_costs[goal] - old_costs[goal], -_MAX_PROGRESS), _MAX_PROGRESS)
            action_probs[goal, index] *= np.exp(-progress * change)
        new_total += weights[goal] * action_probs[goal, index]
    for goal in range(len(weights) if new_total > 0 else 0):
        action_probs[goal, index] *= old_total / new_total
