"""Fitting an agent to trajectories with known goals, with cross-validation over people."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sips_up.agents.mixture import Agent
from sips_up.agents.presets import AgentLike, named_agent, write_agent
from sips_up.errors import InputError, check_flag
from sips_up.evaluation.metrics import compute_quartile_rows
from sips_up.evaluation.statistics import compute_interval
from sips_up.fitting.datasets import (
    Example,
    check_goals_enumerable,
    load_case_examples,
    load_log_examples,
    report_failures,
)
from sips_up.fitting.feature_recording import FeatureRecording, record_features
from sips_up.fitting.feature_weights import LogLossObjective, build_goal_targets
from sips_up.fitting.parameter_search import DEFAULT_ROUNDS, check_rounds, optimize_agent, resolve_fold_count
from sips_up.fitting.parameters import get_fittable_parameters, replace_parameters, select_parameters
from sips_up.loading import find_cases, read_case
from sips_up.loading.sources import FilePath
from sips_up.loading.tables.event_logs import EventLog, LogLike
from sips_up.parallel.warning_capture import capture_warnings
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.registry import start as start_observer
from sips_up.recognition.sips import Sips

_GRADIENT_ROUNDS = 60
_REGULARIZATION = 1.0  # the penalty for moving a weight by 1 from its initial value, in units of one case's log loss

type ProgressCallback = Callable[[int, int], None]


class Gain(NamedTuple):
    """The mean reduction in log loss on held-out people, with its 95% interval."""

    mean: float
    low: float
    high: float


@dataclass(frozen=True)
class GoalFit:
    """An `agent` fitted to all examples from the agent `start`. Each array has the log loss of each example."""

    agent: Agent
    start: Agent
    examples: Sequence[Example]
    people: Sequence[str]  # each example's person, or its name if the person is unknown
    before: Floats  # under `start`
    fitted: Floats
    held_out: Floats  # each under a fit that excluded its person; empty with no folds

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that the fit changed by more than 1%."""
        before, after = get_fittable_parameters(self.start), get_fittable_parameters(self.agent)
        return [name for name in before if abs(before[name] - after[name]) > 0.01 * abs(before[name])]

    def log_loss(self) -> dict[str, float]:
        """Return the mean log loss of the true goal, at the quartiles of the trajectories, for each stage of the fit.

        The keys are `before` (the initial agent), `fitted` and, if there was cross-validation, `held_out`.
        """
        stages = {"before": self.before, "fitted": self.fitted, "held_out": self.held_out}
        return {name: float(losses.mean()) for name, losses in stages.items() if len(losses)}

    def gain(self) -> Gain | None:
        """Return the initial agent's mean log loss minus the held-out one, or None if there was no cross-validation.

        Its 95% interval resamples people.
        """
        if not len(self.held_out):
            return None
        return Gain(*compute_interval(self.before - self.held_out, self.people)[:3])

    def save(self, path: Path | str) -> None:
        """Write the fitted agent and its log losses to `path`, in the format that `--agent FILE` reads."""
        metadata = {"cases": len(self.examples), "parameters": self.parameters}
        write_agent(self.agent, path, fit=metadata | {"log_loss": self.log_loss()})


def fit_to_goals(
    cases: FilePath | Iterable[FilePath] | Sequence[Example] | Task,
    log: LogLike | EventLog | None = None,
    *,
    agent: AgentLike = "default",
    parameters: Sequence[str] = (),
    folds: int | None = None,
    rounds: int | None = None,
    progress: ProgressCallback | None = None,
    finished: bool = False,
    **settings: Any,
) -> GoalFit:
    """Fit an agent to trajectories whose goals are known, by the log loss of those goals.

    Give the paths of `cases`, or a task and an event `log` with a `goal` column. The fit starts from `agent`. By
    default the agent types (`dispositions`) are fitted, which takes three runs of the recogniser over the data. Named
    `parameters` take a run for each evaluation of the loss, as does an agent with `confusion` or a `report`. People are
    split into `folds` for cross-validation: up to four by default, and 0 for none. `rounds` limits the optimiser's
    steps. `progress` is called with the number of completed runs and their total. Every reported loss comes from the
    recogniser itself, with `finished` and these `settings`.
    """
    check_rounds(rounds)
    check_flag("finished", finished)
    initial_agent = named_agent(agent)
    needs_full_search = parameters or initial_agent.confusion or initial_agent.report
    parameter_names = select_parameters(initial_agent, parameters) if needs_full_search else []
    input_examples = _load_examples(cases, log)
    runner = _RecognizerRunner(settings, finished, progress, len(input_examples) * (2 if folds == 0 else 3))
    # An observer that follows Bayes' rule computes no features. A negligible bias makes it compute them.
    bias = initial_agent.dispositions[-1].bias or 1e-12
    recording_agent = replace_parameters(
        initial_agent, [(f"dispositions.{len(initial_agent.dispositions) - 1}.bias", bias)]
    )
    examples, recordings = runner.record_examples(initial_agent if parameter_names else recording_agent, input_examples)
    people = _list_person_ids(examples)
    person_indices = {person: index for index, person in enumerate(dict.fromkeys(people))}
    fold_count = resolve_fold_count(
        folds, len(person_indices), "case" if len(person_indices) == len(people) else "person"
    )
    example_folds = np.array([person_indices[person] % max(fold_count, 1) for person in people])
    if not (parameter_names or any(recording.features.any() for recording in recordings)):
        parameter_names = select_parameters(initial_agent, ["slip_prob", "fickle_prior", "goal_change_prob"])

    def fit_subset(indices: list[int]) -> Agent:
        """Return the agent fitted to the examples at `indices`."""
        training_set = [examples[index] for index in indices]
        if parameter_names:
            return optimize_agent(
                initial_agent,
                parameter_names,
                partial(runner.compute_residuals, training_set),
                rounds or DEFAULT_ROUNDS,
            )
        targets = [_build_loss_targets(example, 1 / len(training_set)) for example in training_set]
        objective = LogLossObjective([recordings[index] for index in indices], targets, recording_agent)
        return objective.fit_agent(initial_agent, rounds or _GRADIENT_ROUNDS, _REGULARIZATION / len(training_set))

    held_out_losses = np.empty(len(examples) if fold_count else 0)
    for fold in range(fold_count):
        test_indices = np.flatnonzero(example_folds == fold).tolist()
        fold_agent = fit_subset(np.flatnonzero(example_folds != fold).tolist())
        held_out_losses[test_indices] = runner.compute_losses(fold_agent, [examples[index] for index in test_indices])
    fitted_agent = fit_subset(list(range(len(examples))))
    initial_losses = np.array(list(map(_compute_log_loss, examples, recordings, strict=True)))
    return GoalFit(
        fitted_agent,
        initial_agent,
        examples,
        people,
        initial_losses,
        runner.compute_losses(fitted_agent, examples),
        held_out_losses,
    )


class _RecognizerRunner:
    """Runs the recogniser on examples, and reports progress toward the `total_runs` that are outside the optimiser."""

    def __init__(
        self, settings: Mapping[str, Any], finished: bool, progress: ProgressCallback | None, total_runs: int
    ) -> None:
        """Store the recogniser's `settings`, and whether each agent stopped after its last observation (`finished`).

        Unless it is None, `progress` is called after each run with the number of counted runs and `total_runs`.
        """
        self._settings, self._finished, self._progress = settings, finished, progress
        self._completed_runs, self._total_runs = 0, total_runs
        self._last_observer: Sips | None = None  # kept alive so that the next observer shares its caches

    def record_examples(
        self, agent: Agent, input_examples: Sequence[Example]
    ) -> tuple[list[Example], list[FeatureRecording]]:
        """Run the recogniser with `agent` on `input_examples`, and return the valid ones and a recording of each.

        An example that raises `InputError`, or whose true goal has a prior of 0, is logged and skipped. If all are
        invalid, the first error is raised.
        """
        examples, recordings, failures = [], [], []
        for example in input_examples:
            observer = self._create_observer(agent, example.task)  # outside `try`: invalid settings must stop the fit
            try:
                if not observer.prior[example.task.goal_ids[example.goal]]:
                    raise InputError("its true goal has a prior of 0", example.name)
                recordings.append(self._record_example(observer, example))
                examples.append(example)
            except InputError as error:
                failures.append(error)
            self._report_progress()
        report_failures(failures, len(input_examples))
        return examples, recordings

    def compute_losses(self, agent: Agent, examples: Sequence[Example], count_as_progress: bool = True) -> Floats:
        """Return the log loss of the true goal of each of `examples`, from the recogniser with `agent`.

        With `count_as_progress`, each example adds one to the completed runs that the progress callback reports.
        """
        losses = []
        for example in examples:
            recording = self._record_example(self._create_observer(agent, example.task), example)
            losses.append(_compute_log_loss(example, recording))
            self._report_progress(count_as_progress)
        return np.array(losses)

    def compute_residuals(self, examples: Sequence[Example], agent: Agent) -> list[Floats]:
        """Return for each of `examples` a one-element array with the square root of its log loss under `agent`."""
        return list(np.sqrt(self.compute_losses(agent, examples, count_as_progress=False))[:, None])

    def _create_observer(self, agent: Agent, task: Task) -> Sips:
        """Return a new observer of `task` with `agent` and the fit's settings, discarding any warnings."""
        with capture_warnings():
            observer = start_observer(task, agent=agent, **self._settings)
        assert isinstance(observer, Sips)
        self._last_observer = observer
        return observer

    def _record_example(self, observer: Sips, example: Example) -> FeatureRecording:
        """Pass `example` to `observer`, and return the features and posterior of each step.

        If the runner was created with `finished`, the last posterior assumes that the agent stopped there.
        """
        with capture_warnings():
            recording = record_features(observer, example.observations)
        if self._finished:
            recording.posteriors[-1] = np.bincount(example.task.goal_ids, observer.finished())
        return recording

    def _report_progress(self, count_as_progress: bool = True) -> None:
        """Call the progress callback, first counting one more completed run if `count_as_progress`."""
        self._completed_runs += count_as_progress
        if self._progress:
            self._progress(self._completed_runs, self._total_runs)


def _load_examples(cases: Any, log: LogLike | EventLog | None) -> list[Example]:
    """Return trajectories with known goals, ordered so that those of one task are adjacent.

    If `log` is None, `cases` is paths or `Example` objects. Otherwise `cases` is the `Task` of the event `log`.
    """
    if isinstance(cases, Task) != (log is not None):
        raise InputError("give the paths of cases, or a task and a log")
    if isinstance(cases, Task):
        examples = load_log_examples(cases, log if isinstance(log, EventLog) else EventLog(cases, log))
    else:
        inputs: list[Any] = [cases] if isinstance(cases, str | PathLike) else list(cases)
        are_examples = all(isinstance(item, Example) for item in inputs)
        examples = inputs if are_examples else load_case_examples(map(read_case, find_cases(inputs)))
    if not examples:
        raise InputError("no case there has a true goal")
    for example in examples:
        check_goals_enumerable(example.task)
    first_index_by_task = {id(example.task): index for index, example in reversed(list(enumerate(examples)))}
    return sorted(examples, key=lambda example: first_index_by_task[id(example.task)])


def _list_person_ids(examples: Sequence[Example]) -> list[str]:
    """Return the person of each of `examples`, or its name if the person is unknown or all have the same one."""
    person_ids = [example.person or example.name for example in examples]
    return person_ids if len(set(person_ids)) > 1 else [example.name for example in examples]


def _build_loss_targets(example: Example, weight: float) -> list[tuple[int, int, float]]:
    """Return the (row, goal, weight) terms of the log loss of `example`, with their weights multiplied by `weight`.

    The rows are the posteriors at its three quartiles and at its end. The goal is its true goal's index in
    `task.goals`.
    """
    goal, observation_count = example.task.goal_ids[example.goal], len(example.observations)
    targets = build_goal_targets(goal, compute_quartile_rows(observation_count + 1), observation_count)
    return [(row, goal, weight * fraction) for row, goal, fraction in targets]


def _compute_log_loss(example: Example, recording: FeatureRecording) -> float:
    """Return the mean of -ln P(true goal of `example`) at the three quartiles of `recording`, with P >= 1e-300."""
    rows = compute_quartile_rows(len(recording.posteriors))
    goal = example.task.goal_ids[example.goal]
    return float(np.abs(np.log(np.maximum(recording.posteriors[rows, goal], 1e-300))).mean())
