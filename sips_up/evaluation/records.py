"""Validation of stored result records, and the keys that identify them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sips_up.recognition.result import FORMAT_VERSION, Record, Result

type RecordKey = tuple[str, str]  # the case's path and the method's label
type _Validator = Callable[[Any], bool]


def make_case_key(case: Path | str, method: str) -> RecordKey:
    """Return the key that identifies a result record: (absolute, normalised path of `case`, the label `method`)."""
    return os.path.abspath(case), method  # noqa: PTH100  (`resolve` would merge linked cases)


def get_case_path(record: Record) -> Path:
    """Return the path of `record`'s case, joined to its `working_directory` if it has one."""
    return Path(record.get("working_directory", ""), record["case"])


def add_working_directory(record: Record) -> Record:
    """Return a copy of `record` with the current directory as `working_directory`.

    If the path of its case is absolute, the copy has no such field.
    """
    record = {**record, "working_directory": str(Path.cwd())}
    if Path(record["case"]).is_absolute():
        del record["working_directory"]
    return record


def make_record_key(record: Record) -> RecordKey:
    """Return the key that identifies the result `record`: (absolute path of its case, label of its method).

    A relative path with no `working_directory` gives "PATH#DIGEST" instead of the absolute path.
    """
    path = get_case_path(record)
    if path.is_absolute():
        return make_case_key(path, record["method"])
    # The base directory of the relative path is unknown, so the digest of the files identifies the case.
    return f"{path}#{record.get('digest')}", record["method"]


def find_invalid_field(record: Record) -> str | None:
    """Return the name of the first missing or invalid field of `record`, or None if it is valid."""
    required: dict[str, _Validator] = {
        "format": lambda value: value == FORMAT_VERSION,
        "case": _is_valid_string,
        "method": _is_valid_string,
    }
    optional: dict[str, _Validator] = {
        "error": _is_valid_string,
        **dict.fromkeys(["working_directory", "recognizer", "problem"], _is_valid_string),
        "own_settings": lambda names: _is_list_of(names, _is_valid_string),
        "domain": lambda name: name is None or _is_valid_string(name),
        "settings": lambda settings: isinstance(settings, dict),
    }
    if "error" not in record:

        def is_probability_table(rows: Any) -> bool:
            """Return whether `rows` is non-empty, and each row has one finite number for each goal of the record."""
            return bool(rows) and all(_is_finite_number_list(row) and len(row) == len(record["goals"]) for row in rows)

        def is_goal_index_list(goals: Any) -> bool:
            """Return whether `goals` is a non-empty list of indices into the record's `goals`."""
            return bool(goals) and _is_list_of(goals, lambda goal: _is_index(goal, record["goals"]))

        def are_valid_judgements(judgements: Any) -> bool:
            """Return whether `judgements` has `steps` that index the posteriors, and `probabilities` for each."""
            steps, rows = judgements["steps"], judgements["probabilities"]
            are_steps_valid = all(_is_index(step, record["posteriors"]) for step in steps)
            return are_steps_valid and is_probability_table(rows) and len(steps) == len(rows)

        required |= {
            "goals": lambda goals: bool(goals) and _is_list_of(goals, _is_valid_string),
            "posteriors": is_probability_table,
        }
        optional |= {
            "true_goal": lambda goal: goal is None or _is_index(goal, record["goals"]),
            "goal_ids": lambda ids: _is_finite_number_list(ids) and len(ids) in (0, len(record["goals"])),
            "step_seconds": _is_finite_number_list,
            "judgements": are_valid_judgements,
            **dict.fromkeys(["plausible", "solution"], is_goal_index_list),
            **dict.fromkeys(["load_seconds", "start_seconds", "nodes"], _is_finite_number),
        }
    present_optional = {name: validator for name, validator in optional.items() if name in record}
    for name, validator in {**required, **present_optional}.items():
        try:
            if not validator(record[name]):
                return name
        except KeyError, TypeError, ValueError, OverflowError:
            return name
    if "error" not in record:
        Result.from_record(record)
    return None


def _is_valid_string(value: Any) -> bool:
    """Return whether `value` is a string without null characters."""
    return isinstance(value, str) and "\0" not in value


def _is_list_of(values: Any, validator: _Validator) -> bool:
    """Return whether `values` is a list whose elements all satisfy `validator`."""
    return isinstance(values, list) and all(map(validator, values))


def _is_index(value: Any, items: list[Any]) -> bool:
    """Return whether `value` is a non-negative integer that indexes `items`."""
    return type(value) is int and 0 <= value < len(items)


def _is_finite_number(value: Any) -> bool:
    """Return whether `value` is a finite integer or float."""
    return _is_finite_number_list([value])


def _is_finite_number_list(values: Any) -> bool:
    """Return whether `values` is a flat list of finite numbers."""
    array = np.array(values)
    return array.ndim == 1 and array.dtype.kind in "if" and bool(np.isfinite(array).all())
