"""The named chip's instructions, and their emulation on another, give the CPU's bytes."""

import re
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import presk
from presk.backends.cuda import modules, products
from presk.backends.cuda.driver import gpu_at
from presk.backends.cuda.source import module_text
from presk.diag.warning import Remark
from tests.support import units
from tests.support.gpu.audit import loose
from tests.support.gpu.programs import differing, texts_of
from tests.support.random_programs.program import SUITE
from tests.support.sums import tiny_pieces
from tests.support.units import (
    KINDS,
    PAIRS,
    lines,
    on_a_unit,
    realization,
    same_bytes,
    seeds_with_products,
)

SOURCE = "dim M\ndim K\ndim N\nfn f(a : ℝ[i: M, k: K], b : ℝ[j: N, k: K]) = ein[i, j](a * b)"
quiet = pytest.mark.filterwarnings("ignore:.*emulates the unit")


def on_both(pair, a, b):
    program, realize = presk.loads(SOURCE), realization(*pair)
    cpu = program.compile("f", realize=realize, backend="kernel")
    return same_bytes(program.compile("f", realize=realize, device="cuda")(a, b), cpu(a, b))


def operands(pair, count, depth):
    rng = np.random.default_rng(0)
    return [
        np.concatenate([lines(rng, kind, name, count, depth) for kind in KINDS])
        for name in pair[1:]
    ]


@pytest.mark.parametrize("pair", [PAIRS[0], *PAIRS[3:6], PAIRS[-1]], ids="-".join)
def test_a_unit_gives_the_cpus_bytes_and_another_chip_says_that_it_emulates(gpu, pair):
    is_own = products.CHIPS[pair[0]] == gpu_at(0).architecture
    with nullcontext() if is_own else pytest.warns(Remark, match=f"emulates the unit `{pair[0]}`"):
        assert on_both(pair, *operands(pair, 4, 75))


@quiet
@pytest.mark.parametrize("pair", [PAIRS[1], PAIRS[-1]], ids=str)
def test_a_large_tile_on_an_a100(simulated, monkeypatch, pair):
    """It runs the A100's instruction, or emulates fp8."""
    monkeypatch.setattr(products, "CORE_TILES", products.CORE_TILES[-2:-1])
    monkeypatch.setattr(gpu_at(0), "architecture", 80)
    a, b = operands(pair, 22, 40)
    assert on_both(pair, a, b[::2])


@quiet
@pytest.mark.parametrize("tile", products.CORE_TILES, ids=str)
def test_each_tile_and_layout_of_stored_operands(gpu, monkeypatch, tile):
    """At the odd depth most lines are not aligned for a copy of 16 bytes."""
    source = """fn f{K : dim}(a : ℝ[i: 72, k: K], b : ℝ[j: 21, k: K], c : ℝ[k: K, n: 136]) =
      (ein[i, j](a * b), a · c, ein[n, j](c * b))"""
    rng, realize = np.random.default_rng(0), realization("h100") | {"default": "bf16"}
    compiled = partial(presk.loads(source).compile, "f", realize=realize)
    monkeypatch.setattr(products, "CORE_TILES", [tile])
    on_gpu, on_cpu = compiled(device="cuda"), compiled(backend="kernel")
    for depth in (48, 37):
        args = [rng.standard_normal(x) for x in [(72, depth), (21, depth), (depth, 136)]]
        assert [x.tobytes() for x in on_gpu(*args)] == [x.tobytes() for x in on_cpu(*args)]


def test_a_vector_times_itself_stays_on_the_unit(gpu):
    pytest.importorskip("mmasim")
    program, x = presk.loads("fn f(x : ℝ[70]) = x · x"), operands(PAIRS[3], 1, 70)[0][0]
    total = program.compile("f", realize=realization("h100"), device="cuda")(x)
    assert same_bytes(
        np.float32(total), units.simulated("h100", "bf16", "bf16", x[None], x[None])[0]
    )


@quiet
def test_random_programs(gpu):
    seeds = seeds_with_products(SUITE[:10])
    assert seeds and not differing(seeds[1:], on_a_unit)
    with tiny_pieces():
        assert not differing(seeds[:1], on_a_unit)


@pytest.mark.parametrize(
    ("pair", "architecture", "instruction"),
    [
        (PAIRS[0], 80, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"),
        (PAIRS[5], 90, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"),
        (PAIRS[-1], 90, "wgmma.mma_async.sync.aligned.m64n8k32.f32.e4m3.e5m2"),
        (PAIRS[-1], 80, None),
    ],
    ids=str,
)
def test_only_the_named_chip_is_given_the_instruction(pair, architecture, instruction):
    fn = presk.loads(SOURCE).compile("f", realize=realization(*pair), device="cuda")
    source = module_text(texts_of(fn.pipeline, dict.fromkeys("MKN", 4096)))
    built = modules.build(source, architecture)
    used = set(re.findall(r"\b(?:wg)?mma[\w.]*\.m\d+n[\w.]+", built.ptx))
    assert used == ({instruction} if instruction else set()) and not loose(built.ptx)
    if instruction:
        assert not any(each.spilled for each in built.resources.values())
    if instruction and instruction.startswith("wgmma"):
        assert "mma" not in modules.portable_ptx(source, architecture, built)
