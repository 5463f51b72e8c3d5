"""The inputs that `driver.c` draws, and what the native backend makes of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from presk.backends.cpu import toolchain
from presk.backends.cpu.layout.space import point_zero
from presk.backends.devices import NativeDevice
from presk.data.container import Layout
from presk.data.listeners import Progress
from presk.running.call.nests import Nest
from presk.running.call.points import Points
from presk.types import KeyType, TensorType, Type

_GOLDEN, _WORD = 0x9E3779B97F4A7C15, 2**64
_KEY_WORDS = 4


def bound_of(ty: Type) -> int:
    """What an operand's integers are drawn below, or 0 for reals."""
    return (Layout.of(ty).columns[0].bound or 0) if isinstance(ty, TensorType) else 2**63


def drawn(types: Sequence[Type], numbers: Sequence[Any], seed: int, place: int) -> Iterator[Any]:
    """A value of each type, from one stream of splitmix64. A hyperparameter keeps its number."""
    state = (seed + (place << 32)) % _WORD
    for ty, number in zip(types, numbers, strict=True):
        if not isinstance(ty, TensorType | KeyType):
            yield number
            continue
        shape = ty.extents if isinstance(ty, TensorType) else (_KEY_WORDS,)
        x = np.arange(1, int(np.prod(shape)) + 1, dtype=np.uint64) * np.uint64(_GOLDEN)
        x += np.uint64(state)
        state = (state + x.size * _GOLDEN) % _WORD
        x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        x ^= x >> np.uint64(31)
        if bound := bound_of(ty):
            yield (x % np.uint64(bound)).astype(np.int64).reshape(shape)
        else:
            yield ((x >> np.uint64(11)) * 2.0**-52 - 1).reshape(shape)


def build_kernels(nests: Sequence[Nest], progress: Progress) -> None:
    """Those of all the nests at point zero, in a few modules and not in one for each."""
    programs = (x.program(point_zero(x.geometry), toolchain.vector_bytes()) for x in nests)
    NativeDevice().build_ahead(programs, progress)


def native_output(nest: Nest, operands: Sequence[Any]) -> bytes:
    return Points(nest, operands, threads=1).run(point_zero(nest.geometry)).output
