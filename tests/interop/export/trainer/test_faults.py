"""The exported trainer, when the n-th write, sync or rename fails or is its last."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import faults
from tests.support.faults import OUT, Writer, try_every_fault
from tests.support.models import LINE_RUN, write_program


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "faults.so"
    source = Path(faults.__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


@pytest.fixture(scope="module")
def line(build, tmp_path_factory):
    return build(write_program(tmp_path_factory.mktemp("line"), LINE_RUN))


@dataclass(frozen=True)
class Exported(Writer):
    """`write` also takes the fault and its call."""

    def count(self):
        lines = self.attempt("list", 0)[1].splitlines()
        return [x.removeprefix("call: ") for x in lines if x.startswith("call: ")]

    def attempt(self, fault, at):
        return self.write(1, fault, at)


def checkpoint():
    """Of the log, only the last line may be torn, and a later run's records are whole."""
    found = {name: x for name, x in faults.contents().items() if "earlier-" not in name}
    torn = 0
    for text in found.pop(str(OUT / "log.jsonl"), b"").splitlines():
        if text.endswith(b"}") and text.count(b"{") == text.count(b"}"):
            json.loads(text)
        else:
            torn += 1
        assert text.count(b'"schema"') <= 1 and torn <= 1
    return found


@pytest.mark.parametrize("over_old", [False, True])
def test_a_fault_leaves_the_old_checkpoint_or_the_new(line, faulty, over_old):
    def write(version, fault="none", at=0):
        OUT.mkdir(exist_ok=True)
        words = ["--updates", 1 + version, "--ckpt", OUT, "--telemetry", OUT / "log.jsonl"]
        settings = os.environ | {"LD_PRELOAD": str(faulty), "FAULT": fault, "FAULT_AT": str(at)}
        done = subprocess.run(line.command(*words), env=settings, capture_output=True, text=True)
        assert not (over_old and version) or (OUT / "final.psk.s").exists()
        return done.returncode, done.stderr

    writer = Exported(write, checkpoint, lossy=True, faults=("error", "full", "kill"))
    try_every_fault(writer, over_old=over_old)


@pytest.mark.parametrize("words", [["--describe"], ["--updates", 0]])
def test_a_full_standard_output_is_reported(line, words):
    with open("/dev/full", "w") as full:
        done = subprocess.run(line.command(*words), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr
