"""Unlisted goals, generated from the listed ones in a domain-independent way."""

from functools import cached_property

import numpy as np

from sips_up.planning.tasks.task import Condition, Task


def sort_goal_facts(goal: Condition) -> Condition:
    """Return `goal` with its facts sorted, so that equivalent goals compare equal."""
    return Condition(*map(tuple, map(sorted, goal)))


class GoalVariants:
    """Generates variants of a task's goals by exchanging objects."""

    def __init__(self, task: Task) -> None:
        """Index the ground atoms of `task`, to build unlisted goals by exchanging objects in `task.goals`."""
        self._task = task
        self._atoms = task.atoms
        self._atom_indices = {atom: index for index, atom in enumerate(self._atoms)}

    def list_objects(self, goal: Condition) -> list[str]:
        """Return the sorted names of the objects in the basic facts of `goal`."""
        facts = [fact for fact in (*goal.positive, *goal.negative) if fact < len(self._atoms)]
        return sorted({name for fact in facts for name in self._atoms[fact][1:]})

    def swap_objects(self, goal: Condition, first_object: str, second_object: str) -> Condition | None:
        """Return `goal` with `first_object` and `second_object` exchanged; None if the task lacks a resulting atom."""
        substitution = {first_object: second_object, second_object: first_object}
        literal_groups = []
        for facts in goal:
            swapped_facts = []
            for fact in facts:
                if fact < len(self._atoms):  # derived facts are unchanged
                    predicate, *names = self._atoms[fact]
                    atom = (predicate, *(substitution.get(name, name) for name in names))
                    if atom not in self._atom_indices:
                        return None
                    fact = self._atom_indices[atom]
                swapped_facts.append(fact)
            literal_groups.append(tuple(sorted(swapped_facts)))
        return Condition(*literal_groups)

    def sample_unlisted_goals(self, count: int, rng: np.random.Generator) -> list[Condition]:
        """Return up to `count` random unlisted goals: listed ones with objects exchanged, then single facts."""
        task = self._task
        listed_goals = {sort_goal_facts(goal) for goal in task.goals}
        candidates: dict[Condition, None] = {}
        for _ in range(4 * count):
            goal = task.goals[rng.integers(len(task.goals))]
            for _ in range(rng.integers(1, 4) if self.list_objects(goal) else 0):
                object_name = str(rng.choice(self.list_objects(goal)))
                goal = (
                    self.swap_objects(goal, object_name, str(rng.choice(self._interchangeable_objects[object_name])))
                    or goal
                )
            if len(candidates) < count * 3 // 4:
                candidates[sort_goal_facts(goal)] = None
        for fact in rng.permutation(len(task.facts)).tolist():
            candidates[Condition((fact,))] = None
        goals = [goal for goal in candidates if goal not in listed_goals and not task.initial.issuperset(goal.positive)]
        return goals[:count]

    @cached_property
    def _interchangeable_objects(self) -> dict[str, list[str]]:
        """By object, the smallest group of objects that share an argument of a predicate with it, itself included."""
        objects_by_argument: dict[tuple[str, int], set[str]] = {}
        for predicate, *names in self._atoms:
            for index, name in enumerate(names):
                objects_by_argument.setdefault((predicate, index), set()).add(name)
        smallest_groups: dict[str, list[str]] = {}
        for members in sorted(map(sorted, objects_by_argument.values()), key=len, reverse=True):
            if len(members) > 1 or members[0] not in smallest_groups:
                smallest_groups.update(dict.fromkeys(members, members))
        return smallest_groups
