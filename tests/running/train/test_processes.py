"""`presk train` on real MPI: equal bytes, disagreements, and processes that fail."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from presk.data.dataset import write_dataset
from presk.running.train.launch import mpiexec
from tests.running.train.runs import files, masked
from tests.support.models import DROPPING, line_samples, write_program

PRESK = [sys.executable, "-m", "presk"]
# Seven units make 28 parameters, which three processes cannot share equally.
NET = DROPPING.replace("8", "7").replace("B = 3", "B = 4")
TRAIN = ["train", "model.psk", "--backend", "kernel", "--realize", "f32"]
ENDLESS = [*TRAIN, "--replicas", "2", "--epochs", "1000000"]
PATIENCE = 120


@pytest.fixture(autouse=True)
def program(cli, tmp_path):
    write_program(tmp_path, NET)


def job(*commands, **options):
    """One process for each list of arguments."""
    words = [word for each in commands for word in (":", "-n", "1", *PRESK, *map(str, each))]
    return subprocess.run(
        [*mpiexec(), *words[1:]], capture_output=True, text=True, timeout=PATIENCE, **options
    )


def log_of(result):
    assert result.stdout, result.stderr
    log = json.loads(result.stdout)["log"]
    return [{key: x for key, x in record.items() if key != "ms"} for record in log]


def sent(result):
    return int(re.search(r"sent (\d+) bytes", result.stderr)[1])


def test_four_replicas_give_the_same_bytes_on_any_processes_and_an_empty_cache(cli, tmp_path):
    run = [*TRAIN, "--backend", "native", "--replicas", 4, "--json", "--valid", "line.psk.d"]
    cold = os.environ | {"PRESK_CACHE": str(tmp_path / "cache")}
    two = job(*[[*run, "--ckpt", "two"]] * 2, env=cold)
    four = job(*[[*run, "--ckpt", "four"]] * 4, env=cold)
    one = cli(*run, "--ckpt", "one")
    assert log_of(one) == log_of(two) == log_of(four)
    assert any(record["grad_norm"] > 1 for record in log_of(one)), "nothing was clipped"
    assert len(files("one")) == 12
    assert files("one") == files("two") == files("four")
    assert len(re.findall("^step ", four.stderr, re.MULTILINE)) == 10
    assert sent(four) == sent(two) == 1.5 * 28 * 4

    resumed = [*run, "--resume", "four/step-4.psk.s"]
    assert log_of(cli(*resumed, "--ckpt", "rest-one")) == log_of(one)[4:]
    assert log_of(job(*[[*resumed, "--ckpt", "rest-two"]] * 2, env=cold)) == log_of(one)[4:]
    assert files("rest-one") == files("rest-two")
    assert files("rest-two")["final.psk.s"] == files("one")["final.psk.s"]


@pytest.mark.parametrize(
    ("processes", "flags"), [(2, ["--backend", "interp"]), (3, ["--realize", "mixed"])]
)
def test_the_run_states_six_replicas(cli, tmp_path, processes, flags):
    parallel = "parallel = data_parallel(replicas = 6)\n  epochs"
    write_program(tmp_path, NET.replace("B = 4", "B = 6").replace("epochs", parallel))
    run = [*TRAIN, *flags, "--json"]
    one = cli(*run, "--replicas", 6, "--ckpt", "one")
    assert log_of(job(*[[*run, "--ckpt", "many"]] * processes)) == log_of(one)
    assert files("many") == files("one")
    alone = cli(*run)
    assert "6 replicas apply under mpiexec" in alone.stderr
    assert log_of(alone) != log_of(one)


def test_the_processes_flag_starts_a_job_with_a_replica_each(cli):
    command = [*PRESK, *TRAIN, "--processes", "2", "--json"]
    bare = os.environ | {"PATH": os.defpath}
    started = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, env=bare)
    assert "2 shards of 2 samples on 2 processes" in started.stderr
    assert log_of(started) == log_of(cli(*TRAIN, "--replicas", 2, "--json"))


def refused(result, code):
    assert (result.returncode, result.stdout) == (code, "")
    assert result.stderr.count("Error") == 1
    assert "step 1" not in result.stderr
    assert not files("ckpt")
    return result.stderr


def test_other_programs_flags_and_versions_are_named(tmp_path):
    (tmp_path / "other.psk").write_text(NET.replace("tanh", "relu"), "utf-8")
    older = "import presk; presk.__version__ = '0.0.0'; from presk.cli.main import main; main()"
    second = [sys.executable, "-c", older, "train", "other.psk", *TRAIN[2:], "--seed", "3"]
    command = [*mpiexec(), "-n", "1", *PRESK, *TRAIN, ":", "-n", "1", *second]
    text = refused(subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE), 1)
    assert "disagree on the version of Presk, the program, --seed\n" in text
    assert "--seed: process 0 has 0, process 1 has 3" in text


def test_other_data_is_named_and_a_copy_is_not(tmp_path):
    x, y = line_samples()
    write_dataset("copy.psk.d", "(ℝ[2], ℝ[1])", 10, [(x, y)])
    y[9] += 1
    write_dataset("other.psk.d", "(ℝ[2], ℝ[1])", 10, [(x, y)])
    other = job(TRAIN, [*TRAIN, "--data", "other.psk.d", "--realize", "f64"])
    assert "disagree on the data, the realization" in refused(other, 1)
    assert job(TRAIN, [*TRAIN, "--data", "copy.psk.d", "--threads", 2]).returncode == 0


def test_counts_that_do_not_divide_are_refused():
    assert "2 processes cannot share 1 replica" in refused(job(*[[*TRAIN, "--replicas", 1]] * 2), 2)
    assert "batch of 4 cannot be cut into 3" in refused(job(*[TRAIN] * 3), 2)


def test_a_process_that_fails_ends_the_job():
    text = refused(job(TRAIN, [*TRAIN, "--data", "absent.psk.d"]), 2)
    assert "process 1 of 2" in text
    assert "absent.psk.d" in text


@pytest.mark.parametrize(
    ("words", "named"),
    [(["train", "absent.psk"], "absent.psk"), ([*TRAIN, "--host-profile"], "--host-profile")],
)
def test_a_process_whose_command_is_refused_ends_the_job(words, named):
    text = refused(job(TRAIN, words), 2)
    assert "process 1 of 2" in text
    assert named in text


def test_a_process_without_mpi4py_ends_the_job():
    script = "import sys; sys.modules['mpi4py'] = None; from presk.cli.main import main; main()"
    words = ["-n", "1", *PRESK, *TRAIN, ":", "-n", "1", sys.executable, "-c", script, *TRAIN]
    done = subprocess.run([*mpiexec(), *words], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode != 0
    assert "presk[mpi]" in done.stderr


def test_a_process_that_fails_does_not_wait_for_a_busy_one():
    script = """
import time
from presk.running.train import processes
processes.GRACE_SECONDS = 0.1
with processes.processes().job():
    time.sleep(1000) if processes.processes().is_first else 1 / 0
"""
    command = [*mpiexec(), "-n", "2", sys.executable, "-c", script]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0
    assert "ZeroDivisionError" in result.stderr


@contextmanager
def running():
    """A job that has written some checkpoints, and its processes by rank."""
    command = [*PRESK, *ENDLESS, "--processes", "2", "--log-every", "0"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as launcher:
        try:
            deadline = time.monotonic() + PATIENCE
            while not os.path.exists("ckpt/step-4.psk.d"):
                assert launcher.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            children = psutil.Process(launcher.pid).children(recursive=True)
            ranks = {int(x.environ()["PMI_RANK"]): x for x in children if "PMI_RANK" in x.environ()}
            yield launcher, ranks
        finally:
            launcher.terminate()


@pytest.mark.parametrize(
    ("rank", "how"), [(0, "SIGKILL"), (1, "SIGKILL"), (1, "SIGINT"), (1, "SIGTERM")]
)
def test_a_signal_ends_the_job_and_the_last_state_resumes(cli, rank, how):
    with running() as (launcher, ranks):
        ranks[rank].send_signal(signal.Signals[how])
        code = launcher.wait(30)
        assert code != 0 if how == "SIGKILL" else code == 128 + signal.Signals[how]
        _, alive = psutil.wait_procs(list(ranks.values()), 0.1)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    last = max(int(path.name[5:-6]) for path in Path("ckpt").glob("step-*.psk.s"))
    cli(*ENDLESS, "--resume", f"ckpt/step-{last}.psk.s", "--updates", 3, "--ckpt", "rest")
    cli(*ENDLESS, "--updates", last + 3, "--ckpt", "whole")
    assert files("rest")["final.psk.s"] == files("whole")["final.psk.s"]


def test_a_masked_mean_has_the_same_bytes_on_any_processes(cli, tmp_path):
    write_program(tmp_path, masked(NET))
    run = [*TRAIN, "--replicas", 4, "--json", "--valid", "line.psk.d"]
    assert log_of(job(*[[*run, "--ckpt", "two"]] * 2)) == log_of(cli(*run, "--ckpt", "one"))
    assert files("two") == files("one")


def test_a_long_row_goes_in_several_messages():
    script = """
import numpy as np
from presk.running.train import processes
processes.MESSAGE_BYTES = 24
team, rows = processes.processes(), np.zeros((2, 10))
team.swap([np.arange(10.0) + team.rank] * 2, list(rows))
assert rows[1 - team.rank].tolist() == (np.arange(10) + 1 - team.rank).tolist()
"""
    subprocess.run(
        [*mpiexec(), "-n", "2", sys.executable, "-c", script], check=True, timeout=PATIENCE
    )
