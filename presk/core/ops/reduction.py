"""Sums, means, softmax and the operations on a row of class scores."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any

from presk.core.algebra import Algebra, Lengths, Scalar, Tensor
from presk.core.error import Bound, Linear, Rounding, Summation, largest, ratio
from presk.core.ops.base import (
    Adjoint,
    Align,
    Batch,
    Copying,
    Cotangents,
    Final,
    Flat,
    Jump,
    Primitive,
    Regularity,
    Summing,
    Tangents,
    Use,
    added,
    around,
    reals,
    respliced,
    spread,
    summation_over,
    tensor,
)
from presk.core.ops.broadcasting import broadcast, sum_to
from presk.core.value import Value
from presk.types import REAL, Axis, Element, Shape, TensorType, Type, flatten, leaves


def _axes(shape: Lengths, axis: int | None) -> list[int]:
    return list(range(len(shape))) if axis is None else [len(shape) + axis]


def _remaining(x: TensorType, axis: int | None) -> Align:
    return () if axis is None else around(x, axis)


def _no_element(x: TensorType, axis: int | None) -> str | None:
    empty = any(x.lengths[k] == 0 for k in _axes(x.lengths, axis))
    return f"`{x}` has no element to average" if empty else None


def _count(like: Value, shape: Shape) -> Value:
    """The number of a shape's elements."""
    return broadcast(like.emitter.real(1), shape, ()).then(Sum())


def no_class(scores: TensorType) -> str | None:
    return f"`{scores}` has no class to choose" if scores.lengths[-1] == 0 else None


@dataclass(frozen=True)
class Sum(Summing):
    """Along one axis, or over all of them."""

    axis: int | None = None

    name = "sum"

    @property
    def detail(self) -> str:
        return "" if self.axis is None else f"axis {self.axis}"

    def infer(self, x: TensorType) -> Type:
        return REAL if self.axis is None else respliced(x, self.axis, 1)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return m.sum(x, _axes(x.shape, self.axis))

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [broadcast(dy, x.tensor.shape, _remaining(x.tensor, self.axis))]

    def batched(self, at: Batch) -> Value:
        if self.axis is not None:
            return at.rowwise(self)
        return sum_to(at.operands[0], Shape((at.axis,)), at.align((), REAL, at.types[0]))

    def summation(self, at: Use) -> Summation:
        return summation_over(at.operands[0], _axes(tensor(at.operands[0]).lengths, self.axis))


class Mean(Sum):
    name = "mean"

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axes = _axes(x.shape, self.axis)
        return m.sum(x, axes) / m.count(tuple(x.shape[k] for k in axes))

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(MeanVjp(x.tensor.shape, self.axis))]

    def batched(self, at: Batch) -> Value:
        if self.axis is not None:
            return at.rowwise(self)
        return super().batched(at) / _count(at.operands[0], tensor(at.types[0]).shape)

    def undefined(self, at: Use) -> str | None:
        return _no_element(tensor(at.operands[0]), self.axis)

    def summation(self, at: Use) -> Summation:
        total = super().summation(at)
        return replace(total, divisor=total.terms)


@dataclass(frozen=True)
class MeanVjp(Adjoint):
    shape: Shape
    axis: int | None

    name = "mean_vjp"

    def infer(self, dy: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor) -> Tensor:
        share = dy / m.count(tuple(at.shape[k] for k in _axes(at.shape, self.axis)))
        return spread(m, share, at.shape, _remaining(reals(self.shape), self.axis))

    def vjp(self, dy: Value, y: Value, seed: Value) -> Cotangents:
        return [dy.then(Mean(self.axis))]

    def jvp(self, dxs: Tangents, y: Value, seed: Value) -> Value | None:
        return dxs[0] and dxs[0].then(self)

    def batched(self, at: Batch) -> Value:
        if self.axis is not None:
            return at.rowwise(self)
        shares = at.operands[0] / _count(at.operands[0], self.shape)
        return broadcast(shares, at.shape(self.shape), at.align((), REAL, at.result))

    def undefined(self, at: Use) -> str | None:
        return _no_element(tensor(at.result), self.axis)

    def error(self, r: Rounding, at: Use, dy: Bound) -> float:
        count = math.prod(int(at.shape[k]) for k in _axes(at.shape, self.axis))
        return dy.error / count + r.roundings(1, r.magnitude) + r.store


@dataclass(frozen=True)
class SumSquares(Final):
    """Over all the leaves of a tree. With `binary64` no realization narrows it.

    With `root` it is the sum's square root, which a narrower type holds where the sum overflows.
    """

    binary64: bool = False
    root: bool = False

    name = "sum_squares"

    @property
    def detail(self) -> str:
        return "root" * self.root

    def infer(self, x: Type) -> Type:
        return REAL

    def value(self, m: Algebra, at: Use, x: Any) -> Tensor:
        sums = [m.sum(leaf * leaf, range(len(leaf.shape))) for leaf in flatten(at.operands[0], x)]
        total = m.cast(reduce(add, map(m.widest.cast, sums), m.widest.number(0)))
        return m.apply(Scalar.SQRT, total) if self.root else total

    def summation(self, at: Use) -> Summation | None:
        return None if self.root else self._squares(at)

    def _squares(self, at: Use) -> Summation:
        # The terms of each leaf are a row, but no order is worse than one long sequence.
        return Summation(sum(math.prod(tensor(x.type).extents) for x in leaves(at.operands[0])), 2)

    def error(self, r: Rounding, at: Use, *parts: Bound) -> float:
        squares = self._squares(at)
        if self.root:
            # A norm moves by at most the norm of its operand's error.
            moved = math.sqrt(squares.terms) * largest(parts)
            return moved + r.roundings(squares.terms + 1, r.magnitude + moved) + r.store
        x = Bound(max((part.magnitude for part in parts), default=0.0), 0.0, largest(parts))
        return r.summed(squares, [x, x]) + r.store


def _exponentials(
    m: Algebra, x: Tensor, axis: int, mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's maximum, the exponentials of the row less that maximum, and their sum."""
    top = m.maximum(x if mask is None else m.select(mask, x, -math.inf), axis)
    terms = m.apply(Scalar.EXP, x - m.repeat(top, x.shape, axis))
    if mask is not None:
        terms = m.select(mask, terms, 0)
    return top, terms, m.sum(terms, [axis], row=True)


@dataclass(frozen=True)
class Softmax(Primitive):
    """With `mask`, a second operand aligned in that way allows positions."""

    axis: int
    mask: Align | None = None

    name = "softmax"
    transcendental = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def infer(self, x: TensorType, *mask: TensorType) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor, given: Tensor | None = None) -> Tensor:
        axis = len(x.shape) + self.axis
        mask = None
        if given is not None:
            assert self.mask is not None
            mask = spread(m, given, x.shape, self.mask)
            allows = m.repeat(m.maximum(m.cast(mask), axis) > 0, x.shape, axis)
            m.require(allows, "the mask of `softmax` allows nothing in a row")
        _, terms, total = _exponentials(m, x, axis, mask)
        shares = terms / m.repeat(total, x.shape, axis)
        return shares if mask is None else m.select(mask, shares, 0)

    def vjp(self, dy: Value, y: Value, x: Value, *mask: Value) -> Cotangents:
        inner = (dy * y).then(Sum(self.axis))
        centred = dy - broadcast(inner, y.tensor.shape, around(y.tensor, self.axis))
        return [y * centred, *(None for _ in mask)]

    def jvp(self, dxs: Tangents, y: Value, x: Value, *mask: Value) -> Value | None:
        # The Jacobian is symmetric.
        return dxs[0] and self.vjp(dxs[0], y, x, *mask)[0]

    def batched(self, at: Batch) -> Value:
        if self.mask is None:
            return at.rowwise(self)
        align = at.align(self.mask, at.types[1], at.result, at.has[1])
        return at.rowwise(replace(self, mask=align), 1)

    def error(self, r: Rounding, at: Use, x: Bound, *mask: Bound) -> float:
        return x.error / 2 + r.roundings(2 * int(at.shape[self.axis]) + 10, 1) + r.store


def indicator(m: Algebra, index: Tensor, shape: Lengths) -> Tensor:
    """1 where the position along a new last axis is the index, and 0 elsewhere."""
    classes = m.broadcast(m.positions(shape[-1]), shape, [len(shape) - 1])
    return m.select(m.apply(Scalar.EQ, classes, m.repeat(index, shape, len(shape) - 1)), 1, 0)


class OneHot(Flat, Copying):
    name = "one_hot"
    rowwise = True

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE

    def infer(self, index: TensorType) -> Type:
        assert index.bound is not None
        return reals(Shape((*index.axes, Axis(index.bound)), index.shape.open))

    def value(self, m: Algebra, at: Use, index: Tensor) -> Tensor:
        return indicator(m, index, at.shape)


class CrossEntropy(Primitive):
    name = "cross_entropy"
    rowwise = True
    transcendental = True

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def infer(self, scores: TensorType, labels: TensorType) -> Type:
        return reals(labels.shape)

    def value(self, m: Algebra, at: Use, scores: Tensor, labels: Tensor) -> Tensor:
        top, _, total = _exponentials(m, scores, len(labels.shape))
        return m.apply(Scalar.LOG, total) + (top - m.gather(scores, labels))

    def vjp(self, dy: Value, y: Value, scores: Value, labels: Value) -> Cotangents:
        return dy.then(CrossEntropyVjp(), scores, labels), None

    def jvp(self, dxs: Tangents, y: Value, scores: Value, labels: Value) -> Value | None:
        slopes = scores.then(Softmax(-1)) - labels.then(OneHot())
        return dxs[0] and (slopes * dxs[0]).then(Sum(-1))

    def undefined(self, at: Use) -> str | None:
        return no_class(tensor(at.operands[0]))

    def error(self, r: Rounding, at: Use, scores: Bound, labels: Bound) -> float:
        classes = tensor(at.operands[0]).extents[-1]
        count = classes + 6 * math.log(classes) + 3 + scores.magnitude
        return 2 * scores.error + r.roundings(count, 1) + r.store


class CrossEntropyVjp(Adjoint):
    name = "cross_entropy_vjp"
    rowwise = True
    transcendental = True

    def infer(self, dy: TensorType, scores: TensorType, labels: TensorType) -> Type:
        return scores

    def value(self, m: Algebra, at: Use, dy: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        shape, axis = scores.shape, len(labels.shape)
        _, terms, total = _exponentials(m, scores, axis)
        shares = terms / m.repeat(total, shape, axis)
        return m.repeat(dy, shape, axis) * (shares - indicator(m, labels, shape))

    def vjp(self, dy: Value, y: Value, seed: Value, scores: Value, labels: Value) -> Cotangents:
        slope = CrossEntropy().jvp([dy, None], seed, scores, labels)
        return slope, self._curvature(dy, seed, scores), None

    def jvp(
        self, dxs: Tangents, y: Value, seed: Value, scores: Value, labels: Value
    ) -> Value | None:
        scaled = dxs[0] and dxs[0].then(self, scores, labels)
        return added([scaled, dxs[1] and self._curvature(dxs[1], seed, scores)])

    def _curvature(self, direction: Value, dy: Value, scores: Value) -> Value | None:
        weighted = direction * broadcast(dy, scores.tensor.shape, around(scores.tensor, -1))
        return Softmax(-1).jvp([weighted], scores.then(Softmax(-1)), scores)

    def undefined(self, at: Use) -> str | None:
        return no_class(tensor(at.result))

    def error(self, r: Rounding, at: Use, dy: Bound, scores: Bound, labels: Bound) -> float:
        shares = scores.error / 2 + r.roundings(2 * int(at.shape[-1]) + 12, 1)
        error = dy.magnitude * shares + dy.error + r.store
        return r.first_order(Linear(error, ratio(dy.error * shares, error)))


@dataclass(frozen=True)
class Choice(Jump):
    """A primitive that chooses one class for each row of its last operand."""

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE

    def infer(self, *operands: Type) -> Type:
        scores = tensor(operands[-1])
        return TensorType(Element.INDEX, respliced(scores, -1, 1).shape, scores.lengths[-1])

    def undefined(self, at: Use) -> str | None:
        return no_class(tensor(at.operands[-1]))


class Argmax(Choice):
    name = "argmax"
    rowwise = True

    def value(self, m: Algebra, at: Use, scores: Tensor) -> Tensor:
        return m.argmax(scores)
