"""What changes no bit, on a transformer's loss and gradient, and what a type does change."""

from functools import cache

import numpy as np
import pytest

import presk
from presk.data.reals import convert, widen
from presk.language.front import load
from presk.lowering.realize import sites
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant, Realization
from presk.running.pipeline import Options, Pipeline
from presk.types.formats import REALS, Format
from tests.support.models import EXAMPLES, TINY_GPT, as_bytes, random_params, windows

# Long enough for several blocks of rows, also under the mask.
CONSTS = TINY_GPT | {"CTX": 70, "D": 24}
BATCH = windows(2, 70, CONSTS["V"])


def program(**options):
    return presk.Program(load(EXAMPLES / "gpt.psk", CONSTS, **options))


PARAMS = random_params(program(), "GPT")
MATRICES = [path for path, x in PARAMS.items() if path.endswith("weight") and x.ndim >= 2]


def gradient(realize="f32", backend="kernel", params=PARAMS, unroll_stack=False, **options):
    fn = program(unroll_stack=unroll_stack).compile("loss_grad", None, realize, backend, **options)
    return as_bytes(fn(params, BATCH))


plain = cache(gradient)


@pytest.mark.parametrize(
    "options",
    [
        *({"backend": "native", "threads": threads} for threads in (1, 2, 3, 7)),
        {"backend": "llvm"},
        {"backend": "native", "merge": False},
        {"backend": "native", "remat": "recompute"},
        {"unroll_stack": True},
    ],
    ids=str,
)
def test_an_option_of_speed_changes_no_bit(options):
    assert gradient(**options) == plain("f32")


@pytest.mark.parametrize(
    "options", [{"backend": "native"}, {"merge": False}, {"remat": "recompute"}], ids=str
)
def test_nor_does_it_in_bf16(options):
    assert gradient("bf16", **options) == plain("bf16")


@pytest.mark.parametrize("format", REALS)
def test_fusion_shows_only_in_the_narrow_types(format, monkeypatch):
    # With larger weights a norm's squares pass 448, and either gradient is all NaN in f8e4m3.
    small = {path: x / 2 for path, x in PARAMS.items()}
    fused = gradient(format.value, params=small)
    monkeypatch.setattr(sites, "roots", lambda core, fn: {})
    unfused = gradient(format.value, params=small)
    assert (unfused == fused) == (format in (Format.F32, Format.F64))


@pytest.mark.parametrize("backend", ["kernel", "native"])
@pytest.mark.parametrize("quant", [Quant(8, -2), Quant(4, -2, "pow2", 5)], ids=str)
def test_integer_weights_run_as_the_values_that_they_denote(quant, backend):
    denoted = {path: quantize(PARAMS[path], quant, path).dequantize() for path in MATRICES}
    realization = Realization(Format.F32, quant=dict.fromkeys(MATRICES, quant))
    assert gradient(realization, backend) == gradient(params=PARAMS | denoted) != plain("f32")


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_narrow_parameters_run_as_weights_rounded_beforehand(backend):
    rounded = {path: widen(convert(x, Format.BF16)) for path, x in PARAMS.items()}
    realization = Realization(Format.F32, params=dict.fromkeys(PARAMS, Format.BF16))
    assert gradient(realization, backend) == gradient(params=rounded) != plain("f32")


def test_a_site_has_its_own_type_then_its_functions_then_the_default():
    checked = presk.loads("fn g(x : ℝ[9]) = x * x\nfn f(x : ℝ[9]) = (g(x), x * x)").checked
    x = np.random.default_rng(0).standard_normal(9)

    def squares(**types):
        options = Options("kernel", realization=Realization(Format.F64, **types))
        results = Pipeline(checked.core, checked.entry("f"), options).executable()([x], {})
        return [result.tobytes() for result in results]

    narrow = widen(convert(x, Format.BF16))
    single, half = x.astype(np.float32) ** 2, convert(narrow * narrow, Format.BF16)
    functions = {"f": Format.F32}
    assert squares(functions=functions) == [(x * x).tobytes(), single.tobytes()]
    functions = {"g": Format.F32}
    stated = squares(functions=functions, storage={"g/%1": Format.BF16})
    assert stated == [half.tobytes(), (x * x).tobytes()]
