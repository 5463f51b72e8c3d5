"""SmolLM2's tokens a second beside transformers and llama.cpp, and its memory while serving.

For compressed models: `python -m benchmarks.decoding TEXT.txt FOLDER… FILE.gguf…`.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import click
import numpy as np

from benchmarks.converted import SMOL, gguf_file, llama_scores, pulled
from benchmarks.processes import MEGABYTE
from benchmarks.race import Timing, racing
from benchmarks.speed import heading, row
from benchmarks.workloads import Decoding

PAIRS = {
    "Presk f32": "transformers",
    "Presk int8": "llama.cpp Q8_0",
    "Presk int4": "llama.cpp Q4_0",
}
WRITING, READING = Decoding(prompt=12, tokens=64), Decoding(prompt=256, tokens=1)
TOGETHER = Decoding(WRITING.prompt, WRITING.tokens, prompts=8)
DOTS = "int8-activations"
PRESK = (sys.executable, "-m", "presk")
MOST_TURNS = 5


def decoding(turns: int) -> None:
    # Before the contestants start, each of which would otherwise convert the model.
    pulled(SMOL)
    for kind in ("Q8_0", "Q4_0"):
        gguf_file(SMOL, kind)
    contestants = [name for pair in PAIRS.items() for name in pair]
    heading("SmolLM2-135M, tokens a second", "Presk", "Peer", "Peer's", "Presk ÷ peer")
    with racing(contestants, min(turns, MOST_TURNS), tolerance=0) as race:
        for title, work, tokens in (
            (f"Generating {WRITING.tokens}", WRITING, WRITING.tokens),
            (f"Reading a prompt of {READING.prompt}", READING, READING.prompt),
        ):
            times = race(work)
            for ours, peer in PAIRS.items():
                mine, theirs = (_rate(tokens, times[name]) for name in (ours, peer))
                ratio = times[peer].median / times[ours].median
                row(f"{title}, {ours.split()[1]}", mine, peer, theirs, f"{ratio:.2f}")


def _rate(tokens: int, timing: Timing) -> str:
    rate = tokens / timing.median
    return f"{rate:.1f} ± {rate * timing.spread / timing.median:.1f}"


def serving_memory() -> None:
    """The bound is 1.3 times the stored weights, with the cache and 200 MB."""
    heading("Serving SmolLM2-135M, MB", "Weights", "Cache", "Resident", "Peak", "Bound")
    for realize in ("f32", "int8", "int4"):
        weights, keys, *held = _served(pulled(SMOL), realize)
        row(realize, *_megabytes(weights, keys, *held, 1.3 * weights + keys + 200 * MEGABYTE))


def _megabytes(*sizes: float) -> list[str]:
    return [f"{size / MEGABYTE:.0f}" for size in sizes]


def _served(folder: Path, realize: str) -> tuple[int, int, int, int]:
    """The bytes of the weights and the cache, and the server's after an answer and at its peak."""
    length, flags = READING.prompt + WRITING.tokens, (folder / "serve.psk", "--realize", realize)
    request = {"prompt": list(range(READING.prompt)), "tokens": WRITING.tokens, "temperature": 0}
    count = [*PRESK, "memory", *flags, "--serve", "--dim", f"T={length}", "--json"]
    counted = json.loads(subprocess.check_output(count))
    serve = [*PRESK, "serve", *flags, "--backend", "native", "--stdio", "--no-stop"]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        server.stdin.write(json.dumps(request).encode() + b"\n")
        server.stdin.flush()
        answer = next(x for x in map(json.loads, server.stdout) if {"result", "error"} & set(x))
        assert "result" in answer, answer
        status = Path(f"/proc/{server.pid}/status").read_text().split()
    resident, peak = (int(status[status.index(key) + 1]) * 1024 for key in ("VmRSS:", "VmHWM:"))
    return counted["parameters"], counted["cache"], resident, peak


def _losses(text: Path, models: Sequence[Path], tokens: int) -> dict[Path, float]:
    """Each one's KL divergence from the model in `f32`."""
    import presk

    program, params, _ = presk.pretrained(pulled(SMOL))
    in_f32 = program.compile("logits", realize="f32").bind(params)
    kept = cache(lambda window: in_f32(np.array([window])))
    options = {"text": text, "tokens": tokens, "tokenizer": pulled(SMOL) / "tokenizer.json"}

    def loss(path: Path) -> float:
        model, own = (path, {"realize": DOTS}) if path.is_dir() else (llama_scores(path), {})
        report = presk.evaluate(model, lambda window: kept(tuple(window[0])), **options, **own)
        return float(report.quality.kl.value)

    return {path: loss(path) for path in models}


def _size(model: Path) -> int:
    return (model / "weights.psk.d" if model.is_dir() else model).stat().st_size


@click.command()
@click.argument("text", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("models", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--turns", default=MOST_TURNS, help="How often each is timed.")
@click.option("--scored", default=2000, help="The tokens of the text that give the KL.")
def main(text: Path, models: tuple[Path, ...], turns: int, scored: int) -> None:
    """Race MODELS of SmolLM2: folders of `presk compress`, and GGUF files in llama.cpp.

    A folder's peer is the fastest file whose KL on TEXT is no lower.
    """
    ours = {f"Presk {DOTS} {path}": path for path in models if path.is_dir()}
    theirs = {f"llama.cpp reading {path}": path for path in models if not path.is_dir()}
    losses, every = _losses(text, models, scored), ours | theirs
    with racing(list(every), turns, tolerance=0) as race:
        writing, reading = race(WRITING), race(READING)
    with racing(list(ours), turns, tolerance=0) as race:
        together = race(TOGETHER)

    def lead(name: str, times: Mapping[str, Timing]) -> str:
        peers = [
            times[x].median for x, path in theirs.items() if losses[path] >= losses[ours[name]]
        ]
        return f" ({min(peers) / times[name].median:.2f} × the peer)" if peers else ""

    titles = f"Generating {WRITING.tokens}", f"Reading a prompt of {READING.prompt}"
    heading("Tokens a second", "MB", "KL", *titles, f"{TOGETHER.prompts} prompts at once")
    for name, path in every.items():
        cells = [_rate(WRITING.tokens, writing[name]), _rate(READING.prompt, reading[name]), ""]
        if name in ours:
            gain = TOGETHER.prompts * writing[name].median / together[name].median
            batch = (
                f"{_rate(TOGETHER.prompts * TOGETHER.tokens, together[name])} ({gain:.2f} × one)"
            )
            cells = [cells[0] + lead(name, writing), cells[1] + lead(name, reading), batch]
        row(
            f"{name.split()[0]} {path.stem}",
            *_megabytes(_size(path)),
            f"{losses[path]:.4f}",
            *cells,
        )

    heading("Serving, MB", "File", "Cache", "Resident", "Peak", "Bound")
    for path in ours.values():
        _, held, *sizes = _served(path, DOTS)
        bound = 1.15 * _size(path) + held + 100 * MEGABYTE
        row(path.name, *_megabytes(_size(path), held, *sizes, bound))


if __name__ == "__main__":
    main()
