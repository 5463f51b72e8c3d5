"""The table of formats against ml_dtypes and gfloat, and against its twin in C."""

import pickle
import re

import ml_dtypes
import numpy as np
import pytest

from presk.backends.cpu.toolchain import INCLUDE
from presk.types.formats import NARROW, REALS, Format, format_named, join
from tests.support.oracles import SMALL, numbers_of, oracle, rounded_by_gfloat


@pytest.mark.parametrize("format", REALS)
def test_a_row_has_the_limits_of_its_dtype(format):
    info = ml_dtypes.finfo(format.numpy)
    assert (format.size, format.exponent_bits) == (format.numpy.itemsize, info.nexp)
    assert (2 * format.unit, format.largest) == (float(info.eps), float(info.max))
    assert format.smallest == float(info.smallest_subnormal)


@pytest.mark.parametrize("format", SMALL)
def test_a_type_has_the_limits_that_gfloat_finds(format):
    info = oracle(format)
    assert (format.bits, 2 * format.unit, format.largest) == (info.k, info.eps, info.max)
    assert (format.smallest, format.least_normal) == (info.smallest, info.smallest_normal)
    assert format.container in REALS and format.container.holds(format)


@pytest.mark.parametrize("format", SMALL)
def test_a_type_holds_another_if_it_changes_none_of_its_numbers(format):
    numbers = np.unique(np.abs(numbers_of(format)))
    for wide in (Format.F32, *SMALL):
        kept = rounded_by_gfloat(numbers, wide)
        assert wide.holds(format) == np.array_equal(kept, numbers), wide


@pytest.mark.parametrize(
    ("name", "spellings"),
    {
        "f64": "fp64 float64 double",
        "f32": "FP32 float32 float single e8m23",
        "f16": "fp16 float16 half torch.float16 e5m10",
        "bf16": "bfloat16 BF16 e8m7",
        "tf32": "tensorfloat32 e8m10",
        "f8e4m3": "float8_e4m3fn fp8_e4m3 fp8-e4m3 F8_E4M3 e4m3fn",
        "f8e5m2": "float8_e5m2 fp8e5m2 e5m2",
        "f4e2m1": "float4_e2m1fn fp4_e2m1",
        "e4m3": "float8_e4m3 E4M3",
        "e6m5": "E6M5",
    }.items(),
)
def test_the_usual_spellings(name, spellings):
    format = Format(name)
    assert all(format_named(spelling) is format for spelling in [name, *spellings.split()])
    assert format == name and pickle.loads(pickle.dumps(format)) is format


@pytest.mark.parametrize("name", ["", "i64", "fp8", "e1m3", "e9m2", "e4m0", "e8m24", "e04m3"])
def test_what_names_no_real_type(name):
    assert format_named(name) is None


def test_a_join_need_not_be_one_of_the_types():
    assert join([Format.F16, Format.BF16]) is Format.F32
    assert join([Format.F16, Format.F64]) is Format.F64
    assert join([Format.F8E4M3, Format.F8E5M2]) is Format.BF16
    assert join([Format.F4E2M1, Format.F6E2M3]) is Format.F6E2M3
    assert all(join([format]) is format for format in Format)
    assert not Format.F64.holds(Format.I64) and not Format.I64.holds(Format.F16)


def test_c_has_the_same_rows():
    header = (INCLUDE / "formats.h").read_text("utf-8")
    rows = re.findall(r"^    ROW\((\w+), PRESK_(\w+), (\w+),", header, re.MULTILINE)
    assert rows == [(format.value, format.name, format.c_type) for format in NARROW]
    assert [format.code for format in REALS] == list(range(len(REALS)))
    assert f"PRESK_I64 = {Format.I64.code} " in header
