"""Each row is a program, with the result type of its `f` or the codes of its errors."""

import pytest

from tests.support.programs import checked, codes, outcome

DIMS = "const H = 2\nconst HD = 4\ndim B\ndim T <= 64\n"


def of_two(left, right, body):
    return outcome(f"{DIMS}fn f(a : {left}, b : {right}) uses Rand = {body}")


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("[b: B, t: T, 8]", "[t: T, c: 8]", "ℝ[b: B, t: T, c: 8]"),
        ("[b: B, t: T, c: 8]", "[b: B, t: T]", "ℝ[b: B, t: T, c: 8]"),
        ("[..., c: 8]", "[...]", "ℝ[..., c: 8]"),
        ("[...]", "[..., c: 8]", "ℝ[..., c: 8]"),
        ("[..., t: T, two: 2, r: 4]", "[t: T, r: 4]", "ℝ[..., t: T, two: 2, r: 4]"),
        ("[i: 3, j: 3]", "[j: 3, i: 3]", "ℝ[i: 3, j: 3]"),
        ("[3, 3]", "[i: 3]", "ℝ[3, i: 3]"),
        ("[]", "[..., 2]", "ℝ[..., 2]"),
        ("[i: 3]", "[j: 4]", "E2003"),
        ("[i: 3, j: 4]", "[i: 3, j: 1]", "E2006 E2003"),
        ("[3, 4]", "[3]", "E2003"),
        ("[..., 4]", "[3, 4]", "E2003"),
        ("[i: 3, j: 3]", "[i: 3, i: 3]", "E2003"),
    ],
)
@pytest.mark.parametrize("body", ["a - b", "max(a, b)"])
def test_broadcasting(left, right, body, expected):
    assert of_two(f"ℝ{left}", f"ℝ{right}", body) == expected


@pytest.mark.parametrize(
    ("left", "right", "body", "expected"),
    [
        ("ℝ[2, 3, 4]", "ℝ[k: 4, 5, n: 6]", "a · b", "ℝ[2, 3, 5, n: 6]"),
        ("ℝ[i: 4]", "ℝ[j: 4]", "a · b", "ℝ[]"),
        ("ℝ[...]", "ℝ[4]", "a · b", "E2003"),
        ("ℝ[4]", "ℝ[..., 4]", "a · b", "E2003"),
        ("ℝ[2, 3, 4]", "ℝ[4, 5]", "matmul(a, b)", "E2003"),
        ("ℝ[t: 2, c: 3]", "ℝ[t: 5, c: 3]", "ein[t, t2](a * b)", "ℝ[t: 2, t2: 5]"),
        ("ℝ[t: 2, t2: 2]", "ℝ[t: 2, c: 3]", "ein[t, c](a * b)", "ℝ[t: 2, c: 3]"),
        ("ℝ[t: 2, c: 3]", "ℝ[t: 2, c: 3]", "ein[t2, t3](a * b)", "E2007"),
        ("ℝ[t: 2, c: 3]", "ℝ[t: 2, c: 3]", "ein[t, t2](a * b * b)", "E2007"),
        ("ℝ[i: 2]", "ℝ[i: 3]", "ein[](a * b)", "E2006"),
        ("ℝ[i: 2]", "ℝ[j: 3]", "ein[i, i](a * b)", "E2007"),
        ("ℝ[i: 2]", "ℝ[j: 3]", "ein[j, i](a / a * (b * (2 * b)))", "ℝ[j: 3, i: 2]"),
        ("ℝ[..., i: 2]", "ℝ[j: 3]", "ein[j](a * b)", "ℝ[..., j: 3]"),
        ("ℝ[i: 2, j: 3]", "ℝ[]", "a[j: -1, 0]", "ℝ[]"),
        ("ℝ[p: 64]", "ℝ[]", "a[p: 0..T]", "ℝ[p: T]"),
        ("idx[5][p: 64]", "ℝ[]", "a[p: T..64][p: H]", "idx[5][]"),
        ("ℝ[p: 63]", "ℝ[]", "a[p: 0..T]", "E2014"),
        ("ℝ[p: 64]", "nat", "a[p: 0..b]", "E1007"),
        ("ℝ[p: 64]", "nat", "a[p: b]", "E2002"),
        ("ℝ[p: 64]", "ℝ[]", "a[p: T]", "E2002"),
        ("ℝ[..., p: 4]", "ℝ[]", "a[0]", "E2008"),
        ("ℝ[4]", "ℝ[]", "a[0]", "E5001"),
        ("ℝ[..., t: T, 3]", "ℝ[..., t: 1, 3]", "concat(axis t, a, b)", "ℝ[..., t: T + 1, 3]"),
        ("ℝ[t: 3, 3]", "ℝ[3, t: 3]", "concat(axis t, a, b)", "E2003"),
        ("ℝ[c: 2*T]", "ℝ[]", "split(axis c, p: T, q: 2, a)", "ℝ[p: T, q: 2]"),
        ("ℝ[c: 2*T]", "ℝ[]", "split(axis c, p: T, q: 3, a)", "E2006"),
        ("ℝ[c: 2*T]", "ℝ[]", "split(axis c, p: T, q: B, a)", "E1007"),
        ("ℝ[c: 4]", "ℝ[]", "split(axis c, p: 2, p: 2, a)", "E2003"),
        ("ℝ[p: T, q: 2]", "ℝ[]", "merge(axis p, axis q, a)", "ℝ[2*T]"),
        ("ℝ[p: T, q: 2]", "ℝ[]", "merge(axis q, axis p, a)", "E2003"),
        ("ℝ[p: T, q: B]", "ℝ[]", "merge(axis p, axis q, a)", "E1007"),
        ("ℝ[..., s: T, 8]", "ℝ[]", "split_heads(a)", "ℝ[..., heads: 2, s: T, hd: 4]"),
        ("ℝ[s: T, 8]", "ℝ[]", "merge_heads(split_heads(a))", "ℝ[s: T, model: 8]"),
        ("ℝ[2, 3, 4]", "ℝ[]", "merge_heads(a)", "E2003"),
        ("ℝ[7, d: 3]", "idx[7][...]", "embed(a, b)", "ℝ[..., d: 3]"),
        ("ℝ[8, d: 3]", "idx[7][...]", "embed(a, b)", "E2006"),
        ("ℝ[..., 7]", "idx[7][...]", "cross_entropy(a, b)", "ℝ[...]"),
        ("ℝ[2, 7]", "idx[7][3]", "cross_entropy(a, b)", "E2006"),
        ("ℝ[..., 7]", "key", "sample(b, a)", "idx[7][...]"),
        ("ℝ[..., 7]", "key", "sample(a, b)", "E2002"),
        ("ℝ[...]", "ℝ[]", "argmax(a)", "E2003"),
        ("ℝ[b: 2, u: 3]", "bool[b: 2]", "softmax(axis u, a, where = b)", "ℝ[b: 2, u: 3]"),
        ("ℝ[u: 3]", "bool[b: 2, u: 3]", "softmax(axis u, a, where = b)", "E2003"),
        ("ℝ[u: 3]", "ℝ[u: 3]", "softmax(axis u, a, where = b)", "E2002"),
        ("ℝ[u: 3]", "bool[u: 3]", "softmax(axis u, a, b)", "E2004"),
        ("ℝ[u: 3]", "bool[u: 3]", "a * b", "E2002"),
        ("ℝ[u: 3]", "nat", "positions(t: b)", "E2001"),
        ("ℝ[u: 3]", "nat", "causal_mask(t: T + 1)", "bool[t: T + 1, t2: T + 1]"),
        ("nat", "nat", "(a + b, a - b, a / b, -a, a^2)", "(nat, int, int, int, nat)"),
        ("f64", "nat", "a * b", "E2002"),
        ("ℝ[2]", "ℝ[2]", "a < b", "bool[2]"),
        ("ℝ[2]", "ℝ[2]", "a % b", "E2015"),
        ("ℝ[2]", "ℝ[2]", "a^0.5", "ℝ[2]"),
        ("ℝ[2]", "ℝ[2]", "a^2^3", "E2002"),
        ("ℝ[2]", "ℝ[2]", "(a : ℝ[i: 2])", "ℝ[i: 2]"),
        ("ℝ[2]", "ℝ[2]", "real(T)", "E2001"),
        ("ℝ[2]", "ℝ[2]", "a(b)", "E2005"),
        ("ℝ[2]", "ℝ[2]", "vjp(a)", "E2012"),
        ("ℝ[2]", "ℝ[2]", "(nope + a, b + nor)", "E2001 E2001"),
    ],
)  # fmt: skip
def test_builtins(left, right, body, expected):
    assert of_two(left, right, body) == expected


HELPERS = """
dim T <= 64
fn angles() -> ℝ[seq: T] = real(positions(seq: T))
fn rest{N : dim}(x : ℝ[n: N + 1]) -> ℝ[n: N] = x[n: 1..N + 1]
fn half{N : dim}(x : ℝ[n: 2*N]) -> ℝ[n: N] = x[n: 0..N]
fn row{N : dim}(x : ℝ[..., c: N], by : f64 = 2.0) -> ℝ[..., c: N] = x * by
fn same(x : ℝ[T], y : ℝ[T]) -> ℝ[T] = x + y
module Gate{N : dim} {
  param w : ℝ[N]
  fn apply(x : ℝ[..., N]) -> ℝ[..., N] = x * w
  fn total(x : ℝ[..., N]) -> ℝ[] = sum(x * w)
}
module Other { param w : ℝ[4] }
"""


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("fn f(x : ℝ[9]) = rest(x)", "ℝ[n: 8]"),
        ("fn f{D : dim}(x : ℝ[D]) = half(x)", "ℝ[n: D/2]"),
        ("fn f(x : ℝ[a: 2, 3, 4]) = row(x)", "ℝ[a: 2, 3, c: 4]"),
        ("fn f(x : ℝ[a: 2, d: 4]) = row(x)", "E2003"),
        ("fn f(x : ℝ[...]) = row(x)", "E2003"),
        ("fn f(x : ℝ[..., 3]) = rest(x)", "E2003"),
        ("fn f(x : ℝ[3], y : ℝ[5]) = (same(x, x), same(y, y))", "(ℝ[3], ℝ[5])"),
        ("fn f(x : ℝ[3], y : ℝ[5]) = same(x, y)", "E2006"),
        ("fn f(x : ℝ[seq: 7]) =\n let φ = angles()\n let y = x * φ\n φ", "ℝ[seq: 7]"),
        ("fn f(x : ℝ[7]) =\n let φ = angles()\n (φ[seq: 0..7], x * φ)", "(ℝ[seq: 7], ℝ[seq: 7])"),
        ("fn f(x : ℝ[6]) =\n let φ = angles()\n (φ[seq: 0..7], x * φ)", "E2014"),
        ("fn f(x : ℝ[4]) = row(by = 1.0, x)", "ℝ[c: 4]"),
        ("fn f(x : ℝ[4]) = row(x, 1)", "E2002"),
        ("fn f(x : ℝ[4]) = row(x, x = x)", "E2004"),
        ("fn f(x : ℝ[4]) = row(x, 1.0, 2.0)", "E2004"),
        ("fn f(x : ℝ[c: 4]) = row(axis c, x)", "E2004"),
        ("fn f(x) = x + row(x)", "ℝ[..., c: N]"),
        ("fn f(x : ℝ[2, 5]) = g(x)\nfn g(y) -> ℝ[] = sum(row(y))", "ℝ[]"),
        ("fn f(x : ℝ[]) = g(x)\nfn g(y) -> ℝ[] = sum(row(y))", "E2003"),
        ("fn f(x) -> ℝ[] = g(x)\nfn g(y) -> ℝ[] = f(y)", "E2016"),
        ("fn f(x) = x + x", "E2002"),
        ("fn f(x) = x", "E2002"),
        ("fn f(x : ℝ) = g(x)\nfn g(x : ℝ) = x", "ℝ[]"),
        ("fn f(x : ℝ) = f(x)", "E2016"),
        ("fn f(x : ℝ[3]) -> ℝ[4] = x", "E2006 E2011"),
        ("fn f(x : idx[3]) -> idx[4] = x", "E2006 E2011"),
        ("fn f(p : (ℝ, (key, nat))) =\n let (_, (_, n)) = p\n n", "nat"),
        ("fn f(p : (ℝ, key)) =\n let (a, b, c) = p\n a", "E2002"),
        ("fn f(x : ℝ[3]) = (λ (a, b). a * b)(x, x)", "ℝ[3]"),
        ("fn f(x : ℝ[3]) =\n let g = λ a. row(a)\n g(x)", "ℝ[c: 3]"),
        ("fn f(x : ℝ[3]) =\n let g = λ a. row(a)\n x", "ℝ[3]"),
        ("fn f(x : ℝ[3]) =\n let exp = λ a. (a,)\n exp(x)", "(ℝ[3])"),
        ("fn f(x : ℝ[3]) = grad(λ a. sum(a * x))(x)", "ℝ[3]"),
        ("fn f(x : ℝ[3]) = grad(λ a. a * x)(x)", "E2003"),
        ("fn f(x : ℝ[3]) = grad(x)", "E2002"),
        ("fn f(x : ℝ[3]) = grad(λ (a, b). sum(a))(x)", "E2004"),
        ("fn f(t : f64) = grad(λ a. real(a))(t)", "E2002"),
        ("fn f(g : Gate{4}, θ : params g, x : ℝ[2, 4]) = g.apply(θ, x)", "ℝ[2, 4]"),
        ("fn f(g : Gate{4}, θ : params g, x : ℝ[2, 4]) = g.apply(x)", "E2004"),
        ("fn f(g : Gate{4}, θ : params Other, x : ℝ[4]) = g.apply(θ, x)", "E2002"),
        ("fn f(g : Gate{4}, h : Gate{5}, θ : params h, x : ℝ[4]) = g.apply(θ, x)", "E2006"),
        ("fn f(g : Gate{4}, θ : params g, x : ℝ[4]) = Gate.apply(θ, x)", "E1003"),
        ("fn f(g : Gate{4}, θ : params g, x : ℝ[4]) = g.nope(θ, x)", "E2005"),
        ("fn f(g : Gate{4}) = g", "E5001"),
        ("fn f() = Gate{4}", "E2005"),
        ("fn f(θ : params Other) = θ + θ", "params Other"),
        ("module M {\n use s : stack{2}(Gate{4})\n fn g(x : ℝ[4]) = s.total(x)\n}", "E2002"),
        ("module M {\n use s : Gate{4} ∘ Other\n fn g(x : ℝ[4]) = s.apply(x)\n}", "E2005"),
        ("module M {\n fn g(x : ℝ) -> ℝ = x\n fn h(x : ℝ) = g(x)\n}", "E2001"),
    ],
)
def test_inference(function, expected):
    assert outcome(HELPERS + function) == expected


@pytest.mark.parametrize(
    ("plain", "long"),
    [
        ("x * 2", "x * (2 : ℝ)"),
        ("1 - x / N", "real(1) - x / real(N)"),
        ("sqrt(x + 1e-5)", "sqrt(x + real(1e-5))"),
        ("-0.5 * x + -2", "real(-0.5) * x + real(-2)"),
        ("t * x - -t", "real(t) * x - real(-t)"),
        ("max(0, x) + min(x, t)", "max(real(0), x) + min(x, real(t))"),
        ("clamp(x, -6, 6)", "clamp(x, real(-6), real(6))"),
        ("clamp(1, 0, x)", "clamp(real(1), real(0), x)"),
        ("g(3) + g(t) + g()", "g(real(3)) + g(real(t)) + g(real(0.5))"),
    ],
)
def test_plain_numbers_give_the_core_of_the_long_forms(plain, long):
    def bindings(body):
        text = f"const N = 3\nfn g(s : ℝ = 0.5) -> ℝ = s\nfn f(x : ℝ[2], t : f64) = {body}"
        return [(let.var.type, let.op, let.args) for let in checked(text).core["f"].body]

    assert bindings(plain) == bindings(long)


@pytest.mark.parametrize("body", ["x * (1 / 2)", "2 * 3 * x", "x * n", "sqrt(2)", "max(1, 2)"])
def test_what_is_not_a_plain_number(body):
    assert codes(f"fn f(x : ℝ[2], n : nat) = {body}") == "E2002"
