"""The layouts of a nest, in the order that breaks ties."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Literal

from presk.backends.cpu.layout import rules
from presk.backends.cpu.layout.decisions import IllFormedError, Layout, Split
from presk.backends.cpu.layout.plan import NestKind
from presk.backends.cpu.layout.rules import Geometry, check_lengths, completed

Space = Literal["full", "small", "calib"]
_Blocking = tuple[int | Literal["none"], str]

_UNBLOCKED: list[_Blocking] = [("none", order) for order in rules.PLAIN_ORDERS]
_TILES = {
    "full": rules.TILES,
    "small": ((1, 8), (1, 16), (4, 8), (4, 16)),
    "calib": rules.TILES,
}
_BLOCKINGS: dict[Space, list[_Blocking]] = {
    "full": [*_UNBLOCKED, *product(rules.KBLOCKS, rules.BLOCKED_ORDERS)],
    "small": [*_UNBLOCKED, *product([128], ["IJK", "IKJ", "KIJ"])],
    "calib": [*_UNBLOCKED, *product([32], ["IJK", "JKI", "KIJ"]), (128, "IKJ")],
}


def baseline(nest: Geometry, vector_bytes: int) -> Layout:
    """Every default, with the split left to the executor. It is no point of a space."""
    return completed(Layout(), nest, vector_bytes)


def point_zero(nest: Geometry) -> Layout:
    """The default on one lane and one worker, whose bits all the others must give."""
    return completed(Layout(lanes=1, split="none"), nest, rules.NARROWEST_VECTOR)


def space(
    nest: Geometry, which: Space, workers: int, vector_bytes: int, *, packed: bool = True
) -> list[Layout]:
    """The well-formed points. `calib` has only contractions, and does not start at point 0."""
    counts = [n for n in ((workers,) if which == "small" else (workers // 2, workers)) if n > 1]
    depths = rules.DEPTHS[:2] if which == "small" else rules.DEPTHS
    points = [] if which == "calib" else [point_zero(nest)]
    for planned in _unsplit(nest, which, nest.width(vector_bytes), packed):
        with suppress(IllFormedError):
            layout = completed(planned, nest, vector_bytes)
            check_lengths(layout, nest, workers)
            splits = _legal(layout, nest, (Split(*each) for each in product(depths, counts)))
            points.append(replace(layout, split="none"))
            points += splits[: len(counts)] if which == "calib" else splits
    return list(dict.fromkeys(points))


def _legal(layout: Layout, nest: Geometry, splits: Iterable[Split]) -> list[Layout]:
    found = []
    for point in (replace(layout, split=split) for split in splits):
        with suppress(IllFormedError):
            check_lengths(point, nest, None)
            found.append(point)
    return found


def _unsplit(nest: Geometry, which: Space, width: int, packed: bool) -> Iterator[Layout]:
    kind = nest.pattern.kind
    if which != "calib":
        yield Layout()
        if kind is NestKind.SOFTMAX:
            yield Layout(passes=2)
    if kind is NestKind.CONTRACTION:
        yield Layout("row-wise")
        for tile, (kblock, order) in product(_TILES[which], _BLOCKINGS[which]):
            for lanes, pack in product(sorted({1, min(width, tile[1])}), (False, True)):
                yield Layout("tiled", tile, kblock, order, lanes, pack=pack)
    if packed and kind in (NestKind.CONTRACTION, NestKind.PRODUCT):
        yield from (Layout("packed", blocks=blocks) for blocks in nest.blocks)
