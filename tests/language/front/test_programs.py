"""Imports of functions, the library's loading, real constants and `let` in a lambda."""

import math

import numpy as np
import pytest

import presk
from tests.support.programs import checked, codes, outcome
from tests.support.refusals import refused

NN = 'import "std/nn.psk" as nn\n'
X = np.array([0.5, -1.0, 2.0])


def value(text, *arguments, consts=None, imports=None):
    program = presk.loads(text, consts, imports=imports)
    return program.compile("f", backend="kernel")(*arguments)


def test_an_import_brings_its_functions_with_their_own_constants():
    library = "const K = 3\nfn scaled(x : ℝ[...], by : f64 = 2.0) = K * x * by"
    text = 'import "a.psk" as a\nconst K = 5\nfn scaled(x : ℝ[3]) = -x\n'
    text += "fn f(x : ℝ[3]) = a.scaled(scaled(x)) + K"
    assert np.array_equal(value(text, X, imports={"a.psk": library}), -6 * X + 5)


def test_a_function_without_a_result_type_may_come_after_its_caller():
    assert outcome("fn f(x : ℝ[3]) = g(x)\nfn g(x : ℝ[3]) = sum(x)") == "ℝ[]"
    assert codes("fn f(x : ℝ[3]) = g(x)\nfn g(x : ℝ[3]) = f(x)") == "E2016"


def test_only_what_is_named_of_the_library_is_in_the_program():
    program = checked(NN + "fn f(x : ℝ[3]) = nn.silu(x)")
    assert set(program.core.functions) == {"f", "silu"}


def test_a_file_of_the_same_path_hides_the_library(tmp_path):
    (tmp_path / "std").mkdir()
    (tmp_path / "std/nn.psk").write_text("fn silu(x : ℝ[3]) = sum(x)", encoding="utf-8")
    assert outcome(NN + "fn f(x : ℝ[3]) = nn.silu(x)", base=tmp_path) == "ℝ[]"


@pytest.mark.parametrize(
    ("text", "code", "advice"),
    [
        ('import "std/n.psk" as nn', "E1002", "std/nn.psk"),
        (NN + "fn f(x : ℝ[3]) = nn.sillu(x)", "E2001", "silu"),
        (NN + "fn f(x : ℝ[3]) = nn.Linear(x)", "E2001", "use m : nn.Linear"),
        (NN + "fn f(x : ℝ[3]) = nn.silu", "E2012", "λ x. nn.silu(x)"),
        (NN + "module M { use a : nn.Lineal{2, 2} }", "E1001", "nn.Linear"),
        ("fn f(x : ℝ[3]) = mish(x)", "E2001", 'import "std/nn.psk" as nn`, write `nn.mish`'),
        ("module M { use a : Linear{2, 2} }", "E1001", "write `nn.Linear`"),
        ("const EPS = 1e-5\nfn f(x : ℝ[EPS]) = x", "E1005", "not a natural number"),
        ("const A = log(0.0)", "E1005", "finite"),
        ("const A = 1.0 / 0", "E1005", "finite"),
        ("const A = 10.0 ^ 1e99", "E1005", "finite"),
        ("const A = tanh(1.0)", "E1005", "`sqrt`"),
        ("dim T\nconst A = 0.5 * T", "E1005", "not a constant"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(text, code, advice):
    with refused(code, advice):
        checked(text)


def test_an_axis_parameter_takes_the_name_of_the_argument():
    own = "fn g{a : axis, N : dim}(x : ℝ[..., a: N], y : ℝ[a: N]) = x - mean(axis a, x) + y\n"
    assert outcome(own + "fn f(x : ℝ[b: 2, c: 3], y : ℝ[3]) = g(x, y)") == "ℝ[b: 2, c: 3]"
    assert outcome(own + "fn f(x : ℝ[2, 3], y : ℝ[d: 3]) = g(x, y)") == "ℝ[2, d: 3]"
    assert outcome(own + "fn f(x : ℝ[c: 3], y : ℝ[d: 3]) = g(x, y)") == "E2003"


@pytest.mark.parametrize(
    ("declarations", "consts", "expected"),
    [
        ("const A = 1e-5", {}, 1e-5),
        ("const L = 8\nconst A = 0.02 / sqrt(2 * L)", {}, 0.005),
        ("const B = -0.5\nconst A = exp(B)", {}, math.exp(-0.5)),
        ("const A : f64 = 1 / 4", {}, 0.25),
        ("const A = 2.0", {}, 2.0),
        ("const A = 1e-5", {"A": -2.5}, -2.5),
        ("const A = 0.0", {"A": 0.1}, 0.1),
        ("const B = 0.5\nconst A = B^2", {"B": 3}, 9.0),
    ],
)
def test_a_real_constant_is_an_f64(declarations, consts, expected):
    text = f"{declarations}\nfn g(x : ℝ[3], by : f64) = x * by\nfn f(x : ℝ[3]) = g(x, A) + A"
    assert np.array_equal(value(text, X, consts=consts), X * expected + expected)


def test_a_flag_replaces_a_real_constant(cli, tmp_path):
    (tmp_path / "a.psk").write_text("const A = 0.5\nfn f() = real(A)", encoding="utf-8")
    result = cli("run", tmp_path / "a.psk", "--entry", "f", "--const", "A=-2.5e-1")
    assert result.stdout == "ℝ[] = -0.25\n"


def test_decimals_that_come_out_whole_are_still_a_length():
    assert outcome("const N = 2.5 * 4\nfn f(x : ℝ[N]) = x") == "ℝ[10]"


@pytest.mark.parametrize(
    "body",
    [
        "grad(λ p. let y = p * p\n let z = y *\n p\n sum(z))(x)",
        "grad(λ p.\n let y = p * p\n sum(y * p)\n )(x)",
        "let g = λ p.\n let y = x * x\n 3 * y\n g(x)",
        "iterate(1, λ s.\n let h = λ t.\n let u = s * s\n u\n 3 * h(s),\n x\n)",
    ],
)
def test_a_lambda_has_lets(body):
    assert np.array_equal(value(f"fn f(x : ℝ[3]) =\n {body}", X), 3 * X * X)


def test_a_let_in_a_lambda_needs_a_body():
    assert codes("fn f(x : ℝ[3]) = grad(λ p. let y = p)(x)") == "E0011"
