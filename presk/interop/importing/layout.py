"""The same tensor on a node with other axes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from presk.interop.importing.graph import Axis, Kind, Own, current
from presk.interop.importing.names import axis_names, unused
from presk.interop.importing.sizes import is_linear
from presk.interop.importing.tensor import (
    DType,
    Factor,
    Spread,
    Tensor,
    as_reals,
    of_kind,
    solid,
    spread,
)
from presk.types.polynomial import Size, product

_HALVES = {"feature": ("heads", "hd"), "heads": ("kv", "rep"), "channel": ("group", "member")}
_WHOLES = {inner: whole for whole, (_, inner) in _HALVES.items()}


def renamed(x: Tensor, names: Mapping[int, str]) -> Tensor:
    """With these names at these positions. Another axis that has one of them makes way."""
    graph, node, wanted = current(), x.node, dict(names)
    for k, name in enumerate(node.names):
        if k not in wanted:
            wanted[k] = (
                unused(name, {*wanted.values(), *node.names}) if name in wanted.values() else name
            )
    if node.original and node.call is graph.call:
        node = node.original
    # A name from further on would make a module depend on what reads its result.
    is_open = node.call is None or node.call in graph.call.lineage
    free = range(len(node.axes)) if node.is_positions else node.free if is_open else ()
    chosen = [wanted[k] if k in free else name for k, name in enumerate(node.names)]
    if len(set(chosen)) == len(chosen) and chosen != node.names:
        node = graph.named(replace(node) if node.is_positions else node, chosen)
    node.free, original = (), node
    while wrong := [k for k, name in enumerate(node.names) if name != wanted[k]]:
        k = min(wrong, key=lambda k: wanted[k] in node.names)
        old, new = node.names[k], unused(wanted[k], node.names)
        own = [*node.axes[:k], node.axes[k]._replace(name=new), *node.axes[k + 1 :]]
        text = "rename(axis {}, {}, {})"
        node = x.view(text, old, new, node, axes=own, original=original, pins=(old, new))
    return replace(x, node=node)


def reordered(x: Tensor, order: Sequence[int], *, is_layout: bool = True) -> Tensor:
    """With the node's axes in this order."""
    node, wanted = x.node, [x.node.axes[k] for k in order]
    if list(order) == sorted(order):
        return x
    if (
        node.parts[:1] == ("ein[",)
        and len(node.operands) == 2
        and node.call in current().call.lineage
    ):
        # A contraction gives its axes in any order.
        with current().within(node.call):
            listed = ", ".join(axis.name for axis in wanted)
            node = x.view("ein[{}]({} * {})", listed, *node.operands, axes=wanted, hint=node.hint)
    elif sum(k != at for k, at in enumerate(order)) > 2 and node.kind is Kind.REAL:
        listed = ", ".join(axis.name for axis in wanted)
        node = x.view("ein[{}]({})", listed, node, axes=wanted, is_layout=is_layout)
    for k, axis in enumerate(wanted):
        if (other := node.axes[k]) != axis:
            axes = [{axis: other, other: axis}.get(own, own) for own in node.axes]
            text = "transpose(axis {}, axis {}, {})"
            node = x.view(text, other.name, axis.name, node, axes=axes, is_layout=is_layout)
    return x.moved(node, lambda k: [list(order).index(k)])


def split(x: Tensor, d: int, at: int, outer: Size, inner: Size) -> Tensor:
    """With two factors in place of the one at `at` in the dimension `d`."""
    dim = x.dims[d]
    if isinstance(position := dim[at], Spread):
        return x.with_dims(d, d + 1, (*dim[:at], Spread(outer), Spread(inner), *dim[at + 1 :]))
    like, x = x.node, as_reals(x)
    old, others = x.node.names[position], set(x.node.names) - {x.node.names[position]}
    first, second = _HALVES.get(old, (f"{old}_block", old))
    first = unused(first, others)
    axes = list(x.node.axes)
    axes[position : position + 1] = (
        Axis(first, outer),
        Axis(unused(second, {*others, first}), inner),
    )
    filling = old, Own(position), outer, Own(position + 1), inner, x.node
    node = x.view("split(axis {}, {}: {}, {}: {}, {})", *filling, axes=axes)
    y = x.moved(node, lambda k: [k, k + 1] if k == position else [k + (k > position)])
    return of_kind(y, like)


def filled(x: Tensor, d: int, at: int, name: str = "") -> Tensor:
    """With an axis of the node for this factor."""
    dim = x.dims[d]
    if not isinstance(factor := dim[at], Spread):
        return x
    roles = axis_names(x.rank, is_real=x.dtype is DType.FLOAT)
    axes = [Axis(unused(name or roles[d], x.node.names), factor.length), *x.node.axes]
    if x.value is not None:
        text = {0: "zeros({0}: {1})", 1: "ones({0}: {1})"}.get(x.value, "full({2}, {0}: {1})")  # type: ignore[call-overload]
        node = x.view(text, Own(0), factor.length, x.node, axes=axes)
    else:
        node = x.view(
            "repeat({}: {}, {})", Own(0), factor.length, x.node, axes=axes, is_layout=True
        )
    x = x.moved(node, lambda k: [k + 1])
    return x.with_dims(d, d + 1, (*x.dims[d][:at], 0, *x.dims[d][at + 1 :]))


def full(x: Tensor, dims: Sequence[int]) -> Tensor:
    """With an axis for each factor of these dimensions."""
    for d in reversed(dims):
        for at in reversed(range(len(x.dims[d]))):
            x = filled(x, d, at)
    return x


def merged(x: Tensor, d: int, at: int) -> Tensor:
    """With one factor in place of that at `at` in the dimension `d` and the next."""
    dim = x.dims[d]
    length = product(map(x.length, dim[at : at + 2]))
    if all(isinstance(factor, Spread) for factor in dim[at : at + 2]):
        return x.with_dims(d, d + 1, (*dim[:at], Spread(length), *dim[at + 2 :]))
    outer, inner = dim[at : at + 2]
    if isinstance(outer, int) and isinstance(inner, Spread):
        axes = list(x.node.axes)
        axes[outer] = axes[outer]._replace(length=length)
        filling = axes[outer].name, inner.length, x.node
        node = x.view("repeat(axis {}, {}, {})", *filling, axes=axes, is_layout=True)
        return replace(x, node=node).with_dims(d, d + 1, (*dim[: at + 1], *dim[at + 2 :]))
    like, x = x.node, as_reals(filled(x, d, at))
    first, second = x.axes_of([d])[sum(isinstance(f, int) for f in dim[:at]) :][:2]
    if second != first + 1:
        first, x = x.order.index(first), reordered(x, x.order)
    axes, (one, other) = list(x.node.axes), x.node.names[first : first + 2]
    name = _WHOLES.get(other, "seq" if (one, other) == ("row", "col") else other)
    axes[first : first + 2] = [Axis(unused(name, set(x.node.names) - {one, other}), length)]
    text = "merge(axis {}, axis {}, {}, {})"
    node = x.view(text, one, other, Own(first), x.node, axes=axes, is_layout=True)
    return of_kind(x.moved(node, lambda k: [] if k == first + 1 else [k - (k > first)]), like)


def picked(x: Tensor, position: int, index: int) -> Tensor:
    """One position along an axis of the node, whose factor goes."""
    axes = list(x.node.axes)
    name = axes.pop(position).name
    node = x.view("{}[{}: {}]", x.node, name, index if index > 0 else str(index), axes=axes)
    return x.moved(node, lambda k: [] if k == position else [k - (k > position)])


def without_ones(x: Tensor, dims: Sequence[int]) -> Tensor:
    for position in sorted(x.axes_of(dims), reverse=True):
        x = picked(x, position, 0) if x.length(position) == 1 else x
    for d in dims:
        x = x.with_dims(d, d + 1, [factor for factor in x.dims[d] if x.length(factor) != 1])
    return x


def single(x: Tensor, d: int, name: str = "") -> Tensor:
    """With one axis of the node as the dimension `d`."""
    if len(x.dims[d]) > 1:
        x = without_ones(x, [d])
    while len(x.dims[d]) > 1:
        x = merged(x, d, len(x.dims[d]) - 2)
    return filled(x if x.dims[d] else x.with_dims(d, d + 1, [Spread(1)]), d, 0, name)


def last(x: Tensor, d: int) -> Tensor:
    """With the node's last axis as the dimension `d`."""
    x = single(x, d)
    (own,) = x.axes_of([d])
    if own == len(x.node.axes) - 1:
        return x
    return reordered(x, [*(k for k in x.order if k != own), own])


def arranged(x: Tensor, names: Sequence[str] = ()) -> Tensor:
    """On a node whose axes are its dimensions."""
    for d in reversed(range(x.rank)):
        x = single(x, d, names[d] if names else "")
    return renamed(reordered(solid(x), x.order), dict(enumerate(names)))


def tidied(x: Tensor) -> Tensor:
    """As its maker's successor in a list of modules would leave it, so that the two are alike."""
    has_spreads = any(isinstance(factor, Spread) for dim in x.dims for factor in dim)
    if x.dtype is not DType.FLOAT or has_spreads or not x.node.call or not x.node.axes:
        return x
    for d, length in enumerate(x.shape):
        x = single(x, d) if x.dims[d] and is_linear(length) else x
    x = reordered(x, x.order, is_layout=False)
    is_stream = x.node.names[-1] == "channel" and "feature" not in x.node.names
    return renamed(x, {len(x.node.axes) - 1: "feature"} if is_stream else {})


def stretched(x: Tensor, d: int, length: Size) -> Tensor:
    """A dimension of length 1, broadcast."""
    x = without_ones(x, [d])
    own: tuple[Factor, ...] = spread(length)
    return x.with_dims(d, d + 1, own)
