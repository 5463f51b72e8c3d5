"""Texts that take their steps together have the logits and the tokens that they have alone."""

from functools import cache

import numpy as np
import pytest

import presk
from presk.api.serving import service
from presk.backends.cpu.program import Touch, launches
from presk.lowering.schedule.together import SPREAD, TEXTS
from presk.running.serve.engine import Continuation
from presk.types.polynomial import evaluate
from tests.running.serve.test_cache import EXPERTS
from tests.support.models import EXAMPLES, random_params

SIZES = {
    "gpt": {"V": 37, "D": 40, "H": 2, "L": 2, "CTX": 300},
    "llama": {"V": 37, "D": 96, "H": 6, "KV": 2, "L": 2, "FFN": 45},
}
PROMPTS = [[3], [1, 4, 1, 5, 9, 2, 6] * 3, [5, 3], [8, 9, 7, 9] * 4, [2, 7, 1]]
NEXT = """
fn next(θ : params {}, k : key, text : idx[{}][batch: B, seq: T], heat : f64 = 1.0) uses Rand =
  sample(k, {} / heat)
"""

pytestmark = pytest.mark.filterwarnings("error")


@cache
def model(family):
    program = presk.load(EXAMPLES / f"serve_{family}.psk", SIZES[family])
    return program, random_params(program, {"gpt": "GPT", "llama": "Llama"}[family])


def assert_bits_alone(program, weights, prompts, steps=3, **options):
    """Against whole passes without a cache. Each text has its own temperature."""
    own = service(program, weights, **options)
    servers = [
        own.server(x, tokens=steps + 1, temperature=1 + k / 8) for k, x in enumerate(prompts)
    ]
    assert not servers[0].engine.apart
    capacity = max(server.length for server in servers)
    decoder = servers[0].decoder(own.loaded(servers[0]), len(prompts), capacity)
    for held in decoder._caches if "device" not in options else ():
        held[...] = np.nan
    texts = [server.begin(decoder) for server in servers]
    for _ in range(steps + 1):
        asks = [text.ask() for text in texts]
        logits = decoder.step(asks)
        for text, row, ask in zip(texts, logits, asks, strict=True):
            text.accept(row, ask)
    plain = {name: x for name, x in options.items() if name != "device"}
    plain = service(program, weights, cache=False, **plain | {"backend": "kernel"})
    for row, ask in zip(logits, asks, strict=True):
        alone = plain.session(ask.text, temperature=ask.temperature).logits
        assert row.tobytes() == alone.tobytes()


@pytest.mark.parametrize(
    ("family", "realize"), [("llama", "f32"), ("llama", "int4"), ("gpt", "bf16"), ("gpt", "int8")]
)
def test_no_bit_depends_on_the_other_texts(family, realize):
    assert_bits_alone(*model(family), PROMPTS, realize=realize, backend="native")


def test_a_long_text_crosses_to_the_next_table_beside_a_short_one():
    assert_bits_alone(*model("gpt"), [[7] * 254, [1, 2]], realize="int8", backend="native")


def test_positions_may_be_offsets_and_experts_may_differ():
    source = (EXAMPLES / "alibi.psk").read_text("utf-8")
    alibi = presk.loads(source + NEXT.format("Decoder", "V", "Decoder.apply(θ, text)[seq: -1]"))
    experts = presk.loads(EXPERTS + NEXT.format("M", 5, "newest(θ, text)[out: 0..5]"))
    prompts = [[token % 5 for token in prompt] for prompt in PROMPTS]
    for program, module in ((alibi, "Decoder"), (experts, "M")):
        weights = random_params(program, module)
        assert_bits_alone(program, weights, prompts, realize="f32", backend="kernel")


@pytest.mark.parametrize(
    "settings", [{"temperature": 0}, {"temperature": 2, "top_p": 0.9}], ids=str
)
def test_texts_leave_and_join_and_keep_their_tokens(settings, monkeypatch):
    monkeypatch.setattr("presk.running.serve.service.TOGETHER", 3)
    program, weights = model("llama")
    settings |= {"realize": "f32", "stop": range(0, 37, 5), "repetition_penalty": 3, "tokens": 9}
    alone = [program.generate(weights, x, seed=k, **settings) for k, x in enumerate(PROMPTS)]
    assert len(set(map(len, alone))) > 1
    assert program.generate(weights, PROMPTS, seed=range(5), **settings) == alone


def test_without_a_cache_the_prompts_go_one_at_a_time_with_a_note():
    program, weights = model("gpt")
    settings = {"tokens": 3, "backend": "kernel", "realize": "f32"}
    with pytest.warns(UserWarning, match="one at a time: there is no cache"):
        found = program.generate(weights, np.array([[1, 2], [3, 4]]), cache=False, **settings)
    assert found == [program.generate(weights, x, **settings) for x in ([1, 2], [3, 4])]


def test_a_bad_prompt_among_several_is_named():
    program, weights = model("gpt")
    with pytest.raises(presk.PreskError, match="prompt 1: the prompt has 37"):
        program.generate(weights, [[1], [37]], realize="f32")
    with pytest.raises(presk.PreskError, match="2 prompts and 3 seeds"):
        program.generate(weights, [[1], [2]], seed=[1, 2, 3], realize="f32")


@pytest.mark.parametrize("realize", ["f32", "int8"])
def test_a_shared_beginning_is_read_once_and_changes_no_bit(realize, monkeypatch):
    program, weights = model("llama")
    start, read, call = list(range(20)), [], Continuation.__call__
    prompts = [[*start, 1, 2], [*start, 3], start, start[:12], [5, *start], [*start, 1, 2]]

    def counting(self, args):
        read.append(args[self.engine.context].shape[-1] - self.done)
        return call(self, args)

    own = service(program, weights, realize=realize, backend="native", temperature=2)
    alone = [own.session(x).logits.tobytes() for x in prompts]
    tokens = [own.generate(x, seed=k)["generated"] for k, x in enumerate(prompts)]
    monkeypatch.setattr(Continuation, "__call__", counting)
    assert [x["generated"] for x in own.generate(prompts, seed=range(6))] == tokens
    assert read == [22, 1, 1, 1, 21, 1]
    servers = own.servers(prompts)
    decoder = servers[0].decoder(own.loaded(servers[0]), len(prompts))
    asks = [server.begin(decoder).ask() for server in servers]
    assert [decoder.read_sharing(*x).tobytes() for x in enumerate(asks)] == alone


@pytest.mark.parametrize(("family", "threads"), [("llama", 2), ("gpt", 3)])
def test_workers_that_share_the_texts_change_no_bit(family, threads, monkeypatch):
    monkeypatch.setattr("presk.backends.cpu.blocking.PARALLEL_EFFORT", 0)
    assert_bits_alone(*model(family), PROMPTS, realize="f32", backend="native", threads=threads)


def test_a_touch_reads_each_earlier_position_of_a_cache_once_and_nothing_else():
    program, weights = model("llama")
    engine = service(program, weights, realize="f32", backend="native").server([1]).engine
    dims = engine.call_dims({"B": 1, "T": 9}, 7, 1) | {TEXTS: 3, SPREAD: 2}
    body, touched = engine.machine("together").sized(dims).runner.program.body, 0
    for launch, loops in launches(body):
        for step in (x for x in launch.steps if isinstance(x.routine, Touch)):
            slot, (loop,) = step.slots[0], loops
            shape = [evaluate(n, dims) for n in slot.buffer.shape]
            extents = [evaluate(n, dims) for n in (*launch.outer, *step.extents)]
            strides = [evaluate(n, dims) for n in (*slot.outer, *slot.strides[:2])]
            reads = np.zeros(shape, int)
            for layer in range(evaluate(loop.count, dims)):
                start = evaluate(slot.offset, dims | {loop.index: layer})
                np.add.at(
                    reads.reshape(-1), start + np.tensordot(strides, np.indices(extents), 1), 1
                )
            assert (np.moveaxis(reads, shape.index(9), -1) == [1] * 7 + [0] * 2).all()
            touched += 1
    assert touched == 2
