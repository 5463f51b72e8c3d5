"""Templates, variants, selected layers, lower bounds and initialisers."""

import math
import pickle

import numpy as np
import pytest
import torch

import presk
from presk.data import keys
from tests.support.judged import judge
from tests.support.nested import nested
from tests.support.programs import checked, codes, outcome
from tests.support.refusals import refused

PARTS = """
module Scale{N : dim, by : f64 = 2.0} {
  param w : ℝ[N]
  fn apply(x : ℝ[..., N]) -> ℝ[..., N] = by * w * x
}
module Shift{N : dim} {
  param b : ℝ[N]
  fn apply(x : ℝ[..., N]) = x + b
}
module Residual{N : dim, L : nat = 1}(Inner) {
  use inner : stack{L}(Inner)
  fn apply(x : ℝ[..., N]) -> ℝ[..., N] = x + sin(inner.apply(x))
}
module Twice{N : dim}(Kind) {
  use a, b : Kind{N}
  fn apply(x : ℝ[..., N]) -> ℝ[..., N] = b.apply(tanh(a.apply(x)))
}
"""
LAYERS = """
module Layer {
  param w : ℝ[3]
  fn apply(x : ℝ[3]) -> ℝ[3] = sin(x * w)
  fn told(x : ℝ[3], depth : nat, scale : ℝ) -> ℝ[3] = sin(x * w + real(depth) * scale)
  fn size() -> ℝ = sum(w^2)
}
module M {
  use layers : stack{4}(Layer)
  use grid : stack{2}(stack{3}(Layer))
  fn apply(x : ℝ[3]) = BODY
}
"""
GRADIENT = "fn f(θ : params M, x : ℝ[3]) = (M.apply(θ, x), grad(λ p. sum(M.apply(p, x)^2))(θ))"


def with_gradient(model):
    def both(θ, x):
        return model(nested(θ), x), torch.func.grad(lambda p: (model(nested(p), x) ** 2).sum())(θ)

    return both


def test_modules_take_constants_and_modules(tmp_path):
    text = f"""{PARTS}
    module Wide{{N : dim}} {{
      use first  : Residual{{N, L = 2}}(Scale{{N, by = -0.5}})
      use second : Twice{{N}}(Scale)
      use third  : Residual{{N}}(Twice{{N}}(Shift))
      fn apply(x : ℝ[N]) -> ℝ[N] = third.apply(second.apply(first.apply(x)))
    }}
    module M = Wide{{3}}
    {GRADIENT}"""

    def model(θ, x):
        x = x + (0.25 * θ["first"]["inner"]["w"].prod(0) * x).sin()
        x = 2 * θ["second"]["b"]["w"] * (2 * θ["second"]["a"]["w"] * x).tanh()
        a, b = (θ["third"]["inner"][name]["b"][0] for name in "ab")
        return x + ((x + a).tanh() + b).sin()

    judge(text, with_gradient(model), tmp_path)


def test_an_imported_template_takes_the_importers_module(tmp_path):
    (tmp_path / "parts.psk").write_text(PARTS, encoding="utf-8")
    text = f"""import "{tmp_path}/parts.psk" as parts
    module Own {{
      param w : ℝ[3]
      fn apply(x : ℝ[..., 3]) -> ℝ[..., 3] = w - x
    }}
    module Skip{{L : nat}} = parts.Residual{{3, L}}(Own)
    module M {{
      use skip : Skip{{1}}
      use same : parts.Residual{{3}}(Own)
      fn apply(x : ℝ[3]) = skip.apply(x) * same.apply(x)
    }}
    {GRADIENT}"""

    def model(θ, x):
        return math.prod(x + (θ[name]["inner"]["w"][0] - x).sin() for name in ("skip", "same"))

    judge(text, with_gradient(model), tmp_path / "export")


def test_instances_are_named_for_their_arguments_and_made_once():
    uses = (
        "use a, b : Scale{2}\nuse c : Scale{3, 2}\nuse d : Scale{3, 0.5}\nuse e : Twice{2}(Shift)"
    )
    program = presk.loads(f"{PARTS}module M {{\n{uses}\n}}")
    modules = {name.partition(".")[0] for name in pickle.loads(pickle.dumps(program)).entries}
    assert modules == {"M", "Shift", "Scale", "Scale_by0_5", "Twice_N2_Shift"}


def test_a_default_is_left_out_of_the_name_however_it_is_given():
    uses = "use a : nn.SelfAttention{4, 2}\nfn f(x) = nn.max_pool{2, 2}(x)"
    entries = checked(f'import "std/nn.psk" as nn\nmodule M {{\n{uses}\n}}').entries
    assert {"Linear.apply", "max_pool_K2"} <= set(entries)


def test_a_function_takes_constants_and_a_remainder(tmp_path):
    text = """
    fn every{step : nat = 2, N : dim, E : dim < step}(x : ℝ[a: step*N + E]) -> ℝ[a: N] =
      sum(axis b, split(axis a, a: N, b: step, x[a: 0..step*N]))
    fn f{M : dim}(x : ℝ[a: 7], y : ℝ[a: 3*M + 2]) = (every(x), every{step = 3}(y), every{1}(x))"""

    def model(x, y):
        return x[:6].view(3, 2).sum(1), y[:6].view(2, 3).sum(1), x

    judge(text, model, tmp_path, M=2)


def run(ws, x, first=0, scale=None):
    for depth, w in enumerate(ws, first):
        x = (x * w + (0 if scale is None else depth * (depth if scale == "own" else scale))).sin()
    return x


SELECTIONS = {
    "layers[-1].apply(x) * layers[1].size()": lambda w, g, x: run(w[3:], x) * (w[1] ** 2).sum(),
    "layers[2..4].apply(2 * layers[0..2].apply(x))": lambda w, g, x: run(w[2:], 2 * run(w[:2], x)),
    "layers[1..1].apply(layers.apply(layers[2].apply(x)))": lambda w, g, x: run(w, run(w[2:3], x)),
    "layers.told(x, layers.index, 0.5)": lambda w, g, x: run(w, x, 0, 0.5),
    "layers[1..3].told(x, layers.index, layers.index)": lambda w, g, x: run(w[1:3], x, 1, "own"),
    "grid[1].told(x, grid.index, 0.5)": lambda w, g, x: run(g[1], x, 3, 0.5),
    "grid[1][2].told(grid[0..2, 1].apply(x), grid.index, 2)": lambda w, g, x: run(
        g[1, 2:], run(g[:, 1], x), 5, 2
    ),
}


@pytest.mark.parametrize("body", SELECTIONS)
def test_some_layers_of_a_stack_are_called(body, tmp_path):
    text, model = LAYERS.replace("BODY", body) + GRADIENT, SELECTIONS[body]
    judge(text, with_gradient(lambda θ, x: model(θ["layers"]["w"], θ["grid"]["w"], x)), tmp_path)


def test_each_layer_keeps_a_call_path_of_its_own():
    body = "layers[1].apply(layers[2..4].apply(layers[0..2].apply(x)))"
    calls = checked(LAYERS.replace("BODY", body)).core["M.apply"].body
    labels = [let.op.label for let in calls if hasattr(let.op, "label")]
    assert labels == ["layers[0]", "layers[1]", "layers[2]", "layers[3]", "layers#2[1]"]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("layers[4].apply(x)", "E2014"),
        ("layers[3..5].apply(x)", "E2014"),
        ("layers[0][0].apply(x)", "E2002"),
        ("layers[a: 0].apply(x)", "E2004"),
        ("layers[0..2].size()", "E2004"),
        ("layers[x].apply(x)", "E1007"),
        ("layers.told(x, grid.index, 1)", "E2005"),
    ],
)
def test_a_bad_selection_is_refused(body, code):
    assert codes(LAYERS.replace("BODY", body)) == code


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("module M { use a : Scale{2, bye = 1} }", "E1003", "`by`"),
        ("module M { use a : Scale{2, 1, by = 1} }", "E1003", "twice"),
        ("module M { use a : Residual{2} }", "E1003", "1 module"),
        ("module M { use a : Shift{2}(Shift) }", "E1009", "no modules"),
        ("module M{L : dim} { use a : Residual{2, L}(Shift{2}) }", "E1005", "kind `nat`"),
        ("module M { use a : Twice{2}(Shift{2}) }", "E1003", "bare name"),
        ("module M { use a : Residual{2}(Shift{3}) }", "E2006", "with these arguments"),
        ("fn f(θ : params Scale) = 1", "E1003", "module Mine = Scale"),
        ("fn g(x : ℝ) = x\nfn f(x : ℝ) = g{2}(x)", "E1003", "no braces"),
        ("module A = B\nmodule B = A", "E2016", "cycle"),
        ("module A{K : nat} { use a : A{K} }\nmodule M = A{1}", "E2016", "includes itself"),
        ("module A{K : nat} { use a : A{K + 1} }\nmodule M = A{1}", "E2016", "instances"),
        ("module A(X) { use a : A(X ∘ X) }\nmodule M = A(Shift{1})", "E1010", "parts"),
        ("fn g{K : nat}(x : ℝ) -> ℝ = g{K + 1}(x)\nfn f(x : ℝ) = g{0}(x)", "E2016", "instances"),
        ("module M { fn f{K : nat}() = K }", "E1010", "`nat`"),
        ("fn f{N : dim = 2}(x : ℝ[N]) = x", "E1010", "no default"),
    ],
)
def test_a_mistake_is_refused_with_its_cure(text, code, words):
    with refused(code, words):
        checked(PARTS + text)


def test_a_lower_bound_is_a_fact_and_is_enforced():
    function = "\nfn f(x : ℝ[t: T]) = x[t: 1..T] - x[t: 0..T - 1]"
    assert outcome("dim T" + function).startswith("E2014")
    fn = presk.loads("dim T >= 2, <= 4" + function).compile("f", backend="kernel")
    assert fn(np.array([1.0, 4.0])).tolist() == [3]
    for length, words in ((1, "below its bound of 2"), (5, "above its bound of 4")):
        with refused("E7001", words):
            fn(np.ones(length))
    assert codes("dim T >= 5, <= 4") == "E1004"


@pytest.mark.parametrize(
    ("init", "fill"),
    [
        ("xavier_uniform(fan_in = (inp, dy), fan_out = (out, dy))", torch.nn.init.xavier_uniform_),
        (
            "xavier_normal(fan_out = (out, dy), fan_in = (inp, dy), gain = 5 / 3)",
            lambda w: torch.nn.init.xavier_normal_(w, 5 / 3),
        ),
        ("kaiming_uniform(fan_in = (inp, dy))", torch.nn.init.kaiming_uniform_),
        ("kaiming_normal(fan_in = (inp, dy))", torch.nn.init.kaiming_normal_),
        (
            "lecun_uniform(fan_in = (inp, dy), gain = 1 / sqrt(3))",
            lambda w: torch.nn.init.kaiming_uniform_(w, 5**0.5),
        ),
        (
            "lecun_normal(fan_in = (inp, dy))",
            lambda w: torch.nn.init.kaiming_normal_(w, nonlinearity="linear"),
        ),
        ("normal(std = 1 / sqrt(2 * L))", lambda w: w.normal_(0, 0.25)),
        ("uniform(-L^0.5, L)", lambda w: w.uniform_(-(8**0.5), 8)),
    ],
)
def test_an_initialiser_has_pytorchs_distribution(init, fill):
    text = (
        f"const L = 8\nmodule M{{C : dim}} {{ param w : ℝ[out: 40, inp: C, dy: 9] init = {init} }}"
    )
    program = presk.loads(text)
    ours = program.init("M{70}")["w"]
    traced = program.compile("M{70}.init", backend="kernel")(keys.seed_key(0))["w"]
    assert ours.tobytes() == traced.tobytes() and not program.warnings
    torch.manual_seed(0)
    shares = [0.02, 0.25, 0.5, 0.75, 0.98]
    theirs = np.quantile(fill(torch.empty(40, 70, 9)).numpy(), shares)
    # Quantiles of 25,200 draws are good to about 1% of this range.
    np.testing.assert_allclose(np.quantile(ours, shares), theirs, atol=0.02 * np.ptp(theirs))


def test_the_spelling_that_the_warning_gives_is_glorots():
    text = "module M { param w : ℝ[out: 4, inp: 2, dy: 3] init = xavier_uniform }"
    (warning,) = checked(text).warnings
    assert warning.code == "W0008"
    mended = text.replace("xavier_uniform", warning.help.split("`")[-2])
    plain, glorot = (presk.loads(each).init("M")["w"] for each in (text, mended))
    np.testing.assert_allclose(glorot, plain * math.sqrt((4 + 3) / (2 * 3 + 4 * 3)), rtol=1e-15)


@pytest.mark.parametrize(
    ("init", "code"),
    [
        ("kaiming_normal", "E2013"),
        ("xavier_normal(fan_in = a)", "E2013"),
        ("kaiming_normal(fan_in = (a, a))", "E2013"),
        ("kaiming_normal(fan_in = b)", "E2008"),
        ("normal(std = 1 / sqrt(N))", "E2013"),
        ("constant(1 / 0)", "E2013"),
    ],
)
def test_a_bad_initialiser_is_refused(init, code):
    assert codes(f"module M{{N : dim}} {{ param w : ℝ[a: N] init = {init} }}") == code
