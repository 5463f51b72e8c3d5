"""Views by strides into the memory of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from presk.interop.importing.graph import current
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.patches import numbered
from presk.interop.importing.ops.scatter import scattered
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.sizes import constant
from presk.interop.importing.tensor import Tensor, literal
from presk.types.polynomial import Size, product

# The strides and the offset of an operand itself.
Placed = tuple[Sequence[Size], Size]


def _by_stride(shape: Sequence[Size], strides: Sequence[Size]) -> list[int]:
    """The dimensions that move through memory, from the slowest."""
    moving = (d for d, length in enumerate(shape) if length != 1 and strides[d] != 0)
    return sorted(moving, key=lambda d: -current().example(strides[d]))


def _memory(x: Tensor, strides: Sequence[Size]) -> Tensor:
    order, size = _by_stride(x.shape, strides), list[Size]([1])
    for d in reversed(order):
        if strides[d] != size[-1]:
            raise Refusal("it reads the memory of a view that has gaps", "`clone` the view first")
        size.append(size[-1] * x.shape[d])
    still = [d for d in range(x.rank) if d not in order]
    x = shapes.permute(x, [*still, *order])
    for _ in still:
        x = shapes.select(x, 0, 0)
    return shapes.flatten(x, 0, x.rank)


@aten("as_strided", "as_strided_copy")
def as_strided(
    x: Tensor,
    shape: Sequence[Size],
    strides: Sequence[Size],
    offset: Size | None = None,
    *,
    placed: Placed,
) -> Tensor:
    shape, strides, graph = shapes.sizes(shape), shapes.sizes(strides), current()
    if 0 in shape:
        return literal(0, shape, x.dtype)
    y, order = _memory(x, placed[0]), _by_stride(shape, strides)
    spans = [
        sum(((shape[d] - 1) * strides[d] for d in order[k:]), 1) for k in range(len(order) + 1)
    ]
    start = 0 if offset is None else offset - placed[1]
    if graph.example(start) < 0 or graph.example(start + spans[0] - y.shape[0]) > 0:
        raise Refusal("it reads memory outside its operand")
    y = shapes.narrow(y, 0, start, spans[0])
    for d, rest in zip(order, spans[1:], strict=True):
        if rest == strides[d]:
            y = shapes.unflatten(y, -1, shape[d], rest)
        else:
            y = shapes.windows(y, -1, *(constant(n, "a stride") for n in (rest, strides[d])))
    dims = dict(zip(order, shapes.squeeze(y, -1).dims, strict=True))
    y = shapes.squeeze(y, -1).with_dims(
        0, len(order), *(dims.get(d, ()) for d in range(len(shape)))
    )
    return shapes.expand(y, shape)


@aten("as_strided_scatter")
def as_strided_scatter(x: Tensor, source: Tensor, *view: Any, placed: Placed) -> Tensor:
    at = as_strided(numbered(x.shape), *view, placed=placed)
    flat, at, source = (shapes.flatten(y, 0, y.rank) for y in (x, at, source))
    return shapes.reshape(scattered(flat, 0, at, source), x.shape)


@aten("resize")
def resize(x: Tensor, shape: Sequence[Size], *, placed: Placed) -> Tensor:
    """New elements, which PyTorch leaves undefined, are 0."""
    flat = literal(0, [0], x.dtype) if 0 in x.shape else _memory(x, placed[0])
    return shapes.reshape(shapes.pad(flat, 0, 0, product(shape) - flat.shape[0]), shape)
