"""Every binary16 number, and the floats around which rounding to one changes."""

import numpy as np

EVERY_F16 = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def around_every_f16():
    """Each number, each tie up to the one with infinity, and the floats beside them."""
    numbers = np.append(EVERY_F16[:0x7C00].astype(np.float32), np.float32(2**16))
    ties = (numbers[1:] + numbers[:-1]) / 2
    x = np.concatenate([numbers, ties, np.float32([1e-40, 1e-30, 1e30, np.inf, np.nan])])
    x = np.concatenate([x, np.nextafter(x, np.float32(0)), np.nextafter(x, np.float32(np.inf))])
    return np.concatenate([x, -x])


def rounded_to_f16(x):
    with np.errstate(all="ignore"):
        return x.astype(np.float32).astype(np.float16)


def same_but_for_nans(actual, expected):
    """The same bytes, save which NaN a NaN is."""
    actual, expected = (np.where(np.isnan(x), x.dtype.type("nan"), x) for x in (actual, expected))
    return actual.tobytes() == expected.tobytes()
