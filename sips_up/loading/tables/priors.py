"""Parsing a prior over goals from a handwritten file, a spreadsheet export or a script's output.

`#` starts a comment, and so does `;` unless it separates the cells of every row. The lines `1,70`,
`2,20`, `3,10` are refused without a header such as `goal,weight`, since the commas may mark
decimals.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import Readable, Source, read_source
from sips_up.loading.tables.headers import has_goal_heading, match_headings_to_goals
from sips_up.loading.tables.reader import DecimalMarkChecker, Row, is_number, parse_cell_number, read_table
from sips_up.planning.tasks.task import Task

_NAME_AND_WEIGHT = re.compile(r'"?(.*?[^\s"])"?(?:\s*+[:=]\s*+|(?<=\)) ++)([\d.,/%eE+-]++)')
_NO_VALUE = re.compile(r"-?(?:nan|inf|infinity|n/?a|null)", re.IGNORECASE)
type _Cell = tuple[int, str]  # a line number and a cell's text
type _WeightsAndHeaders = tuple[list[_Cell], list[list[str]]]


class NamedWeights(list[float]):
    """Weights in file order, with names that `order_weights_by_goal` matches to the goals.

    `headers` holds each row that may be the header, as a name for each weight, the most probable row first.
    """

    def __init__(self, weights: Iterable[float], headers: list[list[str]], source: str) -> None:
        """Hold the prior `weights` read from `source`, with the `headers` that may name their goals.

        Each header has a name for each weight, and the most probable header comes first.
        """
        super().__init__(weights)
        self.headers, self.source = headers, source


def order_weights_by_goal(prior: Any, task: Task) -> Any:
    """Return the weights of `prior` in the order of `task.goal_names` if it names its goals; otherwise `prior` itself.

    A mapping or a `NamedWeights` names its goals.
    """
    if isinstance(prior, Mapping):
        prior = NamedWeights(prior.values(), [list(map(str, prior))], "prior")
    if not isinstance(prior, NamedWeights):
        return prior
    names = next((header for header in prior.headers if has_goal_heading(header, task)), prior.headers[0])
    if not len(prior) == len(names) == len(task.goal_names):
        message = f"the prior has {len(prior)} weights for {len(task.goal_names)} goals"
        raise InputError(f"{message}, under {quote_text(', '.join(names))}", prior.source)
    return [prior[index] for index in match_headings_to_goals(names, task, prior.source, None)]


def read_prior(source: Readable) -> list[float]:
    """Return the goals' prior weights in the file `source`, a row or a column, in file order and unnormalised.

    If the file names the goals, the list is a `NamedWeights`, which is later matched to a task's goals.
    """
    source = read_source(source)
    rows = list(read_table(_normalise_to_table(source)).rows)
    if not rows:
        raise InputError("the prior has no weights", source.name)
    for line, cells in rows:
        if missing_value := next(filter(_NO_VALUE.fullmatch, cells), None):
            raise InputError(f"{quote_text(missing_value)} is not a number", source.name, line)
    # Titles and the header are skipped. A title may hold a number, so look for whole rows first.
    numeric_rows = [i for i, row in enumerate(rows) if all(map(is_number, row.cells))]
    numeric_rows = numeric_rows or [i for i, row in enumerate(rows) if any(map(is_number, row.cells))]
    first_data_row = numeric_rows[0] if numeric_rows else 0
    if first_data_row and is_number(rows[first_data_row - 1].cells[0]):  # a row of weights with a typo is not a title
        first_data_row -= 1
    read_weights = _read_weight_row if len(rows) == first_data_row + 1 else _read_weight_column
    weight_cells, headers = read_weights(rows[:first_data_row], rows[first_data_row:], source.name)
    weights = _parse_weights(weight_cells, source.name)
    return NamedWeights(weights, headers, source.name) if headers else weights


def _normalise_to_table(source: Source) -> Source:
    """Return `source` without comments and list brackets, and with each `goal: weight` as two cells."""
    lines = [_strip_comments_and_brackets(line) for line in source.iterate_lines()]
    partitions = [line.partition(";") for line in lines]
    numeric_lines = [
        (before, after) for before, _, after in partitions if _starts_with_number(before) or _has_number(after)
    ]
    # Semicolons separate cells if every row of numbers has them; otherwise they start comments.
    if numeric_lines and all(_is_cell_separator(before, after) for before, after in numeric_lines):
        return Source("\n".join(lines), source.name)
    lines = [before.strip() for before, _, _ in partitions]
    for index, line in enumerate(lines):
        if len(line) < 10_000 and (match := _NAME_AND_WEIGHT.fullmatch(line.rstrip(","))):
            lines[index] = f"{match[1]}\t{match[2]}" if is_number(match[2]) else line
    return Source("\n".join(lines), source.name)


def _strip_comments_and_brackets(line: str) -> str:
    """Return `line` without comments and list brackets, keeping parentheses if it has a PDDL atom.

    A `;` comment is removed only if it is the whole line.
    """
    line = re.sub(r"[][{}]", " ", line.partition("#")[0]).replace("'", '"').strip(" \n")
    if line.startswith(";"):
        return ""
    return line if re.search(r"\(\s*[^\W\d]", line) else re.sub("[()]", " ", line)


def _starts_with_number(text: str) -> bool:
    """Return whether `text` starts with a number, ignoring spaces and quotes."""
    return bool(re.match(r'[\s"]*+[-+.,]?\d', text))


def _has_number(text: str) -> bool:
    """Return whether any semicolon-separated cell of `text` is a number."""
    return any(is_number(cell.strip('" \t')) for cell in text.split(";"))


def _is_cell_separator(before: str, after: str) -> bool:
    """Return whether the semicolon between the texts `before` and `after` separates cells, and starts no comment.

    It does if a number follows, or if a number precedes and text follows without a space.
    """
    return _has_number(after) or (is_number(before.strip('"')) and bool(re.match(r"[^\s;]", after)))


def _read_weight_row(header_rows: list[Row], rows: list[Row], source: str) -> _WeightsAndHeaders:
    """Return the (line, text) of each weight in the only row of `rows`, and the headers that may name their goals.

    The headers are the cells of those `header_rows` that have the same width, the last row first.
    """
    ((line, cells),) = rows
    if len(cells) == 1 and is_number(cells[0]):  # 2,1 is two weights, since a prior needs more than one
        cells = cells[0].split(",")
    headers = [row.cells for row in reversed(header_rows) if len(row.cells) == len(cells)]
    for row in header_rows if not headers else ():
        if sum(cell.count("(") for cell in row.cells) > 1:
            message = f"the header has {len(row.cells)} cells, but there are {len(cells)} weights"
            raise InputError(f"{message}; put a goal with commas in quotes", source, row.line)
    # The first column may hold a label for the row, or pandas' index under an empty heading.
    if headers and len(cells) > 2 and not (is_number(cells[0]) and headers[-1][0]):
        headers, cells = [header[1:] for header in headers], cells[1:]
    return [(line, cell) for cell in cells], headers


def _read_weight_column(header_rows: list[Row], rows: list[Row], source: str) -> _WeightsAndHeaders:
    """Return the (line, text) of each weight in the several `rows`, and a list of at most one header.

    That header holds each weight's goal name or number, if the rows give them. `header_rows` precede `rows` in the
    file.
    """
    header = header_rows[-1].cells if header_rows else []
    line, cells = rows[0]
    if len(cells) > 1 and any(map(is_number, cells)) and not all(map(is_number, cells)):
        named_weights = [_parse_named_weight(row, source) for row in rows]
        return [weight for weight, _ in named_weights], [[name for _, name in named_weights]]
    if all(len(row.cells) == 2 for row in rows) and _are_goal_numbers([row.cells[0] for row in rows]):
        return [(row.line, row.cells[1]) for row in rows], [[row.cells[0] for row in rows]]
    if len(cells) > 1 and len(header) == len(cells):
        message = "several rows and columns of numbers; give one weight for each goal"
        raise InputError(message, source, line)
    weight_cells = [(row.line, cell) for row in rows for cell in row.cells]
    if all("," in cell for _, cell in weight_cells) and _are_goal_numbers(
        [cell.partition(",")[0] for _, cell in weight_cells]
    ):
        message = f"{quote_text(cells[0])} may be one weight, or a goal's number and its weight"
        raise InputError(f"{message}; use a point, or the header goal,weight", source, line)
    return weight_cells, []


def _parse_named_weight(row: Row, source: str) -> tuple[_Cell, str]:
    """Return ((line, weight text), goal name) from `row`, in which they may be in either order after a row number."""
    weights = list(filter(is_number, row.cells))
    name = " ".join(cell for cell in row.cells if not is_number(cell)).strip()
    if len(weights) == 2 and row.cells[0].isdecimal():
        del weights[0]
    if len(weights) != 1 or not name:
        raise InputError("expected a goal and its weight, as in the other rows", source, row.line)
    return (row.line, weights[0]), name


def _are_goal_numbers(cells: list[str]) -> bool:
    """Return whether `cells` are consecutive integers from 0 or from 1, in any order."""
    numbers = sorted(map(parse_cell_number, cells))
    return any(numbers == list(range(first, first + len(cells))) for first in (0, 1))


def _parse_weights(cells: list[_Cell], source: str) -> list[float]:
    """Return the number in each (line, text) of `cells`, rejecting ambiguous decimal marks and thousands separators."""
    mark_checker = DecimalMarkChecker(source)
    for line, cell in cells:
        if not is_number(cell):
            raise InputError(f"{quote_text(cell)} is not a number", source, line)
        if re.fullmatch(r"0\d\d", cell):
            message = f"{quote_text(cell)} looks like the end of a number; do not separate thousands"
            raise InputError(message, source, line)
        mark_checker.add_cell(cell, line)
    mark_checker.reject_thousands_separator(",")
    if any(re.fullmatch(r"\d\d+", cell) for _, cell in cells):  # 1.000 beside 500
        mark_checker.reject_thousands_separator(".")
    return [parse_cell_number(cell) for _, cell in cells]
