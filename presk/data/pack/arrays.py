"""Samples from NumPy's files: one array for each leaf, or one matrix with a sample in each row."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column, Layout
from presk.data.dataset import Block
from presk.data.files import StrPath
from presk.data.listeners import Note
from presk.data.reals import F64, cast
from presk.data.sources.npy import npy_tensor, npz_tensors
from presk.diag import Code, PreskError
from presk.diag.text import read_bytes


def array_block(path: StrPath, layout: Layout, note: Note) -> Block:
    """All the samples of an .npy or .npz file. Their numbers run along the first axis."""
    name = str(path)
    is_archive = read_bytes(path, limit=2) == b"PK"
    tensors = npz_tensors(path) if is_archive else {name: npy_tensor(path)}
    arrays = [tensor.load() for tensor in tensors.values()]
    columns = layout.columns
    if len(arrays) == 1 and len(columns) > 1:
        matrix = _shaped(arrays[0], (layout.elements,), name, "a row with all the leaves")
        arrays = [matrix[:, place] for _, place in layout.places()]
    elif len(arrays) != len(columns):
        raise PreskError(
            Code.E9005,
            f"{name} has {len(arrays)} arrays ({', '.join(tensors)}), "
            f"and a sample has {len(columns)} leaves",
        )
    elif len(arrays) > 1:
        note(f"{name}: the leaves are {', '.join(tensors)}, in the order they were saved")

    block = [
        _checked(_shaped(array, column.type.extents, name, str(column)), column, name)
        for array, column in zip(arrays, columns, strict=True)
    ]
    if len({len(array) for array in block}) > 1:
        counts = ", ".join(f"{key} has {len(a)}" for key, a in zip(tensors, block, strict=True))
        raise PreskError(Code.E9005, f"the arrays of {name} differ in their samples: {counts}")
    return block


def _shaped(array: NDArray[Any], extents: tuple[int, ...], name: str, what: str) -> NDArray[Any]:
    """Samples of this shape. Flat rows are accepted, and no other arrangement."""
    size = math.prod(extents)
    accepted = [extents, (size,), *([()] if size == 1 else [])]
    if array.ndim == 0 or array.shape[1:] not in accepted:
        wanted = ", ".join(["samples", *map(str, extents)])
        raise PreskError(
            Code.E9005,
            f"{name} has an array of shape {list(array.shape)}, and {what} needs [{wanted}]",
        )
    return array.reshape(len(array), *extents)


def _checked(array: NDArray[Any], column: Column, name: str) -> NDArray[Any]:
    if array.dtype.kind not in "biuf":
        raise PreskError(Code.E9004, f"{name} holds {array.dtype}, and {column} needs numbers")
    values = cast(array, F64) if column.bound is None or array.dtype.kind == "f" else array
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
            Code.E9004, f"{name}: sample {at[0]} has {values[at]}, where {column} needs {wanted}"
        )
    return values.astype(np.uint64) if column.bound and values.dtype.kind == "f" else values
