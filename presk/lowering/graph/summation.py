"""The default order of a long sum: pieces at fixed positions, whose sums are added as a tree.

A piece is a box of the summed axes. It takes as many of the last axes whole as fit the limit, a run
of the axis before those, and one position of each other axis. So one routine sums a piece as it
would a short sum, and zeros at the end of the first axis change no bit.
`cython_kernels/host/sums.h` has the same rule.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from presk.lowering.graph.elements import Array
from presk.lowering.graph.graph import Node
from presk.lowering.graph.indexing import Sizes
from presk.lowering.graph.operations import Contract, Sum, TreeSum
from presk.lowering.realize.realization import Order
from presk.types.polynomial import product
from presk.types.units import IntegerDots

# The most terms of a piece: in a row sum or a contraction, and in a sum along other axes. No term
# of the latter passes through more than 85 additions on its way into a sum of 2²⁸.
ROW_PIECE, COLUMN_PIECE = 4096, 64


def piece_of(node: Node, order: Order) -> int | None:
    """The most terms of a piece, if the node is a sum that some dimensions make longer."""
    match node.op:
        case Contract(lengths, unit) if not isinstance(unit, IntegerDots):
            limit = ROW_PIECE
        case TreeSum(axes) | Sum(axes):
            lengths = tuple(node.args[0].shape[axis] for axis in axes)
            limit = COLUMN_PIECE if isinstance(node.op, Sum) else ROW_PIECE
        case _:
            return None
    return limit if order.kind == "tree" and may_exceed(lengths, limit) else None


def may_exceed(lengths: Sizes, limit: int) -> bool:
    terms = product(lengths)
    return not isinstance(terms, int) or terms > limit


@dataclass(frozen=True)
class Pieces:
    """The terms in row-major order are `lines` of `line` terms, each cut after every `piece`."""

    lines: int
    line: int
    piece: int

    @staticmethod
    def of(lengths: Sequence[int], limit: int) -> Pieces:
        terms, whole = math.prod(lengths), 1
        for length in reversed(lengths if terms > limit else ()):
            if whole * length > limit:
                return Pieces(terms // (whole * length), whole * length, limit // whole * whole)
            whole *= length
        return Pieces(1, terms, terms)

    @property
    def per_line(self) -> int:
        return -(-self.line // self.piece) if self.piece else 1

    @property
    def count(self) -> int:
        return self.lines * self.per_line

    def within(self, first: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The number, first term and end of each piece's part of this range of the terms."""
        while first < end:
            line, place = divmod(first, self.line)
            along = place // self.piece
            stop = min(end, line * self.line + min(self.line, (along + 1) * self.piece))
            yield line * self.per_line + along, first, stop
            first = stop

    def split(self, terms: Array, filler: float) -> Array:
        """The last axis as the pieces and their terms, the short ones filled up."""
        outer = terms.shape[:-1]
        lines = terms.reshape((*outer, self.lines, self.line))
        if missing := self.per_line * self.piece - self.line:
            filling = np.full((*outer, self.lines, missing), filler, terms.dtype)
            lines = np.concatenate([lines, filling], axis=-1)
        return lines.reshape((*outer, self.count, self.piece))


def as_tree(sums: Array) -> Array:
    """Adds neighbours along the last axis until one is left. An odd one out moves up as it is."""
    while (count := sums.shape[-1]) > 1:
        pairs = sums[..., : count - 1 : 2] + sums[..., 1::2]
        sums = np.concatenate([pairs, sums[..., count - count % 2 :]], axis=-1)
    return sums[..., 0]
