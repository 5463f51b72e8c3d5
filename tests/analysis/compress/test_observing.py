"""What is seen of a matrix must add up to its gradient, however the program reads it."""

import numpy as np
import pytest

import presk
from presk.analysis.compress.model import Example, Model
from presk.analysis.compress.observing import LookedUp, Observer, _signs

PROGRAM = presk.loads("""
dim B
module Layer {
  param w : ℝ[8, 8]  init = normal(std = 0.4)
  fn apply(x : ℝ[batch: B, 8]) -> ℝ[batch: B, 8] = tanh(x · w)
}
module Inner {
  use layers : stack{2}(Layer)
  fn apply(x : ℝ[batch: B, 8]) -> ℝ[batch: B, 8] = layers.apply(x)
}
module M {
  param table  : ℝ[vocab: 11, model: 8]     init = normal(std = 1)
  param fused  : ℝ[out: 12, model: 8]       init = normal(std = 0.4)
  param heads  : ℝ[h: 2, out: 3, d: 4]      init = normal(std = 0.4)
  param filter : ℝ[out: 5, c: 4, k: 3]      init = normal(std = 0.4)
  param cell, added, idle : ℝ[8, o: 8]      init = normal(std = 0.4)
  param thin   : ℝ[2, 8]                    init = normal(std = 0.4)
  param bank   : ℝ[e: 3, d: 4, out: 5]      init = normal(std = 0.4)
  use blocks : stack{3}(Inner)

  fn stacked(x : ℝ[batch: B, 8]) = blocks.apply(x)
  fn tied(text : idx[11][batch: B]) = ein[batch, vocab](tanh(embed(table, text)) * table)
  fn sliced(x : ℝ[batch: B, model: 8]) =
    let (a, b) = (fused[out: 0..6], fused[out: 6..12])
    (ein[batch, out](x * a), tanh(ein[batch, out](sin(x) * b)))
  fn split(x : ℝ[batch: B, h: 2, d: 4]) = ein[out, batch](x * heads)
  fn convolved(x : ℝ[batch: B, c: 4, place: 7]) =
    ein[batch, out, place](windows(axis place, k: 3, x) * filter)
  fn routed(x : ℝ[batch: B, d: 4]) =
    let (top, chosen) = top_k(axis e, k: 2, rename(axis d, e, x[d: 0..3]))
    tanh(ein[batch, k, out](x * gather(axis e, bank, chosen)))
  fn looked(text : idx[11][batch: B]) = embed(table, text) · cell
  fn recurrent(x : ℝ[batch: B, o: 8]) = iterate(4, λ h. tanh(h · cell), x)
  fn mixed(x : ℝ[batch: B, 8]) = (x · added + sum(added))[o: 0..2] · thin · cell
}
""")
FOUND = {
    "stacked": {"blocks.layers.w": (2,)},
    "tied": {"table": (1,)},
    "sliced": {"fused": (1,)},
    "split": {"heads": (0, 2)},
    "convolved": {"filter": (1, 2)},
    "recurrent": {"cell": (0,)},
    "routed": {"bank": (1,)},
    "looked": {"table": (1,), "cell": (0,)},
    "mixed": {"cell": (0,), "thin": (0,)},
}


@pytest.mark.parametrize("name", FOUND)
def test_inputs_and_cotangents_give_the_gradient(name):
    fn = PROGRAM.compile(f"M.{name}", {"B": 6}, realize="f32", backend="kernel")
    params, x = fn.inputs().values()
    values, fit = fn.check(params, x)
    example = Example(values[1:], fit.dims)
    observer = Observer(Model(fn.pipeline, logits=False), params, example)
    assert {path: x.axes.contracted for path, x in observer.layouts.items()} == FOUND[name]

    result, random = fn(params, x), np.random.default_rng(3)
    signs = [_signs(random, y.shape) for y in (result if name == "sliced" else [result])]
    _, gradient = fn.vjp(params, x, cotangent=signs if name == "sliced" else signs[0])
    for place, seen in observer.observe(example, seed=3):
        layout = observer.layouts[place.path]
        if isinstance(seen, LookedUp):
            term = np.eye(layout.outputs)[seen.rows].T @ seen.cotangents
        else:
            term = seen.cotangents.T @ seen.inputs
        rest = layout.matrix(gradient[place.path], place.layer) - term
        assert np.abs(term).max() > 1e-2
        layout.store(gradient[place.path], place.layer, rest)
    assert all(np.abs(gradient[path]).max() < 1e-4 for path in observer.layouts)
