"""The 8-bit and the emulated types wherever a type can be named, against NumPy and gfloat."""

import numpy as np
import pytest
import torch

import presk
from cython_kernels.host import VARIANTS
from presk.api import precision
from presk.types.formats import NARROW, Format
from tests.support.bits import same_bits
from tests.support.oracles import around, rounded_by_gfloat

SOURCE = """
dim N
module Net {
  param w : ℝ[i: 64, j: 96]
  param v : ℝ[j: 96]
  fn apply(x : ℝ[b: N, i: 64]) -> ℝ[b: N, j: 96] = (x · w) * v
}
fn negated(x : ℝ[N]) -> ℝ[N] = -x
fn total(x : ℝ[N]) -> ℝ[] = sum(x * x)
"""
TYPES = [Format(name) for name in ("f8e4m3", "f8e5m2", "f6e2m3", "f4e2m1", "tf32", "e6m5")]
RNG = np.random.default_rng(0)
WEIGHTS = {"w": RNG.normal(size=(64, 96)) / 3, "v": RNG.normal(size=96)}
X = RNG.normal(size=(9, 64)).astype(np.float32)


def by_hand(rounding, x, weights):
    """Products of such short numbers are exact, so the chain of additions is the fused one."""
    x, w, v = (rounding(np.float32(each)) for each in (x, weights["w"], weights["v"]))
    total = np.zeros((len(x), 96), np.float32)
    for k in range(64):
        total += x[:, k, None] * w[k]
    return rounding(rounding(total) * v)


@pytest.fixture(scope="module")
def program():
    return presk.loads(SOURCE)


@pytest.mark.parametrize("format", TYPES)
def test_a_network_rounds_each_stored_value(program, format):
    expected = by_hand(lambda x: rounded_by_gfloat(x, format), X, WEIGHTS)
    for backend in ("kernel", "native"):
        fn = program.compile("Net.apply", realize=format.value, backend=backend)
        assert same_bits(fn(WEIGHTS, X), expected)
        # Bound weights rest packed, and one row takes a product of its own.
        bound = fn.bind(WEIGHTS)
        assert same_bits(bound(X), expected) and same_bits(bound(X[:1]), expected[:1])


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("format", NARROW)
def test_a_product_widens_every_number_of_either_operand(format, variant, monkeypatch):
    """Each is multiplied by 1 and added to zeros, in a line of its own."""
    monkeypatch.setenv("PRESK_ISA", variant)
    every = np.arange(1 << format.bits, dtype=f"u{format.size}").view(format.numpy)
    lines = np.zeros((len(every), 64), format.numpy)
    lines[np.arange(len(every)), np.arange(len(every)) % 64] = every
    source = f"""module M {{
      param w : ℝ[j: {len(every)}, i: 64]
      fn right(x : ℝ[b: 7, i: 64]) = ein[b, j](x * w)
    }}
    fn left(x : ℝ[j: {len(every)}, i: 64], w : ℝ[i: 64, b: 64]) = x · w"""
    left, right = (
        presk.loads(source).compile(x, realize=format.value) for x in ("left", "M.right")
    )
    with np.errstate(all="ignore"):
        expected = every.astype(np.float32) + 0
    assert same_bits(left(lines, np.ones((64, 64)))[:, 0], expected)
    assert same_bits(right.bind({"w": lines})(np.ones((7, 64)))[0], expected)


@pytest.mark.parametrize("format", TYPES)
def test_an_argument_is_rounded_even_if_it_has_the_dtype_of_the_container(program, format):
    with np.errstate(all="ignore"):
        x = around(Format.BF16).astype(format.container.numpy)
    negated = program.compile("negated", realize=format.value, backend="kernel")
    assert same_bits(negated(x), -rounded_by_gfloat(x.astype(np.float32), format))


def test_each_field_of_a_realization_takes_any_spelling(program):
    x = around(Format.F6E3M2)
    for field, key in [("functions", "negated"), ("storage", "negated/%1")]:
        realize = {"default": "float32", field: {key: "float6_e3m2fn"}}
        negated = program.compile("negated", realize=realize, backend="kernel")
        assert same_bits(negated(x), -rounded_by_gfloat(x, Format.F6E3M2))
    realize = {"default": "fp32", "params": {"w": "e3m4", "v": "half"}}
    types = {"w": Format("e3m4"), "v": Format.F16}
    before = {name: rounded_by_gfloat(np.float32(x), types[name]) for name, x in WEIGHTS.items()}
    ours, plain = (
        program.compile("Net.apply", realize=x, backend="kernel") for x in (realize, "f32")
    )
    assert same_bits(ours(WEIGHTS, X), plain(before, X))


def test_pytorchs_8_bit_tensors_are_arguments(program):
    x = torch.tensor([0.3, -448, 1e-3]).to(torch.float8_e4m3fn)
    negated = program.compile("negated", realize="f8e5m2", backend="kernel")
    assert negated(x).tolist() == (-x.float()).to(torch.float8_e5m2).float().tolist()


@pytest.mark.parametrize("scale", [1, 1e-3, 30])
@pytest.mark.parametrize("format", TYPES)
def test_the_bounds_cover_subnormals_and_saturation(program, format, scale):
    total = program.compile("total", realize=format.value, backend="kernel")
    x = scale * np.random.default_rng(0).uniform(0.5, 1, 64)
    report = precision.check_call(total, x, models=["k", "normwise", "adjoint"])
    bounds = [verdict.value for verdict in report.verdicts if verdict.value is not None]
    assert bounds and min(bounds) >= report.measured.gap > 0


@pytest.mark.parametrize("estimate", ["sum", "adjoint"])
def test_the_solver_takes_the_fewest_bits_that_lose_nothing(program, estimate):
    """These weights are numbers of `f4e2m1`, and those of `v` need `e6m5`."""
    weights = {"w": rounded_by_gfloat(9 * WEIGHTS["w"], Format.F4E2M1)}
    weights["v"] = rounded_by_gfloat(WEIGHTS["v"], Format("e6m5"))
    fn = program.compile("Net.apply", backend="kernel")
    asked = {"menu": "double,tf32,e6m5,fp8_e4m3,f4e2m1", "budget": 1e-9, "estimate": estimate}
    found = precision.solve_call(fn, weights, X[:2], **asked)
    assert found.realization.params == {"w": "f4e2m1", "v": "e6m5"}
