"""A tensor of a source, which is described at once and read when it is needed."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.elements import pieces
from presk.data.reals import FORMATS, convert
from presk.diag import Code, PreskError, limits
from presk.types.formats import ENCODINGS, Format

# The element types that weights may have, under the names that safetensors gives them.
REAL_TYPES = {format.name: format for format in ENCODINGS}


@dataclass(frozen=True)
class Tensor:
    """`element` is a key of `REAL_TYPES`, or the source's own name for another type."""

    shape: tuple[int, ...]
    element: str
    load: Callable[[], NDArray[Any]]


def element_name(dtype: np.dtype[Any]) -> str:
    if dtype in FORMATS:
        return FORMATS[dtype].name
    return f"F{8 * dtype.itemsize}" if dtype.kind == "f" else str(dtype)


def equal_reals(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return np.array_equal(convert(a, Format.F64), convert(b, Format.F64), equal_nan=True)


def same_reals(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors hold the same reals, in whichever types."""
    if a.shape != b.shape or not {a.element, b.element} <= REAL_TYPES.keys():
        return False
    return all(map(equal_reals, pieces(a.load()), pieces(b.load())))


def check_shape(shape: tuple[int, ...], what: str) -> None:
    """Refuse a declared shape that no array can have."""
    if len(shape) > limits.AXES:
        raise PreskError(Code.E9002, f"{what} has {len(shape)} axes; the limit is {limits.AXES}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > limits.ELEMENTS:
        raise PreskError(
            Code.E9002, f"{what} has the shape {list(shape)}; a tensor has 0 to 2^48 elements"
        )
