"""The oracle is the machine itself, compiled for each layer and format."""

import math

import numpy as np
import pytest

import presk
import workbench as wb
from presk.analysis.precision import costs
from presk.api.formats import formats

SOURCE = """
module Half {
  param w : ℝ[32, 32]  init = xavier_uniform
  fn apply(x : ℝ[48, 32]) -> ℝ[48, 32] = tanh(x · w)
}
fn moved(x : ℝ[48, 32], by : ℝ[32]) -> ℝ[48, 32] = x + by
module Layer {
  param shift : ℝ[32]
  use first : Half
  fn apply(x : ℝ[48, 32]) -> ℝ[48, 32] =
    x + (moved(first.apply(x), shift) - shift)
}
module Net {
  use layers : stack{4}(Layer)
  param head : ℝ[32, 8]  init = xavier_uniform
  fn apply(x : ℝ[48, 32]) -> ℝ[48, 8] = layers.apply(sin(x)) · head
}
fn loss(θ : params Net, x : ℝ[48, 32]) -> ℝ[] = mean(Net.apply(θ, x)^2)
"""
PROG = presk.loads(SOURCE)


def compiled(entry="Net.apply", realize="f64"):
    return PROG.compile(entry, realize=realize, backend="kernel")


def distance(a, b):
    return np.linalg.norm(np.float64(a) - b) / np.linalg.norm(b)


def test_the_whole_and_each_layer_are_what_the_machine_gives():
    θ, x = compiled().inputs().values()
    θ["layers.shift"][2] += 16
    view, true = wb.formats(compiled(), θ, x), compiled()(θ, x)
    assert list(view.table().index) == ["(between)", *(f"layers[{k}]" for k in range(4)), "(after)"]
    for name, total in view.totals.iterrows():
        fn = compiled(realize=name)
        assert total["error"] == pytest.approx(distance(fn(θ, x), true))
        assert total["same_top"] == np.mean(fn(θ, x).argmax(-1) == true.argmax(-1))
        ours, exact = (each.trace(θ, x, at="layers[3]")["layers[3]"] for each in (fn, compiled()))
        assert view.table("error").loc["layers[3]", name] == pytest.approx(distance(ours, exact))
    assert list(view.totals.loc[["f16", "bf16"], "worst"]) == ["layers[2]"] * 2
    for k in range(4):
        alone = compiled(realize={"default": "f64", "paths": {f"layers[{k}]": "bf16"}})(θ, x)
        # The estimate takes errors to be independent, and leaves out the rounding of the input.
        assert view.table().loc[f"layers[{k}]", "bf16"] == pytest.approx(distance(alone, true), 0.4)
    for by in ("cost", "local", "error"):
        view.figure(by=by)


def test_for_one_number_the_cost_is_of_first_order():
    θ, x = compiled().inputs().values()
    one = {"one": {"default": "f64", "paths": {"layers[1].first": "bf16"}}}
    (cost,) = formats(compiled("loss"), θ, x, formats=one, layers="layers[*].first")
    assert cost.value == compiled("loss", one["one"])(θ, x) and math.isnan(cost.same_top)
    figures = {layer.layer: layer.cost for layer in cost.layers}
    assert figures.pop("layers[1].first") == pytest.approx(cost.error, 0.05)
    assert len(figures) == 5 and max(figures.values()) < 1e-12


def test_each_format_is_compiled_once(monkeypatch):
    runs, tapped = [], costs.tapped
    monkeypatch.setattr(costs, "tapped", lambda *args: runs.append(args) or tapped(*args))
    assert len(list(formats(compiled(), formats=["f16", "e5m4"]))) == len(runs) == 2


def test_an_overflow_is_marked_where_it_arises():
    θ, x = compiled().inputs().values()
    θ["layers.shift"][1] += 1e5
    view = wb.formats(compiled(), θ, x, formats=["f16", "bf16"])
    own = view.table("local")["f16"]
    assert own["layers[0]"] < 1e-3 and own["layers[1]"] == math.inf and own[3:].isna().all()
    assert list(view.totals.loc["f16", ["error", "same_top", "worst"]]) == [
        math.inf,
        0,
        "layers[1]",
    ]
    view.figure()


def test_a_function_without_layers_or_weights():
    fn = presk.loads("fn f(x : ℝ[9]) = exp(x)").compile("f", backend="kernel")
    view = wb.formats(fn)
    assert set(view.df["layer"]) == {"(after)"} and "int8" not in view.totals.index
    assert np.allclose(view.df["cost"], view.totals["error"])
    assert "<img" in view.html()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"formats": []}, "a list of names"),
        ({"formats": [{"default": "f16"}]}, "a list of names"),
        ({"formats": ["f17"]}, "unknown realization"),
        ({"layers": ["layers[*].second"]}, "`layers` names `layers.*no call"),
    ],
)
def test_refusals(flags, message):
    with pytest.raises(presk.PreskError, match=message):
        wb.formats(compiled(), **flags)
