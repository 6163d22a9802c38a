"""`sips-up infer ... -`: printing a response to each line of standard input, including invalid lines."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import click
import numpy as np

from sips_up.cli.posterior_table import MarginalsTable, PosteriorTable
from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError, LimitError, MissingExtraError, escape_unprintable
from sips_up.loading import limits, stream_observations
from sips_up.loading.observations import json_lines
from sips_up.probability.weights import Floats
from sips_up.recognition.goal_set_history import (
    MAX_REPORTED_SETS,
    GoalSummary,
    compute_conditional_posteriors,
    get_goal_labels,
)
from sips_up.recognition.observer import Observer, Step
from sips_up.recognition.result import FORMAT_VERSION, TimedObserver, format_json_line

_SOURCE_NAME = "<stdin>"
# By JSON key, which names a method of the observer: the type of its value, and the types of its optional keys.
_CHANGE_SCHEMAS: dict[str, tuple[Any, dict[str, Any]]] = {
    "add_goal": (str, {"weight": float | int}),
    "remove_goal": (str | int, {}),
    "weigh": (list | dict, {}),
    "add_objects": (str | dict, {"facts": str | list}),
    "status": (bool, {}),  # changes nothing
}


class _CheckpointWriteError(Exception):
    """Wraps a failure to save the checkpoint. It ends the stream, so that no step is acknowledged but not saved."""


class StreamProcessor:
    """Passes the lines of a stream to an observer, and prints a table row or a JSON response for each."""

    def __init__(
        self, timed_observer: TimedObserver, as_json: bool, explain: bool, checkpoint: Path | None, keep_history: bool
    ) -> None:
        """Prepare to pass lines to `timed_observer`, and to print table rows or, with `as_json`, JSON responses.

        `explain` adds diagnostics to the table. Unless `checkpoint` is None, the observer is saved there after each
        update. With `keep_history`, every row is stored for `get_posterior_history`, so memory grows with the stream.
        """
        self._timed_observer, self._observer = timed_observer, timed_observer.observer
        self._as_json, self._explain, self._checkpoint = as_json, explain, checkpoint
        self._table = self._create_table()
        self._goal_summary = GoalSummary({}, {})  # at the last row
        self._step, self._line_number, self._rejected_count = self._observer.observation_count, 0, 0
        self._line_metadata: dict[str, Any] = {}  # the current line's `id` and `time`, echoed in its response
        self._is_at_eof = False
        self._history: dict[int, dict[str, float]] | None = {} if keep_history else None

    def process_input(self, file: IO[str], finished: bool) -> None:
        """Print a response to each line of `file` until it ends. An invalid line gets an error as its response.

        With `finished`, then print the posterior given that the agent has stopped, if there was any observation.
        """
        posterior, final_posterior = self._observer.posterior, None
        displayed_row = self._update_displayed_row(posterior, False)
        if not self._as_json:
            first_row = self._table.format_row(
                self._step,
                "(restored)" if self._step else "(prior)",
                displayed_row,
                None,
                self._timed_observer.queries.values(),
            )
            click.echo(f"{self._table.format_header()}\n{first_row}")
        try:
            while not self._is_at_eof:  # the reader restarts after an error or a change
                self._call_reporting_errors(lambda: self._process_observations(file))
            if finished and self._step:
                previous_nodes = self._observer.nodes
                final_posterior, seconds = self._timed_observer.time_final_posterior()
                self._line_metadata = {}
                self._print_response(None, Step(final_posterior, self._observer.nodes - previous_nodes), seconds)
        except _CheckpointWriteError as error:
            raise error.args[0] from None
        finally:  # Ctrl-C is a usual way to end a stream
            last_posterior = self._observer.posterior if final_posterior is None else final_posterior
            if not self._as_json and (footer := self._format_footer(last_posterior)):
                click.echo(footer)
            if self._rejected_count:
                logging.getLogger("sips_up").warning("lines refused: %d", self._rejected_count)

    def get_posterior_history(self) -> tuple[Floats, list[str]]:
        """Return the probabilities [step, goal], and the labels of all goals that were candidates at any step.

        A goal has 0 at a step when it was not a candidate. Both are empty without `keep_history`.
        """
        rows = list((self._history or {}).values())
        goals = list(dict.fromkeys(goal for row in rows for goal in row))
        return np.array([[row.get(goal, 0.0) for goal in goals] for row in rows]), goals

    def _process_observations(self, file: IO[str]) -> None:
        """Process observations from `file` until it ends, or until after a command line such as `add_goal`.

        An `InputError` from reading a line propagates; one from observing it is printed as that line's response.
        """
        task = self._observer.task
        for observation in stream_observations(
            task, self._iterate_observation_lines(file), _SOURCE_NAME, self._line_number + 1
        ):
            self._call_reporting_errors(partial(self._process_observation, observation))

    def _iterate_observation_lines(self, file: IO[str]) -> Iterator[str]:
        """Yield the lines of `file`, with JSON converted to observation text.

        Stop at its end, or after executing a JSON line that holds a command such as `add_goal`.
        """
        while line := file.readline(limits.FILE_BYTES + 1):
            self._line_number, self._line_metadata = self._line_number + 1, {}
            if len(line) > limits.FILE_BYTES:
                while line and not line.endswith("\n"):
                    line = file.readline(limits.FILE_BYTES)
                raise LimitError(f"the line is longer than the limit of {limits.FILE_BYTES:,} bytes")
            if json_lines.is_json(text := line.removeprefix("\ufeff").strip()):
                fields = json_lines.read_json(text)
                metadata = {key: fields.pop(key) for key in json_lines.METADATA_KEYS if key in fields}
                if any(isinstance(value, list | dict) for value in metadata.values()):
                    raise InputError("'id' and 'time' must be numbers or text")
                self._line_metadata = metadata
                if not _CHANGE_SCHEMAS.keys().isdisjoint(fields):
                    self._process_change(fields)
                    return
                line = json_lines.format_observation(fields, tuple(_CHANGE_SCHEMAS))
                if self._observer.task.language.read_observation(line, _SOURCE_NAME, self._line_number) is None:
                    raise InputError("the line holds no observation")
            yield line
        self._is_at_eof = True

    def _process_observation(self, observation: Any) -> None:
        """Update the observer with `observation`, save the checkpoint, and print the response."""
        step, seconds = self._timed_observer.time_observation(observation)
        self._save_checkpoint()
        self._step += 1
        self._print_response(observation.text, step, seconds)

    def _process_change(self, fields: dict[str, Any]) -> None:
        """Execute the command, such as `add_goal`, in the JSON object `fields`, save the checkpoint, and respond."""
        start_time, previous_goals = read_cpu_seconds(), self._observer.task.goal_names
        change_name = _apply_change(self._observer, fields)
        self._timed_observer.queries = self._observer.queries
        seconds = read_cpu_seconds() - start_time
        self._save_checkpoint()
        if self._observer.task.goal_names != previous_goals:
            self._table = self._create_table()
            if not self._as_json:
                click.echo(f"\n{self._table.format_header()}")
        self._print_response(None, Step(self._observer.posterior, 0), seconds, change_name)

    def _save_checkpoint(self) -> None:
        """Save the observer to the checkpoint file, if there is one. Raise `_CheckpointWriteError` on failure."""
        try:
            if self._checkpoint:
                self._observer.save(self._checkpoint)
        except InputError as error:
            raise _CheckpointWriteError(error) from None

    def _call_reporting_errors(self, function: Callable[[], None]) -> None:
        """Call `function`, and print any `InputError` as the response to the current line instead of raising it."""
        try:
            function()
        except MissingExtraError:  # every later line would raise it too
            raise
        except InputError as error:
            self._rejected_count += 1
            if self._as_json:
                error_fields = {"step": self._step, "line": self._line_number, "error": escape_unprintable(error.cause)}
                click.echo(format_json_line({"format": FORMAT_VERSION, **error_fields, **self._line_metadata}))
            else:
                click.echo(f"error: {InputError(error.cause, _SOURCE_NAME, self._line_number)}")

    def _print_response(self, observation_text: str | None, step: Step, seconds: float, change: str = "") -> None:
        """Print the posterior and diagnostics in `step`, which took `seconds` of CPU time, as a table row or as JSON.

        The response is to `observation_text` or, if None, to the command named `change`, such as "add_goal". With
        neither, the posterior is conditional on the agent having stopped.
        """
        displayed_row = self._update_displayed_row(step.posterior, observation_text is None and not change)
        should_suggest = self._observer.others and (observation_text or change) and (self._as_json or self._explain)
        if should_suggest and "suggestions" not in step.diagnostics:
            start_time = read_cpu_seconds()
            suggestions = self._observer.suggest().build_diagnostics()
            step = step._replace(diagnostics={**step.diagnostics, **suggestions})
            seconds += read_cpu_seconds() - start_time
        if not self._as_json:
            text = observation_text or f"({change or 'finished'})"
            query_probabilities = self._timed_observer.queries.values()
            click.echo(self._table.format_row(self._step, text, displayed_row, step.diagnostics, query_probabilities))
            return
        response: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "step": self._step,
            "observation": observation_text,
            "finished": observation_text is None and not change,
            "posterior": step.posterior,
            "seconds": seconds,
            "nodes": int(step.nodes),
            "diagnostics": dict(step.diagnostics),
        }
        if self._timed_observer.queries:
            response["queries"] = self._timed_observer.queries
        if change:
            task = self._observer.task
            response |= {"change": change, "goals": task.goal_names, "labels": task.labels}
        if self._goal_summary.marginals:
            response["marginals"] = self._goal_summary.marginals
        if self._observer.task.sets.spaces:
            goals = list(self._goal_summary.top_goals)
            (posterior,), (coverage,) = compute_conditional_posteriors([self._goal_summary.top_goals], goals)
            labels = get_goal_labels(self._observer.task, goals)
            response |= {"goals": goals, "labels": labels, "posterior": posterior, "coverage": coverage}
        click.echo(format_json_line(response | self._line_metadata))

    def _create_table(self) -> PosteriorTable:
        """Return a table of the observer's current goals or, if goals are sets of formulas, of those formulas."""
        task = self._observer.task
        table_class = MarginalsTable if task.sets.formulas else PosteriorTable
        return table_class(task.sets.formulas or task.labels, None, self._explain, self._timed_observer.queries)

    def _format_footer(self, posterior: Floats) -> str:
        """Return the footer for the final `posterior` or, if goals are sets of formulas, for the last marginals."""
        if isinstance(self._table, MarginalsTable):
            marginals = np.array(list(self._goal_summary.marginals.values()))
            return self._table.format_summary(marginals, self._goal_summary.label_top_goals(self._observer.task))
        return self._table.format_footer(posterior)

    def _update_displayed_row(self, posterior: Floats, finished: bool) -> Floats:
        """Return the probabilities to display at the current step, and store them in the history, if any.

        They are `posterior` or, if goals are sets of formulas, the observer's marginal probability of each formula.
        With `finished`, those marginals assume that the agent has stopped.
        """
        task = self._observer.task
        if task.sets.formulas:
            self._goal_summary = self._observer.summarize_goals(MAX_REPORTED_SETS, finished)
            posterior = np.array(list(self._goal_summary.marginals.values()))
        if self._history is not None:
            row = self._history[self._step] = {}
            for goal, probability in zip(task.sets.formulas or task.labels, posterior, strict=True):
                row[goal] = row.get(goal, 0.0) + probability
        return posterior


def _apply_change(observer: Observer, fields: dict[str, Any]) -> str:
    """Validate the command in the JSON object `fields`, call that method of `observer`, and return its name.

    The name is the key of `fields` that is in `_CHANGE_SCHEMAS`, such as "add_goal". "status" calls nothing.
    """
    method_name = next(key for key in fields if key in _CHANGE_SCHEMAS)
    field_types = {method_name: _CHANGE_SCHEMAS[method_name][0], **_CHANGE_SCHEMAS[method_name][1]}
    for key, value in fields.items():
        if key not in field_types:
            raise InputError(f"'{key}' does not go with '{method_name}'")
        if isinstance(value, bool) != (field_types[key] is bool) or not isinstance(value, field_types[key]):
            raise InputError(f"'{key}' cannot be {type(value).__name__}")
    if method_name != "status":
        getattr(observer, method_name)(fields.pop(method_name), **fields)
    return method_name
