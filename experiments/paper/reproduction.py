"""Comparison of the measured Table 1 with those of the paper and of the course replication."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sips_up.experiments.paper.episodes import DOMAINS
from sips_up.experiments.paper.published import PAPER, REPLICATION
from sips_up.experiments.paper.report import (
    Cell,
    ReportFigure,
    ReportTable,
    Row,
    Section,
    format_fraction,
    format_number,
    group_by_fields,
    join_items,
)
from sips_up.plots.style import COLOURS, MARKERS, new_figure

BOTH_SPLITS = "both"
QUARTILES = ("q1", "q2", "q3")
COSTS = {"start_seconds": "C0", "marginal_seconds": "MC", "average_seconds": "AC", "nodes": "N"}
_LABELS = {"p": "P", "top1": "top-1", **COSTS}
_MIN_TOLERANCE = 0.05
_NODE_FACTOR = 2
_METHODS = ("sips-paper", "birl-sampled", "birl-oracle-sampled", "prp")


def add_published_comparison(section: Section, rows: Sequence[Row], uses_authors_data: bool) -> None:
    """Add to `section` the tables, findings and figures that compare the measured `rows` with published values.

    Unless `uses_authors_data`, also add a note that the problems differ from the authors'.
    """
    if not (pairs := pair_with_published(rows)):
        return
    correlations = compute_correlations(pairs)
    section.tables |= {"published": pairs, "correlations": correlations}
    if not uses_authors_data:
        section.findings.append(
            "These are not the authors' problems, so agreement with their figures is no test of "
            "reproduction. For that, give --data."
        )
    section.findings += format_findings(pairs)
    section.exhibits += [
        ReportFigure(
            "published-accuracy",
            "P: ours (solid, with the tolerance as bars) beside theirs (dashed).",
            _plot_quartiles(pairs),
        ),
        *(_build_table(group, source) for (source,), group in group_by_fields(pairs, "source").items()),
        ReportFigure(
            "published-scatter",
            "Ours against theirs. On the line they are equal; times are from different machines.",
            _plot_scatter(pairs, correlations),
        ),
        _build_correlation_table(correlations),
    ]


def pair_with_published(rows: Sequence[Row]) -> list[Row]:
    """Return a row for each published value that `rows` measures, with the keys "ours", "theirs" and "agrees".

    Accuracy agrees within two standard errors or `_MIN_TOLERANCE`, and a node count within a factor of `_NODE_FACTOR`.
    "agrees" is None for times and for Bayesian IRL's iteration counts, which are not comparable.
    """
    return [pair for source in ("paper", "replication") for row in rows for pair in _iterate_pairs(row, source)]


def _iterate_pairs(row: Row, source: str) -> Iterator[Row]:
    """Yield a row with the measured value ("ours") and the published one ("theirs") for each metric of `row`.

    `source` is "paper" or "replication". Metrics that it did not publish for that method, domain and split are skipped.
    """
    if source == "paper":
        table = PAPER.get(row["domain"], {}) if row["split"] == BOTH_SPLITS else {}
    else:
        table = REPLICATION.get((row["domain"], row["split"]), {})
    if (published := table.get(row["method"])) is None:
        return
    labels = {"source": source, **{key: row[key] for key in ("domain", "split", "method")}}
    for measure in ("p", "top1"):
        for quartile, published_value in zip(QUARTILES, getattr(published, measure) or (), strict=False):
            name = f"{measure}_{quartile}"
            standard_error = row[f"{name}_sd"] / math.sqrt(row["trajectories"])
            tolerance = float(np.fmax(2 * standard_error, _MIN_TOLERANCE))
            yield {
                **labels,
                "measure": measure,
                "quartile": quartile,
                "ours": row[name],
                "theirs": published_value,
                "tolerance": tolerance,
                "agrees": bool(abs(row[name] - published_value) <= tolerance),
            }
    for measure in COSTS:
        if (published_value := getattr(published, measure)) is not None:
            agrees = None  # times come from another machine, and BIRL's iteration count is a setting
            if measure == "nodes" and not row["method"].startswith("birl"):
                agrees = bool(published_value / _NODE_FACTOR <= row[measure] <= published_value * _NODE_FACTOR)
            values = {"ours": row[measure], "theirs": published_value, "agrees": agrees}
            yield {**labels, "measure": measure, "quartile": "", **values}


def compute_correlations(pairs: Sequence[Row]) -> list[Row]:
    """Return Pearson's r between the measured and published values in `pairs`, for each source and measure.

    Each row has r over all methods, and over sips-paper alone.
    """
    rows = []
    for (source, measure), group in group_by_fields(pairs, "source", "measure").items():
        count, r = _correlate_pairs(group)
        paper_count, paper_r = _correlate_pairs([pair for pair in group if pair["method"] == "sips-paper"])
        statistics = {"values": count, "r": r, "sips_paper_values": paper_count, "sips_paper_r": paper_r}
        rows.append({"source": source, "measure": measure, **statistics})
    return rows


def _correlate_pairs(pairs: Sequence[Row]) -> tuple[int, float]:
    """Return the number of `pairs` used, and Pearson's r between their measured and published values.

    Times and node counts are correlated as logarithms, without the pairs that have a 0. r is NaN for under three pairs,
    or if either side is constant.
    """
    values = np.array([(pair["ours"], pair["theirs"]) for pair in pairs])
    if pairs and pairs[0]["measure"] in COSTS:
        values = np.log(values[(values > 0).all(axis=1)])
    is_defined = len(values) > 2 and np.ptp(values, axis=0).all()
    return len(values), np.corrcoef(values.T)[0, 1] if is_defined else np.nan


def format_findings(pairs: Sequence[Row]) -> list[str]:
    """Return sentences on which published values in `pairs` are reproduced, by source and method."""
    findings = []
    for (source, method), group in group_by_fields(pairs, "source", "method").items():
        accuracy_pairs = [pair for pair in group if pair["quartile"]]
        mismatches = [pair for pair in accuracy_pairs if not pair["agrees"]]
        higher_count = sum(pair["ours"] > pair["theirs"] for pair in mismatches)
        text = (
            f"{method} agrees with {len(accuracy_pairs) - len(mismatches)} of the {source}'s "
            f"{len(accuracy_pairs)} figures for accuracy."
        )
        if mismatches:
            labels = (
                f"{_format_dataset_label(subgroup[0])} {_LABELS[measure]} at "
                + ", ".join(pair["quartile"].upper() for pair in subgroup)
                for (*_, measure), subgroup in group_by_fields(mismatches, "domain", "split", "measure").items()
            )
            text += (
                f" Not reproduced, with ours higher in {higher_count} and lower in "
                f"{len(mismatches) - higher_count}: {join_items(labels)}."
            )
        if node_pairs := [pair for pair in group if not pair["quartile"] and pair["agrees"] is not None]:
            text += (
                f" N is within a factor of {_NODE_FACTOR} in "
                f"{sum(pair['agrees'] for pair in node_pairs)} of {len(node_pairs)} rows."
            )
        findings.append(text)
    time_pairs = [pair for pair in pairs if pair["measure"] == "average_seconds" and pair["ours"] > 0]
    if ratios := [pair["theirs"] / pair["ours"] for pair in time_pairs]:
        findings.append(
            f"The paper's time for a step (AC) is {format_number(min(ratios))} to {format_number(max(ratios))} "
            "times ours, on another machine."
        )
    return findings


def _format_dataset_label(pair: Row) -> str:
    """Return the domain title of the row `pair`, with "(optimal)" or "(suboptimal)" unless it covers both splits."""
    return DOMAINS[pair["domain"]] + ("" if pair["split"] == BOTH_SPLITS else f" ({pair['split']})")


def _build_table(pairs: Sequence[Row], source: str) -> ReportTable:
    """Return a table of each measured value in `pairs` above its published one, with mismatches highlighted.

    `source`, "paper" or "replication", is named in the caption.
    """
    groups, header = defaultdict(list), []
    for (*_, method), group in group_by_fields(pairs, "domain", "split", "method").items():
        cells, header = [Cell(method)], ["Method"]
        for pair in group:
            formatter: Callable[[float], str] = format_fraction if pair["quartile"] else format_number
            is_time = pair["measure"].endswith("seconds")
            measured, published = (formatter(pair[key] * (1000 if is_time else 1)) for key in ("ours", "theirs"))
            cells.append(Cell(measured, published, pair["agrees"] is False))
            header.append(f"{_LABELS[pair['measure']]} {pair['quartile'].upper()}{'(ms)' * is_time}")
        groups[_format_dataset_label(group[0])].append(cells)
    caption = (
        f"Ours, with the {source}'s figure (copied at second hand) underneath. Marked: accuracy "
        f"that differs by more than the tolerance, which is two standard errors over trajectories "
        f"and at least {format_fraction(_MIN_TOLERANCE)}; N that differs by more than a factor of "
        f"{_NODE_FACTOR}."
    )
    return ReportTable(caption, header, groups)


def _build_correlation_table(correlations: Sequence[Row]) -> ReportTable:
    """Return the report table of the rows of `compute_correlations` in `correlations`, grouped by publication."""

    def format_cells(row: Row) -> list[Cell]:
        """Return the cells of `row`: its measure, then r over all methods and over sips-paper alone."""
        value_cells = (
            Cell(format_fraction(row[f"{prefix}r"]), f"of {row[f'{prefix}values']}") for prefix in ("", "sips_paper_")
        )
        return [Cell(_LABELS[row["measure"]]), *value_cells]

    caption = (
        "Pearson's r between our figures and theirs, over the number of values shown. Costs are "
        "correlated as logarithms, without those published as 0.00. The paper's N for Bayesian IRL "
        "is a setting that we copy, so agreement there shows nothing."
    )
    groups = {
        f"With the {source}": [*map(format_cells, group)]
        for (source,), group in group_by_fields(correlations, "source").items()
    }
    return ReportTable(caption, ["Measure", "All methods", "sips-paper alone"], groups)


def _get_plot_style(method: str) -> dict[str, Any]:
    """Return the colour and marker keywords for plotting `method`."""
    index = _METHODS.index(method)
    return {"color": COLOURS[index], "marker": MARKERS[index], "markersize": 5}


def _add_legend(figure: Figure, axes: Sequence[Axes]) -> None:
    """Add to `figure` one legend for all `axes`, and hide their top and right spines."""
    handles = {label: handle for ax in axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=4, frameon=False)
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)


def _create_panels(panel_count: int, column_count: int, height: float) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `panel_count` axes, in rows of `column_count` that are `height` inches tall."""
    row_count = math.ceil(panel_count / column_count)
    figure = new_figure(2.8 * column_count, height * row_count + 0.4)
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(panel_count)]


def _plot_quartiles(pairs: Sequence[Row]) -> Figure:
    """Return a figure of the true goal's measured and published posterior at each quartile, from `pairs`.

    There is a panel for each publication, domain and split.
    """
    panels = group_by_fields([pair for pair in pairs if pair["measure"] == "p"], "source", "domain", "split")
    figure, axes = _create_panels(len(panels), 3, 2.6)
    for ax, group in zip(axes, panels.values(), strict=True):
        for index, ((method,), series) in enumerate(group_by_fields(group, "method").items()):
            measured, published, tolerances = np.transpose([*map(itemgetter("ours", "theirs", "tolerance"), series)])
            positions = np.arange(3) + 0.06 * (index - 1)
            ax.errorbar(positions, measured, tolerances, elinewidth=0.8, label=method, **_get_plot_style(method))
            ax.plot(positions, published, linestyle="--", markerfacecolor="white", **_get_plot_style(method))
        ax.set_xticks(range(3), [quartile.upper() for quartile in QUARTILES])
        ax.set(ylim=(0, 1.05), ylabel="P(true goal)")
        ax.set_title(f"{_format_dataset_label(group[0])}\nand the {group[0]['source']}", fontsize=10)
    _add_legend(figure, axes)
    return figure


def _plot_scatter(pairs: Sequence[Row], correlations: Sequence[Row]) -> Figure:
    """Return scatter plots of the measured against the published values in `pairs`, one for each of `correlations`."""
    panels = group_by_fields(pairs, "source", "measure")
    figure, axes = _create_panels(len(panels), 4, 2.7)
    for ax, group, row in zip(axes, panels.values(), correlations, strict=True):
        is_cost = row["measure"] in COSTS
        plotted_pairs = [pair for pair in group if not is_cost or min(pair["ours"], pair["theirs"]) > 0]
        for (method,), subgroup in group_by_fields(plotted_pairs, "method").items():
            points = ([pair[key] for pair in subgroup] for key in ("theirs", "ours"))
            ax.plot(*points, linestyle="none", label=method, **_get_plot_style(method))
        ax.set(xlabel=f"the {row['source']}", ylabel="ours")
        if is_cost:
            ax.set(xscale="log", yscale="log")
            ax.tick_params(which="minor", labelbottom=False, labelleft=False)
            for limits, set_limits in (ax.get_xlim(), ax.set_xlim), (ax.get_ylim(), ax.set_ylim):
                low, high = np.log10(limits)
                set_limits(10 ** np.floor(low), 10 ** np.ceil(high))
        else:
            ax.set(xlim=(0, 1.04), ylim=(0, 1.04))
        x_limits = ax.get_xlim()
        ax.plot(x_limits, x_limits, color="#9AA1AC", linewidth=0.8, zorder=0)
        unit = " in seconds" * row["measure"].endswith("seconds")
        ax.set_title(f"{_LABELS[row['measure']]}{unit}: r = {format_fraction(row['r'])}", fontsize=10)
    _add_legend(figure, axes)
    return figure
