"""The table of formats against ml_dtypes' account of each type, and against its twin in C."""

import re
from itertools import product

import ml_dtypes
import numpy as np
import pytest

from presk.backends.cpu.toolchain import INCLUDE
from presk.types.formats import NARROW, REALS, Format, join


@pytest.mark.parametrize("format", REALS)
def test_a_row_has_the_limits_of_its_dtype(format):
    info = ml_dtypes.finfo(format.numpy)
    assert (format.size, format.exponent_bits) == (format.numpy.itemsize, info.nexp)
    assert (2 * format.unit, format.largest) == (float(info.eps), float(info.max))
    assert format.smallest == float(info.smallest_subnormal)


@pytest.mark.parametrize(("wide", "format"), list(product(REALS, NARROW)))
def test_a_type_holds_another_if_it_changes_none_of_its_numbers(wide, format):
    with np.errstate(all="ignore"):
        numbers = np.arange(256**format.size, dtype=f"u{format.size}").view(format.numpy)
        numbers = numbers.astype(np.float64)
        kept = numbers.astype(wide.numpy).astype(np.float64)
    assert wide.holds(format) == np.array_equal(kept, numbers, equal_nan=True)


def test_a_join_need_not_be_one_of_the_types():
    assert join([Format.F16, Format.BF16]) is Format.F32
    assert join([Format.F16, Format.F64]) is Format.F64
    assert all(join([format]) is format for format in Format)
    assert not Format.F64.holds(Format.I64) and not Format.I64.holds(Format.F16)


def test_c_has_the_same_rows():
    header = (INCLUDE / "formats.h").read_text("utf-8")
    rows = re.findall(r"^    ROW\((\w+), PRESK_(\w+), (\w+),", header, re.MULTILINE)
    assert rows == [(format.value, format.name, format.c_type) for format in NARROW]
    assert [format.code for format in REALS] == list(range(len(REALS)))
    assert f"PRESK_I64 = {Format.I64.code} " in header
