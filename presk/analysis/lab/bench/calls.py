"""Timing whole calls of an entry: on each backend, and on one with the host's phases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter_ns
from typing import Any

import numpy as np

from presk.analysis.lab.bench.clock import Times, seconds_of, undisturbed
from presk.analysis.lab.bench.phases import HostProfile, Tally
from presk.analysis.lab.bench.profile import NANOSECOND
from presk.backends.arguments import Resident
from presk.backends.device import RESIDENT, Executable
from presk.core.work import elements
from presk.data.listeners import Progress
from presk.lowering.realize.file import short_name
from presk.lowering.realize.realization import Realization
from presk.running.call.compiler import Compiled
from presk.running.pipeline import Options, Pipeline
from presk.types import Binding, flatten
from presk.types.formats import USUAL, Format


@dataclass(frozen=True)
class Workload:
    """A pipeline that is compiled, with its arguments stored as it reads them."""

    pipeline: Pipeline
    executable: Executable
    args: Sequence[Any]
    dims: Mapping[str, int]

    @staticmethod
    def of(pipeline: Pipeline, args: Sequence[Any], dims: Mapping[str, int]) -> Workload:
        compiled = Compiled(pipeline)
        compiled.build(dims)
        executable = compiled.executable
        return Workload(
            pipeline, executable, [executable.prepare(*x) for x in enumerate(args)], dims
        )

    def __call__(self) -> Any:
        """The results stay on the device."""
        on_cpu = self.pipeline.options.device.is_cpu
        return self.executable(self.args, self.dims, None if on_cpu else RESIDENT)


@dataclass(frozen=True)
class HostReport:
    """`watched` calls read the clock in each phase, and `plain` ones do not."""

    plain: Times
    watched: Times
    same_bits: bool
    profile: HostProfile


def copy_bytes(pipeline: Pipeline, dims: Mapping[str, int]) -> int:
    """What `Workload.of` adds to the arguments. A narrower type is converted and then copied."""
    numbers, options = Binding.numbers(dims), pipeline.options
    count = sum(elements(numbers.type(parameter.type)) for parameter in pipeline.entry.parameters)
    stored = Format.F64 if options.device.is_exact else options.realization.default
    return count * stored.size


def label_of(realization: Realization) -> str:
    if realization == Realization(realization.default):
        return realization.default.value
    return realization.matrices_name or short_name(realization) or f"{realization.default}+mixed"


def rows(options: Options, *, native_only: bool) -> dict[str, Options]:
    """The options of each row, by its name. `options` has the compiling backend."""
    table, planned, options = {}, options, replace(options, plan=None)
    if not native_only:
        plain = replace(options, realization=Realization())
        table[f"reference, {options.bits} bits"] = replace(plain, backend="interp")
        table["kernel f64"] = replace(plain, backend="kernel")
    for format in USUAL:
        table[f"{options.where} {format}"] = replace(options, realization=Realization(format))
    if options not in table.values():
        table[f"{options.where} as realized"] = options
    if planned.plan is not None:
        table[f"{options.backend} {label_of(options.realization)} plan"] = planned
    return table


def time_calls(call: Callable[[], object], warmup: int, repeat: int, progress: Progress) -> Times:
    seconds = []
    for done in range(1, warmup + repeat + 1):
        seconds.append(seconds_of(call))
        progress(done / (warmup + repeat))
    return Times(tuple(seconds[warmup:]))


def host_report(workload: Workload, warmup: int, repeat: int, progress: Progress) -> HostReport:
    """Calls of the two kinds alternate, so that a change in the machine's load meets both."""
    for _ in range(warmup):
        workload()
    expected = bits_of(workload, workload())
    checked = replace(workload, executable=Tally().watched(workload.executable, workload.dims))
    same_bits = bits_of(workload, checked()) == expected

    tally = Tally()
    timed = replace(workload, executable=tally.watched(workload.executable, workload.dims))
    plain, watched = [], []
    for done in range(1, repeat + 1):
        plain.append(seconds_of(workload))
        with undisturbed():
            start = perf_counter_ns()
            result = timed()
            returned = perf_counter_ns()
            del result
            end = perf_counter_ns()
        tally.sums.add("free", end - returned)
        watched.append(NANOSECOND * (end - start))
        progress(done / repeat)
    return HostReport(Times(tuple(plain)), Times(tuple(watched)), same_bits, tally.profile(watched))


def bits_of(workload: Workload, result: Any) -> list[object]:
    leaves = flatten(workload.pipeline.entry.result, result)
    return [
        np.asarray(x).tobytes() if isinstance(x, np.ndarray | Resident) else repr(x) for x in leaves
    ]
