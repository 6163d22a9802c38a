"""Reading and writing checkpoint files: gzipped JSON objects, whose keys `schema` defines.

`zcat FILE | python -m json.tool` prints one. A file is replaced atomically, so a crash leaves the
old checkpoint or the new one, and at most a temporary file, `.FILE.part`, which the next save
removes. Caches are not saved, so a restored observer may report different `nodes`.
"""

import gzip
import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sips_up.agents.mixture import Agent
from sips_up.errors import InputError
from sips_up.loading.sources import FilePath
from sips_up.planning.tasks.task import Task
from sips_up.recognition.checkpoints.schema import JSON_PREFIX, Checkpoint, deserialize_checkpoint, serialize_checkpoint
from sips_up.recognition.tracking.tracker import Tracker
from sips_up.speech.scorers import Scorer

_MAX_DECOMPRESSED_BYTES = 1 << 28
_DECOMPRESSION_ERRORS = OSError, EOFError, zlib.error


def write_checkpoint(path: FilePath, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path`, which must be absent, empty or a checkpoint."""
    serialized = serialize_checkpoint(checkpoint)
    text = json.dumps(serialized, separators=(",", ":"), default=lambda value: value.tolist())
    try:
        _write_atomically(path, gzip.compress(text.encode(), compresslevel=1, mtime=0))
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}", str(path)) from None


def read_checkpoint(
    path: FilePath, task: Task, agent: Agent | None, scorer: str | Scorer | None = None
) -> tuple[Checkpoint, Tracker]:
    """Return the checkpoint of `task` in the file at `path`, and the tracker that continues from it.

    `agent` and `scorer` may be None unless the saved ones were written in Python. An invalid file raises `InputError`.
    """
    with _translate_read_errors(path):
        return deserialize_checkpoint(_read_json(path), task, agent, scorer)


def _write_atomically(path: FilePath, contents: bytes) -> None:
    """Write `contents` to a temporary file, and rename that to `path`.

    Raise `InputError` if `path` exists and is neither empty nor a checkpoint.
    """
    target_path = Path(os.path.realpath(path))  # preserves a symbolic link at `path`
    if (exists := target_path.exists()) and not _is_empty_or_checkpoint(target_path):
        raise InputError("is not a checkpoint, so it is left as it is", str(path))
    temporary_path = target_path.with_name(f".{target_path.name}.part")
    try:
        with temporary_path.open("wb") as file:
            if exists:
                shutil.copymode(target_path, temporary_path)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _is_empty_or_checkpoint(path: Path) -> bool:
    """Return whether `path` is a regular file that is empty or starts like a checkpoint."""
    if not path.is_file():
        return False
    with suppress(*_DECOMPRESSION_ERRORS), gzip.open(path) as file:
        return not path.stat().st_size or file.read(len(JSON_PREFIX)) == JSON_PREFIX
    return False


def _read_json(path: FilePath) -> Any:
    """Return the JSON value in the gzipped file at `path`, reading at most `_MAX_DECOMPRESSED_BYTES`."""
    try:
        with gzip.open(path) as file:
            return json.loads(file.read(_MAX_DECOMPRESSED_BYTES))
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"cannot be read: {error.strerror}") from None


@contextmanager
def _translate_read_errors(path: FilePath) -> Iterator[None]:
    """Convert every error that an invalid file can cause to an `InputError` that names `path`."""
    try:
        yield
    except InputError as error:
        raise type(error)(error.cause, str(path)) from None
    except (*_DECOMPRESSION_ERRORS, ValueError, LookupError, TypeError, ArithmeticError,
            AttributeError, RecursionError):  # fmt: skip
        raise InputError("this is no checkpoint, or a damaged one", str(path)) from None
