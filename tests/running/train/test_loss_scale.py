"""Dynamic loss scaling, against PyTorch's `GradScaler`, and across a saved state."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest

import presk
from presk.running.train.launch import mpiexec
from tests.running.train.runs import SCALING, files
from tests.support.models import DROPPING, write_program
from tests.support.refusals import refused

LINE = presk.loads("""
dim B
module Line {
  param w : ℝ[in: 4, out: 3]  init = xavier_uniform
  fn apply(x : ℝ[batch: B, in: 4]) = x · w
}
fn loss(θ : params Line, x : ℝ[batch: B, in: 4], y : ℝ[batch: B, out: 3]) -> ℝ[] =
  mean((Line.apply(θ, x) - y) ^ 2)
fn faint(θ : params Line, x : ℝ[batch: B, in: 4], y : ℝ[batch: B, out: 3]) -> ℝ[] =
  1e-8 * loss(θ, x, y)
fn steep(θ : params Line, x : ℝ[batch: B, in: 4], y : ℝ[batch: B, out: 3]) -> ℝ[] =
  sum(sqrt(0 * Line.apply(θ, x)))
""")
W, X, Y = (np.float32(np.random.default_rng(n).normal(size=(4, n))) for n in (3, 4, 3))
Y = 3 * Y[::-1]
SGD = {"kind": "sgd", "lr": 0.1}
MIXED_F16 = {"default": "f16", "functions": {"optimizer.step": "f32"}}


def trainer(steps, objective="loss", realize="autocast-f16", **settings):
    optimizer = {"lr": 0.05, "weight_decay": 0, "grad_clip": None, "schedule": "constant"}
    given = {
        "objective": objective,
        "optimizer": optimizer,
        "realize": realize,
        "backend": "kernel",
    }
    return LINE.trainer(steps, {"w": W}, lambda step: (X, Y), **given | settings)


def test_steps_are_skipped_and_scales_chosen_as_pytorch_does():
    import torch

    w, scales = torch.tensor(W, requires_grad=True), []
    adamw = torch.optim.AdamW([w], lr=0.05, weight_decay=0)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18, growth_interval=3)
    for _ in range(20):
        scales.append(scaler.get_scale())
        adamw.zero_grad()
        with torch.autocast("cpu", torch.float16):
            predicted = torch.tensor(X) @ w
        scaler.scale(((predicted.float() - torch.tensor(Y)) ** 2).mean()).backward()
        scaler.step(adamw)
        scaler.update()

    log = list(ours := trainer(20, loss_scale=2**18, loss_scale_every=3))
    assert [record["loss_scale"] for record in log] == scales
    skipped = [record["step"] for record in log if math.isinf(record["grad_norm"])]
    assert skipped[0] == 1 and skipped[-1] > 10
    # The two AdamWs bracket their f32 operations differently.
    np.testing.assert_allclose(ours.params["w"], w.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("realize", "stated"), [("autocast-f16", None), (MIXED_F16, True)], ids=["products", "default"]
)
def test_it_saves_a_gradient_that_f16_loses(realize, stated):
    def norm(realize, **settings):
        return next(trainer(1, "faint", realize, **settings))["grad_norm"]

    assert norm(realize, loss_scale=False) == 0
    # A few roundings to 11 bits.
    assert norm(realize, loss_scale=stated) == pytest.approx(norm("f32"), rel=2e-3)


def test_a_run_that_needs_none_has_none():
    assert "loss_scale" not in next(trainer(1, realize="autocast-bf16"))
    assert "loss_scale" not in next(trainer(1, realize=MIXED_F16))


def test_a_gradient_that_no_scale_mends_ends_the_run():
    with refused("E7001", "step 3", "not finite"):
        list(trainer(5, "steep", loss_scale=2**-22))


@pytest.mark.parametrize(
    ("settings", "code", "cause"),
    [
        ({"loss_scale": 1000}, None, "power of two"),
        ({"loss_scale": "dynamic"}, None, "power of two"),
        ({"loss_scale": 0, "loss_scale_every": 5}, None, "needs"),
        ({"loss_scale_every": 0}, None, "loss_scale_every"),
        ({"loss_scale": True, "realize": "bf16", "optimizer": SGD}, "E7001", "optimizer.step"),
    ],
)
def test_bad_settings_are_refused(settings, code, cause):
    with refused(code, cause):
        trainer(1, **settings)


def test_a_run_has_the_same_bytes_resumed_and_on_two_processes(cli, tmp_path):
    write_program(tmp_path, DROPPING.replace("B = 3", "B = 4"))
    run = ["train", "model.psk", "--backend", "kernel", "--replicas", "2", *SCALING]
    log = json.loads(cli(*run, "--ckpt", "whole", "--json").stdout)["log"]
    changes = np.sign(np.diff([record["loss_scale"] for record in log]))
    assert {-1, 1} <= set(changes[5:]) and -1 in changes[:5]
    assert "loss_scale" in cli(*run, "--ckpt", "part", "--updates", 5).stderr
    rest = [*run, "--resume", "part/final.psk.s", "--ckpt", "rest"]
    job = [*mpiexec(), "-n", "2", sys.executable, "-m", "presk", *rest]
    subprocess.run(job, check=True, capture_output=True, timeout=120)
    assert files("rest")["final.psk.s"] == files("whole")["final.psk.s"]
    assert "E9005" in cli(*rest, "--loss-scale-every", 3).stderr
