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
from presk.lowering.realize.codes import Doubles, Singles, coded, single, uncoded
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format
from presk.types.scaled import Scaled, elements, own_scale, tensor_scale

# Elements handled at a time, so that the binary64 temporaries stay small.
_BLOCK = 1 << 17
_LEAST_F32_EXPONENT = -149


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of `shape`, whose element is its integer times the scale of its channel.

    `integers` is flat and row-major: int8, or for 4 bits uint8 with two two's-complement elements
    each, the one of even index in the low nibble. `scales` is float32, and has `shape` with the
    number of runs in place of the length of `axis`. `group` is the length of a full run. With
    `fraction_bits` the integers are codes, and what they stand for is multiplied.
    """

    shape: tuple[int, ...]
    bits: int
    axis: int
    group: int
    integers: NDArray[Any]
    scales: NDArray[np.float32]
    fraction_bits: int = 0

    @staticmethod
    def of(
        integers: NDArray[np.int8],
        scales: NDArray[np.float32],
        bits: int,
        axis: int,
        group: int,
        fraction_bits: int = 0,
    ) -> Quantized:
        """From one integer for each element."""
        flat = integers.reshape(-1)
        held = flat if bits == 8 else _pack(flat)
        return Quantized(integers.shape, bits, axis, group, held, scales, fraction_bits)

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
            own = integers[block]
            multiples = uncoded(own, self.fraction_bits) if self.fraction_bits else own
            # The product is exact in binary64, so rounding it gives the one `f32` product.
            out[block] = convert(
                multiples * convert(scales[block], Format.F64)[:, runs], Format.F32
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

    source = _around(weights, axis)
    integers = np.zeros(source.shape, np.int8)
    scales = np.zeros(
        (*weights.shape[:axis], -(-length // group), *weights.shape[axis + 1 :]), Format.F32.numpy
    )
    given = None if known is None else _around(known, axis)
    if quant.scaled:
        tops = _tops(source, quant.tensors(weights.shape), quant, path)
        _fill_scaled(integers, _around(scales, axis), source, quant.scaled, group, tops, given)
    else:
        _fill_integers(integers, _around(scales, axis), source, quant, group, path, given)
    integers = integers.reshape(weights.shape)
    return Quantized.of(integers, scales, quant.bits, axis, group, quant.fraction_bits)


def _fill_integers(
    integers: NDArray[np.int8],
    scales: NDArray[np.float32],
    source: NDArray[Any],
    quant: Quant,
    group: int,
    path: str,
    known: NDArray[np.float32] | None,
) -> None:
    """All have three axes."""
    limit, (starts, runs) = 2 ** (quant.bits - 1) - 1, _runs(source.shape[1], group)
    for block in _blocks(source.shape):
        values = convert(source[block], Format.F64)
        peaks = np.maximum.reduceat(np.abs(values), starts, axis=1)
        chosen = _scale(peaks, limit, quant.scheme) if known is None else known[block]
        narrow = convert(chosen, Format.F32)
        wide = convert(narrow, Format.F64)
        if not np.isfinite(peaks).all() or not np.isfinite(convert(wide * limit, Format.F32)).all():
            raise _unstorable(path, quant, values)
        scales[block] = narrow
        divisors = np.where(wide == 0, np.inf, wide)[:, runs]
        with np.errstate(under="ignore"):
            integers[block] = np.clip(np.rint(values / divisors), -limit, limit)


def _runs(length: int, group: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each run starts, and the run of each position."""
    return np.arange(0, length, group), np.arange(length) // group


def _unstorable(path: str, quant: Quant, values: NDArray[np.float64]) -> PreskError:
    return PreskError(
        Code.E7001,
        f"`{path}` cannot be stored as {quant.name}: it holds {_worst(values)}",
        help=f"{'scaled' if quant.scaled else 'integer'} weights stand for finite f32 values",
    )


def _tops(source: NDArray[Any], tensors: int, quant: Quant, path: str) -> Doubles:
    """For each position of the first of three axes, the largest magnitude in its tensor."""
    tops = np.zeros(len(source))
    for block in _blocks(source.shape):
        values = convert(source[block], Format.F64)
        peaks = single(np.abs(values).max(axis=(1, 2)))
        if not np.isfinite(peaks).all():
            raise _unstorable(path, quant, values)
        tops[block[0]] = np.maximum(tops[block[0]], peaks)
    if not tops.size:
        return tops
    return np.repeat(tops.reshape(tensors, -1).max(axis=1), len(source) // tensors)


def _fill_scaled(
    codes: NDArray[np.int8],
    scales: NDArray[np.float32],
    source: NDArray[Any],
    format: Scaled,
    group: int,
    tops: Doubles,
    known: NDArray[np.float32] | None,
) -> None:
    """All have three axes. A stored scale has the tensor's in it, and the least element."""
    m, element = Singles(), format.element
    assert isinstance(element, Format)
    starts, runs = _runs(source.shape[1], group)
    for block in _blocks(source.shape):
        values, top = single(source[block]), tops[block[0], None, None]
        outer = tensor_scale(m, format, top) if format.scaling == "nv" else None
        if known is not None:
            scale, outer = convert(known[block], Format.F64) / element.smallest, None
        else:
            peaks = np.maximum.reduceat(np.abs(values), starts, axis=1)
            shared = np.broadcast_to(top, peaks.shape) if format.scaling == "tensor" else peaks
            scale = own_scale(m, format, shared, outer)
        whole = scale if outer is None else m.times(scale, outer)
        scales[block] = convert(whole * element.smallest, Format.F32)
        with np.errstate(under="ignore"):
            rounded = elements(m, format, values, scale[:, runs], outer)
        codes[block] = coded(rounded / element.smallest, element.fraction_bits)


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
