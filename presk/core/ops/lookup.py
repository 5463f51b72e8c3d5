"""Looking rows up in a table."""

from __future__ import annotations

import math
from dataclasses import dataclass

from presk.core.algebra import Algebra, Tensor
from presk.core.error import Summation
from presk.core.ops.base import (
    Adjoint,
    Batch,
    Copying,
    Cotangents,
    Regularity,
    Summing,
    Use,
    around,
    reals,
    tensor,
)
from presk.core.ops.broadcasting import broadcast
from presk.core.ops.choice import Take, TakeVjp, coordinate
from presk.core.value import Value
from presk.types import Shape, TensorType, Type


def _places(at: Batch, rows: Type) -> list[Value]:
    """Where each element of the rows lies, when each position has a table of its own."""
    whole = reals(at.shape(tensor(rows).shape))
    index = broadcast(at.spread(1), whole.shape, around(whole, -1))
    return [coordinate(index, -len(whole.axes)), index, coordinate(index, -1)]


def _no_row(table: TensorType) -> str | None:
    return f"the table `{table}` has no row" if table.lengths[0] == 0 else None


class Embed(Copying):
    name = "embed"

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE if position else Regularity.SMOOTH

    def infer(self, table: TensorType, index: TensorType) -> Type:
        return reals(Shape(index.axes + table.axes[1:], index.shape.open))

    def value(self, m: Algebra, at: Use, table: Tensor, index: Tensor) -> Tensor:
        last = len(index.shape)
        rows = m.broadcast(table, (*at.shape, table.shape[0]), [last + 1, last])
        return m.gather(rows, m.repeat(index, at.shape, last))

    def vjp(self, dy: Value, y: Value, table: Value, index: Value) -> Cotangents:
        return dy.then(EmbedVjp(table.tensor.shape), index), None

    def batched(self, at: Batch) -> Value:
        table = at.operands[0]
        return table.then(Take(), *_places(at, at.result)) if at.has[0] else at.rowwise(self, 0)

    def undefined(self, at: Use) -> str | None:
        return _no_row(tensor(at.operands[0]))


@dataclass(frozen=True)
class EmbedVjp(Adjoint, Summing):
    shape: Shape

    name = "embed_vjp"

    def infer(self, dy: TensorType, index: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor, index: Tensor) -> Tensor:
        return m.scatter(index, dy, at.shape[0])

    def vjp(self, dy: Value, y: Value, seed: Value, index: Value) -> Cotangents:
        return dy.then(Embed(), index), None

    def batched(self, at: Batch) -> Value:
        return at.spread(0).then(TakeVjp(at.shape(self.shape)), *_places(at, at.types[0]))

    def undefined(self, at: Use) -> str | None:
        return _no_row(tensor(at.result))

    def summation(self, at: Use) -> Summation:
        return Summation(math.prod(tensor(at.operands[1]).extents))
