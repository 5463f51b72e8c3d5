"""Arrays for kernels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from presk.kernel.elements import Array

Allocator = Callable[[tuple[int, ...], np.dtype[Any]], Array]

PAGE = 4096
# Below this, finding the address costs more than aligned loads save.
SMALL = 16 * PAGE


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that starts on a page. Stores just after loads, modulo a page, stall those loads."""
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + PAGE, np.uint8)
    start = -raw.ctypes.data % PAGE
    return raw[start : start + size].view(dtype).reshape(shape)


def allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Allocator:
    return np.empty if math.prod(shape) * dtype.itemsize < SMALL else aligned


def copy_of(array: Array) -> Array:
    copy = allocator(array.shape, array.dtype)(array.shape, array.dtype)
    copy[...] = array
    return copy
