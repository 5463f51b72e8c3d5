"""The steps of a solve that measure: verifying, narrowing, and undoing on held-out samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from presk.data.listeners import Progress
from presk.precision.solver.greedy import Move
from presk.precision.solver.problem import Problem, Rung
from presk.realize.realization import Realization

NARROWING_PASSES = 3

Measure = Callable[[Realization], float]


@dataclass
class Search:
    """An assignment on its way. `measure` remembers its answers, so asking again is free."""

    problem: Problem
    measure: Measure
    assignment: dict[str, Rung]
    log: list[Move] = field(default_factory=list)

    @property
    def realization(self) -> Realization:
        return self.problem.realization(self.assignment)

    @property
    def gap(self) -> float:
        return self.measure(self.realization)

    @property
    def cost(self) -> float:
        return self.problem.cost(self.assignment)

    def move(
        self,
        stage: Literal["verify", "narrow", "undo"],
        name: str,
        rung: Rung,
        keep_within: float | None = None,
    ) -> Move:
        """Measures one change, and keeps it unless the gap is above `keep_within`."""
        problem, old = self.problem, self.assignment[name]
        moved = {**self.assignment, name: rung}
        gap = self.measure(problem.realization(moved))
        added = problem.share(name, moved) - problem.share(name, self.assignment)
        taken = keep_within is None or gap <= keep_within
        self.log.append(
            Move(stage, name, old, rung, problem.saving(name, old, rung), added, gap, taken)
        )
        if taken:
            self.assignment = moved
        return self.log[-1]

    def verify(self, budget: float, progress: Progress) -> None:
        """Widens the decision with the largest share until the gap fits, or none is narrow."""
        problem, rounds = self.problem, 0
        while self.gap > budget:
            steps = self._steps(narrower=False)
            if not steps:
                return
            progress(rounds / (rounds + len(steps)))
            name = max(steps, key=lambda name: problem.share(name, self.assignment))
            self.move("verify", name, steps[name])
            rounds += 1

    def narrow(self, limit: float, progress: Progress) -> list[Move]:
        """The steps, tried by decreasing saving, that kept the gap within the limit."""
        kept: list[Move] = []
        for number in range(NARROWING_PASSES):
            steps, before = self._steps(narrower=True), len(kept)
            savings = {x: self.problem.saving(x, self.assignment[x], steps[x]) for x in steps}
            for tried, name in enumerate(sorted(steps, key=savings.__getitem__, reverse=True)):
                progress((number + tried / len(steps)) / NARROWING_PASSES)
                if (move := self.move("narrow", name, steps[name], limit)).taken:
                    kept.append(move)
            if len(kept) == before:
                break
        return kept

    def undo(self, kept: list[Move], held_out: Measure, limit: float, progress: Progress) -> None:
        """Takes back the latest steps until the gap on other samples is within the limit."""
        for done, step in enumerate(reversed(kept)):
            if held_out(self.realization) <= limit:
                return
            progress(done / len(kept))
            self.move("undo", step.name, step.old)

    def _steps(self, *, narrower: bool) -> dict[str, Rung]:
        steps = {
            name: self.problem.neighbour(name, self.assignment[name], narrower=narrower)
            for name in self.problem.rungs
        }
        return {name: rung for name, rung in steps.items() if rung is not None}
