"""A run across four hosts: `make hosts`, as root. They are network namespaces of this machine."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.hosts.network import network
from tests.running.train.runs import files
from tests.support.models import DROPPING, write_program

# 16,000 parameters, so that a slice of the gradient is many packets.
WIDE = DROPPING.replace("8", "4000").replace("B = 3", "B = 4")
RUN = ["train", "model.psk", "--backend", "kernel", "--realize", "f32", "--replicas", "4"]
RUN += ["--valid", "line.psk.d", "--eval-every", "2", "--log-every", "0"]
ENDLESS = [*RUN, "--epochs", "1000000"]
PATIENCE = 120


@pytest.fixture
def hosts(cli, tmp_path):
    write_program(tmp_path, WIDE)
    with network(4, tmp_path) as made:
        yield made


def on(hosts, names, *words):
    return [*hosts.mpiexec(names), sys.executable, "-m", "presk", *map(str, words)]


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def records(path):
    return [json.loads(line) | {"ms": 0} for line in Path(path).read_text("utf-8").splitlines()]


def test_four_hosts_give_the_bytes_of_one_process(cli, hosts):
    command = on(hosts, hosts.names, *RUN, "--ckpt", "four", "--log", "four.jsonl")
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    cli(*RUN, "--ckpt", "one", "--log", "one.jsonl")
    assert len(files("one")) == 12 and files("four") == files("one")
    assert records("four.jsonl") == records("one.jsonl")
    sent = int(re.search(r"sent ([\d,]+) bytes", done.stderr)[1].replace(",", ""))
    assert all(hosts.received(name) > 10 * sent > 0 for name in hosts.names)


def test_the_job_ends_when_a_host_is_cut_off_and_two_others_resume_it(cli, hosts):
    *others, lost = hosts.names
    kept = ["--ckpt", "cut", "--log", "cut.jsonl"]
    command = on(hosts, hosts.names, *ENDLESS, *kept, "--timeout", 10)
    with open("errors", "wb") as errors, subprocess.Popen(command, stderr=errors) as launcher:
        try:
            wait_until(lambda: Path("cut/step-4.psk.d").exists() or launcher.poll())
            ranks = [psutil.Process(x) for name in hosts.names for x in hosts.processes(name)]
            ranks = [process for process in ranks if "PMI_RANK" in process.environ()]
            assert len(ranks) == 4, Path("errors").read_text("utf-8")
            hosts.cut_off(lost)
            wait_until(lambda: not any(map(is_running, ranks)))
        finally:
            # MPICH's launcher waits for the lost host for as long as TCP does.
            launcher.kill()
    assert "has waited 10 s for the others" in Path("errors").read_text("utf-8")

    last = max(int(path.name[5:-6]) for path in Path("cut").glob("step-*.psk.s"))
    again = on(hosts, others[:2], *ENDLESS, *kept, "--resume", f"cut/step-{last}.psk.s")
    subprocess.run([*again, "--updates", "4"], check=True, timeout=PATIENCE)
    cli(*ENDLESS, "--updates", last + 4, "--ckpt", "whole", "--log", "whole.jsonl")
    assert files("cut") == files("whole")
    assert records("cut.jsonl") == records("whole.jsonl")
