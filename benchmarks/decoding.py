"""SmolLM2's tokens a second beside transformers and llama.cpp, and its memory while serving."""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.converted import SMOL, gguf_file, pulled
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
    program, length = pulled(SMOL) / "serve.psk", READING.prompt + WRITING.tokens
    request = {"prompt": list(range(READING.prompt)), "tokens": WRITING.tokens, "temperature": 0}
    heading("Serving SmolLM2-135M, MB", "Weights", "Cache", "Resident", "Peak", "Bound")
    for realize in ("f32", "int8", "int4"):
        flags = (program, "--realize", realize)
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
        weights, cache = counted["parameters"], counted["cache"]
        sizes = weights, cache, resident, peak, 1.3 * weights + cache + 200 * MEGABYTE
        row(realize, *(f"{size / MEGABYTE:.0f}" for size in sizes))
