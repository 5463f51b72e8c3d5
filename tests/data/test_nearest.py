"""Every type's rounding against its oracles, on all of its values and the ties between them."""

import ctypes
import subprocess
from contextlib import nullcontext

import numpy as np
import pytest

from presk.backends.cpu.toolchain import INCLUDE
from presk.data.nearest import Rounding, nearest, rounding_of
from presk.data.reals import convert, widen
from presk.types.formats import NARROW, Format
from tests.support.backends import flushing_subnormals
from tests.support.bits import same_bits
from tests.support.oracles import SMALL, around, rounded_by_gfloat
from tests.support.tools import need

TYPES = (*SMALL, *map(Format, ["e5m23", "e7m22", "e8m22", "f32"]))
IN_ML_DTYPES = [format for format in SMALL if "float" in format.library_name and format != "tf32"]
LOOP = "void {}(const {} *x, {} *y, long n) {{ for (long i = 0; i < n; i++) y[i] = {}; }}\n"


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    """Plain loops with constant codes, as generated code has them."""
    need("gcc")
    loops = [
        (f"{c}_{to.code}", c, c, f"presk_nearest{suffix}(x[i], {to.code})")
        for to in (Rounding(format, saturate) for format in TYPES for saturate in (False, True))
        for c, suffix in (("float", "f"), ("double", ""))
    ]
    for format in NARROW:
        loops += [
            (f"to_{format}", "float", format.c_type, f"presk_{format}_from_float(x[i])"),
            (f"from_{format}", format.c_type, "float", f"presk_float_from_{format}(x[i])"),
            (f"through_{format}", "float", "float", f"presk_rounded_to_{format}(x[i])"),
        ]
    text = '#include "formats.h"\n' + "".join(LOOP.format(*loop) for loop in loops)
    library = tmp_path_factory.mktemp("nearest") / "loops.so"
    command = ["gcc", "-O1", "-shared", "-fPIC", f"-I{INCLUDE}", "-xc", "-", "-o", library]
    subprocess.run(command, input=text, text=True, check=True)
    loaded = ctypes.CDLL(str(library))

    def run(name, x, dtype):
        y = np.empty(x.shape, dtype)
        loaded[name](*(ctypes.c_void_p(each.ctypes.data) for each in (x, y)), ctypes.c_long(x.size))
        return y

    return run


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("format", TYPES)
def test_numpy_and_c_round_as_gfloat_does(in_c, format, dtype):
    x, c = around(format, dtype), "float" if dtype is np.float32 else "double"
    for saturate in (False, True):
        expected, to = rounded_by_gfloat(x, format, saturate), Rounding(format, saturate)
        assert rounding_of(to.code) == to
        assert same_bits(nearest(x, format, saturate=saturate), expected)
        assert same_bits(in_c(f"{c}_{to.code}", x, dtype), expected)


@pytest.mark.parametrize("format", IN_ML_DTYPES)
def test_a_stored_array_has_the_values_of_ml_dtypes(format):
    x = around(format)
    x = x[~np.isnan(x)]
    with np.errstate(all="ignore"):
        expected = x.astype(format.library_name).astype(np.float32)
    for source in (x, x.astype(np.float64)):
        stored = convert(source, format)
        assert stored.dtype == format.container.numpy and same_bits(widen(stored), expected)


@pytest.mark.parametrize("mode", [nullcontext, flushing_subnormals])
@pytest.mark.parametrize("format", NARROW)
def test_c_has_the_bits_of_ml_dtypes(in_c, format, mode):
    x = around(format)
    every = np.arange(1 << format.bits, dtype=f"u{format.size}").view(format.numpy)
    with mode():
        narrow = in_c(f"to_{format}", x, format.numpy)
        through = in_c(f"through_{format}", x, np.float32)
        wide = in_c(f"from_{format}", every, np.float32)
    with np.errstate(all="ignore"):
        assert same_bits(narrow, x.astype(format.numpy))
        assert same_bits(through, x.astype(format.numpy).astype(np.float32))
        assert same_bits(wide, every.astype(np.float32))
    assert narrow.tobytes() == convert(x, format).tobytes()


@pytest.mark.parametrize("format", [Format("e8m1"), Format("e7m8"), Format.F4E2M1])
def test_flushing_subnormals_changes_no_rounding(in_c, format):
    x = around(format)
    with flushing_subnormals():
        results = nearest(x, format), in_c(f"float_{Rounding(format).code}", x, np.float32)
    assert all(same_bits(y, rounded_by_gfloat(x, format)) for y in results)
