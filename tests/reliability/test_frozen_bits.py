"""A program's bits never change. These digests are those of the first compiler that gave any."""

import hashlib
from importlib.resources import files

import numpy as np
import pytest

import presk

SMALL = {"V": 19, "CTX": 24, "D": 16, "H": 2, "L": 2}
MODELS = {
    "gpt": SMALL,
    "llama": SMALL | {"KV": 1, "FFN": 20},
    "bert": SMALL | {"FFN": 20},
}
DIGESTS = {
    ("gpt", "f64"): "4ff87e13bdeb4f41312113eb",
    ("gpt", "f32"): "9348496aa50acfb4436042ce",
    ("gpt", "bf16"): "24a88294ea66b06faf308725",
    ("llama", "f64"): "93ad8a17ea8d253d8b1c2865",
    ("llama", "f32"): "c027d67a2ccf8496b26b0136",
    ("llama", "bf16"): "63cb7ee896e1a1037699d9f2",
    ("bert", "f64"): "47a0912c0f6a075839186d18",
    ("bert", "f32"): "84209f2d62a11355e7609dfa",
    ("bert", "bf16"): "49ed772b72a3f73c72e662d3",
}


def digest(model, realize):
    """Of the loss and its gradient, on synthesized arguments."""
    program = presk.load(files("presk") / "examples" / f"{model}.psk", MODELS[model])
    loss = program.compile("loss", {"B": 2, "T": 21}, realize, backend="kernel")
    value, gradient = loss.value_and_grad(*loss.inputs(seed=1).values())
    arrays = [np.asarray(x).tobytes() for x in (value, *gradient.values())]
    return hashlib.sha256(b"".join(arrays)).hexdigest()[:24]


@pytest.mark.parametrize(("model", "realize"), DIGESTS)
def test_a_models_loss_and_gradient(model, realize):
    assert digest(model, realize) == DIGESTS[model, realize]
