"""The tables that `evaluate` prints: accuracy, plausible goals, differences, cost, and agreement with humans."""

import math
from collections.abc import Iterator
from itertools import groupby

import rich.table
from rich import box
from rich.console import Console

from sips_up.errors import escape_unprintable
from sips_up.evaluation.comparison import Comparison
from sips_up.evaluation.export import (
    Table,
    build_table,
    format_cost,
    format_margin_title,
    format_mean,
    iterate_groups_with_baseline,
)
from sips_up.evaluation.measures import ACCURACY_MEASURES, SCORED_STEPS, SET_MEASURES
from sips_up.evaluation.summaries import COST_MEASURES


def print_tables(comparison: Comparison) -> None:
    """Print the non-empty tables of `comparison` to standard output."""
    # The console is wider than any table, so that rich never truncates a cell.
    console = Console(width=10_000, markup=False, emoji=False, highlight=False)
    _, differences = comparison.build_tables()
    tables = (_build_accuracy_table(comparison), _build_plausible_goals_table(comparison), differences)
    for table in (*tables, _build_cost_table(comparison), _build_agreement_table(comparison)):
        if table.sections:
            console.print(escape_unprintable(table.title))
            console.print(_build_rich_table(table))
    intervals = [interval for summary in comparison for interval in summary.intervals.values()]
    if comparison.resample == "problem" and any(interval.problems == 1 < interval.cases for interval in intervals):
        console.print("One problem gives no interval. --resample case treats cases as independent.")


def _build_accuracy_table(comparison: Comparison) -> Table:
    """Return the table of the accuracy of `comparison` at the quartiles and the last step, with the log loss."""
    title = f"Accuracy: mean over domains of means over cases {format_margin_title(comparison.resample)}"
    label_columns = [comparison.by, "measure", "method"]
    return build_table(title, label_columns, [*SCORED_STEPS, "log loss"], _iterate_accuracy_rows(comparison))


def _iterate_accuracy_rows(comparison: Comparison) -> Iterator[list[str]]:
    """Yield a row for each group, accuracy measure and method of `comparison` whose cases have true goals."""
    for rows in iterate_groups_with_baseline(comparison):
        scored_rows = [row for row in rows if "log_loss" in row[2]]
        for measure, title in ACCURACY_MEASURES.items():
            for index, (group, label, intervals) in enumerate(scored_rows):
                step_cells = [format_mean(intervals[f"{measure}_{step.lower()}"]) for step in SCORED_STEPS]
                loss_cell = format_mean(intervals["log_loss"]) if measure == "p" else ""
                yield [group, "" if index else title, label, *step_cells, loss_cell]


def _build_plausible_goals_table(comparison: Comparison) -> Table:
    """Return the table that scores each method's final set of plausible goals in `comparison`.

    Accuracy is whether the set has the true goal, spread is its size, and agreement its Jaccard index with a reference.
    """
    available_measures = [name for name in SET_MEASURES if any(name in summary.intervals for summary in comparison)]
    rows = (
        [group, label, *(format_mean(intervals.get(name)) for name in available_measures)]
        for section in iterate_groups_with_baseline(comparison)
        for group, label, intervals in section
    )
    return build_table("The goals that are plausible at the end", [comparison.by, "method"], available_measures, rows)


def _build_cost_table(comparison: Comparison) -> Table:
    """Return the table of the case counts, CPU milliseconds and search nodes of each summary in `comparison`."""
    rows = (
        [
            summary.group,
            summary.label,
            str(summary.cases),
            str(summary.failed),
            *(
                format_cost(float(summary.costs[name].mean) * (1 if name == "nodes" else 1000))
                for name in COST_MEASURES
            ),
        ]
        for summary in comparison
    )
    time_columns = ["loading", "start-up", "marginal\nper step", "average\nper step"]
    title = "Cost: CPU milliseconds and search nodes"
    return build_table(title, [comparison.by, "method"], ["cases", "failed", *time_columns, "nodes"], rows)


def _build_agreement_table(comparison: Comparison) -> Table:
    """Return the table of Pearson's r with human judgements for each group, category and method of `comparison`."""
    groups = [list(group) for _, group in groupby(comparison, key=lambda summary: summary.group)]
    rows = (
        [
            summary.group,
            category or "all",
            summary.label,
            str(agreement.cases),
            "-" if math.isnan(agreement.r) else f"{agreement.r:.3f}",
            "-" if math.isnan(agreement.low) else f"{agreement.low:.3f} to {agreement.high:.3f}",
        ]
        for group in groups
        for category in {category: None for summary in group for category in summary.agreement}
        for summary in group
        if (agreement := summary.agreement.get(category))
    )
    label_columns = [comparison.by, "category", "method"]
    return build_table("Agreement with people: Pearson r", label_columns, ["cases", "r", "95% interval"], rows)


def _build_rich_table(table: Table) -> rich.table.Table:
    """Return `table` as a rich table, with right-aligned values and a rule after each section."""
    rich_table = rich.table.Table(box=box.HORIZONTALS, padding=(0, 1, 0, 0), pad_edge=False)
    for label_header in table.label_columns:
        rich_table.add_column(label_header)
    for value_header in table.value_columns:
        rich_table.add_column(value_header, justify="right")
    for section in table.sections:
        for row in section:
            rich_table.add_row(*map(escape_unprintable, row), end_section=row is section[-1])
    return rich_table
