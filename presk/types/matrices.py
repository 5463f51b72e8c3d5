"""A tensor seen as a stack of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axes:
    """The axes that are neither stacked nor contracted make the columns of a product's result."""

    # How many of the first axes tell the matrices apart, as a stack's layers do.
    stacks: int
    # The axes that products sum over, ascending. In row-major order they make the depth.
    contracted: tuple[int, ...]

    def fits(self, rank: int) -> bool:
        inside = tuple(axis for axis in range(rank)[self.stacks :] if axis in self.contracted)
        return self.stacks >= 0 and bool(inside) and inside == self.contracted

    def kept(self, rank: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.stacks, rank) if axis not in self.contracted)

    def order(self, rank: int) -> tuple[int, ...]:
        """The transposition after which a reshape gives [matrices, columns, depth]."""
        return (*range(self.stacks), *self.kept(rank), *self.contracted)

    def sizes(self, shape: Sequence[int]) -> tuple[int, int, int]:
        """The number of matrices, their columns and their depth."""
        groups = range(self.stacks), self.kept(len(shape)), self.contracted
        count, columns, depth = (math.prod(shape[axis] for axis in group) for group in groups)
        return count, columns, depth

    def is_transposed(self, rank: int) -> bool:
        """Whether the depth comes last."""
        return self.order(rank) == tuple(range(rank))

    def is_plain(self, rank: int) -> bool:
        """Whether the depth lies wholly before the columns, or wholly after them."""
        first = tuple(range(self.stacks, self.stacks + len(self.contracted)))
        return self.contracted == first or self.is_transposed(rank)


@dataclass(frozen=True)
class Compression:
    """All that a compiled program knows of a compressed parameter. Its widths are data."""

    shape: tuple[int, ...]
    axes: Axes
    nbytes: int
