"""Result records compared by group and method, and written as CSV or as a data frame."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from sips_up.errors import InputError
from sips_up.evaluation import export
from sips_up.evaluation.measures import (
    ACCURACY_MEASURES,
    MEASURES,
    SCORED_STEPS,
    SET_MEASURES,
    CaseMetrics,
    compute_case_metrics,
    validate_measures,
)
from sips_up.evaluation.methods import UNIFORM_BASELINE_LABEL
from sips_up.evaluation.metrics import Calibration, Estimate, compute_calibration
from sips_up.evaluation.records import get_case_path
from sips_up.evaluation.spreadsheets import write_csv_rows
from sips_up.evaluation.statistics import Interval, apply_holm_correction
from sips_up.evaluation.summaries import Summary, compute_intervals, compute_paired_differences, summarise_records
from sips_up.recognition.result import Record

RESAMPLING_UNITS = ("problem", "case")
_NAN_INTERVAL = Interval(math.nan, math.nan, math.nan, math.nan, 0, 0)
OVERALL_GROUP = "all domains"
GROUPINGS: frozendict[str, Callable[[Record], str | None]] = frozendict(
    {
        "domain": lambda record: record.get("domain"),  # an unreadable case has none
        "folder": lambda record: str(get_case_path(record).parent),
        "split": lambda record: get_case_path(record).absolute().parent.name,
    }
)


class Comparison(list[Summary]):
    """A list with a summary for each group and method, followed by overall summaries if there are several domains."""

    def __init__(
        self,
        summaries: Iterable[Summary],
        cases: dict[str, list[CaseMetrics]],
        by: str,
        measures: Sequence[str],
        resample: str,
    ) -> None:
        """Store `summaries` as the list's items, and the `by`, `measures` and `resample` that `compare` used.

        `cases` maps each method's label to the metrics of its error-free cases. Its first method is the baseline.
        """
        super().__init__(summaries)
        self.cases = cases  # by method label, the cases that finished without an error
        self.by, self.measures, self.resample = by, measures, resample

    def build_tables(self) -> list[export.Table]:
        """Return two tables: the means of the selected measures, and their differences from the first method."""
        baseline_label = next(iter(self.cases), "")
        return [
            export.build_means_table(self, self.measures, self.by, self.resample),
            export.build_differences_table(self, baseline_label, self.by, self.resample),
        ]

    def to_latex(self) -> str:
        """Return the non-empty tables of means and paired differences as LaTeX."""
        return export.render_latex(table for table in self.build_tables() if table.sections)

    def to_markdown(self) -> str:
        """Return the non-empty tables of means and paired differences as Markdown."""
        return export.render_markdown(table for table in self.build_tables() if table.sections)

    def to_frame(self) -> pd.DataFrame:
        """Return a data frame with a row for each group, method and measure, including any paired difference."""
        rows, uniform_by_group = [], {summary.group: summary.flat for summary in self}
        for summary in self:
            key_columns = {"group": summary.group, "method": summary.method}
            for name, interval in summary.intervals.items():
                difference = summary.differences.get(name, _NAN_INTERVAL)
                rows.append(key_columns | _build_mean_columns(name, interval) | _build_difference_columns(difference))
            for name, cost in summary.costs.items():
                rows.append(key_columns | {"measure": name, "mean": float(cost.mean)})
        for group, uniform_intervals in uniform_by_group.items():
            rows += [
                {"group": group, "method": UNIFORM_BASELINE_LABEL} | _build_mean_columns(*item)
                for item in uniform_intervals.items()
            ]
        return pd.DataFrame(rows)

    def cases_frame(self) -> pd.DataFrame:
        """Return a data frame with a row for each method and error-free case, and a column for each measure."""
        return pd.DataFrame(
            {"method": method, "case": case.case, "domain": case.domain, "problem": case.problem, **case.values}
            for method, cases in self.cases.items()
            for case in cases
        )

    def reliability(self) -> dict[str, Calibration]:
        """Return, by method label, how well the most probable goal's probability predicts that it is the true goal.

        This pools the posteriors at the three quartiles and at the end of each case that has a true goal.
        """
        return {
            method: compute_calibration(
                [scores.confidence for scores in case_scores], [scores.precision for scores in case_scores]
            )
            for method, cases in self.cases.items()
            if (case_scores := [case.scores for case in cases if case.scores])
        }

    def _repr_markdown_(self) -> str:
        """Return the Markdown that Jupyter displays."""
        return self.to_markdown()


def compare(
    records: Iterable[Record], by: str = "domain", measures: Sequence[str] = (), resample: str = "problem"
) -> Comparison:
    """Summarise `records` by group and method, and test each method against the first on `measures`.

    `by` is "domain", "folder" (a case's parent directory) or "split" (that directory's name). `resample` is the
    independent unit of intervals and tests: "problem" or "case".
    """
    if by not in GROUPINGS:
        raise InputError(f"cannot group by '{by}'; choose from {', '.join(GROUPINGS)}")
    if resample not in RESAMPLING_UNITS:
        raise InputError(f"cannot resample by '{resample}'; choose from {', '.join(RESAMPLING_UNITS)}")
    measures, records = validate_measures(measures), list(records)

    def measure_record(record: Record, use_uniform_posterior: bool = False) -> CaseMetrics:
        """Return the metrics of `record`, or of a uniform posterior. Resampling by case makes each case a problem."""
        case = compute_case_metrics(record, use_uniform_posterior)
        return case._replace(problem=case.case) if resample == "case" else case

    cases = {index: measure_record(record) for index, record in enumerate(records) if "error" not in record}
    index_by_case = {case.case: index for index, case in cases.items()}
    uniform_by_case = {
        case: measure_record(records[index], use_uniform_posterior=True) for case, index in index_by_case.items()
    }
    methods = list(dict.fromkeys(record["method"] for record in records))

    def select_finished_cases(indices: Iterable[int], method: str) -> list[CaseMetrics]:
        """Return the metrics of the error-free records at `indices` in `records` whose label is `method`."""
        return [cases[index] for index in indices if index in cases and records[index]["method"] == method]

    summaries = []
    for group, indices in _group_records(records, by):
        case_paths = dict.fromkeys(cases[index].case for index in indices if index in cases)
        # A record of `:subsets` may hold only the most probable goals, so the uniform posterior is unknown.
        are_goals_enumerated = not any(records[index_by_case[case]].get("marginals") for case in case_paths)
        uniform_intervals = (
            compute_intervals([uniform_by_case[case] for case in case_paths]) if are_goals_enumerated else {}
        )
        baseline_cases = select_finished_cases(indices, methods[0])
        for method in methods:
            if method_records := [records[index] for index in indices if records[index]["method"] == method]:
                finished_cases = select_finished_cases(indices, method)
                differences = (
                    {} if method == methods[0] else compute_paired_differences(finished_cases, baseline_cases, measures)
                )
                summary = summarise_records(method_records, group, finished_cases)
                summaries.append(summary._replace(differences=differences, flat=uniform_intervals))
    cases_by_method = {method: select_finished_cases(cases, method) for method in methods}
    return Comparison(_correct_p_values(summaries), cases_by_method, by, measures, resample)


def _group_records(records: Sequence[Record], group_by: str) -> list[tuple[str, Sequence[int]]]:
    """Return (group name, indices into `records`) for each group under `group_by`, a key of `GROUPINGS`.

    A record without a domain is in no domain's group. If there are several groups and several domains, a last group
    holds all records.
    """
    indices_by_group = defaultdict(list)
    for index, record in enumerate(records):
        if (group := GROUPINGS[group_by](record)) is not None:
            indices_by_group[group].append(index)
    groups = sorted(indices_by_group, key=_make_natural_sort_key)
    names = _strip_common_parents(groups) if group_by == "folder" else {group: group for group in groups}
    named_groups: list[tuple[str, Sequence[int]]] = [(names[group], indices_by_group[group]) for group in groups]
    if len(groups) > 1 and len({record.get("domain") for record in records} - {None}) > 1:
        named_groups.append((OVERALL_GROUP, range(len(records))))
    return named_groups


def _correct_p_values(summaries: Sequence[Summary]) -> list[Summary]:
    """Return `summaries` with `p_corrected` set by Holm's method, treating all differences as one family of tests."""
    p_values = iter(
        apply_holm_correction(
            [difference.p for summary in summaries for difference in summary.differences.values()]
        ).tolist()
    )
    return [
        summary._replace(
            differences={
                name: difference._replace(p_corrected=next(p_values))
                for name, difference in summary.differences.items()
            }
        )
        for summary in summaries
    ]


def write_csv(summaries: Sequence[Summary], path: Path | str) -> None:
    """Write a row for each of `summaries` to the CSV file `path`. A column ending in `_se` is a standard error."""
    write_csv_rows([_build_csv_row(summary) for summary in summaries], path)


def _build_mean_columns(measure: str, interval: Interval) -> dict[str, Any]:
    """Return the data frame columns for the mean of `measure` and its `interval`."""
    field_names = ("mean", "low", "high", "cases", "problems")
    return {"measure": measure} | {name: getattr(interval, name) for name in field_names}


def _build_difference_columns(difference: Interval) -> dict[str, float]:
    """Return the columns for the paired `difference`: its mean, bounds and p-values."""
    bounds = {"difference": difference.mean, "difference_low": difference.low, "difference_high": difference.high}
    return bounds | {"p": difference.p, "p_corrected": difference.p_corrected}


def _build_csv_row(summary: Summary) -> dict[str, Any]:
    """Return the CSV row of `summary`, by column name."""
    row: dict[str, Any] = {name: getattr(summary, name) for name in ("group", "method", "oracle", "cases", "failed")}
    estimates = {
        f"{name}_{step.lower()}": Estimate(mean, error)
        for name in ACCURACY_MEASURES
        for step, mean, error in zip(
            SCORED_STEPS, *summary.accuracy.get(name, np.full((2, len(SCORED_STEPS)), np.nan)), strict=True
        )
    }
    for name, estimate in {**estimates, "log_loss": summary.log_loss, **summary.costs}.items():
        row[name], row[f"{name}_se"] = float(estimate.mean), float(estimate.error)
    for category, agreement in summary.agreement.items():
        name = "r" if category is None else f"r_{category}"
        row.update({name: agreement.r, f"{name}_low": agreement.low, f"{name}_high": agreement.high})
    row |= {name: summary.intervals.get(name, _NAN_INTERVAL).mean for name in SET_MEASURES}
    for name in MEASURES:
        interval = summary.intervals.get(name, _NAN_INTERVAL)
        uniform = summary.flat.get(name, _NAN_INTERVAL)
        row |= {f"{name}_low": interval.low, f"{name}_high": interval.high, f"{name}_flat": uniform.mean}
    for name, difference in summary.differences.items():
        row |= {f"{name}_{suffix}": value for suffix, value in _build_difference_columns(difference).items()}
    return row


def _strip_common_parents(directories: Sequence[str]) -> dict[str, str]:
    """Map each of `directories` to its path without the parents that all share. Its last component is always kept."""
    parts_by_depth = zip(*(Path(directory).parts[:-1] for directory in directories), strict=False)
    common_depth = len(list(takewhile(lambda names: len(set(names)) == 1, parts_by_depth)))
    return {directory: Path(*Path(directory).parts[common_depth:]).as_posix() for directory in directories}


def _make_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key for `name` that compares digit sequences as numbers, so that 30 precedes 100."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
