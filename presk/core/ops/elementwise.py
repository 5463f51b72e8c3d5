"""Functions of one element, and arithmetic with broadcasting."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.error import ELEMENTARY, Bound, Linear, Rounding, ratio
from presk.core.ops.base import (
    Align,
    Batch,
    Copying,
    Cotangents,
    Flat,
    Primitive,
    Regularity,
    Role,
    Tangents,
    Use,
    added,
    spread,
    tensor,
    trailing,
)
from presk.core.ops.broadcasting import broadcast, sum_to
from presk.core.ops.source import Pi
from presk.core.value import Value
from presk.diag import Code, PreskError
from presk.types import REAL, TensorType, Type, flatten, leaves, unflatten

MAX_EXPONENT = 20_000


@dataclass(frozen=True)
class Elementwise(Primitive):
    """The family supplies broadcasting, and maps over the leaves of parameter trees.

    `align` has an entry for each operand. Without it, the operands' last axes line up.
    """

    align: tuple[Align, ...] = field(default=(), kw_only=True)

    kinked: ClassVar[bool] = False
    # Whether `partials` turns a zero into zeros, whatever the operands hold.
    spares_zeros: ClassVar[bool] = False

    @abstractmethod
    def element(self, m: Algebra, *xs: Any, **_: Any) -> Tensor:
        """The value on operands of one shape."""

    def partials(self, dy: Value, y: Value, *xs: Any, **_: Any) -> Cotangents:
        """`dy` times the slope in each operand, all of one shape. Only a `Flat` one has none."""
        raise AssertionError(f"`{self.name}` has no derivative")

    @property
    def role(self) -> Role:
        return Role.ELEMENTWISE

    def regularity(self, position: int) -> Regularity:
        return Regularity.KINKED if self.kinked else Regularity.SMOOTH

    def infer(self, *operands: Type) -> Type:
        def size(ty: Type) -> tuple[int, int]:
            return (ty.shape.open, len(ty.axes)) if isinstance(ty, TensorType) else (2, 0)

        return max(operands, key=size)

    def value(self, m: Algebra, at: Use, *xs: Any) -> Any:
        if isinstance(at.result, TensorType):
            aligns = self._aligns([len(x.shape) for x in xs])
            pairs = zip(xs, aligns, strict=True)
            return self.element(m, *(spread(m, x, at.shape, align) for x, align in pairs))
        count = len(leaves(at.result))
        columns = [[x] * count if isinstance(x, Tensor) else flatten(at.result, x) for x in xs]
        return unflatten(at.result, [self.element(m, *row) for row in zip(*columns, strict=True)])

    def vjp(self, dy: Value, y: Value, *xs: Value) -> Cotangents:
        return self.pulled_back(dy, y, xs, False, {})

    def pulled_back(
        self,
        dy: Value,
        y: Value,
        xs: Sequence[Value],
        guarded: bool,
        vanishing: Mapping[int, Value],
    ) -> Cotangents:
        """A `guarded` one gives 0 wherever `dy` is 0, even if a slope there is not finite.

        `vanishing` has, for some operands, a factor of their slope, whose zeros count likewise.
        """
        if not isinstance(y.type, TensorType):
            return self.partials(dy, y, *xs)
        aligns, full = self._at_shape(y, xs)
        parts = self.partials(dy, y, *full)
        if guarded and not self.spares_zeros:
            parts = [part and dy.then(UnlessZero(), part) for part in parts]
        parts = [
            part and vanishing[k].then(UnlessZero(), part) if k in vanishing else part
            for k, part in enumerate(parts)
        ]
        return [
            part and sum_to(part, x.tensor.shape, align)
            for part, x, align in zip(parts, xs, aligns, strict=True)
        ]

    def jvp(self, dxs: Tangents, y: Value, *xs: Value) -> Value | None:
        if not isinstance(y.type, TensorType):
            return added([dx and self.partials(dx, y, *xs)[k] for k, dx in enumerate(dxs)])
        aligns, full = self._at_shape(y, xs)
        spreads = (
            dx and broadcast(dx, y.tensor.shape, k) for dx, k in zip(dxs, aligns, strict=True)
        )
        return added([dx and self.partials(dx, y, *full)[k] for k, dx in enumerate(spreads)])

    def batched(self, at: Batch) -> Value:
        if not isinstance(at.result, TensorType):
            return at.rowwise(self)
        # The result takes its shape from the first longest operand, which must have the axis.
        types = [tensor(ty) for ty in at.types]
        longest = max(range(len(types)), key=lambda k: (types[k].shape.open, len(types[k].axes)))
        has = [flag or k == longest for k, flag in enumerate(at.has)]
        triples = zip(self._aligns([len(ty.axes) for ty in types]), types, has, strict=True)
        aligns = tuple(at.align(align, ty, at.result, flag) for align, ty, flag in triples)
        return at.rowwise(replace(self, align=aligns), *(k for k, x in enumerate(has) if not x))

    def _at_shape(self, y: Value, xs: Sequence[Value]) -> tuple[Sequence[Align], list[Value]]:
        aligns = self._aligns([len(x.tensor.axes) for x in xs])
        return aligns, [
            x if x.type == REAL else broadcast(x, y.tensor.shape, align)
            for x, align in zip(xs, aligns, strict=True)
        ]

    def _aligns(self, ranks: Sequence[int]) -> Sequence[Align]:
        return self.align or [trailing(rank) for rank in ranks]


@dataclass(frozen=True)
class Direct(Elementwise):
    """A primitive that is the scalar operation of its name."""

    def element(self, m: Algebra, *xs: Tensor) -> Tensor:
        return m.apply(Scalar(self.name), *xs)


class Gentle(Direct):
    """An elementary function whose slope is at most 1."""

    transcendental = True

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return x.error + r.roundings(ELEMENTARY, r.magnitude) + r.store


@dataclass(frozen=True)
class OfSign(Flat, Elementwise):
    """A function of its operand's sign, which is exact as long as no error changes that sign."""

    def regularity(self, position: int) -> Regularity:
        return Regularity.PIECEWISE

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return r.first_order(Linear(0, x.over_floor), Linear(0, x.relative))


class Add(Direct):
    name = "add"
    spares_zeros = True

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy, dy

    def error(self, r: Rounding, at: Use, a: Bound, b: Bound) -> float:
        return a.error + b.error + r.store


class Accumulate(Add):
    """Adds a step's share to the gradient of what all the steps read. No default narrows it."""


class Sub(Direct):
    name = "sub"
    spares_zeros = True

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy, -dy

    def error(self, r: Rounding, at: Use, a: Bound, b: Bound) -> float:
        return a.error + b.error + r.store


class Mul(Direct):
    name = "mul"

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy * b, dy * a

    def error(self, r: Rounding, at: Use, a: Bound, b: Bound) -> float:
        error = a.magnitude * b.error + b.magnitude * a.error + r.store
        return r.first_order(Linear(error, ratio(a.error * b.error, error)))


class Div(Direct):
    name = "div"
    spares_zeros = True

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy.then(UnlessZero(), dy / b), dy.then(UnlessZero(), -((dy * y) / b))

    def error(self, r: Rounding, at: Use, a: Bound, b: Bound) -> float:
        floor = ratio(a.error + a.magnitude * b.over_floor, b.floor)
        relative = r.magnitude * (a.relative + b.relative)
        return r.first_order(Linear(floor, b.over_floor), Linear(relative, b.relative)) + r.store


class Neg(Direct, Copying):
    name = "neg"
    spares_zeros = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [-dy]


@dataclass(frozen=True)
class Pow(Elementwise):
    exponent: int

    name = "pow"

    @property
    def role(self) -> Role:
        return Role.ELEMENTWISE if self.exponent <= 2 else Role.NEST

    @property
    def detail(self) -> str:
        return str(self.exponent)

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        if self.exponent > MAX_EXPONENT:
            raise PreskError(
                Code.E7001,
                f"the exponent {self.exponent} is above the limit of {MAX_EXPONENT}",
                help=f"a whole power is a chain of products; write `x ^ {self.exponent}.0`",
            )
        product = x if self.exponent else m.broadcast(m.number(1), x.shape, ())
        for _ in range(self.exponent - 1):
            product = product * x
        return product

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        n = self.exponent
        return [dy * (n * x.then(Pow(n - 1))) if n else None]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        if (n := self.exponent) == 0:
            return 0.0
        slope = n * math.prod([x.magnitude] * (n - 1))
        moved = Linear(slope * x.error, (n - 1) * x.relative / 2 if n > 1 else 0.0)
        return r.first_order(moved) + r.roundings(n - 1, r.magnitude) + r.store


class Exp(Direct):
    name = "exp"
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * y]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        moved = r.first_order(Linear(r.magnitude * x.error, x.error / 2))
        return moved + r.roundings(ELEMENTARY, r.magnitude) + r.store


class Log(Direct):
    name = "log"
    spares_zeros = True
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(UnlessZero(), dy / x)]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        moved = r.first_order(Linear(x.over_floor, x.over_floor), Linear(x.relative, x.relative))
        return moved + r.roundings(ELEMENTARY, r.magnitude) + r.store


class Sqrt(Direct):
    name = "sqrt"
    spares_zeros = True
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(UnlessZero(), dy / (2 * y))]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        floor = min(ratio(x.error, 2 * math.sqrt(x.floor)), math.sqrt(x.error))
        # An error beyond the floor could make an element negative, and its root a NaN.
        relative = Linear(r.magnitude * x.relative / 2, x.relative / 2)
        return r.first_order(Linear(floor, x.over_floor / 2), relative) + r.store


class Sin(Gentle):
    name = "sin"

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(Cos())]


class Cos(Gentle):
    name = "cos"

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * -x.then(Sin())]


class Tanh(Gentle):
    name = "tanh"

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * (1 - y * y)]


class Sigmoid(Elementwise):
    name = "sigmoid"
    transcendental = True

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return 1 / (1 + m.apply(Scalar.EXP, -x))

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        # Written in y, so that the backward pass need not keep x.
        return [dy * (y * (1 - y))]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        # Where e⁻ˣ overflows f32, a result of up to 2⁻¹²⁸ becomes 0: one rounding of 2⁻¹⁰⁴.
        return x.error / 4 + r.roundings(ELEMENTARY + 2, max(r.magnitude, 2.0**-104)) + r.store


class Erf(Direct):
    name = "erf"
    transcendental = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        scale = 2 / dy.emitter.apply(Pi()).then(Sqrt())
        return [dy * (scale * (-(x * x)).then(Exp()))]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        # The slope is at most 2/√π.
        return 1.129 * x.error + r.roundings(ELEMENTARY, r.magnitude) + r.store


def _normal_cdf(m: Algebra, x: Tensor) -> Tensor:
    return (1 + m.apply(Scalar.ERF, x / m.irrational("sqrt2"))) / 2


class Gelu(Elementwise):
    name = "gelu"
    transcendental = True

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return x * _normal_cdf(m, x)

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(GeluSlope())]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        # The slope is largest at √2.
        return 1.129 * x.error + r.roundings(ELEMENTARY, x.magnitude) + r.store


class GeluSlope(Elementwise):
    name = "gelu'"
    transcendental = True

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        density = m.apply(Scalar.EXP, -(x * x) / 2) / m.irrational("sqrt2pi")
        return _normal_cdf(m, x) + x * density

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        square, scale = x * x, (2 * dy.emitter.apply(Pi())).then(Sqrt())
        return [dy * ((2 - square) * (-square / 2).then(Exp()) / scale)]

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return 0.8 * x.error + r.roundings(16, 1) + r.store


class Relu(Elementwise, Copying):
    name = "relu"
    spares_zeros = True
    kinked = True

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.select(x < 0, 0, x)

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(Heaviside())]


class Abs(Direct, Copying):
    name = "abs"
    spares_zeros = True
    kinked = True

    def partials(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy * x.then(Sign())]


def _unless_nan(m: Algebra, x: Tensor, value: Tensor) -> Tensor:
    return m.select(m.apply(Scalar.EQ, x, x), value, x)


class Max(Elementwise, Copying):
    name = "max"
    spares_zeros = True
    kinked = True

    def element(self, m: Algebra, a: Tensor, b: Tensor) -> Tensor:
        return _unless_nan(m, b, m.select(a <= b, b, a))

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        first = dy * (a - b).then(Heaviside())
        return first, dy - first


class Min(Elementwise, Copying):
    name = "min"
    spares_zeros = True
    kinked = True

    def element(self, m: Algebra, a: Tensor, b: Tensor) -> Tensor:
        return _unless_nan(m, b, m.select(b <= a, b, a))

    def partials(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        first = dy * (b - a).then(Heaviside())
        return first, dy - first


class Heaviside(OfSign):
    name = "heaviside"

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.select(x > 0, 1, 0)


class Sign(OfSign):
    name = "sign"

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.select(x > 0, 1, m.select(x < 0, -1, 0))


class UnlessZero(Elementwise):
    """The second operand, but 0 where the cotangent is: a branch not taken must not give a NaN."""

    name = "unless_zero"
    spares_zeros = True

    def element(self, m: Algebra, cotangent: Tensor, x: Tensor) -> Tensor:
        return m.select(m.apply(Scalar.EQ, cotangent, 0), 0, x)

    def partials(self, dy: Value, y: Value, cotangent: Value, x: Value) -> Cotangents:
        # `x` is a multiple of the cotangent, so over the reals this is the identity.
        return None, dy

    def error(self, r: Rounding, at: Use, cotangent: Bound, x: Bound) -> float:
        return x.error
