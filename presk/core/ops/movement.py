"""Selecting, reshaping and joining tensors."""

from __future__ import annotations

from dataclasses import dataclass, replace

from presk.core.algebra import Algebra, Lengths, Position, Tensor, along
from presk.core.ops.base import (
    Adjoint,
    Copying,
    Cotangents,
    Role,
    Use,
    covering,
    reals,
    respliced,
    tensor,
)
from presk.core.value import Value
from presk.types import Axis, Dim, Shape, TensorType, Type


@dataclass(frozen=True)
class View(Copying):
    """A way of reading a tensor, which computes and rounds nothing."""

    @property
    def role(self) -> Role:
        return Role.CARRIED


def _outside(position: int, axis: Axis) -> str | None:
    inside = -int(axis.length) <= position < int(axis.length)
    return None if inside else f"position {position} is outside the axis `{axis}`"


def _from_start(position: int, length: Dim) -> Dim:
    return length + position if position < 0 else Dim(position)


def _among_zeros(m: Algebra, x: Tensor, shape: Lengths, axis: int, start: Dim) -> Tensor:
    def zeros(length: Dim) -> Tensor:
        return m.broadcast(m.zero(), (*shape[:axis], length, *shape[axis + 1 :]), ())

    return m.concat(axis, [zeros(start), x, zeros(shape[axis] - start - x.shape[axis])])


@dataclass(frozen=True)
class Index(View):
    """One position, which counts from the end if it is negative."""

    axis: int
    position: int

    name = "index"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} at {self.position}"

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axis = len(x.shape) + self.axis
        positions = [along(k) for k in range(len(at.shape))]
        positions.insert(axis, Position(start=_from_start(self.position, x.shape[axis])))
        return m.view(x, at.shape, positions)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(ScatterIndex(x.tensor.shape, self.axis, self.position))]

    def undefined(self, at: Use) -> str | None:
        return _outside(self.position, tensor(at.operands[0]).axes[self.axis])


@dataclass(frozen=True)
class ScatterIndex(Adjoint, Copying):
    shape: Shape
    axis: int
    position: int

    name = "scatter_index"
    rowwise = True

    def infer(self, dy: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor) -> Tensor:
        shape, axis = at.shape, len(at.shape) + self.axis
        row = m.repeat(dy, (*shape[:axis], Dim(1), *shape[axis + 1 :]), axis)
        return _among_zeros(m, row, shape, axis, _from_start(self.position, shape[axis]))

    def vjp(self, dy: Value, y: Value, seed: Value) -> Cotangents:
        return [dy.then(Index(self.axis, self.position))]

    def undefined(self, at: Use) -> str | None:
        return _outside(self.position, tensor(at.result).axes[self.axis])


@dataclass(frozen=True)
class Slice(View):
    axis: int
    start: Dim
    stop: Dim

    name = "slice"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} {self.start}..{self.stop}"

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1, Axis(self.stop - self.start, x.axes[self.axis].name))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        positions = [along(k) for k in range(len(x.shape))]
        positions[self.axis] = along(len(x.shape) + self.axis, at.binding.dim(self.start))
        return m.view(x, at.shape, positions)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(SliceVjp(x.tensor.shape, self.axis, self.start))]

    def undefined(self, at: Use) -> str | None:
        # The checker proves this from the bounds, which a caller is free to exceed.
        axis, stop = tensor(at.operands[0]).axes[self.axis], int(at.binding.dim(self.stop))
        start = int(at.binding.dim(self.start))
        inside = 0 <= start <= stop <= int(axis.length)
        return None if inside else f"the slice {start}..{stop} is outside the axis `{axis}`"


@dataclass(frozen=True)
class SliceVjp(Adjoint, Copying):
    shape: Shape
    axis: int
    start: Dim

    name = "slice_vjp"
    rowwise = True

    def infer(self, dy: TensorType) -> Type:
        return reals(self.shape)

    def value(self, m: Algebra, at: Use, dy: Tensor) -> Tensor:
        return _among_zeros(m, dy, at.shape, len(at.shape) + self.axis, at.binding.dim(self.start))

    def vjp(self, dy: Value, y: Value, seed: Value) -> Cotangents:
        return [dy.then(Slice(self.axis, self.start, self.start + seed.tensor.lengths[self.axis]))]


@dataclass(frozen=True)
class Concat(Copying):
    axis: int

    name = "concat"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis}"

    def infer(self, *parts: TensorType) -> Type:
        length = sum((part.lengths[self.axis] for part in parts), Dim(0))
        joined = respliced(parts[0], self.axis, 1, replace(parts[0].axes[self.axis], length=length))
        return replace(joined, bound=covering(*(part.bound for part in parts)))

    def value(self, m: Algebra, at: Use, *parts: Tensor) -> Tensor:
        return m.concat(len(at.shape) + self.axis, parts)

    def vjp(self, dy: Value, y: Value, *parts: Value) -> Cotangents:
        slices, start = [], Dim(0)
        for part in parts:
            stop = start + part.tensor.lengths[self.axis]
            slices.append(dy.then(Slice(self.axis, start, stop)))
            start = stop
        return slices


@dataclass(frozen=True)
class Split(View):
    axis: int
    outer: Axis
    inner: Axis

    name = "split"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} [{self.outer}, {self.inner}]"

    def infer(self, x: TensorType) -> Type:
        return respliced(x, self.axis, 1, self.outer, self.inner)

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        axis = len(x.shape) + self.axis
        positions = [along(k + (k > axis)) for k in range(len(x.shape))]
        positions[axis] = Position({axis: at.shape[axis + 1], axis + 1: Dim(1)})
        return m.view(x, at.shape, positions)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(Merge(self.axis - 1))]


@dataclass(frozen=True)
class Merge(View):
    """This axis and the next."""

    axis: int
    title: str | None = None

    name = "merge"
    rowwise = True

    @property
    def detail(self) -> str:
        return f"axis {self.axis} {self.title or ''}".rstrip()

    def infer(self, x: TensorType) -> Type:
        length = x.lengths[self.axis] * x.lengths[self.axis + 1]
        return respliced(x, self.axis, 2, Axis(length, self.title))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        return m.merge(x, len(x.shape) + self.axis)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        axes = x.tensor.axes
        return [dy.then(Split(self.axis + 1, axes[self.axis], axes[self.axis + 1]))]


@dataclass(frozen=True)
class SplitHeads(View):
    heads: Dim
    width: Dim

    name = "split_heads"
    rowwise = True

    def infer(self, x: TensorType) -> Type:
        return respliced(x, -2, 2, Axis(self.heads, "heads"), x.axes[-2], Axis(self.width, "hd"))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        head = len(x.shape) - 2
        channel = Position({head: at.shape[-1], head + 2: Dim(1)})
        return m.view(x, at.shape, [*map(along, range(head)), along(head + 1), channel])

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(MergeHeads())]


class MergeHeads(View):
    name = "merge_heads"
    rowwise = True

    def infer(self, x: TensorType) -> Type:
        return respliced(x, -3, 3, x.axes[-2], Axis(x.lengths[-3] * x.lengths[-1], "model"))

    def value(self, m: Algebra, at: Use, x: Tensor) -> Tensor:
        *leading, heads, length, width = x.shape
        head = len(leading)
        order = [*range(head), head + 1, head, head + 2]
        return m.merge(m.broadcast(x, (*leading, length, heads, width), order), head + 1)

    def vjp(self, dy: Value, y: Value, x: Value) -> Cotangents:
        return [dy.then(SplitHeads(x.tensor.lengths[-3], x.tensor.lengths[-1]))]
