"""Splitting delimited text into rows, and parsing the numbers in their cells.

Priors, judgements and demonstrations all use `read_table` and `parse_cell_number`. An event log has few numbers, so it
chooses its own separator for `split_rows`.
"""

import csv
import math
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import Source

SEPARATORS = "\t;|, "  # among equally good ones, the first is taken
_SAMPLE_LINES = 200  # on which the separator is chosen
_END_SENTINEL = "\0"  # appended to the input to detect an unclosed quote, which `csv` would accept
_NUMBER = re.compile(r"[+-]?(?:\d++(?:[.,]\d*+)?|[.,]\d++)(?:[eE][+-]?\d++)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SPACED_CELL = re.compile(r'"([^"]*+)"|(\([^()]*+\)|[^\s%]++\s*+%|\S++)')


class Row(NamedTuple):
    """A non-empty row of a table, with the number of the line on which it ends."""

    line: int
    cells: list[str]  # stripped, and without empty ones at the end


class Table(NamedTuple):
    """The rows of a delimited text, and the separator that was detected in it."""

    separator: str
    rows: Iterator[Row]  # titles and headers too, but no empty rows


def read_table(source: Source) -> Table:
    """Return the table in `source`, split at the separator under which its numbers parse best."""
    sample_lines = list(islice(filter(str.strip, source.iterate_lines()), _SAMPLE_LINES))
    separator = max(SEPARATORS, key=lambda candidate: _score_separator(sample_lines, candidate))
    return Table(separator, split_rows(source.iterate_lines(), separator, source.name))


def parse_cell_number(cell: str, allow_ratios: bool = True) -> float:
    """Return the value of `cell`: 0.25 or 0,25, and with `allow_ratios` 25% or 1/4. NaN for anything else."""
    cell = cell.replace("−", "-")
    if _NUMBER.fullmatch(cell):
        value = float(cell.replace(",", "."))
    elif allow_ratios and cell.endswith("%"):
        value = parse_cell_number(cell[:-1].rstrip(), False) / 100
    elif allow_ratios and "/" in cell:
        numerator, _, denominator = cell.partition("/")
        value = parse_cell_number(numerator, False) / (parse_cell_number(denominator, False) or math.nan)
    else:
        return math.nan
    return math.nan if math.isinf(value) else value


def is_number(cell: str) -> bool:
    """Return whether `cell` is a finite decimal number, a percentage or a ratio."""
    return not math.isnan(parse_cell_number(cell))


class DecimalMarkChecker:
    """Checks that the numbers in one file use one decimal mark, and that it is not a thousands separator."""

    def __init__(self, source: str) -> None:
        """Prepare to check one file. `source` is the file's name, for error messages."""
        self._source = source
        self._first_cell_by_mark: dict[str, tuple[str, int, str]] = {}
        self._is_unambiguous = False  # whether some cell, such as 0,25, rules out a thousands separator

    def add_cell(self, cell: str, line: int, message_prefix: str = "") -> None:
        """Record the decimal mark of `cell`, from `line`. Raise `InputError` if an earlier cell used the other mark.

        `message_prefix` is put before any error message about this cell.
        """
        if mark := "." if "." in cell else "," if "," in cell else "":
            self._first_cell_by_mark.setdefault(mark, (cell, line, message_prefix))
            if len(self._first_cell_by_mark) > 1:
                other_cell, other_line, _ = self._first_cell_by_mark["." if mark == "," else ","]
                message = f"{quote_text(cell)} and {quote_text(other_cell)} in row {other_line}"
                raise InputError(f"{message_prefix}{message} use different decimal marks", self._source, line)
            self._is_unambiguous = self._is_unambiguous or not _THOUSANDS.fullmatch(cell)

    def reject_thousands_separator(self, mark: str) -> None:
        """Raise `InputError` if `mark`, "." or ",", could separate thousands in every added cell that has it.

        Nothing is raised if no cell has it.
        """
        if mark in self._first_cell_by_mark and not self._is_unambiguous:
            cell, line, message_prefix = self._first_cell_by_mark[mark]
            message = (
                f"{message_prefix}the '{mark}' in {quote_text(cell)} may mark decimals or thousands; "
                f"write {cell.replace(mark, '')} or {cell.replace(mark, '.')}0"
            )
            raise InputError(message, self._source, line)


def _score_separator(lines: list[str], separator: str) -> tuple[bool, int, bool]:
    """Return a sort key for how well `separator` splits `lines`, with three elements in order of priority.

    The first is whether `separator` is a tab, semicolon or bar that splits every row. The second is a weighted count of
    the digits in numeric cells. The third is whether `separator` splits the header too, which distinguishes `x,y` over
    `1,5` from decimal commas.
    """
    digit_score, header_width, width = 0, 0, 0
    splits_all_rows = separator in "\t;|"
    try:
        for _, cells in split_rows(lines, separator, ""):
            splits_all_rows = splits_all_rows and len(cells) > 1
            numbers = list(filter(is_number, cells))
            has_no_words = not re.search(r"[^\W\deE]", "".join(cells))
            # A title such as "Survey of 2020" holds a number too, so rows with words count little.
            if numbers and (has_no_words or separator != " "):
                digit_score += sum(map(str.isdigit, "".join(numbers))) * (100 if has_no_words else 1)
                width = width or len(cells)
            elif not width:
                header_width = len(cells)
    except InputError:
        return False, -1, False
    return splits_all_rows, digit_score, separator != " " and header_width >= max(width, 2)


def split_rows(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    """Lazily yield the non-empty rows of `lines`, split at `separator`. `source` is named in errors."""
    if separator == " ":
        for line, text in enumerate(lines, 1):
            cells = [
                quoted_cell or unquoted_cell.strip(",") for quoted_cell, unquoted_cell in _SPACED_CELL.findall(text)
            ]
            if any(cells):
                yield Row(line, list(filter(None, cells)))
        return
    reader = csv.reader(chain(lines, [_END_SENTINEL]), delimiter=separator, skipinitialspace=True)
    line = 0  # on which the row before ended
    try:
        for row in reader:
            if row == [_END_SENTINEL]:
                return
            if row and row[-1].endswith(_END_SENTINEL):
                raise InputError("a quotation mark here is never closed", source, line + 1)
            line, cells = reader.line_num, [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
    except csv.Error as error:
        raise InputError(f"cannot read the table: {error}", source, line + 1) from None
