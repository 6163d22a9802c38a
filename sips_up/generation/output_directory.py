"""The files of one generated domain. Each is written atomically.

settings.json                              the seed and the settings
problems/NAME.json                         a problem's goals, each with its cost and a plan
problems/NAME_hyp-GOAL_NUMBER.plan         a whole trajectory
LEVEL/NAME_hyp-GOAL_LEVEL_NUMBER.tar.bz2   a case
"""

import io
import json
import os
import re
import tarfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sips_up.errors import InputError
from sips_up.evaluation.suite import iterate_setting_changes
from sips_up.generation.problems import Problem
from sips_up.generation.trajectories import ObservationLevel
from sips_up.loading import read_source

FORMAT = 1


class OutputDirectory:
    """The subdirectory of `root_directory` for the cases of the domain named `domain`.

    `settings` must equal those of any earlier run in it. `run_parameters` may differ, since they only add cases.
    """

    def __init__(
        self, root_directory: Path, domain: str, settings: Mapping[str, Any], run_parameters: Mapping[str, Any]
    ) -> None:
        """Load any earlier run's problems from the subdirectory of `root_directory` for the domain named `domain`.

        Raise `InputError` if it holds other files, or a run whose `settings` differ. `run_parameters` may differ
        between runs, and are only recorded. Nothing is written yet.
        """
        self.path = root_directory / _sanitize_file_name(domain)
        self._settings_file = self.path / "settings.json"
        self._settings_record: dict[str, Any] = {"format": FORMAT, **settings, "runs": []}
        if self._settings_file.exists():
            stored_settings = _read_record(self._settings_file, runs=list)
            self._settings_record["runs"] = stored_settings["runs"]
            for change in iterate_setting_changes(stored_settings, self._settings_record):
                message = f"was generated with other settings ({change})"
                raise InputError(f"{message}; use the same settings or another directory", str(self.path))
        elif self.path.is_dir() and any(self.path.glob("[!.]*")):
            raise InputError("holds other files already; choose another directory", str(self.path))
        if run_parameters not in self._settings_record["runs"]:
            self._settings_record["runs"].append(run_parameters)
        self._are_settings_written = False
        self.problems = {
            file.stem: _read_record(file, digest=str, goals=list, plans=list)
            for file in sorted(self.path.glob("problems/[!.]*.json"))
        }

    def assign_problem_names(self, problems: Sequence[Problem]) -> dict[str, Problem]:
        """Return the distinct `problems` by name: the name from an earlier run, or else the stem of the problem's file.

        Stems that collide are prefixed with the name of their parent directory.
        """
        problems_by_digest = {problem.digest: problem for problem in reversed(problems)}
        stored_names = {record["digest"]: name for name, record in self.problems.items()}
        paths = {digest: Path(problem.source.name).absolute() for digest, problem in problems_by_digest.items()}
        stem_counts = Counter(path.stem.lower() for path in paths.values())
        problems_by_name, used_names = {}, {name.lower() for name in self.problems}
        for digest, problem in reversed(problems_by_digest.items()):
            if (name := stored_names.get(digest)) is None:
                path = paths[digest]
                name = _sanitize_file_name(f"{path.parent.name}-" * (stem_counts[path.stem.lower()] > 1) + path.stem)
                if name.lower() in used_names:
                    message = f"{self.path} has a different problem named {name}; rename this one"
                    raise InputError(message, problem.source.name)
                used_names.add(name.lower())
            problems_by_name[name] = problem
        return problems_by_name

    def write_problem(self, name: str, record: dict[str, Any]) -> None:
        """Write the `record` of goals, costs and plans for the problem `name`, and add it to `problems`."""
        self._write_atomically(self.path / "problems" / f"{name}.json", _encode_json({"format": FORMAT, **record}))
        self.problems[name] = record

    def get_plan_path(self, problem_name: str, goal_index: int, repetition: int) -> Path:
        """Return the path of the `.plan` file of trajectory number `repetition` for a problem's candidate `goal_index`.

        Both count from 0, and in the file name from 1.
        """
        return self.path / "problems" / f"{problem_name}_hyp-{goal_index + 1}_{repetition + 1}.plan"

    def get_case_path(self, problem_name: str, goal_index: int, repetition: int, level: ObservationLevel) -> Path:
        """Return the path of the case that observes a trajectory at `level`, its rates of observation and noise.

        The trajectory is number `repetition` for the problem's candidate goal `goal_index`. Both count from 0, and in
        the file name from 1.
        """
        return self.path / level.name / f"{problem_name}_hyp-{goal_index + 1}_{level.name}_{repetition + 1}.tar.bz2"

    def write_plan(self, path: Path, actions: Sequence[str]) -> None:
        """Write `actions` to `path`, one per line."""
        self._write_atomically(path, "".join(f"{action}\n" for action in actions).encode())

    def write_case(self, path: Path, files: Mapping[str, str]) -> None:
        """Write `files`, which maps file names to their text, as a bzip2 tar archive at `path`."""
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w:bz2") as archive:
            for name, text in files.items():
                member, data = tarfile.TarInfo(name), text.encode()
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        self._write_atomically(path, buffer.getvalue())

    def _write_atomically(self, path: Path, data: bytes) -> None:
        """Write `data` to `path` through a temporary file. The first call also writes `settings.json`."""
        if not self._are_settings_written:  # deferred, so that a run with no output does not constrain later runs
            self._are_settings_written = True
            self._write_atomically(self._settings_file, _encode_json(self._settings_record))
        temporary_path = path.with_name(f".{os.getpid()}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(data)
            temporary_path.replace(path)
        except OSError as error:
            raise InputError(f"cannot write: {error.strerror}", str(path)) from None


def _sanitize_file_name(name: str) -> str:
    """Return `name` with unsafe characters replaced by hyphens, or "unnamed" if nothing remains."""
    return re.sub(r"[^\w.-]+", "-", name).strip(".-") or "unnamed"


def _encode_json(record: Mapping[str, Any]) -> bytes:
    """Return `record` as indented JSON with a final newline."""
    return json.dumps(record, indent=1).encode() + b"\n"


def _read_record(path: Path, **field_types: type) -> dict[str, Any]:
    """Return the JSON object in `path`, whose fields must have the types that `field_types` gives by name.

    Raise `InputError` if they do not, or if its `format` is not `FORMAT`.
    """
    text = read_source(path).text
    try:
        record = json.loads(text)
        if record["format"] == FORMAT and all(
            type(record[name]) is field_type for name, field_type in field_types.items()
        ):
            return record
    except ValueError, TypeError, KeyError, RecursionError:
        pass
    raise InputError(f"not a file that `generate` wrote, in format {FORMAT}", str(path))
