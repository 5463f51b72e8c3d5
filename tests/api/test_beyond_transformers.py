"""Convolutions, recurrences, choices and equation losses, against PyTorch in float64."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import presk
from presk.analysis.explain.memory.call import call_memory
from presk.analysis.precision.sweep import Sweep
from presk.api.precision import check_call
from presk.diag import PreskError

SOURCE = """
dim B
dim T

fn patches{C R : dim}(x : ℝ[batch: B, inp: C, row: 2*R, col: 2*R], outside : ℝ) =
  let framed = pad(axis row, 1, 1, pad(axis col, 1, 1, x, value = outside), value = outside)
  windows(axis row, dy: 3, windows(axis col, dx: 3, framed, stride = 2), stride = 2)

fn convolved{R : dim}(w : ℝ[inp2: 3, inp: 2, dy: 3, dx: 3],
    x : ℝ[batch: B, inp: 2, row: 2*R, col: 2*R]) =
  let features = ein[batch, inp2, row, col](patches(x, 0) * w)
  let pooled = maximum(axis dy, maximum(axis dx, patches(x, -1e999)))
  sum(sin(features)) + sum(pooled^2)

module Gru {
  param wi, wh : ℝ[3, gate: 9]  init = uniform(-0.5, 0.5)
  param bias : ℝ[gate: 9]  init = constant(0.1)
  fn run(h : ℝ[batch: B, gate: 3], xs : ℝ[batch: B, time: T, 3]) =
    scan(axis time, λ (h, x). cell(h, x · wi + bias, h · wh), h, xs)
}

fn cell(h : ℝ[batch: B, gate: 3], i : ℝ[batch: B, gate: 9], r : ℝ[batch: B, gate: 9])
    -> (ℝ[batch: B, gate: 3], ℝ[batch: B, gate: 3]) =
  let gates = sigmoid(i + r)
  let new = tanh(i[gate: 6..9] + gates[gate: 0..3] * r[gate: 6..9])
  let next = new + gates[gate: 3..6] * (h - new)
  (next, next)

fn recurrent(θ : params Gru, h : ℝ[batch: B, gate: 3], xs : ℝ[batch: B, time: T, 3]) =
  let (last, all) = Gru.run(θ, h, xs)
  sum(last) + sum(sin(all))

module Layer {
  param w : ℝ[h: 3, 3]  init = normal(std = 0.8)
  fn apply(x : ℝ[batch: B, h: 3]) -> ℝ[batch: B, h: 3] = tanh(x · w)
}

module Field {
  param lift : ℝ[h: 3]  init = normal(std = 1.0)
  use layers : stack{2}(Layer)
  fn apply(t : ℝ[batch: B]) -> ℝ[batch: B] = layers.apply(ein[batch, h](t * lift)) · lift
}

fn residual(θ : params Field, t : ℝ[batch: B]) =
  let u = λ s. Field.apply(θ, s)
  let (both, slopes) = jvp(λ s. jvp(u, s, s^0), t, t^0)
  let (value, _) = both
  let (_, curvature) = slopes
  mean((curvature + value)^2)

fn entropy(p : ℝ[T]) = where(p > 0, -p * log(p), 0)
fn guarded(p : ℝ[T]) = sum(entropy(p)) + sum(where(p < 1, exp(p) * sqrt(1 - p), p))
fn extremes(x : ℝ[i: T]) = maximum(axis i, x) + 2 * minimum(axis i, x)
fn frozen(x : ℝ[T]) = sum(x * stop_grad(x))
fn bins(x : ℝ[T]) = index(a: 3, x)
fn sums(x : ℝ[i: T]) = cumsum(axis i, x)
fn drifting(x : ℝ[i: 3]) = sum(iterate(4, λ a. sin(a) * x, x))
fn escaped(c : ℝ[T]) =
  iterate(50, λ (z, n). (z * z + c, n + 1), (c, c * 0), until = λ (z, n). z > 2)
fn sampled(x : ℝ[i: 9]) =
  let near = windows(axis i, w: 3, x, stride = 2)
  sum(cumsum(axis w, near)^3) + sum(take(x, index(a: 9, x * 4 + 4))^3)
fn steepness(x : ℝ[i: 9]) = sum(grad(λ p. sampled(p))(x) * x^0)
fn doubled(h : f64) = h + h
fn damped(a : ℝ, h : f64) = sin(a * h)
fn nested(xs : ℝ[time: T], h : f64) =
  let (last, _) = scan(axis time,
    λ (a, x). (iterate(2, λ z. damped(z + x, doubled(h)), a), ()), 1, xs)
  last
fn looked_up(v : ℝ[3], xs : ℝ[time: T]) =
  let (_, (signs, bins)) = scan(axis time, λ (a, x). (a, (x > 0, index(b: 3, x))), (), xs)
  where(signs, take(v, bins), 0)
fn total(c : ℝ[T]) = sum(iterate(3, λ z. z * c, c, until = λ z. z > 2))
"""
WAYS = [
    {"backend": "interp"},
    {"backend": "kernel"},
    {"backend": "kernel", "remat": "recompute"},
    {"backend": "kernel", "opt": True},
]
RNG = np.random.default_rng(0)


@pytest.fixture(scope="module")
def prog():
    return presk.loads(SOURCE)


def leaf(x):
    return torch.tensor(x, requires_grad=True)


def close(actual, expected):
    # Both sides round some thousand numbers of about the size of 1 to binary64.
    np.testing.assert_allclose(actual, expected.detach().numpy(), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_strided_convolution_and_a_pooling(prog, options):
    w, x = RNG.normal(size=(3, 2, 3, 3)), RNG.normal(size=(2, 2, 4, 4))
    value, grads = prog.compile("convolved", **options).value_and_grad(w, x, wrt=(0, 1))
    tw, tx = leaf(w), leaf(x)
    loss = F.conv2d(tx, tw, None, 2, 1).sin().sum() + (F.max_pool2d(tx, 3, 2, 1) ** 2).sum()
    close(value, loss)
    for actual, expected in zip(grads, torch.autograd.grad(loss, (tw, tx)), strict=True):
        close(actual, expected)


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_gru_of_any_length(prog, options):
    fn, θ, h = prog.compile("recurrent", **options), prog.init("Gru"), RNG.normal(size=(2, 3))
    for length in (1, 5):
        xs = RNG.normal(size=(2, length, 3))
        value, (dθ, dh, dxs) = fn.value_and_grad(θ, h, xs, wrt=(0, 1, 2))
        gru, th, txs = torch.nn.GRU(3, 3, batch_first=True).double(), leaf(h), leaf(xs)
        weights = [θ["wi"].T, θ["wh"].T, θ["bias"], np.zeros(9)]
        gru.load_state_dict(dict(zip(gru.state_dict(), map(torch.tensor, weights), strict=True)))
        every, last = gru(txs, th[None])
        (loss := last.sum() + every.sin().sum()).backward()
        close(value, loss)
        close(dθ["wi"].T, gru.weight_ih_l0.grad)
        close(dθ["wh"].T, gru.weight_hh_l0.grad)
        close(dθ["bias"], gru.bias_ih_l0.grad)
        close(dh, th.grad)
        close(dxs, txs.grad)
    value, (dθ, dh) = fn.value_and_grad(θ, h, np.zeros((2, 0, 3)), wrt=(0, 1))
    assert value == pytest.approx(h.sum()) and (dh == 1).all() and not dθ["wh"].any()


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_loss_with_a_second_derivative(prog, options):
    θ, t = prog.init("Field"), RNG.normal(size=4)
    value, dθ = prog.compile("residual", **options).value_and_grad(θ, t)
    lift, layers, tt = leaf(θ["lift"]), leaf(θ["layers.w"]), leaf(t)
    u = ((torch.outer(tt, lift) @ layers[0]).tanh() @ layers[1]).tanh() @ lift
    (slope,) = torch.autograd.grad(u.sum(), tt, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), tt, create_graph=True)
    (loss := ((curvature + u) ** 2).mean()).backward()
    close(value, loss)
    close(dθ["lift"], lift.grad)
    close(dθ["layers.w"], layers.grad)


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_branch_that_is_not_taken_adds_no_nan(prog, options):
    _, slopes = prog.compile("guarded", **options).value_and_grad([0.0, -3.0, 800.0])
    expected = [0.5, np.exp(-3) * (2 - 1 / 4), -np.log(800)]
    np.testing.assert_allclose(slopes, expected, rtol=1e-14)


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_values_at_the_edges(prog, backend):
    def compiled(name):
        return prog.compile(name, backend=backend)

    value, slopes = compiled("extremes").value_and_grad([1.0, 5.0, 1.0, 5.0, 3.0])
    assert (value, slopes.tolist()) == (7, [0, 0, 2, 1, 0])
    if backend == "interp":
        with pytest.raises(PreskError, match="holds NaN"):
            compiled("extremes")([1.0, 5.0, np.nan])
    else:
        assert np.isnan(compiled("extremes")([1.0, 5.0, np.nan]))
    assert compiled("frozen").value_and_grad([3.0])[1].tolist() == [3]
    edges = [-0.5, 0.99, 1.0, 2.5, 1e300, np.inf, -np.inf, np.nan]
    assert compiled("bins")(edges).tolist() == [0, 0, 1, 2, 2, 2, 0, 0]
    assert [x.tolist() for x in compiled("escaped")([0.0, 1.0, 3.0])] == [[0, 5, 12], [50, 2, 1]]
    assert compiled("looked_up")([5.0, 6.0, 7.0], [1.5, -1.0]).tolist() == [6, 0]
    assert compiled("looked_up")([5.0, 6.0, 7.0], np.zeros(0)).shape == (0,)
    with pytest.raises(PreskError, match="E7003"):
        compiled("extremes")(np.zeros(0))
    with pytest.raises(PreskError, match="E3001"):
        compiled("total").value_and_grad([1.0])


def test_a_prefix_sum_runs_in_blocks(prog):
    x = RNG.normal(size=700).astype(np.float32)
    blocks = [np.cumsum(x[start : start + 256]) for start in (0, 256, 512)]
    before = np.cumsum([np.float32(0), blocks[0][-1], blocks[1][-1]])
    expected = np.concatenate([block + total for block, total in zip(blocks, before, strict=True)])
    assert prog.compile("sums", backend="kernel", realize="f32")(x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["convolved", "recurrent", "residual", "drifting"])
def test_the_error_models_bound_the_gap(prog, name):
    dims = {"convolved": {"R": 2}}.get(name, {}) | {"B": 2, "T": 4}
    fn = prog.compile(name, dims, backend="kernel", realize="f32")
    found = check_call(fn, *fn.inputs().values(), models=["k", "adjoint"])
    bounds = {each.model: each.value for each in found.verdicts}
    assert found.measured.gap <= bounds["adjoint"] < 1e-3
    assert found.measured.gap <= bounds["k"]


def test_the_tape_of_the_error_models_goes_through_the_adjoints(prog):
    """Of a gradient, so that it meets each operation and its adjoint."""
    x = RNG.normal(size=9)
    sweep = Sweep(prog.compile("steepness", backend="kernel").pipeline, [x], {})
    *_, argument = sweep.backward([np.ones(())])
    tx = leaf(x)
    taken = tx[(tx * 4 + 4).floor().clamp(0, 8).long()]
    loss = (tx.unfold(0, 3, 2).cumsum(1) ** 3).sum() + (taken**3).sum()
    (slopes,) = torch.autograd.grad(loss, tx, create_graph=True)
    close(argument.results[0].cotangent, torch.autograd.grad(slopes.sum(), tx)[0])


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_a_loop_inside_a_scan_with_a_computed_hyperparameter(prog, backend):
    fn, xs = prog.compile("nested", backend=backend), RNG.normal(size=3)
    value, slopes = fn.value_and_grad(xs, 0.25)
    txs, states = leaf(xs), [1]
    for x in txs.repeat_interleave(2):
        states.append(((states[-1] + x) / 2).sin())
    close(value, states[-1])
    close(slopes, torch.autograd.grad(states[-1], txs)[0])
    close(fn(xs, 0.25), states[-1])
    close(fn.trace(xs, 0.25, at=["damped"])["damped"], torch.stack(states[1:]))


def test_the_memory_of_a_scan_and_its_gradient_is_linear_in_the_length(prog):
    pipeline = prog.compile("recurrent", backend="kernel").pipeline.value_vjp([0])
    short, middle, long = (call_memory(pipeline, {"B": 2, "T": n}).peak for n in (300, 600, 900))
    assert long - middle == middle - short > 0


def test_the_reference_leaves_an_iterate_when_all_its_elements_have_stopped():
    text = "fn f(x : ℝ[2]) = iterate(1000000000, λ s. s / 2, x, until = λ s. s < 1)"
    assert presk.loads(text).exact("f")(np.array([3.0, 40.0])).tolist() == [0.75, 0.625]


def test_a_tape_that_cannot_fit_is_refused_before_it_is_recorded():
    text = "fn f(x : ℝ) = grad(λ p. iterate(1000000000000, λ s. sin(s), p))(x)"
    fn = presk.loads(text).compile("f", backend="kernel")
    with pytest.raises(PreskError, match="operations that `f` runs need"):
        Sweep(fn.pipeline, [np.ones(())], {})
