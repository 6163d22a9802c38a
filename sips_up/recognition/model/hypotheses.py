"""The goal hypotheses of a filter, kept separate from the grounded task so that goals can change cheaply."""

from collections.abc import Set
from dataclasses import replace
from itertools import filterfalse

import numpy as np
from numpy.typing import NDArray

from sips_up.agents.effective_goals import EffectiveGoals
from sips_up.agents.features import RELAXED_PLAN_COST, FeatureExtractor
from sips_up.agents.mixture import Agent
from sips_up.agents.model import InferenceBudget
from sips_up.agents.planning_cache import PlanningCache
from sips_up.planning.multi_agent import OTHER_AGENT_COST, is_action_disabled
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.state import State
from sips_up.probability.weights import Floats
from sips_up.recognition.model.planning_caches import build_agent_cache, derive_cache_for_goals, get_shared_cache
from sips_up.recognition.plans.sampling import sample_plans


class GoalHypotheses:
    """The effective goals of `task` and their prior, with a planning cache for them.

    To add or remove a goal, build a new instance from `task.copy_with_goals`, which needs no regrounding.
    `planning_cache` holds the agent's own task, without `other_agent_actions`.
    """

    def __init__(
        self,
        task: Task,
        prior: Floats,
        agent: Agent,
        budget: InferenceBudget,
        seed: int,
        start_state: State | None = None,
        other_agent_actions: Set[int] = frozenset(),
        share_cache: bool = False,
        base_cache: PlanningCache | None = None,
    ) -> None:
        """Add confused variants to `task.goals`, whose probabilities are `prior`, and find the unreachable goals.

        A `start_state` of None means the task's initial state. `other_agent_actions` are action indices. With
        `share_cache`, other instances may use the same cache, so this one must stay in the thread that created it.
        `base_cache`, if given, has the literals of `task.goals` as goals, and supplies prebuilt arrays.
        """
        self.task = task
        self.other_agent_actions = frozenset(other_agent_actions)
        self._agent = agent
        self._seed = seed
        self._share_cache, self.base_cache = share_cache, base_cache
        self.effective_goals = EffectiveGoals(task, prior, agent.confusion, seed)
        self.budget = budget.scale_for_splits(len(self.effective_goals.prior) / len(prior))
        self.planning_cache = self._full_goals_cache = self._build_planning_cache(self.effective_goals.task.goals)
        # The planning cache for the task with the actions of all agents.
        self.joint_cache = _build_joint_cache(self.planning_cache, task) if other_agent_actions else self.planning_cache
        space = self.planning_cache.space
        self.start_state = space.initial if start_state is None else space.derive_facts(start_state)
        # By effective goal, whether the delete relaxation has no plan for it, even with the other agents' actions.
        self.unreachable: NDArray[np.bool_] = np.isinf(_compute_relaxed_costs(self.planning_cache, self.start_state))
        if task.uncertainty:  # `start_state` is only one of the possible initial states
            self.unreachable &= find_unsatisfiable_goals(self.effective_goals.task)
        if agent.hopeless_discount is not None and self.unreachable.any():
            goals = list(self.effective_goals.task.goals)
            unreachable_indices = np.flatnonzero(self.unreachable).tolist()
            reduced_goals = _remove_unreachable_literals(
                task, [goals[index] for index in unreachable_indices], self.start_state, base_cache
            )
            for index, reduced_goal in zip(unreachable_indices, reduced_goals, strict=True):
                goals[index] = reduced_goal
            if tuple(goals) != self.effective_goals.task.goals:
                self.planning_cache = self._build_planning_cache(tuple(goals))

    def find_goals_needing_help(self, state: State) -> NDArray[np.bool_]:
        """Return, by effective goal, whether its relaxed plans from `state` need an action of another agent."""
        costs = _compute_relaxed_costs(self.planning_cache, state)
        return bool(self.other_agent_actions) & (costs >= OTHER_AGENT_COST) & (costs < np.inf)

    def has_reachability_changed(self, old_state: State, new_state: State) -> bool:
        """Return whether a change from `old_state` to `new_state` makes `unreachable` wrong for a goal of `task`.

        The test is in the delete relaxation, plus a search for goals that only a search ruled out. With hidden facts
        the result is always False.
        """
        if self.task.uncertainty or old_state.tobytes() == new_state.tobytes():
            return False
        planning_cache, goal_count = self._full_goals_cache, self.effective_goals.goal_count
        was_unreachable, is_unreachable = (
            np.isinf(_compute_relaxed_costs(planning_cache, state))[:goal_count] for state in (old_state, new_state)
        )
        is_flagged = self.unreachable[:goal_count]
        if (is_unreachable & ~was_unreachable & ~is_flagged).any() or (
            is_flagged & was_unreachable & ~is_unreachable
        ).any():
            return True
        # Goals that are flagged but reachable in the relaxation were ruled out by a search, so search again.
        if not (goals_to_recheck := np.flatnonzero(is_flagged & ~is_unreachable)).size:
            return False
        sampled_plans = sample_plans(planning_cache, new_state, 1)
        return any(sampled_plans[goal].is_solved for goal in goals_to_recheck)

    @property
    def relevant_facts(self) -> frozenset[int]:
        """The facts on which the agent's plans can depend."""
        return self.planning_cache.get_or_build(_find_relevant_facts)

    def _build_planning_cache(self, goals: tuple[Condition, ...]) -> PlanningCache:
        """Return a planning cache for `goals`, derived from `base_cache` if possible."""
        if self.base_cache and (derived_cache := derive_cache_for_goals(self.base_cache, goals, self.budget.megabytes)):
            return derived_cache
        build_cache = get_shared_cache if self._share_cache else build_agent_cache
        task = replace(self.task, goals=goals)
        return build_cache(task, self._agent, self.other_agent_actions, self.budget.megabytes, self._seed)


def _find_relevant_facts(planning_cache: PlanningCache) -> frozenset[int]:
    """Return the facts in any goal, rule body or condition of an enabled action in `planning_cache.task`."""
    task = planning_cache.task
    conditions = [*task.goals, *(rule.body for rule in task.rules)]
    for action in filterfalse(is_action_disabled, task.actions):
        conditions += [action.precondition, *(effect.condition for effect in action.effects)]
        conditions += [conditional_cost.condition for conditional_cost in action.conditional_costs]
    return frozenset(fact for condition in set(conditions) for facts in condition for fact in facts)


def _build_joint_cache(agent_cache: PlanningCache, task: Task) -> PlanningCache:
    """Return a shared planning cache with the goals of `agent_cache` and all agents' actions from `task`."""
    joint_task = replace(agent_cache.task, actions=task.actions)
    return get_shared_instance(
        (IdentityKey(agent_cache.space), "world"),
        lambda: PlanningCache(joint_task, (), agent_cache.respect_costs, megabytes=4),
    )


def _compute_relaxed_costs(planning_cache: PlanningCache, state: State) -> Floats:
    """Return the mean relaxed plan cost from `state` of each goal of `planning_cache.task`; inf if it has none."""
    return planning_cache.get_or_build(FeatureExtractor)(state).estimates[RELAXED_PLAN_COST]


def find_unsatisfiable_goals(task: Task) -> list[bool]:
    """Return, for each goal of `task`, whether grounding proved it impossible from every initial state."""
    basic_fact_count = len(task.atoms)
    derived_facts = {definition[0] for definition in (*task.rules, *task.comparisons)}
    return [
        any(fact >= basic_fact_count and fact not in derived_facts for fact in goal.positive) for goal in task.goals
    ]


def _remove_unreachable_literals(
    task: Task, goals: list[Condition], state: State, base_cache: PlanningCache | None
) -> list[Condition]:
    """Return `goals` without the literals that are unreachable from `state` in the delete relaxation.

    A goal is returned unchanged if all of its reachable literals hold already.
    """
    literal_set = {Condition((fact,)) for goal in goals for fact in goal.positive}
    literal_set |= {Condition((), (fact,)) for goal in goals for fact in goal.negative}
    literal_goals = tuple(sorted(literal_set))
    planning_cache = base_cache and derive_cache_for_goals(base_cache, literal_goals, 1)
    costs = _compute_relaxed_costs(
        planning_cache or PlanningCache(replace(task, goals=literal_goals), megabytes=1), state
    )
    cost_by_literal = dict(zip(literal_goals, costs.tolist(), strict=True))
    reduced_goals = []
    for goal in goals:
        positive_costs = {fact: cost_by_literal[Condition((fact,))] for fact in goal.positive}
        negative_costs = {fact: cost_by_literal[Condition((), (fact,))] for fact in goal.negative}
        reachable_facts = [
            tuple(fact for fact, cost in fact_costs.items() if cost < np.inf)
            for fact_costs in (positive_costs, negative_costs)
        ]
        has_unsatisfied_literal = any(
            0 < cost < np.inf for cost in (*positive_costs.values(), *negative_costs.values())
        )
        reduced_goals.append(Condition(*reachable_facts) if has_unsatisfied_literal else goal)
    return reduced_goals
