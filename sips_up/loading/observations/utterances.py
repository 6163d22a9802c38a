"""Parsing `(:said "...")`. The words keep their case and punctuation, and are never parsed as PDDL."""

import json
import re

from sips_up.errors import InputError, LimitError, escape_unprintable
from sips_up.planning.observations import Utterance

MAX_CHARACTERS = 2000
_OPENING_QUOTE, _CLOSING_QUOTE = ('["“”„«»]', '["“”«»]')  # editors substitute various typographic quotes
_START = r"\(\s*+(?i::said)"
# Matches an utterance that is followed by a semicolon or the end of the line. The bound keeps the search linear.
UTTERANCE = rf"{_START}(?:\\.|[^\\]){{0,{2 * MAX_CHARACTERS}}}?{_CLOSING_QUOTE}\s*+\)(?=\s*+(?:;|$))"

_UTTERANCE_PREFIX = re.compile(r"\(?\s*+:said\b", re.IGNORECASE)
_FULL_UTTERANCE = re.compile(rf"{_START}\s*+{_OPENING_QUOTE}(.*){_CLOSING_QUOTE}\s*+\)", re.DOTALL)
_ESCAPES = re.compile(r'(?:\\["\\/nrt]|\\u[0-9a-fA-F]{4})+')  # any other backslash is text
_SECOND_UTTERANCE = re.compile(rf"(?<!\\){_CLOSING_QUOTE}\s*+\)\s*+{_START}")


def read_utterance(text: str) -> Utterance | None:
    """Return the utterance on the line `text`, or None if it is not a `:said` line."""
    if not _UTTERANCE_PREFIX.match(text):
        return None
    if not (match := _FULL_UTTERANCE.fullmatch(text)) or _SECOND_UTTERANCE.search(text):
        raise InputError('write an utterance as (:said "the words"), one on each line')
    return create_utterance(_ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), match[1]))


def create_utterance(words: str) -> Utterance:
    """Return the utterance of `words`, with line breaks as spaces and other control characters escaped."""
    words = escape_unprintable(re.sub(r"[^\S\xa0]", " ", words))
    if len(words) > MAX_CHARACTERS:
        raise LimitError(f"the utterance is longer than the limit of {MAX_CHARACTERS:,} characters")
    return Utterance(f"(:said {json.dumps(words, ensure_ascii=False)})", words)
