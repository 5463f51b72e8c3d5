"""Views, filled tensors, several axes, long contractions and triangles, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import presk
from presk.core import ops
from presk.core.ir import Fold
from tests.support.judged import judge
from tests.support.refusals import refused

HEAD = "dim N\nfn f(x : ℝ[a: 2*N, b: 3, c: 4], w : ℝ[c: 4, d: 5]) = "
# Each body sees x under a `...`.
OPEN = "fn g(x : ℝ[..., b: 3, c: 4], w : ℝ[c: 4, d: 5]) = {}\n" + HEAD
BODIES = {
    "ein[..., b, b2](x * rename(axis b, b2, x))": lambda x, w: x @ x.mT,
    "transpose(x) + transpose(axis c, axis b, x)": lambda x, w: 2 * x.mT,
    "flip(axis (c, b), x) * x": lambda x, w: x.flip(1, 2) * x,
    "repeat(axis b, 2, x)": lambda x, w: x.repeat_interleave(2, 1),
    "repeat(e: 2, x)": lambda x, w: torch.stack([x, x], 1),
    "x[b: 0..3 by 2, c: 1..4 by 5]": lambda x, w: x[:, ::2, 1::5],
    "sum(axis e, merge(axis b, axis c, e, x))": lambda x, w: x.sum((1, 2)),
    "windows(axis c, e: 2, x, dilation = 2)": lambda x, w: x.unfold(2, 3, 1)[..., ::2],
    "x - mean(axis (c, b), x)": lambda x, w: x - x.mean((1, 2), keepdim=True),
    "maximum(axis (b, c), x) * minimum(axis (b, c), x)": lambda x, w: (
        x.amax((1, 2)) * x.amin((1, 2))
    ),
    "logsumexp(axis (b, c), x)": lambda x, w: x.logsumexp((1, 2)),
    "softmax(axis (b, c), x)": lambda x, w: x.flatten(1).softmax(1).view_as(x),
    "log_softmax(axis b, x)": lambda x, w: x.log_softmax(1),
    "(x - [b: 0.485, 0.456, -1]) * full(2, like = x) + ones(c: 4)": lambda x, w: (
        2 * (x - x.new_tensor([[0.485], [0.456], [-1]])) + 1
    ),
    "[x, zeros(like = x)]": lambda x, w: torch.stack([x, 0 * x], 1),
    "sum(axis e, ([w[c: 0, d: 1], 2] : ℝ[e: 2])) * x": lambda x, w: (w[0, 1] + 2) * x,
    "ein[b, d](x * w)": lambda x, w: x @ w,
    "ein[..., d, c](x * tanh(x) * w * 2)": lambda x, w: (
        2 * torch.einsum("abc,abc,cd->adc", x, x.tanh(), w)
    ),
    "ein[...](x)": lambda x, w: x.sum((1, 2)),
    "abs(x) ^ 0.5 + 2 ^ x + abs(x) ^ -0.25": lambda x, w: x.abs() ** 0.5 + 2**x + x.abs() ** -0.25,
    "where(x > 0, x ^ 0.3 + log1p(x - 1), softplus(x))": lambda x, w: torch.where(
        x > 0, x.abs() ** 0.3 + x.abs().log(), F.softplus(x)
    ),
}
GRAM = "ein[..., b, b2](x * x)"
BODIES[f"solve_triangular(cholesky({GRAM}), x)"] = lambda x, w: torch.linalg.solve_triangular(
    torch.linalg.cholesky(x @ x.mT), x, upper=False
)
BODIES[f"solve_triangular(upper = {GRAM}, x[c: 0])"] = lambda x, w: torch.linalg.solve(
    (x @ x.mT).triu(), x[..., 0]
)


def with_gradients(model):
    def both(x, w):
        return model(x, w), torch.func.grad(lambda *p: model(*p).sin().sum(), (0, 1))(x, w)

    return both


GRADIENTS = "(g(x, w), grad(λ p. total(p))((x, w)))"
TOTAL = """fn total(p : (ℝ[..., b: 3, c: 4], ℝ[c: 4, d: 5])) =
  let (x, w) = p
  sum(sin(g(x, w)))
"""


@pytest.mark.parametrize("body", BODIES)
def test_a_value_and_its_gradient_under_a_prefix(body):
    judge(TOTAL + OPEN.format(body) + GRADIENTS, with_gradients(BODIES[body]), N=1)


@pytest.mark.parametrize("body", BODIES)
def test_under_map_it_is_batched(body):
    def model(x, w):
        return BODIES[body](x, w), with_gradients(BODIES[body])(x, w)[1][0]

    each = "λ r. (g(r, w), grad(λ p. sum(sin(g(p, w))))(r))"
    fn, _ = judge(OPEN.format(body) + f"map(axis a, {each}, x)", model, N=1)
    functions = fn.pipeline.final.reachable([fn.entry.function])
    assert not any(isinstance(let.op, Fold) for each in functions for let in each.body)


def test_the_export_to_pytorch(tmp_path):
    body = f"({', '.join(BODIES)})"
    text = OPEN.format(body) + "g(x, w)"
    judge(text, lambda x, w: tuple(model(x, w) for model in BODIES.values()), tmp_path, N=1)


@pytest.mark.parametrize("length", [0, 1, 3])
def test_lengths_that_are_dimensions(length):
    square = "ein[a, a2](x * x) + where(offsets(a: 2*N) == 0, 1, 0)"
    bodies = f"(flip(axis a, x), x[a: 0..2*N by 2], repeat(axis b, N, x), cholesky({square}))"

    def model(x, w):
        rows = x.flatten(1)
        factor = torch.linalg.cholesky(rows @ rows.T + torch.eye(len(x)))
        return x.flip(0), x[::2], x.repeat_interleave(length, 1), factor

    judge(HEAD + bodies, model, N=length)


def test_a_long_list():
    text = f"fn f(s : ℝ) = [s, {', '.join(map(str, range(1, 150)))}]"
    judge(text, lambda s: torch.cat([s[None], torch.arange(1, 150)]))


def test_views_of_indices_and_masks():
    text = """fn f(t : idx[9][a: 2, b: 3], m : bool[a: 2, b: 3]) =
      (flip(axis b, transpose(t)), repeat(axis c, 2, rename(axis a, c, m)), t[b: 0..3 by 2])"""
    t = np.arange(6).reshape(2, 3)
    for backend in ("interp", "kernel", "native"):
        results = presk.loads(text).compile("f", backend=backend)(t, t % 2 == 1)
        for actual, expected in zip(
            results, [t.T[::-1], (t % 2).repeat(2, 0), t[:, ::2]], strict=True
        ):
            np.testing.assert_array_equal(actual, expected)


def test_a_tree_is_filled_and_raised_leaf_by_leaf():
    text = """module M {\n  param w : ℝ[2]\n  param s : ℝ\n}
fn f(θ : params M) = (zeros(like = θ), (θ * θ + ones(like = θ)) ^ -0.5, sign(θ))"""

    def model(tree):
        forms = torch.zeros_like, lambda x: (x * x + 1).rsqrt(), torch.sign
        return tuple({name: form(x) for name, x in tree.items()} for form in forms)

    judge(text, model)


def products(text):
    """The operations of `f`, each with the names of its result."""
    body = presk.loads(text).checked.core["f"].body
    return [(let.op.name, "".join(axis.name for axis in let.var.type.axes)) for let in body]


def test_a_gate_is_multiplied_in_before_the_product():
    text = "dim T\nfn f(a : ℝ[t: T, e: 8, f: 32], g : ℝ[t: T, e: 8], w : ℝ[e: 8, f: 32, d: 64]) = "
    for product in ("a * g * w", "w * g * a", "g * w * a"):
        assert products(f"{text}ein[t, d]({product})") == [("mul", "tef"), ("ein", "td")]


def test_a_chain_of_matrices_goes_through_its_narrowest_place():
    text = (
        "fn f(x : ℝ[i: {}, j: 64], y : ℝ[j: 64, k: 64], z : ℝ[k: 64, l: {}]) = ein[i, l](x * y * z)"
    )
    assert products(text.format(2, 64)) == [("ein", "ik"), ("ein", "il")]
    assert products(text.format(64, 2)) == [("ein", "jl"), ("ein", "il")]


def test_the_sites_after_a_long_ein_keep_their_numbers():
    body = presk.loads("fn f(x : ℝ[i: 2]) = exp(ein[](x * x * x))").checked.core["f"].body
    numbers = [(type(let.op), let.var.id) for let in body]
    assert numbers[-2:] == [(ops.Ein, 1), (ops.Exp, 2)]


def test_an_ein_of_many_operands():
    factors = " * ".join(f"(m : ℝ[k{chr(97 + k)}: 3, k{chr(98 + k)}: 3])" for k in range(20))
    text = f"fn f(m : ℝ[3, 3]) = ein[ka, ku]({factors})"
    judge(text, lambda m: torch.linalg.matrix_power(m, 20))


def test_a_matrix_that_is_not_positive_definite():
    program = presk.loads("fn f(a : ℝ[2, 2]) = cholesky(a)")
    a = np.array([[4.0, 4.0], [4.0, 1.0]])
    np.testing.assert_array_equal(program.compile("f", backend="kernel")(a), [[2, 0], [2, np.nan]])
    with refused("E7001", "not positive definite"):
        program.compile("f", backend="interp")(a)


def test_a_solution_reads_one_triangle():
    fn = presk.loads("fn f(l : ℝ[2, 2], b : ℝ[2]) = solve_triangular(l, b)").compile("f")
    lower, b = np.array([[2, np.nan], [1, 4]]), np.array([2.0, 9.0])
    x, (slopes, _) = fn.vjp(lower, b, cotangent=np.array([0.0, 4.0]), wrt=("l", "b"))
    assert (x.tolist(), slopes.tolist()) == ([1, 2], [[0.5, 0], [-1, -2]])


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("rename(axis a, b, x)", "E2003", "has an axis `b` already"),
        ("rename(axis a, 3, x)", "E2004", "the new name"),
        ("rename(axis z, e, x)", "E2008", "no axis named `z`"),
        ("merge(axis b, axis c, a, x)", "E2003", "has an axis `a` already"),
        ("transpose(axis a, axis a, x)", "E2003", "twice"),
        ("transpose(w[c: 0])", "E2003", "two last axes"),
        ("sum(axis (a, a), x)", "E2003", "twice"),
        ("cumsum(axis (a, b), x)", "E2004", "do not have its form"),
        ("sum(axis (), x)", "E0010", "a name"),
        ("repeat(axis a, N, x)", "E1007", "not linear"),
        ("repeat(axis a, -1, x)", "E1005", "negative"),
        ("repeat(b: 2, x)", "E2003", "has an axis `b` already"),
        ("x[a: 0..2*N by 3]", "E1006", "no linear form"),
        ("x[b: 0..3 by 0]", "E1005", "must be positive"),
        ("x[b: 0..3 by -1]", "E1005", "negative"),
        ("x[b: 0..3 by N]", "E1005", "depends on a dimension"),
        ("windows(axis c, e: 3, x, dilation = 3)", "E2014", "`7 <= 5`"),
        ("zeros()", "E2004", "do not have its form"),
        ("zeros(i: 2, i: 3)", "E2003", "two axes the name `i`"),
        ("full(x, i: 2)", "E2002", "a real scalar"),
        ("zeros(like = 2)", "E2002", "a real tensor"),
        ("[]", "E0010", "an expression"),
        ("[x, w]", "E2003", "one shape"),
        ("[c: w, w]", "E2003", "has an axis `c` already"),
        ("(w : ℝ[e: 4, d: 5])", "E2003", "stands where `e` must"),
        ("(w : (ℝ, ℝ))", "E2012", "only the type of a tensor"),
        ("ein[..., c](w)", "E2007", "no operand does"),
        ("x ^ (1 / 3)", "E2002", "a real tensor"),
        ("x * 2 ^ 0.5", "E2002", "natural literal"),
        ("cholesky(w)", "E2006", "a square matrix"),
        ("cholesky(w[c: 0])", "E2003", "two last axes"),
        ("solve_triangular(w[d: 0..4], x)", "E2003", "a vector or a matrix"),
        ("solve_triangular(w[d: 0..4], w[c: 0])", "E2006", "does not fit"),
    ],
)
def test_a_refusal(body, code, words):
    with refused(code, words):
        presk.loads(HEAD + body)
