"""An objective has the value and the gradient of the whole batch, however that is cut."""

import json
import warnings

import numpy as np
import pytest

import presk
from presk.running.train.objective import Objective
from presk.running.train.pooling import pool
from presk.running.train.step import pooling_of
from tests.running.train.runs import first_moments
from tests.support.models import EXAMPLES

SOURCE = """
dim B
type Rows = ℝ[batch: B, seq: 3]
module Net {
  param w : ℝ[2, seq: 3]  init = normal(std = 1.0)
  param b : ℝ[seq: 3]     init = normal(std = 1.0)
  fn apply(x : ℝ[batch: B, 2]) -> Rows = tanh(x · w + b)
  fn size() -> ℝ[] = sum(w^2)
}
fn ratio(a : ℝ[...], m : ℝ[...]) -> ℝ[] = sum(a * m) / max(sum(m), 1)
fn both(a : Rows, m : Rows) -> (ℝ[], ℝ[]) = (sum(a * m), sum(m))
fn loss(θ : params Net, x : ℝ[batch: B, 2], m : Rows) -> ℝ[] =
  let y = Net.apply(θ, x)
  let l = (y - 0.5)^2
  BODY
"""
RUNNING = "λ ((s, n), (a, k)). ((s + sum(a * k), n + sum(k)), a)"
# Each with the rounds over the shards that it needs before the gradient's.
QUOTIENTS = {
    "sum(l * m) / sum(m)": 1,
    "3 * sum(l * m) / (2 * sum(m) + 0.5)": 1,
    "sum(l * m) * (1 / max(sum(m), 5))": 1,
    "mean(l * m) / mean(m)": 1,
    "let n = sum(m)\n  where(n > 0, sum(l * m) / n, 0)": 1,
    "ratio(l, m) + 0.5 * ratio(abs(y), 1 - m) + ratio(Net.size(θ), 2)": 1,
    "let (s, n) = both(l, m)\n  s / n + mean(y) + 0.1 * Net.size(θ)": 1,
    "(λ a. sum(a * m) / sum(m))(l)": 1,
    "sum(l * (m / sum(m)))": 1,
    "ein[](l * m) / sum(sum(axis seq, m))": 1,
    "sum(axis seq, l) · sum(axis seq, m) / sum(m)": 1,
    "mean(sum(axis batch, l * m) / sum(axis batch, m))": 1,
    "1 - 2 * sum(y * m) / (sum(y^2) + sum(m))": 1,
    "sqrt(sum(l * m) / sum(m))": 2,
    "sum(merge(axis batch, axis seq, l * m)) / sum(m)": 1,
    f"let ((s, n), _) = scan(axis seq, {RUNNING}, (real(0), real(0)), (l, m))\n  s / n": 1,
}
OTHERS = {
    "sum(l)": 0,
    "sum(l) / 8 + mean(y) + Net.size(θ)": 0,
    "sum(l) / sum(real(positions(batch: B))^0)": 1,
    "sum(l) / sum(ones(batch: B)) + sum(y) / sum(ones(like = y))": 1,
    "mean(axis (batch, seq), flip(axis seq, l) * m) / sum(m)": 1,
    "sum(transpose(rename(axis batch, other, [l, m])) ^ 1.5) / sum(repeat(axis seq, 2, m))": 1,
    "ein[](l * m * y) / sum(m)": 1,
    "mean(l) * mean(y)": 1,
    "sum(map(axis batch, λ (a, k). sum(a * k) / (mean(a) + 1), (l, m))) / sum(m)": 1,
    "sum(grad(λ z. sum(Net.apply(θ, z)^2))(x)^2)": 0,
    "sum(sum(axis batch, map(axis batch, λ a. grad(λ p. sin(Net.size(p) * sum(a)))(θ), l))^2)": 1,
    "mean(l * (m - mean(axis batch, m))^2)": 1,
}
X = np.random.default_rng(0).normal(size=(8, 2))
# Samples 2 and 3, and the last one, score nothing.
M = np.array([[1, 1, 1], [1, 0, 1], [0] * 3, [0] * 3, [0, 1, 0], [0] * 3, [1, 0, 0], [0] * 3], "d")


def program(body, length=None):
    source = SOURCE.replace("BODY", body)
    return presk.loads(source.replace("dim B", f"const B = {length}") if length else source)


def stepped(prog, replicas, backend="kernel", **settings):
    """With β₁ = 0, the first moment is the gradient."""
    run = {"objective": "loss", "data": (X, M), "batch": 8, "shuffle": False, "backend": backend}
    trainer = prog.trainer(replicas=replicas, optimizer={"betas": (0, 0.5)}, **run, **settings)
    return trainer, trainer.params, next(trainer)["loss"]


def assert_is_the_whole(body, trainer, start, loss, tolerance=1e-12):
    whole = program(body).compile("loss", backend="kernel")
    value, gradient = whole.value_and_grad(start, X, M)
    assert loss == pytest.approx(float(value), rel=tolerance)
    for found, expected in zip(first_moments(trainer), gradient.values(), strict=True):
        np.testing.assert_allclose(np.asarray(found, float), expected, rtol=0, atol=10 * tolerance)
    held_out = float(whole(trainer.params, X[:7], M[:7]))
    assert trainer.evaluate((X[:7], M[:7])) == pytest.approx(held_out, rel=tolerance)


@pytest.mark.parametrize(("body", "rounds"), (QUOTIENTS | OTHERS).items())
def test_shards_and_held_out_batches_add_up_to_the_whole(body, rounds):
    trainer, start, loss = stepped(program(body), 4)
    assert_is_the_whole(body, trainer, start, loss)
    assert len(pooling_of(trainer.compiler, trainer.plan.objective).pooled.rounds) == rounds


@pytest.mark.parametrize("body", QUOTIENTS)
def test_so_do_those_of_a_fixed_length(body):
    assert_is_the_whole(body, *stepped(program(body, length=2), 4))


@pytest.mark.parametrize(
    ("backend", "options"), [("interp", {}), ("native", {"remat": "recompute", "opt": True})]
)
def test_every_backend_pools(backend, options):
    body = "sqrt(ratio(l, m)) + mean(sum(axis batch, l * m) / sum(axis batch, m))"
    assert_is_the_whole(body, *stepped(program(body), 4, backend, **options))


def test_a_count_is_not_rounded_to_bf16():
    x, m = np.tile(X, (43, 1)), np.ones((344, 3))
    m[0, :2] = 0
    run = {"objective": "loss", "data": (x, m), "batch": 344, "realize": "mixed"}
    trainer = program("sum(l^0 * m) / sum(m)").trainer(replicas=2, backend="kernel", **run)
    assert next(trainer)["loss"] == pytest.approx(1, rel=1e-6)


def test_a_sum_over_its_fixed_length_is_a_mean():
    assert_is_the_whole("mean(l)", *stepped(program("sum(l) / (3 * B : ℝ)", length=2), 4))


@pytest.mark.parametrize("body", ["mean(l)", "2 * mean(sum(axis seq, l)) + Net.size(θ)"])
def test_a_mean_runs_as_it_is_written(body):
    trainer, *_ = stepped(program(body), 2)
    assert pooling_of(trainer.compiler, trainer.plan.objective).pooled is None


@pytest.mark.parametrize(
    "body",
    [
        "mean((y - mean(axis batch, y))^2)",
        "sum(l * exp(y) / sum(exp(y)))",
        "sum(l * softmax(axis batch, y))",
        "mean(maximum(axis batch, l))",
        "mean(ein[batch, batch2](y * l))",
        "mean(l * flip(axis batch, y))",
        "mean(l * log_softmax(axis (batch, seq), y))",
        "mean(logsumexp(axis batch, l))",
        "mean(grad(λ z. mean(Net.apply(θ, z)^2))(x)^2)",
        "mean(map(axis batch, λ a. mean(a * y), l))",
        "mean(custom_grad(λ a. sum(a), λ (a, _, d). d * ones(like = a), l))",
        "mean(solve_triangular(exp(offsets(batch: B)), l))",
    ],
)
def test_what_mixes_samples_is_named_and_sees_one_shard(body):
    with pytest.warns(UserWarning, match="in `loss`, which sees one shard at a time"):
        _, start, loss = stepped(program(body), 2)
    whole = program(body).compile("loss", backend="kernel")
    assert loss == pytest.approx((whole(start, X[:4], M[:4]) + whole(start, X[4:], M[4:])) / 2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        stepped(program(body), 1)


def test_a_realization_still_types_the_functions_that_pool(tmp_path):
    body = "ratio(l, m)"
    prog = program(body)
    sites = stepped(prog, 1)[0].gradient.pipeline.final["ratio.bwd"].body
    (product,) = [let for let in sites if getattr(let.op, "name", "") == "mul"]
    for storage, is_exact in (({}, True), ({f"ratio.bwd/{product.var}": "bf16"}, False)):
        realization = {"default": "f64", "functions": {"ratio.bwd": "f64"}, "storage": storage}
        (tmp_path / "r.json").write_text(json.dumps(realization))
        one, four = (stepped(prog, n, realize=f"@{tmp_path / 'r.json'}")[0] for n in (1, 4))
        np.testing.assert_allclose(first_moments(four)[0], first_moments(one)[0], rtol=1e-12)
        assert (
            np.allclose(first_moments(four)[0], first_moments(stepped(prog, 1)[0])[0], 1e-9, 0)
            == is_exact
        )


@pytest.mark.parametrize("name", ["alibi", "bert", "digits", "gpt", "gru", "oscillator", "resnet"])
def test_no_example_mixes_and_only_the_masked_one_pools(name):
    checked = presk.load(EXAMPLES / f"{name}.psk").checked
    pooling = pool(checked.core, Objective.of(checked.entry("loss")))
    assert (pooling.mixing, bool(pooling.pooled)) == ((), name == "bert")
