"""A host program as a list of operations, with the bytes that are live at each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from presk.backends.cpu.arena import lives
from presk.backends.cpu.program import HostProgram, launches, runs_of
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.liveness import Life
from presk.types.polynomial import Size, evaluate

Path = tuple[str, ...]


@dataclass(frozen=True)
class Operation:
    """A launch, named for the last value that it computes. In a fold, it `runs` once a layer."""

    number: int
    site: str
    path: str
    runs: Size


@dataclass(frozen=True)
class Recording:
    """Only the arena's buffers have lives. Arguments and results last through the whole call."""

    program: HostProgram

    @cached_property
    def lives(self) -> dict[Buffer, Life]:
        return lives(self.program)

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        operations = []
        for number, (launch, loops) in enumerate(launches(self.program.body)):
            origin = launch.steps[-1].origins[0]
            operations.append(Operation(number, origin.site, dotted(origin.path), runs_of(loops)))
        return tuple(operations)

    @cached_property
    def live(self) -> tuple[Size, ...]:
        changes: list[Size] = [0] * (len(self.operations) + 1)
        for buffer, (first, last) in self.lives.items():
            changes[first] += buffer.bytes
            changes[last + 1] -= buffer.bytes
        return tuple(accumulate(changes[:-1]))

    def live_at(self, dims: Mapping[str, int]) -> list[int]:
        return [evaluate(size, dims) for size in self.live]

    def peak_at(self, dims: Mapping[str, int]) -> int:
        return max(self.live_at(dims), default=0)


def dotted(path: Path) -> str:
    return ".".join(path)
