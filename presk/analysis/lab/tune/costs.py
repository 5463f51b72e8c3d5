"""The group and the counts of each kernel that a point runs."""

from __future__ import annotations

import math

from msgspec.structs import replace

from presk.analysis.lab.tune.counting import Counter
from presk.analysis.lab.tune.model import Cost
from presk.backends.cpu.layout.counting import TILE_ROWS, Counted
from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.layout.plan import NestKind
from presk.running.call.nests import Nest

# A transposing copy loads half vectors and shuffles them, at so many times a plain copy's cost.
TRANSPOSING = 3
# The packed form reads a transposed left operand where it lies, for up to so many panels.
FEW_PANELS = 4


def costs(
    nest: Nest, layout: Layout, counter: Counter, vector_bytes: int
) -> list[tuple[str, Cost]]:
    """A group is spelled like `f32+lanes8+w2`."""
    kernels = nest.kernels(layout, vector_bytes)
    if layout.form == "packed" and kernels:
        group = f"{nest.dtype}+packed+w{kernels[-1].workers}"
        return [(group, _packed(nest, kernels, counter))]
    # Only a contraction's loops are kept scalar. The C compiler vectorises the others.
    width = 1 if layout.form else nest.geometry.width(vector_bytes)
    return [
        (f"{nest.dtype}+lanes{width * counter.lanes(x)}+w{x.workers}", counter.cost(x, width))
        for x in kernels
    ]


def _packed(nest: Nest, kernels: tuple[Counted, ...], counter: Counter) -> Cost:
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


def _sum(cost: Cost, parts: list[Cost]) -> Cost:
    second, third, memory = map(sum, zip(*(x.traffic for x in (cost, *parts)), strict=True))
    return replace(
        cost,
        work=cost.work + sum(x.work for x in parts),
        loads=cost.loads + sum(x.loads for x in parts),
        bytes=cost.bytes + sum(x.bytes for x in parts),
        traffic=(second, third, memory),
    )
