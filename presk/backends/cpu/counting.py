"""A host program without dimensions as loops to count."""

from __future__ import annotations

from collections.abc import Iterator

from presk.backends.cpu.layout.counting import Counted, Lengths, kernel_loops, packed_loops
from presk.backends.cpu.layout.decisions import Split
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.program import HostProgram, Launch, Product, Step, launches
from presk.lowering.graph.indexing import Sizes
from presk.lowering.schedule.ir import Kernel
from presk.types.polynomial import evaluate


def counted(program: HostProgram, vector_bytes: int) -> Iterator[Counted]:
    """Each step over the whole of its launch, whose outer axes come before the step's own."""
    for launch, _ in launches(program.body):
        for step in launch.steps:
            yield from _step(launch, step, vector_bytes)


def _numbers(sizes: Sizes) -> Lengths:
    return tuple(evaluate(size, {}) for size in sizes)


def _step(launch: Launch, step: Step, vector_bytes: int) -> list[Counted]:
    share, outer, split, workers = launch.share, len(launch.outer), None, 1
    if share and isinstance(share.layout.split, Split):
        split, workers = share.axis, share.layout.workers
        if split is None or split == outer:
            split = None if step.row is None else outer + step.row
    if isinstance(step.routine, Product) and step.layout:
        extents = _numbers((*step.extents, *launch.outer))
        strides = tuple(_numbers((*x.strides[:-1], *x.outer)) for x in step.slots)
        dtype = step.routine.dtypes[0]
        return packed_loops(dtype, extents, strides, split, step.layout, vector_bytes)
    extents = _numbers((*launch.outer, *step.extents))
    strides = tuple(_numbers((*x.outer, *x.strides[:-1])) for x in step.slots)
    match step.routine:
        case Loops() as loops:
            return [Counted(loops, extents, strides, split, workers)]
        case Kernel() as kernel:
            return [Counted(kernel_loops(kernel, strides), extents, strides, split, workers)]
    return []  # The loops of a product count its packing.
