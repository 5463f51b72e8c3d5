"""How a launch is cut into blocks and shared among workers. No bit depends on it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from presk.backends.cpu.layout.launches import LaunchLayout
from presk.backends.cpu.limits import CHOICES, LIMITS
from presk.backends.cpu.partials import partials_of
from presk.backends.cpu.program import Emulated, Launch, Pack, Product, Share
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import Effect, Kernel
from presk.lowering.schedule.liveness import Arena, Life, placed
from presk.types.polynomial import evaluate

# The rows of the products' register tile.
TILE_ROWS = 6
# Rows that share each packed panel. Under a mask, shorter blocks follow the diagonal more closely.
PRODUCT_ROWS = 96
MASKED_ROWS = 48
# With fewer rows than this for each worker, the workers share each product's columns instead.
FEWEST_ROWS = 24
# A block of one axis keeps whole cache lines to one worker.
LINE_ELEMENTS = 16
# A step with so many times fewer elements than its launch's largest has no say in the blocks.
MINOR_STEP = 8
# Elements touched, or multiply-adds in eights, below which waking a worker does not pay.
PARALLEL_EFFORT = 16384
# A product with more is always cut into tasks, between which an interrupt is noticed.
LONGEST_EFFORT = 1 << 29

# The same for operations on one lane of a planned layout, which may be a hundred times slower.
LONGEST_WORK = 1 << 29
# Operations in one block from which the run is watched, so that an interrupt need not wait for it.
LONGEST_BLOCK = 1 << 26
# The prebuilt product is so much faster than the slowest kernels, a draw or a sort so much slower.
PRODUCT_SPEED, EMULATED_SPEED, DRAW_COST = 256, 16, 8
# Operations from which a planned layout is split, if it leaves that to the executor.
PARALLEL_WORK = 4_000_000

# The workers share the pieces of a long sum with at most so many outputs, in so many tasks each.
FEW_OUTPUTS, SUM_TASKS = 4096, 8

_SLOW = (Effect.NORMAL, Effect.PICK, Effect.RANK)


@dataclass(frozen=True)
class Blocking:
    """The rows, in whole units, are dealt into `blocks` that differ by at most one unit.

    `threads` take whole blocks, or if they work `within`, share each product of each block.
    `packs` says whether the `Pack` steps run. `scratch` is each worker's. Under a planned
    `split`, each thread takes an equal part of that axis, of the outer ones and then the blocks.
    `rows` is the longest block's. So many `tasks` share the pieces of each long sum, or none.
    """

    blocks: int
    unit: int
    threads: int
    within: bool
    packs: bool
    scratch: Arena
    rows: int
    split: int | None = None
    tasks: int = 0


def blocking(launch: Launch, dims: Mapping[str, int], threads: int) -> Blocking:
    if launch.share:
        return _planned(launch, launch.share, dims, threads)
    return _chosen(launch, dims, threads)


def has_long_blocks(launch: Launch, cut: Blocking, dims: Mapping[str, int]) -> bool:
    positions = math.prod(evaluate(extent, dims) for extent in launch.outer)
    work = 0
    for step in launch.steps:
        copied = positions * math.prod(evaluate(extent, dims) for extent in step.extents)
        own = max(evaluate(step.work, dims), copied)
        if isinstance(step.routine, Product):
            own //= EMULATED_SPEED if isinstance(step.routine, Emulated) else PRODUCT_SPEED
        elif isinstance(step.routine, Kernel) and step.routine.effect in _SLOW:
            own *= DRAW_COST
        work += 0 if isinstance(step.routine, Pack) else own
    return work > LONGEST_BLOCK * positions * cut.blocks


def _planned(launch: Launch, share: Share, dims: Mapping[str, int], threads: int) -> Blocking:
    layout, work = share.layout, sum(evaluate(step.work, dims) for step in launch.steps)
    if layout.split is not None or work < PARALLEL_WORK:
        threads = min(threads, layout.workers)
    if share.axis is None:
        return _chosen(launch, dims, threads)
    unit = max(1, evaluate(share.unit, dims))
    trips = evaluate((*launch.outer, launch.rows)[share.axis], dims) // unit
    threads = max(1, min(threads, trips))
    cut = _chosen(launch, dims, 1)
    if share.axis < len(launch.outer):
        return replace(cut, threads=threads, split=share.axis)
    # A product is cut further than its split only for an interrupt to be noticed.
    wanted = work // (LONGEST_WORK * (layout.lanes or 8)) if layout.form else cut.blocks
    blocks = max(1, -(-min(wanted, trips) // threads)) * threads
    longest = -(-trips // blocks) * unit
    scratch = scratch_of(launch, dims, longest, packs=False)
    return Blocking(blocks, unit, threads, False, False, scratch, longest, share.axis)


def _chosen(launch: Launch, dims: Mapping[str, int], threads: int) -> Blocking:
    rows = evaluate(launch.rows, dims)
    outer = [evaluate(extent, dims) for extent in launch.outer]
    sequential = 0 if launch.in_turns else launch.sequential
    parallel = math.prod(outer[: len(outer) + 1 - sequential])
    effort, widest = 0, 1
    for step in launch.steps:
        extents = [evaluate(extent, dims) for extent in step.extents]
        effort += (
            len(step.written)
            * math.prod(extents)
            // (8 if isinstance(step.routine, Product) else 1)
        )
        if step.row is not None:
            widest = max(widest, math.prod(extents[: step.row] + extents[step.row + 1 :]))
    stated = launch.layout or LaunchLayout()
    is_small = effort * math.prod(outer) < PARALLEL_EFFORT
    if stated.workers == "one" or (is_small and not stated.workers):
        threads = 1
    if (
        parallel < threads
        and not (stated.rows or stated.workers)
        and _shares_pieces(launch, dims, threads)
    ):
        tasks = SUM_TASKS * threads
        scratch = scratch_of(launch, dims, rows, False, tasks)
        return Blocking(1, 1, threads, True, False, scratch, rows, tasks=tasks)

    if any(isinstance(step.routine, Product) for step in launch.steps):
        alone = len(launch.steps) == 1
        shared_rows = not alone and not sequential and rows >= FEWEST_ROWS * threads
        within = (parallel < threads and not shared_rows) or (alone and effort > LONGEST_EFFORT)
        within = within if stated.workers in (None, "one") else stated.workers == "products"
        masked = any(step.clip is not None for step in launch.steps)
        unit = MASKED_ROWS if masked else TILE_ROWS
        wanted = rows if alone else MASKED_ROWS if masked else PRODUCT_ROWS
    else:
        within = False
        unit, wanted = _without_product(launch, dims, rows, widest)
    if stated.rows:
        unit = wanted = max(1, min(stated.rows, rows))
    units = -(-rows // unit)
    blocks = -(-rows // max(wanted, 1))
    if parallel < threads and not within:
        blocks = -(-blocks // threads) * threads
    blocks = max(1, min(blocks, units))
    packs = blocks > 1 if stated.panels is None else stated.panels
    longest = min(rows, -(-units // blocks) * unit)
    scratch = scratch_of(launch, dims, longest, packs)
    return Blocking(blocks, unit, threads, within, packs, scratch, longest)


def _without_product(
    launch: Launch, dims: Mapping[str, int], rows: int, widest: int
) -> tuple[int, int]:
    """The unit of the rows, and how many of them a block should have."""
    is_lone = len(launch.steps) == 1
    if is_lone and launch.steps[0].row:
        return LINE_ELEMENTS, rows  # Its rows lie side by side in memory.
    size = CHOICES.lone_elements if is_lone or launch.in_turns else CHOICES.merged_elements
    has_wide_scratch = any(
        slot.buffer and slot.buffer.home is Home.SCRATCH and slot.strides[step.row or 0] != 1
        for step in launch.steps
        for slot in step.slots
    )
    least = 1
    for step in launch.steps:
        extents = [evaluate(extent, dims) for extent in step.extents]
        # A step that does little may run with few of its lanes, or on short runs.
        if step.row is None or not 0 < rows * widest <= MINOR_STEP * math.prod(extents):
            continue
        form = step.routine.form if isinstance(step.routine, Kernel) else None
        if form and step.row in (form.axis, form.turned):
            liked = form.span if step.row == form.axis else CHOICES.turned_rows
            least = max(least, LINE_ELEMENTS if has_wide_scratch else liked)
        if step.row:
            least = max(least, LIMITS.shortest_run // math.prod(extents[step.row + 1 :]))
    return LINE_ELEMENTS if widest == 1 or least >= LINE_ELEMENTS else 1, max(size // widest, least)


def _shares_pieces(launch: Launch, dims: Mapping[str, int], threads: int) -> bool:
    """Whether the workers do better to divide the terms of the long sums than their outputs."""
    rows, summing, other = evaluate(launch.rows, dims), 0, 0
    for step in launch.steps:
        points = math.prod(evaluate(extent, dims) for extent in step.extents)
        if (partials := partials_of(step, dims, rows)) is None:
            other += points
        elif launch.sequential or partials.outputs > FEW_OUTPUTS or partials.pieces < 4 * threads:
            return False
        else:
            summing += points
    return summing > 0 and (rows < threads or summing > 8 * threads * other)


def scratch_of(
    launch: Launch, dims: Mapping[str, int], rows: int, packs: bool, tasks: int = 0
) -> Arena:
    """A worker's own buffers, for blocks of at most so many rows."""
    sizes: dict[Buffer, int] = {}
    alive: dict[Buffer, Life] = {}
    for number, step in enumerate(launch.steps):
        if step.cut and (partials := partials_of(step, dims, rows, tasks)):
            sizes[step.cut.stack] = partials.bytes
            lasts = step.cut.outer is not None
            alive[step.cut.stack] = (0, len(launch.steps)) if lasts else (number, number)
        for slot in step.slots if packs or not isinstance(step.routine, Pack) else ():
            buffer = slot.buffer
            if buffer and buffer.home is Home.PANELS:
                sizes[buffer], alive[buffer] = evaluate(buffer.bytes, dims), (0, len(launch.steps))
            elif buffer and buffer.home is Home.SCRATCH:
                assert step.row is not None
                sizes[buffer] = rows * evaluate(slot.strides[step.row], dims) * buffer.dtype.size
                alive[buffer] = alive.get(buffer, (number, number))[0], number
    return placed(sizes, alive)
