"""Elements by their rank, and ranks of elements."""

from __future__ import annotations

from functools import partial

from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    at_least,
    at_most,
    broadcast,
    cast,
    div,
    equal,
    floor_divide,
    greater,
    logical_and,
    logical_not,
    maximum,
    mul,
    sub,
    tensor,
    where,
)
from presk.interop.importing.ops.functions import isnan, stop_grad
from presk.interop.importing.ops.lookup import gather, index_select
from presk.interop.importing.ops.reductions import anywhere, argmax, largest, smallest, sort, summed
from presk.interop.importing.ops.running import running
from presk.interop.importing.ops.scatter import scattered
from presk.interop.importing.ops.table import aten
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import DType, Tensor, literal, positions
from presk.types.polynomial import Size


def _ranked(x: Tensor, rank: Operand, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """`rank` counts from 0, and has the length 1 along `dim`."""
    if not x.rank:
        return x, literal(0)
    at = shapes.expand(tensor(rank), shapes.with_length(x, x.dim(dim), 1))
    values, places = (gather(own, dim, at) for own in sort(x, dim))
    dims = [] if keepdim else [dim]
    return shapes.squeeze(values, dims), shapes.squeeze(places, dims)


@aten("kthvalue.default")
def kth(x: Tensor, k: Size, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, k - 1, dim, keepdim)


def _median(skips: bool, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two. A NaN, which sorts last, is the result unless it `skips` those."""
    missing, last = isnan(x), sub(x.shape[dim] if x.rank else 1, 1)
    if skips:
        rank = floor_divide(maximum(sub(last, summed(missing, dim, True)), 0), 2)
    else:
        first = sub(add(last, 1), summed(missing, dim, True))
        rank = where(anywhere(missing, dim, True), first, floor_divide(last, 2))
    return _ranked(x, rank, dim, keepdim)


def _median_of_all(skips: bool, x: Tensor) -> Tensor:
    if 0 in x.shape:
        return literal(float("nan"))
    return _median(skips, shapes.flatten(x, 0, x.rank), 0)[0]


for _name, _skips in (("median", False), ("nanmedian", True)):
    aten(f"{_name}.dim")(partial(_median, _skips))
    aten(f"{_name}.default")(partial(_median_of_all, _skips))


@aten("mode.default")
def commonest(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The smallest of such values, and its last place."""
    if not x.rank:
        return x, literal(0)
    d, ordered = x.dim(dim), sort(x, dim)[0]
    places = shapes.along(positions(x.shape[d]), d, x.rank)
    firsts = where(equal(ordered, shapes.pad(ordered, d, 1, -1)), 0, places)
    repeats = sub(places, running("max(so_far, item)", 0, firsts, d))
    return _ranked(x, argmax(repeats, d, True), d, keepdim)


@aten("searchsorted")
def search(
    ordered: Tensor,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """By bisection."""
    ordered = ordered if sorter is None else gather(ordered, -1, sorter)
    length = constant(ordered.shape[-1], "the length that it searches")
    read = index_select if ordered.rank == 1 else gather
    is_beyond = greater if right or side == "right" else at_least
    count = broadcast(literal(0), tensor(values))
    for step in (1 << k for k in reversed(range(length.bit_length()))):
        is_before = logical_not(is_beyond(read(ordered, -1, add(count, step - 1)), values))
        count = add(count, logical_and(is_before, at_most(count, length - step)), step)
    return count


@aten("bucketize")
def bucket(values: Operand, ends: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    return search(ends, values, right=right)


@aten("histc.default")
def histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """Equal limits stand for the extremes."""
    x = stop_grad(shapes.flatten(x, 0, x.rank))
    first, last = tensor(low), tensor(high)
    if low == high and x.shape != [0]:
        first, last = smallest(x), largest(x)
    spare = equal(first, last)
    first, last = sub(first, cast(spare, DType.INT)), add(last, cast(spare, DType.INT))
    inside = logical_and(at_least(x, first), at_most(x, last))
    at = div(mul(sub(x, first), bins), sub(last, first))
    return scattered(literal(0.0, [bins]), 0, at, inside, "sum")
