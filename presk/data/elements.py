"""The elements of a leaf as a file stores them."""

from __future__ import annotations

from collections.abc import Iterator
from io import BufferedReader
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.container import Column
from presk.data.reals import FORMATS, convert
from presk.diag import Code, PreskError
from presk.types.formats import Format

# Files are read and written in pieces of about this size, to bound memory and to see Ctrl-C.
BLOCK_BYTES = 1 << 22
_INT64 = np.dtype(np.int64)


def stored_dtype(column: Column) -> np.dtype[Any]:
    return column.encoding.numpy if column.bound is None else np.dtype(f"<u{column.width}")


def as_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The bytes of an array in row-major order: a view, if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The elements of an array in row-major order, a block at a time."""
    flat = array.reshape(-1)
    step = BLOCK_BYTES // 8
    return (flat[start : start + step] for start in range(0, flat.size, step))


def read_array(
    file: BufferedReader, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """The next elements of a file, whose length was checked before."""
    array = np.empty(shape, dtype)
    for piece in pieces(array):
        if file.readinto(as_bytes(piece).data) != piece.nbytes:
            raise PreskError(Code.E9003, f"{name} got shorter while it was being read")
    return array


def first_outside(indices: NDArray[Any], bound: int) -> tuple[int, ...] | None:
    """The position of the first index that is negative or not below the bound."""
    if not indices.size:
        return None
    if indices.dtype is _INT64 and bound <= 2**63:
        # Read without its sign, a negative index is above the bound, so a call makes one pass.
        unsigned = indices.view(np.uint64)
        is_inside = unsigned.item(unsigned.argmax()) < bound
    else:
        is_inside = int(indices.min()) >= 0 and int(indices.max()) < bound
    return None if is_inside else first_true((indices < 0) | (indices >= bound))


def first_true(mask: NDArray[Any]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def encode_reals(values: NDArray[Any], encoding: Format, what: str) -> NDArray[Any]:
    """Reals in an encoding that holds them exactly. Multiprecision ones count as binary64."""
    if values.dtype not in FORMATS:
        values = convert(values, Format.F64)
    stored = convert(values, encoding)
    if not encoding.holds(FORMATS[values.dtype]):
        exact = convert(values, Format.F64)
        changed = (convert(stored, Format.F64) != exact) & ~np.isnan(exact)
        if changed.any():
            raise PreskError(
                Code.E9004,
                f"{what} holds {float(exact[changed][0])!r}, "
                f"which {encoding} cannot store without rounding",
                help="choose a wider encoding; a realization rounds values as they are loaded",
            )
    return stored


def encode(values: NDArray[Any], column: Column) -> NDArray[Any]:
    """Elements of a leaf, in any shape, as the file stores them."""
    if column.bound is None:
        return encode_reals(values, column.encoding, str(column))
    if values.dtype.kind == "b":
        values = values.astype(np.uint8)
    if values.size and values.dtype.kind not in "iu":
        raise PreskError(Code.E9005, f"{column} needs integers, not {values.dtype}")
    if (at := first_outside(values, column.bound)) is not None:
        raise PreskError(Code.E9004, f"the index {values[at]} is out of range for {column}")
    return values.astype(stored_dtype(column), copy=False)
