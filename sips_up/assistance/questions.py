"""Selection of the yes-or-no question about the goal that has the greatest value of information."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sips_up.errors import check_range
from sips_up.planning.arrays import Ints
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats

_MIN_ANSWER_PROBABILITY = 0.01  # a question is skipped if either answer is less probable than this
_MAX_GOALS_PER_QUESTION = 3


class Question(NamedTuple):
    """A yes-or-no question to the agent about its goal."""

    text: str
    goals: tuple[int, ...]  # the indices of the listed goals under which the answer is yes
    probability: float  # that the answer is yes
    gain: float  # the increase in the best next action's expected saving once the answer is known
    goal_count: int  # the number of listed goals
    fact: int | None = None  # the fact's index, if the question is whether a fact is part of the goal

    def likelihoods(self, answer: bool, reliability: float = 0.99) -> Floats:
        """Return the likelihood of `answer` (True for yes) under each listed goal, to pass to `Observer.weigh`.

        `reliability` is the probability that the answer is correct.
        """
        check_range("reliability", reliability, 0.5, 1.0)
        is_yes = np.isin(np.arange(self.goal_count), self.goals)
        return np.where(is_yes == bool(answer), reliability, 1 - reliability)


def select_best_question(task: Task, posterior: Floats, scenario_goals: Ints, savings: Floats) -> Question | None:
    """Return the yes-or-no question about the goal whose answer most increases the expected saving from help.

    Ties go to the most uncertain answer. Return None if `posterior`, over `task.goals`, makes every answer nearly
    certain. A scenario is a state, a goal and a plan of the agent, and `scenario_goals` has each one's index in
    `task.goals`. `savings[scenario, plan]` is the cost that a plan of the other agents saves, times the scenario's
    probability.
    """
    texts, answers, facts = zip(*_iterate_candidate_questions(task, posterior, scenario_goals, savings), strict=True)
    is_yes = np.array(answers)
    yes_probabilities = is_yes @ posterior
    yes_savings = is_yes[:, scenario_goals] @ savings
    total_savings = savings.sum(axis=0)
    gains = yes_savings.max(axis=1) + (total_savings - yes_savings).max(axis=1) - total_savings.max()
    uncertainties = np.minimum(yes_probabilities, 1 - yes_probabilities)
    order = np.lexsort((-uncertainties.round(9), -gains.round(9)))
    for index in order[uncertainties[order] >= _MIN_ANSWER_PROBABILITY]:
        yes_goals = tuple(np.flatnonzero(is_yes[index].take(task.goal_ids)).tolist())
        gain, goal_count = max(float(gains[index]), 0.0), len(task.goal_names)
        return Question(texts[index], yes_goals, float(yes_probabilities[index]), gain, goal_count, facts[index])
    return None


def _iterate_candidate_questions(
    task: Task, posterior: Floats, scenario_goals: Ints, savings: Floats
) -> Iterator[tuple[str, NDArray[np.bool_], int | None]]:
    """Yield yes-or-no questions about the goal, simplest first. The arguments are as in `select_best_question`.

    Each is its text, a mask of the `task.goals` for which the answer is yes, and the index of the fact that it asks
    about, or None if it asks about whole goals.
    """
    all_goals = np.arange(len(task.goals))
    likely_goals = sorted(set(scenario_goals.tolist()) | {int(posterior.argmax())}, key=lambda goal: -posterior[goal])
    labels = {goal: task.labels[task.goal_ids.index(goal)] for goal in likely_goals}
    for goal in likely_goals:
        yield f"Is your goal {labels[goal]}?", all_goals == goal, None
    facts = {fact for goal in likely_goals for fact in task.goals[goal].positive}
    for fact in sorted(fact for fact in facts if fact < len(task.facts)):
        requires_fact = np.array([fact in goal.positive for goal in task.goals])
        yield f"Is {task.facts[fact]} part of your goal?", requires_fact, fact
    goal_savings = (scenario_goals == np.array(likely_goals)[:, None]) @ savings
    # asks about the goals that the plan helps, or about the rest
    for helper_plan in np.unique(goal_savings.argmax(axis=1)):
        is_helped = goal_savings[:, helper_plan] > 0
        for mask in (is_helped, ~is_helped):
            group = np.array(likely_goals)[mask]
            if 1 < len(group) <= _MAX_GOALS_PER_QUESTION:
                label_list = ", ".join(labels[goal] for goal in group)
                yield (f"Is your goal one of {label_list}?", (all_goals == group[:, None]).any(axis=0), None)
