"""Logs in files, as their own readers see them, and `presk train` with metrics and batches."""

import json
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest

import presk
from presk import PreskError
from presk.api.training import train
from tests.running.train.fed import SCORED, SCORED_RUN
from tests.running.train.runs import files
from tests.support.models import as_bytes, line_samples, write_program

X, Y = line_samples()
PROG = presk.loads(SCORED)
RUN = {"objective": "loss", "backend": "kernel", "steps": 7, "valid": (X, Y), "eval_every": 3}
RUN["data"] = lambda step: (X[: step + 1], Y[: step + 1])
LOGS = ["run.csv", "run.jsonl", "board"]
BATCHES = """
import os
import numpy as np

def at(step, seed=0):
    rng = np.random.default_rng([step, seed])
    x = rng.normal(size=(2 * rng.integers(1, 5), 2))
    return x, x[:, :1] + 1

three = map(at, (1, 2, 3))
held_out = [at(100), at(101)]
unseeded = lambda step: at(step, os.getpid() * (step > 2))
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    if path.endswith(".jsonl"):
        return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
    if path.endswith(".csv"):
        return [row.dropna().to_dict() for _, row in pd.read_csv(path).iterrows()]
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events, records = EventAccumulator(path).Reload(), {}
    for tag in events.Tags()["scalars"]:
        steps = [x.step for x in events.Scalars(tag)]
        assert steps == sorted(set(steps))
        for x in events.Scalars(tag):
            records.setdefault(x.step, {"step": x.step})[tag] = x.value
    return [records[step] for step in sorted(records)]


def holds(path, log):
    # TensorBoard's scalars are binary32.
    return read(path) == [pytest.approx(x, rel=1e-12 if "." in path else 1e-7) for x in log]


@pytest.mark.parametrize("path", LOGS)
def test_a_log_is_written_as_the_run_goes(path):
    trainer = PROG.trainer(log=f"deep/{path}", **RUN)
    assert not Path("deep").exists()
    for _ in trainer:
        assert holds(f"deep/{path}", trainer.log)
    assert "val_rmse" in trainer.log[2] and "val_rmse" not in trainer.log[3]


@pytest.mark.parametrize("path", LOGS)
def test_a_resumed_log_has_each_step_once(path):
    first = PROG.trainer(log=path, **RUN)
    list(islice(first, 3))
    first.save("part")
    list(islice(first, 3))
    with open(path if "." in path else next(Path(path).iterdir()), "ab") as file:
        file.write(b"7,1,0.")
    rest = PROG.trainer(log=path, resume="part.psk.s", **RUN)
    for _ in rest:
        assert holds(path, first.log[:3] + rest.log)


@pytest.mark.parametrize(
    ("path", "aside"),
    [*zip(LOGS, ["run.earlier-1.csv", "run.earlier-1.jsonl", "board/earlier-1"], strict=True)],
)
def test_an_earlier_log_moves_aside_and_an_early_end_completes_the_last_record(path, aside):
    earlier = list(PROG.trainer(log=path, **RUN))
    short = PROG.trainer(log=path, **RUN | {"data": iter([(X, Y)] * 2)})
    with pytest.warns(UserWarning) as notes:
        list(short)
    assert str(notes[0].message).endswith(f"moved the log of an earlier run to {aside}")
    assert holds(aside, earlier) and holds(path, short.log) and "val_loss" in short.log[1]


def test_a_resumed_table_gains_the_columns_of_held_out_data():
    first = PROG.trainer(log="run.csv", **RUN | {"valid": None, "eval_every": None})
    next(first)
    first.save("part")
    assert holds(
        "run.csv", first.log + list(PROG.trainer(log="run.csv", resume="part.psk.s", **RUN))
    )


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("run.txt", None, "is a .csv or .jsonl file or a TensorBoard folder"),
        ("table.csv", "step,price\n1,2\n", "is not the log of a run"),
        ("table.csv", "no line ends", "is not the log of a run"),
        ("table.jsonl", '{"text": "a"}\n', "is not the log of a run"),
        ("board", "a file", "it is not a folder"),
    ],
)
def test_what_is_no_log_is_refused_before_a_step(path, text, message):
    if text:
        Path(path).write_text(text, "utf-8")
    with pytest.raises(PreskError, match=message):
        PROG.trainer(log=path, **RUN)


def test_a_run_that_cannot_log_keeps_its_steps(monkeypatch):
    def data(step):
        if step == 3:
            monkeypatch.setattr(
                "presk.running.train.logs._Csv._line", lambda *_: Path().read_text()
            )
        return X, Y

    with pytest.warns(UserWarning), pytest.raises(PreskError, match=r"cannot write run\.csv"):
        train(PROG, log="run.csv", **RUN | {"data": data})
    assert len(read("run.csv")) == 2 and Path("text-step-3.psk.s").exists()


def test_the_block_and_the_command_log_and_print_metrics(cli, tmp_path):
    write_program(tmp_path, SCORED_RUN)
    run = ["train", "model.psk", "--backend", "kernel", "--valid", "line.psk.d"]
    result = cli(*run, "--updates", 3)
    assert " rmse " in result.stderr.splitlines()[0] and ", rmse " in result.stdout
    result = cli(*run, "--resume", "ckpt/final.psk.s")
    whole = json.loads(cli(*run, "--json", "--log", "other.jsonl", "--ckpt", "other").stdout)["log"]
    assert read("other.jsonl") == whole
    assert f"val_rmse {whole[-1]['val_rmse']:.6f}" in result.stderr
    assert [x["size"] for x in read("run.csv")] == pytest.approx([x["size"] for x in whole])


def test_a_script_feeds_any_number_of_processes_to_the_same_bytes(cli, tmp_path):
    write_program(tmp_path, SCORED_RUN)
    Path("made.py").write_text(BATCHES, "utf-8")
    prog, run = presk.load("model.psk"), {"backend": "kernel", "realize": "f32", "replicas": 2}
    run |= {"data": "made.py:three", "valid": "made.py:held_out", "steps": 5}
    with pytest.warns(UserWarning, match="the data ended after step 3 of 5"):
        one, two = (train(prog, processes=n, ckpt=f"{n}", log=f"{n}.jsonl", **run) for n in (1, 2))
    assert as_bytes(one.params) == as_bytes(two.params) and files("1") == files("2")
    assert [x | {"ms": 0} for x in one.log] == [x | {"ms": 0} for x in two.log]
    assert read("2.jsonl") == two.log and "val_rmse" in two.log[-1]
    with (
        pytest.warns(UserWarning),
        pytest.raises(PreskError, match=r"step 3: .* different batches"),
    ):
        train(prog, processes=2, **run | {"data": "made.py:unseeded"})
    with pytest.raises(PreskError, match="cannot go to another process"):
        train(prog, processes=2, **run | {"data": RUN["data"]})


def test_without_a_folder_the_command_saves_a_run_whose_data_ends(cli):
    Path("model.psk").write_text(SCORED, "utf-8")
    Path("made.py").write_text(BATCHES, "utf-8")
    run = ["train", "model.psk", "--objective", "loss", "--backend", "kernel", "--steps", 5]
    result = cli(*run, "--data", "made.py:three", "--valid", "made.py:held_out")
    assert "step 3/5" in result.stderr and "val_rmse" in result.stderr
    cli(*run, "--data", "made.py:at", "--resume", "model-step-3.psk.s", "--ckpt", "rest")
    cli(*run, "--data", "made.py:at", "--ckpt", "whole")
    assert files("rest") == files("whole")
