"""The serving loop, from Python and from the command line."""

import json
import re

import numpy as np
import pytest

import presk
from tests.support.models import EXAMPLES, TINY_GPT, random_params

WINDOWED = """
dim B
dim T

module Lm {
  param tokens : ℝ[vocab: 64, model: 4]  init = normal(std = 1.0)
  param places : ℝ[seq: T, model: 4]     init = normal(std = 1.0)
  fn apply(text : idx[64][batch: B, seq: T]) -> ℝ[batch: B, vocab: 64] =
    ein[batch, vocab](sum(axis seq, embed(tokens, text) * places) * tokens)
}

fn draw(k : key, scores : ℝ[batch: B, vocab: 64]) -> idx[64][batch: B] uses Rand = sample(k, scores)

fn pick(θ : params Lm, k : key, text : idx[64][batch: B, seq: T], heat : f64 = 0.7)
    -> idx[64][batch: B] uses Rand =
  draw(k, Lm.apply(θ, text) / heat)

fn best(θ : params Lm, text : idx[64][batch: B, seq: T]) -> idx[64][batch: B] =
  argmax(Lm.apply(θ, text))

inference serve {
  model = Lm
  weights = "lm"
}
"""


@pytest.fixture(scope="module")
def lm():
    return presk.loads(WINDOWED)


@pytest.fixture
def served(cli, lm, tmp_path):
    (tmp_path / "lm.psk").write_text(WINDOWED, encoding="utf-8")
    lm.write_params("Lm", lm.init("Lm", {"T": 3}), tmp_path / "lm.psk.d")
    return lambda *flags: cli("serve", "lm.psk", *flags)


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_equal_logits_give_the_known_tokens(lm, backend):
    flat = {"tokens": np.zeros((64, 4)), "places": np.zeros((1, 4))}
    assert lm.generate(flat, [0], 8, backend=backend) == [6, 7, 23, 37, 52, 34, 57, 19]
    assert lm.generate(flat, [0], 2, temperature=0, backend=backend) == [63, 63]


def test_a_window_slides_over_the_last_tokens(lm):
    p, text = lm.init("Lm", {"T": 3}), [9, 3, 1, 4, 1]
    for _ in range(6):
        text.append(int(np.argmax(p["tokens"] @ (p["tokens"][text[-3:]] * p["places"]).sum(0))))
    assert lm.generate(p, text[:5], 6, temperature=0, backend="kernel") == text[5:]
    assert lm.generate(p, text[:5], 6, entry="best", backend="kernel") == text[5:]


def test_the_temperature_is_the_functions_own_unless_given(lm):
    p = lm.init("Lm", {"T": 3})
    own, same, hot = (lm.generate(p, [3, 1, 4], 12, t, backend="kernel") for t in (None, 0.7, 9))
    assert own == same != hot
    assert lm.generate(p, [3, 1, 4], 12, seed=1, backend="kernel") != own
    with pytest.warns(UserWarning, match="takes no temperature"):
        lm.generate(p, [3, 1, 4], 1, 0.5, entry="best", backend="kernel")


def test_a_growing_context_is_the_whole_text_up_to_its_bound():
    prog = presk.load(EXAMPLES / "serve_gpt.psk", TINY_GPT)
    p, text = random_params(prog, "GPT"), [3, 1]
    logits = prog.compile("GPT.apply", backend="kernel")
    while len(text) <= TINY_GPT["CTX"]:
        text.append(int(logits(p, [text])[0, -1].argmax()))
    assert prog.generate(p, text[:2], 7, temperature=0, backend="kernel") == text[2:]
    with pytest.raises(presk.PreskError, match="`T` is 9, above its bound of 8"):
        prog.generate(p, text[:2], 8, backend="kernel")
    with pytest.raises(presk.PreskError, match="has no window"):
        prog.generate(p, text[:2], 4, dims={"T": 2}, backend="kernel")


def test_the_command_prints_the_tokens_and_one_summary(served, lm):
    result = served("--prompt", "3 1 4", "--tokens", 5, "--seed", 7)
    expected = lm.generate(lm.init("Lm", {"T": 3}), [3, 1, 4], 5, seed=7, backend="kernel")
    assert result.stdout == " ".join(map(str, expected)) + "\n"
    assert re.fullmatch(
        r"presk serve: Lm from lm\.psk\.d, prompt of 3 tokens, 5 generated, sampled, context window"
        r" 3; compiled in \d+\.\d{3} s \(1 length, 0 kernels\), computed in \d+\.\d{3} s\n",
        result.stderr,
    )


def test_json_replaces_both_lines(served):
    result = served("--prompt", "5 3 1 4", "--dim", "T=3", "--temperature", 0, "--json")
    record = json.loads(result.stdout)
    assert result.stderr == ""
    assert list(record) == [
        *("cached", "compilations", "compile_s", "compiled_kernels", "compute_s", "generated"),
        *("greedy", "model", "prompt", "vocab", "weights", "window"),
    ]
    assert len(record["generated"]) == 16
    fixed = [record[key] for key in ("greedy", "model", "prompt", "vocab", "weights", "window")]
    assert fixed == [True, "Lm", [5, 3, 1, 4], 64, "lm.psk.d", 3]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--prompt", ""], 1, "at least one token"),
        (["--prompt", "1 2 64"], 1, "has 64 at [2]"),
        (["--prompt", "1 2", "--dim", "T=3"], 1, "must fill the window"),
        (["--prompt", "1 2"], 1, "E9005"),
        (["--temperature", "-1"], 1, "E7001"),
        (["--temperature", "nan"], 1, "E7001"),
        (["--entry", "draw"], 1, "cannot generate"),
        (["--dim", "B=2"], 1, "`B` is 1"),
        (["--prompt", "to be"], 2, "'to' is not a token"),
        (["--prompt", "1 -2"], 2, "not a token"),
        (["--dim", "T"], 2, "NAME=N"),
        (["--weights", "absent.psk.d"], 2, "absent.psk.d"),
    ],
)
def test_a_bad_request_is_refused(served, flags, status, words):
    result = served("--prompt", "1 2 3", *flags)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr


def test_a_program_without_the_block_is_a_usage_error(cli):
    result = cli("serve", EXAMPLES / "mlp.psk", "--prompt", "1")
    assert result.exit_code == 2
    assert "inference serve" in result.stderr
