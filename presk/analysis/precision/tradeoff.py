"""Measured error against measured time, for the uniform types and for a solve at each budget."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from presk.analysis.lab.bench.clock import Times, seconds_of
from presk.analysis.precision.case import Case, magnitude
from presk.analysis.precision.solve import Solver
from presk.analysis.precision.solver.settings import Settings
from presk.analysis.quality.sizes import stored_bytes
from presk.diag import PreskError
from presk.lowering.realize.file import as_json
from presk.lowering.realize.realization import Realization
from presk.types import StackType, TreeType, flatten
from presk.types.formats import USUAL

REPEATS = 15


@dataclass(frozen=True)
class Point:
    """The budget and the gaps are a loss, or else relative to the largest output.

    A uniform type has no budget.
    """

    name: str
    realization: Realization
    budget: float | None
    gap: float
    holdout_gap: float | None
    times: Times
    param_bytes: int

    @property
    def record(self) -> dict[str, Any]:
        """What the realization's file holds."""
        return as_json(self.realization)

    @property
    def worst(self) -> float:
        return max(self.gap, self.holdout_gap or 0.0)

    @property
    def ok(self) -> bool:
        return math.isfinite(self.worst) and (self.budget is None or self.worst <= self.budget)


def points(
    solver: Solver, budgets: Sequence[float], settings: Settings, holdout: Case | None = None
) -> Iterator[Point]:
    """Each is timed on the case's own backend, with its arguments converted beforehand."""
    case = solver.case
    if case.pipeline.options.device.is_exact:
        raise PreskError(None, "the reference has no types to trade; use `compile`")
    yardstick, kind = solver.yardstick, solver.yardstick.loss or "budget"
    limits: dict[float, dict[str, Any]] = {budget: {kind: budget} for budget in budgets}
    solves = {budget: replace(settings, **limit) for budget, limit in limits.items()}
    cases = [(case, solver.gauge.expected)]
    if holdout is not None:
        cases.append((holdout, holdout.expected(solver.truth, solver.stages)))
        yardstick.check(*cases[1])

    def point(name: str, realization: Realization, budget: float | None = None) -> Point:
        executable = case.under(realization, case.pipeline.options.backend).executable()
        gaps = [
            yardstick(call, call.run(executable), y) / (1 if yardstick.loss else magnitude(y) or 1)
            for call, y in cases
        ]
        args = [executable.prepare(position, arg) for position, arg in enumerate(case.args)]
        times = Times(
            tuple(seconds_of(lambda: executable(args, case.dims)) for _ in range(REPEATS))
        )
        other = gaps[1] if holdout else None
        return Point(name, realization, budget, gaps[0], other, times, _bytes(case, realization))

    for format in USUAL:
        yield point(format.value, Realization(format))
    for budget, asked in solves.items():
        yield point(f"solve {budget:g}", solver.solve(asked).realization, budget)


def pareto(measured: Sequence[Point]) -> list[bool]:
    """Whether no other point is at least as good in both gap and time, and better in one."""
    return unbeaten([(point.gap, point.times.median) for point in measured])


def unbeaten(places: Sequence[tuple[float, float]]) -> list[bool]:
    """The same, of any errors and costs."""
    return [
        math.isfinite(own[0])
        and not any(x != own and x[0] <= own[0] and x[1] <= own[1] for x in places)
        for own in places
    ]


def _bytes(case: Case, realization: Realization) -> int:
    """Of the first argument at rest, if it is a tree of parameters."""
    entry = case.pipeline.entry
    if not entry.parameters or not isinstance(ty := entry.parameters[0].type, TreeType | StackType):
        return 0
    return stored_bytes(entry, realization, flatten(ty, case.args[0]))
