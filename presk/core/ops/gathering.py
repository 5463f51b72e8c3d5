"""Reading a tensor at indices along one axis, and adding into it there.

A *table* has the axis that the indices point into. The *picked* tensor has the table's other axes,
and those of the indices.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from presk.core.algebra import Algebra, Lengths, Position, Scalar, Tensor, along
from presk.core.error import Bound, Rounding, Summation
from presk.core.ops.base import (
    Align,
    Batch,
    Copying,
    Cotangents,
    Flat,
    Jump,
    Primitive,
    Regularity,
    Summing,
    Tangents,
    Use,
    aligned,
    reals,
    respliced,
    spread,
    tensor,
    trailing,
)
from presk.core.ops.choice import Where
from presk.core.value import Value
from presk.types import Axis, Binding, Dim, Element, Shape, TensorType, Type


@dataclass(frozen=True)
class Indexed(Primitive):
    """Of a tensor and indices into the table's `axis`.

    `others` says where the table's other axes lie in the picked tensor, and `align` the indices'.
    """

    axis: int
    others: Align
    align: Align

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    @property
    def rank(self) -> int:
        """Of the picked tensor, after any prefix."""
        return len({*self.others, *self.align})

    def regularity(self, position: int) -> Regularity | None:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def leading(self, in_table: int, in_index: int) -> Self:
        """With new first axes, of which the table and the indices each have all or none."""
        new = tuple(range(-self.rank - max(in_table, in_index), -self.rank))
        return replace(self, others=new[:in_table] + self.others, align=new[:in_index] + self.align)

    def picked(self, m: Algebra, table: Tensor, index: Tensor, shape: Lengths) -> Tensor:
        axes = aligned(self.others, len(table.shape) - 1, len(shape))
        axes.insert(len(table.shape) + self.axis, len(shape))
        rows = m.broadcast(table, (*shape, table.shape[self.axis]), axes)
        return m.gather(rows, spread(m, index, shape, self.align))


def along_one(axis: int, rank: int) -> tuple[int, Align, Align]:
    """The attributes for indices of the picked tensor's shape, which has the table's rank."""
    return axis, tuple(k for k in trailing(rank) if k != axis), trailing(rank)


def _outside(index: Type, table: Type, axis: int) -> str | None:
    # The checker proves this from the bounds of dimensions, which a caller is free to exceed.
    bound, along = tensor(index).bound, tensor(table).axes[axis]
    assert bound is not None
    fits = int(bound) <= int(along.length)
    return None if fits else f"indices below {bound} may be outside the axis `{along}`"


class Gather(Indexed, Copying):
    name = "gather"

    def infer(self, table: TensorType, index: TensorType) -> Type:
        axes = dict(zip(self.align, index.axes, strict=True))
        axes |= zip(self.others, respliced(table, self.axis, 1).axes, strict=True)
        is_open = table.shape.open or index.shape.open
        return replace(table, shape=Shape(tuple(axes[k] for k in sorted(axes)), is_open))

    def with_prefix(self, closing: Binding, operands: Sequence[Type]) -> Self:
        table, index = (len(tensor(operand).axes) for operand in operands)
        return self.leading(table - 1 - len(self.others), index - len(self.align))

    def batched(self, at: Batch) -> Value:
        return at.operands[0].then(self.leading(*at.has), at.operands[1])

    def value(self, m: Algebra, at: Use, table: Tensor, index: Tensor) -> Tensor:
        return self.picked(m, table, index, at.shape)

    def vjp(self, dy: Value, y: Value, table: Value, index: Value) -> Cotangents:
        onto, is_shared = (
            table.tensor.axes[self.axis],
            y.tensor.shape.open > table.tensor.shape.open,
        )
        return dy.then(ScatterAdd(self.axis, self.others, self.align, onto, is_shared), index), None

    def undefined(self, at: Use) -> str | None:
        return _outside(at.operands[1], at.operands[0], self.axis)


@dataclass(frozen=True)
class Scattering(Indexed):
    """From the picked tensor to a table along `onto`. With `sums_prefix`, the table has none."""

    onto: Axis
    sums_prefix: bool = False

    @property
    def detail(self) -> str:
        return f"axis {self.axis} {self.onto}"

    def infer(self, values: TensorType, index: TensorType) -> Type:
        axes = [values.axes[k] for k in self.others]
        axes.insert(len(axes) + 1 + self.axis, self.onto)
        return reals(Shape(tuple(axes), values.shape.open and not self.sums_prefix))

    def with_prefix(self, closing: Binding, operands: Sequence[Type]) -> Self:
        values, index = (len(tensor(operand).axes) for operand in operands)
        return self.leading(0 if self.sums_prefix else values - self.rank, index - len(self.align))

    def batched(self, at: Batch) -> Value:
        return at.spread(0).then(self.leading(1, at.has[1]), at.operands[1])

    def undefined(self, at: Use) -> str | None:
        return _outside(at.operands[1], at.result, self.axis)

    def sibling(self, family: type[Scattering]) -> Scattering:
        return family(self.axis, self.others, self.align, self.onto, self.sums_prefix)

    def gathered(self, table: Value, index: Value) -> Value:
        return table.then(Gather(self.axis, self.others, self.align), index)

    def scattered(
        self, m: Algebra, values: Tensor, index: Tensor, table: Lengths, *, largest: bool = False
    ) -> Tensor:
        rank, first = len(values.shape), len(table) + self.axis
        kept = aligned(self.others, len(table) - 1, rank)
        summed = [k for k in range(rank) if k not in kept]
        order = [*kept[:first], *summed, *kept[first:]]
        shape, back = tuple(values.shape[k] for k in order), [order.index(k) for k in range(rank)]
        terms = m.broadcast(values, shape, back)
        places = m.broadcast(spread(m, index, values.shape, self.align), shape, back)
        axes = first, first + len(summed)
        return m.scatter_along(terms, places, axes, table[first], largest=largest)

    def members(self, m: Algebra, index: Tensor, picked: Lengths, table: Lengths) -> Tensor:
        """How many values each element of the table gets. It counts once for a whole slice."""
        wide, own = m.binary64, aligned(self.align, len(index.shape), len(picked))
        slim = tuple(length if k in own else Dim(1) for k, length in enumerate(picked))
        varies = [k in own for k in aligned(self.others, len(table) - 1, len(picked))]
        varies.insert(len(table) + self.axis, True)
        counts = self.scattered(wide, wide.broadcast(wide.number(1), slim, ()), index, table)
        places = [along(k) if moves else Position() for k, moves in enumerate(varies)]
        return m.view(m.cast(counts), table, places)


class ScatterAdd(Scattering, Summing):
    name = "scatter_add"

    def value(self, m: Algebra, at: Use, values: Tensor, index: Tensor) -> Tensor:
        return self.scattered(m, values, index, at.shape)

    def vjp(self, dy: Value, y: Value, values: Value, index: Value) -> Cotangents:
        return self.gathered(dy, index), None

    def summation(self, at: Use) -> Summation:
        extents = tensor(at.operands[0]).extents
        kept = aligned(self.others, len(at.shape) - 1, len(extents))
        return Summation(math.prod(n for k, n in enumerate(extents) if k not in kept))


@dataclass(frozen=True)
class GroupSize(Flat, Scattering):
    """What `scatter_mean` divides by: the number of values, or 1 where there is none."""

    name = "group_size"

    def regularity(self, position: int) -> Regularity | None:
        return Regularity.DISCRETE if position else None

    def value(self, m: Algebra, at: Use, values: Tensor, index: Tensor) -> Tensor:
        count = self.members(m, index, values.shape, at.shape)
        return m.select(count > 0, count, 1)

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return 0.0 if r.holds_integers else r.store


class ScatterMean(Scattering):
    name = "scatter_mean"

    def value(self, m: Algebra, at: Use, values: Tensor, index: Tensor) -> Tensor:
        size: Tensor = self.sibling(GroupSize).value(m, at, values, index)
        return self.scattered(m, values, index, at.shape) / size

    def vjp(self, dy: Value, y: Value, values: Value, index: Value) -> Cotangents:
        return self.gathered(dy / values.then(self.sibling(GroupSize), index), index), None

    def jvp(self, dxs: Tangents, y: Value, values: Value, index: Value) -> Value | None:
        return dxs[0] and dxs[0].then(self, index)

    def error(self, r: Rounding, at: Use, values: Bound, index: Bound) -> float:
        terms = tensor(at.operands[0]).extents[self.axis]
        return values.error + r.roundings(terms + 1, values.magnitude + values.error) + r.store


class ScatterMax(Scattering, Copying):
    name = "scatter_max"

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.KINKED

    def value(self, m: Algebra, at: Use, values: Tensor, index: Tensor) -> Tensor:
        top = self.scattered(m, values, index, at.shape, largest=True)
        return m.select(self.members(m, index, values.shape, at.shape) > 0, top, 0)

    def vjp(self, dy: Value, y: Value, values: Value, index: Value) -> Cotangents:
        return self._at_maxima(values, index, self.gathered(dy, index)), None

    def jvp(self, dxs: Tangents, y: Value, values: Value, index: Value) -> Value | None:
        return dxs[0] and self._at_maxima(values, index, dxs[0]).then(
            self.sibling(ScatterAdd), index
        )

    def _at_maxima(self, values: Value, index: Value, slopes: Value) -> Value:
        return values.then(self.sibling(LastOfGroup), index).then(Where(), slopes, 0)


@dataclass(frozen=True)
class LastOfGroup(Jump, Scattering):
    """The mask of the last largest value that goes to each element of the table."""

    name = "last_of_group"

    def infer(self, values: TensorType, index: TensorType) -> Type:
        return TensorType(Element.BOOL, values.shape)

    def value(self, m: Algebra, at: Use, values: Tensor, index: Tensor) -> Tensor:
        shape, wide = values.shape, m.binary64
        axis = len(shape) + self.axis
        table = (*shape[:axis], at.binding.dim(self.onto.length), *shape[axis + 1 :])

        def is_largest(m: Algebra, x: Tensor) -> Tensor:
            top = self.scattered(m, x, index, table, largest=True)
            return m.apply(Scalar.EQ, x, self.picked(m, top, index, shape))

        is_nan = m.apply(Scalar.NOT, m.apply(Scalar.EQ, values, values))
        wins = m.apply(Scalar.OR, is_largest(m, values), is_nan)
        places = wide.broadcast(wide.cast(m.positions(shape[axis])), shape, [axis])
        return is_largest(wide, wide.select(wins, places, -1))

    def undefined(self, at: Use) -> str | None:
        table = respliced(tensor(at.result), self.axis, 1, Axis(at.binding.dim(self.onto.length)))
        return _outside(at.operands[1], table, self.axis)
