"""Convolutions and both their gradients have the bits of the nests that they stand for."""

from dataclasses import replace

import numpy as np
import pytest

import presk
from cython_kernels.host import VARIANTS
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.program import Windowed, launches
from presk.lowering.schedule.ir import Effect, Kernel
from tests.support.convolutions import Convolution, Slide, drawn, plain, results
from tests.support.sums import tiny_pieces

SQUARE = Slide(9), Slide(11)
KINDS = {
    "dense": Convolution(SQUARE, 18, 70),
    "strided": Convolution((Slide(9, stride=2), Slide(20, 5, 3, 2)), 40, 17, inner_first=False),
    "pointwise": Convolution((Slide(7, 1, padding=(0, 0)),) * 2, 20, 35),
    "depthwise": Convolution((Slide(9, 5), Slide(19)), None, None, 21),
    "depthwise, channels last": Convolution(SQUARE, None, None, 21, channels_last=True),
    "grouped": Convolution(SQUARE, 3, 2, 18),
    "two groups": Convolution((Slide(40, dilation=3),), 20, 17, 2),
    "one channel": Convolution(SQUARE, 1, 5, batch=17),
}
# Each passes a limit of a block: of its rows, its depth, its filters, or what it copies.
LARGE = {
    "rows": Convolution((Slide(2500),), 3, 17),
    "depth": Convolution((Slide(4),), 300, 20, batch=1),
    "filters": Convolution((Slide(3, 7, padding=(3, 3)),), 33, 800, batch=1),
    "stretch": Convolution((Slide(6000, dilation=2700),), None, None, 5, batch=1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_of_a_window_is_stored_or_scattered(kind):
    f = presk.loads(KINDS[kind].source).compile("both", backend="kernel", realize="f32")
    host = f.pipeline.value_vjp((0, 1)).host({})
    routines = [step.routine for launch, _ in launches(host.body) for step in launch.steps]
    overlaps = [x.overlaps for x in routines if isinstance(x, Windowed) and x.overlaps]
    assert overlaps == [len(KINDS[kind].slides)]
    assert not any(isinstance(x, Kernel) and x.effect is Effect.SCATTER for x in routines)


def test_a_wide_window_takes_no_more_memory():
    def arena(taps):
        slides = (Slide(32, taps, padding=(taps // 2, taps // 2)),) * 2
        f = presk.loads(Convolution(slides, 8, 8).source).compile("both", backend="kernel")
        return arena_of(f.pipeline.value_vjp((0, 1)).host({}), {}).size

    assert arena(7) < 1.5 * arena(3)


@pytest.mark.parametrize("realize", ["f32", "f64"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_on_each_instruction_set(kind, realize, monkeypatch):
    source = KINDS[kind].source
    expected = plain(source, realize=realize)
    assert results(source, realize=realize, backend="kernel") == expected
    for isa in VARIANTS:
        monkeypatch.setenv("PRESK_ISA", isa)
        assert results(source, realize=realize, threads=3) == expected


@pytest.mark.parametrize("kind", ["dense", "depthwise"])
def test_narrow_operands(kind):
    source = KINDS[kind].source
    assert results(source, realize="bf16") == plain(source, realize="bf16")


@pytest.mark.parametrize("limit", LARGE)
def test_beyond_a_block(limit):
    assert results(LARGE[limit].source, threads=1) == plain(LARGE[limit].source)


@pytest.mark.parametrize("kind", ["dense", "depthwise"])
def test_long_sums_are_taken_in_their_pieces(kind):
    with tiny_pieces():
        assert results(KINDS[kind].source, threads=2) == plain(KINDS[kind].source)


@pytest.mark.parametrize("kind", ["strided", "depthwise"])
def test_an_infinite_filter_reaches_only_its_own_places(kind):
    program = presk.loads(KINDS[kind].source)
    fused, alone = (program.compile("f", realize="f32", merge=x) for x in (True, False))
    x, w = map(np.array, fused.inputs().values())
    w.flat[0] = np.inf
    seed = np.ones_like(fused(x, w))
    found, expected = (f.vjp(x, w, cotangent=seed, wrt=(0,))[1][0] for f in (fused, alone))
    assert np.isinf(expected).any() and found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("empty", ["batch", "inputs", "outputs", "groups"])
def test_an_empty_axis(empty):
    source = replace(KINDS["grouped"], **{empty: 0}).source
    assert results(source) == results(source, backend="kernel") == plain(source)


@pytest.mark.parametrize("seed", range(6))
def test_random_ones(seed):
    source = drawn(np.random.default_rng(seed)).source
    assert results(source, threads=2) == plain(source)
