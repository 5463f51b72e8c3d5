"""Arrays in the storage formats of a realization."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.reals import BF16, F32, F64, cast, widen
from presk.lowering.realize.realization import Format

__all__ = ["BF16", "convert", "dtype_of", "format_of", "widen"]

_DTYPES = {Format.F64: F64, Format.F32: F32, Format.BF16: BF16}
_FORMATS = {dtype: format for format, dtype in _DTYPES.items()}


def dtype_of(format: Format) -> np.dtype[Any]:
    return _DTYPES[format]


def format_of(array: NDArray[Any]) -> Format:
    """The format of an array that is in one."""
    return _FORMATS[array.dtype]


def convert(array: NDArray[Any], format: Format) -> NDArray[Any]:
    """Reals of any type, `mpfr` included, as a format stores them. It copies only to change them.

    Narrowing goes through every type on the way: exact real, `f64`, `f32`, `bf16`.
    """
    return cast(array, _DTYPES[format])
