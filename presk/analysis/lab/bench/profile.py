"""Where a native call's time goes: to which launch, and to which of a launch's steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from presk.analysis.lab.bench.clock import median, seconds_of
from presk.backends.cpu.native import Native, Prepared
from presk.backends.cpu.program import Launch, Product, Slot, Step, launches, runs_of
from presk.backends.cuda.runner import CudaRunner
from presk.backends.device import RESIDENT, Executable
from presk.backends.machine import Machine
from presk.diag import PreskError
from presk.lowering.graph.elements import Array
from presk.lowering.graph.graph import Loop, Origin
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Kernel
from presk.types.polynomial import evaluate

NANOSECOND = 1e-9


@dataclass(frozen=True)
class StepTime:
    """One call's totals for a step. `kind` is `product`, `pack` or a kernel's effect.

    `extents` are those of one outer position. `bytes` counts each element that a run touches
    once, and none in a worker's own memory.
    """

    kind: str
    extents: tuple[int, ...]
    seconds: float
    work: int
    bytes: int
    origins: tuple[Origin, ...]


@dataclass(frozen=True)
class LaunchTime:
    """One call's total for a launch that `runs` so many times. Its steps' seconds sum to it."""

    runs: int
    outer: tuple[int, ...]
    seconds: float
    steps: tuple[StepTime, ...]


@dataclass(frozen=True)
class Profile:
    """Medians over the calls. `host` is what a call takes outside its launches."""

    launches: tuple[LaunchTime, ...]
    host: float
    threads: int

    @property
    def seconds(self) -> float:
        return self.host + sum(launch.seconds for launch in self.launches)


def native_of(executable: Executable, dims: Mapping[str, int]) -> tuple[Native, Prepared]:
    """What runs the executable at these dimensions, compiled now if need be."""
    sized = executable.sized(dims) if isinstance(executable, Machine) else None
    if sized is None or not isinstance(sized.runner, Native):
        raise PreskError(None, "only the backends `native` and `llvm` have launches to time")
    return sized.runner, sized.prepared


def gpu_runner_of(executable: Executable, dims: Mapping[str, int]) -> CudaRunner | None:
    runner = executable.sized(dims).runner if isinstance(executable, Machine) else None
    return runner if isinstance(runner, CudaRunner) else None


def profile(
    executable: Executable, args: Sequence[Any], dims: Mapping[str, int], repeat: int = 5
) -> Profile:
    """After one call to warm up, `repeat` calls that time launches, and as many that time steps.

    They are apart because reading the clock at every block slows a launch of short steps.
    """
    if runner := gpu_runner_of(executable, dims):
        return _on_gpu(runner, lambda out: executable(args, dims, out), dims, repeat)
    native, prepared = native_of(executable, dims)
    walls, spent = np.zeros((repeat, len(prepared.launches)), np.int64), step_clocks(prepared)
    result = executable(args, dims)
    hosts = []
    for wall in walls:
        with native.clocks(wall, None):
            seconds = seconds_of(lambda: executable(args, dims, result))
        hosts.append(max(0.0, seconds - NANOSECOND * int(wall.sum())))
        with native.clocks(None, spent):
            executable(args, dims, result)

    timed = []
    for number, (launch, loops) in enumerate(launches(native.program.body)):
        seconds = NANOSECOND * median(walls[:, number].tolist())
        steps = prepared.steps[number]
        wall = wall_of_steps(launch, steps, spent[:, number, : len(steps)])
        shares = (wall / wall.sum()).tolist() if wall.any() else [1 / len(steps)] * len(steps)
        timed.append(_launch_time(launch, loops, seconds, zip(steps, shares, strict=True), dims))
    return Profile(tuple(timed), median(hosts), prepared.threads)


def _on_gpu(
    runner: CudaRunner, call: Callable[[Any], Any], dims: Mapping[str, int], repeat: int
) -> Profile:
    """Events time each launch alone. Its steps share kernels, and get its time by their work."""
    listed, result = list(launches(runner.program.body)), call(RESIDENT)
    walls, timed = np.zeros((repeat + 1, len(listed)), np.int64), []
    for wall in walls:
        with runner.clocks(wall):
            call(result)
    for number, (launch, loops) in enumerate(listed):
        seconds = NANOSECOND * median(walls[1:, number].tolist())
        work = [max(evaluate(step.work, dims), 1) for step in launch.steps]
        shares = zip(launch.steps, (own / sum(work) for own in work), strict=True)
        timed.append(_launch_time(launch, loops, seconds, shares, dims))
    whole = median([seconds_of(lambda: call(result)) for _ in range(repeat + 2)][2:])
    return Profile(tuple(timed), max(0.0, whole - sum(x.seconds for x in timed)), 1)


def _launch_time(
    launch: Launch,
    loops: Sequence[Loop],
    seconds: float,
    shares: Iterable[tuple[Step, float]],
    dims: Mapping[str, int],
) -> LaunchTime:
    runs = evaluate(runs_of(loops), dims)
    outer = tuple(evaluate(extent, dims) for extent in launch.outer)
    parts = (_step_time(step, seconds * share, runs, outer, dims) for step, share in shares)
    return LaunchTime(runs, outer, seconds, tuple(parts))


def step_clocks(prepared: Prepared) -> Array:
    """Zeros by worker, launch and step."""
    longest = max(map(len, prepared.steps), default=0)
    return np.zeros((prepared.threads, len(prepared.launches), longest), np.int64)


def wall_of_steps(launch: Launch, steps: Sequence[Step], spent: Array) -> Array:
    """Each step's part of the busiest worker's time, from its times by worker.

    A prelude is timed once for the whole team, and the other steps on workers side by side.
    """
    in_prelude = np.array([any(step is early for early in launch.prelude) for step in steps])
    blocks = spent[:, ~in_prelude].sum(axis=1)
    overlap = blocks.max() / blocks.sum() if blocks.any() else 1
    return np.asarray(spent.sum(axis=0) * np.where(in_prelude, 1, overlap))


def _step_time(
    step: Step, seconds: float, runs: int, outer: tuple[int, ...], dims: Mapping[str, int]
) -> StepTime:
    extents = tuple(evaluate(extent, dims) for extent in step.extents)
    if isinstance(step.routine, Kernel):
        kind = str(step.routine.effect)
    else:
        kind = "product" if isinstance(step.routine, Product) else "pack"
    touched = sum(_touched(slot, extents, outer, dims) for slot in step.slots)
    work = evaluate(step.work, dims)
    return StepTime(kind, extents, seconds, runs * work, runs * touched, step.origins)


def _touched(
    slot: Slot, extents: tuple[int, ...], outer: tuple[int, ...], dims: Mapping[str, int]
) -> int:
    buffer = slot.buffer
    if buffer is None or buffer.home in (Home.SCRATCH, Home.PANELS):
        return 0
    # A gather or a scatter moves along the axes of its indices, though its own strides are zero.
    picks = slot.strides[len(extents)] != 0
    axes = [*zip(outer, slot.outer, strict=True), *zip(extents, slot.strides, strict=False)]
    elements = math.prod(extent for extent, stride in axes if picks or stride != 0)
    return min(elements * buffer.dtype.size, evaluate(buffer.bytes, dims))
