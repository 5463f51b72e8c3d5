"""Arithmetic on indices. Each result's bound follows from those of the operands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

from presk.core.algebra import Algebra, Scalar, Tensor
from presk.core.ops.base import Copying, Flat, Regularity, Use, tensor
from presk.core.ops.elementwise import Elementwise
from presk.types import Dim, Element, Shape, TensorType, Type

IndexOperator = Literal["add", "sub", "mul"]


@dataclass(frozen=True)
class AsIndex(Flat, Copying):
    """A `nat` as an index, which stops below the bound."""

    bound: int

    name = "as_index"

    def infer(self, number: Type) -> Type:
        return TensorType(Element.INDEX, Shape(()), Dim(self.bound))

    def value(self, m: Algebra, at: Use, number: Any) -> Tensor:
        return m.index(m.binary64.number(number), Dim(self.bound))


@dataclass(frozen=True)
class IndexArithmetic(Flat, Elementwise, Copying):
    """A difference stops at 0. One of a product's factors has a constant bound."""

    operator: IndexOperator

    name = "index_arithmetic"

    @property
    def detail(self) -> str:
        return self.operator

    def regularity(self, position: int) -> Regularity:
        return Regularity.DISCRETE

    def bound(self, left: Dim, right: Dim) -> Dim:
        if self.operator == "mul":
            return (left - 1) * (right - 1) + 1
        return left + right - 1 if self.operator == "add" else left

    def infer(self, *operands: Type) -> Type:
        left, right = (tensor(operand).bound for operand in operands)
        assert left is not None and right is not None
        return replace(tensor(super().infer(*operands)), bound=self.bound(left, right))

    def element(self, m: Algebra, i: Tensor, j: Tensor) -> Tensor:
        if self.operator == "sub":
            j = m.select(m.apply(Scalar.LT, j, i), j, i)
        return m.apply(Scalar(self.operator), i, j)
