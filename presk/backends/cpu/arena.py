"""The arena of a host program: the buffers that outlive a launch."""

from __future__ import annotations

from collections.abc import Mapping

from presk.backends.cpu.program import HostProgram, launches
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.liveness import Arena, Life, lives_in, placed
from presk.types.polynomial import evaluate


def lives(program: HostProgram) -> dict[Buffer, Life]:
    return lives_in(
        ([x.buffer for x in launch.slots if x.buffer and x.buffer.home is Home.ARENA], loops)
        for launch, loops in launches(program.body)
    )


def arena_of(program: HostProgram, dims: Mapping[str, int]) -> Arena:
    alive = lives(program)
    return placed({buffer: evaluate(buffer.bytes, dims) for buffer in alive}, alive)
