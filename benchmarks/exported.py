"""C exports beside the native backend: the GPT's forward pass, and GPT-2 generating tokens."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks.converted import pulled
from benchmarks.race import REST_SECONDS, Timing, turn
from benchmarks.speed import heading, row
from benchmarks.with_presk import program
from benchmarks.workloads import GPT, SMALL_GPT, Model

PRESK = [sys.executable, "-m", "presk"]
GPT2 = "openai-community/gpt2"
# "The capital of France is", once and many times.
PROMPT = [464, 3139, 286, 4881, 318]
LONG_PROMPT = (PROMPT * 60)[:300]
CONTEXT = 512
# Each with the calls of one turn.
FORWARD = {"GPT forward": (GPT, 3), "Small GPT forward": (SMALL_GPT, 300)}


def finished(*words: object) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    return done


def compare(title: str, turns: int, *arms: Callable[[], float]) -> None:
    """The arms give the seconds of a turn in C and natively."""

    def rested(arm: Callable[[], float]) -> float:
        time.sleep(REST_SECONDS)
        return arm()

    times = [list(map(rested, arms)) for _ in range(turns)]
    exported, native = (Timing.of(each) for each in zip(*times, strict=True))
    row(title, exported, native, f"{exported.median / native.median:.2f}")


def forward(title: str, model: Model, calls: int, turns: int, folder: Path) -> None:
    fn = program(model).compile("logits", realize="f32", dims={"B": model.B, "T": model.T})
    bound = fn.bind(model.weights())
    bound.export(folder, exact=False)
    finished("make", "-j2", "-C", folder, "check")
    files = [folder / "conformance" / f"{name}.psk.d" for name in ("weights", "inputs", "out")]
    (text,) = bound.inputs().values()
    bound(text)

    def exported() -> float:
        said = finished(folder / "model", "-r", calls, *files).stderr
        return float(re.findall(r"median (\S+) ms", said)[0]) / 1e3

    compare(title, turns, exported, lambda: turn(lambda: bound(text)))


def generating(published: Path, realize: str, tokens: int, turns: int, folder: Path) -> None:
    """Every run must give the tokens of `presk serve`. Neither time counts loading the weights."""
    common = [
        published / "serve.psk",
        "--weights",
        published / "weights.psk.d",
        "--realize",
        realize,
    ]
    sized = ["--serve", "--dim", f"T={CONTEXT}", "--no-exact"]
    finished(*PRESK, "export", *common, "--target", "c", *sized, "-o", folder)
    finished("make", "-j2", "-C", folder, "generate")

    def race(what: str, prompt: list[int], count: int, temperature: float) -> None:
        words = ["--prompt", " ".join(map(str, prompt)), "--tokens", count]
        words += ["--temperature", temperature]
        answers: set[tuple[int, ...]] = set()

        def exported() -> float:
            done = finished(folder / "generate", *common[1:3], *words)
            answers.add(tuple(map(int, done.stdout.split())))
            return float(re.findall(r"computed in (\S+) s", done.stderr)[0])

        def native() -> float:
            done = finished(*PRESK, "serve", *common, "--backend", "native", "--json", *words)
            record = json.loads(done.stdout)
            answers.add(tuple(record["generated"]))
            return float(record["compute_s"])

        compare(f"GPT-2 in {realize}, {what}", turns, exported, native)
        if len(answers) > 1:
            raise SystemExit(f"the two programs generate different tokens: {answers}")

    race(f"{tokens} greedy tokens", PROMPT, tokens, 0)
    race(f"a prompt of {len(LONG_PROMPT)} and 4 sampled tokens", LONG_PROMPT, 4, 0.8)


@click.command()
@click.option("--turns", type=click.IntRange(1), default=3, help="Runs of each program.")
@click.option("--only", default="", help="Only the rows with this text.")
@click.option("--realize", default="f32", help="GPT-2's realization.")
@click.option("--tokens", type=click.IntRange(1), default=64, help="How many GPT-2 generates.")
@click.option("--pulled", "published", type=Path, help="A folder of `presk pull` with GPT-2.")
def main(turns: int, only: str, realize: str, tokens: int, published: Path | None) -> None:
    """Check exported programs against the native backend, and print both times."""
    heading("Milliseconds", "C export", "Native", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for title, (model, calls) in FORWARD.items():
            if only in title:
                forward(title, model, calls, turns, Path(folder, "forward"))
        if only in "GPT-2":
            generating(published or pulled(GPT2), realize, tokens, turns, Path(folder, "gpt2"))


if __name__ == "__main__":
    main()
