"""Operators along whole dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, Bound, Kind, Node, current
from presk.interop.importing.lining import from_the_end, line_up
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import (
    broadcast,
    cast,
    div,
    formula,
    greater,
    logical_not,
    mul,
    neg,
    sub,
    unequal,
)
from presk.interop.importing.ops.functions import root
from presk.interop.importing.ops.table import aten
from presk.interop.importing.ramps import Ramp
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import DType, Spread, Tensor, as_mask, as_reals, literal, solid
from presk.types.polynomial import Size, product

Dims = int | Sequence[int] | None


def dims_of(x: Tensor, dims: Dims) -> list[int]:
    """None at all stand for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return sorted({x.dim(d) for d in listed if x.rank})


def axes_text(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def reduced(name: str, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """By the builtin `name`."""
    dims = dims_of(x, dim)
    if any(x.shape[d] == 0 for d in dims):
        value = {"sum": 0.0, "mean": math.nan, "minimum": math.inf}.get(name, -math.inf)
        x = literal(value, [1 if d in dims else n for d, n in enumerate(x.shape)], x.dtype)
    x = layout.full(cast(x, DType.FLOAT), dims) if name == "logsumexp" else x
    copies = product(f.length for d in dims for f in x.dims[d] if isinstance(f, Spread))
    if gone := sorted(x.axes_of(dims)):
        x, names = as_reals(x), [x.node.names[at] for at in gone]
        kept = [at for at in range(len(x.node.axes)) if at not in gone]
        axes, text = [x.node.axes[at] for at in kept], f"{name}(axis {{}}, {{}})"
        node = current().emit(text, axes_text(names), x.node, axes=axes, pins=names)
        x = x.moved(node, lambda at: [kept.index(at)] if at in kept else [])
    for d in reversed(dims):
        x = x.with_dims(d, d + 1, *[()] * keepdim)
    return mul(copies, replace(x, dtype=max(x.dtype, DType.INT))) if name == "sum" else x


@aten("sum")
def summed(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    return reduced("sum", cast(x, dtype), dim, keepdim)


@aten("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Tensor:
    return reduced("mean", cast(x, DType.FLOAT), dim, keepdim)


largest = aten("amax", "max.default")(partial(reduced, "maximum"))
smallest = aten("amin", "min.default")(partial(reduced, "minimum"))
logsumexp = aten("logsumexp")(partial(reduced, "logsumexp"))


@aten("any.default", "any.dim", "any.dims")
def anywhere(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    truths = cast(x, DType.BOOL)
    return truths if dim == [] else greater(summed(truths, dim, keepdim), 0)


@aten("all.default", "all.dim", "all.dims")
def everywhere(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return logical_not(anywhere(logical_not(x), dim, keepdim))


@aten("var.correction")
def variance(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> Tensor:
    squares = formula("{}^2", sub(x, mean(x, dim, True)))
    if correction == 0:
        return mean(squares, dim, keepdim)
    freedom = sub(
        product(x.shape[d] for d in dims_of(x, dim)), 1 if correction is None else correction
    )
    freedom = freedom if freedom.value is None else literal(max(freedom.value, 0.0))
    return div(summed(squares, dim, keepdim), freedom)


@aten("var_mean.correction")
def variance_and_mean(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return variance(x, dim, correction, keepdim), mean(x, dim, keepdim)


@aten("std_mean.correction")
def deviation_and_mean(*args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    spread, centre = variance_and_mean(*args, **kwargs)
    return root(spread, 2), centre


def along(name: str, x: Tensor, dim: int, mask: Tensor | None = None) -> Tensor:
    """A builtin that keeps the shape."""
    if not x.rank:
        return shapes.squeeze(along(name, shapes.unsqueeze(x, 0), 0))
    d, x = x.dim(dim), as_reals(x)
    is_simple = mask is None and name != "cumsum" and x.dims[d]
    x = layout.full(x, [d]) if is_simple else layout.single(x, d)
    text, masks = f"{name}(axis {{}}, {{}})", []
    if mask is not None:
        own = [
            broadcast(x, mask),
            layout.single(as_mask(broadcast(mask, x)), d - x.rank + max(x.rank, mask.rank)),
        ]
        lined = line_up(own, from_the_end(own))
        x, d = lined.complete(0), d + own[0].rank - x.rank
        text, masks = f"{name}(axis {{}}, {{}}, where = {{}})", [lined.tensors[1].node]
    names = [x.node.names[at] for at in sorted(x.axes_of([d]))]
    pins = None if masks else names
    node = current().emit(text, axes_text(names), x.node, *masks, axes=x.node.axes, pins=pins)
    return replace(x, node=node)


@aten("_softmax", "softmax.int")
def softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    return along("softmax", cast(x, DType.FLOAT), dim)


@aten("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    """Zeros, where all are -∞."""
    if not x.rank:
        return shapes.squeeze(safe_softmax(shapes.unsqueeze(x, 0), 0))
    return along("softmax", cast(x, DType.FLOAT), dim, unequal(solid(x), -math.inf))


@aten("_log_softmax", "log_softmax.int")
def log_softmax(x: Tensor, dim: int, dtype: object = None) -> Tensor:
    return along("log_softmax", cast(x, DType.FLOAT), dim)


@aten("cumsum.default")
def cumsum(x: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    x = cast(x, dtype)
    x = replace(x, dtype=max(x.dtype, DType.INT))
    if x.value == 1 and x.rank:  # Some models count their positions so.
        slopes = tuple(int(d == x.dim(dim) and n != 1) for d, n in enumerate(x.shape))
        if counts := Ramp(1, slopes, tuple(x.shape)).tensor():
            return replace(counts, dtype=x.dtype)
    return x if x.value == 0 else along("cumsum", x, dim)


@aten("prod")
def multiplied(
    x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None
) -> Tensor:
    x = cast(x, dtype)
    for d in dims_of(x, dim):
        while (count := constant(x.shape[d], "the number of factors")) != 1:
            half = max(-(-count // 2), 1)
            x = shapes.pad(x, d, 0, 2 * half - count, 1)
            x = mul(shapes.narrow(x, d, 0, half), shapes.narrow(x, d, half, half))
    return x if keepdim else shapes.squeeze(x, dims_of(x, dim))


@aten("topk")
def top_k(
    x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Of equal elements, the earlier comes first."""
    if not x.rank:
        return x, literal(0)
    d, (k,) = x.dim(dim), shapes.sizes([k])
    current().require(k, x.shape[d])
    own = layout.single(as_reals(x if largest else neg(x)), d)
    axes, (at,) = list(own.node.axes), own.axes_of([d])
    old, name = axes[at].name, "k" if "k" not in own.node.names else axes[at].name
    axes[at] = Axis(name, k)
    whole = current().emit("top_k(axis {}, {}: {}, {})", old, name, k, own.node, axes=())
    parts = (
        Node((), (*axes,), hint="best"),
        Node((), (*axes,), Kind.INDEX, Bound(x.shape[d]), hint="chosen"),
    )
    values, indices = current().several("({}, {})", whole, parts)
    best = Tensor(values, own.dims, x.dtype)
    return best if largest else neg(best), Tensor(indices, own.dims, DType.INT)


@aten("sort.default", "sort.stable")
def sort(
    x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[Tensor, Tensor]:
    if descending or not x.rank:
        return top_k(x, x.shape[x.dim(dim)] if x.rank else 1, dim)
    d = x.dim(dim)
    own = layout.single(as_reals(x), d)
    node, name, bound = own.node, own.node.names[own.axes_of([d])[0]], Bound(x.shape[d])
    emit = partial(current().emit, axes=node.axes)
    order = emit("argsort(axis {}, {})", name, node, kind=Kind.INDEX, bound=bound, hint="order")
    return replace(own, node=emit("sort(axis {}, {})", name, node)), Tensor(
        order, own.dims, DType.INT
    )


def _extreme(is_largest: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, ...]:
    pair = top_k(x, 1, dim, is_largest)
    if not x.rank:
        return pair
    return tuple(
        shapes.unsqueeze(own, dim) if keepdim else own
        for own in (shapes.select(y, dim, 0) for y in pair)
    )


def _place(is_largest: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    if dim is not None:
        return _extreme(is_largest, x, dim, keepdim)[1]
    flat = _extreme(is_largest, shapes.flatten(x, 0, x.rank), 0)[1]
    return shapes.reshape(flat, [1] * x.rank * keepdim)


aten("max.dim")(partial(_extreme, True))
aten("min.dim")(partial(_extreme, False))
argmax = aten("argmax")(partial(_place, True))
argmin = aten("argmin")(partial(_place, False))
