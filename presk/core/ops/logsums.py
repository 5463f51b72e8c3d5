"""The logarithm of a sum of exponentials, and that of each term's share in it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.error import COMPOSED, ELEMENTARY, Bound, Rounding
from presk.core.ops.base import Cotangents, Primitive, Tangents, Use, around, respliced, tensor
from presk.core.ops.broadcasting import broadcast
from presk.core.ops.elementwise import Exp
from presk.core.ops.reduction import Sum
from presk.core.value import Value
from presk.types import TensorType, Type


def _parts(m: Algebra, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The largest element, the mask of its places, and log Σ exp(x − largest).

    One term of the sum is 1. It is left out, so that the others count however small they are.
    """
    top = x
    for axis in reversed(axes):
        top = m.maximum(top, axis)
    spread = _spread(m, top, x, axes)
    is_top = m.apply(Scalar.EQ, x, spread)
    others = m.sum(m.select(is_top, 0, m.apply(Scalar.EXP, x - spread)), axes, row=True)
    ties = m.sum(m.select(is_top, 1, 0), axes, row=True)
    return top, is_top, m.apply(Scalar.LOG1P, others + (ties - 1))


def _spread(m: Algebra, reduced: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return m.broadcast(reduced, x.shape, [k for k in range(len(x.shape)) if k not in axes])


def _log_error(r: Rounding, x: Type, axes: Sequence[int]) -> float:
    terms = math.prod(tensor(x).extents[axis] for axis in axes)
    return r.roundings(2 * terms + ELEMENTARY + COMPOSED * math.log(max(terms, 1)), 1)


@dataclass(frozen=True)
class LogSumExp(Primitive):
    axis: int

    name = "logsumexp"
    rowwise = True
    transcendental = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        top, _, log = _parts(m, x, [len(x.shape) + self.axis])
        return top + log

    def _shares(self, x: Value) -> Value:
        return x.then(LogSoftmax((self.axis,), ties_infinities=True)).then(Exp())

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [broadcast(dy, x.tensor.shape, around(x.tensor, self.axis)) * self._shares(x)]

    def jvp(self, dxs: Tangents, y: Value, x: Value) -> Value | None:
        return dxs[0] and (dxs[0] * self._shares(x)).then(Sum(self.axis))

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        own = _log_error(r, at.operands[0], [self.axis]) + r.roundings(1, r.magnitude)
        return x.error + own + r.store


@dataclass(frozen=True)
class LogSoftmax(Primitive):
    """Over increasing `axes`. With `ties_infinities`, equal infinite maxima have equal shares.

    That keeps the slope of `logsumexp` finite on a line of −∞, which then passes on a cotangent 0.
    Both derivatives are projections, which change nothing when they are repeated. In floating
    point the second restores the 1 − p of a share p near 1, which the first has lost.
    """

    axes: tuple[int, ...]
    ties_infinities: bool = False

    name = "log_softmax"
    rowwise = True
    transcendental = True

    @property
    def detail(self) -> str:
        return " ".join(f"axis {axis}" for axis in self.axes)

    def infer(self, x: TensorType) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axes = [len(x.shape) + axis for axis in self.axes]
        top, is_top, log = _parts(m, x, axes)
        below = x - _spread(m, top, x, axes)
        if self.ties_infinities:
            is_number = m.apply(Scalar.EQ, below, below)
            below = m.select(is_number, below, m.select(is_top, 0, below))
        return below - _spread(m, log, x, axes)

    def _totals(self, x: Value) -> Value:
        """At each position, the sum over the axes."""
        total, rank = x, len(x.tensor.axes)
        for gone, axis in enumerate(reversed(self.axes)):
            total = total.then(Sum(axis + gone))
        return broadcast(
            total, x.tensor.shape, tuple(k for k in range(-rank, 0) if k not in self.axes)
        )

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        shares = y.then(Exp())
        for _ in range(2):
            dy = dy - shares * self._totals(dy)
        return [dy]

    def jvp(self, dxs: Tangents, y: Value, x: Value) -> Value | None:
        (dx,), shares = dxs, y.then(Exp())
        for _ in range(2):
            dx = dx and dx - self._totals(shares * dx)
        return dx

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        own = _log_error(r, at.operands[0], self.axes) + r.roundings(2, r.magnitude)
        return 2 * x.error + own + r.store
