"""The action update for tasks with hidden facts, which uses whole plans to distinguish initial states.

Relaxed plans and short searches miss most of what distinguishes initial states, such as a key that is consumed, or the
walk back from its box. So the policies' probability of an action is pooled with that of an agent that follows its
incumbent plans:

    P(action | goal) = P_policies(action | goal) ^ (1 - weight) * (exp(-regret / temperature) / Z) ^ weight

Z counts the actions with no regret among this one and its most probable alternatives: one of two equally good actions
is weaker evidence for its initial state. Under stacking, only the total mass of each outcome is pooled.
"""

from typing import Any, override

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import PLAN_FRACTION, FeatureExtractor
from sips_up.agents.mixture import Agent, WorldSense
from sips_up.agents.model import compute_random_policy
from sips_up.agents.planning_cache import Situation
from sips_up.probability.weights import Floats
from sips_up.recognition.model.action_update import ActionUpdater
from sips_up.recognition.model.belief import Outcome, StateHypothesis
from sips_up.recognition.model.hypotheses import GoalHypotheses
from sips_up.recognition.model.prediction import PredictedBelief
from sips_up.recognition.plans.repair import REGRET, REGRET_DECAY, IncumbentPlans, update_incumbent_plans

_MAX_ALTERNATIVES = 3
_TIE_TOLERANCE = 0.5  # an action with less regret counts as optimal
_SEARCH_MARGIN = -0.5  # for `update_incumbent_plans`: an alternative gets a search if relaxed plans favour it


class HiddenStateActionUpdater(ActionUpdater):
    """An updater that pools each outcome's likelihood with one from whole plans, as set by `pooling_config`."""

    def __init__(self, agent: Agent, goal_hypotheses: GoalHypotheses, pooling_config: WorldSense) -> None:
        """Create an updater whose likelihood from whole plans has the weight and temperature in `pooling_config`."""
        super().__init__(agent, goal_hypotheses)
        self._pooling_config = pooling_config

    @override
    def compute_outcomes(
        self,
        predicted: PredictedBelief,
        decision_context: Situation,
        likelihoods: Floats,
        source_probs: Floats | None,
        *args: Any,
        **kwargs: Any,
    ) -> list[Outcome]:
        """Return the base class's outcomes, each reweighted by how well its action fits the cheapest known plans.

        They are returned unchanged if there is no time to evaluate alternative actions.
        """
        outcomes = super().compute_outcomes(predicted, decision_context, likelihoods, source_probs, *args, **kwargs)
        if not (
            outcomes
            and decision_context.planning_cache.get_or_build(FeatureExtractor).has_time(
                extra_count=1 + _MAX_ALTERNATIVES
            )
        ):
            return outcomes
        old_goal_weights = predicted.hypothesis.weights.sum(axis=(1, 2))
        if source_probs is not None:
            old_goal_weights = old_goal_weights * (predicted.hypothesis.rate_posterior @ source_probs)
        return [
            self._pool_with_plan_likelihood(
                outcome, predicted.hypothesis, old_goal_weights, decision_context, likelihoods
            )
            for outcome in outcomes
        ]

    def _pool_with_plan_likelihood(
        self,
        outcome: Outcome,
        old_hypothesis: StateHypothesis,
        old_goal_weights: Floats,
        decision_context: Situation,
        likelihoods: Floats,
    ) -> Outcome:
        """Return `outcome` with its likelihood pooled with one from the action's regret under the incumbent plans.

        `old_goal_weights` are the predicted goal weights times the probability of the observation's source.
        """
        hypothesis, transitions = outcome.hypothesis, decision_context.transitions
        is_taken = (decision_context.successors == hypothesis.state).all(axis=1)
        # The first transition is waiting, which is in no plan.
        if is_taken[0] or old_hypothesis.incumbent_plans is None or hypothesis.incumbent_plans is None:
            return outcome
        plan_statistics = hypothesis.incumbent_plans.statistics
        temperature = self._pooling_config.temperature
        # Negative regret from a cheaper plan that is found late is clipped to 0: by then the goal has regained weight
        # through goal changes, and a factor above 1 would multiply that weight too.
        regret = np.maximum(
            plan_statistics["regret"] / REGRET_DECAY - old_hypothesis.incumbent_plans.statistics["regret"], 0.0
        )
        tie_counts = (
            _compute_alternative_regrets(old_hypothesis.incumbent_plans, decision_context, is_taken) < _TIE_TOLERANCE
        ).sum(axis=0)
        plan_likelihoods = np.exp(-regret / temperature) / np.maximum(tie_counts + (regret < _TIE_TOLERANCE), 1)
        plan_likelihoods *= (is_taken * transitions["probability"] * likelihoods).max()
        is_unreachable = (plan_statistics["cost"] == np.inf) & (
            old_hypothesis.incumbent_plans.statistics["cost"] == np.inf
        )
        plan_likelihoods[is_unreachable] = (is_taken * compute_random_policy(transitions)[1]) @ likelihoods
        if not self.stacking_model.is_bayes:
            return outcome.scale_mass(
                (old_goal_weights @ plan_likelihoods / outcome.mass) ** self._pooling_config.weight
            )
        new_goal_weights = np.maximum(hypothesis.weights.sum(axis=(1, 2)), 1e-300)
        hypothesis = hypothesis.apply_goal_factors(
            (old_goal_weights * plan_likelihoods / new_goal_weights) ** self._pooling_config.weight
        )
        mass = float(hypothesis.weights.sum())
        return outcome.scale_mass(mass / outcome.mass)._replace(hypothesis=hypothesis)


def _compute_alternative_regrets(
    incumbent_plans: IncumbentPlans, decision_context: Situation, is_taken: NDArray[np.bool_]
) -> Floats:
    """Return regrets[alternative, goal]: the extra cost under `incumbent_plans` of actions that were not taken.

    `is_taken` is a mask over `decision_context.transitions`. The alternatives are the `_MAX_ALTERNATIVES` others that
    occur in most relaxed plans. Waiting and returning to the previous state are excluded, since they are seldom
    optimal.
    """
    planning_cache, transitions = decision_context.planning_cache, decision_context.transitions
    successors = decision_context.successors
    feature_extractor = planning_cache.get_or_build(FeatureExtractor)
    goal_count = len(incumbent_plans.statistics)
    is_alternative = (transitions["fraction"] > 0) & ~is_taken & (successors != decision_context.previous).any(axis=1)
    is_alternative &= transitions["choice"] != transitions["choice"][is_taken][0]
    is_alternative[0] = False
    relaxed_features, old_estimates = feature_extractor(decision_context.state)
    ranked_indices = np.argsort(-relaxed_features[PLAN_FRACTION].sum(axis=0), kind="stable")
    regrets, margins = [], np.full(goal_count, _SEARCH_MARGIN)
    for successor_index in ranked_indices[is_alternative[ranked_indices]][:_MAX_ALTERNATIVES].tolist():
        action = int(transitions["action"][successor_index])
        cost = transitions["cost"][successor_index]
        estimates = old_estimates, feature_extractor(successors[successor_index]).estimates
        repair_arguments = (action, cost, successors[successor_index], estimates, planning_cache.seed, margins)
        regrets.append(update_incumbent_plans(planning_cache, incumbent_plans, *repair_arguments)[1][:, REGRET])
    return np.reshape(regrets, (-1, goal_count))
