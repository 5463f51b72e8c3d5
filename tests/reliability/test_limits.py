"""Programs at the checker's limits also run, and so do their gradients."""

import numpy as np
import pytest

import presk
from tests.support.backends import BACKENDS

DEEPEST = 256


def value_and_slope(text, backend, *args):
    return presk.loads(text).compile("f", backend=backend).value_and_grad(*args, wrt="x")


@pytest.mark.parametrize("backend", ["interp", "native"])
def test_a_chain_of_20_000_lets(backend):
    text = "fn f(x : ℝ) -> ℝ =\n" + ("let x = sin(x)\n" + "let x = -x\n" * 99) * 200 + "x"
    value, slope = 1.0, 1.0
    for _ in range(200):
        value, slope = -np.sin(value), -slope * np.cos(value)
    assert value_and_slope(text, backend, 1.0) == pytest.approx((value, slope), rel=1e-10)


@pytest.mark.parametrize("backend", BACKENDS)
def test_256_nested_calls(backend):
    text = "fn f(x : ℝ) -> ℝ = g1(x)\n" + "".join(
        f"fn g{k}(x : ℝ) -> ℝ = {f'g{k + 1}(x)' if k < DEEPEST else 'x'} + x\n"
        for k in range(1, DEEPEST + 1)
    )
    assert value_and_slope(text, backend, 2.0) == (2 * (DEEPEST + 1), DEEPEST + 1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_nested_stacks(backend):
    """Each stack adds an axis to the parameters, so 32 is the most. Three have two layers."""
    last = 32
    text = "".join(
        f"module M{k} {{\nuse m : stack{{{2 if k % 15 == 0 else 1}}}(M{k + 1})\n"
        "fn apply(x : ℝ) -> ℝ = m.apply(x)\n}\n"
        for k in range(last)
    )
    text += f"module M{last} {{ fn apply(x : ℝ) -> ℝ = x + x }}\n"
    text += "fn f(θ : params M0, x : ℝ) -> ℝ = M0.apply(θ, x)"
    assert value_and_slope(text, backend, {}, 3.0) == (3 * 2**8, 2**8)


@pytest.mark.parametrize("backend", BACKENDS)
def test_32_axes(backend):
    """The long axes are reversed, so that no two of them can run as one."""
    names = [f"a{k}_" for k in range(32)]
    lengths = [2 if k % 4 == 0 else 1 for k in range(32)]
    axes = ", ".join(f"{name}: {n}" for name, n in zip(names, lengths, strict=True))
    turned = f"ein[{', '.join(reversed(names))}](x)"
    text = f"fn f(x : ℝ[{axes}]) -> ℝ = sum(softmax(axis a0_, x) * {turned} * x)"
    x = np.random.default_rng(0).standard_normal(lengths)
    shares = np.exp(x) / np.exp(x).sum(0)
    slope = shares * (2 * x + x**2 - (shares * x**2).sum(0))
    value, gradient = value_and_slope(text, backend, x)
    assert value == pytest.approx((shares * x**2).sum())
    np.testing.assert_allclose(gradient, slope)
