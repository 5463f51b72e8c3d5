"""The native host's time by phase. Only the clock is read, so no bit changes."""

from __future__ import annotations

import resource
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from time import perf_counter_ns
from typing import Any

import numpy as np

from presk.analysis.lab.bench.profile import (
    NANOSECOND,
    gpu_runner_of,
    native_of,
    step_clocks,
    wall_of_steps,
)
from presk.backends.cpu.blocking import blocking
from presk.backends.cpu.native import Native, Prepared
from presk.backends.cpu.program import launch_count, launches, runs_of
from presk.backends.cuda.driver import Clock
from presk.backends.cuda.runner import CudaRunner
from presk.backends.device import Executable
from presk.backends.machine import Machine
from presk.backends.memory import Allocator
from presk.lowering.graph.elements import Array
from presk.types.polynomial import evaluate

GROUPS = {
    "kernels": ("kernels",),
    "find": ("key",),
    "buffers": ("alloc", "free"),
    "copies": ("entry", "tuples"),
    "threads": ("dispatch", "start-join"),
    "left": ("interpreter",),
}
REST = "interpreter"


@dataclass(frozen=True)
class Phase:
    """Means over the calls. `regions` counts the stretches of time that were added up."""

    group: str
    name: str
    seconds: float
    bytes: float
    regions: float


@dataclass(frozen=True)
class HostProfile:
    """Means over the calls. `divided` launches were shared among up to `threads`."""

    seconds: float
    phases: tuple[Phase, ...]
    faults: float
    launches: float
    divided: float
    threads: int

    @property
    def in_launches(self) -> float:
        return sum(x.seconds for x in self.phases if x.group in ("kernels", "threads"))


@dataclass
class Sums:
    """By phase, over all calls."""

    nanoseconds: Counter[str] = field(default_factory=Counter)
    bytes: Counter[str] = field(default_factory=Counter)
    regions: Counter[str] = field(default_factory=Counter)

    def add(self, phase: str, nanoseconds: int, *, regions: int = 1, bytes: int = 0) -> None:
        self.nanoseconds[phase] += nanoseconds
        self.regions[phase] += regions
        self.bytes[phase] += bytes


class Tally:
    """Adds up the calls of the executables that it has `watched`, each at one set of dimensions."""

    def __init__(self) -> None:
        self.sums = Sums()
        self._watched: dict[Executable, _Watched] = {}

    def watched(self, executable: Executable, dims: Mapping[str, int]) -> Executable:
        if executable not in self._watched:
            self._watched[executable] = _Watched(executable, dims, self.sums)
        return self._watched[executable]

    def profile(self, seconds: Sequence[float]) -> HostProfile:
        """`seconds` has the whole time of each call. What no phase covers is the rest's."""
        calls, sums = len(seconds), deepcopy(self.sums)
        teams = [call.runner.add_launches(sums) for call in self._watched.values()]
        spent = {name: NANOSECOND * count for name, count in sums.nanoseconds.items()}
        spent[REST] = sum(seconds) - sum(spent.values())
        phases = tuple(
            Phase(
                group,
                name,
                spent.get(name, 0) / calls,
                sums.bytes[name] / calls,
                sums.regions[name] / calls,
            )
            for group, names in GROUPS.items()
            for name in names
        )
        return HostProfile(
            seconds=sum(seconds) / calls,
            phases=phases,
            faults=sum(call.faults for call in self._watched.values()) / calls,
            launches=sums.regions["kernels"] / calls,
            divided=sums.regions["start-join"] / calls,
            threads=max(teams, default=1),
        )


class _Watched:
    def __init__(self, machine: Executable, dims: Mapping[str, int], sums: Sums) -> None:
        on_gpu = gpu_runner_of(machine, dims)
        self.runner = _OnGpu(on_gpu, dims) if on_gpu else _Runner(*native_of(machine, dims), dims)
        assert isinstance(machine, Machine)
        self.machine, self.sums = machine, sums
        self.faults = 0
        sized = machine.sized(dims)
        fresh = [(k, self._timed(make), shape, dtype) for k, make, shape, dtype in sized.fresh]
        self.sized = replace(sized, runner=self.runner, fresh=fresh)

    def prepare(self, position: int, value: Any) -> Any:
        return self.machine.prepare(position, value)

    def __call__(self, args: Sequence[Any], dims: Mapping[str, int], out: Any = None) -> Any:
        assert dims == self.runner.dims
        faults, allocating = _faults(), self.sums.nanoseconds["alloc"]
        start = perf_counter_ns()
        self.machine.sized(dims)
        looked_up = perf_counter_ns()
        result = self.machine(args, dims, out, self.sized)
        end = perf_counter_ns()
        allocating = self.sums.nanoseconds["alloc"] - allocating
        self.sums.add("key", looked_up - start)
        self.sums.add("entry", self.runner.entered - looked_up - allocating)
        self.sums.add("tuples", end - self.runner.left)
        self.faults += _faults() - faults
        return result

    def _timed(self, allocate: Allocator) -> Allocator:
        def make(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
            start = perf_counter_ns()
            array = allocate(shape, dtype)
            self.sums.add("alloc", perf_counter_ns() - start, bytes=array.nbytes)
            return array

        return make


class _Runner:
    """Has the host loop time its launches and steps, and notes when it is entered and left."""

    def __init__(self, native: Native, prepared: Prepared, dims: Mapping[str, int]) -> None:
        self.native, self.prepared, self.dims = native, prepared, dims
        self.program, self.prepare, self.growth = native.program, native.prepare, native.growth
        self.walls = np.zeros(len(prepared.launches), np.int64)
        self.spent = step_clocks(prepared)
        self.calls = self.entered = self.left = 0

    def run(self, prepared: Any, scalars: Array, leaves: list[Any], interruptible: bool) -> None:
        self.entered = perf_counter_ns()
        with self.native.clocks(self.walls, self.spent):
            self.native.run(prepared, scalars, leaves, interruptible)
        self.calls += 1
        self.left = perf_counter_ns()

    def add_launches(self, sums: Sums) -> int:
        """What a launch takes beyond its busiest worker's steps belongs to the threads.

        Returns the most threads that a launch has.
        """
        for number, (launch, loops) in enumerate(launches(self.program.body)):
            steps = self.prepared.steps[number]
            runs = self.calls * evaluate(runs_of(loops), self.dims)
            code = round(wall_of_steps(launch, steps, self.spent[:, number, : len(steps)]).sum())
            is_divided = blocking(launch, self.dims, self.native.threads).threads > 1
            sums.add("kernels", code, regions=runs)
            around = int(self.walls[number]) - code
            sums.add("start-join" if is_divided else "dispatch", around, regions=runs)
        return self.prepared.threads


class _OnGpu:
    """Events time a run's grids. The rest of the run is its copies and its calls of the driver."""

    def __init__(self, runner: CudaRunner, dims: Mapping[str, int]) -> None:
        self.runner, self.dims = runner, dims
        self.program, self.prepare, self.growth = runner.program, runner.prepare, runner.growth
        self.calls = self.entered = self.left = self.on_device = self.in_runs = 0

    def run(self, prepared: Any, scalars: Array, leaves: list[Any], interruptible: bool) -> None:
        self.entered = perf_counter_ns()
        self.runner.run(prepared, scalars, leaves, interruptible, clock := Clock())
        self.calls, self.left = self.calls + 1, perf_counter_ns()
        self.on_device += clock.nanoseconds
        self.in_runs += self.left - self.entered

    def add_launches(self, sums: Sums) -> int:
        runs = self.calls * launch_count(self.program, self.dims)
        sums.add("kernels", self.on_device, regions=runs)
        sums.add("dispatch", self.in_runs - self.on_device, regions=self.calls)
        return 1


def _faults() -> int:
    """The pages that the process has touched for the first time."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
