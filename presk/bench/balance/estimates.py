"""What the times say: the share at which both workers end together, and whether a split gains."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

ROUNDS = 200
SETTLED = 1e-6
SAME_SHARE = 0.002
ENOUGH_PAIRS = 20
NORMAL_QUANTILE = 1.96


@dataclass(frozen=True)
class Rates:
    """Weight bytes a second of each worker alone. B's depend on its share."""

    a: float
    b: Mapping[float, float]

    def b_at(self, share: float) -> float:
        shares = sorted(self.b)
        return float(np.interp(share, shares, [self.b[each] for each in shares]))

    def speedup(self, share: float) -> float:
        return 1 + self.b_at(share) / self.a

    def fixed_point(self, share: float) -> float:
        for _ in range(ROUNDS):
            even = self.b_at(share) / (self.a + self.b_at(share))
            if abs(even - share) < SETTLED:
                return even
            share = (share + even) / 2
        return share


@dataclass(frozen=True)
class Balance:
    """The fixed point as found from the lowest measured share, and from the highest."""

    from_lowest: float
    from_highest: float
    is_unique: bool
    speedup: float

    @staticmethod
    def of(rates: Rates) -> Balance:
        low, high = rates.fixed_point(min(rates.b)), rates.fixed_point(max(rates.b))
        return Balance(low, high, abs(low - high) <= SAME_SHARE, rates.speedup(low))


@dataclass(frozen=True)
class Paired:
    """The mean of the pairs' ratios, and half the width of its 95 % interval."""

    pairs: int
    ratio: float
    margin: float

    @staticmethod
    def of(times: Sequence[tuple[float, float, float]]) -> Paired:
        """Each pair is a baseline, a split and another baseline, so that steady drift cancels."""
        ratios = [(before + after) / 2 / split for before, split, after in times]
        margin = NORMAL_QUANTILE * statistics.stdev(ratios) / math.sqrt(len(ratios))
        return Paired(len(ratios), statistics.fmean(ratios), margin)

    @property
    def is_gain(self) -> bool:
        return self.pairs >= ENOUGH_PAIRS and self.ratio - self.margin > 1

    @property
    def is_loss(self) -> bool:
        return self.ratio + self.margin < 1
