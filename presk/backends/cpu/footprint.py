"""What a call of a host program allocates, counted without running or compiling it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.blocking import blocking
from presk.backends.cpu.native import usable_cores, worker_bytes
from presk.backends.cpu.planned import check_layouts
from presk.backends.cpu.program import HostProgram, bytes_of, launches, results_of
from presk.types.polynomial import evaluate


@dataclass(frozen=True)
class Footprint:
    """In bytes. Each of the `workers` has `each` to itself."""

    inputs: int
    outputs: int
    arena: int
    workers: int
    each: int

    @property
    def scratch(self) -> int:
        return self.workers * self.each

    @property
    def total(self) -> int:
        return self.inputs + self.outputs + self.arena + self.scratch


def footprint(program: HostProgram, dims: Mapping[str, int], threads: int | None) -> Footprint:
    threads = threads or usable_cores()
    check_layouts(program, dims, threads)
    cuts = [blocking(launch, dims, threads) for launch, _ in launches(program.body)]
    return Footprint(
        inputs=evaluate(bytes_of(program.inputs), dims),
        outputs=evaluate(bytes_of(results_of(program)), dims),
        arena=arena_of(program, dims).size,
        workers=max((cut.threads for cut in cuts), default=1),
        each=worker_bytes(max((cut.scratch.size for cut in cuts), default=0)),
    )
