"""The exported trainer against `presk train`: the same log, weights and states."""

import json
import struct
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.data.dataset import write_dataset
from presk.types.formats import Format
from tests.running.train.fed import SCORED_RUN
from tests.running.train.known import STEP_SCALARS
from tests.running.train.runs import files, logged, masked
from tests.support.models import (
    DROPPING,
    EXAMPLES,
    LINE_RUN,
    TINY_GPT,
    line_samples,
    windows,
    write_program,
)

UNUSUAL = """
dim B

module Net {
  param table : ℝ[5, 3]  init = xavier_uniform
  param gain  : ℝ[]      init = ones
  param shift : ℝ[3]     init = normal(std = 0.1)
  fn apply(tokens : idx[5][seq: 2, batch: B]) -> ℝ[seq: 2, batch: B, 3] =
    embed(table, tokens) * gain + shift
}

fn loss(θ : params Net, batch : (idx[5][seq: 2, batch: B], ℝ[seq: 2, batch: B, 3]),
        scale : ℝ[] = 0.3, floor : f64 = 0.1) -> ℝ[] =
  let (tokens, y) = batch
  mean((Net.apply(θ, tokens) - y)^2) * scale + floor

optimizer adamw {
  lr = 0.1
  weight_decay = 0.1
  schedule = linear(warmup = 1)
}

training run {
  model = Net
  objective = loss
  optimizer = adamw
  epochs = 3
  train = ("table", "gain")
  no_decay = "gain"
  data = stream "θ \\"*/.psk.d" |> batch(B = 3) |> take(n = 2)
}
"""


def agree(built, backend):
    ours, theirs = built.run("--ckpt", "c"), built.in_python("--ckpt", "python", backend=backend)
    assert logged(ours) == logged(theirs)
    assert "final.psk.s" in files("c")
    assert files("c") == files("python")


@pytest.mark.parametrize("form", ["direct", "folded64", "folded32"])
@pytest.mark.parametrize("realize", ["f64", "f32"])
def test_each_type_and_form_gives_the_native_bytes_on_any_threads(build, wide, realize, form):
    built = build(wide, "--realize", realize, "--adamw", form, "--threads", 3)
    assert ".threads = 3" in (built.folder / "schedule.c").read_text("utf-8")
    agree(built, "native")
    built.run("--ckpt", "alone", "--log-every", 0, "--telemetry", "run.jsonl", threads=1)
    assert files("alone") == files("python")


def test_weights_and_their_state_in_f16(build, tmp_path):
    source = masked(DROPPING).replace("lr = 0.05", "lr = 0.05\n  eps = 0.01")
    agree(build(write_program(tmp_path, source), "--realize", "f16"), "kernel")


def test_weights_and_samples_in_emulated_types(build, tmp_path):
    realization = {"default": "e5m6", "functions": {"adamw.step": "tf32"}}
    (tmp_path / "types.json").write_text(json.dumps(realization), "utf-8")
    source = write_program(tmp_path, masked(DROPPING))
    agree(build(source, "--realize", f"@{tmp_path / 'types.json'}"), "kernel")


def test_a_gpt_in_mixed_precision_with_replicas(build, tmp_path):
    tokens = windows(20, 8, TINY_GPT["V"])
    write_dataset("text.psk.d", "(idx[11][8], idx[11][8])", 20, [tokens])
    consts = [word for name, n in TINY_GPT.items() for word in ("--const", f"{name}={n}")]
    flags = ["--data", tmp_path / "text.psk.d", "--realize", "mixed", "--replicas", 4, "--steps", 3]
    agree(build(EXAMPLES / "train_gpt.psk", *consts, *flags), "kernel")


@pytest.mark.parametrize("replicas", [1, 2])
def test_an_objective_with_metrics(build, tmp_path, replicas):
    built = build(write_program(tmp_path, SCORED_RUN), "--realize", "f32", "--replicas", replicas)
    ours, theirs = built.run("--ckpt", "c"), built.in_python("--ckpt", "python", backend="kernel")
    assert logged(ours) == [line.partition("  rmse")[0] for line in logged(theirs)]
    assert "final.psk.s" in files("c") and files("c") == files("python")


def test_shards_take_their_own_keys(build, wide):
    agree(build(wide, "--replicas", 3, "--seed", 2**64 - 1), "kernel")


def test_frozen_leaves_defaults_inner_batch_axes_and_a_wider_optimizer(build, tmp_path):
    rng, data = np.random.default_rng(0), Path('θ "*/.psk.d')
    samples = rng.integers(4, size=(11, 2)), rng.normal(size=(11, 2, 3)).astype(np.float32)
    encodings = [Format.F64, Format.F32]
    write_dataset(data, "(idx[4][2], Real[2, 3])", 11, [samples], encodings)
    Path("net.psk").write_text(UNUSUAL, "utf-8")
    Path("types.json").write_text('{"default": "f32", "functions": {"adamw.step": "f64"}}')
    net = presk.load("net.psk")
    net.write_params("Net", net.init("Net", seed=9), "start.psk.d")
    flags = ["--realize", "@types.json", "--adamw", "folded64", "--weights", "start.psk.d"]
    agree(build(tmp_path / "net.psk", *flags), "kernel")


def test_a_run_split_anywhere_between_either_program_gives_the_unsplit_bytes(trainer):
    trainer.run("--ckpt", "whole")
    whole = files("whole")["final.psk.s"]
    # An epoch has three steps.
    for done in range(1, 7):
        trainer.run("--updates", done, "--ckpt", "c")
        trainer.in_python("--updates", done, "--ckpt", "python")
        assert files("c") == files("python")
        trainer.run("--resume", "python/final.psk.s", "--ckpt", "rest")
        assert files("rest")["final.psk.s"] == whole
        trainer.in_python("--resume", "c/final.psk.s", "--ckpt", "other")
        assert files("other")["final.psk.s"] == whole
    assert "no update made" in trainer.run("--resume", "whole/final.psk.s").stdout

    state = bytearray(files("whole")["step-2.psk.s"][:-32])
    state[8:16] = bytes(8)
    Path("reset.psk.s").write_bytes(state + sha256(state).digest())
    trainer.run("--resume", "reset.psk.s", "--updates", 4, "--ckpt", "reset")
    assert files("reset")["final.psk.d"] != files("whole")["final.psk.d"]


@pytest.mark.parametrize("form", ["folded64", "folded32"])
def test_the_scalars_match_the_table_fresh_and_resumed(build, tmp_path, form):
    head, _, rest = LINE_RUN.partition("optimizer adamw {")
    source = write_program(tmp_path, f"{head}optimizer adamw {{}}{rest.partition('}')[2]}")
    built = build(source, "--realize", "f32", "--adamw", form, "--epochs", 500)

    def scalars(*words):
        steps = (each for each in built.records(*words) if each["kind"] == "step")
        return {x["step"]: f"{x['alpha']['bits']} {x['eps']['bits']}" for x in steps}

    assert scalars().items() >= STEP_SCALARS[form].items()
    built.run("--updates", 999)
    assert scalars("--resume", "ckpt/final.psk.s") == {1000: STEP_SCALARS[form][1000]}


def test_a_probe_is_the_next_invocations_and_that_of_presk_run(trainer, cli):
    def probes(*words):
        return [each for each in trainer.records(*words) if each["kind"] == "probe"]

    before, after = probes("--updates", 2, "--ckpt", "first")
    again, unchanged = probes("--updates", 0, "--resume", "first/final.psk.s", "--ckpt", "none")
    assert before["loss"] != after["loss"] == again["loss"] == unchanged["loss"]
    assert (after["stage"], after["first"], after["samples"]) == ("after", 0, 3)
    assert not Path("none").exists()

    write_dataset("three.psk.d", "(ℝ[2], ℝ[1])", 3, [[x[:3] for x in line_samples()]])
    files_given = ["--weights", "first/final.psk.d", "--data", "three.psk.d", "--dim", "B=3"]
    machine = ["--backend", "kernel", "--realize", "f32", "--json"]
    result = cli("run", trainer.source, "--entry", "loss", *files_given, *machine)
    bits = struct.pack(">f", float(json.loads(result.stdout)["result"]["data"])).hex()
    assert after["loss"] == {"type": "f32", "bits": bits}


@pytest.mark.parametrize("realize", ["f64", "mixed"])
def test_shards_of_a_masked_loss_agree_and_are_probed_together(build, tmp_path, realize):
    source = write_program(tmp_path, masked(DROPPING))
    built = build(source, "--realize", realize, "--replicas", 3)
    agree(built, "kernel")
    probe = next(x for x in built.records("--updates", 0) if x["kind"] == "probe")
    assert probe["samples"] == 3
    if realize == "f64":
        prog, (x, y) = presk.load(source), line_samples()
        whole = prog.compile("loss", backend="kernel")
        loss = whole(prog.trainer(backend="kernel").params, 0, (x[:3], y[:3]))
        assert struct.unpack(">d", bytes.fromhex(probe["loss"]["bits"])) == pytest.approx(
            [loss.item()]
        )
