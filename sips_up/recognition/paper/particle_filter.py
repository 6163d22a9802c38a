"""`sips-paper`: the particle filter of Zhi-Xuan et al. (NeurIPS 2020).

    posterior(goal) = the summed weight of the particles that hold it

`particles` has the equations of the weights and of the Metropolis-Hastings moves. `PAPER_SETTINGS` gives the filter as
published, which can lose the true goal permanently. By default the agent may slip, each goal has more particles, and
resampling is stratified by goal.

The loss has two causes. Without slips, the true goal's particles may never take the observed action, however many there
are. An action then counts as a noisy observation of its successor state, so those particles lose weight at every step.
Resampling removes them, and only a goal move restores the goal.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, override

import numpy as np

from sips_up.agents.features import ADDITIVE_COST, FeatureExtractor
from sips_up.agents.model import find_satisfied_goals
from sips_up.agents.presets import AgentLike
from sips_up.agents.sampling import Sampler
from sips_up.agents.settings import configure_agent, is_simple_agent
from sips_up.errors import InputError, check_flag, check_range
from sips_up.planning.arrays import Records
from sips_up.planning.events import apply_timed_events
from sips_up.planning.heuristics.evaluator import Heuristic
from sips_up.planning.observations import ActionSeen, Observation, StateSeen
from sips_up.planning.tasks.task import Task
from sips_up.planning.trace import create_inapplicable_error
from sips_up.planning.world.state import (
    PartialState,
    State,
    States,
    build_fact_mask,
    get_fluent_values,
    match_partial_states,
    overwrite_facts,
    replace_numbers,
    restrict_to_mask,
    unpack_truth_values,
)
from sips_up.probability.smc import SMC
from sips_up.probability.weights import Floats, Indices, normalise_log_weights
from sips_up.recognition.model.sensor import (
    DEFAULT_FLIP_PROB,
    DEFAULT_READING_SD,
    NoiseSetting,
    SensorModel,
    StateLikelihood,
    compute_transition_likelihoods,
    resolve_flip_probabilities,
)
from sips_up.recognition.observer import Observer
from sips_up.recognition.paper.particles import (
    Evidence,
    ParticleHistory,
    Rejuvenator,
    apply_events_and_plan,
    create_sampler,
    sample_and_record_transitions,
)

PAPER_SETTINGS: Mapping[str, Any] = frozendict(
    {"particles_per_goal": 10, "slip_prob": 0.0, "drop_prob": 0.0, "keep_goals": False}
)
_DEFAULT_SLIP_PROB, _DEFAULT_DROP_PROB = 0.15, 0.3  # for a simple agent, unless they are given
# These determine `particles_per_goal` unless it is given.
_DEFAULT_PARTICLE_COUNT, _MIN_PARTICLES_PER_GOAL, _MAX_PARTICLES_PER_GOAL = 1000, 10, 100
_MAX_PARTICLES = 500_000
_MAX_POSSIBLE_STATES = 64  # states consistent with the observed actions; with more, the state counts as unknown
_PROPOSAL_PRIOR_FRACTION = 0.05  # the prior's weight in goal proposals, so that any goal can be proposed and left
_DIVERGENCE_THRESHOLD = np.log(0.5)  # a particle has diverged if its log likelihood of an exact observation is lower


class PaperSips(Observer):
    """The particle filter's observer. A setting of None selects the default below, or the agent's own value.

        agent                bounded, or any that the simulator takes
        particles_per_goal   1,000 / goals, from 10 to 100; at most 500,000 particles in all
        slip_prob            0.15
        drop_prob            0.3
        failures, continue_prob, search_noise, heuristic   2, 0.95, 0.1 and add, as published
        respect_costs        false
        resample_below       the effective sample size, as a fraction of the particles; 0 is never
        keep_goals           resample within each goal; if false, all together, residually
        goal_moves           propose a goal with probability ∝ exp(-goal_sharpness × its h_add),
                             mixed with 5% of the prior, and a new trajectory for it
        replan_moves         replan from near the step at which a particle diverged from the observations

    Metropolis-Hastings moves follow each resampling; the paper's Table 1 has none. The paper has hand-written
    distances for the mazes and the taxi, where this has h_add. The filter follows Bayes' rule, and ignores an agent's
    feature weights. If an observation contradicts every particle, they restart from the observed state and keep their
    goals and weights. The observer can be copied and pickled, but not saved.

    Each step reports `effective_sample_size` and `log_marginal_likelihood`, and where they apply
    `resampled`, `accepted_moves` and `recovered`.
    """

    def __init__(
        self,
        task: Task,
        *,
        agent: AgentLike = "bounded",
        particles_per_goal: int | None = None,
        failures: float | None = None,
        continue_prob: float | None = None,
        search_noise: float | None = None,
        heuristic: Heuristic | None = None,
        drop_prob: float | None = None,
        slip_prob: float | None = None,
        respect_costs: bool | None = None,
        flip: NoiseSetting = DEFAULT_FLIP_PROB,
        reading_sd: NoiseSetting = DEFAULT_READING_SD,
        resample_below: float = 0.25,
        keep_goals: bool = True,
        goal_moves: int = 0,
        replan_moves: int = 0,
        goal_sharpness: float = 1.0,
        **settings: Any,
    ) -> None:
        """Create `particles_per_goal` particles for each goal of `task`. `settings` are those of `Observer`.

        The arguments from `failures` to `respect_costs` override those fields of `agent`; None selects the default in
        the class docstring. `flip` and `reading_sd` are the noise in observed facts and numbers. Particles are
        resampled, within each goal if `keep_goals`, when the effective sample size is below the fraction
        `resample_below`. Then follow `goal_moves` and `replan_moves` Metropolis-Hastings moves; `goal_sharpness` scales
        the goal proposal's preference for near goals.
        """
        super().__init__(task, **settings)
        if self.gaps:
            raise InputError("sips-paper must see every step; with gaps, use the method sips")
        if particles_per_goal is None:
            particles_per_goal = min(
                max(_DEFAULT_PARTICLE_COUNT // len(task.goals), _MIN_PARTICLES_PER_GOAL), _MAX_PARTICLES_PER_GOAL
            )
        check_range("particles_per_goal", particles_per_goal, 1, _MAX_PARTICLES // len(task.goals))
        check_range("resample_below", resample_below, 0, 2)
        check_flag("keep_goals", keep_goals)
        check_range("goal_moves", goal_moves, 0, 1000)
        check_range("replan_moves", replan_moves, 0, 1000)
        check_range("goal_sharpness", goal_sharpness, 0)
        if is_simple_agent(agent) and slip_prob is None:
            slip_prob = _DEFAULT_SLIP_PROB
        if agent == "bounded":
            drop_prob = _DEFAULT_DROP_PROB if drop_prob is None else drop_prob
            respect_costs = False if respect_costs is None else respect_costs
        agent_settings = {
            "failures": failures, "continue_prob": continue_prob, "search_noise": search_noise,
            "heuristic": heuristic, "drop_prob": drop_prob, "slip_prob": slip_prob,
            "respect_costs": respect_costs,
        }  # fmt: skip
        self.agent, self._seed = (configure_agent(agent, agent_settings), int(self.rng.integers(2**48)))
        self._sensor = SensorModel(task, flip, reading_sd)
        noiseless_facts = (resolve_flip_probabilities(task, flip) == 0).nonzero()[0]
        self._noiseless_mask = build_fact_mask(task, noiseless_facts) if len(noiseless_facts) else None
        self._particles_per_goal, self._resample_below = int(particles_per_goal), resample_below
        self._keep_goals, self._goal_sharpness = keep_goals, goal_sharpness
        self._goal_moves, self._replan_moves = int(goal_moves), int(replan_moves)

        self._observed_state = self._sampler.planning_cache.space.initial  # each fact at its last observed value
        self._possible_states: list[State] = [self._observed_state]  # consistent with the actions; empty once unknown
        self._step_count, self.log_marginal_likelihood = 0, 0.0
        self._history: ParticleHistory | None = None  # this and `_evidence` are recorded only for rejuvenation
        self._evidence: list[Evidence] = []
        self._initialize_particles()

    def __getstate__(self) -> dict[str, Any]:
        """Return the attributes to pickle or copy, without the sampler, which is rebuilt."""
        return {name: value for name, value in vars(self).items() if name != "_sampler"}

    @override
    def update(self, observation: Observation) -> Floats:
        sampler, rng = self._sampler, self.rng
        initial_expansions = sampler.planning_cache.space.expansions
        state_observation = self._infer_state_observation(observation)
        state_likelihood = StateLikelihood(self._sensor, state_observation)
        evidence = self._build_evidence(observation, state_likelihood)
        self._resample_particles()
        population = self._population
        if self._step_count:
            sampler.update_latent_states(population, rng)
        apply_events_and_plan(sampler, population, evidence, rng)
        if self._goal_moves or self._replan_moves:
            step = sample_and_record_transitions(sampler, population, evidence, rng)
            self._history = step if self._history is None else self._history.append_steps(step)
            self._evidence.append(evidence)
            log_z = self._history.log_z[-1]
        else:
            log_z = sampler.sample_transitions(population, rng, evidence.log_likelihoods)
        self._observed_state = _apply_state_observation(self._observed_state, state_observation, state_likelihood)
        self._step_count = self._step_count + 1
        if log_z.min() == -np.inf:
            self._recover_particles(log_z, observation, state_observation, state_likelihood)
        self.log_marginal_likelihood += self._smc.update_weights(log_z)
        self.nodes += sampler.planning_cache.space.expansions - initial_expansions
        self.diagnostics.update(
            effective_sample_size=self._smc.effective_sample_size,
            log_marginal_likelihood=float(self.log_marginal_likelihood),
        )
        return self._compute_reported_posterior(self._smc.probabilities)

    @override
    def if_stopped(self) -> Floats | None:
        """Return the posterior over `task.goals` given that the agent stopped, because its goal holds or by a slip.

        Return None if no particle could have stopped.
        """
        planning_cache = self._sampler.planning_cache
        slip_prob = self._sampler.slip_prob
        goals = self._effective_goals
        if slip_prob or self.task.monitors:  # a monitor's value depends on the particle's own trajectory
            states, rows = np.unique(self._population.states, axis=0, return_inverse=True)
            is_satisfied = find_satisfied_goals(planning_cache, states)[rows, goals]
        else:  # the particles' own states may differ greatly from the observed one
            is_satisfied = find_satisfied_goals(
                planning_cache, planning_cache.space.derive_facts(self._observed_state[None])
            )[0, goals]
        weights = self._smc.probabilities * np.where(is_satisfied, 1.0, slip_prob)
        return self._compute_reported_posterior(weights / weights.sum()) if weights.any() else None

    @override
    def change_hypotheses(self, task: Task, prior: Floats) -> Floats:
        """Reweight each particle by `prior` over the old prior of its current goal, and return the posterior.

        Raise `UnsupportedError` unless `task` is the current task.
        """
        if task is not self.task:
            raise self._create_unsupported_error("add or remove goals")
        if self._step_count:
            ratios = (prior / np.maximum(self.prior, 1e-300))[self._particle_goals]
            if prior[self.prior == 0].any() or not ratios @ self._smc.probabilities > 0:
                raise self._create_unsupported_error("give prior probability to goals that have no particles")
            with np.errstate(divide="ignore"):
                self._smc.update_weights(np.log(ratios))
        self._prior = prior
        vars(self).pop("_sampler", None)  # the sampler draws new goals from the prior, so it must be rebuilt
        if not self._step_count:
            self._initialize_particles()
        return self._compute_reported_posterior(self._smc.probabilities) if self._step_count else prior

    @cached_property
    def _sampler(self) -> Sampler:
        return create_sampler(self.task, self.prior, self.agent, self._seed)

    @property
    def _effective_goals(self) -> Indices:
        """For each particle, the index of the goal that it pursues, which may be a confused variant of its goal."""
        return self._population.latent_states["effective_goal"]

    @property
    def _particle_goals(self) -> Indices:
        """For each particle, the index of its goal in `task.goals`."""
        return self._sampler.effective_goals.parent_goals[self._effective_goals]

    def _initialize_particles(self) -> None:
        """Create the same number of particles for each goal with a positive prior, weighted by that prior."""
        goals = self._prior.nonzero()[0].repeat(self._particles_per_goal)
        self._smc = SMC(np.log(self._prior[goals]), self.rng, self._resample_below)
        self._population = self._sampler.create_population(goals, self._observed_state, self.rng)

    def _compute_reported_posterior(self, weights: Floats) -> Floats:
        """Return the particle `weights` summed over each of `task.goals`, adjusted by `agent.report` if that is set.

        The adjustment raises the evidence to a power, and mixes the result with the prior.
        """
        posterior = np.bincount(self._particle_goals, weights, len(self._prior)).astype(np.float64)
        return self.agent.report.compute_reported_posteriors(posterior, self.prior) if self.agent.report else posterior

    def _resample_particles(self) -> None:
        """Resample if the effective sample size is too low, and then apply the Metropolis-Hastings moves."""
        smc, accepted_count = self._smc, 0
        ancestors = smc.resample_within_strata(self._particle_goals) if self._keep_goals else smc.resample_particles()
        if ancestors is None:
            return
        self._population = self._population.take_rows(ancestors)
        if self._history is not None:
            self._history = self._history.select_particles(ancestors)
            rejuvenator = Rejuvenator(self._sampler, self._population, self._history, self._evidence, self.rng)
            for _ in range(self._goal_moves):
                accepted_count += rejuvenator.rejuvenate_goals(self._compute_goal_proposal(), self.prior)
            accepted_count += sum(rejuvenator.rejuvenate_plans() for _ in range(self._replan_moves))
        self.diagnostics.update(resampled=True, accepted_moves=accepted_count)

    def _compute_goal_proposal(self) -> Floats:
        """Return a proposal distribution over `task.goals`: a softmax of -h_add from the last observed state.

        It is mixed with `_PROPOSAL_PRIOR_FRACTION` of the prior.
        """
        distances = self._sampler.planning_cache.get_or_build(FeatureExtractor)(self._observed_state).estimates[
            ADDITIVE_COST
        ]
        distances = distances[: len(self.prior)]  # drops the confused variants, which follow the listed goals
        is_feasible = (distances < np.inf) & (self.prior > 0)
        log_weights = np.full(len(is_feasible), -np.inf)
        log_weights[is_feasible] = -self._goal_sharpness * distances[is_feasible]
        return (1 - _PROPOSAL_PRIOR_FRACTION) * normalise_log_weights(log_weights)[
            0
        ] + _PROPOSAL_PRIOR_FRACTION * self.prior

    def _recover_particles(
        self, log_z: Floats, observation: Observation, state_observation: StateSeen, state_likelihood: StateLikelihood
    ) -> None:
        """Reset the particles' states if `observation` contradicts all or, with `keep_goals`, all of one goal's.

        They move to consistent states. `log_z` has each particle's log likelihood of the observation, and is
        overwritten so that their relative weight is unchanged. `state_observation` is what `observation` implies about
        the state.
        """
        population, log_weights = self._population, self._smc.log_weights + log_z
        probabilities, log_total = normalise_log_weights(log_weights)
        if log_total == -np.inf:
            rows = np.arange(len(log_z))
            closest_state = population.states[state_likelihood.compute_errors(population.states).argmin()]
            states = np.array(
                self._possible_states or [_apply_state_observation(closest_state, state_observation, state_likelihood)]
            )
            population.reset_states(rows, self._sampler.planning_cache.space.derive_facts(states)[rows % len(states)])
            log_z[:] = state_likelihood.compute_log_likelihoods(closest_state[None])[0]
            self.report_recovery(observation)
        elif self._keep_goals:
            goals = self._particle_goals
            rows = (np.bincount(goals, log_weights > -np.inf)[goals] == 0).nonzero()[0]
            source_rows = self.rng.choice(len(probabilities), len(rows), p=probabilities)
            population.reset_states(rows, population.states[source_rows])
            log_z[rows] = log_total

    def _build_evidence(self, observation: Observation, state_likelihood: StateLikelihood) -> Evidence:
        """Return `observation` as a log likelihood function, with the value below which a particle counts as diverged.

        Without slips, almost no particle would take the observed action. As published, an action then counts as a noisy
        observation of its successor state, through `state_likelihood`.
        """
        events = observation.events if isinstance(observation, ActionSeen) else ()
        if self._sampler.slip_prob and not isinstance(observation, StateSeen):
            return Evidence(partial(_compute_action_log_likelihoods, observation), _DIVERGENCE_THRESHOLD, events)
        noiseless_part = (
            None
            if self._noiseless_mask is None
            else restrict_to_mask(state_likelihood.partial_state, self._noiseless_mask)
        )
        threshold = _DIVERGENCE_THRESHOLD
        if self._replan_moves:  # only replanning moves use the threshold
            threshold += state_likelihood.max_log_likelihood - (
                0 if self._possible_states else 2 * state_likelihood.expected_error
            )
        return Evidence(partial(_compute_state_log_likelihoods, state_likelihood, noiseless_part), threshold, events)

    def _infer_state_observation(self, observation: Observation) -> StateSeen:
        """Return the facts and values that `observation` implies for the next state, and update `_possible_states`."""
        if isinstance(observation, StateSeen):
            self._possible_states = []
            return observation
        if isinstance(observation, ActionSeen):
            if not self._possible_states and observation.actions:
                return _find_guaranteed_effects(self.task, observation)
            space, states = self._sampler.planning_cache.space, self._possible_states
            if observation.events and states:
                states = list(apply_timed_events(space, np.array(states), observation.events))
            successors = {
                successor.tobytes(): successor
                for state in states
                for action in observation.actions
                if (successor := space.find_successor(state, [action])) is not None
            }
            if not successors:
                raise create_inapplicable_error(self.task, self._observed_state, observation)
            self._possible_states = list(successors.values()) if len(successors) <= _MAX_POSSIBLE_STATES else []
            return _intersect_states(self.task, np.array(list(successors.values())), observation.text)
        if not self._possible_states:
            return StateSeen(observation.text, (), ())
        return _intersect_states(self.task, np.array(self._possible_states), observation.text)


def _compute_action_log_likelihoods(observation: Any, transitions: Records, successors: States) -> Floats:
    """Return the log likelihood of `observation`, an action or a wait, by transition; `successors` is unused."""
    with np.errstate(divide="ignore"):
        return np.log(compute_transition_likelihoods(observation, transitions))


def _compute_state_log_likelihoods(
    state_likelihood: StateLikelihood, noiseless_part: PartialState | None, transitions: Records, successors: States
) -> Floats:
    """Return the log likelihood under `state_likelihood` of each state in `successors`; `transitions` is unused.

    It is -inf where a state contradicts `noiseless_part`, the facts observed without noise (None if there are none).
    """
    log_likelihoods = state_likelihood.compute_log_likelihoods(successors)
    if noiseless_part is not None:
        log_likelihoods[~match_partial_states(successors, noiseless_part[None])[:, 0]] = -np.inf
    return log_likelihoods


def _apply_state_observation(state: State, state_observation: StateSeen, state_likelihood: StateLikelihood) -> State:
    """Return a copy of `state` with the facts and numeric values of `state_observation` written into it."""
    state = overwrite_facts(state, state_likelihood.partial_state)
    return replace_numbers(state, state_observation.numbers) if state_observation.numbers else state


def _intersect_states(task: Task, states: States, text: str) -> StateSeen:
    """Return a state observation, with `text`, of the facts and numeric values on which all `states` agree."""
    truths = unpack_truth_values(task, states)
    true_counts = truths[0] if len(states) == 1 else truths.sum(axis=0)
    true_facts = (true_counts == len(states)).nonzero()[0]
    false_facts = (true_counts == 0).nonzero()[0]
    measurements: tuple[tuple[int, float], ...] = ()
    if task.fluents:
        values = get_fluent_values(task, states)
        constant_fluents = (values == values[0]).all(axis=0).nonzero()[0]
        measurements = tuple(zip(constant_fluents.tolist(), values[0, constant_fluents].tolist(), strict=True))
    return StateSeen(text, tuple(true_facts.tolist()), tuple(false_facts.tolist()), numbers=measurements)


def _find_guaranteed_effects(task: Task, observation: ActionSeen) -> StateSeen:
    """Return a state observation of the facts that every action in `observation` adds or deletes in any state."""
    added, deleted = [], []
    for action in observation.actions:
        effects = task.actions[action].effects
        unconditional_effects = [effect for effect in effects if not any(effect.condition)]
        added.append({fact for effect in unconditional_effects for fact in effect.add})
        possibly_added = {fact for effect in effects for fact in effect.add}
        deleted.append({fact for effect in unconditional_effects for fact in effect.delete} - possibly_added)
    true_facts, false_facts = sorted(set.intersection(*added)), sorted(set.intersection(*deleted))
    return StateSeen(observation.text, tuple(true_facts), tuple(false_facts))
