"""Running and timing a method over a trajectory, and the record of its results."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Self

import numpy as np

from sips_up.compilation import clock
from sips_up.compilation.clock import kernel_load_timer, prepare_numba, read_cpu_seconds
from sips_up.errors import InputError, check_flag
from sips_up.loading.observations.plans import read_sorted_observations
from sips_up.loading.sources import FilePath, Source
from sips_up.planning.observations import Observation
from sips_up.planning.tasks.labels import build_goal_labels
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition import registry
from sips_up.recognition.goal_set_history import GoalSummaryHistory
from sips_up.recognition.observer import Step
from sips_up.recognition.plausible import find_plausible_goals

FORMAT_VERSION = 1
_MAX_DISPLAYED_GOALS, _MAX_DISPLAYED_ROWS = 10, 60  # in a notebook table

type Record = dict[str, Any]


@dataclass(eq=False)
class Result:
    """A method's output for a whole trajectory. It has the fields of the result record, such as `posteriors`, and
    displays as a table in a notebook. `record()` and `from_record` convert it.

    Seconds are CPU time.
    """

    goals: tuple[str, ...]
    posteriors: Floats  # row 0 is the prior, and row t follows t observations
    method: str
    load_seconds: float = 0.0  # time outside the steps; a caller that read files adds its own
    start_seconds: float = 0.0  # the part of `load_seconds` spent in the method's start-up, such as search
    step_seconds: list[float] = field(default_factory=list)
    nodes: int = 0
    diagnostics: list[Mapping[str, Any]] = field(default_factory=list)  # one per observation
    observations: list[str] = field(default_factory=list)
    goal_ids: tuple[int, ...] = ()  # duplicate goals have the same id
    oracle: bool = False  # the method saw the whole trajectory in advance
    case: str | None = None
    true_goal: int | None = None
    labels: tuple[str, ...] = ()  # the display name of each goal
    queries: dict[str, list[float]] = field(default_factory=dict)  # by formula, its probability at each row
    marginals: dict[str, list[float]] = field(default_factory=dict)  # by formula, P(the goal includes it) at each row
    # With sampled goal sets, `goals` are the most probable ones found, and `posteriors` is conditioned on the goal
    # being one of them. `coverage` is the probability of that condition at each row.
    coverage: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Derive `labels` from `goals` if none were given, and raise `InputError` if their lengths differ."""
        self.labels = tuple(self.labels) or build_goal_labels(self.goals)
        if len(self.labels) != len(self.goals):
            raise InputError(f"there are {len(self.labels)} labels for {len(self.goals)} goals")

    @property
    def plausible(self) -> list[int]:
        """The indices into `goals` of those whose final posterior passes the threshold of `find_plausible_goals`."""
        return find_plausible_goals(self.posteriors[-1], self.goal_ids)

    def record(self) -> Record:
        """Return the result record, as JSON-serializable values."""
        return {
            "format": FORMAT_VERSION,
            "case": self.case,
            "method": self.method,
            "goals": list(self.goals),
            "labels": list(self.labels),
            "true_goal": self.true_goal,
            "posteriors": self.posteriors.tolist(),
            "plausible": self.plausible,
            "load_seconds": self.load_seconds,
            "start_seconds": self.start_seconds,
            "step_seconds": list(self.step_seconds),
            "nodes": int(self.nodes),
            "goal_ids": list(self.goal_ids),
            "oracle": self.oracle,
            "observations": list(self.observations),
            "diagnostics": [dict(step) for step in self.diagnostics],
            "queries": self.queries,
            **{name: values for name in ("marginals", "coverage") if (values := getattr(self, name))},
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Return the `Result` stored in `record`. Keys that are not fields of `Result` are ignored."""
        if record.get("format") != FORMAT_VERSION:
            raise InputError(f"not a result record of format {FORMAT_VERSION}")
        if "error" in record:
            raise InputError(f"the case failed: {record['error']}", record.get("case"))
        field_values = {name: record[name] for name in cls.__dataclass_fields__ if name in record}
        try:
            field_values["goals"] = tuple(record["goals"])
            field_values["goal_ids"] = tuple(record.get("goal_ids", ()))
            rows = np.array(record["posteriors"], dtype=np.float64)
            field_values["posteriors"] = rows.reshape(len(rows), len(field_values["goals"]))
            return cls(**field_values)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"a damaged result record: {error}") from None

    def _repr_html_(self) -> str:
        """Return an HTML table of the most probable goals' posteriors, without the middle rows of a long result."""
        displayed_goals = np.sort(np.argsort(-self.posteriors[1:].sum(axis=0), kind="stable")[:_MAX_DISPLAYED_GOALS])
        row_labels = dict(enumerate(["prior", *self.observations]))
        row_count, edge_row_count = len(self.posteriors), _MAX_DISPLAYED_ROWS // 2
        rows = []
        for step, posterior in enumerate(self.posteriors):
            if step < edge_row_count or step >= row_count - edge_row_count:
                cells = "".join(_format_probability_cell(posterior[goal]) for goal in displayed_goals)
                rows.append(f"<tr><th>{step}</th><td>{_format_code_html(row_labels.get(step, ''))}</td>{cells}</tr>")
            elif step == edge_row_count:
                rows.append(f'<tr><td colspan="{len(displayed_goals) + 2}">…</td></tr>')
        header_cells = "".join(
            f"<th>{_format_code_html(self.labels[goal])}{' ✓' if goal == self.true_goal else ''}</th>"
            for goal in displayed_goals
        )
        caption = escape(self.method)
        if len(displayed_goals) < len(self.goals):
            caption += f": the {len(displayed_goals)} likeliest of {len(self.goals)} goals"
        return (
            f"<table><caption>{caption}</caption>"
            f"<thead><tr><th>step</th><th>observation</th>{header_cells}</tr></thead>"
            f"<tbody>{''.join(rows)}</tbody></table>"
        )


def format_json_line(record: Mapping[str, Any]) -> str:
    """Return `record` as one line of strict JSON: NumPy values become built-in ones, and infinity and NaN null."""
    text = json.dumps(record, default=lambda value: value.tolist())
    if "NaN" in text or "Infinity" in text:
        return json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text


def _format_code_html(text: str) -> str:
    """Return `text` escaped, in an HTML code element."""
    return f"<code>{escape(text)}</code>"  # MathJax ignores a `$` inside <code>


def _format_probability_cell(probability: float) -> str:
    """Return an HTML table cell that shows `probability` and is shaded in proportion to it."""
    return f'<td style="background:rgba(0,114,178,{probability / 2:.2f})">{probability:.3f}</td>'


class TimedObserver:
    """An observer whose start-up and steps are timed. It keeps no history, so its memory use is constant.

    The time to load a kernel counts toward `load_seconds`, whichever step first calls it. An observer with a long-lived
    child process reports that CPU time in an attribute `foreign_seconds`; a child that has been waited for is already
    counted.
    """

    def __init__(
        self,
        task: Task,
        method: registry.MethodLike,
        settings: Mapping[str, Any],
        trajectory: Sequence[Observation] = (),
        checkpoint: FilePath | None = None,
    ) -> None:
        """Start an observer of `method` with `settings`, and time that. With `checkpoint`, resume from that file.

        `trajectory` is not observed here. It is checked for unsupported forms, and passed to a method that has
        `sees_future`.
        """
        start_time = read_cpu_seconds()
        registry.find_method(method)  # import time is excluded from `start_seconds`
        prepare_numba()
        method_start_time = read_cpu_seconds() - kernel_load_timer.seconds
        self.observer = registry.start(task, method, **settings)
        try:
            for observation in trajectory:
                self.observer.check_observation_supported(observation)
            if checkpoint is not None:
                self.observer.resume(checkpoint)
            if self.observer.sees_future:
                self.observer.preview(trajectory)
            self.queries = self.observer.queries  # query probabilities that match the last posterior returned
        except BaseException:
            self.observer.close()
            raise
        ready_time = self._read_clock()
        self.start_seconds = ready_time - method_start_time
        self._load_seconds_offset = ready_time - start_time  # start-up time, minus all kernel load time so far

    @property
    def load_seconds(self) -> float:
        """The CPU seconds spent in start-up, plus all that this process has spent loading compiled kernels since."""
        return self._load_seconds_offset + kernel_load_timer.seconds

    def time_observation(self, observation: Observation) -> tuple[Step, float]:
        """Process `observation`, and return its `Step` and the CPU seconds that it took, excluding kernel loading."""
        start_time = self._read_clock()
        step, self.queries = self.observer.observe(observation), self.observer.queries
        return step, self._read_clock() - start_time

    def time_final_posterior(self) -> tuple[Floats, float]:
        """Return the posterior given that the agent has stopped, and the CPU seconds it took. Update `queries` too."""
        start_time = self._read_clock()
        posterior = self.observer.finished()
        self.queries = self.observer.evaluate_queries_if_stopped()
        return posterior, self._read_clock() - start_time

    def close(self) -> None:
        """Release the observer's child processes and temporary files."""
        self.observer.close()

    def _read_clock(self) -> float:
        """Return the CPU seconds used so far, including child processes and excluding kernel loading."""
        child_process_seconds = getattr(self.observer, "foreign_seconds", 0.0) if clock.COUNTS_CPU else 0.0
        return read_cpu_seconds() + child_process_seconds - kernel_load_timer.seconds


def recognize(
    task: Task,
    observations: Iterable[Observation | str] | str | Source,
    method: registry.MethodLike = registry.DEFAULT_METHOD,
    finished: bool = False,
    *,
    checkpoint: FilePath | None = None,
    progress: Callable[[int, int], None] | None = None,
    **settings: Any,
) -> Result:
    """Run `method` over all `observations`, and return a `Result`. Lines of text are parsed as in an observations file.

    `finished` declares that the agent then stopped, which affects the last row only. With `checkpoint`, the
    observations follow those in that file, which is replaced at the end. `progress` is called with the number of
    observations processed and their total.
    """
    check_flag("finished", finished)
    start_time = read_cpu_seconds()
    trajectory = [] if checkpoint else read_sorted_observations(task, observations)
    parse_seconds = read_cpu_seconds() - start_time
    timed_observer = TimedObserver(task, method, settings, trajectory, checkpoint)
    try:
        if checkpoint:  # the restored task may have more goals and objects
            task = timed_observer.observer.task
            trajectory = read_sorted_observations(task, observations)
        posteriors = np.empty((len(trajectory) + 1, len(task.goal_names)))
        posteriors[0] = timed_observer.observer.posterior
        step_seconds, diagnostics, query_rows = [], [], [timed_observer.queries]
        summaries = GoalSummaryHistory(task, timed_observer.observer.summarize_goals)
        summaries.add_summary()
        for row, observation in enumerate(trajectory, 1):
            step, seconds = timed_observer.time_observation(observation)
            posteriors[row] = step.posterior
            step_seconds.append(seconds)
            diagnostics.append(step.diagnostics)
            query_rows.append(timed_observer.queries)
            summaries.add_summary()
            if progress:
                progress(row, len(trajectory))
        if checkpoint:
            timed_observer.observer.save(checkpoint)
        if finished and trajectory:
            posteriors[-1], seconds = timed_observer.time_final_posterior()
            step_seconds[-1] += seconds
            query_rows[-1] = timed_observer.queries
            summaries.add_summary(finished=True)
        result = Result(
            goals=task.goal_names,
            labels=task.labels,
            posteriors=posteriors,
            method=registry.get_method_name(method),
            load_seconds=parse_seconds + timed_observer.load_seconds,
            start_seconds=timed_observer.start_seconds,
            step_seconds=step_seconds,
            nodes=timed_observer.observer.nodes,
            diagnostics=diagnostics,
            observations=[observation.text for observation in trajectory],
            goal_ids=task.goal_ids,
            oracle=timed_observer.observer.sees_future,
            queries={formula: [row[formula] for row in query_rows] for formula in query_rows[0]},
        )
        return replace(result, **summaries.build_result_fields())
    finally:
        timed_observer.close()
