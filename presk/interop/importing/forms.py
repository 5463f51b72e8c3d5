"""The text of an expression with holes, and where its operands need parentheses."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from string import Formatter
from typing import NamedTuple

# How tightly an expression holds together. An operand that must be `NAMED` gets a `let`.
ANY, COMPARISON, SUM, PRODUCT, NEGATION, POWER, ATOM, NAMED = range(8)

_LEVELS = {"^": POWER, "[": ATOM}
_LEVELS |= dict.fromkeys(("<", ">", "<=", ">=", "=="), COMPARISON)
_LEVELS |= dict.fromkeys("+-", SUM) | dict.fromkeys("*/·", PRODUCT)
_SIGN = r"([<>=]=|[-+*/·<>])"
_BEFORE, _AFTER = re.compile(rf" {_SIGN} $"), re.compile(rf" {_SIGN} |([\^\[])")
_BRACKETS = re.compile(r"\([^()\[\]]*\)|\[[^()\[\]]*\]")


class Hole(NamedTuple):
    number: int
    level: int


class Form(NamedTuple):
    parts: tuple[str | Hole, ...]
    level: int


@lru_cache(maxsize=1024)
def form_of(text: str) -> Form:
    """Holes are written as for `str.format`, and `{!n}` must be a name."""
    pieces = list(Formatter().parse(text))
    parts: list[str | Hole] = []
    count = 0
    for k, (before, field, _, conversion) in enumerate(pieces):
        parts += [before] * bool(before)
        if field is not None:
            after = pieces[k + 1][0] if k + 1 < len(pieces) else ""
            parts.append(Hole(int(field or count), NAMED if conversion else _needed(before, after)))
            count += 1
    outer = "".join(part if isinstance(part, str) else "x" for part in parts)
    while _BRACKETS.search(outer):
        outer = _BRACKETS.sub("", outer)
    levels = [_LEVELS[spaced or tight] for spaced, tight in _AFTER.findall(outer)]
    return Form(tuple(parts), min([*levels, NEGATION if outer.startswith("-") else ATOM]))


def _needed(before: str, after: str) -> int:
    left = {"-": POWER, "^": ATOM}.get(before[-1:], ANY)
    if sign := _BEFORE.search(before):
        left = _LEVELS[sign[1]] + 1
    right = ANY
    if sign := _AFTER.match(after):
        right = _LEVELS[sign[1] or sign[2]] + (sign[2] == "^")
    return max(left, right)


def number(value: float) -> str:
    """A literal that means exactly this number."""
    if math.isnan(value):
        return "(real(0) / 0)"
    if math.isinf(value):
        return "-1e999" if value < 0 else "1e999"
    is_short = value == int(value) and abs(value) < 1e9
    return str(int(value)) if is_short else repr(float(value))
