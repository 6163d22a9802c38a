"""Parsing the times in an event log into numbers that order its events.

01/02/2024 and 1,200 are both ambiguous. So a time has two *interpretations*, and a log keeps the one that fits all its
rows.
"""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

lazy from dateutil.parser import parse

NUMBER, CLOCK, LOCAL, ZONED = "a number", "a time of day", "a date", "a date with a zone"
MINUTES = "minutes and seconds"  # 09:12.3, which is all that Excel saves of a precise timestamp

_MAX_LENGTH = 80  # characters
_NUMBER_PATTERNS = [  # with a decimal comma, and with a decimal point
    re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+|\d*)(?:[{mark}]\d+)?(?:e[+-]?\d+)?")
    for mark, group in (",.", ".,")
]
_CLOCK = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))? ?(?:([ap])\.?m\.?)?")
_NUMERIC_DATE = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d])[,t ]*(.*)")
_DOTTED_CLOCK = re.compile(r"(?<=\d\d )(\d\d?)\.(\d\d)(?:\.(\d\d))?(?=$|[ .,+z-])")  # after a date
_WEB_SERVER_COLON = re.compile(r"(?<=/\d{4}):")  # 10/Oct/2000:13:55:36
_HAS_DAY = re.compile(r"\d{4}[/.-]\d\d?[/.-]\d|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec")
_LEAP_YEAR = datetime(2000, 1, 1)  # for a date without a year, as syslog writes it


class Time(NamedTuple):
    """The two interpretations of a cell as a sort key. Each is NaN if the text cannot be read in that way."""

    day_first: float  # or with a decimal comma
    month_first: float  # or with a decimal point
    kind: str  # the format, such as `CLOCK`, or "" if unreadable; only times of one format are comparable


UNREADABLE = Time(math.nan, math.nan, "")


@lru_cache(4096)
def read_time(cell: str) -> Time:
    """Return the time in `cell` read day first and month first, with its format; `UNREADABLE` if it is no time.

    A time is a plain number, a time of day in seconds, or a date in seconds since 1970. For a number, the two readings
    take the comma and the point as the decimal mark. An impossible reading is NaN.
    """
    if len(cell) > _MAX_LENGTH or not any(map(str.isdecimal, cell)):
        return UNREADABLE
    text = " ".join(cell.lower().replace("−", "-").strip("[]").split())
    comma_match, point_match = (pattern.fullmatch(text) for pattern in _NUMBER_PATTERNS)
    if comma_match or point_match:
        return Time(
            _parse_decimal(text, ",") if comma_match else math.nan,
            _parse_decimal(text, ".") if point_match else math.nan,
            NUMBER,
        )
    if clock_match := _CLOCK.fullmatch(text):
        seconds = _convert_clock_to_seconds(*clock_match.groups())
        return Time(seconds, seconds, MINUTES if clock_match[4] and not clock_match[3] else CLOCK)
    if _NUMERIC_DATE.match(text) or _HAS_DAY.search(text):
        text = _DOTTED_CLOCK.sub(lambda time: ":".join(filter(None, time.groups())), text)
    if date_match := _NUMERIC_DATE.fullmatch(text):
        first_field, separator, second_field, year, clock_text = date_match.groups()
        year = year if len(year) == 4 else str(datetime.strptime(year, "%y").year)
        day_first = _parse_datetime(f"{year}-{second_field:0>2}-{first_field:0>2} {clock_text}".strip())
        # Dates written with dots always have the day first.
        month_first = (
            day_first
            if separator == "."
            else _parse_datetime(f"{year}-{first_field:0>2}-{second_field:0>2} {clock_text}".strip())
        )
        return Time(day_first[0], month_first[0], day_first[1] or month_first[1])
    seconds, kind = _parse_datetime(_WEB_SERVER_COLON.sub(" ", text))
    return Time(seconds, seconds, kind)


def _parse_decimal(text: str, mark: str) -> float:
    """Return the number `text` with the decimal `mark`, ignoring thousands separators, or NaN if it is invalid."""
    try:
        return float(re.sub(rf"[^\de+{mark}-]", "", text).replace(mark, "."))
    except ValueError:
        return math.nan


def _convert_clock_to_seconds(
    first_field: str, second_field: str, third_field: str | None, fraction: str | None, meridiem: str | None
) -> float:
    """Return the seconds in the clock time `first_field:second_field[:third_field][.fraction]`.

    Two fields with a fraction are minutes and seconds. Otherwise the first field is the hour. `meridiem` is "a" or "p",
    or None for a 24-hour clock.
    """
    fractional_seconds = float(f"0.{fraction or 0}")
    if fraction and not third_field:
        return 60 * int(first_field) + int(second_field) + fractional_seconds
    hours = int(first_field) % 12 + 12 * (meridiem == "p") if meridiem else int(first_field)
    return 3600 * hours + 60 * int(second_field) + int(third_field or 0) + fractional_seconds


def _parse_datetime(text: str) -> tuple[float, str]:
    """Return the seconds since 1970 of the date `text` and its format, such as `LOCAL`; (NaN, "") if it is invalid.

    A time without a UTC offset is taken as UTC.
    """
    zone_names: list[str] = []

    def resolve_zone(name: str | None, offset: int | None) -> tzinfo | int | None:
        """Return `offset` to dateutil, and record the zone `name` if it has no offset."""
        # An abbreviation such as CST or IST names several zones, so each counts as a separate format.
        zone_names.extend([name] if name and offset is None else [])
        return offset

    try:
        try:
            timestamp = datetime.fromisoformat(text.upper())
        except ValueError:
            if not _HAS_DAY.search(text) or re.match(r"\d{4}-(?!0|1[0-2]\b|\d\b)", text):
                raise  # dateutil would guess, or exchange the month and the day
            # dateutil reads GMT+1 as POSIX does, an hour behind; logs mean an hour ahead.
            text = re.sub(r"(?:gmt|utc)(?=[+-])", "", text)
            timestamp = parse(text.upper(), default=_LEAP_YEAR, tzinfos=resolve_zone)
        kind = ZONED if timestamp.tzinfo else f"a date in {zone_names[0]}" if zone_names else LOCAL
        offset = timestamp.utcoffset() or timedelta()
        return timestamp.replace(tzinfo=UTC).timestamp() - offset.total_seconds(), kind
    except ValueError, ArithmeticError:
        return math.nan, ""
