"""Evaluation jobs: running one method on one case in any process, and building its result record."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import metadata
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError, MissingExtraError, SipsError, format_suggestion
from sips_up.evaluation.case_fields import build_problem_field, build_solution_fields
from sips_up.loading import Case, Source, find_true_goal_index, read_judgements
from sips_up.loading.loaded_cases import load_case_task
from sips_up.loading.parsing.s_expressions import tokenize_line
from sips_up.loading.tables.priors import NamedWeights
from sips_up.parallel.faults import format_unexpected_error
from sips_up.parallel.warning_capture import capture_warnings
from sips_up.planning.tasks.task import Task
from sips_up.probability.weights import Floats
from sips_up.recognition.registry import DEFAULT_METHOD, MethodLike, find_method, get_method_name, get_setting_names
from sips_up.recognition.result import FORMAT_VERSION, Record, Result, format_json_line, recognize

_log = logging.getLogger("sips_up")


class Job(NamedTuple):
    """One method to run on one case. It holds the text of the case's files, so a worker needs no access to them."""

    case: Case
    method: MethodLike
    settings: dict[str, Any]
    finished: bool
    read_seconds: float  # CPU time spent reading the case's files
    version: str  # of sips-up in the process that created the job
    record_fields: Record  # copied into the record; `method` is the method's label
    solution: Source | None = None  # the reference set of plausible goals


def recognize_case(case: Case, method: MethodLike = DEFAULT_METHOD, finished: bool = False, **settings: Any) -> Result:
    """Load `case`, run `method` with `settings` on its observations, and return the result with its true goal.

    With `finished`, the last posterior assumes that the agent stopped after the last observation.
    """
    return _load_and_recognize(case, method, finished, settings)[1]


def _load_and_recognize(
    case: Case, method: MethodLike, finished: bool, settings: Mapping[str, Any]
) -> tuple[Task, Result]:
    """Return the task loaded from `case`, and the result of `method` on its observations, with its true goal.

    With `finished`, the last posterior assumes that the agent stopped after the last observation.
    """
    start_time = read_cpu_seconds()
    task = load_case_task(case)
    goal = None if task.sets.spaces else find_true_goal_index(task, case)
    load_seconds = read_cpu_seconds() - start_time
    result = recognize(task, case.observations, method, finished, **settings)
    if goal is not None and result.goals != task.goal_names:  # a checkpoint has changed the goal list
        goal_name = task.goal_names[goal]
        goal = result.goals.index(goal_name) if goal_name in result.goals else None
    if task.sets.spaces and case.true_goal:
        result, goal = _add_true_goal_set(task, case.true_goal, result)
    result.case, result.true_goal = str(case.path), goal
    result.load_seconds += load_seconds
    return task, result


def _add_true_goal_set(task: Task, true_goal_source: Source, result: Result) -> tuple[Result, int]:
    """Return `result`, extended if necessary, and the index in its `goals` of the true goal in `true_goal_source`.

    This is for goals that are sets of formulas too numerous to list, where `result` has only the most probable. If the
    true set is not among them, it is appended to a copy of `result` with probability 0.
    """
    extended_task = task.copy_with_goals([*result.goals, true_goal_source.text])
    if (index := extended_task.first_goal_indices[extended_task.goal_ids[-1]]) == len(result.goals):
        posteriors = np.pad(result.posteriors, ((0, 0), (0, 1)))
        goal_ids = tuple(range(index + 1))
        labels = *result.labels, extended_task.labels[-1]
        result = replace(
            result, goals=extended_task.goal_names, labels=labels, goal_ids=goal_ids, posteriors=posteriors
        )
    return result, index


def run_job(job: Job) -> Record:
    """Run `job` and return its record, as JSON values and with any warnings. A failure gives a record with `error`.

    Only an error that would affect every job, such as a missing planner or a version mismatch, is raised.
    """
    if job.version != get_package_version():
        raise SipsError(f"a worker has sips-up {get_package_version()}, but this is {job.version}")
    find_method(job.method)
    with capture_warnings() as warnings:
        record = _compute_record(job)
    return {**record, "warnings": warnings} if warnings else record


def _compute_record(job: Job) -> Record:
    """Run `job` and return its result record, or a failure record if it raises or its posterior is invalid."""
    case, label = job.case, job.record_fields["method"]
    try:
        task, result = _load_and_recognize(case, job.method, job.finished, job.settings)
        result.load_seconds += job.read_seconds
        if not np.isfinite(result.posteriors).all():
            raise SipsError("the method's posterior is not a number")
        record = result.record()
        # If the goal sets cannot be enumerated, the record has only the most probable, so a row may sum to less than 1.
        is_normalized = record.get("marginals") or np.allclose(result.posteriors.sum(axis=1), 1, atol=1e-4)
        if not is_normalized or result.posteriors.min() < -1e-9:
            raise SipsError("the method's posterior must sum to 1, with nothing negative")
        record |= {
            **job.record_fields,
            "domain": parse_domain_name(case.domain),
            "settings": serialize_settings(job.settings, job.finished),
            "version": job.version,
            "digest": hash_case(case),
            **build_problem_field(case),
            **build_solution_fields(task, job.solution),
        }
        if case.judgements:
            steps, probabilities = load_judgements(case.judgements, task, len(result.step_seconds))
            record["judgements"] = {"steps": steps, "probabilities": probabilities}
        return json.loads(format_json_line(record))
    except MissingExtraError:
        raise
    except SipsError as error:
        return make_failure_record(case, label, str(error))
    except Exception as error:  # an exception in one method on one case must not stop the suite
        _log.debug("%s failed", case.path, exc_info=True)
        return make_failure_record(case, label, format_unexpected_error(error))


def make_failure_record(case: Case | str, method: str, message: str) -> Record:
    """Return the result record of a failed run of the method labelled `method`, with `message` as its `error`.

    `case` is the case, or its path if it could not be read.
    """
    path = case if isinstance(case, str) else str(case.path)
    record = {"format": FORMAT_VERSION, "case": path, "method": method, "error": " ".join(message.splitlines())}
    if isinstance(case, Case) and (domain := parse_domain_name(case.domain)):
        record["domain"] = domain
    return record


def parse_domain_name(domain: Source) -> str | None:
    """Return the NAME of `(define (domain NAME)` in `domain`, in lower case, or None if there is none."""
    tokens = (word for line in domain.iterate_lines() for word in tokenize_line(line))
    return next(tokens, None) if ("(", "domain") in pairwise(tokens) else None


def hash_case(case: Case) -> str:
    """Return a hexadecimal hash of the text of the files of `case`."""
    texts = [source and source.text for source in case[1:]]
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:32]


def check_settings(settings: Iterable[str], methods: Sequence[MethodLike]) -> None:
    """Raise `InputError` if `methods` is empty, or if `settings` has a setting name that none of them accepts."""
    if not methods:
        raise InputError("no method to run")
    valid_names = set().union(*(get_setting_names(method) for method in methods))
    method_names = list(dict.fromkeys(map(get_method_name, methods)))
    for name in settings:
        if name not in valid_names:
            message_prefix = (
                f"{method_names[0]} has no" if len(method_names) == 1 else f"none of {', '.join(method_names)} has a"
            )
            raise InputError(f"{message_prefix} setting '{name}'{format_suggestion(name, valid_names)}")


def select_method_settings(method: MethodLike, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `settings` that `method` accepts."""
    accepted_names = get_setting_names(method)
    return {name: value for name, value in settings.items() if name in accepted_names}


def serialize_settings(settings: Mapping[str, Any], finished: bool) -> dict[str, Any]:
    """Return `settings` and the flag `finished` as one dict of JSON values, for a result record's `settings`."""
    if isinstance(prior := settings.get("prior"), NamedWeights):
        settings = {**settings, "prior_headers": prior.headers}
    return to_json_values({**settings, "finished": finished})


def to_json_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` after a round trip through JSON, with infinities and NaN as strings."""
    text = json.dumps(settings, default=_encode_setting)
    return json.loads(text, parse_constant=str)  # strict JSON has no infinity


@cache
def get_package_version() -> str:
    """Return the version of sips-up that is installed in this process."""
    return metadata.version("sips-up")


def _encode_setting(setting: Any) -> Any:
    """Return a JSON value for `setting`, which `json` cannot encode: a list for an array, otherwise its `repr`."""
    return setting.tolist() if hasattr(setting, "tolist") else repr(setting)


def load_judgements(source: Source, task: Task, observation_count: int) -> tuple[Sequence[int], Floats]:
    """Read the human judgements in `source`, and return the judged steps and the probabilities [judged step, goal].

    A step is the number of observations seen, and the goals are those of `task.goal_names`. Raise `InputError` if a
    judged step exceeds `observation_count`.
    """
    steps, probabilities = read_judgements(source, task)
    if steps[-1] > observation_count:
        raise InputError(f"step {steps[-1]} is judged, but only {observation_count} were observed", source.name)
    return steps, probabilities
