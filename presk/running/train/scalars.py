"""What the host hands to each update: the step number, or scalars with the bias corrections in.

The exported trainer folds the corrections in the same way, and `docs/training.md` states how.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cython_kernels import elementary, host
from presk.language.front.blocks import Optimizer
from presk.running.train import adamw, rate

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": max,
    "min": min,
    "relu": lambda x: max(x, type(x)(0)),
    "sin": elementary.sin,
}


class StepScalars:
    """Gives the arguments of the trainer's `adamw.step` that follow the moments."""

    def __init__(self, optimizer: Optimizer, form: adamw.FormName, total: int) -> None:
        self._optimizer, self._form, self._total = optimizer, form, total
        self._numbers = adamw.numbers(optimizer)
        self._real: Any = np.float32 if form == "folded32" else np.float64
        self._step, self._powers = 0, np.ones(2, self._real)
        formula = rate.Formula.of(optimizer.schedule.kind)
        self._values: dict[str, Any] = {"total": total, **self._numbers, **formula.constants}
        operations = _OPERATIONS | {"real": self._real, "pi": lambda: self._real(math.pi)}
        # What does not depend on the step is computed here, once.
        self._varying = []
        for name, op, operands in formula.operations:
            if self._values.keys() >= set(operands):
                with host.FloatMode(), np.errstate(all="ignore"):
                    self._values[name] = operations[op](*(self._values[x] for x in operands))
            else:
                self._varying.append((name, operations[op], operands))

    def __call__(self, t: int) -> list[float]:
        if self._form == "direct":
            return [t, self._total, *self._numbers.values()]
        return [*self.folded(t), *(self._numbers[name] for name in adamw.FOLDED_NUMBERS)]

    def folded(self, t: int) -> tuple[float, float, float]:
        """α, ε̂ and the rate."""
        with host.FloatMode(), np.errstate(all="ignore"):
            first, second = self._powers_at(t)
            q, r = np.sqrt(1 - second), self._rate(t)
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

    def _rate(self, t: int) -> Any:
        values = self._values
        values["t"] = t
        for name, operation, operands in self._varying:
            values[name] = operation(*map(values.__getitem__, operands))
        return values[rate.RESULT]
