"""Stages: one loop nest for each value with memory, with the values between them inlined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Compute, Literal, Load, Recurrence, Value
from presk.lowering.graph.graph import Loop, Origin
from presk.lowering.graph.indexing import Sizes
from presk.lowering.graph.operations import Carry, Final, Host, Input
from presk.lowering.schedule.assign import whole
from presk.lowering.schedule.buffers import Access, AxisOrder, Buffer, Home
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.materialize import ASSEMBLED
from presk.types.units import Unit

NOT_COMPUTED = (*ASSEMBLED, Input, Host, Carry, Final)


@dataclass(frozen=True)
class Roles:
    """The axes of a matrix product. The first factor has the rows and the second the columns.

    In a `windowed` one, such as a convolution, a summed axis and a kept one move along one axis of
    a factor. Only its packing can treat several axes as one.
    """

    batch: AxisOrder
    rows: AxisOrder
    columns: AxisOrder
    depth: AxisOrder
    windowed: bool = False


@dataclass(frozen=True, eq=False)
class Stage:
    """A kernel over the axes of `extents`, nested as `order`, before it is cut into blocks.

    Access 0 is written. The axis after the last is the one that a gather or a scatter picks.
    Axes of length 1 are not in `order`. A sum with a `piece` is cut after at most so many terms.
    """

    effect: Effect
    extents: Sizes
    order: AxisOrder
    summed: AxisOrder
    accesses: tuple[Access, ...]
    values: tuple[Value, ...]
    results: tuple[int, ...]
    origins: tuple[Origin, ...]
    roles: Roles | None = None
    recurrence: Recurrence | None = None
    piece: int | None = None
    # The tensor core that adds a product's terms, in blocks that count from each piece's first.
    unit: Unit | None = None

    @property
    def written(self) -> Buffer:
        assert self.accesses[0].buffer is not None
        return self.accesses[0].buffer

    @property
    def read(self) -> list[Buffer]:
        return [access.buffer for access in self.accesses[1:] if access.buffer]


@dataclass(eq=False)
class Region:
    """The stages of a loop's body, or of the whole call, and the loops among them, in order."""

    loop: Loop | None
    items: list[Stage | Region] = field(default_factory=list)
    handovers: Sequence[tuple[Buffer, Buffer]] = ()


def regions(region: Region) -> Iterator[Region]:
    yield region
    for item in region.items:
        if isinstance(item, Region):
            yield from regions(item)


class Users:
    """Who writes and reads each buffer, in a region and its loops. `fixed` stages stay."""

    def __init__(self, top: Region, fixed: Collection[Stage]) -> None:
        stages = [x for region in regions(top) for x in region.items if isinstance(x, Stage)]
        self._fixed, self._writers = fixed, Counter(stage.written for stage in stages)
        self._handed = {x for region in regions(top) for pair in region.handovers for x in pair}
        self._readers: dict[Buffer, list[Stage]] = {}
        for stage in stages:
            for buffer in stage.read:
                self._readers.setdefault(buffer, []).append(stage)

    def own_readers(self, stage: Stage) -> list[Stage]:
        """Those of its buffer, if nothing else knows where that lies."""
        buffer, found = stage.written, self._readers.get(stage.written, [])
        is_own = buffer.home is Home.ARENA and self._writers[buffer] == 1
        is_free = buffer not in self._handed and not any(x in self._fixed for x in found)
        return found if is_own and is_free else []


def filling(target: Access, extents: Sizes, value: float, origins: tuple[Origin, ...]) -> Stage:
    assert target.buffer is not None
    order = moving(target.order(len(extents)), extents)
    literal = Literal(target.buffer.dtype, value.hex())
    return Stage(Effect.STORE, extents, order, (), (target,), (literal,), (0,), origins)


def copying(source: Buffer, target: Buffer) -> Stage:
    """An update in place rounds to the type of what it overwrites, a narrow one by way of `f32`."""
    stage = filling(whole(target), target.shape, 0.0, (source.origin,))
    values: list[Value] = [Load(source.dtype, 1)]
    if source.dtype is not target.dtype:
        for dtype in (source.dtype.arithmetic, target.dtype.arithmetic, target.dtype):
            if dtype is not values[-1].dtype:
                values.append(Compute(dtype, Scalar.CAST, (len(values) - 1,)))
    accesses = whole(target), whole(source)
    return replace(stage, accesses=accesses, values=tuple(values), results=(len(values) - 1,))


def moving(order: Sequence[int], extents: Sizes) -> AxisOrder:
    return tuple(axis for axis in order if extents[axis] != 1)
