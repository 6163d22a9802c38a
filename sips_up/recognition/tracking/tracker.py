"""The filters for one list of goals, and the update of an `ObserverState` for each type of evidence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.mixture import Agent
from sips_up.agents.planning_cache import PlanningCache
from sips_up.assistance.advisor import Advisor, Suggestions
from sips_up.errors import InputError
from sips_up.planning.multi_agent import find_other_agent_actions
from sips_up.planning.observations import Observation, Utterance
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.monitors import translate_state
from sips_up.planning.world.state import State, pack_state, repack_state
from sips_up.probability.weights import Floats
from sips_up.recognition.filtering.forward_filter import ForwardFilter, UpdateDiagnostics
from sips_up.recognition.model.belief import Belief
from sips_up.recognition.model.hypotheses import GoalHypotheses
from sips_up.recognition.model.noise_rates import NoiseRateModel
from sips_up.recognition.model.sensor import DEFAULT_FLIP_PROB, SensorModel
from sips_up.recognition.tracking.observer_state import ExternalEvidence, HistoryEntry, ObserverState
from sips_up.recognition.tracking.open_set import OpenSetFilter, sample_decoy_goals
from sips_up.recognition.tracking.regrounding import TaskTranslator
from sips_up.recognition.tracking.settings import Settings
from sips_up.recognition.tracking.utterances import UtteranceModel, parse_recent_mentions

_EXACT_SENSOR_PRIOR = 0.3  # the prior probability that state observations are noise-free, unless `flip` is given


class Tracker:
    """Computes each `ObserverState` from the previous one. It holds only models and caches, so it can be rebuilt."""

    def __init__(self, task: Task, prior: Floats, agent: Agent, settings: Settings, origin: State | None) -> None:
        """Build the forward filter for `task` and `prior`, and with `settings.explain` a second one for unlisted goals.

        Beliefs start in the state `origin`, which may be packed for other goals; None means the initial state.
        """
        self.task, self.prior, self._agent, self._settings = task, prior, agent, settings
        other_actions = self._get_other_actions()
        flip = DEFAULT_FLIP_PROB if settings.flip is None else settings.flip
        noise_rate_model = NoiseRateModel(settings.gaps, settings.complete, settings.weights.strays)
        initial_expansions: list[int] = []  # a shared planning cache may have counted expansions already

        def create_filter(task: Task, prior: Floats, agent: Agent, plan_count: int) -> ForwardFilter:
            """Return a filter that starts from the state `origin`, and samples up to `plan_count` plans per goal."""
            state = None if origin is None else repack_state(task, origin)
            goal_hypotheses = GoalHypotheses(
                task, prior, agent, settings.budget, settings.seed, state, other_actions, share_cache=True,
                base_cache=self._get_base_cache(task),
            )  # fmt: skip
            initial_expansions.append(goal_hypotheses.planning_cache.space.expansions)
            sensor = SensorModel(task, flip, settings.reading_sd)
            return ForwardFilter(
                agent, goal_hypotheses, sensor, noise_rate_model, settings.weights, plan_count, settings.worlds
            )

        self.filter = create_filter(task, prior, agent, settings.plans)
        self._utterance_models: dict[ForwardFilter, UtteranceModel] = {}
        self.open_set_filter = None
        if settings.explain:
            unlisted_prior = settings.unlisted_prior
            arguments = task, prior, agent, unlisted_prior, self._get_decoy_goals(), create_filter
            self.open_set_filter = OpenSetFilter(*arguments, has_time_limit=settings.time_limit is not None)
        self.is_warmed_up = False
        self.initial_node_count = self.filter.planning_cache.space.expansions - initial_expansions[0]

    @classmethod
    def get_shared_instance(
        cls, task: Task, prior: Floats, agent: Agent, settings: Settings, origin: State | None
    ) -> Tracker:
        """Return the cached tracker for these arguments, which the observers in this thread share.

        It starts from the state `origin`, or from the initial state if that is None.
        """
        start_state = pack_state(task, task.initial) if origin is None else repack_state(task, origin)
        key = (IdentityKey(task), prior.tobytes(), IdentityKey(agent), repr(settings), start_state.tobytes())
        return get_shared_instance(key, lambda: cls(task, prior, agent, settings, origin))

    @cached_property
    def initial_observer_state(self) -> ObserverState:
        """The observer state before any observation. Its search nodes are added to `initial_node_count`."""
        space = self.filter.planning_cache.space
        initial_expansions, observer_state = space.expansions, self._create_observer_state()
        self.initial_node_count += space.expansions - initial_expansions
        return observer_state

    @property
    def unreachable(self) -> NDArray[np.bool_]:
        """For each distinct goal, whether it is known to have no plan from the state where this tracker starts."""
        return self.filter.goal_hypotheses.unreachable[: len(self.prior)]

    @cached_property
    def advisor(self) -> Advisor:
        """The `Advisor` that ranks the other agents' actions. It raises `InputError` if they have none."""
        if not self.filter.goal_hypotheses.other_agent_actions:
            others = self._settings.others
            raise InputError(f"suggest() requires others to match at least one action, got others={others!r}")
        return Advisor(self.task, self.filter.goal_hypotheses.other_agent_actions, self._settings.seed)

    def suggest_actions(self, observer_state: ObserverState, goal: int | None = None, deadline: int = 0) -> Suggestions:
        """Return the other agents' next actions, ranked by their expected saving to the agent under `observer_state`.

        `goal`, an index into all distinct goals, is assumed to be the true goal unless it is None; the states keep
        their weights summed over all goals. `deadline` is a `time.perf_counter_ns` value, or 0 for none.
        """
        belief = observer_state.belief
        goal = None if goal is None else self.get_filter_goal_index(observer_state, goal)
        mentions = parse_recent_mentions(observer_state.history)
        weights = np.array([self.sum_by_goal(hypothesis.weights.sum(axis=(1, 2))) for hypothesis in belief.hypotheses])
        if goal is not None:
            weights = np.outer(weights.sum(axis=1), np.arange(len(self.prior)) == goal)
        get_preferences = (
            partial(self.get_utterance_model(self.filter).compute_preferences, mentions) if mentions else None
        )
        return self.advisor.suggest_actions(
            [hypothesis.true_state for hypothesis in belief.hypotheses], weights, deadline, get_preferences
        )

    def get_utterance_model(self, filter_: ForwardFilter) -> UtteranceModel:
        """Return the model of utterances under the goals of `filter_`, building it on first use."""
        if filter_ not in self._utterance_models:
            goal_hypotheses, settings = filter_.goal_hypotheses, self._settings
            self._utterance_models[filter_] = UtteranceModel(
                goal_hypotheses.joint_cache.task, goal_hypotheses.other_agent_actions,
                goal_hypotheses.effective_goals.parent_goals.tolist(), filter_.agent, settings.scorer, settings.seed,
            )  # fmt: skip
        return self._utterance_models[filter_]

    def _apply_utterance(
        self, filter_: ForwardFilter, belief: Belief, utterance: Utterance, history: Sequence[HistoryEntry]
    ) -> tuple[Belief, UpdateDiagnostics]:
        """Return `belief` updated with `utterance`, and the diagnostics. `history` ends before the utterance."""
        return self.get_utterance_model(filter_).update_belief(
            belief, utterance, history, filter_.goal_hypotheses.effective_goals.prior
        )

    def sum_by_goal(self, weights: Floats) -> Floats:
        """Return `weights` summed by goal. They are indexed by the filter's goals and then their confused variants."""
        return self.filter.goal_hypotheses.effective_goals.sum_by_parent_goal(weights)

    def compute_posterior(self, observer_state: ObserverState) -> Floats:
        """Return the posterior in `observer_state` over all distinct goals, whether or not the filter tracks them."""
        weights = observer_state.belief.compute_goal_weights()
        return self.sum_by_goal(weights / np.add.reduce(weights))

    def condition_on_stop(self, observer_state: ObserverState) -> tuple[Floats, ObserverState]:
        """Return the posterior over all distinct goals, given that no observation follows `observer_state`.

        Also return the observer state to pass to `summarize_goals`, which in this class is `observer_state` itself.
        """
        weights = self.filter.compute_weights_if_stopped(observer_state.belief)
        return self.sum_by_goal(weights / weights.sum()), observer_state

    def refresh_active_goals(
        self, observer_state: ObserverState, goal: int | None = None, deadline: int = 0
    ) -> tuple[Tracker, ObserverState]:
        """Reselect the goals that the filter tracks, and return their tracker and `observer_state` remapped to it.

        `goal`, an index into all distinct goals, is always selected. If it is None, nothing changes when the selection
        is still adequate, or when the change would overrun `deadline` (`time.perf_counter_ns`; 0 for none). This class
        tracks all goals, so it changes nothing.
        """
        return self, observer_state

    def get_filter_goal_index(self, observer_state: ObserverState, goal: int | None) -> int:
        """Convert `goal`, an index into all distinct goals, to an index into the filter's goals, which must include it.

        None selects the filter's most probable goal in `observer_state`.
        """
        return int(self.compute_posterior(observer_state).argmax()) if goal is None else goal

    @property
    def _full_task_and_prior(self) -> tuple[Task, Floats]:
        """The task and the prior with all goals, whether or not the filter tracks them."""
        return self.task, self.prior

    def _get_other_actions(self) -> frozenset[int]:
        """Return the indices of the other agents' actions."""
        return find_other_agent_actions(self.task, self._settings.others)

    def _get_base_cache(self, task: Task) -> PlanningCache | None:
        """Return the planning cache that the filter for `task` shares with filters for other goals, if there is one."""
        return None

    def _get_decoy_goals(self) -> list[Condition]:
        """Return a sample of goals that the task does not list, for estimating the probability of an unlisted goal."""
        return sample_decoy_goals(self.task, self._settings.seed)

    def _get_tracker_for_task(self, task: Task, origin: State, observer_state: ObserverState) -> Tracker:
        """Return a tracker with these settings for `task` that starts from the state `origin`.

        Its filter tracks the same goals as `observer_state`.
        """
        return Tracker.get_shared_instance(task, self.prior, self._agent, self._settings, origin)

    def _create_observer_state(self) -> ObserverState:
        """Return a new observer state before any observation."""
        exact_sensor_prior = _EXACT_SENSOR_PRIOR * (self._settings.flip is None)
        belief = self.filter.create_initial_belief(
            exact_sensor_prior, track_incumbent_plans=self.open_set_filter is not None
        )
        open_set_belief = (
            self.open_set_filter.create_initial_belief(exact_sensor_prior) if self.open_set_filter else None
        )
        return ObserverState(belief.hypotheses[0].state, belief, open_set_belief)

    def apply_observation(
        self, observer_state: ObserverState, observation: Observation
    ) -> tuple[ObserverState, UpdateDiagnostics]:
        """Return `observer_state` updated with `observation`, and the update's diagnostics.

        `update_open_set_belief` completes the step. It is separate because it has its own time limit.
        """
        if isinstance(observation, Utterance):
            belief, diagnostics = self._apply_utterance(
                self.filter, observer_state.belief, observation, observer_state.history
            )
        else:
            belief, diagnostics = self.filter.update_belief(observer_state.belief, observation)
        return observer_state.append_evidence(observation, belief), diagnostics

    def update_open_set_belief(self, observer_state: ObserverState, observation: Observation) -> ObserverState:
        """Return `observer_state` with `observation` applied to its belief that includes unlisted goals, if it has one.

        `observation` must already be the last entry of its history.
        """
        if not (self.open_set_filter and observer_state.open_set_belief):
            return observer_state
        if isinstance(observation, Utterance):
            filter_, history = self.open_set_filter.filter, observer_state.history[:-1]
            belief, _ = self._apply_utterance(filter_, observer_state.open_set_belief.belief, observation, history)
            return observer_state._replace(open_set_belief=observer_state.open_set_belief._replace(belief=belief))
        return observer_state._replace(
            open_set_belief=self.open_set_filter.update_belief(observer_state.open_set_belief, observation)
        )

    def restart_if_outdated(
        self, previous: ObserverState, observer_state: ObserverState, diagnostics: UpdateDiagnostics
    ) -> tuple[Tracker, ObserverState]:
        """Return the tracker and observer state to use after the step from `previous` to `observer_state`.

        They are `self` and `observer_state`, unless `diagnostics` shows a probable exogenous change that altered which
        goals are reachable. Then the tracker is a new one that starts from the current state.
        """
        states = previous.belief.hypotheses[0].state, observer_state.belief.hypotheses[0].state
        if diagnostics.exogenous_prob < 0.5 or not self.filter.goal_hypotheses.has_reachability_changed(*states):
            return self, observer_state
        tracker = self._get_tracker_for_task(self._full_task_and_prior[0], states[1], observer_state)
        return tracker, tracker._adopt_observer_state(observer_state)

    def migrate_to_task(self, task: Task, observer_state: ObserverState) -> tuple[Tracker, ObserverState]:
        """Return the tracker for `task`, an extension of the current task, and `observer_state` translated to it."""
        translator = TaskTranslator(self.task, task)
        goal_count = len(self.prior)
        open_set_belief = observer_state.open_set_belief
        origin = translator.translate_state(observer_state.belief.hypotheses[0].state)
        tracker = self._get_tracker_for_task(task, origin, observer_state)
        if open_set_belief and self.open_set_filter and tracker.open_set_filter:
            filters = self.open_set_filter.filter, tracker.open_set_filter.filter
            open_set_belief = open_set_belief._replace(
                belief=translator.translate_belief(open_set_belief.belief, *filters, goal_count)
            )
        belief = translator.translate_belief(observer_state.belief, self.filter, tracker.filter, goal_count)
        history = tuple(map(translator.translate_entry, observer_state.history))
        return tracker, tracker._adopt_observer_state(
            observer_state._replace(belief=belief, open_set_belief=open_set_belief, history=history)
        )

    def apply_external_evidence(self, observer_state: ObserverState, evidence: ExternalEvidence) -> ObserverState:
        """Return `observer_state` updated with `evidence`. A goal that it does not list gets the mean likelihood."""
        likelihood_by_goal = dict(zip(*evidence, strict=True))
        factors = self._build_goal_array(likelihood_by_goal, float(np.mean(evidence.likelihoods)))
        return self._scale_goal_weights(observer_state.append_evidence(evidence), factors)

    def replay_history(self, old_tracker: Tracker, observer_state: ObserverState) -> tuple[Tracker, ObserverState]:
        """Replay the history of `observer_state`, from `old_tracker`, and return the final tracker and observer state.

        This tracker must start from `observer_state.history_start`. If the history is truncated, the goals that both
        trackers have keep their likelihood ratios from all observations; with an uncertain initial state, nothing is
        then replayed.
        """
        tracker, replayed = self, self.initial_observer_state
        if self.task.uncertainty and not observer_state.is_history_complete:
            return self, self._transfer_without_replay(old_tracker, observer_state)
        if not observer_state.is_history_complete:  # the origin is only the most probable state of that time
            replayed = _mark_uncertain(replayed._replace(is_history_complete=False))
        for evidence, _ in observer_state.history:
            if isinstance(evidence, ExternalEvidence):
                replayed = tracker.apply_external_evidence(replayed, evidence)
            else:
                tracker, replayed = tracker.refresh_active_goals(replayed)
                try:
                    updated, diagnostics = tracker.apply_observation(replayed, evidence)
                except InputError:  # the observation was accepted originally, when the state was uncertain
                    updated, diagnostics = tracker.apply_observation(_mark_uncertain(replayed), evidence)
                tracker, replayed = tracker.restart_if_outdated(
                    replayed, tracker.update_open_set_belief(updated, evidence), diagnostics
                )
        if not observer_state.is_history_complete:
            replayed = tracker._apply_likelihood_ratios(
                replayed, old_tracker._compute_likelihood_ratios(observer_state)
            )
            belief = replayed.belief
            is_certain = observer_state.belief.is_exhaustive and self._collect_state_keys(
                observer_state.belief
            ) <= self._collect_state_keys(belief)
            replayed = replayed._replace(belief=belief._replace(is_exhaustive=is_certain))
        return tracker, replayed._replace(has_warned=observer_state.has_warned)

    def _transfer_without_replay(self, old_tracker: Tracker, observer_state: ObserverState) -> ObserverState:
        """Return `observer_state`, which comes from `old_tracker`, reweighted for this tracker's goals and prior.

        This replaces a replay when the initial state is uncertain. The history has the states that follow from only one
        initial state, so each hypothesis continues from its current state.
        """
        has_incumbent_plans = self.initial_observer_state.belief.hypotheses[0].incumbent_plans is not None
        belief = self.filter.restart_belief(observer_state.belief, old_tracker.task, has_incumbent_plans)
        open_set_belief = self.initial_observer_state.open_set_belief
        if open_set_belief and self.open_set_filter:
            open_set_belief = open_set_belief._replace(
                belief=self.open_set_filter.filter.restart_belief(observer_state.belief, old_tracker.task, False)
            )
        history = tuple(
            entry._replace(state=translate_state(old_tracker.task, self.task, entry.state))
            for entry in observer_state.history
        )
        goal_weights = self.initial_observer_state.goal_weights
        transferred = observer_state._replace(
            belief=belief, open_set_belief=open_set_belief, history=history, goal_weights=goal_weights
        )
        if goal_weights or observer_state.goal_weights:  # the goal scorer's weights are not split by initial state
            return self._apply_likelihood_ratios(transferred, old_tracker._compute_likelihood_ratios(observer_state))
        hypotheses = []
        for old_hypothesis, new_hypothesis in zip(observer_state.belief.hypotheses, belief.hypotheses, strict=True):
            old_singleton, new_singleton = (
                transferred._replace(belief=belief._replace(hypotheses=(member,)))
                for member in (old_hypothesis, new_hypothesis)
            )
            reweighted = self._apply_likelihood_ratios(
                new_singleton, old_tracker._compute_likelihood_ratios(old_singleton)
            ).belief
            hypotheses.append(reweighted.hypotheses[0].scale_weights(old_hypothesis.weights.sum()))
        return transferred._replace(belief=belief._replace(hypotheses=tuple(hypotheses)))

    def _adopt_observer_state(self, observer_state: ObserverState) -> ObserverState:
        """Return `observer_state`, from a tracker with another start state, with plans rebuilt and action counts reset.

        Its most probable state must be this tracker's start state.
        """
        open_set_belief = observer_state.open_set_belief
        if open_set_belief and self.open_set_filter:
            open_set_belief = open_set_belief._replace(
                belief=self.open_set_filter.filter.adopt_belief(open_set_belief.belief)
            )
        belief = self.filter.adopt_belief(observer_state.belief)
        return observer_state._replace(
            origin=self.filter.goal_hypotheses.start_state, belief=belief, open_set_belief=open_set_belief
        )

    def _compute_likelihood_ratios(self, observer_state: ObserverState) -> dict[str, float]:
        """Return posterior / prior in `observer_state`, by goal text, for each goal with a positive prior."""
        posterior, (task, prior) = self.compute_posterior(observer_state), self._full_task_and_prior
        named_goals = zip(task.goal_names, task.goal_ids, strict=True)
        return {name: posterior[goal] / prior[goal] for name, goal in named_goals if prior[goal] > 0}

    def _apply_likelihood_ratios(self, observer_state: ObserverState, ratios: Mapping[str, float]) -> ObserverState:
        """Return `observer_state` with the goals in `ratios` reweighted in proportion to prior times ratio.

        `ratios` has likelihood ratios by goal text. Those goals keep their total weight, and the others are unchanged.
        """
        posterior = self.compute_posterior(observer_state)
        target_weights = self._full_task_and_prior[1] * self._build_goal_array(ratios, 0.0)
        mask, factors = (target_weights > 0) & (posterior > 0), np.ones(len(posterior))
        factors[mask] = target_weights[mask] / target_weights[mask].sum() * posterior[mask].sum() / posterior[mask]
        return self._scale_goal_weights(observer_state, factors)

    def _build_goal_array(self, value_by_name: Mapping[str, float], default: float) -> Floats:
        """Return a value for each distinct goal: the entry for its text in `value_by_name`, or else `default`."""
        task, _ = self._full_task_and_prior
        values = np.full(len(task.goals), default)
        for name, goal in zip(task.goal_names, task.goal_ids, strict=True):
            values[goal] = value_by_name.get(name, values[goal])
        return values

    def _scale_goal_weights(self, observer_state: ObserverState, factors: Floats) -> ObserverState:
        """Return `observer_state` with the weight of each distinct goal multiplied by its entry in `factors`."""
        effective_goal_factors = factors[self.filter.goal_hypotheses.effective_goals.parent_goals]
        return observer_state._replace(belief=observer_state.belief.apply_likelihoods(effective_goal_factors))

    def _collect_state_keys(self, belief: Belief) -> set[bytes]:
        """Return the states in `belief` as bytes, without the monitor facts that depend on the list of goals."""
        unmonitored_task = replace(self.task, monitors=())
        return {repack_state(unmonitored_task, hypothesis.state).tobytes() for hypothesis in belief.hypotheses}


def _mark_uncertain(observer_state: ObserverState) -> ObserverState:
    """Return `observer_state` with its beliefs flagged as possibly lacking the true state (`is_exhaustive=False`)."""
    open_set_belief = observer_state.open_set_belief
    return observer_state._replace(
        belief=observer_state.belief._replace(is_exhaustive=False),
        open_set_belief=open_set_belief
        and open_set_belief._replace(belief=open_set_belief.belief._replace(is_exhaustive=False)),
    )
