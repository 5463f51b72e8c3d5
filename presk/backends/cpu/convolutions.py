"""Stages that the prebuilt product of windows runs, each in a launch of its own.

They are a batch of convolutions, such as a depthwise one, the transposed ones of `lattices.py`, and
the gradients of `overlaps.py`. Any other is a plain product, whose axes happen not to adjoin.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.backends.cpu.grouping import kept_axes
from presk.backends.cpu.lattices import Lattices
from presk.backends.cpu.launch import Lowering, renamed_accesses
from presk.backends.cpu.overlaps import Overlapping, factors_of
from presk.backends.cpu.program import Launch, Windowed
from presk.lowering.graph.indexing import Affine
from presk.lowering.schedule.buffers import Access, Buffer
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.stages import Stage
from presk.types.polynomial import Size


def is_convolution(stage: Stage, lattices: Lattices) -> bool:
    if isinstance(stage, Overlapping):
        return True
    factors = factors_of(stage, stage.results) if stage.effect is Effect.DOT else None
    if factors is None or stage.unit:
        return False
    if stage.accesses[0] in lattices.terms:
        return True
    a, b = factors
    has_batch = any(a.stride(axis) and b.stride(axis) for axis in kept_axes(stage))
    return has_batch and (_slides(stage, a, b) or _slides(stage, b, a))


def _slides(stage: Stage, image: Access, other: Access) -> bool:
    """Whether a kept axis of the image's own and a summed one make windows.

    One such pair that never meets an element twice is more likely a split, as into heads.
    """
    own = kept_axes(stage, other)
    pairs = [
        (kept, summed)
        for position in image.index
        for kept in position.steps
        for summed in position.steps
        if kept[0] in own and summed[0] in stage.summed and stage.extents[summed[0]] != 1
    ]

    def passes(first: tuple[int, Size], second: tuple[int, Size]) -> bool:
        (axis, short), (_, long) = first, second
        if not (isinstance(short, int) and isinstance(long, int) and 0 < short <= long):
            return False
        return not isinstance(length := stage.extents[axis], int) or long < short * length

    return len(pairs) > 1 or any(passes(x, y) or passes(y, x) for x, y in pairs)


def convolution_launch(
    stage: Stage, renamed: Mapping[Buffer, Buffer], lattices: Lattices
) -> Launch:
    moved = replace(stage, accesses=tuple(renamed_accesses(stage, renamed)))
    factors = factors_of(moved, stage.results)
    assert factors is not None
    accesses = [moved.accesses[0], *factors]
    overlaps, rounding = (
        (stage.overlaps, stage.rounding) if isinstance(stage, Overlapping) else ((), None)
    )
    sparse = () if overlaps else lattices.terms.get(stage.accesses[0], ())
    counters: list[Affine] = []
    for x in overlaps:
        counters.append(Affine(tuple(sorted([(x.start, x.stride), (x.tap, x.dilation)])), x.shift))
        counters += (Affine((), number) for number in (x.length, *x.read))
    for distance, period in sparse:
        counters += distance, Affine((), period)
    operands = [*accesses, *(Access(None, (counter,)) for counter in counters)]

    paired = [axis for x in overlaps for axis in (x.start, x.tap)]
    kept = [axis for axis in kept_axes(stage) if axis not in paired]
    rows = [axis for axis in kept if not factors[1].stride(axis)]
    columns = [axis for axis in kept if axis not in rows and not factors[0].stride(axis)]
    lowering = Lowering(stage, operands, [], [], None)
    groups = [lowering.loops(x) or [[]] for x in (rows, columns, stage.summed)]
    batch = lowering.loops([axis for axis in kept if axis not in rows + columns])
    loops = [
        *(group[-1] for group in groups),
        *batch,
        *(run for group in groups for run in group[:-1]),
        *([axis] for axis in paired),
    ]
    c, a, b = (x.buffer.dtype for x in accesses if x.buffer)
    routine = Windowed((c, a, b), overlaps=len(overlaps), rounding=rounding, lattices=len(sparse))
    return Launch((), 1, 0, (lowering.step(routine, loops, operands),))
