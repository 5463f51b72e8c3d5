"""Writing at indices, and into parts of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from presk.interop.importing import layout
from presk.interop.importing.graph import current
from presk.interop.importing.lining import from_the_end, line_up
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    broadcast,
    cast,
    div,
    equal,
    greater,
    less,
    maximum,
    mul,
    neg,
    sub,
    tensor,
    where,
)
from presk.interop.importing.ops.lookup import as_indices, gather, index_select
from presk.interop.importing.ops.reductions import cumsum, multiplied
from presk.interop.importing.ops.shapes import along
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.signatures import WHOLE_NUMBERS
from presk.interop.importing.sizes import check_table
from presk.interop.importing.tensor import DType, Tensor, as_reals, literal, positions
from presk.types.polynomial import Size, product


def check_places(shape: Sequence[Size]) -> None:
    """One number must tell its elements apart, in `f32` too."""
    if (count := current().example(product(shape))) > WHOLE_NUMBERS:
        raise Refusal(f"it numbers {count:,} elements; the limit is {WHOLE_NUMBERS:,}")


def _collected(builtin: str, values: Tensor, d: int, at: Tensor, length: Size) -> Tensor:
    own = [as_reals(broadcast(values, at)), as_indices(at, length)]
    lined = line_up([layout.single(x, d) for x in own], from_the_end(own))
    x, indices = lined.complete(0), lined.tensors[1].node
    axes, (position,) = list(x.node.axes), x.axes_of([d])
    axes[position] = axes[position]._replace(length=length)
    text, name = builtin + "(axis {0}, {0}: {1}, {2}, {3})", axes[position].name
    return replace(x, node=current().emit(text, name, length, x.node, indices, axes=axes))


def scattered(
    x: Tensor, d: int, at: Tensor, values: Tensor, how: str = "set", include_self: bool = True
) -> Tensor:
    """Along `d`, at indices that broadcast into the values. Of several that set one, the last."""
    if 0 in (*values.shape, *at.shape):
        return x
    values, length = cast(broadcast(values, at), x.dtype), x.shape[d]
    collected = partial(_collected, d=d, at=at, length=length)
    if how == "set" and values.axes_of([d]):
        places = along(add(positions(values.shape[d]), 1), d, x.rank)
        last = collected("scatter_max", places)
        taken = gather(values, d, broadcast(sub(last, 1), x))
        return cast(where(greater(last, 0), taken, x), x.dtype)
    count = collected("scatter_add", literal(1))
    if how == "set":
        new = shapes.narrow(values, d, 0, 1)
    elif how in ("sum", "mean"):
        new = add(
            x if include_self else 0, replace(collected("scatter_add", values), dtype=DType.FLOAT)
        )
        if how == "mean":
            rounding = None if x.dtype is DType.FLOAT else "floor"
            new = div(new, maximum(add(count, int(include_self)), 1), rounding)
    elif how in ("amax", "amin"):
        signed = neg if how == "amin" else tensor
        best = collected("scatter_max", signed(values))
        new = signed(maximum(signed(x), best) if include_self else best)
    elif how in ("prod", "multiply", "mul"):
        # Logarithms would lose signs and zeros, so each position picks its factors from all.
        is_own = equal(shapes.unsqueeze(at, d), along(positions(length), d, x.rank + 1))
        factors = where(is_own, shapes.unsqueeze(values, d), 1)
        check_table(current().example(product(factors.shape)))
        new = mul(x if include_self else 1, multiplied(factors, d + 1))
    else:
        raise Refusal(f"Presk does not scatter by `{how}`")
    is_whole = include_self and how in ("sum", "mean")
    return cast(new if is_whole else where(greater(count, 0), new, x), x.dtype)


@aten("scatter", "scatter_reduce")
def scatter(
    x: Tensor, dim: int, at: Tensor, source: Operand, reduce: str = "set", include_self: bool = True
) -> Tensor:
    if 0 in at.shape:
        return x
    shape, values = x.shape, tensor(source)
    x, at = (own if own.rank else shapes.unsqueeze(own, 0) for own in (x, at))
    d, outer = x.dim(dim), [x]
    for k in range(x.rank):
        values = shapes.narrow(values, k, 0, at.shape[k]) if values.rank else values
        outer.append(outer[-1] if k == d else shapes.narrow(outer[-1], k, 0, at.shape[k]))
    y = scattered(outer.pop(), d, at, values, "sum" if reduce == "add" else reduce, include_self)
    for k in reversed(range(x.rank)):
        y = slice_scatter(outer[k], y, k, 0, y.shape[k])
    return shapes.reshape(y, shape)


aten("scatter_add")(partial(scatter, reduce="sum"))


@aten("index_reduce.default")
def index_reduce(
    x: Tensor, dim: int, at: Tensor, source: Tensor, how: str, include_self: bool = True
) -> Tensor:
    at = shapes.flatten(at, 0, at.rank)
    at = shapes.expand(along(at, x.dim(dim), x.rank), source.shape) if x.rank else at
    return scatter(x, dim, at, source, how, include_self)


@aten("put.default")
def put(x: Tensor, at: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    flat, at, source = (shapes.flatten(y, 0, y.rank) for y in (x, at, source))
    return shapes.reshape(index_put(flat, [at], source, accumulate), x.shape)


@aten("index_put", "_unsafe_index_put")
def index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    given = {d: at for d, at in enumerate(indices) if at is not None}
    if any(at.dtype is DType.BOOL for at in given.values()):
        (d, mask), *others = given.items()
        trailing = x.rank - d - mask.rank
        if others or product(values.shape[: max(values.rank - trailing, 0)]) != 1:
            raise Refusal("the number of its values depends on a mask", "choose with `where`")
        mask = mask.with_dims(mask.rank, mask.rank, *[()] * trailing)
        values = shapes.reshape(values, values.shape[max(values.rank - trailing, 0) :])
        return where(mask, add(x, values) if accumulate else values, x)

    def step(before: Tensor, d: int) -> Tensor:
        at = given[d]
        own = at if at.node.bound else where(less(at, 0), add(at, x.shape[d]), at)
        return add(mul(before, x.shape[d]), own)

    check_places([x.shape[d] for d in given])
    shape = broadcast(*given.values()).shape
    at = shapes.flatten(shapes.expand(reduce(step, given, literal(0)), shape), 0, len(shape))
    kept = [d for d in range(x.rank) if d not in given]
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    order = [*kept[:first], *given, *kept[first:]]
    y = shapes.permute(x, order)
    wanted = [*y.shape[:first], *shape, *y.shape[first + len(given) :]]
    values = shapes.flatten(
        shapes.copy(literal(0, wanted, x.dtype), values), first, first + len(shape)
    )
    flat = shapes.flatten(y, first, first + len(given))
    flat = scattered(
        flat, first, along(at, first, flat.rank), values, "sum" if accumulate else "set"
    )
    return shapes.permute(shapes.reshape(flat, y.shape), [order.index(d) for d in range(x.rank)])


@aten("slice_scatter")
def slice_scatter(
    x: Tensor,
    source: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: int = 1,
) -> Tensor:
    """The source's length says what `end` does."""
    d, source = x.dim(dim), cast(source, x.dtype)
    first, count = shapes.clipped(x.shape[d], start, 0), source.shape[d]
    if step > 1:
        return scattered(x, d, along(add(mul(positions(count), step), first), d, x.rank), source)
    rest = shapes.narrow(x, d, first + count, x.shape[d] - first - count)
    return shapes.concat([shapes.narrow(x, d, 0, first), source, rest], d)


@aten("select_scatter")
def select_scatter(x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    return slice_scatter(x, shapes.unsqueeze(source, x.dim(dim)), dim, index)


@aten("diagonal_scatter")
def diagonal_scatter(
    x: Tensor, source: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    if 0 in source.shape:
        return x
    one, other, first = x.dim(dim1), x.dim(dim2), max(-offset, 0)
    rows = shapes.pad(source, source.rank - 1, first, x.shape[one] - first - source.shape[-1])
    order = [*(d for d in range(x.rank) if d not in (one, other)), one, other]
    rows = shapes.permute(shapes.unsqueeze(rows, -1), [order.index(d) for d in range(x.rank)])
    row, column = (along(positions(x.shape[d]), d, x.rank) for d in (one, other))
    return where(equal(column, add(row, offset)), cast(rows, x.dtype), x)


@aten("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = broadcast(mask, x)
    if 0 in source.shape:
        return broadcast(x, mask)
    counts = cumsum(shapes.flatten(mask, 0, mask.rank), 0)
    taken = index_select(shapes.flatten(source, 0, source.rank), 0, sub(counts, 1))
    return where(mask, shapes.reshape(taken, mask.shape), x)
