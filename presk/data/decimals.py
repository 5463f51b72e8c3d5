"""Numbers in data files, and in the reports about them."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from presk.diag.text import LOOKALIKES

REAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
NATURAL = re.compile(r"\+?[0-9]+")
MINUS_SIGN = "\N{MINUS SIGN}"
NOT_FINITE = ("nan", "inf", "infinity")

_INDEX_END = 2**64
_SHOWN_CHARACTERS = 40
_SHOWN_NAMES = 50


def quoted(word: str) -> str:
    return f"`{word}`" if len(word) <= _SHOWN_CHARACTERS else f"`{word[:_SHOWN_CHARACTERS]}…`"


def listed(names: Sequence[str]) -> str:
    """Names with commas between them, of which a message shows only so many."""
    rest = len(names) - _SHOWN_NAMES
    return ", ".join(names[:_SHOWN_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def fault_in(word: str, bound: int | None) -> str | None:
    """Why a word is not an index below `bound`, or a finite real if that is `None`."""
    if bound is None and REAL.fullmatch(word):
        return None if math.isfinite(float(word)) else f"{quoted(word)} is too large for binary64"
    if bound is not None and NATURAL.fullmatch(word):
        limit = min(bound, _INDEX_END)
        is_below = len(word) <= _SHOWN_CHARACTERS and int(word) < limit
        return None if is_below else f"the index {quoted(word)} is not below {limit}"
    if not word:
        return "a value is missing"
    wanted = "a number" if bound is None else "an index, which is a natural number"
    return f"{quoted(word)} is not {wanted}{_hint(word)}"


def _hint(word: str) -> str:
    if word.lower().lstrip("+-") in NOT_FINITE:
        return ": data must be finite"
    if re.fullmatch(r"[0-9.+-]*[,;][0-9.,;+-]*", word):
        return ": spaces separate values, and a point starts a fraction"
    if word.startswith("["):
        return ": values have spaces between them, and no brackets or commas"
    if strange := next((char for char in word if not char.isascii()), None):
        is_dash = LOOKALIKES.get(strange) == "-"
        return f": it holds U+{ord(strange):04X}" + (", where `-` belongs" if is_dash else "")
    return ""


def positional(value: float) -> str:
    """The shortest decimal that reads back as this binary64, with no exponent and no `.0`."""
    return np.format_float_positional(value, unique=True, trim="-")
