"""Finding and reading cases in the goal-recognition benchmark format: a directory or an archive."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from sips_up.errors import InputError, format_suggestion
from sips_up.loading import limits
from sips_up.loading.parsing.s_expressions import tokenize_line
from sips_up.loading.sources import FilePath, Source, check_size, read_source, read_stream
from sips_up.planning.tasks.task import Task

_REQUIRED_FILES = ("domain.pddl", "template.pddl", "hyps.dat", "obs.dat")
_CASE_FILES = (*_REQUIRED_FILES, "real_hyp.dat", "judgements.csv", "believes.pddl")
_TAR_OPENERS: dict[tuple[str, ...], Callable[..., Any]] = {
    (".tar.bz2", ".tbz2", ".tbz"): bz2.open,
    (".tar.gz", ".tgz"): gzip.open,
    (".tar.xz", ".txz"): lzma.open,
    (".tar",): open,
}
ARCHIVE_SUFFIXES = (*(suffix for suffixes in _TAR_OPENERS for suffix in suffixes), ".zip")
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,  # an encrypted .zip, or an unknown compression in one
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)
# File stems that suggest that a directory is an incomplete case.
_TRAJECTORY_STEMS = {"obs", "observations", "real_hyp", "real-hyp"}
_TASK_STEMS = {"domain", "template", "problem", "hyps", "goals"}


class Case(NamedTuple):
    """The path and the file contents of one benchmark case. A missing optional file is None."""

    path: Path  # of the directory or archive, not resolved
    domain: Source
    problem: Source
    goals: Source
    observations: Source
    true_goal: Source | None = None
    judgements: Source | None = None
    believes: Source | None = None


def read_case(path: FilePath) -> Case:
    """Read the case directory or archive at `path`, and return its `domain`, `problem`, `goals` and `observations`."""
    path = Path(path)
    try:
        if path.is_dir():
            named_sources = [
                (entry.name, read_source(entry)) for entry in path.iterdir() if entry.name.lower() in _CASE_FILES
            ]
        else:
            named_sources = _read_archive(path)
    except _READ_ERRORS as error:
        archive_suffix = next(
            (suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)), ARCHIVE_SUFFIXES[0]
        )
        reason = getattr(error, "strerror", None) or f"not a directory or a complete {archive_suffix} archive"
        raise InputError(f"cannot be read as a case: {reason}", str(path)) from None
    files: dict[str, Source] = {}
    for name, source in named_sources:
        if files.setdefault(name.lower(), source).text != source.text:
            raise InputError(f"the case holds two different files named {name}", str(path))
    if missing_names := [name for name in _REQUIRED_FILES if name not in files]:
        unrecognized_names = (
            [entry.name for entry in path.iterdir() if entry.name not in _CASE_FILES] if path.is_dir() else []
        )
        hint = format_suggestion(missing_names[0], unrecognized_names)
        raise InputError(f"the case has no {', '.join(missing_names)}{hint}", str(path))
    domain, problem, goals, observations = (files[name] for name in _REQUIRED_FILES)
    optional_sources = map(files.get, _CASE_FILES[len(_REQUIRED_FILES) :])
    return Case(path, domain, problem, goals, observations, *optional_sources)


def _read_archive(path: Path) -> list[tuple[str, Source]]:
    """Return the base name and text of each case file in the archive at `path`, without extracting to disk."""
    name = path.name.lower()
    if name.endswith(".zip"):
        return _read_zip_archive(path)
    opener = next((open_file for suffixes, open_file in _TAR_OPENERS.items() if name.endswith(suffixes)), bz2.open)
    with opener(path, "rb") as compressed_file:
        data = compressed_file.read(limits.FILE_BYTES + 1)
    check_size(len(data), str(path))
    named_sources = []
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        for member in archive:
            name = PurePosixPath(member.name).name
            is_case_file = member.isfile() and not member.issparse() and name.lower() in _CASE_FILES
            if is_case_file and (file := archive.extractfile(member)):
                named_sources.append((name, read_stream(file, f"{path}/{name}")))
    return named_sources


def _read_zip_archive(path: Path) -> list[tuple[str, Source]]:
    """Return the base name and text of each case file in the zip archive at `path`."""
    named_sources = []
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if Path(member.filename).name.lower() in _CASE_FILES]
        check_size(sum(member.file_size for member in members), str(path))
        for member in members:
            name = Path(member.filename).name
            with archive.open(member) as file:
                named_sources.append((name, read_stream(file, f"{path}/{name}")))
    return named_sources


def belongs_to_case(path: Path) -> bool:
    """Return whether `path` is named like a benchmark file, such as `obs.dat`, and is beside a required one."""
    return path.name.lower() in _CASE_FILES and any((path.parent / name).exists() for name in _REQUIRED_FILES)


def find_cases(paths: Iterable[FilePath]) -> list[Path]:
    """Return the sorted, distinct paths of all cases at or under `paths`. Raise `InputError` if a path holds none."""
    cases: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists():
            raise InputError("no such file or directory", str(path))
        case_paths = _find_cases_in_directory(path) if path.is_dir() else [path]
        if not case_paths:
            message = f"no case here: expected archives or directories with {', '.join(_REQUIRED_FILES)}"
            raise InputError(message, str(path))
        for case in case_paths:
            cases.setdefault(case.resolve(), case)
    return sorted(cases.values())


def _find_cases_in_directory(root: Path) -> list[Path]:
    """Return the case paths under `root`, including incomplete and unreadable ones for `read_case` to report."""
    case_paths: list[Path] = []
    visited_paths, incomplete_cases = set(), []

    def record_unreadable_path(error: OSError) -> None:
        """List the path that `error` names as a case, so that `read_case` reports the failure."""
        case_paths.append(Path(error.filename))

    for name, subdirectories, files in os.walk(root, onerror=record_unreadable_path, followlinks=True):
        directory = Path(name)
        if (resolved_path := directory.resolve()) in visited_paths:
            subdirectories.clear()
            continue
        visited_paths.add(resolved_path)
        subdirectories[:] = sorted(subdirectory for subdirectory in subdirectories if not subdirectory.startswith("."))
        names = {file.lower() for file in files}
        stems = {name.partition(".")[0] for name in names}
        if "obs.dat" in names or {"hyps.dat", "real_hyp.dat"} <= names:
            case_paths.append(directory)
        elif len(stems & _TASK_STEMS) > 1 and (stems & _TRAJECTORY_STEMS or names & {"hyps.dat", "template.pddl"}):
            incomplete_cases.append(directory)
        case_paths += [directory / file for file in files if file[0] != "." and _is_case_archive(directory / file)]
    # An incomplete directory with cases beneath it holds the files that those were generated from.
    parents = {parent for case in case_paths for parent in case.parents}
    return case_paths + [directory for directory in incomplete_cases if directory not in parents]


def _is_case_archive(path: Path) -> bool:
    """Return whether `path` is an archive that holds a case file or cannot be read. A `.tar.bz2` always counts."""
    name = path.name.lower()
    if name.endswith(".tar.bz2"):  # the benchmarks' format; assumed to be a case, since decompression is slow
        return True
    try:
        return name.endswith(ARCHIVE_SUFFIXES) and bool(_read_archive(path))
    except (InputError, *_READ_ERRORS):
        return True


def find_true_goal_index(task: Task, case: Case) -> int | None:
    """Return the index in `task.goal_names` of the true goal of `case`, or None if the case gives none.

    Raise `InputError` if the true goal is not a goal of `task`.
    """
    if case.true_goal is None:
        return None
    lines = enumerate(case.true_goal.iterate_lines(), 1)
    first_line_number = next((line_number for line_number, line in lines if tokenize_line(line)), None)
    return first_line_number and task.goal_place(case.true_goal.text, case.true_goal.name, first_line_number)


def read_solution(path: FilePath) -> Source | None:
    """Return the `NAME.solution` file beside or inside the case at `path`, or None if there is none.

    It lists the goals that the case's observations cannot distinguish.
    """
    path = Path(os.path.abspath(path))  # noqa: PTH100  (`resolve` would follow a linked case)
    archive_suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if path.name.lower().endswith(suffix)), "")
    sibling_path = path.parent / f"{path.name[: len(path.name) - len(archive_suffix)]}.solution"
    solution_paths = [
        candidate
        for candidate in (sibling_path, *path.glob("*.solution"))
        if candidate.exists() and candidate.name[:2] != "._"
    ]
    if len(solution_paths) > 1:
        raise InputError(f"the case has two solutions, {solution_paths[0]} and {solution_paths[1]}", str(path))
    return read_source(solution_paths[0]) if solution_paths else None


def find_solution_goal_indices(task: Task, solution: Source) -> list[int]:
    """Return the sorted indices in `task.goal_names` of the goals in `solution`, which has one on each line.

    Raise `InputError` if `solution` is empty or has a goal that is not in `task`.
    """
    goal_indices = {
        task.goal_place(line, solution.name, line_number)
        for line_number, line in enumerate(solution.iterate_lines(), 1)
        if tokenize_line(line)
    }
    if not goal_indices:
        raise InputError("the solution lists no goal", solution.name)
    return sorted(goal_indices)
