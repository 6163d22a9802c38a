"""Parsing human judgements of a case: a CSV file with a probability for each goal after some steps.

The file may instead hold each participant's raw ratings, whose means are then the judgements.
"""

lazy import numpy as np

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.sources import Readable, Source, read_source
from sips_up.loading.tables.headers import find_goal_columns, has_goal_heading, match_headings_to_goals
from sips_up.loading.tables.ratings import Ratings, parse_ratings
from sips_up.loading.tables.reader import Row, is_number, parse_cell_number, read_table
from sips_up.planning.tasks.task import Task
lazy from sips_up.probability.weights import Floats

_RAW_RATINGS_HINT = "; raw ratings need a column headed 'participant'"


def read_judgements(source: Readable, task: Task) -> tuple[list[int], Floats]:
    """Return the sorted time steps judged in the file `source`, and the probabilities with axes [step, goal].

    The goals are in the order of `task.goal_names`. A file of participants' raw ratings gives their means.
    """
    source, goal_count = read_source(source), len(task.goal_names)
    if ratings := parse_ratings(rows := _read_rows(source), task, source.name):
        return ratings.steps, ratings.means
    first_data_row = next((i for i, row in enumerate(rows) if _is_data_row(row)), None)
    if first_data_row is None:
        raise InputError("no row holds a step and its probabilities", source.name)
    width, columns = _find_columns(rows[:first_data_row], task, source.name)
    probabilities_by_step: dict[int, list[float]] = {}
    for line, cells in rows[first_data_row:]:
        if not max(columns) < len(cells) <= width:
            message = f"expected a step and {goal_count} probabilities but found {len(cells)} values"
            raise InputError(message, source.name, line)
        cells = [cells[column] for column in columns]
        step, *probabilities = map(parse_cell_number, cells)
        if not (step >= 0 and step.is_integer()):
            message = f"{quote_text(cells[0])} is not a step number, which the first column must hold"
            raise InputError(message, source.name, line)
        if step in probabilities_by_step:
            raise InputError(f"step {step:.0f} is judged twice{_RAW_RATINGS_HINT}", source.name, line)
        for cell, probability in zip(cells[1:], probabilities, strict=True):
            if not 0 <= probability <= 1:
                raise InputError(f"{quote_text(cell)} is not a probability{_RAW_RATINGS_HINT}", source.name, line)
        probabilities_by_step[int(step)] = probabilities
    steps = sorted(probabilities_by_step)
    return steps, np.array([probabilities_by_step[step] for step in steps])


def read_ratings(source: Readable, task: Task) -> Ratings | None:
    """Return each participant's ratings in the file `source`, or None if it holds only means."""
    source = read_source(source)
    return parse_ratings(_read_rows(source), task, source.name)


def _read_rows(source: Source) -> list[Row]:
    """Return the rows of the table in `source`, except `#` comments."""
    return [row for row in read_table(source).rows if not row.cells[0].startswith("#")]


def _is_data_row(row: Row) -> bool:
    """Return whether `row` starts with a number or holds one strictly between 0 and 1, unlike `step,1,2,3`."""
    return is_number(row.cells[0]) or any(0 < parse_cell_number(cell) < 1 for cell in row.cells)


def _find_columns(header_rows: list[Row], task: Task, source: str) -> tuple[int, list[int]]:
    """Return the maximum cell count of a data row, and the column indices of the time step and of each goal.

    The goals are in the order of `task.goal_names`. If none of `header_rows` is a header, the columns are taken in
    order. Raise `InputError` if the header does not match the goals.
    """
    goal_count = len(task.goal_names)
    candidates = [row for row in reversed(header_rows) if len(row.cells) > 1]
    header = next((row for row in candidates if has_goal_heading(row.cells[1:], task)), None)
    header = header or next((row for row in candidates if len(row.cells) > goal_count), None)
    if header is None:
        return goal_count + 1, list(range(goal_count + 1))
    cells = header.cells
    step_column = next((i for i, cell in enumerate(cells) if cell.lower() == "step"), None)
    if step_column is None and len(cells) == goal_count:  # R gives the column of row names no heading
        cells = ["", *cells]
    # pandas writes its index first, without a heading.
    goal_columns = [i for i, cell in enumerate(cells) if i != (step_column or 0) and (cell or i)]
    goal_columns = [goal_columns[index] for index in find_goal_columns([cells[i] for i in goal_columns], task)]
    if len(goal_columns) != goal_count:
        message = f"expected a step and {goal_count} probabilities but the header has {len(cells)} cells"
        raise InputError(f"{message}; put a goal with commas in quotes", source, header.line)
    order = match_headings_to_goals([cells[i] for i in goal_columns], task, source, header.line)
    return len(cells), [step_column or 0, *(goal_columns[index] for index in order)]
