"""What a default of bf16 leaves in f32: scalars, and all that is computed without data."""

import numpy as np
import pytest
import torch

import presk
from tests.support.backends import MACHINES

LATE = np.arange(2000)
ROTARY = """
fn scaled{T : dim}(x : ℝ[t: T], by : ℝ[]) = x * by
fn angles{T : dim}(i : idx[4096][t: T]) = scaled(real(i), 0.7)
fn f{T : dim}(x : ℝ[t: T], i : idx[4096][t: T]) = scaled(x, 3) * cos(angles(i))
"""


def bf16(x):
    return torch.tensor(np.asarray(x, np.float32)).bfloat16().float().numpy()


def run(source, *args, realize="bf16", **options):
    return presk.loads(source).compile("f", realize=realize, **options)(*args)


@pytest.mark.parametrize("backend", MACHINES)
def test_late_positions_keep_their_angles_through_a_function_that_also_takes_data(backend):
    x = np.full(2000, 1.3)
    expected = bf16(bf16(x) * 3) * np.cos(np.float32(LATE) * np.float32(0.7))
    got = run(ROTARY, x, LATE, backend=backend)
    assert np.array_equal(got, bf16(got)) and np.allclose(got, expected, rtol=2**-8, atol=1e-6)


@pytest.mark.parametrize("remat", ["store", "recompute"])
def test_a_gradient_sees_the_same_angles(remat):
    f = presk.loads(ROTARY).compile("f", realize="bf16", remat=remat)
    _, gradient = f.vjp(np.ones(2000), LATE, cotangent=np.ones(2000))
    assert np.allclose(gradient, 3 * np.cos(LATE * 0.7), rtol=2**-6, atol=1e-3)


@pytest.mark.parametrize(
    ("source", "args", "expected"),
    [
        ("fn f(x : ℝ[2], b : f64 = 0.999) = x / (1 - real(b))", [np.ones(2)], [1000, 1000]),
        ("fn f(x : ℝ[2], b : ℝ[]) = x / (1 - b)", [np.ones(2), 0.999], [1000, 1000]),
        ("fn f(x : ℝ[2]) = x - 1001", [np.full(2, 1000.0)], [-1, -1]),
        ("fn f(x : ℝ[2], i : idx[999][2]) = real(i) - x", [[256, 512], [257, 515]], [1, 3]),
        ("fn f(x : ℝ[r: 1, c: 300]) = real(argmax(x))", [np.eye(300)[[257]]], [257]),
    ],
)
def test_a_number_that_is_no_data_is_not_rounded(source, args, expected):
    assert np.array_equal(run(source, *args), expected)


def test_offsets_are_exact():
    offsets = run("fn f(x : ℝ[1]) = offsets(t: 600) / 2", np.ones(1))
    assert np.array_equal(offsets, (LATE[:600, None] - LATE[:600]) / 2)


def test_a_loss_is_a_number_of_f32():
    assert run("fn f(x : ℝ[1001]) = sum(x) / 7", np.ones(1001)) == 143


def test_the_gradients_of_a_thousand_steps_add_up():
    source = """fn f(w : ℝ[2], x : ℝ[t: 1000, 2]) =
      let (_, all) = scan(axis t, λ (state, row). (state, w * row), w, x)
      sum(all)"""
    f = presk.loads(source).compile("f", realize="bf16")
    assert np.array_equal(f.value_and_grad(np.ones(2), np.ones((1000, 2)))[1], [1000, 1000])


@pytest.mark.parametrize(
    "named", [{"storage": {"f/late": "bf16"}}, {"functions": {"f": "bf16"}}], ids=str
)
def test_a_site_that_is_named_gets_its_type(named):
    source = "fn f(i : idx[999][2]) =\n  let late = real(i)\n  late"
    assert np.array_equal(run(source, [257, 515], realize={"default": "bf16", **named}), [256, 516])
