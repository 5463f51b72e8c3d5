"""Datasets: `.psk.d` files of a closed type, read on demand and written a block at a time."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Layout, header_bytes, parse_header
from presk.data.elements import BLOCK_BYTES, as_bytes, encode, first_outside, stored_dtype
from presk.data.files import StrPath, atomic_write, reading, reason
from presk.data.listeners import Progress, ignore
from presk.data.matching import batch_axis
from presk.data.sample_types import parse_closed_type
from presk.diag import Code, PreskError
from presk.types import TensorType, Type, leaves, unflatten
from presk.types.formats import Format

# One array for each leaf of the sample type, with a first axis that runs over samples.
Block = Sequence[NDArray[Any]]
Numbers = Sequence[int] | NDArray[np.int64]

_INT64_END = 2**63


class Dataset:
    """An open file of samples. It keeps reading the same file, even if another takes its name."""

    def __init__(self, path: StrPath) -> None:
        with reading(path) as file:
            self.header = parse_header(file, str(path))
            self.type = self.header.sample
            self.layout = self.header.layout(self.type)
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def count(self) -> int:
        return self.header.count

    def batch(self, numbers: Numbers, batch: Type) -> Any:
        """The value of a batch type that `match_batch` accepted: sample `numbers[j]` at index j.

        Indices and masks are int64. Reals are in the format that the file has them in.
        """
        arrays = []
        parts = zip(self.layout.columns, self.read(numbers), leaves(batch), strict=True)
        for column, array, leaf in parts:
            assert isinstance(leaf.type, TensorType)
            position = batch_axis(leaf.type)
            assert position is not None
            if column.bound is not None and column.bound > _INT64_END:
                self._check(array, _INT64_END, numbers, f"a signed 64-bit index, in {column}")
            dtype = array.dtype if column.bound is None else np.int64
            arrays.append(np.ascontiguousarray(np.moveaxis(array, 0, position), dtype))
        return unflatten(batch, arrays)

    def read(self, numbers: Numbers) -> Block:
        """These samples, in the types of the file's elements, with their indices checked."""
        rows = self._rows(numbers)
        block = []
        for column in self.layout.columns:
            own = rows[:, column.offset : column.end].copy().reshape(-1)
            array = own.view(stored_dtype(column)).reshape(len(rows), *column.type.extents)
            if column.bound is not None:
                self._check(array, column.bound, numbers, str(column))
            block.append(array)
        return block

    def blocks(self, count: int, progress: Progress = ignore) -> Iterator[Block]:
        """The first `count` samples, a few megabytes at a time."""
        step = samples_per_block(self.layout)
        for start in range(0, count, step):
            progress(start / count)
            yield self.read(np.arange(start, min(start + step, count)))

    def _check(self, indices: NDArray[Any], bound: int, numbers: Numbers, what: str) -> None:
        if (at := first_outside(indices, bound)) is not None:
            raise PreskError(
                Code.E9004,
                f"sample {numbers[at[0]]} of {self.header.name} has the index {indices[at]}, "
                f"which is out of range for {what}",
            )

    def _rows(self, numbers: Numbers) -> NDArray[np.uint8]:
        """The bytes of each sample. Neighbouring samples take one read."""
        wanted = np.asarray(numbers)
        if (at := first_outside(wanted, self.count)) is not None:
            raise PreskError(
                Code.E9003,
                f"{self.header.name} has {self.count} samples, so there is no sample {wanted[at]}",
            )
        rows = np.empty((len(wanted), self.layout.size), np.uint8)
        if rows.size:
            breaks = np.flatnonzero(np.diff(wanted) != 1) + 1
            for first, end in pairwise([0, *breaks.tolist(), len(wanted)]):
                offset = self.header.start + int(wanted[first]) * self.layout.size
                self._fill(rows[first:end].reshape(-1).data, offset)
        return rows

    def _fill(self, rest: memoryview, offset: int) -> None:
        name = self.header.name
        while rest:
            try:
                got = os.preadv(self._descriptor, [rest[:BLOCK_BYTES]], offset)
            except OSError as error:
                raise PreskError(Code.E9003, f"cannot read {name}: {reason(error)}") from None
            if not got:
                raise PreskError(Code.E9003, f"{name} got shorter while it was being read")
            rest, offset = rest[got:], offset + got


def samples_per_block(layout: Layout) -> int:
    return max(1, BLOCK_BYTES // max(8, layout.size))


def write_dataset(
    path: StrPath,
    type_text: str,
    count: int,
    blocks: Iterable[Block],
    encodings: Sequence[Format] | None = None,
    progress: Progress = ignore,
) -> None:
    """Write `count` samples, which come in blocks. Reals are binary64 unless `encodings` differ."""
    ty = parse_closed_type(type_text, "the sample type")
    layout = Layout.of(ty, encodings)
    step = samples_per_block(layout)
    written = 0
    with atomic_write(path) as file:
        file.write(header_bytes(type_text, count, layout))
        for block in blocks:
            length = _length(block, layout)
            for start in range(0, length if layout.size else 0, step):
                progress((written + start) / count)
                file.write(_interleave([array[start : start + step] for array in block], layout))
            written += length
        assert written == count, f"{count} samples were announced, and {written} came"


def _length(block: Block, layout: Layout) -> int:
    """The number of samples in a block that has the leaves and shapes of the layout."""
    if len(block) != len(layout.columns):
        raise PreskError(
            Code.E9005, f"a sample has {len(layout.columns)} leaves, and {len(block)} were given"
        )
    length = len(block[0]) if block[0].ndim else 0
    for column, array in zip(layout.columns, block, strict=True):
        expected = (length, *column.type.extents)
        if array.shape != expected:
            raise PreskError(
                Code.E9005,
                f"{length} samples of {column} need the shape {list(expected)}, "
                f"not {list(array.shape)}",
            )
    return length


def _interleave(block: Block, layout: Layout) -> memoryview:
    rows = np.empty((len(block[0]), layout.size), np.uint8)
    for column, array in zip(layout.columns, block, strict=True):
        part = rows[:, column.offset : column.end]
        part[:] = as_bytes(encode(array, column)).reshape(part.shape)
    return rows.reshape(-1).data
