"""The group and the counts of each kernel that a point runs.

Two rules are about what a layout runs, where those of `counting.py` are about any loops:

tiles     a register tile costs something to start, has a factor of its own, and waits for its sums
routines  the prebuilt product has ragged tiles, and may read its right operand in place
"""

from __future__ import annotations

import math

from msgspec.structs import replace

from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.model import Cost
from presk.backends.cpu.layout.counting import TILE_ROWS, Counted, panel_vectors
from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.layout.ir import perfect_nest
from presk.backends.cpu.layout.launches import NEST_BLOCKS, blocks_in
from presk.backends.cpu.layout.plan import NestKind
from presk.running.call.nests import Nest

# A transposing copy loads half vectors and shuffles them, at so many times a plain copy's cost.
TRANSPOSING = 3
# The packed form reads a transposed left operand where it lies, for up to so many panels.
FEW_PANELS = 4
# The processor runs about so many iterations ahead, and so starts a tile before the last has ended.
AHEAD = 32
# Starting a tile takes as long as starting so many loops inside it.
LOOP_STARTS = 5
# A loop has registers for so many pointers. Of the others, about half are loaded each time.
POINTERS = 11
# With its first blocks, the packed form copies nothing for so few rows or so small a factor.
THIN_ROWS, SMALL_RIGHT = 32, 1 << 15
# An access of a copy takes the time of so many multiply-adds, and starting a product of tiles.
COPY_SLOTS, PRODUCT_START = 2, 16


def costs(
    nest: Nest, layout: Layout, counter: Counter, vector_bytes: int
) -> list[tuple[str, Cost]]:
    """A group is spelled like `f32+lanes8+w2`."""
    kernels = nest.kernels(layout, vector_bytes)
    if layout.form == "packed" and kernels:
        group = f"{nest.dtype}+packed+w{kernels[-1].workers}"
        return [(group, _packed(nest, layout, kernels, counter))]
    # Only a contraction's loops are kept scalar. The C compiler vectorises the others.
    width = 1 if layout.form else nest.geometry.width(vector_bytes)
    counted = [
        (f"{nest.dtype}+lanes{width * counter.lanes(x)}+w{x.workers}", counter.cost(x, width))
        for x in kernels
    ]
    if layout.form and counter.rules.tiles:
        # Any other kernel packs or computes an operand, and is vectorised.
        wide = nest.geometry.width(vector_bytes)
        counted = [
            (group, _tiled(nest, layout, x, counter, cost))
            if x is kernels[-1]
            else (f"{nest.dtype}+lanes{wide}+w{x.workers}", _copy(counter.cost(x, wide), layout))
            for x, (group, cost) in zip(kernels, counted, strict=True)
        ]
    return counted


def _copy(cost: Cost, layout: Layout) -> Cost:
    return replace(cost, loads=cost.loads * TRANSPOSING) if layout.pack else cost


def _tiled(nest: Nest, layout: Layout, kernel: Counted, counter: Counter, cost: Cost) -> Cost:
    iterations = counter.iterations(kernel)
    tiles = iterations[len(perfect_nest(kernel.loops.body)) - 1]
    if not (layout.tile and iterations[-1]):
        return replace(cost, tile=f"{nest.dtype}+{layout.form}", tiles=tiles)
    (rows, columns), terms = layout.tile, iterations[-1]
    length, starts = terms // tiles, iterations[-2]
    is_apart = nest.geometry.pattern.is_nt and not layout.pack
    pointers = rows + (columns if is_apart else 1)
    return replace(
        cost,
        loads=cost.loads + max(0, pointers - POINTERS) * terms // 2,
        tile=f"{nest.dtype}+lanes{layout.lanes}+{rows}x{columns}",
        tiles=tiles + (starts - tiles) // LOOP_STARTS,
        chain=terms * length // (length + AHEAD),
    )


def _packed(nest: Nest, layout: Layout, kernels: tuple[Counted, ...], counter: Counter) -> Cost:
    """The copies and the tiles run in one launch, and the panels pass between them in a cache."""
    prebuilt = [kernel for kernel in kernels if kernel.loops.vector_axis is not None]
    width = max(map(counter.lanes, kernels))
    # The others round the sums, or compute an operand.
    parts = [counter.cost(kernel, width) for kernel in kernels if kernel.loops.vector_axis is None]
    parts += [counter.cost(kernel) for kernel in prebuilt[:-1]]
    if not prebuilt:
        return _sum(parts[0], parts[1:])
    copy, tiles = prebuilt[-2:]
    cost = counter.cost(tiles, panels=True)
    if counter.rules.routines:
        return _sum(_prebuilt(layout, copy, tiles, counter, cost), parts[:-1])
    *_, padded, columns, _, _ = tiles.extents
    rows = nest.geometry.kept[-2] if nest.kind is NestKind.CONTRACTION else padded
    is_transposed = copy.strides[1][-3] != 1
    if isinstance(rows, int) and 0 < padded - rows < TILE_ROWS:
        # The last tile has only the rows that are left.
        cost = replace(cost, work=cost.work * rows // padded, loads=cost.loads * rows // padded)
    if is_transposed:
        parts[-1] = replace(parts[-1], loads=TRANSPOSING * parts[-1].loads)
    elif padded <= TILE_ROWS:
        # One tile's rows read the right operand once, where it lies.
        parts[-1] = replace(parts[-1], work=0, loads=0)
    if tiles.strides[1][-1] != 1 and columns > FEW_PANELS * 2 * width:
        # Each block of columns copies the left operand too, in runs of a tile's rows.
        elements = math.prod(tiles.extents) // columns // cost.workers
        cost = replace(cost, loads=cost.loads + elements)
    return _sum(cost, parts)


def _prebuilt(layout: Layout, copy: Counted, tiles: Counted, counter: Counter, cost: Cost) -> Cost:
    """The counts of `include/product.h`, whose last tile has only the vectors that are left."""
    own, machine, dtype = tiles.products, counter.machine, tiles.loops.operands[0].dtype
    assert own and dtype and layout.blocks
    lanes, (_, deepest, widest) = counter.lanes(tiles), layout.blocks
    vectors, strips = -(-own.columns // lanes), -(-own.rows // TILE_ROWS)
    panels = -(-vectors // panel_vectors(lanes * dtype.size))
    across, deep = -(-own.columns // widest), -(-own.depth // deepest)
    left, right, result = (
        dtype.size * n
        for n in (own.rows * own.depth, own.depth * own.columns, own.rows * own.columns)
    )
    is_transposed = copy.strides[1][-3] != 1
    is_free = layout.blocks == blocks_in(dtype, NEST_BLOCKS)[0]
    is_in_place = is_free and not is_transposed and (own.rows <= THIN_ROWS or right <= SMALL_RIGHT)
    copies = 0 if is_in_place else 2 * own.depth * vectors * (TRANSPOSING if is_transposed else 1)
    if tiles.strides[1][-1] != 1 and panels > FEW_PANELS:
        copies += 2 * TRANSPOSING * across * own.rows * own.depth // lanes
    # A narrow tile has more loads than multiply-adds, and a copy overlaps with nothing.
    slots = own.depth * max(own.rows * vectors, strips * vectors + own.rows * panels)
    work = 2 * lanes * (slots + COPY_SLOTS * copies)
    loads = copies + max(1, 2 * deep - 1) * own.rows * vectors
    size, block = own.count * (left + right + result), right // max(1, across * deep)

    def into(room: int) -> int:
        if counter.is_warm(size, room):
            return 0
        again = (across - 1) * left * (left > room) + (deep - 1) * result * (result > room)
        again += (strips - is_in_place) * right * (block > room)
        return size + own.count * again

    third = machine.l3 // min(cost.workers, machine.l3_sharing)
    return replace(
        cost,
        work=own.count * work,
        loads=own.count * loads,
        spill=0,
        bytes=size,
        traffic=(into(machine.l1), into(machine.l2), into(third)),
        tiles=own.count * (strips * panels * deep + PRODUCT_START),
    )


def _sum(cost: Cost, parts: list[Cost]) -> Cost:
    second, third, memory = map(sum, zip(*(x.traffic for x in (cost, *parts)), strict=True))
    return replace(
        cost,
        work=cost.work + sum(x.work for x in parts),
        loads=cost.loads + sum(x.loads for x in parts),
        bytes=cost.bytes + sum(x.bytes for x in parts),
        traffic=(second, third, memory),
    )
