"""The elements of a floating scaled format at rest, as the signed integers that kernels read.

An element's code is its rank among its type's numbers of one sign, with that sign. That is its bit
pattern in two's complement, so there is no −0. `presk_uncoded` in `weights.h` turns it back.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from presk.data.nearest import nearest
from presk.data.reals import convert
from presk.types.formats import Format

Doubles = NDArray[np.float64]


def uncoded(codes: NDArray[Any], fraction_bits: int) -> Doubles:
    """The elements, as multiples of their type's least positive number."""
    rank = np.abs(codes.astype(np.int32))
    doublings = np.maximum((rank >> fraction_bits) - 1, 0)
    sizes = np.ldexp((rank - (doublings << fraction_bits)).astype(np.float64), doublings)
    return np.asarray(np.copysign(sizes, codes))


def coded(multiples: Doubles, fraction_bits: int) -> NDArray[np.int8]:
    """The inverse of `uncoded`."""
    sizes = np.abs(multiples)
    doublings = np.maximum(np.frexp(sizes)[1] - 1 - fraction_bits, 0)
    rank = np.ldexp(sizes, -doublings) + (doublings << fraction_bits)
    codes: NDArray[np.int8] = np.copysign(rank, multiples).astype(np.int8)
    return codes


def single(x: Any) -> Doubles:
    return convert(convert(np.asarray(x), Format.F32), Format.F64)


class Singles:
    """The `Arithmetic` of scales. It holds `f32` values as binary64, where none is subnormal."""

    def times(self, a: Doubles, b: Doubles | float) -> Doubles:
        return single(a * b)

    def over(self, a: Doubles | float, b: Doubles | float) -> Doubles:
        return single(np.divide(a, b))

    def at_least(self, a: Doubles, least: float) -> Doubles:
        return np.maximum(a, least)

    def power_below(self, a: Doubles) -> Doubles:
        return np.where(a == 0, 0, np.ldexp(0.5, np.frexp(a)[1]))

    def rounded(self, a: Doubles, element: Format | int) -> Doubles:
        assert isinstance(element, Format)
        return nearest(a, element, saturate=True)
