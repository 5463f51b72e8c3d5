"""Working a segment at a time changes no figure."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.analysis.precision import unrolled
from presk.analysis.precision.sensitivity import sensitivities
from presk.api.errors import errors

EXAMPLES = Path(presk.__file__).parent / "examples"
SMALL = {"V": 11, "D": 16, "H": 2, "L": 2, "CTX": 8}


@pytest.fixture(scope="module")
def gpt():
    return presk.load(EXAMPLES / "gpt.psk", consts=SMALL)


def compiled(program, entry, realize="f64"):
    return program.compile(entry, dims={"B": 2, "T": 8}, realize=realize, backend="kernel")


@pytest.mark.parametrize("elements", [1, 4000])
def test_a_sweep_in_segments_gives_the_compilers_gradient(gpt, elements, monkeypatch):
    monkeypatch.setattr(unrolled, "SEGMENT_ELEMENTS", elements)
    fn = compiled(gpt, "loss")
    call = fn.invocation(**fn.inputs())
    pipeline = call.pipeline
    assert len(unrolled.unroll(pipeline.final, pipeline.entry, call.args, call.dims).segments) > 3
    found = sensitivities(pipeline, call.args, call.dims)
    gradients = fn.value_and_grad(**fn.inputs())[1]
    for path, gradient in gradients.items():
        np.testing.assert_allclose(found.gradients[path], gradient, atol=1e-13)
    seen = fn.trace(**fn.inputs(), at=["layers[*].attn.out"], grads=True)
    summed = seen["layers[*].attn.out.grad"].sum((1, 2))
    np.testing.assert_allclose(summed, gradients["layers.attn.out.bias"], atol=1e-13)


LOOPS = """
fn f(a : ℝ[row: 4, col: 4], xs : ℝ[time: 3, row: 4]) -> ℝ[] =
  let l = cholesky(a)
  let start = mean(axis time, xs)
  let (last, all) = scan(axis time, λ (h, x). (tanh(h + solve_triangular(l, x)), h * x), start, xs)
  sum(last * iterate(3, λ s. s / 2, start * 9, until = λ s. s < 1)) + sum(all)
"""


def figures(report):
    rows = [(x.error, x.local, x.share) for x in report.rows]
    return [(x.address, x.why, x.operands) for x in report.rows], np.array(rows)


@pytest.mark.parametrize("grads", [False, True])
@pytest.mark.parametrize("model", ["gpt", "loops"])
def test_blame_in_segments_has_the_same_rows(gpt, model, grads, monkeypatch):
    if model == "gpt":
        fn, elements = compiled(gpt, "loss", "bf16"), 8000
        args = fn.inputs().values()
    else:
        fn, elements = presk.loads(LOOPS).compile("f", realize="bf16", backend="kernel"), 1
        args = (np.eye(4) * 3 + 0.3, np.linspace(-1, 2, 12).reshape(3, 4))
    whole = errors(fn, *args, grads=grads, cures=0)
    monkeypatch.setattr(unrolled, "SEGMENT_ELEMENTS", elements)
    parted = errors(fn, *args, grads=grads, cures=0)
    assert parted.gap == whole.gap > 0 and figures(parted)[0] == figures(whole)[0]
    np.testing.assert_allclose(figures(parted)[1], figures(whole)[1], rtol=1e-6, atol=1e-9)


def test_the_memory_of_blame_does_not_grow_with_the_layers(monkeypatch):
    monkeypatch.setattr(unrolled, "SEGMENT_ELEMENTS", 400_000)

    def peak(layers):
        program = presk.loads(DEEP.replace("LAYERS", str(layers)))
        fn = program.compile("Net.apply", realize="bf16", backend="kernel")
        args = fn.inputs().values()
        tracemalloc.start()
        errors(fn, *args, cures=0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(1)  # What is imported on the way stays in memory.
    assert peak(12) < 1.5 * peak(2)


DEEP = """
module Layer {
  param rate : ℝ[wide: 200]  init = ones
  fn apply(x : ℝ[item: 300]) -> ℝ[item: 300] =
    x + mean(axis wide, tanh(ein[item, wide](x * rate)))
}
module Net {
  use layers : stack{LAYERS}(Layer)
  fn apply(x : ℝ[item: 300]) -> ℝ[item: 300] = layers.apply(x)
}
"""
