"""The forward filter: from a belief and an observation to the next belief.

    belief'(state', goal, ...) ∝ the sum, over states and over the sources of the observation, of
        predicted(state, goal, ...) * P(source | noise rates) * P(observation, state' | source, state, goal)

The predicted belief comes from `model.prediction`. The modules of `likelihoods` give the terms of the sum as
`Outcome`s, and this module merges them by state. If facts are hidden, `hidden_states` collects those terms from each
initial state.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sips_up.agents.model import NO_PLANS
from sips_up.planning.events import apply_event, apply_timed_events
from sips_up.planning.observations import (
    ActionSeen,
    AnySeen,
    EventSeen,
    FailedSeen,
    Observation,
    StateSeen,
    Utterance,
    WaitSeen,
)
from sips_up.planning.tasks.task import Task
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.trace import create_inapplicable_error
from sips_up.planning.world.monitors import translate_state
from sips_up.planning.world.state import State, States
from sips_up.probability.weights import Floats
from sips_up.recognition.filtering import hidden_states
from sips_up.recognition.filtering.resampling import may_need_unsampled_initial_state, rejuvenate_initial_states
from sips_up.recognition.gaps.temporal_progress import penalize_constraint_violations
from sips_up.recognition.likelihoods.action import compute_action_outcomes, update_action_counts
from sips_up.recognition.likelihoods.context import FilterContext, collapse_hypotheses, create_jump_outcome
from sips_up.recognition.likelihoods.exogenous import (
    apply_exogenous_change,
    compute_event_outcomes,
    compute_forced_outcomes,
    compute_other_agent_failure_outcomes,
    compute_other_agent_outcomes,
    defer_goals_needing_help,
    repair_plans_after_change,
)
from sips_up.recognition.likelihoods.false_belief import compute_outcomes_in_true_state
from sips_up.recognition.likelihoods.state import compute_no_step_odds, compute_state_outcomes
from sips_up.recognition.likelihoods.termination import compute_termination_weights
from sips_up.recognition.model.belief import (
    Belief,
    Outcome,
    StateHypothesis,
    merge_and_prune_outcomes,
    sort_by_descending_weight,
)
from sips_up.recognition.model.initial_states import build_start_states, select_initial_states
from sips_up.recognition.model.sensor import map_action_likelihoods
from sips_up.recognition.plans.repair import IncumbentPlans, build_incumbent_plans

_AGENT_TYPE_FLOOR_START_STEP = 32  # an agent type's weight seldom becomes negligible in fewer steps
_MIN_AGENT_TYPE_FRACTION = 0.1  # times its prior; see `ForwardFilter._apply_agent_type_floor`


class UpdateDiagnostics(NamedTuple):
    """How the filter explained one observation. The probabilities are posterior to it."""

    surprise: float  # in nats; for a state observation, excluding sensor noise
    was_recovered: bool  # whether the observation contradicted every state hypothesis
    slip_prob: float
    replan_prob: float
    gap_prob: float
    spurious_prob: float
    exogenous_prob: float = 0.0  # an event or an action of another agent changed the state
    described_steps: tuple[str, ...] = ()  # for an utterance, the steps that it appears to describe


class ForwardFilter(FilterContext):
    """The Bayesian filter over states and goals. All that it learns is in the beliefs that it returns."""

    def create_initial_belief(self, exact_sensor_prob: float, track_incumbent_plans: bool = False) -> Belief:
        """Return the belief before any observation. `exact_sensor_prob` is P(state observations have no noise).

        It tracks each goal's cheapest known plans if `track_incumbent_plans` or if the model needs them.
        """
        track_incumbent_plans |= (
            self.action_updater.stacking_model.needs_incumbent_plans or self.pooling_config is not None
        )
        if self.task.uncertainty:
            initial_state_prior = self.planning_cache.get_or_build(
                select_initial_states, self.max_initial_states
            ).items()
            hypotheses = [
                self._create_hypothesis_for_initial_state(initial_state, track_incumbent_plans).scale_weights(
                    probability
                )
                for initial_state, probability in initial_state_prior
            ]
            if self.pooling_config and self.pooling_config.out_of_reach < 1:
                hypotheses = hidden_states.condition_prior_on_reachability(hypotheses, self.pooling_config.out_of_reach)
        else:
            hypotheses = [self._create_initial_hypothesis(self.goal_hypotheses.start_state, track_incumbent_plans)]
        action_counts = np.zeros(len(self.task.actions))
        return Belief(sort_by_descending_weight(hypotheses), 0, action_counts, True, exact_sensor_prob, 0.0)

    def restart_belief(self, belief: Belief, old_task: Task, track_incumbent_plans: bool) -> Belief:
        """Return `belief`, from a filter over `old_task`, with its states translated and its goal weights reset.

        Each state keeps its total weight, which is redistributed by this filter's prior. With `track_incumbent_plans`,
        it gets each goal's cheapest known plans.
        """
        hypotheses, space = [], self.planning_cache.space
        for old_hypothesis in belief.hypotheses:
            state, true_state = (
                space.derive_facts(translate_state(old_task, self.task, old_state))
                for old_state in (old_hypothesis.state, old_hypothesis.true_state)
            )
            initial_hypothesis = self._create_hypothesis_for_initial_state(
                old_hypothesis.initial_state, track_incumbent_plans
            ).scale_weights(old_hypothesis.weights.sum())
            new_hypothesis = apply_exogenous_change(self, belief, initial_hypothesis, state).hypothesis
            hypotheses.append(
                new_hypothesis._replace(previous_state=state, relaxed_state=state).replace_true_state(true_state)
            )
        return belief._replace(hypotheses=tuple(hypotheses))

    def update_belief(self, belief: Belief, observation: Observation) -> tuple[Belief, UpdateDiagnostics]:
        """Return (the posterior of `belief` given `observation`, diagnostics). Utterances are not accepted."""
        assert not isinstance(observation, Utterance)  # see `tracking.utterances`
        if has_hidden_state := self.task.uncertainty is not None:
            belief = rejuvenate_initial_states(self, belief, observation)
        if belief.step_count >= _AGENT_TYPE_FLOOR_START_STEP:
            belief = self._apply_agent_type_floor(belief)
        if isinstance(observation, StateSeen):
            return self._update_on_state_observation(belief, observation)
        if isinstance(observation, EventSeen):
            apply_change = partial(apply_event, self.planning_cache.space, observation=observation)
            outcomes = [
                _apply_change_to_true_state(outcome, apply_change)
                for outcome in compute_event_outcomes(self, belief, observation)
            ]
            return self._merge_outcomes(belief, outcomes, 0.0, 0.0, False, 0)
        if isinstance(observation, FailedSeen):
            return self._update_on_failure(belief, observation)
        if not isinstance(observation, WaitSeen) and observation.events:
            apply_due_events = partial(apply_timed_events, self.planning_cache.space, events=observation.events)
            belief = self.apply_event(belief, apply_due_events)
        if isinstance(observation, AnySeen):
            belief = belief._replace(is_ambiguous=True)
        agent_observation, other_agent_likelihoods = self._split_by_actor(observation)
        compute_agent_outcomes = hidden_states.compute_step_outcomes if has_hidden_state else compute_action_outcomes
        outcomes = [] if agent_observation is None else compute_agent_outcomes(self, belief, agent_observation)
        if other_agent_likelihoods:
            compute_other_outcomes = (
                hidden_states.compute_other_agent_step_outcomes if has_hidden_state else compute_other_agent_outcomes
            )
            outcomes += compute_other_outcomes(self, belief, other_agent_likelihoods, agent_observation is not None)
        if was_recovered := not outcomes:
            compute_recovery_outcomes = partial(
                self._recover_from_impossible_action,
                observation=observation,
                other_agent_likelihoods=other_agent_likelihoods,
            )
            outcomes = hidden_states.compute_outcomes_per_initial_state(
                belief,
                lambda conditional_belief: compute_outcomes_in_true_state(
                    self, conditional_belief, compute_recovery_outcomes
                ),
            )
        if not (agent_observation is None or isinstance(agent_observation, WaitSeen)):
            action_counts = belief.action_counts
            if not self.noise_model.is_complete:
                action_counts = update_action_counts(self, belief, agent_observation, outcomes)
            belief = Belief._make((*belief[:2], action_counts, *belief[3:-1], True))
        # An action leaves little uncertainty about the state, so a low-weight hypothesis seldom recovers.
        min_fraction = (
            self.budget.pruning_threshold if self.noise_model.is_complete else self.budget.noisy_pruning_threshold
        )
        return self._merge_outcomes(
            belief, outcomes, min_fraction, 0.0, was_recovered, int(agent_observation is not None)
        )

    def apply_event(self, belief: Belief, apply_change: Callable[[States], States]) -> Belief:
        """Return `belief` with its states mapped by `apply_change`, without reweighting.

        A hypothesis loses its plans if its state changes. Hypotheses that end in the same state are merged.
        """
        outcomes = []
        for hypothesis in belief.hypotheses:
            state, relaxed_state = apply_change(np.array([hypothesis.state, hypothesis.relaxed_state]))
            if state.tobytes() == hypothesis.state.tobytes():
                outcome = Outcome(hypothesis, hypothesis.weights.sum())
            else:
                outcome = create_jump_outcome(hypothesis, state, relaxed_state)
            outcomes.append(_apply_change_to_true_state(outcome, apply_change))
        return belief._replace(hypotheses=merge_and_prune_outcomes(outcomes, len(outcomes), 0.0)[0])

    def adopt_belief(self, belief: Belief) -> Belief:
        """Return `belief`, from a filter with another start state, with plans rebuilt and action counts reset.

        Its most probable state must be this filter's start state.
        """
        hypotheses = []
        for hypothesis in belief.hypotheses:
            incumbent_plans = hypothesis.incumbent_plans
            if incumbent_plans and hypothesis is belief.hypotheses[0] and not self.task.uncertainty:
                regret = incumbent_plans.statistics["regret"]
                incumbent_plans = self._build_initial_plans(self.goal_hypotheses.start_state)
                incumbent_plans.statistics["regret"] = regret
            elif incumbent_plans:
                cleared_hypothesis = hypothesis._replace(incumbent_plans=incumbent_plans.clear_plans())
                seed = self.compute_seed(belief) if self.task.uncertainty else None
                incumbent_plans = repair_plans_after_change(self, cleared_hypothesis, hypothesis.state, seed)
            hypotheses.append(hypothesis.clear_plans(hypothesis.weights)._replace(incumbent_plans=incumbent_plans))
        return belief._replace(hypotheses=tuple(hypotheses), action_counts=0 * belief.action_counts)

    def compute_weights_if_stopped(self, belief: Belief) -> Floats:
        """Return each effective goal's weight in `belief` times the probability that nothing more is observed."""
        return compute_termination_weights(self, belief)

    def _apply_agent_type_floor(self, belief: Belief) -> Belief:
        """Return `belief` with each agent type's weight raised to about `_MIN_AGENT_TYPE_FRACTION` of its prior.

        Otherwise a long wait would rule out that the agent ever changes its goal, and many goal changes would rule out
        that it ever keeps one.
        """
        type_weights = sum(hypothesis.weights.sum(axis=(0, 1)) for hypothesis in belief.hypotheses)
        deficits = self._min_agent_type_weights - type_weights
        if max(deficits.tolist()) <= 0:
            return belief
        deficits = np.maximum(deficits, 0.0)
        hypotheses = [
            hypothesis._replace(weights=hypothesis.weights + deficits * hypothesis.weights.sum(axis=2, keepdims=True))
            for hypothesis in belief.hypotheses
        ]
        return belief._replace(
            hypotheses=tuple(hypothesis.scale_weights(1 / (1 + deficits.sum())) for hypothesis in hypotheses)
        )

    @cached_property
    def _min_agent_type_weights(self) -> Floats:
        """By agent type, the floor on its total weight."""
        return _MIN_AGENT_TYPE_FRACTION * self.dynamics.prior.sum(axis=(0, 1))

    def _create_hypothesis_for_initial_state(
        self, initial_state: InitialState, track_incumbent_plans: bool
    ) -> StateHypothesis:
        """Return the prior hypothesis given `initial_state`, with a total weight of 1."""
        believed_state, true_state = build_start_states(self.planning_cache.space, initial_state)
        hypothesis = self.condition_on_initial_state(initial_state)._create_initial_hypothesis(
            believed_state, track_incumbent_plans
        )
        return hypothesis._replace(initial_state=initial_state).replace_true_state(true_state)

    def _create_initial_hypothesis(self, state: State, track_incumbent_plans: bool) -> StateHypothesis:
        """Return a hypothesis in `state` with prior weights, and incumbent plans if `track_incumbent_plans`."""
        weights = self.dynamics.prior
        incumbent_plans = self._build_initial_plans(state) if track_incumbent_plans else None
        rate_posterior = np.tile(self.noise_model.get_rate_prior(0), (len(weights), 1))
        hypothesis = StateHypothesis(
            state, state, state, weights, rate_posterior, NO_PLANS, np.empty(0), incumbent_plans
        )
        return hypothesis.clear_plans(weights)

    def _build_initial_plans(self, state: State) -> IncumbentPlans:
        """Return each goal's cheapest sampled plans. `state` must be the state from which they were sampled."""
        return defer_goals_needing_help(
            self, build_incumbent_plans(self.planning_cache, state, self.sampled_plans), state
        )

    def _split_by_actor(
        self, observation: ActionSeen | AnySeen | WaitSeen
    ) -> tuple[ActionSeen | AnySeen | WaitSeen | None, dict[int, float]]:
        """Split the candidate actions of `observation` into (the agent's own, other agents' likelihoods by action).

        The first is None if all candidates are actions of other agents.
        """
        other_agent_actions = self.goal_hypotheses.other_agent_actions
        if (
            not other_agent_actions
            or isinstance(observation, WaitSeen)
            or other_agent_actions.isdisjoint(observation.actions)
        ):
            return observation, {}
        agent_likelihoods = map_action_likelihoods(observation)
        other_agent_likelihoods = {
            action: agent_likelihoods.pop(action) for action in observation.actions if action in other_agent_actions
        }
        if not agent_likelihoods:
            return None, other_agent_likelihoods
        agent_observation = AnySeen(observation.text, tuple(agent_likelihoods), tuple(agent_likelihoods.values()))
        return agent_observation, other_agent_likelihoods

    def _recover_from_impossible_action(
        self, belief: Belief, observation: ActionSeen | AnySeen | WaitSeen, other_agent_likelihoods: dict[int, float]
    ) -> list[Outcome]:
        """Return outcomes that force the action in `observation`, which no hypothesis of `belief` allows.

        Raise `InputError` if the action is never applicable, or if `belief` is certain to include the true state.
        """
        assert not isinstance(observation, WaitSeen)  # waiting is always possible
        if not observation.actions or (
            belief.is_exhaustive and not may_need_unsampled_initial_state(self, observation)
        ):
            raise create_inapplicable_error(
                self.task, belief.hypotheses[0].state, observation, self.noise_model.is_complete
            )
        hypothesis = collapse_hypotheses(belief.hypotheses)
        if other_agent_likelihoods:
            return compute_forced_outcomes(self, belief, hypothesis, other_agent_likelihoods, 1.0)
        return [
            create_jump_outcome(hypothesis, *endpoint)
            for endpoint in self.long_gap_model.infer_endpoints(hypothesis, observation.actions)
        ]

    def _update_on_failure(self, belief: Belief, observation: FailedSeen) -> tuple[Belief, UpdateDiagnostics]:
        """Return (the posterior, diagnostics) after `observation`, a failed attempt by any agent."""
        if is_other_agent := bool(observation.actions) and self.goal_hypotheses.other_agent_actions.issuperset(
            observation.actions
        ):
            compute_outcomes = partial(compute_other_agent_failure_outcomes, self, actions=observation.actions)
            outcomes = hidden_states.compute_outcomes_per_initial_state(
                belief,
                lambda conditional_belief: compute_outcomes_in_true_state(self, conditional_belief, compute_outcomes),
            )
        else:
            outcomes = hidden_states.compute_failure_outcomes(self, belief, observation.actions)
        return self._merge_outcomes(
            belief, outcomes, self.budget.pruning_threshold, 0.0, False, int(not is_other_agent)
        )

    def _update_on_state_observation(self, belief: Belief, observation: StateSeen) -> tuple[Belief, UpdateDiagnostics]:
        """Return (the posterior, diagnostics) after the state `observation`."""
        compute_outcomes = (
            hidden_states.compute_state_observation_outcomes if self.task.uncertainty else compute_state_outcomes
        )
        outcomes, log_scale, exact_sensor_prob, surprise = compute_outcomes(self, belief, observation)
        if surprise is None and (no_step_odds := compute_no_step_odds(self, belief, observation)):
            outcomes = [outcome.scale_mass(1 / (1 + no_step_odds)) for outcome in outcomes]
        is_ambiguous = (
            belief.is_ambiguous or bool(observation.flips) or any(outcome.is_exogenous for outcome in outcomes)
        )
        belief = belief._replace(is_exhaustive=False, exact_sensor_prob=exact_sensor_prob, is_ambiguous=is_ambiguous)
        min_fraction = self.budget.pruning_threshold
        belief, diagnostics = self._merge_outcomes(belief, outcomes, min_fraction, log_scale, surprise is not None)
        return belief, diagnostics if surprise is None else diagnostics._replace(surprise=surprise)

    def _merge_outcomes(
        self,
        belief: Belief,
        outcomes: list[Outcome],
        min_fraction: float,
        log_scale: float,
        was_recovered: bool,
        step_increment: int = 1,
    ) -> tuple[Belief, UpdateDiagnostics]:
        """Merge and prune `outcomes`, and return (the belief that follows `belief`, diagnostics).

        Hypotheses below `min_fraction` of the greatest mass are pruned. Alternatives from an ambiguous observation have
        a lower threshold, since any later step may resolve them. `log_scale` is added to the log likelihood, and
        `step_increment` to the step count. `was_recovered` reports that the observation contradicted every hypothesis.
        Goals whose constraints were just violated may first be penalised in `outcomes`, in place.
        """
        if self.task.monitors and step_increment and not self.action_updater.stacking_model.is_bayes:
            penalize_constraint_violations(self.planning_cache, belief, outcomes, self.agent.slip_prob)
        total_mass = slip_mass = replan_mass = gap_mass = spurious_mass = exogenous_mass = 0.0
        for outcome in outcomes:
            total_mass += outcome.mass
            slip_mass = slip_mass + outcome.slip_mass
            replan_mass = replan_mass + outcome.replan_mass
            gap_mass += outcome.mass * outcome.follows_gap
            spurious_mass += outcome.mass * outcome.is_spurious
            exogenous_mass += outcome.mass * outcome.is_exogenous
        min_noise_free_fraction = 1.0
        if belief.is_ambiguous:
            min_noise_free_fraction = 0.0 if self.noise_model.is_complete else self.budget.noisy_pruning_threshold / 20
        if self.task.uncertainty:
            hypotheses, all_retained = hidden_states.prune_per_initial_state(
                self, belief, outcomes, min_fraction, min_noise_free_fraction
            )
        else:
            hypotheses, all_retained = merge_and_prune_outcomes(
                outcomes, self.budget.states, min_fraction, min_noise_free_fraction
            )
        new_belief = Belief(
            hypotheses, belief.step_count + step_increment, belief.action_counts, belief.is_exhaustive and all_retained,
            belief.exact_sensor_prob, belief.log_likelihood + math.log(total_mass) + log_scale,
            belief.is_ambiguous and len(hypotheses) > 1, belief.revealed_unknowns, belief.has_observed_actions,
        )  # fmt: skip
        probabilities = (
            slip_mass / total_mass,
            replan_mass / total_mass,
            gap_mass / total_mass,
            spurious_mass / total_mass,
            exogenous_mass / total_mass,
        )
        return new_belief, UpdateDiagnostics(max(-math.log(total_mass), 0.0), was_recovered, *probabilities)


def _apply_change_to_true_state(outcome: Outcome, apply_change: Callable[[States], States]) -> Outcome:
    """Return `outcome` with `apply_change` applied to its true state, if that differs from the believed state."""
    if (true_state := outcome.hypothesis.true_state_override) is None:
        return outcome
    return outcome._replace(hypothesis=outcome.hypothesis.replace_true_state(apply_change(true_state[None])[0]))
