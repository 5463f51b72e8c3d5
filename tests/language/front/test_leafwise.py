"""Arithmetic on trees and tuples, leaf by leaf."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

import presk
from tests.support.judged import judge

NET = """
module Cell {
  param w : ℝ[3, 3]
  fn apply(x : ℝ[3]) -> ℝ[3] = tanh(x · w)
}
module Net {
  param gain : ℝ[3]
  use cells : stack{2}(Cell)
  fn apply(x : ℝ[3]) -> ℝ[3] = cells.apply(x) * gain
}
"""
HEAD = "fn f(p : params Net, g : params Net, s : ℝ) ="


def total(tree):
    return sum(leaf.sum() for leaf in tree_leaves(tree))


@pytest.mark.parametrize(
    ("text", "leaf"),
    [
        ("p - 0.1 * g", lambda p, g, s: p - 0.1 * g),
        ("-p / (sqrt(g^2) + s)", lambda p, g, s: -p / (g.abs() + s)),
        (
            "clamp(p, -0.5, s * s) + min(p, g)",
            lambda p, g, s: p.clamp(min=-0.5).clamp(max=s * s) + p.minimum(g),
        ),
        ("where(s * s > 0, p, 0) + where(s * s < 0, p, g)", lambda p, g, s: p + g),
    ],
)
def test_a_tree_is_computed_leaf_by_leaf(text, leaf, tmp_path):
    def model(p, g, s):
        return tree_map(lambda p, g: leaf(p, g, s), p, g)

    judge(f"{NET}{HEAD} {text}", model, tmp_path)


def test_a_tuple_may_hold_trees_and_any_shapes(tmp_path):
    def model(p, g, s):
        return tree_map(lambda x: 2 * x.exp(), (p, (s, g))), total(p) + s

    judge(f"{NET}{HEAD} (2 * exp((p, (s, g))), sum((p, s, ())))", model, tmp_path)


def test_derivatives_pass_through_the_leaves(tmp_path):
    def loss(p, g, s):
        return total(tree_map(lambda p, g: (s * p - g).sin() * p.detach(), p, g))

    def model(p, g, s):
        along = torch.func.jvp(lambda q: loss(q, g, s), (p,), (g,))
        return torch.func.grad(loss, (0, 2))(p, g, s), along

    text = """
fn loss(both : (params Net, ℝ), g : params Net) -> ℝ =
  let (p, s) = both
  sum(sin(s * p - g) * stop_grad(p))
"""
    body = "(grad(λ q. loss(q, g))((p, s)), jvp(λ q. loss((q, s), g), p, g))"
    judge(f"{NET}{text}{HEAD} {body}", model, tmp_path)


def test_a_leaf_rounds_as_a_tensor_does():
    body = "let m = 0.9 * p + 0.1 * g\n  p - m / sqrt(g * g + 1e-8)"
    program = presk.loads(f"{NET}{HEAD} {body}\nfn one(p : ℝ[3], g : ℝ[3]) = {body}")
    whole, one = (program.compile(x, backend="kernel", realize="bf16") for x in ("f", "one"))
    p, g, s = whole.inputs().values()
    p["gain"], g["gain"] = np.random.default_rng(0).normal(size=(2, 3))
    assert whole(p, g, s)["gain"].tobytes() == one(p["gain"], g["gain"]).tobytes()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p + (s, s)", "the operands of `\\+` differ"),
        ("p * Net.apply(p, x)", "one of its type or a real scalar"),
        ("exp((s, positions(a: 2)))", "holds an index tensor"),
        ("where(x > 0, p, g)", "a mask without axes"),
        ("p < g", "no evaluation"),
    ],
)
def test_what_has_no_meaning_leaf_by_leaf_is_refused(text, message):
    with pytest.raises(presk.PreskError, match=message):
        presk.loads(f"{NET}fn f(p : params Net, g : params Net, s : ℝ, x : ℝ[3]) = {text}")
