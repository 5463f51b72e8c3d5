"""An objective that returns `(loss, metrics)`, and `value_and_grad` with `has_aux`."""

import numpy as np
import pytest

import presk
from presk import PreskError
from tests.running.train.fed import SCORED, scores
from tests.support.models import finished, line_samples

X, Y = line_samples()
RUN = {"data": (X, Y), "batch": 6, "shuffle": False, "steps": 4, "optimizer": {"lr": 0.3}}
PROG = presk.loads(SCORED)


def returning(body, result):
    head = SCORED[: SCORED.index("fn size")]
    batch = "x : ℝ[batch: B, 2], y : ℝ[batch: B, 1]"
    start = "let error = Line.apply(θ, x) - y\n  let mse = mean(error^2)"
    return presk.loads(
        f"{head}fn loss(θ : params Line, {batch}) -> {result} =\n  {start}\n  {body}"
    )


@pytest.mark.parametrize("replicas", [1, 3])
@pytest.mark.parametrize("backend", ["kernel", "interp"])
def test_metrics_are_those_of_the_whole_batch_and_of_all_held_out_samples(backend, replicas):
    run = RUN | {"valid": (X, Y), "eval_every": 1, "backend": backend, "replicas": replicas}
    trainer = PROG.trainer(objective="loss", **run)
    assert trainer.metrics == ("rmse", "close", "size")
    before = trainer.params["w"]
    for record in trainer:
        held_out = scores(trainer.params["w"], X, Y)
        expected = scores(before, X[:6], Y[:6]) | {f"val_{x}": y for x, y in held_out.items()}
        assert {name: record[name] for name in expected} == pytest.approx(expected, rel=1e-13)
        assert set(record) == set(trainer.columns)
        before = trainer.params["w"]
    assert trainer.measure((X, Y)) == pytest.approx(held_out, rel=1e-13)


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("realize", ["f32", "mixed"])
def test_metrics_move_no_bit_of_the_weights(realize, replicas):
    run = RUN | {"backend": "kernel", "realize": realize, "replicas": replicas}
    scored, plain = (finished(PROG.trainer(objective=x, **run))[0] for x in ("loss", "plain"))
    assert scored == plain


@pytest.mark.parametrize("remat", ["store", "recompute"])
def test_a_metric_with_an_infinite_slope_or_value_stops_nothing(remat):
    prog = returning(
        "(mse, sqrt(mse - mse), log(mse * 0), real(1), mse)", "(ℝ[], ℝ[], ℝ[], ℝ[], ℝ[])"
    )
    trainer = prog.trainer(objective="loss", backend="kernel", remat=remat, **RUN)
    plain = PROG.trainer(objective="plain", backend="kernel", **RUN)
    assert finished(trainer)[0] == finished(plain)[0]
    assert trainer.metrics == ("metric", "metric_2", "metric_3", "mse")
    last = trainer.log[-1]
    assert [last[name] for name in trainer.metrics] == [0, -np.inf, 1, last["loss"]]


def test_a_metric_in_which_samples_meet_leaves_the_loss_whole():
    body = "let lr = mean(maximum(axis batch, error))\n  (sum(error^2), lr, mean((error - mse)^2))"
    prog = returning(body, "(ℝ[], ℝ[], ℝ[])")
    run = RUN | {"objective": "loss", "backend": "kernel"}
    with pytest.warns(UserWarning, match="a metric takes `maximum` in `loss` of one shard"):
        cut = next(prog.trainer(replicas=2, **run))
    whole = next(prog.trainer(**run))
    for name in ("loss", "grad_norm", "lr", "metric"):
        assert cut[name] == pytest.approx(whole[name], rel=1e-13)
    assert cut["lr_2"] < whole["lr_2"]


def test_a_metric_is_a_scalar():
    with pytest.raises(PreskError, match=r"each metric must be an `ℝ\[\]`"):
        returning("(mse, error)", "(ℝ[], ℝ[batch: B, 1])").trainer(objective="loss", **RUN)


@pytest.mark.parametrize("backend", ["kernel", "interp"])
def test_has_aux_gives_the_whole_result_and_the_gradient_of_its_first(backend):
    result = "(ℝ[], (ℝ[batch: B, 1], idx[2][batch: B], ℝ[]))"
    prog = returning("(mse, (error, argmax(x), sqrt(mse - mse)))", result)
    fn, w = prog.compile("loss", backend=backend), np.array([[0.5], [-1.0]])
    (loss, (error, best, zero)), (dw, dy) = fn.value_and_grad(
        {"w": w}, X, Y, wrt=(0, "y"), has_aux=True
    )
    assert loss == fn({"w": w}, X, Y)[0] and zero == 0
    assert np.array_equal(best, X.argmax(1)) and np.allclose(error, X @ w - Y, rtol=1e-14)
    assert np.allclose(dw["w"], X.T @ error / 5, rtol=1e-14) and np.allclose(
        dy, -error / 5, rtol=1e-14
    )
    with pytest.raises(PreskError, match="only a scalar") as caught:
        fn.value_and_grad({"w": w}, X, Y)
    assert "has_aux" in caught.value.found[0].help
    with pytest.raises(PreskError, match="`has_aux` needs"):
        PROG.compile("plain", backend=backend).value_and_grad({"w": w}, (X, Y), has_aux=True)


def test_has_aux_under_an_open_prefix():
    fn = presk.loads("fn f(x : ℝ[..., 2]) = (sum(x * x), exp(x))").compile("f", backend="kernel")
    (value, aux), slope = fn.value_and_grad(X, has_aux=True)
    assert np.array_equal(slope, 2 * X) and np.allclose(aux, np.exp(X)) and value == np.sum(X * X)


@pytest.mark.filterwarnings("ignore:the samples of a batch meet")
@pytest.mark.parametrize("replicas", [1, 2])
def test_metrics_move_no_buffer(replicas):
    prog = presk.loads("""
import "std/nn.psk" as nn
dim B
module Net {
  use first : nn.Linear{2, 3}
  use norm  : nn.BatchNorm1d{3}
  fn apply(x : ℝ[batch: B, 2]) = norm.apply(first.apply(x))
}
module Counting {
  param w : ℝ[2]  init = ones
  buffer seen : ℝ[]
  fn apply(x : ℝ[batch: B, 2]) =
    update seen = seen + sum(ones(batch: B))
    x · w
}
fn plain(θ : params Net, x : ℝ[batch: B, 2]) = mean((Net.apply(θ, x) - 1)^2)
fn scored(θ : params Net, x : ℝ[batch: B, 2]) = (plain(θ, x), sqrt(mean(abs(x))))
fn counts(θ : params Counting, x : ℝ[batch: B, 2]) = mean(Counting.apply(θ, x)^2)
""")
    run = RUN | {"data": X, "backend": "kernel", "replicas": replicas}
    scored, plain = (finished(prog.trainer(objective=x, **run))[0] for x in ("scored", "plain"))
    assert scored == plain
    list(counting := prog.trainer(objective="counts", **run))
    assert counting.params["seen"] == 4 * 6


def test_aux_may_differentiate_what_the_loss_does_not_read():
    fn = presk.loads("""
fn both(x : ℝ[2]) = (sum(x^2), sum(x^3))
fn cubes(x : ℝ[2]) =
  let (_, b) = both(x)
  b
fn f(x : ℝ[2]) =
  let (a, _) = both(x)
  (a, grad(λ y. cubes(y))(x))
""").compile("f", backend="kernel")
    (value, aux), slope = fn.value_and_grad([1, 2], has_aux=True)
    assert (value, aux.tolist(), slope.tolist()) == (5, [3, 12], [2, 4])
