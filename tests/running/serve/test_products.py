"""Generation under `products`: the cache changes no bit, and is left out where it would."""

from importlib.resources import files

import numpy as np
import pytest

import presk
from presk.running.call.options import make_options
from presk.running.pipeline import Pipeline
from presk.running.serve.engine import Engine
from presk.types import leaves
from tests.support.models import random_params

SIZES = {"V": 19, "D": 32, "H": 2, "L": 2, "CTX": 12}
LAST = "fn last(θ : params GPT, text : idx[V][batch: B, seq: T]) = GPT.apply(θ, text)[seq: -1]"
PROGRAM = presk.loads((files("presk") / "examples" / "gpt.psk").read_text("utf-8") + LAST, SIZES)


def engine_of(realize):
    checked, options = PROGRAM.checked, make_options(realize=realize, backend="kernel")
    return Engine(Pipeline(checked.core, checked.entry("last"), options), 1, "T", cache=True)


@pytest.mark.parametrize(
    ("realize", "is_cached"),
    [
        ("autocast-f16", True),
        ("autocast-fp8/row", True),
        ("autocast-mxfp4", True),
        ("autocast-fp8", False),
        ("autocast-nvfp4", False),
        ({"default": "f32", "products": {"inputs": "mxfp8"}}, False),
        ({"default": "f32", "products": {"inputs": "fp8/row"}}, False),
    ],
    ids=str,
)
def test_only_scales_that_see_no_later_token_have_a_cache(realize, is_cached):
    assert engine_of(realize).cached == is_cached


def test_the_cache_changes_no_bit():
    weights, text = random_params(PROGRAM, "GPT"), np.array([[3, 1, 4, 1, 5]])
    engine = engine_of("autocast-mxfp4")
    held = engine.load(
        weights[leaf.path] for leaf in leaves(engine.pipeline.entry.parameters[0].type)
    )
    session = engine.session({"B": 1, "T": 5})
    whole = PROGRAM.compile("last", realize="autocast-mxfp4", backend="kernel")
    for length in (3, 4, 5):
        context = text[:, :length]
        assert session([held, context]).tobytes() == whole(weights, context).tobytes()
