"""Products on the units `a100` and `h100`, against MMA-Sim."""

import numpy as np
import pytest

import presk
from cython_kernels.host import VARIANTS
from presk.diag import PreskError
from presk.running.call.nests import nests_of
from tests.support.units import (
    KINDS,
    PAIRS,
    lines,
    realization,
    representable,
    same_bytes,
    simulated,
)

SOURCE = """
dim M
dim K
dim N
dim G
fn plain(a : ℝ[i: M, k: K], b : ℝ[j: N, k: K]) = ein[i, j](a * b)
fn turned(a : ℝ[k: K, i: M], b : ℝ[k: K, j: N]) = ein[j, i](a * b)
fn dots(a : ℝ[i: M, k: K], b : ℝ[i: M, k: K]) = ein[i](a * b)
fn apart(a : ℝ[g: G, i: M, k: K], b : ℝ[g: G, j: N, k: K]) = ein[i, j](a * b)
fn loss(a : ℝ[i: M, k: K], b : ℝ[j: N, k: K], w : ℝ[i: M, j: N]) = sum(plain(a, b) * w)
module Layer {
  param w : ℝ[k: 72, j: 40]
  fn apply(x : ℝ[i: M, k: 72]) = x · w
}
"""
PROGRAM = presk.loads(SOURCE)


def everywhere(monkeypatch, entry, realize):
    """The function on the interpreter, and on each instruction set."""
    yield PROGRAM.compile(entry, realize=realize, backend="kernel")
    for variant, threads in zip(VARIANTS, (3, 1, 2), strict=False):
        monkeypatch.setenv("PRESK_ISA", variant)
        yield presk.Program(PROGRAM.checked).compile(entry, realize=realize, threads=threads)


@pytest.mark.parametrize("pair", PAIRS, ids="-".join)
def test_every_kind_of_term_gives_the_instructions_bits(pair, monkeypatch):
    rng, (_, left, right) = np.random.default_rng(0), pair
    cases = []
    for kind in KINDS:
        a, b = lines(rng, kind, left, 21, 75), lines(rng, kind, right, 37, 75)
        cases.append((kind, a, b, simulated(*pair, a[:, None], b)))
    for fn in everywhere(monkeypatch, "plain", realization(*pair)):
        for kind, a, b, expected in cases:
            assert same_bytes(fn(a, b), expected), kind
            assert same_bytes(fn(a, b[:3]), expected[:, :3]), kind
    if left in ("bf16", "tf32"):
        sums = {kind: expected for kind, _, _, expected in cases}
        assert np.isinf(sums["huge"]).any() and np.isfinite(sums["huge"]).any()
        assert ((sums["tiny"] != 0) & (abs(sums["tiny"]) < 2.0**-126)).any()
        assert np.isnan(sums["special"]).any() and np.isinf(sums["special"]).any()


@pytest.mark.parametrize("pair", [PAIRS[3], PAIRS[-1]], ids="-".join)
def test_no_shape_or_layout_changes_a_bit(pair, monkeypatch):
    rng, (_, left, right) = np.random.default_rng(1), pair
    a, b = lines(rng, "spread", left, 515, 290), lines(rng, "spread", right, 197, 290)
    shapes = [(0, 3, 2), (2, 0, 3), (1, 290, 1), (1, 290, 197), (515, 33, 1), (5, 257, 65)]
    cases = [(a[:rows, :depth], b[:columns, :depth]) for rows, depth, columns in shapes]
    sums = [simulated(*pair, x[:, None], y) for x, y in cases]
    for fn in everywhere(monkeypatch, "plain", realization(*pair)):
        assert all(same_bytes(fn(x, y), z) for (x, y), z in zip(cases, sums, strict=True))
    for fn in everywhere(monkeypatch, "turned", realization(*pair)):
        assert all(same_bytes(fn(x.T, y.T), z.T) for (x, y), z in zip(cases, sums, strict=True))
    for fn in everywhere(monkeypatch, "dots", realization(*pair)):
        assert same_bytes(fn(a[:9], b[:9]), simulated(*pair, a[:9], b[:9]))


def test_blocks_run_on_over_several_contracted_axes(monkeypatch):
    rng = np.random.default_rng(2)
    a, b = (lines(rng, "normal", "bf16", count, 5 * 7) for count in (6, 40))
    expected = simulated("h100", "bf16", "bf16", a[:, None], b)
    for fn in everywhere(monkeypatch, "apart", realization("h100")):
        assert same_bytes(fn(*(x.reshape(-1, 5, 7).swapaxes(0, 1) for x in (a, b))), expected)


def test_a_long_sum_starts_each_piece_anew_unless_it_is_sequential(monkeypatch):
    rng = np.random.default_rng(3)
    a, b = (lines(rng, "normal", "f16", count, 2 * 4096 + 100) for count in (2, 3))
    pieces = [
        simulated("h100", "f16", "f16", a[:, None, k : k + 4096], b[:, k : k + 4096])
        for k in (0, 4096, 8192)
    ]
    for fn in everywhere(monkeypatch, "plain", realization("h100", "f16")):
        assert same_bytes(fn(a, b), pieces[0] + pieces[1] + pieces[2])
    whole = simulated("h100", "f16", "f16", a[:, None], b)
    in_order = realization("h100", "f16", order={"kind": "sequential"})
    assert same_bytes(PROGRAM.compile("plain", realize=in_order)(a, b), whole)


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_both_gradients_run_on_the_unit_with_the_cotangents_type(backend):
    rng = np.random.default_rng(4)
    a, b, w = (rng.standard_normal(x, np.float32) / 16 for x in ((40, 35), (50, 35), (40, 50)))
    realize = realization("h100", "f8e4m3")
    realize["products"]["cotangents"] = "f8e5m2"
    source = SOURCE + (
        "fn slopes(a : ℝ[i: M, k: K], b : ℝ[j: N, k: K], w : ℝ[i: M, j: N]) =\n"
        "  grad(λ x. both(x, w))((a, b))\n"
        "fn both(x : (ℝ[i: M, k: K], ℝ[j: N, k: K]), w : ℝ[i: M, j: N]) =\n"
        "  let (a, b) = x\n  loss(a, b, w)\n"
    )
    da, db = presk.loads(source).compile("slopes", realize=realize, backend=backend)(a, b, w)
    a, b, w = representable(a, "f8e4m3"), representable(b, "f8e4m3"), representable(w, "f8e5m2")
    assert same_bytes(da, simulated("h100", "f8e5m2", "f8e4m3", w[:, None], b.T))
    assert same_bytes(db, simulated("h100", "f8e5m2", "f8e4m3", w.T[:, None], a.T))


@pytest.mark.parametrize("more", [{}, {"params": {"w": "bf16"}}, {"default": "f64"}], ids=str)
def test_bound_weights_give_the_same_bits(more):
    rng = np.random.default_rng(5)
    x, w = lines(rng, "normal", "bf16", 3, 72), lines(rng, "normal", "bf16", 40, 72)
    fn = PROGRAM.compile("Layer.apply", realize=realization("a100", **more))
    expected = simulated("a100", "bf16", "bf16", x[:, None], w)
    assert same_bytes(fn.bind({"w": w.T})(x), expected.astype(fn({"w": w.T}, x).dtype))


@pytest.mark.parametrize("pair", [("a100", "f8e4m3", None), ("h100", "bf16", "f16")], ids=str)
def test_a_pair_that_the_chip_lacks_is_refused(pair):
    with pytest.raises(PreskError, match=f"the unit `{pair[0]}` has no product of"):
        PROGRAM.compile("plain", realize=realization(*pair))


def test_a_plan_may_split_the_product_but_not_write_its_loops():
    rng = np.random.default_rng(6)
    x, w = lines(rng, "normal", "bf16", 12, 72), lines(rng, "normal", "bf16", 40, 72)

    def planned(**layout):
        plan = {"realization": realization("h100"), "layout": {"Layer.apply/%3": layout}}
        return PROGRAM.compile("Layer.apply", plan=plan, threads=2)({"w": w.T}, x)

    split = planned(form="packed", split={"depth": 0, "workers": 2})
    assert same_bytes(split, simulated("h100", "bf16", "bf16", x[:, None], w))
    with pytest.raises(PreskError, match="only the packed form"):
        planned(tile=[4, 8])
    with pytest.raises(PreskError, match="no layouts to choose among"):
        nests_of(PROGRAM.compile("Layer.apply", realize=realization("h100")).pipeline, {"M": 2})


@pytest.mark.parametrize("backend", ["kernel", "native"])
def test_scaled_fp8_multiplies_its_elements_and_then_its_scales(backend):
    rng = np.random.default_rng(7)
    a, b = (rng.standard_normal((count, 70), np.float32) for count in (5, 20))
    scales = [abs(x).max() / np.float32(448) for x in (a, b)]
    x, y = (representable(x / scale, "f8e4m3") for x, scale in zip((a, b), scales, strict=True))
    expected = simulated("h100", "f8e4m3", "f8e4m3", x[:, None], y) * scales[0] * scales[1]
    fn = PROGRAM.compile("plain", realize=realization("h100", "fp8"), backend=backend)
    assert same_bytes(fn(a, b), expected)
    with pytest.raises(PreskError, match="h100"):
        PROGRAM.compile("plain", realize=realization("h100", "mxfp8"))
