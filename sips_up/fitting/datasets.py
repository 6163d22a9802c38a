"""Trajectories whose goals are known, from cases or from an event log."""

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from sips_up.errors import InputError, UnsupportedError
from sips_up.evaluation.human import parse_case_category
from sips_up.loading import Case
from sips_up.loading.loaded_cases import load_cases
from sips_up.loading.tables.event_logs import EventLog
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task

_MAX_LOGGED_ERRORS = 5


class Example(NamedTuple):
    """A trajectory whose true goal is known."""

    name: str
    task: Task
    observations: Sequence[Observation]
    goal: int  # the true goal's index in `task.goal_names`
    person: str | None = None  # who acted; cross-validation holds out all examples of a person together


def load_case_examples(cases: Iterable[Case]) -> list[Example]:
    """Return a trajectory with its known goal for each of `cases` that has a true goal and an observation.

    Cases with the same task files share one `Task`. `person` is the case's file name up to its first underscore (`ann`
    for `ann_trial3`), or None if the name has no underscore.
    """
    return [
        Example(str(case.path), task, observations, goal, parse_case_category(str(case.path)))
        for case, task, observations, goal in load_cases(case for case in cases if case.true_goal)
        if observations and goal is not None
    ]


def load_log_examples(task: Task, log: EventLog) -> list[Example]:
    """Return a trajectory with its known goal for each case of `log` whose `goal` column names a goal of `task`.

    The column holds a label or a formula. An invalid case is logged and skipped, but if all are, `InputError` is
    raised.
    """
    check_goals_enumerable(task)
    if not log.has_goals:
        raise InputError("no column is headed 'goal', to hold each case's true goal", log.name)
    examples, failures, find_goal_index = [], [], lru_cache(None)(task.goal_place)
    for case in log:
        try:
            if case.error:
                raise case.error
            if case.goal:
                event_lines = zip(case.events, case.lines, strict=True)
                parsed = [task.language.read_observation(text, log.name, line) for text, line in event_lines]
                observations = [observation for observation in parsed if observation is not None]
                examples.append(Example(case.name, task, observations, find_goal_index(case.goal), case.person or None))
        except InputError as error:
            failures.append(InputError(error.cause, log.name, error.line if error.source else case.lines[0]))
    report_failures(failures, len(log))
    return examples


def check_goals_enumerable(task: Task) -> None:
    """Raise `UnsupportedError` if `task` has too many goal sets to enumerate."""
    if task.sets.spaces:
        message = "a fit needs goals that can be listed; fit with a list of those that occur"
        raise UnsupportedError(f"{message}, and the fitted agent will apply to the goal sets too")


def report_failures(failures: Sequence[InputError], case_count: int) -> None:
    """Log the first few `failures` and their number, or raise the first if all `case_count` cases failed."""
    if failures and len(failures) == case_count:
        raise failures[0]
    logger = logging.getLogger("sips_up")
    for error in failures[:_MAX_LOGGED_ERRORS]:
        logger.warning("%s", error)
    if failures:
        logger.warning("leaving out %d of the %d cases", len(failures), case_count)
