"""Matching the headings of a table to a task's goals."""

import logging
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.planning.tasks.labels import find_object_chain, normalise_label
from sips_up.planning.tasks.task import Task

_WORD = re.compile(r"[^\W_]+")
_ATOM = re.compile(r"\(([^()]*)\)")
_NUMBERED_HEADING = re.compile(r"(?:goal|g|hyp|h)?[\s_#-]*(\d{1,9})", re.IGNORECASE)


def match_headings_to_goals(headings: Sequence[str], task: Task, source: str, line: int | None) -> list[int]:
    """Return for each of `task.goal_names` the index of its heading in `headings`, which has one for each.

    A heading is a goal's label, text or number, or words that only that goal has. Unrecognised headings are taken in
    the goals' order, provided that no heading contradicts that order. `source` and `line` locate errors.
    """
    named_goals = _resolve_headings(headings, task)
    matches = list(zip(headings, named_goals, task.goal_ids, strict=True))
    for heading, goal, _ in matches:
        if goal is None and heading.startswith("("):
            raise InputError(f"{quote_text(heading)} is not among the candidate goals", source, line)
    if all(goal in (None, expected_goal) for _, goal, expected_goal in matches):
        if len(named_goals) > 1 and set(named_goals) == {None}:
            log_format = "%s: no heading names a goal, so they are taken in the order of the goals"
            logging.getLogger("sips_up").warning(log_format, source)
        return list(range(len(headings)))
    indices_by_goal = defaultdict(list)
    for index, (heading, goal, _) in enumerate(matches):
        if goal is None:
            message = f"cannot tell which goal {quote_text(heading)} is, and the others are out of order"
            raise InputError(f"{message}; write each goal as in the list of goals", source, line)
        indices_by_goal[goal].append(index)
    order = []
    for name, goal in zip(task.goal_names, task.goal_ids, strict=True):
        if not indices_by_goal[goal]:
            message = f"{quote_text(name)} has no heading, and another goal has two"
            raise InputError(message, source, line)
        order.append(indices_by_goal[goal].pop(0))
    return order


def has_goal_heading(headings: Sequence[str], task: Task) -> bool:
    """Return whether any of `headings` names a goal of `task` by its label, text or words."""
    return bool(find_goal_headings(headings, task))


def find_goal_headings(headings: Sequence[str], task: Task) -> list[int]:
    """Return the indices of the `headings` that name a goal of `task` by its label, text or words."""
    return [i for i, goal in enumerate(_resolve_headings_by_text(headings, task)) if goal is not None]


def find_goal_columns(headings: Sequence[str], task: Task) -> Sequence[int]:
    """Return the indices of the `headings` that name goals of `task`, or else of those that number them, as `g1` does.

    If neither gives as many as there are `task.goal_names`, return all indices.
    """
    numbered_columns = [i for i, heading in enumerate(headings) if _NUMBERED_HEADING.fullmatch(heading)]
    for columns in find_goal_headings(headings, task), numbered_columns:
        if len(columns) == len(task.goal_names):
            return columns
    return range(len(headings))


def _resolve_headings(headings: Sequence[str], task: Task) -> list[int | None]:
    """Return for each of `headings` the index in `task.goals` of the goal that it names or numbers, or else None.

    Numbers, such as `2` or `g2`, refer to `task.goal_names` and count from 1, or from 0 if one is 0. They are used only
    if every heading is one.
    """
    named_goals = _resolve_headings_by_text(headings, task)
    numbers = [int(match[1]) for heading in headings if (match := _NUMBERED_HEADING.fullmatch(heading))]
    if len(numbers) < len(headings) or all(normalise_label(heading) in task.label_indices for heading in headings):
        return named_goals
    # Bare numbers are goal numbers; so is g1, unless the goals have an object of that name.
    if None in named_goals or all(map(str.isdecimal, headings)):
        first_number = 0 if 0 in numbers else 1
        indices = [number - first_number for number in numbers]
        return [task.goal_ids[index] if index < len(task.goal_ids) else None for index in indices]
    return named_goals


def _resolve_headings_by_text(headings: Sequence[str], task: Task) -> list[int | None]:
    """Return for each of `headings` the index in `task.goals` of the goal that it names by label, text or words.

    The entry is None if no goal matches, or several do.
    """
    goals_by_name: dict[Hashable, set[int]] = defaultdict(set)
    goals_by_word: dict[str, set[int]] = defaultdict(set)
    for text, label, goal in zip(task.goal_names, task.labels, task.goal_ids, strict=True):
        for name in ("".join(_split_words(label)), *_iterate_short_names(text)):
            goals_by_name[name].add(goal)
        for word in _split_words(f"{label} {text}"):
            goals_by_word[word].add(goal)

    def find_goal_id(heading: str) -> int | None:
        """Return the index in `task.goals` of the goal that `heading` names, or None unless exactly one matches.

        It is tried as a label, as a PDDL formula, as an abbreviation, and as words that all occur in one goal.
        """
        if (index := task.label_indices.get(normalise_label(heading))) is not None:
            return task.goal_ids[index]
        if heading.startswith("("):
            try:
                return task.goal_ids[task.language.find_goal_index(heading)]
            except InputError:
                return None
        words = _split_words(heading)
        goals = goals_by_name.get("".join(words))
        if not goals and (goal_sets := [goals_by_word[word] for word in words if word in goals_by_word]):
            goals = set.intersection(*sorted(goal_sets, key=len))
        return next(iter(goals)) if goals and len(goals) == 1 else None

    return list(map(find_goal_id, headings))


def _iterate_short_names(goal: str) -> Iterator[str]:
    """Yield the abbreviations by which a heading may name the PDDL text `goal`, in lower case without punctuation.

    They are all its words joined ("onab" for `(on a b)`), each predicate and object, and the word that a chain of
    objects spells ("draw" for `(on d r) (on r a) (on a w)`).
    """
    yield "".join(word for word in _split_words(goal) if word != "and")
    atoms = [atom.lower().split() for atom in _ATOM.findall(goal)]
    for atom in atoms:
        yield from ("".join(_split_words(word)) for word in atom)
    if chain := find_object_chain(atoms):  # the objects spell a word: (on d r) (on r a) (on a w)
        yield "".join(_split_words(" ".join(chain)))


def _split_words(text: str) -> list[str]:
    """Return the alphanumeric words of `text` in lower case."""
    return _WORD.findall(text.lower())
