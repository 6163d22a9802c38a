"""The commonest update in one kernel call: an applicable action, when the miss and noise rates are low.

On a small task, returning to Python between the stages of an update takes longer than the stages do. This runs the same
stages as `likelihoods.action`, and leaves to that module any observation with another plausible source.
"""

from typing import Any

import numpy as np

from sips_up.agents.features import (
    NO_FEATURES,
    RELAXED_PLAN_COST,
    FeatureExtractor,
    RelaxedPlanFeatures,
    extract_features,
)
from sips_up.agents.planning_cache import PlanningCache
from sips_up.agents.prediction import predict_builtin_policies
from sips_up.compilation.decorators import compile_kernel
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints, Records
from sips_up.planning.space import list_successors
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats
from sips_up.recognition.model.action_update import ActionUpdater, apply_transition, is_map_goal_newly_unreachable
from sips_up.recognition.model.belief import Outcome, StateHypothesis
from sips_up.recognition.model.noise_rates import LOW_MISS_RATE, LOW_NOISE_RATE, NoiseRateModel
from sips_up.recognition.model.prediction import LatentDynamics, run_prediction_step
from sips_up.recognition.plans.repair import NO_INCUMBENT_PLANS, IncumbentPlans

_create_named_tuple = tuple.__new__  # twice as fast as a named tuple's own constructor


class FusedUpdater:
    """Runs the prediction step, the policies and the action update in one kernel call."""

    def __init__(
        self,
        planning_cache: PlanningCache,
        dynamics: LatentDynamics,
        action_updater: ActionUpdater,
        noise_model: NoiseRateModel,
    ) -> None:
        """Bundle the kernel parameters of the prediction step and the action update, so that one call runs both."""
        self._space = planning_cache.space
        self._action_updater = action_updater
        self._noise_model = noise_model
        self._feature_extractor = planning_cache.get_or_build(FeatureExtractor)
        predictor = action_updater.predictor
        self._is_supported = type(action_updater) is ActionUpdater and not (
            noise_model.expects_gaps or predictor.python_policies
        )
        stages = planning_cache.space, dynamics, self._feature_extractor, predictor, action_updater
        self._stages_pointer = StructPointer(tuple(stage.pointer for stage in stages))

    def __call__(self, hypothesis: StateHypothesis, action: int, step_count: int, seed: int) -> Outcome | None:
        """Return the outcome of observing the action index `action` in `hypothesis`, after `step_count` earlier steps.

        Return None if this fast path does not apply, as with gaps, noise, a deadline or a policy written in Python. The
        caller must then use `ActionUpdater.compute_outcomes`.
        """
        action_updater = self._action_updater
        incumbent_plans = hypothesis.incumbent_plans
        sources = self._noise_model.get_source_probabilities(step_count)
        if not self._is_supported or self._space.deadline or action_updater.feature_log is not None:
            return None
        use_stacking = not action_updater.stacking_model.is_bayes
        needs_features = action_updater.needs_relaxed_plan_features(hypothesis)
        relaxed_features, estimates = self._feature_extractor(hypothesis.state) if needs_features else NO_FEATURES
        actions, lengths, plan_statistics = incumbent_plans or NO_INCUMBENT_PLANS
        state, relaxed_features, estimates, update_result = _run_fused_update(
            self._stages_pointer, action, seed, step_count > 0, use_stacking, sources.rate_prior,
            sources.next_step_or_gap, hypothesis.state, hypothesis.previous_state, hypothesis.relaxed_state,
            hypothesis.weights, hypothesis.rate_posterior, hypothesis.plans, hypothesis.plan_weights, relaxed_features,
            estimates, actions, lengths, plan_statistics,
        )  # fmt: skip
        if update_result[0] < 0:
            return None
        if needs_features:
            self._feature_extractor.cache_features(
                state, _create_named_tuple(RelaxedPlanFeatures, (relaxed_features, estimates))
            )
        if incumbent_plans is not None:
            incumbent_plans = _create_named_tuple(IncumbentPlans, update_result[8:])
        new_hypothesis = _create_named_tuple(
            StateHypothesis, (state, hypothesis.state, *update_result[3:8], incumbent_plans, *hypothesis[8:])
        )
        return Outcome(new_hypothesis, update_result[0], update_result[1], update_result[2])


@compile_kernel
def _run_fused_update(
    stages_pointer: StructPointer[Any],
    action: int,
    seed: int,
    advance_time: bool,
    use_stacking: bool,
    rate_prior: Floats,
    source_probs: Floats,
    state: State,
    previous_state: State,
    relaxed_state: State,
    weights: Floats,
    rate_posterior: Floats,
    plans: Records,
    plan_weights: Floats,
    relaxed_features: Floats,
    estimates: Floats,
    actions: Ints,
    lengths: Ints,
    plan_statistics: Records,
) -> tuple[State, Floats, Floats, tuple[Any, ...]]:
    """Run the prediction step, the policies and `apply_transition` for the observed action index `action`.

    The parameters from `state` to `plan_weights` are fields of a `StateHypothesis`, and the last three are its
    `IncumbentPlans`. `relaxed_features` and `estimates` are the `RelaxedPlanFeatures` of `state`.

    Return (the new state, its relaxed features, its estimates, the result of `apply_transition`). That result's mass is
    -1 if `action` is inapplicable, makes the most probable goal unreachable or leads to a state with too many
    successors, or if the miss or noise rate is not low.
    """
    space, dynamics, feature_extractor, predictor, action_updater = stages_pointer.value
    weights, rate_posterior, plan_weights, replanning_weights, _, miss_rate, noise_rate = run_prediction_step(
        dynamics, advance_time, rate_prior, weights, rate_posterior, plans, plan_weights
    )
    transitions, successors = list_successors(space, state, True)
    likelihoods, successor_index = np.zeros(len(transitions)), -1
    for index in range(len(transitions)):
        if transitions[index]["action"] == action:
            likelihoods[index], successor_index = 1.0, transitions[index]["representative"]
    next_relaxed_features, next_estimates = relaxed_features, estimates
    is_supported = successor_index >= 0 and miss_rate <= LOW_MISS_RATE and noise_rate <= LOW_NOISE_RATE
    if is_supported and successor_index > 0 and relaxed_features.shape[1]:
        next_relaxed_features, next_estimates = extract_features(feature_extractor, successors[successor_index])
        is_supported = next_relaxed_features.shape[2] > 0 and not is_map_goal_newly_unreachable(
            weights, estimates, next_estimates
        )
    if not is_supported:
        empty_result = (
            -1.0,
            0.0,
            0.0,
            relaxed_state,
            replanning_weights,
            rate_posterior,
            plans,
            plan_weights,
            actions,
            lengths,
            plan_statistics,
        )
        return state, relaxed_features, estimates, empty_result
    action_probs, stuck_probs, new_plans, random_probs, _ = predict_builtin_policies(
        predictor, False, seed, 0.0, replanning_weights, previous_state, transitions, successors, likelihoods,
        relaxed_features, estimates, next_estimates[RELAXED_PLAN_COST : RELAXED_PLAN_COST + 1],
    )  # fmt: skip
    update_result = apply_transition(
        action_updater, successor_index, seed, 0.0, 0.0, use_stacking, transitions, successors, likelihoods,
        source_probs, action_probs, stuck_probs, new_plans, random_probs, relaxed_features, estimates, next_estimates,
        relaxed_state, weights, replanning_weights, rate_posterior, plans, plan_weights, actions, lengths,
        plan_statistics,
    )  # fmt: skip
    return successors[successor_index].copy(), next_relaxed_features, next_estimates, update_result
