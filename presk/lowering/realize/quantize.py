"""Parameters stored as integers, with one `f32` scale for each channel.

A channel is one run of `group` elements along one axis, at one index of all the other axes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.reals import convert
from presk.diag import Code, PreskError
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format

# Elements handled at a time, so that the binary64 temporaries stay small.
_BLOCK = 1 << 17
_LEAST_F32_EXPONENT = -149


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of `shape`, whose element is its integer times the scale of its channel.

    `integers` is flat and row-major: int8, or for 4 bits uint8 with two two's-complement elements
    each, the one of even index in the low nibble. `scales` is float32, and has `shape` with the
    number of runs in place of the length of `axis`. `group` is the length of a full run.
    """

    shape: tuple[int, ...]
    bits: int
    axis: int
    group: int
    integers: NDArray[Any]
    scales: NDArray[np.float32]

    @staticmethod
    def of(
        integers: NDArray[np.int8], scales: NDArray[np.float32], bits: int, axis: int, group: int
    ) -> Quantized:
        """From one integer for each element."""
        flat = integers.reshape(-1)
        return Quantized(
            integers.shape, bits, axis, group, flat if bits == 8 else _pack(flat), scales
        )

    @property
    def nbytes(self) -> int:
        return self.integers.nbytes + self.scales.nbytes

    def unpacked(self) -> NDArray[np.int8]:
        """The integers, one for each element."""
        if self.bits == 8:
            return self.integers.reshape(self.shape)
        return from_nibbles(self.integers).reshape(-1)[: math.prod(self.shape)].reshape(self.shape)

    def dequantize(self) -> NDArray[np.float32]:
        """The weights that the integers denote."""
        integers, scales = _around(self.unpacked(), self.axis), _around(self.scales, self.axis)
        out = np.empty(integers.shape, Format.F32.numpy)
        runs = np.arange(integers.shape[1]) // self.group
        for block in _blocks(integers.shape):
            # The product is exact in binary64, so rounding it gives the one `f32` product.
            out[block] = convert(
                integers[block] * convert(scales[block], Format.F64)[:, runs], Format.F32
            )
        return out.reshape(self.shape)


def quantize(
    weights: NDArray[Any], quant: Quant, path: str, known: NDArray[np.float32] | None = None
) -> Quantized:
    """The integers and scales of the parameter `path`. `quant.over` is a position.

    With the scales `known`, dequantized weights give back the very integers that they came from.
    """
    assert isinstance(quant.over, int), "`leaf_formats` turns an axis name into a position"
    axis = range(weights.ndim)[quant.over]
    length = weights.shape[axis]
    group = max(1, min(quant.group or length, length))
    limit = 2 ** (quant.bits - 1) - 1
    starts, runs = np.arange(0, length, group), np.arange(length) // group

    source = _around(weights, axis)
    integers = np.zeros(source.shape, np.int8)
    scales = np.zeros(
        (*weights.shape[:axis], len(starts), *weights.shape[axis + 1 :]), Format.F32.numpy
    )
    for block in _blocks(source.shape):
        values = convert(source[block], Format.F64)
        peaks = np.maximum.reduceat(np.abs(values), starts, axis=1)
        chosen = (
            _scale(peaks, limit, quant.scheme) if known is None else _around(known, axis)[block]
        )
        narrow = convert(chosen, Format.F32)
        wide = convert(narrow, Format.F64)
        if not np.isfinite(peaks).all() or not np.isfinite(convert(wide * limit, Format.F32)).all():
            raise PreskError(
                Code.E7001,
                f"`{path}` cannot be stored as int{quant.bits}: it holds {_worst(values)}",
                help="integer weights stand for finite f32 values",
            )
        _around(scales, axis)[block] = narrow
        divisors = np.where(wide == 0, np.inf, wide)[:, runs]
        with np.errstate(under="ignore"):
            integers[block] = np.clip(np.rint(values / divisors), -limit, limit)

    return Quantized.of(integers.reshape(weights.shape), scales, quant.bits, axis, group)


def from_nibbles(pairs: NDArray[Any]) -> NDArray[np.int8]:
    """The two integers of each byte, on a new last axis."""
    # Shifting a signed byte to the right extends the sign of its high nibble.
    return np.stack([pairs << 4, pairs], axis=-1).view(np.int8) >> 4


def _scale(peaks: NDArray[np.float64], limit: int, scheme: str) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        if scheme == "absmax":
            return peaks / limit
        # With peak = f·2^e and limit = g·2^d, the least power is 2^(e − d), or twice that if f > g.
        fraction, exponent = np.frexp(peaks)
        limit_fraction, limit_exponent = math.frexp(limit)
        power = exponent - limit_exponent + (fraction > limit_fraction)
        return np.where(peaks == 0, 0.0, np.ldexp(1.0, np.maximum(power, _LEAST_F32_EXPONENT)))


def _worst(values: NDArray[np.float64]) -> str:
    worst = float(values.flat[np.argmax(np.abs(values))])
    return "a NaN" if math.isnan(worst) else repr(worst)


def _pack(integers: NDArray[np.int8]) -> NDArray[Any]:
    bits = integers.view(np.uint8)
    packed = bits[0::2] & 0x0F
    packed[: bits.size // 2] |= bits[1::2] << 4
    return packed


def _around(array: NDArray[Any], axis: int) -> NDArray[Any]:
    """An array with three axes: all those before `axis`, that one, and all those after it."""
    shape = array.shape
    return array.reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice, slice]]:
    """Parts of an array with three axes, each of which has the whole of the middle one."""
    outer, length, inner = shape
    if 0 in shape:
        return
    columns = min(inner, max(1, _BLOCK // length))
    rows = max(1, _BLOCK // (length * columns))
    for row in range(0, outer, rows):
        for column in range(0, inner, columns):
            yield slice(row, row + rows), slice(None), slice(column, column + columns)
