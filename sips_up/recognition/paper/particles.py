"""The particles of `sips-paper`: sampled agents, and Metropolis-Hastings moves on their histories.

At each step a particle samples its intended action i from the agent, and its transition m in proportion to P(m | i)
P(observation | m). Its weight is then multiplied by

    Z = P(observation | i) = sum over m of P(m | i) P(observation | m)

A Metropolis-Hastings move resamples a particle's steps from some step t on, in the same way. All other terms cancel, so
the new steps are accepted with probability

    min(1, product of the new Z from t on / product of the old Z from t on * r)

where r corrects for the choice of t, or for the proposal of a new goal at t = 0.
"""

from typing import NamedTuple

import numpy as np

from sips_up.agents.effective_goals import EffectiveGoals
from sips_up.agents.mixture import Agent
from sips_up.agents.model import InferenceBudget
from sips_up.agents.planning_cache import PlanningCache
from sips_up.agents.sampling import LogLikelihoods, Population, Sampler
from sips_up.planning.arrays import Records
from sips_up.planning.events import apply_timed_events
from sips_up.planning.observations import TimedEvent
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import States
from sips_up.probability.weights import Floats, Indices
from sips_up.recognition.model.hypotheses import GoalHypotheses

_RESTART_DECAY = 0.5  # factor in a plan's restart probability, per plan of distance from the one that diverged


def create_sampler(task: Task, prior: Floats, agent: Agent, seed: int) -> Sampler:
    """Return a sampler of `agent` in `task`, over the same goals and confused variants as the forward filter uses."""
    if agent.hopeless_discount is not None:  # only this needs the goals' relaxed plans
        goal_hypotheses = GoalHypotheses(task, prior, agent, InferenceBudget(), seed)
        return Sampler(agent, goal_hypotheses.effective_goals, goal_hypotheses.planning_cache)
    effective_goals = EffectiveGoals(task, prior, agent.confusion, seed)
    return Sampler(
        agent, effective_goals, PlanningCache(effective_goals.task, agent.heuristics, agent.respect_costs, seed)
    )


class Evidence(NamedTuple):
    """One observation, as a likelihood function over transitions."""

    log_likelihoods: LogLikelihoods
    divergence_threshold: float  # a particle with a lower log Z has diverged from the observations
    events: tuple[TimedEvent, ...] = ()  # the timed events that its timestamp implies


def apply_events_and_plan(
    sampler: Sampler, population: Population, evidence: Evidence, rng: np.random.Generator
) -> None:
    """Apply the timed events of `evidence` to `population`, and sample a plan for each particle that needs one."""
    if evidence.events:
        states = apply_timed_events(sampler.planning_cache.space, population.states, evidence.events)
        changed_rows = (states != population.states).any(axis=1).nonzero()[0]
        population.reset_states(changed_rows, states[changed_rows])
    sampler.sample_plans(population, rng)


class ParticleHistory(NamedTuple):
    """Each particle at each step, after planning and before its transition. The leading axes are [step, particle]."""

    latent_states: Records
    states: States
    previous_states: States
    log_z: Floats

    def select_particles(self, rows: Indices) -> ParticleHistory:
        """Return the history of the particles whose indices are `rows`, which may repeat."""
        return ParticleHistory._make(array.take(rows, axis=1) for array in self)

    def append_steps(self, later_steps: ParticleHistory) -> ParticleHistory:
        """Return this history followed by `later_steps`."""
        return ParticleHistory(*map(np.concatenate, zip(self, later_steps, strict=True)))


def sample_and_record_transitions(
    sampler: Sampler, population: Population, evidence: Evidence, rng: np.random.Generator
) -> ParticleHistory:
    """Advance each particle of `population` in place by one transition, sampled given the observation `evidence`.

    Return a one-step history: the particles before the transition, and their log likelihoods of the observation.
    """
    arrays = population.latent_states, population.states, population.previous_states
    latent_states, states, previous_states = (array[None].copy() for array in arrays)
    log_z = sampler.sample_transitions(population, rng, evidence.log_likelihoods)
    return ParticleHistory(latent_states, states, previous_states, log_z[None])


class Rejuvenator(NamedTuple):
    """Metropolis-Hastings moves, which update `population` and `history` in place. `evidence` has one entry a step."""

    sampler: Sampler
    population: Population
    history: ParticleHistory
    evidence: list[Evidence]
    rng: np.random.Generator

    def rejuvenate_goals(self, goal_proposal: Floats, prior: Floats) -> int:
        """Propose to each particle a goal from `goal_proposal` and a new trajectory, and return the number accepted.

        `goal_proposal` and `prior` are distributions over the task's goals. Accepted proposals replace their particles.
        """
        sampler, particle_count = self.sampler, len(self.population)
        old_goals = sampler.effective_goals.parent_goals[self.history.latent_states["effective_goal"][0]]
        new_goals = self.rng.choice(len(goal_proposal), particle_count, p=goal_proposal)
        proposals = sampler.create_population(new_goals, self.history.states[0, 0], self.rng)
        history = self._resimulate_steps(proposals, np.zeros(particle_count, np.intp))
        with np.errstate(divide="ignore", invalid="ignore"):
            log_importance_ratios = np.log(prior / goal_proposal)
        return self._accept_proposals(
            proposals, history, log_importance_ratios[new_goals] - log_importance_ratios[old_goals]
        )

    def rejuvenate_plans(self) -> int:
        """Propose to each particle a replanned trajectory, from near the step where it first misfit the observations.

        Accepted proposals replace their particles. Return their number.
        """
        rows = np.arange(len(self.population))
        probabilities = self._compute_restart_probabilities(self.history)
        cumulative_probabilities = probabilities.cumsum(axis=0)
        restart_steps = (cumulative_probabilities <= self.rng.random(len(rows)) * cumulative_probabilities[-1]).sum(
            axis=0
        )
        latent_states, states, previous_states, _ = (array[restart_steps, rows] for array in self.history)
        latent_states["length"] = 0
        proposals = Population(latent_states, states, previous_states, np.zeros_like(self.population.plans))
        history = self._resimulate_steps(proposals, restart_steps)
        ratios = self._compute_restart_probabilities(history)[restart_steps, rows] / probabilities[restart_steps, rows]
        with np.errstate(divide="ignore"):
            return self._accept_proposals(proposals, history, np.log(ratios))

    def _compute_restart_probabilities(self, history: ParticleHistory) -> Floats:
        """Return the probability of resimulating each particle of `history` from each time step, [step, particle].

        It is nonzero only where a plan starts, and greatest for the plan in which the particle first diverged from the
        observations, or else for its last plan.
        """
        has_diverged = history.log_z < np.array([evidence.divergence_threshold for evidence in self.evidence])[:, None]
        has_diverged[-1] = True
        is_plan_start = history.latent_states["planned"]
        plan_numbers = is_plan_start.cumsum(axis=0)
        diverged_plans = plan_numbers[has_diverged.argmax(axis=0), np.arange(plan_numbers.shape[1])]
        weights = is_plan_start * _RESTART_DECAY ** np.abs(plan_numbers - diverged_plans)
        return weights / weights.sum(axis=0)

    def _resimulate_steps(self, proposals: Population, restart_steps: Indices) -> ParticleHistory:
        """Advance each of `proposals` in place, from its time step in `restart_steps` to the present.

        Return their whole history, whose earlier steps are copied from the current particles.
        """
        sampler = self.sampler
        rng = self.rng
        history = ParticleHistory._make(array.copy() for array in self.history)
        for step in range(restart_steps.min(), len(self.evidence)):
            rows = (restart_steps <= step).nonzero()[0]
            active_particles = proposals if len(rows) == len(proposals) else proposals.take_rows(rows)
            apply_events_and_plan(sampler, active_particles, self.evidence[step], rng)
            record = sample_and_record_transitions(sampler, active_particles, self.evidence[step], rng)
            for array, values in zip(history, record, strict=True):
                array[step, rows] = values[0]
            if step + 1 < len(self.evidence):
                sampler.update_latent_states(active_particles, rng)
            if active_particles is not proposals:
                proposals.put_rows(rows, active_particles)
        return history

    def _accept_proposals(self, proposals: Population, history: ParticleHistory, log_corrections: Floats) -> int:
        """Run the acceptance test on `proposals` and their `history`, keep those that pass, and return their number.

        `log_corrections` is the log of each particle's proposal correction, which multiplies its likelihood ratio.
        """
        with np.errstate(invalid="ignore"):  # NaN, from two histories of likelihood 0, is rejected
            log_ratios = (history.log_z - self.history.log_z).sum(axis=0) + log_corrections
        accepted_rows = (-self.rng.exponential(size=len(proposals)) < log_ratios).nonzero()[0]
        self.population.put_rows(accepted_rows, proposals.take_rows(accepted_rows))
        for old_array, new_array in zip(self.history, history, strict=True):
            old_array[:, accepted_rows] = new_array[:, accepted_rows]
        return len(accepted_rows)
