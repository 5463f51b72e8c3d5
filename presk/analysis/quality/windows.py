"""A text as the windows on which a language model is scored."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from presk.analysis.quality.measures import Sample
from presk.diag import PreskError

WINDOW = 500

Encode = Callable[[str], Sequence[int]]

# Cutting a text can change its last tokens, so this many are encoded beyond those that are kept.
_SLACK = 64


def first_tokens(text: str, encode: Encode, count: int) -> list[int]:
    """At most `count`. A tokenizer needs much memory, so it sees little more than these."""
    length = 4 * (count + _SLACK)
    while len(tokens := encode(text[:length])) < count + _SLACK and length < len(text):
        length *= 2
    return list(tokens[:count])


def cut(tokens: Sequence[int], length: int, opening: Sequence[int] = ()) -> list[Sample]:
    """Windows [1, length] that follow each other, each labelled with the tokens one later.

    Each starts with `opening`, for a model that has always seen such a token first. The last is
    shorter, if the tokens do not fill it.
    """
    step = length - len(opening)
    if step < 1:
        raise PreskError(None, f"a window of {length} tokens has no room after those that open it")
    if len(tokens) < 2:
        raise PreskError(None, f"the text needs 2 tokens or more, and has {len(tokens)}")
    starts = range(0, len(tokens) - 1, step)
    runs = (np.array([[*opening, *tokens[start : start + step + 1]]]) for start in starts)
    return [Sample(run[:, :-1], run[:, 1:]) for run in runs]


def windows(text: str, encode: Encode, tokens: int, length: int = WINDOW) -> list[Sample]:
    """Those that score a text's first `tokens` tokens."""
    opening = _opening(encode)
    own = first_tokens(text, encode, len(opening) + tokens + 1)[len(opening) :]
    return cut(own, length, opening)


def _opening(encode: Encode) -> list[int]:
    """The token that the tokenizer puts before any text, if there is one."""
    added = list(encode(""))[:1]
    return added if added and list(encode("a"))[:1] == added else []
