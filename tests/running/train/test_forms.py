"""The three forms of AdamW, and the scalars that the host computes for the folded ones."""

import math

import numpy as np
import pytest

import presk
from presk.language.front.blocks import Schedule
from tests.running.train.known import RUN_DIGEST, STEP_SCALARS
from tests.running.train.runs import folding
from tests.support.models import DROPPING, LINE_RUN, finished, write_program


def bits(*values):
    return " ".join(np.array(value, ">f4").tobytes().hex() for value in values)


@pytest.mark.parametrize("form", ["folded64", "folded32"])
def test_the_scalars_match_the_table(form):
    running = folding(form, 1000)
    found = {t: bits(*running(t)[:2]) for t in range(1, 1001)}
    for t, expected in STEP_SCALARS[form].items():
        assert found[t] == expected
        assert bits(*folding(form, 1000)(t)[:2]) == expected
        assert bits(*running(t)[:2]) == expected


def test_a_late_step_is_reached_at_once():
    assert folding("folded64", 2**60, beta1=0.5, beta2=0.9)(2**60) == (
        1e-3,
        1e-8,
        1e-3,
    )


@pytest.mark.parametrize(("form", "tolerance"), [("folded64", 1e-15), ("folded32", 3e-7)])
def test_the_rate_follows_the_schedule(form, tolerance):
    for kind, decay in {
        "linear": lambda p: 1 - p,
        "cosine": lambda p: math.cos(math.pi * p / 2) ** 2,
    }.items():
        scalars = folding(form, 10, Schedule(kind, 3), lr=1)
        expected = [min(t / 3, 1) * decay(max(t - 3, 0) / 7) for t in range(1, 11)]
        found = [scalars(t)[2] for t in range(1, 11)]
        assert found == pytest.approx(expected, rel=0, abs=tolerance)


@pytest.mark.parametrize(
    ("form", "backend", "tolerance"),
    # In binary32, 1 − β₂ is off by about 1e-5 of itself.
    [("folded64", "interp", 1e-11), ("folded64", "kernel", 1e-11), ("folded32", "kernel", 1e-4)],
)
def test_every_form_ends_at_the_known_weights(tmp_path, form, backend, tolerance):
    trainer = presk.load(write_program(tmp_path, LINE_RUN)).trainer(adamw=form, backend=backend)
    finished(trainer)
    found = [*trainer.params["w"].ravel(), *trainer.params["b"]]
    known = [0.0151826627605, 0.824727432173, 0.190757959937]
    assert found == pytest.approx(known, rel=0, abs=tolerance)


def test_a_folded_update_has_the_stated_bracketing(tmp_path):
    net = presk.load(write_program(tmp_path, DROPPING))
    options = {"realize": "f32", "backend": "kernel"}
    trainer = net.trainer(
        4, adamw="folded32", optimizer={"grad_clip": None}, no_decay=["bias"], **options
    )
    loss, f = net.compile("loss", mode="training", **options), np.float32
    theta = trainer.params
    m, v = ({path: f(0) for path in theta} for _ in "mv")
    p1 = p2 = f(1)
    for t in range(1, 4):
        _, (gradient,) = loss.vjp(theta, *trainer.inputs(t).values(), cotangent=1.0, wrt=(0,))
        r = f(next(trainer)["lr"])
        p1, p2 = p1 * f(0.9), p2 * f(0.999)
        q = np.sqrt(1 - p2)
        for path, g in gradient.items():
            m[path] = m[path] * f(0.9) + g * (1 - f(0.9))
            v[path] = v[path] * f(0.999) + (g * g) * (1 - f(0.999))
            change = (m[path] / (np.sqrt(v[path]) + f(1e-8) * q)) * ((r * q) / (1 - p1))
            decay = 0 if path == "bias" else (theta[path] * f(0.1)) * r
            theta[path] = theta[path] - (change + decay)
            assert theta[path].tobytes() == trainer.params[path].tobytes()


def test_the_form_is_part_of_the_run(tmp_path):
    net = presk.load(write_program(tmp_path, DROPPING))
    plain = net.trainer(backend="kernel", adamw="direct", replicas=1)
    assert plain.plan.identity.run_digest.hex() == RUN_DIGEST
    plain.save(tmp_path / "plain")
    with pytest.raises(presk.PreskError, match="run digest"):
        net.trainer(backend="kernel", adamw="folded64", resume=tmp_path / "plain.psk.s")
    with pytest.raises(presk.PreskError, match="one of direct"):
        net.trainer(adamw="folded")
    with pytest.raises(presk.PreskError, match="rounds to 1 in f32"):
        net.trainer(adamw="folded32", optimizer={"betas": (0.9, 1 - 1e-9)})


def test_f16_takes_no_step_far_larger_than_the_rate():
    source = """dim B
    module M {
      param w : ℝ[2]
      fn apply(x : ℝ[batch: B, 2]) -> ℝ[batch: B] = x · w
    }
    fn loss(θ : params M, x : ℝ[batch: B, 2]) -> ℝ[] = mean(M.apply(θ, x))"""
    program, gradient = presk.loads(source), np.array([[1e-3, 1.0]])
    settings = {"objective": "loss", "data": gradient, "batch": 1, "backend": "kernel"}
    with pytest.raises(presk.PreskError, match="rounds to 0 in f16"):
        program.trainer(realize="f16", **settings)
    wide = {"default": "f16", "functions": {"adamw.step": "f32"}}
    for realize, eps in ((wide, 1e-8), ("f16", 1e-2)):
        trainer = program.trainer(realize=realize, optimizer={"eps": eps}, **settings)
        next(trainer)
        assert np.allclose(trainer.params["w"], -1e-3 * gradient / (gradient + eps), rtol=0.15)
