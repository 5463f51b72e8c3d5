"""`presk train`: its log, its files, its flags, and Ctrl-C."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import presk
from presk.running.train.trainer import Trainer
from tests.support.models import (
    DROPPING,
    LINE,
    LINE_RUN,
    as_bytes,
    finished,
    write_program,
)

KNOWN_LOG = """\
step 1  epoch 1  loss 10.956420  lr 1.250e-1  |g| 6.6038e0
step 2  epoch 1  loss 3.945802  lr 2.500e-1  |g| 2.9883e0
step 3  epoch 2  loss 6.300704  lr 2.134e-1  |g| 3.7419e0
step 4  epoch 2  loss 6.894842  lr 1.250e-1  |g| 3.7581e0
step 5  epoch 3  loss 3.326914  lr 3.661e-2  |g| 4.2345e0
step 6  epoch 3  loss 4.539416  lr 0.000e0  |g| 2.5282e0
"""
TRAIN = ("train", "model.psk", "--backend", "kernel")


def steps_logged(result):
    return [line.split()[1] for line in result.stderr.splitlines() if line.startswith("step")]


@pytest.mark.parametrize("backend", ["interp", "kernel", "native"])
def test_the_known_log(cli, tmp_path, backend):
    write_program(tmp_path, LINE_RUN)
    result = cli("train", "model.psk", "--backend", backend, "--ckpt", "out")
    assert result.stderr.startswith(KNOWN_LOG)
    assert result.stdout == (
        "presk train: 6 steps of Line, final loss 4.539416, weights in out/final.psk.d\n"
    )


def test_the_last_step_is_always_logged(cli, tmp_path):
    write_program(tmp_path, LINE_RUN)
    assert steps_logged(cli(*TRAIN, "--log-every", 0)) == ["6/6"]
    assert steps_logged(cli(*TRAIN, "--log-every", 4)) == ["4", "6/6"]
    longer = cli(*TRAIN, "--log-every", 0, "--steps", 50)
    assert steps_logged(longer) == ["6/50"]
    assert "--epochs gives more" in longer.stderr
    assert "weights not saved" in longer.stdout


def test_json_has_every_step_and_file(cli, tmp_path):
    write_program(tmp_path, DROPPING)
    record = json.loads(cli(*TRAIN, "--steps", 5, "--json").stdout)
    assert list(record) == ["checkpoints", "final", "log", "model", "step_ms", "steps", "total"]
    assert record["checkpoints"] == ["ckpt/step-2.psk.d", "ckpt/step-4.psk.d"]
    assert (record["final"], record["model"], record["steps"]) == ("ckpt/final.psk.d", "Net", 5)
    assert [each["step"] for each in record["log"]] == [1, 2, 3, 4, 5]


def test_flags_give_the_bytes_of_the_python_api(cli, tmp_path):
    prog = presk.load(write_program(tmp_path, DROPPING))
    prog.write_params("Net", prog.init("Net", seed=9), "start.psk.d")
    result = cli(
        *(*TRAIN, "--seed", 4, "--epochs", 2, "--weights", "start.psk.d", "--json"),
        *("--set", "lr=3e-2", "--set", "betas=(0.8, 0.9)", "--set", "schedule=linear(warmup=1)"),
        *("--set", "grad_clip=none", "--train", "b*", "--train", "down", "--no-decay", "bias"),
        *("--valid", "line.psk.d", "--eval-every", 4),
    )
    weights, log = finished(
        prog.trainer(
            seed=4,
            epochs=2,
            params="start.psk.d",
            optimizer={
                "lr": 0.03,
                "betas": (0.8, 0.9),
                "schedule": "linear(warmup = 1)",
                "grad_clip": None,
            },
            train=["bias", "down"],
            no_decay=["bias"],
            valid="line.psk.d",
            eval_every=4,
            backend="kernel",
        )
    )
    assert as_bytes(prog.read_params("Net", "ckpt/final.psk.d")) == weights
    assert [each | {"ms": 0} for each in json.loads(result.stdout)["log"]] == [
        each | {"ms": 0} for each in log
    ]


def test_a_program_without_blocks_trains_from_flags(cli, tmp_path):
    write_program(tmp_path, LINE)
    assert cli(*TRAIN).exit_code == 2
    result = cli(*TRAIN, "--objective", "loss", "--data", "line.psk.d", "--batch", 5)
    assert steps_logged(result) == ["1", "2"]


def test_updates_and_resume_split_a_run(cli, tmp_path):
    write_program(tmp_path, DROPPING)
    cli(*TRAIN, "--ckpt", "whole")
    assert cli(*TRAIN, "--updates", 0).exit_code == 0
    assert not (tmp_path / "ckpt").exists()
    assert steps_logged(cli(*TRAIN, "--updates", 3)) == ["1", "2", "3"]
    resume = (*TRAIN, "--resume", "ckpt/final.psk.s")
    assert steps_logged(cli(*resume, "--updates", 2)) == ["4", "5"]
    assert steps_logged(cli(*resume))[0] == "6"
    again = cli(*resume)
    assert (again.exit_code, steps_logged(again)) == (0, [])
    for name in ("final.psk.d", "final.psk.s"):
        assert (tmp_path / "ckpt" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--data", "absent.psk.d"], 2, "absent.psk.d"),
        (["--data", "model.psk"], 1, "E9002"),
        (["--data", "ckpt/final.psk.d"], 1, "weights"),
        (["--resume", "ckpt/final.psk.d"], 1, "not a training state"),
        (["--resume", "ckpt/final.psk.s", "--seed", 1], 1, "seed"),
        (["--set", "lr"], 2, "FIELD=VALUE"),
        (["--set", "lr=fast"], 2, "`lr` must be a finite number"),
        (["--set", "momentum=1"], 2, "momentum"),
        (["--train", "nothing"], 1, "matches no parameter"),
        (["--eval-every", 2], 2, "--valid"),
        (["--realize", "bf16"], 1, "rounds to 1"),
        (["--steps", -1], 2, "--steps"),
    ],
)
def test_a_refusal_leaves_the_files_as_they_were(cli, tmp_path, flags, status, words):
    write_program(tmp_path, DROPPING)
    cli(*TRAIN, "--updates", 1)
    before = {path: path.read_bytes() for path in (tmp_path / "ckpt").iterdir()}
    result = cli(*TRAIN, *flags)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "ckpt").iterdir()} == before


def test_a_long_run_on_the_reference_is_announced_before_it_starts(cli, tmp_path, monkeypatch):
    def interrupted(*args):
        raise KeyboardInterrupt

    write_program(tmp_path, LINE_RUN)
    monkeypatch.setattr(Trainer, "__next__", interrupted)
    assert "--backend native" in cli("train", "model.psk", "--epochs", 10**6).stderr
    assert "--backend native" not in cli("train", "model.psk").stderr


def test_ctrl_c_saves_a_state_that_resumes_to_the_same_bytes(cli, tmp_path):
    write_program(tmp_path, LINE_RUN)
    run = ("train", "model.psk", "--backend", "native", "--epochs", str(10**9))
    with subprocess.Popen(
        [sys.executable, "-m", "presk", *run],
        stderr=subprocess.PIPE,
        text=True,
        # A test runner in the background may have inherited an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stderr.readline().startswith("step 1 ")
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == 130
    (state,) = tmp_path.glob("model-step-*.psk.s")
    assert f"--resume {state.name}" in said
    done = int(state.name.removeprefix("model-step-").removesuffix(".psk.s"))
    assert f"step {done + 1} " not in said
    cli(*run, "--resume", state, "--updates", 2, "--ckpt", "resumed")
    cli(*run, "--updates", done + 2, "--ckpt", "whole")
    resumed, whole = (tmp_path / name / "final.psk.s" for name in ("resumed", "whole"))
    assert resumed.read_bytes() == whole.read_bytes()


def test_a_terminal_gets_a_bar_and_every_line(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "presk", "train", write_program(tmp_path, LINE_RUN)]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        # Linux reports the end of a terminal's output as an error.
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert b"Training Line" in shown
    assert all(line in shown.decode() for line in KNOWN_LOG.splitlines())
