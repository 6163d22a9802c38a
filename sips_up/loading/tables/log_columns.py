"""Inferring the role of each column of an event log from its headings and its first rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from sips_up.errors import InputError, format_suggestion
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.tables.log_actions import ActionReader, is_blank, normalise_name
from sips_up.loading.tables.reader import SEPARATORS, Row, is_number, parse_cell_number, split_rows
from sips_up.loading.tables.timestamps import CLOCK, MINUTES, NUMBER, read_time

# Patterns for normalised headings. Within a tuple, the first pattern that matches any column is used.
_PERSON = r"(user|person|participant|subject|agent|actor|player|robot|worker)(id|name)?|pid"
_RESOURCE = r"(org)?resource(id|name)?|employee(id|name)?"  # several may work on one case
_CASE = (
    r"caseconceptname",
    r"(case|trace)(id|identifier|name|key|no|nr|number)?",
    r"(session|episode|run|trial|trajectory|incident|(process)?instance)(id|name|no|nr|number)?",
    _PERSON,
)
_ACTION = (r"(action|activity|observation)(name)?|conceptname", r"event(name|type)?|op(erat(or|ion))?")
_UNIT = r"(utc|gmt|local|iso|unix|epoch|[mun]?s|secs?|(milli)?seconds|min|minutes)?"
_TIME = (
    rf"(timetimestamp|(event)?(timestamp|datetime)|ts){_UNIT}",
    rf"((event)?time|t|when){_UNIT}",
    rf"(start(ed)?|begin)(time|timestamp|at)?{_UNIT}",
    rf"((end|complete|completion)(time|timestamp)|(created|logged|occurred|completed)at){_UNIT}",
)
_EPOCH = re.compile(r"time|stamp|epoch|unix|(?<![a-z])(ts|at|date)(?![a-z])")
_DATE = (r"(event|start)?(date|day)",)
_CLOCK_KINDS = (CLOCK, MINUTES)
_STEP = (r"(step|timestep|seq|sequence|eventindex)(no|nr|number)?",)
_ARGUMENT = re.compile(r"(?:arg|argument|param|parameter|obj|object)s?(\d{0,3})")
_GOAL = (r"(case)?(true|real|known)goal|casegoal", "goal")
_LIFECYCLE = (r"lifecycle(transition)?",)
_KNOWN_HEADING = re.compile("|".join((*_CASE, *_ACTION, *_TIME, *_DATE, *_STEP, _ARGUMENT.pattern)))


class Columns(NamedTuple):
    """Headings, or column numbers from 1, that override the columns inferred from an event log."""

    case: Sequence[str] | str = ()  # several, if only together they name a case
    action: str | None = None
    arguments: Sequence[str] | str = ()
    time: Sequence[str] | str = ()  # the keys to sort by; "none" keeps the order of the rows
    day_first: bool | None = None  # in dates such as 01/02/2024


class Layout(NamedTuple):
    """The role of each column of an event log, by 0-based column index."""

    separator: str
    header: Row  # its line is 0 if there is none
    case: list[int]
    action: int
    arguments: list[int]
    empty_columns: list[int]  # empty in the first rows, so an object in one is an argument too
    times: list[int]
    person: int | None
    goal: int | None  # the case's true goal
    lifecycle: int | None  # if an activity has rows for its start and its completion
    # whether it was inferred from a heading such as "trial", whose values may repeat for each person
    case_is_guessed: bool

    def format_summary(self) -> str:
        """Return a sentence that names the case, action, argument and time columns."""

        def format_columns(columns: list[int]) -> str:
            return " and ".join(_format_column_name(self.header, column) for column in columns)

        arguments = f", its arguments in {format_columns(self.arguments)}" * bool(self.arguments)
        order = f"by {format_columns(self.times)}" if self.times else "as the rows are"
        action = f"the action in {format_columns([self.action])}{arguments}"
        return f"the case is in {format_columns(self.case)}, {action}; events are ordered {order}"


def infer_layout(sample_lines: list[str], action_reader: ActionReader, options: Columns, source: str) -> Layout:
    """Return the separator, header and column roles of an event log, from its first lines `sample_lines`.

    Columns named in `options` override the inferred ones. `source` is the log's name in errors.
    """
    rows_by_separator = {candidate: _split_sample_rows(sample_lines, candidate) for candidate in SEPARATORS}
    separator = max(SEPARATORS, key=lambda candidate: _score_separator(rows_by_separator[candidate], action_reader))
    rows = rows_by_separator[separator]
    header = _find_header(rows, action_reader, options)
    rows = [row for row in rows if row.line > header.line and len(row.cells) > 1]
    if not (rows or header.line):
        raise InputError("no row holds a case and an action", source)
    table = _SampleTable(header, rows, source)
    action = table.assign_columns(_find_action_column(table, action_reader, options))[0]
    table.rejoin_actions(action, separator)
    arguments = table.assign_columns(table.resolve_columns(options.arguments))
    times = [] if _to_name_list(options.time) == ["none"] else table.assign_columns(table.resolve_columns(options.time))
    case = table.assign_columns(table.resolve_columns(options.case) or table.find_by_heading(_CASE[:2], "case"))
    lacks_case_heading = not case
    case = case or table.assign_columns(table.find_by_heading(_CASE[2:], "case"))
    if not options.time:  # a column such as "start" may hold locations instead of times
        object_columns = table.find_by_values(lambda cell: action_reader.is_object(cell) and not is_number(cell))
        times = table.assign_columns([column for column in _find_time_columns(table) if column not in object_columns])
    goal = table.assign_columns(
        table.find_by_heading(_GOAL[:1] if "goal" in action_reader.parameter_names else _GOAL, None)
    )
    lifecycle = table.assign_columns(table.find_by_heading(_LIFECYCLE, None))
    if not arguments:
        arguments = table.assign_columns(_find_argument_columns(table, action_reader))
    person = table.find_by_heading((_PERSON,), None)
    case_is_guessed = lacks_case_heading and bool(person)
    case = case or table.assign_columns(_find_remaining_column(table))
    person = person or table.find_by_heading((_RESOURCE,), None)
    empty_columns = (
        [] if options.arguments else [column for column in table.unassigned_columns if not table.get_values(column)]
    )
    if lifecycle and "complete" not in map(str.lower, table.get_values(lifecycle[0])):
        lifecycle = []
    return Layout(
        separator, header, case, action, arguments, empty_columns, times,
        _get_first_column(person), _get_first_column(goal), _get_first_column(lifecycle), case_is_guessed,
    )  # fmt: skip


def rejoin_action_cells(cells: list[str], action_column: int, separator: str) -> list[str]:
    """Return `cells` with an unquoted `move(a, b)` at `action_column`, split at `separator`, joined again."""
    if action_column < len(cells) and cells[action_column].count("(") > cells[action_column].count(")"):
        for end in range(action_column + 2, min(len(cells), action_column + 50) + 1):
            joined_cell = separator.join(cells[action_column:end])
            if joined_cell.count("(") == joined_cell.count(")"):
                return [*cells[:action_column], joined_cell, *cells[end:]]
    return cells


class _SampleTable:
    """The first rows of a log, and a record of which columns have been assigned a role."""

    def __init__(self, header: Row, rows: list[Row], source: str) -> None:
        """Hold the `header` and first data `rows` of an event log, whose name in errors is `source`."""
        self.header, self._source = header, source
        self._rows = [row.cells for row in rows if row.cells != header.cells]
        self._assigned_columns: set[int] = set()

    @property
    def unassigned_columns(self) -> list[int]:
        """The indices of the columns that have no role, such as case or action, yet."""
        width = max(map(len, [self.header.cells, *self._rows]))
        return [column for column in range(width) if column not in self._assigned_columns]

    def assign_columns(self, columns: list[int]) -> list[int]:
        """Mark the indices `columns` as having a role, such as case or action, and return them."""
        self._assigned_columns.update(columns)
        return columns

    def rejoin_actions(self, action_column: int, separator: str) -> None:
        """Rejoin in each row an unquoted action at `action_column` that was split at `separator`."""
        self._rows = [rejoin_action_cells(cells, action_column, separator) for cells in self._rows]

    def get_heading(self, column: int) -> str:
        """Return the heading of `column`, or "" if it has none."""
        return self.header.cells[column] if column < len(self.header.cells) else ""

    def get_values(self, column: int) -> list[str]:
        """Return the non-blank cells of `column`."""
        return [cells[column] for cells in self._rows if column < len(cells) and not is_blank(cells[column])]

    def find_by_values(self, predicate: Callable[[str], bool]) -> list[int]:
        """Return the unassigned columns in which more than half of the non-blank cells satisfy `predicate`."""
        return [
            column
            for column in self.unassigned_columns
            if 2 * sum(map(predicate, values := self.get_values(column))) > len(values)
        ]

    def find_by_heading(self, patterns: Iterable[str], role: str | None) -> list[int]:
        """Return a list of the unassigned column whose heading matches one of the regular expressions `patterns`.

        The first pattern that matches is used, and the list is empty if none does. If it matches several columns, raise
        an error that names `role`, such as "case", or take the first if `role` is None.
        """
        for pattern in patterns:
            if columns := [
                column
                for column in self.unassigned_columns
                if re.fullmatch(pattern, normalise_name(self.get_heading(column)))
            ]:
                return self.require_unambiguous(columns, role) if role else columns[:1]
        return []

    def require_unambiguous(self, columns: list[int], role: str) -> list[int]:
        """Return `columns`, the candidates for a `role` such as "time", or raise `InputError` if there are several."""
        if len(columns) > 1:
            raise self.create_ambiguity_error(role, columns)
        return columns

    def resolve_columns(self, names: Sequence[str] | str | None) -> list[int]:
        """Return the column index for each of `names`, which are headings or numbers from 1."""
        return list(map(self._resolve_column, _to_name_list(names)))

    def create_ambiguity_error(self, role: str, columns: list[int]) -> InputError:
        """Return the error that a `role` such as "case" has several candidate `columns`, or none."""
        names = [_format_column_name(self.header, column) for column in columns]
        candidates_text = f" of {', '.join(names[:12])}" if names else ""
        message = f"cannot tell which column{candidates_text} holds the {role}; name it with --{role}-column"
        return self.create_error(message if names else f"no column holds the {role}")

    def create_error(self, message: str) -> InputError:
        """Return an `InputError` with `message`, located at the header line."""
        return InputError(message, self._source, self.header.line)

    def _resolve_column(self, name: str) -> int:
        """Return the index of the column with the heading `name`, or else with that number from 1."""
        cells = self.header.cells
        columns = [column for column, cell in enumerate(cells) if cell == name]
        columns = columns or [
            column for column, cell in enumerate(cells) if normalise_name(cell) == normalise_name(name)
        ]
        if len(columns) > 1:
            raise self.create_error(f"two columns are headed {quote_text(name)}; give its number instead")
        if (
            not columns
            and name.isdecimal()
            and 0 < int(name) <= len(self.unassigned_columns) + len(self._assigned_columns)
        ):
            return int(name) - 1
        if not columns:
            raise self.create_error(f"no column is headed {quote_text(name)}{format_suggestion(name, cells)}")
        return columns[0]


def _format_column_name(header: Row, column: int) -> str:
    """Return the quoted heading of `column` in `header`, or "column N" if it has none."""
    return quote_text(header.cells[column]) if any(header.cells[column : column + 1]) else f"column {column + 1}"


def _to_name_list(names: Sequence[str] | str | None) -> list[str]:
    """Return `names` as a list of strings: one for a string, and none for None."""
    return [names] if isinstance(names, str) else [str(name) for name in names or ()]


def _get_first_column(columns: list[int]) -> int | None:
    """Return the first of `columns`, or None if there is none."""
    return columns[0] if columns else None


def _split_sample_rows(sample_lines: list[str], separator: str) -> list[Row]:
    """Return the rows of `sample_lines` split at `separator`, up to the first that cannot be parsed."""
    rows: list[Row] = []
    with suppress(InputError):  # the sample may end inside a quoted cell
        rows.extend(split_rows(sample_lines, separator, ""))
    return rows


def _count_known_headings(row: Row) -> int:
    """Return how many cells of `row` are standard headings for a case, action, time, step or argument."""
    return sum(bool(_KNOWN_HEADING.fullmatch(normalise_name(cell))) for cell in row.cells)


def _score_separator(rows: list[Row], action_reader: ActionReader) -> tuple[int, int, int]:
    """Return a sort key, larger if better, for the separator that split a log's first lines into `rows`.

    It counts the rows with an action, the most standard headings in any row, and the rows with several cells.
    """
    rows = [row for row in rows if len(row.cells) > 1]
    event_count = sum(any(map(action_reader.starts_with_action, row.cells)) for row in rows)
    return event_count, max(map(_count_known_headings, rows), default=0), len(rows)


def _find_header(rows: list[Row], action_reader: ActionReader, options: Columns) -> Row:
    """Return the most header-like of `rows` up to the first event, or an empty row at line 0 if there is none."""
    requested_headings = {
        normalise_name(name) for names in options[:4] for name in _to_name_list(names) if not name.isdecimal()
    }
    rows = [row for row in rows if len(row.cells) > 1]
    first_event = next((i for i, row in enumerate(rows) if any(map(action_reader.starts_with_action, row.cells))), None)

    def score_header(row: Row) -> int:
        """Return the number of standard headings in `row`, plus 2 for each that `options` names."""
        return _count_known_headings(row) + 2 * len(requested_headings.intersection(map(normalise_name, row.cells)))

    candidates = rows[:first_event]
    if first_event is not None and score_header(rows[first_event]) > 1:  # a heading may be an action's name too
        candidates.append(rows[first_event])
    header = max(reversed(candidates), key=score_header, default=None)
    if header and not score_header(header):  # it may be an event whose action is misspelt
        later_cells = {cell for row in rows if row.line > header.line for cell in row.cells}
        if any(cell and (cell in later_cells or read_time(cell).kind) for cell in header.cells):
            header = None
    return header or Row(0, [])


def _find_action_column(table: _SampleTable, action_reader: ActionReader, options: Columns) -> list[int]:
    """Return a list of the one action column: `options.action`, or else inferred from values and headings.

    Raise `InputError` if no column qualifies, or if the choice is ambiguous.
    """
    if options.action:
        return table.resolve_columns(options.action)
    candidates = table.find_by_values(action_reader.starts_with_action)
    for pattern in _ACTION:
        if columns := [
            column for column in candidates if re.fullmatch(pattern, normalise_name(table.get_heading(column)))
        ]:
            return columns[:1]
    candidates = [column for column in candidates if column not in table.find_by_heading(_GOAL, None)]
    if columns := table.require_unambiguous(candidates, "action") or table.find_by_heading(_ACTION, "action"):
        return columns
    examples = ", ".join(sorted(action_reader.action_names)[:3])
    message = f"no column holds actions of this domain, such as {examples}"
    raise table.create_error(f"{message}; name one with --action-column")


def _find_time_columns(table: _SampleTable) -> list[int]:
    """Return the date, time and step-number columns of `table` that exist, in that order, as sort keys.

    Raise `InputError` if several columns qualify for one of these roles.
    """
    date, time, step = (table.find_by_heading(patterns, "time") for patterns in (_DATE, _TIME, _STEP))
    step = [column for column in step if column in table.find_by_values(is_number)]  # "step" may hold names
    if not time:
        time_like_columns = table.find_by_values(lambda cell: read_time(cell).kind not in ("", NUMBER))
        time_like_columns = [
            column
            for column in time_like_columns
            if column not in date and not _is_duration_or_case_attribute(table.get_heading(column))
        ]
        clock_columns = [
            column for column in time_like_columns if read_time(table.get_values(column)[0]).kind in _CLOCK_KINDS
        ]
        date = date or table.require_unambiguous(
            [column for column in time_like_columns if column not in clock_columns], "time"
        )
        time = table.require_unambiguous(clock_columns or _find_epoch_columns(table, date), "time")
    elif any(read_time(cell).kind not in ("", NUMBER, *_CLOCK_KINDS) for cell in table.get_values(time[0])):
        date = []  # the time column includes the date
    return [*date, *time, *step]


def _find_epoch_columns(table: _SampleTable, date: list[int]) -> list[int]:
    """Return the columns of Unix times under a heading such as `event_ts`; none if `date` lists a date column."""
    large_number_columns = (
        [] if date else table.find_by_values(lambda cell: is_number(cell) and parse_cell_number(cell) >= 1e9)
    )
    headings = {column: table.get_heading(column) for column in large_number_columns}
    return [
        column
        for column, heading in headings.items()
        if _EPOCH.search(heading.lower()) and not _is_duration_or_case_attribute(heading)
    ]


def _is_duration_or_case_attribute(heading: str) -> bool:
    """Return whether `heading` names a duration or an attribute of a whole case, and so no event time."""
    return bool(re.search(r"duration|response|reaction|wait|^case", normalise_name(heading)))


def _find_argument_columns(table: _SampleTable, action_reader: ActionReader) -> list[int]:
    """Return the columns of `table` that hold action arguments.

    They are those headed `arg1`, `arg2` and so on, or else those that hold objects or are headed like a parameter.
    """
    matches = {
        column: _ARGUMENT.fullmatch(normalise_name(table.get_heading(column))) for column in table.unassigned_columns
    }
    argument_numbers = {column: int(match[1] or 0) for column, match in matches.items() if match}
    if any(argument_numbers.values()):
        return sorted(argument_numbers, key=argument_numbers.__getitem__)
    object_columns = [
        column
        for column in table.find_by_values(action_reader.is_object_list)
        if not _is_row_number_column(table, column)
    ]
    parameter_columns = [
        column
        for column in table.unassigned_columns
        if normalise_name(table.get_heading(column)) in action_reader.parameter_names
    ]
    return sorted({*argument_numbers, *object_columns, *parameter_columns})


def _is_row_number_column(table: _SampleTable, column: int) -> bool:
    """Return whether `column` is the first and has an empty heading, as pandas' and R's row numbers do."""
    return bool(table.header.line) and not (column or table.get_heading(column))


def _find_remaining_column(table: _SampleTable) -> list[int]:
    """Return a list of the one unassigned data column of `table`, as the case column, or raise `InputError`."""
    columns = [
        column
        for column in table.unassigned_columns
        if table.get_values(column) and not _is_row_number_column(table, column)
    ]
    if len(columns) != 1:
        raise table.create_ambiguity_error("case", columns)
    return columns
