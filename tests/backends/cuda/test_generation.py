"""Batches, beams, forks and encoders on the device have the CPU's bits."""

import presk
from tests.running.serve.test_together import assert_bits_alone
from tests.support.models import random_params

PROGRAM = """
dim B
dim S
dim T
type Source = idx[9][batch: B, seq: S]
type Text = idx[9][batch: B, seq: T]
fn mixed(table : ℝ[vocab: 9, model: 4], text : Text) =
  let x = embed(table, text) + sin(real(positions(seq: T)))
  let overlap = ein[batch, seq, seq2](x * x)
  ein[batch, seq, model](softmax(axis seq2, overlap, where = causal_mask(seq: T)) * x)
module M {
  param table : ℝ[vocab: 9, model: 4]  init = normal(std = 1)
  fn plain(text : Text) = ein[batch, vocab](mixed(table, text)[seq: -1] * table)
  fn crossed(source : Source, text : Text) =
    let keys = rename(axis seq, seq2, tanh(embed(table, source)))
    let shares = softmax(axis seq2, ein[batch, seq, seq2](mixed(table, text) * keys))
    ein[batch, vocab](ein[batch, seq, model](shares * keys)[seq: -1] * table)
}
fn next(θ : params M, k : key, text : Text, heat : f64 = 1.0) uses Rand =
  sample(k, M.plain(θ, text) / heat)
fn translated(θ : params M, source : Source, text : Text) = argmax(M.crossed(θ, source, text))
"""


def test_generation_on_the_device(simulated):
    program = presk.loads(PROGRAM)
    weights = random_params(program, "M")
    assert_bits_alone(program, weights, [[1], [2, 3, 4], [5, 6]], realize="f32", device="cuda")

    def outputs(**how):
        session = program.session(weights, [1, 2], realize="f32", **how)
        (fork := session.fork()).step(3)
        how |= {"entry": "translated", "start": [0], "beams": 3, "realize": "f32"}
        return fork.logits.tobytes(), program.generate(weights, [3, 1, 4], 5, **how)

    assert outputs(device="cuda") == outputs(backend="kernel")
