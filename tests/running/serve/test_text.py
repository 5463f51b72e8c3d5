"""Serving text, stop tokens, JSON lines, and the count of generation's memory."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

import presk
from presk.running.serve.text import TextStream, read_tokenizer
from tests.support.models import EXAMPLES
from tests.support.published import byte_tokenizer

# Token n is followed by n + 1, whatever the draw.
COUNTER = """
const V = 5
dim B
dim T
module Counter {
  param table : ℝ[before: V, after: V]
  fn apply(text : idx[V][batch: B, seq: T]) -> ℝ[batch: B, seq: T, after: V] = embed(table, text)
}
fn next(θ : params Counter, k : key, text : idx[V][batch: B, seq: T], heat : f64 = 1.0)
    -> idx[V][batch: B] uses Rand = sample(k, Counter.apply(θ, text)[seq: -1] / heat)
inference serve {
  model   = Counter
  weights = "counter"
}
"""
SERVE = ("serve", "counter.psk", "--backend", "kernel")
LETTERS = (*SERVE, "--tokenizer", "letters.json")


@pytest.fixture(autouse=True)
def counter(tmp_path):
    (tmp_path / "counter.psk").write_text(COUNTER, "utf-8")
    (tmp_path / "letters.json").write_text(json.dumps(["a", "θ", "c", "\n", "e"]))
    table = 1000 * np.roll(np.eye(5), 1, axis=1)
    presk.loads(COUNTER).write_params("Counter", {"table": table}, tmp_path / "counter.psk.d")


def test_text_goes_in_and_comes_out(cli):
    assert cli(*LETTERS, "--text", "ca", "--tokens", 6).stdout == "θc\neaθ\n"
    record = json.loads(cli(*LETTERS, "--text", "ca", "--tokens", 2, "--json").stdout)
    assert (record["prompt"], record["generated"], record["text"]) == ([2, 0], [1, 2], "θc")


def test_a_stop_token_ends_generation_and_is_left_out_of_the_text(cli):
    assert cli(*SERVE, "--prompt", "0", "--stop", 3, "--stop", 4).stdout == "1 2 3\n"
    assert cli(*LETTERS, "--text", "a", "--stop", "\n").stdout == "θc\n"


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ((*SERVE,), 2, "one of --prompt, --text, --input and --stdio"),
        ((*SERVE, "--text", "a"), 2, "--text needs --tokenizer"),
        ((*SERVE, "--prompt", "0", "--stop", "a"), 2, "no --tokenizer"),
        ((*SERVE, "--prompt", "0", "--stop", "5"), 1, "`stop`"),
        ((*SERVE, "--text", "a", "--tokenizer", "counter.psk"), 1, "not a tokenizer.json"),
        ((*LETTERS, "--text", "a", "--stop", "ac"), 2, "not one token"),
        ((*LETTERS, "--text", "ab"), 1, "lacks `b`"),
        ((*LETTERS, "--text", ""), 1, "at least one token"),
        ((*LETTERS, "--text", "a\udcff"), 1, "not valid Unicode"),
    ],
)
def test_a_mistake_is_named(cli, words, code, message):
    result = cli(*words)
    assert result.exit_code == code and message in result.stderr


def test_a_character_of_several_tokens_comes_out_whole(tmp_path):
    cut = byte_tokenizer()
    cut.enable_truncation(2)
    cut.save(str(tmp_path / "bytes.json"))
    tokenizer = read_tokenizer(tmp_path / "bytes.json")
    stream = TextStream(tokenizer, tokenizer.encode("So"), stop=())
    pieces = [stream.push(token) for token in tokenizer.encode(" θ€€")[:-1]]
    assert pieces == [" ", "", "θ", "", "", "€", "", ""]
    assert stream.finish() == "\N{REPLACEMENT CHARACTER}"


def test_a_space_that_depends_on_the_token_before_is_kept(tmp_path):
    words = Tokenizer(models.WordLevel({"▁to": 0, "▁be": 1, "e": 2}, "e"))
    words.decoder = decoders.Metaspace()
    words.save(str(tmp_path / "words.json"))
    stream = TextStream(read_tokenizer(tmp_path / "words.json"), [0], stop=())
    assert [stream.push(token) for token in (1, 2, 0)] == [" be", "e", " to"]


def test_requests_are_answered_in_order_and_an_error_ends_nothing(cli):
    warm = {"prompt": [3, 1], "tokens": 9, "temperature": 5000, "seed": 7}
    requests = [
        {"id": 1, "text": "a", "stop": [3]},
        {"id": 2, "prompt": [12]},
        {"id": 3, "promt": [1]},
        {"id": "warm"} | warm,
        {"id": "greedy", "prompt": [4], "temperature": 0},
    ]
    lines = b"\xff\n{\n\n" + "\n".join(map(json.dumps, requests)).encode()
    result = cli(*LETTERS, "--stdio", "--tokens", 4, input=lines)
    ready, *answers = map(json.loads, result.stdout.splitlines())
    assert result.exit_code == 0
    assert ready == {"ready": True, "model": "Counter", "vocab": 5, "window": None}
    assert [x["id"] for x in answers if "error" in x] == [None, None, 2, None]
    first = [(x["token"], x["text"]) for x in answers if x["id"] == 1 and "token" in x]
    assert first == [(1, "θ"), (2, "c"), (3, "")]
    results = {x["id"]: x["result"]["generated"] for x in answers if "result" in x}
    alone = cli(*SERVE, "--prompt", "3 1", "--tokens", 9, "--temperature", 5000, "--seed", 7)
    assert results["warm"] == list(map(int, alone.stdout.split()))
    assert results["greedy"] == [0, 1, 2, 3]


def test_the_memory_of_generation_has_the_cache_of_the_formula(cli):
    def counted(*flags):
        words = ("memory", EXAMPLES / "serve_llama.psk", "--serve", "--dim", "T=512", "--json")
        return json.loads(cli(*words, *flags).stdout)

    cached, plain = counted("--realize", "int8"), counted("--realize", "f32", "--no-cache")
    layers, key_heads, width, gains, matrices = 30, 3, 64, 61 * 576, 134_479_872
    assert cached["cache"] == 2 * layers * 512 * key_heads * width * 4
    # Packing may pad a matrix to whole panels.
    assert cached["parameters"] == pytest.approx(matrices * (1 + 4 / 32) + 4 * gains, rel=0.01)
    # At either peak, the prompt's call holds at least the other 511 rows of the residual stream.
    assert cached["prompt_peak"] - cached["token_peak"] >= 511 * 576 * 4
    # A token's call holds at most one layer's packed matrices, and nothing as large as the head.
    assert cached["token_peak"] < 4 * matrices / layers
    assert (plain["cache"], plain["token_peak"]) == (0, plain["prompt_peak"])
    assert "--dim T=N" in cli("memory", EXAMPLES / "serve_llama.psk", "--serve").stderr
