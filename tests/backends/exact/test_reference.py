"""What the reference does with its arguments, with undefined values and with long calls."""

import math

import gmpy2
import numpy as np
import pytest
from mpmath import mp

from presk.backends.exact import Reference, estimate_seconds
from presk.backends.exact.special import QUICK_ERF_BITS, erf
from presk.core.passes.differentiate import differentiate
from presk.data.reals import convert
from presk.diag import Code, PreskError
from presk.language.front import loads
from presk.types.formats import REALS, Format
from tests.support.primitives import to_mpmath

PRODUCT = "fn f{N : dim}(x : ℝ[N, N]) = exp(x · x)"


def reference(text, bits=128, progress=None):
    checked = loads(text)
    return Reference(differentiate(checked.core), checked.entry("f"), bits, progress)


def run(text, *args, bits=128, **dims):
    return reference(text, bits)(args, dims)


def refusal(text, *args, **dims):
    """The message of the E7001, and the source text that it points at."""
    with pytest.raises(PreskError) as caught:
        run(text, *args, **dims)
    (found,) = caught.value.found
    assert found.code is Code.E7001
    return found.message, [label.span.text for label in found.labels]


@pytest.mark.parametrize("format", REALS)
def test_arguments_are_taken_exactly_even_at_few_bits(format):
    x = convert(np.array([0.1, -1e-40]), format)
    result = run("fn f(x : ℝ[2]) = x", x, bits=8)
    assert result.tolist() == convert(x, Format.F64).tolist()


def test_mpfr_arguments_keep_their_digits():
    x = np.array([gmpy2.mpfr(2**300 + 1, 400), gmpy2.mpfr(2**300, 400)])
    assert run("fn f(x : ℝ[n: 2]) = x[n: 0] - x[n: 1]", x, bits=64) == 1


@pytest.mark.parametrize("bits", [24, 1000])
def test_the_precision_is_the_one_asked_for_whatever_the_callers_context(bits):
    with gmpy2.context(precision=10, trap_inexact=True, round=gmpy2.RoundUp):
        result = run("fn f(x : ℝ[]) = sqrt(x)", np.array(2.0), bits=bits)
        assert gmpy2.get_context().precision == 10
    with mp.workprec(bits):
        assert result.item().precision == bits
        assert to_mpmath(result) == mp.sqrt(2)


def test_a_sum_adds_by_increasing_position():
    x = np.array([1.0, 2.0**-30, -1.0, 2.0**-40])
    assert run("fn f(x : ℝ[4]) = sum(x)", x, bits=24) == 2.0**-40


def test_there_is_no_overflow_where_machines_have_it():
    result = run("fn f(x : ℝ[]) = log((1 : ℝ) + exp(x))", np.array(1e5))
    assert float(result) == 1e5


def test_minus_infinity_vanishes_in_a_softmax():
    result = run("fn f(x : ℝ[n: 3]) = softmax(axis n, log(x))", np.array([1.0, 0.0, 1.0]))
    assert result.tolist() == [0.5, 0, 0.5]


def test_the_label_is_on_the_operation_whose_value_reaches_the_result():
    text = """
fn f(x : ℝ[n: 2]) =
  let harmless = softmax(axis n, log(x))
  let broken = sqrt(-x)
  exp(harmless + broken[n: 0])
"""
    message, labelled = refusal(text, np.array([1.0, 0.0]))
    assert "`sqrt` in `f` gives NaN" in message
    assert labelled == ["sqrt(-x)"]


def test_the_label_survives_the_layers_of_a_stack():
    text = """
module Step {
  param w : ℝ[]
  fn apply(x : ℝ[]) -> ℝ[] = sqrt(x + w)
}
module Net {
  use steps : stack{2}(Step)
  fn apply(x : ℝ[]) -> ℝ[] = steps.apply(x)
}
fn f(θ : params Net, x : ℝ[]) = grad(λ p. Net.apply(p, x))(θ)
"""
    message, labelled = refusal(text, {"steps": {"w": np.array([0.0, 1.0])}}, np.array(0.0))
    assert "the derivative of `Step.apply`" in message
    assert labelled == ["sqrt(x + w)"]


def test_a_non_finite_argument_is_named():
    message, _ = refusal("fn f(x : ℝ[2]) = x + x", np.array([1, -math.inf]))
    assert "the argument `x` holds −∞" in message


def test_a_row_with_nothing_allowed_is_refused():
    text = "fn f(x : ℝ[n: 2], m : bool[n: 2]) = softmax(axis n, x, where = m)"
    assert "allows nothing" in refusal(text, np.ones(2), np.zeros(2, np.int64))[0]


def test_an_angle_that_would_take_minutes_is_refused():
    assert refusal("fn f(x : ℝ[]) = sin(exp(x))", np.array(1e8))[1] == ["sin(exp(x))"]


@pytest.mark.parametrize("x", [0, 1e-300, -0.3, 7, -55, 70, 1e9, math.inf])
def test_the_interruptible_erf_is_mpfrs(x):
    with gmpy2.context(precision=QUICK_ERF_BITS + 1) as context:
        assert erf(context, gmpy2.mpfr(x)) == gmpy2.erf(x)


def test_empty_axes():
    text = "fn f{K : dim}(a : ℝ[2, k: K], b : ℝ[K, 3]) = (a · b, sum(a), softmax(axis k, a))"
    product, total, shares = run(text, np.ones((2, 0)), np.ones((0, 3)), K=0)
    assert (product.tolist(), total, shares.shape) == ([[0] * 3] * 2, 0, (2, 0))


def test_argmax_takes_the_last_of_equal_maxima():
    rows = np.array([[3, 7, 7], [1, np.nan, 0], [np.nan] * 3])
    assert run("fn f(x : ℝ[3, 3]) = argmax(x)", rows).tolist() == [2, 0, 2]


def test_what_cannot_fit_in_memory_is_refused_at_once():
    text = "fn f(x : ℝ[i: 1000000], y : ℝ[j: 1000000]) = sum(ein[i, j](x * y))"
    assert "at 128 bits the reals of `f` need" in refusal(text, *np.ones((2, 10**6)))[0]


def test_progress_rises_in_small_steps_to_one():
    told = []
    reference(PRODUCT, progress=told.append)([np.ones((100, 100))], {"N": 100})
    assert told == sorted(told)
    assert told[-1] == 1
    assert np.diff([0, *told]).max() < 0.25


def test_a_call_works_after_an_interrupted_one():
    def interrupt_once(fraction):
        if not interrupted:
            interrupted.append(fraction)
            raise KeyboardInterrupt

    interrupted = []
    call = reference(PRODUCT, progress=interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        call([np.zeros((8, 8))], {"N": 8})
    assert interrupted[0] < 1
    assert (call([np.zeros((8, 8))], {"N": 8}) == 1).all()


def test_the_estimate_follows_the_work_without_doing_it():
    exact = reference(PRODUCT)

    def seconds(n, bits):
        return estimate_seconds(exact.core, exact.entry, {"N": n}, bits)

    assert seconds(8, 128) < 1 < 60 < seconds(10_000, 128)
    assert seconds(200_000, 128) / seconds(100_000, 128) == pytest.approx(8, rel=0.01)
    assert seconds(100, 4096) > 10 * seconds(100, 128)
