"""Operators that make, move and pick elements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.interop.importing.graph import current
from presk.interop.importing.onnx.operators.table import onnx
from presk.interop.importing.onnx.values import SMALL, constant_tensor
from presk.interop.importing.ops import creation, lookup, matrices, scatter, shapes
from presk.interop.importing.ops.arithmetic import (
    Operand,
    add,
    cast,
    equal,
    floor_divide,
    less,
    remainder,
    sub,
    where,
)
from presk.interop.importing.ops.shapes import along
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant, floor_divided
from presk.interop.importing.tensor import DType, Tensor, literal, positions
from presk.types.polynomial import Size, product

Lengths = Sequence[Size]

onnx("Concat")(lambda *own, axis: shapes.concat(own, axis))
onnx("Tile", fixed="counts")(shapes.tile)
onnx("Expand", fixed="shape")(shapes.expand)
onnx("Squeeze", fixed="axes")(lambda x, axes=None: shapes.squeeze(x, axes or None))
onnx("Transpose")(lambda x, *, perm=None: shapes.permute(x, perm or range(x.rank)[::-1]))


@onnx("Range", fixed="start limit delta")
def counted(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Tensor:
    return creation.arange(*(x[0] if isinstance(x, list) else x for x in (start, limit, delta)))


@onnx("ConstantOfShape", fixed="shape")
def filled(shape: Lengths, *, value: NDArray[Any] | None = None) -> Tensor:
    own = literal(0.0) if value is None else constant_tensor(value.reshape(()), DType.FLOAT)
    return shapes.expand(own, shape)


@onnx("EyeLike")
def eye(x: Tensor, *, k: int, dtype: int = 0) -> Tensor:
    rows, columns = map(positions, x.shape)
    return equal(add(shapes.unsqueeze(rows, 1), k), columns)


@onnx("Reshape", fixed="shape")
def reshape(x: Tensor, shape: Lengths, *, allowzero: int = 0) -> Tensor:
    kept = (x.shape[d] if n == 0 and not allowzero else n for d, n in enumerate(shape))
    return shapes.reshape(x, list(kept))


@onnx("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    return shapes.reshape(x, [product(x.shape[:axis]), product(x.shape[axis:])])


@onnx("Unsqueeze", fixed="axes")
def unsqueeze(x: Tensor, axes: int | Sequence[int]) -> Tensor:
    listed = [axes] if isinstance(axes, int) else axes
    for d in sorted(x.dim(d, len(listed) - (not x.rank and not listed)) for d in listed):
        x = shapes.unsqueeze(x, d)
    return x


@onnx("Slice", fixed="starts ends axes steps")
def sliced(
    x: Tensor,
    starts: Lengths,
    ends: Lengths,
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Tensor:
    count = len(starts)
    each = zip(starts, ends, axes or range(count), steps or [1] * count, strict=True)
    for start, end, d, step in each:
        if constant(step, "the step") < 0:
            x, start, end, step = shapes.flip(x, [d]), -1 - start, -1 - end, -step
        x = shapes.sliced(x, d, start, end, step)
    return x


@onnx("Split", fixed="split")
def split(
    x: Tensor, split: Lengths | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> list[Tensor]:
    if not split:
        length = x.shape[x.dim(axis)]
        each = floor_divided(length + (outputs - 1), outputs)
        split = [*[each] * (outputs - 1), length - each * (outputs - 1)]
    return shapes.split(x, split, axis)


@onnx("SplitToSequence", fixed="split")
def split_to_sequence(
    x: Tensor, split: Lengths | int | None = None, *, axis: int, keepdims: int
) -> tuple[list[Tensor]]:
    if isinstance(split, Sequence):
        return (shapes.split(x, split, axis),)
    length, each = constant(x.shape[x.dim(axis)], "the number of its parts"), split or 1
    if length > SMALL * each:
        raise Refusal(f"it makes {length // each:,} parts; the limit is {SMALL:,}")
    parts = shapes.split(x, [min(each, length - k) for k in range(0, length, each)], axis)
    return (parts if keepdims or split else [shapes.squeeze(own, axis) for own in parts],)


@onnx("ConcatFromSequence")
def concat_sequence(parts: Sequence[Tensor], *, axis: int, new_axis: int) -> Tensor:
    return (shapes.stack if new_axis else shapes.concat)(parts, axis)


_BORDERS = {"edge": "replication", "reflect": "reflection", "wrap": "circular"}


@onnx("Pad", fixed="pads axes")
def pad(
    x: Tensor,
    pads: Lengths,
    value: Operand | None = None,
    axes: Sequence[int] | None = None,
    *,
    mode: str,
) -> Tensor:
    dims = [x.dim(d) for d in axes] if axes else range(x.rank)
    for d, before, after in zip(dims, pads[: len(dims)], pads[len(dims) :], strict=True):
        if mode == "constant":
            x = shapes.pad(x, d, before, after, 0 if value is None else value)
            continue
        # Elements that are cut off are no part of a border.
        cuts = [n if current().example(n) < 0 else 0 for n in (before, after)]
        x = shapes.pad(x, d, cuts[0], cuts[1])
        x = matrices.bordered(_BORDERS[mode], x, d, before - cuts[0], after - cuts[1])
    return x


@onnx("Trilu", fixed="k")
def triangle(x: Tensor, k: Any = None, *, upper: int) -> Tensor:
    return matrices.triangle(bool(upper), x, k[0] if isinstance(k, list) else k or 0)


@onnx("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, (batch, _, rows, columns) = blocksize, x.shape
    if mode == "DCR":
        x = shapes.permute(shapes.unflatten(x, 1, n, n, -1), [0, 3, 4, 1, 5, 2])
    else:
        x = shapes.permute(shapes.unflatten(x, 1, -1, n, n), [0, 1, 4, 2, 5, 3])
    return shapes.reshape(x, [batch, -1, rows * n, columns * n])


@onnx("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, (batch, channels, rows, columns) = blocksize, x.shape
    x = shapes.reshape(
        x, [batch, channels, floor_divided(rows, n), n, floor_divided(columns, n), n]
    )
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return shapes.flatten(shapes.permute(x, order), 1, 4)


def _from_the_front(at: Tensor, length: Size) -> Tensor:
    return at if at.node.bound else where(less(at, 0), add(at, length), at)


@onnx("Gather")
def gather(x: Tensor, at: Tensor, *, axis: int) -> Tensor:
    if x.rank == 2 and x.node.leaf and x.dtype is DType.FLOAT and axis in (0, -2) and at.node.bound:
        return lookup.embedding(x, at)
    return lookup.index_select(x, axis, at, wraps=True)


@onnx("GatherElements")
def gather_elements(x: Tensor, at: Tensor, *, axis: int) -> Tensor:
    return lookup.gather(x, axis, at, wraps=True)


def _coordinates(parts: Sequence[Tensor], rank: int) -> list[Tensor]:
    """Of indices whose last dimension, joined, has one for each of `rank` dimensions at most."""
    if sum(constant(x.shape[-1], "the number of coordinates") for x in parts) > rank:
        raise Refusal(f"it has more coordinates than the {rank} of its tensor")
    return [own for x in parts for own in shapes.unbind(x, -1)]


@onnx("GatherND", "presk.GatherND")
def gather_points(x: Tensor, *parts: Tensor, batch_dims: int = 0) -> Tensor:
    at = _coordinates(parts, x.rank - batch_dims)
    shared = [along(positions(x.shape[d]), d, at[0].rank) for d in range(batch_dims)]
    return lookup.indexed(x, [*shared, *at])


@onnx("presk.GatherPairs")
def gather_pairs(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """At `rows`·n + `columns` of its first two dimensions as one, which might not be linear."""
    length, bound = x.shape[1], columns.node.bound
    if not (bound and bound.size == length):
        rows, columns = add(rows, floor_divide(columns, length)), remainder(columns, length)
    y = lookup.indexed(x, [shapes.expand(rows, [1]), columns])
    return shapes.flatten(y, y.rank - x.rank + 2, y.rank)


_REDUCTIONS = {"none": "set", "add": "sum", "max": "amax", "min": "amin"}


@onnx("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, at: Tensor, values: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    at = _from_the_front(at, x.shape[x.dim(axis)])
    return scatter.scatter(x, axis, at, values, _REDUCTIONS.get(reduction, reduction))


@onnx("ScatterND")
def scatter_points(x: Tensor, at: Tensor, values: Tensor, *, reduction: str = "none") -> Tensor:
    each, place = _coordinates([at], x.rank), literal(0, at.shape[:-1])
    for own, length in zip(each, x.shape, strict=False):
        place = add(_from_the_front(own, length), place, length)
    flat, rows = shapes.flatten(x, 0, len(each)), shapes.flatten(values, 0, place.rank)
    place = along(shapes.flatten(place, 0, place.rank), 0, flat.rank)
    how = _REDUCTIONS.get(reduction, reduction)
    return shapes.reshape(scatter.scattered(flat, 0, place, rows, how), x.shape)


@onnx("TensorScatter")
def overwrite(
    x: Tensor, new: Tensor, start: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    d = x.dim(axis)
    at = add(along(positions(new.shape[d]), d, x.rank), along(start, 0, x.rank) if start else 0)
    return scatter.scattered(x, d, remainder(at, x.shape[d]) if mode == "circular" else at, new)


@onnx("OneHot", fixed="depth")
def one_hot(at: Tensor, depth: Any, values: Tensor, *, axis: int) -> Tensor:
    (count,) = [int(n) if isinstance(n, float) else n for n in np.array(depth, object).flat]
    at = shapes.unsqueeze(_from_the_front(cast(at, DType.INT), count), -1)
    off, on = shapes.unbind(values)
    return shapes.moved(where(equal(at, positions(count)), on, off), -1, axis)


@onnx("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise Refusal("its `batch_axis` and `time_axis` must be 0 and 1")
    time, ends = (
        along(positions(x.shape[time_axis]), time_axis, x.rank),
        along(lengths, batch_axis, x.rank),
    )
    at = where(less(time, ends), sub(sub(ends, 1), time), time)
    return lookup.gather(x, time_axis, shapes.expand(at, x.shape))
