"""Products and lookups that read compressed weights where they lie."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

import presk
from cython_kernels import host
from presk.backends.cpu.compressed import InPlace
from presk.backends.cpu.program import Dots, launches
from presk.data.compressed import Axes, Scheme
from presk.diag import PreskError
from tests.support.compressed import random_leaf, turn

INT8 = "int8-activations"
# Every width, with groups and rotations that are shorter and longer than each other.
SCHEMES = [
    Scheme(2, 32, 64, gains=True),
    Scheme(3, 96, 8),
    Scheme(4, 64, 128, gains=True),
    Scheme(4, 32, 1, "even"),
    Scheme(5, 64, 64, gains=True),
    Scheme(6, 1024, 2),
    Scheme(7, 64, 32),
    Scheme(8, 128, 16, gains=True),
]
RAGGED = [Scheme(bits, 64, 4, gains=bits % 2 == 0) for bits in range(2, 9)]
STACK = """
dim B
const N = 128
module Layer {
  param up   : ℝ[wide: 2 * N, model: N]
  param down : ℝ[wide: 2 * N, model: N]
  fn apply(x : ℝ[batch: B, model: N]) = x + tanh(ein[batch, wide](x * up)) · down
}
module Net {
  param table : ℝ[vocab: 75, model: N]
  use layers : stack{8}(Layer)
  fn apply(text : idx[75][batch: B]) = ein[batch, vocab](layers.apply(embed(table, text)) * table)
}
"""


def stack_weights(width, schemes):
    shape = 8, 2 * width, width
    return {
        "table": random_leaf((75, width), Axes(0, (1,)), schemes[4:]),
        "layers.up": random_leaf(shape, Axes(1, (2,)), schemes, 1),
        "layers.down": random_leaf(shape, Axes(1, (1,)), schemes[::-1], 2),
    }


def dense(weights):
    return {path: np.asarray(x) for path, x in weights.items()}


def host_of(fn, weights, *args):
    fit = fn.reading(weights)._caller.check([weights, *args])[1]
    return fit.compiled.executable.sized(fit.dims).runner.program


@pytest.fixture(scope="module", params=[(128, SCHEMES), (44, RAGGED)], ids=["even", "ragged"])
def stack(request):
    """A program, its weights, a text that repeats itself, and the interpreter's results."""
    program, weights = presk.loads(STACK, {"N": request.param[0]}), stack_weights(*request.param)
    tokens, results = np.random.default_rng(0).integers(75, size=7), {}
    for realize, given in (("f32", dense(weights)), (INT8, weights)):
        interpreted = program.compile("Net.apply", realize=realize, backend="kernel")
        results[realize] = np.tile(interpreted(given, tokens), (29, 1))
    return program.source, request.param[0], weights, np.tile(tokens, 29), results


@pytest.mark.parametrize("isa", host.VARIANTS)
def test_every_width_has_the_interpreter_s_bytes(stack, isa, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", isa)
    source, width, weights, text, results = stack
    program = presk.loads(source, {"N": width})
    for realize, expected in results.items():
        for rows, threads in [(1, 1), (1, 2), (2, 1), (3, 2), (8, 1), (13, 3), (203, 2)]:
            fn = program.compile("Net.apply", realize=realize, threads=threads)
            result = fn(weights, text[:rows]) if rows % 2 else fn.bind(weights)(text[:rows])
            assert result.tobytes() == expected[:rows].tobytes(), (realize, rows, threads)
        forms = host_of(fn, weights, text).packings.values()
        assert {*forms} == {InPlace(x.compression) for x in weights.values()}


# The sets that `PRESK_ISA` passes over on a machine that has a better one, and what they need.
LESSER = {"avx2": {"avx2"}, "avx512": {"avx512_vnni", "avx512bw"}}


def test_the_lesser_dot_instructions_give_the_same_bytes(stack, monkeypatch):
    source, width, weights, text, results = stack
    flags, own = set(Path("/proc/cpuinfo").read_text().split()), host.routines
    for name in ("baseline", *(name for name, needs in LESSER.items() if needs <= flags)):
        dots = ctypes.c_size_t.in_dll(ctypes.CDLL(host.__file__), f"presk_compressed_{name}").value
        monkeypatch.setattr(host, "routines", lambda isa, dots=dots: own(isa) | {"dots_f32": dots})
        fn = presk.loads(source, {"N": width}).compile("Net.apply", realize=INT8)
        for rows in (1, 2, 3, 13):
            assert fn(weights, text[:rows]).tobytes() == results[INT8][:rows].tobytes(), name


LINEAR = """
dim B
module M {
  param w : ℝ[out: 40, inp: 128]
  fn apply(x : ℝ[batch: B, inp: 128]) = ein[batch, out](x * w)
}
"""


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_int8_activations_lose_half_a_step_of_each_group(scheme):
    leaf = random_leaf((40, 128), Axes(0, (1,)), [scheme])
    matrix, x = leaf.matrix(0), np.random.default_rng(0).normal(size=(5, 128)).astype(np.float32)
    turned = (x * (1.0 if matrix.gains is None else matrix.gains.astype(float))) @ turn(scheme, 128)
    groups = np.arange(128) // scheme.group
    steps = np.stack([np.abs(turned[:, groups == g]).max(1) / 127 for g in groups], 1)
    expected = (np.rint(turned / steps) * steps) @ (
        matrix.integers * matrix.scales.astype(float)[:, groups]
    ).T
    result = presk.loads(LINEAR).compile("M.apply", realize=INT8)({"w": leaf}, x)
    # Roundings in f32 of sums near 1. A step that went the other way would be 1e-3.
    np.testing.assert_allclose(result, expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_a_row_that_is_not_finite_gives_nans_and_a_row_of_zeros_zeros(backend):
    x = np.ones((4, 128), np.float32)
    x[0, 5], x[1, 127], x[2], x[3] = np.inf, np.nan, 0, 1e-44
    fn = presk.loads(LINEAR).compile("M.apply", realize=INT8, backend=backend)
    result = fn({"w": random_leaf((40, 128), Axes(0, (1,)), SCHEMES[3:])}, x)
    assert np.isnan(result[:2]).all() and not result[2:].any()


# A leaf, its axes, an input, a body, and whether the dots take it and need no reals beside it.
SHAPES = {
    "heads": ("h: 3, o: 20, i: 32", Axes(0, (2,)), "b: 5, i: 32", "ein[h, b, o](x * w)", 1, 1),
    "turned": ("o: 40, i: 32", Axes(0, (1,)), "i: 32, b: 5", "ein[o, b](w * x)", 1, 1),
    "two sums": ("o: 9, h: 4, i: 8", Axes(0, (1, 2)), "i: 8, b: 5, h: 4", "ein[b, o](x * w)", 1, 1),
    "experts": (
        "e: 3, o: 9, i: 32",
        Axes(1, (2,)),
        "e: 3, b: 5, i: 32",
        "ein[e, b, o](x * w)",
        1,
        1,
    ),
    "all layers": ("e: 3, o: 9, i: 32", Axes(1, (2,)), "b: 5, i: 32", "ein[b, e, o](x * w)", 1, 1),
    "slice": ("i: 32, o: 90", Axes(0, (0,)), "b: 5, i: 32", "x · w[o: 7..71]", 1, 1),
    "vector": ("i: 32, o: 40", Axes(0, (0,)), "i: 32", "x · w", 1, 1),
    "also summed": ("i: 32, o: 40", Axes(0, (0,)), "b: 5, i: 32", "x · w + sum(w)", 1, 0),
    "other axis": ("i: 32, o: 40", Axes(0, (1,)), "b: 5, i: 32", "x · w", 0, 0),
    "between": ("h: 3, i: 32, o: 9", Axes(0, (1,)), "b: 5, i: 32", "ein[b, h, o](x * w)", 0, 0),
}


@pytest.mark.parametrize("case", SHAPES)
def test_any_reading_of_a_leaf_is_right(case):
    leaf, axes, argument, body, is_dots, in_place = SHAPES[case]
    program = presk.loads(
        f"module M {{\n param w : ℝ[{leaf}]\n fn f(x : ℝ[{argument}]) = {body}\n}}"
    )
    x = program.compile("M.f").inputs()["x"]
    weights = {"w": random_leaf(program.init("M")["w"].shape, axes, RAGGED[2:])}
    exact = program.exact("M.f")(weights, x)
    plain = program.compile("M.f", realize="f32")
    assert plain(weights, x).tobytes() == plain(dense(weights), x).tobytes()
    fn, interpreted = (
        program.compile("M.f", realize=INT8, backend=x) for x in ("native", "kernel")
    )
    assert fn(weights, x).tobytes() == interpreted(weights, x).tobytes()
    # An activation keeps 7 bits.
    np.testing.assert_allclose(fn(weights, x), exact, atol=np.abs(exact).max() / 50)
    built = host_of(fn, weights, x)
    steps = (step for launch, _ in launches(built.body) for step in launch.steps)
    assert any(isinstance(step.routine, Dots) for step in steps) == is_dots
    assert (InPlace(weights["w"].compression) in built.packings.values()) == in_place


def test_gradients_and_other_realizations_see_the_reals():
    program = presk.loads(
        LINEAR + "fn loss(θ : params M, x : ℝ[batch: B, inp: 128]) = sum(M.apply(θ, x)^2)"
    )
    weights, x = {"w": random_leaf((40, 128), Axes(0, (1,)), SCHEMES)}, np.ones((2, 128))
    for realize in ("f32", "f64", "bf16", "int4"):
        fn = program.compile("loss", realize=realize, backend="kernel")
        (value, grads), (same, same_grads) = (
            fn.value_and_grad(w, x) for w in (weights, dense(weights))
        )
        assert value == same and grads["w"].tobytes() == same_grads["w"].tobytes()


def test_int8_activations_are_refused_where_they_would_do_nothing():
    program = presk.loads(LINEAR)
    with pytest.raises(PreskError, match="no parameter here is compressed"):
        program.compile("M.apply", realize=INT8)(program.init("M"), np.ones((1, 128)))
    with pytest.raises(PreskError, match="CPU's integer dot"):
        program.compile("M.apply", realize=INT8, device="cuda")
    with pytest.raises(PreskError, match="needs the `default` f32"):
        program.compile("M.apply", realize={"default": "f64", "activations": "int8"})
