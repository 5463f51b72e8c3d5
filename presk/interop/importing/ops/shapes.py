"""Operators that move elements and compute none."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.interop.importing import layout
from presk.interop.importing.graph import Axis, Node, Own, current
from presk.interop.importing.lining import line_up
from presk.interop.importing.names import unused
from presk.interop.importing.ops.arithmetic import Operand, broadcast, cast, tensor
from presk.interop.importing.ops.table import aten
from presk.interop.importing.ramps import Ramp, joined
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant, floor_divided, quotient
from presk.interop.importing.tensor import (
    DType,
    Spread,
    Tensor,
    as_reals,
    literal,
    solid,
    spread,
)
from presk.types.polynomial import Polynomial, Size, product

# A slice that ends here or beyond runs to the end of any axis.
_NO_END = (1 << 31) - 1


def sizes(given: Sequence[object]) -> list[Size]:
    return [n if isinstance(n, Polynomial) else constant(n, "a length") for n in given]


@aten("alias", "clone", "contiguous", "lift_fresh_copy", "detach", "_to_copy")
def same(x: Tensor, dtype: DType | None = None) -> Tensor:
    return cast(x, dtype)


@aten("_local_scalar_dense", "item")
def item(x: Tensor) -> Tensor:
    return reshape(x, [])


@aten("copy")
def copy(x: Tensor, source: Operand, _non_blocking: bool = False) -> Tensor:
    return reshape(broadcast(cast(source, x.dtype), x), x.shape)


@aten("permute")
def permute(x: Tensor, order: Sequence[int]) -> Tensor:
    return replace(x, dims=tuple(x.dims[x.dim(d)] for d in order))


@aten("transpose.int")
def transpose(x: Tensor, a: int, b: int) -> Tensor:
    swap = {x.dim(a): x.dim(b), x.dim(b): x.dim(a)}
    return permute(x, [swap.get(d, d) for d in range(x.rank)])


def moved(x: Tensor, d: int, to: int) -> Tensor:
    order = [k for k in range(x.rank) if k != x.dim(d)]
    order.insert(x.dim(to), x.dim(d))
    return permute(x, order)


@aten("unsqueeze")
def unsqueeze(x: Tensor, d: int) -> Tensor:
    return x.with_dims(x.dim(d, 1), x.dim(d, 1), ())


def along(x: Tensor, d: int, rank: int) -> Tensor:
    """A vector, as the dimension `d` of so many."""
    return x.with_dims(0, 1, *[()] * d, x.dims[0], *[()] * (rank - d - 1))


def with_length(x: Tensor, d: int, length: Size) -> list[Size]:
    """Its shape, but for one dimension."""
    return [*x.shape[:d], length, *x.shape[d + 1 :]]


@aten("squeeze")
def squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    listed = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    for d in sorted({x.dim(d) for d in listed if x.rank}, reverse=True):
        x = select(x, d, 0) if x.shape[d] == 1 else x
    return x


@aten("expand")
def expand(x: Tensor, shape: Sequence[Size], implicit: bool = False) -> Tensor:
    return broadcast(x, literal(0, [1 if n == -1 else n for n in sizes(shape)]))


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    wanted, total = sizes(shape), product(x.shape)
    if -1 in wanted:
        rest = quotient(total, product(n for n in wanted if n != -1))
        wanted = [rest if n == -1 and rest is not None else n for n in wanted]
    if -1 in wanted or product(wanted) != total:
        raise Refusal(f"the shape {x.shape} does not make {list(shape)} at all lengths")
    if total == 0:
        return literal(0, wanted, x.dtype)
    # The last dimension holds the factors that are still to be placed.
    x = replace(x, dims=(tuple(f for dim in x.dims for f in dim if f != Spread(1)),))
    for d, length in enumerate(wanted):
        missing, count = length, int(length == 1 and [*map(x.length, x.dims[d][:1])] == [1])
        while missing != 1:
            own = x.length(x.dims[d][count])
            if (rest := quotient(missing, own)) is not None:
                missing, count = rest, count + 1
            elif (rest := quotient(own, missing)) is not None:
                x = layout.split(x, d, count, missing, rest)
            elif count + 1 < len(x.dims[d]):
                x = layout.merged(x, d, count)
            else:
                x, missing, count = layout.merged(x, d, count - 1), length, 0
        x = x.with_dims(d, d + 1, x.dims[d][:count], x.dims[d][count:])
    return layout.without_ones(x, [len(wanted)]).with_dims(len(wanted), len(wanted) + 1)


@aten("view.default", "_unsafe_view")
def view(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """Features that are joined become one axis at once, where the original joins them."""
    y = reshape(x, shape)
    is_joined = y.rank and len(y.axes_of([y.rank - 1])) == len(y.dims[-1]) > 1
    is_fixed = y.rank and isinstance(y.shape[-1], int)
    return layout.single(y, y.rank - 1) if is_joined and is_fixed and y.dtype is DType.FLOAT else y


def unflatten(x: Tensor, d: int, *lengths: Size) -> Tensor:
    return reshape(x, [*x.shape[: x.dim(d)], *lengths, *x.shape[x.dim(d) + 1 :]])


def flatten(x: Tensor, first: int, end: int) -> Tensor:
    return x.with_dims(first, end, [factor for dim in x.dims[first:end] for factor in dim])


@aten("repeat")
def tile(x: Tensor, counts: Sequence[Size]) -> Tensor:
    x = x.with_dims(0, 0, *[()] * (len(counts) - x.rank))
    x = layout.without_ones(x, [d for d, count in enumerate(counts) if count != 1])
    pairs = zip(sizes(counts), x.dims, strict=True)
    return replace(x, dims=tuple((*spread(count), *dim) for count, dim in pairs))


@aten("repeat_interleave.self_int")
def repeat_each(
    x: Tensor, count: Size, dim: int | None = None, output_size: object = None
) -> Tensor:
    x, d = (flatten(x, 0, x.rank), 0) if dim is None else (x, x.dim(dim))
    return x.with_dims(d, d + 1, (*x.dims[d], *spread(*sizes([count]))))


def narrow(x: Tensor, d: int, start: Size, count: Size, step: int = 1) -> Tensor:
    """So many elements along the dimension `d`."""
    if (start, count) == (0, x.shape[d]):
        return x
    if count == 0:
        return literal(0, with_length(x, d, 0), x.dtype)
    end = start + (count - 1) * step + 1
    for small, large in ((0, start), (start, end), (end, x.shape[d])):
        current().require(small, large)
    if not x.axes_of([d]):
        return x.with_dims(d, d + 1, spread(count))
    ramp = Ramp.of(x)
    if ramp and isinstance(start, int) and (part := ramp.part(d, start, count, step).tensor()):
        return part
    inner = product(map(x.length, x.dims[d][1:]))
    first, rows = quotient(start, inner), quotient(count, inner)
    if len(x.dims[d]) > 1 and first is not None and rows is not None and step == 1:
        apart = x.with_dims(d, d + 1, x.dims[d][:1], x.dims[d][1:])
        return flatten(narrow(apart, d, first, rows), d, d + 2)
    x = layout.single(x, d)
    axes, (at,) = list(x.node.axes), x.axes_of([d])
    axes[at] = axes[at]._replace(length=count)
    text = "{}[{}: {}..{}]" if step == 1 else "{}[{}: {}..{} by {}]"
    return replace(x, node=x.view(text, x.node, axes[at].name, start, end, step, axes=axes))


def clipped(length: Size, place: Size | None, default: Size) -> Size:
    """An end of a slice, from the front and within the axis."""
    graph = current()
    (place,) = sizes([default if place is None else place])
    if isinstance(place, int) and abs(place) >= _NO_END:
        return length if place > 0 else 0
    place = place + length if graph.example(place) < 0 else place
    if graph.example(place) < 0:
        graph.require(place, 0)
        return 0
    if graph.example(place) > graph.example(length):
        graph.require(length, place)
        return length
    return place


@aten("slice.Tensor")
def sliced(
    x: Tensor, dim: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Tensor:
    d, step = x.dim(dim), constant(step, "the step")
    first, stop = clipped(x.shape[d], start, 0), clipped(x.shape[d], end, _NO_END)
    if current().example(stop - first) <= 0:
        current().require(stop, first)
        stop = first
    return narrow(x, d, first, floor_divided(stop - first + (step - 1), step), step)


@aten("select.int")
def select(x: Tensor, dim: int, index: Size) -> Tensor:
    d, (index,) = x.dim(dim), sizes([index])
    is_from_end = current().example(index) < 0
    if len(x.dims[d]) == 1 and isinstance(index, int) and isinstance(at := x.dims[d][0], int):
        current().require(-index if is_from_end else index + 1, x.shape[d])
        if not x.node.ramp or is_from_end:
            return layout.picked(x, at, index).with_dims(d, d + 1)
    one = narrow(x, d, index + x.shape[d] if is_from_end else index, 1)
    return layout.without_ones(one, [d]).with_dims(d, d + 1)


@aten("split_with_sizes")
def split(x: Tensor, lengths: Sequence[Size], dim: int = 0) -> list[Tensor]:
    own = sizes(lengths)
    return [narrow(x, x.dim(dim), sum(own[:k], 0), length) for k, length in enumerate(own)]


@aten("unbind.int")
def unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return [select(x, dim, k) for k in range(constant(x.shape[x.dim(dim)], "the count of results"))]


@aten("cat.default")
def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = max(x.dtype for x in tensors)
    shaped = [x for x in tensors if x.shape != [0]] or tensors[:1]
    d = shaped[0].dim(dim)
    own = [x for x in shaped if x.shape[d] != 0] or [shaped[0]]
    if len(own) == 1:
        return replace(own[0], dtype=dtype)
    if ramp := joined(own, d):
        return ramp
    leader = max(range(len(own)), key=lambda k: (len(own[k].node.axes), not own[k].node.is_stored))
    own[leader] = layout.single(own[leader], d)
    name = own[leader].node.names[own[leader].axes_of([d])[0]]
    own = [layout.single(as_reals(x), d, name) for x in own]
    labels = [[("own", k) if at == d else at for at in range(x.rank)] for k, x in enumerate(own)]
    order = sorted(range(len(own)), key=lambda k: k != leader)
    lined = line_up(own, labels, order=order, names={("own", k): name for k in order})
    own = [lined.complete(k) for k in range(len(own))]
    first = own[leader]
    (at,) = first.axes_of([d])

    def whole(parts: Sequence[Tensor]) -> Node:
        if len(parts) == 1:
            (x,) = parts
            return layout.reordered(x, [x.node.names.index(n) for n in first.node.names]).node
        a, b = whole(parts[: len(parts) // 2]), whole(parts[len(parts) // 2 :])
        axes = [*a.axes[:at], Axis(name, a.axes[at].length + b.axes[at].length), *a.axes[at + 1 :]]
        return current().emit("concat(axis {}, {}, {})", name, a, b, axes=axes)

    return Tensor(whole(own), first.dims, dtype)


@aten("stack")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return concat([unsqueeze(x, dim) for x in tensors], dim)


@aten("flip")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    for at in x.axes_of(x.dim(d) for d in dims if x.rank):
        if x.length(at) != 1:
            node = x.view("flip(axis {}, {})", x.node.names[at], x.node, axes=x.node.axes)
            x = replace(x, node=node)
    return x


@aten("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        return reshape(roll(flatten(x, 0, x.rank), shifts, [0]), x.shape)
    for shift, d in zip(shifts, map(x.dim, dims), strict=True):
        length, shift = x.shape[d] if x.rank else 1, constant(shift, "the shift")
        shift = shift % max(length, 1) if isinstance(length, int) else shift
        if shift and length != 0:
            cut = length - shift if shift > 0 else -shift
            x = concat([narrow(x, d, cut, length - cut), narrow(x, d, 0, cut)], d)
    return x


def pad(x: Tensor, d: int, before: Size, after: Size, value: Operand = 0) -> Tensor:
    """A negative amount cuts elements off."""
    (before, after), outside = sizes([before, after]), cast(value, x.dtype)
    amounts = [n if current().example(n) > 0 else 0 for n in (before, after)]
    length = x.shape[d] + before + after
    for given, amount in zip((before, after), amounts, strict=True):
        current().require(*((0, given) if amount else (given, 0)))
    if all(isinstance(n, int) for n in amounts) and any(amounts) and x.shape[d] != 0:
        x = layout.single(as_reals(x), d)
        axes, (at,) = list(x.node.axes), x.axes_of([d])
        axes[at] = axes[at]._replace(length=x.shape[d] + amounts[0] + amounts[1])
        text = "pad(axis {}, {}, {}, {}" + (")" if outside.value == 0 else ", value = {})")
        own = as_reals(reshape(tensor(outside), [])).node
        x = replace(x, node=x.view(text, axes[at].name, *amounts, x.node, own, axes=axes))
    else:
        sides = [expand(outside, with_length(x, d, n)) for n in amounts]
        x = concat([sides[0], x, sides[1]], d)
    return narrow(x, d, amounts[0] - before, length)


@aten("constant_pad_nd")
def padded(x: Tensor, amounts: Sequence[Size], value: Operand = 0) -> Tensor:
    for k in range(len(amounts) // 2):
        x = pad(x, x.rank - 1 - k, amounts[2 * k], amounts[2 * k + 1], value)
    return x


@aten("unfold")
def windows(x: Tensor, dim: int, size: int, step: int, dilation: int = 1) -> Tensor:
    """A window's elements are a new last dimension."""
    if not x.rank:
        return narrow(unsqueeze(x, 0), 0, 0, size)
    d, size = x.dim(dim), constant(size, "the size of a window")
    count = floor_divided(x.shape[d] - ((size - 1) * dilation + 1), step) + 1
    if size <= 1:
        return expand(unsqueeze(narrow(x, d, 0, count, step), -1), [-1] * x.rank + [size])
    current().require(1, count)
    x = layout.single(solid(as_reals(x)), d)
    axes, (at,) = list(x.node.axes), x.axes_of([d])
    name = axes[at].name
    near = unused({"row": "dy", "col": "dx", "depth": "dz"}.get(name, "dt"), x.node.names)
    axes[at : at + 1] = Axis(name, count), Axis(near, size)
    text = "windows(axis {0}, {1}: {2}, {3}" + ", stride = {4}" * (step > 1)
    text += ", dilation = {5}" * (dilation > 1) + ")"
    node = x.view(text, name, Own(at + 1), size, x.node, step, dilation, axes=axes, hint="near")
    return x.moved(node, lambda k: [k + (k > at)]).with_dims(x.rank, x.rank, [at + 1])
