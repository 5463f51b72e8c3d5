"""The exported trainer's records, and what it does with bad files, flags and signals."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import presk
from presk.data.dataset import write_dataset
from presk.interop.export.trainer.source import DRIVER
from tests.running.train.runs import files, stop
from tests.support.models import LINE_RUN, line_samples, write_program


def test_the_records_of_an_invocation(trainer):
    folder = 'θ "\\\n\udcff'
    words = ["--updates", 3, "--log-every", 2, "--ckpt", folder]
    records = trainer.records(*words, "--run-id", "0A" * 16, errors="replace")
    kinds = ["configuration", "restored", "probe", "step", "saved", "step", "probe", "saved"]
    assert [each["kind"] for each in records] == kinds
    assert [(x["schema"], x["run"], x["seq"]) for x in records] == [
        ("presk.train/1", "0a" * 16, seq) for seq in range(8)
    ]
    state = Path(records[-1]["path"]).read_bytes()
    assert records[-1]["path"] == f"{folder}/final.psk.s"
    assert (records[-1]["updates"], records[-1]["checksum"]) == (3, sha256(state[:-32]).hexdigest())

    configuration = records[0]
    text = json.dumps(
        configuration["learning"], sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )
    assert sha256(text.encode()).digest() == state[80:112]
    assert configuration["state"]["layout_digest"] == state[48:80].hex()
    assert configuration["state"]["payload_bytes"] == len(state) - 160 - state[112]
    assert configuration["model"]["parameters"] == 4 * 6000

    log = json.loads(trainer.in_python("--updates", 2, "--json", "--ckpt", "python").stdout)["log"]
    assert records[3]["loss"] == {"type": "f32", "bits": struct.pack(">f", log[1]["loss"]).hex()}
    assert records[3]["grad_norm"]["bits"] == struct.pack(">d", log[1]["grad_norm"]).hex()

    described = json.loads(trainer.run("--describe", "--data", "absent").stdout)
    assert described | {"run": "0a" * 16, "seq": 0} == configuration
    for _ in range(2):
        trainer.run("--updates", 0, "--telemetry", "run.jsonl")
    lines = Path("run.jsonl").read_text("utf-8").splitlines()
    assert len({json.loads(line)["run"] for line in lines}) == 3


def sealed(state, offset, replacement):
    body = state[:offset] + replacement + state[offset + len(replacement) : -32]
    return body + sha256(body).digest()


def test_a_bad_state_is_refused_and_changes_no_file(trainer, build, wide):
    trainer.run("--updates", 1)
    build(wide, "--realize", "f64", "--adamw", "direct", "--threads", 3).run("--ckpt", "f64")
    before, good = files("ckpt"), files("ckpt")["final.psk.s"]
    cases = [(good[:n], "E9003") for n in (0, 3, 127, 128, 159, 1000, len(good) - 1)]
    cases += [(good[:n] + bytes([good[n] ^ 1]) + good[n + 1 :], "E900") for n in range(128)]
    cases += [
        (good + b"\0", "E9003"),
        (good[:999] + bytes([good[999] ^ 1]) + good[1000:], "checksum is wrong"),
        (before["final.psk.d"], "not a training state"),
        (sealed(good, 4, b"\4"), "unknown header"),
        (sealed(good, 16, b"\7"), "horizon is 7, not 6"),
        (sealed(good, 24, b"\1"), "seed is 1, not 0"),
        (sealed(good, 32, b"\11"), "sample count is 9, not 10"),
        (sealed(good, 48, bytes(32)), "layout"),
        (sealed(good, 80, bytes(32)), "run digest"),
        (files("f64")["final.psk.s"], "encoding is f64, not f32"),
    ]
    for state, words in cases:
        Path("bad.psk.s").write_bytes(state)
        assert words in trainer.run("--resume", "bad.psk.s", "--telemetry", "t", code=1).stderr
    assert "E9002" in trainer.run("--resume", "absent.psk.s", code=1).stderr
    assert files("ckpt") == before
    assert not Path("t").exists()


def test_other_data_is_refused(trainer):
    x, y = line_samples()
    write_dataset("type.psk.d", "(ℝ[2], ℝ[2])", 10, [(x, x)])
    write_dataset("count.psk.d", "(ℝ[2], ℝ[1])", 9, [(x[:9], y[:9])])
    good = trainer.source.with_name("line.psk.d").read_bytes()
    Path("cut.psk.d").write_bytes(good[:-1])
    for name, words in {"type": "E9005", "count": "has 9 samples", "cut": "E9003"}.items():
        assert words in trainer.run("--data", f"{name}.psk.d", code=1).stderr
    assert not Path("ckpt").exists()


@pytest.mark.parametrize(
    "words",
    [["--update", 1], ["--updates"], ["--updates", -1], ["--run-id", "ab", "--telemetry", "t"]],
    ids=str,
)
def test_a_misused_flag_exits_with_2(trainer, words):
    assert str(words[0]) in trainer.run(*words, code=2).stderr


def test_a_folder_that_cannot_be_written_is_refused_before_any_step(trainer):
    Path("file").write_text("")
    assert "step" not in trainer.run("--ckpt", "file/ckpt", code=1).stderr


def test_a_process_killed_while_saving_leaves_the_last_state(trainer):
    trainer.run("--updates", 2)
    before = files("ckpt")

    def limited():
        # The system ends a process whose file grows beyond this.
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    resume = ["--resume", "ckpt/final.psk.s"]
    trainer.run(*resume, "--updates", 1, code=-signal.SIGXFSZ, preexec_fn=limited)
    assert files("ckpt") == before
    trainer.run(*resume)
    trainer.run("--ckpt", "whole")
    assert files("ckpt") == files("whole")


def test_an_interrupt_and_a_loss_that_is_not_finite_keep_the_last_step(build, tmp_path):
    built = build(write_program(tmp_path, LINE_RUN), "--epochs", 10**9)
    with subprocess.Popen(built.command(), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("step 2"))
        process.send_signal(signal.SIGINT)
        state = Path(process.stderr.read().split()[-1])
    assert process.returncode == 130
    built.run("--updates", state.name[5:-6], "--log-every", 0, "--ckpt", "whole")
    assert state.read_bytes() == files("whole")["final.psk.s"]

    # The first batch does not have this sample, and the second does.
    x, y = line_samples()
    trainer = presk.load(built.source).trainer(backend="kernel")
    y[np.argmax(x[:, 0] == trainer.inputs(2)["batch"][0][0, 0])] = np.inf
    write_dataset("inf.psk.d", "(ℝ[2], ℝ[1])", 10, [(x, y)])
    result = built.run("--data", "inf.psk.d", "--ckpt", "inf", code=1)
    assert "step 2: the loss is not finite" in result.stderr
    assert sorted(files("inf")) == ["step-1.psk.d", "step-1.psk.s"]


def test_a_last_update_that_overflows_is_no_success(build, cli, tmp_path):
    source = write_program(tmp_path, LINE_RUN.replace("lr = 0.25", "lr = 1e300"))
    built = build(source, "--realize", "f32", "--steps", 1)
    result = built.run("--ckpt", "c", code=1)
    assert "E7001]: step 1: after the update" in result.stderr and not result.stdout
    refusal = cli("train", source, *built.flags, "--backend", "kernel", "--ckpt", "python")
    assert refusal.exit_code == 1
    assert sorted(files("c")) == sorted(files("python")) == ["step-1.psk.d", "step-1.psk.s"]


def test_the_directory_builds_elsewhere_and_is_clean_under_the_sanitizers(cli, tmp_path):
    source = write_program(tmp_path, LINE_RUN)
    cli("export", source, "--target", "c", "--train", "--replicas", 2, "-o", "made")
    shutil.move("made", "moved")
    make = ["make", "-s", "-C", "moved"]
    own = [path.with_suffix(".o").name for path in (*DRIVER.glob("*.c"), Path("schedule"))]
    subprocess.run([*make, "CPPFLAGS=-Werror", *own], check=True)
    subprocess.run(
        [*make, "CFLAGS=-w -fsanitize=address,undefined -fno-sanitize-recover"], check=True
    )
    env = {"ASAN_OPTIONS": "detect_leaks=0", "PATH": os.defpath}
    for words in (["--updates", "2"], ["--resume", "ckpt/final.psk.s", "--telemetry", "t"]):
        subprocess.run(["moved/train", *words], check=True, env=env)
    cli("train", source, "--replicas", 2, "--backend", "kernel", "--ckpt", "python")
    assert files("ckpt") == files("python")


def test_a_program_without_a_run_is_refused(cli):
    Path("plain.psk").write_text("fn twice(x : Real) -> Real = x + x")
    done = cli("export", "plain.psk", "--target", "c", "--train", "-o", "out")
    assert done.exit_code == 1
    assert "no `training run` to export" in done.stderr
    assert not Path("out").exists()


def test_an_earlier_run_is_moved_aside_and_a_resumed_one_goes_on_in_place(trainer):
    trainer.run()
    first = files("ckpt")
    assert "of an earlier run to ckpt/earlier-1" in trainer.run("--updates", 3).stderr
    second = files("ckpt")
    assert (files("ckpt/earlier-1"), len(second)) == (first, 4)
    trainer.run("--resume", "ckpt/final.psk.s")
    assert files("ckpt") == first
    assert files("ckpt/earlier-2") == {x: second[x] for x in ("final.psk.d", "final.psk.s")}


@pytest.mark.parametrize("how", ["SIGTERM", "SIGHUP", "SIGPIPE"])
def test_a_live_run_holds_its_folder_and_saves_when_told_to_stop(build, cli, tmp_path, how):
    built = build(write_program(tmp_path, LINE_RUN), "--epochs", 10**9)
    with subprocess.Popen(built.command(), stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("step 2"))
            assert "still going on" in built.run("--updates", 1, code=1).stderr
            assert "still going on" in cli("train", built.source, "--ckpt", "ckpt").stderr
            assert stop(process, how) == process.wait(60)
        finally:
            process.kill()
    (state,) = Path("ckpt").glob("*.psk.s")
    built.run("--updates", state.name[5:-6], "--log-every", 0, "--ckpt", "whole")
    assert state.read_bytes() == files("whole")["final.psk.s"]


def test_a_second_moment_that_would_overflow_stops_the_run(build, tmp_path):
    source = write_program(tmp_path, LINE_RUN.replace("grad_clip = 4.0", ""))
    x, y = line_samples()
    write_dataset("large.psk.d", "(ℝ[2], ℝ[1])", 10, [(x * 1e12, y)])
    result = build(source, "--realize", "f32").run("--data", "large.psk.d", code=1)
    assert "would overflow in the update" in result.stderr
