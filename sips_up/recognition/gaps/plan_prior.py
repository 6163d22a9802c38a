"""Distributions over the next observed action, from sampled plans, when any number of steps may be unobserved."""

from collections import Counter
from functools import cached_property

import numpy as np

from sips_up.agents.planning_cache import PlanningCache
from sips_up.planning.multi_agent import is_action_disabled
from sips_up.planning.tasks.task import Task
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats, Indices, normalise_log_weights
from sips_up.recognition.gaps.contingencies import PlanExecution, build_plan_executions
from sips_up.recognition.gaps.temporal_progress import MilestoneIndex
from sips_up.recognition.plans.sampling import GoalPlans, sample_plans

_EFFECT_SMOOTHING = 0.05  # added to the frequency of each effect in the plans, so that no action has probability 0


def find_canonical_actions(task: Task) -> Indices:
    """Return, for each action of `task`, the index of the first with its name. Observations cannot distinguish them."""
    first_index_by_name: dict[str, int] = {}
    return np.array([first_index_by_name.setdefault(action.name, i) for i, action in enumerate(task.actions)], np.intp)


def _build_canonical_actions(planning_cache: PlanningCache) -> Indices:
    """Return `find_canonical_actions` of `planning_cache.task`, as a factory for `get_or_build_shared`."""
    return find_canonical_actions(planning_cache.task)


def _index_effect_literals(planning_cache: PlanningCache) -> tuple[list[list[int]], Indices, Indices, Floats]:
    """Return the encoded effect literals of the actions of `planning_cache.task`.

    The elements are: the literals by action; their concatenation; the action of each entry in that; and by action, -inf
    if it is disabled and otherwise 0.
    """
    actions = planning_cache.task.actions
    effects = [
        sorted(
            {2 * fact + 1 for effect in action.effects for fact in effect.delete}
            | {2 * fact for effect in action.effects for fact in effect.add}
        )
        for action in actions
    ]
    flat_literals = np.array([literal for action_literals in effects for literal in action_literals], np.intp)
    literal_actions = np.repeat(np.arange(len(effects)), [len(action_literals) for action_literals in effects])
    return (effects, flat_literals, literal_actions, np.where(list(map(is_action_disabled, actions)), -np.inf, 0.0))


class UnobservedStepModel:
    """A model in which the next observed action is any step of the goal's plan that has not been observed yet."""

    def __init__(self, planning_cache: PlanningCache, executions: list[list[PlanExecution]]) -> None:
        """Count how often each action occurs in `executions`, which lists the weighted sampled plans of each goal."""
        self._canonical_actions = planning_cache.get_or_build_shared(_build_canonical_actions)
        self._goal_count = len(executions)
        # By (canonical action, goal, n): the probability of a plan with n such steps, repairs included.
        probability_by_key: dict[tuple[int, int, float], float] = {}
        for goal, goal_executions in enumerate(executions):
            for plan, probability, repair_counts in goal_executions:
                counts: dict[int, float] = dict(Counter(self._canonical_actions[plan].tolist()))
                for action, count in repair_counts.items():
                    canonical_action = int(self._canonical_actions[action])
                    counts[canonical_action] = counts.get(canonical_action, 0) + count
                for canonical_action, count in counts.items():
                    probability_by_key[canonical_action, goal, count] = (
                        probability_by_key.get((canonical_action, goal, count), 0.0) + probability
                    )
        keys = sorted(probability_by_key)
        columns = np.array(keys, np.float64).reshape(-1, 3).T.copy()
        (self._actions, self._goals) = columns[:2].astype(np.intp)
        self._occurrence_counts = columns[2]
        self._probabilities = np.array([probability_by_key[key] for key in keys])

    def compute_goal_likelihoods(self, action_counts: Floats, likelihoods: Floats) -> tuple[Floats, Floats]:
        """Return, by goal, (the likelihood of the observation, the probability that no further step is observed).

        `action_counts` (earlier observations) and `likelihoods` are by action. The end of the plan has the weight of
        one step.
        """
        remaining_counts = np.maximum(self._occurrence_counts - action_counts[self._actions], 0)
        exhausted_probs = 1 / (1 + self._sum_by_goal(remaining_counts))
        return self._sum_by_goal(remaining_counts * likelihoods[self._actions]) * exhausted_probs, exhausted_probs

    def _sum_by_goal(self, values: Floats | Indices) -> Floats:
        """Return, by goal, the expectation over the goal's sampled plans of the sum of `values` over a plan's actions.

        `values` has an entry for each (action, goal, number of occurrences of the action in a plan), as `_actions` has.
        """
        sums = np.bincount(self._goals, self._probabilities * values, self._goal_count)
        return sums.astype(np.float64)


class EffectSimilarityModel:
    """A model that weights an action by the product of its effects' frequencies in a goal's plans.

    A few plans cannot cover every way to achieve a subgoal, such as every floor that a lift may come from.
    """

    def __init__(self, planning_cache: PlanningCache, executions: list[list[PlanExecution]]) -> None:
        """Count how often each effect occurs in `executions`, which lists the weighted sampled plans of each goal."""
        effects, flat_literals, literal_actions, disabled_log_mask = planning_cache.get_or_build_shared(
            _index_effect_literals
        )
        self._effects, task = effects, planning_cache.task
        self._log_frequencies = np.zeros((len(executions), 2 * len(task.facts)))
        self._log_normalizers = np.full(len(executions), np.inf)
        for goal, goal_executions in enumerate(executions):
            if any(len(execution.plan) for execution in goal_executions):
                plans, probabilities, _ = zip(*goal_executions, strict=True)
                weights = np.repeat(probabilities, [len(plan) for plan in plans])
                expected_counts = np.bincount(np.concatenate(plans), weights, len(effects))
                for _, probability, repair_counts in goal_executions:
                    for action, count in repair_counts.items():
                        expected_counts[action] += probability * count
                literal_frequencies = np.bincount(
                    flat_literals, expected_counts[literal_actions], self._log_frequencies.shape[1]
                )
                self._log_frequencies[goal] = np.log(np.minimum(literal_frequencies, 1) + _EFFECT_SMOOTHING)
                scores = np.bincount(literal_actions, self._log_frequencies[goal, flat_literals], len(effects))
                self._log_normalizers[goal] = normalise_log_weights(scores + disabled_log_mask)[1]
        self.exhausted_probs: Floats = 1.0 * np.isinf(self._log_normalizers)  # 1 for a goal whose plans have no steps

    def compute_goal_likelihoods(self, likelihoods: Floats) -> Floats:
        """Return, by goal, the likelihood of an observation with the given `likelihoods` by action."""
        actions = likelihoods.nonzero()[0]
        scores = [self._log_frequencies[:, self._effects[action]].sum(axis=1) for action in actions]
        return likelihoods[actions] @ np.exp(scores - self._log_normalizers)


class PlanPrior:
    """Up to `plan_count` plans per goal from `start_state` and the models built on them, all computed lazily."""

    def __init__(self, planning_cache: PlanningCache, start_state: State, plan_count: int) -> None:
        """Prepare to sample up to `plan_count` plans per goal from `start_state`. None is sampled until first use."""
        self._planning_cache = planning_cache
        self._start_state = start_state
        self._plan_count = plan_count
        self._deferred_expansions = 0

    @cached_property
    def first_pass_plans(self) -> list[GoalPlans]:
        """By goal, enough sampled plans to estimate its cost."""
        return sample_plans(self._planning_cache, self._start_state, self._plan_count)

    @cached_property
    def sampled_plans(self) -> list[GoalPlans]:
        """By goal, the full sample of plans. Observers share it, so its expansions count toward no step."""
        space, first_pass = self._planning_cache.space, self.first_pass_plans
        start_expansions = space.expansions
        sampled_plans = sample_plans(self._planning_cache, self._start_state, self._plan_count, first_pass)
        self._deferred_expansions = space.expansions - start_expansions
        space.expansions = start_expansions
        return sampled_plans

    def sample_eagerly(self) -> None:
        """Sample all plans immediately, so that their time and expansions count toward initialisation."""
        if self.sampled_plans:
            self._planning_cache.space.expansions += self._deferred_expansions

    @cached_property
    def executions(self) -> list[list[PlanExecution]]:
        """By goal, the sampled plans with their probabilities and the expected repairs of stochastic outcomes."""
        return build_plan_executions(self._planning_cache, self._start_state, self.sampled_plans, self._plan_count)

    @cached_property
    def milestones(self) -> MilestoneIndex:
        """The index of which monitors of temporal goals hold before each step of the sampled plans."""
        canonical_actions = self._planning_cache.get_or_build_shared(_build_canonical_actions)
        return MilestoneIndex(self._planning_cache.space, self._start_state, self.executions, canonical_actions)

    @cached_property
    def step_model(self) -> UnobservedStepModel:
        """The model in which the next observed action is a step of a sampled plan that has not been observed."""
        return UnobservedStepModel(self._planning_cache, self.executions)

    @cached_property
    def effect_model(self) -> EffectSimilarityModel:
        """The model in which the next observed action has effects like those of the sampled plans' steps."""
        return EffectSimilarityModel(self._planning_cache, self.executions)
