"""Choosing from logits on the host: as a program does, and with the cuts of transformers."""

import numpy as np
import pytest
import torch
import transformers

import presk
from presk.data.keys import child, seed_key, uniform
from presk.running.serve.choosing import Choosing
from tests.running.serve.test_endings import CHAIN, weights

DRAW = presk.loads("dim V\nfn draw(k : key, z : ℝ[batch: 1, vocab: V]) uses Rand = sample(k, z)")


@pytest.mark.parametrize("spread", [0.1, 3, 200])
def test_the_host_draws_the_token_of_sample(spread):
    rng, draw = np.random.default_rng(0), DRAW.compile("draw", realize="f32", backend="kernel")
    for step in range(60):
        logits = (spread * rng.standard_normal(rng.choice([1, 129, 9000]))).astype(np.float32)
        logits[1::7] = -np.inf
        key = child(seed_key(0), step)
        assert Choosing().choose(logits, uniform(key, 1)[0]) == draw(key, logits[None])[0]


def test_a_draw_at_a_tokens_very_end_falls_as_the_exact_sums_say():
    logits = np.zeros(1024, np.float32)
    assert [Choosing().choose(logits, x) for x in (0, 0.5 - 2**-54, 0.5)] == [0, 511, 512]


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1), (None, 0.6), (20, 0.8), (99, 1e-9)])
def test_the_tokens_have_the_probabilities_of_transformers(top_k, top_p):
    logits, text = np.random.default_rng(1).normal(0, 2, 40), np.array([3, 9, 3, 24, 30])
    steps = [transformers.RepetitionPenaltyLogitsProcessor(1.7)]
    steps += [transformers.TopKLogitsWarper(top_k or 40), transformers.TopPLogitsWarper(top_p)]
    cut = transformers.LogitsProcessorList(steps)(
        torch.tensor(text[None]), torch.tensor(logits[None])
    )
    choosing = Choosing(repetition_penalty=1.7, top_k=top_k, top_p=top_p)
    lowered, count = choosing.lowered(logits, text, is_first=False), 500
    tokens = [choosing.choose(lowered, (k + 0.5) / count) for k in range(count)]
    shares, expected = np.bincount(tokens, minlength=40) / count, cut.softmax(-1)[0].numpy()
    # Evenly spaced draws miss a share by less than one of them.
    assert np.abs(shares - expected).max() < 1 / count and not shares[expected == 0].any()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"top_k": 0}, "`top_k` must be a whole number from 1"),
        ({"top_p": 0}, "above 0 and at most 1"),
        ({"top_p": float("nan")}, "finite"),
        ({"repetition_penalty": -1}, "is above 0"),
        ({"beams": 2, "top_k": 3}, "beams draw nothing"),
        ({"length_penalty": 2}, "weighs beams"),
        ({"start": [1]}, "takes no source"),
        ({"entry": "last", "beams": 2}, "needs the logits"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_hold_is_refused(settings, words):
    with pytest.raises(presk.PreskError, match=words):
        presk.loads(CHAIN).generate(weights(), [1], backend="kernel", **settings)


def test_a_cut_without_a_draw_is_pointed_out():
    with pytest.warns(UserWarning, match="nothing is drawn"):
        presk.loads(CHAIN).generate(weights(), [1], 1, 0, top_k=2, backend="kernel")


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_a_blocks_suppressed_tokens_never_come_and_no_export_passes_them_over(backend, tmp_path):
    program = presk.loads(CHAIN.replace("stop = (6, 0)", "suppress = 7\nsuppress_first = 6"))
    level = weights() | {"next": np.ones((8, 8))}
    assert program.generate(level, [1], 3, 0, backend=backend) == [5, 6, 6]
    fn = program.compile("draw", realize="f32", dims={"B": 1, "T": 8})
    for target in ("c", "pytorch"):
        with pytest.raises(presk.PreskError, match="the block has `suppress`"):
            fn.export(tmp_path / target, target, serve=True)
