"""Reading at indices."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from presk.interop.importing import layout
from presk.interop.importing.graph import Bound, Kind, current
from presk.interop.importing.lining import Labels, line_up
from presk.interop.importing.names import unused
from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import add, broadcast, equal, less, where
from presk.interop.importing.ops.functions import stop_grad
from presk.interop.importing.ops.table import aten
from presk.interop.importing.refusal import Refusal
from presk.interop.importing.tensor import DType, Tensor, as_reals, literal, solid
from presk.types.polynomial import Size


def as_indices(x: Tensor, length: Size, *, wraps: bool = False) -> Tensor:
    """On a node of indices below `length`. With `wraps`, negative ones count from the end."""
    bound = x.node.bound
    if bound and bound.size is None:
        bound.size = length
    if bound and bound.size is not None and x.node.is_positions:
        current().require(bound.size, length)
        return x
    spare = length - bound.size if bound and bound.size is not None else None
    if isinstance(spare, int) and spare >= 0:
        return x
    if wraps and not bound:
        x = where(less(x, 0), add(x, length), x)
    own = solid(as_reals(x)).node
    facts: dict[str, Any] = {"kind": Kind.INDEX, "bound": Bound(length), "pins": ()}
    return replace(x, node=current().emit("index(n: {}, {})", length, own, axes=own.axes, **facts))


def gathered(
    x: Tensor,
    labels: Labels,
    d: int,
    at: Tensor,
    theirs: Labels,
    result: Labels,
    *,
    wraps: bool = False,
) -> Tensor:
    """`x` along its dimension `d`, at the indices `at`, which line up with its other dimensions."""
    others, own = [*labels[:d], *labels[d + 1 :]], list(theirs)
    if at.value is not None or not x.axes_of([d]):
        x = shapes.select(x, d, int(at.value or 0))
    elif _counts_afresh(at, theirs, others):
        # Reading every position in turn is a slice.
        (k,) = [k for k, dim in enumerate(at.dims) if 0 in dim]
        x, others = shapes.narrow(x, d, 0, at.shape[k]), [*labels[:d], theirs[k], *labels[d + 1 :]]
    else:
        x, at = layout.single(x, d), as_indices(at, x.shape[d], wraps=wraps)
        lined = line_up([x, at], [labels, own], order=[1, 0] if x.node.leaf else [0, 1])
        table, indices = (y.node for y in lined.tensors)
        (position,) = lined.tensors[0].axes_of([d])
        axes = list(table.axes)
        axes[position : position + 1] = [axis for axis in indices.axes if axis not in table.axes]
        node = x.view("gather(axis {}, {}, {})", table.names[position], table, indices, axes=axes)
        return lined.result(node, result, x.dtype)
    lengths = dict(zip(theirs, at.shape, strict=True))
    dims = dict(zip(others, x.dims, strict=True))
    x = replace(x, dims=tuple(dims.get(label, ()) for label in result))
    return shapes.expand(x, [lengths.get(label, -1) for label in result])


def _counts_afresh(at: Tensor, theirs: Labels, others: Sequence[Hashable]) -> bool:
    pairs = zip(theirs, at.dims, strict=True)
    return at.node.is_positions and any(dim == (0,) and label not in others for label, dim in pairs)


def index_select(x: Tensor, dim: int, at: Tensor, *, wraps: bool = False) -> Tensor:
    """The dimensions of `at` take the place of `dim`."""
    d, theirs = x.dim(dim), [("at", k) for k in range(at.rank)]
    result = [*range(d), *theirs, *range(d + 1, x.rank)]
    return gathered(x, range(x.rank), d, at, theirs, result, wraps=wraps)


@aten("index_select.default")
def along_vector(x: Tensor, dim: int, at: Tensor) -> Tensor:
    return index_select(x, dim, shapes.flatten(at, 0, at.rank)) if x.rank else x


@aten("gather.default")
def gather(
    x: Tensor, dim: int, at: Tensor, sparse_grad: bool = False, *, wraps: bool = False
) -> Tensor:
    if 0 in at.shape:
        return literal(0, at.shape, x.dtype)
    if not (x.rank and at.rank):
        return shapes.reshape(index_select(shapes.flatten(x, 0, 1), 0, at, wraps=wraps), at.shape)
    d = x.dim(dim)
    for k in range(x.rank):
        x = x if k == d else shapes.narrow(x, k, 0, at.shape[k])
    theirs = ["at" if k == d else k for k in range(x.rank)]
    return gathered(x, range(x.rank), d, at, theirs, theirs, wraps=wraps)


@aten("index.Tensor", "_unsafe_index.Tensor")
def indexed(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {d: at for d, at in enumerate(indices) if at is not None}
    if any(at.dtype is DType.BOOL for at in given.values()):
        raise Refusal("the length of its result depends on a mask", "choose with `where`")
    shape = broadcast(*given.values()).shape
    labels: list[Hashable] = list(range(x.rank))
    for d, at in given.items():
        # A dimension along which the indices are constant has no part in the reading.
        varying = [k for k in range(at.rank) if at.axes_of([k])]
        theirs = [k - at.rank for k in varying]
        at = replace(at, dims=tuple(at.dims[k] for k in varying))
        result = list(
            dict.fromkeys(y for label in labels for y in (theirs if label == d else [label]))
        )
        x, labels = gathered(x, labels, labels.index(d), at, theirs, result, wraps=True), result
    kept = [d for d in labels if isinstance(d, int) and d >= 0]
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    dims = dict(zip(labels, x.dims, strict=True))
    order = [*kept[:first], *range(-len(shape), 0), *kept[first:]]
    x = replace(x, dims=tuple(dims.get(label, ()) for label in order))
    return shapes.expand(x, [*[-1] * first, *shape, *[-1] * (len(kept) - first)])


@aten("embedding")
def embedding(
    table: Tensor,
    at: Tensor,
    padding_idx: int = -1,
    by_frequency: bool = False,
    _sparse: bool = False,
) -> Tensor:
    if by_frequency:
        raise Refusal("`scale_grad_by_freq` gives no derivative of its result")
    if table.node.free and table.order == [0, 1]:
        is_places = at.node.is_positions
        table = layout.renamed(table, {0: "seq" if is_places else "vocab", 1: "feature"})
    indices = at if at.value is not None else as_indices(at, table.shape[0])
    bound = indices.node.bound
    if (
        bound
        and bound.size == table.shape[0]
        and table.dims == ((0,), (1,))
        and not at.node.is_positions
    ):
        table = layout.renamed(as_reals(table), {1: unused(table.node.names[1], at.node.names)})
        axes = [*indices.node.axes, table.node.axes[1]]
        node = current().emit(
            "embed({}, {})", table.node, indices.node, axes=axes, pins=(), hint="rows"
        )
        rows = Tensor(node, (*at.dims, (len(axes) - 1,)))
    else:
        rows = index_select(table, 0, indices)
    if padding_idx < 0:
        return rows
    return where(shapes.unsqueeze(equal(at, padding_idx), -1), stop_grad(rows), rows)
