"""The optimizer's formulas where f32 would cancel or overflow, against the same in binary64."""

import math

import numpy as np
import pytest

import presk
from presk.language.front.blocks import Schedule
from tests.running.train.runs import first_moments, folding
from tests.support.models import LINE_RUN, write_program

# The gradient is the sample itself.
SLOPE = presk.loads("""
dim B
module Slope {
  param w : ℝ[2]
  fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B] = x · w
}
fn loss(θ : params Slope, x : ℝ[batch: B, 2]) -> ℝ[] = mean(Slope.apply(θ, x))
""")


def sloped(size, **settings):
    data = np.array([[0.6, -0.8]]) * size
    run = {"objective": "loss", "data": data, "batch": 1, "steps": 6, "realize": "f32"}
    return SLOPE.trainer(**(run | {"backend": "kernel"} | settings))


@pytest.mark.parametrize("form", ["direct", "folded32"])
@pytest.mark.parametrize("size", [1e4, 1e9, 1e25, 1e37])
def test_a_clipped_gradient_has_the_stated_norm(size, form):
    trainer = sloped(size, adamw=form, optimizer={"grad_clip": 2.0, "betas": (0, 0.5)})
    assert next(trainer)["grad_norm"] == pytest.approx(size)
    np.testing.assert_allclose(first_moments(trainer)[0], [1.2, -1.6], rtol=1e-6)


@pytest.mark.parametrize("clip", [None, 1e30])
def test_a_second_moment_never_overflows_unseen(clip):
    with pytest.raises(presk.PreskError, match=r"step 1: the gradient's norm of 1e\+25"):
        next(sloped(1e25, optimizer={"grad_clip": clip}))


@pytest.mark.parametrize("beta", [0, 0.999, 0.9999, 0.99997])
def test_a_constant_gradient_moves_a_weight_by_the_rate(beta):
    trainer = sloped(1, optimizer={"lr": 1.0, "betas": (beta, beta), "eps": 0})
    for record in trainer:
        np.testing.assert_allclose(trainer.params["w"], [-record["step"], record["step"]], 1e-6)


@pytest.mark.parametrize("kind", ["linear", "cosine"])
def test_a_long_schedule_is_right_at_both_ends(tmp_path, kind):
    warmup, total = 3_000_000, 10_000_000
    source = LINE_RUN.replace("cosine(warmup = 2)", f"{kind}(warmup = {warmup})")
    rate = presk.load(write_program(tmp_path, source)).compile("adamw.lr", {}, "f32", "kernel")
    folded = folding("folded32", total, Schedule(kind, warmup), lr=0.25)
    for t in (1, warmup, total - 100, total - 1, total):
        done = max(t - warmup, 0) / (total - warmup)
        decay = 1 - done if kind == "linear" else (1 + math.cos(math.pi * done)) / 2
        # In binary64, the textbook's cosine keeps three digits of the last rate but one.
        expected = pytest.approx(0.25 * min(t / warmup, 1) * decay, rel=2e-3, abs=0)
        assert float(rate(t, total)) == expected
        assert folded(t)[2] == expected
