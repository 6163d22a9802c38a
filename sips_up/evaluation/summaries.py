"""Aggregates of one method on one group of cases: means, intervals, and differences from a baseline method."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sips_up.evaluation.human import Agreement, compute_agreement_by_category
from sips_up.evaluation.measures import ACCURACY_MEASURES, MEASURES, CaseMetrics, compute_case_metrics
from sips_up.evaluation.metrics import Estimate, average_over_domains
from sips_up.evaluation.statistics import Interval, compute_interval
from sips_up.recognition.result import Record, Result

COST_MEASURES = ("load_seconds", "start_seconds", "marginal_seconds", "average_seconds", "nodes")
type Intervals = Mapping[str, Interval]  # by measure


class Summary(NamedTuple):
    """One method's results on one group of cases. Each accuracy and cost is a mean over domains of means over cases."""

    group: str
    method: str
    oracle: bool
    cases: int  # the number that finished without an error
    failed: int
    accuracy: dict[str, Estimate]  # by accuracy measure, at each of SCORED_STEPS; empty if no case has a true goal
    log_loss: Estimate
    costs: dict[str, Estimate]
    agreement: dict[str | None, Agreement]  # with human judgements, by category; the key None covers all cases
    intervals: Intervals
    differences: Intervals  # from the first method, on the cases that both finished
    flat: Intervals  # of a uniform posterior on the group's cases

    @property
    def label(self) -> str:
        """The method's label in tables, followed by "(oracle)" if it sees the whole trajectory in advance."""
        return f"{self.method} (oracle)" if self.oracle else self.method


def summarise_records(
    records: Sequence[Record], group: str = "", cases: Sequence[CaseMetrics] | None = None
) -> Summary:
    """Return the mean accuracy and cost of one method's `records`, as the summary of the group named `group`.

    Its `differences` from another method and its uniform baseline `flat` are left empty. `cases` holds the metrics of
    the records without an error; if it is None, they are computed here.
    """
    finished_records = [record for record in records if "error" not in record]
    cases = list(map(compute_case_metrics, finished_records)) if cases is None else cases
    scored_cases = [case for case in cases if case.scores]
    domains = [case.domain for case in scored_cases]
    case_costs = [(_compute_costs(case.result), case.domain) for case in cases]
    costs = {}
    for name in COST_MEASURES:
        cost_domain_pairs = [(cost[name], domain) for cost, domain in case_costs if name in cost]
        costs[name] = average_over_domains(
            [cost for cost, _ in cost_domain_pairs], [domain for _, domain in cost_domain_pairs]
        )
    return Summary(
        group=group,
        method=records[0]["method"],
        oracle=any(case.result.oracle for case in cases),
        cases=len(finished_records),
        failed=len(records) - len(finished_records),
        accuracy={
            name: average_over_domains([getattr(case.scores, name) for case in scored_cases], domains)
            for name in ACCURACY_MEASURES
            if scored_cases
        },
        log_loss=average_over_domains([case.values["log_loss"] for case in scored_cases], domains),
        costs=costs,
        agreement=compute_agreement_by_category(finished_records),
        intervals=compute_intervals(cases),
        differences={},
        flat={},
    )


def compute_intervals(cases: Sequence[CaseMetrics], measures: Iterable[str] = MEASURES) -> dict[str, Interval]:
    """Return the mean and 95% interval over `cases` of each of `measures` that at least one case has."""
    problem_ids = _encode_labels(case.problem for case in cases)
    domain_ids = _encode_labels(case.domain for case in cases)
    intervals = {}
    for name in measures:
        if indices := [index for index, case in enumerate(cases) if name in case.values]:
            values = [cases[index].values[name] for index in indices]
            intervals[name] = compute_interval(values, problem_ids[indices], domain_ids[indices])
    return intervals


def compute_paired_differences(
    cases: Sequence[CaseMetrics], baseline_cases: Sequence[CaseMetrics], measures: Sequence[str]
) -> dict[str, Interval]:
    """Return, by measure, the interval of the values of `cases` minus those of the same cases in `baseline_cases`."""
    baseline_by_case = {case.case: case.values for case in baseline_cases}
    paired_cases = [
        case._replace(values={name: value - baseline[name] for name, value in case.values.items() if name in baseline})
        for case in cases
        if (baseline := baseline_by_case.get(case.case))
    ]
    return compute_intervals(paired_cases, measures)


def _encode_labels(labels: Iterable[str]) -> np.ndarray:
    """Return an integer id for each of `labels`, numbered in order of first appearance."""
    id_by_label: dict[str, int] = {}
    return np.array([id_by_label.setdefault(label, len(id_by_label)) for label in labels])


def _compute_costs(result: Result) -> dict[str, float]:
    """Return the CPU seconds and search nodes of `result`, by name in `COST_MEASURES`.

    `marginal_seconds` is the mean time of a step, and `average_seconds` adds the start-up time divided over the steps.
    Both are omitted if there are no steps.
    """
    costs = {
        "load_seconds": result.load_seconds - result.start_seconds,
        "start_seconds": result.start_seconds,
        "nodes": result.nodes,
    }
    if step_seconds := result.step_seconds:
        costs["marginal_seconds"] = sum(step_seconds) / len(step_seconds)
        costs["average_seconds"] = (result.start_seconds + sum(step_seconds)) / len(step_seconds)
    return costs
