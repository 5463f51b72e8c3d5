"""Views of an array with any strides."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from presk.lowering.graph.elements import Array


def as_strided(x: Array, shape: Sequence[int], strides: Sequence[int] | None = None) -> Array:
    """NumPy's own goes by the name of the dtype, and does not know that of `float8_e5m2`."""
    bits = x.view(f"u{x.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, shape, strides).view(x.dtype)
