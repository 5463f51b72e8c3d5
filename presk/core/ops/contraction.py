"""`·`, `matmul` and `ein`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from presk.core.algebra import FORWARD, TO_LEFT, TO_RIGHT, Algebra, Scalar, Sides, Tensor
from presk.core.error import Summation
from presk.core.ir import unused_name
from presk.core.ops.base import (
    Adjoint,
    Batch,
    Copying,
    Cotangents,
    Role,
    Summing,
    Use,
    reals,
    tensor,
)
from presk.core.ops.broadcasting import broadcast, sum_onto
from presk.core.value import Value
from presk.types import Axis, Binding, Shape, TensorType, Type

Labelled = tuple[Tensor, Sequence[int]]


# The name of all the axes that an open prefix stands for. It comes first among its operand's.
PREFIX = "..."


def distinct(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(labels))


def _product(
    m: Algebra, factors: Sequence[Labelled], kept: int, sides: Sides | None, *, dot: bool = False
) -> Tensor:
    """The sum of two factors' product over the labels from `kept` on."""
    lengths = {k: n for x, labels in factors for k, n in zip(labels, x.shape, strict=True)}
    domain = tuple(lengths[k] for k in range(len(lengths)))
    left, right = factors
    return m.product((left, right), domain[:kept], domain[kept:], sides=sides, dot=dot)


def _names(ty: Type, letter: str, without: int) -> tuple[str, ...]:
    """One for the prefix, and for all but so many of the axes."""
    shape = tensor(ty).shape
    return (PREFIX,) * shape.open + tuple(f"{letter}{k}" for k in range(len(shape.axes) - without))


def _dot_names(a: Type, b: Type) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """Those of a `·`'s operands and of its result."""
    rows, columns = _names(a, "i", 1), _names(b, "j", 1)
    return (*rows, "k"), ("k", *columns), rows + columns


class Dot(Summing):
    """The last axis of the left operand against the first of the right one."""

    name = "dot"

    def infer(self, a: TensorType, b: TensorType) -> Type:
        return a.with_axes(a.axes[:-1] + b.axes[1:])

    def value(self, m: Algebra, at: Use, a: Tensor, b: Tensor) -> Tensor:
        rows, kept = len(a.shape) - 1, len(at.shape)
        factors = (a, [*range(rows), kept]), (b, [kept, *range(rows, kept)])
        return _product(m, factors, kept, FORWARD, dot=True)

    def vjp(self, dy: Value, y: Value, a: Value, b: Value) -> Cotangents:
        return dy.then(DotVjpLeft(), b), a.then(DotVjpRight(), dy)

    def batched(self, at: Batch) -> Value:
        a, b, y = _dot_names(*at.types)
        return Ein((a, b), y).batched(at) if at.has[1] else at.rowwise(self, 1)

    def summation(self, at: Use) -> Summation:
        return Summation(tensor(at.operands[0]).extents[-1], 2, "dot")


class Matmul(Dot):
    name = "matmul"


class DotVjpLeft(Adjoint, Summing):
    name = "dot_vjp_l"

    def infer(self, dy: TensorType, b: TensorType) -> Type:
        return dy.with_axes(dy.axes[: len(dy.axes) - len(b.axes) + 1] + b.axes[:1])

    def value(self, m: Algebra, at: Use, dy: Tensor, b: Tensor) -> Tensor:
        kept = len(at.shape)
        columns = range(kept, kept + len(b.shape) - 1)
        factors = (dy, [*range(kept - 1), *columns]), (b, [kept - 1, *columns])
        return _product(m, factors, kept, TO_LEFT)

    def vjp(self, dy: Value, y: Value, seed: Value, b: Value) -> Cotangents:
        return dy.then(Dot(), b), dy.then(DotVjpRight(), seed)

    def batched(self, at: Batch) -> Value:
        a, b, y = _dot_names(at.result, at.types[1])
        return Ein((y, b), a, TO_LEFT).batched(at) if at.has[1] else at.rowwise(self, 1)

    def summation(self, at: Use) -> Summation:
        return Summation(math.prod(tensor(at.operands[1]).extents[1:]), 2, "contraction")


class DotVjpRight(Adjoint, Summing):
    name = "dot_vjp_r"

    def infer(self, a: TensorType, dy: TensorType) -> Type:
        return reals(Shape(a.axes[-1:] + dy.axes[len(a.axes) - 1 :]))

    def value(self, m: Algebra, at: Use, a: Tensor, dy: Tensor) -> Tensor:
        kept = len(at.shape)
        rows = range(kept, kept + len(a.shape) - 1)
        return _product(m, [(a, [*rows, 0]), (dy, [*rows, *range(1, kept)])], kept, TO_RIGHT)

    def vjp(self, dy: Value, y: Value, a: Value, seed: Value) -> Cotangents:
        return seed.then(DotVjpLeft(), dy), a.then(Dot(), dy)

    def batched(self, at: Batch) -> Value:
        a, b, y = _dot_names(at.types[0], at.result)
        return Ein((a, y), b, TO_RIGHT).batched(at)

    def summation(self, at: Use) -> Summation:
        return Summation(math.prod(tensor(at.operands[0]).extents[:-1]), 2, "contraction")


@dataclass(frozen=True)
class Ein(Summing):
    """The names of each operand's axes, after relabelling, and those of the result.

    The other names are summed, row-major in the order of their first appearance. Only the typed
    tree has more than two operands: `passes/pairing.py` leaves none such in Core.
    """

    inputs: tuple[tuple[str, ...], ...]
    output: tuple[str, ...]
    # None for a step inside another primitive's derivative, which `products` leaves alone.
    sides: Sides | None = FORWARD

    name = "ein"

    @property
    def product_sides(self) -> Sides | None:
        """`sides`, if it is a contraction of two operands or gives the cotangent of one."""
        sums = any(name not in self.output for names in self.inputs for name in names)
        return self.sides if len(self.inputs) == 2 and (sums or self.sides != FORWARD) else None

    @property
    def role(self) -> Role:
        transposes = len(self.inputs) == 1 and set(self.inputs[0]) == set(self.output)
        return Role.CARRIED if transposes else Role.NEST

    @property
    def detail(self) -> str:
        inputs = " ".join(f"[{', '.join(names)}]" for names in self.inputs)
        return f"{inputs} -> [{', '.join(self.output)}]"

    def closed(self, operands: Sequence[Type | None]) -> Ein:
        """With a name for each axis that these types show in place of the prefix."""
        pairs = zip(self.inputs, operands, strict=True)
        counts = [
            len(tensor(ty).axes) - len(names) + 1 for names, ty in pairs if PREFIX in names and ty
        ]
        leading = tuple(f"{PREFIX}{k}" for k in range(max(counts, default=0)))
        *inputs, output = (
            leading + names[1:] if PREFIX in names else names
            for names in (*self.inputs, self.output)
        )
        return replace(self, inputs=tuple(inputs), output=output)

    def infer(self, *operands: TensorType) -> Type:
        closed = self.closed(operands)
        axes = {
            name: axis if name.startswith(PREFIX) else Axis(axis.length, name)
            for names, ty in zip(closed.inputs, operands, strict=True)
            for name, axis in zip(names, ty.axes, strict=True)
        }
        is_open = PREFIX in self.output and any(ty.shape.open for ty in operands)
        return reals(Shape(tuple(axes[name] for name in closed.output), is_open))

    def value(self, m: Algebra, at: Use, *operands: Tensor) -> Tensor:
        return self.closed(at.operands)._value(m, operands)

    def _value(self, m: Algebra, operands: Sequence[Tensor]) -> Tensor:
        every = distinct([*self.output, *(name for names in self.inputs for name in names)])
        factors: list[Labelled] = []
        for x, names in zip(operands, self.inputs, strict=True):
            own = distinct(names)
            shape = tuple(x.shape[names.index(name)] for name in own)
            diagonal = m.broadcast(x, shape, [own.index(name) for name in names])
            factors.append((diagonal, [every.index(name) for name in own]))
        if len(factors) > 1:
            return _product(m, factors, len(self.output), self.product_sides)
        x, labels = factors[0]
        return sum_onto(m, x, [labels.index(k) for k in range(len(self.output))])

    def vjp(self, dy: Value, y: Value, *operands: Value) -> Cotangents:
        return [self._cotangent(k, dy, operands) for k in range(len(operands))]

    def with_prefix(self, closing: Binding, operands: Sequence[Type]) -> Ein:
        closed, stays = self.closed(operands), closing.shape(Shape((), True)).open

        taken = {name for names in self.inputs for name in names}

        def renamed(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
            own = tuple(
                unused_name(x.replace(PREFIX, "prefix"), taken) if x not in old else x for x in new
            )
            return (PREFIX, *own) if stays and PREFIX in old else own

        inputs = tuple(map(renamed, self.inputs, closed.inputs))
        return replace(self, inputs=inputs, output=renamed(self.output, closed.output))

    def batched(self, at: Batch) -> Value:
        new = unused_name("batch", {name for names in self.inputs for name in names})

        def grown(names: tuple[str, ...], has: bool = True) -> tuple[str, ...]:
            place = int(PREFIX in names)
            return (*names[:place], new, *names[place:]) if has else names

        first, *rest = at.operands
        inputs = tuple(map(grown, self.inputs, at.has))
        return first.then(replace(self, inputs=inputs, output=grown(self.output)), *rest)

    def _cotangent(self, k: int, dy: Value, operands: Sequence[Value]) -> Value:
        names, shape = self.inputs[k], operands[k].tensor.shape
        others = (self.output, *self.inputs[:k], *self.inputs[k + 1 :])
        carried = tuple(name for name in distinct(names) if any(name in o for o in others))
        factors = [dy, *operands[:k], *operands[k + 1 :]]
        # One other operand goes first, so that the summed axes keep the order that they have in it.
        order = -1 if len(factors) == 2 else 1
        first, *rest = factors[::order]
        own = self.product_sides
        sides: Sides | None = own and (own[1 - k], "cotangent")
        part = first.then(Ein(others[::order], carried, sides), *rest)
        align = tuple(names.index(name) - len(names) for name in carried if name != PREFIX)
        part = broadcast(part, shape, align)
        return part if len(set(names)) == len(names) else part.then(OnDiagonal(names))

    def summation(self, at: Use) -> Summation | None:
        if self.role is Role.CARRIED:
            return None
        lengths, output = self.extents(at), self.closed(at.operands).output
        terms = math.prod(length for name, length in lengths.items() if name not in output)
        if len(self.inputs) > 1:
            return Summation(terms, len(self.inputs), "contraction")
        return Summation(terms, form="column" if list(lengths)[-1] in output else "row")

    def extents(self, at: Use) -> dict[str, int]:
        """The length of each name, once the lengths are numbers."""
        return {
            name: length
            for names, ty in zip(self.closed(at.operands).inputs, at.operands, strict=True)
            for name, length in zip(names, tensor(ty).extents, strict=True)
        }


@dataclass(frozen=True)
class OnDiagonal(Adjoint, Copying):
    """The operand where its axes of one name are at one position, and 0 elsewhere."""

    names: tuple[str, ...]

    name = "on_diagonal"
    rowwise = True

    def infer(self, x: TensorType) -> Type:
        return x

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        leading = len(x.shape) - len(self.names)
        for axis, name in enumerate(self.names, leading):
            if (first := leading + self.names.index(name)) != axis:
                i, j = (m.broadcast(m.positions(x.shape[k]), x.shape, [k]) for k in (first, axis))
                x = m.select(m.apply(Scalar.EQ, i, j), x, 0)
        return x

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(self)]
