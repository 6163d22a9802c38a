"""The update of one state hypothesis for one step of the agent.

The policies predict the action, `weight_update` applies Bayes' rule, the incumbent plans are repaired, the stacked
evidence of `features` replaces the likelihood, and the observation's source updates the posterior over noise rates.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import NO_FEATURES, RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.mixture import FEATURE_NAMES, Agent
from sips_up.agents.planning_cache import PlanningCache, Situation
from sips_up.agents.prediction import Predictions, Predictor
from sips_up.compilation.decorators import compile_inline, compile_kernel
from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.arrays import Ints, Records
from sips_up.planning.heuristics.relaxation import estimate_evaluation_work
from sips_up.planning.search.stochastic_astar import AStar
from sips_up.planning.tasks.features import FEATURES
from sips_up.planning.world.state import Mask, State, States, build_fact_mask, get_fact_count, merge_facts, store_state
from sips_up.probability.sums import sum_row
from sips_up.probability.weights import Floats
from sips_up.recognition.model.belief import Outcome, StateHypothesis
from sips_up.recognition.model.features import (
    StackingModel,
    apply_feature_evidence,
    fill_features,
    scale_features_by_branching,
)
from sips_up.recognition.model.hypotheses import GoalHypotheses
from sips_up.recognition.model.prediction import PredictedBelief
from sips_up.recognition.model.weight_update import ExecutionRates, advance_stored_plans, update_weights
from sips_up.recognition.plans.repair import (
    NO_INCUMBENT_PLANS,
    OPTIMALITY_CHANGED,
    IncumbentPlans,
    RepairerPointer,
    build_repairer_pointer,
    update_plan_arrays,
)

_SMALL_TASK_THRESHOLD_FACTOR = 5  # times `negligible`, it gives the plan repair threshold of a small task
_UNSCALED_GOAL_COUNTS, _THRESHOLD_DIVISOR = range(5, 9), 10  # see `_compute_pruning_thresholds`
_MAX_SMALL_TASK_WORK = 1100  # the number of effective goals times the work of evaluating a state
_SEARCH_MARGIN = -0.5  # negative, so that any regret triggers a search
_NO_SOURCE_PROBS = np.empty(0)

FeatureBuffers = tuple[Floats, NDArray[np.bool_]]  # the features, [goal, feature], and by goal whether it is a dead end


class _UpdateParameters(NamedTuple):
    """The constants and buffers that the kernels of every update use."""

    astar_pointer: StructPointer[AStar]
    repairer_pointer: RepairerPointer
    rates: ExecutionRates
    never_negated_facts: Mask
    repair_threshold: float  # the minimum weight for a goal's search in plan repair, as a fraction of the maximum
    coefficients: Floats
    scale_by_branching: int  # 1 or 0
    discount: float
    unreachable: NDArray[np.bool_]
    feature_buffers: FeatureBuffers  # overwritten by each update


class ActionUpdater:
    """Computes the outcomes of one step of `agent` from a predicted state hypothesis."""

    def __init__(self, agent: Agent, goal_hypotheses: GoalHypotheses) -> None:
        """Build the predictor and kernel parameters for `agent`, with the cache and budget of `goal_hypotheses`."""
        self.stacking_model = stacking_model = StackingModel(agent, goal_hypotheses.unreachable)
        self.feature_log: list[FeatureBuffers] | None = None  # if a list, each outcome's features are appended
        planning_cache, budget = goal_hypotheses.planning_cache, goal_hypotheses.budget
        self._search_threshold = budget.search_threshold
        self._pruning_threshold = budget.pruning_threshold
        search_threshold, repair_threshold = _compute_pruning_thresholds(goal_hypotheses, stacking_model.is_bayes)
        self.predictor = Predictor(agent, planning_cache, budget, search_threshold)
        # Unobserved stochastic outcomes produce many hypotheses of similar weight that give nearly the same evidence of
        # the goal, so only the most probable one gets searches.
        self.searches_best_only = budget.negligible > 0 and FEATURES["stochastic outcomes"](goal_hypotheses.task)
        self._feature_extractor = planning_cache.get_or_build(FeatureExtractor)
        self.never_negated_facts = planning_cache.get_or_build(_find_never_negated_facts)
        rates = ExecutionRates(
            float(agent.slip_prob), float(agent.pause_prob), budget.negligible / budget.runs,
            self.predictor.keep_plan_probs,
        )  # fmt: skip
        goal_count = len(goal_hypotheses.unreachable)
        self.pointer = StructPointer(_UpdateParameters(
            planning_cache.astar_pointer, planning_cache.get_or_build(build_repairer_pointer), rates,
            self.never_negated_facts, repair_threshold, stacking_model.coefficients,
            int(stacking_model.scale_by_branching), float(stacking_model.discount), stacking_model.unreachable,
            (np.zeros((goal_count, len(FEATURE_NAMES))), np.zeros(goal_count, np.bool_)),
        ))  # fmt: skip

    def predict_actions(
        self,
        predicted: PredictedBelief,
        decision_context: Situation,
        likelihoods: Floats,
        seed: int,
        skip_search: bool = False,
    ) -> Predictions:
        """Return each policy's probabilities for the agent's next action in `decision_context`.

        `likelihoods` is P(observation | transition), and only transitions where it is nonzero are predicted accurately.
        With `skip_search`, policies look only one step ahead.
        """
        matching_indices = likelihoods.nonzero()[0].tolist()
        return self.predictor(
            decision_context, predicted.replanning_weights, likelihoods, matching_indices, seed, 0.0, skip_search
        )

    def compute_successor_mass(
        self,
        predicted: PredictedBelief,
        decision_context: Situation,
        predictions: Predictions,
        likelihoods: Floats,
        successor_index: int,
    ) -> float:
        """Return the joint probability of the observation and of the successor state at `successor_index`.

        `successor_index` indexes `decision_context.transitions`, and `likelihoods` is P(observation | transition).
        """
        hypothesis, (action_probs, stuck_probs, _, random_probs) = predicted.hypothesis, predictions
        return _compute_successor_mass(
            self.pointer, decision_context.transitions, likelihoods, successor_index, action_probs, stuck_probs,
            random_probs, hypothesis.weights, predicted.replanning_weights, hypothesis.plans, hypothesis.plan_weights,
        )  # fmt: skip

    def compute_outcomes(
        self,
        predicted: PredictedBelief,
        decision_context: Situation,
        likelihoods: Floats,
        source_probs: Floats | None,
        seed: int,
        best_mass: float = 0.0,
        max_count: int | None = None,
        skip_search: bool = False,
    ) -> list[Outcome]:
        """Return an outcome for each successor that matches the observation; only the best `max_count`, if it is given.

        `likelihoods` is P(observation | transition). `source_probs` is the probability of this source of observation
        (next step, gap or noise) at each point of the noise-rate grid; None means 1. `best_mass` is the greatest
        outcome mass so far; outcomes far below it are pruned. With `skip_search`, or if no outcome can approach
        `best_mass`, policies look one step ahead and incumbent plans are repaired without search.
        """
        matching_indices = likelihoods.nonzero()[0].tolist()
        representatives = decision_context.transitions["representative"]
        if not matching_indices:
            return []
        successor_indices = [representatives.item(index) for index in matching_indices]
        if best_mass and predicted.mass * likelihoods.max() < self._search_threshold * best_mass:
            skip_search = True
        best_mass, skip_search = float(best_mass), bool(skip_search)
        predictions = self.predictor(
            decision_context, predicted.replanning_weights, likelihoods, matching_indices, seed, best_mass, skip_search
        )
        update_arguments = predicted, decision_context, predictions, likelihoods
        if len(successor_indices) > 1:
            masses = {
                successor_index: self.compute_successor_mass(*update_arguments, successor_index)
                for successor_index in dict.fromkeys(successor_indices)
            }
            successor_indices = sorted(masses, key=lambda successor_index: -masses[successor_index])[:max_count]
            best_mass = max(masses[successor_indices[0]], best_mass)
            successor_indices = [
                successor_index
                for successor_index in successor_indices
                if masses[successor_index] > best_mass * self._pruning_threshold
            ]
        outcomes = []
        for successor_index in successor_indices:
            if outcome := self._compute_outcome(
                *update_arguments, successor_index, source_probs, seed, best_mass, skip_search
            ):
                outcomes.append(outcome)
            skip_search |= self.searches_best_only
        return outcomes

    def makes_map_goal_unreachable(self, hypothesis: StateHypothesis, state: State) -> bool:
        """Return whether the most probable goal has a relaxed plan from `hypothesis.state` but none from `state`.

        Return False without checking if the model uses no relaxed plans, or if there is no time to compute them.
        """
        if not (
            self.needs_relaxed_plan_features(hypothesis) and self._feature_extractor.has_time(hypothesis.state, state)
        ):
            return False
        old_estimates, new_estimates = (
            self._feature_extractor(evaluated_state).estimates for evaluated_state in (hypothesis.state, state)
        )
        return is_map_goal_newly_unreachable(hypothesis.weights, old_estimates, new_estimates)

    def needs_relaxed_plan_features(self, hypothesis: StateHypothesis) -> bool:
        """Return whether an update of `hypothesis` needs relaxed-plan features."""
        return bool(
            self.predictor.relaxed_plan_policy or hypothesis.incumbent_plans or not self.stacking_model.is_bayes
        )

    def update_relaxed_state(self, hypothesis: StateHypothesis, state: State) -> State:
        """Return `state` plus the facts of `hypothesis.relaxed_state` that no condition requires to be false."""
        return _merge_relaxed_state(hypothesis.relaxed_state, state, self.never_negated_facts)

    def _compute_outcome(
        self,
        predicted: PredictedBelief,
        decision_context: Situation,
        predictions: Predictions,
        likelihoods: Floats,
        successor_index: int,
        source_probs: Floats | None,
        seed: int,
        best_mass: float,
        skip_search: bool,
    ) -> Outcome | None:
        """Return the outcome of the transition at `successor_index`, or None if it is negligible beside `best_mass`.

        The other parameters are as in `compute_outcomes`.
        """
        old_hypothesis = predicted.hypothesis
        state = decision_context.successors[successor_index]
        use_stacking = not self.stacking_model.is_bayes
        incumbent_plans = old_hypothesis.incumbent_plans
        plans_to_repair = NO_INCUMBENT_PLANS
        current_features = NO_FEATURES
        next_features = NO_FEATURES
        if incumbent_plans is not None or use_stacking:
            if self._feature_extractor.has_time(decision_context.state):
                current_features = self._feature_extractor(decision_context.state)
            if incumbent_plans is not None and successor_index > 0:
                if self._feature_extractor.has_time(decision_context.state, state):
                    plans_to_repair, next_features = incumbent_plans, self._feature_extractor(state)
                else:
                    incumbent_plans = incumbent_plans.clear_plans()
        update_result = apply_transition(
            self.pointer, successor_index, seed, self._pruning_threshold * best_mass,
            np.inf if skip_search else self._search_threshold * best_mass, use_stacking, decision_context.transitions,
            decision_context.successors, likelihoods, _NO_SOURCE_PROBS if source_probs is None else source_probs,
            *predictions, *current_features, next_features.estimates, old_hypothesis.relaxed_state,
            old_hypothesis.weights, predicted.replanning_weights, old_hypothesis.rate_posterior, old_hypothesis.plans,
            old_hypothesis.plan_weights, *plans_to_repair,
        )  # fmt: skip
        mass, slip_mass, replan_mass, relaxed_state, weights, rate_posterior, plans, plan_weights = update_result[:8]
        if mass < 0:
            return None
        if self.feature_log is not None:
            features, is_dead_end = self.pointer.value.feature_buffers
            self.feature_log.append((features.copy(), is_dead_end.copy()))
        incumbent_plans = (
            incumbent_plans if plans_to_repair is NO_INCUMBENT_PLANS else IncumbentPlans._make(update_result[8:])
        )
        new_hypothesis = StateHypothesis(
            state,
            old_hypothesis.state,
            relaxed_state,
            weights,
            rate_posterior,
            plans,
            plan_weights,
            incumbent_plans,
            *old_hypothesis[8:],
        )
        return Outcome(new_hypothesis, mass, slip_mass, replan_mass)


def _find_never_negated_facts(planning_cache: PlanningCache) -> Mask:
    """Return the mask of facts that no condition in `planning_cache.task` requires to be false."""
    task, negated_facts = planning_cache.task, planning_cache.space.relaxation.facts["negates"]
    return build_fact_mask(task, set(range(get_fact_count(task))) - set(negated_facts.tolist()))


def _compute_pruning_thresholds(goal_hypotheses: GoalHypotheses, is_bayes: bool) -> tuple[float, float]:
    """Return the pruning thresholds for policy search and plan repair, as fractions of the maximum goal weight.

    Unless `is_bayes`, features are relative to the best goal, so an error for a low-weight goal can shift the others.
    The search threshold is therefore lowered, except for goal counts in `_UNSCALED_GOAL_COUNTS`: fewer goals cost
    little to search for, and the errors of more would accumulate.
    """
    base_threshold = float(goal_hypotheses.budget.negligible)
    goal_count = len(goal_hypotheses.effective_goals.prior)
    search_threshold = (
        base_threshold if is_bayes or goal_count in _UNSCALED_GOAL_COUNTS else base_threshold / _THRESHOLD_DIVISOR
    )
    # In a small task a repaired plan is nearly always optimal, so fewer goals need a search. With hidden facts, a
    # low-weight goal still affects the weight of its initial state.
    is_small_task = (
        goal_count * estimate_evaluation_work(goal_hypotheses.planning_cache.space.relaxation) <= _MAX_SMALL_TASK_WORK
    )
    if is_small_task and not goal_hypotheses.task.uncertainty:
        return search_threshold, _SMALL_TASK_THRESHOLD_FACTOR * base_threshold
    return search_threshold, base_threshold / _THRESHOLD_DIVISOR


def apply_source_likelihood(hypothesis: StateHypothesis, source_probs: Floats) -> tuple[StateHypothesis, float]:
    """Multiply the weights of `hypothesis` in place by the posterior mean of `source_probs` over the noise-rate grid.

    `source_probs` is the probability of the observation's source (next step, gap or noise) at each grid point. Return
    (the hypothesis with its updated `rate_posterior`, its new total weight).
    """
    rate_posterior, mass = _update_rate_posterior(
        source_probs, hypothesis.rate_posterior, hypothesis.weights, hypothesis.plans, hypothesis.plan_weights
    )
    return hypothesis._replace(rate_posterior=rate_posterior), mass


@compile_kernel
def _update_rate_posterior(
    source_probs: Floats, old_posterior: Floats, weights: Floats, plans: Records, plan_weights: Floats
) -> tuple[Floats, float]:
    """Apply the likelihoods `source_probs[rate index]` to `old_posterior[goal, rate index]`, over the noise-rate grid.

    Return (the new posterior, the new sum of `weights`). `weights[goal, policy, agent type]` and `plan_weights[step of
    plans, agent type]` are multiplied in place by each goal's expected likelihood.
    """
    factors, new_posterior, mass = np.zeros(len(weights)), np.zeros(old_posterior.shape), 0.0
    for goal in range(len(weights)):
        for rate_index in range(len(source_probs)):
            factors[goal] += old_posterior[goal, rate_index] * source_probs[rate_index]
        for rate_index in range(len(source_probs)):
            new_posterior[goal, rate_index] = (
                old_posterior[goal, rate_index] * source_probs[rate_index] / max(factors[goal], 1e-300)
            )
        for policy in range(weights.shape[1]):
            for agent_type in range(weights.shape[2]):
                weights[goal, policy, agent_type] *= factors[goal]
                mass += weights[goal, policy, agent_type]
    for step in range(len(plans)):
        for agent_type in range(weights.shape[2]):
            plan_weights[step, agent_type] *= factors[plans[step]["goal"]]
    return new_posterior, mass


@compile_kernel
def is_map_goal_newly_unreachable(weights: Floats, old_estimates: Floats, new_estimates: Floats) -> bool:
    """Return whether the goal with most weight has a relaxed plan in `old_estimates` but none in `new_estimates`.

    `weights` is [goal, policy, agent type]. The estimates are [estimate, goal], as in `RelaxedPlanFeatures`.
    """
    map_goal = 0
    for goal in range(len(weights)):
        if sum_row(weights, goal) > sum_row(weights, map_goal):
            map_goal = goal
    return bool(
        old_estimates[RELAXED_PLAN_COST, map_goal] < np.inf and new_estimates[RELAXED_PLAN_COST, map_goal] == np.inf
    )


@compile_inline
def _fill_search_margins(weights: Floats, min_weight_fraction: float, margins: Floats) -> None:
    """Set `margins[goal]`, the cost increase that plan repair accepts without a search, to `_SEARCH_MARGIN` or inf.

    It is inf (no search) if the goal's sum of `weights` is below `min_weight_fraction` of the greatest goal's.
    """
    max_weight = 0.0
    for goal in range(len(weights)):
        margins[goal] = sum_row(weights, goal)
        max_weight = max(max_weight, margins[goal])
    for goal in range(len(weights)):
        margins[goal] = np.inf if margins[goal] / max_weight < min_weight_fraction else _SEARCH_MARGIN


@compile_kernel
def _merge_relaxed_state(relaxed_state: State, state: State, never_negated_facts: Mask) -> State:
    """Return a copy of `state` plus the facts of `relaxed_state` that are in `never_negated_facts`."""
    rows = np.empty((2, len(state)), np.int64)
    store_state(relaxed_state, rows, 0)
    store_state(state, rows, 1)
    merge_facts(rows, 0, 1, never_negated_facts)
    return rows[1]


@compile_kernel
def _compute_successor_mass(
    parameters_pointer: StructPointer[_UpdateParameters],
    transitions: Records,
    likelihoods: Floats,
    successor_index: int,
    action_probs: Floats,
    stuck_probs: Floats,
    random_probs: Floats,
    old_weights: Floats,
    replanning_weights: Floats,
    plans: Records,
    plan_weights: Floats,
) -> float:
    """Return the sum of the weights after `update_weights`, which describes the parameters, for `successor_index`."""
    return update_weights(
        parameters_pointer.value.rates, transitions, likelihoods, successor_index, action_probs, stuck_probs,
        random_probs, old_weights, replanning_weights, plans, plan_weights,
    )[1]  # fmt: skip


@compile_kernel
def apply_transition(
    parameters_pointer: StructPointer[_UpdateParameters],
    successor_index: int,
    seed: int,
    min_retained_mass: float,
    min_search_mass: float,
    use_stacking: bool,
    transitions: Records,
    successors: States,
    likelihoods: Floats,
    source_probs: Floats,
    action_probs: Floats,
    stuck_probs: Floats,
    new_plans: Records,
    random_probs: Floats,
    relaxed_features: Floats,
    estimates: Floats,
    next_estimates: Floats,
    relaxed_state: State,
    old_weights: Floats,
    replanning_weights: Floats,
    rate_posterior: Floats,
    plans: Records,
    plan_weights: Floats,
    actions: Ints,
    lengths: Ints,
    plan_statistics: Records,
) -> tuple[float, float, float, State, Floats, Floats, Records, Floats, Ints, Ints, Records]:
    """Update a hypothesis's weights, stored plans and incumbent plans for the successor at `successor_index`.

    Return the `Outcome` fields (mass, slip_mass, replan_mass), then the new values of `relaxed_state`, `old_weights`,
    `rate_posterior`, `plans`, `plan_weights`, `actions`, `lengths` and `plan_statistics`. The mass is -1 if it does not
    exceed `min_retained_mass`. Below `min_search_mass`, plan repair does no search.

    `action_probs` to `random_probs` are a `Predictions`, and the last three parameters are an `IncumbentPlans`. Those
    three, `source_probs`, and the relaxed-plan features and estimates may be empty, which skips their part of the
    update. With `use_stacking`, weighted features of the action replace its likelihood as evidence of the goal.
    """
    parameters, transition = parameters_pointer.value, transitions[successor_index]
    new_weights, mass, slip_mass, plan_factor = update_weights(
        parameters.rates, transitions, likelihoods, successor_index, action_probs, stuck_probs, random_probs,
        old_weights, replanning_weights, plans, plan_weights,
    )  # fmt: skip
    if not mass > min_retained_mass:
        return (
            -1.0,
            0.0,
            0.0,
            relaxed_state,
            new_weights,
            rate_posterior,
            plans,
            plan_weights,
            actions,
            lengths,
            plan_statistics,
        )
    plans, plan_weights = advance_stored_plans(
        parameters.rates,
        transition["action"],
        plan_factor,
        plans,
        plan_weights,
        new_plans,
        replanning_weights,
        new_weights,
    )
    repair_features = np.zeros((0, 0))
    if len(plan_statistics) and successor_index > 0:
        margins = np.zeros(len(old_weights))
        _fill_search_margins(old_weights, parameters.repair_threshold if mass >= min_search_mass else np.inf, margins)
        actions, lengths, plan_statistics, repair_features = update_plan_arrays(
            parameters.repairer_pointer, seed, margins, actions, lengths, plan_statistics, transition["action"],
            np.float64(transition["cost"]), successors[successor_index], estimates, next_estimates,
        )  # fmt: skip
    if use_stacking:
        features, is_dead_end = parameters.feature_buffers
        fill_features(
            parameters.astar_pointer, old_weights, new_weights, relaxed_features, estimates, transitions, successors,
            successor_index, repair_features, features, is_dead_end,
        )  # fmt: skip
        if parameters.scale_by_branching:
            scale_features_by_branching(transitions, features)
        apply_feature_evidence(
            parameters.coefficients, parameters.discount, parameters.unreachable, features, is_dead_end, old_weights,
            new_weights, plans, plan_weights,
        )  # fmt: skip
    slip_prob, replan_prob = slip_mass / mass, 0.0
    for goal in range(len(repair_features)):
        replan_prob += repair_features[goal, OPTIMALITY_CHANGED] * sum_row(new_weights, goal) / mass
    if len(source_probs):
        rate_posterior, mass = _update_rate_posterior(source_probs, rate_posterior, new_weights, plans, plan_weights)
    relaxed_state = _merge_relaxed_state(relaxed_state, successors[successor_index], parameters.never_negated_facts)
    replan_mass = replan_prob * (1 - slip_prob) * mass
    return (
        mass,
        slip_prob * mass,
        replan_mass,
        relaxed_state,
        new_weights,
        rate_posterior,
        plans,
        plan_weights,
        actions,
        lengths,
        plan_statistics,
    )
