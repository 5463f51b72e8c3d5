"""The scales and offsets that are worth trying for a group of weights, in a block type."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from presk.interop.export.gguf.blocks import Array, Block, Fields

_LARGEST = float(np.finfo(np.float16).max)


class BlockGrid:
    """That of one matrix, [outputs, inputs]. Each candidate is a value that the type can store."""

    def __init__(self, block: Block, weights: Array) -> None:
        self.block, self.group = block, block.group
        self.levels = np.array(block.levels, np.float32)
        self._units = self._units_of(weights) if block.multiples else None

    def candidates(self, number: int, weights: Array) -> tuple[Array, Array | None]:
        """For the group of this number in each row, whose weights the feedback may have moved."""
        scales, offsets = self._fitting(weights, self._beyond)
        if self._units is None:
            return _half(scales), None if offsets is None else _half(offsets)
        unit, other = (x[:, number * self.group // self.block.size, None] for x in self._units)
        scales = self._multiples(scales, unit) * unit
        return scales, None if offsets is None else self._multiples(-offsets, other) * -other

    def packed(self, integers: Array, scales: Array, offsets: Array) -> Array:
        """The matrix's bytes, from each weight's level as `int8` and each group's candidate."""
        table = np.zeros(256, np.uint8)
        table[list(self.block.levels)] = range(len(self.levels))
        places = table[integers.view(np.uint8)]
        count = places.size // self.block.size
        scales, offsets = scales.reshape(count, -1), offsets.reshape(count, -1)
        unit, other = scales, offsets
        if self._units is not None:
            unit, other = (x.reshape(count, 1) for x in self._units)
            scales = self._multiples(scales, unit).astype(np.int16)
            offsets = self._multiples(-offsets, other).astype(np.int16)
        halves = unit.astype("<f2"), other.astype("<f2")
        fields = Fields(places.reshape(count, -1), *halves, scales, offsets)
        return self.block.packed(fields).reshape(len(places), -1)

    @cached_property
    def _beyond(self) -> tuple[Array, Array]:
        """For each candidate, by how many steps the weights reach beyond the two outer levels.

        With few levels it pays to cut the extremes off. With many, the gain is that some
        candidate happens to fit, so they must lie further apart.
        """
        spread = len(self.levels) ** 0.5 / 4
        if self.block.has_offsets:
            each = np.linspace(0.65, 0.65 - 0.9 * spread**0.5, 4)
            return np.repeat(each, 4).astype(np.float32), np.tile(each, 4).astype(np.float32)
        first, last = (np.linspace(0.8, 0.8 - 1.7 * spread, n, dtype=np.float32) for n in (10, 6))
        return first, last

    def _fitting(self, weights: Array, beyond: tuple[Array, Array]) -> tuple[Array, Array | None]:
        """Scales and offsets along a last axis, in place of that of the weights."""
        low, high, levels = weights.min(-1)[..., None], weights.max(-1)[..., None], self.levels
        if self.block.has_offsets:
            low = np.minimum(low, 0) if self.block.multiples else low
            scales = (high - low) / (levels[-1] + beyond[0] + beyond[1])
            return scales, low + beyond[0] * scales
        # A scale has a sign, so the extreme weight may take either end.
        step = (levels[-1] - levels[0]) / (len(levels) - 1)
        ends = np.concatenate([levels[0] - step * beyond[0], levels[-1] + step * beyond[1]])
        return np.where(high > -low, high, low) / ends, None

    def _units_of(self, weights: Array) -> tuple[Array, Array]:
        """Of each block, so that its widest group takes the largest multiple."""
        assert self.block.multiples
        groups = weights.reshape(len(weights), -1, self.block.size // self.group, self.group)
        exactly = np.zeros(1, np.float32)
        scales, offsets = self._fitting(groups, (exactly, exactly))
        scales = scales[..., 0]
        if offsets is not None:
            most = self.block.multiples[-1]
            return _half(scales.max(-1) / most), _half(-offsets[..., 0].min(-1) / most)
        extreme = np.take_along_axis(scales, abs(scales).argmax(-1)[..., None], -1)[..., 0]
        return _half(extreme / self.block.multiples[0]), np.zeros_like(extreme)

    def _multiples(self, values: Array, unit: Array) -> Array:
        assert self.block.multiples
        counts = np.rint(values / np.where(unit == 0, np.float32(np.inf), unit))
        return np.asarray(counts.clip(self.block.multiples[0], self.block.multiples[-1]))


def _half(x: Array) -> Array:
    return np.asarray(x.clip(-_LARGEST, _LARGEST).astype(np.float16), np.float32)
