"""What each storage type can hold."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from presk.types.formats import Format


@dataclass(frozen=True)
class Limits:
    """`unit` is the unit roundoff, and `smallest` the least positive subnormal."""

    bytes: int
    unit: float
    largest: float
    smallest: float

    @property
    def underflow(self) -> float:
        """The most that rounding a subnormal costs. Half of binary64's smallest is no number."""
        return self.smallest / 2 or self.smallest

    def rounding(self, size: float) -> float:
        """A ceiling on the error of rounding a number of at most this size."""
        return max(self.unit * size, self.underflow) if size else 0.0


LIMITS = {
    Format.F64: Limits(8, 2.0**-53, sys.float_info.max, 2.0**-1074),
    Format.F32: Limits(4, 2.0**-24, (2 - 2.0**-23) * 2.0**127, 2.0**-149),
    Format.BF16: Limits(2, 2.0**-8, (2 - 2.0**-7) * 2.0**127, 2.0**-133),
}
