"""Working a segment at a time changes no figure."""

from pathlib import Path

import numpy as np
import pytest

import presk
from presk.analysis.precision import unrolled
from presk.analysis.precision.sensitivity import sensitivities

EXAMPLES = Path(presk.__file__).parent / "examples"
SMALL = {"V": 11, "D": 16, "H": 2, "L": 3, "CTX": 8}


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
    assert len(unrolled.unroll(pipeline.final, pipeline.entry, call.args, call.dims).segments) > 5
    found = sensitivities(pipeline, call.args, call.dims)
    gradients = fn.value_and_grad(**fn.inputs())[1]
    for path, gradient in gradients.items():
        np.testing.assert_allclose(found.gradients[path], gradient, atol=1e-13)
    seen = fn.trace(**fn.inputs(), at=["layers[*].attn.out"], grads=True)
    summed = seen["layers[*].attn.out.grad"].sum((1, 2))
    np.testing.assert_allclose(summed, gradients["layers.attn.out.bias"], atol=1e-13)
