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
    "patches": Convolution((Slide(12, 4, 4, padding=(0, 0)),) * 2, 3, 20),
}
TRANSPOSED = {
    "dense": Convolution((Slide(5, 4, padding=(2, 1), spread=2), Slide(6, spread=3)), 5, 18),
    "depthwise": Convolution((Slide(5, 4, spread=2),) * 2, None, None, 6),
}
# Each passes a limit of a block: of its rows, its depth, its filters, or what it copies.
LARGE = {
    "rows": Convolution((Slide(2500),), 3, 17),
    "depth": Convolution((Slide(4),), 300, 20, batch=1),
    "filters": Convolution((Slide(3, 7, padding=(3, 3)),), 33, 800, batch=1),
    "stretch": Convolution((Slide(6000, dilation=2700),), None, None, 5, batch=1),
}


def steps_of(source, realize="f32"):
    f = presk.loads(source).compile("both", backend="kernel", realize=realize)
    host = f.pipeline.value_vjp((0, 1)).host({})
    return [step for launch, _ in launches(host.body) for step in launch.steps]


@pytest.mark.parametrize("realize", ["f32", "bf16"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_gradient_of_a_window_is_stored_or_scattered(kind, realize):
    routines = [step.routine for step in steps_of(KINDS[kind].source, realize)]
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


@pytest.mark.parametrize(
    ("kind", "realize"), [("dense", "bf16"), ("depthwise", "bf16"), ("pointwise", "f16")]
)
def test_narrow_types(kind, realize):
    expected = plain(KINDS[kind].source, realize=realize)
    for backend in ("kernel", "native"):
        assert results(KINDS[kind].source, realize=realize, backend=backend) == expected


@pytest.mark.parametrize("kind", TRANSPOSED)
def test_a_transposed_one_skips_its_zeros(kind):
    source = TRANSPOSED[kind].source
    steps = [step for step in steps_of(source) if isinstance(step.routine, Windowed)]
    assert sorted(step.routine.lattices for step in steps) == [0, 2, 2]
    (gradient,) = (step for step in steps if step.routine.overlaps)
    periods = [slot.offset for slot in gradient.slots[5::4]]
    assert sorted(periods) == sorted(x.spread for x in TRANSPOSED[kind].slides)
    assert results(source, threads=2) == plain(source)
    with tiny_pieces():
        assert results(source, threads=2) == plain(source)


@pytest.mark.parametrize(("image", "filters"), [(1, np.inf), (1e-30, -1e-30)])
def test_the_zeros_of_a_transposed_one_count_where_they_show(image, filters):
    program = presk.loads(TRANSPOSED["dense"].source)
    native, interpreted = (
        program.compile("f", realize="f32", backend=x) for x in ("native", "kernel")
    )
    x, w = (
        np.full(np.shape(own), k, np.float32)
        for own, k in zip(native.inputs().values(), (image, filters), strict=True)
    )
    w[..., -1, -1] = abs(filters)  # Times a zero, it turns −0 into +0.
    found, expected = native(x, w), interpreted(x, w)
    assert np.array_equal(found, expected, equal_nan=True)
    assert np.array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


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
