"""Construction of a filter's planning cache, which observers share as far as their settings allow."""

from collections.abc import Callable, Hashable, Set
from dataclasses import fields, replace
from typing import override

from sips_up.agents.mixture import Agent
from sips_up.agents.planning_cache import PlanningCache
from sips_up.planning.multi_agent import add_other_agents_to_relaxation, build_single_agent_task
from sips_up.planning.sharing import IdentityKey, get_shared_instance
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.state import encode_literals
from sips_up.recognition.model.path_search import ShortGapSearch
from sips_up.recognition.plans.sampling import build_planner_pointer, build_satisficers


def build_agent_cache(
    task: Task, agent: Agent, other_agent_actions: Set[int], megabytes: float, seed: int = 0
) -> PlanningCache:
    """Return a new planning cache for `task` in which `other_agent_actions` occur only in the delete relaxation."""
    agent_task = build_single_agent_task(task, other_agent_actions)
    planning_cache = PlanningCache(agent_task, agent.heuristics, agent.respect_costs, seed, megabytes)
    if other_agent_actions:
        add_other_agents_to_relaxation(planning_cache.space, task, other_agent_actions)
    return planning_cache


def get_shared_cache(
    task: Task, agent: Agent, other_agent_actions: Set[int], megabytes: float, seed: int
) -> PlanningCache:
    """Return a cache like that of `build_agent_cache`, shared within this thread among callers with the same `task`.

    Callers that differ only in `seed` get separate caches that share their arrays.
    """
    task_fields = [getattr(task, field.name) for field in fields(task) if field.name != "goals"]
    task_key = [
        value if isinstance(value, int | str) else IdentityKey(value) for value in (*task_fields, *agent.heuristics)
    ]
    key = *task_key, task.goals, frozenset(other_agent_actions), agent.respect_costs, megabytes
    base_cache = get_shared_instance(key, lambda: build_agent_cache(task, agent, other_agent_actions, megabytes))
    return get_shared_instance((IdentityKey(base_cache), seed), lambda: _ReseededPlanningCache(base_cache, seed))


def derive_cache_for_goals(
    base_cache: PlanningCache, goals: tuple[Condition, ...], megabytes: float
) -> PlanningCache | None:
    """Return a planning cache for `goals` that uses the arrays of `base_cache`, whose goals are single literals.

    Return None if `goals` have a literal that is not a goal of `base_cache`.
    """
    literal_indices = base_cache.space.goal_by_literal
    if not all(literal in literal_indices for goal in goals for literal in encode_literals(goal)):
        return None
    task = replace(base_cache.task, goals=goals)
    return PlanningCache(
        task, base_cache.space.heuristics, base_cache.respect_costs, base_cache.seed, megabytes, base_cache
    )


class _ReseededPlanningCache(PlanningCache):
    """A planning cache with its own `seed` that shares the state space and search buffers of `base_cache`.

    Sharing is safe because each search is seeded when it runs.
    """

    def __init__(self, base_cache: PlanningCache, seed: int) -> None:
        """Share the state space and search buffers of `base_cache`, with another `seed` and no cached objects."""
        vars(self).update(vars(base_cache), astar=base_cache.astar, seed=seed, _cache={})
        self.astar_pointer = base_cache.astar_pointer
        self._base_cache = base_cache

    @override
    def get_or_build[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Return the cached `build(self, *arguments)`. Search buffers, which need no seed, come from the base cache."""
        if build in (build_satisficers, build_planner_pointer, ShortGapSearch):
            return self._base_cache.get_or_build(build, *arguments)
        return super().get_or_build(build, *arguments)
