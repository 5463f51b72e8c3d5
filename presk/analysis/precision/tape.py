"""Arrays of float64 that remember how they were made, so that cotangents can flow back.

The compiler's differentiation cannot stand in for this. It works on primitives, whereas each
rounding inside a `softmax` needs a cotangent of its own. It also stops at `stop_grad`, which errors
pass through, and has no rule for the adjoints of which a gradient's entry is made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from presk.core.algebra import Position

Array = NDArray[Any]


@dataclass(frozen=True)
class Rounding:
    """A result's rounding error on a machine, in units of the unit roundoff.

    `sizes` gives each element's ceiling and variance. `count` operations may underflow.
    """

    sizes: Callable[[], tuple[Array, Array]]
    count: int = 1


class Cell:
    """`back` hands a cotangent on to the operands. `sources` numbers the values it copies."""

    __slots__ = ("_owns", "array", "back", "cotangent", "rounding", "sources")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.back: Callable[[Array], None] | None = None
        self.cotangent: Array | None = None
        self.rounding: Rounding | None = None
        self.sources: frozenset[int] = frozenset()
        self._owns = False

    def add(self, cotangent: Array) -> None:
        """The first contribution is shared with its giver, and copied only if another comes."""
        if self.cotangent is None:
            self.cotangent = cotangent
        else:
            total = self.accumulator()
            total += cotangent

    def accumulator(self) -> Array:
        """The cotangent so far, in row-major order, to be added to in place."""
        if self.cotangent is None:
            self.cotangent = np.zeros(self.array.shape)
        elif not self._owns:
            self.cotangent = np.array(self.cotangent, order="C")
        self._owns = True
        return self.cotangent


@dataclass(frozen=True, slots=True)
class Window:
    """A view of a cell, with its strides and offset among the cell's row-major elements.

    A view has no cotangent of its own: a table broadcast for a gather would not fit in memory.
    """

    cell: Cell
    array: Array
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def whole(cell: Cell) -> Window:
        return Window(cell, cell.array, _row_major(cell.array.shape))

    @property
    def holds_reals(self) -> bool:
        return self.array.dtype.kind == "f"

    def view(self, shape: tuple[int, ...], positions: Sequence[Position]) -> Window:
        def moved(old: Sequence[int]) -> tuple[int, ...]:
            pairs = list(zip(positions, old, strict=True))
            return tuple(
                sum(int(position.steps.get(axis, 0)) * stride for position, stride in pairs)
                for axis in range(len(shape))
            )

        if 0 in shape:
            return Window.whole(Cell(np.empty(shape, self.array.dtype)))
        starts = [int(position.start) for position in positions]
        rest: tuple[Any, ...] = (*(slice(start, None) for start in starts), ...)
        corner = self.array[rest]
        array = as_strided(corner, shape, moved(self.array.strides), writeable=False)
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return Window(self.cell, array, moved(self.strides), self.offset + offset)

    def add(self, cotangent: Array) -> None:
        if not self.holds_reals or not self.array.size:
            return
        repeated = tuple(axis for axis, stride in enumerate(self.strides) if not stride)
        part = cotangent.sum(repeated, keepdims=True) if repeated else cotangent
        base = self.cell.array
        if part.size == base.size and _moving(part.shape, self.strides) == _moving(
            part.shape, _row_major(part.shape)
        ):
            self.cell.add(part.reshape(base.shape))
            return
        flat = self.cell.accumulator().reshape(-1)[self.offset :]
        target = as_strided(flat, part.shape, [stride * flat.itemsize for stride in self.strides])
        _add_into(target, part)

    def add_at(self, index: Array, cotangent: Array) -> None:
        """Adds at one position of the last axis for each position of the others."""
        if not self.holds_reals or not index.size:
            return
        grids: tuple[Array, ...] = np.indices(index.shape, sparse=True)
        leading = zip(grids, self.strides[:-1], strict=True)
        places = sum((k * stride for k, stride in leading), self.offset + index * self.strides[-1])
        np.add.at(self.cell.accumulator().reshape(-1), places, cotangent)


def _add_into(target: Array, part: Array) -> None:
    """Windows read an element several times, which `+=` on them would count only once."""
    covered, inner = target.itemsize, []
    for axis in sorted(range(target.ndim), key=target.strides.__getitem__):
        if target.shape[axis] > 1:
            inner.append(axis)
            if target.strides[axis] < covered:
                shortest = min(inner, key=target.shape.__getitem__)
                for k in range(target.shape[shortest]):
                    at = (*[slice(None)] * shortest, slice(k, k + 1))
                    _add_into(target[at], part[at])
                return
            covered += target.strides[axis] * (target.shape[axis] - 1)
    target += part


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _moving(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    return [stride for length, stride in zip(shape, strides, strict=True) if length > 1]


def scaled(cotangent: Array, factor: Array | float) -> Array:
    """The product, but 0 wherever the cotangent is: a branch not taken may hold anything."""
    product: Array = np.asarray(cotangent * factor)
    return product if np.isfinite(product.sum()) else np.where(cotangent == 0, 0.0, product)
