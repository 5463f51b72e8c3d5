"""How much a change of one matrix changes the result, to second order.

With x a row of the matrix's input and g the cotangent of its output, a change Δ costs Σ (g·Δx)².
That is taken as tr(G Δ H Δᵀ), with H = Σ |g|² x xᵀ and G = Σ g gᵀ / Σ |g|². A lookup is a product
the other way round: its x is the cotangent of a row, and its g picks that row.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from presk.analysis.compress.model import Reals
from presk.analysis.compress.observing import LookedUp, Multiplied

# G is kept in equal blocks along its diagonal, of at most so many outputs.
BLOCK = 768
# Of a matrix with more outputs, such as a vocabulary's, only G's diagonal is kept.
MOST_OUTPUTS = 16384
# The share of a row's weight in H that is the mean of all rows. A few would otherwise decide it.
EVENNESS = 0.7


def _triangle(side: int) -> int:
    return side * (side + 1) // 2


@dataclass(frozen=True, eq=False)
class Curvature:
    """The sums so far. Symmetric matrices are in LAPACK's rectangular full packed format."""

    inputs: int
    block: int
    # H.
    moments: Reals
    # A row for each block of G, and what is added to their diagonal. Neither is divided yet.
    blocks: Reals
    diagonal: Reals

    @staticmethod
    def empty(outputs: int, inputs: int) -> Curvature:
        count = -(-outputs // BLOCK) if outputs <= MOST_OUTPUTS else 0
        block = -(-outputs // count) if count else 1
        shapes = _triangle(inputs), (count, _triangle(block)), outputs
        return Curvature(inputs, block, *(np.zeros(shape, np.float32) for shape in shapes))

    @property
    def arrays(self) -> tuple[Reals, ...]:
        return self.moments, self.blocks, self.diagonal

    def add(self, seen: Multiplied | LookedUp) -> None:
        if not len(seen.cotangents):
            return
        if isinstance(seen, LookedUp):
            # A row has one error, however often it is looked up, so its cotangents add up first.
            rows, which, counts = np.unique(seen.rows, return_inverse=True, return_counts=True)
            totals = np.zeros((len(rows), self.inputs), np.float32)
            np.add.at(totals, which, seen.cotangents)
            _add_squares(self.moments, totals)
            self.diagonal[rows] += counts
            return
        x, g = seen
        weights = np.vecdot(g, g)
        weights = (1 - EVENNESS) * weights + EVENNESS * weights.mean()
        _add_squares(self.moments, x * np.sqrt(weights)[:, None])
        for number, packed in enumerate(self.blocks):
            part = g[:, number * self.block :][:, : self.block]
            _add_squares(packed, np.pad(part, ((0, 0), (0, self.block - part.shape[1]))))
        if not len(self.blocks):
            self.diagonal[:] += np.einsum("ij,ij->j", g, g)

    def input_moments(self) -> Reals:
        """H, as [inputs, inputs]."""
        return _unpacked(self.moments, self.inputs)

    def output_blocks(self) -> Reals:
        """G, as [blocks, block, block]. The last block may end in zeros."""
        if len(self.blocks):
            blocks = np.stack([_unpacked(packed, self.block) for packed in self.blocks])
        else:
            blocks = np.zeros((len(self.diagonal), 1, 1), np.float32)
        number, place = np.divmod(np.arange(len(self.diagonal)), self.block)
        blocks[number, place, place] += self.diagonal
        return blocks / (np.einsum("kii->", blocks) or np.float32(1))


def _add_squares(packed: Reals, rows: Reals) -> None:
    """packed += rowsᵀ rows, in place."""
    count, side = rows.shape
    lapack.ssfrk(side, count, 1.0, rows.T, 1.0, packed, overwrite_c=True)


def _unpacked(packed: Reals, side: int) -> Reals:
    upper: Reals = np.triu(lapack.stfttr(side, packed)[0])
    return upper + np.triu(upper, 1).T
