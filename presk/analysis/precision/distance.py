"""How far apart two arrays of binary64 are, where either may hold infinities."""

from __future__ import annotations

import math

import numpy as np

from presk.analysis.precision.tape import Array


def difference(a: Array, b: Array) -> Array:
    """a − b, which is 0 where both are the same infinity, or both NaN."""
    with np.errstate(all="ignore"):
        off = np.asarray(a - b)
    if np.isfinite(off).all():
        return off
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0.0, off)


def norm(x: Array) -> float:
    """The 2-norm, which is infinite if any element is not finite."""
    largest = float(np.abs(x).max(initial=0.0))
    if not 0 < largest < math.inf:
        return math.inf if largest else 0.0
    return largest * math.sqrt(float(np.square(x / largest).sum()))


def finite_norm(x: Array) -> float:
    """The 2-norm of the finite elements."""
    size = norm(x)
    return size if size < math.inf else norm(x[np.isfinite(x)])


def relative(size: float, scale: float) -> float:
    return size / scale if scale else math.inf if size else 0.0
