"""Importing and compressing take work in proportion to the model and to the calibration text."""

from importlib.resources import files

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import presk
from tests.support.growth import assert_proportional
from tests.support.onnx_models import saved

QUICK = {"bits": 4, "widths": [4], "tune": 0, "threads": 1}


def gpt(layers):
    consts = {"V": 32, "D": 32, "H": 2, "L": layers, "CTX": 8}
    program = presk.load(files("presk") / "examples" / "gpt.psk", consts)
    return program, program.init("GPT")


@pytest.mark.parametrize("name", ["net.{}.w", "fc{}.w", "w{}"], ids=["stack", "modules", "flat"])
def test_the_layers_of_an_onnx_graph(tmp_path, name):
    def prepare(count):
        names = [*map(name.format, range(count))]
        nodes = " ".join(
            f'a{k} = MatMul(x{k}, "{w}") x{k + 1} = Add(x{k}, a{k})' for k, w in enumerate(names)
        )
        text = f"g (float[n, 4] x0) => (x{count}) {{ {nodes} }}"
        path = saved(tmp_path / "m.onnx", text, weights=dict.fromkeys(names, (4, 4)))
        return lambda: presk.from_onnx(path, check=False)

    assert_proportional(prepare, 10)


def test_the_layers_of_a_model_that_is_compressed():
    texts = np.random.default_rng(0).integers(32, size=(6, 1, 8))

    def prepare(layers):
        model = gpt(layers)
        return lambda: presk.compress(*model, texts, logits=True, **QUICK)

    assert_proportional(prepare, 1)


def test_the_text_of_a_calibration():
    model, tokenizer = gpt(1), Tokenizer(models.WordLevel({f"{k}": k for k in range(32)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()

    def prepare(count):
        text = " ".join(map(str, np.random.default_rng(0).integers(32, size=count)))
        return lambda: presk.compress(*model, text=text, tokenizer=tokenizer, **QUICK)

    assert_proportional(prepare, 96)
