"""Sums in the realization's order, each with half a last place for every partial sum it passes.

This is a running error analysis. The usual n·u·Σ|terms| takes every partial sum to be as large as
Σ|terms|, which for terms of both signs is about √n times too much.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cython_kernels.chains import chains
from presk.analysis.precision.doubles import LANES
from presk.analysis.precision.tape import Array
from presk.lowering.graph.summation import COLUMN_PIECE, ROW_PIECE, Pieces
from presk.lowering.realize.realization import Order
from presk.types.formats import Format

# A value this near to the next power of two counts as having reached it, so that a ceiling does
# not hang on the value's last bits.
MARGIN = 1 + 2**-6

_EXPONENT = np.uint64(0x7FF << 52)


@dataclass(frozen=True)
class Summed:
    # As a machine has them, in float64.
    totals: Array
    # For each total, the sum of the ceilings of its roundings, and the sum of their squares.
    ceilings: Array
    squares: Array


def half_place(x: Array, format: Format) -> Array:
    """The most that rounding a number of about this size costs, if it is in range."""
    sizes = np.asarray(np.multiply(x, MARGIN, dtype=np.float64))
    binades = np.asarray(sizes.view(np.uint64) & _EXPONENT).view(np.float64)
    # In float64 itself, a zero may be what an underflow left.
    least = format.underflow if format is Format.F64 else format.underflow * (x != 0)
    return np.asarray(np.maximum(binades * format.unit, least))


def of_addition(a: Array, b: Array, total: Array, format: Format) -> Array:
    """An addition errs by no more than its lesser term, since it could give the other."""
    lesser = np.minimum(np.abs(a), np.abs(b), dtype=np.float64) * MARGIN
    return np.asarray(np.minimum(lesser, half_place(total, format)))


def summed(x: Array, axes: Sequence[int], order: Order, format: Format, *, row: bool) -> Summed:
    """As `Algebra.sum` on a machine."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape, lengths = [x.shape[axis] for axis in kept], [x.shape[axis] for axis in axes]
    adder = _Adder(format, np.zeros(shape), np.zeros(shape))
    if not x.size:
        return adder.result(np.zeros(shape))
    terms = x.transpose(*kept, *axes).astype(format.numpy).reshape((*shape, math.prod(lengths)))
    if order.kind != "tree":
        return adder.result(adder.in_order(terms))
    if not row and x.ndim - 1 not in axes:
        pieces = Pieces.of(lengths, COLUMN_PIECE).split(terms, 0)
        return adder.result(adder.in_pairs(adder.in_order(pieces)))
    pieces = Pieces.of(lengths, ROW_PIECE).split(terms, 0)
    rounds = Pieces(1, pieces.shape[-1], LANES).split(pieces, 0)
    lanes = adder.in_order(rounds.swapaxes(-1, -2))
    while half := lanes.shape[-1] // 2:
        lanes = adder.add(lanes[..., :half], lanes[..., half:])
    return adder.result(adder.in_pairs(lanes[..., 0]))


def contracted(
    factors: Sequence[tuple[Array, Sequence[int]]],
    kept: Sequence[int],
    lengths: Sequence[int],
    order: Order,
    format: Format,
    *,
    dot: bool,
    weighs: bool = True,
) -> Summed:
    """As `Algebra.contract` on a machine. `kept` and `lengths` are the extents of the axes.

    Unless it `weighs`, only the totals mean anything.
    """
    # The kernel's vectors run along the second factor.
    (a, first), (b, second) = sorted(factors, key=lambda factor: factor[0].size)
    batch, rows, columns = (
        [k for k in range(len(kept)) if (k in first, k in second) == sides]
        for sides in ((True, True), (True, False), (False, True))
    )
    extents, inner = (*kept, *lengths), range(len(kept), len(kept) + len(lengths))
    a = _grouped(a, first, (batch, rows, inner), extents)
    b = _grouped(b, second, (batch, columns, inner), extents)

    depth, partials = a.shape[-1], order.size if dot and order.kind == "interleaved" else None
    runs = [slice(None)]
    if partials and depth % partials == 0:
        runs = [slice(k, None, partials) for k in range(partials)]
    elif order.kind == "tree" and depth:
        runs = [slice(*ends) for _, *ends in Pieces.of(lengths, ROW_PIECE).within(0, depth)]
    single, margin = format is Format.F32, MARGIN if weighs else 0
    parts = [chains(np.ascontiguousarray(a[..., k]), b[..., k], single, margin) for k in runs]
    ceilings, squares = (np.sum([part[field] for part in parts], 0) for field in (1, 2))
    least = format.underflow
    adder = _Adder(format, ceilings + depth * least, squares + depth * least**2)
    totals = np.stack([part[0] for part in parts], -1).astype(format.numpy)
    whole = adder.result(adder.in_pairs(totals) if order.kind == "tree" else adder.in_order(totals))
    axes = [*batch, *rows, *columns]

    def placed(x: Array) -> Array:
        return x.reshape([kept[k] for k in axes]).transpose([axes.index(k) for k in sorted(axes)])

    return Summed(placed(whole.totals), placed(whole.ceilings), placed(whole.squares))


def _grouped(
    x: Array, own: Sequence[int], groups: Sequence[Sequence[int]], extents: Sequence[int]
) -> Array:
    """A factor whose axes have the numbers `own`, with one axis for each group of numbers."""
    axes = [k for group in groups for k in group]
    x = x.transpose([own.index(k) for k in axes if k in own])
    x = np.expand_dims(x, [place for place, k in enumerate(axes) if k not in own])
    x = np.broadcast_to(x, [extents[k] for k in axes])
    return x.reshape([math.prod(extents[k] for k in group) for group in groups])


@dataclass
class _Adder:
    """Adds along last axes. The first axes are the totals', for which it keeps count."""

    format: Format
    ceilings: Array
    squares: Array

    def add(self, a: Array, b: Array) -> Array:
        total: Array = a + b
        self._count(a, b, total)
        return total

    def in_order(self, terms: Array) -> Array:
        sums = np.add.accumulate(terms, axis=-1)
        self._count(sums[..., :-1], terms[..., 1:], sums[..., 1:])
        return sums[..., -1]

    def in_pairs(self, sums: Array) -> Array:
        while (count := sums.shape[-1]) > 1:
            pairs = self.add(sums[..., : count - 1 : 2], sums[..., 1::2])
            sums = np.concatenate([pairs, sums[..., count - count % 2 :]], axis=-1)
        return sums[..., 0]

    def result(self, totals: Array) -> Summed:
        return Summed(np.asarray(totals, np.float64), self.ceilings, self.squares)

    def _count(self, a: Array, b: Array, total: Array) -> None:
        ceilings = of_addition(a, b, total, self.format)
        over = tuple(range(self.ceilings.ndim, total.ndim))
        self.ceilings += ceilings.sum(over)
        self.squares += np.square(ceilings).sum(over)
