"""Renaming, swapping, reversing, thinning and repeating axes, and tensors that are written out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from presk.core.algebra import Algebra, Position, Tensor, along
from presk.core.error import Bound, Rounding
from presk.core.ops.base import (
    Align,
    Copying,
    Cotangents,
    Regularity,
    Use,
    reals,
    respliced,
    tensor,
    trailing,
)
from presk.core.ops.broadcasting import sum_to
from presk.core.ops.elementwise import Elementwise
from presk.core.ops.movement import Index, Merge, Slice, Split, View
from presk.core.ops.reduction import Sum
from presk.core.ops.sliding import Pad
from presk.core.value import Value
from presk.types import Axis, Dim, TensorType, Type

# The scalars of a list that one kernel chooses among.
_RUN = 64


@dataclass(frozen=True)
class Rename(View):
    place: int
    title: str

    name = "rename"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.place} {self.title}"

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.place, 1, Axis(x.lengths[self.place], self.title))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return x

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy]


@dataclass(frozen=True)
class Transpose(View):
    first: int
    second: int

    name = "transpose"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.first} axis {self.second}"

    def order(self, rank: int) -> list[int]:
        order = list(range(rank))
        order[self.first], order[self.second] = order[self.second], order[self.first]
        return order

    def infer(self, x: TensorType) -> Type:
        return x.with_axes(tuple(x.axes[k] for k in self.order(len(x.axes))))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return m.view(x, at.shape, [along(k) for k in self.order(len(x.shape))])

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(self)]


@dataclass(frozen=True)
class Flip(View):
    axis: int

    name = "flip"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def infer(self, x: TensorType) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        # A view would hand products a stride that leads downwards. Loops fold this index away.
        rank, length = len(x.shape), x.shape[self.axis]
        axis = rank + self.axis
        lines = m.broadcast(x, (*x.shape, length), [rank if k == axis else k for k in range(rank)])
        mirrored = Position({axis: Dim(-1)}, length - Dim(1))
        return m.gather(lines, m.view(m.positions(length), x.shape, [mirrored]))

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(self)]


@dataclass(frozen=True)
class Stride(View):
    """The positions 0, `step`, 2·`step` and so on. The step divides each dimension's factor."""

    axis: int
    step: int

    name = "stride"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} by {self.step}"

    def thinned(self, axis: Axis) -> Axis:
        constant = axis.length.constant
        count = (axis.length - constant) / self.step + math.ceil(Fraction(constant) / self.step)
        return replace(axis, length=count)

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1, self.thinned(x.axes[self.axis]))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        positions = [along(k) for k in range(len(x.shape))]
        positions[self.axis] = Position({len(x.shape) + self.axis: Dim(self.step)})
        return m.view(x, at.shape, positions)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        alone = dy.then(Split(self.axis, dy.tensor.axes[self.axis], Axis(Dim(1))))
        spaced = alone.then(Pad(self.axis, 0, self.step - 1)).then(Merge(self.axis - 1))
        return [spaced.then(Slice(self.axis, Dim(0), x.tensor.lengths[self.axis]))]

    def undefined(self, at: Use) -> str | None:
        # A call can give a fraction to a dimension of which the checker divided a multiple.
        whole, kept = (tensor(ty).axes[self.axis] for ty in (at.operands[0], at.result))
        fits = self.thinned(whole).length == kept.length
        return None if fits else f"the axis `{whole}` does not hold {kept.length} such steps"


@dataclass(frozen=True)
class Repeat(View):
    """The operand at each position of new axes, which stand before its last `behind` axes."""

    new: tuple[Axis, ...]
    behind: int = 0

    name = "repeat"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"[{', '.join(map(str, self.new))}]"

    @property
    def _align(self) -> Align:
        return trailing(self.behind)

    def infer(self, x: TensorType) -> Type:
        return respliced(x, -self.behind, 0, *self.new)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        first = len(x.shape) - self.behind
        axes = [k + len(self.new) * (k >= first) for k in range(len(x.shape))]
        return m.broadcast(x, at.shape, axes)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [sum_to(dy, x.tensor.shape, self._align)]


@dataclass(frozen=True)
class RepeatEach(View):
    """Each element so many times in a row."""

    axis: int
    count: Dim

    name = "repeat_each"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} times {self.count}"

    def infer(self, x: TensorType) -> Type:
        own = x.axes[self.axis]
        return respliced(x, self.axis, 1, replace(own, length=own.length * self.count))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        place = len(x.shape) + self.axis + 1
        shape = (*x.shape[:place], at.binding.dim(self.count), *x.shape[place:])
        return m.merge(m.repeat(x, shape, place), place - 1)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        runs = dy.then(Split(self.axis, x.tensor.axes[self.axis], Axis(self.count)))
        return [runs.then(Sum(self.axis))]


class FullLike(Elementwise):
    """A scalar at each position of a tensor, whose elements it does not read."""

    name = "full_like"
    spares_zeros = True

    def regularity(self, position: int) -> Regularity | None:  # type: ignore[override]
        return None if position else Regularity.SMOOTH

    def infer(self, *operands: Type) -> Type:
        return reals(tensor(super().infer(*operands[::-1])).shape)

    def element(self, m: Algebra, value: Tensor, like: Tensor) -> Tensor:
        return value

    def partials(self, dy: Value, y: Value, value: Value, like: Value) -> Cotangents:
        return dy, None

    def error(self, r: Rounding, at: Use, value: Bound, *like: Bound) -> float:
        return value.error + r.store


def _chosen(m: Algebra, scalars: Sequence[Tensor]) -> Tensor:
    """As a choice by position, which is one kernel where a concatenation has one for each part."""
    places = m.cast(m.positions(Dim(len(scalars))))
    line = m.broadcast(scalars[0], places.shape, ())
    for place, scalar in enumerate(scalars[1:], 1):
        line = m.select(places < place, line, scalar)
    return line


@dataclass(frozen=True)
class Listed(Copying):
    """Its operands, one at each position of a new axis."""

    place: int
    title: str | None = None

    name = "list"
    rowwise = True

    @property
    def detail(self) -> str:
        return self.title or ""

    def infer(self, *items: TensorType) -> Type:
        return respliced(items[0], self.place + 1, 0, Axis(Dim(len(items)), self.title))

    def value(self, m: Algebra, at: Use, *items: Tensor) -> Tensor:
        axis = len(at.shape) + self.place
        if not items[0].shape:
            starts = range(0, len(items), _RUN)
            return m.concat(0, [_chosen(m, items[start : start + _RUN]) for start in starts])
        shape = (*at.shape[:axis], Dim(1), *at.shape[axis + 1 :])
        return m.concat(axis, [m.repeat(item, shape, axis) for item in items])

    def vjp(self, dy: Value, y: Value, *items: Value) -> Cotangents:
        return [dy.then(Index(self.place, k)) for k in range(len(items))]
