"""One compressed matrix, and the reals that it denotes.

A matrix has a line of `depth` weights for each column of a product's result:

    weights[column] = hadamard(integers[column] · scales[column]) · gains
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from presk.diag import Code, PreskError

Grid = Literal["even", "normal"]
GRIDS: tuple[Grid, ...] = get_args(Grid)

# Columns rest in panels, and their integers in chunks along the depth. Both are padded.
PANEL = CHUNK = 32
MAX_GROUP, MAX_ROTATION = 1024, 256
# Every part of a stored leaf is a multiple of this many bytes.
LINE = 64
DESCRIPTOR_BYTES = 2 * LINE
_COLUMNS_AT_ONCE = 128

# Lloyd's algorithm on runs of 64 normal draws, each with the best scale of either sign. Their
# squared error is 12 to 23 % below that of evenly spaced levels.
_NORMAL_LEVELS = {
    2: "-127 -40 28 105",
    3: "-127 -76 -43 -16 9 35 64 103",
    4: "-127 -96 -76 -59 -45 -32 -19 -8 4 15 27 40 54 69 87 111",
    5: """-127 -114 -98 -87 -78 -70 -62 -55 -48 -41 -35 -29 -23 -17 -11 -5
          1 7 13 18 24 30 37 43 50 57 64 72 81 90 101 115""",
    6: """-127 -119 -112 -105 -99 -93 -88 -84 -79 -75 -71 -67 -63 -60 -56 -52
          -49 -46 -42 -39 -36 -33 -30 -27 -24 -21 -18 -15 -12 -9 -6 -4
          -1 2 5 8 11 14 17 20 23 26 29 32 35 38 41 44
          48 51 54 58 62 65 69 73 78 82 86 91 96 102 108 115""",
}


def padded(length: int, unit: int) -> int:
    return -(-length // unit) * unit


@dataclass(frozen=True)
class Scheme:
    """How one matrix is compressed."""

    bits: int
    # The weights of a column that share a scale. The last group may be shorter.
    group: int = 64
    # The length of the runs that a Hadamard matrix mixes. With 1, none does.
    rotation: int = 1
    # How the levels are spaced. At 7 and 8 bits they are always even.
    grid: Grid = "normal"
    # Whether each position along the depth has a factor of its own.
    gains: bool = False

    def __post_init__(self) -> None:
        turns = [1 << k for k in range(MAX_ROTATION.bit_length())]
        groups = range(CHUNK, MAX_GROUP + 1, CHUNK)
        for name, allowed, wanted in (
            ("bits", range(2, 9), "from 2 to 8"),
            ("group", groups, f"a multiple of {CHUNK} up to {MAX_GROUP}"),
            ("rotation", turns, f"a power of two up to {MAX_ROTATION}"),
            ("grid", GRIDS, "`even` or `normal`"),
        ):
            if (value := getattr(self, name)) not in allowed:
                raise PreskError(Code.E9005, f"`{name}` is {wanted}, not {value!r}")

    @cached_property
    def levels(self) -> NDArray[np.int8]:
        """The integers that a weight may have, ascending. A weight rests as its rank here."""
        if self.grid == "normal" and self.bits in _NORMAL_LEVELS:
            return np.array(_NORMAL_LEVELS[self.bits].split(), np.int8)
        return np.arange(-(1 << self.bits - 1), 1 << self.bits - 1, dtype=np.int8)

    @property
    def norm(self) -> np.float32:
        """What makes the sums and differences of `butterflies` a rotation."""
        return np.float32(1 / math.sqrt(self.rotation))

    def nearest(self, x: NDArray[Any]) -> NDArray[np.int8]:
        """The nearest level to each number."""
        levels = self.levels.astype(np.float32)
        return self.levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, x)]

    def groups(self, depth: int) -> int:
        return -(-depth // self.group)

    def gains_bytes(self, depth: int) -> int:
        return padded(2 * depth, LINE) * self.gains

    def panel_bytes(self, depth: int) -> int:
        return PANEL * (2 * self.groups(depth) + padded(depth, CHUNK) * self.bits // 8)

    def nbytes(self, columns: int, depth: int) -> int:
        """All that a matrix of this size adds to a file."""
        panels = -(-columns // PANEL) * self.panel_bytes(depth)
        return DESCRIPTOR_BYTES + self.gains_bytes(depth) + panels

    def require_fit(self, depth: int) -> None:
        if depth % self.rotation:
            message = f"a rotation of {self.rotation} does not divide the depth, {depth}"
            raise PreskError(Code.E9005, message)


@dataclass(frozen=True, eq=False)
class Matrix:
    scheme: Scheme
    # [columns, depth], each one of the scheme's levels.
    integers: NDArray[np.int8]
    # [columns, groups], of either sign.
    scales: NDArray[np.float16]
    # [depth], if the scheme has them.
    gains: NDArray[np.float16] | None = None

    def __post_init__(self) -> None:
        columns, depth = self.integers.shape
        self.scheme.require_fit(depth)
        wanted = {
            "integers": ("int8", (columns, depth)),
            "scales": ("float16", (columns, self.scheme.groups(depth))),
            "gains": ("float16", (depth,)) if self.scheme.gains else None,
        }
        for name, form in wanted.items():
            array = getattr(self, name)
            if (has := None if array is None else (array.dtype.name, array.shape)) != form:
                raise PreskError(Code.E9005, f"the {name} must be {form}, and are {has}")

    def wide_scales(self) -> NDArray[np.float32]:
        """[groups, columns]"""
        return np.ascontiguousarray(self.scales.T, np.float32)

    def dense(self) -> NDArray[np.float32]:
        """[columns, depth]. `compressed.h` has the same operations in `f32`, in the same order."""
        scheme, (columns, depth) = self.scheme, self.integers.shape
        out, scales = np.empty((columns, depth), np.float32), self.wide_scales()
        with np.errstate(invalid="ignore"):
            for first in range(0, columns, _COLUMNS_AT_ONCE):
                own = slice(first, first + _COLUMNS_AT_ONCE)
                values = np.repeat(scales[:, own] * scheme.norm, scheme.group, axis=0)[:depth]
                values *= self.integers[own].T
                butterflies(values, scheme.rotation)
                if self.gains is not None:
                    values *= self.gains.astype(np.float32)[:, None]
                out[own] = values.T
        return out


def butterflies(x: NDArray[np.float32], run: int) -> None:
    """Sylvester's Hadamard matrix on each run of the first axis, in place, neighbours first."""
    assert x.flags.c_contiguous
    for apart in (1 << k for k in range(run.bit_length() - 1)):
        pairs = x.reshape(len(x) // (2 * apart), 2, apart, *x.shape[1:])
        first, second = pairs[:, 0], pairs[:, 1]
        difference = first - second
        first += second
        second[...] = difference


def rotated(x: NDArray[Any], run: int) -> NDArray[Any]:
    """Each run of the last axis, rotated. It is its own inverse, and its last bits are BLAS's."""
    butterflies(signs := np.eye(run, dtype=np.float32), run)
    turn = signs.astype(np.result_type(x, np.float32)) / math.sqrt(run)
    return np.asarray((x.reshape(-1, run) @ turn).reshape(x.shape))
