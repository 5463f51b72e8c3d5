"""Integers that are linear in their position.

Models make their masks and positions from `arange`, by a dozen operators. Following those exactly
finds that a mask is the causal one, or holds everywhere, at all lengths.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from presk.interop.importing.graph import Axis, Kind, current
from presk.interop.importing.tensor import DType, Spread, Tensor, literal, positions, spread
from presk.types.polynomial import Size


@dataclass(frozen=True)
class Ramp:
    """The element at i is `start` + Σ slopes·i. A dimension of length 1 has the slope 0."""

    start: int
    slopes: tuple[int, ...]
    shape: tuple[Size, ...]

    @staticmethod
    def of(x: Tensor) -> Ramp | None:
        if x.dtype is not DType.INT or (x.value is None and not x.node.ramp):
            return None
        start, *slopes = x.node.ramp or [int(x.value or 0)]
        if any(len(dim) > 1 and not all(isinstance(f, Spread) for f in dim) for dim in x.dims):
            return None
        own = (sum(slopes[at] for at in x.axes_of([d])) for d in range(x.rank))
        return Ramp(start, tuple(own), tuple(x.shape))

    def times(self, factor: int) -> Ramp:
        return Ramp(self.start * factor, tuple(x * factor for x in self.slopes), self.shape)

    def plus(self, other: Ramp) -> Ramp:
        def pairs(a: Sequence[Size], b: Sequence[Size], absent: int) -> list[tuple[Size, Size]]:
            return [*itertools.zip_longest(a[::-1], b[::-1], fillvalue=absent)][::-1]

        slopes = (current().example(a + b) for a, b in pairs(self.slopes, other.slopes, 0))
        shape = (b if a == 1 else a for a, b in pairs(self.shape, other.shape, 1))
        return Ramp(self.start + other.start, tuple(slopes), tuple(shape))

    def part(self, d: int, first: int, count: Size, step: int) -> Ramp:
        slopes, shape = list(self.slopes), list(self.shape)
        slopes[d], shape[d] = slopes[d] * step * (count != 1), count
        return Ramp(self.start + first * self.slopes[d], tuple(slopes), tuple(shape))

    def is_never_negative(self) -> bool:
        falls = [x * (n - 1) for x, n in zip(self.slopes, self.shape, strict=True) if x < 0]
        return current().lowest(sum(falls, self.start)) >= 0

    def nonnegative(self) -> Tensor | None:
        """The mask of where it is at least 0, if that has a name."""
        if self.is_never_negative():
            return literal(True, self.shape)
        if self.times(-1).plus(Ramp(-1, (), ())).is_never_negative():
            return literal(False, self.shape)
        if self.start or sorted(filter(None, self.slopes)) != [-1, 1]:
            return None
        later, earlier = self.slopes.index(1), self.slopes.index(-1)
        if (length := self.shape[later]) != self.shape[earlier]:
            return None
        axes = [Axis("seq", length), Axis("seq2", length)]
        node = current().emit(
            "causal_mask(seq: {})", length, axes=axes, kind=Kind.MASK, hint="visible"
        )
        dims = ({later: (0,), earlier: (1,)}.get(d, spread(n)) for d, n in enumerate(self.shape))
        return Tensor(node, tuple(dims), DType.BOOL)

    def tensor(self) -> Tensor | None:
        """If it varies along one dimension at most."""
        varying = [d for d, slope in enumerate(self.slopes) if slope]
        if len(varying) != 1:
            return None if varying else literal(self.start, self.shape)
        (d,), emit = varying, current().emit
        node = positions(self.shape[d]).node
        if (ramp := (self.start, self.slopes[d])) != node.ramp:
            text = f"{ramp[1]} * " * (ramp[1] != 1) + "real({})"
            text += f" {'+' if self.start > 0 else '-'} {abs(self.start)}" * bool(self.start)
            node = emit(text, node, axes=node.axes, ramp=ramp, hint="places")
        dims = ((0,) if k == d else spread(n) for k, n in enumerate(self.shape))
        return Tensor(node, tuple(dims), DType.INT)


def joined(parts: Sequence[Tensor], d: int) -> Tensor | None:
    """Their concatenation, if each goes on where the one before ends."""
    ramps = [ramp for x in parts if (ramp := Ramp.of(x))]
    if len(ramps) < len(parts):
        return None
    longest = next((ramp for ramp in ramps if ramp.shape[d] != 1), ramps[0])
    length: Size = 0
    whole = Ramp(ramps[0].start, longest.slopes, longest.shape)
    for ramp in ramps:
        if not isinstance(length, int) or ramp != whole.part(d, length, ramp.shape[d], 1):
            return None
        length += ramp.shape[d]
    return whole.part(d, 0, length, 1).tensor()
