"""Statement L: every point of a space gives point 0's bits."""

import random
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from cython_kernels.host import VARIANTS
from presk.backends.cpu.layout import rewrites
from presk.backends.cpu.layout.decisions import Layout, Split
from presk.backends.cpu.layout.ir import For
from presk.backends.cpu.layout.space import point_zero
from presk.running.call.points import Points, timed_in_turns
from tests.backends.cpu.layout.plans import (
    WORKERS,
    captured,
    differing,
    random_program_changes,
    whole_space,
)

SMALL = [
    ("plain", "f32", {"I": 2, "K": 32, "J": 4}),
    ("plain", "bf16", {"I": 2, "K": 32, "J": 4}),
    ("scores", "f64", {"B": 3, "I": 2, "K": 5, "J": 8}),
    ("weights", "f64", {"B": 2, "I": 3, "K": 32, "J": 5}),
    ("vector", "f32", {"K": 7, "J": 16}),
    ("twice", "bf16", {"B": 2, "I": 7, "K": 3, "J": 9}),
    ("rows", "f32", {"B": 2, "I": 5, "J": 37}),
    ("columns", "f64", {"B": 3, "I": 19, "J": 5}),
    ("plain", "f16", {"I": 2, "K": 32, "J": 4}),
    ("totals", "bf16", {"B": 5, "I": 3, "J": 7}),
]


@pytest.mark.parametrize(("entry", "realize", "dims"), SMALL, ids=lambda x: str(x)[:12])
def test_the_whole_space_of_a_small_nest(entry, realize, dims):
    nest, operands = captured(entry, realize, **dims)
    layouts = whole_space(nest)
    assert len(layouts) > 3
    assert differing(nest, operands, layouts, "native") == []
    assert differing(nest, operands, layouts, "kernel") == []


@pytest.mark.parametrize("realize", ["f32", "bf16"])
def test_every_tile_and_order_on_the_interpreter(realize):
    nest, operands = captured("plain", realize, I=8, K=32, J=32)
    layouts = [x for x in whole_space(nest) if x.split == "none"]
    assert len({x.tile for x in layouts if x.tile}) == 10
    assert differing(nest, operands, layouts, "kernel") == []


@pytest.mark.parametrize(
    ("entry", "realize", "dims"),
    [
        ("plain", "f32", {"I": 212, "K": 640, "J": 592}),
        ("scores", "f32", {"B": 3, "I": 36, "K": 128, "J": 48}),
        ("weights", "f64", {"B": 2, "I": 20, "K": 256, "J": 48}),
    ],
)
def test_a_sample_of_a_large_nest(entry, realize, dims):
    nest, operands = captured(entry, realize, **dims)
    zero, *others = whole_space(nest)
    packed = [x for x in others if x.form == "packed"]
    sample = [zero, *random.Random(entry).sample(others, 6), *packed]
    assert differing(nest, operands, sample, "native") == []


def test_point_zero_is_one_chain_of_fused_multiply_adds():
    nest, (a, b) = captured("plain", "f64", I=2, K=9, J=8)
    expected = np.zeros((2, 8))
    for i, j, k in np.ndindex(2, 8, 9):
        expected[i, j] = float(Fraction(a[i, k]) * Fraction(b[k, j]) + Fraction(expected[i, j]))
    ran = Points(nest, (a, b), WORKERS).run(point_zero(nest.geometry))
    assert ran.output == expected.tobytes() and len(timed_in_turns([ran], 2)[0]) == 2


@pytest.mark.parametrize(
    ("isa", "backend"), [*((isa, "native") for isa in VARIANTS[1:]), (VARIANTS[0], "llvm")]
)
def test_lanes_give_the_same_bits_under_every_compiler(isa, backend, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", isa)
    nest, (a, b) = captured("plain", "f32", I=4, K=64, J=16)
    # A product too small to hold rounds to −0, which a careless broadcast or start would lose.
    a, b = a.copy(), b.copy()
    a[0], b[:, 0] = -1e-30, 1e-30
    wide = [Layout(tile=(2, 16), kblock=32, order="KJI"), Layout(tile=(1, 8), lanes=4)]
    assert differing(nest, (a, b), [point_zero(nest.geometry), *wide], backend) == []


@pytest.mark.parametrize("backend", ["native", "kernel"])
def test_a_layout_that_adds_in_another_order_is_caught(backend, monkeypatch):
    def interleaved(loops):
        """The loops over the k-blocks and through one, exchanged: the same terms, reordered."""

        def exchanged(block):
            return tuple(
                For({2: 3, 3: 2}.get(x.axis, x.axis), exchanged(x.body), x.step)
                if isinstance(x, For)
                else x
                for x in block
            )

        right = k_blocked(loops)
        return replace(right, body=exchanged(right.body))

    k_blocked = rewrites.k_blocked
    monkeypatch.setattr(rewrites, "k_blocked", interleaved)
    nest, operands = captured("plain", "f32", I=2, K=64, J=4)
    layouts = [point_zero(nest.geometry), Layout(tile=(1, 4), kblock=32, split=Split(0, 2))]
    rewrites.contraction.cache_clear()
    try:
        assert differing(nest, operands, layouts, backend) == [layouts[1].key]
    finally:
        rewrites.contraction.cache_clear()


def test_random_programs_keep_their_bits_under_random_plans():
    assert [seed for seed in range(24) if random_program_changes(seed, "kernel")] == []
