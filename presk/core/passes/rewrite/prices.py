"""What an operation costs the rewriter. Prices are whole numbers, to add up exactly."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Protocol

from presk.core import ops
from presk.core.ir import Fold, Op
from presk.core.roofline import Roofline
from presk.core.work import Work, multiply_adds, work_of
from presk.types import Axis, Binding, Dim, Shape, TensorType, Type, leaves

# The length of an axis that the run does not fix, and of all an open prefix's axes together.
UNBOUND = 64


class Prices(Protocol):
    """A report shows prices divided by `scale`, in the `unit`."""

    scale: ClassVar[int]
    unit: ClassVar[str]

    def __call__(self, op: Op, operands: Sequence[Type], result: Type) -> int: ...


@dataclass(frozen=True)
class Counts:
    """A price for each kind of operation, whatever its size."""

    scale: ClassVar[int] = 100
    unit: ClassVar[str] = ""
    _BY_WORK: ClassVar[Mapping[Work, int]] = {
        Work.NONE: 1,
        Work.ARITHMETIC: 100,
        Work.TRANSCENDENTAL: 200,
        Work.CONTRACTION: 800,
    }

    def __call__(self, op: Op, operands: Sequence[Type], result: Type) -> int:
        if isinstance(op, ops.Pow):
            return 90
        return self._BY_WORK[Work.CONTRACTION if isinstance(op, Fold) else work_of(op)]


@dataclass(frozen=True)
class Times:
    """Picoseconds under a roofline, with elements of `itemsize` bytes, at the given dimensions."""

    roofline: Roofline
    itemsize: int
    dims: Mapping[str, int]

    scale: ClassVar[int] = 1_000_000
    unit: ClassVar[str] = "µs"
    _STRUCTURAL: ClassVar[int] = 1000

    def __call__(self, op: Op, operands: Sequence[Type], result: Type) -> int:
        kind = work_of(op)
        if kind is Work.NONE and not isinstance(op, Fold):
            return self._STRUCTURAL
        sizes = [self._elements(ty) for ty in (*operands, result)]
        if kind is Work.CONTRACTION:
            work = 2 * self._multiply_adds(op, operands, result)
        else:
            work = max(sizes) * _weight(op)
        return round(1e12 * self.roofline.seconds(work, self.itemsize * sum(sizes)))

    def _closed(self, ty: TensorType) -> TensorType:
        """The type with numbers for lengths, and without its prefix."""

        def length(dim: Dim) -> Dim:
            values = {var.name: self.dims.get(var.name, UNBOUND) for var in dim.variables}
            return Dim(max(0, math.ceil(dim.at(values))))

        return replace(ty, shape=Shape(tuple(Axis(length(x.length), x.name) for x in ty.axes)))

    def _elements(self, ty: Type) -> int:
        tensors = (leaf.type for leaf in leaves(ty) if isinstance(leaf.type, TensorType))
        return sum(math.prod(self._closed(x).extents) * _prefix(x) for x in tensors)

    def _multiply_adds(self, op: Op, operands: Sequence[Type], result: Type) -> int:
        assert isinstance(op, ops.Primitive)
        tensors = [ty for ty in (*operands, result) if isinstance(ty, TensorType)]
        *inputs, output = map(self._closed, tensors)
        return multiply_adds(op, ops.Use(Binding(), tuple(inputs), output)) * max(
            map(_prefix, tensors)
        )


def _prefix(ty: TensorType) -> int:
    return UNBOUND if ty.shape.open else 1


def _weight(op: Op) -> int:
    """Operations for each element."""
    match op:
        case ops.Gelu() | ops.GeluSlope():
            return 12
        case ops.Softmax() | ops.CrossEntropy() | ops.CrossEntropyVjp():
            return 11
    return 8 if work_of(op) is Work.TRANSCENDENTAL else 1
