"""The elementary functions against MPFR, and their bits under every compiler and target."""

import ctypes
import subprocess
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from cython_kernels import elementary
from tests.support.backends import flushing_subnormals
from tests.support.halves import EVERY_F16, around_every_f16, rounded_to_f16, same_but_for_nans
from tests.support.tools import need
from tools.ulp import BOUND, FUNCTIONS, distance, errors, samples

INCLUDE = Path(elementary.__file__).parent / "include"
EVERY_BF16 = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
TYPES = [np.float32, np.float64]


def edges(dtype):
    """Special values, the ends of the ranges and the seams between methods, with neighbours."""
    info = np.finfo(dtype)
    extremes = [info.smallest_subnormal, info.smallest_normal, info.max]
    seams = [0.75, 1, 4, 6, 10, 20, 89, 104, 176, 710, 746, 1418, 2**43, 2**64, 2**85, 2**106]
    turns = [k * np.pi / 4 for k in range(1, 17)]
    x = np.array([0, np.inf, np.nan, *extremes, *np.abs(np.log(extremes)), *seams, *turns], dtype)
    with np.errstate(all="ignore"):
        x = np.concatenate([x, np.nextafter(x, dtype(0)), np.nextafter(x, dtype(np.inf))])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_bf16_input_is_within_the_bound(name):
    assert errors(name, EVERY_BF16).max() <= BOUND


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_whole_range_is_within_the_bound(name, dtype):
    assert errors(name, np.concatenate([edges(dtype), samples(dtype, 8000, 1)])).max() <= BOUND


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_the_arguments_nearest_to_a_multiple_of_half_pi(name):
    assert errors(name, np.array([6381956970095103 * 2.0**797])).max() <= BOUND
    assert errors(name, np.array([16367173 * 2.0**72], np.float32)).max() <= BOUND


@pytest.mark.parametrize("dtype", TYPES)
def test_exact_values(dtype):
    assert elementary.exp(np.array([0, -np.inf, -1e30], dtype)).tolist() == [1, 0, 0]
    assert elementary.tanh(np.array([1e20, -1e20], dtype)).tolist() == [1, -1]
    assert elementary.erf(np.array([1e20, -1e20], dtype)).tolist() == [1, -1]
    assert (elementary.log(dtype(1)), elementary.cos(dtype(0))) == (0, 1)


def test_the_measure_sees_wrong_results():
    actual = np.array([1 + 3 * 2.0**-23, -0.0, np.nan, np.inf, 1], np.float32)
    gaps = distance(actual, np.array([1, 0, 1, 1, np.nan]))
    assert gaps.tolist() == [3, np.inf, np.inf, np.inf, np.inf]


@pytest.mark.parametrize("dtype", TYPES)
def test_fma_rounds_once(dtype):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 100)).astype(dtype)
    product = a * b
    lost = [
        Fraction(x) * Fraction(y) - Fraction(z)
        for x, y, z in zip(a.tolist(), b.tolist(), product.tolist(), strict=True)
    ]
    result = elementary.fma(a, b, -product)
    assert result.dtype == dtype
    assert result.tolist() == lost


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_strides_change_no_bit_and_nothing_warns(name):
    function, x = getattr(elementary, name), np.linspace(-1e30, 1e30, 99, dtype=np.float32)
    assert function(x[::3]).tobytes() == function(x)[::3].tobytes()


@pytest.fixture(
    scope="module",
    params=[("cc", ["-O1"]), ("cc", ["-O3", "-march=native"]), ("clang", ["-O3", "-march=native"])],
    ids=["cc-baseline", "cc-native", "clang-native"],
)
def built(request, tmp_path_factory):
    """Calls a loop of `elementary_loops.c`, as one compiler builds it for one target."""
    compiler, flags = request.param
    need(compiler)
    path = tmp_path_factory.mktemp("elementary") / "loops.so"
    strict = ["-std=c11", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
    source = Path(__file__).with_name("elementary_loops.c")
    subprocess.run(
        [compiler, *flags, *strict, "-shared", "-fPIC", f"-I{INCLUDE}", source, "-o", path, "-lm"],
        check=True,
    )
    library = ctypes.CDLL(str(path))

    def call(name, x, dtype):
        y = np.empty(x.shape, dtype)
        getattr(library, f"loop_{name}")(x.ctypes, y.ctypes, ctypes.c_long(x.size))
        return y

    return call


@pytest.mark.parametrize("dtype", TYPES)
def test_every_build_has_the_same_bits(built, dtype):
    x = np.concatenate([edges(dtype), samples(dtype, 40_000, 2)])
    for name in FUNCTIONS:
        results = built(name + "f" * (dtype == np.float32), x, dtype), getattr(elementary, name)(x)
        actual, expected = (np.where(np.isnan(y), np.nan, y).tobytes() for y in results)
        assert actual == expected, name


def test_bf16_conversions(built):
    x = np.array([0.1, 1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -0.0], np.float32)
    assert built("bf16_from_float", x, np.uint16).tolist() == [
        0x3DCD, 0x3F80, 0x3F82, 0x7F80, 0x8000,
    ]  # fmt: skip
    nans = np.array([0x7F800001, 0xFFFFFFFF], np.uint32).view(np.float32)
    assert built("bf16_from_float", nans, np.uint16).tolist() == [0x7FC0, 0xFFFF]
    patterns = np.arange(1 << 16, dtype=np.uint16)
    assert built("float_from_bf16", patterns, np.float32).tobytes() == EVERY_BF16.tobytes()


@pytest.mark.parametrize("mode", [nullcontext, flushing_subnormals])
def test_f16_conversions_are_numpys(built, mode):
    x = around_every_f16()
    with mode():
        narrow = built("f16_from_float", x, np.float16)
        wide = built("float_from_f16", EVERY_F16, np.float32)
    assert same_but_for_nans(narrow, rounded_to_f16(x))
    assert same_but_for_nans(wide, EVERY_F16.astype(np.float32))
    nans = np.uint32([0x7F800001, 0xFFFFFFFF, 0x7FA00000]).view(np.float32)
    assert built("f16_from_float", nans, np.uint16).tolist() == [0x7E00, 0xFFFF, 0x7F00]
