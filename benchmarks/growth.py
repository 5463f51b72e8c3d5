"""Time and memory of commands on an input of a usual size, and on one ten times as large.

Each run has a process of its own, which first runs the command on a tiny input, so that neither
starting nor compiling kernels counts.
"""

from __future__ import annotations

import contextlib
import io
import multiprocessing
import random
import re
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import click

from benchmarks.speed import heading, row
from presk.api.examples import FOLDER
from presk.cli.main import main as presk_command
from tests.analysis.lab.tune.days import write_large_sweep

TURNS = 3
LETTERS = "abcdefghijklmnopqrstuvwxyz .,\n"
BLOCK = """module Block{n} {{
  param w : ℝ[8, 8]  init = xavier_uniform
  param b : ℝ[8]
  fn apply(x : ℝ[..., 8]) -> ℝ[..., 8] =
    let h = x · w + b
    x + h * sigmoid(h) / sqrt(1 + h^2)
}}
fn loss{n}(θ : params Block{n}, x : ℝ[4, 8]) -> ℝ = mean(Block{n}.apply(θ, x)^2)
"""
SMALL_GPT = f"{FOLDER / 'gpt.psk'} --entry loss_grad --const D=32 --const H=2 --dim B=2 --dim T=16"


def presk(line: str) -> None:
    said = io.StringIO()
    with contextlib.redirect_stdout(said), contextlib.redirect_stderr(said):
        if presk_command.main(line.split(), standalone_mode=False):
            raise RuntimeError(said.getvalue())


# Each of these writes an input of some size to the working directory, and returns its command.


def modules(kilobytes: int) -> str:
    count = 1000 * kilobytes // len(BLOCK.encode())
    Path("a.psk").write_text("".join(BLOCK.format(n=n) for n in range(count)), "utf-8")
    return "check a.psk"


def chain(lets: int) -> str:
    body = "".join(f"let x = x + sin(x) / {n + 2}\n" for n in range(lets))
    Path("a.psk").write_text(
        f"fn f(x : ℝ[8]) -> ℝ =\n{body}sum(x)\nfn g(x : ℝ[8]) = grad(λ y. f(y))(x)"
    )
    return "run a.psk --entry g --backend kernel"


def corpus(kilobytes: int) -> str:
    Path("a.txt").write_text("".join(random.Random(0).choices(LETTERS, k=1000 * kilobytes)))
    presk("data chars a.txt -o vocab.json")
    return "data encode a.txt --vocab vocab.json -o a.tokens"


def windows(thousands: int) -> str:
    presk(corpus(thousands))
    return f"data lm-windows --vocab {len(LETTERS)} --seq 64 a.tokens -o a.psk.d"


def table(rows: int) -> str:
    draws = random.Random(0)
    lines = (",".join(f"{draws.random():.6f}" for _ in range(16)) for _ in range(rows))
    Path("a.csv").write_text("\n".join(lines))
    return "data pack --type ℝ[16] a.csv -o a.psk.d"


def stacked(layers: int) -> str:
    return f"run {SMALL_GPT} --const L={layers} --backend native --realize f32 --digits 3"


def unrolled(layers: int) -> str:
    return f"memory {SMALL_GPT} --const L={layers} --realize f32 --unroll-stack"


def sweep(points: int) -> str:
    for day, name in enumerate(("one", "two")):
        write_large_sweep(Path(name), day, nests=points // 40)
    return "rank one two --out ranking.md"


@dataclass(frozen=True)
class Case:
    title: str
    prepare: Callable[[int], str]
    usual: int
    tiny: int


CASES = (
    Case("Source: `check` of 50 KB", modules, 50, 1),
    Case("Source: the gradient of 500 `let`s, on `kernel`", chain, 500, 5),
    Case("Dataset: `data encode` of 1 MB", corpus, 1000, 5),
    Case("Dataset: `data lm-windows` of a million tokens", windows, 1000, 5),
    Case("Dataset: `data pack` of 10,000 rows of 16 reals", table, 10_000, 10),
    Case("Depth: `run` of a 12-layer GPT's gradient", stacked, 12, 2),
    Case("Depth: its `memory`, with `--unroll-stack`", unrolled, 12, 1),
    Case("Sweep: `rank` of 1,000 points", sweep, 1000, 40),
)


def _resident(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def _prepare(case: Case, size: int, folder: Path) -> str:
    folder.mkdir()
    with contextlib.chdir(folder):
        return case.prepare(size)


def _measure(tiny: tuple[Path, str], timed: tuple[Path, str]) -> tuple[float, int]:
    """The seconds of the timed command, and how far it raises the resident size."""
    with contextlib.chdir(tiny[0]):
        presk(tiny[1])
    with contextlib.chdir(timed[0]):
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        before, start = _resident("VmRSS"), perf_counter()
        presk(timed[1])
        return perf_counter() - start, _resident("VmHWM") - before


def growth(case: Case) -> None:
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as root,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
    ):
        folders = {n: Path(root, str(n)) for n in (case.tiny, case.usual, 10 * case.usual)}
        tiny, *inputs = ((folder, _prepare(case, n, folder)) for n, folder in folders.items())
        turns = [[fresh.submit(_measure, tiny, x).result() for x in inputs] for _ in range(TURNS)]
    (seconds, held), (longer, more) = (
        map(statistics.median, zip(*runs, strict=True)) for runs in zip(*turns, strict=True)
    )
    times = f"{seconds:.3f}", f"{longer:.2f}", f"{longer / seconds:.1f}"
    row(case.title, *times, f"{held / 1e6:.1f}", f"{more / 1e6:.1f}")


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the rows with this text.")
def main(only: str) -> None:
    heading("Usual size", "Seconds", "At ten times", "Ratio", "MB", "At ten times")
    for case in CASES:
        if only in case.title:
            growth(case)


if __name__ == "__main__":
    main()
