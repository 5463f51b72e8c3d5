"""The elementary functions for which one call of MPFR could outlast a user's patience.

Ctrl-C cannot enter such a call.
"""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import gmpy2

from presk.backends.exact.arrays import Array
from presk.data.nearest import Rounding
from presk.diag import Code, PreskError

# Reducing an angle needs as many digits of π as it has before its point.
MAX_ANGLE_EXPONENT = 1 << 20
# MPFR's erf takes a minute at 65,536 bits, and a fraction of a second up to here.
QUICK_ERF_BITS = 4096
GUARD_BITS = 64


def check_angles(angles: Array) -> None:
    if any(gmpy2.is_regular(x) and gmpy2.get_exp(x) > MAX_ANGLE_EXPONENT for x in angles.flat):
        raise PreskError(Code.E7001, f"an angle is above the limit of 2^{MAX_ANGLE_EXPONENT}")


def erf(context: Any, x: Any) -> Any:
    """At many bits, 2/√π · exp(−x²) · Σ x (2x²)ⁿ / (2n + 1)!!, whose terms all have one sign."""
    bits = context.precision
    # With x² above the precision, MPFR sees at once that the result is ±1.
    if bits <= QUICK_ERF_BITS or not 0 < x * x < bits:
        return context.erf(x)
    with gmpy2.context(precision=bits + GUARD_BITS):
        square, term, total, odd = x * x, x, gmpy2.zero(), 1
        while (grown := total + term) != total:
            total, odd = grown, odd + 2
            term = term * square * 2 / odd
        return context.plus(total * 2 * gmpy2.exp(-square) / gmpy2.sqrt(gmpy2.const_pi()))


def nearest(context: Any, to: Rounding, x: Any) -> Any:
    """The nearest number of a type, with ties to even."""
    format = to.format
    if gmpy2.is_nan(x) or x == 0:
        return x
    exponent = gmpy2.get_exp(x) - 1
    if gmpy2.is_infinite(x) or exponent > format.greatest_exponent:
        size = to.beyond
    elif exponent < format.least_exponent - format.fraction_bits - 1:
        size = 0.0
    else:
        step = Fraction(2) ** (max(exponent, format.least_exponent) - format.fraction_bits)
        exact = round(abs(Fraction(*map(int, x.as_integer_ratio()))) / step) * step
        size = to.beyond if exact > format.largest else float(exact)
    return context.plus(gmpy2.mpfr(-size if x < 0 else size, 53))
