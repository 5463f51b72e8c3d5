"""A step at given dimensions: the words of its `presk_arguments`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from presk.lowering.schedule.buffers import Buffer


class Own(Enum):
    """What a runner has beside the arguments and the results."""

    BLOCK = auto()  # Its memory, which starts with the arena.
    STOP = auto()  # The word that can stop its kernels, if there is one.


@dataclass(frozen=True, slots=True)
class Address:
    """So many bytes into something whose place only a call knows."""

    offset: int
    base: Buffer | Own = Own.BLOCK

    def __add__(self, more: int) -> Address:
        return Address(self.offset + more, self.base)


Word = int | Address
ONE_PIECE = (1, 0, 0, 1)


@dataclass
class Nest:
    """`extents` and each operand's `strides` end with those of the axis that `row`s pick."""

    extents: list[int]
    starts: list[Word]
    strides: list[list[int]]
    pieces: tuple[int, int, int, int] = ONE_PIECE

    def count(self, axes: Iterable[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def dense(self, axes: Sequence[int]) -> list[int]:
        """The strides of a row-major array over these axes, and then its size."""
        strides, size = [0] * len(self.extents), 1
        for axis in reversed(axes):
            strides[axis], size = size, size * self.extents[axis]
        return [*strides[:-1], size]

    @property
    def words(self) -> tuple[Word, ...]:
        strides = (stride for operand in self.strides for stride in operand)
        return *self.pieces, *self.starts, *self.extents, *strides
