"""NumPy arrays of `mpfr` objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from presk.data.reals import convert
from presk.types.formats import Format

Array = NDArray[Any]
Tick = Callable[[int], None]

CHUNK = 2048


def compact(*arrays: Array) -> list[Array]:
    """Arrays of one shape, with each axis along which they all repeat cut to one element."""
    repeated = (not any(steps) for steps in zip(*(x.strides for x in arrays), strict=True))
    index = tuple(slice(1) if cut else slice(None) for cut in repeated)
    return [x[*index, ...] for x in arrays]


def each(
    function: Callable[..., Any],
    operands: Sequence[Array],
    tick: Tick | None = None,
    dtype: type = object,
) -> Array:
    """A function of the elements of arrays of one shape, computed once for repeated elements."""
    distinct = compact(*operands)
    columns = [x.reshape(-1) for x in distinct]
    out: Array = np.empty(distinct[0].size, dtype)
    for start in range(0, out.size, CHUNK):
        rows = zip(*(x[start : start + CHUNK].tolist() for x in columns), strict=True)
        # A loop in Python, unlike one in NumPy, lets Ctrl-C in after each element.
        results = [function(*row) for row in rows]
        out[start : start + CHUNK] = np.fromiter(results, dtype, len(results))
        if tick:
            tick(len(results))
    return np.broadcast_to(out.reshape(distinct[0].shape), operands[0].shape)


def real(value: Any, bits: int) -> Any:
    """A number as an `mpfr` of `bits` or more. Only a fraction may have to be rounded."""
    if isinstance(value, float):
        return gmpy2.mpfr(value, max(bits, 53))
    if isinstance(value, gmpy2.mpfr):
        return value
    if isinstance(value, np.generic):
        return real(value.item(), bits)
    ratio = Fraction(value)
    return gmpy2.mpfr(gmpy2.mpq(ratio), max(bits, ratio.numerator.bit_length()))


def reals(values: Any, bits: int) -> Array:
    """An array of numbers of any type, taken exactly."""
    array = np.asarray(values)
    numbers = array if array.dtype.kind in "Oiub" else convert(array, Format.F64)
    return each(lambda value: real(value, bits), [numbers])


def not_finite(x: Array) -> list[Any]:
    """The infinities and NaNs among the elements."""
    (distinct,) = compact(x)
    return [value for value in distinct.flat if not gmpy2.is_finite(value)]
