"""Times contestants in turns. Each has a process of its own, so that no thread pools meet."""

from __future__ import annotations

import gc
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from benchmarks.workloads import Arm, Decoding, Model, Product, Published, Research, Workload

# Long enough for the last contestant's threads to stop spinning.
REST_SECONDS = 0.25
TURN_SECONDS = 0.3
# Of the largest element. Sums in f32 differ by their order; a wrong model differs by far more.
TOLERANCE = 2e-4


@dataclass(frozen=True)
class Timing:
    """Seconds: the median of the turns' medians, and their median absolute deviation."""

    median: float
    spread: float

    @staticmethod
    def of(times: Sequence[float]) -> Timing:
        middle = statistics.median_high(times)
        return Timing(middle, statistics.median_high(abs(t - middle) for t in times))

    def __str__(self) -> str:
        digits = max(0, 2 - int(np.floor(np.log10(self.median * 1e3))))
        return f"{self.median * 1e3:.{digits}f} ± {self.spread * 1e3:.{digits}f}"


def arm_of(contestant: str, work: Workload | Decoding | Research | Published) -> Arm:
    """A contestant is a framework's name. Presk's may be followed by a realization and a policy."""
    if isinstance(work, Decoding):
        from benchmarks import decoders

        return decoders.arm(contestant, work)
    if isinstance(work, Research):
        from benchmarks import research

        return research.arm(contestant, work)
    if isinstance(work, Published):
        from benchmarks import imported

        return imported.arm(contestant, work)
    match contestant.split():
        case ["Presk,", "AVX2"]:
            os.environ["PRESK_ISA"] = "avx2"
            return arm_of("Presk", work)
        case ["Presk", *options]:
            from benchmarks import with_presk

            return with_presk.arm(work, **dict(zip(("realize", "remat"), options, strict=False)))
        case ["PyTorch"] | ["torch.compile"]:
            from benchmarks import with_torch

            return with_torch.arm(work, compiled=contestant == "torch.compile")
        case ["torch.compile", "autocast"]:
            from benchmarks import with_torch

            return with_torch.arm(work, compiled=True, autocast=True)
        case ["JAX"] if not isinstance(work, Product):
            from benchmarks import with_jax

            return with_jax.arm(work)
        case ["NumPy"] if isinstance(work, Product):
            a, b = (x.T if t == "t" else x for x, t in zip(work.inputs(), work.form, strict=True))
            return lambda: (a @ b,)
    raise ValueError(f"{contestant} does not run {work}")


def turn(
    run: Callable[[], object],
    seconds: float = TURN_SECONDS,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """The median time of a call, over at least one call."""
    times: list[float] = []
    gc.disable()
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = clock()
        run()
        times.append(clock() - start)
    gc.enable()
    return statistics.median_high(times)


def _serve(contestant: str, line: Connection) -> None:
    """A workload is answered with its first outputs, and `None` with a turn's time."""
    run: Arm = tuple
    while True:
        if (work := line.recv()) is None:
            line.send(turn(run))
            continue
        run = arm_of(contestant, work)
        trains = isinstance(work, Research) or (isinstance(work, Model | Published) and work.trains)
        outputs = [run() for _ in range(3 if trains else 1)]
        line.send([np.asarray(x).ravel() for each in outputs for x in each])


@contextmanager
def process_of(
    contestant: str, serve: Callable[[str, Connection], None] = _serve
) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(contestant, theirs))
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        process.kill()
        process.join()


Race = Callable[[Workload | Decoding | Research | Published], dict[str, Timing]]


@contextmanager
def racing(contestants: Sequence[str], turns: int, tolerance: float = TOLERANCE) -> Iterator[Race]:
    """Gives the function that checks a workload's outputs against each other, and then times it."""
    with ExitStack() as stack:
        lines = {name: stack.enter_context(process_of(name)) for name in contestants}

        def race(work: Workload | Decoding | Research | Published) -> dict[str, Timing]:
            for line in lines.values():
                line.send(work)
            outputs = {name: line.recv() for name, line in lines.items()}
            for name, found in outputs.items():
                _check(name, found, outputs[contestants[0]], tolerance)
            times: dict[str, list[float]] = {name: [] for name in lines}
            for _ in range(turns):
                for name, line in lines.items():
                    time.sleep(REST_SECONDS)
                    line.send(None)
                    times[name].append(line.recv())
            return {name: Timing.of(each) for name, each in times.items()}

        yield race


def _check(name: str, found: list[Any], expected: list[Any], tolerance: float) -> None:
    for x, y in zip(found, expected, strict=True):
        if not (gap := np.abs(x - y).max() / np.abs(y).max()) <= tolerance:
            raise SystemExit(f"{name}'s output differs by {gap:.1e} of the largest element")
