"""Running products and extremes, as recurrences."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from presk.interop.importing import layout
from presk.interop.importing.graph import Node, current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import cast, equal, logical_or, where
from presk.interop.importing.ops.functions import isnan
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import DType, Tensor, as_reals, literal, positions, solid


def running(step: str, start: float, x: Tensor, dim: int) -> Tensor:
    """The values that `step`, a formula of `so_far` and `item`, takes along a dimension."""
    d = x.dim(dim)
    if not x.rank or x.shape[d] in (0, 1):
        return x
    x = layout.single(as_reals(x), d)
    (at,), axes = x.axes_of([d]), x.node.axes
    others = (*axes[:at], *axes[at + 1 :])
    first = solid(literal(start)).node
    if others:
        lengths = [part for axis in others for part in axis]
        text = "full({}" + ", {}: {}" * len(others) + ")"
        first = current().emit(text, literal(start).node, *lengths, axes=others)
    text = f"scan(axis {{}}, λ (so_far, item). nn.twice({step}), {{}}, {{}})"
    whole = current().emit(text, axes[at].name, first, x.node, axes=())
    parts = Node((), others, hint="last"), Node((), (axes[at], *others), hint="running")
    _, values = current().several("({}, {})", whole, parts)
    return x.moved(values, lambda k: [0 if k == at else k + (k < at)])


@aten("cumprod.default")
def cumprod(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    x = cast(x, dtype)
    return running("so_far * item", 1, replace(x, dtype=max(x.dtype, DType.INT)), dim)


aten("logcumsumexp")(partial(running, "logsumexp(axis both, [both: so_far, item])", -math.inf))


def _record(name: str, start: float, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """With the last position that has it."""
    if not x.rank:
        return x, literal(0)
    best = running(f"{name}(so_far, item)", start, x, dim)
    places = shapes.along(positions(x.shape[dim]), x.dim(dim), x.rank)
    holders = where(logical_or(equal(x, best), isnan(x)), places, 0)
    return best, running("max(so_far, item)", 0, holders, dim)


aten("cummax")(partial(_record, "max", -math.inf))
aten("cummin")(partial(_record, "min", math.inf))
