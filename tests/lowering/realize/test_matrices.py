"""`int8` and `int4` find each matrix's contracted axis in the program."""

import numpy as np
import pytest

import presk
from presk.lowering.realize.file import as_json, read_realization
from presk.lowering.realize.matrices import scale_axes

PROGRAM = """
fn times(x : ℝ[..., 40], w : ℝ[40, 40]) -> ℝ[..., 40] = x · w

module Layer {
  param right, left : ℝ[40, 40]  init = normal(std = 0.2)
  param shift : ℝ[40]            init = normal(std = 0.2)
  fn apply(x : ℝ[c: 40]) -> ℝ[c: 40] = left · times(x, right) + shift
}

module Net {
  param table, only_read : ℝ[word: 7, c: 40]  init = normal(std = 1.0)
  param both  : ℝ[40, 40]                     init = normal(std = 0.2)
  param outer : ℝ[c: 40, a: 3, b: 2]          init = normal(std = 0.2)
  param inner : ℝ[a: 3, b: 2, c: 40]          init = normal(std = 0.2)
  use layers : stack{2}(Layer)

  fn apply(t : idx[7][]) -> ℝ[word: 7] =
    let x = layers.apply(both · (embed(table, t) + embed(only_read, t)) · both)
    ein[word](ein[c](ein[a, b](x * outer) * inner) * table)
}

fn loss(θ : params Net, t : idx[7][]) -> ℝ[] = sum(Net.apply(θ, t)^2)
fn slope(θ : params Net, t : idx[7][]) -> params Net = grad(λ p. loss(p, t))(θ)
fn plain(x : ℝ[3, 3]) -> ℝ[3, 3] = x · x
"""
AXES = {"table": -1, "only_read": -1, "both": -1, "outer": -3, "inner": -2}
AXES |= {"layers.right": -2, "layers.left": -1}


@pytest.fixture(scope="module")
def program():
    return presk.loads(PROGRAM)


@pytest.mark.parametrize("entry", ["Net.apply", "loss", "slope"])
def test_the_axis_is_the_innermost_that_all_products_contract(program, entry):
    assert scale_axes(program.checked.core, program.checked.entry(entry)) == AXES


def rounded(w, axis, limit):
    """Each run of 32 along the axis, as its nearest integers times its scale."""
    runs = np.split(w, range(32, w.shape[axis], 32), axis)
    scales = [np.float32(np.abs(run).max(axis, keepdims=True) / limit) for run in runs]
    parts = [np.float32(np.rint(run / s)) * s for run, s in zip(runs, scales, strict=True)]
    return np.concatenate(parts, axis)


@pytest.mark.parametrize(("name", "limit"), [("int8", 127), ("int4", 7)])
def test_a_shorthand_is_f32_on_the_rounded_matrices(program, name, limit):
    params = program.init("Net")
    limits = dict.fromkeys(AXES, limit) | {"table": 127}
    stored = params | {x: rounded(params[x], axis, limits[x]) for x, axis in AXES.items()}
    ours = program.compile("Net.apply", realize=name, backend="kernel")(params, 3)
    expected = program.compile("Net.apply", realize="f32", backend="kernel")(stored, 3)
    assert ours.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("body", "bits"),
    [
        ("embed(table, t) · other", 4),
        ("other · table · other", 4),
        ("table · embed(table, t)", 8),
        ("embed(table, t) · ein[c, word](table)", 8),
        ("stop_grad(table)[word: 0..2] · embed(2 * table, t)", 8),
        ("take(table, t, t) * (other · table)", 8),
    ],
)
def test_under_int4_a_table_that_a_product_reads_too_stays_in_int8(body, bits):
    source = f"""
    module M {{
      param table : ℝ[word: 4, c: 4]
      param other : ℝ[4, 4]
      fn apply(t : idx[4][]) = {body}
    }}"""
    quant = (
        presk.loads(source).compile("M.apply", realize="int4").pipeline.options.realization.quant
    )
    assert (quant["table"].bits, quant["other"].bits) == (bits, 4)


def test_a_file_can_make_exceptions(program):
    stated = {"default": "f32", "matrices": "int4", "params": {"table": "bf16"}}
    stated["quant"] = {"both": {"bits": 8, "over": 0}}
    assert as_json(read_realization(stated))["matrices"] == "int4"
    quant = program.compile("loss", realize=stated).pipeline.options.realization.quant
    bits = {path: 8 if path == "both" else 4 for path in AXES if path != "table"}
    assert {path: each.bits for path, each in quant.items()} == bits


def test_an_entry_without_matrices_is_refused(program):
    with pytest.raises(presk.PreskError, match="`plain` has none"):
        program.compile("plain", realize="int8")
