"""The values that updates hand out, against PyTorch's batch normalisation."""

import numpy as np
import pytest
import torch.nn.functional as F
from torch.utils._pytree import tree_map

import presk
from presk.core.passes.buffers import with_updates
from presk.core.verify import verify
from presk.running.pipeline import Options, Pipeline
from presk.types import buffer_paths
from tests.support.judged import assert_close, tensors
from tests.support.nested import nested
from tests.support.programs import checked, codes
from tests.support.refusals import refused

TEXT = """
import "std/nn.psk" as nn
type Rows = ℝ[batch: 5, channel: 3]
fn slope(pair : (Rows, Rows)) =
  let (_, tangent) = pair
  tangent
module Layer {
  use norm : nn.BatchNorm1d{3, momentum = 0.25}
  fn apply(x : Rows) -> Rows = sin(norm.apply(x))
}
module M {
  use one : Layer
  use layers : stack{3}(Layer)
  use grid : stack{2}(stack{2}(Layer))
  fn apply(x : Rows) -> Rows = BODY
}
fn f(θ : params M, x : Rows) = sum(M.apply(θ, x)^3)
"""


def layers(tree, x, *places):
    for place in places or [()]:
        norm = {name: leaf[place] for name, leaf in tree["norm"].items()}
        statistics = norm["centre"].detach().clone(), norm["variance"].detach().clone()
        x = F.batch_norm(x, *statistics, norm["weight"], norm["bias"], True, 0.25).sin()
        tree["norm"]["centre"][place], tree["norm"]["variance"][place] = statistics
    return x


BODIES = {
    "one.apply(x)": lambda θ, x: layers(θ["one"], x),
    "one.apply(2 * one.apply(x))": lambda θ, x: layers(θ["one"], 2 * layers(θ["one"], x)),
    "layers.apply(layers[1].apply(layers.apply(x)))": lambda θ, x: layers(
        θ["layers"], x, 0, 1, 2, 1, 0, 1, 2
    ),
    "grid[1][0].apply(grid.apply(x))": lambda θ, x: layers(θ["grid"], x, *np.ndindex(2, 2), (1, 0)),
    "one.apply(x) + 0 * slope(jvp(λ y. one.apply(y), x, x))": lambda θ, x: layers(θ["one"], x),
}


@pytest.mark.parametrize("backend", ["kernel", "interp"])
@pytest.mark.parametrize("body", BODIES)
def test_buffers_follow_every_call_in_order(body, backend):
    program = presk.loads(TEXT.replace("BODY", body))
    random = np.random.default_rng(0)
    inputs = list(program.compile("f", backend="kernel").inputs().values())
    flat, x = tree_map(lambda x: random.uniform(0.5, 2, x.shape), inputs)
    core, entry = with_updates(program.checked.core, program.checked.entry("f"))
    verify(core)
    seed = np.array(1.0), {path: np.ones(ty.extents) for path, ty in entry.result.items[1].fields}
    pipeline = Pipeline(core, entry, Options(backend, mode="training")).value_vjp([0])
    (loss, buffers), (gradient,) = pipeline.executable()([nested(flat), x, seed], {})

    θ, paths = tensors(flat), buffer_paths(entry.parameters[0].type)
    for path in θ.keys() - paths:
        θ[path].requires_grad_()
    expected = (BODIES[body](nested(θ), tensors(x)) ** 3).sum()
    expected.backward()
    assert_close(loss, expected)
    assert list(buffers) == [path for path in paths if path[:3] == body[:3]]
    assert_close(buffers, {path: θ[path] for path in buffers})
    assert_close(gradient, nested(tree_map(lambda x: 0 * x if x.grad is None else x.grad, θ)))


def test_a_buffer_keeps_its_place_among_the_params():
    text = "module M { buffer a, b : ℝ[2] init = ones\n param c : ℝ\n buffer d : ℝ }"
    tree = checked(text).tree("M")
    assert ([name for name, _ in tree.fields], buffer_paths(tree)) == (list("abcd"), list("abd"))


def test_the_new_words_are_still_names():
    members = "param update : ℝ[buffer]\n fn f() =\n let buffer = update\n update"
    assert codes(f"module M{{buffer : dim}} {{ {members} }}") == ""


@pytest.mark.parametrize(
    ("body", "cure"),
    [
        ("iterate(2, λ y. one.apply(y), x)", "outside the loop"),
        ("(λ y. one.apply(y))(x)", "make it a function"),
    ],
)
def test_an_update_that_would_be_lost_is_refused(body, cure):
    program = checked(TEXT.replace("BODY", body))
    with refused("E2012", cure):
        with_updates(program.core, program.entry("f"))


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("update w = x\n x", "E2005"),
        ("update b = sum(x)\n x", "E2003"),
        ("update b = x", "E0011"),
        ("(λ y. update b = y\n y)(x)", "E2012"),
        ("where(training, x, 0)", "E2003"),
        ("and(training, x > 0)", "E2001"),
    ],
)
def test_a_bad_update_is_refused(body, code):
    members = f"param w : ℝ[2]\n buffer b : ℝ[2]\n fn f(x : ℝ[2]) =\n {body}"
    assert codes(f"module M {{\n{members}\n}}") == code


def test_a_loop_of_ones_own_gets_the_buffers_beside_the_gradient():
    program = presk.loads(TEXT.replace("BODY", "one.apply(x)"))
    fn = program.compile("f", backend="kernel", mode="training")
    θ, x = fn.inputs().values()
    (loss, buffers), gradient = fn.with_updates().value_and_grad(θ, x, has_aux=True)
    assert_close((loss, gradient), tensors(fn.value_and_grad(θ, x)))
    expected = 0.25 * x.mean(0), 0.75 + 0.25 * x.var(0, ddof=1)
    assert_close((buffers["one.norm.centre"], buffers["one.norm.variance"]), tensors(expected))
    with refused(None, 'mode="training"'):
        program.compile("f", backend="kernel").with_updates()
