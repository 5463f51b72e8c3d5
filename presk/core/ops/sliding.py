"""What runs along one axis: padding, windows and prefix sums."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from presk.core.algebra import Algebra, Position, Tensor, along
from presk.core.error import Summation
from presk.core.ops.base import Adjoint, Batch, Cotangents, Summing, Use, reals, respliced, tensor
from presk.core.ops.broadcasting import broadcast
from presk.core.ops.choice import Compare, Where
from presk.core.ops.movement import Slice, View
from presk.core.ops.reduction import Sum
from presk.core.value import Value
from presk.types import Axis, Dim, Shape, TensorType, Type


@dataclass(frozen=True)
class Pad(View):
    """A second operand is the scalar that lies outside, in place of 0."""

    axis: int
    lo: int
    hi: int

    name = "pad"

    @property
    def detail(self) -> str:
        return f"axis {self.axis} by {self.lo}, {self.hi}"

    def grown(self, axis: Axis) -> Axis:
        return replace(axis, length=axis.length + self.lo + self.hi)

    def infer(self, x: TensorType, *outside: TensorType) -> Type:
        return respliced(x, self.axis, 1, self.grown(x.axes[self.axis]))

    def value(self, m: Algebra, at: Use, x: Tensor, outside: Tensor | None = None) -> Tensor:
        fill = m.number(0) if outside is None else outside
        return m.pad(x, len(x.shape) + self.axis, self.lo, self.hi, fill)

    def vjp(self, dy: Value, y: Value, x: Value, *outside: Value) -> Cotangents:
        start = Dim(self.lo)
        stop = start + x.tensor.lengths[self.axis]

        def between(low: Dim, high: Dim) -> Value:
            return dy.then(Slice(self.axis, low, high))

        if not outside:
            return [between(start, stop)]
        margins = between(Dim(0), start).then(Sum()) + between(stop, stop + self.hi).then(Sum())
        return between(start, stop), margins

    def batched(self, at: Batch) -> Value:
        if not any(at.has[1:]):
            return at.rowwise(self, 1)
        x = at.spread(0)
        inside = broadcast(x.emitter.real(1), x.tensor.shape, ()).then(self).then(Compare(">"), 0)
        outside = broadcast(at.operands[1], inside.tensor.shape, (-len(x.tensor.axes),))
        return inside.then(Where(), x.then(self), outside)


def reach(width: Dim, dilation: int) -> Dim:
    """The positions from a window's first to its last."""
    return (width - 1) * dilation + 1


def window_count(length: Dim, width: Dim, stride: int) -> Dim:
    """⌊(length − width) / stride⌋ + 1, where the stride divides all but the constant term."""
    room = length - width
    if stride == 1:
        return room + 1
    return (room - room.constant) / stride + math.floor(Fraction(room.constant) / stride) + 1


@dataclass(frozen=True)
class Windows(View):
    axis: int
    window: Axis
    stride: int = 1
    dilation: int = 1
    # The terms of the length that the stride does not divide. They are too few for a window.
    spare: Dim = Dim()

    name = "windows"
    rowwise = True

    @property
    def detail(self) -> str:
        steps = {"stride": self.stride, "dilation": self.dilation}
        written = "".join(f" {name} {step}" for name, step in steps.items() if step > 1)
        return f"axis {self.axis} [{self.window}]{written}"

    def starts(self, axis: Axis) -> Axis:
        covered = reach(self.window.length, self.dilation)
        return replace(axis, length=window_count(axis.length - self.spare, covered, self.stride))

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1, self.starts(x.axes[self.axis]), self.window)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axis = len(x.shape) + self.axis
        positions = [along(k + (k > axis)) for k in range(len(x.shape))]
        positions[axis] = Position({axis: Dim(self.stride), axis + 1: Dim(self.dilation)})
        return m.view(x, at.shape, positions)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        steps = self.stride, self.dilation, self.spare
        return [dy.then(WindowsVjp(x.tensor.shape, self.axis, *steps))]

    def undefined(self, at: Use) -> str | None:
        return _misfit(tensor(at.operands[0]), tensor(at.result), self)


def _misfit(whole: TensorType, windows: TensorType, op: Windows | WindowsVjp) -> str | None:
    """A call can give a fraction to a dimension of which the checker divided a multiple."""
    axis = op.axis
    count, width = windows.lengths[axis - 1], windows.lengths[axis]
    if count == window_count(whole.lengths[axis], reach(width, op.dilation), op.stride):
        return None
    return f"the axis `{whole.axes[axis]}` does not hold {count} windows of {width}"


@dataclass(frozen=True)
class WindowsVjp(Adjoint, Summing):
    shape: Shape
    axis: int
    stride: int
    dilation: int = 1
    spare: Dim = Dim()

    name = "windows_vjp"
    rowwise = True

    def infer(self, dy: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor) -> Tensor:
        return m.overlap(
            dy, len(at.shape) + self.axis, self.stride, self.dilation, at.shape[self.axis]
        )

    def vjp(self, dy: Value, y: Value, seed: Value) -> Cotangents:
        steps = self.stride, self.dilation, self.spare
        return [dy.then(Windows(self.axis, seed.tensor.axes[self.axis], *steps))]

    def undefined(self, at: Use) -> str | None:
        return _misfit(tensor(at.result), tensor(at.operands[0]), self)

    def summation(self, at: Use) -> Summation:
        apart = self.stride // math.gcd(self.stride, self.dilation)
        return Summation(math.ceil(tensor(at.operands[0]).extents[self.axis] / apart))


@dataclass(frozen=True)
class Cumsum(Summing):
    axis: int
    reverse: bool = False

    name = "cumsum"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}" + " down" * self.reverse

    def infer(self, x: TensorType) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return m.cumsum(x, len(x.shape) + self.axis, reverse=self.reverse)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(Cumsum(self.axis, not self.reverse))]

    def summation(self, at: Use) -> Summation:
        # No term meets more roundings in blocks than the first does in one sequence.
        return Summation(tensor(at.result).extents[self.axis])
