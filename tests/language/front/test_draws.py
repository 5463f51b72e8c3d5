"""`normal`, `uniform` and `randint`."""

import numpy as np
import pytest
from scipy import stats

import presk
from presk.data import keys
from presk.diag import PreskError

KEY = keys.seed_key(7)
NOISE = """dim B
fn noise(k : key, x : ℝ[..., 3]) uses Rand =
  (normal(k, like = x), uniform(k, like = x), randint(k, 10, like = x))
fn f(k : key, x : ℝ[batch: B, 3]) uses Rand = noise(k, x)"""


def drawn(rows, realize="f64", **how):
    f = presk.loads(NOISE).compile("f", realize=realize, **how)
    return f(KEY, np.full((rows, 3), np.nan))


@pytest.mark.parametrize("how", [{"backend": "kernel"}, {"threads": 1}, {"threads": 3}], ids=str)
def test_an_element_is_a_function_of_the_key_and_its_position(how):
    for rows in (0, 1, 20_001):
        normal, uniform, whole = drawn(rows, **how)
        assert normal.tobytes() == keys.normal(KEY, 3 * rows).tobytes()
        assert uniform.tobytes() == keys.uniform(KEY, 3 * rows).tobytes()
        assert np.array_equal(whole.ravel(), np.floor(10 * uniform.ravel()))


def test_the_draws_have_their_distributions():
    normal, uniform, whole = (x.ravel() for x in drawn(20_000, "f32", backend="kernel"))
    assert stats.kstest(normal, "norm").pvalue > 0.01
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(whole, minlength=10)).pvalue > 0.01


def test_the_extreme_draws_give_finite_noise(monkeypatch):
    extremes = np.array([0, 0, 1 - 2.0**-53] * 2)
    monkeypatch.setattr(keys, "uniform", lambda key, n: extremes[:n])
    normal, uniform, whole = drawn(1, "f32", backend="kernel")
    assert np.isfinite(normal).all() and uniform.max() < 1 and whole.max() == 9


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("= normal(k, like = x)", "E4001"),
        ("uses Rand = normal(x, like = x)", "needs a `key`"),
        ("uses Rand = uniform(k, like = 1)", "its shape from a tensor"),
        ("uses Rand = randint(k, 0, like = x)", "must be positive"),
        ("uses Rand = randint(k, x, like = x)", "must be a dimension"),
    ],
)
def test_refusals(body, message):
    with pytest.raises(PreskError, match=message):
        presk.loads(f"fn f(k : key, x : ℝ[3]) {body}")
