"""What gfloat says of each element type, and the numbers on which roundings are compared."""

from functools import cache

import gfloat
import numpy as np
from gfloat import formats

from presk.types.formats import ELEMENTS, Format

# The named types, and others at the edges of `eXmY`. All their values can be listed.
SMALL = (
    *(format for format in ELEMENTS if format.is_narrow),
    *map(Format, ["e6m5", "e4m3", "e2m1", "e8m1", "e7m8", "e2m12"]),
)
_NAMED = {
    "f64": formats.format_info_binary64,
    "f32": formats.format_info_binary32,
    "f16": formats.format_info_binary16,
    "bf16": formats.format_info_bfloat16,
    "f8e5m2": formats.format_info_ocp_e5m2,
    "f8e4m3": formats.format_info_ocp_e4m3,
    "f6e3m2": formats.format_info_ocp_e3m2,
    "f6e2m3": formats.format_info_ocp_e2m3,
    "f4e2m1": formats.format_info_ocp_e2m1,
}


def oracle(format):
    """It goes by the name alone."""
    if format in _NAMED:
        return _NAMED[format]
    e, m = map(int, format.replace("tf32", "e8m10")[1:].split("m"))
    return gfloat.FormatInfo(
        format.value,
        1 + e + m,
        m + 1,
        bias=2 ** (e - 1) - 1,
        is_signed=True,
        domain=gfloat.Domain.Extended,
        has_nz=True,
        num_high_nans=2**m - 1,
        has_subnormals=True,
        is_twos_complement=False,
    )


@cache
def numbers_of(format):
    """Every value but the NaNs. Of a type with too many, those at both ends of each binade."""
    info = oracle(format)
    codes = np.arange(1 << min(info.k, 20), dtype=np.int64)
    if info.k > 20:
        binades = np.arange(1 << info.k - info.precision + 1, dtype=np.int64) << info.precision - 1
        codes = (binades[:, None] + np.arange(-40, 40)).ravel() % (1 << info.k)
    with np.errstate(all="ignore"):
        values = gfloat.decode_ndarray(info, codes)
    return values[~np.isnan(values)]


@cache
def around(format, dtype=np.float32):
    """The values, the ties between them and past the largest, their neighbours, and extremes."""
    sizes = np.unique(np.abs(numbers_of(format)))
    sizes = sizes[np.isfinite(sizes)]
    sizes = np.append(sizes, sizes[-1] + (sizes[-1] - sizes[-2]) * np.arange(1, 3))
    info = np.finfo(dtype)
    extremes = [info.smallest_subnormal, info.max, 1e30, 1e-30, np.inf, np.nan]
    with np.errstate(all="ignore"):
        ties = ((sizes[:-1] + sizes[1:]) / 2).astype(dtype)
        near = [np.nextafter(ties, dtype(to)) for to in (0, np.inf)]
        x = np.concatenate([sizes.astype(dtype), ties, *near, np.array(extremes, dtype)])
    return np.concatenate([x, -x])


def rounded_by_gfloat(x, format, saturate=False):
    """gfloat refuses what a type lacks. Presk keeps a NaN, and saturates if nothing else fits."""
    info, is_nan = oracle(format), np.isnan(x)
    with np.errstate(all="ignore"):
        numbers = np.where(is_nan, 0, x).astype(np.float64)
        rounded = gfloat.round_ndarray(info, numbers, sat=saturate or not info.num_nans)
        return np.where(is_nan, np.nan, rounded).astype(x.dtype)
