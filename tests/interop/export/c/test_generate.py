"""`generate` prints what `presk serve` prints."""

import json
from unittest import mock

import numpy as np
import pytest

import presk as api
from presk.data.weights import write_weights
from presk.interop.export.c import decoder
from presk.running.call.weights import closed_tree
from presk.types import leaves, unflatten
from tests.support.c_export import EXAMPLES, TINY_GPT, TINY_LLAMA, build, native, output, presk, run

WINDOWED = """
dim B
dim T
module Lm {
  param table : ℝ[7, 6]  init = normal(std = 1.0)
  param place : ℝ[seq: T, 6]  init = normal(std = 1.0)
  param head : ℝ[6, 7]  init = normal(std = 1.0)
  fn apply(text : idx[7][batch: B, seq: T]) -> ℝ[batch: B, 7] =
    mean(axis seq, tanh(embed(table, text) + place)) · head
}
fn next(θ : params Lm, k : key, text : idx[7][batch: B, seq: T], heat : f64 = 1.5)
    -> idx[7][batch: B] uses Rand =
  sample(k, Lm.apply(θ, text) / real(heat * heat + heat^3))
inference serve { model = Lm }
"""
TIMING = ("compilations", "compiled_kernels", "compile_s", "compute_s")


class Served:
    """Every weight is drawn, and large, so that each token depends on all that came before."""

    def __init__(self, folder, source, flags, length):
        self.folder, self.program = folder, [source, *flags, "--threads", 2]
        self.weights = folder / 'w "θ"\\\n.psk.d'
        sized = ["--dim", f"T={length}", "--seed", 5, "--no-exact"]
        presk("export", *self.program, "--target", "c", "--serve", *sized, "-o", folder)
        consts = {x.split("=")[0]: int(x.split("=")[1]) for x in flags if "=" in x}
        checked = api.load(source, consts)
        fn = checked.compile(checked.checked.serving.generate, dims={"B": 1, "T": length})
        self.write(fn, length)
        build(folder, sources=["generate.c"], program="generate", flags=["-O1"])

    def write(self, fn, length):
        tree, rng = (
            closed_tree(fn.entry.parameters[0].type, {"T": length}),
            np.random.default_rng(0),
        )
        drawn = [rng.normal(0, 0.5, leaf.type.extents) for leaf in leaves(tree)]
        write_weights(self.weights, tree, unflatten(tree, drawn))

    def in_c(self, *words, code=0):
        program = self.folder / "generate"
        return run(program, "--weights", self.weights, *words, code=code, OMP_NUM_THREADS=2)

    def agrees(self, prompt, *words, dims=()):
        words = ["--prompt", " ".join(map(str, prompt)), *words]
        flags = ["--backend", "native", "--weights", self.weights, "--seed", 5, *dims]
        record = json.loads(presk("serve", *self.program, *flags, *words, "--json").stdout)
        expected = {key: value for key, value in record.items() if key not in TIMING}
        assert self.in_c(*words, "--json").stdout == json.dumps(expected, ensure_ascii=False) + "\n"
        assert self.in_c(*words).stdout == " ".join(map(str, record["generated"])) + "\n"
        return record["generated"]


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    flags = [*TINY_GPT, "--realize", "int4"]
    # So that the longer prompts enter the cache in parts.
    with mock.patch.object(decoder, "FRESH", (16, 192)):
        return Served(tmp_path_factory.mktemp("gpt"), EXAMPLES / "serve_gpt.psk", flags, 300)


@pytest.mark.parametrize("length", [1, 5, 40, 250, 270])
def test_a_growing_model_gives_the_tokens_of_presk_serve(gpt, length):
    prompt = [k * k % 19 for k in range(length)]
    greedy = gpt.agrees(prompt, "--temperature", 0)
    sampled = gpt.agrees(prompt, "--tokens", 20, "--temperature", 2)
    assert len(set(sampled)) > 3 and sampled[:16] != greedy


def test_the_defaults_a_seed_and_a_stop_token(gpt):
    tokens = gpt.agrees([3, 1, 4])
    assert len(tokens) == 16 and gpt.agrees([3, 1, 4], "--seed", 2**64 - 1) != tokens
    assert gpt.agrees([3, 1, 4], "--stop", tokens[2]) == tokens[: tokens.index(tokens[2]) + 1]
    assert gpt.agrees([3], "--tokens", 0) == []


def test_generating_stops_when_the_context_is_full(gpt):
    done = gpt.in_c("--prompt", "1," * 298)
    assert list(map(int, done.stdout.split())) == gpt.agrees([1] * 298, "--tokens", 3)
    assert "all 300 positions" in done.stderr


@pytest.mark.parametrize(
    ("words", "code", "complaint"),
    [
        (["--prompt", ""], 1, "at least one token"),
        (["--prompt", "19"], 1, "not below 19"),
        (["--prompt", "9" * 30], 1, "not below 19"),
        (["--prompt", "1 " * 301], 1, "room for 300"),
        (["--prompt", "1", "--temperature", "-1"], 1, "at least 0"),
        (["--prompt", "1", "--temperature=nan"], 1, "at least 0"),
        (["--prompt", "1", "--weights", "/dev/null"], 1, "not a regular file"),
        (["--prompt", "-1"], 2, "--prompt"),
        (["--prompt", "1", "--tokens", "2.5"], 2, "--tokens"),
        (["--prompt", "1", "--tokens"], 2, "no value"),
        (["--text", "a"], 2, "no option"),
        ([], 2, "usage"),
    ],
)
def test_a_bad_request_is_refused(gpt, words, code, complaint):
    done = gpt.in_c(*words, code=code)
    assert complaint in done.stderr and not done.stdout


@pytest.mark.parametrize("narrow", ["bf16", "f16"])
def test_llama_with_narrow_weights(tmp_path, narrow):
    served = Served(tmp_path, EXAMPLES / "serve_llama.psk", [*TINY_LLAMA, "--realize", narrow], 12)
    assert len(set(served.agrees([3, 1, 4], "--tokens", 10, "--temperature", 2))) > 3


def test_a_window_slides(tmp_path):
    (tmp_path / "lm.psk").write_text(WINDOWED, "utf-8")
    served = Served(tmp_path, tmp_path / "lm.psk", ["--realize", "f32"], 4)
    window = ["--dim", "T=4"]
    assert len(set(served.agrees([6, 5, 1, 2, 3], "--temperature", 1.1, dims=window))) > 2
    served.agrees([5, 1, 2, 3], "--temperature", 0, dims=window)
    assert "must fill the window" in served.in_c("--prompt", "1 2 3", code=1).stderr
    assert "void presk_next_greedy(" in (tmp_path / "model.h").read_text()
    build(tmp_path, flags=["-O0"])
    assert output(tmp_path) == native(tmp_path)
    assert len({output(tmp_path, "-s", seed) for seed in range(8)}) > 1
