"""The caches that agent models share, and the decision context in which an agent chooses an action."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sips_up.compilation.struct_pointer import StructPointer
from sips_up.planning.heuristics.evaluator import Heuristic
from sips_up.planning.observations import WaitSeen
from sips_up.planning.search.stochastic_astar import AStar, create_astar
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Condition, Task
from sips_up.planning.world.state import State, unpack
from sips_up.planning.world.state_registry import WAIT


def get_action_name(task: Task, action: int) -> str:
    """Return the text of `action` as it is observed, which is `(--)` for `WAIT`."""
    return WaitSeen().text if action == WAIT else task.actions[action].name


class PlanningCache:
    """A task's state space and the objects that models cache for it, for use by one thread.

    Its contents never affect a result: a new cache with the same `seed` gives the same results.
    """

    def __init__(
        self,
        task: Task,
        heuristics: Sequence[Heuristic] = (),
        respect_costs: bool = True,
        seed: int = 0,
        megabytes: float = 64,
        base: PlanningCache | None = None,
    ) -> None:
        """Build the state space of `task`, with `heuristics` and h_add, caching states in up to about `megabytes`.

        Without `respect_costs`, every action costs 1. `base`, if given, is a cache with the same actions and with
        single literals as goals. The arrays of `base` are reused.
        """
        self.task, self.respect_costs, self.seed = task, respect_costs, seed
        self.space: Space = Space(task, [*heuristics, "add"], respect_costs, megabytes, base.space if base else None)
        self.base = base  # the cache whose arrays it reuses; see `planning/goal_arrays.py`
        self._cache: dict[Hashable, Any] = {}

    @cached_property
    def astar(self) -> AStar:
        """The buffers of the stochastic A* search, allocated on first use."""
        return create_astar(self.space, np.random.default_rng(self.seed))

    @cached_property
    def astar_pointer(self) -> StructPointer[AStar]:
        """A pointer to `astar`, which is cheaper to pass to kernels."""
        return StructPointer(self.astar)

    def get_or_build[T](self, factory: Callable[..., T], *arguments: Hashable) -> T:
        """Return `factory(self, *arguments)`, which is computed on the first call and then cached.

        The result must not refer to this cache: a reference cycle would delay freeing its large arrays.
        """
        key = factory, arguments
        if (value := self._cache.get(key)) is None:
            value = self._cache[key] = factory(self, *arguments)
        return value

    def get_or_build_shared[T](self, factory: Callable[..., T], *arguments: Hashable) -> T:
        """Return `factory`'s cached result from `base`, or from this cache if it has no base.

        Use it for objects that do not depend on the goals, so that caches for different goals share them.
        """
        return (self.base or self).get_or_build(factory, *arguments)


class Situation:
    """A decision context: a state and its applicable actions. Waiting is always possible, and is listed first.

    A model in plain Python reads `task`, `goals`, `facts`, `actions`, `costs` and `next_facts`.
    """

    def __init__(self, planning_cache: PlanningCache, state: State, previous: State | None = None) -> None:
        """List the transitions from `state`. `previous` is the state before the last step; None means `state`."""
        self.planning_cache = planning_cache
        self.state = state
        self.previous = state if previous is None else previous  # the state before the last step
        self.transitions, self.successors = planning_cache.space.get_successors(state)

    @property
    def task(self) -> Task:
        return self.planning_cache.task

    @property
    def goals(self) -> tuple[Condition, ...]:
        """The goals to predict actions for, which may include generated variants of the listed ones."""
        return self.planning_cache.task.goals

    @cached_property
    def facts(self) -> frozenset[int]:
        """The facts that hold, as indices into `task.facts`."""
        return unpack(self.task, self.state)

    @cached_property
    def actions(self) -> list[str]:
        """The name of each choice: `(--)` for waiting, then each applicable action."""
        return [get_action_name(self.task, action) for action in self.transitions["action"].tolist()]

    @cached_property
    def costs(self) -> list[float]:
        """The cost of each of `actions`, in units of the median action's cost. Waiting is free."""
        return [0.0, *self.transitions["cost"][1:].tolist()]

    @cached_property
    def next_facts(self) -> list[frozenset[int]]:
        """The facts that hold after each action."""
        return [unpack(self.task, state) for state in self.successors]
