"""Triangles, diagonals and borders."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add, at_least, at_most, cast, where
from presk.interop.importing.ops.lookup import indexed
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import Tensor, positions
from presk.types.polynomial import Size


def triangle(is_upper: bool, x: Tensor, diagonal: Size | Tensor = 0) -> Tensor:
    rows, columns = map(positions, x.shape[-2:])
    kept = (at_least if is_upper else at_most)(columns, add(shapes.unsqueeze(rows, 1), diagonal))
    return cast(where(kept, x, cast(0, x.dtype)), x.dtype)


aten("triu")(partial(triangle, True))
aten("tril")(partial(triangle, False))


@aten("diagonal.default")
def diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    pair = [x.dim(dim1), x.dim(dim2)]
    x = shapes.permute(x, [*(d for d in range(x.rank) if d not in pair), *pair])
    x = shapes.sliced(x, -1 if offset > 0 else -2, abs(offset))
    rows, columns = x.shape[-2:]
    count = rows if rows == columns else min(constant(n, "its length") for n in (rows, columns))
    return indexed(x, [*[None] * (x.rank - 2), *[positions(count)] * 2])


def bordered(mode: str, x: Tensor, d: int, before: Size, after: Size) -> Tensor:
    """Padding that is a `reflection`, a `replication` or `circular`."""
    if 0 in (before, after) and before == after:
        return x
    cut = [min(constant(n, "the padding"), 0) for n in (before, after)]
    (before, after), length = (before - cut[0], after - cut[1]), x.shape[d]
    if mode == "replication":
        ends = shapes.narrow(x, d, 0, 1), shapes.narrow(x, d, length - 1, 1)
        sides = [
            shapes.repeat_each(end, n, d) for end, n in zip(ends, (before, after), strict=True)
        ]
    elif mode == "reflection":
        ends = shapes.narrow(x, d, 1, before), shapes.narrow(x, d, length - 1 - after, after)
        sides = [shapes.flip(end, [d]) for end in ends]
    else:
        sides = [shapes.narrow(x, d, length - before, before), shapes.narrow(x, d, 0, after)]
    return shapes.pad(shapes.concat([sides[0], x, sides[1]], d), d, cut[0], cut[1])


def _padded(mode: str, x: Tensor, amounts: Sequence[Size]) -> Tensor:
    for k in range(len(amounts) // 2):
        x = bordered(mode, x, x.rank - 1 - k, amounts[2 * k], amounts[2 * k + 1])
    return x


for _mode in ("reflection", "replication"):
    aten(*(f"{_mode}_pad{count}d" for count in (1, 2, 3)))(partial(_padded, _mode))
