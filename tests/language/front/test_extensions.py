"""The types, refusals and regularity of choices, windows, scans and `jvp`."""

import pytest

import presk
from presk.core.ir import Fold
from tests.support.programs import checked, codes, outcome

PRELUDE = """
const K = 3
dim T
module M { param w : ℝ[4] }
fn pair(a : ℝ[c: 4], b : ℝ[c: 4]) = (a + b, sum(b))
fn soft(x : ℝ[t: T, c: 4], m : bool[t: T, c: 4]) = softmax(axis c, x, where = m)
fn bins(v : ℝ[c: 4]) = index(c: 4, v)
fn first(both : (ℝ[c: 4], ℝ[...])) =
  let (a, _) = both
  a
"""
PARAMETERS = (
    "x : ℝ[t: T, c: 4], v : ℝ[c: 4], s : ℝ, m : bool[t: T], i : idx[4][t: T], "
    "even : ℝ[r: 2*T], o : ℝ[..., t: T, c: 4], θ : params M, n : nat"
)


def program(body):
    return f"{PRELUDE}fn f({PARAMETERS}) =\n  {body}"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v <= x", "bool[t: T, c: 4]"),
        ("0 < s", "bool[]"),
        ("i < i", "bool[t: T]"),
        ("n < 2", "E5001"),
        ("0 < v < 1", "E2002"),
        ("v < even", "E2003"),
        ("or(not(m), x == 1)", "bool[t: T, c: 4]"),
        ("and(m, x)", "E2002"),
        ("where(m, x, v)", "ℝ[t: T, c: 4]"),
        ("where(m, 1, -1)", "ℝ[t: T]"),
        ("where(x > 0, v, s)", "ℝ[t: T, c: 4]"),
        ("where(m, v, 0)", "E2003"),
        ("where(x, x, x)", "E2002"),
        ("maximum(axis t, x)", "ℝ[c: 4]"),
        ("minimum(x)", "E2004"),
        ("cumsum(axis z, x)", "E2008"),
        ("stop_grad(θ)", "params M"),
        ("stop_grad(i)", "E2002"),
        ("index(z: T + 1, v)", "idx[T + 1][c: 4]"),
        ("take(x, positions(t: T), i)", "ℝ[t: T]"),
        ("take(x, i, i)", "E2006"),
        ("take(x, i)", "E2003"),
        ("take(x)", "E2004"),
        ("take(x, positions(t: T), bins(v))", "E2003"),
        ("pad(axis t, K / 3, K, x, value = -1)", "ℝ[t: T + 4, c: 4]"),
        ("pad(axis t, T, 0, x)", "E1005"),
        ("pad(axis t, n, 0, x)", "E1007"),
        ("pad(axis t, -1, 0, x)", "E1005"),
        ("pad(axis t, 1, 0, x, value = v)", "E2002"),
        ("windows(axis c, w: K, x)", "ℝ[t: T, c: 2, w: 3]"),
        ("windows(axis c, w: 5, v)", "ℝ[c: 0, w: 5]"),
        ("windows(axis c, w: 6, v)", "E2014"),
        ("windows(axis t, w: 2, x)", "E2014"),
        ("windows(axis r, w: 2, even, stride = 2)", "ℝ[r: T, w: 2]"),
        ("windows(axis r, w: 7, pad(axis r, 3, 3, even), stride = 2)", "ℝ[r: T, w: 7]"),
        ("windows(axis r, w: 3, even, stride = 3)", "E1006"),
        ("windows(axis c, w: 1, v, stride = 0)", "E1005"),
        ("windows(axis c, t: 1, x)", "E2003"),
        ("offsets(t: T)", "ℝ[t: T, t2: T]"),
        ("scan(axis t, λ (a, b). pair(a, b), v, x)", "(ℝ[c: 4], ℝ[t: T])"),
        ("scan(axis c, λ (a, b). (a + sum(b), b), 0, x)", "(ℝ[], ℝ[c: 4, t: T])"),
        ("scan(axis t, λ (a, b). (a, b * a), s, o)", "(ℝ[], ℝ[..., t: T, c: 4])"),
        ("scan(axis t, λ (a, (b, k)). (a, (k, ())), (), (x, i))", "((), (idx[4][t: T], ()))"),
        (
            "scan(axis t, λ (a, b, c). ((b, a), c), (v, v), x)",
            "((ℝ[c: 4], ℝ[c: 4]), ℝ[t: T, c: 4])",
        ),
        ("let g = λ (a, b). pair(a, b)\n scan(axis t, g, v, x)", "(ℝ[c: 4], ℝ[t: T])"),
        ("scan(axis t, pair, v, x)", "E2012"),
        ("scan(axis t, v, v, x)", "E2002"),
        ("scan(axis t, λ (a, b). a + b, v, x)", "E2002"),
        ("scan(axis t, λ (a, b). (sum(a), b), v, x)", "E2003"),
        ("scan(axis t, λ (a, b). (a, n), v, x)", "E2002"),
        ("scan(axis t, λ (a, b). (a, b), n, x)", "E2002"),
        ("scan(axis t, λ (a, b, c). (a, b), v, x)", "E2004"),
        ("scan(axis t, λ (a, b). (a, b), v, (x, v))", "E2008"),
        ("scan(axis t, λ (a, b). (a, b), v, ())", "E2002"),
        ("scan(axis t, λ (a, b). (a, nothing), v, x)", "E2001"),
        ("iterate(2 * K, λ (a, k). (a * k, k + 1), (v, 1))", "(ℝ[c: 4], ℝ[])"),
        ("iterate(n, λ a. a, v)", "E1007"),
        ("iterate(2, λ a. a, i)", "E2002"),
        ("iterate(9, λ a. a * v, x, until = λ a. a > s)", "ℝ[t: T, c: 4]"),
        ("iterate(9, λ a. a * sum(a), v, until = λ a. a > 1)", "E2012"),
        ("iterate(9, λ a. first(pair(a, a)), v, until = λ a. a > 1)", "E2012"),
        ("iterate(9, λ a. a, v, until = λ a. s > 1)", "E2003"),
        ("iterate(9, λ a. a, v, until = λ a. a)", "E2002"),
        ("iterate(9, λ (a, k). (a, k), (v, s), until = λ (a, k). a > 1)", "E2003"),
        ("jvp(λ a. sum(a * x), v, v)", "(ℝ[], ℝ[])"),
        ("jvp(λ a. a * v, s, 1)", "(ℝ[c: 4], ℝ[c: 4])"),
        ("jvp(λ a. a, v, x)", "E2003"),
        ("jvp(λ a. argmax(a), v, v)", "E2002"),
        ("jvp(λ a. real(argmax(a)), v, v)", "E3001"),
        ("jvp(λ a. grad(λ b. sum(b^2))(a), v, v)", "(ℝ[c: 4], ℝ[c: 4])"),
        ("jvp(λ a. iterate(2, λ b. b, a, until = λ b. b > 0), v, v)", "E3001"),
        ("vjp(λ a. a, v, v)", "E2012"),
    ],
)
def test_a_type_or_a_refusal(body, expected):
    assert outcome(program(body)) == expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("cumsum(axis c, pad(axis c, 1, 1, erf(v)))", "C∞"),
        ("maximum(axis c, v)", "C⁰⁺"),
        ("where(m, x * v, 0)", "C∞"),
        ("where(v > 0, v, 0)", "Piecewise"),
        ("floor(v)", "Piecewise"),
        ("real(argmax(floor(v)))", "Piecewise"),
        ("one_hot(bins(v))", "Piecewise"),
        ("soft(x, x > v)", "Piecewise"),
        ("floor(real(argmax(v)))", "Disc"),
        ("floor(v) + real(argmax(v))", "Disc"),
        ("real(argmax(stop_grad(v))) * v", "C∞"),
        ("jvp(λ a. relu(a), v, v)", "Piecewise"),
        ("iterate(2, λ a. abs(a), v)", "C⁰⁺"),
        ("iterate(2, λ a. a, v, until = λ a. a > 0)", "Disc"),
        ("scan(axis t, λ (a, (b, k)). (a + b, real(k)), v, (x * v, i))", "C∞"),
        ("scan(axis t, λ (a, b). (b * v, real(argmax(a))), x[t: 0], x)", "Disc"),
        ("scan(axis t, λ (a, b). (b * v, argmax(a)), x[t: 0], x)", "Disc"),
    ],
)
def test_the_class_in_a_parameter(body, expected):
    assert str(checked(program(body)).regularity["f"][1]) == expected


def test_grad_accepts_all_but_a_discrete_path():
    assert codes(program("grad(λ a. sum(take(a, bins(a))))(v)")) == ""
    assert codes(program("grad(λ a. sum(iterate(2, λ b. b, a, until = λ b. b > 0)))(v)")) == "E3001"


@pytest.mark.parametrize(
    ("step", "read", "expected"),
    [
        ("((s * a, j), argmax(s))", "s", "C∞"),
        ("((s * a, argmax(s)), j)", "s", "C∞"),
        ("((s * a, j), argmax(s))", "sum(s) + sum(real(y))", "Disc"),
        ("((s * a, argmax(s)), j)", "s * real(j)", "Disc"),
        ("((a * real(j), argmax(s)), j)", "s", "Disc"),
    ],
)
def test_the_indices_of_a_scan_count_only_where_reals_come_of_them(step, read, expected):
    text = f"""fn f(v : ℝ[4], x : ℝ[t: 3, 4], first : idx[4]) =
      let ((s, j), y) = scan(axis t, λ ((s, j), a). {step}, (v, first), x)
      {read}"""
    assert str(checked(text).regularity["f"][0]) == expected


def test_without_a_scan_a_tuple_is_one_value():
    text = "fn f(v : ℝ[4]) =\n let (same, _) = (v, argmax(v))\n same"
    assert str(checked(text).regularity["f"][0]) == "Disc"


def test_until_may_transpose_what_it_captures_but_not_its_state():
    text = """fn flip(x : ℝ[2, 2]) -> ℝ[2, 2] = x
    fn named(x : ℝ[j: 2, i: 2]) -> ℝ[j: 2, i: 2] = x
    fn f(x : ℝ[i: 2, j: 2], y : ℝ[2, 2]) =
      iterate(3, λ z. z + named(flip(%s)), x, until = λ z. z > 1)"""
    assert (codes(text % "y"), codes(text % "z")) == ("", "E2012")


def test_a_name_of_the_file_hides_a_new_builtin():
    text = "fn where(x : ℝ) = (x, x)\nfn f(index : ℝ, scan : ℝ) = where(index + scan)"
    assert outcome(text) == "(ℝ[], ℝ[])"
    assert outcome("fn f(x : ℝ) =\n let floor = λ a. (a, a)\n floor(x)") == "(ℝ[], ℝ[])"


@pytest.mark.parametrize(
    ("init", "expected"),
    [
        ("constant(2)", ""),
        ("uniform(-0.5, 1e-1)", ""),
        ("constant()", "E2013"),
        ("constant(1e999)", "E2013"),
        ("uniform(1)", "E2013"),
        ("uniform(-1e308, 1e308)", "E2013"),
        ("uniform(0, x)", "E1001"),
    ],
)
def test_an_initialiser(init, expected):
    assert codes(f"module M {{ param w : ℝ[2] init = {init} }}") == expected


def test_a_step_gets_only_the_fields_that_it_reads():
    text = """module M {
      param table : ℝ[1000, 4]
      param w : ℝ[4]
      fn apply(x : ℝ[4]) = iterate(3, λ a. a * w + w, x)
    }"""
    (fold,) = (let for let in checked(text).core["M.apply"].body if isinstance(let.op, Fold))
    assert [str(arg.type) for arg in fold.args[2:]] == ["ℝ[4]"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("let g = λ (h, a). (h * s + a, h); scan(axis t, g, v, x)", "(ℝ[c: 4], ℝ[t: T, c: 4])"),
        ("let g = λ h. h * v; let v = s; iterate(2, g, iterate(3, g, x))", "ℝ[t: T, c: 4]"),
        ("let g = λ h. h * s; let y = g(v); jvp(λ p. jvp(g, p, y), v, v)", None),
        ("let g = λ h. h / 2; let e = λ h. h < s; iterate(9, g, v, until = e)", "ℝ[c: 4]"),
        ("let g = λ h. h * even; iterate(2, g, iterate(2, g, v))", "E2003"),
        ("let g = λ h. h * s; g(v)", "ℝ[c: 4]"),
    ],
)
def test_a_named_lambda_takes_its_types_from_the_builtin_that_runs_it(lines, expected):
    nested = "((ℝ[c: 4], ℝ[c: 4]), (ℝ[c: 4], ℝ[c: 4]))"
    assert outcome(program(lines.replace("; ", "\n  "))) == (expected or nested)


@pytest.mark.parametrize(
    ("body", "hint"),
    [
        ("(v > 0) * v", ", 1, 0)`"),
        ("0 < v < 1", "comparisons do not chain"),
        ("v != 0", "`not(a == b)`"),
        ("v > 0 and v < 1", "`and(m, n)`"),
        ("maximum(v, v)", "`max(a, b)`"),
        ("min(axis c, v)", "`minimum(axis a, x)`"),
    ],
)
def test_a_habit_from_numpy_gets_a_hint(body, hint):
    with pytest.raises(presk.PreskError) as refusal:
        presk.loads(program(body))
    assert hint in str(refusal.value)
