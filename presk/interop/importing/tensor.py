"""A tensor as the original sees it, over a node whose axes may lie otherwise.

Each of its dimensions is a row-major product of factors: axes of the node, and lengths along which
it is constant. So permuting, broadcasting and most reshaping write no code, a length such as B·T
never becomes an axis, and a dimension of length 1 need not be one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

from presk.interop.importing import forms
from presk.interop.importing.graph import Axis, Bound, Kind, Node, Own, current
from presk.interop.importing.refusal import Refusal
from presk.types.polynomial import Size, product


class DType(IntEnum):
    """In the order of promotion. Integers and truth values may be held as reals."""

    BOOL = 0
    INT = 1
    FLOAT = 2


@dataclass(frozen=True)
class Spread:
    length: Size


# A number is the position of an axis of the node.
Factor = int | Spread


@dataclass(frozen=True)
class Tensor:
    node: Node
    dims: tuple[tuple[Factor, ...], ...]
    dtype: DType = DType.FLOAT

    @staticmethod
    def plain(node: Node, dtype: DType = DType.FLOAT) -> Tensor:
        return Tensor(node, tuple((k,) for k in range(len(node.axes))), dtype)

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> list[Size]:
        return [product(map(self.length, dim)) for dim in self.dims]

    @property
    def value(self) -> float | None:
        """That of all its elements, if it is a literal."""
        return self.node.value

    @property
    def order(self) -> list[int]:
        """The node's axes, in the order of the dimensions."""
        return self.axes_of(range(self.rank))

    def length(self, factor: Factor) -> Size:
        return factor.length if isinstance(factor, Spread) else self.node.axes[factor].length

    def axes_of(self, dims: Iterable[int]) -> list[int]:
        return [x for d in dims for x in self.dims[d] if isinstance(x, int)]

    def dim(self, number: int, extra: int = 0) -> int:
        """A dimension's number from the front. A scalar counts as having one."""
        count = max(self.rank + extra, 1)
        if not (isinstance(number, int) and -count <= number < count):
            raise Refusal(f"a tensor with {self.rank} dimensions has none numbered {number}")
        return number % count

    def with_dims(self, first: int, end: int, *dims: Sequence[Factor]) -> Tensor:
        """With these in place of its dimensions from `first` to `end`."""
        return replace(self, dims=(*self.dims[:first], *map(tuple, dims), *self.dims[end:]))

    def moved(self, node: Node, places: Callable[[int], Iterable[Factor]]) -> Tensor:
        """On another node, where `places` says what has become of each axis."""
        dims = (
            tuple(y for x in dim for y in ((x,) if isinstance(x, Spread) else places(x)))
            for dim in self.dims
        )
        return Tensor(node, tuple(dims), self.dtype)

    def view(self, text: str, *filling: Any, axes: Sequence[Axis], **facts: Any) -> Node:
        """A node of the same kind as its own."""
        own = self.node
        return current().emit(text, *filling, axes=axes, kind=own.kind, bound=own.bound, **facts)


def spread(length: Size) -> tuple[Factor, ...]:
    return () if length == 1 else (Spread(length),)


def literal(value: float, shape: Sequence[Size] = (), dtype: DType | None = None) -> Tensor:
    if dtype is None:
        kinds = {bool: DType.BOOL, int: DType.INT}
        dtype = kinds.get(type(value), DType.FLOAT)
    text = forms.number(value)
    node = Node((text,), (), level=forms.form_of(text).level, value=float(value), pins=())
    return Tensor(node, tuple(map(spread, shape)), dtype)


def positions(length: Size) -> Tensor:
    if length == 1:
        return literal(0, [1])
    parts = "positions(", Own(0), ": ", length, ")"
    node = Node(parts, (Axis("seq", length),), Kind.INDEX, Bound(length), is_positions=True)
    node.ramp = 0, 1
    return Tensor.plain(node, DType.INT)


def as_reals(x: Tensor) -> Tensor:
    """On a real node, with the same type."""
    if x.node.kind is Kind.REAL:
        return x
    if x.node.reals:
        return replace(x, node=x.node.reals)
    text = "where({}, 1, 0)" if x.node.kind is Kind.MASK else "real({})"
    if x.node.kind is Kind.INDEX and x.node.varies:
        text = f"stop_grad({text})"
    truth = x.node if x.node.kind is Kind.MASK else None
    return replace(x, node=current().emit(text, x.node, axes=x.node.axes, pins=(), truth=truth))


def of_kind(x: Tensor, like: Node) -> Tensor:
    """Reals that only lay out `like`, as the mask or the indices that it is."""
    if like.kind is Kind.MASK:
        text, size = "{0} > 0", None
    elif like.bound and like.bound.size is not None:
        text, size = "index(n: {1}, {0})", like.bound.size
    else:
        return x
    facts: dict[str, Any] = {"kind": like.kind, "bound": like.bound, "reals": x.node, "pins": ()}
    return replace(x, node=current().emit(text, x.node, size, axes=x.node.axes, **facts))


def solid(x: Tensor) -> Tensor:
    """On a node that is a tensor, where a literal is a plain number."""
    if x.value is None:
        return x
    text = "real({})" if x.node.parts != (forms.number(float("nan")),) else "{}"
    return replace(x, node=current().emit(text, x.node, axes=(), pins=()))


def as_mask(x: Tensor) -> Tensor:
    """On a mask, which holds where `x` is not 0."""
    if x.node.kind is Kind.MASK:
        return x
    if x.node.truth:
        return Tensor(x.node.truth, x.dims, DType.BOOL)
    node = solid(as_reals(x)).node
    text = "{} > 0" if x.dtype is DType.BOOL else "not({} == 0)"
    mask = current().emit(text, node, axes=node.axes, kind=Kind.MASK, pins=())
    return Tensor(mask, x.dims, DType.BOOL)
