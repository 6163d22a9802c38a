"""The named evaluation measures, and their values for one case."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sips_up.errors import InputError, format_suggestion
from sips_up.evaluation.metrics import Scores, compute_log_loss, compute_scores, compute_set_scores
from sips_up.evaluation.records import get_case_path
from sips_up.recognition.result import Record, Result

SCORED_STEPS = ("Q1", "Q2", "Q3", "last")
ACCURACY_MEASURES = frozendict(
    {"p": "P", "precision": "precision", "strict": "top-1 strict", "ties_win": "top-1 with ties"}
)
SET_MEASURES = ("accuracy", "spread", "agreement")
MEASURES = frozendict(
    {  # name: title
        **{
            f"{name}_{step.lower()}": f"{title} {step}"
            for name, title in ACCURACY_MEASURES.items()
            for step in SCORED_STEPS
        },
        "log_loss": "log loss",
        **{name: name for name in SET_MEASURES},
    }
)
DEFAULT_MEASURES = ("p_q1", "p_q2", "p_q3", "precision_last", "agreement")


class CaseMetrics(NamedTuple):
    """One method's result on one case, with the value of each measure."""

    case: str
    domain: str
    problem: str
    result: Result
    scores: Scores | None  # None without a true goal
    values: dict[str, float]  # by measure name; measures that are undefined for the case are omitted


def validate_measures(names: Sequence[str] | str) -> tuple[str, ...]:
    """Return `names` without duplicates, or the default measures if it is empty. Reject an unknown name."""
    names = [names] if isinstance(names, str) else names
    for name in names:
        if name not in MEASURES:
            hint = format_suggestion(name, MEASURES) or f"; choose from {', '.join(MEASURES)}"
            raise InputError(f"unknown measure '{name}'{hint}")
    return tuple(dict.fromkeys(names)) or DEFAULT_MEASURES


def compute_case_metrics(record: Record, use_uniform_posterior: bool = False) -> CaseMetrics:
    """Return the accuracy measures of the result `record`, which must have no error.

    With `use_uniform_posterior`, score a uniform posterior over its distinct goals instead of its own posteriors.
    """
    result, plausible = Result.from_record(record), record.get("plausible", ())
    if use_uniform_posterior:
        _, goal_ids, duplicate_counts = np.unique(
            result.goal_ids or result.goals, return_inverse=True, return_counts=True
        )
        result = replace(result, posteriors=(1 / duplicate_counts[goal_ids] / len(duplicate_counts))[None])
        plausible = ()
    values = compute_set_scores(result, record.get("solution", ()), plausible)._asdict()
    case_scores = None if result.true_goal is None else compute_scores(result)
    if case_scores:
        step_scores = np.ravel([getattr(case_scores, name) for name in ACCURACY_MEASURES]).tolist()
        values |= zip(MEASURES, step_scores, strict=False)
        values["log_loss"] = compute_log_loss(result)
    return CaseMetrics(
        case=str(get_case_path(record).absolute()) if record.get("case") else "",
        domain=record.get("domain") or "",
        # Records without a `problem` field count as one problem if they have the same goals.
        problem=record.get("problem") or "\n".join(sorted(result.goals)),
        result=result,
        scores=case_scores,
        values={name: value for name in MEASURES if not math.isnan(value := values.get(name, math.nan))},
    )
