"""Buffers, and the ways in which loops reach them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

from presk.lowering.graph.graph import Origin
from presk.lowering.graph.indexing import Affine, IndexMap, Sizes, combine, compose
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format
from presk.types.matrices import Compression
from presk.types.polynomial import Size, product

# The axes of a tensor as they lie in memory, outermost first.
AxisOrder = tuple[int, ...]


class Home(Enum):
    INPUT = auto()
    OUTPUT = auto()
    SCALARS = auto()  # What the host computes before the call.
    ARENA = auto()
    SCRATCH = auto()  # A worker's own, for one block of a launch.
    PANELS = auto()  # A worker's own packed operand, for all the blocks that share it.


@dataclass(frozen=True, eq=False)
class Buffer:
    """Dense memory. `number` is the leaf of an input or an output."""

    home: Home
    dtype: Format
    shape: Sizes
    order: AxisOrder
    number: int = 0
    origin: Origin = field(default_factory=Origin)
    # Of an input that is stored as integers, which a device may read without expanding them.
    quant: Quant | None = None
    # Of an input whose `dtype` is only the container of the type that its caller rounds it to.
    emulated: Format | None = None
    # Of an input that is compressed.
    compression: Compression | None = None

    @property
    def format(self) -> Format:
        """The type that its values must have."""
        return self.emulated or self.dtype

    @cached_property
    def strides(self) -> Sizes:
        by_axis: dict[int, Size] = {}
        step: Size = 1
        for axis in reversed(self.order):
            by_axis[axis], step = step, step * self.shape[axis]
        return tuple(by_axis[axis] for axis in range(len(self.shape)))

    @cached_property
    def bytes(self) -> Size:
        return product(self.shape) * self.dtype.size


@dataclass(frozen=True)
class Access:
    """A buffer as seen from a tensor's or a loop nest's axes.

    Without a buffer it is a counter, whose value is the position that it would read. An access that
    `wraps` runs past the end of one of the buffer's axes into the next. `reach` is the length of
    the axis that a gather or a scatter picks from, or the number of words of a key.
    """

    buffer: Buffer | None
    index: IndexMap
    wraps: bool = False
    reach: Size = 1

    def through(self, view: IndexMap) -> Access:
        return replace(self, index=compose(self.index, view))

    @cached_property
    def address(self) -> Affine:
        """The element's number in the buffer."""
        strides = self.buffer.strides if self.buffer else (1,)
        return combine(list(zip(strides, self.index, strict=True)))

    def stride(self, axis: int) -> Size:
        return dict(self.address.steps).get(axis, 0)

    def along(self, axis: int) -> int | None:
        """The buffer's axis that this axis runs along, if it does nothing else."""
        moved = [k for k, position in enumerate(self.index) if axis in dict(position.steps)]
        alone = len(moved) == 1 and self.index[moved[0]].plain == axis
        return moved[0] if alone and not self.wraps else None

    def order(self, rank: int) -> AxisOrder:
        """The reader's axes from the outermost in memory. Those that move nothing come first."""
        return reading_order(self.index, self.buffer.order if self.buffer else (0,), rank)


def reading_order(index: IndexMap, beneath: AxisOrder, rank: int) -> AxisOrder:
    # Of the axes that split one axis, the one that takes single steps is the inner one.
    ranked = [
        number
        for axis in beneath
        for number, _ in sorted(index[axis].steps, key=lambda step: step[1] == 1)
        if number < rank
    ]
    moving = tuple(reversed(dict.fromkeys(reversed(ranked))))
    return tuple(number for number in range(rank) if number not in moving) + moving
