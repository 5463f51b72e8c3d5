"""How times are taken and summarised."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter


def median(values: Sequence[float]) -> float:
    """One of the values: the upper of two middle ones."""
    return sorted(values)[len(values) // 2]


@dataclass(frozen=True)
class Times:
    seconds: tuple[float, ...]

    @property
    def median(self) -> float:
        return median(self.seconds)

    @property
    def mad(self) -> float:
        """The median distance from the median, unscaled."""
        middle = self.median
        return median([abs(time - middle) for time in self.seconds])


@contextmanager
def undisturbed() -> Iterator[None]:
    """Holds Python's garbage collector back."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def seconds_of(call: Callable[[], object]) -> float:
    """Dropping the result is part of the time."""
    with undisturbed():
        start = perf_counter()
        call()
        return perf_counter() - start
