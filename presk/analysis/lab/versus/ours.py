"""Presk as a system of the battery, in its two tiers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

from presk import __version__
from presk.analysis.lab.bench import calls
from presk.analysis.lab.versus import candidates
from presk.analysis.lab.versus.battery import Loaded
from presk.analysis.lab.versus.compiling import compile_times, kernel_texts
from presk.analysis.lab.versus.names import EXACT, FAST
from presk.analysis.lab.versus.rows import Meta
from presk.analysis.lab.versus.sources import Source
from presk.analysis.lab.versus.workloads import Array, Workload
from presk.backends.cpu import toolchain
from presk.backends.cpu.native import usable_cores
from presk.backends.device import Runner
from presk.backends.machine import Machine
from presk.diag import counted
from presk.running.call.options import make_options

FAST_MATH = (
    "the rewriter of --opt, which may reassociate, and tanh as a Padé form within 1.4e-3; "
    "sums keep their order"
)


@dataclass(frozen=True)
class Presk:
    fast: bool = False
    threads: int | None = None

    @cached_property
    def meta(self) -> Meta:
        # This also refuses a machine with no compiler, and keeps the search for one off the clock.
        toolchain.toolchain(clang=False)
        threads = counted(self.threads or usable_cores(), "thread")
        math = f"fast math: {FAST_MATH}" if self.fast else "exact math: the ordinary f32 kernels"
        note = f"Presk {__version__}, {toolchain.variant()}, {threads}; {math}"
        return Meta(FAST if self.fast else EXACT, "cpu", note)

    def load(self, workload: Workload, inputs: Sequence[Array], metrics: Collection[str]) -> Loaded:
        options = make_options(realize="f32", threads=self.threads)
        source = Source.of(workload, options, fast=self.fast)
        timed = compile_times(source, metrics)
        ready = calls.Workload.of(source.pipeline(), inputs, {})
        if candidates.METRIC in metrics:
            ready, rows = candidates.tuned(ready, inputs)
            timed += rows
        call = partial(ready.executable, ready.args, {}, ready())
        same = self.fast and kernel_texts(source) == kernel_texts(Source.of(workload, options))
        return Loaded(
            output=call,
            launch=launch_of(ready),
            call=call,
            whole=partial(ready.executable, inputs, {}),
            timed=timed,
            note="the kernels of the exact tier" if same else None,
        )


class _Recorder:
    """A runner that keeps its run, to be made again."""

    run_again: Callable[..., object]

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runner, name)

    def run(self, *args: Any) -> None:
        self.run_again = partial(self._runner.run, *args)
        self.run_again()


def launch_of(ready: calls.Workload, out: Any = None) -> Callable[..., object]:
    """The part of a call that is left once all its buffers are found."""
    machine = ready.executable
    assert isinstance(machine, Machine)
    sized = machine.sized(ready.dims)
    recorder = _Recorder(sized.runner)
    machine(ready.args, ready.dims, out, sized=replace(sized, runner=cast(Runner, recorder)))
    return recorder.run_again
