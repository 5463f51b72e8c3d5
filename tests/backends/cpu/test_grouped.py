"""A product with gathered matrices copies none, and has the bits of one that does."""

import pytest

from cython_kernels.host import VARIANTS
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.program import Grouped, launches
from presk.running.call.nests import nests_of
from tests.support.experts import FORMS, plain, program, results
from tests.support.sums import tiny_pieces

SMALL = {"T": 150, "E": 5, "D": 13, "F": 70}


@pytest.mark.parametrize("realize", ["f32", "bf16"])
@pytest.mark.parametrize("form", FORMS)
def test_all_three_products_are_grouped_and_no_matrix_is_copied(form, realize):
    dims = {"T": 512, "E": 8, "D": 64, "F": 64}
    f = program(form).compile("f", backend="kernel", realize=realize, dims=dims)
    host = f.pipeline.value_vjp((0, 1)).host(dims)
    routines = [step.routine for launch, _ in launches(host.body) for step in launch.steps]
    assert sorted(bool(x.terms) for x in routines if isinstance(x, Grouped)) == [0, 0, 1]
    assert arena_of(host, dims).size < 512 * 64 * 64 * 4 / 4


@pytest.mark.parametrize("realize", ["f32", "f64", "bf16", "f16"])
@pytest.mark.parametrize("form", FORMS)
def test_the_bits_are_those_of_the_plain_meaning(form, realize):
    expected = plain(form, SMALL, realize=realize)
    for how in ({"backend": "kernel"}, {"threads": 1}, {"threads": 3}):
        assert results(form, SMALL, realize=realize, **how) == expected


@pytest.mark.parametrize("isa", VARIANTS[1:])
def test_on_other_instruction_sets(isa, monkeypatch):
    monkeypatch.setenv("PRESK_ISA", isa)
    assert results("up", SMALL) == plain("up", SMALL)


@pytest.mark.parametrize(
    "dims",
    [
        {"T": 0},
        {"T": 1},
        {"D": 0},
        {"F": 0},
        {"T": 5, "E": 2, "D": 400, "F": 390},  # Beyond a block.
        {"T": 8300, "E": 300, "D": 2, "F": 3},  # Sorted in two turns, by two digits.
        {"T": 8300, "E": 3, "D": 2, "F": 3},  # The gradient of the matrices adds in f64.
    ],
    ids=str,
)
@pytest.mark.parametrize("form", ["up", "down"])
def test_empty_and_large_sizes(form, dims):
    assert results(form, SMALL | dims, threads=2) == plain(form, SMALL | dims)


def test_long_sums_are_taken_in_their_pieces():
    with tiny_pieces():
        assert results("down", SMALL, threads=2) == plain("down", SMALL)


def test_a_plan_leaves_the_grouped_products_alone():
    f = program("up").compile("f", backend="kernel", realize="bf16", dims=SMALL)
    planned = {nest.op for nest in nests_of(f.pipeline.value_vjp((0, 1)), SMALL)}
    assert "sum" in planned and planned.isdisjoint({"ein", "gather", "scatter_add"})
