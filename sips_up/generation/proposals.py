"""Sampling random formulas as proposals for candidate goals. A goal is a list of conjuncts."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from sips_up.loading.parsing.s_expressions import parse_number, tokenize_line
from sips_up.planning.space import Space
from sips_up.planning.tasks.task import Task, format_atom
from sips_up.planning.world.state import get_fluent_values, unpack

_COMPARISONS = ("=", "<", "<=", ">", ">=")
_RESCALE_PROBABILITY = 0.5  # that a variation rescales the thresholds of its numeric comparisons


class GoalProposer:
    """Samples goals for one task, each as a list of PDDL conjuncts. They need not be reachable."""

    def __init__(self, task: Task, rng: np.random.Generator) -> None:
        """Prepare to sample goals for `task` with `rng`, grouping objects that occur in the same argument positions."""
        self._task, self._rng, self._space = task, rng, Space(task, megabytes=1)
        self._atoms, self._predicates = set(task.atoms), {atom[0] for atom in task.atoms}
        # Objects are interchangeable if they occur in the same argument positions. This needs no declared types.
        roles = defaultdict(set)
        for name, *arguments in (*task.atoms, *task.fluents):
            for position, argument in enumerate(arguments):
                roles[argument].add((name, position))
        objects_by_roles = defaultdict(list)
        for argument in sorted(roles):
            objects_by_roles[frozenset(roles[argument])].append(argument)
        self._interchangeable_objects = {
            object_name: group for group in objects_by_roles.values() if len(group) > 1 for object_name in group
        }

    def sample_variation(self, goal: Sequence[str]) -> list[str]:
        """Return the conjuncts `goal` with objects swapped at random, and sometimes with numeric thresholds rescaled.

        Two objects can be swapped if they occur in the same argument positions of the task's atoms and fluents.
        """
        conjuncts = list(map(tokenize_line, goal))
        object_count = len(self._list_swappable_objects(conjuncts))
        # Few swaps tend to preserve the cost, and many make the goal more distinct.
        for _ in range(self._rng.integers(1, 2 * object_count + 1) if object_count else 0):
            first_object = self._sample_item(self._list_swappable_objects(conjuncts))
            second_object = self._sample_item(self._interchangeable_objects[first_object])
            substitution = {first_object: second_object, second_object: first_object}
            swapped = [[substitution.get(token, token) for token in conjunct] for conjunct in conjuncts]
            if all(map(self._may_hold, swapped)):
                conjuncts = swapped
        if self._rng.random() < _RESCALE_PROBABILITY:
            conjuncts = list(map(self._rescale_threshold, conjuncts))
        return [" ".join(tokens).replace("( ", "(").replace(" )", ")") for tokens in conjuncts]

    def sample_subset(self, goal: Sequence[str], size: int) -> list[str]:
        """Return up to `size` random conjuncts of `goal`, in their original order."""
        return [goal[index] for index in sorted(self._rng.permutation(len(goal))[:size])]

    def sample_subset_variation(self, goal: Sequence[str], size: int) -> list[str]:
        """Return up to `size` random conjuncts of `goal`, with objects and thresholds changed by `sample_variation`."""
        return self.sample_variation(self.sample_subset(goal, size))

    def sample_random_walk_goal(
        self, max_steps: int, conjunct_count: int, symbols: Collection[str] | None = None
    ) -> list[str]:
        """Return up to `conjunct_count` facts and numeric bounds that a random walk from the initial state made true.

        The walk takes from half of `max_steps` to `max_steps` steps, and prefers the least visited states. `symbols`
        restricts the result to those predicate and function names, unless it is None.
        """
        task, space = self._task, self._space
        state, visit_counts = space.initial, Counter[bytes]()
        for _ in range(self._rng.integers(max_steps // 2, max_steps + 1)):
            visit_counts[state.tobytes()] += 1
            successors = self._rng.permutation(space.get_successors(state)[1])
            state = min(successors, key=lambda successor: visit_counts[successor.tobytes()])
        changes = [(task.atoms[fact][0], task.facts[fact]) for fact in sorted(unpack(task, state) - task.initial)]
        values = zip(task.fluents, task.initial_values, get_fluent_values(task, state).tolist(), strict=True)
        for fluent, initial_value, final_value in values:
            if initial_value < final_value or final_value < initial_value:  # both are false for NaN, an undefined value
                relation, round_bound = (">=", math.floor) if initial_value < final_value else ("<=", math.ceil)
                bound = np.format_float_positional(round_bound(final_value * 100) / 100, trim="-")
                changes.append((fluent[0], f"({relation} {format_atom(fluent)} {bound})"))
        return self.sample_subset(
            [text for name, text in changes if symbols is None or name in symbols], conjunct_count
        )

    def _list_swappable_objects(self, conjuncts: Sequence[Sequence[str]]) -> list[str]:
        """Return the sorted objects in the tokenised `conjuncts` that are interchangeable with another object.

        Two objects are if they fill the same (predicate, argument index) pairs over all atoms and fluents of the task.
        """
        return sorted({token for conjunct in conjuncts for token in conjunct} & self._interchangeable_objects.keys())

    def _sample_item(self, items: Sequence[str]) -> str:
        """Return a uniformly random element of `items`."""
        return items[int(self._rng.integers(len(items)))]

    def _may_hold(self, conjunct: Sequence[str]) -> bool:
        """Return False if the tokenised `conjunct` is an atom that grounding proved unreachable, otherwise True."""
        atom = tuple(conjunct[1:-1])
        is_reachable = atom in self._atoms or atom in self._task.static_atoms
        return is_reachable or "(" in atom or atom[0] not in self._predicates

    def _rescale_threshold(self, conjunct: list[str]) -> list[str]:
        """Return the tokenised `conjunct` with its numeric threshold, if any, times a random factor in [0.5, 1.5)."""
        if conjunct[1] not in _COMPARISONS or not (value := parse_number(conjunct[-2])):
            return conjunct
        decimals = len(conjunct[-2].partition(".")[2].rstrip("0"))
        return [*conjunct[:-2], f"{value * self._rng.uniform(0.5, 1.5):.{decimals}f}", ")"]
