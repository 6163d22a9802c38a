"""The tracker for very many goals: the filter tracks only the active goals, and `GoalScorer` weights them all.

The active goals are a priority sample (Duffield, Lund and Thorup, 2007): the most probable goals, and a random few of
the others, which represent the rest. After each step:

1. The goal scorer updates the weight of every goal.
2. The filter's likelihoods correct the weights of the probable goals. If the scorer has no evidence, as for a
   failed attempt, they reweight all active goals relative to the mean of the improbable ones.
3. The filter's weights are set to the scorer's, with the smallest raised to make the total 1.
4. If the active goals are out of date, they are sampled again. A goal that enters keeps its weight.
"""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.mixture import Agent
from sips_up.agents.planning_cache import PlanningCache
from sips_up.assistance.advisor import Suggestions
from sips_up.planning.multi_agent import find_other_agent_actions
from sips_up.planning.observations import Observation, StateSeen, Utterance, WaitSeen
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.tasks.goal_spaces import GoalSets
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.state import State, pack_state, repack_state
from sips_up.probability.weights import Floats, Indices, find_top_indices
from sips_up.recognition.filtering.forward_filter import ForwardFilter, UpdateDiagnostics
from sips_up.recognition.goal_selection.goal_weights import GoalScorer, GoalWeights
from sips_up.recognition.goal_selection.scorer import GOAL_CHANGE_PROB, decompose_into_literals
from sips_up.recognition.goal_set_history import GoalSummary
from sips_up.recognition.model.belief import Belief
from sips_up.recognition.model.hypotheses import find_unsatisfiable_goals
from sips_up.recognition.model.planning_caches import build_agent_cache
from sips_up.recognition.tracking.observer_state import ObserverState
from sips_up.recognition.tracking.open_set import sample_decoy_goals
from sips_up.recognition.tracking.regrounding import TaskTranslator, remap_belief_goals
from sips_up.recognition.tracking.settings import Settings
from sips_up.recognition.tracking.tracker import Tracker
from sips_up.recognition.tracking.utterances import UtteranceModel

MAX_GOALS_WITHOUT_SELECTION, DEFAULT_ACTIVE_SET_SIZE = 100, 16  # defaults, if `shortlist` is None
_MAX_GOALS_WITH_GAPS, _MAX_GOAL_ACTION_PAIRS = 1000, 10**6  # limits for keeping all goals active with gaps
_MAX_PLANS_PER_GOAL = 6  # upper bound on the setting `plans`
# A step's likelihood for an active goal is the product of the filter's and the goal scorer's, raised to these
# exponents. They sum to more than 1 because the errors of the two partly cancel.
_FILTER_EXPONENT, _SCORER_EXPONENT = 0.5, 0.7
_HALF_CORRECTION_PROBABILITY = 0.02  # a goal with this probability receives half of the filter's correction
# The active goals are out of date if a goal more probable than the first threshold would enter, or if the goals that
# would enter represent more mass than the second.
_REFRESH_GOAL_THRESHOLD, _REFRESH_MASS_THRESHOLD = 0.02, 0.3
_SWAP_TIME_DECAY = 0.995  # per skipped swap, so that one slow swap does not prevent all later ones
_EARLY_STOP_ODDS = 0.05  # the odds of stopping before the goal holds, without `gaps`
_MAX_UTTERANCE_GOALS = 5000  # goals for which an utterance's likelihood is computed
_MIN_UTTERANCE_LIKELIHOOD = 1e-3  # relative to the greatest likelihood
_MIN_ACTIVE_WEIGHT = 1e-30  # lower bound on the filter's weight for an active goal
_MIN_LIKELIHOOD_RATIO = 1e-12  # relative to the greatest likelihood


def choose_active_set_size(task: Task, settings: Settings) -> int | None:
    """Return how many goals the filter may track, if that should cover all goals of `task`, or None for the default.

    It should if `settings` has `gaps` and no time limit, and the task has many listed goals but is small enough. The
    goal scorer depends on states, which are uncertain after a gap. The filter is then more accurate, and its steps cost
    no more.
    """
    if not settings.gaps or settings.time_limit is not None or task.sets.spaces:
        return None
    max_goal_count = min(_MAX_GOALS_WITH_GAPS, _MAX_GOAL_ACTION_PAIRS // max(len(task.actions), 1))
    return max_goal_count if MAX_GOALS_WITHOUT_SELECTION < len(task.goals) <= max_goal_count else None


def get_tracker(
    task: Task,
    prior: Floats,
    agent: Agent,
    settings: Settings,
    origin: State | None,
    goal_weights: GoalWeights | None = None,
) -> Tracker:
    """Return the cached tracker for these arguments, starting from the state `origin` (None for the initial state).

    With few goals it is a plain `Tracker`. With many, its filter tracks only `goal_weights.active_goals`, or the
    initial selection if `goal_weights` is None.
    """
    if not task.sets.spaces and len(prior) <= (settings.shortlist or MAX_GOALS_WITHOUT_SELECTION):
        return Tracker.get_shared_instance(task, prior, agent, settings, origin)
    key = IdentityKey(task), prior.tobytes(), IdentityKey(agent), repr(settings), "many"
    context = get_shared_instance(key, lambda: ActiveSetContext(task, prior, agent, settings))
    return context.get_initial_tracker(origin) if goal_weights is None else context.get_tracker(goal_weights, origin)


class ActiveSetContext:
    """The goal scorer and the caches that the trackers of all active sets share. No posterior depends on the caches."""

    def __init__(self, task: Task, prior: Floats, agent: Agent, settings: Settings) -> None:
        """Build the goal scorer and planning cache for all goals of `task`. `prior` is over `task.goals`."""
        self.task, self.prior, self.agent, self.original_settings = task, prior, agent, settings
        self.settings = replace(settings, plans=min(settings.plans, _MAX_PLANS_PER_GOAL))
        self.active_set_size = settings.shortlist or DEFAULT_ACTIVE_SET_SIZE
        self.other_actions = find_other_agent_actions(task, settings.others)
        self._literal_goals, conjunctions = decompose_into_literals(task.goals)
        self.base_cache = self._create_planning_cache(replace(task, goals=self._literal_goals))
        goal_change_prob = GOAL_CHANGE_PROB * bool(agent.fickle_prior * agent.goal_change_prob)
        self.goal_scorer = GoalScorer(task, prior, self.base_cache.space, conjunctions, goal_change_prob, settings.seed)
        self.swap_nanoseconds = 0.0  # the CPU time of the last swap of active goals
        self._open_set_base_cache: PlanningCache | None = None
        self._unreachable_by_origin: dict[bytes, NDArray[np.bool_]] = {}

    @cached_property
    def decoy_goals(self) -> list[Condition]:
        """A sample of goals that the task does not list, for estimating the probability of an unlisted goal."""
        return sample_decoy_goals(self.task, self.settings.seed)

    @cached_property
    def initial_goal_weights(self) -> GoalWeights:
        """The weights of all goals before any evidence, with the first selection of goals for the filter to track."""
        goal_weights = self.goal_scorer.create_initial_weights()
        return goal_weights._replace(
            active_goals=self.sample_active_goals(
                goal_weights, self.goal_scorer.compute_row_probabilities(goal_weights)
            )
        )

    def get_initial_tracker(self, origin: State | None) -> ActiveSetTracker:
        """Return the cached tracker for the goals selected before any evidence.

        It starts from the state `origin`, or from the initial state if that is None.
        """
        return self.get_tracker(self.initial_goal_weights, origin)

    def get_tracker(self, goal_weights: GoalWeights, origin: State | None) -> ActiveSetTracker:
        """Return the cached tracker whose filter tracks `goal_weights.active_goals`.

        It starts from the state `origin`, or from the initial state if that is None.
        """
        goals = tuple(self.goal_scorer.build_goals(goal_weights, goal_weights.active_goals))
        start_state = pack_state(self.task, self.task.initial) if origin is None else repack_state(self.task, origin)
        key = IdentityKey(self), goals, start_state.tobytes()
        return get_shared_instance(key, lambda: ActiveSetTracker(self, goals, origin))

    def sample_active_goals(self, goal_weights: GoalWeights, weights: Floats) -> Indices:
        """Return the goals for the filter to track, as at most `active_set_size` sorted row indices of `goal_weights`.

        `weights` has each row's probability. The most probable rows fill 5/8 of the selection, and a priority sample
        fills the rest. A row of weight 0 is never selected.
        """
        priorities = weights / self.goal_scorer.get_priority_uniforms(goal_weights)
        priorities[find_top_indices(weights, -(-self.active_set_size * 5 // 8))] = np.inf
        rows = find_top_indices(priorities, self.active_set_size)
        return np.sort(rows[(weights[rows] > 0) & (priorities[rows] > 0)])

    def find_unreachable_goals(self, origin: State) -> NDArray[np.bool_]:
        """Return, for each of `task.goals`, whether it is unreachable from the state `origin` in the delete relaxation.

        With an uncertain initial state, the goal must also be flagged by `find_unsatisfiable_goals`.
        """
        if (key := origin.tobytes()) not in self._unreachable_by_origin:
            costs = self.goal_scorer.estimate_costs(self.initial_goal_weights, origin)
            is_unreachable = np.isinf(costs[: len(self.prior)])
            self._unreachable_by_origin = {
                key: is_unreachable & find_unsatisfiable_goals(self.task) if self.task.uncertainty else is_unreachable
            }
        return self._unreachable_by_origin[key]

    def compute_utterance_likelihoods(self, observer_state: ObserverState, utterance: Utterance) -> Floats:
        """Return the likelihood of `utterance` under each of `task.goals`, scaled to [`_MIN_UTTERANCE_LIKELIHOOD`, 1].

        Only the most probable state and the `_MAX_UTTERANCE_GOALS` most probable goals in `observer_state` are
        evaluated. The other goals get their mean.
        """
        task, settings = self.task, self.settings
        top_goals = find_top_indices(
            self.goal_scorer.compute_posterior(_get_goal_weights(observer_state)), _MAX_UTTERANCE_GOALS
        ).tolist()
        listed_indices = [task.first_goal_indices[goal] for goal in top_goals]
        labels = task.user_labels or ("",) * len(task.goal_names)
        reduced_task = _replace_goals(
            task,
            [
                (task.goals[goal], task.goal_names[index], labels[index])
                for goal, index in zip(top_goals, listed_indices, strict=True)
            ],
        )
        utterance_model = UtteranceModel(
            reduced_task, self.other_actions, reduced_task.goal_ids, self.agent, settings.scorer, settings.seed
        )
        (top_likelihoods,), _ = utterance_model.compute_likelihoods(
            [observer_state.belief.hypotheses[0].state], utterance, observer_state.history
        )
        likelihoods = np.full(len(task.goals), top_likelihoods.mean())
        likelihoods[top_goals] = top_likelihoods
        return np.maximum(likelihoods / top_likelihoods.max(), _MIN_UTTERANCE_LIKELIHOOD)

    def get_base_cache(self, task: Task) -> PlanningCache:
        """Return the planning cache that `task`, which has a subset of the goals, shares with those for other subsets.

        The open-set filter has its own, since its task has one more derived fact and ends with the same decoy goals.
        """
        if task.derived_count == self.task.derived_count:
            return self.base_cache
        if self._open_set_base_cache is None:
            literal_goals, _ = decompose_into_literals([*self._literal_goals, *self.decoy_goals, task.goals[-1]])
            self._open_set_base_cache = self._create_planning_cache(replace(task, goals=literal_goals))
        return self._open_set_base_cache

    def _create_planning_cache(self, task: Task) -> PlanningCache:
        """Return a new planning cache for the agent in `task`."""
        return build_agent_cache(task, self.agent, self.other_actions, 1, self.settings.seed)


class ActiveSetTracker(Tracker):
    """A tracker for one active set. `task` and `prior` cover only the active goals, and `context` covers all."""

    def __init__(
        self, context: ActiveSetContext, goals: tuple[tuple[Condition, str, str], ...], origin: State | None
    ) -> None:
        """Build filters that track only `goals`, each a condition, its text and its label, under a uniform prior.

        They start from the state `origin`, or from the initial state if that is None.
        """
        self.context, self._goal_scorer = context, context.goal_scorer
        uniform_prior = np.full(len(goals), 1 / len(goals))
        super().__init__(_replace_goals(context.task, goals), uniform_prior, context.agent, context.settings, origin)

    @property
    @override
    def unreachable(self) -> NDArray[np.bool_]:
        return self.context.find_unreachable_goals(self.filter.goal_hypotheses.start_state)

    @override
    def compute_posterior(self, observer_state: ObserverState) -> Floats:
        return self._goal_scorer.compute_posterior(_get_goal_weights(observer_state))

    def summarize_goals(self, observer_state: ObserverState, count: int) -> GoalSummary:
        """Return the `count` most probable goals in `observer_state`, and P(the goal includes it) by formula."""
        return self._goal_scorer.summarize_goals(_get_goal_weights(observer_state), count)

    @override
    def condition_on_stop(self, observer_state: ObserverState) -> tuple[Floats, ObserverState]:
        """Return the posterior given no further observation, and `observer_state` with the matching goal weights.

        A goal that the filter does not track gets a likelihood estimated from its relaxed cost to go.
        """
        goal_weights, belief = _get_goal_weights(observer_state), observer_state.belief
        costs = self._goal_scorer.estimate_costs(goal_weights, belief.hypotheses[0].state)
        costs[np.isinf(costs)] = costs.max(where=np.isfinite(costs), initial=1.0)
        estimated_likelihoods = np.where(costs > 0, (1.0 if self._settings.gaps else _EARLY_STOP_ODDS) / (1 + costs), 1)
        filter_likelihoods = self.sum_by_goal(self.filter.compute_weights_if_stopped(belief)) / self.sum_by_goal(
            belief.compute_goal_weights()
        )
        goal_weights = goal_weights._replace(ratios=goal_weights.ratios * estimated_likelihoods[:, None])
        goal_weights = self._reweight_active_goals(
            goal_weights,
            _compute_log_ratios(filter_likelihoods) - np.log(estimated_likelihoods[goal_weights.active_goals]),
        )
        return self._goal_scorer.compute_posterior(goal_weights), observer_state._replace(goal_weights=goal_weights)

    @override
    def apply_observation(
        self, observer_state: ObserverState, observation: Observation
    ) -> tuple[ObserverState, UpdateDiagnostics]:
        """Return `observer_state` updated with `observation`, and the update's diagnostics.

        The goal scorer reweights all goals, and the filter's likelihoods correct the goals that it tracks.
        """
        updated, diagnostics = super().apply_observation(observer_state, observation)
        old_belief = observer_state.belief
        new_belief = updated.belief
        goal_weights = _get_goal_weights(observer_state)
        if isinstance(observation, Utterance):
            goal_weights = self._goal_scorer.apply_likelihoods(
                goal_weights, self.context.compute_utterance_likelihoods(observer_state, observation)
            )
            return self._set_goal_weights(
                updated, self._goal_scorer.resample_sets(goal_weights, new_belief.step_count)
            ), diagnostics
        is_agent_step = new_belief.step_count > old_belief.step_count and diagnostics.exogenous_prob < 0.5
        predictions = (
            self.filter.dynamics.predict_belief(hypothesis, old_belief.step_count, is_agent_step)
            for hypothesis in old_belief.hypotheses
        )
        predicted_weights = sum(prediction.hypothesis.weights.sum(axis=(1, 2)) for prediction in predictions)
        filter_log_ratios = _compute_log_ratios(
            self.sum_by_goal(new_belief.compute_goal_weights()) / self.sum_by_goal(np.asarray(predicted_weights))
        )
        previous_state, state = _find_last_transition(old_belief, new_belief)
        has_state_changed = previous_state.tobytes() != state.tobytes()
        if is_agent_step and (has_state_changed or isinstance(observation, WaitSeen | StateSeen)):
            goal_weights, scorer_likelihoods = self._goal_scorer.apply_step(goal_weights, previous_state, state)
            goal_weights = self._reweight_probable_goals(
                goal_weights,
                _FILTER_EXPONENT * filter_log_ratios + (_SCORER_EXPONENT - 1) * _compute_log_ratios(scorer_likelihoods),
            )
        else:
            goal_weights = self._reweight_active_goals(goal_weights, filter_log_ratios)
        goal_weights = self._goal_scorer.resample_sets(goal_weights, new_belief.step_count)
        return self._set_goal_weights(updated, goal_weights), diagnostics

    @override
    def refresh_active_goals(
        self, observer_state: ObserverState, goal: int | None = None, deadline: int = 0
    ) -> tuple[Tracker, ObserverState]:
        goal_weights, context = _get_goal_weights(observer_state), self.context
        if goal is None and 0 < deadline < time.perf_counter_ns() + context.swap_nanoseconds:
            context.swap_nanoseconds *= _SWAP_TIME_DECAY
            return self, observer_state
        weights = self._goal_scorer.compute_row_probabilities(goal_weights)
        rows = context.sample_active_goals(goal_weights, weights)
        is_entering = ~np.isin(rows, goal_weights.active_goals)
        if goal is not None:
            rows = np.union1d(rows, [goal])
        elif not (
            weights[rows[is_entering]].max(initial=0.0) > _REFRESH_GOAL_THRESHOLD
            or weights[goal_weights.active_goals].max() < weights.max()
            or _distribute_missing_mass(weights[rows])[is_entering].sum() > _REFRESH_MASS_THRESHOLD
        ):
            return self, observer_state
        return self.swap_active_goals(observer_state, rows)

    def swap_active_goals(self, observer_state: ObserverState, rows: Indices) -> tuple[Tracker, ObserverState]:
        """Return a tracker whose filter tracks the goals `rows`, and `observer_state` remapped to those goals.

        `rows` are sorted row indices of `observer_state.goal_weights`.
        """
        start_time, old_weights = time.thread_time_ns(), _get_goal_weights(observer_state)
        goal_weights = old_weights._replace(active_goals=rows)
        old_index_by_row = {row: i for i, row in enumerate(old_weights.active_goals)}
        tracker = self.context.get_tracker(goal_weights, self.filter.goal_hypotheses.start_state)
        source_goals = [old_index_by_row.get(row, -1) for row in rows.tolist()]
        belief = remap_belief_goals(observer_state.belief, self.filter, tracker.filter, source_goals)
        if (open_set_belief := observer_state.open_set_belief) and self.open_set_filter and tracker.open_set_filter:
            source_goals += range(
                len(self.prior), len(self.open_set_filter.filter.goal_hypotheses.effective_goals.prior)
            )
            filters = self.open_set_filter.filter, tracker.open_set_filter.filter
            open_set_belief = open_set_belief._replace(
                belief=remap_belief_goals(open_set_belief.belief, *filters, source_goals)
            )
        tracker.is_warmed_up |= self.is_warmed_up
        observer_state = tracker._set_goal_weights(
            observer_state._replace(belief=belief, open_set_belief=open_set_belief), goal_weights
        )
        if self._settings.gaps:  # done here, since the next step's deadline could not interrupt it
            tracker.filter.long_gap_model.precompute_models()
        self.context.swap_nanoseconds = time.thread_time_ns() - start_time
        return tracker, observer_state

    def preload_kernels(self) -> Tracker:
        """Load the goal scorer's kernels, time one change of the tracked goals, and return the initial tracker."""
        goal_weights = self.context.initial_goal_weights
        origin = self.filter.goal_hypotheses.start_state
        initial_tracker = self.context.get_tracker(goal_weights, origin)
        self._goal_scorer.apply_step(goal_weights, origin, origin)
        initial_tracker.swap_active_goals(
            initial_tracker.initial_observer_state, np.unique(np.maximum(goal_weights.active_goals - 1, 0))
        )
        return initial_tracker

    @override
    def get_filter_goal_index(self, observer_state: ObserverState, goal: int | None) -> int:
        rows = _get_goal_weights(observer_state).active_goals
        if goal is None:
            return int(self._goal_scorer.compute_row_probabilities(_get_goal_weights(observer_state))[rows].argmax())
        return int(np.searchsorted(rows, goal))

    @override
    def suggest_actions(self, observer_state: ObserverState, goal: int | None = None, deadline: int = 0) -> Suggestions:
        """Return the result of `Tracker.suggest_actions`, with the question's goal indices over all listed goals."""
        suggestions = super().suggest_actions(observer_state, goal, deadline)
        full_task = self.context.task
        if (question := suggestions.question) is not None:
            goal_weights = _get_goal_weights(observer_state)
            yes_goals = {
                goal_id
                for index in question.goals
                for goal_id in self._goal_scorer.get_goal_ids(goal_weights, goal_weights.active_goals[index])
            }
            if question.fact is not None:
                yes_goals = {
                    goal_id for goal_id, condition in enumerate(full_task.goals) if question.fact in condition.positive
                }
            yes_indices = tuple(index for index, goal_id in enumerate(full_task.goal_ids) if goal_id in yes_goals)
            suggestions.question = question._replace(goals=yes_indices, goal_count=len(full_task.goal_ids))
        return suggestions

    @override
    def migrate_to_task(self, task: Task, observer_state: ObserverState) -> tuple[Tracker, ObserverState]:
        translator = TaskTranslator(self.task, task)
        goal_weights = _get_goal_weights(observer_state)
        records = (
            record._replace(states=tuple(map(translator.translate_state, record.states)))
            for record in goal_weights.evidence_records
        )
        return super().migrate_to_task(
            task, observer_state._replace(goal_weights=goal_weights._replace(evidence_records=tuple(records)))
        )

    @property
    @override
    def _full_task_and_prior(self) -> tuple[Task, Floats]:
        return self.context.task, self.context.prior

    @override
    def _create_observer_state(self) -> ObserverState:
        """Return the observer state before any observation, with the goal weights `context.initial_goal_weights`.

        The result is valid only if this tracker was built for the `active_goals` of those weights.
        """
        return self._set_goal_weights(super()._create_observer_state(), self.context.initial_goal_weights)

    @override
    def _get_other_actions(self) -> frozenset[int]:
        return self.context.other_actions

    @override
    def _get_base_cache(self, task: Task) -> PlanningCache:
        return self.context.get_base_cache(task)

    @override
    def _get_decoy_goals(self) -> list[Condition]:
        return self.context.decoy_goals

    @override
    def _get_tracker_for_task(self, task: Task, origin: State, observer_state: ObserverState) -> Tracker:
        context = self.context
        return get_tracker(
            task, context.prior, context.agent, context.original_settings, origin, observer_state.goal_weights
        )

    @override
    def _scale_goal_weights(self, observer_state: ObserverState, factors: Floats) -> ObserverState:
        return self._set_goal_weights(
            observer_state, self._goal_scorer.apply_likelihoods(_get_goal_weights(observer_state), factors)
        )

    def _reweight_probable_goals(self, goal_weights: GoalWeights, log_factors: Floats) -> GoalWeights:
        """Return `goal_weights` with each goal that the filter tracks scaled by a damped, normalized factor.

        `log_factors` has an entry for each of `goal_weights.active_goals`, and the factors are divided by their
        weighted mean. Damping is strong for an improbable goal, and for all goals while most of the mass is untracked.
        Otherwise a goal would overtake equally probable ones merely by having been sampled.
        """
        weights = (
            self._goal_scorer.compute_row_probabilities(goal_weights)[goal_weights.active_goals] + _MIN_ACTIVE_WEIGHT
        )
        exponents = weights / (weights + _HALF_CORRECTION_PROBABILITY) * weights.sum() ** 2
        log_factors = log_factors - np.log(np.exp(log_factors) @ weights / weights.sum())
        return _scale_active_goals(goal_weights, np.exp(exponents * log_factors))

    def _reweight_active_goals(self, goal_weights: GoalWeights, log_factors: Floats) -> GoalWeights:
        """Return `goal_weights` with each goal that the filter tracks scaled relative to the untracked goals.

        `log_factors` has an entry for each of `goal_weights.active_goals`. The factors are divided by the untracked
        goals' mean factor, which is estimated from the improbable tracked goals.
        """
        weights = self._goal_scorer.compute_row_probabilities(goal_weights)[goal_weights.active_goals]
        factors = np.exp(log_factors - log_factors.max())
        represented_mass = _distribute_missing_mass(weights) - weights + 1e-12 * weights
        return _scale_active_goals(goal_weights, factors * represented_mass.sum() / (factors @ represented_mass))

    def _set_goal_weights(self, observer_state: ObserverState, goal_weights: GoalWeights) -> ObserverState:
        """Return `observer_state` with `goal_weights`, and with the candidate goals in its beliefs rescaled to match.

        The mass of the untracked goals goes to the least probable tracked ones. Decoy (unlisted) goals keep their
        weights.
        """
        active_weights = _distribute_missing_mass(
            self._goal_scorer.compute_row_probabilities(goal_weights)[goal_weights.active_goals]
        )
        open_set_belief = observer_state.open_set_belief
        if open_set_belief and self.open_set_filter:
            open_set_belief = open_set_belief._replace(
                belief=_redistribute_goal_weights(self.open_set_filter.filter, open_set_belief.belief, active_weights)
            )
        belief = _redistribute_goal_weights(self.filter, observer_state.belief, active_weights)
        return observer_state._replace(belief=belief, open_set_belief=open_set_belief, goal_weights=goal_weights)


def _replace_goals(task: Task, goals: Sequence[tuple[Condition, str, str]]) -> Task:
    """Return `task` with `goals`, each a condition, its text and its label. The state layout is unchanged."""
    conditions, texts, labels = zip(*goals, strict=True)
    return replace(
        task, goals=conditions, goal_names=texts, goal_ids=tuple(range(len(goals))),
        user_labels=labels, goal_weights=(), sets=GoalSets(),
    )  # fmt: skip


def _get_goal_weights(observer_state: ObserverState) -> GoalWeights:
    """Return `observer_state.goal_weights`, which must not be None."""
    assert observer_state.goal_weights is not None
    return observer_state.goal_weights


def _scale_active_goals(goal_weights: GoalWeights, factors: Floats) -> GoalWeights:
    """Return `goal_weights` with the weight of row `goal_weights.active_goals[i]` multiplied by `factors[i]`."""
    ratios = goal_weights.ratios.copy()
    ratios[goal_weights.active_goals] *= factors[:, None]
    return goal_weights._replace(ratios=ratios)


def _compute_log_ratios(likelihoods: Floats) -> Floats:
    """Return the log of `likelihoods` over their maximum, with the ratio floored at `_MIN_LIKELIHOOD_RATIO`."""
    return np.log(np.maximum(likelihoods / likelihoods.max(), _MIN_LIKELIHOOD_RATIO))


def _distribute_missing_mass(weights: Floats) -> Floats:
    """Return `weights`, a part of a distribution, with the smallest raised to a common floor so that they sum to 1.

    The floor is at least `_MIN_ACTIVE_WEIGHT`.
    """
    sorted_weights = np.sort(weights)
    candidate_floors = (max(1 - sorted_weights.sum(), 0.0) + np.cumsum(sorted_weights)) / np.arange(
        1, len(sorted_weights) + 1
    )
    return np.maximum(weights, max(candidate_floors.min(), _MIN_ACTIVE_WEIGHT))


def _redistribute_goal_weights(filter_: ForwardFilter, belief: Belief, fractions: Floats) -> Belief:
    """Return `belief` with the total weight of its first `len(fractions)` goals divided according to `fractions`."""
    effective_goals, goal_count = filter_.goal_hypotheses.effective_goals, len(fractions)
    current_weights = np.maximum(effective_goals.sum_by_parent_goal(belief.compute_goal_weights()), 1e-250)
    factors = np.append(
        fractions * current_weights[:goal_count].sum() / current_weights[:goal_count],
        np.ones(len(current_weights) - goal_count),
    )
    return belief.apply_likelihoods(factors[effective_goals.parent_goals])


def _find_last_transition(old_belief: Belief, new_belief: Belief) -> tuple[State, State]:
    """Return the states before and after the last step: the second is the most probable state in `new_belief`.

    The first is its predecessor in `old_belief`. If that is absent, it is the most probable state there that has the
    same initial state, or else the most probable of all.
    """
    best = new_belief.hypotheses[0]
    predecessors = (
        hypothesis.state
        for hypothesis in old_belief.hypotheses
        if hypothesis.state.tobytes() == best.previous_state.tobytes()
    )
    fallback_states = (
        hypothesis.state for hypothesis in old_belief.hypotheses if hypothesis.initial_state == best.initial_state
    )
    return next(predecessors, next(fallback_states, old_belief.hypotheses[0].state)), best.state
