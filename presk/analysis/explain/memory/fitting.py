"""What fits under a limit: over a grid of dimensions, and at most along one of them."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from presk.analysis.explain.memory.demand import Demand
from presk.diag import Code, PreskError
from presk.running.call.dims import check_floors, check_limits
from presk.running.call.numbers import MAX_LENGTH
from presk.types.polynomial import Size, terms_of

Dims = Mapping[str, int]
Recorder = Callable[[Dims], Demand]
# Values that a program refuses, such as odd ones for `T / 2`, are passed over for this long.
MOST_SKIPPED = 4096


@dataclass(frozen=True)
class Point:
    """The bytes at one assignment of the dimensions, under one policy."""

    dims: Dims
    remat: str
    params: int
    peak: int
    needs: int


class Sizer:
    """Counts at any dimensions. `record` gives the demand, and is asked again only if need be."""

    def __init__(self, record: Recorder, dims: Dims) -> None:
        self._record = record
        self.demand = record(dims)

    def at(self, dims: Dims) -> Demand:
        return self._record(dims) if self.demand.pipeline.depends_on_dims else self.demand

    @cached_property
    def lengths(self) -> set[Size]:
        calls = self.demand.calls
        buffers = (x for call in calls for x in (*call.program.inputs, *call.lives) if x)
        return {length for buffer in buffers for length in buffer.shape}

    def check(self, dims: Dims) -> None:
        """The bounds, and that every length is natural: a run's checks, but quick for a grid."""
        check_limits(self.demand.pipeline.entry, dims)
        check_floors(self.demand.pipeline.entry, dims)
        for length in self.lengths:
            value = sum(k * math.prod(map(dims.__getitem__, xs)) for xs, k in terms_of(length))
            if value < 0 or value != int(value):
                at = ", ".join(f"{name}={number}" for name, number in dims.items())
                raise PreskError(Code.E7001, f"at {at} the length `{length}` is {value}")

    def allows(self, dims: Dims) -> bool:
        return _passes(lambda: self.check(dims))

    def point(self, dims: Dims) -> Point:
        demand = self.at(dims)
        held, peak = demand.held_at(dims), demand.peak_at(dims)
        remat = demand.pipeline.options.remat
        return Point(dims, remat, held["parameters"], peak, sum(held.values()) + peak)

    def largest(self, name: str, dims: Dims, limit: float) -> int:
        """The largest value of a dimension, within its bound, that fits. It is 0 if none does."""
        entry = self.demand.pipeline.entry

        def is_too_large(value: int) -> bool:
            tried = {**dims, name: value}
            is_bounded = any(bound.name == name for bound in entry.bounds)
            if is_bounded and not _passes(lambda: check_limits(entry, tried)):
                return True
            return self.at(tried).needs_at(tried) > limit

        most = bisect_right(range(1, MAX_LENGTH + 1), False, key=is_too_large)
        below = range(most, max(0, most - MOST_SKIPPED), -1)
        return next((value for value in below if self.allows({**dims, name: value})), 0)


def _passes(check: Callable[[], None]) -> bool:
    try:
        check()
    except PreskError:
        return False
    return True
