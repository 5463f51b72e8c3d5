"""Equality of results, bit for bit."""

import numpy as np

from presk.data.reals import widen


def same_bits(a, b):
    """Whether two leaves have one type, shape and bytes. All NaNs count as the same."""
    a, b = np.asarray(a), np.asarray(b)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    a, b = widen(a), widen(b)
    if a.dtype.kind == "f":
        a, b = (np.where(np.isnan(x), np.nan, x) for x in (a, b))
    return a.tobytes() == b.tobytes()
