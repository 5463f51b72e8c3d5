"""Affine maps from the positions of a loop nest or a view to those of the tensor beneath."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from presk.types.polynomial import Size

Sizes = tuple[Size, ...]


class Affine(NamedTuple):
    """`start + Σ step · position[axis]`, with increasing axes."""

    steps: tuple[tuple[int, Size], ...] = ()
    start: Size = 0

    @property
    def plain(self) -> int | None:
        """The axis whose position this is, if it is nothing more."""
        is_plain = len(self.steps) == 1 and self.steps[0][1] == 1 and self.start == 0
        return self.steps[0][0] if is_plain else None


# One entry for each axis of the tensor that is read.
IndexMap = tuple[Affine, ...]


def axis(number: int, start: Size = 0) -> Affine:
    return Affine(((number, 1),), start)


def identity(rank: int) -> IndexMap:
    return tuple(map(axis, range(rank)))


def compose(inner: IndexMap, outer: IndexMap) -> IndexMap:
    """The map of reading, through `outer`, a view that itself reads through `inner`."""
    return tuple(
        combine([(k, outer[number]) for number, k in position.steps], position.start)
        for position in inner
    )


def combine(terms: Sequence[tuple[Size, Affine]], start: Size = 0) -> Affine:
    """`start + Σ k · term`."""
    steps: dict[int, Size] = {}
    for k, term in terms:
        start = start + k * term.start
        for number, step in term.steps:
            steps[number] = steps.get(number, 0) + k * step
    return Affine(
        tuple((number, steps[number]) for number in sorted(steps) if steps[number]), start
    )


def axes_read(index: IndexMap) -> set[int]:
    return {number for position in index for number, _ in position.steps}


def repeats(index: IndexMap, shape: Sizes) -> bool:
    """Whether a view of this shape reads some elements more than once."""
    read = axes_read(index)
    return any(number not in read and length != 1 for number, length in enumerate(shape))


def inverse(index: IndexMap, shape: Sizes, beneath: Sizes) -> IndexMap | None:
    """The map back, if the view only reorders the axes of the tensor beneath."""
    back = [Affine()] * len(shape)
    for number, position in enumerate(index):
        if (
            (own := position.plain) is not None
            and shape[own] == beneath[number]
            and not back[own].steps
        ):
            back[own] = axis(number)
        elif beneath[number] != 1 or position.steps:
            return None
    return None if repeats(index, shape) else tuple(back)
