"""Formatting of user-supplied text for figures: truncated or wrapped, and never parsed as TeX."""

import textwrap
from collections.abc import Sequence
from typing import Any

from sips_up.errors import escape_unprintable
from sips_up.planning.tasks.labels import MAX_LABEL_LENGTH, build_goal_labels

# keyword arguments for any matplotlib `Text`
PLAIN_TEXT_OPTIONS: frozendict[str, Any] = frozendict({"parse_math": False, "usetex": False})


def truncate_text(text: str, width: int) -> str:
    """Return `text` with unprintable characters escaped, cut to `width` characters by an ellipsis in the middle.

    Both ends are kept, since names may differ at either.
    """
    text = escape_unprintable(text)
    if len(text) <= width:
        return text
    suffix_length = (width - 1) // 2
    return f"{text[: width - 1 - suffix_length]}…{text[len(text) - suffix_length :]}"


def format_legend_labels(goals: Sequence[str], goal_indices: Sequence[int]) -> list[str]:
    """Return a label of at most two lines for each of `goal_indices`. `goals` has every goal's formula or label.

    If any label must be truncated, each is prefixed with its index in `goals`, counted from 1.
    """
    labels = build_goal_labels(list(goals))
    texts = [labels[goal] for goal in goal_indices]
    if any(len(textwrap.wrap(text[: 3 * MAX_LABEL_LENGTH], MAX_LABEL_LENGTH)) > 2 for text in texts):
        texts = [f"{goal + 1}. {text}" for goal, text in zip(goal_indices, texts, strict=True)]
    return [_wrap_label(text, MAX_LABEL_LENGTH) for text in texts]


def _wrap_label(text: str, width: int) -> str:
    """Return `text`, unprintables escaped, in at most two lines of `width` characters; the second is truncated."""
    text = escape_unprintable(" ".join(text.split()))
    if len(text) <= width:
        return text
    first_line = textwrap.wrap(text[: 2 * width], width, break_on_hyphens=False)[0]
    return f"{first_line}\n{truncate_text(text[len(first_line) :].lstrip(), width)}"
