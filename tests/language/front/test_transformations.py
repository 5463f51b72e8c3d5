"""Nested `grad`, `map` and `custom_grad`, against `torch.func`."""

import numpy as np
import pytest
import torch
from torch.func import grad, jvp, vmap
from torch.utils._pytree import tree_leaves, tree_map

import presk
from tests.support.judged import judge

NET = """
dim B
dim T

module Cell {
  param w : ℝ[3, 3]
  fn apply(x : ℝ[..., 3]) -> ℝ[..., 3] = tanh(x · w)
}
module Net {
  param gain : ℝ[3]
  use cells : stack{2}(Cell)
  fn apply(x : ℝ[..., 3]) -> ℝ[..., 3] = cells.apply(x) * gain
}
fn loss(θ : params Net, x : ℝ[..., 3]) -> ℝ = mean(Net.apply(θ, x)^2)
"""


def net(θ, x):
    return ((x @ θ["cells.w"][0]).tanh() @ θ["cells.w"][1]).tanh() * θ["gain"]


def loss(θ, x):
    return net(θ, x).square().mean()


def dot(a, b):
    return sum(x.sum() for x in tree_leaves(tree_map(torch.mul, a, b)))


def recurrence(w, xs):
    h = xs[0]
    for x in xs:
        h = (h @ w + x).sin()
    for _ in range(2):
        h = (h @ w).cos()
    return h.sum()


RECURRENCE = """
fn run(w : ℝ[3, 3], xs : ℝ[time: T, 3]) -> ℝ =
  let (last, _) = scan(axis time, λ (h, x). (sin(h · w + x), ()), xs[time: 0], xs)
  sum(iterate(2, λ h. cos(h · w), last))
"""


def test_a_gradient_of_a_gradient_of_a_gradient(tmp_path):
    text = "fn f(x : ℝ) = grad(grad(grad(λ y. sin(y) * y^2)))(x)"
    judge(text, grad(grad(grad(lambda y: y.sin() * y**2))), tmp_path)


def test_a_product_of_a_hessian_and_a_tree_in_both_modes(tmp_path):
    def model(θ, v, x):
        return grad(lambda p: dot(grad(loss)(p, x), v))(θ), jvp(
            lambda p: grad(loss)(p, x), (θ,), (v,)
        )

    text = """
fn f(θ : params Net, v : params Net, x : ℝ[batch: B, 3]) =
  let slope = grad(λ p. loss(p, x))
  (grad(λ p. sum(slope(p) * v))(θ), jvp(λ p. slope(p), θ, v))
"""
    judge(NET + text, model, tmp_path, B=2)


def test_gradients_nest_through_recurrences_with_the_same_bits_under_either_policy(tmp_path):
    def penalty(w, xs):
        return grad(recurrence, 1)(w, xs).square().sum()

    text = f"""{NET}{RECURRENCE}
fn penalty(w : ℝ[3, 3], xs : ℝ[time: T, 3]) -> ℝ = sum(grad(λ z. run(w, z))(xs)^2)
fn f(w : ℝ[3, 3], xs : ℝ[time: T, 3]) = grad(λ p. penalty(p, xs))(w)
"""
    _, args = judge(text, grad(penalty), tmp_path, T=3)
    program, results = presk.loads(text), set()
    for remat in ("store", "recompute"):
        options = {"backend": "kernel", "remat": remat, "realize": "bf16"}
        results.add(program.compile("f", **options)(*args).tobytes())
        results.add(program.compile("penalty", **options).value_and_grad(*args)[1].tobytes())
    assert len(results) == 1


def test_an_inner_stop_grad_holds_in_forward_mode_too():
    text = "fn f(x : ℝ[2]) = jvp(λ y. grad(λ z. sum(z^2 * stop_grad(z)))(y), x, cos(x))"
    judge(text, lambda x: (2 * x**2, 2 * x * x.cos()))


def test_a_branch_that_is_not_taken_adds_no_nan_to_a_second_derivative():
    text = """
fn g(x : ℝ[3]) -> ℝ = sum(where(x > 0, x * log(x) + sqrt(x) / x, x^3))
fn f(x : ℝ[3]) =
  let slope = grad(λ y. g(y))
  let (_, pushed) = jvp(λ y. slope(y), x, ones(like = x))
  (grad(λ y. sum(slope(y)))(x), pushed)
"""
    for result in presk.loads(text).compile("f", backend="kernel")(np.array([-1.0, 0, 4])):
        np.testing.assert_array_equal(result, [-6, 0, 1 / 4 + 3 / 128])


def test_the_gradients_of_each_sample(tmp_path):
    def model(θ, x):
        each = vmap(grad(loss), (None, 1))(θ, x)
        norms = vmap(lambda g: dot(g, g))(each)
        return each, norms, tree_map(lambda g: g.mean(0), each)

    text = """
fn f(θ : params Net, x : ℝ[time: T, batch: B, 3]) =
  let each = map(axis batch, λ y. grad(λ p. loss(p, y))(θ), x)
  (each, map(axis batch, λ g. sum(g * g), each), mean(axis batch, each))
"""
    judge(NET + text, model, tmp_path, B=4, T=2)


def test_maps_nest_under_a_gradient_and_a_jvp(tmp_path):
    def total(w, xs, s):
        inner = vmap(lambda x, t: recurrence(w * t, x), (None, 0))
        return vmap(inner, (0, None))(xs, s).sin().sum()

    def model(w, xs, s):
        return grad(total)(w, xs, s), jvp(lambda t: total(w, xs, t), (s,), (s,))

    text = f"""{NET}{RECURRENCE}
fn total(w : ℝ[3, 3], xs : ℝ[batch: B, time: T, 3], s : ℝ[scale: 2]) -> ℝ =
  sum(sin(map(axis batch, λ x. map(axis scale, λ t. run(w * t, x), s), xs)))
fn f(w : ℝ[3, 3], xs : ℝ[batch: B, time: T, 3], s : ℝ[scale: 2]) =
  (grad(λ p. total(p, xs, s))(w), jvp(λ t. total(w, xs, t), s, s))
"""
    judge(text, model, tmp_path, B=3, T=2)


def test_a_map_runs_along_a_stack_and_under_a_prefix(tmp_path):
    text = """
module Team {
  use members : stack{2}(Net)
  fn votes(x : ℝ[..., 3], s : ℝ[..., member: 2]) =
    let each = λ (p, t). (Net.apply(p, x) * t, grad(λ q. loss(q, x * t))(p))
    let (ys, slopes) = map(axis member, each, (members, s))
    (ys, sum(axis member, (slopes, s)))
}
fn f(θ : params Team, x : ℝ[batch: B, 3], s : ℝ[batch: B, member: 2]) = Team.votes(θ, x, s)
"""

    def model(θ, x, s):
        members = {key.removeprefix("members."): leaf for key, leaf in θ.items()}
        ys = vmap(lambda p, t: net(p, x) * t[:, None], (0, 1), 1)(members, s)
        slopes = vmap(lambda p, t: grad(loss)(p, x * t[:, None]), (0, 1))(members, s)
        return ys, (tree_map(lambda g: g.sum(0), slopes), s.sum(1))

    judge(NET + text, model, tmp_path, B=4)


def test_a_map_over_no_position_and_a_loop_that_stops(tmp_path):
    text = """
dim B
fn f(x : ℝ[batch: B, 2]) =
  map(axis batch, λ a. iterate(9, λ y. 2 * y, abs(a) + 1, until = λ y. y > 9), x)
"""

    def model(x):
        return (x.abs() + 1) * 2 ** (9 / (x.abs() + 1)).log2().ceil()

    judge(text, model, tmp_path / "some", B=3)
    judge(text, model, tmp_path / "none", B=0)


def test_a_trace_and_a_realization_reach_into_a_map():
    text = """
fn cell(x : ℝ[2]) -> ℝ =
  let bent = sin(x)
  sum(bent * bent)
fn f(x : ℝ[batch: 3, 2]) = sum(map(axis batch, λ y. cell(y), x))
"""
    program, x = presk.loads(text), np.arange(6.0).reshape(3, 2)
    found = program.compile("f", backend="kernel").trace(x, at="cell.bent", grads=True)
    np.testing.assert_allclose(found["cell.bent"], np.sin(x), rtol=1e-15)
    np.testing.assert_allclose(found["cell.bent.grad"], 2 * np.sin(x), rtol=1e-15)
    narrow = {"default": "f64", "functions": {"cell": "f32"}}
    bent = program.compile("f", backend="kernel", realize=narrow).trace(x, at="cell.bent")
    assert bent["cell.bent"].dtype == np.float32


def test_all_the_positions_share_a_key():
    text = """
fn f(k : key, x : ℝ[batch: 3, 8]) uses Rand = map(axis batch, λ y. dropout(0.5, k, y), x)
fn one(k : key, y : ℝ[8]) uses Rand = dropout(0.5, k, y)
"""
    program, x = presk.loads(text), np.arange(1, 25.0).reshape(3, 8)
    f, one = (program.compile(name, backend="kernel", mode="training") for name in ("f", "one"))
    np.testing.assert_array_equal(f(5, x), [one(5, y) for y in x])
    np.testing.assert_array_equal(program.compile("f", backend="kernel")(5, x), x)


def test_a_straight_through_estimator_in_every_mode(tmp_path):
    text = """
fn code(z : ℝ[3], s : ℝ) -> ℝ[3] =
  custom_grad(λ u. one_hot(argmax(u)), λ (u, _, dy). s * dy * cos(u), z)
fn g(x : ℝ[batch: 2, 3], s : ℝ[batch: 2]) -> ℝ =
  sum(sin(map(axis batch, λ (z, t). code(z, t) * z, (x, s))))
fn f(x : ℝ[batch: 2, 3], s : ℝ[batch: 2]) =
  (grad(λ y. g(y, s))(x), jvp(λ y. g(y, s), x, x))
"""

    def model(x, s):
        def g(y):
            soft = s[:, None] * y.sin()
            return ((torch.eye(3)[y.argmax(1)] + soft - soft.detach()) * y).sin().sum()

        return grad(g)(x), jvp(g, (x,), (x,))

    judge(text, model, tmp_path)


def test_an_implicit_layer_has_the_derivatives_of_its_solution(tmp_path):
    text = """
fn root(a : ℝ[...], b : ℝ[...]) -> ℝ[...] = custom_grad(
  λ (p, q). iterate(60, λ y. (y + p / (q * y)) / 2, p + 1, until = λ y. y^2 == p / q),
  λ ((p, q), y, dy). (dy / (2 * q * y), -dy * y / (2 * q)),
  (a, b)
)
fn f(x : ℝ[2]) =
  let slope = grad(λ y. sum(root(exp(y), y^2 + 1)))
  (grad(λ y. sum(sin(slope(y))))(x), jvp(λ y. slope(y), x, x))
"""

    def model(x):
        slope = grad(lambda y: (y.exp() / (y**2 + 1)).sqrt().sum())
        return grad(lambda y: slope(y).sin().sum())(x), jvp(slope, (x,), (x,))

    judge(text, model, tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("map(axis batch, λ p. p, θ)", "runs along tensors and stacks of trees"),
        ("map(axis batch, λ p. p, ())", "needs a tensor to run along"),
        ("map(axis batch, λ (a, b). a, (x, x[batch: 0..1]))", "differ along `batch`"),
        ("map(axis batch, λ y. 2, x)", "needs tensors or trees as the lambda's value"),
        ("sum(axis time, map(axis batch, λ y. θ, x))", "no axis named `time`"),
        ("custom_grad(λ y. y, λ (a, b, dy). sum(dy), x)", "a gradient of the argument's type"),
        ("grad(λ s. sum(custom_grad(λ y. s * y, λ (a, b, d). d, x)))(x)", "`s`, which it captures"),
        ("grad(λ y. sum(map(axis batch, λ z. real(argmax(z)), y)))(x)", "no derivative"),
    ],
)
def test_what_has_no_meaning_is_refused(text, message):
    with pytest.raises(presk.PreskError, match=message):
        presk.loads(f"{NET}fn f(θ : params Net, x : ℝ[batch: 2, 3]) = {text}")
