"""Weights that are stored as integers, in calls. The kernel interpreter expands them to f32."""

import gc
import json
import tracemalloc
from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import presk
import workbench as wb
from presk.backends.arguments import Forms
from presk.backends.cpu.packed import Matrices
from presk.backends.cpu.packing import Packing
from presk.lowering.realize.quantize import quantize
from presk.lowering.realize.realization import Quant

WIDTH = 512
SOURCE = f"""
dim B
type Rows = ℝ[batch: B, {WIDTH}]
module Net {{
  param first : ℝ[{WIDTH}, {WIDTH}]  init = xavier_uniform
  param second : ℝ[{WIDTH}, {WIDTH}]  init = xavier_uniform
  fn apply(x : Rows) -> Rows =
    let hidden = tanh(x · first)
    hidden · second
}}
fn predict(θ : params Net, x : Rows) -> Rows = Net.apply(θ, x)
fn loss(θ : params Net, x : Rows) -> ℝ[] = mean(Net.apply(θ, x))
"""
DENSE_BYTES = 2 * WIDTH * WIDTH * 4
# The bits of an integer, and one scale of 32 bits for 32 of them.
SHARES = {"int8": (8 + 1) / 32, "int4": (4 + 1) / 32}
ROWS = np.random.default_rng(0).normal(size=(3, WIDTH))
TRANSFORMER = {"V": 37, "D": 64, "H": 2, "L": 2, "CTX": 40}


@pytest.fixture(scope="module")
def net():
    program = presk.loads(SOURCE)
    return program, program.init("Net")


def bytes_of(value):
    if isinstance(value, tuple | dict):
        return [bytes_of(x) for x in (value.values() if isinstance(value, dict) else value)]
    return np.asarray(value).tobytes()


@pytest.mark.parametrize("realize", SHARES)
def test_bound_weights_stay_integers(net, realize):
    program, weights = net
    fn = program.compile("predict", realize=realize)
    expected = program.compile("predict", realize=realize, backend="kernel")(weights, ROWS)
    assert bytes_of(fn(weights, ROWS)) == bytes_of(expected)
    tracemalloc.start()
    try:
        bound = fn.bind(weights)
        result = bound(ROWS)
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert bytes_of(result) == bytes_of(expected)
    # Beside the weights there are the result, a page before each matrix, and Python's objects.
    assert 0 <= held - SHARES[realize] * DENSE_BYTES < 48 << 10


@pytest.mark.parametrize("realize", SHARES)
def test_the_memory_that_is_counted_is_that_of_the_integers(net, realize, cli, tmp_path):
    (path := tmp_path / "net.psk").write_text(SOURCE, "utf-8")
    words = ["--entry", "predict", "--dim", "B=3", "--realize", realize, "--json"]
    counted = json.loads(cli("memory", path, *words).stdout)["parameters"]
    assert counted == pytest.approx(SHARES[realize] * DENSE_BYTES, rel=1e-3)

    view = wb.memory(net[0].compile("predict", {"B": 3}, realize=realize))
    assert set(view.df["params"]) == {counted}


@pytest.mark.parametrize("order", [1, -1], ids=["call first", "gradient first"])
def test_bound_integers_serve_gradients_and_traces_in_any_order(net, order):
    program, weights = net
    uses = [
        lambda fn: fn(ROWS),
        lambda fn: fn.trace(ROWS, at="hidden", grads=True),
        lambda fn: fn.value_and_grad(ROWS),
    ][::order]
    native, kernel = (
        program.compile("loss", realize="int4", backend=backend).bind(weights)
        for backend in ("native", "kernel")
    )
    for use in uses * 2:
        assert bytes_of(use(native)) == bytes_of(use(kernel))


@pytest.mark.parametrize(("family", "sizes"), [("gpt", {}), ("llama", {"KV": 1, "FFN": 45})])
def test_a_transformer_has_the_same_bits_on_packed_integers(family, sizes):
    program = presk.load(files("presk") / "examples" / f"{family}.psk", TRANSFORMER | sizes)
    native, kernel = (
        program.compile("logits", {"B": 2, "T": 33}, realize="int4", backend=backend)
        for backend in ("native", "kernel")
    )
    weights, text = native.inputs().values()
    assert bytes_of(native.bind(weights)(text)) == bytes_of(kernel(weights, text))


@given(
    count=st.integers(1, 2),
    columns=st.integers(1, 40),
    depth=st.integers(1, 40),
    transposed=st.booleans(),
    bits=st.sampled_from([4, 8]),
    scheme=st.sampled_from(["absmax", "pow2"]),
    group=st.none() | st.integers(1, 33),
    exponent=st.integers(-150, 120),
    packed_first=st.booleans(),
)
def test_a_form_is_the_same_whichever_form_it_is_made_from(
    count, columns, depth, transposed, bits, scheme, group, exponent, packed_first
):
    shape = (count, columns, depth) if transposed else (count, depth, columns)
    quant = Quant(bits, 2 if transposed else 1, scheme, group)
    weights = np.random.default_rng(0).normal(size=shape) * 2.0**exponent
    packing = Packing.of(Matrices(columns, depth, transposed), shape, quant)
    quantized = quantize(weights, quant, "w")
    expected = {None: quantized.dequantize(), packing: packing.pack(quantized)}
    integers = Forms(weights, quant, "w")
    for form in (packing, None) if packed_first else (None, packing):
        assert integers.form(form).tobytes() == expected[form].tobytes()
        assert np.asarray(integers).tobytes() == expected[None].tobytes()
