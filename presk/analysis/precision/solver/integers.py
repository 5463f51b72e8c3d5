"""The pass of `--quant`, which turns matrices of a float solution into integers."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from presk.analysis.precision.solver.greedy import Move
from presk.analysis.precision.solver.problem import Problem, Rung
from presk.analysis.precision.solver.rounds import largest_first, until_within
from presk.analysis.precision.solver.search import Search, Step
from presk.analysis.precision.solver.settings import Scheme
from presk.analysis.precision.tape import Array
from presk.core.error import ratio
from presk.data.listeners import Progress
from presk.lowering.realize.realization import Quant


@dataclass(frozen=True)
class Reading:
    """With g the gradient and δ = ŵ − w: Σ |g·δ|, Σ g·δ and √Σ (g·δ)²."""

    path: str
    quant: Quant
    absolute: float
    signed: float
    rss: float


def readings(problem: Problem, gradients: Mapping[str, Array], scheme: Scheme) -> Iterator[Reading]:
    for path, decision in problem.decisions.items():
        if decision.weights:
            for quant in decision.weights.quants([(8, scheme), (4, scheme)]):
                effects = gradients.get(path, 0.0) * decision.weights.change(quant)
                sizes = np.abs(effects).sum(), effects.sum(), np.linalg.norm(effects.reshape(-1))
                yield Reading(path, quant, *map(float, sizes))


class Ladders:
    """Each matrix climbs down from its float type. `terms` has the estimate of each rung."""

    def __init__(self, search: Search, estimates: Sequence[Reading]) -> None:
        self.search = search
        self.terms: dict[Step, float] = {(x.path, x.quant): x.rss for x in estimates}
        # The sum of the squared terms of the rungs that are taken.
        self.squares = 0.0
        self.rungs: dict[str, list[Rung]] = {}
        for path, quant in self.terms:
            start = search.assignment.setdefault(path, search.problem.base)
            ladder = self.rungs.setdefault(path, [start])
            if search.problem.saving(path, ladder[-1], quant) > 0:
                ladder.append(quant)

    def descend(self, budget: float) -> None:
        """While any step fits, takes that which saves most per growth of the squared estimate."""
        heap: list[tuple[float, int, str, Rung]] = []

        def offer(place: int, path: str) -> None:
            old = self.search.assignment[path]
            new = dict(pairwise(self.rungs[path])).get(old)
            if new and math.isfinite(more := self._growth(path, new)):
                saving = self.search.problem.saving(path, old, new)
                heapq.heappush(heap, (-ratio(saving, max(more, 0)), place, path, new))

        for place, path in enumerate(self.rungs):
            offer(place, path)
        while heap:
            _, place, path, new = heapq.heappop(heap)
            if math.sqrt(max(self.squares + self._growth(path, new), 0)) <= budget:
                self._step(path, new, None)
                offer(place, path)

    def verify(self, budget: float, progress: Progress) -> None:
        """Widens the matrix with the largest term until the gap fits, or no integer is left."""
        wider = {
            (path, narrow): (path, wide)
            for path, ladder in self.rungs.items()
            for wide, narrow in pairwise(ladder)
        }
        taken = [(path, self.search.assignment[path]) for path in self.rungs]
        steps = largest_first(taken, self.terms, wider)
        for (path, rung), gap in until_within(steps, self.search.gap_after, budget, progress):
            self._step(path, rung, gap)

    def _growth(self, path: str, new: Rung) -> float:
        """What a step adds to the squared estimate."""
        after, before = (
            self.terms.get((path, rung), 0.0) for rung in (new, self.search.assignment[path])
        )
        return (after - before) * (after + before)

    def _step(self, path: str, new: Rung, gap: float | None) -> None:
        search, before = self.search, math.sqrt(self.squares)
        self.squares = max(self.squares + self._growth(path, new), 0)
        old, search.assignment[path] = search.assignment[path], new
        saving, added = search.problem.saving(path, old, new), math.sqrt(self.squares) - before
        search.log.append(Move("quant", path, old, new, saving, added, gap, True))
