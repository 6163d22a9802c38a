"""The public exceptions, and the validators that raise them for invalid settings."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any

# Characters that a terminal would interpret or XML forbids: control characters, bidirectional overrides, surrogates and
# noncharacters.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_UNPRINTABLE_NON_WHITESPACE = re.compile(rf"{_UNPRINTABLE.pattern}(?<!\s)")


class SipsError(Exception):
    """Base of every error that sips-up raises on purpose."""


class InputError(SipsError, ValueError):
    """Invalid input. Its message is one line, of the form `source:line: cause`."""

    def __init__(self, cause: str, source: str | None = None, line: int | None = None) -> None:
        """Store the message `cause`, and the `source` name and `line` number of the input, each None if unknown."""
        super().__init__(cause, source, line)
        self.cause, self.source, self.line = cause, source, line

    def __str__(self) -> str:
        """Return `source:line: cause`, without the unknown parts, and with unprintable characters escaped."""
        location = ":".join(str(part) for part in (self.source, self.line) if part)
        return escape_unprintable(f"{location}: {self.cause}" if location else self.cause)


class UnsupportedError(InputError):
    """Valid input that uses a feature outside what sips-up handles."""


class LimitError(InputError):
    """Input that exceeds a stated limit of size or nesting."""


class MissingExtraError(InputError):
    """An optional dependency is needed; the message has the command that installs it."""


def format_install_hint(extra: str) -> str:
    """Return the instruction for installing the optional dependencies named `extra`.

    It installs from a path, since no package index has this project under its name.
    """
    return f'in a clone of sips-up, run: pip install ".[{extra}]"'


def require_extra(extra: str, module_names: Iterable[str], message: str) -> None:
    """Raise `MissingExtraError` with `message` and the hint for `extra`, unless all `module_names` are installed."""
    if not all(map(find_spec, module_names)):
        raise MissingExtraError(f"{message}; {format_install_hint(extra)}")


def escape_unprintable(text: str, keep_spaces: bool = False) -> str:
    r"""Return `text` with unprintable characters escaped, as in `\x1b`. `keep_spaces` exempts whitespace."""
    pattern = _UNPRINTABLE_NON_WHITESPACE if keep_spaces else _UNPRINTABLE
    return pattern.sub(lambda match: ascii(match[0])[1:-1], text)


def format_suggestion(word: str, candidates: Iterable[str]) -> str:
    """Return `; did you mean 'x'?` for the one of `candidates` closest to `word`, or "" if none is close."""
    close_matches = get_close_matches(word, list(candidates), n=1, cutoff=0.5)
    return f"; did you mean '{close_matches[0]}'?" if close_matches else ""


def check_count(name: str, count: object, minimum: int = 1) -> None:
    """Raise `InputError`, naming the setting `name`, unless `count` is an integer of at least `minimum`."""
    if not isinstance(count, Integral) or int(count) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {count!r}")


def check_flag(name: str, flag: object) -> None:
    """Raise `InputError`, naming the setting `name`, unless `flag` equals True or False."""
    if flag not in (True, False):
        raise InputError(f"{name} must be true or false, not {flag!r}")


def check_range(name: str, value: Any, low: float, high: float = math.inf) -> None:
    """Raise `InputError`, naming the setting `name`, unless `value` is a finite number in [`low`, `high`]."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} must be a number {bounds}, not {value!r}")


def check_field_names(names: Iterable[Any], known_names: Collection[str], description: str) -> None:
    """Raise `InputError`, naming the object by `description`, unless each of `names` is in `known_names`."""
    for name in names:
        if name not in known_names:
            raise InputError(f"'{name}' is no field of {description}{format_suggestion(str(name), known_names)}")


def build_from_fields[T](factory: Callable[..., T], fields: Any, description: str, **defaults: Any) -> T:
    """Return `factory` called with the user's mapping `fields`, which overrides `defaults`, as keywords.

    Raise `InputError`, naming the object by `description`, if `fields` is not a mapping or has an unknown key.
    """
    if not isinstance(fields, Mapping):
        raise InputError(f"{description} must be a mapping of names to values, not {fields!r}")
    check_field_names(fields, inspect.signature(factory).parameters, description)
    return factory(**{**defaults, **fields})
