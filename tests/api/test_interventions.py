"""`fn.trace(set=…)`, against NumPy's formulas and against programs that were edited instead."""

from pathlib import Path

import numpy as np
import pytest

import presk
from presk.analysis.precision.addresses import Target
from presk.analysis.precision.taps import New, taps
from presk.api import tracing
from presk.types import FunctionType, ScalarType, flatten, leaves
from tests.support.bits import same_bits
from tests.support.random_programs.case import case_of

GPT = (Path(presk.__file__).parent / "examples" / "gpt.psk").read_text("utf-8")
SMALL = {"V": 11, "D": 16, "H": 2, "L": 3, "CTX": 8}
SOURCE = """
dim T
module Layer {
  param a : ℝ[4]  init = ones
  fn apply(x : ℝ[4]) -> ℝ[4] =
    let grown = x * a
    tanh(grown) + x
}
module Net {
  use layers : stack{3}(Layer)
  fn apply(x : ℝ[4]) -> ℝ[4] = layers.apply(x)
}
fn loss(θ : params Net, x : ℝ[4]) -> ℝ[] = sum(Net.apply(θ, x)^2)
fn slope(θ : params Net, x : ℝ[4]) -> ℝ[4] = grad(λ y. loss(θ, y))(x)

fn twins(x : ℝ[4]) =
  let left = exp(x)
  let right = exp(x)
  left - right

fn cell(h : ℝ[4], x : ℝ[4]) -> ℝ[4] =
  let mixed = h + x
  mixed / 2
fn run(xs : ℝ[time: T, 4]) = scan(axis time, λ (h, x). (cell(h, x), h), 0 * xs[time: 0], xs)

fn pick(k : key, table : ℝ[row: 4], gain : f64 = 2.0) uses Rand =
  let best = argmax(table)
  let pair = (table * real(gain), table > 0)
  let (scaled, kept) = pair
  (best, where(kept, scaled, 0), dropout(0.5, k, table))
"""
X, A = np.array([0.5, -1, 2, 0.25]), np.linspace(0.5, 1.5, 12).reshape(3, 4)
θ = {"layers.a": A}


@pytest.fixture(scope="module")
def program():
    return presk.loads(SOURCE)


@pytest.fixture(params=["interp", "kernel", "native"])
def compiled(request, program):
    return lambda entry: program.compile(entry, backend=request.param)


def net(change=lambda layer, grown: grown, x=X):
    for layer in range(3):
        x = np.tanh(change(layer, x * A[layer])) + x
    return x


def close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(
    ("new", "change"),
    [
        ({"layers[1].grown": 0}, lambda k, g: g * (k != 1)),
        ({"layers[2].grown": X}, lambda k, g: X if k == 2 else g),
        ({"layers[*].grown": A}, lambda k, g: A[k]),
        ({"layers[*].grown": X}, lambda k, g: X),
        ({"layers[*].grown": lambda old: old[::-1] * 2}, lambda k, g: g[::-1] * 2),
        (
            {"layers[2].grown": np.negative, "layers[0].grown": 1.0, "layers[1].grown": np.square},
            lambda k, g: [1.0, g * g, -g][k],
        ),
    ],
)
def test_the_call_goes_on_from_the_new_values(compiled, new, change):
    fn = compiled("Net.apply")
    close(fn.trace(θ, X, set=new)["result"], net(change))
    close(fn.bind(θ).trace(X, set=new)["result"], net(change))
    close(fn(θ, X), net())


def test_at_shows_new_values_and_those_before_them(compiled):
    def ablated(old):
        old[1] = 0
        return old

    at = ["layers[0]", "layers[1].x", "layers[1].grown"]
    seen = compiled("Net.apply").trace(θ, X, at=at, set={"layers[1].x": ablated})
    first = np.tanh(X * A[0]) + X
    close(seen["layers[0]"], first)
    close(seen["layers[1].x"], first * [1, 0, 1, 1])
    close(seen["layers[1].grown"], first * [1, 0, 1, 1] * A[1])


def test_an_equal_expression_keeps_its_own_value(compiled):
    close(compiled("twins").trace(X, set={"left": 1})["result"], 1 - np.exp(X))


def test_a_scan_is_changed_at_each_step(compiled):
    fn, xs = compiled("run"), A * X
    seen = fn.trace(xs, at="cell", set={"cell.mixed": np.abs})["cell"]
    h = np.zeros(4)
    close(seen, [h := np.abs(h + x) / 2 for x in xs])
    close(fn.trace(xs, at="cell", set={"cell.mixed": A})["cell"], A / 2)
    for wrong in (A[:2], np.vstack([A, A])):
        with pytest.raises(presk.PreskError, match="not those of its layers and steps"):
            fn.trace(xs, set={"cell.mixed": wrong})


@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_indices_masks_tuples_and_keys(program, backend):
    fn = program.compile("pick", backend=backend, mode="training")
    new = {"best": 3, "pair": lambda old: (old[0] + 1, ~old[1]), "k": 7}
    best, chosen, dropped = fn.trace(1, X, set=new)["result"]
    assert best == 3
    close(chosen, np.where(X > 0, 0, 2 * X + 1))
    close(dropped, np.asarray(fn(7, X)[2], float))
    assert not np.array_equal(dropped, fn(1, X)[2])


def test_gradients_take_new_values_as_constants(compiled):
    fn, first = compiled("loss"), np.tanh(X * A[0]) + X
    at = ["layers[1].grown", "layers[1].x"]
    seen = fn.trace(θ, X, at=at, set={"layers[1].grown": X}, grads=True)
    second = np.tanh(X) + first
    slope = 2 * (np.tanh(second * A[2]) + second) * (1 + A[2] / np.cosh(second * A[2]) ** 2)
    close(seen["layers[1].x.grad"], slope)
    close(seen["layers[1].grown.grad"], slope / np.cosh(X) ** 2)

    derived = {"layers[1].grown": lambda old: X}
    after = fn.trace(θ, X, at=at[:1], set=derived, grads=True)
    close(after["layers[1].grown.grad"], slope / np.cosh(X) ** 2)
    with pytest.raises(presk.PreskError, match="no gradient passes the function"):
        fn.trace(θ, X, at=at, set=derived, grads=True)


@pytest.mark.parametrize("realize", ["f32", "bf16", "int8"])
def test_an_ablated_head_has_the_bits_of_an_edited_program(realize):
    read = "out.apply(merge_heads(read))"
    edited = GPT.replace(read, "out.apply(merge_heads(concat(axis heads, first, 0 * first)))")
    edited = edited.replace(
        "    out.apply(merge", "    let first = read[heads: 0..1]\n    out.apply(merge"
    )
    fn, oracle = (
        presk.loads(text, consts=SMALL).compile("logits", {"B": 2, "T": 8}, realize=realize)
        for text in (GPT, edited)
    )
    args = fn.inputs()
    ablated = {"layers[*].attn.read": lambda old: old * np.float32([1, 0])[:, None, None]}
    assert fn.trace(**args, set=ablated)["result"].tobytes() == oracle(**args).tobytes()
    assert fn(**args).tobytes() != oracle(**args).tobytes()


@pytest.mark.parametrize("seed", range(200, 230))
def test_a_value_in_its_own_place_changes_no_bit(seed):
    """Any value: inside a rounding group, a loop or a gradient, and in any type."""
    case = case_of(seed)
    pipeline = case.pipeline("kernel")
    root = pipeline.final[pipeline.entry.function]
    result, left = Target((), root.name, root.result.id), iter(range(40))

    def replaced(frame, var):
        types = [leaf.type for leaf in leaves(frame.binding.type(var.type))]
        holds_tensors = types and not any(isinstance(x, ScalarType | FunctionType) for x in types)
        is_chosen = holds_tensors and var.id % 3 == seed % 3 and next(left, None) is not None
        return New.DERIVED if is_chosen else None

    run = taps(pipeline, case.dims, lambda *at: Target.of(*at) == result, replaced)
    (seen,) = run(case.args, lambda old: old.value)
    both = (flatten(case.entry.result, x) for x in (seen.value, case.run("kernel")))
    assert all(map(same_bits, *both))


def test_a_repeated_trace_compiles_nothing_and_uses_its_own_values(program, monkeypatch):
    fn = program.compile("Net.apply", backend="kernel")
    fn.trace(θ, X, set={"layers[0].grown": np.square})
    monkeypatch.setattr(tracing, "taps", None)
    seen = fn.trace(θ, 2 * X, set={"layers[0].grown": np.negative})
    close(seen["result"], net(lambda k, g: g if k else -g, 2 * X))


@pytest.mark.parametrize(
    ("entry", "args", "new", "message"),
    [
        ("Net.apply", (θ, X), {"layers[3].grown": 0}, "no value at"),
        ("Net.apply", (θ, X), {"layers[0].grown": A}, r"has the shape \(3, 4\).*ℝ\[4\]"),
        ("Net.apply", (θ, X), {"layers[*].grown": A[:2]}, r"begins with the lengths \(2,\)"),
        ("Net.apply", (θ, X), {"layers[0].grown": "zero"}, "must hold real numbers"),
        ("Net.apply", (θ, X), {"layers[0].grown": lambda old: None}, "returns `None`"),
        ("Net.apply", (θ, X), {"layers[*].grown": 0, "layers[1].grown": 1}, "one value twice"),
        ("Net.apply", (θ, X), ["layers[0].grown"], "maps addresses to values"),
        ("slope", (θ, X), {"layers[0].grown": 0}, "under a derivative"),
        ("pick", (1, X), {"best": 4}, r"index into `idx\[4\]`"),
        ("pick", (1, X), {"gain": 1.0}, "only tensors and keys"),
        ("pick", (1, X), {"pair": X}, "tuple of 2 values"),
    ],
)
@pytest.mark.parametrize("backend", ["interp", "kernel"])
def test_refusals(program, backend, entry, args, new, message):
    with pytest.raises(presk.PreskError, match=message):
        program.compile(entry, backend=backend).trace(*args, set=new)


def test_a_rewritten_program_is_refused(program):
    with pytest.raises(presk.PreskError, match="may merge or bypass"):
        program.compile("twins", opt=True).trace(X, set={"left": 1})
