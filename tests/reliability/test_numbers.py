"""Inputs on which numerical code commonly goes wrong, on every backend and in f32 unless stated."""

import mmap

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import presk
from presk.data.reals import widen
from presk.types.formats import Format
from tests.support.backends import BACKENDS, MACHINES, flushing_subnormals
from tests.support.models import EXAMPLES, TINY_GPT, random_params, windows
from tests.support.refusals import refused

SOURCE = """
module Held {
  param w : ℝ[i: 2]
  fn get() -> ℝ[i: 2] = w
}
module Table {
  param w : ℝ[row: 3, col: 5]
  fn get() -> ℝ[row: 3, col: 5] = w
}

fn masked(x : ℝ[r: 2, c: 3], m : bool[r: 2, c: 3]) =
  (softmax(axis c, x, where = m), grad(λ p. sum(softmax(axis c, p, where = m) * x))(x))
fn untaken(x : ℝ[2]) = grad(λ p. sum(max(sqrt(p), (1 : ℝ))))(x)
fn spread{N : dim}(x : ℝ[i: N]) = softmax(axis i, x)
fn saturated(x : ℝ[2]) = (
  (sigmoid(x), tanh(x), gelu(x)),
  (grad(λ p. sum(sigmoid(p)))(x), grad(λ p. sum(tanh(p)))(x), grad(λ p. sum(gelu(p)))(x)))
fn softplus(x : ℝ) = log((1 : ℝ) + exp(x))
fn ties(x : ℝ, y : ℝ, z : ℝ[3]) = (grad(λ p. max(p, y))(x), grad(λ p. max(x, p))(y), argmax(z))
fn tied(w : ℝ[3, 2], t : idx[3][4]) = grad(λ p. sum(embed(p, t)) + sum(p^2))(w)
fn sums(x : ℝ[a: 4096, b: 2], y : ℝ[a: 2, b: 4096]) = (sum(axis a, x), sum(axis b, y))
fn total{N : dim}(x : ℝ[N]) = sum(x)
fn same(x : ℝ[2]) = x
fn through(x : ℝ[2]) = -x
fn stored(x : ℝ[2]) = -through(x)
fn literals() = (real(1.003906250931322574615478515625), real(1.01171875))
fn given(a : f64, b : f64) = (real(a), real(b))
fn quarter(x : ℝ[], a : ℝ[1, 1], b : ℝ[1, 17]) = (x * real(0.25), a · b)
fn rotary() = cos(real(positions(at: 4098)))[at: 4097]
fn nothing(a : ℝ[2, 0], b : ℝ[0, 3]) = a · b
fn average{N : dim}(x : ℝ[N]) = mean(x)
fn far{N : dim}(x : ℝ[row: N, col: 8], t : idx[N][]) = (x[row: -1], embed(x, t), sum(x))
"""
PROGRAM = presk.loads(SOURCE)


def on(backend, entry, realize="f32", **options):
    return PROGRAM.compile(entry, realize=realize, backend=backend, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_softmax_row_that_allows_nothing(backend):
    args = np.arange(6.0).reshape(2, 3), np.array([[0, 0, 0], [1, 0, 1]], bool)
    if backend == "interp":
        with refused("E7001", "mask"):
            on(backend, "masked")(*args)
        return
    value, gradient = on(backend, "masked")(*args)
    share = 1 / (1 + np.exp(2))
    assert_allclose(value, [[0, 0, 0], [share, 0, 1 - share]], rtol=1e-6)
    slope = 2 * share * (1 - share)
    assert_allclose(gradient, [[0, 0, 0], [-slope, 0, slope]], rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_branch_not_taken_adds_zero(backend):
    assert on(backend, "untaken")([0, 4]).tolist() == [0, 0.25]


@pytest.mark.parametrize("opt", [False, True])
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_layer_norm_far_from_zero(backend, opt):
    program = presk.load(EXAMPLES / "layernorm.psk")
    norm = program.compile("LayerNorm{4}.apply", realize="f32", backend=backend, opt=opt)
    result = norm(program.init("LayerNorm{4}"), [[30000, 30002, 30004, 30010]])
    assert_allclose(result, [[-1.069045, -0.534522, 0, 1.603567]], rtol=0, atol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_large_arguments_saturate(backend):
    shares = on(backend, "spread")([1000, 1001, 1002])
    assert_allclose(shares, [0.090031, 0.244728, 0.665241], rtol=0, atol=1e-6)
    large = float(np.float32(1e20))
    values, slopes = on(backend, "saturated")([large, -large])
    assert_array_equal(values, [[1, 0], [1, -1], [large, 0]])
    assert_array_equal(slopes, [[0, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize("backend", BACKENDS)
def test_only_machines_overflow(backend):
    assert on(backend, "softplus")(100) == (100 if backend == "interp" else np.inf)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_tie_goes_to_the_last(backend):
    assert on(backend, "ties")(2, 2, [3, 7, 7]) == (0, 1, 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_repeated_indices_and_tied_uses_add_up(backend):
    assert on(backend, "tied")(np.ones((3, 2)), [1, 1, 0, 1]).tolist() == [[3, 3], [5, 5], [2, 2]]


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sum_of_bf16_does_not_stall(backend):
    sums = on(backend, "sums", "bf16")(np.ones((4096, 2)), np.ones((2, 4096)))
    assert_array_equal(sums, np.full((2, 2), 4096))


@pytest.mark.parametrize("backend", MACHINES)
def test_a_long_f32_sum_stalls_only_in_sequence(backend):
    ones = np.ones(2**25, np.float32)
    assert on(backend, "total")(ones) == 2**25
    assert on(backend, "total", {"default": "f32", "order": {"kind": "sequential"}})(ones) == 2**24


@pytest.mark.parametrize("backend", MACHINES)
def test_narrowing_goes_through_f32_on_every_path(backend):
    """One direct rounding would take the first value up, to 1.0078125."""
    x, expected = [1 + 2**-8 + 2**-30, 1 + 3 * 2**-8], [1, 1.015625]
    site = {"default": "f64", "functions": {"through": "bf16"}}
    assert_array_equal(on(backend, "same", "bf16")(x), expected)
    assert_array_equal(on(backend, "stored", site)(x), expected)
    named = {"default": "f64", "functions": {"literals": "bf16", "given": "bf16"}}
    assert_array_equal(on(backend, "literals", named)(), expected)
    assert_array_equal(on(backend, "given", named)(*x), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_parameter_at_rest_is_narrowed_through_f32(backend):
    get = on(backend, "Held.get", {"default": "f64", "params": {"w": "bf16"}})
    assert_array_equal(get({"w": [1 + 2**-8 + 2**-30, 1 + 3 * 2**-8]}), [1, 1.015625])


@pytest.mark.parametrize("backend", BACKENDS)
def test_subnormals_are_kept_and_so_is_the_hosts_mode(backend):
    def host_flushes():
        return (np.float32(2.0**-126) * np.float32(0.25)).tobytes() == bytes(4)

    def results():
        program = presk.loads(SOURCE)
        quarter = program.compile("quarter", realize="f32", backend=backend)
        return quarter(2.0**-126, [[2.0**-126]], np.full((1, 17), 0.25))

    plain = results()
    assert not host_flushes()
    with flushing_subnormals():
        flushing = results()
        assert host_flushes()
    assert all(np.all(x == 2.0**-128) for x in (*plain, *flushing))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rotary_position_needs_more_than_bf16(backend):
    assert on(backend, "rotary")() == pytest.approx(0.934772, abs=1e-6)
    if backend != "interp":
        assert on(backend, "rotary", "bf16")() == pytest.approx(0.934772, abs=1e-6)
        named = {"default": "f32", "functions": {"rotary": "bf16"}}
        assert on(backend, "rotary", named)() == pytest.approx(0.803991, abs=2**-9)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_row_has_the_same_bits_in_any_batch(backend):
    program = presk.load(EXAMPLES / "gpt.psk", consts=TINY_GPT)
    logits = program.compile("GPT.apply", realize="f32", backend=backend)
    params, (tokens, _) = random_params(program, "GPT"), windows(17, 5, TINY_GPT["V"])
    alone = logits(params, tokens[-1:])[0].tobytes()
    assert logits(params, tokens[-2:])[-1].tobytes() == alone
    assert logits(params, tokens)[-1].tobytes() == alone


@pytest.mark.parametrize("backend", BACKENDS)
def test_nothing_and_one_element(backend):
    product = on(backend, "nothing")(np.ones((2, 0)), np.ones((0, 3)))
    assert product.shape == (2, 3) and not any(product.tobytes())
    with refused("E7003", "mean"):
        on(backend, "average")(np.ones(0))
    assert on(backend, "spread")([-5]).tolist() == [1]


@pytest.mark.parametrize("backend", ["native", "llvm"])
def test_offsets_have_64_bits(backend):
    """Pages that are only read all share one page of zeros, so this needs next to no memory."""
    rows = 2**28 + 1
    pages = mmap.mmap(-1, rows * 8 * Format.BF16.numpy.itemsize, flags=mmap.MAP_PRIVATE)
    x = np.frombuffer(pages, Format.BF16.numpy).reshape(rows, 8)
    x[-1] = np.arange(1, 9)
    far = on(backend, "far", "bf16").pipeline.executable()
    last, picked, total = map(widen, far([x, np.array(rows - 1)], {"N": rows}))
    assert last.tolist() == picked.tolist() == list(range(1, 9))
    assert total == 36


@pytest.mark.parametrize("backend", BACKENDS)
def test_integer_weights_keep_zeros_tiny_channels_and_an_odd_tail(backend):
    get = on(backend, "Table.get", {"default": "f32", "quant": {"w": {"bits": 4, "over": -1}}})
    w = np.array([[0.0] * 5, [1e-40] * 5, [1, -2, 3, 5, -7]])
    result = get({"w": w})
    assert_array_equal(result[[0, 2]], w[[0, 2]])
    assert_allclose(result[1], w[1], rtol=1e-3)
    w[1, 1] = np.nan
    with refused("E7001", "`w`"):
        get({"w": w})


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_gradient_through_stacks_of_empty_stacks_that_carry_a_key(backend):
    text = """
    module Drop {
      fn apply(carried : (ℝ, key)) -> (ℝ, key) uses Rand =
        let (x, k) = carried
        (sin(dropout(0.5, k, x)), k)
    }
    module Drops {
      use drops : stack{2}(stack{0}(Drop))
      fn apply(x : ℝ, k : key) -> ℝ uses Rand =
        let (y, _) = drops.apply((x, k))
        y * y
    }
    """
    drops = presk.loads(text).compile("Drops.apply", backend=backend, mode="training")
    assert drops.value_and_grad({}, 3.0, bytes(32), wrt="x") == (9, 6)


@pytest.mark.parametrize("backend", MACHINES)
@pytest.mark.parametrize("realize", ["f64", "f32", "bf16"])
def test_no_choice_of_an_extreme_swallows_a_nan(backend, realize):
    source = """fn f{N : dim}(x : ℝ[r: N, c: N], few : ℝ[k: 3, c: N]) =
      (max(x, 0), max(0, x), min(x, 1), min(1, x), clamp(x, -1, 1), clamp(0, x, 1),
       maximum(axis c, x), minimum(axis r, x), maximum(axis k, few))"""
    f = presk.loads(source).compile("f", realize=realize, backend=backend)
    for size in (3, 70):
        x = np.random.default_rng(size).integers(-9, 9, (size, size)) + np.diag([np.nan] * size)
        x[1, 1] = 5
        expected = [np.maximum(x, 0)] * 2 + [np.minimum(x, 1)] * 2
        expected += [x.clip(-1, 1), x.clip(0, 1), x.max(1), x.min(0), x[:3].max(0)]
        for got, wanted in zip(f(x, x[:3]), expected, strict=True):
            assert np.array_equal(got, wanted, equal_nan=True)


@pytest.mark.parametrize("body", ["max(sqrt(x), 0)", "minimum(axis i, sqrt(x))"])
def test_the_reference_reports_a_nan_that_meets_an_extreme(body):
    with pytest.raises(presk.PreskError, match="NaN"):
        presk.loads(f"fn f(x : ℝ[i: 2]) = {body}").compile("f", backend="interp")([1, -1])
