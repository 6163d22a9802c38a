"""A rule-based parser that splits an English utterance into phrases, each with a speech act and a count.

The word lists contain function words and words of refusal, and no noun or verb of any domain.
"""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

_MAX_MENTIONS = 16  # per utterance
_NUMERALS = "one two three four five six seven eight nine ten eleven twelve"
_NUMBER_WORDS = {word: number for number, word in enumerate(_NUMERALS.split(), 1)}
_NUMBER_WORDS |= {"both": 2, "couple": 2, "pair": 2, "dozen": 12}
_SINGULAR_DETERMINERS = {"a", "an", "another", "the", "this", "that"}
_FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all no another other more few many much
    i me my mine myself you your yours we us our he him his she her it its they them their
    am is are was were be been being do does did have has had having can cannot could will would
    shall should may might must let not never to of for from with without at by in into on onto as
    and or but so if then than too also just very well please thanks thank there here now
    what which who whom whose when where why how instead rather except""".split()  # noqa: SIM905
).union(_NUMBER_WORDS)

_CLITIC = re.compile(r"'(?:s|d|m|re|ve|ll)\b|n't\b", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_SENTENCE_END = re.compile(r"[.!?;:…](?!\d)|[—–]|\s-+\s|\bbut\b", re.IGNORECASE)
_ALL_BUT = re.compile(r"\b((?:any|every)\w*(?: \w+)?|all) but\b", re.IGNORECASE)
_CONJUNCTION = re.compile(r"(,|\b(?:and|or|nor|then|plus)\b)", re.IGNORECASE)
# "Can't you", "I can't reach", "don't forget" and "why not" are requests, so they do not match.
_NEGATION = re.compile(
    r"(?:(?<!why )(?<!can )\b(?:not|never|no|neither|dont|without|except|instead of|rather than"
    r"|other than|apart from|hate|dislike|(?:tired|sick) of|allergic to)"
    r"|\b(?!can't|couldn't)\w+n't)\b(?! (?:you|we|forget|mind|have|only|problem|worries)\b)",
    re.IGNORECASE,
)
_SPEAKER_INTENTION = re.compile(
    r"\b(?:i'll|i will|i shall|i'm|i am|let me)\b(?!.*\b(?:need|want|you)\b)", re.IGNORECASE
)
_SUBJECT = re.compile(r"\b(?:i|you|we|please)\b", re.IGNORECASE)
_STATEMENT = re.compile(r"\s*(?:the|this|that|it)\b.*(?:\b(?:is|are|was|were)|'s)\b", re.IGNORECASE)


class SpeechAct(Enum):
    """The purpose of a phrase. Each member's value gives examples."""

    REQUEST = "Can you get the key?", "I need the key."
    INTENTION = "I'll get the key."
    REFUSAL = "Don't get the key."
    REMARK = "The key is rusty."


class Mention(NamedTuple):
    """A phrase of an utterance that may describe one plan step, or several similar ones."""

    phrase: str
    speech_act: SpeechAct
    min_count: int  # bounds on the number of steps that it refers to; `max_count` may be infinite
    max_count: float

    def adjust_min_count(self, description: str) -> Mention:
        """Return this mention with `min_count` 1 if its plural word names one object, such as "scissors".

        That is assumed if the word occurs in `description`, an action's description, and the phrase gives no exact
        count.
        """
        is_plural_name = any(map(_is_plural, set(split_words(self.phrase)).intersection(split_words(description))))
        return self._replace(min_count=1) if is_plural_name and self.min_count < self.max_count else self


@lru_cache(maxsize=256)
def parse_mentions(utterance: str) -> tuple[Mention, ...]:
    """Split `utterance` into up to `_MAX_MENTIONS` distinct phrases, each with its speech act and its range of counts.

    A phrase needs a content word. A speech act (request, intention, refusal or remark) extends to the end of the
    sentence or the next subject. A refusal also ends at a comma.
    """
    phrases = []
    for sentence in _SENTENCE_END.split(_ALL_BUT.sub(r"\1 except", utterance.replace("’", "'"))):
        speech_act, is_refusal = SpeechAct.REQUEST, False
        for clause in _CONJUNCTION.split(sentence):
            is_refusal &= clause != ","
            if _SUBJECT.search(clause):
                speech_act = SpeechAct.INTENTION if _SPEAKER_INTENTION.search(clause) else SpeechAct.REQUEST
                is_refusal = False
            elif _STATEMENT.match(clause):
                speech_act = SpeechAct.REMARK
            elif speech_act is SpeechAct.REMARK:  # "It is dark, get the lamp"
                speech_act = SpeechAct.REQUEST
            prefix, *negated_phrases = _NEGATION.split(clause, maxsplit=1)
            phrases.append((prefix, SpeechAct.REFUSAL if is_refusal else speech_act))
            phrases += [(negated_phrase, SpeechAct.REFUSAL) for negated_phrase in negated_phrases]
            is_refusal |= bool(negated_phrases)
    unique_phrases = dict.fromkeys(
        (phrase.strip(), speech_act) for phrase, speech_act in phrases if extract_content_words(phrase)
    )
    return tuple(Mention(*entry, *_parse_count_range(entry[0])) for entry in unique_phrases)[:_MAX_MENTIONS]


def split_words(text: str) -> list[str]:
    """Return the lower-case words of `text`, without clitics. An "A" after the first word is a name, and stays "A"."""
    words = _WORD.findall(_CLITIC.sub("", text))
    return [word if word == "A" and index else word.lower() for index, word in enumerate(words)]


def extract_content_words(phrase: str) -> list[str]:
    """Return the words of `phrase` except function words and counts: 2 is a count in "2 keys", but not in "key 2"."""
    words = split_words(phrase)
    return [
        word.lower()
        for index, word in enumerate(words)
        if word not in _FUNCTION_WORDS and not _parse_count(words, index)
    ]


def find_stems(word: str) -> set[str]:
    """Return `word` and each stem of which it could be a regular plural or a regular verb form."""
    stems = {word}
    for suffix, *replacements in (
        ("s", ""), ("es", ""), ("ies", "y"), ("ves", "f", "fe"), ("ing", "", "e"), ("ed", "", "e"),
    ):  # fmt: skip
        if word.endswith(suffix) and len(stem := word.removesuffix(suffix)) > 2:
            stems.update(stem + replacement for replacement in replacements)
            if suffix in ("ing", "ed") and stem[-1] == stem[-2]:  # a doubled consonant, as in "chopping"
                stems.add(stem[:-1])
    return stems


def _is_plural(word: str) -> bool:
    """Return whether `word` is a content word with the ending of a regular plural."""
    return word not in _FUNCTION_WORDS and bool(re.fullmatch(r"\w{2,}[^sui]s", word))


def _parse_count(words: list[str], index: int) -> int:
    """Return the quantity that `words[index]` gives, as in "two keys", or 0 if it is not a count."""
    word = words[index]
    number = int(word) if word.isdecimal() and len(word) < 4 else _NUMBER_WORDS.get(word, 0)
    if number == 1:
        return int(word == "one" or any(next_word not in _FUNCTION_WORDS for next_word in words[index + 1 :][:1]))
    return number * any(map(_is_plural, words[index + 1 : index + 4]))


def _parse_count_range(phrase: str) -> tuple[int, float]:
    """Return the minimum and maximum number of objects that `phrase` refers to. The maximum may be infinite."""
    words = split_words(phrase)
    for index in range(len(words)):
        if count := _parse_count(words, index):
            return count, count
    if any(map(_is_plural, words)):
        return 2, float("inf")
    return 1, 1 if _SINGULAR_DETERMINERS.intersection(words) else float("inf")
