"""The loop: its known answer, its settings, and which runs have the same bytes."""

import hashlib
import math

import numpy as np
import pytest

import presk
from presk.running.pipeline import Pipeline
from tests.support.models import (
    DROPPING,
    EXAMPLES,
    LINE,
    LINE_RUN,
    TINY_GPT,
    as_bytes,
    finished,
    line_samples,
    windows,
    write_program,
)


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    return presk.load(write_program(tmp_path_factory.mktemp("line"), LINE_RUN))


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_the_known_run_ends_at_its_known_weights(line, backend):
    trainer = line.trainer(backend=backend)
    log = list(trainer)
    weights = [f"{x:.12g}" for x in presk.flatten(trainer.params)[0]]
    assert weights == ["0.0151826627605", "0.824727432173", "0.190757959937"]
    assert log == trainer.log
    assert list(log[0]) == ["epoch", "grad_norm", "loss", "lr", "ms", "step"]


def test_the_run_digest_stays_what_saved_states_hold(line):
    learning = (
        '{"form":"direct","objective":"loss","optimizer":{"betas":[0.9,0.999],"eps":1e-08,'
        '"grad_clip":4.0,"lr":0.25,"name":"adamw","schedule":{"kind":"cosine","warmup":2},'
        '"weight_decay":0.01},"pipeline":{"batch":4,"shuffle":5,"take":null},'
        '"realization":{"default":"f64","order":{"kind":"tree"}},"sample":["ℝ[2]","ℝ[1]"]}'
    )
    digest = line.trainer(backend="kernel").plan.identity.run_digest
    assert digest == hashlib.sha256(learning.encode()).digest()


@pytest.mark.parametrize("realize", ["f32", "mixed"])
def test_threads_backends_and_remat_change_no_bit(realize):
    # Large enough that launches are split among threads.
    prog = presk.load(EXAMPLES / "gpt.psk", {"V": 31, "CTX": 32, "D": 64, "H": 2, "L": 1})
    run = {"objective": "loss", "data": windows(24, 32, 31), "batch": 8, "steps": 3}
    run |= {"optimizer": {"grad_clip": 1.0}, "realize": realize}
    expected = finished(prog.trainer(**run, threads=1))
    for options in [{"threads": 2}, {"threads": 3}, {"backend": "kernel", "remat": "recompute"}]:
        assert finished(prog.trainer(**run, **options)) == expected, options


def test_arrays_give_the_bytes_of_a_file(net, tmp_path):
    run = {"backend": "kernel", "realize": "f32"}
    from_file = finished(net.trainer(ckpt=tmp_path / "a", **run))
    assert finished(net.trainer(ckpt=tmp_path / "b", data=line_samples(), **run)) == from_file
    assert (tmp_path / "a/final.psk.s").read_bytes() == (tmp_path / "b/final.psk.s").read_bytes()


def test_evaluation_changes_no_bit(net):
    weights, log = finished(net.trainer(backend="kernel", valid=line_samples(), eval_every=4))
    assert [record["step"] for record in log if record.pop("val_loss", None)] == [4, 8, 12, 15]
    assert (weights, log) == finished(net.trainer(backend="kernel"))


@pytest.mark.parametrize("size", ["B", "3"])
def test_the_held_out_loss_is_the_mean_over_every_sample_without_dropout(size):
    prog = presk.loads(DROPPING.replace("batch: B", f"batch: {size}").partition("optimizer")[0])
    x, y = line_samples()
    trainer = prog.trainer(objective="loss", data=(x, y), batch=3, backend="kernel")
    next(trainer)
    p = trainer.params
    expected = np.mean((np.tanh(x @ p["up"] + p["bias"]) @ p["down"] - y) ** 2)
    assert trainer.evaluate((x, y)) == pytest.approx(expected, rel=1e-14)


def test_held_out_sequences_may_have_another_length():
    prog = presk.load(EXAMPLES / "gpt.psk", {"V": 5, "CTX": 4, "D": 4, "H": 1, "L": 1})
    trainer = prog.trainer(objective="loss", data=windows(4, 2, 5), batch=2, backend="kernel")
    expected = prog.exact("loss")(trainer.params, windows(3, 4, 5))
    assert trainer.evaluate(windows(3, 4, 5)) == pytest.approx(expected, rel=1e-14)
    with pytest.raises(presk.PreskError, match="above its bound"):
        trainer.evaluate(windows(3, 5, 5))


def test_the_logged_loss_is_the_objective_in_training_mode(net):
    trainer = net.trainer(backend="kernel", seed=3)
    loss = net.compile("loss", backend="kernel", mode="training")
    assert as_bytes(trainer.params) == as_bytes(net.init("Net", seed=3))
    for step in range(1, 6):
        expected = loss(trainer.params, **trainer.inputs(step))
        assert next(trainer)["loss"] == expected


@pytest.mark.parametrize(
    ("settings", "steps", "total"),
    [
        ({}, 6, 6),
        ({"steps": 9}, 9, 9),
        ({"steps": 9, "epochs": 2}, 4, 9),
        ({"epochs": 0}, 0, 1),
        ({"batch": 5, "epochs": 1}, 2, 2),
    ],
)
def test_steps_repeat_epochs_unless_epochs_are_given(line, settings, steps, total):
    trainer = line.trainer(backend="kernel", **settings)
    assert (len(list(trainer)), trainer.total) == (steps, total)


def test_batches_follow_the_shuffle_and_drop_the_rest():
    prog, (x, y) = presk.loads(LINE), line_samples()

    def order(**settings):
        t = prog.trainer(
            objective="loss", data=(x, y), batch=4, steps=3, backend="kernel", **settings
        )
        return [(4 * t.inputs(step)["batch"][0][:, 0] + 4).tolist() for step in (1, 2, 3)]

    assert order(shuffle=False) == [[0, 1, 2, 3], [4, 5, 6, 7], [0, 1, 2, 3]]
    assert order(shuffle=5) == order(seed=5) == [[8, 6, 0, 7], [3, 9, 4, 1], [1, 5, 0, 7]]


def test_take_keeps_the_first_batches_of_each_epoch(tmp_path):
    prog = presk.load(
        write_program(tmp_path, LINE_RUN.replace("|> shuffle", "|> take(n = 1) |> shuffle"))
    )
    assert [record["epoch"] for record in prog.trainer(backend="kernel")] == [1, 2, 3]


def test_a_generic_model_needs_no_block():
    prog, x = presk.load(EXAMPLES / "mlp.psk"), line_samples()[0]
    trainer = prog.trainer(
        objective="mse", data=(x, x), batch=10, steps=60, optimizer={"lr": 0.05}, backend="kernel"
    )
    log = list(trainer)
    assert trainer.params["widen.kernel"].shape == (2, 8)
    assert log[-1]["loss"] < log[0]["loss"] / 20


def test_a_sweep_compiles_once(tmp_path, monkeypatch):
    prog, built = presk.load(write_program(tmp_path, DROPPING)), []
    build = Pipeline.executable
    monkeypatch.setattr(Pipeline, "executable", lambda *args: built.append(0) or build(*args))
    ends = []
    for seed, lr, batch in [(0, 0.1, 3), (1, 0.1, 3), (0, 0.01, 2)]:
        optimizer = {"lr": lr, "betas": (lr, 0.9), "schedule": f"cosine(warmup = {seed})"}
        trainer = prog.trainer(2, seed=seed, batch=batch, optimizer=optimizer, backend="kernel")
        ends.append(str(finished(trainer)))
    assert len(built) == 3  # The gradient, the update, and the optimizer's first state.
    assert len(set(ends)) == 3


def test_frozen_leaves_have_no_gradient_and_no_moments(net, tmp_path):
    trainer = net.trainer(backend="kernel", train=["down"], ckpt=tmp_path)
    finished(trainer)
    assert [path for path, _ in trainer.gradient.pipeline.entry.result.items[1].fields] == ["down"]
    state = (tmp_path / "final.psk.s").read_bytes()
    table = int.from_bytes(state[112:120], "little")
    assert len(state) == 128 + table + 8 * (32 + 2 * 8) + 32


def test_nothing_is_computed_for_frozen_layers():
    prog = presk.load(EXAMPLES / "gpt.psk", TINY_GPT)
    run = {"objective": "loss", "data": windows(2, 3, 11), "batch": 2, "backend": "kernel"}
    gradients = [prog.trainer(train=train, **run).gradient for train in ("last.*", "*")]
    loss = prog.compile("loss", backend="kernel")
    forward, head, whole = (
        each.build({"B": 2, "T": 3}).launches for each in (loss.compiled(loss.entry), *gradients)
    )
    assert head - forward < (whole - forward) / 4


def test_mixed_keeps_weights_in_f32_and_computes_in_bf16(net):
    trainer = net.trainer(backend="kernel", realize="mixed")
    start = trainer.params
    expected = net.compile("loss", realize="bf16", backend="kernel", mode="training")
    assert next(trainer)["loss"] == expected(start, **trainer.inputs(1))
    assert as_bytes(start) == as_bytes({p: x.astype("f4") for p, x in net.init("Net").items()})
    finished(trainer)
    assert (trainer.params["up"].view(np.uint32) & 0xFFFF).all()


@pytest.mark.parametrize(
    ("formula", "backend", "words"),
    [
        ("log(x)", "kernel", "step 2: the loss is -inf"),
        ("sqrt(x)", "kernel", "step 2: the gradient of `w` is not finite"),
        ("log(x)", "interp", "step 2: "),
    ],
)
def test_a_run_stops_before_an_update_that_is_not_finite(formula, backend, words):
    prog = presk.loads(f"""
        dim B
        module M {{
          param w : ℝ[]  init = ones
          fn apply(given : ℝ[batch: B]) -> ℝ[] =
            let x = w * given
            mean({formula})
        }}
        fn loss(θ : params M, x : ℝ[batch: B]) -> ℝ[] = M.apply(θ, x)
    """)
    trainer = prog.trainer(objective="loss", data=[2, 0], batch=1, shuffle=False, backend=backend)
    next(trainer)
    before = as_bytes(trainer.params)
    with pytest.raises(presk.PreskError, match=words):
        next(trainer)
    assert (trainer.step, len(trainer.log), as_bytes(trainer.params)) == (1, 1, before)


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({"optimizer": {"rate": 1}}, None, "lr, betas"),
        ({"optimizer": {"lr": math.nan}}, None, "finite"),
        ({"optimizer": {"lr": -1}}, None, "at least 0"),
        ({"optimizer": {"betas": (0.9, 1)}}, None, "below 1"),
        ({"optimizer": {"betas": 0.9}}, None, "a pair"),
        ({"optimizer": {"grad_clip": 0}}, None, "above 0"),
        ({"optimizer": {"schedule": "step(3)"}}, None, "cosine"),
        ({"train": ["weights"]}, "E7001", "matches no parameter"),
        ({"train": []}, "E7001", "left to train"),
        ({"no_decay": "*.bias"}, "E7001", "`no_decay`"),
        ({"realize": "bf16"}, "E7001", "keep `adamw.step` in f32"),
        ({"realize": {"default": "f32", "params": {"w": "bf16"}}}, "E7001", "`params`"),
        ({"batch": 11}, "E9003", "less than one batch"),
        ({"batch": 0}, None, "`batch`"),
        ({"eval_every": 5}, None, "valid"),
        ({"objective": "Line.apply"}, "E7001", "cannot be trained"),
        ({"params": {"w": np.ones((1, 2)), "b": [0]}}, "E7001", r'params\["w"\]'),
        ({"data": "absent.psk.d"}, "E9002", "absent.psk.d"),
        ({"seed": -1}, None, "`seed`"),
    ],
)
def test_bad_settings_are_refused_before_the_first_step(line, settings, code, words):
    with pytest.raises(presk.PreskError, match=words) as caught:
        line.trainer(backend="kernel", **settings)
    assert caught.value.code == code


def test_the_optimizers_entries_are_the_trainers_update(line):
    trainer, theta = line.trainer(backend="kernel"), line.init("Line")
    init, rate, step = (
        line.compile(f"adamw.{f}", backend="kernel") for f in ("init", "lr", "step")
    )
    loss, state = line.compile("loss", backend="kernel"), init(theta)
    for t in range(1, 7):
        _, gradient = loss.value_and_grad(theta, **trainer.inputs(t))
        theta, state = step(theta, state, gradient, t, 6)
        assert next(trainer)["lr"] == rate(t, 6)
    assert as_bytes(theta) == as_bytes(trainer.params)
