"""The steps of a solve that measure: verifying, narrowing, and undoing on held-out samples."""

from __future__ import annotations

import heapq
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from presk.analysis.precision.solver.greedy import Move
from presk.analysis.precision.solver.problem import Problem, Rung
from presk.analysis.precision.solver.rounds import until_within
from presk.data.listeners import Progress
from presk.lowering.realize.realization import Realization

NARROWING_PASSES = 3

Measure = Callable[[Realization], float]
Stage = Literal["verify", "narrow", "undo"]
# A decision, and the rung that it takes.
Step = tuple[str, Rung]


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

    def gap_after(self, steps: Iterable[Step]) -> float:
        return self.measure(self.problem.realization(self.assignment | dict(steps)))

    def follow(
        self, stage: Stage, steps: Iterable[Step], by: Measure, limit: float, progress: Progress
    ) -> None:
        """Takes the steps in their order, until the gap that `by` measures is within the limit.

        The log has the gaps on the solve's own inputs, for the steps at which `by` was asked.
        """
        gap_after = replace(self, measure=by).gap_after
        for (name, rung), gap in until_within(steps, gap_after, limit, progress):
            move = self._move(stage, name, rung, None, taken=True)
            self.assignment[name] = rung
            self.log.append(move if gap is None else replace(move, gap=self.gap))

    def verify(self, budget: float, progress: Progress) -> None:
        """Widens the decision with the largest share until the gap fits, or none is narrow."""
        self.follow("verify", self._widenings(), self.measure, budget, progress)

    def narrow(self, limit: float, progress: Progress) -> list[Move]:
        """The steps, tried by decreasing saving, that kept the gap within the limit."""
        kept: list[Move] = []
        for number in range(NARROWING_PASSES):
            steps, before = self._narrowings(), len(kept)
            savings = {x: self.problem.saving(x, self.assignment[x], steps[x]) for x in steps}
            for tried, name in enumerate(sorted(steps, key=savings.__getitem__, reverse=True)):
                progress((number + tried / len(steps)) / NARROWING_PASSES)
                gap = self.gap_after([(name, steps[name])])
                self.log.append(self._move("narrow", name, steps[name], gap, taken=gap <= limit))
                if gap <= limit:
                    self.assignment[name] = steps[name]
                    kept.append(self.log[-1])
            if len(kept) == before:
                break
        return kept

    def undo(self, kept: list[Move], held_out: Measure, limit: float, progress: Progress) -> None:
        """Takes back the latest steps until the gap on other samples is within the limit."""
        steps = ((move.name, move.old) for move in reversed(kept))
        self.follow("undo", steps, held_out, limit, progress)

    def _move(self, stage: Stage, name: str, rung: Rung, gap: float | None, *, taken: bool) -> Move:
        problem, old = self.problem, self.assignment[name]
        moved = ChainMap({name: rung}, self.assignment)
        added = problem.share(name, moved) - problem.share(name, self.assignment)
        return Move(stage, name, old, rung, problem.saving(name, old, rung), added, gap, taken)

    def _widenings(self) -> Iterator[Step]:
        """The largest share first. A widening lowers others' shares, which are then put back."""
        problem, assignment = self.problem, dict(self.assignment)
        heap = [(-problem.share(x, assignment), k, x) for k, x in enumerate(problem.rungs)]
        heapq.heapify(heap)
        while heap:
            known, place, name = heapq.heappop(heap)
            if (rung := problem.neighbour(name, assignment[name], narrower=False)) is None:
                continue
            if problem.share(name, assignment) >= -known:
                assignment[name] = rung
                yield name, rung
            heapq.heappush(heap, (-problem.share(name, assignment), place, name))

    def _narrowings(self) -> dict[str, Rung]:
        steps = {
            name: self.problem.neighbour(name, self.assignment[name], narrower=True)
            for name in self.problem.rungs
        }
        return {name: rung for name, rung in steps.items() if rung is not None}
