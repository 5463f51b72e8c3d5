"""Exported trainers, built quickly: with little optimisation, and one runtime for all."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from presk.cli.main import main
from tests.support.models import DROPPING, write_program

# Wide enough for its launches to be shared among threads.
WIDE = DROPPING.replace("8", "6000").replace("epochs = 5", "epochs = 2")
MAKE = ["make", "-s", "CFLAGS=-O1", "OPENMP=-fopenmp"]
RUNTIME = ["presk_rt.o", "presk_libm.o"]


def presk(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


@dataclass(frozen=True)
class Built:
    """`flags` are those that the export and `presk train` share."""

    folder: Path
    source: Path
    flags: tuple

    def command(self, *words):
        return [self.folder / "train", *map(str, words)]

    def run(self, *words, code=0, threads=3, **options):
        env = os.environ | {"OMP_NUM_THREADS": str(threads), "OMP_WAIT_POLICY": "passive"}
        result = subprocess.run(
            self.command(*words), capture_output=True, text=True, env=env, timeout=60, **options
        )
        assert result.returncode == code, result.stderr
        return result

    def records(self, *words, **options):
        Path("run.jsonl").unlink(missing_ok=True)
        self.run(*words, "--telemetry", "run.jsonl", **options)
        return [json.loads(line) for line in Path("run.jsonl").read_text("utf-8").splitlines()]

    def in_python(self, *words, backend="native"):
        return presk("train", self.source, *self.flags, "--backend", backend, *words)


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    return write_program(tmp_path_factory.mktemp("wide"), WIDE)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    runtime, known = tmp_path_factory.mktemp("runtime"), {}

    def built(source, *flags):
        if (source, flags) not in known:
            folder = tmp_path_factory.mktemp("trainer")
            presk("export", source, "--target", "c", "--train", *flags, "-o", folder)
            shared = [f"RUNTIME={' '.join(str(runtime / x) for x in RUNTIME)}"] * bool(known)
            subprocess.run([*MAKE, *shared], cwd=folder, check=True)
            for name in RUNTIME * (not known):
                shutil.copy(folder / name, runtime)
            known[source, flags] = Built(folder, source, flags)
        return known[source, flags]

    return built


@pytest.fixture
def trainer(build, wide):
    return build(wide, "--realize", "f32", "--adamw", "folded32", "--threads", 3)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
