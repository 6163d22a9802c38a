"""Formatting the posterior at each step as a text table.

Every column width is known before the first observation, so the rows of a stream can be printed one at a time.
"""

from bisect import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from shutil import get_terminal_size
from typing import Any, override

import numpy as np
from click import style

from sips_up.errors import escape_unprintable
from sips_up.planning.tasks.labels import build_goal_labels
from sips_up.plots.labels import truncate_text
from sips_up.probability.weights import Floats, find_top_indices
from sips_up.recognition.result import Result

_MAX_GOAL_COLUMNS = 8  # with more goals, a row shows only the most probable
_RANKED_GOAL_COUNT, _SUMMARY_GOAL_COUNT, _NEXT_ACTION_COUNT = 3, 5, 3
_MIN_OBSERVATION_WIDTH = 30  # characters reserved for the observation column
_DIAGNOSTIC_HEADERS = {"surprise": "surprise", "slip": "slip", "replan": "replan", "no_listed_goal": "no goal"}


class PosteriorTable:
    """A text table with a column for each goal or, if there are many, for the three most probable at each step.

    Goals whose names do not fit are shown by ids that count from g1. `explain` adds the diagnostics.
    """

    id_prefix = "g"

    def __init__(
        self, goals: Sequence[str], true_goal: int | None = None, explain: bool = False, queries: Iterable[str] = ()
    ) -> None:
        """Lay out a table for the goal labels `goals`. `true_goal` is an index into them, or None if it is unknown.

        `explain` adds columns of diagnostics. Each formula in `queries` gets a column for its probability.
        """
        self._goals, self._true_goal, self._explain = goals, true_goal, explain
        self._terminal_width = get_terminal_size((100, 24)).columns
        self._is_ranked = len(goals) > _MAX_GOAL_COLUMNS
        self._id_width = len(f"g{len(goals)}")
        extra_headers = [header.rjust(4) for header in _DIAGNOSTIC_HEADERS.values()] if explain else []
        self._queries = [" ".join(escape_unprintable(text).split()) for text in queries]
        extra_headers = [f"q{index + 1}".rjust(5) for index in range(len(self._queries))] + extra_headers
        name_headers = [self._mark_true_goal(*item).rjust(5) for item in enumerate(goals[:_MAX_GOAL_COLUMNS])]
        available_width = self._terminal_width - _MIN_OBSERVATION_WIDTH
        if self._is_ranked:
            name_headers = self._format_rank_headers(max(map(len, goals)))
        self._shows_names = len("  ".join([" step", *name_headers, *extra_headers])) <= available_width
        self._goals_shown_by_id: set[int] = set()  # the goals that ranked rows have shown by id, which the footer lists
        if self._shows_names:
            headers = name_headers
        elif self._is_ranked:
            headers = self._format_rank_headers(self._id_width)
        else:
            headers = [self._mark_true_goal(goal, f"{self.id_prefix}{goal + 1}").rjust(5) for goal in range(len(goals))]
        self._headers = [" step", *headers, *extra_headers]
        self._observation_width = max(
            self._terminal_width - len("  ".join(self._headers)) - 2, 2 * _MIN_OBSERVATION_WIDTH
        )

    def format_header(self) -> str:
        """Return the header row, preceded by a legend of the goal and query ids if one is needed."""
        lines = (
            [] if self._shows_names or self._is_ranked else [*map(self._format_legend_entry, range(len(self._goals)))]
        )
        lines += [f"q{number:<{self._id_width}}  {query}" for number, query in enumerate(self._queries, 1)]
        lines += [""] * bool(lines)
        return "\n".join([*lines, style("  ".join([*self._headers, "observation"]), bold=True)])

    def format_row(
        self,
        step: int,
        observation_text: str,
        posterior: Floats,
        diagnostics: Mapping[str, Any] | None = None,
        query_probabilities: Iterable[float] = (),
    ) -> str:
        """Return the row for `observation_text`, the observation number `step`, with the goal `posterior` after it.

        `query_probabilities` fills the query columns. The observer's `diagnostics` for the step mark a likely missed or
        spurious observation. If the table has `explain`, they also fill its columns and add lines of predictions.
        """
        if self._is_ranked:
            displayed_goals = _find_top_goals(posterior, _RANKED_GOAL_COUNT)
            names = [
                self._goals[goal] if self._shows_names else f"{self.id_prefix}{goal + 1}" for goal in displayed_goals
            ]
            self._goals_shown_by_id.update([] if self._shows_names else displayed_goals)
            cells = [f"{name} {posterior[goal]:.3f}" for name, goal in zip(names, displayed_goals, strict=True)]
            cells += [] if self._true_goal is None else [f"{posterior[self._true_goal]:.3f}"]
        else:
            displayed_goals = list(range(len(posterior)))
            cells = [f"{probability:.3f}" for probability in posterior]
        cells += [f"{probability:.3f}" for probability in query_probabilities]
        explanation = (diagnostics or {}) if self._explain else {}
        if self._explain:
            cells += [
                "" if explanation.get(name) is None else f"{explanation[name]:.2f}" for name in _DIAGNOSTIC_HEADERS
            ]
        cells = [cell.rjust(len(header)) for cell, header in zip([str(step), *cells], self._headers, strict=True)]
        map_goals = np.flatnonzero(posterior == posterior.max())
        if len(map_goals) == 1:
            column = 1 + displayed_goals.index(map_goals[0])
            cells[column] = style(cells[column], bold=True)
        events = ("slip", "replan") if step > 1 else ("slip",)  # the first step always plans, so it is not annotated
        annotations = _describe_observation_noise(diagnostics or {})
        annotations += [name for name in events if (explanation.get(name) or 0) > 0.5]
        cells.append(truncate_text(observation_text, self._observation_width))
        if annotations:
            cells.append(style(f"<- likely {' and '.join(annotations)}", fg="magenta"))
        return "\n".join(["  ".join(cells), *self._iterate_prediction_lines(explanation)])

    def format_footer(self, posterior: Floats) -> str:
        """Return the text below the table, which may be empty.

        If there are too many goals for a column each, it lists the most probable under the final `posterior`. Otherwise
        it only explains the `*` that marks a known true goal.
        """
        if not self._is_ranked:
            return "\n* the true goal" if self._true_goal is not None else ""
        goals = _find_top_goals(posterior, _SUMMARY_GOAL_COUNT)
        if self._true_goal is not None and self._true_goal not in goals:
            goals.append(self._true_goal)
        lines = self._format_summary_lines(posterior, goals)
        note = "" if self._true_goal is None else " (* the true goal)"
        return "\n".join([f"\nThe likeliest of {len(self._goals)} goals{note}:", *lines])

    def _format_rank_headers(self, name_width: int) -> list[str]:
        """Return the headers "1st" to "3rd", padded for `name_width`, and "true" if the true goal is known."""
        headers = [header.rjust(name_width + len(" 0.000")) for header in ("1st", "2nd", "3rd")]
        return headers if self._true_goal is None else [*headers, " true"]

    def _format_summary_lines(self, posterior: Floats, goals: list[int]) -> list[str]:
        """Return a line with the probability in `posterior`, the id and the name of each goal index in `goals`.

        Lines follow for any other goals that rows have shown only by id, such as g7.
        """
        lines = [f"{posterior[goal]:.3f}  {self._format_legend_entry(goal)}" for goal in goals]
        if other_goals := sorted(self._goals_shown_by_id.difference(goals)):
            lines.append("Also in the table:")
            lines += [f"{posterior[goal]:.3f}  {self._format_legend_entry(goal)}" for goal in other_goals]
        return lines

    def _iterate_prediction_lines(self, diagnostics: Mapping[str, Any]) -> Iterator[str]:
        """Yield a line for each of the next actions, plan, suggestions and question that `diagnostics` has."""
        if next_actions := list(diagnostics.get("next_actions", {}).items())[:_NEXT_ACTION_COUNT]:
            text = ", ".join(f"{action} {probability:.2f}" for action, probability in next_actions)
            yield style(f"       next: {text}", dim=True)
        plan = diagnostics.get("plan")
        if plan:
            end_offsets = list(accumulate(len(action) + 1 for action in plan))
            visible_count = max(bisect(end_offsets, self._terminal_width - len("       plan: and 100 more")), 1)
            overflow_note = f" and {len(plan) - visible_count} more" if len(plan) > visible_count else ""
            yield style(f"       plan: {' '.join(plan[:visible_count])}{overflow_note}", dim=True)
        if diagnostics.get("plan_reaches_goal") is False:
            note = "that plan does not reach" if plan else "no plan was found for"
            yield style(f"       {note} the likeliest goal", dim=True)
        if suggestions := list(diagnostics.get("suggestions", {}).items())[:_NEXT_ACTION_COUNT]:
            text = ", ".join(f"{action} saves {saving:.1f}" for action, saving in suggestions)
            yield style(f"       help: {text}", dim=True)
        if diagnostics.get("ask"):
            yield style(f"        ask: {escape_unprintable(diagnostics['question']['text'])}", dim=True)

    def _format_legend_entry(self, goal: int) -> str:
        """Return the padded id, such as g7, and the name of the goal with index `goal` in the table's goals."""
        goal_id = self._mark_true_goal(goal, f"{self.id_prefix}{goal + 1}")
        return f"{goal_id:<{self._id_width + 1}}  {self._goals[goal]}"

    def _mark_true_goal(self, goal: int, text: str) -> str:
        """Return `text`, followed by `*` if `goal` is the index of the true goal."""
        return f"{text}*" if goal == self._true_goal else text


class MarginalsTable(PosteriorTable):
    """The table for goals that are sets: its columns are formulas, and its rows hold their marginal probabilities."""

    id_prefix = "f"

    @override
    def format_header(self) -> str:
        """Return the header row and any legend, preceded by a line that says what the probabilities mean."""
        return f"The probability that each formula is part of the goal:\n{super().format_header()}"

    def format_summary(self, marginals: Floats, top_goal_sets: Mapping[str, float]) -> str:
        """Return the footer, which lists the first of `top_goal_sets`, the probabilities of whole goals by label.

        If there are too many formulas for a column each, it first lists those with the highest `marginals`, their
        probabilities of being part of the goal.
        """
        formula_count = max(_SUMMARY_GOAL_COUNT, int((marginals > 0.5).sum())) * self._is_ranked
        lines = [f"\nThe likeliest of {len(self._goals):,} formulas:"] * self._is_ranked
        lines += self._format_summary_lines(marginals, _find_top_goals(marginals, formula_count))
        goals = islice(top_goal_sets.items(), _SUMMARY_GOAL_COUNT)
        lines += [
            "\nThe likeliest goals:",
            *(f"{probability:.3f}  {escape_unprintable(label)}" for label, probability in goals),
        ]
        return "\n".join(lines)


def format_result_table(result: Result, explain: bool = False) -> str:
    """Return the whole table of `result`, with ANSI styles for `click.echo`. `explain` adds the diagnostics."""
    table = PosteriorTable(result.labels, result.true_goal, explain, result.queries)
    probabilities = result.posteriors
    if result.marginals:
        table = MarginalsTable(list(result.marginals), None, explain, result.queries)
        probabilities = np.transpose(list(result.marginals.values()))
    steps = zip(["(prior)", *result.observations], probabilities, [None, *result.diagnostics], strict=True)
    rows = [
        table.format_row(index, *step, [history[index] for history in result.queries.values()])
        for index, step in enumerate(steps)
    ]
    if isinstance(table, MarginalsTable):
        final_posterior = result.posteriors[-1] * (result.coverage[-1] if result.coverage else 1.0)
        # A goal set is shown by its full text, unless the user gave it a label.
        goal_entries = zip(result.goals, result.labels, build_goal_labels(result.goals), strict=True)
        names = [text if label == default_label else label for text, label, default_label in goal_entries]
        top_goal_sets = {
            names[goal]: final_posterior[goal] for goal in _find_top_goals(final_posterior, _SUMMARY_GOAL_COUNT)
        }
        footer = table.format_summary(probabilities[-1], top_goal_sets)
    else:
        footer = table.format_footer(probabilities[-1])
    oracle_note = f"\n{result.method} is an oracle: it saw the whole trajectory first." * result.oracle
    return "\n".join(filter(None, [table.format_header(), *rows, footer, oracle_note]))


def _describe_observation_noise(diagnostics: Mapping[str, Any]) -> list[str]:
    """Return a one-item list that says whether the observation probably follows missed steps or is spurious.

    Return [] unless the probabilities `missed` and `spurious` in `diagnostics` sum to more than 0.5.
    """
    missed, spurious = (diagnostics.get(name) or 0 for name in ("missed", "spurious"))
    if missed + spurious <= 0.5:
        return []
    return ["after missed steps" if missed > spurious else "misread or spurious"]


def _find_top_goals(posterior: Floats, count: int) -> list[int]:
    """Return the indices of the `count` most probable goals in `posterior`, in descending order of probability."""
    return find_top_indices(posterior, count).tolist()
