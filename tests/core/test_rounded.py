"""The builtin `rounded`: its value on every backend, its derivatives, and what is said of it."""

import mpmath
import numpy as np
import pytest

import presk
from presk.api import precision
from presk.language.front import loads
from presk.types.formats import Format
from tests.support.bits import same_bits
from tests.support.oracles import around, rounded_by_gfloat
from tests.support.torch_export import run_tests, write_case

TYPES = [Format(name) for name in ("f8e4m3", "f8e5m2", "f4e2m1", "e8m1")]
EACH = f"dim N\nfn f(x : ℝ[N]) = ({', '.join(f'rounded({format}, x)' for format in TYPES)})"
SLOPES = """
fn cube(x : ℝ[a: 5]) -> ℝ[] = sum(rounded(fp8_e4m3, x)^3)
fn f(x : ℝ[a: 5], v : ℝ[a: 5]) =
  let (_, tangent) = jvp(λ p. cube(p), x, v)
  (grad(λ p. cube(p))(x), tangent, grad(λ q. sum(v * grad(λ p. cube(p))(q)))(x),
   map(axis a, λ e. grad(λ p. rounded(f8e4m3, p)^3)(e), x))
"""
X, V = np.array([0.3, -1.7, 5.2, 1e-4, 100.0]), np.array([1.0, 2, -1, 3, 0.5])


@pytest.mark.parametrize(
    ("backend", "realize"),
    [("kernel", "f32"), ("kernel", "f64"), ("native", "f32"), ("llvm", "f64"), ("interp", "f64")],
)
def test_it_rounds_once_as_gfloat_does(backend, realize):
    x = np.concatenate([around(format, Format(realize).numpy.type) for format in TYPES])
    # The reference refuses a result that is no real.
    x = x[np.abs(x) <= 464] if backend == "interp" else x
    results = presk.loads(EACH).compile("f", realize=realize, backend=backend)(x)
    for format, y in zip(TYPES, results, strict=True):
        assert same_bits(y, rounded_by_gfloat(x, format))


def test_the_reference_names_an_overflow():
    exact = presk.loads("fn f(x : ℝ[]) = rounded(f8e4m3, x)").exact("f")
    with pytest.raises(presk.PreskError, match="has no real value"):
        exact(465.0)


def test_the_reference_sees_digits_that_no_machine_has():
    with mpmath.workprec(200):
        x = np.array([mpmath.mpf(2.5) + sign * mpmath.ldexp(1, -150) for sign in (-1, 0, 1)])
    exact = presk.loads("fn f(x : ℝ[3]) = rounded(f4e2m1, x)").exact("f")
    assert exact(x).tolist() == [2, 2, 3]


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_every_mode_of_differentiation_goes_straight_through(backend):
    y = rounded_by_gfloat(X, Format.F8E4M3)
    slope, tangent, curvature, each = presk.loads(SLOPES).compile("f", backend=backend)(X, V)
    assert slope.tolist() == each.tolist() == (3 * y**2).tolist()
    assert (tangent, curvature.tolist()) == (3 * y**2 @ V, (6 * y * V).tolist())


def test_a_tree_is_rounded_leaf_by_leaf():
    source = "module M {\n param w : ℝ[2]\n}\nfn f(θ : params M) = rounded(f4e2m1, θ)"
    fn = presk.loads(source).compile("f", backend="kernel")
    assert fn({"w": np.array([0.7, -9])})["w"].tolist() == [0.5, -6]


def test_pytorch_has_its_values_and_derivatives(tmp_path):
    edges = np.concatenate([around(format, np.float64) for format in TYPES[:3]])
    edges = edges[np.abs(edges) <= 464]
    for name, source, args in [("values", EACH, [edges]), ("slopes", SLOPES, [X, V])]:
        checked, dims = loads(source), {"N": len(edges)} if name == "values" else {}
        write_case(tmp_path / name, checked, checked.entry("f"), args, dims)
        assert run_tests(tmp_path / name) == ["test_conformance"]


def test_a_bound_covers_an_error_that_crosses_a_tie():
    fn = presk.loads("fn f(x : ℝ[4]) = sum(rounded(f8e4m3, x))")
    compiled = fn.compile("f", realize="f32", backend="kernel")
    report = precision.check_call(compiled, np.full(4, 1.0625 + 1e-12), models=["k", "adjoint"])
    bounds = [verdict.value for verdict in report.verdicts if verdict.value is not None]
    assert bounds and min(bounds) >= report.measured.gap == 0.5


@pytest.mark.parametrize("first", ["f8e4m", "3", "x", "e9m3", "i64"])
def test_its_first_argument_names_a_type(first):
    with pytest.raises(presk.PreskError, match="needs the name of a number type"):
        presk.loads(f"fn f(x : ℝ[2]) = rounded({first}, x)")


def test_a_function_of_that_name_still_wins():
    program = presk.loads("fn rounded(x : ℝ[]) = x + 1\nfn f(x : ℝ[]) = rounded(x)")
    assert program.compile("f", backend="kernel")(2.0) == 3
