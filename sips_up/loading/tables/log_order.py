"""Sorting the events of a log by case, and within a case by time."""

from array import array
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.tables.log_actions import is_blank
from sips_up.loading.tables.timestamps import CLOCK, MINUTES, NUMBER, UNREADABLE, read_time
from sips_up.probability.weights import Floats, Indices

_HALF_DAY = 43_200  # seconds
_HOUR = 3_600
_MISSING = "no time"
_NO_HOURS_MESSAGE = (
    "this case's rows are not in the order of their times, which have no hours; in Excel, format "
    "them in full before saving, or give --time-column none"
)


class TimeColumn:
    """One time column of a log, with both interpretations of each cell: 0 is day first, 1 is month first."""

    def __init__(self) -> None:
        self._values, self._kinds = array("d"), array("H")
        self.kind_ids: dict[str, int] = {_MISSING: 0}
        self._unambiguous_cells: dict[int, tuple[str, int]] = {}  # by interpretation, a cell that allows only that one
        self._ambiguous_cell: tuple[str, int, str] | None = None  # the first cell whose two interpretations differ

    def add_cell(self, cell: str, line: int) -> bool:
        """Append the time in `cell`, from `line`, and return False if it is neither blank nor a valid time."""
        is_missing = is_blank(cell)
        day_first, month_first, kind = UNREADABLE if is_missing else read_time(cell)
        self._values.extend((day_first, month_first))
        self._kinds.append(self.kind_ids.setdefault(kind or _MISSING, len(self.kind_ids)))
        if kind and day_first != month_first:
            if np.isnan(day_first) or np.isnan(month_first):
                self._unambiguous_cells.setdefault(int(np.isnan(day_first)), (cell, line))
            else:
                self._ambiguous_cell = self._ambiguous_cell or (cell, line, kind)
        return is_missing or bool(kind)

    @property
    def kinds(self) -> NDArray[np.uint16]:
        """For each event, the id in `kind_ids` of its time's format; 0 if it has no time."""
        return np.frombuffer(self._kinds, np.uint16)

    def select_interpretations(self, day_first: bool | None, source: str) -> list[Floats]:
        """Return one array of the events' times for each reading of the column that all its cells allow.

        The two readings are day first (or decimal comma) and month first (or decimal point). `day_first` selects one
        for dates, or is None to allow both. A contradiction raises `InputError` for the log `source`.
        """
        interpretations = np.frombuffer(self._values).reshape(-1, 2).T
        if not self._ambiguous_cell:  # no cell has two different valid interpretations
            return [np.fmax(*interpretations)]
        selected_index = None if day_first is None or self._ambiguous_cell[2] == NUMBER else int(not day_first)
        for index, (cell, line) in self._unambiguous_cells.items():
            if selected_index not in (None, index):
                conflicting_cell = self._unambiguous_cells.get(selected_index or 0)
                conflict_text = (
                    f"{quote_text(conflicting_cell[0])} in line {conflicting_cell[1]}"
                    if conflicting_cell
                    else "the option given"
                )
                raise InputError(f"the form of {quote_text(cell)} contradicts {conflict_text}", source, line)
            selected_index = index
        return list(interpretations) if selected_index is None else [interpretations[selected_index]]

    def create_ambiguity_error(self, source: str) -> InputError:
        """Return the error for the log `source` that the event order depends on how an ambiguous cell is read."""
        assert self._ambiguous_cell
        cell, line, kind = self._ambiguous_cell
        if kind == NUMBER:
            message = f"the mark in {quote_text(cell)} may be for decimals or thousands"
            return InputError(f"{message}; write the times without thousands marks", source, line)
        message = f"{quote_text(cell)} may have the day or the month first, and the order depends on it"
        return InputError(f"{message}; give --day-first or --month-first", source, line)


def compute_event_order(
    cases: NDArray[np.int32], columns: list[TimeColumn], day_first: bool | None, source: str
) -> tuple[Indices, dict[int, tuple[int, str]]]:
    """Return the event indices sorted by case and time, and a map from unsortable case to (event index, message).

    `cases` has each event's case index, and `columns` the times, most significant first. `day_first` says how to read
    dates such as 01/02/2024, or is None to infer that. Ties keep the order of the rows, or its reverse in a log that
    has the newest event first.
    """
    file_order = np.argsort(cases, kind="stable")
    columns = [column for column in columns if column.kinds.any()]
    if not columns:
        return file_order, {}
    interpretations = [column.select_interpretations(day_first, source) for column in columns]
    keys = [column_keys[0] for column_keys in interpretations]
    order, row_order = _sort_events(cases, keys, file_order)
    for index, column_keys in enumerate(interpretations):
        for alternative_key in column_keys[1:]:
            alternative_order, _ = _sort_events(cases, [*keys[:index], alternative_key, *keys[index + 1 :]], file_order)
            if not np.array_equal(order, alternative_order):
                raise columns[index].create_ambiguity_error(source)
    is_reordered = np.isin(cases, cases[order[order != row_order]])  # events of cases whose rows are out of order
    order_errors = {}
    for event, message in _find_incomparable_events(cases, columns, keys, order):
        if is_reordered[event]:
            order_errors[int(cases[event])] = event, message
    return order, order_errors


def _sort_events(cases: NDArray[np.int32], keys: list[Floats], file_order: Indices) -> tuple[Indices, Indices]:
    """Return two orders of the event indices: by case and time, and by case and row.

    `cases` has each event's case index, and `keys` its times, most significant first. `file_order` is the order by case
    and row. The second result is that too, but reversed within each case if the log has the newest event first.
    """
    row_order = file_order
    if _is_newest_first(cases, keys, file_order):
        row_order = file_order[np.lexsort((-file_order, cases[file_order]))]
    filled_keys = [_forward_fill_times(key[row_order], cases[row_order]) for key in reversed(keys)]
    return row_order[np.lexsort(np.vstack([*filled_keys, cases[row_order]]))], row_order


def _forward_fill_times(times: Floats, cases: NDArray[np.int32]) -> Floats:
    """Return `times` with each NaN replaced by the previous time of the same case, or by -inf if there is none.

    `cases` has each event's case index, and must be sorted.
    """
    last_valid = np.maximum.accumulate(np.where(np.isnan(times), 0, np.arange(len(times))))
    return np.where((cases[last_valid] == cases) & ~np.isnan(times[last_valid]), times[last_valid], -np.inf)


def _is_newest_first(cases: NDArray[np.int32], keys: list[Floats], file_order: Indices) -> bool:
    """Return whether times sometimes decrease, and never increase, between consecutive rows of a case.

    `cases` has each event's case index, `keys` its times, and `file_order` the event indices sorted by case and row.
    """
    trend = np.zeros(len(cases) - 1)
    for key in keys:
        trend = np.where(trend == 0, np.nan_to_num(np.sign(np.diff(key[file_order]))), trend)
    trend = trend[np.diff(cases[file_order]) == 0]
    return bool((trend < 0).any() and not (trend > 0).any())


def _find_incomparable_events(
    cases: NDArray[np.int32], columns: list[TimeColumn], keys: list[Floats], order: Indices
) -> Iterator[tuple[int, str]]:
    """Yield (event index, message) for each event that cannot be reliably ordered by time within its case.

    `cases` has each event's case index, `keys` its time in each of `columns`, and `order` the event indices sorted by
    those. The causes are mixed formats, times of day that may cross midnight, and times without hours.
    """
    is_same_case = np.diff(cases[order]) == 0
    for column in columns:
        kinds, names = column.kinds[order], list(column.kind_ids)
        for index in np.flatnonzero(is_same_case & (np.diff(kinds) != 0)).tolist():
            (kind, event), (other_kind, _) = sorted(
                (kinds[neighbour], order[neighbour]) for neighbour in (index, index + 1)
            )
            message = f"this event has {names[kind]} and another of its case {names[other_kind]}"
            yield int(event), f"{message}, and their rows are out of order"
    is_clock = columns[0].kinds[order] == columns[0].kind_ids.get(CLOCK, -1)
    for index in np.flatnonzero(is_same_case & is_clock[1:] & (np.diff(keys[0][order]) > _HALF_DAY)).tolist():
        yield int(order[index]), "this case may run past midnight; give its times a date"
    for column, key in zip(columns, keys, strict=True):
        is_minutes = column.kinds == column.kind_ids.get(MINUTES, -1)
        if not (key[is_minutes] >= _HOUR).any():  # only a stopwatch counts past 60 minutes
            yield from ((event, _NO_HOURS_MESSAGE) for event in np.flatnonzero(is_minutes).tolist())
