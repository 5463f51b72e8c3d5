"""Attention whose masked shares are read too, so that the part beyond the diagonal is filled."""

import numpy as np
import pytest

import presk
from presk.backends.cuda import arrangement

SOURCE = """type Heads = ℝ[heads: 2, seq: 37, hd: 8]
module Layer {
  param scale : ℝ[hd: 8] init = ones
  fn apply(x : Heads, visible : bool[seq: 37, seq2: 37]) -> Heads =
    let (q, k) = (x * scale, sin(x))
    let scores = ein[heads, seq, seq2](q * k)
    let shares = softmax(axis seq2, scores, where = visible)
    let mixed = shares + scores
    let weight = sum(axis seq2, shares * scores)
    tanh(ein[heads, seq, hd](shares * k) + ein[heads, seq, hd](mixed * q) * weight)
}
module Net {
  use layers : stack{2}(Layer)
  fn apply(x : Heads) -> Heads = layers.apply(x, causal_mask(seq: 37))
}"""


@pytest.mark.parametrize(
    "changes",
    [{}, {"CHUNK_ROWS": 16}, *({"CHUNK_ROWS": n, "SHARED_BYTES": 0} for n in (10, 16))],
    ids=str,
)
def test_the_fill_starts_at_the_diagonal(gpu, monkeypatch, changes):
    for name, value in changes.items():
        monkeypatch.setattr(arrangement, name, value)
    rng, outcomes = np.random.default_rng(0), []
    weights, x = {"layers.scale": rng.normal(size=(2, 8))}, rng.normal(0, 0.3, (2, 37, 8))
    for how in ({"device": "cuda"}, {"backend": "kernel"}):
        f = presk.loads(SOURCE).compile("Net.apply", realize="f32", **how)
        outcomes.append([f(weights, x), f.vjp(weights, x, cotangent=x, wrt=1)[1]])
    assert np.isfinite(outcomes[1]).all()
    assert np.array(outcomes[0]).tobytes() == np.array(outcomes[1]).tobytes()
