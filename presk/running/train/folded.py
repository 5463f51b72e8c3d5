"""AdamW's folded forms, whose bias corrections the host puts into scalars.

The exported trainer folds them in the same way, and `docs/optimizers.md` states how.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from cython_kernels import elementary, host
from presk.diag import Code, PreskError
from presk.diag.spelling import option
from presk.language.front.blocks.algorithms import shipped
from presk.language.front.blocks.groups import Part
from presk.language.front.blocks.optimizers import BETAS, DEFAULT_KIND, Optimizer
from presk.running.train import rate
from presk.running.train.update import FOLDED

FormName = Literal["direct", "folded64", "folded32"]
FORM_NAMES: tuple[FormName, ...] = get_args(FormName)

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": max,
    "min": min,
    "relu": lambda x: max(x, type(x)(0)),
    "floor": np.floor,
    "sin": elementary.sin,
    "exp": elementary.exp,
    "log": elementary.log,
}


def folded_parts(optimizer: Optimizer, parts: Sequence[Part], form: FormName) -> tuple[Part, ...]:
    for is_unfit, what in (
        (optimizer.name != DEFAULT_KIND, f"the optimizer `{optimizer.name}`"),
        (optimizer.groups, "groups"),
        (optimizer.schedule.function, "a function as the schedule"),
    ):
        if is_unfit:
            message = f"{option('adamw', form)} does not go with {what}"
            raise PreskError(Code.E7001, message, help="leave the form out")
    algorithm = shipped(DEFAULT_KIND, "adamw_folded")
    own = dict(zip(("alpha", "eps"), FOLDED, strict=False))
    return tuple(
        replace(part, algorithm=algorithm, labels=tuple((dict(part.labels) | own).items()))
        for part in parts
    )


class Folding:
    def __init__(self, optimizer: Optimizer, form: FormName, total: int) -> None:
        self._real: Any = np.float32 if form == "folded32" else np.float64
        numbers = optimizer.numbers
        self._betas: Any = np.array([numbers[name] for name in BETAS], self._real)
        self._eps = self._real(numbers["eps"])
        self._step, self._powers = 0, np.ones(2, self._real)
        formula = rate.Formula.of(optimizer.schedule)
        self._values: dict[str, Any] = {"total": total, "lr": numbers["lr"]}
        self._values |= {**optimizer.schedule.numbers, **formula.constants}
        operations = _OPERATIONS | {"real": self._real, "pi": lambda: self._real(math.pi)}
        # What does not depend on the step is computed here, once.
        self._varying = []
        for name, op, operands in formula.operations:
            if self._values.keys() >= set(operands):
                with host.FloatMode(), np.errstate(all="ignore"):
                    self._values[name] = operations[op](*(self._values[x] for x in operands))
            else:
                self._varying.append((name, operations[op], operands))

    def __call__(self, t: int) -> tuple[float, float, float]:
        """α, ε̂ and the rate."""
        with host.FloatMode(), np.errstate(all="ignore"):
            first, second = self._powers_at(t)
            q, r = np.sqrt(1 - second), self._rate(t)
            return float(r * q / (1 - first)), float(self._eps * q), float(r)

    def _powers_at(self, t: int) -> Any:
        """Running products, since `pow` differs between C libraries."""
        step, powers = (self._step, self._powers) if self._step <= t else (0, self._powers**0)
        for _ in range(step, t):
            powers, before = powers * self._betas, powers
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
