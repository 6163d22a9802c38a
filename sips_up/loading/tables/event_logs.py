"""Reading event logs: tables with a row for each event, in which the cases may be interleaved.

A log is read once, line by line. Only a few numbers are stored for each event, since most rows repeat the action of an
earlier row.
"""

import io
import logging
import re
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import numpy as np

from sips_up.errors import InputError, LimitError, build_from_fields
from sips_up.loading import limits
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import DECODE_ERROR_HANDLER, ENCODING, Readable, Source, open_binary_file, stream_lines
from sips_up.loading.tables.log_actions import ActionReader, is_blank, normalise_name
from sips_up.loading.tables.log_columns import Columns, Layout, infer_layout, rejoin_action_cells
from sips_up.loading.tables.log_order import TimeColumn, compute_event_order
from sips_up.loading.tables.reader import Row, split_rows
from sips_up.planning.tasks.task import Task

type LogLike = Readable | IO[str] | Any  # or a data frame

_SAMPLE_LINES = 500  # from which the column layout is inferred
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d{1,5})?E\+[1-9]\d")  # as Excel saves a long number
_NON_CSV_SUFFIXES = (".xlsx", ".xls", ".ods", ".xes", ".gz", ".zip", ".parquet")
_log = logging.getLogger("sips_up")


class LoggedCase(NamedTuple):
    """The events of one case in an event log."""

    name: str
    events: tuple[str, ...]  # in order of time, each as a line of an observations file
    lines: tuple[int, ...]  # the log's line number for each event
    error: InputError | None = None  # why the events cannot be used
    person: str = ""
    goal: str = ""  # the true goal as the log writes it; "" if it is absent or changes


class EventLog:
    """The cases of `log`, in the order of their first rows. `columns` overrides the inferred column layout."""

    def __init__(self, task: Task, log: LogLike, columns: Columns | Mapping[str, Any] | None = None) -> None:
        """Read `log`, a CSV table with a row for each event of `task`, and group its events by case in order of time.

        `log` is a path, a `Source`, an open text file or a data frame. `columns` names the columns' roles, and those
        that it omits (all, if it is None) are inferred.
        """
        column_options = (
            columns if isinstance(columns, Columns) else build_from_fields(Columns, columns or {}, "the columns")
        )
        self._action_reader = ActionReader(task)
        self._case_indices: dict[tuple[str, ...], int] = {}
        self._action_indices: dict[tuple[str, ...], int] = {}  # keyed by the action and argument cells
        self._action_texts: list[str | InputError] = []
        self._errors: dict[int, InputError] = {}
        self._people: dict[int, str] = {}
        self._goals: dict[int, str] = {}
        self._actionless_lines: dict[tuple[str, ...], int] = {}  # by case key, the first row without an action
        self._table = array("i")  # the case, the action and the line of each event
        with _open_log(log) as (lines, self.name):
            sample_lines = list(islice(lines, _SAMPLE_LINES))
            self._layout = layout = infer_layout(sample_lines, self._action_reader, column_options, self.name)
            _log.info("%s: %s", self.name, layout.format_summary())
            self._time_columns = [TimeColumn() for _ in layout.times]
            self._read_rows(split_rows(chain(sample_lines, lines), layout.separator, self.name))
        if not self._table:
            raise InputError("the log has no events", self.name)
        self._sort_events(column_options.day_first)
        self._check_actionless_rows()
        self._check_case_names()
        self._warn_of_missing_arguments()

    @property
    def has_goals(self) -> bool:
        """Whether the log has a column for each case's true goal."""
        return self._layout.goal is not None

    def __len__(self) -> int:
        """Return the number of cases."""
        return len(self._case_indices)

    def __iter__(self) -> Iterator[LoggedCase]:
        """Yield the cases in the order of their first rows. An unusable case is yielded with its `error` set."""
        for (key, case), start, end in zip(
            self._case_indices.items(), self._case_offsets, self._case_offsets[1:], strict=False
        ):
            _, action_indices, lines = self._sorted_table[start:end].T.tolist()
            texts = [self._action_texts[index] for index in action_indices]
            error = self._errors.get(case)
            for text, line in zip(texts, lines, strict=True):
                if isinstance(text, InputError):
                    error = error or InputError(text.cause, self.name, line)
            person, goal = self._people.get(case, ""), self._goals.get(case, "")
            yield LoggedCase("/".join(key), tuple(map(str, texts)), tuple(lines), error, person, goal)

    def _read_rows(self, rows: Iterable[Row]) -> None:
        """Record the event in each of `rows`, skipping headers and lifecycle transitions other than completion."""
        layout = self._layout
        used_columns = [*layout.case, layout.action, *layout.arguments, *layout.empty_columns, *layout.times]
        padding = [""] * max(len(layout.header.cells), 1 + max(used_columns))
        headings = [normalise_name(cell) for cell in layout.header.cells] + padding
        parameter_columns = [
            column for column in layout.case if headings[column] in self._action_reader.parameter_names
        ]
        for line, cells in rows:
            if line <= layout.header.line or cells == layout.header.cells:
                continue
            cells = rejoin_action_cells(cells, layout.action, layout.separator) + padding
            key = tuple([cells[column] for column in layout.case])
            if self._lacks_action(cells):
                self._actionless_lines.setdefault(key, line)
            elif layout.lifecycle is None or cells[layout.lifecycle].lower() in ("", "complete"):
                extra_columns = [
                    column for column in layout.empty_columns if self._action_reader.is_object(cells[column])
                ]
                argument_columns = sorted(layout.arguments + extra_columns) if extra_columns else layout.arguments
                arguments = [(headings[column], cells[column]) for column in parameter_columns + argument_columns]
                self._add_event(
                    key, self._intern_action(cells[layout.action], arguments, len(parameter_columns)), cells, line
                )

    def _lacks_action(self, cells: list[str]) -> bool:
        """Return whether the row `cells` has no action: a comment, a total below the table, or an incomplete event."""
        action = cells[self._layout.action]
        is_comment = not any(cells[1:]) or cells[0].startswith("#")
        return (is_blank(action) or is_comment) and not self._action_reader.starts_with_action(action)

    def _intern_action(self, cell: str, arguments: list[tuple[str, str]], optional_count: int) -> int:
        """Return the index in `_action_texts` of the observation line for `cell` and the (heading, value) `arguments`.

        If they are invalid, that entry is the `InputError`. The first `optional_count` arguments are used only by an
        action that has a parameter named like their heading.
        """
        key = (cell, *chain.from_iterable(arguments))
        if (index := self._action_indices.get(key)) is None:
            index = self._action_indices[key] = len(self._action_texts)
            try:
                self._action_texts.append(self._action_reader.format_action(cell, arguments, optional_count))
            except InputError as error:
                self._action_texts.append(error.with_traceback(None))
        return index

    def _add_event(self, key: tuple[str, ...], action_index: int, cells: list[str], line: int) -> None:
        """Record the row `cells`, at `line`, as an event of the case whose identifying cells are `key`.

        `action_index` is into `_action_texts`. The row's times, and the case's goal and person, are recorded too.
        """
        layout, case = self._layout, self._case_indices.setdefault(key, len(self._case_indices))
        if len(self._table) >= 3 * limits.LOG_EVENTS:
            message = f"more events than the limit of {limits.LOG_EVENTS:,}; split the log by case"
            raise LimitError(message, self.name)
        self._table.extend((case, action_index, line))
        if not any(key):
            self._record_case_error(case, "this event names no case", line)
        for time_column, column in zip(self._time_columns, layout.times, strict=True):
            if not time_column.add_cell(cells[column], line):
                self._record_case_error(case, f"cannot read {quote_text(cells[column])} as a time", line)
        if layout.goal is not None and not is_blank(goal := cells[layout.goal]):
            recorded_value = self._goals.setdefault(case, sys.intern(goal))
            if recorded_value.lower() != goal.lower():
                self._goals[case] = ""  # the goal changed, so the case has no single true goal
        if layout.person is not None and not is_blank(person := cells[layout.person]):
            recorded_value = self._people.setdefault(case, sys.intern(person))
            if recorded_value != person and layout.case_is_guessed:
                raise _create_ambiguous_case_error(layout, key[0], self.name, line)

    def _record_case_error(self, case: int, message: str, line: int) -> None:
        """Record `message` at `line` as the error of the case with index `case`, unless it has one already."""
        if case not in self._errors:
            self._errors[case] = InputError(message, self.name, line)

    def _sort_events(self, day_first: bool | None) -> None:
        """Sort the events by case and time into `_sorted_table`, recording an error for each unsortable case.

        `day_first` says how to read dates such as 01/02/2024, or is None to infer that.
        """
        table = np.frombuffer(self._table, np.int32).reshape(-1, 3)
        order, order_errors = compute_event_order(table[:, 0], self._time_columns, day_first, self.name)
        for case, (event, message) in order_errors.items():
            self._record_case_error(case, message, int(table[event, 2]))
        self._sorted_table = table[order]
        self._case_offsets = np.append(0, np.cumsum(np.bincount(table[:, 0])))
        del self._table, self._time_columns

    def _check_actionless_rows(self) -> None:
        """Record an error for each case that has a row without an action, and warn of such rows outside any case."""
        skipped_lines = []
        for key, line in self._actionless_lines.items():
            if key in self._case_indices:
                self._record_case_error(self._case_indices[key], "this event has no action", line)
            else:
                skipped_lines.append(line)
        if skipped_lines:
            message = f"skipping this row{' and others like it' * (len(skipped_lines) > 1)}"
            _log.warning("%s", InputError(f"{message}: it has no action", self.name, skipped_lines[0]))

    def _check_case_names(self) -> None:
        """Record an error for each case whose name is a number that a spreadsheet has rounded."""
        for key, case in self._case_indices.items():
            if any(map(_ROUNDED_NUMBER.fullmatch, key)):
                message = "a spreadsheet has rounded this case's name, so several cases may share it"
                line = int(self._sorted_table[self._case_offsets[case], 2])
                self._record_case_error(case, f"{message}; format that column as text", line)

    def _warn_of_missing_arguments(self) -> None:
        """Log a warning if an action has parameters but no column holds its arguments."""
        if action_names := [
            cell
            for cell, *arguments in self._action_indices
            if not arguments and self._action_reader.lacks_arguments(cell)
        ]:
            message = f"no column holds the arguments of {quote_text(action_names[0])}, so they count as unseen"
            _log.warning("%s", InputError(message, self.name))


def _create_ambiguous_case_error(layout: Layout, name: str, source: str, line: int) -> InputError:
    """Return the error that the log's case `name` has several people, so the guessed case column may be wrong."""
    assert layout.person is not None
    case, person = (layout.header.cells[column] for column in (layout.case[0], layout.person))
    message = f"{case} {quote_text(name)} has more than one {person}; if that is one case, give"
    person_option = f"--case-column {quote_text(person)} too"
    return InputError(f"{message} --case-column {quote_text(case)}, and otherwise {person_option}", source, line)


@contextmanager
def _open_log(log: Any) -> Iterator[tuple[Iterator[str], str]]:
    """Yield the lines and the name of `log`: a data frame, a `Source`, an open text file or a path."""
    if hasattr(log, "to_csv"):
        log = Source(log.to_csv(index=any(log.index.names)), "the data frame")
    if isinstance(log, Source):
        yield log.iterate_lines(), log.name
    elif hasattr(log, "readline"):
        name = str(getattr(log, "name", "<log>"))
        yield stream_lines(log, name), name
    elif (suffix := PurePath(str(log)).suffix.lower()) in _NON_CSV_SUFFIXES:
        raise InputError(f"a log is a CSV file, not {suffix}; save or export it as CSV", str(log))
    else:
        with open_binary_file(log) as file, io.TextIOWrapper(file, ENCODING, DECODE_ERROR_HANDLER) as text:
            yield stream_lines(text, str(log)), str(log)
