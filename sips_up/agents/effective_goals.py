"""The goals that an agent may plan for. An *effective goal* is a listed goal, or a confused variant of one.

A confused goal has two of its objects exchanged, and the agent pursues it temporarily. Its weight counts for the listed
goal that it came from, its *parent goal*.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from sips_up.agents.goal_variants import GoalVariants, sort_goal_facts
from sips_up.agents.mixture import Confusion
from sips_up.planning.tasks.task import Condition, Task
from sips_up.probability.weights import Floats

_MAX_CONFUSED_GOALS = 128  # divided among the goals, though each may have at least one
_ATTEMPTS_PER_GOAL = 8  # pairs of objects tried for each confused goal allowed


def generate_confused_goals(
    variants: GoalVariants, goal: Condition, max_count: int, rng: np.random.Generator
) -> list[Condition]:
    """Return the other goals made by exchanging two objects in `goal`; a sample of `max_count` if there are more."""
    objects = variants.list_objects(goal)
    if len(objects) * (len(objects) - 1) // 2 <= _ATTEMPTS_PER_GOAL * max_count:
        pairs = list(combinations(objects, 2))
    else:
        pairs = rng.choice(objects, (_ATTEMPTS_PER_GOAL * max_count, 2)).tolist()
    sorted_goal = sort_goal_facts(goal)
    swapped_goals = dict.fromkeys(variants.swap_objects(goal, *pair) for pair in pairs)
    confused_goals = [candidate for candidate in swapped_goals if candidate and candidate != sorted_goal]
    if len(confused_goals) > max_count:
        return [confused_goals[index] for index in rng.permutation(len(confused_goals))[:max_count]]
    return confused_goals


class EffectiveGoals:
    """The listed goals followed by their confused variants, in `task.goals`, with their prior and parent goals."""

    def __init__(self, task: Task, prior: Floats, confusion: Confusion | None, seed: int) -> None:
        """List `task.goals` and then their variants with two objects exchanged, dividing `prior` among them.

        If `confusion` is None there are no variants. `seed` selects among them if there are too many.
        """
        self.goal_count = goal_count = len(task.goals)
        self.task, self.prior, self.parent_goals = task, prior, np.arange(goal_count)
        # By effective goal: the probability that confusion starts or ends at a step, and for a confused goal the
        # probability that it is chosen among the variants of its parent goal.
        self.switch_probs, self.variant_fractions = np.zeros(goal_count), np.zeros(goal_count)
        if confusion is None:
            return
        variants, max_per_goal = GoalVariants(task), max(_MAX_CONFUSED_GOALS // goal_count, 1)
        confused_by_goal = [
            generate_confused_goals(variants, goal, max_per_goal, np.random.default_rng(seed)) for goal in task.goals
        ]
        counts = np.array([len(confused_goals) for confused_goals in confused_by_goal])
        parent_goals = np.repeat(np.arange(goal_count), counts)
        self.task = replace(
            task, goals=(*task.goals, *(goal for confused_goals in confused_by_goal for goal in confused_goals))
        )
        self.prior = np.append(
            prior * (1 - confusion.prior * (counts > 0)), prior[parent_goals] * confusion.prior / counts[parent_goals]
        )
        self.parent_goals = np.append(self.parent_goals, parent_goals)
        self.variant_fractions = np.append(self.variant_fractions, 1 / counts[parent_goals])
        self.switch_probs = np.append(
            confusion.start_prob * (counts > 0), np.full(len(parent_goals), confusion.end_prob)
        )

    def sum_by_parent_goal(self, weights: Floats) -> Floats:
        """Return `weights` by listed goal, with the weight of each confused variant added to the goal it came from."""
        if len(weights) == self.goal_count:
            return weights
        return np.bincount(self.parent_goals, weights).astype(np.float64)
