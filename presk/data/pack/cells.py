"""Numbers as spreadsheets spell them: decimal commas, grouped thousands, `TRUE` and `FALSE`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Literal

from presk.data.decimals import REAL

Mark = Literal[".", ","]

OTHER: dict[Mark, Mark] = {".": ",", ",": "."}

_TRUTH = {"false": "0", "true": "1"}
_NUMERIC = re.compile(r"[+-]?[.,]?[0-9][0-9.,'’\s]*(?:[eE][+-]?[0-9]+)?%?")
# No letter, a number with a currency or a unit, a formula's error, or a float that is not finite.
_SPOILT = re.compile(r"\W*(\d|$|(?i:nan|inf)$)|#[A-Z]")
# A whole part in groups of three digits, and whatever follows it, for each decimal mark.
_GROUPED = {
    mark: re.compile(
        rf"([+-]?[1-9][0-9]{{0,2}}([{other}'’\s])[0-9]{{3}}(?:\2[0-9]{{3}})*)([{mark}][0-9]*)?"
    )
    for mark, other in OTHER.items()
}
_WHOLE = re.compile(r"\+?([0-9]+)(?:\.([0-9]*))?(?:[eE]\+?([0-9]{1,3}))?")


def is_number(cell: str) -> bool:
    """Whether a cell is a number under some convention."""
    return bool(_NUMERIC.fullmatch(cell)) or cell.lower() in _TRUTH


def may_be_headings(cells: Sequence[str]) -> bool:
    """Headings are no numbers, not all spoilt ones, and unlike `NA,NA` they tell columns apart."""
    is_repeated = len(cells) > 1 and len(set(cells)) == 1
    return not (any(map(is_number, cells)) or all(map(_SPOILT.match, cells)) or is_repeated)


def decimal(cell: str, mark: Mark) -> str | None:
    """A number written with this decimal mark, with a point and no grouping."""
    if grouped := _GROUPED[mark].fullmatch(cell):
        cell = grouped[1].replace(grouped[2], "") + (grouped[3] or "")
    elif OTHER[mark] in cell:
        return None
    cell = cell.replace(mark, ".")
    return cell if REAL.fullmatch(cell) else _TRUTH.get(cell.lower())


def natural(word: str) -> str:
    """A decimal such as `2.0` or `1.20e+01` as a natural, if it is one and states all its digits.

    A spreadsheet shortens a long number to `1.23457E+11`, which stays as it is.
    """
    if not (parts := _WHOLE.fullmatch(word)):
        return word
    fraction, shift = parts[2] or "", int(parts[3] or 0)
    is_whole = shift <= len(fraction) and not fraction[shift:].strip("0")
    return parts[1] + fraction[:shift] if is_whole else word
