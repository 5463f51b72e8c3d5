"""Whatever is called a bound holds or gives no number, however badly a program is conditioned."""

import math

import numpy as np
import pytest

import presk
from presk.api.precision import check_call

NEAR_ONE = [1.0000002, 100]

# Each is the summand of `f`, with its `x`. `k` is [90, 90], and exact in every type.
PROGRAMS = {
    "cancellation before log": ("log(x - 1)", NEAR_ONE),
    "cancellation before sqrt": ("sqrt(x - 1)", [1.00000004, 1.01]),
    "cancellation before a division": ("1 / (x - 1)", NEAR_ONE),
    "cancellation before a product": ("((1 + x) - 1) * ((1 + x) - 1)", [1e-17, 1e-17]),
    "cancellation before a power": ("(x - 1)^3", [1.00000005, 1.00000005]),
    "a variance from its moments": ("x * 0 + sqrt(mean(x^2) - mean(x)^2)", [4096.1, 4096.2]),
    "a divisor that errs by a sixth": ("1 / (x - 1)", [1.0273, 1.0273]),
    "an exponent that errs by an eighth": ("exp(x)", [32.126, 32.126]),
    "an overflow of exp": ("log(1 + exp(x))", [100, 1]),
    "an overflow of a square": ("x / sqrt(x^2 + 1)", [1e20, 1]),
    "an overflow inside one term": ("ein[n](x * x * (1 / x))", [1e30, 1e30]),
    "an overflow inside sigmoid": ("sigmoid(-real(k))", [0, 0]),
    "an underflow that is scaled back": ("x * x * real(1e30)", [1e-24, 1e-24]),
    "an underflow of binary64": ("x * x * real(1e300) * real(1e30)", [1e-170, 1e-170]),
    "an underflow inside one term": ("ein[n](x * x * (1 / x))", [1e-30, 1e-30]),
    "an underflow before log": ("log(exp(x))", [-110, 1]),
    "a softmax that underflows before log": ("log(softmax(axis n, x))", [-110, 1]),
    "a kink": ("relu(x - 1) * real(1e8)", [1.00000004, 0.5]),
    "the slope at a kink": ("grad(λ y. sum(relu(y - 1)))(x)", [1.00000004, 100]),
    "the slope of max": ("grad(λ y. sum(max(y, 1)))(x)", [1.00000004, 100]),
    "a comparison that flips": ("where(x > 1, x, -x)", [1.00000004, 2]),
    "a floor that flips": ("floor(x)", [0.99999999, 2.5]),
    "an argmax that flips": ("x * real(argmax(x))", [1, 1.00000004]),
    "a wide value that a choice narrows": ("max(sqrt(real(k)), x)", [1e-3, 1e-3]),
    "a wide value that is joined to data": ("concat(axis n, sqrt(real(k)), x)", [1e-3, 1e-3]),
    "a large angle": ("sin(x)", [1e9 + 1, 0.5]),
}


def analysis(body, x, realize, **models):
    source = f"fn f(x : ℝ[n: 2], k : idx[99][n: 2]) -> ℝ[] = sum({body})"
    fn = presk.loads(source).compile("f", realize=realize, backend="kernel")
    return check_call(fn, np.array(x, float), np.array([90, 90]), **models)


@pytest.mark.parametrize("realize", ["f64", "f32", "bf16"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_bound_is_below_the_gap(name, realize):
    report = analysis(*PROGRAMS[name], realize, models=["all", "adjoint", "residual", "probable"])
    bounds = {x.model: x.value for x in report.verdicts if x.kind == "bound"}
    assert set(bounds) == {"normwise", "k", "adjoint", "residual", "probable"}
    assert all(bound is None or bound >= report.measured.gap for bound in bounds.values()), bounds


def test_the_default_is_a_bound_and_cond_only_an_estimate():
    (default,) = analysis("log(x - 1)", NEAR_ONE, "f32").verdicts
    report = analysis("log(x - 1)", NEAR_ONE, "f32", models="cond")
    (cond,) = report.verdicts
    # In f32 the difference is 2⁻²², where it should be 2e-7.
    assert report.measured.gap == pytest.approx(math.log(2.0**-22 / 2e-7), rel=1e-4)
    assert (default.model, default.kind, default.value) == ("normwise", "bound", None)
    assert cond.kind == "estimate" and cond.value < report.measured.gap and not report.refuted


def test_a_site_after_one_that_has_no_number_has_none_either():
    report = analysis("2 * log(x - 1)", NEAR_ONE, "f32")
    bounded = {report.figures.ops[site] for site in report.verdicts[0].sites}
    assert "sub" in bounded and not bounded & {"log", "mul", "sum"}
