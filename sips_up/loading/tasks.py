"""The entry points that load files into a ground task. tarski is slow to import, so its users are imported lazily."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import Node, parse_source
from sips_up.loading.sources import Readable, Source, read_source
from sips_up.planning.tasks.task import Additions, Task
lazy from sips_up.loading.compilers.lifted_task import LiftedTask
lazy from sips_up.loading.goals.reader import read_goal_list, read_goals, read_problem_goal
lazy from sips_up.loading.observations.reader import ground_task


def load_task(domain: Readable, problem: Readable, goals: Readable | Iterable[Any]) -> Task:
    """Ground `domain` and `problem` once for all the candidate `goals`, and return the `Task`. Each argument is a path
    or a `Source`; `goals` may also be a list with the text of each goal.

    The problem's own goal is ignored, unless it contains `<HYPOTHESIS>`: then each goal is substituted for that.
    """
    return load_parsed_task(parse_source(read_source(domain)), parse_source(read_source(problem)), goals)


def load_problem(domain: Readable, problem: Readable) -> Task:
    """Return a task whose only goal is the `:goal` of `problem`."""
    return load_parsed_task(parse_source(read_source(domain)), parse_source(read_source(problem)), None)


def load_parsed_task(domain: Node, problem: Node, goals: Readable | Iterable[Any] | None) -> Task:
    """Return the ground task of the S-expressions `domain` and `problem`.

    `goals` is a goals file or a list of goals, or None for the problem's own `:goal`.
    """
    lifted_task = LiftedTask(domain, problem)
    if goals is None:
        return ground_task(lifted_task, [read_problem_goal(lifted_task)])
    if isinstance(goals, str | PathLike | Source):
        return ground_task(lifted_task, read_goals(read_source(goals), lifted_task))
    return ground_task(lifted_task, read_goal_list(goals, lifted_task))


def add_believed_state(task: Task, believes: Readable) -> Task:
    """Return `task` ground again for an agent that believes the `:init` of the problem file `believes`."""
    if not isinstance(believes, str | PathLike | Source):
        raise InputError(f"believes must be a problem file, not {type(believes).__name__}")
    source = read_source(believes)
    if existing_belief := task.language.additions.believed_problem:
        if existing_belief[0] == source.text:
            return task
        raise InputError(f"believes is given already, by {existing_belief[1]}", source.name)
    additions = Additions(believed_problem=tuple(source))
    extended_task = task.language.build_extended_task(additions, task.goal_lines)
    return replace(extended_task, goal_weights=task.goal_weights, sets=task.sets)
