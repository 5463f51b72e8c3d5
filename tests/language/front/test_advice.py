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
        ("x[a: 0..4..2]", "`x[a: 0..4 by 2]`"),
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
        ("var", np.var),
    ],
)
def test_a_recipe_computes_what_it_names(name, oracle):
    body = "\n".join(re.findall("`(.*?)`", RECIPES[name].partition(";")[0]))
    x = np.array([-3.0, 0.0, 0.5, 40.0])
    found = presk.loads(HEAD + body).compile("f", backend="interp")(x)
    np.testing.assert_allclose(np.asarray(found, float), oracle(x), rtol=1e-14, atol=1e-15)
