"""llama.cpp's block types: the values that each can hold, and its bytes.

A weight is scale · level + offset, where a group of 16 or 32 weights shares the scale and the
offset. In a block of 32 those two are `f16`. In a block of 256 they are small integers, which count
in the block's two `f16` units.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gguf.quants import IQ4_NL
from numpy.typing import NDArray

Array = NDArray[Any]


class Fields(NamedTuple):
    """What the blocks store, with a row for each block."""

    # The place of each weight's level among the type's.
    places: Array
    # The scale and the offset, or in a block of 256 their units.
    unit: Array
    offset_unit: Array
    # Of each group in a block of 256, as multiples of the units. An offset is subtracted.
    scales: Array
    offsets: Array


@dataclass(frozen=True)
class Block:
    levels: Sequence[int]
    # The block's fields in their order, each as its bytes or as `f16`.
    layout: Callable[[Fields], list[Array]]
    has_offsets: bool = False
    group: int = 32
    # The integers that the scales and offsets in a block of 256 may be.
    multiples: range | None = None

    @property
    def size(self) -> int:
        return 256 if self.multiples else self.group

    def packed(self, fields: Fields) -> NDArray[np.uint8]:
        parts = (np.ascontiguousarray(part).view(np.uint8) for part in self.layout(fields))
        return np.concatenate(list(parts), axis=1)


def _bits(values: Array, first: int, count: int, stride: int) -> Array:
    """`count` bits of each value, from bit `first` on. Values `stride` apart share a byte."""
    pieces = (values >> first).astype(np.uint8) & (2**count - 1)
    pieces = pieces.reshape(len(values), -1, 8 // count, stride)
    shifts = np.arange(0, 8, count, dtype=np.uint8)[:, None]
    return np.asarray(np.bitwise_or.reduce(pieces << shifts, axis=2)).reshape(len(values), -1)


def _five_bits(x: Fields) -> list[Array]:
    return [_bits(x.places, 4, 1, 1), _bits(x.places, 0, 4, 16)]


def _six_bit_pairs(x: Fields) -> list[Array]:
    """The units, and eight scales and offsets in 12 bytes. The last four of each are split."""
    first = [(own[:, :4] | own[:, 4:] >> 4 << 6).astype(np.uint8) for own in (x.scales, x.offsets)]
    rest = _bits(np.hstack([x.scales[:, 4:], x.offsets[:, 4:]]), 0, 4, 4)
    return [x.unit, x.offset_unit, *first, rest]


def _q2_k(x: Fields) -> list[Array]:
    pairs = _bits(np.hstack([x.scales, x.offsets]), 0, 4, 16)
    return [pairs, _bits(x.places, 0, 2, 32), x.unit, x.offset_unit]


def _q3_k(x: Fields) -> list[Array]:
    scales = [_bits(x.scales + 32, 0, 4, 8), _bits(x.scales + 32, 4, 2, 4)]
    return [_bits(x.places, 2, 1, 32), _bits(x.places, 0, 2, 32), *scales, x.unit]


def _q4_k(x: Fields) -> list[Array]:
    return [*_six_bit_pairs(x), _bits(x.places, 0, 4, 32)]


def _q5_k(x: Fields) -> list[Array]:
    return [*_six_bit_pairs(x), _bits(x.places, 4, 1, 32), _bits(x.places, 0, 4, 32)]


def _q6_k(x: Fields) -> list[Array]:
    return [_bits(x.places, 0, 4, 64), _bits(x.places, 4, 2, 32), x.scales.astype(np.int8), x.unit]


def _iq4_xs(x: Fields) -> list[Array]:
    scales = [_bits(x.scales + 32, 4, 2, 1), _bits(x.scales + 32, 0, 4, 1)]
    return [x.unit, *scales, _bits(x.places, 0, 4, 16)]


BLOCKS = {
    "Q4_0": Block(range(-8, 8), lambda x: [x.unit, _bits(x.places, 0, 4, 16)]),
    "Q4_1": Block(range(16), lambda x: [x.unit, x.offset_unit, _bits(x.places, 0, 4, 16)], True),
    "Q5_0": Block(range(-16, 16), lambda x: [x.unit, *_five_bits(x)]),
    "Q5_1": Block(range(32), lambda x: [x.unit, x.offset_unit, *_five_bits(x)], True),
    # llama.cpp's own files never hold −128, whose sign some of its kernels could not turn.
    "Q8_0": Block(range(-127, 128), lambda x: [x.unit, x.places - np.uint8(127)]),
    "IQ4_NL": Block(IQ4_NL.kvalues, lambda x: [x.unit, _bits(x.places, 0, 4, 16)]),
    "IQ4_XS": Block(IQ4_NL.kvalues, _iq4_xs, multiples=range(-32, 32)),
    "Q2_K": Block(range(4), _q2_k, True, 16, range(16)),
    "Q3_K": Block(range(-4, 4), _q3_k, False, 16, range(-32, 32)),
    "Q4_K": Block(range(16), _q4_k, True, 32, range(64)),
    "Q5_K": Block(range(32), _q5_k, True, 32, range(64)),
    "Q6_K": Block(range(-32, 32), _q6_k, False, 16, range(-128, 128)),
}
