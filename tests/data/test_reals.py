import struct
from fractions import Fraction

import gmpy2
import numpy as np
import pytest
import torch

from presk.data.reals import convert, format_of, widen
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.types.formats import REALS, Format
from tests.support.backends import flushing_subnormals

pytestmark = pytest.mark.filterwarnings("error")


def bits(array):
    return array.view(np.uint16).tolist()


def test_known_roundings_to_bf16():
    values = [0.1, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-30, 1e300, -3.4e38, -0.0, 2**-133]
    expected = [0x3DCD, 0x3F80, 0x3F82, 0x3F80, 0x7F80, 0xFF80, 0x8000, 0x0001]
    assert bits(convert(np.array(values), Format.BF16)) == expected


def test_a_nan_stays_a_nan():
    nans = np.uint32([0x7F800001, 0xFFFFFFFF, 0x7FC00000]).view(np.float32)
    assert bits(convert(nans, Format.BF16)) == [0x7FC0, 0xFFFF, 0x7FC0]
    assert bits(convert(nans, Format.F16)) == [0x7E00, 0xFFFF, 0x7E00]


def test_a_double_is_narrowed_by_way_of_f32():
    # Rounded once, it would go up to 1 + 2⁻¹⁰.
    assert convert(np.array(1 + 2**-11 + 2**-30), Format.F16) == 1


def test_bf16_agrees_with_pytorch_on_every_upper_half_and_each_kind_of_lower():
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    values = (upper | np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])).view(np.float32)
    values = values[~np.isnan(values)]
    expected = torch.from_numpy(values).bfloat16()
    narrow = convert(values, Format.BF16)
    assert narrow.tobytes() == expected.view(torch.int16).numpy().tobytes()
    assert widen(narrow).tobytes() == expected.float().numpy().tobytes()
    assert convert(narrow, Format.F64).tobytes() == expected.double().numpy().tobytes()


def test_exact_reals_go_through_binary64():
    # Rounded once, the first would go up to 1 + 2⁻²³.
    exact = [1 + Fraction(1, 2**24) + Fraction(1, 2**80), Fraction(2**2000), Fraction(1, 2**2000)]
    values = np.array([gmpy2.mpfr(x, 256) for x in exact], object)
    assert convert(values, Format.F32).tolist() == [1, np.inf, 0]
    assert convert(values, Format.F64).tolist() == [1 + 2**-24, np.inf, 0]


@pytest.mark.parametrize("format", REALS)
def test_any_array_converts_as_its_contiguous_copy(format):
    plain = np.arange(6.0).reshape(2, 3) / 4
    expected = convert(plain, format)
    assert (expected.dtype, format_of(expected)) == (format.numpy, format)
    assert convert(expected, format) is expected
    for other in (plain.T.copy().T, plain.astype(">f8"), plain.astype(">f4"), np.float16(plain)):
        assert convert(other, format).tobytes() == expected.tobytes()
    assert convert(np.array(1.5), format).shape == ()
    assert convert(np.empty((2, 0)), format).shape == (2, 0)


def test_widening_touches_only_narrow_types():
    single = np.float32([1])
    assert widen(single) is single
    assert widen(np.array(0xBFC0, np.uint16).view(Format.BF16.numpy)).tolist() == -1.5


def test_subnormals_are_kept_when_the_host_flushes_them():
    values = [2.0**-128, -1e-40, 2.0**-150, 3 * 2.0**-150, 2.0**-126 - 2.0**-151, -0.0, 1.0]
    single = struct.pack("<7f", *values)
    double = struct.pack("<7d", *struct.unpack("<7f", single))

    def restored():
        return quantize(np.full(4, 1e-40), Quant(8, 0), "w").dequantize().tobytes()

    expected = restored()
    with flushing_subnormals():
        assert np.array(values).astype(np.float32).tobytes() != single
        narrow = convert(np.array(values), Format.F32)
        assert narrow.tobytes() == single
        assert convert(narrow, Format.F64).tobytes() == double
        assert restored() == expected
