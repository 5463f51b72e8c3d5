"""The scalar operations that no kernel has, built from those that every kernel has.

So they have the same bits on each target, with no code of their own there. Each is within 4 ULP.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count, takewhile

from presk.core.algebra import Algebra, Operand, Scalar, Tensor

# A number as its nearest binary64 one, and the rest.
Pair = tuple[Tensor, Tensor]

# ln 2 in two parts. The first has 32 bits, so that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    *lower, highest = coefficients
    return reduce(lambda sum, c: sum * x + c, lower[-2::-1], x * highest + lower[-1])


def _series(x: Tensor, reach: float, bits: int, term: Callable[[int], float]) -> Tensor:
    """Σ term(n)·xⁿ for |x| ≤ reach, as far as the terms exceed a quarter of the last place of 1."""
    wanted = takewhile(lambda n: abs(term(n)) * reach**n > 2.0 ** -(bits + 3), count())
    return _polynomial(x, [term(n) for n in wanted])


def _equal(m: Algebra, a: Tensor, b: Operand) -> Tensor:
    return m.apply(Scalar.EQ, a, b)


def _is_signed(m: Algebra, x: Tensor) -> Tensor:
    """Whether it is below 0, or is −0."""
    return m.select(_equal(m, x, 0), 1 / x, x) < 0


def _round(m: Algebra, bits: int, x: Tensor) -> Tensor:
    whole, size = 2.0 ** (bits - 1), m.apply(Scalar.ABS, x)
    rounded = m.select(size < whole, (size + whole) - whole, size)
    return m.select(x > 0, rounded, m.select(x < 0, -rounded, x))


def _log1p(m: Algebra, bits: int, x: Tensor) -> Tensor:
    """The logarithm of the rounded sum, moved along its tangent by what the rounding lost."""
    u = 1 + x
    lost = (x - (u - 1)) / u
    mended = m.apply(Scalar.LOG, u) + m.select(_equal(m, lost, lost), lost, 0)
    return m.select(_equal(m, u, 1), x, mended)


def _expm1(m: Algebra, bits: int, x: Tensor) -> Tensor:
    near = x + x * x * _series(x, 1, bits, lambda n: 1 / math.factorial(n + 2))
    far = m.apply(Scalar.EXP, x) - 1
    return m.select(_equal(m, x, 0), x, m.select(m.apply(Scalar.ABS, x) < 1, near, far))


def _atan2(m: Algebra, bits: int, y: Tensor, x: Tensor) -> Tensor:
    """Symmetries bring the angle below π/4, and a turn by π/4 brings its tangent below 0.6."""
    height, width = m.apply(Scalar.ABS, y), m.apply(Scalar.ABS, x)
    is_steep = width < height
    slope = m.select(is_steep, width, height) / m.select(is_steep, height, width)
    slope = m.select(_equal(m, height, width), m.select(height > 0, 1, 0), slope)
    # From here on the angle is above 1/2, so the turn back cancels no leading bit.
    is_turned = slope > 0.55
    t = m.select(is_turned, (slope - 1) / (slope + 1), slope)
    square = t * t
    angle = t + t * square * _series(
        square, 0.55**2, bits - 2, lambda n: (-1) ** (n + 1) / (2 * n + 3)
    )
    angle = m.select(is_turned, angle + math.pi / 4, angle)
    angle = m.select(is_steep, math.pi / 2 - angle, angle)
    angle = m.select(_is_signed(m, x), math.pi - angle, angle)
    return m.select(_is_signed(m, y), -angle, angle)


def _leading(x: Tensor, bits: int) -> Tensor:
    """A binary64 number rounded to so many bits, by Veltkamp's product."""
    scaled = x * (2.0 ** (53 - bits) + 1)
    return scaled - (scaled - x)


def _exact_sum(a: Tensor, b: Tensor) -> Pair:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _exact_product(a: Tensor, b: Tensor) -> Pair:
    """Dekker's, since a graph has no fused multiply-add."""
    product, a1, b1 = a * b, _leading(a, 26), _leading(b, 26)
    a2, b2 = a - a1, b - b1
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _long_log(m: Algebra, x: Tensor, rough: Tensor) -> Pair:
    """log x to 63 bits. With x = 2ⁿ·(1 + s)/(1 − s), it is n·ln 2 + 2·(s + s³/3 + s⁵/5 + …)."""
    half = _round(m, 53, rough / math.log(4))
    scale = _leading(m.apply(Scalar.EXP, half * -math.log(2)), 8)  # Exactly 2^−half.
    near = x * scale * scale
    is_high, is_low = near > math.sqrt(2), near < math.sqrt(0.5)
    near = near * m.select(is_high, 0.5, m.select(is_low, 2, 1))
    n = half * 2 + m.select(is_high, 1, m.select(is_low, -1, 0))

    above, above_rest = _exact_sum(near, m.broadcast(m.number(1), near.shape, ()))
    s = (near - 1) / above
    back, back_rest = _exact_product(s, above)
    s_rest = (((near - 1) - back) - back_rest - s * above_rest) / above
    square, square_rest = _exact_product(s, s)
    cube, cube_rest = _exact_product(square, s)
    third = cube / 3
    third_rest = (((cube - third * 2) - third) + cube_rest + square_rest * s) / 3
    tail = cube * square * _series(square, 0.03, 53, lambda k: 1 / (2 * k + 5))

    head, rest = _exact_sum(s, third)
    rest = rest + s_rest / (1 - square) + third_rest + tail
    head, carried = _exact_sum(n * _LN2_HIGH, head * 2)
    return _exact_sum(head, carried + rest * 2 + n * _LN2_LOW)


def _pow(m: Algebra, bits: int, x: Tensor, p: Tensor, lowered: Tensor) -> Tensor:
    """exp(q·log |x|) is off by |q·log x| roundings of that product, so it has ten bits to spare."""
    wide = m.binary64
    size = wide.cast(m.apply(Scalar.ABS, x))
    q, q_rest = _exact_sum(wide.cast(p), -wide.cast(lowered))
    log = wide.apply(Scalar.LOG, size)
    if bits < 53:
        power = wide.apply(Scalar.EXP, q * log)
    else:
        long, long_rest = _long_log(wide, size, log)
        product, rest = _exact_product(q, long)
        in_range = wide.apply(Scalar.ABS, q * log) < 746
        rest = wide.select(in_range, rest + q * long_rest + q_rest * long, 0)
        power = wide.apply(Scalar.EXP, wide.select(in_range, product, q * log)) * (1 + rest)
    is_one = m.apply(Scalar.OR, _equal(wide, q, 0), _equal(wide, size, 1))
    power = m.select(is_one, 1, m.cast(power))

    is_even = _equal(wide, wide.apply(Scalar.FLOOR, q / 2) * 2, q)
    of_whole = m.select(is_even, power, m.select(_is_signed(m, x), -power, power))
    is_complex = m.apply(Scalar.AND, x < 0, x > -math.inf)
    is_whole = _equal(m, m.apply(Scalar.FLOOR, p), p)
    return m.select(is_whole, of_whole, m.select(is_complex, math.nan, power))


# Each takes the algebra, the bits of its significands, and the operands.
COMPOSITIONS: dict[Scalar, Callable[..., Tensor]] = {
    Scalar.ROUND: _round,
    Scalar.LOG1P: _log1p,
    Scalar.EXPM1: _expm1,
    Scalar.ATAN2: _atan2,
    Scalar.POW: _pow,
}
