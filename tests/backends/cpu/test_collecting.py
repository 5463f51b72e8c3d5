"""A long scatter of rows has no table of `f64`, and the bits of one that has."""

import numpy as np
import pytest

import presk
from cython_kernels.host import VARIANTS
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.program import Collected, launches

SOURCE = """
const V = 4200
dim D
dim B
type Table = ℝ[v: V, d: D]
type Ids = idx[V][b: B, k: 3]

fn plain(table : Table, ids : Ids, y : ℝ[b: B, k: 3, d: D]) =
  grad(λ t. sum(embed(t, ids) * y))(table)
fn bags(table : Table, ids : Ids, y : ℝ[b: B, d: D]) =
  grad(λ t. sum(sum(axis k, embed(t, ids)) * y))(table)
fn turned(table : Table, ids : Ids, y : ℝ[b: B, k: 3, d: D]) = ein[d, v](plain(table, ids, y))
fn tied(table : Table, ids : Ids, y : ℝ[b: B, d: D]) =
  grad(λ t. sum(sum(axis k, embed(t, ids)) * y) + sum(t^2))(table)
"""
ENTRIES = ["plain", "bags", "turned", "tied"]
SIZES = {"V": 4200, "D": 83, "B": 1500}


def arguments(fn, dims):
    """Half of the indices meet in one row, and the last rows get none."""
    random = np.random.default_rng(0)
    table, ids, y = (x.shape for x in fn.inputs().values())
    chosen = random.integers(0, max(1, dims["V"] - 9), ids) * random.integers(0, 2, ids)
    table, y = (random.standard_normal(shape, np.float32) for shape in (table, y))
    return table, chosen, y * np.exp2(random.integers(-20, 20, y.shape)).astype(np.float32)


def compiled(entry, sizes, realize="f32", **how):
    dims = {name: n for name, n in sizes.items() if name != "V"}
    return presk.loads(SOURCE, {"V": sizes["V"]}).compile(entry, realize=realize, dims=dims, **how)


def result(entry, dims, realize="f32", **how):
    fn = compiled(entry, dims, realize, **how)
    return fn(*arguments(fn, dims)).tobytes()


def test_each_row_is_the_rounded_sum_of_its_terms_in_f64():
    fn = compiled("plain", SIZES, threads=3)
    table, ids, y = arguments(fn, SIZES)
    totals = np.zeros(table.shape)
    for row, term in zip(ids.ravel(), y.reshape(ids.size, -1), strict=True):
        totals[row] += term
    assert fn(table, ids, y).tobytes() == totals.astype(np.float32).tobytes()


@pytest.mark.parametrize("realize", ["f32", "bf16"])
@pytest.mark.parametrize("entry", ENTRIES)
def test_the_bits_are_those_of_the_scatter_as_it_is_written(entry, realize):
    expected = result(entry, SIZES, realize, backend="kernel", merge=False)
    for how in ({"backend": "kernel"}, {"threads": 1}, {"threads": 3}):
        assert result(entry, SIZES, realize, **how) == expected


@pytest.mark.parametrize("isa", VARIANTS[1:])
def test_on_other_instruction_sets(isa, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", isa)
    assert result("plain", SIZES) == result("plain", SIZES, backend="kernel", merge=False)


@pytest.mark.parametrize("dims", [{"D": 0}, {"D": 1}, {"D": 128}, {"V": 1}, {"V": 20_000}], ids=str)
def test_empty_and_large_sizes(dims):
    expected = result("bags", SIZES | dims, backend="kernel", merge=False)
    for how in ({"backend": "kernel"}, {"threads": 2}):
        assert result("bags", SIZES | dims, **how) == expected


@pytest.mark.parametrize("entry", ENTRIES)
def test_no_table_of_f64_gets_memory(entry):
    dims = {"V": 50_000, "D": 64, "B": 2000}
    host = compiled(entry, dims, backend="kernel").pipeline.host(dims)
    routines = [step.routine for launch, _ in launches(host.body) for step in launch.steps]
    assert any(isinstance(routine, Collected) for routine in routines)
    tables = 1.25 if entry == "tied" else 0.25
    assert arena_of(host, dims).size < tables * dims["V"] * dims["D"] * 4
