"""Functions of elements whose plain formulas cancel or overflow, as would those of their slopes.

So the slopes are primitives too, each in a family that holds all of its own derivatives.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.error import COMPOSED, ELEMENTARY, Bound, Linear, Rounding, ratio
from presk.core.ops.base import Cotangents, Regularity, Use, added
from presk.core.ops.choice import Floor
from presk.core.ops.elementwise import Direct, Elementwise, Exp, Tanh, UnlessZero
from presk.core.value import Value


def _exp(x: float) -> float:
    return math.exp(x) if x < 709 else math.inf


def _times(slope: float, error: float) -> float:
    """An exact operand adds no error, however steep the slope."""
    return slope * error if error else 0.0


class Round(Floor):
    name = "round"


class Log1p(Direct):
    name = "log1p"
    spares_zeros = True
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(UnlessZero(), dy / (1 + x))]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        # The slope is e⁻ʸ.
        moved = _times(_exp(r.magnitude), x.error)
        return r.first_order(Linear(moved, moved)) + r.roundings(COMPOSED, r.magnitude) + r.store


class Expm1(Direct):
    name = "expm1"
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(Exp())]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        moved = r.first_order(Linear((1 + r.magnitude) * x.error, x.error / 2))
        return moved + r.roundings(COMPOSED, r.magnitude) + r.store


def _decay(m: Algebra, x: Tensor) -> Tensor:
    """exp(−|x|), with the slope of the right side at 0, where that of `abs` is 0."""
    return m.apply(Scalar.EXP, m.select(x < 0, x, -x))


class Softplus(Elementwise):
    name = "softplus"
    transcendental = True

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.select(x < 0, 0, x) + m.apply(Scalar.LOG1P, _decay(m, x))

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(SoftplusSlope())]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return x.error + r.roundings(ELEMENTARY + COMPOSED + 1, r.magnitude) + r.store


@dataclass(frozen=True)
class SoftplusSlope(Elementwise):
    """σ(x), or with `second` σ(x)·σ(−x). The slope y·(1 − y) of `sigmoid` is 0 from x = 37 on."""

    second: bool = False

    name = "softplus'"
    transcendental = True

    @property
    def detail(self) -> str:
        return "second" * self.second

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        e = _decay(m, x)
        return e / ((1 + e) * (1 + e)) if self.second else m.select(x < 0, e, 1) / (1 + e)

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        slope = y * (-x / 2).then(Tanh()) if self.second else x.then(SoftplusSlope(second=True))
        return [dy * slope]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return x.error / 4 + r.roundings(2 * ELEMENTARY + 4, r.magnitude) + r.store


class Atan2(Direct):
    """The angle of the point whose height is the first operand."""

    name = "atan2"
    transcendental = True

    def regularity(self, position: int) -> Regularity:
        return Regularity.SMOOTH if position else Regularity.PIECEWISE

    def partials(self, dy: Value, y: Value, height: Value, width: Value) -> Cotangents:
        return dy * width.then(Inverted(), height), -(dy * height.then(Inverted(), width))

    def error(self, r: Rounding, at: Use, height: Bound, width: Bound) -> float:
        moved = ratio(height.error + width.error, math.hypot(height.floor, width.floor))
        relative = height.relative + width.relative
        # A height that changes its sign may move the angle by a whole turn.
        floor = Linear(moved, max(moved, height.over_floor))
        return (
            r.first_order(floor, Linear(relative / 2, relative))
            + r.roundings(COMPOSED, r.magnitude)
            + r.store
        )


class Inverted(Elementwise):
    """a / (a² + b²): the first coordinate of a point's inverse in the unit circle."""

    name = "atan2'"

    def element(self, m: Algebra, a: Tensor, b: Tensor) -> Tensor:
        sizes = m.apply(Scalar.ABS, a), m.apply(Scalar.ABS, b)
        larger = m.select(sizes[0] < sizes[1], sizes[1], sizes[0])
        # The larger one is not divided by itself, since it may be infinite.
        u, v = (
            m.select(m.apply(Scalar.EQ, size, larger), m.select(x < 0, -1, 1), x / larger)
            for x, size in zip((a, b), sizes, strict=True)
        )
        return u / (u * u + v * v) / larger

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        other = b.then(Inverted(), a)
        return dy * ((other - y) * (other + y)), dy * (-2 * y * other)

    def error(self, r: Rounding, at: Use, a: Bound, b: Bound) -> float:
        # The slopes are at most the square of the inverse's length, which is this.
        length = ratio(1, math.hypot(a.floor, b.floor))
        moved, relative = _times(length, a.error + b.error), 2 * (a.relative + b.relative)
        return (
            r.first_order(
                Linear(_times(length, moved), moved), Linear(r.magnitude * relative, relative)
            )
            + r.roundings(8, r.magnitude)
            + r.store
        )


def _largest_log(x: Bound) -> float:
    return max(abs(math.log(size)) if size else math.inf for size in (x.floor, x.magnitude))


def _power_error(r: Rounding, x: Bound, p: Bound, lowered: int) -> float:
    """What the errors of x and p add to that of a multiple of x^(p − lowered)."""
    by_exponent = _times(_largest_log(x), p.error)
    floor, relative = (
        (p.magnitude + lowered) * share + by_exponent for share in (x.over_floor, x.relative)
    )
    return r.first_order(
        Linear(_times(floor, r.magnitude), max(floor, x.over_floor)),
        Linear(_times(relative, r.magnitude), max(relative, x.relative)),
    )


class RealPow(Elementwise):
    name = "power"
    spares_zeros = True
    transcendental = True

    def element(self, m: Algebra, x: Tensor, p: Tensor) -> Tensor:
        return m.apply(Scalar.POW, x, p, 0)

    def partials(self, dy: Value, y: Value, x: Value, p: Value) -> Cotangents:
        return (dy * p).then(PowerSlope(1, 0), x, p), dy.then(PowerSlope(0, 1), x, p)

    def error(self, r: Rounding, at: Use, x: Bound, p: Bound) -> float:
        return _power_error(r, x, p, 0) + r.roundings(COMPOSED, r.magnitude) + r.store


@dataclass(frozen=True)
class PowerSlope(Elementwise):
    """c · x^(p − lowered) · (log x)^logs, which is 0 where c or the power is.

    So a derivative of x^2.0 is 0 at 0 where a factor p − 2 makes it so, and that in p is 0 there.
    """

    lowered: int
    logs: int

    name = "power'"
    spares_zeros = True
    transcendental = True

    @property
    def detail(self) -> str:
        return f"{self.lowered} in the base, {self.logs} in the exponent"

    def element(self, m: Algebra, c: Tensor, x: Tensor, p: Tensor) -> Tensor:
        power = m.apply(Scalar.POW, x, p, self.lowered)
        product = c * power
        for _ in range(self.logs):
            product = product * m.select(m.apply(Scalar.EQ, power, 0), 1, m.apply(Scalar.LOG, x))
        return m.select(m.apply(Scalar.EQ, c, 0), 0, product)

    def partials(self, dy: Value, y: Value, c: Value, x: Value, p: Value) -> Cotangents:
        k, j, scaled = self.lowered, self.logs, dy * c
        by_power = (scaled * (p - k)).then(PowerSlope(k + 1, j), x, p)
        by_log = (scaled * j).then(PowerSlope(k + 1, j - 1), x, p) if j else None
        by_exponent = scaled.then(PowerSlope(k, j + 1), x, p)
        return dy.then(self, x, p), added([by_power, by_log]), by_exponent

    def error(self, r: Rounding, at: Use, c: Bound, x: Bound, p: Bound) -> float:
        log = _largest_log(x)
        power = _exp(_times(log, p.magnitude + self.lowered))
        logs = [math.prod([log] * n) for n in (self.logs, self.logs - 1)]
        by_logs = _times(c.magnitude * power * logs[1], self.logs * x.over_floor)
        floor = Linear(_times(power * logs[0], c.error) + by_logs, x.over_floor)
        relative = Linear(r.magnitude * c.relative + by_logs, c.relative)
        count = COMPOSED + 1 + self.logs * (ELEMENTARY + 1)
        moved = _power_error(r, x, p, self.lowered) + r.first_order(floor, relative)
        return moved + r.roundings(count, r.magnitude) + r.store
