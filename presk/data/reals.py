"""Arrays of the real formats, and the one way to go between them.

Widening is exact. Narrowing rounds to nearest, ties to even, by way of binary64 and binary32.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.nearest import nearest
from presk.types.formats import BY_LIBRARY_NAME, REALS, Beyond, Format

F64: np.dtype[Any] = np.dtype(np.float64)
F32: np.dtype[Any] = np.dtype(np.float32)

# Elements converted at a time, so that the temporaries stay in the cache.
_SLICE = 1 << 16
_TINIEST = math.ulp(0.0)
_F32_NORMAL = 2.0**-126
_F32_STEP = 2.0**-149


@lru_cache
def _format(dtype: np.dtype[Any]) -> Format | None:
    format = BY_LIBRARY_NAME.get(dtype.name)
    return format if format and format in REALS and format.numpy == dtype else None


class _Formats(Mapping[np.dtype[Any], Format]):
    """The real format of each dtype that is one. Asking about NumPy's own loads no ml_dtypes."""

    def __getitem__(self, dtype: np.dtype[Any]) -> Format:
        if format := _format(dtype):
            return format
        raise KeyError(dtype)

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (format.numpy for format in REALS)

    def __len__(self) -> int:
        return len(REALS)


FORMATS = _Formats()


def _is_narrow(dtype: np.dtype[Any]) -> bool:
    return (format := _format(dtype)) is not None and format.is_narrow


def convert(array: NDArray[Any], format: Format) -> NDArray[Any]:
    """The reals of an array as a format stores them: itself, or a new row-major array.

    Elements of any other type, such as `mpfr` objects, are first rounded to binary64.
    """
    array, dtype = np.asarray(array), format.numpy
    if format.is_emulated and not (array.dtype in FORMATS and format.holds(format_of(array))):
        return _emulated(array, format)
    if array.dtype == dtype:
        return array
    if format is Format.F32 and _is_narrow(array.dtype):
        with np.errstate(all="ignore"):
            return array.astype(dtype, order="C")
    source = array.reshape(-1)
    out = np.empty(source.size, dtype)
    with np.errstate(all="ignore"):
        for start in range(0, source.size, _SLICE):
            out[start : start + _SLICE] = _cast_flat(source[start : start + _SLICE], dtype)
    return out.reshape(array.shape)


def _emulated(array: NDArray[Any], format: Format) -> NDArray[Any]:
    """The array itself if no bit of it changes, since a program may update it in place."""
    source = array.reshape(-1)
    out = np.empty(source.size, format.numpy)
    for start in range(0, source.size, _SLICE):
        rounded = nearest(convert(source[start : start + _SLICE], Format.F32), format)
        out[start : start + _SLICE] = convert(rounded, format.container)
    bits = f"u{format.size}"
    is_same = array.dtype == out.dtype and np.array_equal(source.view(bits), out.view(bits))
    return array if is_same else out.reshape(array.shape)


def format_of(array: NDArray[Any]) -> Format:
    """The format of an array that is in one."""
    return FORMATS[array.dtype]


def widen(array: NDArray[Any]) -> NDArray[Any]:
    """An array to compute with: a narrow type becomes float32, and the rest stay."""
    return convert(array, Format.F32) if _is_narrow(array.dtype) else array


def _cast_flat(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    single = _is_narrow(values.dtype) or (values.dtype.kind == "f" and values.dtype.itemsize == 4)
    values = values.astype(F32 if single else F64, copy=False)
    if dtype == F64:
        return _double(values) if single else values
    values = values if single else _single(values)
    return values if dtype == F32 else _narrow(values, FORMATS[dtype])


def _flushes_subnormals() -> bool:
    """Whether this thread's floating-point mode loses subnormals, as some libraries set it to."""
    return _TINIEST + _TINIEST == 0


def _double(values: NDArray[np.float32]) -> NDArray[np.float64]:
    out = values.astype(F64)
    if _flushes_subnormals():
        small = out == 0
        steps = values[small].view(np.uint32) & 0x7FFFFFFF
        out[small] = np.copysign(steps * _F32_STEP, out[small])
    return out


def _single(values: NDArray[np.float64]) -> NDArray[np.float32]:
    out = values.astype(F32)
    if _flushes_subnormals():
        small = np.abs(values) < _F32_NORMAL
        steps = np.rint(np.abs(values[small]) / _F32_STEP).astype(np.uint32)
        out.view(np.uint32)[small] = steps | np.signbit(values[small]).astype(np.uint32) << 31
    return out


def _narrow(values: NDArray[np.float32], format: Format) -> NDArray[Any]:
    out = values.astype(format.numpy)
    if format.beyond is Beyond.INFINITY and np.isnan(values.max()):
        # As in the kernels, a NaN keeps its sign and the top of its payload, and is made quiet.
        nans = np.isnan(values)
        bits, sign = values.view(np.uint32)[nans], format.exponent_bits + format.fraction_bits
        rest = (bits | 1 << 22) >> 23 - format.fraction_bits & (1 << sign) - 1
        out.view(f"u{format.size}")[nans] = bits >> 31 << sign | rest
    return out


def from_torch(tensor: Any) -> NDArray[Any]:
    """A PyTorch tensor's elements, in its own memory if it is on the CPU."""
    format = BY_LIBRARY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    if format is None or not format.is_narrow:
        return np.asarray(tensor.numpy(force=True))
    # PyTorch hands over only NumPy's own types.
    bits = tensor.detach().view(getattr(sys.modules["torch"], f"int{8 * format.size}"))
    return np.asarray(bits.numpy(force=True)).view(format.numpy)
