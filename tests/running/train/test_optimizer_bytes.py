"""Each optimizer, with batch normalisation and averaging: resumed, and on 1, 2 and 4 processes."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import presk
from presk.api.training import set_up
from presk.running.train.launch import mpiexec
from presk.running.train.processes import processes
from presk.running.train.trainer import Trainer
from tests.running.train.optimized import ADAGRAD, FIELDS, MODEL, settings
from tests.running.train.runs import files

ELEMENTWISE = ("sgd", "adamw", "lion", "adagrad")
# Each run's optimizer and realization. Under `bf16` a scalar leaf rounds as its slice does.
RUNS = {kind: (kind, "f32") for kind in FIELDS} | {"narrow": ("adagrad", "bf16")}


def take_runs(folder, halfway=None):
    """In each process of a job. It stops after two steps, or goes on from those in `halfway`."""
    prog, team = presk.loads(MODEL + ADAGRAD), processes()
    for name, (kind, realize) in RUNS.items():
        given = settings(kind, steps=4, replicas=4, backend="kernel", realize=realize)
        given |= {"ckpt": f"{folder}/{name}"} if team.is_first else {}
        given |= {"resume": f"{halfway}/{name}/final.psk.s"} if halfway else {}
        t = Trainer(prog.compiler, *set_up(prog.checked, given), lambda _: None, team)
        for _ in range(4 if folder == "whole" else 2):
            next(t)
        t.finish()
        held = team.gather(sum(x.size for x in t.learner.kept.values() if x.ndim))
        log = [[record[key] for key in ("loss", "lr", "grad_norm")] for record in t.log]
        if team.is_first:
            Path(folder, name, "found.json").write_text(json.dumps({"held": held, "log": log}))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
    for count, words in [(4, ["four"]), (2, ["two", "four"])]:
        command = [*mpiexec(), "-n", str(count), sys.executable, "-m", __name__, *words]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=300)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        take_runs("whole")
    return folder


@pytest.mark.parametrize("name", RUNS)
def test_two_steps_on_four_processes_and_two_on_two_are_four_on_one(folder, name):
    assert files(folder / "two" / name) == files(folder / "whole" / name)
    assert len(files(folder / "two" / name)) == 3
    one, two, four = (
        json.loads((folder / x / name / "found.json").read_text()) for x in ("whole", "two", "four")
    )
    assert four["log"] + two["log"] == one["log"]
    [whole] = one["held"]
    for held in (two["held"], four["held"]):
        if RUNS[name][0] in ELEMENTWISE:
            assert whole <= sum(held) <= whole + 3 and max(held) < 1.15 * whole / len(held)
        else:
            assert held == [whole] * len(held)


if __name__ == "__main__":
    take_runs(*sys.argv[1:])
