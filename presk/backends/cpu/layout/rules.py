"""The defaults that complete a layout, and the numbered conditions of a well-formed one."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import permutations

from presk.backends.cpu.layout.decisions import Form, Layout, Split, require
from presk.backends.cpu.layout.launches import NEST_BLOCKS, blocks_in, require_blocks
from presk.backends.cpu.layout.plan import NestKind, Pattern
from presk.backends.cpu.layout.rewrites import loop_axes
from presk.diag.spelling import option
from presk.lowering.graph.indexing import Sizes
from presk.types.formats import Format
from presk.types.polynomial import evaluate

TILES = ((1, 1), *((m, n) for m in (1, 2, 4) for n in (4, 8, 16)))
KBLOCKS = (32, 128)
PLAIN_ORDERS = ("IJ", "JI")
BLOCKED_ORDERS = tuple("".join(order) for order in permutations("IJK"))
DEPTHS = (0, 1, 2)
NARROWEST_VECTOR = 16


@dataclass(frozen=True)
class Geometry:
    """All that decides which layouts a nest has. `dtype` is its storage type.

    `kept` has the lengths of its parallel loops, which in a contraction end in I and J. Of a nest
    over a parameter tree, these are the shortest among its leaves.
    """

    pattern: Pattern
    dtype: Format
    kept: Sizes
    summed: Sizes = ()

    def at(self, dims: Mapping[str, int]) -> Geometry:
        kept, summed = (tuple(evaluate(n, dims) for n in x) for x in (self.kept, self.summed))
        return replace(self, kept=kept, summed=summed)

    def width(self, vector_bytes: int) -> int:
        return 1 if self.dtype.is_narrow else vector_bytes // self.dtype.size

    @property
    def blocks(self) -> list[tuple[int, int, int]]:
        """The cache blocks that the packed form may have."""
        return blocks_in(self.dtype, NEST_BLOCKS)


def completed(layout: Layout, nest: Geometry, vector_bytes: int) -> Layout:
    """With every decision but the split, after the checks that need no length."""
    form = _form(layout, nest)
    if form != "tiled":
        tiled = layout.tile or layout.order or layout.pack or layout.kblock not in (None, "none")
        require(not tiled, 3, f"the {form} form has no tile, k-block, order or pack")
        require(layout.lanes in (None, 1), 4, "only a tiled contraction has more than one lane")
    require(form == "packed" or not layout.blocks, 3, "only the packed form has `blocks`")
    rest = Layout(form, split=layout.split, epilogue=layout.epilogue or None)
    is_exact = not nest.dtype.is_narrow
    running = f"keeps running values in the output, which {nest.dtype} would round"
    if form == "packed":
        require_blocks(layout.blocks, nest.blocks)
        return replace(rest, blocks=layout.blocks or nest.blocks[0])
    if form == "tiled":
        tiled_layout = _tiled(layout, nest, nest.width(vector_bytes))
        is_last = "K" not in (tiled_layout.order or "")[:-1]
        require(is_exact or is_last, 7, f"a k-block whose `K` is not last {running}")
        return tiled_layout
    require(is_exact or form is None, 7, f"the row-wise form {running}")
    if nest.pattern.kind is NestKind.SOFTMAX:
        require(layout.passes in (None, 2, 3), 1, "a softmax has 3 passes or 2")
        require(is_exact or layout.passes != 2, 7, f"a softmax of two passes {running}")
        return replace(rest, lanes=1, passes=layout.passes or 3)
    return replace(rest, lanes=1)


def _has_eights(nest: Geometry) -> bool:
    return isinstance(nest.kept[-1], int) and nest.kept[-1] % 8 == 0


def _form(layout: Layout, nest: Geometry) -> Form | None:
    kind = nest.pattern.kind
    if kind is not NestKind.CONTRACTION:
        stated = [name for name in layout.decisions if name not in ("lanes", "split", "passes")]
        reason = (
            "here it is no contraction, as it sums nothing or in an interleaved order, "
            "or `products` rounds or scales its sum"
        )
        require(kind is NestKind.PRODUCT or not stated, 1, reason)
        return "packed" if kind is NestKind.PRODUCT else None
    if layout.form:
        return layout.form
    if layout.tile or layout.order or layout.pack or layout.kblock is not None:
        return "tiled"
    if layout.blocks:
        return "packed"
    is_ragged = nest.pattern.is_dot and not nest.dtype.is_narrow and not _has_eights(nest)
    return "row-wise" if is_ragged else "tiled"


def _tiled(layout: Layout, nest: Geometry, width: int) -> Layout:
    tile = layout.tile or ((1, 8) if nest.pattern.is_dot and _has_eights(nest) else (1, 1))
    require(tile in TILES, 3, "a tile is [1, 1], or 1, 2 or 4 rows by 4, 8 or 16 columns")
    kblock = "none" if layout.kblock is None else layout.kblock
    require(kblock in ("none", *KBLOCKS), 3, 'a k-block is "none", 32 or 128')
    orders = PLAIN_ORDERS if kblock == "none" else BLOCKED_ORDERS
    order = orders[0] if layout.order is None else layout.order
    having = "without" if kblock == "none" else "with"
    require(order in orders, 3, f"{having} a k-block the order is one of {', '.join(orders)}")
    require(nest.pattern.is_nt or not layout.pack, 9, "only an NT contraction takes `pack`")

    is_contiguous = layout.pack or not nest.pattern.is_nt
    wide = min(width, tile[1]) if is_contiguous else 1
    lanes = wide if layout.lanes is None else layout.lanes
    legal = [n for n in (2, 4, 8, 16) if n <= width and n * nest.dtype.size >= NARROWEST_VECTOR]
    choices = " or ".join(map(str, [1, *legal]))
    require(lanes in (1, *legal), 4, f"`lanes` in {nest.dtype} on this machine is {choices}")
    require(tile[1] % lanes == 0, 4, f"{lanes} lanes do not divide the tile's {tile[1]} columns")
    require(lanes == 1 or is_contiguous, 4, "lanes on an NT contraction need `pack`")
    pack, epilogue = bool(layout.pack), layout.epilogue or None
    return Layout("tiled", tile, kblock, order, lanes, layout.split, pack, epilogue=epilogue)


def split_axis(layout: Layout, nest: Geometry, depth: int) -> tuple[int, int]:
    """The kept axis of the loop at this depth, and how far one of its iterations goes."""
    kept = len(nest.kept)
    is_written = layout.form in ("tiled", "row-wise")
    axes = loop_axes(layout, kept, len(nest.summed)) if is_written else list(range(kept))
    require(depth in DEPTHS, 8, "a split's depth is 0, 1 or 2")
    require(depth < len(axes), 8, f"no parallel loop at depth {depth} ends a perfect nest")
    reason = f"the loop at depth {depth} runs over K, so its iterations share their outputs"
    require(axes[depth] < kept, 8, reason)
    steps = dict(zip((kept - 2, kept - 1), layout.tile or (), strict=False))
    return axes[depth], steps.get(axes[depth], 1)


def check_lengths(layout: Layout, nest: Geometry, workers: int | None) -> None:
    """The conditions on a complete layout at given lengths. `workers` is the executor's count."""
    if layout.tile:
        for name, step, length in zip("IJ", layout.tile, nest.kept[-2:], strict=True):
            divides = evaluate(length, {}) % step == 0
            require(divides, 3, f"the tile's {step} does not divide {name} = {length}")
    if isinstance(layout.kblock, int):
        depth = 0 if 0 in nest.summed else evaluate(nest.summed[-1], {})
        divides = depth > 0 and depth % layout.kblock == 0
        require(divides, 3, f"the k-block of {layout.kblock} does not divide K = {depth}")
    if isinstance(split := layout.split, Split):
        require(split.workers, 5, "a split has at least one worker")
        if workers is not None:
            threads = option("threads")
            reason = f"a split has all the {workers} workers of this run ({threads}), or half"
            require(split.workers in (workers, workers // 2), 5, reason)
        axis, step = split_axis(layout, nest, split.depth)
        reason = f"the loop at depth {split.depth} has fewer than two iterations"
        require(evaluate(nest.kept[axis], {}) >= 2 * step, 8, reason)
