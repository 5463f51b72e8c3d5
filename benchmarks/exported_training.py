"""The exported trainer beside `presk train --backend native`, on the same run."""

from __future__ import annotations

import json
import statistics
import struct
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import click

from benchmarks.race import Timing
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, SMALL_GPT, Model
from presk.data.dataset import write_dataset

PRESK = [sys.executable, "-m", "presk"]
# Each with the steps of one turn.
RUNS = {"GPT step": (GPT, 3), "Small GPT step": (SMALL_GPT, 200)}


def _output(*words: object) -> str:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def race(model: Model, steps: int, turns: int, folder: Path) -> list[Timing]:
    """The time of a step in C and natively. The first step of each turn is left out."""
    examples, data, records = files("presk") / "examples", folder / "text.psk.d", folder / "records"
    (folder / "gpt.psk").write_bytes((examples / "gpt.psk").read_bytes())
    text = (examples / "train_gpt.psk").read_text("utf-8").replace("B = 8", f"B = {model.B}")
    (folder / "run.psk").write_text(text, "utf-8")
    window = f"idx[{model.V}][{model.T}]"
    write_dataset(data, f"({window}, {window})", model.B, [model.batch()])
    run = [folder / "run.psk", "--data", data, "--epochs", steps, "--realize", "f32"]
    run += [word for name, n in model.consts.items() for word in ("--const", f"{name}={n}")]
    _output(*PRESK, "export", *run, "--target", "c", "--train", "-o", folder)
    _output("make", "-j2", "-C", folder)

    def exported() -> list[float]:
        records.unlink(missing_ok=True)
        _output(folder / "train", "--ckpt", folder / "c", "--telemetry", records)
        found = map(json.loads, records.read_text("utf-8").splitlines())
        return [struct.unpack(">d", bytes.fromhex(x["ms"]["bits"]))[0] for x in found if "ms" in x]

    def native() -> list[float]:
        flags = ["--backend", "native", "--json", "--ckpt", folder / "native"]
        return [x["ms"] for x in json.loads(_output(*PRESK, "train", *run, *flags))["log"]]

    times = [
        [statistics.median(arm()[1:]) / 1e3 for arm in (exported, native)] for _ in range(turns)
    ]
    if len({(folder / x / "final.psk.s").read_bytes() for x in ("c", "native")}) > 1:
        raise SystemExit("the two programs end in different states")
    return [Timing.of(each) for each in zip(*times, strict=True)]


@click.command()
@click.option("--turns", type=click.IntRange(1), default=3, help="Runs of each program.")
@click.option("--only", default="", help="Only the rows with this text.")
def main(turns: int, only: str) -> None:
    """Print the exported trainer's time for a step, against the native backend's."""
    heading("Milliseconds", "Exported `train`", "Native", "Ratio")
    for title, (model, steps) in RUNS.items():
        if only in title:
            with tempfile.TemporaryDirectory() as folder:
                exported, native = race(model, steps, turns, Path(folder))
            row(title, exported, native, f"{exported.median / native.median:.2f}")


if __name__ == "__main__":
    main()
