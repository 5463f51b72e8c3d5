"""The points of a space, their order, and their keys."""

from dataclasses import replace

import pytest

from presk.backends.cpu.layout.decisions import Layout, Split
from presk.backends.cpu.layout.ir import For, Read, Write, variables, walk
from presk.backends.cpu.layout.plan import NestKind, Pattern
from presk.backends.cpu.layout.plan_file import layout_of_key, read_layout
from presk.backends.cpu.layout.rules import Geometry
from presk.backends.cpu.layout.space import baseline, space
from presk.running.call.nests import fusions_of, nests_of
from presk.types.formats import Format
from tests.backends.cpu.layout.plans import ATTENTION, DENSE, PRODUCTS, call_of

GEMM = Geometry(Pattern(NestKind.CONTRACTION, is_dot=True), Format.F32, (1024, 1024), (1024,))


def nests(source, entry, **dims):
    call = call_of(source, entry, dims, realize="f32")
    return nests_of(call.pipeline, call.dims)


@pytest.mark.parametrize(
    ("which", "workers", "count"),
    [("full", 10, 1333), ("full", 2, 800), ("small", 2, 106), ("calib", 2, 230)],
)
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_the_size_of_a_large_products_space(which, workers, count, vector_bytes):
    assert len(space(GEMM, which, workers, vector_bytes, packed=False)) == count


def test_the_order_of_a_space():
    keys = [point.key for point in space(GEMM, "full", 4, 32)]
    default = "form=tiled,tile=1x8,kblock=none,order=IJ,lanes={},split={},pack=no"
    splits = ["none", "(0, 2)", "(0, 4)", "(1, 2)", "(1, 4)"]
    assert keys[:10] == [
        default.format(1, "none"),
        *(default.format(8, split) for split in splits),
        *(f"form=row-wise,lanes=1,split={split}" for split in splits[:3]),
        "form=tiled,tile=1x1,kblock=none,order=IJ,lanes=1,split=none,pack=no",
    ]
    packed = [key.startswith("form=packed") for key in keys]
    assert packed == sorted(packed) and sum(packed) == 4 * len(splits)


def test_a_key_and_a_record_name_the_same_layout():
    layout = Layout("tiled", (2, 16), 128, "JKI", 8, Split(0, 2), pack=False)
    assert layout.key == "form=tiled,tile=2x16,kblock=128,order=JKI,lanes=8,split=(0, 2),pack=no"
    for point in space(GEMM, "full", 2, 32):
        assert layout_of_key(point.key) == point == read_layout(point.as_json())


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"kept": (8, 12)}, "form=row-wise,lanes=1"),
        ({"kept": (8, 12), "dtype": Format.BF16}, "tile=1x1,kblock=none,order=IJ,lanes=1"),
        ({"dtype": Format.F64}, "tile=1x8,kblock=none,order=IJ,lanes=4"),
        ({"pattern": Pattern(NestKind.CONTRACTION)}, "tile=1x1,kblock=none,order=IJ,lanes=1"),
    ],
)
def test_the_default_layout(change, key):
    assert key in baseline(replace(GEMM, **change), 32).key


def test_an_entrys_nests_have_their_shapes_and_counts():
    found = nests(DENSE, "thrice", B=6)
    assert [(x.op, x.kind, x.shape, x.launches, x.takes_epilogue) for x in found] == [
        ("dot", "contraction", "[6, 32] [32, 32]", 3, True),
        ("add", "other", "[6, 32] [32]", 3, False),
    ]
    signature = "kernel dot (%0 : f32[rows: 6, 32], %1 : f32[32, 32]) -> %2 : f32[rows: 6, 32]"
    assert found[0].signature == signature


def test_the_loops_of_a_tile_have_the_known_counts():
    (nest,) = nests(PRODUCTS, "plain", I=64, K=128, J=64)
    (kernel,) = nest.kernels(Layout("tiled", (4, 16), "none", "IJ", 4, "none", pack=False), 16)

    def counts(block, runs):
        """The iterations of all loops, and the loads and stores."""
        iterations, accesses = 0, runs * sum(isinstance(x, Read | Write) for x in block)
        for loop in (x for x in block if isinstance(x, For)):
            trips = runs * kernel.extents[loop.axis] // loop.step
            inner = counts(loop.body, trips)
            iterations, accesses = iterations + trips + inner[0], accesses + inner[1]
        return iterations, accesses

    innermost = [x for x in walk(kernel.loops.body) if isinstance(x, For)][-1]
    assert counts(kernel.loops.body, 1) == (8272, 66560)
    assert len(variables(innermost.body)) == 24


def test_what_a_stated_layout_would_give_up():
    call = call_of(ATTENTION, "attend", {"T": 16}, realize="f32")
    scores = fusions_of(call.pipeline, call.dims)["attend/%4"]
    assert scores.clipped and scores.bytes == 2 * 16 * 16 * 4
    assert {"attend/%5", "attend/%6"} <= set(scores.sites)
    alone = call_of(PRODUCTS, "plain", {"I": 8, "K": 8, "J": 8})
    assert fusions_of(alone.pipeline, alone.dims) == {}


@pytest.mark.parametrize("length", [3, 4, 10**9])
def test_the_nests_of_a_scan_are_counted_without_unrolling_it(length):
    source = """dim T
    fn loss(w : ℝ[2, 2], h : ℝ[2], x : ℝ[time: T, 2]) =
      let (last, all) = scan(axis time, λ (h, v). (tanh(h · w + v), h), h, x)
      sum(last) + sum(sin(all))
    fn slope(w : ℝ[2, 2], h : ℝ[2], x : ℝ[time: T, 2]) = grad(λ p. loss(p, h, x))(w)"""
    pipeline = call_of(source, "slope", {"T": 1}).pipeline
    counts = {nest.op: nest.launches for nest in nests_of(pipeline, {"T": length})}
    assert counts["dot"] == counts["dot_vjp_r"] == length
