"""Building the tables of a comparison, and rendering them in LaTeX or Markdown."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from sips_up.errors import escape_unprintable
from sips_up.evaluation.measures import MEASURES
from sips_up.evaluation.methods import UNIFORM_BASELINE_LABEL
from sips_up.evaluation.statistics import Interval
from sips_up.evaluation.summaries import Intervals, Summary

LATEX_HEADER, MARKDOWN_HEADER = "% sips-up evaluate", "<!-- sips-up evaluate -->"
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # after \\, LaTeX would parse these as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
}


class Table(NamedTuple):
    """A table of plain-text cells. Each row has its label cells and then its value cells."""

    title: str
    label_columns: Sequence[str]
    value_columns: Sequence[str]
    sections: list[list[list[str]]]  # [group, row, column]


def build_table(
    title: str, label_columns: Sequence[str], value_columns: Sequence[str], rows: Iterable[list[str]]
) -> Table:
    """Return a table of `rows`, split into sections by their first cell, which is shown once in each section."""
    sections = [list(section) for _, section in groupby(rows, key=lambda row: row[0])]
    display_sections = [[first_row, *(["", *row[1:]] for row in other_rows)] for first_row, *other_rows in sections]
    return Table(title, label_columns, value_columns, display_sections)


def iterate_groups_with_baseline(summaries: Sequence[Summary]) -> Iterator[list[tuple[str, str, Intervals]]]:
    """Yield for each group of cases in `summaries` a list of (group name, method label, intervals by measure).

    The last entry is for the baseline of a uniform posterior. An entry with no intervals is omitted.
    """
    for group_name, members in groupby(summaries, key=lambda summary: summary.group):
        group = list(members)
        rows = [(group_name, summary.label, summary.intervals) for summary in group] + [
            (group_name, UNIFORM_BASELINE_LABEL, group[0].flat)
        ]
        yield [row for row in rows if row[2]]


def build_means_table(
    summaries: Sequence[Summary], measures: Sequence[str], group_by: str, resampling_unit: str
) -> Table:
    """Return a table of the means of `measures`, the cost per step and the case counts, with a row for each summary.

    Each group ends with its uniform baseline, if it has one. `group_by` heads the column of groups, and the title names
    `resampling_unit`, "problem" or "case".
    """
    available_measures = [name for name in measures if any(name in summary.intervals for summary in summaries)]
    rows = []
    for index, summary in enumerate(summaries):
        cells = [format_mean(summary.intervals.get(name)) for name in available_measures]
        cost = format_cost(1000 * float(summary.costs["average_seconds"].mean))
        rows.append([summary.group, summary.label, *cells, cost, str(summary.cases), str(summary.failed)])
        is_last_in_group = index + 1 == len(summaries) or summaries[index + 1].group != summary.group
        if is_last_in_group and summary.flat:
            rows.append(
                [
                    summary.group,
                    UNIFORM_BASELINE_LABEL,
                    *(format_mean(summary.flat.get(name)) for name in available_measures),
                    "",
                    "",
                    "",
                ]
            )
    value_columns = [*(MEASURES[name] for name in available_measures), "ms/step", "cases", "failed"]
    return build_table(f"Means {format_margin_title(resampling_unit)}", [group_by, "method"], value_columns, rows)


def build_differences_table(
    summaries: Sequence[Summary], baseline_label: str, group_by: str, resampling_unit: str
) -> Table:
    """Return a table of the paired differences in `summaries` from the method `baseline_label`, with p-values.

    `group_by` heads the column of groups. If `resampling_unit` is "case", the column that counts problems is omitted.
    """
    rows = [
        [
            summary.group,
            summary.label,
            MEASURES[name],
            _format_number(difference.mean, "+.3f"),
            "-" if math.isnan(difference.low) else f"{difference.low:+.3f} to {difference.high:+.3f}",
            "<0.001" if difference.p_corrected < 0.001 else _format_number(difference.p_corrected, ".3f"),
            str(difference.cases),
            str(difference.problems),
        ]
        for summary in summaries
        for name, difference in summary.differences.items()
    ]
    test_count = sum(
        not math.isnan(difference.p) for summary in summaries for difference in summary.differences.values()
    )
    correction_note = f"; p is corrected for {test_count} tests by Holm's method" * (test_count > 1)
    title = f"Paired differences from {baseline_label}{correction_note}"
    value_columns = ["difference", "95% interval", "p", "cases", "problems"]
    if resampling_unit == "case":
        value_columns, rows = value_columns[:-1], [row[:-1] for row in rows]
    return build_table(title, [group_by, "method", "measure"], value_columns, rows)


def format_margin_title(resampling_unit: str) -> str:
    """Return the part of a title that explains ±. `resampling_unit` is "problem" or "case"."""
    return f"± half the 95% interval, resampled by {resampling_unit}"


def format_mean(interval: Interval | None) -> str:
    """Return `interval` as "mean±half-width", without the half-width if it is NaN, or "-" for None."""
    if interval is None:
        return "-"
    margin = interval.high - interval.mean
    return f"{interval.mean:.2f}" + ("" if math.isnan(margin) else f"±{margin:.2f}")


def format_cost(number: float) -> str:
    """Format `number` to three significant figures, with all integer digits and at most four decimals; NaN as "-"."""
    if math.isnan(number):
        return "-"
    decimals = min(max(2 - math.floor(math.log10(number)), 0), 4) if number > 0 else 0
    return f"{number:,.{decimals}f}"


def render_latex(tables: Iterable[Table]) -> str:
    """Return a LaTeX `table` environment for each of `tables`. The output requires no LaTeX package."""
    lines = [LATEX_HEADER]
    for title, label_columns, value_columns, sections in map(_move_single_group_to_title, tables):
        lines += [r"\begin{table}", r"\centering\small\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\caption{{{_escape_latex(title)}}}"]
        lines += [rf"\begin{{tabular}}{{{'l' * len(label_columns)}{'r' * len(value_columns)}}}", r"\hline"]
        lines += [" & ".join(map(_escape_latex, [*label_columns, *value_columns])) + r" \\", r"\hline"]
        for section in sections:
            for row in section:
                cells = [
                    *map(_escape_latex, row[: len(label_columns)]),
                    *map(_format_latex_value, row[len(label_columns) :]),
                ]
                lines.append(" & ".join(cells) + r" \\")
            lines.append(r"\hline")
        lines += [r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def render_markdown(tables: Iterable[Table]) -> str:
    """Return `tables` as Markdown, each preceded by its title."""
    lines = [MARKDOWN_HEADER, ""]
    for title, label_columns, value_columns, sections in tables:
        rows = [[*label_columns, *value_columns], *(row for section in sections for row in section)]
        header, *body = (f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)
        separator = "|" + "---|" * len(label_columns) + "---:|" * len(value_columns)
        lines += [f"{_escape_markdown(title)}:", "", header, separator, *body, ""]
    return "\n".join(lines)


def _move_single_group_to_title(table: Table) -> Table:
    """Return `table` with its group column moved into the title if it has one group, to save page width."""
    if len(table.sections) != 1:
        return table
    (rows,) = table.sections
    title = f"{table.title} ({table.label_columns[0]} {rows[0][0]})"
    return Table(title, table.label_columns[1:], table.value_columns, [[row[1:] for row in rows]])


def _format_number(value: float, format_spec: str) -> str:
    """Return `value` formatted by `format_spec`, or "-" if it is NaN."""
    return "-" if math.isnan(value) else format(value, format_spec)


def _escape_latex(text: str) -> str:
    """Return `text` escaped for LaTeX text mode, with no dash ligatures."""
    escaped = escape_unprintable(text).translate(str.maketrans(_LATEX_ESCAPES))
    return re.sub(r"-(?=-)", "-{}", escaped).replace("±", r"$\pm$")


def _format_latex_value(text: str) -> str:
    """Return the numeric cell `text` in LaTeX math mode. An empty cell stays empty, and "-" becomes an en dash."""
    if text in ("", "-"):
        return text * 2
    for substring, replacement in (("±", r" \pm "), ("inf", r"\infty"), (",", "{,}"), (" to ", "$ to $")):
        text = text.replace(substring, replacement)
    return f"${text}$"


def _escape_markdown(text: str) -> str:
    """Return `text` with Markdown's special characters and unprintable characters escaped."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_unprintable(text))
