"""Samples from NumPy's files: one array for each leaf, or one matrix with a sample in each row."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column, Layout
from presk.data.dataset import Block, samples_per_block
from presk.data.decimals import listed
from presk.data.files import StrPath
from presk.data.listeners import Note
from presk.data.reals import convert
from presk.data.sources.npy import npy_tensor, npz_tensors
from presk.diag import Code, PreskError, limits
from presk.diag.spelling import option
from presk.diag.text import read_bytes
from presk.types.formats import Format


def array_samples(
    path: StrPath, layout: Layout, chosen: Sequence[str] | None, note: Note
) -> tuple[int, Iterator[Block]]:
    """The number of samples in an .npy or .npz file, along its arrays' first axis, and the samples.

    `chosen` names the arrays of an archive, if not all of them count.
    """
    name = str(path)
    is_archive = read_bytes(path, limit=2) == b"PK"
    tensors = npz_tensors(path) if is_archive else {name: npy_tensor(path)}
    keys = list(tensors if chosen is None else chosen)
    if absent := [key for key in keys if key not in tensors]:
        message = f"{name} has no array `{absent[0]}`"
        raise PreskError(Code.E9005, message, notes=[f"its arrays are {listed(list(tensors))}"])
    columns = layout.columns
    if len(keys) not in (1, len(columns)):
        raise PreskError(
            Code.E9005,
            f"{name} {'has' if chosen is None else 'gives'} {len(keys)} arrays ({listed(keys)}), "
            f"and a sample has {len(columns)} leaves",
            help=f"{option('columns')} picks an array for each leaf",
        )
    if len(keys) > 1 and chosen is None:
        note(f"{name}: the leaves are {listed(keys)}, in the order they were saved")

    arrays = [tensors[key].load() for key in keys]
    if len(arrays) < len(columns):
        matrix = _shaped(arrays[0], (layout.elements,), name, "a row with all the leaves")
        arrays = [matrix[:, place] for _, place in layout.places()]
    arrays = [
        _shaped(array, column.type.extents, name, str(column))
        for array, column in zip(arrays, columns, strict=True)
    ]
    if len({len(array) for array in arrays}) > 1:
        counts = listed([f"{key} has {len(a)}" for key, a in zip(keys, arrays, strict=True)])
        raise PreskError(Code.E9005, f"the arrays of {name} differ in their samples: {counts}")
    return len(arrays[0]), _blocks(arrays, layout, name)


def _blocks(arrays: Block, layout: Layout, name: str) -> Iterator[Block]:
    # A file's length does not limit how many empty samples it has.
    step = samples_per_block(layout) if layout.size else limits.ELEMENTS
    for start in range(0, len(arrays[0]), step):
        yield [
            _checked(array[start : start + step], start, column, name)
            for array, column in zip(arrays, layout.columns, strict=True)
        ]


def _shaped(array: NDArray[Any], extents: tuple[int, ...], name: str, what: str) -> NDArray[Any]:
    """Samples of this shape. Flat rows are accepted, and no other arrangement."""
    if array.dtype.kind not in "biuf":
        raise PreskError(Code.E9004, f"{name} holds {array.dtype}, and {what} needs numbers")
    size = math.prod(extents)
    accepted = [extents, (size,), *([()] if size == 1 else [])]
    if array.ndim == 0 or array.shape[1:] not in accepted:
        wanted = ", ".join(["samples", *map(str, extents)])
        raise PreskError(
            Code.E9005,
            f"{name} has an array of shape {list(array.shape)}, and {what} needs [{wanted}]",
        )
    return array.reshape(len(array), *extents)


def _checked(array: NDArray[Any], first: int, column: Column, name: str) -> NDArray[Any]:
    """The elements of the samples from number `first` on, in a type that can be stored."""
    values = (
        convert(array, Format.F64) if column.bound is None or array.dtype.kind == "f" else array
    )
    if column.bound is None:
        wrong, wanted = ~np.isfinite(values), "a finite number"
    else:
        limit = min(column.bound, 2**64)
        values = values.astype(np.uint8) if values.dtype.kind == "b" else values
        wrong = ~((values >= 0) & (values < limit) & (values == np.round(values)))
        wanted = f"a natural number below {limit}"
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise PreskError(
            Code.E9004,
            f"{name}: sample {first + at[0]} has {values[at]}, where {column} needs {wanted}",
        )
    return values.astype(np.uint64) if column.bound and values.dtype.kind == "f" else values
