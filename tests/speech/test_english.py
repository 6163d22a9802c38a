import math

import pytest

from sips_up.speech.english import SpeechAct, parse_mentions


@pytest.mark.parametrize(
    ("utterance", "expected"),
    [
        ("Can you get two mugs and a fork?", [("REQUEST", 2, 2), ("REQUEST", 1, 1)]),
        ("I'll take cups; you get milk", [("INTENTION", 2, math.inf), ("REQUEST", 1, math.inf)]),
        ("Tea, not coffee or juice", [("REQUEST", 1, math.inf), *[("REFUSAL", 1, math.inf)] * 2]),
        ("I don’t need the jar, bring 3 lids", [("REFUSAL", 1, 1), ("REQUEST", 3, 3)]),
        ("No, don't forget the jar", [("REQUEST", 1, 1)]),
        ("I can't reach the jar", [("REQUEST", 1, 1)]),
        ("Why don't you open the door 2", [("REQUEST", 1, 1)]),
        ("Thank you, and you?", []),
        ("The shed is dark, get the lamp", [("REMARK", 1, 1), ("REQUEST", 1, 1)]),
        ("Any jar but the lid", [("REQUEST", 1, math.inf), ("REFUSAL", 1, 1)]),
        ("Nothing but the jar", [("REQUEST", 1, math.inf), ("REQUEST", 1, 1)]),
        ("I'm tired of tea", [("REFUSAL", 1, math.inf)]),
    ],
)  # fmt: skip
def test_moods_and_counts(utterance, expected):
    assert [item[1:] for item in parse_mentions(utterance)] == [
        (SpeechAct[item], *counts) for item, *counts in expected
    ]
