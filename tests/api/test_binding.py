"""Bound matrices rest packed, which changes no bit of anything that the function gives."""

import numpy as np
import pytest

import presk
from presk.types import flatten

SOURCE = """
dim N
module Layer {
  param up : ℝ[model: 70, wide: 410]  init = xavier_uniform
  param down : ℝ[model: 70, wide: 410]  init = xavier_uniform
  fn apply(x : ℝ[row: N, model: 70]) -> ℝ[row: N, model: 70] =
    let hidden = tanh(x · up)
    x + ein[row, model](hidden * down)
}
module Net {
  use layers : stack{2}(Layer)
  param thin : ℝ[model: 70, out: 63]  init = xavier_uniform
  fn apply(x : ℝ[row: N, model: 70]) -> ℝ[row: N, out: 63] = layers.apply(x) · thin
}
"""
NARROW = {"default": "f32", "params": {"layers.up": "bf16", "layers.down": "f16"}}


@pytest.mark.parametrize("realize", ["f32", NARROW], ids=["f32", "narrow"])
def test_packed_matrices_give_the_bytes_of_plain_ones(realize):
    program = presk.loads(SOURCE)
    θ, plain = program.init("Net"), program.compile("Net.apply", realize=realize, backend="kernel")
    bound = program.compile("Net.apply", realize=realize, threads=2).bind(θ)
    for rows in (1, 5, 47, 300):
        x = np.random.default_rng(rows).standard_normal((rows, 70))
        y = bound(x)
        assert y.tobytes() == plain(θ, x).tobytes()
    thin, up, down = flatten(bound.entry.parameters[0].type, bound.held.value)
    assert [[form is not None for form in w.forms] for w in (up, down, thin)] == [
        [True],
        [True],
        [False],
    ]

    # These read the matrices as they were given, which only the packed ones now hold.
    x, y, at = x[:4], y[:4], "layers[1].hidden"
    assert bound.trace(x, at=at)[at].tobytes() == plain.trace(θ, x, at=at)[at].tobytes()
    expected = plain.vjp(θ, x, cotangent=y, wrt=1)[1]
    assert bound.vjp(x, cotangent=y)[1].tobytes() == expected.tobytes()
