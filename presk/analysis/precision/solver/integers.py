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
from presk.analysis.precision.solver.rounds import until_within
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


@dataclass
class Ladders:
    """Each matrix climbs down from its float type. `terms` has the estimate of each rung."""

    search: Search
    rungs: dict[str, list[Rung]]
    terms: dict[Step, float]
    # The sum of the squared terms of the rungs that are taken.
    squares: float = 0.0

    @staticmethod
    def of(search: Search, found: tuple[Reading, ...]) -> Ladders:
        rungs: dict[str, list[Rung]] = {}
        for each in found:
            start = search.assignment.setdefault(each.path, search.problem.base)
            ladder = rungs.setdefault(each.path, [start])
            if search.problem.saving(each.path, ladder[-1], each.quant) > 0:
                ladder.append(each.quant)
        return Ladders(search, rungs, {(each.path, each.quant): each.rss for each in found})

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
        search = self.search

        def gap_after(taken: Sequence[Step]) -> float:
            return search.measure(search.problem.realization(search.assignment | dict(taken)))

        for (path, rung), gap in until_within(self._widenings(), gap_after, budget, progress):
            self._step(path, rung, gap)

    def _widenings(self) -> Iterator[Step]:
        rungs = ((path, self.search.assignment[path]) for path in self.rungs)
        heap = [(-self.terms[x], k, x) for k, x in enumerate(rungs) if x in self.terms]
        heapq.heapify(heap)
        while heap:
            _, place, (path, rung) = heapq.heappop(heap)
            ladder = self.rungs[path]
            yield (wider := (path, ladder[ladder.index(rung) - 1]))
            if wider in self.terms:
                heapq.heappush(heap, (-self.terms[wider], place, wider))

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
