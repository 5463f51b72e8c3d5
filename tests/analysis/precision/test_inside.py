"""Looking inside a call: the sweep, the adjoint models, traces, paths and the two views."""

from pathlib import Path

import numpy as np
import pytest

import presk
import workbench as wb
from presk.analysis.precision.adjoint import roundings
from presk.analysis.precision.running import running
from presk.analysis.precision.sensitivity import sensitivities
from presk.lowering.realize.file import as_json, read_realization

EXAMPLES = Path(presk.__file__).parent / "examples"
SMALL = {"V": 11, "D": 16, "H": 2, "L": 4, "CTX": 8}
DIMS = {"B": 2, "T": 8}
STACK = """
module Layer {
  param a : ℝ[4]  init = ones
  fn apply(x : ℝ[4]) -> ℝ[4] =
    let grown = x * a
    let energy = sum(grown^2)
    grown / sqrt(energy + 1e-70) + x
}
module Net {
  use layers : stack{3}(Layer)
  fn apply(x : ℝ[4]) -> ℝ[4] = layers.apply(x)
}
fn double(x : ℝ[4]) -> ℝ[4] = x + x
fn twice(x : ℝ[4]) -> ℝ[] = sum(double(double(x))^2)
"""


@pytest.fixture(scope="module")
def gpt():
    return presk.load(EXAMPLES / "gpt.psk", consts=SMALL)


def compiled(program, entry, realize="f64", dims=DIMS):
    return program.compile(entry, dims=dims, realize=realize, backend="kernel")


def call_of(fn, *args):
    values, fit = fn.check(*(args or fn.inputs().values()))
    return fit.compiled.pipeline, values, fit.dims


def test_the_sweep_gives_the_compilers_gradient(gpt):
    fn = compiled(gpt, "loss")
    found = sensitivities(*call_of(fn))
    for path, gradient in fn.value_and_grad(**fn.inputs())[1].items():
        np.testing.assert_allclose(found.gradients[path], gradient, atol=1e-13)
        assert found.parameters[path] == pytest.approx(np.abs(gradient).sum())


def test_the_sweep_goes_through_a_gradient():
    text = "fn slope(x : ℝ[3]) -> ℝ[3] = grad(λ y. sum(y^3))(x)"
    found = sensitivities(*call_of(compiled(presk.loads(text), "slope", dims={}), [1.0, -2, 3]))
    assert found.sites["slope/%0"] == pytest.approx(6 * (1 + 2 + 3) / 3)


def test_the_dump_lists_modules_and_sites(cli):
    flags = ["--entry", "mse_grad", "--dim", "D=4", "--dim", "B=2", "--sites", 3]
    lines = cli("dump", EXAMPLES / "mlp.psk", "--stage", "sensitivity", *flags).stdout.splitlines()
    assert lines[1] == "modules" and lines[-4].startswith("sites, 3 of")
    sizes = [float(line.split()[1]) for line in lines[-3:]]
    assert sizes == sorted(sizes, reverse=True)


@pytest.mark.parametrize(
    "realize", ["f32", "bf16", {"default": "f64", "paths": {"layers[1]": "bf16"}}]
)
def test_the_adjoint_bound_covers_the_gap_and_is_near_it(gpt, realize):
    fn, realized = compiled(gpt, "loss"), compiled(gpt, "loss", realize)
    gap = abs(realized(**fn.inputs()) - fn(**fn.inputs()))
    assert gap <= running(*call_of(realized)).bound().value <= 1e4 * gap


@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_the_adjoint_estimate_is_near_the_typical_error(gpt, realize):
    fn = compiled(gpt, "logits")
    error = compiled(gpt, "logits", realize)(**fn.inputs()) - fn(**fn.inputs())
    found = roundings(*call_of(fn))
    # One draw of signs estimates a variance only roughly.
    assert 1 / 3 < found.estimate(read_realization(realize)).value / error.std() < 3
    with pytest.raises(presk.PreskError, match="bounds a scalar"):
        running(*call_of(fn))


@pytest.mark.parametrize(
    ("body", "x", "reason"),
    [
        ("log(1 + exp(x))", 100.0, "overflows"),
        ("(x - y)^2", 1.00390, "not linear"),
        ("sqrt(x - 0.5)", 0.5, "not finite"),
    ],
)
def test_no_bound_is_given_where_the_first_order_fails(body, x, reason):
    program = presk.loads(f"fn f(x : ℝ[1], y : ℝ[1]) -> ℝ[1] = {body}")
    bound = running(*call_of(compiled(program, "f", "bf16", dims={}), [x], [1.00391])).bound()
    assert bound.value is None and reason in bound.reason


def test_a_trace_has_the_bits_of_the_untraced_run(gpt):
    fn = compiled(gpt, "loss", "bf16")
    θ, batch = fn.inputs().values()
    seen = fn.trace(θ, batch, at=["logits", "layers[*].attn.shares", "layers[2].attn.shares"])
    assert seen["logits"].tobytes() == compiled(gpt, "logits", "bf16")(θ, batch[0]).tobytes()
    assert seen["layers[*].attn.shares"].shape == (4, 2, 2, 8, 8)
    assert seen["layers[*].attn.shares"][2].tobytes() == seen["layers[2].attn.shares"].tobytes()
    inside = compiled(gpt, "loss_grad", "bf16").trace(θ, batch, at="layers[2].attn.shares")
    assert inside["layers[2].attn.shares"].tobytes() == seen["layers[2].attn.shares"].tobytes()
    with pytest.raises(presk.PreskError, match=r"nearest are `layers\[2\].attn.shares`"):
        fn.trace(θ, batch, at=["layers[2].attn.share"])


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_a_trace_tells_repeated_calls_apart_and_gives_cotangents(backend):
    program, x = presk.loads(STACK), np.arange(4.0)
    fn = (
        program.exact("twice") if backend == "interp" else program.compile("twice", backend=backend)
    )
    seen = fn.trace(x, at=["double", "double#2", "double#2.x"], grads=True)
    for address, times in [("double", 2), ("double#2", 4), ("double#2.x", 2), ("double.grad", 16)]:
        np.testing.assert_array_equal(seen[address], times * x)


def test_paths_and_names_type_what_they_name(gpt):
    paths = {"layers[1]": "f64", "layers.attn": "f32", "layers[2].attn": "f64"}
    realize = {"default": "bf16", "storage": {"Norm.apply/centred": "f32"}, "paths": paths}
    assert as_json(read_realization(realize))["paths"] == paths
    df = wb.errors(compiled(gpt, "logits", realize)).df
    assert list(df.query("name == 'shares'")["dtype"]) == ["f32", "f32", "f64", "f32"]
    assert list(df.query("name == 'centred'")["dtype"]) == ["f32"] * 2 + ["f64"] * 2 + ["f32"] * 5
    assert list(df.query("name == 'mixed'")["dtype"]) == ["bf16", "f64", "bf16", "bf16"]


def test_unrolling_for_a_path_changes_no_bit(gpt):
    plain, apart = (
        compiled(gpt, "loss_grad", {"default": "bf16", "paths": dict.fromkeys(paths, "bf16")})
        for paths in (["layers"], ["layers", "layers[1]"])
    )
    first, second = (fn(**plain.inputs()) for fn in (plain, apart))
    assert all(first[path].tobytes() == second[path].tobytes() for path in first)


@pytest.mark.parametrize(
    ("field", "key", "near"),
    [("paths", "layers[4].attn", r"\].attn`"), ("storage", "Norm.apply/centered", "apply/centred")],
)
def test_an_unknown_name_is_refused_with_the_nearest(gpt, field, key, near):
    with pytest.raises(presk.PreskError, match=near) as refusal:
        fn = compiled(gpt, "logits", {"default": "f32", field: {key: "f64"}})
        fn(**fn.inputs())
    assert refusal.value.code == "E7002"


def test_a_planted_offset_is_found_and_mended(gpt):
    fn = compiled(gpt, "GPT.apply", "bf16")
    θ, text = fn.inputs().values()
    θ["tokens"] *= 50
    θ["layers.attn.out.bias"][2] += 100
    θ["layers.contract.bias"][2] -= 100
    view = wb.errors(fn, θ, text)
    df = view.df
    assert df["share"].sum() == pytest.approx(1, abs=0.2)
    assert df.query("share > 0.05")[["path", "name"]].to_numpy().tolist() == [
        ["layers[2]", "mixed"]
    ]
    assert (
        df.query("path == 'layers[2].before_mlp' and name == 'centred'")["why"].item()
        == "cancellation"
    )
    mended = compiled(gpt, "GPT.apply", {"default": "bf16", "paths": {"layers[2]": "f32"}})
    elsewhere = compiled(gpt, "GPT.apply", {"default": "bf16", "paths": {"layers[1]": "f32"}})
    assert wb.errors(mended, θ, text).gap < view.gap / 5 < wb.errors(elsewhere, θ, text).gap
    shown = view.picture_html(row=int(df.query("name == 'centred'").index[0]))
    assert "mean(axis model, x)" in shown and "centred = x − %2" in shown
    assert wb.network(fn, color=df.groupby("path")["share"].sum()).figure()


@pytest.mark.parametrize("reference", ["f64", "exact"])
@pytest.mark.parametrize(("scale", "why"), [(1e25, "nonfinite"), (1e-25, "underflow")])
def test_an_overflow_and_an_underflow_are_placed_in_their_layer(scale, why, reference):
    fn = compiled(presk.loads(STACK), "Net.apply", "f32", {})
    θ = {"layers.a": np.array([[1.0] * 4, [scale] * 4, [1.0] * 4])}
    view = wb.errors(fn, θ, [1.0, 2, 3, 4], reference=reference)
    first = view.df.query("why == @why and name != 'real'").iloc[0]
    assert (first["path"], first["line"]) == ("layers[1]", 6)
    assert view.df.loc[view.df["share"].idxmax(), "path"] == "layers[1]"
    assert f"layers[1]: {first['name']}" in view.html()


def test_the_errors_of_f64_need_the_exact_reference():
    fn = compiled(presk.loads(STACK), "twice", dims={})
    with pytest.raises(presk.PreskError, match="exact"):
        wb.errors(fn)
    df = wb.errors(fn, reference="exact").df
    assert 0 < df["error"].max() < 1e-15 and df["share"].sum() == pytest.approx(1)


def test_a_tradeoff_reports_what_its_picks_do():
    program = presk.loads(STACK)
    fn = compiled(program, "Net.apply", dims={})
    args, others = fn.inputs(0).values(), tuple(fn.inputs(1).values())
    view = wb.tradeoff(fn, *args, budgets=[1e-5, 1e-1], holdout=others)
    df = view.df.set_index("name")
    assert list(df.index) == ["f64", "f32", "bf16", "solve 1e-05", "solve 0.1"]
    assert list(df["param_bytes"][:3]) == [96, 48, 24]
    for name, row in df.iterrows():
        picked = compiled(program, "Net.apply", view.pick(name), {})
        for column, given in (("gap", args), ("holdout_gap", others)):
            assert (
                row[column] == np.abs(picked(*given) - fn(*given)).max() / np.abs(fn(*given)).max()
            )
        better = df[(df["gap"] <= row["gap"]) & (df["seconds"] < row["seconds"])]
        assert row["pareto"] == better.empty
    assert df["gap"]["solve 1e-05"] <= 1e-5 and view.html()
