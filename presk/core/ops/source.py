"""Primitives that make tensors from numbers, lengths and keys."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any

from presk.core.algebra import Algebra, Lengths, Scalar, Tensor
from presk.core.error import Bound, Linear, Rounding, ratio
from presk.core.ops.base import Copying, Flat, Regularity, Role, Use, reals, tensor
from presk.core.ops.reduction import Choice
from presk.core.ops.structure import stack_layers
from presk.types import (
    KEY,
    REAL,
    Axis,
    Element,
    Init,
    Shape,
    StackType,
    TensorType,
    TreeType,
    TupleType,
    Type,
    leaves,
    unflatten,
)


@dataclass(frozen=True)
class Real(Flat):
    """A hyperparameter as a real scalar, or with `of_index`, indices as reals."""

    of_index: bool = False

    name = "real"
    rowwise = True

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if self.of_index else Regularity.SMOOTH

    def infer(self, x: Type) -> Type:
        return reals(x.shape) if isinstance(x, TensorType) else REAL

    def value(self, m: Algebra, at: Use, x: Any) -> Tensor:
        return m.cast(x) if isinstance(x, Tensor) else m.number(x)

    def error(self, r: Rounding, at: Use, x: Bound) -> float:
        return 0.0 if self.of_index and r.holds_integers else r.store


class Pi(Flat):
    name = "pi"

    def infer(self) -> Type:
        return REAL

    def value(self, m: Algebra, at: Use) -> Tensor:
        return m.irrational("pi")

    def error(self, r: Rounding, at: Use) -> float:
        return r.store


@dataclass(frozen=True)
class Zeros(Flat, Copying):
    """A real tensor, or a tuple, tree or stack of them."""

    type: Type

    name = "zeros"

    def infer(self) -> Type:
        return self.type

    def value(self, m: Algebra, at: Use) -> Any:
        shapes = [tensor(leaf.type).lengths for leaf in leaves(at.result)]
        return unflatten(at.result, [m.broadcast(m.zero(), shape, ()) for shape in shapes])


@dataclass(frozen=True)
class Positions(Flat, Copying):
    axis: Axis

    name = "positions"

    def infer(self) -> Type:
        return TensorType(Element.INDEX, Shape((self.axis,)), self.axis.length)

    def value(self, m: Algebra, at: Use) -> Tensor:
        return m.positions(at.shape[0])


@dataclass(frozen=True)
class CausalMask(Flat, Copying):
    axis: Axis

    name = "causal_mask"

    def infer(self) -> Type:
        second = Axis(self.axis.length, f"{self.axis.name}2")
        return TensorType(Element.BOOL, Shape((self.axis, second)))

    def value(self, m: Algebra, at: Use) -> Tensor:
        row, column = (m.broadcast(m.positions(at.shape[0]), at.shape, [k]) for k in (0, 1))
        return column <= row


@dataclass(frozen=True)
class Offsets(Flat):
    """i − j at (i, j)."""

    axis: Axis

    name = "offsets"

    def infer(self) -> Type:
        return reals(tensor(CausalMask(self.axis).infer()).shape)

    def value(self, m: Algebra, at: Use) -> Tensor:
        places = m.cast(m.positions(at.shape[0]))
        return m.broadcast(places, at.shape, [0]) - m.broadcast(places, at.shape, [1])

    def error(self, r: Rounding, at: Use) -> float:
        return 0.0 if r.holds_integers else r.roundings(2, r.magnitude) + r.store


class SplitKey(Flat, Copying):
    name = "split_key"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def infer(self, key: Type) -> Type:
        return TupleType((KEY, KEY))

    def value(self, m: Algebra, at: Use, key: Tensor) -> tuple[Tensor, Tensor]:
        return m.split_key(key, 0), m.split_key(key, 1)


@dataclass(frozen=True)
class DropoutMask(Flat):
    """Of a rate and a key: 1 / (1 − rate) where an element is kept, and 0 elsewhere."""

    shape: Shape

    name = "dropout_mask"

    def infer(self, rate: Type, key: Type) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, given: Any, key: Tensor) -> Tensor:
        wide = m.binary64
        rate = wide.cast(given) if isinstance(given, Tensor) else wide.number(given)
        for holds in (wide.apply(Scalar.LE, 0, rate), rate < 1):
            m.require(holds, "the rate of `dropout` is outside [0, 1)")
        keep = 1 - rate
        kept = wide.apply(Scalar.LT, m.draw("uniform", key, at.shape), keep)
        return m.select(kept, m.cast(1 / keep), 0)

    def error(self, r: Rounding, at: Use, rate: Bound, key: Bound) -> float:
        # The elements that are kept depend on the rate, as a step function does.
        moved = r.first_order(
            Linear(0, ratio(rate.error, 0)), Linear(r.magnitude**2 * rate.error, 0)
        )
        return moved + r.store


class Sample(Choice):
    """Of a key and scores."""

    name = "sample"
    transcendental = True

    def value(self, m: Algebra, at: Use, key: Tensor, scores: Tensor) -> Tensor:
        return m.pick(scores, m.draw("uniform", key, at.shape))


@dataclass(frozen=True)
class InitParams(Flat):
    """The body of `M.init`: a whole tree from a key."""

    tree: TreeType

    name = "init_params"

    def infer(self, key: Type) -> Type:
        return self.tree

    def value(self, m: Algebra, at: Use, key: Tensor) -> Any:
        return _initial(m, at.result, key)

    def error(self, r: Rounding, at: Use, key: Bound) -> float:
        return r.store


def _initial(m: Algebra, ty: Type, key: Tensor) -> Any:
    if isinstance(ty, StackType):
        layers = [_initial(m, ty.layer, m.split_key(key, i)) for i in range(int(ty.count))]
        return stack_layers(m, ty, layers)
    assert isinstance(ty, TreeType)
    inits = dict(ty.inits)
    return {
        name: _drawn(m, inits.get(name, Init()), field.lengths, m.split_key(key, number))
        if isinstance(field, TensorType)
        else _initial(m, field, m.split_key(key, number))
        for number, (name, field) in enumerate(ty.fields)
    }


def _drawn(m: Algebra, init: Init, shape: Lengths, key: Tensor) -> Tensor:
    wide = m.binary64
    match init.kind:
        case "zeros" | "ones":
            return m.broadcast(m.number(int(init.kind == "ones")), shape, ())
        case "constant":
            return m.broadcast(m.number(init.arguments[0]), shape, ())
        case "uniform":
            low, high = init.arguments
            return m.cast(low + wide.cast(m.draw("uniform", key, shape)) * (high - low))
        case "normal":
            return m.cast(wide.cast(m.draw("normal", key, shape)) * init.arguments[0])
    fans = reduce(add, map(wide.count, init.fan_lengths(shape)))
    size = wide.apply(Scalar.SQRT, init.spread / fans)
    if init.is_uniform:
        return m.cast((wide.cast(m.draw("uniform", key, shape)) * 2 - 1) * size)
    return m.cast(wide.cast(m.draw("normal", key, shape)) * size)
