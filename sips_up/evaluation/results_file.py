"""The results file: one JSON result record per line, from which a later run can resume."""

import json
import logging
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from sips_up.errors import InputError
from sips_up.evaluation.records import RecordKey, add_working_directory, find_invalid_field, make_record_key
from sips_up.processes import TemporaryDirectory
from sips_up.recognition.result import FORMAT_VERSION, Record, format_json_line

if sys.platform != "win32":
    import fcntl

_LINE_PREFIX = format_json_line({"format": FORMAT_VERSION})[:-1].encode()  # the start of every record's line


def read_records(path: Path | str) -> list[Record]:
    """Return the latest record of each case and method in the file `path`, ignoring a truncated last line."""
    try:
        return list(_scan_records(Path(path))[0].values())
    except OSError as error:
        raise InputError(error.strerror or str(error), str(path)) from None


class ResultsFile:
    """A results file open for appending. `check_record` is called on each stored record, and raises to reject it.

    The file is locked where possible. It only grows until `close`, which removes superseded records.
    """

    def __init__(self, path: Path, check_record: Callable[[Record], None]) -> None:
        """Open or create the file `path` for appending, lock it where possible, and load its result records.

        `check_record` is called on each of them, and raises to reject the file.
        """
        self.records: dict[RecordKey, Record] = {}
        self._path, self._line_count = path, 0
        try:
            self._file = path.open("ab")
        except OSError as error:
            raise InputError(f"cannot write: {error.strerror}", str(path)) from None
        try:
            if path.is_file():  # a pipe or a device has no records to resume from
                self._load_existing_records(check_record)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def append_record(self, record: Record) -> Record:
        """Append `record` to the file and flush it, and return it as stored, with its working directory."""
        record = add_working_directory(record)
        self._file.write(_encode_record(record))
        self._file.flush()
        self.records[make_record_key(record)] = record
        self._line_count += 1
        return record

    def discard_record(self, record: Record) -> None:
        """Remove the record with the case and method of `record` from `records`, and on `close` from the file."""
        self.records.pop(make_record_key(record), None)

    def close(self) -> None:
        """Close the file, first rewriting it if it holds superseded or discarded records."""
        with self._file:
            if self._line_count > len(self.records) and self._path.is_file():
                self._compact_file()

    def _load_existing_records(self, check_record: Callable[[Record], None]) -> None:
        """Lock the file, load its records, and remove a truncated last line.

        `check_record` is called on each record before the file is modified, and raises to reject the file.
        """
        if sys.platform != "win32":
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError("another run is writing to it", str(self._path)) from None
            except OSError as error:  # some network file systems have no locks
                logging.getLogger("sips_up").debug("%s is not locked: %s", self._path, error)
        self.records, self._line_count, valid_byte_count, ends_in_newline = _scan_records(self._path)
        for record in self.records.values():
            check_record(record)
        if valid_byte_count < self._path.stat().st_size:
            self._file.truncate(valid_byte_count)
        if not ends_in_newline:
            self._file.write(b"\n")

    def _compact_file(self) -> None:
        """Atomically replace the file with one that holds only `records`. Log a warning if that fails."""
        target_path = self._path.resolve()
        try:
            # Write a copy beside the file and then rename it, so that a crash loses nothing.
            with TemporaryDirectory(target_path.parent, prefix=".") as directory:
                temporary_path = Path(directory, target_path.name)
                with temporary_path.open("wb") as file:
                    file.writelines(map(_encode_record, self.records.values()))
                    file.flush()
                    os.fsync(file.fileno())
                shutil.copymode(target_path, temporary_path)
                if sys.platform == "win32":  # Windows cannot replace an open file
                    self._file.close()
                temporary_path.replace(target_path)
        except OSError as error:
            logging.getLogger("sips_up").warning(
                "%s still holds replaced records, and the last of each counts: %s", target_path, error
            )


def _encode_record(record: Record) -> bytes:
    """Return `record` as one line of JSON in UTF-8, with its newline."""
    return format_json_line(record).encode() + b"\n"


def _scan_records(path: Path) -> tuple[dict[RecordKey, Record], int, int, bool]:
    """Parse the file `path`, ignoring a truncated last line. Raise `InputError` for any other invalid line.

    Return the latest records by key, the number of record lines, the length in bytes of the valid part of the file, and
    whether that part is empty or ends in a newline.
    """
    records, line_count, valid_byte_count, ends_in_newline = {}, 0, 0, True
    with path.open("rb") as file:
        for line_number, line in enumerate(file, 1):
            if line.strip():
                message = f"not a result record of format {FORMAT_VERSION}"
                try:
                    record = json.loads(line)
                    if invalid_field := find_invalid_field(record):
                        message += f" ('{invalid_field}' is missing or invalid)"
                        raise ValueError(invalid_field)
                except (ValueError, TypeError, RecursionError) as error:
                    is_truncated = isinstance(error, json.JSONDecodeError) and not line.endswith(b"\n")
                    if is_truncated and _LINE_PREFIX.startswith(line[: len(_LINE_PREFIX)]):
                        break  # the last line, which a killed run did not finish
                    message += "; the file is left as it is"
                    raise InputError(message, str(path), line_number) from None
                records[make_record_key(record)] = record
                line_count += 1
            valid_byte_count, ends_in_newline = valid_byte_count + len(line), line.endswith(b"\n")
    return records, line_count, valid_byte_count, ends_in_newline
