"""What lowering makes, and that it means what the source says, by NumPy's account."""

import numpy as np
import pytest

import presk
from presk.core import ir
from presk.core.verify import verify
from presk.language.front import load
from tests.support.programs import EXAMPLES, checked, codes
from tests.support.refusals import refused


def run(text, *arrays, entry="f", **options):
    return presk.loads(text).exact(entry, bits=64, **options)(*arrays)


def assert_close(found, expected):
    # The reference is nearly exact, and NumPy rounds a few times to binary64.
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("left", "right", "body", "expected"),
    [
        ("i: 3, j: 3", "j: 3, i: 3", "a - b", lambda a, b: a - b.T),
        ("i: 3", "i: 3, j: 3", "a / b", lambda a, b: a[:, None] / b),
        ("3, 3", "i: 3", "a - b", lambda a, b: a - b[None, :]),
        ("i: 3, j: 3", "i: 3", "clamp(a, -b^2, 0.3)", lambda a, b: a.clip(-(b[:, None] ** 2), 0.3)),
        ("3, c: 3", "3", "centre(a)", lambda a, b: a - a.mean(1, keepdims=True)),
        ("t: 3, c: 3", "t: 3, c: 3", "ein[t, t2](a * b)", lambda a, b: a @ b.T),
        ("t: 3, t2: 3", "t: 3, c: 3", "ein[t, c](a * b)", lambda a, b: a @ b),
        ("t: 3, t2: 2", "t: 3, c: 3", "ein[t, c](a * b)", lambda a, b: a.sum(1)[:, None] * b),
        ("i: 3, i: 3", "j: 2", "ein[j](a * b)", lambda a, b: np.trace(a) * b),
        ("i: 3, j: 4", "2", "a[j: 1..3, i: -1] * b", lambda a, b: a[-1, 1:3] * b),
        ("3", "3", "(λ x. (λ y. x - y * a)(b))(a * a)", lambda a, b: a * a - b * a),
        ("3", "3", "grad(λ x. sum(x^3 * b))(a)", lambda a, b: 3 * a**2 * b),
        ("3", "3", "a * real(9 / 2) + real(-9 / (0 - 2))", lambda a, b: a * 4 + 4),
    ],
)
def test_values(left, right, body, expected):
    rng = np.random.default_rng(0)
    shapes = ([int(axis[-1]) for axis in axes.split(", ")] for axes in (left, right))
    a, b = (rng.normal(size=shape) for shape in shapes)
    text = f"""
fn centre{{N : dim}}(x : ℝ[..., c: N]) -> ℝ[..., c: N] = x - mean(axis c, x)
fn f(a : ℝ[{left}], b : ℝ[{right}]) = {body}"""
    assert_close(run(text, a, b), expected(a, b))


STACKS = """
module Layer {
  param w : ℝ[2]
  fn apply(x : ℝ[..., 2], by : f64 = 0.5) -> ℝ[..., 2] = tanh(x * by + w)
}
module Net {
  use grid : stack{2}(stack{3}(Layer))
  use none : stack{0}(Layer)
  fn apply(x : ℝ[4, 2]) -> ℝ[4, 2] = none.apply(grid.apply(x))
}
"""


def test_a_stack_of_stacks_folds_the_inner_axis_within_the_outer():
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(2, 3, 2)), rng.normal(size=(4, 2))
    found = run(STACKS, {"grid.w": w, "none.w": np.zeros((0, 2))}, x, entry="Net.apply")
    for row in w.reshape(6, 2):
        x = np.tanh(x * 0.5 + row)
    assert_close(found, x)


def test_an_unrolled_stack_is_a_call_for_each_layer():
    body = checked(STACKS, unroll_stack=True).core["Net.apply"].body
    labels = [let.op.label for let in body if isinstance(let.op, ir.Call | ir.Fold)]
    assert labels == [f"grid[{i}][{j}]" for i in range(2) for j in range(3)]


PLACES = """
dim T
module Table {
  param places : ℝ[seq: T]  init = ones
  fn add(x : ℝ[seq: T]) -> ℝ[seq: T] = x + places
  fn total() -> ℝ = sum(places)
}
fn ramp() -> ℝ[seq: T] = real(positions(seq: T))
fn total(θ : params Table) -> ℝ = Table.total(θ)
fn other(θ : params Table, x : ℝ[2]) = Table.add(θ, x)
fn loose() -> ℝ = sum(ramp())
"""


def test_a_dimension_of_a_tree_comes_with_the_tree():
    θ = {"places": np.arange(3.0)}
    assert run(PLACES, θ, entry="total", dims={"T": 3}) == 3
    with refused("E7001", "places"):
        run(PLACES, θ, np.ones(2), entry="other", dims={"T": 3})
    with refused("E7001", "`T`"):
        run(PLACES, entry="loose", dims={"T": 3})


def test_variables_are_numbered_in_the_order_of_evaluation():
    text = """
module L {
  param w : ℝ[2, 2]
  param b : ℝ[2]
  fn apply(x : ℝ[2]) =
    let y = x · w
    y + b
}"""
    body = checked(text).core["L.apply"].body
    assert [(let.var.id, let.var.name, let.span.text) for let in body] == [
        (2, None, "w"), (3, "y", "x · w"), (4, None, "b"), (5, None, "y + b"),
    ]  # fmt: skip


def test_a_lambda_takes_its_captures_first():
    text = "fn f(a : ℝ, b : ℝ, c : ℝ) = (λ x. (λ y. c * y)(x) + a)(b)"
    core = checked(text).core
    assert [each.name for each in core["f.lambda0"].params] == ["c", "a", "x"]
    assert [each.name for each in core["f.lambda1"].params] == ["c", "y"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("sqrt(x) / log(y)", "C∞ C∞"),
        ("abs(x)^2 + y", "C⁰⁺ C∞"),
        ("sum(one_hot(argmax(relu(x)))) * y", "Disc C∞"),
        ("first(relu(x), one_hot(argmax(y)))", "C⁰⁺ C∞"),
        ("(λ v. max(v, 0) * y)(x)", "C⁰⁺ C∞"),
        ("let g = λ v. relu(first(v, v))\n (λ w. g(w) * x)(y)", "C∞ C⁰⁺"),
        ("let (a, b) = (x, y)\n relu(a)", "C⁰⁺ C⁰⁺"),
    ],
)
def test_regularity(body, expected):
    text = f"fn first(a : ℝ[3], b : ℝ[3]) = a\nfn f(x : ℝ[3], y : ℝ[3]) = {body}"
    assert " ".join(map(str, checked(text).regularity["f"])) == expected


def test_a_batch_with_indices_is_discrete_as_a_whole():
    text = """
fn loss(batch : (ℝ[4, 2], idx[4][3])) -> ℝ =
  let (table, ids) = batch
  sum(embed(table, ids))
fn f(batch : (ℝ[4, 2], idx[4][3])) = grad(λ b. loss(b))(batch)"""
    assert codes(text) == "E3001"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.psk")), ids=lambda path: path.stem)
@pytest.mark.parametrize("unroll_stack", [False, True])
def test_the_examples_check(path, unroll_stack):
    program = load(path, unroll_stack=unroll_stack, match_data=False)
    verify(program.core)
    assert not program.warnings
    assert all(let.span for fn in program.core.functions.values() for let in fn.body)
    assert all(span.text == name for span, name, _ in program.let_types())
