"""The components of the filter's model, and the operations that several observation models share."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.mixture import Agent
from sips_up.agents.planning_cache import Situation
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats
from sips_up.recognition.gaps.long_gaps import GapWeights, LongGapModel
from sips_up.recognition.gaps.plan_prior import PlanPrior
from sips_up.recognition.model.action_update import ActionUpdater, apply_source_likelihood
from sips_up.recognition.model.belief import Belief, Outcome, StateHypothesis
from sips_up.recognition.model.fused_update import FusedUpdater
from sips_up.recognition.model.hypotheses import GoalHypotheses
from sips_up.recognition.model.initial_state_update import HiddenStateActionUpdater
from sips_up.recognition.model.initial_states import MAX_INITIAL_STATES, build_start_states, select_initial_states
from sips_up.recognition.model.noise_rates import NoiseRateModel
from sips_up.recognition.model.path_search import ShortGapSearch
from sips_up.recognition.model.prediction import LatentDynamics, PredictedBelief
from sips_up.recognition.model.sensor import SensorModel
from sips_up.recognition.plans.sampling import GoalPlans

_MIN_PLAN_COUNT = 4  # for each goal and initial state


class FilterContext:
    """The components of the filter's model. It holds caches, but nothing that was learnt from observations."""

    def __init__(
        self,
        agent: Agent,
        goal_hypotheses: GoalHypotheses,
        sensor: SensorModel,
        noise_model: NoiseRateModel,
        gap_weights: GapWeights,
        plan_count: int,
        max_initial_states: int = MAX_INITIAL_STATES,
    ) -> None:
        """Build the model's components, and mark in `goal_hypotheses` any goals that a search proves unreachable.

        `gap_weights` mixes the models of the action after a long gap. `plan_count` is the number of whole plans sampled
        per goal, and `max_initial_states` limits the initial states tracked at a time.
        """
        self.max_initial_states = max_initial_states
        self._plan_count = plan_count
        self._gap_weights = gap_weights
        self._context_by_initial_state: dict[InitialState, Self] = {}
        self.agent = agent
        self.goal_hypotheses = goal_hypotheses
        self.sensor = sensor
        self.noise_model = noise_model
        self.planning_cache, self.budget = goal_hypotheses.planning_cache, goal_hypotheses.budget
        self.task = self.planning_cache.task
        has_hidden_facts = self.task.uncertainty and self.task.uncertainty.constraints
        self.pooling_config = pooling_config = agent.world_sense if has_hidden_facts else None
        self.action_updater = (
            HiddenStateActionUpdater(agent, goal_hypotheses, pooling_config)
            if pooling_config
            else ActionUpdater(agent, goal_hypotheses)
        )
        self.dynamics = LatentDynamics(
            agent, goal_hypotheses.effective_goals, noise_model, not self.action_updater.stacking_model.is_bayes
        )
        self.fused_updater = FusedUpdater(self.planning_cache, self.dynamics, self.action_updater, noise_model)
        self._plan_prior = get_shared_instance(
            (IdentityKey(self.planning_cache), goal_hypotheses.start_state.tobytes(), plan_count),
            lambda: PlanPrior(self.planning_cache, goal_hypotheses.start_state, plan_count),
        )
        self.long_gap_model = LongGapModel(
            self.planning_cache, self._plan_prior, gap_weights, self.action_updater.never_negated_facts
        )
        if noise_model.expects_gaps and not self.task.uncertainty:
            self._plan_prior.sample_eagerly()
        # A search may prove more goals unreachable, unless other agents can help or facts are hidden. Active goals,
        # which have a `base_cache`, change too often to justify it.
        can_prove_unreachable = not (
            goal_hypotheses.other_agent_actions or self.task.uncertainty or goal_hypotheses.base_cache
        )
        if self.action_updater.stacking_model.needs_incumbent_plans and can_prove_unreachable:
            goal_hypotheses.unreachable |= [not goal_plans.plans for goal_plans in self.sampled_plans]

    def condition_on_initial_state(self, initial_state: InitialState) -> Self:
        """Return a cached copy of this context whose plans are sampled from `initial_state`."""
        if initial_state not in self._context_by_initial_state:
            if len(self._context_by_initial_state) > 2 * self.max_initial_states:
                self._context_by_initial_state.clear()
            # Each initial state gets fewer plans, so that the total grows with the square root of their count.
            initial_state_count = len(self.planning_cache.get_or_build(select_initial_states, self.max_initial_states))
            plan_count = max(
                self._plan_count // math.isqrt(initial_state_count), min(self._plan_count, _MIN_PLAN_COUNT)
            )
            context = self._context_by_initial_state[initial_state] = copy(self)
            vars(context).pop("joint_gap_model", None)
            start_state = build_start_states(self.planning_cache.space, initial_state)[0]
            context._plan_prior = PlanPrior(self.planning_cache, start_state, plan_count)
            context.long_gap_model = LongGapModel(
                self.planning_cache, context._plan_prior, self._gap_weights, self.action_updater.never_negated_facts
            )
        return self._context_by_initial_state[initial_state]

    @property
    def sampled_plans(self) -> list[GoalPlans]:
        """By goal, enough plans to estimate its cost, sampled on first use."""
        return self._plan_prior.first_pass_plans

    @property
    def short_gap_search(self) -> ShortGapSearch:
        """The shared search for a few unobserved steps that lead to an observation."""
        return self.planning_cache.get_or_build(ShortGapSearch)

    @cached_property
    def joint_gap_model(self) -> LongGapModel:
        """The gap model over all agents' actions, for the steps that an action of another agent implies."""
        joint_cache = self.goal_hypotheses.joint_cache
        return LongGapModel(joint_cache, self._plan_prior, GapWeights(), self.action_updater.never_negated_facts)

    def create_decision_context(self, hypothesis: StateHypothesis) -> Situation:
        """Return the transitions and successors from which the agent chooses in `hypothesis.state`."""
        return Situation(self.planning_cache, hypothesis.state, hypothesis.previous_state)

    def compute_seed(self, belief: Belief, unobserved_count: int = 0) -> int:
        """Return the random seed for the step that follows `belief` and `unobserved_count` unobserved steps.

        It depends only on the base seed and the step number, so hypothetical updates and checkpoints do not affect
        later sampling.
        """
        return (self.planning_cache.seed + 1_000_003 * belief.step_count + 7919 * unobserved_count) % 2**48

    def compute_path_outcomes(
        self,
        belief: Belief,
        predicted: PredictedBelief,
        unobserved_actions: list[int],
        compute_likelihoods: Callable[[Situation], Floats],
        skip_search: bool,
    ) -> list[Outcome]:
        """Return the outcomes of taking `unobserved_actions` from `predicted`, and then the observed step.

        `compute_likelihoods` returns the likelihood of the observation for each transition of that last step.
        """
        for step_index, action in enumerate(unobserved_actions):
            decision_context = self.create_decision_context(predicted.hypothesis)
            seed = self.compute_seed(belief, step_index)
            step_likelihoods = 1.0 * (decision_context.transitions["action"] == action)
            step_outcomes = self.action_updater.compute_outcomes(
                predicted, decision_context, step_likelihoods, None, seed, skip_search=skip_search
            )
            if not step_outcomes or step_outcomes[0].mass < 1e-100:
                return []
            predicted = self.dynamics.predict_belief(step_outcomes[0].hypothesis, belief.step_count + 1)
        decision_context = self.create_decision_context(predicted.hypothesis)
        seed = self.compute_seed(belief, len(unobserved_actions))
        source_probs = self.noise_model.get_source_probabilities(
            belief.step_count
        ).next_step * self.noise_model.miss_rates ** len(unobserved_actions)
        likelihoods = compute_likelihoods(decision_context)
        outcomes = self.action_updater.compute_outcomes(
            predicted, decision_context, likelihoods, source_probs, seed, skip_search=skip_search
        )
        return [outcome._replace(follows_gap=True) for outcome in outcomes]

    def discount_unreachable_goals(self, likelihoods: Floats) -> Floats:
        """Return `likelihoods[goal]`, with initially unreachable goals multiplied by `agent.hopeless_discount`.

        A goal with no relaxed plan first gets the mean likelihood of those with one. Nothing changes if the discount is
        None, or if no goal has a relaxed plan.
        """
        discount, is_dead_end = self.agent.hopeless_discount, self._is_relaxed_unreachable
        if discount is None or not self.goal_hypotheses.unreachable.any() or is_dead_end.all():
            return likelihoods
        likelihoods = np.where(is_dead_end, likelihoods[~is_dead_end].mean(), likelihoods)
        return np.where(self.goal_hypotheses.unreachable, discount * likelihoods, likelihoods)

    @cached_property
    def _is_relaxed_unreachable(self) -> NDArray[np.bool_]:
        """By effective goal, whether it has no relaxed plan from the start state."""
        estimates = self.planning_cache.get_or_build(FeatureExtractor)(self.goal_hypotheses.start_state).estimates
        return np.isinf(estimates[RELAXED_PLAN_COST])


def create_jump_outcome(
    hypothesis: StateHypothesis,
    state: State,
    relaxed_state: State,
    factor: Floats | float = 1.0,
    source_probs: Floats | None = None,
) -> Outcome:
    """Return an outcome that sets `hypothesis` to `state` without modelling an action, and discards its stored plans.

    `relaxed_state` is `state` plus facts that earlier actions deleted. The weights are multiplied by `factor`, a scalar
    or an array by goal. If `source_probs` is given, they are also multiplied by that likelihood over the noise-rate
    grid.
    """
    new_hypothesis = hypothesis.clear_plans(hypothesis.weights * np.reshape(factor, (-1, 1, 1)))
    if state.tobytes() != hypothesis.state.tobytes():
        incumbent_plans = hypothesis.incumbent_plans and hypothesis.incumbent_plans.clear_plans()
        new_hypothesis = new_hypothesis._replace(
            state=state, previous_state=state, relaxed_state=relaxed_state, incumbent_plans=incumbent_plans
        )
    if source_probs is None:
        return Outcome(new_hypothesis, new_hypothesis.weights.sum())
    return Outcome(*apply_source_likelihood(new_hypothesis, source_probs))


def collapse_hypotheses(hypotheses: Sequence[StateHypothesis]) -> StateHypothesis:
    """Return the first of `hypotheses` with the summed weights of all, and no stored plans."""
    return hypotheses[0].clear_plans(np.sum([hypothesis.weights for hypothesis in hypotheses], axis=0))


def find_max_mass(outcomes: list[Outcome]) -> float:
    """Return the greatest mass among `outcomes`, or 0 if there are none."""
    return max((outcome.mass for outcome in outcomes), default=0.0)
