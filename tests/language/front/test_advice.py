"""What a newcomer writes out of habit gets advice, and the recipes that it gives are right."""

import re

import numpy as np
import pytest

import presk
from presk.language.front.names import BUILTIN_NAMES
from presk.language.front.recipes import RECIPES

HEAD = "const N = 2\nfn f(x : ℝ[a: 4]) =\n  "


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("x ** 2", "`x^2`"),
        ("x // note", "`--`"),
        ("x * .5", "`0.5`"),
        ("x * 1.", "`1.0`"),
        ("x * 1_000", "separators"),
        ("if x > 0 then x else 0", "`where("),
        ("for i in 0..3", "`iterate`"),
        ("return x", "last line"),
        ("x\ndef g(x):", "`fn f("),
        ("lambda z: z", "`λ x. e`"),
        ("λ z -> z", "`λ x. e`"),
        ("let p, q = x\n  p", "`let (a, b)"),
        ("let z : ℝ = x\n  z", "no type"),
        ("let z = x in z", "next line"),
        ("let z = x;\n  z", "without `;`"),
        ("z = x\n  z", "`let`"),
        ("sum(x, axis = 0)", "`sum(axis batch, x)`"),
        ("sum(x, dim = 0)", "`sum(axis batch, x)`"),
        ("x[:, 0]", "`x[seq: 0..4]`"),
        ("x[a: 1..]", "both bounds"),
        ("sum([1, 2])", "`positions`"),
        ("x.T", "`ein[j, i](x)`"),
        ("x * pi", "3.14"),
        ("randn(x)", "noise"),
        ("detach(x)", "`stop_grad(x)`"),
        ("x * 2^N", "`real(2^N)`"),
    ],
)
def test_a_habit(body, advice):
    with pytest.raises(presk.PreskError) as refusal:
        presk.loads(HEAD + body)
    assert advice in refusal.value.found[0].help


def test_no_builtin_has_a_recipe():
    assert RECIPES.keys().isdisjoint(BUILTIN_NAMES)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("silu", lambda x: x / (1 + np.exp(-x))),
        ("softplus", lambda x: np.logaddexp(0, x)),
        ("sign", np.sign),
        ("var", np.var),
        ("logsumexp", np.logaddexp.reduce),
        ("log_softmax", lambda x: x - np.logaddexp.reduce(x)),
    ],
)
def test_a_recipe_computes_what_it_names(name, oracle):
    body = "\n".join(re.findall("`(.*?)`", RECIPES[name].partition(";")[0]))
    x = np.array([-3.0, 0.0, 0.5, 40.0])
    found = presk.loads(HEAD + body).compile("f", backend="interp")(x)
    np.testing.assert_allclose(np.asarray(found, float), oracle(x), rtol=1e-14, atol=1e-15)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("softplus", lambda x: np.logaddexp(0, x)),
        ("log_softmax", lambda x: x - np.logaddexp.reduce(x)),
    ],
)
def test_a_recipe_neither_cancels_nor_overflows_in_f32(name, oracle):
    body = "\n".join(re.findall("`(.*?)`", RECIPES[name].partition(";")[0]))
    x = np.array([-60.0, -12.0, 0.0, 200.0])
    found = presk.loads(HEAD + body).compile("f", realize="f32", backend="kernel")(x)
    np.testing.assert_allclose(found, oracle(x), rtol=1e-6)


def test_softplus_has_its_slope_at_zero():
    body = "\n".join(re.findall("`(.*?)`", RECIPES["softplus"]))
    x = np.array([-3.0, 0.0, 0.5, 800.0])
    softplus = presk.loads(HEAD + body).compile("f", backend="kernel")
    _, slope = softplus.vjp(x, cotangent=np.ones(4))
    np.testing.assert_allclose(slope, 1 / (1 + np.exp(-x)), rtol=1e-14)
