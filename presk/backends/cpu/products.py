"""How the prebuilt products are run: over a batch at a time, and on pairs. No bit depends on it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

from presk.backends.cpu.blocking import LINE_ELEMENTS, PARALLEL_EFFORT, Blocking, scratch_of
from presk.backends.cpu.partials import partials_of
from presk.backends.cpu.program import HostProgram, Launch, Product, Slot, Step
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import Kernel
from presk.lowering.schedule.limits import Limits
from presk.lowering.schedule.stages import Stage
from presk.types.formats import Format
from presk.types.polynomial import evaluate, product

# With fewer tiny products, the time is too short to matter.
FEWEST_TINY = 256
# Multiply-adds of a product that is not worth a block of its own, and of a block of those.
SMALL_TERMS, BLOCK_TERMS = 1 << 16, 1 << 19
# Even the least product takes as long as so many multiply-adds of a large one.
LEAST_TERMS = 256
# Elements of a kernel between shared products, from which the workers share its rows too.
SHARED_ELEMENTS = 8192


def is_tiny(stage: Stage, limits: Limits) -> bool:
    """Whether it is a batch of products that does better in a launch of its own."""
    if not (roles := stage.roles) or not roles.batch or roles.windowed or stage.unit:
        return False
    count, terms = (
        product(stage.extents[axis] for axis in axes)
        for axes in (roles.batch, roles.rows + roles.columns + roles.depth)
    )
    is_few = isinstance(count, int) and count < FEWEST_TINY
    return isinstance(terms, int) and 0 < terms <= limits.tiny_product and not is_few


def by_batch(
    launch: Launch, dims: Mapping[str, int], threads: int
) -> tuple[Launch, Blocking] | None:
    """A launch of small products alone, with its last outer axis as its rows, and their blocks."""
    if len(launch.steps) != 1 or not launch.outer or launch.share or launch.sequential:
        return None
    (step,) = launch.steps
    if type(step.routine) is not Product or len(step.extents) != 3:
        return None
    terms = math.prod(evaluate(extent, dims) for extent in step.extents)
    *others, count = (evaluate(extent, dims) for extent in launch.outer)
    if launch.layout or step.layout or step.clip is not None or terms > SMALL_TERMS or count < 2:
        return None

    def batched(slot: Slot) -> Slot:
        strides = (*slot.strides[:3], slot.outer[-1], slot.strides[3])
        return replace(slot, strides=strides, outer=slot.outer[:-1])

    extents = (*step.extents, launch.outer[-1])
    step = replace(step, extents=extents, slots=tuple(map(batched, step.slots)), row=3)
    launch = Launch(launch.outer[:-1], launch.outer[-1], 0, (step,))
    terms = max(terms, LEAST_TERMS) * count
    if terms * math.prod(others) < 8 * PARALLEL_EFFORT:
        threads = 1
    blocks = -(-terms // BLOCK_TERMS)
    if math.prod(others) < threads:
        blocks = -(-blocks // threads) * threads
    unit = LINE_ELEMENTS if count >= 4 * LINE_ELEMENTS * blocks else 1
    units = -(-count // unit)
    blocks = min(blocks, units)
    rows = min(count, -(-units // blocks) * unit)
    scratch = scratch_of(launch, dims, rows, packs=False)
    return launch, Blocking(blocks, unit, threads, False, False, scratch, rows)


def paired_panels(
    program: HostProgram, launch: Launch, cut: Blocking, dims: Mapping[str, int]
) -> Iterator[Buffer | None]:
    """The panels that `pairs.h` may fill: of bf16, for bf16 rows, and read from their start."""
    for step in launch.steps if cut.packs else ():
        if not (step.panels and isinstance(step.routine, Product)):
            continue
        right: object = step.routine.dtypes[2]
        if step.routine.packed and (weights := step.slots[-1].buffer):
            right = getattr(program.packings.get(weights.number), "how", None)
        if step.routine.dtypes[1] is right is Format.BF16 and not partials_of(step, dims, cut.rows):
            yield step.panels.buffer


def shares_rows(launch: Launch, step: Step, cut: Blocking, dims: Mapping[str, int]) -> bool:
    """Whether the workers that share a block's products also share this kernel."""
    if not (cut.within and cut.threads > 1 and isinstance(step.routine, Kernel)):
        return False
    if step.row is None or launch.sequential or cut.tasks or step.cut:
        return False
    inner = (evaluate(n, dims) for axis, n in enumerate(step.extents) if axis != step.row)
    return cut.rows > 1 and cut.rows * math.prod(inner) >= SHARED_ELEMENTS
