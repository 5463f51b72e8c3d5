"""`f16` against NumPy's float16, wherever a storage type can be named."""

import numpy as np
import pytest

import presk
from cython_kernels.host import VARIANTS
from presk.api import precision
from presk.data.container import read_header
from presk.data.dataset import Dataset, write_dataset
from presk.diag import PreskError
from presk.types.formats import Format
from tests.support.halves import EVERY_F16, around_every_f16, rounded_to_f16, same_but_for_nans

SOURCE = """
dim N
fn negated(x : ℝ[N]) -> ℝ[N] = -x
fn squared(x : ℝ[N]) -> ℝ[N] = x * x
fn coarse(x : ℝ[n: 4]) -> ℝ[n: 4] = -x
fn fine(x : ℝ[n: 4]) -> ℝ[n: 4] = -x
fn both(x : ℝ[n: 4]) -> ℝ[n: 4] = fine(coarse(x))
fn joined(x : ℝ[n: 4]) = concat(axis n, coarse(x), fine(x))
fn total(x : ℝ[N]) -> ℝ[] = sum(x * x)
"""
MACHINES = [("kernel", VARIANTS[0]), *(("native", variant) for variant in VARIANTS)]


@pytest.mark.parametrize(("backend", "variant"), MACHINES)
def test_every_number_and_tie_is_rounded_as_numpy_does(backend, variant, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", variant)
    program = presk.loads(SOURCE)
    negated = program.compile("negated", realize="f16", backend=backend)
    assert same_but_for_nans(negated(EVERY_F16), -EVERY_F16.astype(np.float32))
    # Here the kernel rounds, and not the loading of an argument.
    realize = {"default": "f32", "functions": {"negated": "f16"}}
    x = around_every_f16()
    expected = -rounded_to_f16(x).astype(np.float32)
    assert same_but_for_nans(
        program.compile("negated", realize=realize, backend=backend)(x), expected
    )
    with np.errstate(all="ignore"):
        squares = rounded_to_f16(np.square(EVERY_F16.astype(np.float32))).astype(np.float32)
    squared = program.compile("squared", realize="f16", backend=backend)
    assert same_but_for_nans(squared(EVERY_F16), squares)


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_neither_of_f16_and_bf16_holds_the_other(backend):
    realize = {"default": "f32", "functions": {"coarse": "bf16", "fine": "f16"}}
    program, x = presk.loads(SOURCE), np.float32([1 + 2**-10, 2**20, 2**-30, 3])
    both = program.compile("both", realize=realize, backend=backend)
    assert both(x).tolist() == [1, np.inf, 0, 3]
    joined = program.compile("joined", realize=realize, backend=backend)
    assert (-joined(x)).tolist() == [1, 2**20, 2**-30, 3, 1 + 2**-10, np.inf, 0, 3]


def test_a_file_holds_every_number_in_two_bytes(tmp_path):
    path = tmp_path / "halves.psk.d"
    write_dataset(path, "ℝ[]", 1 << 16, [[EVERY_F16]], [Format.F16])
    assert read_header(path).encodings == (Format.F16,)
    assert path.read_bytes().endswith(b"\x03" + EVERY_F16.astype("<f2").tobytes())
    assert Dataset(path).count == 1 << 16
    with pytest.raises(PreskError, match="bf16 cannot store"):
        write_dataset(path, "ℝ[]", 1, [[np.float16([1 + 2**-10])]], [Format.BF16])


@pytest.mark.parametrize("scale", [1, 1e-3, 1e-6, 300])
def test_the_bounds_cover_overflow_and_subnormals(scale):
    total = presk.loads(SOURCE).compile("total", realize="f16", backend="kernel")
    x = scale * np.random.default_rng(0).uniform(0.5, 1, 64)
    report = precision.check_call(total, x, models=["k", "normwise", "adjoint"])
    bounds = [verdict.value for verdict in report.verdicts if verdict.value is not None]
    assert bounds and min(bounds) >= report.measured.gap > 0


def test_the_estimate_counts_the_error_of_subnormals():
    negated = presk.loads(SOURCE).compile("negated", realize="f16", backend="kernel")
    x = np.random.default_rng(0).uniform(1e-6, 2e-6, 4096)
    (estimate,) = precision.check_call(negated, x, models=["adjoint-rss"]).verdicts
    actual = np.sqrt(np.mean(np.square(rounded_to_f16(x) - x)))
    # It counts the result's rounding too, which changes nothing here.
    assert actual / 2 < estimate.value < 2 * actual
