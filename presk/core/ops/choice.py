"""Choices that depend on a value: comparisons, masks, `where`, and indices made from reals."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.error import Bound, Rounding, Summation
from presk.core.ops.base import (
    Adjoint,
    Batch,
    Copying,
    Cotangents,
    Flat,
    Jump,
    Regularity,
    Summing,
    Use,
    covering,
    reals,
    tensor,
)
from presk.core.ops.broadcasting import broadcast
from presk.core.ops.elementwise import Direct, Elementwise
from presk.core.ops.source import Positions
from presk.core.value import Value
from presk.types import Axis, Element, Shape, TensorType, Type

Relation = Literal["<", "<=", ">", ">=", "=="]


@dataclass(frozen=True)
class Compare(Jump, Elementwise):
    sign: Relation

    name = "compare"

    @property
    def detail(self) -> str:
        return self.sign

    def infer(self, *operands: Type) -> Type:
        return TensorType(Element.BOOL, tensor(super().infer(*operands)).shape)

    def element(self, m: Algebra, a: Tensor, b: Tensor) -> Tensor:
        if self.sign == "==":
            return m.apply(Scalar.EQ, a, b)
        low, high = (a, b) if self.sign.startswith("<") else (b, a)
        return low <= high if self.sign.endswith("=") else low < high


@dataclass(frozen=True)
class Logical(Flat, Direct, Copying):
    """An operation on masks."""

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE


class And(Logical):
    name = "and"


class Or(Logical):
    name = "or"


class Not(Logical):
    name = "not"


class Where(Elementwise, Copying):
    name = "where"
    spares_zeros = True

    def regularity(self, position: int) -> Regularity:
        return Regularity.SMOOTH if position else Regularity.DISCRETE

    def infer(self, *operands: Type) -> Type:
        _, a, b = map(tensor, operands)
        shape = tensor(super().infer(*operands)).shape
        return TensorType(a.element, shape, covering(a.bound, b.bound))

    def element(self, m: Algebra, mask: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return m.select(mask, a, b)

    def partials(self, dy: Value, y: Value, mask: Value, a: Value, b: Value) -> Cotangents:
        return None, mask.then(Where(), dy, 0), mask.then(Where(), 0, dy)


@dataclass(frozen=True)
class Floor(Jump, Direct):
    name = "floor"

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return super().error(r, at, *operands) + (0.0 if r.holds_integers else r.store)


@dataclass(frozen=True)
class IndexOf(Jump, Elementwise):
    """The builtin `index`: a position on this axis for each real."""

    along: Axis

    name = "index_of"

    @property
    def detail(self) -> str:
        return str(self.along)

    def infer(self, *operands: Type) -> Type:
        return TensorType(Element.INDEX, tensor(operands[0]).shape, self.along.length)

    def value(self, m: Algebra, at: Use, *xs: Tensor) -> Tensor:
        return replace(self, along=Axis(at.binding.dim(self.along.length))).element(m, *xs)

    def element(self, m: Algebra, x: Tensor) -> Tensor:
        return m.index(x, self.along.length)

    def undefined(self, at: Use) -> str | None:
        is_empty = tensor(at.result).bound == 0
        return f"the axis `{self.along}` has no position to choose" if is_empty else None


def _nothing_to_take(x: TensorType, taken: Type) -> str | None:
    """`map` along an empty axis takes no element of an empty tensor."""
    is_lacking = 0 in x.lengths and 0 not in tensor(taken).lengths
    return f"`{x}` has no element to take" if is_lacking else None


def coordinate(like: Value, axis: int) -> Value:
    """Each element's position along an axis."""
    places = like.emitter.apply(Positions(like.tensor.axes[axis]))
    return broadcast(places, like.tensor.shape, (axis,))


def _batch_indices(at: Batch) -> list[Value]:
    """The indices of a `take` from each position's own tensor."""
    indices = [at.spread(k) for k in range(1, len(at.operands))]
    return [coordinate(indices[0], -len(indices[0].tensor.axes)), *indices]


class Take(Copying):
    """Of a tensor, and one index for each of its axes."""

    name = "take"

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def infer(self, x: TensorType, *indices: TensorType) -> Type:
        return reals(indices[0].shape)

    def value(self, m: Algebra, at: Use, x: Tensor, *indices: Tensor) -> Tensor:
        return m.take(x, indices)

    def vjp(self, dy: Value, y: Value, x: Value, *indices: Value) -> Cotangents:
        return [dy.then(TakeVjp(x.tensor.shape), *indices), *(None for _ in indices)]

    def batched(self, at: Batch) -> Value:
        return at.operands[0].then(self, *_batch_indices(at)) if at.has[0] else at.rowwise(self, 0)

    def undefined(self, at: Use) -> str | None:
        return _nothing_to_take(tensor(at.operands[0]), at.result)


@dataclass(frozen=True)
class TakeVjp(Adjoint, Summing):
    shape: Shape

    name = "take_vjp"

    def infer(self, dy: TensorType, *indices: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor, *indices: Tensor) -> Tensor:
        return m.put(dy, indices, at.shape)

    def vjp(self, dy: Value, y: Value, seed: Value, *indices: Value) -> Cotangents:
        return [dy.then(Take(), *indices), *(None for _ in indices)]

    def batched(self, at: Batch) -> Value:
        return at.spread(0).then(TakeVjp(at.shape(self.shape)), *_batch_indices(at))

    def undefined(self, at: Use) -> str | None:
        return _nothing_to_take(tensor(at.result), at.operands[0])

    def summation(self, at: Use) -> Summation:
        return Summation(math.prod(tensor(at.operands[0]).extents))
