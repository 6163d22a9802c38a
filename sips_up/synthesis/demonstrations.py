"""Reading demonstrations from CSV files, in any of the dialects that spreadsheets export."""

import math
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np

from sips_up.errors import InputError, format_suggestion
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import read_source
from sips_up.loading.tables.reader import DecimalMarkChecker, parse_cell_number, read_table
from sips_up.probability.weights import Floats

MAX_BYTES = 200_000_000
_MAX_HEADER_SEARCH_ROWS = 100  # non-empty rows in which to look for the header


def read_columns(path: str | Path, names: Sequence[str]) -> dict[str, Floats]:
    """Return the numeric columns `names` of the table at `path`, ignoring other columns and rows above the header."""
    source = str(path)
    separator, rows = read_table(read_source(path, MAX_BYTES))
    first_rows = list(islice(rows, _MAX_HEADER_SEARCH_ROWS))
    if not first_rows:
        raise InputError("the file is empty", source)
    requested_names = set(map(_normalise_heading, names))
    header_row, header = max(
        first_rows, key=lambda row: len(requested_names.intersection(map(_normalise_heading, row.cells)))
    )
    indices = [_find_column_index(name, header, source, header_row) for name in names]
    decimal_marks, values = DecimalMarkChecker(source), []
    for row, cells in chain(first_rows, rows):
        if row <= header_row:
            continue
        if len(cells) > len(header):
            message = f"row {row} has {len(cells)} cells, but the header has {len(header)}"
            raise InputError(message, source, row)
        cells += [""] * (len(header) - len(cells))
        for index in indices:
            cell, location = cells[index], f"row {row}, column '{header[index]}': "
            values.append(parse_cell_number(cell, allow_ratios=False))
            if math.isnan(values[-1]):
                message = f"{quote_text(cell)} is not a plain number" if cell else "the cell is empty"
                raise InputError(location + message, source, row)
            decimal_marks.add_cell(cell, row, location)
    if not values:
        raise InputError("there are no rows below the header", source, header_row)
    if separator != ";":  # with semicolon separators, a comma is a decimal mark
        decimal_marks.reject_thousands_separator(",")
    return dict(zip(names, np.reshape(values, (-1, len(names))).T.copy(), strict=True))


def _normalise_heading(name: str) -> str:
    """Return `name` case-folded, with its whitespace collapsed."""
    return " ".join(name.casefold().split())


def _find_column_index(name: str, header: list[str], source: str, row: int) -> int:
    """Return the index of `name` in `header`: an exact match, or else one that ignores case and spacing.

    Raise an `InputError` that cites the file `source` and the header's `row` number unless there is exactly one.
    """
    exact_indices = [index for index, cell in enumerate(header) if cell == name]
    indices = exact_indices or [
        index for index, cell in enumerate(header) if _normalise_heading(cell) == _normalise_heading(name)
    ]
    if not indices:
        message = f"the header in row {row} has no column '{name}'{format_suggestion(name, header)}"
        raise InputError(message, source, row)
    if len(indices) > 1:
        raise InputError(f"the header in row {row} has two columns named '{name}'", source, row)
    return indices[0]
