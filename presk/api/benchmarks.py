"""The time of a call: on each backend, by the host's phases, and by site."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from presk.analysis.lab.bench import calls, sites
from presk.analysis.lab.bench.calls import HostReport, Workload
from presk.analysis.lab.bench.phases import HostProfile
from presk.analysis.lab.bench.sites import Timing
from presk.api.subjects import Subject, call_of
from presk.data.listeners import Progress, Stages, ignore, silent
from presk.diag import PreskError
from presk.diag.spelling import option
from presk.running.call.numbers import MAX_BITS, MIN_BITS, natural
from presk.running.call.settings import switch
from presk.running.invocation import Invocation

__all__ = ["HostProfile", "HostReport", "Row", "Timing", "bench", "host_profile", "timing"]


@dataclass(frozen=True)
class Row:
    name: str
    # Of each timed call.
    seconds: tuple[float, ...]
    median: float
    mad: float
    # Over the first row.
    speedup: float


def bench(
    fn: Subject,
    /,
    *args: Any,
    warmup: int = 1,
    repeat: int = 5,
    native_only: bool = False,
    plan_only: bool = False,
    bits: int = 256,
    stages: Stages = silent,
) -> Iterator[Row]:
    """The rows of `presk bench`, each as soon as it is measured, so an interrupt loses no other."""
    call, (warmup, repeat) = (
        _built(call_of(fn, "bench", args, on_gpu=True)),
        _counts(warmup, repeat),
    )
    if switch(plan_only, option("plan_only")) and call.options.plan is None:
        raise PreskError(None, f"{option('plan_only')} needs {option('plan')}")
    options = replace(call.options, bits=natural(bits, option("bits"), MIN_BITS, MAX_BITS))
    chosen = calls.rows(options, native_only=switch(native_only, "`native_only`") or plan_only)

    def rows() -> Iterator[Row]:
        first = None
        for name, options in chosen.items():
            if options.plan or not plan_only:
                with stages(f"Timing {name}") as progress:
                    workload = _workload(call.under(options))
                    times = calls.time_calls(workload, warmup, repeat, progress)
                    del workload
                first = first or times.median
                yield Row(name, times.seconds, times.median, times.mad, first / times.median)

    return rows()


def host_profile(
    fn: Subject, /, *args: Any, warmup: int = 1, repeat: int = 5, progress: Progress = ignore
) -> HostReport:
    """The time that the host spends around the launches, by phase."""
    call = _built(call_of(fn, "host_profile", args, unbound=False, on_gpu=True))
    warmup, repeat = _counts(warmup, repeat)
    return calls.host_report(_workload(call), max(warmup, 1), repeat, progress)


def timing(fn: Subject, /, *args: Any, repeat: int = 5) -> Timing:
    """The median time of each site under each call path."""
    call = _built(call_of(fn, "timing", args, unbound=False, on_gpu=True))
    return sites.timing(call.compiled, call.args, call.dims, _counts(0, repeat)[1])


def _built(call: Invocation) -> Invocation:
    if not call.options.device.builds_kernels:
        raise PreskError(None, "only the backends `native` and `llvm` have launches to time")
    call.options.machine.require()
    return call


def _counts(warmup: int, repeat: int) -> tuple[int, int]:
    return natural(warmup, option("warmup")), natural(repeat, option("repeat"), least=1)


def _workload(call: Invocation) -> Workload:
    size = calls.copy_bytes(call.pipeline, call.dims)
    arguments = call.arguments(further={"the copies of the arguments that are timed": size})
    return Workload.of(call.pipeline, arguments, call.dims)
