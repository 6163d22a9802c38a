"""A simulated classifier of a person's actions, with missed actions, errors and confidences."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sips_up.experiments.assistance.people import WAIT
from sips_up.planning.tasks.task import Task

MISS_RATE = MISREAD_RATE = 0.1  # fractions of all actions
SENSORS = "perfect", "confidences", "best guess"
_ERROR_BETA_SHAPE = 0.6  # of a beta distribution that puts most confidences near 1, and a few near 0.5


class Measurement(NamedTuple):
    """The classifier's output for one action, with the true action."""

    true_action: str
    guess: str | None  # None if the action was missed
    runner_up: str | None = None
    confidence: float = 1.0  # the probability that `guess` is the true action; otherwise `runner_up` is

    def line(self, sensor: str) -> str | None:
        """Return this measurement as the observation line of `sensor`, or None if that sensor missed the action.

        "perfect" gives the true action, "best guess" the guess, and "confidences" the guess and any runner-up with
        their probabilities.
        """
        if sensor == "perfect":
            return self.true_action
        if sensor == "best guess" or self.runner_up is None:
            return self.guess
        return f"(:any {self.confidence:.4f} {self.guess} {1 - self.confidence:.4f} {self.runner_up})"


def look_alikes(task: Task, actor_name: str) -> dict[str, list[str]]:
    """Return, for each action of `actor_name` in `task`, the actions that it can be confused with.

    These differ in one argument or, if there are none such, only in their schema.
    """
    actions = {
        action.name: (action.schema, *action.arguments) for action in task.actions if action.arguments[0] == actor_name
    }
    groups: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, tokens in actions.items():
        for index in range(len(tokens)):
            groups[*tokens[:index], "?", *tokens[index + 1 :]].append(name)
    confusable_actions = {}
    for name, tokens in actions.items():
        action_groups = [groups[*tokens[:index], "?", *tokens[index + 1 :]] for index in range(len(tokens))]
        same_schema = [candidate for group in action_groups[1:] for candidate in group if candidate != name]
        confusable_actions[name] = same_schema or [candidate for candidate in action_groups[0] if candidate != name]
    return confusable_actions


class Classifier:
    """A simulated action classifier with calibrated confidences: a guess with 0.8 is right four times in five.

    `confusable_actions` maps each action name to the names that it can be misread as, as `look_alikes` returns.
    """

    def __init__(self, confusable_actions: dict[str, list[str]], seed: Sequence[int]) -> None:
        """Misread each action name as one of its `confusable_actions`, with random draws from `seed`."""
        self._confusable_actions, self._rng = confusable_actions, np.random.default_rng(seed)

    def read(self, action: str) -> Measurement:
        """Return a random measurement of the action named `action`: missed, or a guess that may be wrong.

        `MISS_RATE` of actions are missed. A wait, or an action with no confusable actions, is otherwise read exactly.
        """
        miss_draw, error_draw, choice_draw = self._rng.random(3)
        mean = 2 * MISREAD_RATE / (1 - MISS_RATE)
        error_probability = max(self._rng.beta(_ERROR_BETA_SHAPE, _ERROR_BETA_SHAPE * (1 - mean) / mean) / 2, 1e-4)
        if miss_draw < MISS_RATE:
            return Measurement(action, None)
        if action == WAIT or not self._confusable_actions[action]:
            return Measurement(action, action)
        wrong_action = self._confusable_actions[action][int(choice_draw * len(self._confusable_actions[action]))]
        guess, runner_up = (wrong_action, action) if error_draw < error_probability else (action, wrong_action)
        return Measurement(action, guess, runner_up, 1 - error_probability)
