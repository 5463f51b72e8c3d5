"""Held-out figures: the objective on all of some data as one batch, in inference mode."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from presk.data.keys import seed_key, split
from presk.data.room import require_bytes
from presk.diag import Code, PreskError
from presk.running.call.arrays import Array, number
from presk.running.call.compiler import Compiler
from presk.running.call.dims import complete, dimensions_of
from presk.running.train.batches import Batch, BatchReader, naming
from presk.running.train.objective import sample_type
from presk.running.train.plan import TrainingPlan
from presk.running.train.processes import Processes
from presk.running.train.samples import open_samples
from presk.running.train.step import compile_loss, compile_rounds, pooling_of
from presk.running.train.streams import Stream, as_stream, has_epochs, users_code
from presk.running.train.totals import Part, find_totals
from presk.types import DimVar, TupleType, flatten

# An iterator that has more batches than this is taken to have no end.
MOST_KEPT = 50_000


class _Piece(NamedTuple):
    """A batch of `size` samples, which counts for `weight` of them."""

    batch: Any
    dims: dict[str, int]
    size: int
    weight: int


class Validation:
    """It takes the data a piece at a time, and each piece weighs by its samples."""

    def __init__(self, compiler: Compiler, plan: TrainingPlan, data: Any, name: str) -> None:
        self._plan, objective, core = plan, plan.objective, compiler.checked.core
        self._pooled = pooling_of(compiler, objective).pooled
        self._source: _Samples | _Batches
        if (stream := as_stream(data, objective, name)) is None:
            self._source = _Samples(compiler, plan, data, name)
        else:
            totals = TupleType(tuple(x.type for x in self._pooled.totals) if self._pooled else ())
            fixed = {*plan.given, *dimensions_of(objective.tree)} - objective.own_dimensions
            dims = {x: n for x, n in plan.dims.items() if x in fixed}
            read = BatchReader(core, objective, dims, steady=dimensions_of(totals))
            self._source = _Batches(stream, read, f"`{name}`")
        self._loss = compile_loss(compiler, plan, self._pooled)
        self._rounds = compile_rounds(compiler, plan, self._pooled, training=False)
        # The key that `presk run` gives to the same argument.
        self._key = split(seed_key(plan.seed), 1)

    def __call__(self, theta: Any, step: int) -> list[float]:
        """The loss, and then the metrics."""
        plan, pieces = self._plan, self._source.at(step)
        parts, totals = partial(self._parts, theta, pieces, None), []
        if self._pooled:
            parts = partial(self._parts, theta, pieces, self._source.count(pieces))
            rounds, dims = [x.executable for x in self._rounds], next(pieces()).dims
            totals = find_totals(self._pooled, rounds, parts, dims, plan.options, Processes())
        sums, count = [0.0] * (1 + plan.objective.metric_count), 0
        for part in parts():
            result = self._loss.executable(part.arguments + totals, part.dims)
            values = map(number, flatten(plan.objective.entry.result, result))
            sums = [total + x * part.weight for total, x in zip(sums, values, strict=True)]
            count += part.weight
        return [total / count for total in sums]

    def _parts(self, theta: Any, pieces: Pieces, count: int | None) -> Iterator[Part]:
        for piece in pieces():
            args = self._plan.objective.arguments(theta, self._key, piece.batch)
            yield Part(args + ([count / piece.size] if count else []), piece.dims, piece.weight)


Pieces = Callable[[], Iterator[_Piece]]


class _Samples:
    """A file or arrays, a shard at a time."""

    def __init__(self, compiler: Compiler, plan: TrainingPlan, data: Any, name: str) -> None:
        self._size, self._size_name = plan.shard_size, _free_batch_size(plan)
        fixed = {name: n for name, n in plan.dims.items() if name not in _free_lengths(plan)}
        self._samples = open_samples(data, name, plan.objective, fixed)
        if not self._samples.count:
            raise PreskError(Code.E9003, f"{self._samples.name} has no sample to evaluate")
        self._dims = complete(compiler.checked.core, plan.objective.entry, self._samples.dims)

    def at(self, step: int) -> Pieces:
        return self._pieces

    def count(self, pieces: Pieces) -> int:
        return self._samples.count

    def _pieces(self) -> Iterator[_Piece]:
        for numbers, weight in self._batches():
            dims = self._dims | ({self._size_name: len(numbers)} if self._size_name else {})
            yield _Piece(self._samples.batch(numbers), dims, len(numbers), weight)

    def _batches(self) -> Iterator[tuple[Array, int]]:
        size, count = self._size, self._samples.count
        for start in range(0, count, size):
            numbers = np.arange(start, min(start + size, count))
            if len(numbers) == size or self._size_name:
                yield numbers, len(numbers)
            else:
                # A batch of fixed size cannot be short, but it can repeat one sample.
                yield from ((np.full(size, sample), 1) for sample in numbers)


class _Batches:
    """The caller's own. An iterator's are kept, since it gives them only once."""

    def __init__(self, stream: Stream, read: BatchReader, name: str) -> None:
        self._stream, self._read, self._name = stream, read, name
        self._kept: list[Batch] | None = None
        if isinstance(stream, Iterable) and has_epochs(stream):
            next(self._checked(stream))  # What is wrong with all of them shows before a step.
        elif isinstance(stream, Iterable):
            self._kept = self._all_of(stream)

    def at(self, step: int) -> Pieces:
        stream, kept = self._stream, self._kept
        if not isinstance(stream, Iterable):
            with users_code(self._name):
                made = stream(step)
            with naming(f"the batch of {self._name}"):
                kept = [self._read(made)]

        def pieces() -> Iterator[_Piece]:
            batches = self._checked(stream) if isinstance(stream, Iterable) and not kept else kept
            return (_Piece(x.shard(0), x.dims, x.size, x.size) for x in batches or ())

        return pieces

    def count(self, pieces: Pieces) -> int:
        return sum(piece.weight for piece in pieces())

    def _checked(self, batches: Iterable[Any]) -> Iterator[Batch]:
        def made() -> Iterator[Any]:
            with users_code(self._name):
                yield from batches

        number = 0
        for number, batch in enumerate(made(), 1):
            with naming(f"batch {number} of {self._name}"):
                checked = self._read(batch)
            yield checked
        if not number:
            raise PreskError(Code.E9003, f"{self._name} has no batch to evaluate")

    def _all_of(self, iterator: Iterable[Any]) -> list[Batch]:
        kept, size, advice = [], 0, "give a list or a loader, which can be read again"
        for batch in islice(self._checked(iterator), MOST_KEPT + 1):
            kept.append(batch)
            size += sum(tensor.nbytes for tensor in batch.tensors)
            require_bytes(size, f"the batches of {self._name} so far", advice)
        if len(kept) > MOST_KEPT:
            message = f"{self._name} has not ended after {MOST_KEPT:,} batches"
            raise PreskError(Code.E9003, message, help=advice)
        return kept


def _free_lengths(plan: TrainingPlan) -> set[str]:
    """The dimensions that other data may give other values, such as a sequence's length."""
    tensors = plan.objective.tensors
    lengths = {var.name for ty in tensors for n in sample_type(ty).lengths for var in n.variables}
    bounds = {var.name for ty in tensors if ty.bound is not None for var in ty.bound.variables}
    sizes = {var.name for axis in plan.objective.batch_axes for var in axis.length.variables}
    return lengths - bounds - sizes - set(dimensions_of(plan.objective.tree)) - set(plan.given)


def _free_batch_size(plan: TrainingPlan) -> str | None:
    """The dimension that is the size of a batch, if nothing else depends on it."""
    objective = plan.objective
    match list({axis.length for axis in objective.batch_axes}):
        case [length] if length.constant == 0:
            match length.terms:
                case [(DimVar(name), 1)] if name in objective.own_dimensions:
                    return str(name)
    return None
