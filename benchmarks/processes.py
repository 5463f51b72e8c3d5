"""What only a fresh process shows: peak memory, and the time from its start to a first result.

Run as a module, this is that process: it takes some steps, and prints its peak resident bytes.
"""

from __future__ import annotations

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.race import Timing, arm_of
from benchmarks.speed import heading, row
from benchmarks.workloads import GPT, SMALL_GPT, Operation, Workload

MEGABYTE = 1e6


def _fresh(contestant: str, work: Workload, calls: int, caches: str = "") -> tuple[float, int]:
    """The seconds until the last call has ended, and the peak resident bytes."""
    folders = {"PRESK_CACHE": caches, "TORCHINDUCTOR_CACHE_DIR": caches} if caches else {}
    start = time.time()
    report = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((contestant, work, calls)),
        stdout=subprocess.PIPE,
        env=os.environ | folders,
        check=True,
    ).stdout.split()
    return float(report[-2]) - start, int(report[-1])


def resident() -> None:
    heading("Peak resident memory", "MB", "÷ PyTorch")
    peer = _fresh("PyTorch", GPT, 3)[1]
    row("GPT step, PyTorch", f"{peer / MEGABYTE:.0f}", "")
    for policy in ("store", "recompute"):
        ours = _fresh(f"Presk f32 {policy}", GPT, 3)[1]
        row(f"GPT step, Presk, `--remat {policy}`", f"{ours / MEGABYTE:.0f}", f"{ours / peer:.2f}")
    for length in (1024, 4096, 16384):
        ours = _fresh("Presk", Operation("attention", (1, 2, length, 64), backward=False), 1)[1]
        row(f"Causal attention forward, 2 heads, T = {length}", f"{ours / MEGABYTE:.0f}", "")


def starting(turns: int) -> None:
    runs = {
        "Presk": ("Presk", SMALL_GPT),
        "torch.compile": ("torch.compile", SMALL_GPT),
        "deep": ("Presk", replace(SMALL_GPT, L=48)),
    }
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(min(turns, 3)):
        for name, (contestant, work) in runs.items():
            with tempfile.TemporaryDirectory() as caches:
                for state in ("empty", "filled"):
                    times.setdefault((name, state), []).append(
                        _fresh(contestant, work, 1, caches)[0]
                    )
    heading(
        "From starting Python to the end of the small GPT's first step, ms",
        "Presk",
        "torch.compile",
        "Ratio",
        "Presk, 48 layers",
    )
    for state in ("empty", "filled"):
        ours, peer, deep = (Timing.of(times[name, state]) for name in runs)
        row(f"Caches {state}", ours, peer, f"{ours.median / peer.median:.2f}", deep)


def editing(turns: int) -> None:
    from benchmarks import editing

    heading("From editing a line in a notebook, ms", "Median edit", "Slowest edit")
    for use in editing.USES:
        runs = []
        for _ in range(min(turns, 3)):
            with tempfile.TemporaryDirectory() as cache:
                command = [sys.executable, "-m", editing.__name__, use]
                settings = os.environ | {"PRESK_CACHE": cache, "IPYTHONDIR": cache}
                printed = subprocess.check_output(command, env=settings)
            runs.append(json.loads(printed.splitlines()[-1]))
        columns = (Timing.of([pick(x) for x in runs]) for pick in (statistics.median, max))
        row(f"To {use}", *columns)


def _take_steps() -> None:
    contestant, work, calls = pickle.load(sys.stdin.buffer)
    run = arm_of(contestant, work)
    for _ in range(calls):
        run()
    # Unlike `ru_maxrss`, this does not start from the parent's peak.
    status = Path("/proc/self/status").read_text().split()
    print(time.time(), int(status[status.index("VmHWM:") + 1]) * 1024)


if __name__ == "__main__":
    _take_steps()
