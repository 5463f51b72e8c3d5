"""Arrays for kernels."""

from __future__ import annotations

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from cython_kernels import elementary
from presk.data.reals import F32, FORMATS, widen
from presk.diag.forks import make_locks
from presk.lowering.graph.elements import Array

Allocator = Callable[[tuple[int, ...], np.dtype[Any]], Array]

PAGE = 4096
# Below this, finding the address costs more than aligned loads save.
SMALL = 16 * PAGE
LARGEST_RECYCLED = 64 << 20


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that starts on a page. Stores just after loads, modulo a page, stall those loads."""
    return _inside(np.empty(math.prod(shape) * dtype.itemsize + PAGE, np.uint8), shape, dtype)


def _inside(raw: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    start = -raw.ctypes.data % PAGE
    return raw[start : start + raw.size - PAGE].view(dtype).reshape(shape)


class Recycler:
    """Allocates one result of a function, in memory that its caller has let go of, if there is any.

    Fresh pages can cost more than computing the result. Two blocks are remembered, since a loop
    commonly holds the last result while it asks for the next.
    """

    def __init__(self) -> None:
        self._blocks: deque[tuple[Array, weakref.ref[_Loan]]] = deque(maxlen=2)
        make_locks(self)

    def renew_locks(self) -> None:
        self._turn = threading.Lock()

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > LARGEST_RECYCLED:
            return aligned(shape, dtype)
        with self._turn:
            for number, (raw, loan) in enumerate(self._blocks):
                if raw.size == size + PAGE and loan() is None:
                    del self._blocks[number]
                    break
            else:
                raw = np.empty(size + PAGE, np.uint8)
            lent = _Loan(raw)
            self._blocks.append((raw, weakref.ref(lent)))
        return _inside(np.asarray(lent), shape, dtype)


class _Loan:
    """Every array over the lent memory keeps this alive, as its base."""

    def __init__(self, raw: Array) -> None:
        self.raw = raw
        self.__array_interface__ = raw.__array_interface__


def allocator(
    shape: tuple[int, ...], dtype: np.dtype[Any], large: Allocator = aligned
) -> Allocator:
    return np.empty if math.prod(shape) * dtype.itemsize < SMALL else large


def widening() -> Callable[[Array], Array]:
    """`widen`, for one function's results. NumPy's casts into fresh pages are far slower."""
    recycler = Recycler()

    def widened(result: Array) -> Array:
        format = FORMATS.get(result.dtype) if result.nbytes >= SMALL else None
        if not (format and format.is_narrow and result.flags.c_contiguous):
            return widen(result)
        wide = recycler(result.shape, F32)
        elementary.widen(format.code, result.reshape(-1).view(np.uint8), wide.reshape(-1))
        return wide

    return widened
