"""Marginals and most probable goals at each row of a result, for goals that are sets of formulas."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from sips_up.planning.tasks.labels import build_goal_labels
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats

MAX_REPORTED_SETS = 20  # most probable sets at the last row; the top set of each earlier row is reported too
_MAX_SETS_PER_ROW = 200  # a set outside a row's most probable ones has probability 0 in that row


class GoalSummary(NamedTuple):
    """The marginal probability of each formula, and the most probable goals, at one step."""

    marginals: dict[str, float]  # by formula, the probability that the goal includes it
    top_goals: dict[str, float]  # probability by goal text, in descending order

    def label_top_goals(self, task: Task) -> dict[str, float]:
        """Return the probabilities in `top_goals`, keyed by the user's label in `task`, or else by the goal's text."""
        return dict(zip(get_goal_labels(task, self.top_goals), self.top_goals.values(), strict=True))


def get_goal_labels(task: Task, goal_texts: Collection[str]) -> list[str]:
    """Return the user's label in `task` for each of `goal_texts`, or the text itself if it has none."""
    labels = dict.fromkeys(goal_texts, "")
    for text, label in zip(task.goal_names, task.user_labels, strict=False):
        if label and labels.get(text) == "":
            labels[text] = label
    return [labels[text] or text for text in goal_texts]


def compute_conditional_posteriors(rows: list[dict[str, float]], goals: list[str]) -> tuple[Floats, Floats]:
    """Return the posteriors conditioned on `goals`, [row, goal], and the total probability of `goals` in each row.

    Each of `rows` is the posterior at one time step, as a probability by goal text.
    """
    probabilities = np.array([[row.get(goal, 0.0) for goal in goals] for row in rows])
    coverage = probabilities.sum(axis=1)
    return probabilities / coverage[:, None], coverage


class GoalSummaryHistory:
    """The `GoalSummary` of each row of a `Result`."""

    def __init__(self, task: Task, summarize: Callable[[int, bool], GoalSummary]) -> None:
        """Start an empty history for an observer of `task`, whose method `summarize_goals` is `summarize`.

        The top goals are kept only if `task` has goal spaces (goals too many to list).
        """
        self._task, self._summarize = task, summarize
        self._top_goal_count = _MAX_SETS_PER_ROW if task.sets.spaces else 0
        self._summaries = list[GoalSummary]()

    def add_summary(self, finished: bool = False) -> None:
        """Append the observer's current `GoalSummary`. Do nothing unless its goals are sets of formulas.

        If `finished`, replace the last summary instead, with one that assumes the agent has stopped.
        """
        if self._task.sets.formulas:
            self._summaries[len(self._summaries) - finished :] = [self._summarize(self._top_goal_count, finished)]

    def build_result_fields(self) -> dict[str, Any]:
        """Return `Result` fields by name: `marginals` and, for sampled goal sets, those for the most probable sets.

        Those are `goals`, `labels`, `goal_ids`, `posteriors` and `coverage`.
        """
        formulas = self._summaries[-1].marginals if self._summaries else {}
        result_fields: dict[str, Any] = {
            "marginals": {formula: [summary.marginals[formula] for summary in self._summaries] for formula in formulas}
        }
        if self._top_goal_count:
            rows = [summary.top_goals for summary in self._summaries]
            map_goals = [next(iter(row)) for row in rows]
            goals = list(dict.fromkeys([*list(rows[-1])[:MAX_REPORTED_SETS], *map_goals]))
            posteriors, coverage = compute_conditional_posteriors(rows, goals)
            user_labels = [
                label * (label != text) for label, text in zip(get_goal_labels(self._task, goals), goals, strict=True)
            ]
            result_fields |= {"goals": tuple(goals), "labels": build_goal_labels(goals, user_labels)}
            result_fields |= {"goal_ids": tuple(range(len(goals)))}
            result_fields |= {"posteriors": posteriors, "coverage": coverage.tolist()}
        return result_fields
