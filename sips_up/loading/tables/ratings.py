"""Parsing raw ratings of goals by individual participants, on any scale.

A table has a column of participants, and one of three layouts:

    participant,step,tea,toast      a row for each participant and step
    participant,step,goal,rating    a row for each rating
    participant,3 tea,3 toast,...   a row for each participant; also `step3_tea` or `tea@3`

The first layout may omit the participant column, if each step's rows have them in the same order.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

lazy import numpy as np

from sips_up.errors import InputError
from sips_up.loading.parsing.s_expressions import quote_text
from sips_up.loading.tables.headers import find_goal_columns, match_headings_to_goals
from sips_up.loading.tables.log_actions import is_blank, normalise_name
from sips_up.loading.tables.reader import Row, parse_cell_number
from sips_up.planning.tasks.task import Task
lazy from sips_up.probability.weights import Floats

_PARTICIPANT = re.compile(
    r"(participant|subject|subj|rater|respondent|person|user|worker|prolific)(p?id|no|nr|number)?|pid"
)
_STEP = re.compile(r"(time)?step|t")
_RATING = re.compile(r"rating|response|answer|score|value|probability|judge?ment")
_STEP_FIRST = re.compile(r"(?:step|t|s)?[ _]?(\d{1,9})[ _:./-]+(.+)", re.IGNORECASE)
_STEP_LAST = re.compile(r"(.+?)(?: ?@ ?|[ _:.-]+(?:step|t|s)[ _]?)(\d{1,9})", re.IGNORECASE)
_MAX_SCALE_POINTS = 10  # the largest rating of a scale that is assumed to start at 1

type _Entry = tuple[int, str, str, str, str]  # a line, and the cells of participant, step, goal, rating


class Ratings(NamedTuple):
    """Each participant's ratings of the goals at each judged step, normalised to distributions."""

    steps: list[int]
    participants: list[str]
    fractions: Floats  # [participant, step, goal], adding up to 1 over goals; NaN where unrated

    @property
    def means(self) -> Floats:
        """The mean normalised rating over the participants who rated each time step, with axes [step, goal]."""
        return np.nanmean(self.fractions, axis=0)


def parse_ratings(rows: list[Row], task: Task, source: str) -> Ratings | None:
    """Return the ratings in `rows` in the order of `task.goal_names`, or None if they identify no participants.

    Each participant's ratings at a time step are measured from the minimum of the scale, and normalised to sum to 1.
    Responses that do not rate every goal are dropped with a warning.
    """
    rows = _strip_qualtrics_headers(rows)
    rows = rows if any(map(_is_header, rows)) else _add_participant_column(rows)
    header_index = next((i for i, row in enumerate(rows) if _is_header(row)), None)
    if header_index is None:
        return None
    responses: dict[tuple[str, int], dict[str, float]] = defaultdict(dict)
    goals: dict[str, None] = {}
    for line, participant, step, goal, cell in _iterate_entries(
        rows[header_index], rows[header_index + 1 :], task, source
    ):
        goals[goal] = None
        if is_blank(cell):
            continue
        if not (parse_cell_number(step) >= 0 and parse_cell_number(step).is_integer()):
            raise InputError(f"{quote_text(step)} is not a step number", source, line)
        if np.isnan(rating := parse_cell_number(cell)):
            raise InputError(f"{quote_text(cell)} is not a rating", source, line)
        if goal in (response := responses[participant, int(parse_cell_number(step))]):
            raise InputError(f"{quote_text(participant)} rates step {step} twice", source, line)
        response[goal] = rating
    if len(goals) != len(task.goal_names):
        message = f"expected ratings of {len(task.goal_names)} goals, but found {len(goals)}"
        raise InputError(f"{message}: {quote_text(', '.join(goals))}", source, rows[header_index].line)
    names = list(goals)
    names = [names[index] for index in match_headings_to_goals(names, task, source, rows[header_index].line)]
    complete_responses = {
        key: [response[name] for name in names] for key, response in responses.items() if len(response) == len(names)
    }
    if not complete_responses:
        raise InputError("no participant rates every goal at any step", source)
    if len(complete_responses) < len(responses):
        log_format = "%s: leaving out %d answers that do not rate every goal"
        logging.getLogger("sips_up").warning(log_format, source, len(responses) - len(complete_responses))
    participants, participant_indices = np.unique(
        [participant for participant, _ in complete_responses], return_inverse=True
    )
    steps, step_indices = np.unique([step for _, step in complete_responses], return_inverse=True)
    fractions = np.full((len(participants), len(steps), len(names)), np.nan)
    fractions[participant_indices, step_indices] = _normalise_ratings(np.array(list(complete_responses.values())))
    return Ratings(steps.tolist(), participants.tolist(), fractions)


def _is_header(row: Row) -> bool:
    """Return whether `row` has a participant heading and more cells than a title such as `Participants,20`."""
    return len(row.cells) > 2 and _find_column(row, _PARTICIPANT) is not None


def _strip_qualtrics_headers(rows: list[Row]) -> list[Row]:
    """Return `rows` without the two extra header rows of a Qualtrics export; other tables are unchanged.

    If the export has no participant column, `ResponseId` is renamed to be one.
    """
    if len(rows) < 3 or not rows[2].cells[0].startswith('{"ImportId"'):
        return rows
    line, cells = rows[0]
    if not _is_header(rows[0]):
        cells = ["participant" if normalise_name(cell) == "responseid" else cell for cell in cells]
    return [Row(line, cells), *rows[3:]]


def _add_participant_column(rows: list[Row]) -> list[Row]:
    """Return `rows` with a participant column if every step is repeated, and otherwise unchanged.

    An `id` or `name` column is used if there is one. Otherwise the n-th row of each step belongs to participant n.
    """
    header_index = next((i for i, row in enumerate(rows) if _find_column(row, _STEP) is not None), None)
    if header_index is None:
        return rows
    header, step_counts = rows[header_index], Counter[float]()
    step_column = _find_column(header, _STEP) or 0
    id_column = _find_column(header, re.compile("s?id|name"))
    numbered_rows = [Row(header.line, ["participant", *header.cells])]
    for line, cells in rows[header_index + 1 :]:
        step_counts[step := parse_cell_number("".join(cells[step_column : step_column + 1]))] += 1
        numbered_rows.append(Row(line, [str(step_counts[step]), *cells]))
    if min(step_counts.values(), default=0) < 2:
        return rows
    if id_column is None:
        return numbered_rows
    cells = [*header.cells[:id_column], "participant", *header.cells[id_column + 1 :]]
    return [Row(header.line, cells), *rows[header_index + 1 :]]


def _find_column(header: Row, pattern: re.Pattern[str]) -> int | None:
    """Return the index of the first cell of `header` whose normalised text matches `pattern`, or None."""
    return next(
        (column for column, heading in enumerate(header.cells) if pattern.fullmatch(normalise_name(heading))), None
    )


def _iterate_entries(header: Row, rows: list[Row], task: Task, source: str) -> Iterator[_Entry]:
    """Yield (line number, participant, time step, goal heading, rating) for each rating cell in `rows`.

    All but the line number are unparsed text. `header` determines which of the three table layouts applies.
    """
    participant_column = _find_column(header, _PARTICIPANT) or 0
    step_column = _find_column(header, _STEP)
    goal_column = _find_column(header, re.compile("goal"))
    rating_column = _find_column(header, _RATING)
    goal_headings = {
        column: cell
        for column, cell in enumerate(header.cells)
        if cell and column not in (participant_column, step_column)
    }
    step_headings = _parse_step_headings(goal_headings, source, header.line) if step_column is None else {}
    goal_indices = find_goal_columns(list(goal_headings.values()), task)
    goal_headings = {
        column: goal_headings[column] for index, column in enumerate(goal_headings) if index in goal_indices
    }
    for line, cells in rows:
        if cells == header.cells:
            continue
        if len(cells) > len(header.cells):
            raise InputError("this row has more cells than the header", source, line)
        cells = cells + [""] * len(header.cells)
        if step_column is None:
            yield from (
                (line, cells[participant_column], *pair, cells[column]) for column, pair in step_headings.items()
            )
        elif goal_column is None or rating_column is None:
            yield from (
                (line, cells[participant_column], cells[step_column], heading, cells[column])
                for column, heading in goal_headings.items()
            )
        elif cells[goal_column] or cells[rating_column]:
            yield (line, cells[participant_column], cells[step_column], cells[goal_column], cells[rating_column])


def _parse_step_headings(headings: dict[int, str], source: str, line: int) -> dict[int, tuple[str, str]]:
    """Return by column index the (time step, goal) texts of those `headings` that name both, as `step3_tea` does.

    If none does, raise `InputError` at `source` and `line`.
    """
    step_headings = {}
    for column, heading in headings.items():
        if match := _STEP_LAST.fullmatch(heading):
            step_headings[column] = match[2], match[1]
        elif match := _STEP_FIRST.fullmatch(heading):
            step_headings[column] = match[1], match[2]
    if not step_headings:
        message = "no column is headed 'step', and no heading names a step and a goal, as 'step3_g1'"
        raise InputError(message, source, line)
    return step_headings


def _normalise_ratings(ratings: Floats) -> Floats:
    """Return `ratings` [response, goal] measured from the minimum of their scale, with each row summing to 1.

    The minimum is 1 for a Likert scale (integers from 1 to 10 without a constant sum), and otherwise 0 or the lowest
    rating if that is negative. A row that is all at the minimum becomes uniform.
    """
    totals, min_rating = ratings.sum(axis=1), ratings.min()
    is_likert_scale = (ratings % 1 == 0).all() and min_rating >= 1 and ratings.max() <= _MAX_SCALE_POINTS
    has_constant_sum = len(ratings) > 3 and np.allclose(totals, totals[0])  # a fixed number of points
    shifted_ratings = ratings - (1 if is_likert_scale and not has_constant_sum else min(min_rating, 0))
    shifted_ratings[shifted_ratings.sum(axis=1) == 0] = 1
    return shifted_ratings / shifted_ratings.sum(axis=1, keepdims=True)
