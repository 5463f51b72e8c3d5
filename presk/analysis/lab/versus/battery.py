"""One workload on one system: its output is checked first, and its times then become rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from presk.analysis.lab.bench.clock import seconds_of
from presk.analysis.lab.versus import oracle
from presk.analysis.lab.versus.names import SAMPLES
from presk.analysis.lab.versus.rows import Meta, Row, Verdict, quantile
from presk.analysis.lab.versus.workloads import Array, Workload
from presk.data.listeners import Progress, ignore
from presk.diag import PreskError

Call = Callable[[], object]

WARM_UP = 3
PIPELINED = 16


@dataclass(frozen=True)
class Timed:
    """A metric with no times has failed, for the reason in its note."""

    metric: str
    times: Sequence[int] = ()
    kernel: str | None = None
    note: str | None = None


@dataclass(frozen=True)
class Loaded:
    """A workload that is ready to run. Each call returns when its result is complete.

    `launch` has its buffers prepared, `call` has its arguments prepared, and `whole` starts from
    NumPy's arrays. `output` makes a `call`. `timed` is what was measured on the way here.
    On a GPU, `events` gives the device's own nanoseconds for a launch, in place of the host's.
    """

    output: Callable[[], Array]
    launch: Call
    call: Call
    whole: Call
    timed: Sequence[Timed] = ()
    note: str | None = None
    events: Callable[[], int] | None = None
    # Whether its products round their factors to TF32.
    is_tf32: bool = False


class System(Protocol):
    @property
    def meta(self) -> Meta: ...

    def load(self, workload: Workload, inputs: Sequence[Array], metrics: Collection[str]) -> Loaded:
        """Compiles the workload, and times those of `metrics` that are about compiling."""


def nanoseconds(call: Call) -> int:
    return round(1e9 * seconds_of(call))


def samples(metric: str, call: Call, warm_up: int = 0) -> list[int]:
    for _ in range(warm_up):
        call()
    return [nanoseconds(call) for _ in range(SAMPLES[metric])]


def measure(
    system: System,
    workload: Workload,
    metrics: Collection[str] = SAMPLES,
    progress: Progress = ignore,
    *,
    verify: bool = True,
) -> list[Row]:
    """A failure is a row too, so that the battery goes on."""
    verdict: Verdict = "skipped"
    try:
        inputs = workload.inputs()
        loaded = system.load(workload, inputs, metrics)
        progress(0.5)
        if verify:
            if fault := oracle.mismatch(workload, inputs, loaded.output(), tf32=loaded.is_tf32):
                return [_row(system, workload, "failed", Timed("kernel_ns", note=fault))]
            verdict = "passed"
        timed = [*loaded.timed, *_running(loaded, metrics)]
    except Exception as error:
        timed = [Timed("latency_ns", note=_reason(error))]
    return [_row(system, workload, verdict, timing) for timing in timed]


def _running(loaded: Loaded, metrics: Collection[str]) -> list[Timed]:
    def pipeline() -> None:
        for _ in range(PIPELINED):
            loaded.whole()

    ways = (
        ("kernel_ns", loaded.launch, WARM_UP, 1),
        ("latency_ns", loaded.call, WARM_UP, 1),
        ("dispatch_ns", loaded.call, 0, 1),
        ("pipeline_ns", pipeline, 0, PIPELINED),
    )

    def times(metric: str, call: Call, warm_up: int) -> list[int]:
        if metric == "kernel_ns" and loaded.events:
            return [loaded.events() for _ in range(warm_up + SAMPLES[metric])][warm_up:]
        return samples(metric, call, warm_up)

    return [
        Timed(metric, [t // calls for t in times(metric, call, warm_up)], note=loaded.note)
        for metric, call, warm_up, calls in ways
        if metric in metrics
    ]


def _reason(error: Exception) -> str:
    if isinstance(error, PreskError):
        return error.found[0].message
    return f"{type(error).__name__}: {error}"


def _row(system: System, workload: Workload, verdict: Verdict, timed: Timed) -> Row:
    return Row(
        system=system.meta.system,
        workload=workload.label,
        metric=timed.metric,
        status="ok" if timed.times else "failed",
        oracle=verdict,
        samples=len(timed.times),
        median_ns=quantile(timed.times, 50),
        p10_ns=quantile(timed.times, 10),
        p90_ns=quantile(timed.times, 90),
        flops=workload.flops,
        moved_bytes=workload.moved_bytes,
        kernel=timed.kernel,
        note=timed.note,
    )
