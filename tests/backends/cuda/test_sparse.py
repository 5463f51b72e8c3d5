"""Draws, scatters, sorting and gathered matrices give the CPU's bytes."""

import pytest

import presk
from tests.support.experts import FORMS, plain, results

DIMS = {"T": 40, "E": 5, "D": 13, "F": 20}
SPARSE = """
fn all(k : key, x : ℝ[edge: 300, c: 5]) uses Rand =
  let at = randint(k, 40, like = x[c: 0])
  let (top, places) = top_k(axis edge, best: 7, x * normal(k, like = x))
  let both = scatter_max(axis edge, node: 41, x, at) * scatter_mean(axis edge, node: 41, x, at + 1)
  sum(sin(both)) + sum(top * gather(axis edge, sort(axis c, x), places - 1))"""


@pytest.mark.parametrize("form", FORMS)
def test_gathered_matrices(gpu, form):
    assert results(form, DIMS, device="cuda") == plain(form, DIMS)


def test_draws_scatters_and_sorting(gpu):
    def as_bytes(**how):
        f = presk.loads(SPARSE).compile("all", realize="f32", **how)
        value, (gradient,) = f.value_and_grad(*f.inputs().values(), wrt=(1,))
        return value.tobytes(), gradient.tobytes()

    assert as_bytes(device="cuda") == as_bytes(backend="kernel")
