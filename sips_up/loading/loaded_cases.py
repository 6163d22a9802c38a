"""Loading benchmark cases into a ground task, observations and a true goal."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sips_up.errors import InputError
from sips_up.loading.cases import Case, find_true_goal_index
from sips_up.loading.observations.plans import read_observations
from sips_up.loading.tasks import add_believed_state, load_task
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.task import Task


class LoadedCase(NamedTuple):
    """A case with its ground task, its parsed observations and its true goal."""

    case: Case
    task: Task
    observations: list[Observation]
    goal: int | None  # index of the true goal in `task.goal_names`; None if the case gives none

    @property
    def known_goal(self) -> int:
        """The index of the true goal in `task.goal_names`. Raises `InputError` if the case gives none."""
        if self.goal is None:
            raise InputError("no true goal to score against", str(self.case.path))
        return self.goal


def load_case_task(case: Case) -> Task:
    """Return the ground task of `case`, with the agent's believed initial state if the case has one."""
    task = load_task(case.domain, case.problem, case.goals)
    return add_believed_state(task, case.believes) if case.believes else task


def load_case(case: Case, task: Task | None = None) -> LoadedCase:
    """Return `case` with its ground task, observations and true goal.

    `task` is a task already loaded from the same files, or None to load it.
    """
    task = task or load_case_task(case)
    return LoadedCase(case, task, read_observations(task, case.observations), find_true_goal_index(task, case))


def get_task_texts(case: Case) -> tuple[str, ...]:
    """Return the file contents that determine the task of `case`, for use as a cache key."""
    return tuple(source.text for source in (case.domain, case.problem, case.goals, case.believes) if source)


def load_cases(cases: Iterable[Case]) -> Iterator[LoadedCase]:
    """Yield each of `cases` loaded. Those with identical task files are yielded together and share one task."""
    cases_by_task: dict[tuple[str, ...], list[Case]] = {}
    for case in cases:
        cases_by_task.setdefault(get_task_texts(case), []).append(case)
    for first_case, *other_cases in cases_by_task.values():
        yield (loaded_case := load_case(first_case))
        yield from (load_case(case, loaded_case.task) for case in other_cases)
