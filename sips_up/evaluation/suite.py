"""Running methods on every case of a suite, and resuming from a results file."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any

from sips_up.compilation.clock import read_cpu_seconds
from sips_up.errors import InputError, escape_unprintable
from sips_up.evaluation.case_fields import build_solution_fields, hash_solution
from sips_up.evaluation.comparison import Comparison, compare
from sips_up.evaluation.jobs import (
    Job,
    get_package_version,
    hash_case,
    make_failure_record,
    run_job,
    serialize_settings,
)
from sips_up.evaluation.methods import Method, Methods, index_methods_by_label
from sips_up.evaluation.records import RecordKey, add_working_directory, get_case_path, make_case_key, make_record_key
from sips_up.evaluation.results_file import ResultsFile
from sips_up.loading import Case, find_cases, load_task, read_case
from sips_up.loading.cases import read_solution
from sips_up.parallel.workers import open_worker_pool
from sips_up.recognition.registry import DEFAULT_METHOD, is_installed
from sips_up.recognition.result import Record

type Paths = Path | str | Iterable[Path | str]
type ProgressCallback = Callable[[Record, int], None]

MAX_LOGGED_ERRORS = 10  # distinct pairs of method and error message
_log = logging.getLogger("sips_up")


def evaluate(
    paths: Paths,
    methods: Methods = DEFAULT_METHOD,
    *,
    by: str = "domain",
    measures: Sequence[str] = (),
    resample: str = "problem",
    **options: Any,
) -> Comparison:
    """Run `methods` on every case at or under `paths`, and compare each method with the first.

    `by`, `measures` and `resample` are passed to `compare`, and other keywords to `run_suite`.
    """
    compare_records = partial(compare, by=by, measures=measures, resample=resample)
    compare_records([])  # reject an unknown grouping or measure before running any case
    return compare_records(run_suite(paths, methods, **options))


def run_suite(
    paths: Paths,
    methods: Methods = DEFAULT_METHOD,
    *,
    out: Path | str | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    progress: ProgressCallback | None = None,
    finished: bool = False,
    **settings: Any,
) -> list[Record]:
    """Run `methods` on every case at or under `paths`, and return the records, ordered by case and then by method.

    A method is a name, `"module:Class"`, a class, or a `Method` with a label and its own settings. Each of `settings`
    is passed to the methods that accept it. With `finished`, each agent is known to have stopped after its last
    observation. Cases run in `workers` local processes, or on the Dask cluster at the address `scheduler`. A case that
    fails gives a record with `error`. Records are appended to the file `out` as they finish, and valid results already
    in it are reused. `progress` is called with each record, reused ones first, and the total number of records.
    """
    shared_settings = {"seed": 0, "gaps": False, **settings, "finished": finished}
    methods_by_label, shared_settings = index_methods_by_label(methods, shared_settings)
    settings_by_label = {label: method.merge_settings(shared_settings) for label, method in methods_by_label.items()}
    fields_by_label = {label: method.build_record_fields() for label, method in methods_by_label.items()}
    cases = find_cases([paths] if isinstance(paths, str | Path) else paths)
    requested_runs = {make_case_key(case, label): (str(case), label) for case in cases for label in methods_by_label}
    records: dict[RecordKey, Record] = {}
    logged_warnings: set[str] = set()
    error_counts: Counter[tuple[str, str]] = Counter()

    def collect_record(record: Record) -> None:
        """Add `record` to the return value, log its error if it has one, and report progress."""
        records[make_case_key(record["case"], record["method"])] = record
        if "error" in record:
            _log_new_failure(record, error_counts)
        if progress:
            progress(record, len(requested_runs))

    def store_record(record: Record) -> None:
        """Append the new `record` to the results file, collect it, and log its warnings."""
        try:
            if results_file:
                record = results_file.append_record(record)
        finally:  # the caller gets the record even if the disk is full
            collect_record(record)
        _log_new_warnings(record, logged_warnings)

    def iterate_jobs() -> Generator[Job]:
        """Yield a job for each pending run. Store a failure record instead if its case cannot be read."""
        for path, label in pending_runs:
            try:
                start_time = read_cpu_seconds()
                case, solution = read_case(path), read_solution(path)
            except InputError as error:
                store_record(make_failure_record(path, label, str(error)))
            else:
                method = methods_by_label[label].method
                job_settings = dict(settings_by_label[label])
                is_finished = job_settings.pop("finished")
                read_seconds = read_cpu_seconds() - start_time
                yield Job(
                    case,
                    method,
                    job_settings,
                    is_finished,
                    read_seconds,
                    get_package_version(),
                    fields_by_label[label],
                    solution,
                )

    with ExitStack() as stack:
        run_jobs = stack.enter_context(open_worker_pool(workers, scheduler))
        results_file = None
        if out is not None:
            current_runs = {
                label: _build_run_fields(settings_by_label[label]) | fields_by_label[label]
                for label in methods_by_label
            }
            check_record = partial(
                _check_record_compatible,
                current_runs=current_runs,
                shared_settings=shared_settings,
                output_path=str(out),
            )
            results_file = stack.enter_context(ResultsFile(Path(out), check_record))
            for record in _iterate_reusable_records(results_file, requested_runs):
                collect_record(record)
        if pending_runs := [pair for key, pair in requested_runs.items() if key not in records]:
            for job, record in stack.enter_context(closing(run_jobs(run_job, iterate_jobs()))):
                store_record(
                    record or make_failure_record(job.case, job.record_fields["method"], "its worker died, twice")
                )
    return [records[key] for key in requested_runs]


def _log_new_failure(record: Record, error_counts: Counter[tuple[str, str]]) -> None:
    """Count the error of `record` in `error_counts`, by method and message, and log its first occurrence.

    A method that rejects an option fails on every case, so the second occurrence only logs that there are more. Only
    the first `MAX_LOGGED_ERRORS` distinct errors are logged.
    """
    message, case = record["error"], escape_unprintable(record["case"])
    has_location = message.startswith(case)
    error_key = (record["method"], message.removeprefix(case).partition(": ")[2] if has_location else message)
    error_counts[error_key] += 1
    if error_counts[error_key] == 1 and len(error_counts) <= MAX_LOGGED_ERRORS:
        _log.warning("%s failed: %s%s", record["method"], "" if has_location else f"{case}: ", message)
    elif error_counts[error_key] == 2 and list(error_counts).index(error_key) < MAX_LOGGED_ERRORS:
        _log.warning("%s fails with the same error on further cases, which are only counted", record["method"])


def _log_new_warnings(record: Record, logged_warnings: set[str]) -> None:
    """Log each warning of `record` whose pattern is not in `logged_warnings`, and add that pattern to the set.

    A pattern is the message without its path, numbers, and quoted or parenthesised text.
    """
    for warning in record.get("warnings", ()):
        warning_key = re.sub(r"\d+|\(.*\)|'.*'", "", warning.replace(record["case"], ""))
        if warning_key not in logged_warnings:
            logged_warnings.add(warning_key)
            location = "" if record["case"] in warning else f"{record['case']}: "
            _log.warning("%s%s (further warnings like it are only recorded)", location, warning)


def _build_run_fields(settings: Mapping[str, Any]) -> Record:
    """Return the `settings` and `version` fields of a record that this process would create with `settings`."""
    method_settings = {name: value for name, value in settings.items() if name != "finished"}
    return {"settings": serialize_settings(method_settings, settings["finished"]), "version": get_package_version()}


def _check_record_compatible(
    record: Record, current_runs: Mapping[str, Record], shared_settings: Mapping[str, Any], output_path: str
) -> None:
    """Raise `InputError` if `record` is a result of other settings, other code or another version than this run's.

    `current_runs` has the expected record fields by method label. A record with another label is compared with
    `shared_settings`. A failure record is always compatible. `output_path` is the results file that the error names.
    """
    if "error" in record:
        return
    label, stored_settings = record["method"], record.get("settings", {})
    if label in current_runs:
        current_run = current_runs[label]
        if any(record.get(name) != current_run.get(name) for name in ("recognizer", "code")):
            message = f"holds results of other code under the label '{label}'"
            raise InputError(f"{message}; give this method a new label, or use another file", output_path)
    elif "recognizer" in record:
        # Reading a results file must never import a module, so compare only the settings that the record names.
        overridden_names = {*record.get("own_settings", ())}
        if overridden_names & {"gaps", "complete"}:
            overridden_names |= {"gaps", "complete"}
        run_settings = _build_run_fields(shared_settings)["settings"]
        stored_settings = {
            name: value for name, value in stored_settings.items() if name in run_settings.keys() - overridden_names
        }
        current_run = {"settings": {name: run_settings[name] for name in stored_settings}}
    elif is_installed(label):
        current_run = _build_run_fields(Method(label).merge_settings(shared_settings))
    else:
        raise InputError(f"holds results of an unknown method '{label}'", output_path)
    for change in iterate_setting_changes(
        {**stored_settings, "version": record.get("version")},
        {**current_run["settings"], "version": get_package_version()},
    ):
        message = f"holds results of {label} with other settings ({change})"
        raise InputError(f"{message}; use the same settings or another file", output_path)


def iterate_setting_changes(
    old_settings: Mapping[str, Any], new_settings: Mapping[str, Any], prefix: str = ""
) -> Iterator[str]:
    """Yield a message for each setting that differs between `old_settings` and `new_settings`.

    Nested dicts are compared recursively, with dotted names. `prefix` precedes each name.
    """
    for name in {**new_settings, **old_settings}:
        if isinstance(old_settings.get(name), dict) and isinstance(new_settings.get(name), dict):
            yield from iterate_setting_changes(old_settings[name], new_settings[name], f"{prefix}{name}.")
        elif old_settings.get(name) != new_settings.get(name):
            old_value, new_value = (
                shorten(json.dumps(settings[name]), 200) if name in settings else "not set"
                for settings in (old_settings, new_settings)
            )
            yield f"{prefix}{name} was {old_value}, and is now {new_value}"


def _iterate_reusable_records(
    results_file: ResultsFile, requested_runs: Mapping[RecordKey, tuple[str, str]]
) -> Generator[Record]:
    """Yield the records in `results_file` of the `requested_runs` whose case files are unchanged.

    `requested_runs` maps a key to a case path and a method label. A record whose path or solution has changed is stored
    again. A stored case that has become unreadable yields a failure record.
    """
    # If a record's case is not at its recorded path, it matches a case with the same relative path and digest: the
    # directory has moved, or the record has no working directory.
    moved_records = {
        (make_case_key(record["case"], record["method"]), str(record.get("digest"))): record
        for record in results_file.records.values()
        if not (get_case_path(record).is_absolute() and os.path.lexists(get_case_path(record)))
    }
    stored_keys = {key for key, _ in moved_records} | results_file.records.keys()
    reused_count = changed_count = 0
    for key, (path, label) in requested_runs.items():
        if key not in stored_keys:
            continue
        if "error" in (failed_record := moved_records.get((key, "None"), {})):  # the case is rerun
            results_file.discard_record(failed_record)
        if "error" in results_file.records.get(key, {}):
            continue
        try:
            case = read_case(path)
            digest = hash_case(case)
            record = results_file.records.get(key) or moved_records.get((key, digest))
            if record is None or record.get("digest") != digest:
                changed_count += record is not None
                continue
            updated_record = _refresh_solution_fields(record, case)
        except InputError as error:
            if key in results_file.records:  # keep the stored result, to reuse once the case's file is fixed
                yield make_failure_record(path, label, str(error))
            continue
        reused_count += 1
        if make_record_key(record) != key or updated_record != record:
            results_file.append_record({**updated_record, "case": path})
        if make_record_key(record) != key:
            results_file.discard_record(record)
        yield add_working_directory({**updated_record, "case": path})
    if reused_count:
        _log.info("resuming: %d of %d results are there already", reused_count, len(requested_runs))
    if changed_count:
        _log.warning("replacing %d of the results, since their cases have changed", changed_count)


def _refresh_solution_fields(record: Record, case: Case) -> Record:
    """Return `record` with its reference goals updated from the current `.solution` file of `case`."""
    solution = read_solution(case.path)
    if record.get("solution_digest") != hash_solution(solution):
        task = load_task(case.domain, case.problem, case.goals)
        other_fields = {name: value for name, value in record.items() if not name.startswith("solution")}
        record = other_fields | build_solution_fields(task, solution)
    return record
