"""Converting an observation written as JSON to the equivalent line of an observations file."""

import json
from typing import Any

from sips_up.errors import InputError, format_suggestion
from sips_up.loading.observations.utterances import create_utterance
from sips_up.loading.parsing.s_expressions import quote_text

OBSERVATION_KEYS = "observation", "action", "any", "seen", "state", "event", "failed", "said"
METADATA_KEYS = "id", "time"  # for the sender's use; they do not affect the observation


def is_json(text: str) -> bool:
    """Return whether `text` starts like a JSON object or string."""
    return text.startswith(("{", '"'))


def read_json(text: str) -> dict[str, Any]:
    """Return the JSON object in `text`. Any other value is returned under the key `observation`."""
    try:
        value = json.loads(text, object_pairs_hook=_reject_duplicate_keys, parse_int=_parse_integer)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(f"not JSON: {error.msg.lower()} at column {error.colno}") from None
    except RecursionError:
        raise InputError("this JSON is nested too deeply") from None
    return value if isinstance(value, dict) else {"observation": value}


def format_observation(fields: dict[str, Any], other_keys: tuple[str, ...] = ()) -> str:
    """Return the line of an observations file that is equivalent to the JSON object `fields`.

    `other_keys` are further keys that the caller handles, which are only mentioned in errors about a wrong key.
    """
    keys = [key for key in fields if key not in METADATA_KEYS]
    known_keys = (*OBSERVATION_KEYS, *other_keys)
    for key in keys:
        if key not in OBSERVATION_KEYS:
            raise InputError(f"unknown key {quote_text(key)}{format_suggestion(key, known_keys)}")
    if len(keys) != 1:
        raise InputError(f"a JSON line has exactly one of the keys {', '.join(known_keys)}")
    key, value = keys[0], fields[keys[0]]
    if key in ("observation", "action"):
        if is_json(text := _format_item(value).strip()) or not text:
            raise InputError(f"'{key}' must be an observation, such as \"(move a b)\"")
        return text
    if key == "failed":
        return f"(:failed {_format_item(value)})"
    if key == "said":
        if not isinstance(value, str):
            raise InputError(f"'said' must be text, got {quote_text(json.dumps(value))}")
        return create_utterance(value).text
    if isinstance(value, dict):
        items = [_format_weighted_item(text, weight) for text, weight in value.items()]
    else:
        items = [_format_item(item) for item in (value if isinstance(value, list) else [value])]
    return f"(:{key} {' '.join(items)})"


def _format_item(value: Any) -> str:
    """Return the JSON `value` as PDDL text: a string unchanged, and `["move", "a", null]` as `(move a ?)`."""
    if isinstance(value, str):
        return value
    if isinstance(value, list) and value and all(isinstance(word, str | None) for word in value):
        return f"({' '.join('?' if word is None else word for word in value)})"
    raise InputError(f"expected text or a list of names but found {quote_text(json.dumps(value))}")


def _format_weighted_item(text: str, weight: Any) -> str:
    """Return `text` preceded by the number `weight`; or, for a Boolean `weight`, `text` or its negation."""
    if isinstance(weight, bool):
        return text if weight else f"(not {text})"
    if not isinstance(weight, int | float):
        raise InputError(f"{quote_text(text)} needs a number, true or false")
    return f"{weight!r} {text}"


def _parse_integer(digits: str) -> int | float:
    """Return `digits` as an int, or as a float if very long, so that overflow gives infinity and is rejected."""
    return int(digits) if len(digits) < 300 else float(digits)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the (key, value) `pairs` as a dict, or raise `InputError` if a key is repeated."""
    if len(fields := dict(pairs)) < len(pairs):
        raise InputError("a key is given twice")
    return fields
