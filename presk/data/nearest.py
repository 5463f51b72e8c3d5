"""Rounding to any real type, in `f32` or `f64` arithmetic. Its twin in C is `presk_nearest`."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from presk.types.formats import ELEMENTS, Beyond, Format

# Elements rounded at a time, so that the temporaries stay in the cache.
_SLICE = 1 << 15


class Rounding(NamedTuple):
    """To a type that `f32` holds. If it saturates, all beyond the largest number becomes that."""

    format: Format
    saturate: bool = False

    @property
    def code(self) -> int:
        """The second operand of `presk_nearest`."""
        format = self.format
        widths = format.fraction_bits | format.exponent_bits << 5
        return widths | format.beyond << 9 | self.saturate << 11

    @property
    def beyond(self) -> float:
        """What overflow gives."""
        if self.saturate or self.format.beyond is Beyond.LARGEST:
            return self.format.largest
        return math.inf if self.format.beyond is Beyond.INFINITY else math.nan


@cache
def rounding_of(code: int) -> Rounding:
    formats = (*ELEMENTS, Format(f"e{code >> 5 & 15}m{code & 31}"))
    return next(x for format in formats if (x := Rounding(format, code >= 1 << 11)).code == code)


def nearest(array: NDArray[Any], format: Format, *, saturate: bool = False) -> NDArray[Any]:
    """The nearest numbers of a type, with ties to even, in a new array of the operand's dtype.

    That is `float32` or `float64`. A NaN stays one, even for a type that has none.
    """
    array = np.asarray(array)
    assert array.dtype in (np.float32, np.float64) and Format.F32.holds(format)
    source, rounding = array.reshape(-1), Rounding(format, saturate)
    out = np.empty_like(source)
    with np.errstate(all="ignore"):
        for start in range(0, source.size, _SLICE):
            out[start : start + _SLICE] = _nearest_flat(source[start : start + _SLICE], rounding)
    return out.reshape(array.shape)


def _nearest_flat(x: NDArray[Any], rounding: Rounding) -> NDArray[Any]:
    """Normal numbers are rounded as integers, which no floating-point mode affects."""
    format, real, info = rounding.format, x.dtype.type, np.finfo(x.dtype)
    size = np.abs(x)
    bits = size.view(f"u{x.itemsize}")
    if dropped := info.nmant - format.fraction_bits:
        bits = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
    out = bits.view(x.dtype).copy()
    if format.exponent_bits < info.nexp:
        # Numbers near this one are as far apart as the subnormals are.
        shift = real(math.ldexp(format.smallest, info.nmant))
        np.copyto(out, size + shift - shift, where=size < real(format.least_normal))
    np.copyto(out, real(rounding.beyond), where=out > real(format.largest))
    np.copyto(out, real(math.nan), where=size != size)
    signed: NDArray[Any] = np.copysign(out, x)
    return signed
