"""The gradient of a convolution's input becomes one stage, which `include/overlapped.h` runs.

    g[r, dy, c, dx] = Σₒ w[o, dy, dx] · e[o, r, c]
    h[r + dy, c, dx] += g[r, dy, c, dx]         becomes     x[r + dy − 1, c + dx − 1] += Σₒ …
    p[R, c + dx] += h[R, c, dx];  x = p[1:-1, 1:-1]

Every sum keeps its order. The windows' gradient, many times the image's size, gets no memory, and
the gradient of the padding is not computed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.grouping import loaded
from presk.backends.cpu.lattices import EVERYWHERE, ByAxis, Lattice, Lattices
from presk.core.algebra import Scalar
from presk.lowering.graph import indexing
from presk.lowering.graph.expressions import Compute, Load, Value, beneath_casts
from presk.lowering.graph.indexing import IndexMap, compose, identity, inverse
from presk.lowering.schedule.buffers import Access, Buffer
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.stages import Region, Stage, Users, regions
from presk.lowering.schedule.windows import Counter, windows_of
from presk.types.formats import Format
from presk.types.polynomial import Size, product

# `MOST_LINES` of `include/listed.h`: the routine lists all the terms of a chain.
LONGEST_CHAIN = 4096


@dataclass(frozen=True)
class Overlap:
    """Along two axes of a stage, start i and tap t reach `i · stride + t · dilation + shift`."""

    start: int
    tap: int
    stride: int
    dilation: int
    # The places in the result. What falls outside them is dropped.
    length: Size
    shift: Size = 0
    # The places that anything reads.
    read: Lattice = EVERYWHERE


@dataclass(frozen=True, eq=False)
class Overlapping(Stage):
    """A product whose results are added along each overlap in turn, by increasing start.

    Access 0 has the place where an overlap's start would be. Only the first factor moves with the
    starts, and only the second with the taps.
    """

    overlaps: tuple[Overlap, ...] = ()
    # The narrow type to which each overlap rounds its terms.
    rounding: Format | None = None


def factors_of(stage: Stage, numbers: Sequence[int]) -> tuple[Access, Access] | None:
    """These two values' accesses, if a product's routine can read them."""
    loads = [x for number in numbers if (x := loaded(stage, number)) and x.row is None]
    if len(loads) != 2:
        return None
    return stage.accesses[loads[0].operand], stage.accesses[loads[1].operand]


def fuse_overlaps(top: Region, planned: Collection[Stage], lattices: Lattices) -> None:
    """Changes the regions' items. A `planned` stage stays as it is."""
    stages = [x for region in regions(top) for x in region.items if isinstance(x, Stage)]
    if not any(map(_window_steps, stages)):
        return
    own_readers = Users(top, planned).own_readers
    fused: dict[Stage, Stage | None] = {}
    for region in regions(top):
        own = dict.fromkeys(x for x in region.items if isinstance(x, Stage) and x not in planned)
        for stage in own:
            if stage in fused or (whole := _first(stage)) is None:
                continue
            while len(later := own_readers(stage)) == 1 and later[0] in own:
                if (grown := _followed(whole, later[0])) is None:
                    break
                fused[stage], whole, stage = None, grown, later[0]
            if whole.overlaps:
                fused[stage] = whole

    crops: dict[Buffer, tuple[Buffer, list[Size]]] = {}
    for stage, made in fused.items():
        if isinstance(made, Overlapping) and (later := own_readers(stage)):
            cropped, starts = _cropped(made, later, lattices.read.get(stage.written, {}))
            fused[stage], crops[stage.written] = cropped, (cropped.written, starts)
    for region in regions(top):
        items = (fused.get(x, x) if isinstance(x, Stage) else x for x in region.items)
        region.items = [_reading(x, crops) if isinstance(x, Stage) else x for x in items if x]


def _window_steps(stage: Stage) -> tuple[int, int] | None:
    """The stride and the dilation, if the stage adds the elements of windows where they belong."""
    if stage.effect is not Effect.SCATTER or len(stage.summed) != 2:
        return None
    axes = range(len(stage.extents) + 1)
    counters = [
        None if x.buffer else Counter(x.address.start, tuple(map(x.stride, axes)))
        for x in stage.accesses
    ]
    found = windows_of(stage.values[stage.results[1]], counters, stage.summed)
    return (found.steps[0], found.steps[1]) if found and found.start == 0 else None


def _term(scatter: Stage) -> tuple[Value, Format | None]:
    """What it adds, and the narrow type that this passes through on its way."""
    number, dtypes = beneath_casts(scatter.values, scatter.results[0])
    if len(dtypes) == 3 and dtypes[::2] == [Format.F32] * 2 and dtypes[1].is_narrow:
        return scatter.values[number], dtypes[1]
    return scatter.values[scatter.results[0]], None


def _first(stage: Stage) -> Overlapping | None:
    """A product, or a scatter of windows whose terms are products of two elements."""
    is_product = stage.effect is Effect.DOT and not stage.unit
    if is_product:
        numbers, summed = stage.results, stage.summed
    elif _window_steps(stage) and isinstance(term := _term(stage)[0], Compute):
        numbers, summed = term.args if term.op is Scalar.MUL else (), ()
    else:
        return None
    factors = factors_of(stage, numbers)
    depth = product(stage.extents[axis] for axis in summed)
    if not (factors and isinstance(depth, int) and depth <= LONGEST_CHAIN) or stage.piece:
        return None
    accesses = stage.accesses[0], *factors
    whole = Overlapping(
        Effect.DOT, stage.extents, stage.order, summed, accesses, (), (0, 1), stage.origins
    )
    return whole if is_product else _overlapped(whole, stage, identity(len(stage.extents)))


def _followed(whole: Overlapping, scatter: Stage) -> Overlapping | None:
    """With the scatter that reads its result, if that takes each element once."""
    if not _window_steps(scatter) or scatter.written.dtype is not whole.written.dtype:
        return None
    (term, rounding), written = _term(scatter), whole.accesses[0]
    if not isinstance(term, Load) or term.row is not None or term.guard is not None:
        return None
    if term.dtype is not whole.written.dtype or (whole.overlaps and rounding is not whole.rounding):
        return None
    read = scatter.accesses[term.operand]
    back = inverse(read.index, scatter.extents, whole.written.shape)
    if back is None or read.wraps or written.wraps:
        return None
    return _overlapped(whole, scatter, compose(back, written.index))


def _overlapped(whole: Overlapping, scatter: Stage, own: IndexMap) -> Overlapping | None:
    """`own` has the scatter's positions along the product's axes."""
    extents, pair = list(whole.extents), []
    taken = {axis for x in whole.overlaps for axis in (x.start, x.tap)}
    for summed in scatter.summed:
        axis, length = own[summed].plain, scatter.extents[summed]
        if not own[summed].steps and length == 1:
            axis = len(extents)
            extents.append(1)
        if axis is None or axis in taken or extents[axis] != length:
            return None
        pair.append(axis)
    steps, target = _window_steps(scatter), scatter.accesses[0]
    assert steps is not None
    overlaps = (*whole.overlaps, Overlap(pair[0], pair[1], *steps, target.reach))
    written = replace(target.through((*own, indexing.axis(pair[0]))), reach=1)

    def stays(factor: Access, axes: Sequence[int]) -> bool:
        return all(extents[axis] == 1 or not factor.stride(axis) for axis in axes)

    for a, b in (whole.accesses[1:], whole.accesses[:0:-1]):
        if stays(a, [x.tap for x in overlaps]) and stays(b, [x.start for x in overlaps]):
            return replace(
                whole,
                extents=tuple(extents),
                accesses=(written, a, b),
                values=tuple(Load(x.buffer.dtype, k) for k, x in ((1, a), (2, b)) if x.buffer),
                origins=tuple(dict.fromkeys(whole.origins + scatter.origins)),
                overlaps=overlaps,
                rounding=_term(scatter)[1],
            )
    return None


def _cropped(
    whole: Overlapping, readers: Sequence[Stage], read: ByAxis
) -> tuple[Overlapping, list[Size]]:
    """Writing only the places that are read, and where those started along the buffer's axes."""
    buffer, written = whole.written, whole.accesses[0]
    shape, overlaps = list(buffer.shape), list(whole.overlaps)
    starts: list[Size] = [0] * len(shape)
    for level, overlap in enumerate(overlaps):
        if (axis := written.along(overlap.start)) is None:
            continue
        spans = {
            _span(stage, access, axis)
            for stage in readers
            for access in stage.accesses[1:]
            if access.buffer is buffer
        }
        if len(spans) == 1 and (span := spans.pop()):
            starts[axis], shape[axis] = span
            overlaps[level] = replace(overlap, length=span[1], shift=0 - span[0])
        if overlap.stride == 1 and (x := read.get(axis)) and (x := x.moved(0 - starts[axis])):
            overlaps[level] = replace(overlaps[level], read=x)
    written = replace(written, buffer=replace(buffer, shape=tuple(shape)))
    return replace(whole, accesses=(written, *whole.accesses[1:]), overlaps=tuple(overlaps)), starts


def _span(stage: Stage, access: Access, axis: int) -> tuple[Size, Size] | None:
    """The first position and the count, if the stage reads a fixed slice of its buffer's axis."""
    position = access.index[axis]
    along = position._replace(start=0).plain
    if along is None or along >= len(stage.extents) or access.wraps:
        return None
    return (position.start, stage.extents[along]) if isinstance(position.start, int) else None


def _reading(stage: Stage, crops: dict[Buffer, tuple[Buffer, list[Size]]]) -> Stage:
    def moved(access: Access) -> Access:
        if access.buffer not in crops:
            return access
        buffer, starts = crops[access.buffer]
        pairs = zip(access.index, starts, strict=True)
        index = tuple(position._replace(start=position.start - start) for position, start in pairs)
        return replace(access, buffer=buffer, index=index)

    if not any(buffer in crops for buffer in stage.read):
        return stage
    return replace(stage, accesses=(stage.accesses[0], *map(moved, stage.accesses[1:])))
