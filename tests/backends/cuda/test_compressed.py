"""Compressed weights are expanded for the device, which then has the CPU's bits."""

import numpy as np

import presk
from presk.data.compressed import Axes, Scheme
from tests.support.compressed import random_leaf

PROGRAM = """
module M {
  param table : ℝ[vocab: 9, model: 32]
  fn apply(text : idx[9][seq: 3]) = ein[seq, vocab](embed(table, text) * table)
}
"""


def test_a_compressed_table_on_the_device(simulated):
    program, text = presk.loads(PROGRAM), np.array([4, 0, 8])
    weights = {"table": random_leaf((9, 32), Axes(0, (1,)), [Scheme(3, 32, 16, gains=True)])}
    expected = program.compile("M.apply", realize="f32")(weights, text).tobytes()
    on_device = program.compile("M.apply", realize="f32", device="cuda")
    assert on_device(weights, text).tobytes() == expected
    assert on_device.bind(weights)(text).tobytes() == expected
