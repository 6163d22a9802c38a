"""The fields of a result record that describe its case: the problem's identifier and the reference solution."""

import hashlib
from functools import lru_cache

from sips_up.errors import UnsupportedError
from sips_up.loading import Case, Source
from sips_up.loading.cases import find_solution_goal_indices
from sips_up.loading.parsing.s_expressions import Node, parse_source
from sips_up.planning.tasks.task import Task
from sips_up.recognition.result import Record


def hash_solution(solution: Source | None) -> str | None:
    """Return a hash of the text of `solution`, a case's file of reference goals, or None if `solution` is None."""
    return solution and _hash_text(solution.text)


def build_problem_field(case: Case) -> Record:
    """Return `{"problem": hash of the initial state of case}`, which a result record of `case` includes."""
    return {"problem": _hash_initial_state(case.problem.text)}


def build_solution_fields(task: Task, solution: Source | None) -> Record:
    """Return the result record's fields for `solution`, a case's file of reference goals; {} if `solution` is None.

    They are the goals' indices in `task.goal_names`, and the file's hash. Raise `UnsupportedError` if `task` has too
    many goal sets to enumerate.
    """
    if solution is None:
        return {}
    if task.sets.spaces:
        raise UnsupportedError("a solution needs goals that can all be listed", solution.name)
    return {"solution": find_solution_goal_indices(task, solution), "solution_digest": hash_solution(solution)}


@lru_cache(maxsize=16)
def _hash_initial_state(problem_text: str) -> str:
    """Return a hash of the `:init` section of `problem_text` that ignores formatting and the order of facts."""
    definitions = [node for node in parse_source(Source(problem_text)) if isinstance(node, Node)]
    init_sections = [
        child for node in definitions for child in node if isinstance(child, Node) and child.head == ":init"
    ]
    return _hash_text(" ".join(sorted(str(item) for section in init_sections for item in section)))


def _hash_text(text: str) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `text`."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
