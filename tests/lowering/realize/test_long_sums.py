"""Sums and contractions that are longer than one piece: their bits, and how accurate they are."""

import numpy as np
import pytest

import presk
from presk.backends.cpu import partials
from tests.support.backends import MACHINES
from tests.support.sums import column_sum, in_sequence, product, row_sum


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def everywhere(source, realize="f32", **options):
    """The entry on each machine backend, and natively on several numbers of threads."""
    program = presk.loads(source)
    settings = [{"backend": backend} for backend in MACHINES] + [{"threads": 1}, {"threads": 3}]
    return [program.compile("f", realize=realize, **setting, **options) for setting in settings]


def as_bytes(*results):
    return [np.asarray(result, np.float32).tobytes() for result in results]


@pytest.mark.parametrize("length", [64, 65, 4096, 4097, 12_288, 70_001])
def test_a_sum_along_one_axis_follows_its_formula(length):
    source = """fn f{N : dim}(x : ℝ[r: 3, c: N], y : ℝ[c: N, r: 3]) =
      (sum(axis c, x), sum(axis c, y * y), x · y, ein[r](x * y))"""
    x, y = normal(3, length), normal(length, 3)
    both = product(x.T, y)
    for f in everywhere(source):
        assert as_bytes(*f(x, y)) == as_bytes(
            row_sum(x.T), column_sum(y * y), both, both.diagonal()
        )


@pytest.mark.parametrize("lengths", [(5, 700), (13, 700), (3, 4100), (900, 5), (70, 64)])
def test_a_sum_along_two_axes_follows_its_formula(lengths):
    source = """fn f{B : dim, T : dim}(x : ℝ[b: B, t: T, i: 7], y : ℝ[b: B, t: T, j: 20]) =
      (sum(x), ein[i](x), ein[i, j](x * y))"""
    x, y = normal(*lengths, 7), normal(*lengths, 20)
    for f in everywhere(source):
        assert as_bytes(*f(x, y)) == as_bytes(row_sum(x, 3), column_sum(x, 2), product(x, y, 2))


@pytest.mark.parametrize("lengths", [(1, 200), (7, 30), (5, 1000)])
def test_the_gradient_of_a_bias_is_summed_block_after_block(lengths):
    source = """fn f{B : dim, T : dim}(x : ℝ[b: B, t: T, i: 8], w : ℝ[i: 8, j: 40]) =
      let y = x · w
      (y, ein[j](y))"""
    for f in everywhere(source):
        y, total = f(normal(*lengths, 8), normal(8, 40))
        assert as_bytes(total) == as_bytes(column_sum(y, 2))


ATTENTION = """
fn f{T : dim}(q : ℝ[h: 2, t: T, d: 4], k : ℝ[h: 2, t2: T, d: 4], v : ℝ[h: 2, t2: T, e: 4]) =
  let shares = softmax(axis t2, ein[h, t, t2](q * k), where = causal_mask(t: T))
  ein[h, t, e](shares * v)
"""


def test_attention_over_a_long_context_depends_on_no_later_length_and_no_merge():
    program, args = presk.loads(ATTENTION), list(normal(3, 2, 4300, 4))
    merged, apart = (program.compile("f", realize="f32", merge=merge) for merge in (True, False))
    whole = merged(*args)
    for length in (4000, 4200):
        assert as_bytes(merged(*(x[:, :length] for x in args))) == as_bytes(whole[:, :length])
    value, gradients = merged.vjp(*args, cotangent=whole, wrt=(0, 1, 2))
    again, others = apart.vjp(*args, cotangent=whole, wrt=(0, 1, 2))
    assert as_bytes(value, *gradients) == as_bytes(again, *others)


def test_outputs_that_do_not_fit_the_stack_are_taken_in_parts(monkeypatch):
    monkeypatch.setattr(partials, "STACK_BYTES", 2 * 4 * 64 * 64)
    a, b = normal(4100, 70), normal(4100, 150)
    f = presk.loads("fn f(a : ℝ[k: 4100, i: 70], b : ℝ[k: 4100, j: 150]) = ein[i, j](a * b)")
    assert as_bytes(f.compile("f", realize="f32")(a, b)) == as_bytes(product(a, b))


@pytest.mark.parametrize("realize", ["f32", "bf16"])
@pytest.mark.parametrize(
    "layout",
    [
        {"tile": [2, 8], "epilogue": True},
        {"tile": [1, 4], "kblock": 128, "split": {"depth": 0, "workers": 2}},
        {"form": "packed", "epilogue": True},
    ],
    ids=["epilogue", "k-block", "packed"],
)
def test_a_layout_changes_no_bit_of_a_long_product(layout, realize):
    program = presk.loads("fn f{K : dim}(a : ℝ[4, K], b : ℝ[K, 16], c : ℝ[4, 16]) = a · b + c")
    plan = {"realization": realize, "layout": {"f/%3": layout}}
    for backend in ("kernel", "native"):
        planned = program.compile("f", plan=plan, backend=backend, threads=2)
        for depth in (128, 8320):
            args = normal(4, depth), normal(depth, 16), normal(4, 16)
            assert as_bytes(planned(*args)) == as_bytes(
                program.compile("f", realize=realize)(*args)
            )


def test_other_orders_take_no_pieces():
    program = presk.loads("fn f{N : dim}(x : ℝ[n: N, c: 2]) = sum(axis n, x)")
    f = program.compile("f", realize={"default": "f32", "order": {"kind": "sequential"}})
    assert as_bytes(f(x := normal(9000, 2))) == as_bytes(in_sequence(x))


def test_equal_terms_do_not_drift():
    source = """fn f{N : dim}(x : ℝ[n: N], y : ℝ[n: N, c: 2]) =
      (mean(x), mean(axis n, y), x · x, x · y)"""
    f, count = presk.loads(source).compile("f", realize="f32"), (1 << 22) + 77
    for term in np.float32([1, 0.1, 0.7, 1 / 3, 1.9]):
        results = f(np.full(count, term), np.full((count, 2), term))
        for mean in results[:2]:
            assert np.allclose(mean, float(term), rtol=5e-6, atol=0)
        for total in results[2:]:
            assert np.allclose(total, count * float(term) ** 2, rtol=1e-4, atol=0)


def test_a_mean_of_ones_does_not_stall():
    f = presk.loads("fn f{N : dim}(x : ℝ[n: N, c: 1]) = mean(axis n, x)").compile(
        "f", realize="f32"
    )
    assert f(np.ones((1 << 25, 1), np.float32)) == 1


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_a_row_that_is_looked_up_very_often_gets_its_whole_gradient(backend):
    source = "fn f{N : dim}(w : ℝ[v: 3, d: 2], i : idx[3][n: N]) -> ℝ = sum(embed(w, i) * 0.1)"
    f = presk.loads(source).compile("f", realize="f32", backend=backend)
    for count in (10, 10**6, 20):
        gradient = f.value_and_grad(np.ones((3, 2)), np.ones(count, int))[1]
        assert np.allclose(gradient * 10 / count, [[0, 0], [1, 1], [0, 0]], rtol=5e-6, atol=0)


def test_wide_windows_give_their_whole_gradient():
    source = """fn f{N : dim, W : dim}(x : ℝ[n: N + W], w : ℝ[k: W]) -> ℝ =
      sum(windows(axis n, k: W, x) * w)"""
    f = presk.loads(source).compile("f", realize="f32")
    for width in (3, 4100):
        gradient = f.value_and_grad(np.ones(2 * width), np.full(width, 0.1))[1]
        assert np.isclose(gradient[width - 1], width / 10, rtol=5e-6, atol=0)


def test_what_every_step_of_a_long_scan_reads_gets_its_whole_gradient():
    source = """fn f{N : dim}(w : ℝ[2], first : ℝ[2], xs : ℝ[n: N, 2]) -> ℝ =
      let (last, _) = scan(axis n, λ (h, x). (h + x * w, ()), first, xs)
      sum(last)"""
    term, ones = np.float32(0.1), np.ones(2)
    for f in everywhere(source):
        for steps in (4096, 4097, 3):
            xs = np.full((steps, 2), term)
            expected = in_sequence(xs) if steps <= 4096 else np.float32([float(term) * steps] * 2)
            assert f.value_and_grad(ones, ones, xs)[1].tobytes() == expected.tobytes()
    gradient = f.value_and_grad(ones, ones, np.full((10**6, 2), term))[1]
    assert np.allclose(gradient, 10**5, rtol=5e-6, atol=0)
