"""The samples of a run, from a file or from arrays, and the order in which steps take them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from presk.data.dataset import Dataset
from presk.data.keys import shuffled
from presk.data.matching import batch_axis, match_batch
from presk.diag import Code, PreskError, counted
from presk.running.call.arrays import Array
from presk.running.call.caller import index_bound
from presk.running.call.dims import Observed, check_bound, solve
from presk.running.train.columns import Table, read_table
from presk.running.train.objective import Objective, sample_type
from presk.types import Element, TensorType
from presk.types.leaves import build, outline


@dataclass(frozen=True)
class Samples:
    """`batch` takes sample numbers to a value of the batch type. `dims` adds what they fix."""

    name: str
    count: int
    dims: dict[str, int]
    batch: Callable[[Array], Any]
    # All the samples, unless they lie in the file `name`.
    arrays: tuple[Array, ...] | None = None


@dataclass(frozen=True)
class Batching:
    """`shuffle` is a seed, and `take` limits the batches of an epoch."""

    size: int
    shuffle: int | None = None
    take: int | None = None
    _orders: dict[tuple[int, int], Array] = field(default_factory=dict, init=False, compare=False)

    def per_epoch(self, count: int) -> int:
        whole = count // self.size
        return whole if self.take is None else min(whole, self.take)

    def epoch(self, count: int, step: int) -> int:
        return (step - 1) // self.per_epoch(count) + 1

    def numbers(self, count: int, step: int) -> Array:
        """The samples of a step, which counts from 1."""
        start = (step - 1) % self.per_epoch(count) * self.size
        if self.shuffle is None:
            return np.arange(start, start + self.size)
        epoch = self.epoch(count, step)
        if (count, epoch) not in self._orders:
            self._orders.clear()
            self._orders[count, epoch] = shuffled(count, self.shuffle, epoch)
        return self._orders[count, epoch][start : start + self.size]


def open_samples(data: Any, name: str, objective: Objective, dims: Mapping[str, int]) -> Samples:
    """`data` is a path, or an array or pandas object for each tensor of the batch."""
    if not isinstance(data, str | os.PathLike):
        return _from_arrays(data, name, objective, dims)
    file, ty = Dataset(data), objective.batch_type
    matched = match_batch(file.header, ty, dims, code=Code.E2010)
    return Samples(os.fspath(data), file.count, matched, lambda numbers: file.batch(numbers, ty))


def _from_arrays(data: Any, name: str, objective: Objective, known: Mapping[str, int]) -> Samples:
    types = objective.tensors
    tables = [read_table(part, f"`{what}`") for what, part in _parts(data, name, len(types) > 1)]
    if len(tables) != len(types):
        raise PreskError(
            Code.E9005,
            f"`{name}` has {counted(len(tables), 'array')}, "
            f"but the batch of `{objective.entry.name}` has {counted(len(types), 'tensor')}",
            notes=[f"the batch has type `{objective.batch_type}`"],
        )
    count = _common_length(tables)
    pairs = list(zip(tables, types, strict=True))
    shapes = [
        Observed(f"a sample of {x.what}", sample_type(ty), x.values.shape[1:]) for x, ty in pairs
    ]
    dims = solve(shapes, known)
    arrays = [(_stored(table, ty, dims), ty, batch_axis(ty) or 0) for table, ty in pairs]

    nesting = outline(objective.batch_type)

    def batch(numbers: Array) -> Any:
        parts = []
        for array, ty, position in arrays:
            rows = np.moveaxis(array[numbers], 0, position) if position else array[numbers]
            dtype = array.dtype if ty.element is Element.REAL else np.int64
            parts.append(np.ascontiguousarray(rows, dtype))
        return build(nesting, iter(parts))

    return Samples(f"`{name}`", count, dims, batch, tuple(array for array, _, _ in arrays))


def _parts(data: Any, name: str, several: bool) -> list[tuple[str, Any]]:
    """The arrays in nested tuples. An outermost list is one too, if the batch is."""
    if isinstance(data, tuple) or (several and isinstance(data, list)):
        return [x for i, part in enumerate(data) for x in _parts(part, f"{name}[{i}]", False)]
    return [(name, data)]


def _common_length(tables: list[Table]) -> int:
    first = tables[0]
    for other in tables:
        if len(other.values) != len(first.values):
            short, long = sorted((first, other), key=lambda table: len(table.values))
            column = f" (column `{short.columns[0]}`)" if short.columns else ""
            raise PreskError(
                Code.E9005,
                f"{long.what} has {len(long.values)} rows and {short.what}{column} has "
                f"{len(short.values)}, so row {len(short.values)} is incomplete",
            )
    return len(first.values)


def _stored(table: Table, ty: TensorType, dims: Mapping[str, int]) -> Array:
    """A checked copy, which no later change to the caller's array can reach."""
    if ty.element is Element.REAL:
        return table.reals()
    if ty.bound is None:
        return table.indices(2)
    check_bound([var.name for var in ty.bound.variables if var.name not in dims], f"`{ty}`")
    return table.indices(index_bound(ty, dims))
