"""The plain meaning of a product whose results are added where its windows overlap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from presk.backends.cpu.program import Windowed
from presk.backends.numpy.kernels import run_product
from presk.data.reals import convert, widen
from presk.lowering.graph.elements import Array


class Level(NamedTuple):
    """An `Overlap` in numbers, with its starts along `axis` and its taps along the next."""

    axis: int
    stride: int
    dilation: int
    shift: int
    length: int


def overlapped(
    routine: Windowed, a: Array, b: Array, summed: Sequence[int], levels: Sequence[Level]
) -> Array:
    """The result has the places along the starts, and one position along what is summed."""
    dtype = routine.dtypes[0].numpy
    sums = np.zeros([1 if axis in summed else n for axis, n in enumerate(a.shape)], dtype)
    run_product(routine, sums, a, b, summed)
    for level in levels:
        pair = level.axis, level.axis + 1
        rounded = widen(convert(sums, routine.rounding)) if routine.rounding else sums
        terms = np.moveaxis(rounded, pair, (0, 1))
        sums = np.zeros((level.length, 1, *terms.shape[2:]), dtype)
        for tap in reversed(range(terms.shape[1])):
            places = np.arange(len(terms)) * level.stride + tap * level.dilation + level.shift
            inside = (places >= 0) & (places < level.length)
            sums[places[inside], 0] += terms[inside, tap]
        sums = np.moveaxis(sums, (0, 1), pair)
    return sums
