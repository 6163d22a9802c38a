"""Reading input text, with size and encoding checks and a name for error messages."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, NamedTuple

from sips_up.errors import InputError, LimitError, escape_unprintable
from sips_up.loading import limits

# A byte that is not UTF-8 is read as its escape, such as \xe4, so different names stay different.
ENCODING, DECODE_ERROR_HANDLER = "utf-8-sig", "backslashreplace"


class Source(NamedTuple):
    """Text in memory that can be passed instead of a file path. Error messages refer to it by `name`."""

    text: str
    name: str = "<text>"

    def iterate_lines(self) -> Iterator[str]:
        """Iterate over the lines, with universal newlines, control characters escaped and no byte order mark."""
        # str.splitlines would also break at characters that end no line in an editor.
        # Control characters are escaped here, so that no name can hold one.
        text = escape_unprintable(self.text.removeprefix("\ufeff"), keep_spaces=True)
        return io.StringIO(text, newline=None)


FilePath = str | PathLike[str]
Readable = FilePath | Source


def read_source(path: Readable, max_bytes: int | None = None) -> Source:
    """Return the text of the file at `path`; a `Source` is returned as is. `max_bytes` overrides the size limit."""
    if isinstance(path, Source):
        return path
    with open_binary_file(path) as file:
        return read_stream(file, str(path), max_bytes)


@contextmanager
def open_binary_file(path: FilePath) -> Iterator[IO[bytes]]:
    """Open `path` for binary reading, converting any `OSError` within the block to an `InputError`."""
    try:
        with Path(path).open("rb") as file:
            yield file
    except OSError as error:
        if str(path).lstrip().startswith("(") or "\n" in str(path):
            raise InputError("a string is taken as a path; pass text as Source(text)") from None
        raise InputError(f"cannot be read: {error.strerror}", str(path)) from None


def stream_lines(file: IO[str], name: str) -> Iterator[str]:
    """Yield the lines of `file`, with control characters escaped and no byte order mark. `name` is used in errors.

    `limits.FILE_BYTES` applies to each line, and not to the whole file.
    """
    for line in iter(partial(file.readline, limits.FILE_BYTES + 1), ""):
        check_size(len(line), name)
        yield escape_unprintable(check_text(Source(line, name)).text.removeprefix("\ufeff"), keep_spaces=True)


def read_stream(file: IO[bytes], name: str, max_bytes: int | None = None) -> Source:
    """Decode all of `file` into a `Source` called `name`. `max_bytes` overrides the size limit."""
    data = file.read((max_bytes or limits.FILE_BYTES) + 1)
    check_size(len(data), name, max_bytes)
    return check_text(Source(data.decode(ENCODING, DECODE_ERROR_HANDLER), name))


def check_text(source: Source) -> Source:
    """Return `source`, or raise `InputError` if it contains a NUL character."""
    if "\0" in source.text:  # as in UTF-16, which PowerShell and Excel write
        raise InputError("not UTF-8 text; save it as UTF-8", source.name)
    return source


def check_size(size: int, name: str, max_bytes: int | None = None) -> None:
    """Raise `LimitError` for the source `name` if `size` exceeds `max_bytes`, by default `limits.FILE_BYTES`."""
    max_bytes = max_bytes or limits.FILE_BYTES
    if size > max_bytes:
        raise LimitError(f"larger than the limit of {max_bytes:,} bytes", name)
