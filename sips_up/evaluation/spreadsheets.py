"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


def write_csv_rows(rows: Sequence[Mapping[str, Any]], path: Path | str) -> None:
    """Write `rows` to the CSV file `path`, with sanitised cells and a column for each key that any row has."""
    columns = list({column: None for row in rows for column in row})
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(map(sanitize_csv_cell, columns))
        writer.writerows([sanitize_csv_cell(row.get(column)) for column in columns] for row in rows)


def sanitize_csv_cell(value: Any) -> Any:
    """Return `value`, with an apostrophe before text that a spreadsheet would evaluate as a formula, and NaN as ""."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return "" if isinstance(value, float) and math.isnan(value) else value
