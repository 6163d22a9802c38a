"""The filter's posterior, as plain data with no caches. The arrays of a `Belief` are never changed in place.

The joint posterior is split into *state hypotheses*, one for each state that the agent may be in. If every action is
observed there is a single hypothesis, or one for each initial state if facts are hidden.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sips_up.agents.model import NO_PLANS, concatenate_plan_trees
from sips_up.planning.arrays import Records
from sips_up.planning.tasks.uncertainty import InitialState
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats
from sips_up.recognition.plans.repair import IncumbentPlans


class StateHypothesis(NamedTuple):
    """One state that the agent may be in, with the joint weights of that state and the latent variables."""

    state: State
    previous_state: State  # before the last action
    relaxed_state: State  # also has the facts that earlier actions deleted; see `long_gaps`
    weights: Floats  # [goal, policy, agent type]: the joint probability of these and of `state`
    rate_posterior: Floats  # [goal, rate index]: the posterior over noise rates, given the goal
    # The *stored plans*: unfinished plans from earlier searches that match all later observations, as trees of
    # `PLAN_STEP`. Their weight is included in `weights`; the remainder belongs to agents that are about to replan.
    plans: Records
    plan_weights: Floats  # [plan step, agent type]: the total weight of the plans through that step
    incumbent_plans: IncumbentPlans | None  # None if they are not tracked
    initial_state: InitialState = frozenset()  # the unknowns of `:init` that held at the start
    # The true state, if the agent is wrong about it. `state` is then the one that it believes.
    true_state_override: State | None = None

    @property
    def true_state(self) -> State:
        """The actual state, which differs from `state` only if the agent has a false belief."""
        return self.state if self.true_state_override is None else self.true_state_override

    def replace_true_state(self, state: State) -> StateHypothesis:
        """Return a copy whose true state is `state`, with the believed state unchanged."""
        return self._replace(true_state_override=None if state.tobytes() == self.state.tobytes() else state)

    def clear_plans(self, weights: Floats) -> StateHypothesis:
        """Return a copy with `weights[goal, policy, agent type]` and empty `plans`. `incumbent_plans` is kept."""
        empty_plan_weights = np.empty((0, weights.shape[2]))
        return self._replace(weights=weights, plans=NO_PLANS, plan_weights=empty_plan_weights)

    def apply_goal_factors(self, factors: Floats) -> StateHypothesis:
        """Return a copy with all weights multiplied by `factors`, which is [goal] or [goal, agent type]."""
        factors = factors.reshape(len(factors), -1)
        return self._replace(
            weights=self.weights * factors[:, None], plan_weights=self.plan_weights * factors[self.plans["goal"]]
        )

    def scale_weights(self, factor: float) -> StateHypothesis:
        """Return a copy with `weights` and `plan_weights` multiplied by `factor`."""
        plan_weights = self.plan_weights * factor if len(self.plans) else self.plan_weights
        return StateHypothesis._make((*self[:3], self.weights * factor, *self[4:6], plan_weights, *self[7:]))


class Belief(NamedTuple):
    """The joint posterior after a sequence of observations."""

    hypotheses: tuple[StateHypothesis, ...]  # in descending order of weight; their weights sum to 1
    step_count: int  # the number of observed steps of the agent
    action_counts: Floats  # by action, how often it was observed
    is_exhaustive: bool  # whether `hypotheses` is certain to include the agent's state
    exact_sensor_prob: float  # the probability that state observations have no noise
    log_likelihood: float  # of all observations
    is_ambiguous: bool = False  # whether some hypotheses are alternative interpretations of an observation
    revealed_unknowns: frozenset[int] = frozenset()  # the unknowns that observations involved; see `resampling`
    has_observed_actions: bool = False  # whether the agent's actions were observed, and not only states

    def compute_goal_weights(self) -> Floats:
        """Return the total weight of each effective goal (a listed goal or a confused variant) over all hypotheses."""
        weights = np.add.reduce(self.hypotheses[0].weights, (1, 2))  # quicker than `sum`
        for hypothesis in self.hypotheses[1:]:
            weights += hypothesis.weights.sum(axis=(1, 2))
        return weights

    def apply_likelihoods(self, likelihoods: Floats) -> Belief:
        """Return the normalised belief after evidence with the given `likelihoods`, one per effective goal."""
        factors = likelihoods / (likelihoods @ self.compute_goal_weights())
        hypotheses = [hypothesis.apply_goal_factors(factors) for hypothesis in self.hypotheses]
        return self._replace(
            hypotheses=sort_by_descending_weight(hypothesis for hypothesis in hypotheses if hypothesis.weights.any())
        )


class Outcome(NamedTuple):
    """One explanation of an observation, and the unnormalised state hypothesis that results from it."""

    hypothesis: StateHypothesis
    mass: float  # the sum of `hypothesis.weights`
    slip_mass: float = 0.0  # the part of `mass` in which the action was a slip
    replan_mass: float = 0.0  # the part of `mass` in which the agent left a cheapest plan or returned to one
    follows_gap: bool = False  # unobserved steps preceded the observation
    is_spurious: bool = False  # the observed action was never taken
    is_exogenous: bool = False  # an event or another agent changed the state

    def scale_mass(self, factor: float) -> Outcome:
        """Return a copy with all masses and weights multiplied by `factor`."""
        mass = self.mass * factor
        slip_mass = self.slip_mass * factor
        replan_mass = self.replan_mass * factor
        return self._replace(
            hypothesis=self.hypothesis.scale_weights(factor), mass=mass, slip_mass=slip_mass, replan_mass=replan_mass
        )


def group_by_initial_state(hypotheses: Iterable[StateHypothesis]) -> dict[InitialState, list[StateHypothesis]]:
    """Return the `hypotheses` of each initial state, preserving their order."""
    groups: dict[InitialState, list[StateHypothesis]] = {}
    for hypothesis in hypotheses:
        groups.setdefault(hypothesis.initial_state, []).append(hypothesis)
    return groups


def sort_by_descending_weight(hypotheses: Iterable[StateHypothesis]) -> tuple[StateHypothesis, ...]:
    """Return `hypotheses` in descending order of total weight."""
    return tuple(sorted(hypotheses, key=lambda hypothesis: -hypothesis.weights.sum()))


def merge_and_prune_outcomes(
    outcomes: Sequence[Outcome], max_count: int, min_fraction: float, min_noise_free_fraction: float = 1.0
) -> tuple[tuple[StateHypothesis, ...], bool]:
    """Merge `outcomes` by state, and return (at most `max_count` normalised hypotheses, whether none was pruned).

    A state is pruned if its mass is below `min_fraction` of the greatest, unless one of its outcomes needs no gap or
    spurious action and exceeds `min_noise_free_fraction` of the greatest.
    """
    if len(outcomes) == 1:
        return (outcomes[0].hypothesis.scale_weights(1 / outcomes[0].mass),), True
    groups: dict[tuple[bytes, bytes, InitialState], list[Outcome]] = {}
    for outcome in sorted(outcomes, key=lambda outcome: -outcome.mass):
        hypothesis = outcome.hypothesis
        key = hypothesis.state.tobytes(), hypothesis.true_state.tobytes(), hypothesis.initial_state
        groups.setdefault(key, []).append(outcome)
    masses = {key: sum(outcome.mass for outcome in group) for key, group in groups.items()}
    keys = sorted(masses, key=masses.__getitem__, reverse=True)[:max_count]
    min_mass = masses[keys[0]] * min_fraction
    min_noise_free_mass = masses[keys[0]] * min_noise_free_fraction
    keys = [
        key
        for key in keys
        if masses[key] >= min_mass
        or any(
            outcome.mass > min_noise_free_mass and not (outcome.follows_gap or outcome.is_spurious)
            for outcome in groups[key]
        )
    ]
    total_mass = sum(masses[key] for key in keys)
    retained_hypotheses = [
        _merge_hypotheses([outcome.hypothesis for outcome in groups[key]]).scale_weights(1 / total_mass) for key in keys
    ]
    return tuple(retained_hypotheses), len(keys) == len(masses)


def _merge_hypotheses(hypotheses: list[StateHypothesis]) -> StateHypothesis:
    """Return one hypothesis with the summed weights and all stored plans of `hypotheses`, which share a state.

    Its rate posterior is their weighted mean. The remaining fields come from the first.
    """
    if len(hypotheses) == 1:
        return hypotheses[0]
    weights = np.array([hypothesis.weights for hypothesis in hypotheses])
    goal_weights = weights.sum(axis=(2, 3))[:, :, None] + 1e-300
    rate_posterior = (goal_weights * [hypothesis.rate_posterior for hypothesis in hypotheses]).sum(
        axis=0
    ) / goal_weights.sum(axis=0)
    return hypotheses[0]._replace(
        weights=weights.sum(axis=0),
        rate_posterior=rate_posterior,
        plans=concatenate_plan_trees([hypothesis.plans for hypothesis in hypotheses]),
        plan_weights=np.concatenate([hypothesis.plan_weights for hypothesis in hypotheses]),
    )
