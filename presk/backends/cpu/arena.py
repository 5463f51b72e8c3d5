"""Liveness, and the offset of each buffer in the arena."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from presk.backends.cpu.program import HostProgram, launches
from presk.lowering.graph.graph import Loop
from presk.lowering.schedule.buffers import Buffer, Home
from presk.types.polynomial import evaluate

ALIGNMENT = 64

# The first and the last operation at which a buffer is live.
Life = tuple[int, int]
# With a level k and a number n: the 2ᵏ operations from n · 2ᵏ on.
_Period = tuple[int, int]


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
    levels = max((last for _, last in alive.values()), default=0).bit_length() + 1
    # The bytes that are taken throughout a period, and those taken at some time in it. Asking a
    # few periods, not every other buffer, keeps a program of thousands of buffers quick.
    always: defaultdict[_Period, list[int]] = defaultdict(list)
    ever: defaultdict[_Period, list[int]] = defaultdict(list)
    total = 0
    for buffer in sorted(sizes, key=lambda each: (-rounded(sizes[each]), alive[each][0])):
        inside = _periods(*alive[buffer])
        around = {(level, time >> level) for time in alive[buffer] for level in range(levels)}
        taken = [*(ever[each] for each in inside), *(always[each] for each in around)]
        size, offset = rounded(sizes[buffer]), 0
        for start, end in sorted(r for x in taken for r in zip(x[::2], x[1::2], strict=True)):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for edges in (*(always[x] for x in inside), *(ever[x] for x in around.union(inside))):
            _take(edges, offset, offset + size)
        offsets[buffer], total = offset, max(total, offset + size)
    return Arena(offsets, total)


def _periods(first: int, last: int) -> list[_Period]:
    """The fewest periods that make up a life."""
    found, level, end = [], 0, last + 1
    while first < end:
        if first % 2:
            found.append((level, first))
        if end % 2:
            found.append((level, end - 1))
        first, end, level = (first + 1) // 2, end // 2, level + 1
    return found


def _take(edges: list[int], start: int, end: int) -> None:
    """Adds a range to sorted ones, whose starts and ends alternate. Those that touch become one."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [start] * (low % 2 == 0) + [end] * (high % 2 == 0)


def arena_of(program: HostProgram, dims: Mapping[str, int]) -> Arena:
    alive = lives(program)
    return placed({buffer: evaluate(buffer.bytes, dims) for buffer in alive}, alive)
