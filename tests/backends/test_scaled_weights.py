"""Matrices at rest in the floating scaled formats."""

import json

import numpy as np
import pytest

import presk
from presk.api.errors import dequantized
from presk.api.precision import quantize as measure
from presk.api.precision import solve_call
from presk.backends.arguments import Forms
from presk.backends.cpu.packed import Matrices
from presk.backends.cpu.packing import Packing
from presk.lowering.realize.file import as_json, read_realization
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant
from presk.types.scaled import FLOATING
from tests.support import c_export
from tests.support.backends import flushing_subnormals
from tests.support.refusals import refused
from tests.support.scaled import FP8, MX, denoted, rows_of

SOURCE = """
dim B
module Layer {
  param weight : ℝ[in: 75, out: 75]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, in: 75]) -> ℝ[batch: B, in: 75] = rename(axis out, in, tanh(x · weight))
}
module Net {
  use layers : stack{2}(Layer)
  param head : ℝ[class: 40, in: 75]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, in: 75]) -> ℝ[batch: B, class: 40] =
    ein[batch, class](layers.apply(x) * head)
}
fn predict(θ : params Net, x : ℝ[batch: B, in: 75]) -> ℝ[batch: B, class: 40] = Net.apply(θ, x)
"""
PROGRAM = presk.loads(SOURCE)
LAYERS = np.stack([rows_of(75, 75, 1).T / 40, rows_of(75, 75, 2).T / 700])
WEIGHTS = {"layers.weight": LAYERS, "head": rows_of(40, 75, 3)}


@pytest.mark.parametrize("name", [*MX, *FP8])
def test_each_layer_is_the_oracles_along_its_contracted_axis(name):
    stored = dequantized(PROGRAM.compile("predict", realize=name, backend="kernel"), WEIGHTS)
    assert np.array_equal(stored["head"][:9], denoted(name, WEIGHTS["head"])[:9])
    if name in FP8:
        expected = [denoted(name, layer.T).T for layer in LAYERS]
        assert np.array_equal(stored["layers.weight"], expected)


@pytest.mark.parametrize("name", FLOATING)
def test_packed_products_have_the_bits_of_the_values_that_the_codes_denote(name):
    native, kernel = (
        PROGRAM.compile("predict", realize=name, backend=x) for x in ("native", "kernel")
    )
    bound = native.bind(WEIGHTS)
    for x in (rows_of(2, 75, 4)[:1], rows_of(37, 75, 4)):
        assert bound(x).tobytes() == kernel(WEIGHTS, x).tobytes()


@pytest.mark.parametrize("name", FLOATING)
@pytest.mark.parametrize("size", [1e-43, 1e-33, 1, 1e34])
def test_a_form_is_the_same_whichever_form_it_is_made_from(name, size):
    weights, quant = rows_of(5, 40) * np.float64(size), Quant.of(FLOATING[name], 1)
    packing = Packing.of(Matrices(5, 40, transposed=True), weights.shape, quant)
    quantized = quantize(weights, quant, "w")
    expected = {None: quantized.dequantize(), packing: packing.pack(quantized)}
    assert np.abs(expected[None] - weights).max() <= FLOATING[name].rounding(np.abs(weights).max())
    for forms in ((packing, None), (None, packing)):
        with flushing_subnormals():
            held = Forms(weights, quant, "w")
            assert all(held.form(x).tobytes() == expected[x].tobytes() for x in forms)


def test_weights_that_are_not_finite_in_f32_are_refused():
    with refused("E7001", "`w`", "mxfp4", "1e+39"):
        quantize(np.array([[1, 1e39]]), Quant.of(FLOATING["mxfp4"], 1), "w")


@pytest.mark.parametrize(
    ("name", "row", "further"), [("mxfp6", 56.25 + 3, 0), ("nvfp4", 37.5 + 5, 12), ("fp8", 75, 12)]
)
def test_quantize_counts_the_formats_own_bytes(name, row, further, cli, tmp_path):
    (path := tmp_path / "net.psk").write_text(SOURCE, "utf-8")
    report = measure(path, "predict", name, dims={"B": 2}, reference="f64", backend="kernel")
    assert report.bytes == np.ceil(190 * row) + further and not report.expanded
    assert all(0 < x.error <= x.limit for x in report.parameters)
    words = ["--entry", "predict", "--dim", "B=2", "--realize", name]
    assert json.loads(cli("memory", path, *words, "--json").stdout)["parameters"] == pytest.approx(
        report.served_bytes, abs=256
    )
    assert f" {name} " in cli("quantize", path, *words, "--reference", "f64").stdout


def test_the_solver_takes_scaled_formats_from_its_menu():
    fn, x = PROGRAM.compile("predict", backend="kernel"), rows_of(2, 75, 4)
    for budget, name in ((0.1, "fp8"), (30, "mxfp4")):
        found = solve_call(fn, WEIGHTS, x, budget=budget, menu="f32,fp8,mxfp4", narrow="measured")
        assert name in {quant.name for quant in found.realization.quant.values()}
        assert read_realization(as_json(found.realization)) == found.realization
        run = PROGRAM.compile("predict", realize=found.realization, backend="kernel")
        assert np.abs(run(WEIGHTS, x) - fn(WEIGHTS, x)).max() <= found.budget


def test_a_c_export_scales_weights_as_python_does(tmp_path):
    names = ["fp8", "fp8/e5m2/row", "mxfp8", "mxfp6/e3m2", "mxfp4", "nvfp4"]
    members = "\n".join(f"  use w{k} : stack{{2}}(Layer)" for k in range(len(names)))
    calls = ", ".join(f"w{k}.apply(x)" for k in range(len(names)))
    source = SOURCE.partition("module Net")[0] + (
        f"module Net {{\n{members}\n  fn apply(x : ℝ[batch: B, in: 75]) = ({calls})\n}}"
    )
    (tmp_path / "net.psk").write_text(source, "utf-8")
    quant = {f"w{k}.weight": {"format": x, "over": -1 - k % 2} for k, x in enumerate(names)}
    (tmp_path / "r.json").write_text(json.dumps({"default": "f32", "quant": quant}))
    words = ["--entry", "Net.apply", "--dim", "B=2", "--realize", f"@{tmp_path / 'r.json'}"]
    folder = tmp_path / "c"
    c_export.presk(
        "export", tmp_path / "net.psk", "--target", "c", "--no-exact", *words, "-o", folder
    )
    c_export.build(folder)
    assert c_export.output(folder) == c_export.native(folder)
