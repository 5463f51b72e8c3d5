"""The largest and the smallest element along an axis. A NaN among the elements gives NaN."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.ops.base import (
    Copying,
    Cotangents,
    Jump,
    Regularity,
    Tangents,
    Use,
    around,
    respliced,
    tensor,
)
from presk.core.ops.broadcasting import broadcast
from presk.core.ops.choice import Where
from presk.core.ops.reduction import Sum
from presk.core.value import Value
from presk.types import Element, TensorType, Type


def _no_element(at: Use, axis: int) -> str | None:
    along = tensor(at.operands[0]).axes[axis]
    return f"the axis `{along}` has no element" if along.length == 0 else None


@dataclass(frozen=True)
class Maximum(Copying):
    axis: int

    name = "maximum"
    rowwise = True
    largest: ClassVar[bool] = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def regularity(self, position: int) -> Regularity:
        return Regularity.KINKED

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        # Which of +0 and −0 wins depends on the order of comparing. The sum makes it +0.
        axis = len(x.shape) + self.axis
        return m.maximum(x, axis) + 0 if self.largest else 0 - m.maximum(-x, axis)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        spread = broadcast(dy, x.tensor.shape, around(x.tensor, self.axis))
        return [self._at_extreme(x, spread)]

    def jvp(self, dxs: Tangents, y: Value, x: Value) -> Value:
        assert dxs[0] is not None
        return self._at_extreme(x, dxs[0]).then(Sum(self.axis))

    def _at_extreme(self, x: Value, values: Value) -> Value:
        return x.then(LastExtreme(self.axis, self.largest)).then(Where(), values, 0)

    def undefined(self, at: Use) -> str | None:
        return _no_element(at, self.axis)


class Minimum(Maximum):
    name = "minimum"
    largest = False


@dataclass(frozen=True)
class LastExtreme(Jump):
    """The mask of the last largest, or smallest, element of each line along an axis."""

    axis: int
    largest: bool

    name = "last_extreme"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} {'largest' if self.largest else 'smallest'}"

    def infer(self, x: TensorType) -> Type:
        return TensorType(Element.BOOL, x.shape)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axis = len(x.shape) + self.axis
        chosen = m.argmax(m.moved(x if self.largest else -x, axis, len(x.shape) - 1))
        places = m.broadcast(m.positions(x.shape[axis]), x.shape, [axis])
        return m.apply(Scalar.EQ, places, m.repeat(chosen, x.shape, axis))

    def undefined(self, at: Use) -> str | None:
        return _no_element(at, self.axis)
