"""When each buffer is live, and offsets at which those that live together do not meet."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from presk.lowering.graph.graph import Loop
from presk.lowering.schedule.buffers import Buffer

ALIGNMENT = 64

# The first and the last operation at which a buffer is live.
Life = tuple[int, int]
# With a level k and a number n: the 2ᵏ operations from n · 2ᵏ on.
_Period = tuple[int, int]


@dataclass(frozen=True)
class Arena:
    offsets: Mapping[Buffer, int]
    size: int


def lives_in(launches: Iterable[tuple[Iterable[Buffer], Sequence[Loop]]]) -> dict[Buffer, Life]:
    """Each launch is its buffers and the loops around it, whose bodies count once.

    What crosses a loop's edge lives through it.
    """
    alive: dict[Buffer, Life] = {}
    spans: dict[Loop, Life] = {}
    for number, (buffers, loops) in enumerate(launches):
        for loop in loops:
            spans[loop] = spans.get(loop, (number, number))[0], number
        for buffer in buffers:
            alive[buffer] = alive.get(buffer, (number, number))[0], number
    for buffer, (first, last) in alive.items():
        crossed = [
            (start, end)
            for start, end in spans.values()
            if start <= last and first <= end and (first < start or end < last)
        ]
        alive[buffer] = (
            min([first, *(x[0] for x in crossed)]),
            max([last, *(x[1] for x in crossed)]),
        )
    return alive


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
    for buffer in sorted(sizes, key=lambda x: (-rounded(sizes[x]), alive[x][0])):
        inside = _periods(*alive[buffer])
        around = {(level, time >> level) for time in alive[buffer] for level in range(levels)}
        taken = [*(ever[period] for period in inside), *(always[period] for period in around)]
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
    periods, level, end = [], 0, last + 1
    while first < end:
        if first % 2:
            periods.append((level, first))
        if end % 2:
            periods.append((level, end - 1))
        first, end, level = (first + 1) // 2, end // 2, level + 1
    return periods


def _take(edges: list[int], start: int, end: int) -> None:
    """Adds a range to sorted ones, whose starts and ends alternate. Those that touch become one."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [start] * (low % 2 == 0) + [end] * (high % 2 == 0)
