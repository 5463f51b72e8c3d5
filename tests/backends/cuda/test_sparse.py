"""Draws, scatters, sorting and gathered matrices give the CPU's bytes."""

import re

import pytest

import presk
from presk.backends.cuda import groups, modules
from presk.backends.cuda.source import module_text
from tests.support.experts import plain, program, results
from tests.support.gpu.audit import loose
from tests.support.gpu.programs import differing, texts_of
from tests.support.random_programs.program import SUITE, generate
from tests.support.sums import tiny_pieces

DIMS = {"T": 40, "E": 5, "D": 17, "F": 20}
SPARSE = """
fn all(k : key, x : ℝ[edge: 300, c: 5]) uses Rand =
  let at = randint(k, 40, like = x[c: 0])
  let (top, places) = top_k(axis edge, best: 7, x * normal(k, like = x))
  let both = scatter_max(axis edge, node: 41, x, at) * scatter_mean(axis edge, node: 41, x, at + 1)
  sum(sin(both)) + sum(top * gather(axis edge, sort(axis c, x), places - 1))"""


def text_of(form, dims, realize="f32"):
    f = program(form).compile("f", realize=realize, dims=dims, device="cuda")
    return module_text(texts_of(f.pipeline.value_vjp((0, 1)), dims))


@pytest.mark.parametrize(("form", "realize"), [("up", "f32"), ("down", "f64"), ("heads", "bf16")])
def test_gathered_matrices_run_in_tiles(gpu, form, realize):
    assert text_of(form, DIMS, realize).count("Group().") == 3
    assert results(form, DIMS, realize=realize, device="cuda") == plain(form, DIMS, realize=realize)


@pytest.mark.parametrize(
    "dims",
    [{"T": 2}, {"T": 3, "D": 0}, {"T": 9, "E": 2, "D": 35, "F": 130}, {"T": 600, "E": 2}],
    ids=["few rows", "empty", "several tiles", "several windows"],
)
def test_gathered_matrices_of_other_sizes(gpu, dims):
    assert results("up", DIMS | dims, device="cuda") == plain("up", DIMS | dims)


@pytest.mark.parametrize("terms", [7, 30])
def test_gathered_matrices_in_long_sums(gpu, terms):
    with tiny_pieces(terms):
        assert results("down", DIMS, device="cuda") == plain("down", DIMS)


def test_the_tiles_build_strictly_and_spill_nothing():
    built = modules.build(text_of("down", DIMS), 90)
    assert not loose(built.ptx) and set(re.findall(r"(\d+) bytes spill", built.log)) == {"0"}


def test_draws_scatters_and_sorting(gpu):
    def as_bytes(**how):
        f = presk.loads(SPARSE).compile("all", realize="f32", **how)
        value, (gradient,) = f.value_and_grad(*f.inputs().values(), wrt=(1,))
        return value.tobytes(), gradient.tobytes()

    assert as_bytes(device="cuda") == as_bytes(backend="kernel")


def test_random_programs_with_every_product_in_groups(gpu, monkeypatch):
    monkeypatch.setattr(groups, "FEWEST_LINES", 0.01)
    monkeypatch.setattr(groups, "FEWEST_COLUMNS", 1)
    seeds = [seed for seed in SUITE if re.search(r"ein.*gather\(", generate(seed).text)]
    assert seeds and not differing(seeds)
