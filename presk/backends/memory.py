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
    raw = np.empty(math.prod(shape) * dtype.itemsize + PAGE, np.uint8)
    start = -raw.ctypes.data % PAGE
    return raw[start : start + raw.size - PAGE].view(dtype).reshape(shape)


class Recycler:
    """Allocates one result of a function, in memory that its caller has let go of, if there is any.

    Fresh pages can cost more than computing the result. Two blocks are remembered, since a loop
    commonly holds the last result while it asks for the next.
    """

    def __init__(self) -> None:
        self._blocks: deque[_Block] = deque(maxlen=2)
        make_locks(self)

    def renew_locks(self) -> None:
        self._turn = threading.Lock()

    def _free(self, size: int) -> _Block | None:
        for block in self._blocks:
            if block.size == size and block.loan() is None:
                return block
        return None

    def has_free(self, size: int) -> bool:
        """Whether a result of so many bytes would take no new memory."""
        with self._turn:
            return self._free(size) is not None

    def __call__(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size > LARGEST_RECYCLED:
            return aligned(shape, dtype)
        with self._turn:
            if (block := self._free(size)) is None:
                block = _Block(size)
            else:
                self._blocks.remove(block)
            lent = block.lend()
            self._blocks.append(block)
        return np.ndarray(shape, dtype, np.asarray(lent))


class _Block:
    """Memory that is free while its `loan` is dead."""

    loan: Callable[[], _Loan | None]

    def __init__(self, size: int) -> None:
        self.size, self._raw = size, aligned((size,), np.dtype(np.uint8))

    def lend(self) -> _Loan:
        self.loan = weakref.ref(lent := _Loan(self._raw))
        return lent


class _Loan:
    """Every array over the lent memory keeps this alive, as its base."""

    __slots__ = ("__array_struct__", "__weakref__", "raw")

    def __init__(self, raw: Array) -> None:
        self.raw, self.__array_struct__ = raw, raw.__array_struct__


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
