"""Cases 12, 13, 14 and 23, through decoding and training and on every backend."""

import json

import numpy as np
import pytest

import presk
from presk.data.dataset import write_dataset
from presk.data.keys import child, seed_key
from tests.support.backends import BACKENDS
from tests.support.models import DROPPING, LINE_RUN, random_params, write_program

# With `T` rows in the table of places the model is windowed, and with a number its context grows.
ATTENDING = """
dim B
dim T <= 4
module Lm {{
  param tokens : ℝ[vocab: 7, model: 4]  init = normal(std = 1.0)
  param places : ℝ[seq: {rows}, model: 4]
  fn apply(text : idx[7][batch: B, seq: T]) -> ℝ[batch: B, seq: T, vocab: 7] =
    let x = embed(tokens, text) + places[seq: 0..T]
    let shares = softmax(axis seq2, ein[batch, seq, seq2](x * x), where = causal_mask(seq: T))
    ein[batch, seq, vocab](ein[batch, seq, model](shares * x) * tokens)
}}
fn draw(k : key, scores : ℝ[batch: B, vocab: 7]) -> idx[7][batch: B] uses Rand = sample(k, scores)
fn next(θ : params Lm, k : key, text : idx[7][batch: B, seq: T]) -> idx[7][batch: B] uses Rand =
  draw(k, Lm.apply(θ, text)[seq: -1])
"""
WINDOW = 4
TEXT = [3, 1, 4, 1, 5]


def by_whole_passes(prog, θ, prompt, count, **options):
    """The sampled tokens, from the logits of a forward pass over the last WINDOW tokens."""
    logits, draw = (prog.compile(entry, **options) for entry in ("Lm.apply", "draw"))
    text = list(prompt)
    for i in range(1, count + 1):
        text.append(int(draw(child(seed_key(0), i), logits(θ, [text[-WINDOW:]])[:, -1])[0]))
    return text[len(prompt) :]


def attending(rows):
    prog = presk.loads(ATTENDING.format(rows=rows))
    rng = np.random.default_rng(0)
    return prog, {"tokens": rng.normal(0, 0.5, (7, 4)), "places": rng.normal(size=(WINDOW, 4))}


@pytest.mark.parametrize("backend", BACKENDS)
def test_decoding_around_the_window(backend):
    prog, θ = attending("T")
    options = {"backend": backend, "realize": "f32"}
    with pytest.raises(presk.PreskError, match="3 tokens, and must fill the window"):
        prog.generate(θ, TEXT[: WINDOW - 1], **options)
    for length in (WINDOW, WINDOW + 1):
        expected = by_whole_passes(prog, θ, TEXT[:length], 8, **options)
        assert prog.generate(θ, TEXT[:length], 8, cache=False, **options) == expected
        assert len(set(expected)) > 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_decoding_around_the_bound_of_a_growing_context(backend):
    prog, θ = attending(WINDOW)
    options = {"backend": backend, "realize": "f32"}
    for length, count in ((1, WINDOW), (WINDOW - 1, 2), (WINDOW, 1)):
        expected = by_whole_passes(prog, θ, TEXT[:length], count, **options)
        assert prog.generate(θ, TEXT[:length], count, **options) == expected
        with pytest.raises(presk.PreskError, match="`T` is 5, above its bound of 4"):
            prog.generate(θ, TEXT[:length], count + 1, **options)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_rows_cotangent_has_the_same_bits_in_any_batch(tmp_path, backend):
    prog = presk.load(write_program(tmp_path, DROPPING))
    fn, θ = prog.compile("Net.apply", realize="f32", backend=backend), random_params(prog, "Net")
    x, seeds = (np.random.default_rng(0).normal(size=(17, width)) for width in (2, 1))
    found = [fn.vjp(θ, 0, x[-n:], cotangent=seeds[-n:], wrt="x") for n in (1, 2, 17)]
    assert len({(y[-1].tobytes(), dx[-1].tobytes()) for y, dx in found}) == 1


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_the_command_resumes_inside_an_epoch_and_at_its_end(cli, tmp_path, backend):
    write_program(tmp_path, DROPPING)

    def train(folder, *flags):
        run = ["--steps", 10, "--backend", backend, "--realize", "f32", "--ckpt", folder, "--json"]
        log = json.loads(cli("train", "model.psk", *run, *flags).stdout)["log"]
        return [record | {"ms": 0} for record in log]

    def final(folder):
        return [(tmp_path / folder / f"final.psk.{kind}").read_bytes() for kind in "ds"]

    whole, resume = train("whole"), ["--resume", "parts/final.psk.s"]
    assert [record["epoch"] for record in whole[3:7]] == [2, 2, 2, 3]
    parts = [train("parts", "--updates", 4), train("parts", "--updates", 2, *resume)]
    assert [*parts[0], *parts[1], *train("parts", *resume)] == whole
    assert final("parts") == final("whole")


def strict_json(result):
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


@pytest.mark.parametrize(("y", "shown"), [(1e30, "inf"), (np.nan, "nan")])
def test_a_held_out_loss_that_is_not_finite_is_a_string(cli, tmp_path, y, shown):
    write_program(tmp_path, LINE_RUN)
    samples = np.ones((4, 2)), np.full((4, 1), y)
    write_dataset(tmp_path / "odd.psk.d", "(ℝ[2], ℝ[1])", 4, [samples])
    flags = ["model.psk", "--backend", "kernel", "--realize", "f32", "--json"]
    record = strict_json(cli("train", *flags, "--steps", 1, "--valid", "odd.psk.d"))
    assert record["log"][0]["val_loss"] == shown
    record = strict_json(cli("run", *flags, "--entry", "loss", "--data", "odd.psk.d"))
    assert record["result"]["data"] == shown
    refusal = cli("train", *flags, "--data", "odd.psk.d")
    assert (refusal.exit_code, refusal.stdout) == (1, "")
    assert f"step 1: the loss is {shown}" in refusal.stderr


def test_a_last_update_that_overflows_is_no_success(cli, tmp_path):
    write_program(tmp_path, LINE_RUN)
    flags = ["--backend", "kernel", "--realize", "f32", "--ckpt", "out", "--json"]
    result = cli("train", "model.psk", *flags, "--steps", 1, "--set", "lr=1e300")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "step 1: after the update, the values of `w`, `b` are not finite" in result.stderr
    assert not (tmp_path / "out" / "final.psk.d").exists()
