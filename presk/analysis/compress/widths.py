"""The widths that lose the least at each size: a knapsack, solved for all sizes at once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

# Sizes are told apart to one part in so many, and each matrix's is rounded up to that.
STEPS = 1 << 17


class Frontier:
    """`sizes` and `losses` are [matrices, widths], by increasing width.

    A plan is a number. A larger one may be larger, and loses no more.
    """

    def __init__(self, sizes: NDArray[np.int64], losses: NDArray[np.float64]) -> None:
        extra = sizes - sizes[:, :1]
        self._least, self._most = int(sizes[:, 0].sum()), int(sizes[:, -1].sum())
        common = int(np.gcd.reduce(extra, axis=None)) or 1
        self._unit = common * max(1, -(-(self._most - self._least) // (common * STEPS)))
        self._steps = -(-extra // self._unit)
        count = int(self._steps[:, -1].sum()) + 1
        self._choices = np.zeros((len(sizes), count), np.uint8)
        # The least loss of each plan.
        self.losses = np.zeros(count)
        for choices, steps, own in zip(self._choices, self._steps, losses, strict=True):
            before, self.losses = self.losses, self.losses + own[0]
            for choice in range(1, len(own)):
                step = steps[choice]
                tried = before[: count - step] + own[choice]
                is_better = tried < self.losses[step:]
                np.copyto(self.losses[step:], tried, where=is_better)
                choices[step:][is_better] = choice

    @property
    def largest(self) -> int:
        return len(self.losses) - 1

    def of_size(self, size: float) -> int:
        """The best plan within a size, which is at least that of the narrowest widths."""
        return self.largest if size >= self._most else int((size - self._least) // self._unit)

    def of_loss(self, loss: float) -> int:
        """The smallest plan within a loss, or else the largest."""
        return min(int(np.searchsorted(-self.losses, -loss)), self.largest)

    def choices(self, plan: int) -> list[int]:
        """The number of each matrix's width."""
        chosen = []
        for choices, steps in zip(self._choices[::-1], self._steps[::-1], strict=True):
            chosen.append(int(choices[plan]))
            plan -= steps[chosen[-1]]
        return chosen[::-1]
