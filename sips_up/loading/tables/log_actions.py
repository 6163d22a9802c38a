"""Reading the action in a row of an event log: a whole action, or a name with arguments in other columns."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import format_arity_error
from sips_up.planning.tasks.task import Task, format_atom

_BLANK_VALUES = frozenset(["", "-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "\\n"])
_FIRST_WORD = re.compile(r"(?:[\d.]+:\s*)?\(?\s*([^\s(),]*)")
_NON_ACTION_PREFIX = re.compile(r'\(\s*(?::|--)|\{\s*"')  # (:seen ...), (--), JSON
_LIST_ITEM = re.compile(r"""[^\s,;|()\[\]'"]+""")


@lru_cache(4096)
def normalise_name(name: str) -> str:
    """Return `name` in lower case with only letters and digits, so `Map Services` equals `map-services`."""
    return re.sub(r"[\W_]", "", name.lower())


def is_blank(cell: str) -> bool:
    """Return whether `cell` is empty or is a missing-value marker of pandas, R, Excel or a database."""
    return cell.lower() in _BLANK_VALUES


class ActionReader:
    """Recognises a task's actions and objects in the cells of a log."""

    def __init__(self, task: Task) -> None:
        """Index the action, object and parameter names of `task`, for matching the cells of an event log."""
        self._parameters = task.language.action_parameters
        self.action_names = _NameIndex(task.language.action_names)
        self._object_names = _NameIndex(task.language.object_names)
        self.parameter_names = {
            normalise_name(name)
            for signatures in self._parameters.values()
            for parameters in signatures
            for name in parameters
        }

    def starts_with_action(self, cell: str) -> bool:
        """Return whether `cell` is or starts with an action name, or starts another observation such as `(--)`."""
        return bool(
            self.action_names.find_name(cell)
            or self.action_names.find_name(_extract_first_word(cell))
            or _NON_ACTION_PREFIX.match(cell)
        )

    def is_object(self, cell: str) -> bool:
        """Return whether `cell` names one object of the task."""
        return bool(self._object_names.find_name(cell))

    def is_object_list(self, cell: str) -> bool:
        """Return whether `cell` names one or more objects of the task and nothing else."""
        return self.is_object(cell) or all(map(self.is_object, _LIST_ITEM.findall(cell) or [""]))

    def lacks_arguments(self, cell: str) -> bool:
        """Return whether `cell` is only the name of an action that requires arguments."""
        return all(self._parameters.get(self.action_names.find_name(cell) or "", [()]))

    def format_action(self, cell: str, arguments: Sequence[tuple[str, str]], optional_count: int = 0) -> str:
        """Return the observation line for the action `cell` and the (normalised heading, value) pairs `arguments`.

        The first `optional_count` arguments are used only by an action that has a parameter named like their heading.
        If `cell` is more than an action's name, `arguments` is ignored.
        """
        if name := self.action_names.find_name(cell):
            for parameters in self._parameters[name]:
                cells = [
                    (heading, self._parse_objects(value))
                    for index, (heading, value) in enumerate(arguments)
                    if index >= optional_count or heading in map(normalise_name, parameters)
                ]
                if (objects := _assign_arguments(parameters, cells)) is not None:
                    return format_atom((name, *objects))
            argument_count = sum(len(words) for _, words in cells)
            message = format_arity_error(name, len(self._parameters[name][0]), argument_count)
            raise InputError(f"{message}; --argument-column names the columns that hold them")
        word = _extract_first_word(cell)
        return cell.replace(word, self.action_names.find_name(word) or word, 1)

    def _parse_objects(self, cell: str) -> list[str]:
        """Return the words listed in `cell`, each replaced by the object that it names, if any."""
        if name := self._object_names.find_name(cell):
            return [name]
        words = [] if is_blank(cell) else _LIST_ITEM.findall(cell)
        return [self._object_names.find_name(word) or word for word in words]


class _NameIndex(set[str]):
    """A set of names with lookup that ignores case and the choice of word separator."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(names)
        self._normalised_names: dict[str, str | None] = {}
        for name in self:
            self._normalised_names[_normalise_separators(name)] = (
                None if _normalise_separators(name) in self._normalised_names else name
            )

    def find_name(self, cell: str) -> str | None:
        """Return the name equal to `cell` in lower case, or else the only one that differs just in separators; or None.

        A trailing ".0", which pandas adds to integers, is ignored.
        """
        cell = cell.lower()
        return cell if cell in self else self._normalised_names.get(_normalise_separators(cell.removesuffix(".0")))


def _normalise_separators(name: str) -> str:
    """Return `name` with each run of spaces, underscores and hyphens after its first character as one space."""
    return re.sub(r"(?<=.)[\s_-]+", " ", name)


def _extract_first_word(cell: str) -> str:
    """Return the first word of `cell`, skipping a start time and an opening bracket."""
    match = _FIRST_WORD.match(cell)
    return match[1] if match else ""


def _assign_arguments(parameters: Sequence[str], cells: list[tuple[str, list[str]]]) -> list[str] | None:
    """Return an object name for each of an action's `parameters` from a log row's `cells`, each (heading, words).

    A cell headed by a parameter's name holds that parameter, and the other cells are taken in order. A missing argument
    is `?`. Return None if the number of words does not fit.
    """
    names = list(map(normalise_name, parameters))
    named_arguments = {heading: words[0] for heading, words in cells if heading in names and len(words) == 1}
    positional_cells = [words for heading, words in cells if heading not in named_arguments]
    positional_words = [word for words in positional_cells for word in words]
    expected_count = sum(name not in named_arguments for name in names)
    if expected_count and len(positional_words) != expected_count:
        is_one_per_column = (
            not named_arguments
            and all(len(words) < 2 for words in positional_cells)
            and not any(positional_cells[expected_count:])
        )
        if positional_words and not (is_one_per_column and len(positional_cells) >= expected_count):
            return None
        positional_words = (
            [words[0] if words else "?" for words in positional_cells[:expected_count]]
            if positional_words
            else ["?"] * expected_count
        )
    remaining_words = iter(positional_words)
    return [named_arguments.get(name) or next(remaining_words) for name in names]
