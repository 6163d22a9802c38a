"""Validating output paths before a command runs, so that it never overwrites inputs or unrelated results."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, override

import click
lazy from matplotlib.backend_bases import FigureCanvasBase

from sips_up.errors import InputError, SipsError
lazy from sips_up.loading.cases import belongs_to_case

_RESULT_RECORD_PATTERN = re.compile(rb'\s*\{"format": \d+, "case"')
_SNIFFED_BYTES = 1_000_000


class OutputFile(click.ParamType):
    """A parameter type for a writable file. Validation does not modify the file.

    An existing file may be overwritten only if its start matches `overwrite_pattern`, a regular expression for this
    option's own output. Without a pattern, anything but a results file or a case's file may be overwritten.
    """

    name = "file"

    def __init__(self, overwrite_pattern: bytes | None = None) -> None:
        """Allow an existing file to be overwritten only if its start matches the regex `overwrite_pattern`.

        If that is None, any file but a results file may be overwritten. A file of a case never may.
        """
        self._overwrite_pattern = overwrite_pattern

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        """Return `value` as a path. Raise `InputError` if it cannot be written, or must not be overwritten."""
        path = Path(value)
        try:
            if not path.is_fifo():  # closing a pipe would send end-of-file to its reader
                is_new = not path.exists()
                path.open("ab").close()
                if is_new:
                    path.resolve().unlink()
            check_replaceable(path, self._overwrite_pattern)
        except OSError as error:
            raise InputError(f"cannot write: {error.strerror}", str(value)) from None
        return path


class ImageFile(OutputFile):
    """A parameter type for an output file in a format that matplotlib writes, or in one of `extra_formats`."""

    def __init__(self, *extra_formats: str) -> None:
        """Accept the file extensions that matplotlib writes, and `extra_formats` such as "gif"."""
        super().__init__()
        self._extra_formats = extra_formats

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        """Return `value` as an output path. Raise `InputError` unless it is writable and has an image's extension."""
        formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}  # pgf needs TeX
        if Path(value).suffix[1:].lower() not in formats.union(self._extra_formats):
            raise InputError("an image file's name must end in a format such as .png, .svg or .pdf", str(value))
        return super().convert(value, param, ctx)


def check_replaceable(path: Path, overwrite_pattern: bytes | None) -> None:
    """Raise `InputError` if `path` belongs to a case, or is a non-empty file that must not be overwritten.

    A file may be overwritten if its start matches the regular expression `overwrite_pattern`. If that is None, any file
    may be overwritten except a results file of `evaluate`.
    """
    if belongs_to_case(path.resolve()):
        raise InputError("this is a file of a case; choose another name", str(path))
    if not path.is_file():
        return
    with path.open("rb") as file:
        file_prefix = file.read(_SNIFFED_BYTES)
    if not file_prefix or (overwrite_pattern is not None and re.match(overwrite_pattern, file_prefix, re.DOTALL)):
        return
    if _RESULT_RECORD_PATTERN.match(file_prefix):
        raise InputError("this is a results file; choose another name", str(path))
    if overwrite_pattern is not None:
        message = "this file holds something else, and would be lost"
        raise InputError(f"{message}; choose another name, or remove it", str(path))


def check_distinct_paths(outputs: Mapping[str, Path | str], inputs: Iterable[Path | str]) -> None:
    """Raise `InputError` if two `outputs`, keyed by option name, are the same file, or one is a file in `inputs`."""
    input_identities = set(map(_get_file_identity, inputs))
    option_by_identity: dict[object, str] = {}
    for option, path in outputs.items():
        identity = _get_file_identity(path)
        if identity in input_identities and Path(path).is_file():
            raise InputError(f"{option} would replace an input; choose another name", str(path))
        if (other_option := option_by_identity.setdefault(identity, option)) != option:
            raise InputError(f"{other_option} and {option} must name different files")


def _get_file_identity(path: Path | str) -> object:
    """Return a key for `path` that is equal for all paths to the same file, including hard and symbolic links."""
    with suppress(OSError, ValueError):
        status = Path(path).stat()
        return status.st_dev, status.st_ino
    return os.path.realpath(path)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` to a `SipsError` that names `path`, which the error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise SipsError(f"{path}: cannot write: {error.strerror or error}") from None
