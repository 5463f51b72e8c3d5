"""What every primitive provides: a type rule, a value, its derivatives and an error rule.

An `axis` attribute counts from the end, −1 being the last, so that it means the same axis whatever
an open prefix stands for.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum, IntEnum, auto
from functools import reduce
from operator import add
from typing import Any, ClassVar, Literal, Self

from presk.core.algebra import Algebra, Lengths, Tensor
from presk.core.error import Bound, Linear, Rounding, Summation, largest, ratio
from presk.core.value import Value
from presk.types import Axis, Binding, Dim, Element, Shape, StackType, TensorType, TreeType, Type

# For each axis after an operand's prefix, the axis of the larger shape that it runs along.
# The operand's prefix, if it has one, runs along the larger shape's prefix.
Align = tuple[int, ...]
Cotangents = Sequence[Value | None]
Tangents = Sequence[Value | None]  # `None` for an operand that does not vary.


class Regularity(IntEnum):
    SMOOTH = 0
    KINKED = 1
    PIECEWISE = 2
    DISCRETE = 3

    def __str__(self) -> str:
        return ("C∞", "C⁰⁺", "Piecewise", "Disc")[self]


class Role(Enum):
    ELEMENTWISE = auto()  # It may join a rounding group.
    NEST = auto()  # It is a stored value of its own.
    CARRIED = auto()  # It passes values on, in the types that they have.
    HOST = auto()  # It computes on hyperparameters.


@dataclass(frozen=True)
class Use:
    """One execution of a binding: its types, with the caller's dimensions and prefix put in."""

    binding: Binding
    operands: tuple[Type, ...]
    result: Type

    @property
    def shape(self) -> Lengths:
        return tensor(self.result).lengths


@dataclass(frozen=True)
class Batch:
    """One binding under `map`. A tensor that has the `axis` has it first, after any prefix."""

    axis: Axis
    operands: Sequence[Value]
    # Whether each operand has the axis. At least one does.
    has: Sequence[bool]
    # Those of the operands and of the result at one position.
    types: Sequence[Type]
    result: Type
    # An operand by its position, repeated along the axis if it lacks it.
    spread: Callable[[int], Value]

    def shape(self, shape: Shape) -> Shape:
        return Shape((self.axis, *shape.axes), shape.open)

    def align(self, align: Align, small: Type, large: Type, has: bool = True) -> Align:
        """How `small` lines up with `large`, once that has the axis."""
        rank = len(tensor(large).axes)
        own = (k - rank for k in aligned(align, len(tensor(small).axes), rank))
        return (-rank - 1, *own) if has else tuple(own)

    def rowwise(self, op: Primitive, *shared: int) -> Value:
        """The primitive with one more leading axis, on all the operands but the `shared` ones."""
        shapes = {k: self.shape(x) for k, x in op.attributes.items() if isinstance(x, Shape)}
        first, *rest = (x if k in shared else self.spread(k) for k, x in enumerate(self.operands))
        return first.then(replace(op, **shapes), *rest)


@dataclass(frozen=True)
class Primitive(ABC):
    """The rules take `*operands, **_`, which lets each subclass state its own operands."""

    name: ClassVar[str]
    transcendental: ClassVar[bool] = False
    # Whether more leading axes, on all of its tensors and shapes, only repeat what it does.
    rowwise: ClassVar[bool] = False

    @property
    def role(self) -> Role:
        return Role.NEST

    def regularity(self, position: int) -> Regularity | None:
        """The class of the result as a function of one operand, unless derivatives ignore it."""
        return Regularity.SMOOTH

    @abstractmethod
    def infer(self, *operands: Any, **_: Any) -> Type:
        """The result's type. The operands have been checked, and axis names may be lost."""

    @abstractmethod
    def value(self, m: Algebra, at: Use, *operands: Any, **_: Any) -> Any:
        """The result, as operations of `m` in the order that fixes its bits."""

    @abstractmethod
    def vjp(self, dy: Value, y: Value, *operands: Any, **_: Any) -> Cotangents:
        """What the cotangent `dy` of the result `y` adds to that of each operand."""

    @abstractmethod
    def jvp(self, dxs: Tangents, y: Value, *operands: Any, **_: Any) -> Value | None:
        """The tangent of the result `y`, in primitives that have derivatives themselves."""

    @abstractmethod
    def error(self, r: Rounding, at: Use, *operands: Any, **_: Any) -> float:
        """A ceiling on the error of one leaf of the result, from the `Bound` of each operand."""

    def batched(self, at: Batch) -> Value | None:
        """The result for all the positions of a `map`. Without one, they run in a loop."""
        return at.rowwise(self) if self.rowwise else None

    def with_prefix(self, closing: Binding, operands: Sequence[Type]) -> Self:
        """The primitive once its function's prefix is written out, as it is in these operands."""
        changed: dict[str, Any] = {
            name: closing.shape(x) if isinstance(x, Shape) else closing.type(x)
            for name, x in self.attributes.items()
            if isinstance(x, Shape | Type)
        }
        return replace(self, **changed)

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def summation(self, at: Use) -> Summation | None:
        """What each output adds up, if this is a sum or a contraction."""
        return None

    def undefined(self, at: Use) -> str | None:
        """Why the operation has no value at these lengths, if it has none."""
        return None

    @property
    def detail(self) -> str:
        """The attributes that a listing shows after the name."""
        return ""

    def __str__(self) -> str:
        return f"{self.name} {self.detail}".rstrip()


@dataclass(frozen=True)
class Flat(Primitive):
    """A primitive that passes nothing back to its operands."""

    def vjp(self, dy: Value, y: Value, *operands: Value) -> Cotangents:
        return [None] * len(operands)

    def jvp(self, dxs: Tangents, y: Value, *operands: Value) -> Value | None:
        return None


@dataclass(frozen=True)
class Jump(Flat):
    """A primitive that is constant between jumps, and exact as long as no error crosses one."""

    def regularity(self, position: int) -> Regularity:
        return Regularity.PIECEWISE

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        # No envelope tells how near a jump the values come, so only an assumption keeps the result.
        return r.first_order(Linear(0, ratio(largest(operands), 0)), Linear(0, 0))


@dataclass(frozen=True)
class Adjoint(Primitive):
    """A primitive that only derivatives hold."""


@dataclass(frozen=True)
class Final(Primitive):
    """A primitive that only the trainer applies, to gradients that are finished."""

    def vjp(self, dy: Value, y: Value, *operands: Value) -> Cotangents:
        raise AssertionError(f"`{self.name}` has no derivative")

    def jvp(self, dxs: Tangents, y: Value, *operands: Value) -> Value | None:
        raise AssertionError(f"`{self.name}` has no derivative")


@dataclass(frozen=True)
class Copying(Primitive):
    """A primitive whose every element is a zero, a one or an element of an operand."""

    def jvp(self, dxs: Tangents, y: Value, *operands: Any, **_: Any) -> Value | None:
        """Each tangent goes the way of its operand."""

        def tangent(dx: Value | None, x: Value) -> Value:
            is_real = isinstance(x.type, TensorType) and x.type.element is Element.REAL
            holds_reals = is_real or isinstance(x.type, TreeType | StackType)
            return dx or (y.emitter.zeros(x.type) if holds_reals else x)

        return y.emitter.apply(self, *map(tangent, dxs, operands))

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        return largest(operands)


@dataclass(frozen=True)
class Summing(Primitive):
    """A sum or a contraction, whose error depends on the model."""

    def jvp(self, dxs: Tangents, y: Value, *operands: Value) -> Value | None:
        """It is linear in each operand."""
        varied = ((*operands[:k], dx, *operands[k + 1 :]) for k, dx in enumerate(dxs) if dx)
        return added([y.emitter.apply(self, *each) for each in varied])

    def error(self, r: Rounding, at: Use, *operands: Bound) -> float:
        summation = self.summation(at)
        return r.summed(summation, operands) + r.store if summation else largest(operands)


def added(terms: Sequence[Value | None]) -> Value | None:
    present = [term for term in terms if term is not None]
    return reduce(add, present) if present else None


def summation_over(x: Type, axes: Sequence[int]) -> Summation:
    """The plain sum of a tensor over some of its axes."""
    extents = tensor(x).extents
    form: Literal["row", "column"] = "row" if len(extents) - 1 in axes else "column"
    return Summation(math.prod(extents[axis] for axis in axes), form=form)


def tensor(ty: Type) -> TensorType:
    assert isinstance(ty, TensorType), f"`{ty}` is no tensor type"
    return ty


def reals(shape: Shape) -> TensorType:
    return TensorType(Element.REAL, shape)


def respliced(ty: TensorType, axis: int, count: int, *new: Axis) -> TensorType:
    """The type with `count` axes, from `axis` on, replaced by the new ones."""
    start = len(ty.axes) + axis
    return ty.with_axes(ty.axes[:start] + new + ty.axes[start + count :])


def covering(*bounds: Dim | None) -> Dim | None:
    """A bound that is at least each of these for all dimensions, if they are bounds of indices."""
    forms = [(bound.constant, dict(bound.terms)) for bound in bounds if bound is not None]
    factors = {x: max(own.get(x, 0) for _, own in forms) for _, terms in forms for x in terms}
    return Dim(max(constant for constant, _ in forms), factors) if forms else None


def trailing(count: int) -> Align:
    return tuple(range(-count, 0))


def around(ty: TensorType, axis: int) -> Align:
    """How the type without one axis lines up with the type."""
    return tuple(k for k in trailing(len(ty.axes)) if k != axis)


def aligned(align: Align, rank: int, larger: int) -> list[int]:
    """An alignment as axis numbers, once the ranks with their prefixes are known."""
    return [*range(rank - len(align)), *(larger + axis for axis in align)]


def spread(m: Algebra, x: Tensor, shape: Lengths, align: Align) -> Tensor:
    return m.broadcast(x, shape, aligned(align, len(x.shape), len(shape)))
