"""Stable sorting along an axis. A NaN counts as +∞."""

from __future__ import annotations

import math
from dataclasses import dataclass

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.ops.base import (
    Copying,
    Cotangents,
    Jump,
    Primitive,
    Regularity,
    Tangents,
    Use,
    respliced,
    tensor,
)
from presk.core.ops.gathering import Gather, ScatterAdd, along_one
from presk.core.value import Value
from presk.types import Axis, Element, TensorType, Type


@dataclass(frozen=True)
class Ordering(Primitive):
    """All of the axis from the smallest, or with `top`, so many from the largest."""

    axis: int
    top: Axis | None = None

    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}" + (f" top {self.top}" if self.top else "")

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1, self.top) if self.top else x

    def order(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        wide, axis, last = m.binary64, len(x.shape) + self.axis, len(x.shape) - 1
        keys = m.widest.cast(x) if tensor(at.operands[0]).element is Element.REAL else wide.cast(x)
        keys = m.widest.select(m.widest.apply(Scalar.EQ, keys, keys), keys, math.inf)
        keys = m.moved(-keys if self.top else keys, axis, last)
        return m.moved(m.ranked(keys, at.shape[axis]), last, axis)

    def undefined(self, at: Use) -> str | None:
        along, wanted = tensor(at.operands[0]).axes[self.axis], int(at.shape[self.axis])
        return (
            f"the axis `{along}` has no {wanted} elements" if wanted > int(along.length) else None
        )


@dataclass(frozen=True)
class Argsort(Jump, Ordering):
    name = "argsort"

    def infer(self, x: TensorType) -> Type:
        return TensorType(Element.INDEX, tensor(super().infer(x)).shape, x.lengths[self.axis])

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return self.order(m, at, x)


class Sort(Ordering, Copying):
    """No error moves the k-th value further than it moves some element, whichever change places."""

    name = "sort"

    def regularity(self, position: int) -> Regularity:
        return Regularity.KINKED

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        gather = Gather(*along_one(self.axis, len(x.shape)))
        return gather.picked(m, x, self.order(m, at, x), at.shape)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        back = ScatterAdd(*along_one(self.axis, len(x.tensor.axes)), x.tensor.axes[self.axis])
        return [dy.then(back, x.then(Argsort(self.axis, self.top)))]

    def jvp(self, dxs: Tangents, y: Value, x: Value) -> Value | None:
        gather = Gather(*along_one(self.axis, len(x.tensor.axes)))
        return dxs[0] and dxs[0].then(gather, x.then(Argsort(self.axis, self.top)))
