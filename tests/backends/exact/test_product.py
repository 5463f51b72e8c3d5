"""The multiprecision matrix product against exact fractions."""

from fractions import Fraction

import gmpy2
import numpy as np
import pytest

from presk.backends.exact.arrays import reals
from presk.backends.exact.product import BLOCK, product


def fractions(matrix):
    return np.frompyfunc(lambda x: Fraction(*map(int, x.as_integer_ratio())), 1, 1)(matrix)


def multiply(left, right, bits=64):
    ticks = []
    result = product(
        reals(left, bits), reals(right, bits), gmpy2.context(precision=bits), ticks.append
    )
    assert sum(ticks) == result.size * np.shape(left)[1]
    return result


@pytest.mark.parametrize("bits", [16, 64, 300])
@pytest.mark.parametrize("spread", [0, 60, 1500])
@pytest.mark.parametrize("shape", [(1, 9, 1), (3, 1, 7), (5, 17, 6), (9, 4, 5), (4, 2, BLOCK + 3)])
def test_each_element_is_the_exact_sum_rounded_once(shape, spread, bits):
    random = np.random.default_rng(0)

    def matrix(*size):
        values = reals(random.normal(size=size) * (random.random(size) < 0.8), bits)
        exponents = random.integers(-spread, spread + 1, size)
        with gmpy2.context(precision=bits + 5):
            return values / 3 * np.frompyfunc(gmpy2.exp2, 1, 1)(exponents)

    left, right = matrix(*shape[:2]), matrix(*shape[1:])
    exact = fractions(left) @ fractions(right)
    expected = [gmpy2.mpfr(gmpy2.mpq(x), bits) for x in exact.flat]
    assert list(multiply(left, right, bits).flat) == expected


@pytest.mark.parametrize("size", [1, 4])
def test_cancellation_loses_nothing(size):
    left = np.tile([2.0**200, 1.0, -(2.0**200)], (size, 1))
    assert (multiply(left, np.ones((3, size)), 24) == 1).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_sums_fit_their_slots(sign):
    full = np.full((7, 7), 2.0**20 - 1)
    assert (multiply(sign * full, full) == sign * 7 * (2**20 - 1) ** 2).all()


def test_non_finite_values_spread_as_in_ieee():
    left, right = np.ones((5, 2)), np.ones((2, 5))
    left[1, 0], right[0, 2], right[1, 3] = np.inf, 0, np.nan
    with np.errstate(invalid="ignore"):
        expected = (left[:, :, None] * right).sum(1)
    np.testing.assert_array_equal(multiply(left, right).astype(float), expected)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("depth", [0, 2])
def test_a_sum_of_nothing_or_of_zeros_is_positive_zero(size, depth):
    result = multiply(-np.zeros((size, depth)), np.ones((depth, size)))
    assert result.astype(float).tobytes() == np.zeros((size, size)).tobytes()
