"""The battery's inputs, from a formula short enough for any other system to repeat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def mix(numbers: ArrayLike) -> Array:
    """SplitMix64's output function, on each of the numbers."""
    v = np.array(numbers, np.uint64, ndmin=1) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        v ^= v >> np.uint64(shift)
        v *= np.uint64(factor)
    return np.asarray(v ^ v >> np.uint64(31))


def tensors(shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Consecutive runs of one sequence in [−½, ½), whose elements are exact in f32."""
    starts = accumulate(map(math.prod, shapes), initial=0)
    return [_run(start, shape) for start, shape in zip(starts, shapes, strict=False)]


def _run(start: int, shape: tuple[int, ...]) -> Array:
    bits = mix(np.arange(start, start + math.prod(shape))) >> np.uint64(40)
    return (bits.astype(np.float32) / np.float32(2**24) - np.float32(0.5)).reshape(shape)
