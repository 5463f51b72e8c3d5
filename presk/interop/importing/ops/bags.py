"""Reductions over runs of rows."""

from __future__ import annotations

from presk.interop.importing.ops import shapes
from presk.interop.importing.ops.arithmetic import equal, mul, sub, where
from presk.interop.importing.ops.lookup import embedding
from presk.interop.importing.ops.reductions import cumsum
from presk.interop.importing.ops.scatter import scattered
from presk.interop.importing.ops.table import aten
from presk.interop.importing.tensor import Tensor, literal


@aten("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    at: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor]:
    (length,), count = at.shape, offsets.shape[0] - int(include_last_offset)
    starts = scattered(literal(0, [length + 1]), 0, offsets, literal(1), "sum")
    bag = sub(cumsum(shapes.narrow(starts, 0, 0, length), 0), 1)
    # Padding goes to one more bag, which is dropped.
    bag = where(equal(at, padding_idx), count, bag) if padding_idx >= 0 else bag
    rows = embedding(table, at, by_frequency=by_frequency)
    rows = rows if weights is None else mul(rows, shapes.unsqueeze(weights, 1))
    empty, how = literal(0.0, [count + 1, table.shape[1]]), ("sum", "mean", "amax")[mode]
    bags = scattered(empty, 0, shapes.unsqueeze(bag, 1), rows, how, include_self=how == "sum")
    return (shapes.narrow(bags, 0, 0, count),)
