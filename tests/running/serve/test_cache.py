"""The derived cache and the packed weights, against the whole forward pass on dense weights."""

from importlib.resources import files

import numpy as np
import pytest

import presk
from presk.running.call.options import make_options
from presk.running.pipeline import Pipeline
from presk.running.serve.engine import Engine
from presk.types import flatten, leaves
from tests.support.sums import tiny_pieces

SIZES = {
    "gpt": {"V": 37, "D": 40, "H": 2, "L": 2, "CTX": 40},
    "llama": {"V": 37, "D": 192, "H": 6, "KV": 2, "L": 2, "FFN": 45},
}
NEWEST = (
    "\nfn newest(θ : params {}, text : Text) -> ℝ[batch: B, vocab: V] = logits(θ, text)[seq: -1]\n"
)


def model(family):
    text = (files("presk") / "examples" / f"{family}.psk").read_text("utf-8")
    module = {"gpt": "GPT", "llama": "Llama"}[family]
    program = presk.loads(text + NEWEST.format(module), SIZES[family])
    rng = np.random.default_rng(0)
    weights = {path: x + rng.normal(0, 0.1, x.shape) for path, x in program.init(module).items()}
    return program, weights


def engine_of(program, cache=True, **options):
    checked = program.checked
    pipeline = Pipeline(checked.core, checked.entry("newest"), make_options(**options))
    return Engine(pipeline, 1, "T", cache=cache)


def logits_by_step(engine, weights, text, lengths):
    tree = engine.pipeline.entry.parameters[0].type
    at_rest = engine.load(weights[leaf.path] for leaf in leaves(tree))
    session = engine.session({"B": len(text), "T": max(lengths)})
    return [session([at_rest, text[:, :length]]).tobytes() for length in lengths]


def whole_passes(program, weights, text, lengths, **options):
    fn = program.compile("newest", **options | {"backend": "kernel"})
    entry, executable = fn.pipeline.entry, fn.pipeline.executable()
    held = fn.bind(weights).held.value
    assert len(flatten(entry.parameters[0].type, held)) == len(weights)
    return [executable([held, text[:, :n]], {"B": len(text), "T": n}).tobytes() for n in lengths]


@pytest.mark.parametrize("realize", ["f32", "bf16", "f16", "e4m4", "int8", "int4"])
@pytest.mark.parametrize("family", SIZES)
def test_cached_logits_are_those_of_the_whole_pass_at_every_step(family, realize):
    program, weights = model(family)
    text = np.random.default_rng(1).integers(0, 37, (1, 36))
    lengths = [13, 14, 15, 16, 17, 19, 31, 32, 33]
    engine = engine_of(program, backend="native", realize=realize)
    assert engine.cached
    expected = whole_passes(program, weights, text, lengths, realize=realize)
    assert logits_by_step(engine, weights, text, lengths) == expected


@pytest.mark.parametrize(("family", "inputs"), [("llama", "bf16"), ("gpt", "f8e4m3")])
def test_neither_the_cache_nor_the_mask_moves_a_tensor_cores_blocks(family, inputs):
    program, weights = model(family)
    realize = {"default": "f32", "products": {"inputs": inputs, "unit": "h100"}}
    text, lengths = np.random.default_rng(1).integers(0, 37, (1, 36)), [17, 18, 33]
    engine = engine_of(program, backend="native", realize=realize)
    expected = whole_passes(program, weights, text, lengths, realize=realize)
    assert engine.cached and logits_by_step(engine, weights, text, lengths) == expected


@pytest.mark.parametrize(
    ("realize", "terms"), [("f32", 16), ("int8", 48), ("int4", 16), ("int4", 20)]
)
def test_the_cache_and_the_packed_weights_take_long_sums_in_the_same_pieces(realize, terms):
    program, weights = model("llama")
    text, lengths = np.random.default_rng(1).integers(0, 37, (1, 52)), [15, 16, 17, 48, 49, 50]
    with tiny_pieces(terms):
        engine = engine_of(program, backend="native", realize=realize)
        expected = whole_passes(program, weights, text, lengths, realize=realize)
        assert engine.cached and logits_by_step(engine, weights, text, lengths) == expected


@pytest.mark.parametrize(
    "options", [{"merge": False}, {"realize": "f64"}, {"realize": "int8"}], ids=str
)
def test_the_kernel_interpreter_caches_too(options):
    program, weights = model("llama")
    text = np.random.default_rng(2).integers(0, 37, (2, 6))
    engine = engine_of(program, backend="kernel", **options)
    expected = whole_passes(program, weights, text, [1, 2, 5, 6], **options)
    assert engine.cached and logits_by_step(engine, weights, text, [1, 2, 5, 6]) == expected


def test_packed_weights_without_a_cache_give_the_same_bits_on_many_rows():
    program, weights = model("llama")
    text = np.random.default_rng(3).integers(0, 37, (1, 130))
    engine = engine_of(program, cache=False, backend="native", realize="int4", threads=2)
    expected = whole_passes(program, weights, text, [2, 130], realize="int4")
    assert logits_by_step(engine, weights, text, [2, 130]) == expected


def test_the_cache_holds_keys_and_values_and_integer_weights_stay_integers():
    program, weights = model("llama")
    engine = engine_of(program, backend="native", realize="int8")
    session = engine.session({"B": 1, "T": 50})
    layers, heads, width = 2, 2, 192 // 6
    assert (
        sum(cache.nbytes for cache in session.machine.state) == 2 * layers * 50 * heads * width * 4
    )
    tree = engine.pipeline.entry.parameters[0].type
    held = flatten(tree, engine.load(weights[leaf.path] for leaf in leaves(tree)))
    assert sum(x.nbytes for x in held) < 1.6 * sum(x.size for x in weights.values())


EXPERTS = """
dim B
dim T
module M {
  param table : ℝ[5, model: 4]                   init = normal(std = 1)
  param w     : ℝ[expert: 4, model: 4, out: 6]   init = normal(std = 1)
  fn apply(text : idx[5][batch: B, seq: T]) =
    let x = embed(table, where(text == 0, 4, text - 1)) + real(positions(seq: T) + 1) / 8
    let (gates, chosen) = top_k(axis model, k: 2, x)
    let y = ein[batch, seq, out](x * gather(axis expert, w, chosen))
    let z = concat(axis out, y, scatter_max(axis k, out: 4, gates, chosen))
    let overlap = ein[batch, seq, seq2](z * z)
    ein[batch, seq, out](softmax(axis seq2, overlap, where = causal_mask(seq: T)) * z)
}
fn newest(θ : params M, text : idx[5][batch: B, seq: T]) = M.apply(θ, text)[seq: -1]"""


@pytest.mark.parametrize("realize", ["f32", "int8"])
def test_a_mixture_of_experts_is_cached(realize):
    program = presk.loads(EXPERTS)
    weights, text = program.init("M"), np.random.default_rng(4).integers(0, 5, (2, 9))
    engine = engine_of(program, backend="native", realize=realize)
    expected = whole_passes(program, weights, text, [3, 4, 5, 9], realize=realize)
    assert engine.cached and logits_by_step(engine, weights, text, [3, 4, 5, 9]) == expected


SMALL = """
dim B
dim T
type Rows = ℝ[batch: B, seq: T, model: 4]
module M {{
  param table : ℝ[vocab: 5, model: 4]  init = xavier_uniform
  fn apply(text : idx[5][batch: B, seq: T]) -> Rows =
    let x = embed(table, text)
    let overlap = ein[batch, seq, seq2](x * x)
    {body}
}}
fn next(θ : params M, text : idx[5][batch: B, seq: T]) -> idx[5][batch: B] =
  let newest = M.apply(θ, text)[seq: -1]
  argmax(concat(axis model, newest, newest[model: 0..1] / 2))
"""
MASKED = "softmax(axis seq2, overlap, where = causal_mask(seq: T))"


@pytest.mark.parametrize(
    ("body", "operation"),
    [
        ("ein[batch, seq, model](softmax(axis seq2, overlap) * x)", "softmax"),
        ("ein[batch, seq, model](overlap * x)", "ein"),
        (f"ein[batch, seq, model](({MASKED} + 1) * x)", "ein"),
        (f"x * sum(axis seq, {MASKED})[seq2: 0]", "sum"),
        ("x - mean(axis seq, x)", "mean"),
        ("x - x[seq: -1]", "index"),
        ("x + x[seq: 0]", "index"),
        ("x + flip(axis seq, x)", "flip"),
        ("log_softmax(axis (seq, model), x)", "log_softmax"),
        ("solve_triangular(cholesky(exp(overlap) + exp(-offsets(seq: T)^2)), x)", "cholesky"),
    ],
)
def test_a_program_that_is_not_causal_falls_back_with_a_note(body, operation):
    program = presk.loads(SMALL.format(body=body))
    weights = program.init("M")
    with pytest.warns(UserWarning, match=f"no cache.*`{operation}` at <text>:10"):
        tokens = program.generate(weights, [1, 3], 5, backend="kernel")
    assert tokens == program.generate(weights, [1, 3], 5, backend="interp")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "body",
    [
        f"ein[batch, seq, model]({MASKED} * x)",
        "x * real(positions(seq: T))",
        "tanh(x)",
        "transpose(flip(axis model, transpose(x))) * [1, 2, 3, 4] + ones(like = x)",
        "repeat(axis model, 2, log_softmax(axis model, x)[model: 0..4 by 2]) + ones(seq: T)",
        f"ein[batch, seq, model]({MASKED} * rename(axis seq, seq2, softplus(x) ^ 1.5) * 2)",
    ],
)
def test_any_causal_program_is_cached(body):
    program = presk.loads(SMALL.format(body=body))
    weights = program.init("M")
    tokens = program.generate(weights, [1, 3], 6, backend="kernel")
    assert tokens == program.generate(weights, [1, 3], 6, backend="interp")
