"""What the host hands to each update: the step number, or scalars with the bias corrections in.

The exported trainer has the same formulas in C, and `docs/training.md` states them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cython_kernels import elementary, host
from presk.language.front.blocks import Optimizer
from presk.running.train import adamw


class StepScalars:
    """Gives the arguments of the trainer's `adamw.step` that follow the moments."""

    def __init__(self, optimizer: Optimizer, form: adamw.FormName, total: int) -> None:
        self._optimizer, self._form, self._total = optimizer, form, total
        self._numbers = adamw.numbers(optimizer)
        self._real: Any = np.float32 if form == "folded32" else np.float64
        self._step, self._powers = 0, np.ones(2, self._real)

    def __call__(self, t: int) -> list[float]:
        if self._form == "direct":
            return [t, self._total, *self._numbers.values()]
        return [*self.folded(t), *(self._numbers[name] for name in adamw.FOLDED_NUMBERS)]

    def folded(self, t: int) -> tuple[float, float, float]:
        """α, ε̂ and the rate."""
        with host.FloatMode(), np.errstate(all="ignore"):
            first, second = self._powers_at(t)
            q, r = np.sqrt(1 - second), self._rate(self._real(t))
            return float(r * q / (1 - first)), float(self._real(self._optimizer.eps) * q), float(r)

    def _powers_at(self, t: int) -> Any:
        """Running products, since `pow` differs between C libraries."""
        step, powers = (self._step, self._powers) if self._step <= t else (0, self._powers**0)
        betas = np.array(self._optimizer.betas, self._real)
        for _ in range(step, t):
            powers, before = powers * betas, powers
            if powers.tobytes() == before.tobytes():
                break
        self._step, self._powers = t, powers
        return powers

    def _rate(self, t: Any) -> Any:
        real, schedule = self._real, self._optimizer.schedule
        lr, warmup, total = real(self._optimizer.lr), real(schedule.warmup), real(self._total)
        if schedule.kind == "constant":
            return lr
        zero, one = real(0), real(1)
        warm = min(t / max(warmup, one), one)
        span = max(total - warmup, one)
        left = max(span - max(t - warmup, zero), zero) / span
        if schedule.kind == "linear":
            return lr * (warm * left)
        sine = elementary.sin(real(math.pi / 2) * left)
        return lr * (warm * (sine * sine))
