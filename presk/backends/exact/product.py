"""The product of two matrices of `mpfr`, with each element summed exactly and rounded once.

A row or column is a list of integers times one power of two. A block of the right factor's columns
is packed side by side into one long integer per row, with room for each sum. An element of the
left factor then meets the whole block in one multiplication by GMP, instead of one call each.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gmpy2
import numpy as np

from presk.backends.exact.arrays import Array, Tick

BLOCK = 256
# With fewer rows or columns, making the integers costs more than it saves.
FEWEST = 4
# How far apart the exponents of one line may be before its integers get too long to repay.
MAX_SPREAD = 2048
# Two scales within this cannot leave MPFR's range between them.
MAX_SCALE = 1 << 28


@dataclass(frozen=True)
class _Line:
    """Row or column `index` is `integers` times `scale`, each of them below 2^width."""

    index: int
    integers: list[Any]
    scale: Any
    width: int


def product(left: Array, right: Array, context: Any, tick: Tick) -> Array:
    """`left @ right`. `tick` is told of the multiply-adds as they are done."""
    if left.shape[0] > right.shape[1]:
        return product(right.T, left.T, context, tick).T
    (height, depth), width = left.shape, right.shape[1]
    out = np.empty((height, width), object)
    pending = np.ones((height, width), bool)
    if height >= FEWEST:
        rows, columns = _lines(left), _lines(right.T)
        for start in range(0, len(columns) if rows else 0, BLOCK):
            _multiply(rows, columns[start : start + BLOCK], out, context, tick)
        pending[np.ix_([row.index for row in rows], [column.index for column in columns])] = False
    if pending.any():
        exact = gmpy2.context(precision=_precision(left) + _precision(right))
        for i, j in np.argwhere(pending):
            terms = [exact.mul(a, b) for a, b in zip(left[i], right[:, j], strict=True)]
            out[i, j] = context.fsum([gmpy2.zero(), *terms])
            tick(depth)
    return out


def _precision(x: Array) -> int:
    return max((value.precision for value in x.flat), default=2)


def _lines(matrix: Array) -> list[_Line]:
    lines = (_line(index, values.tolist()) for index, values in enumerate(matrix))
    return [line for line in lines if line]


def _line(index: int, values: Sequence[Any]) -> _Line | None:
    """The values as integers, unless one is not finite or they lie too far apart."""
    if not all(map(gmpy2.is_finite, values)):
        return None
    parts = [value.as_mantissa_exp() for value in values]
    exponents = [exponent for digits, exponent in parts if digits] or [0]
    lowest = min(exponents)
    if max(exponents) - lowest > MAX_SPREAD or abs(lowest) > MAX_SCALE:
        return None
    integers = [digits and digits << (exponent - lowest) for digits, exponent in parts]
    # A float that was taken at a high precision ends in many zeros.
    unused = min((n.bit_scan1() for n in integers if n), default=0)
    integers = [n >> unused for n in integers]
    width = max((n.bit_length() for n in integers), default=0)
    return _Line(index, integers, gmpy2.exp2(lowest + unused), width)


def _multiply(
    rows: Sequence[_Line], columns: Sequence[_Line], out: Array, context: Any, tick: Tick
) -> None:
    depth = len(rows[0].integers)
    widths = (max(line.width for line in lines) for lines in (rows, columns))
    slot = sum(widths) + depth.bit_length() + 1
    # GMP packs natural numbers, so each slot goes in and out with half its range added.
    half = gmpy2.mpz(1) << (slot - 1)
    halves = gmpy2.pack([half] * len(columns), slot)
    packed = [
        gmpy2.pack([n + half for n in across], slot) - halves
        for across in zip(*(column.integers for column in columns), strict=True)
    ]
    places = [column.index for column in columns]
    for row in rows:
        total = sum((n * block for n, block in zip(row.integers, packed, strict=True) if n), halves)
        sums = zip(gmpy2.unpack(total, slot), columns, strict=True)
        results = (context.mul(context.mul(row.scale, n - half), c.scale) for n, c in sums)
        out[row.index, places] = np.fromiter(results, object, len(columns))
        tick(depth * len(columns))
