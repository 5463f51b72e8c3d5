"""No run loses work: not an earlier run's, a live run's, or its own when it is told to stop."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import presk
from tests.running.train.runs import files, stop
from tests.support.models import DROPPING, LINE_RUN, finished, write_program

TRAIN = ["train", "model.psk", "--backend", "kernel"]
ENDLESS = [*TRAIN, "--epochs", "1000000"]


@pytest.fixture(autouse=True)
def program(cli, tmp_path):
    return presk.load(write_program(tmp_path, DROPPING))


@contextmanager
def running(*words):
    """A run that has taken a step."""
    command = [sys.executable, "-m", "presk", *ENDLESS, *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line.startswith("step 1 ") for line in process.stderr)
            yield process
        finally:
            process.kill()


def test_each_earlier_run_is_moved_aside_whole(cli):
    cli(*TRAIN, "--seed", 1)
    Path("ckpt/notes.txt").write_text("mine")
    first = files("ckpt")
    assert "moved 16 files of an earlier run" in cli(*TRAIN, "--updates", 3).stderr
    second = files("ckpt")
    assert "ckpt/earlier-2" in cli(*TRAIN, "--updates", 1).stderr
    assert (files("ckpt/earlier-1"), files("ckpt/earlier-2")) == (first, second)
    names = ["earlier-1", "earlier-2", "final.psk.d", "final.psk.s", "notes.txt"]
    assert sorted(path.name for path in Path("ckpt").iterdir()) == names


@pytest.mark.parametrize(
    ("flag", "name"), [("--weights", "final.psk.d"), ("--resume", "final.psk.s")]
)
def test_a_run_keeps_the_file_that_it_started_from(cli, flag, name):
    cli(*TRAIN, "--updates", 3)
    before = files("ckpt")
    assert cli(*TRAIN, flag, f"ckpt/{name}").exit_code == 0
    assert files("ckpt/earlier-1")[name] == before[name] != files("ckpt")[name]
    assert ("step-2.psk.s" in files("ckpt/earlier-1")) == (flag == "--weights")


def test_a_link_is_not_written_through(cli):
    Path("ckpt").mkdir()
    Path("best").write_text("mine")
    Path("ckpt/final.psk.d").symlink_to(Path("best").absolute())
    assert cli(*TRAIN, "--updates", 1).exit_code == 0
    assert Path("best").read_text() == "mine"


def test_a_folder_is_refused_while_its_run_lives(cli, program):
    with running() as process:
        refused = cli(*TRAIN)
        assert refused.exit_code == 1 and "still going on" in refused.stderr
        with pytest.raises(presk.PreskError, match="still going on"):
            next(program.trainer(ckpt="ckpt", backend="kernel"))
        assert process.poll() is None and not list(Path("ckpt").glob("earlier-*"))
    assert cli(*TRAIN).exit_code == 0


def test_a_python_trainer_holds_its_folder_until_it_is_dropped_or_resumed(program):
    def trainer(**settings):
        return program.trainer(ckpt="ckpt", backend="kernel", **settings)

    first = trainer()
    next(first), next(first)
    with pytest.raises(presk.PreskError, match="still going on"):
        next(trainer(seed=1))
    resumed = trainer(resume="ckpt/step-2.psk.s")
    next(resumed)
    before = files("ckpt")
    del first, resumed
    with pytest.warns(UserWarning, match="earlier-1"):
        finished(trainer(seed=1))
    assert files("ckpt/earlier-1") == before


@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.parametrize("how", ["SIGTERM", "SIGHUP", "SIGPIPE"])
def test_a_run_that_is_told_to_stop_saves_its_last_step(cli, tmp_path, how, processes):
    write_program(tmp_path, LINE_RUN)
    with running("--processes", processes) as process:
        assert stop(process, how) == process.wait(60)
    (state,) = Path().glob("model-step-*.psk.s")
    done = state.name.removeprefix("model-step-").removesuffix(".psk.s")
    cli(*ENDLESS, "--replicas", processes, "--updates", done, "--ckpt", "whole")
    assert state.read_bytes() == files("whole")["final.psk.s"]


def test_an_interrupted_run_without_a_folder_takes_a_new_name(cli, tmp_path, monkeypatch):
    write_program(tmp_path, LINE_RUN)
    interrupt = lambda *_: signal.raise_signal(signal.SIGINT)  # noqa: E731
    monkeypatch.setattr("presk.cli.reports.steps.StepDisplay.step", interrupt)
    assert [cli(*TRAIN, "--seed", seed).exit_code for seed in (1, 2)] == [130, 130]
    assert {"model-step-1.psk.s", "model-step-1-2.psk.s"} <= files(".").keys()
