"""Liveness, and the offset of each buffer in the arena."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.host.program import HostProgram, launches
from presk.kernel.buffers import Buffer, Home
from presk.kernel.graph import Loop
from presk.types.polynomial import evaluate

ALIGNMENT = 64

# The first and the last operation at which a buffer is live.
Life = tuple[int, int]


@dataclass(frozen=True)
class Arena:
    offsets: Mapping[Buffer, int]
    size: int


def lives(program: HostProgram) -> dict[Buffer, Life]:
    """In launches, a loop's body counting once. What crosses a loop's edge lives through it."""
    found: dict[Buffer, Life] = {}
    spans: dict[Loop, Life] = {}
    for number, (launch, loops) in enumerate(launches(program.body)):
        for loop in loops:
            spans[loop] = spans.get(loop, (number, number))[0], number
        for slot in launch.slots:
            if slot.buffer and slot.buffer.home is Home.ARENA:
                found[slot.buffer] = found.get(slot.buffer, (number, number))[0], number
    for buffer, (first, last) in found.items():
        crossed = [
            (start, end)
            for start, end in spans.values()
            if start <= last and first <= end and (first < start or end < last)
        ]
        found[buffer] = (
            min([first, *(x[0] for x in crossed)]),
            max([last, *(x[1] for x in crossed)]),
        )
    return found


def rounded(size: int) -> int:
    return max(ALIGNMENT, -(-size // ALIGNMENT) * ALIGNMENT)


def placed(sizes: Mapping[Buffer, int], alive: Mapping[Buffer, Life]) -> Arena:
    """Largest first, each at the lowest offset where it meets no buffer that lives beside it."""
    offsets: dict[Buffer, int] = {}
    ends: dict[Buffer, int] = {}
    for buffer in sorted(sizes, key=lambda each: (-rounded(sizes[each]), alive[each][0])):
        first, last = alive[buffer]
        size, offset = rounded(sizes[buffer]), 0
        beside = [x for x in offsets if alive[x][0] <= last and first <= alive[x][1]]
        for other in sorted(beside, key=offsets.__getitem__):
            if offset + size <= offsets[other]:
                break
            offset = max(offset, ends[other])
        offsets[buffer], ends[buffer] = offset, offset + size
    return Arena(offsets, max(ends.values(), default=0))


def arena_of(program: HostProgram, dims: Mapping[str, int]) -> Arena:
    alive = lives(program)
    return placed({buffer: evaluate(buffer.bytes, dims) for buffer in alive}, alive)
