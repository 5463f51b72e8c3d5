"""The pass of `--quant`, which turns matrices of a float solution into integers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from presk.core.error import ratio
from presk.data.listeners import Progress
from presk.precision.solver.greedy import Move
from presk.precision.solver.problem import Problem, Rung
from presk.precision.solver.search import Search
from presk.precision.solver.settings import Scheme
from presk.precision.tape import Array
from presk.realize.realization import Format, Quant


@dataclass(frozen=True)
class Reading:
    """With g the gradient and δ = ŵ − w: Σ |g·δ|, Σ g·δ and √Σ (g·δ)²."""

    path: str
    quant: Quant
    bound: float
    signed: float
    rss: float


def readings(problem: Problem, gradients: Mapping[str, Array], scheme: Scheme) -> Iterator[Reading]:
    for path, decision in problem.decisions.items():
        if decision.weights and decision.weights.axis is not None:
            for quant in (decision.weights.quant(bits, scheme) for bits in (8, 4)):
                effects = gradients.get(path, 0.0) * decision.weights.change(quant)
                sizes = np.abs(effects).sum(), effects.sum(), np.linalg.norm(effects.reshape(-1))
                yield Reading(path, quant, *map(float, sizes))


@dataclass
class Ladders:
    """Each matrix climbs down from its float type. `terms` has the estimate of each rung."""

    search: Search
    rungs: dict[str, list[Rung]]
    terms: dict[tuple[str, Rung], float]

    @staticmethod
    def of(search: Search, found: tuple[Reading, ...]) -> Ladders:
        rungs: dict[str, list[Rung]] = {}
        for each in found:
            start = search.assignment.setdefault(each.path, Format.F64)
            ladder = rungs.setdefault(each.path, [start])
            if search.problem.saving(each.path, ladder[-1], each.quant) > 0:
                ladder.append(each.quant)
        return Ladders(search, rungs, {(each.path, each.quant): each.rss for each in found})

    def _term(self, path: str, rung: Rung | None = None) -> float:
        return self.terms.get((path, rung or self.search.assignment[path]), 0.0)

    @property
    def estimate(self) -> float:
        return math.hypot(*map(self._term, self.rungs))

    def descend(self, budget: float) -> None:
        """While any step fits, takes that which saves most per growth of the squared estimate."""
        search = self.search
        while True:
            steps, spent = [], self.estimate
            for path, ladder in self.rungs.items():
                old = search.assignment[path]
                if new := dict(pairwise(ladder)).get(old):
                    after, before = self._term(path, new), self._term(path)
                    more = (after - before) * (after + before)
                    if math.sqrt(max(spent * spent + more, 0)) <= budget:
                        saving = search.problem.saving(path, old, new)
                        steps.append((ratio(saving, max(more, 0)), path, new))
            if not steps:
                return
            _, path, new = max(steps, key=lambda step: step[0])
            self._step(path, new, measured=False)

    def verify(self, budget: float, progress: Progress) -> None:
        """Widens the matrix with the largest term until the gap fits, or no integer is left."""
        search, rounds = self.search, 0
        while search.gap > budget:
            integers = [x for x in self.rungs if isinstance(search.assignment[x], Quant)]
            if not integers:
                return
            progress(rounds / (rounds + len(integers)))
            path = max(integers, key=self._term)
            ladder, rounds = self.rungs[path], rounds + 1
            self._step(path, ladder[ladder.index(search.assignment[path]) - 1], measured=True)

    def _step(self, path: str, new: Rung, *, measured: bool) -> None:
        search, before = self.search, self.estimate
        old, search.assignment[path] = search.assignment[path], new
        saving, gap = search.problem.saving(path, old, new), search.gap if measured else None
        search.log.append(Move("quant", path, old, new, saving, self.estimate - before, gap, True))
