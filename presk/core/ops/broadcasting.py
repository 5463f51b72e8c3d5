"""Repeating a tensor along new axes, and summing them away again."""

from __future__ import annotations

from dataclasses import dataclass, replace

from presk.core.algebra import Algebra, Tensor
from presk.core.error import Summation
from presk.core.ops.base import (
    Adjoint,
    Align,
    Batch,
    Copying,
    Cotangents,
    Role,
    Summing,
    Use,
    aligned,
    reals,
    spread,
    summation_over,
    tensor,
    trailing,
)
from presk.core.value import Value
from presk.types import Shape, TensorType, Type


@dataclass(frozen=True)
class Broadcast(Copying):
    shape: Shape
    align: Align

    name = "broadcast_like"

    @property
    def role(self) -> Role:
        return Role.CARRIED

    def infer(self, x: TensorType) -> Type:
        return replace(x, shape=self.shape)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return spread(m, x, at.shape, self.align)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [sum_to(dy, x.tensor.shape, self.align)]

    def batched(self, at: Batch) -> Value:
        return at.rowwise(replace(self, align=at.align(self.align, at.types[0], at.result)))


@dataclass(frozen=True)
class SumTo(Adjoint, Summing):
    """The sum over the axes that `shape`, under `align`, lacks."""

    shape: Shape
    align: Align

    name = "sum_to"

    def infer(self, x: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        kept = aligned(self.align, len(at.shape), len(x.shape))
        return sum_onto(m, x, kept)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [broadcast(dy, x.tensor.shape, self.align)]

    def batched(self, at: Batch) -> Value:
        return at.rowwise(replace(self, align=at.align(self.align, at.result, at.types[0])))

    def summation(self, at: Use) -> Summation:
        rank = len(tensor(at.operands[0]).axes)
        kept = aligned(self.align, len(at.shape), rank)
        return summation_over(at.operands[0], [axis for axis in range(rank) if axis not in kept])


def sum_onto(m: Algebra, x: Tensor, kept: list[int]) -> Tensor:
    """The tensor with the axes `kept` of `x`, in that order, summed over the others."""
    summed = [axis for axis in range(len(x.shape)) if axis not in kept]
    total = m.sum(x, summed) if summed else x
    shape = tuple(x.shape[axis] for axis in kept)
    return m.broadcast(total, shape, [kept.index(axis) for axis in sorted(kept)])


def _same(small: Shape, large: Shape, align: Align) -> bool:
    return small.open == large.open and align == trailing(len(large.axes))


def broadcast(x: Value, shape: Shape, align: Align) -> Value:
    return x if _same(x.tensor.shape, shape, align) else x.then(Broadcast(shape, align))


def sum_to(x: Value, shape: Shape, align: Align) -> Value:
    return x if _same(shape, x.tensor.shape, align) else x.then(SumTo(shape, align))
