"""The order of widenings, and how far to go when each measurement costs a run of the model."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeVar

from presk.data.listeners import Progress

# So many steps are each measured. A deeper model needs more, and one run for each is quadratic.
SINGLE_STEPS = 16

Move = TypeVar("Move")


def largest_first(
    taken: Iterable[Move], errors: Mapping[Move, float], wider: Mapping[Move, Move]
) -> Iterator[Move]:
    """Each time, the step with the largest error gives way to the next wider one."""
    heap = [(-errors[step], place, step) for place, step in enumerate(taken) if step in errors]
    heapq.heapify(heap)
    while heap:
        _, place, step = heapq.heappop(heap)
        yield (step := wider[step])
        if step in errors:
            heapq.heappush(heap, (-errors[step], place, step))


def until_within(
    steps: Iterable[Move],
    measure: Callable[[Sequence[Move]], float],
    limit: float,
    progress: Progress,
) -> list[tuple[Move, float | None]]:
    """The first steps, up to one that brings the gap within the limit, or else all of them.

    Each comes with the gap after it, if that was measured, as it always is after the last.
    Past `SINGLE_STEPS` their number doubles, and the last stretch is then bisected.
    """
    rest, taken, gaps = iter(steps), list[Move](), dict[int, float]()

    def is_within(count: int) -> bool:
        gaps[count] = measure(taken[:count])
        progress(len(gaps) / (len(gaps) + SINGLE_STEPS))
        return gaps[count] <= limit

    least = 0
    while not is_within(count := len(taken)):
        taken += islice(rest, 1 if count < SINGLE_STEPS else count)
        least = min(count + 1, len(taken))
        if len(taken) == count:
            break
    count = bisect_left(range(len(taken)), True, least, key=is_within)
    return [(step, gaps.get(number)) for number, step in enumerate(taken[:count], 1)]
