"""The default method: SIPS with search budgets and replanning times marginalized by a forward filter.

The observer holds an immutable `ObserverState`, and a `Tracker` that computes each state from the previous one. A new
state is committed only after the step has succeeded, so an error changes nothing.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self, override

import numpy as np

from sips_up.agents.model import InferenceBudget
from sips_up.agents.presets import AgentLike, named_agent
from sips_up.assistance.advisor import Suggestions
from sips_up.errors import InputError, build_from_fields
from sips_up.loading.sources import FilePath, Readable
from sips_up.loading.tasks import add_believed_state
from sips_up.planning.multi_agent import normalise_other_agent_names
from sips_up.planning.observations import Observation
from sips_up.planning.sharing import get_thread_token
from sips_up.planning.tasks.task import Additions, Task
from sips_up.planning.time_budget import TimeBudget
from sips_up.planning.world.monitors import translate_state
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats
from sips_up.recognition.checkpoints.schema import Checkpoint, InitialConfig, find_differing_settings
from sips_up.recognition.checkpoints.storage import read_checkpoint, write_checkpoint
from sips_up.recognition.filtering.forward_filter import ForwardFilter
from sips_up.recognition.gaps.long_gaps import GapWeights
from sips_up.recognition.goal_selection.goal_weights import GoalWeights
from sips_up.recognition.goal_set_history import GoalSummary
from sips_up.recognition.model.initial_states import MAX_INITIAL_STATES
from sips_up.recognition.model.sensor import DEFAULT_READING_SD, NoiseSetting
from sips_up.recognition.observer import Observer
from sips_up.recognition.tracking import diagnostics, open_set
from sips_up.recognition.tracking.active_set import ActiveSetTracker, choose_active_set_size, get_tracker
from sips_up.recognition.tracking.observer_state import ExternalEvidence, ObserverState
from sips_up.recognition.tracking.queries import evaluate_queries, normalize_queries
from sips_up.recognition.tracking.regrounding import reparse_observation
from sips_up.recognition.tracking.settings import Settings
from sips_up.recognition.tracking.tracker import Tracker
from sips_up.recognition.tracking.warm_up import preload_kernels
from sips_up.speech.scorers import Scorer

_EXPLAIN_TIME_FRACTION = 0.25  # of `time_limit`, for the open-set update and again for the diagnostics
_REFRESH_TIME_FRACTION = 0.5  # of `time_limit`, for resampling the active goals
# As multiples of `time_limit`: with `explain`, suggestions are cut short so that the whole step ends within the first,
# but always get at least the second.
_MAX_STEP_TIME_FACTOR, _MIN_ADVICE_TIME_FRACTION = 2.8, 0.4


class Sips(Observer):
    """The default method's observer: SIPS with a forward filter."""

    takes_live_forms = takes_hidden_worlds = takes_goal_spaces = True
    _time_budget: TimeBudget | None
    _kernels_loaded: ClassVar[bool] = False

    def __init__(
        self,
        task: Task,
        *,
        agent: AgentLike = "default",
        others: str | Iterable[str] = (),
        believes: Readable | None = None,
        queries: str | Iterable[str] = (),
        worlds: int = MAX_INITIAL_STATES,
        scorer: str | Scorer = "words",
        flip: NoiseSetting | None = None,
        reading_sd: NoiseSetting = DEFAULT_READING_SD,
        explain: bool = False,
        unlisted_prior: float = 0.2,
        time_limit: float | None = None,
        plans: int = 36,
        shortlist: int | None = None,
        weights: GapWeights | Mapping[str, float] | None = None,
        runs: int = InferenceBudget.runs,
        negligible: float = InferenceBudget.negligible,
        budget_tail: float = InferenceBudget.budget_tail,
        states: int = InferenceBudget.states,
        megabytes: float = InferenceBudget.megabytes,
        **settings: Any,
    ) -> None:
        """Start an observer of `agent` in `task`. `settings` are those of `Observer`; docs/method.md has the details.

          others           the names of the agents other than the observed one, or of their actions
          believes         a problem file whose `:init` the agent believes; None if it has no false beliefs
          queries          formulas whose probability of holding is reported
          worlds, states   the numbers of possible initial states, and of possible current states, to keep
          scorer           the function or model that matches utterances to actions
          flip             the probability that an observed state has a fact wrong; None to infer it
          reading_sd       the standard deviation of observed numbers
          explain          whether to report next actions, a plan, and the probability of an unlisted goal
          unlisted_prior   with `explain`, the prior probability that the goal is not listed
          time_limit       wall-clock seconds for each observation, or None for no limit
          plans            whole plans sampled for each goal
          shortlist        the number of goals that the filter tracks when there are many; None for the default
          weights          the odds of the models of an action after a long gap; None for the fitted ones

        `runs`, `negligible`, `budget_tail` and `megabytes` limit search and memory; see `InferenceBudget`.
        """
        super().__init__(task, **settings)
        if not isinstance(weights, GapWeights):
            weights = build_from_fields(GapWeights, {} if weights is None else weights, "the gap weights")
        self.agent = named_agent(agent)
        self._initial_config = InitialConfig(task.goal_names, tuple(self.prior.tolist()))
        self._settings = Settings(
            int(self.rng.integers(2**48)), self.gaps, self.complete, flip, reading_sd, explain,
            unlisted_prior, time_limit, plans, weights,
            InferenceBudget(runs, negligible, budget_tail, states, megabytes), normalise_other_agent_names(others),
            worlds, shortlist, scorer=scorer,
        )  # fmt: skip
        if shortlist is None:  # fixed here, so that adding objects cannot change the number of active goals
            active_set_size = choose_active_set_size(task, self._settings)
            self._settings = replace(self._settings, shortlist=active_set_size)
        self._original_task, self._queries = task, normalize_queries(queries)
        if believes is not None:
            self._initial_config = self._initial_config._replace(fingerprint=task.fingerprint)
            self.task = add_believed_state(task, believes)
        self._rebuild_tracker(None, None)
        self.restart()
        self._evaluate_queries(self._queries, has_stopped=False)  # reports an invalid formula at construction
        diagnostics.warn_about_unreachable_goals(self.unreachable)
        if self.task.uncertainty and self.task.language.additions.believed_problem:
            diagnostics.warn_if_believed_dead_end(self.filter, self._observer_state.belief)

    @property
    def log_marginal_likelihood(self) -> float:
        return self._observer_state.belief.log_likelihood

    @property
    def filter(self) -> ForwardFilter:
        """The current forward filter, which other observers of this task may share."""
        return self._tracker.filter

    @property
    @override
    def others(self) -> tuple[str, ...]:
        return self._settings.others

    @property
    def unreachable(self) -> list[str]:
        """The goals that are known to have no plan, from the initial state or since an event."""
        is_unreachable, task = self._tracker.unreachable, self.task
        return [name for name, goal in zip(task.goal_names, task.goal_ids, strict=True) if is_unreachable[goal]]

    @property
    @override
    def queries(self) -> dict[str, float]:
        return self._evaluate_queries(self._queries, has_stopped=False)

    @override
    def query(self, formula: str) -> float:
        return self._evaluate_queries(normalize_queries([formula]), has_stopped=False)[formula]

    @override
    def evaluate_queries_if_stopped(self) -> dict[str, float]:
        return self._evaluate_queries(self._queries, has_stopped=True)

    def _evaluate_queries(self, formulas: tuple[str, ...], has_stopped: bool) -> dict[str, float]:
        """Return the probability of each of `formulas`; if `has_stopped`, given that the agent has stopped."""
        return (
            evaluate_queries(self._tracker.filter, self._observer_state.belief, formulas, has_stopped)
            if formulas
            else {}
        )

    def restart(self) -> None:
        """Discard the observations to begin another episode, but keep the sampled plans."""
        filter_ = self._tracker.filter
        has_origin_changed = not np.array_equal(
            filter_.goal_hypotheses.start_state, filter_.planning_cache.space.initial
        )
        if has_origin_changed or isinstance(self._tracker, ActiveSetTracker):
            self._rebuild_tracker(None, None)
        self._observer_state, self.observation_count = self._tracker.initial_observer_state, 0
        self.posterior = self._expand_to_listed_goals(self.prior)
        self.nodes = self._tracker.initial_node_count

    @override
    def update(self, observation: Observation) -> Floats:
        """Process `observation`, and return the posterior over `task.goals`.

        If it names fluents that grounding left out of the state, the task is first grounded again with them.
        """
        if missing_fluents := getattr(observation, "unground", ()):
            with self._roll_back_on_error():
                self._extend_task(Additions(forced_fluents=missing_fluents))
                return self._apply_observation(reparse_observation(self.task, observation))
        return self._apply_observation(observation)

    def _apply_observation(self, observation: Observation) -> Floats:
        """Apply `observation` to the observer and its `diagnostics`, and return the posterior over `task.goals`."""
        step_deadline = self._compute_deadline(_MAX_STEP_TIME_FACTOR) if self._time_budget else 0
        with self._enforce_time_limit() if self._time_budget else nullcontext(self._tracker) as tracker:
            space = tracker.filter.planning_cache.space
            initial_expansions = space.expansions
            observer_state, update_diagnostics = tracker.apply_observation(self._observer_state, observation)
        node_count = space.expansions - initial_expansions
        if self._time_budget and space.timed_out:
            self.diagnostics["hurried"] = True
        if tracker.open_set_filter:
            with self._limit_explain_time(tracker.open_set_filter.filter):
                observer_state = tracker.update_open_set_belief(observer_state, observation)
        if update_diagnostics.exogenous_prob:
            tracker, observer_state = tracker.restart_if_outdated(
                self._observer_state, observer_state, update_diagnostics
            )
        has_tracker_changed = tracker is not self._tracker
        if not self._time_budget:
            tracker, observer_state = tracker.refresh_active_goals(observer_state)
        with self._limit_explain_time(tracker.filter) if self._time_budget else nullcontext():
            self.diagnostics |= diagnostics.build_step_diagnostics(tracker, observer_state, update_diagnostics)
        if tracker.open_set_filter and tracker.filter.goal_hypotheses.other_agent_actions:
            advice_deadline = max(
                min(self._compute_deadline(), step_deadline), self._compute_deadline(_MIN_ADVICE_TIME_FRACTION)
            )
            self.diagnostics |= tracker.suggest_actions(observer_state, None, advice_deadline).build_diagnostics()
        if update_diagnostics.was_recovered:
            self.report_recovery(observation)
        if diagnostics.is_anomalous(update_diagnostics) and not (self.gaps or observer_state.has_warned):
            diagnostics.warn_about_anomaly(observation, update_diagnostics)
            observer_state = observer_state._replace(has_warned=True)
        if has_tracker_changed:
            self._switch_tracker(tracker, observer_state, self.unreachable)
        self._tracker_and_thread = (tracker, get_thread_token())
        self._observer_state = observer_state
        self.nodes += node_count
        return self._compute_reported_posterior()

    @override
    def if_stopped(self) -> Floats:
        with self._enforce_time_limit() as tracker:
            return self._compute_reported_posterior(tracker.condition_on_stop(self._observer_state)[0])

    @override
    def summarize_goals(self, count: int = 0, finished: bool = False) -> GoalSummary:
        if not (self.task.sets.spaces and isinstance(tracker := self._tracker, ActiveSetTracker)):
            return super().summarize_goals(count, finished)
        return tracker.summarize_goals(
            tracker.condition_on_stop(self._observer_state)[1] if finished else self._observer_state, count
        )

    def next_actions(self) -> dict[str, float]:
        """Return the probability of each action at the agent's next step, in descending order."""
        return open_set.predict_next_actions(self._tracker.filter, self._observer_state.belief)

    def rest_of_plan(self, goal: int | str | None = None) -> open_set.Plan:
        """Return a plan from the current state to `goal`, by default the most probable goal.

        `goal` is an index into `task.goal_names`, a label or a formula. The plan comes from a satisficing search, so it
        may not be optimal. If its `reaches_goal` is false, it is partial or empty.
        """
        tracker, observer_state, goal_id = self._activate_goal(goal)
        return open_set.find_remaining_plan(
            tracker.filter, observer_state.belief, tracker.get_filter_goal_index(observer_state, goal_id)
        )

    @override
    def suggest(self, goal: int | str | None = None) -> Suggestions:
        deadline = self._compute_deadline()
        tracker, observer_state, goal_id = self._activate_goal(goal)
        return tracker.suggest_actions(observer_state, goal_id, deadline)

    @override
    def apply_evidence(self, likelihoods: Floats) -> Floats:
        listed_likelihoods = tuple(likelihoods[list(self.task.goal_ids)].tolist())
        self._observer_state = self._tracker.apply_external_evidence(
            self._observer_state, ExternalEvidence(self.task.goal_names, listed_likelihoods)
        )
        return self._compute_reported_posterior()

    @override
    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        """Switch to the goals of `task` and to `prior`, replay the stored observations, and return the posterior."""
        old_tracker = self._tracker
        observer_state = self._observer_state
        old_goal_names = self.task.goal_names
        self.task, self._prior = task, prior
        origin = translate_state(old_tracker.task, task, observer_state.history_start)
        new_tracker = get_tracker(task, self.prior, self.agent, self._settings, origin)
        self._switch_tracker(*new_tracker.replay_history(old_tracker, observer_state), old_goal_names)
        return self._compute_reported_posterior() if observer_state.history else prior

    @override
    def add_objects(self, objects: str | Mapping[str, str], facts: str | Iterable[str] = ()) -> None:
        if isinstance(objects, Mapping):
            objects = " ".join(f"{name} - {type_}" for name, type_ in objects.items())
        fact_texts = list(facts) if isinstance(facts, Iterable) and not isinstance(facts, str) else [facts]
        if not all(isinstance(text, str) for text in (objects, *fact_texts)):
            raise InputError(f"objects and facts must be PDDL text, got objects={objects!r:.60}, facts={facts!r:.60}")
        self._extend_task(Additions((objects,), ("\n".join(fact_texts),)))

    @override
    def resume(self, path: FilePath) -> None:
        if os.path.exists(path):  # noqa: PTH110 (never raises)
            checkpoint, tracker = read_checkpoint(path, self._original_task, self.agent, self._settings.scorer)
            differing_settings = find_differing_settings(checkpoint.settings, self._settings)
            believed_inits = (task.language.additions.believed_problem[:1] for task in (checkpoint.task, self.task))
            differing_settings += ["believes"] * (len(set(believed_inits)) > 1)
            if differing_settings := differing_settings + ["prior"] * (
                checkpoint.initial_config[:2] != self._initial_config[:2]
            ):
                message = f"this checkpoint was made with other options: {', '.join(differing_settings)}"
                raise InputError(message, str(path))
            self._load_checkpoint(checkpoint, tracker)
        self.save(path)  # checks that `path` is writable, and removes a temporary file left by a crash

    @override
    def save(self, path: FilePath) -> None:
        checkpoint = Checkpoint(
            self.task, self._initial_config, self.prior, self.posterior, self.observation_count, self.nodes,
            self.agent, self._settings, self._observer_state,
        )  # fmt: skip
        write_checkpoint(path, checkpoint)

    @classmethod
    def from_checkpoint(
        cls, task: Task, path: FilePath, agent: AgentLike | None = None, scorer: Scorer | None = None
    ) -> Self:
        """Return the observer saved at `path`. `agent` and `scorer` are required only if written in Python."""
        resolved_agent = None if agent is None else named_agent(agent)
        checkpoint, tracker = read_checkpoint(path, task, resolved_agent, scorer)
        observer, settings = cls.__new__(cls), checkpoint.settings
        Observer.__init__(observer, checkpoint.task, gaps=settings.gaps, complete=settings.complete)
        observer._original_task, observer._queries = task, ()
        observer._load_checkpoint(checkpoint, tracker)
        return observer

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle or copy, without the tracker and time budget, which are rebuilt."""
        return {
            name: value for name, value in vars(self).items() if name not in ("_tracker_and_thread", "_time_budget")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore the pickled attributes in `state`, and rebuild the tracker and the time budget."""
        vars(self).update(state)
        self._rebuild_tracker(self._observer_state.origin, self._observer_state.goal_weights)

    @property
    def _tracker(self) -> Tracker:
        """The `Tracker` (filters and caches) for the calling thread. It is rebuilt if another thread created it."""
        if self._tracker_and_thread[1] is not get_thread_token():
            self._rebuild_tracker(self._observer_state.origin, self._observer_state.goal_weights)
        return self._tracker_and_thread[0]

    def _activate_goal(self, goal: int | str | None) -> tuple[Tracker, ObserverState, int | None]:
        """Return a tracker whose filter tracks `goal`, that tracker's observer state, and the goal's index in
        `task.goals`.

        `goal` is an index into `task.goal_names`, a label or a formula. None requires no particular goal, and gives the
        index None. The observer itself is unchanged.
        """
        goal_id = None if goal is None else self.task.goal_ids[self.task.goal_place(goal)]
        return *self._tracker.refresh_active_goals(
            self._observer_state, goal_id, self._compute_deadline(_REFRESH_TIME_FRACTION)
        ), goal_id

    @override
    def _reground_observation(self, observation: Observation) -> Observation:
        return reparse_observation(self.task, observation) if self._initial_config.fingerprint else observation

    def _extend_task(self, additions: Additions) -> None:
        """Reground the task with the objects, facts and fluents in `additions`, and translate the observer's state."""
        old_task, already_unreachable = self.task, self.unreachable
        task = replace(old_task.language.build_extended_task(additions, old_task.goal_lines), sets=old_task.sets)
        tracker, observer_state = self._tracker.migrate_to_task(task, self._observer_state)
        self._initial_config = self._initial_config._replace(
            fingerprint=self._initial_config.fingerprint or old_task.fingerprint
        )
        self.task = task
        self._switch_tracker(tracker, observer_state, already_unreachable)

    def _switch_tracker(self, tracker: Tracker, observer_state: ObserverState, ignored_goals: Iterable[str]) -> None:
        """Switch to `tracker` and `observer_state`, and warn of unreachable goals not named in `ignored_goals`."""
        self._install_tracker(tracker)
        self._observer_state, ignored_goals = observer_state, set(ignored_goals)
        diagnostics.warn_about_unreachable_goals([name for name in self.unreachable if name not in ignored_goals])

    def _load_checkpoint(self, checkpoint: Checkpoint, tracker: Tracker) -> None:
        """Replace the observer's state with that in `checkpoint`, and install its `tracker`."""
        self.task, self._initial_config, self._prior, self.posterior = checkpoint[:4]
        self.observation_count, self.nodes = checkpoint.observation_count, checkpoint.nodes
        self.agent = checkpoint.agent
        self._settings = checkpoint.settings
        self._observer_state = checkpoint.observer_state
        self._install_tracker(tracker)

    def _rebuild_tracker(self, origin: State | None, goal_weights: GoalWeights | None) -> None:
        """Install a tracker that starts from the state `origin`, or from the initial state if that is None.

        With many goals, its filter tracks `goal_weights.active_goals`, or the initial selection if `goal_weights` is
        None.
        """
        self._install_tracker(get_tracker(self.task, self.prior, self.agent, self._settings, origin, goal_weights))

    def _install_tracker(self, tracker: Tracker) -> None:
        """Make `tracker` this thread's tracker, reset the time budget, and preload kernels and caches if needed."""
        time_limit = self._settings.time_limit
        self._tracker_and_thread = (tracker, get_thread_token())
        self._time_budget = None if time_limit is None else TimeBudget(time_limit)
        if (self._time_budget and not tracker.is_warmed_up) or not Sips._kernels_loaded:
            preload_kernels(tracker.filter, load_all=self._time_budget is not None)
            Sips._kernels_loaded = tracker.is_warmed_up = True
            if self._time_budget and tracker.open_set_filter:
                preload_kernels(tracker.open_set_filter.filter, load_all=True)
            if isinstance(tracker, ActiveSetTracker):
                tracker = tracker.preload_kernels()
            if self._time_budget and tracker.filter.goal_hypotheses.other_agent_actions:
                tracker.suggest_actions(tracker.initial_observer_state)
            if self._time_budget:
                tracker.get_utterance_model(tracker.filter).preload_caches()
            if self._time_budget and tracker.open_set_filter:
                tracker.get_utterance_model(tracker.open_set_filter.filter).preload_caches()

    def _compute_deadline(self, fraction: float = 1.0) -> int:
        """Return the `time.perf_counter_ns` value `fraction` of `time_limit` from now, or 0 if there is no limit."""
        time_limit = self._settings.time_limit
        return 0 if time_limit is None else time.perf_counter_ns() + int(fraction * time_limit * 1e9)

    @contextmanager
    def _limit_explain_time(self, filter_: ForwardFilter) -> Iterator[None]:
        """Within the block, limit the searches of `filter_` to `_EXPLAIN_TIME_FRACTION` of `time_limit`, if set."""
        filter_.planning_cache.space.deadline = self._compute_deadline(_EXPLAIN_TIME_FRACTION)
        try:
            yield
        finally:
            filter_.planning_cache.space.deadline = 0

    @contextmanager
    def _enforce_time_limit(self) -> Iterator[Tracker]:
        """Yield the tracker, with its searches limited to `time_limit` within the block, if that is set.

        Afterwards its state space's `timed_out` says whether work was cut short. Under a limit, the goals that the
        filter tracks are reselected first, since searches use all the remaining time.
        """
        tracker, deadlines = self._tracker, (0, 0)
        if self._time_budget:
            deadlines = self._time_budget.begin_step(len(self._observer_state.belief.hypotheses))
            tracker, self._observer_state = tracker.refresh_active_goals(
                self._observer_state, None, self._compute_deadline(_REFRESH_TIME_FRACTION)
            )
            self._tracker_and_thread = tracker, get_thread_token()
        space = tracker.filter.planning_cache.space
        space.timed_out = False
        if self._time_budget:
            space.deadline, space.cutoff = deadlines
        try:
            yield tracker
        finally:
            if self._time_budget:
                space.deadline = space.cutoff = 0
                space.timed_out |= self._time_budget.end_step()

    def _compute_reported_posterior(self, posterior: Floats | None = None) -> Floats:
        """Return `posterior` over `task.goals`, by default the current one, adjusted by `agent.report` if that is set.

        The adjustment raises the evidence to a power, and mixes the result with the prior.
        """
        posterior = self._tracker.compute_posterior(self._observer_state) if posterior is None else posterior
        return self.agent.report.compute_reported_posteriors(posterior, self.prior) if self.agent.report else posterior
