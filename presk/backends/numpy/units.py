"""A tensor core's sum on NumPy arrays, step by step as docs/tensor_cores.md defines it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from presk.data.reals import widen
from presk.lowering.graph.elements import Array
from presk.types.formats import Format
from presk.types.units import TensorCore

# The bytes of temporary arrays that a block takes for each of its outputs.
WORKING_BYTES = 64


def summed_on(unit: TensorCore, a: Array, b: Array, axes: int) -> Array:
    """The sum of `a * b` over their first so many axes, in row-major order."""
    terms = list(np.ndindex(a.shape[:axes]))
    total = np.zeros(a.shape[axes:], np.float32)
    for first in range(0, math.prod(a.shape[:axes]), unit.length):
        block = terms[first : first + unit.length]
        total = added(unit, [_once(a[k]) for k in block], [_once(b[k]) for k in block], total)
    return total


def added(unit: TensorCore, a: Sequence[Array], b: Sequence[Array], c: Array) -> Array:
    """The next c, after one block of terms. Each of these steps is exact in binary64."""
    with np.errstate(all="ignore"):
        left, right = ([widen(x).astype(np.float64) for x in side] for side in (a, b))
        plain = c.astype(np.float64)
        top = np.maximum(_exponent(plain, Format.F32), unit.least)
        for x, y in zip(left, right, strict=True):
            plain = plain + x * y
            top = np.maximum(top, _exponent(x, unit.left) + _exponent(y, unit.right))
        scale = np.ldexp(1.0, unit.aligned_bits - top)
        units = np.trunc(c * scale)
        for x, y in zip(left, right, strict=True):
            units = units + np.trunc(x * y * scale)
        total = units / scale
        last = np.ldexp(1.0, np.maximum(_exponent(total, Format.F32), -126) - unit.kept_bits)
        kept = np.trunc(total / last) * last + 0.0
        return np.where(np.isfinite(plain), kept, plain).astype(np.float32)


def _exponent(x: Array, format: Format) -> Array:
    """That of a zero is too small to count, even in a product."""
    return np.where(x == 0, -1024, np.maximum(np.frexp(x)[1] - 1, format.least_exponent))


def _once(x: Array) -> Array:
    """Without its repetitions, which broadcasting brings back."""
    x = np.asarray(x)
    return x[(*(slice(None if stride else 1) for stride in x.strides), ...)]
