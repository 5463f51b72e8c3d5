"""The proposal from the summed estimate, and the best one that this estimate allows."""

from __future__ import annotations

import math
from collections import ChainMap
from dataclasses import dataclass
from typing import Literal

import numpy as np

from presk.analysis.precision.solver.problem import Assignment, Problem, Rung
from presk.core.error import ratio

MAX_ENUMERATED = 100_000


@dataclass(frozen=True)
class Move:
    """One line of a solve's log. `added` is what the move adds to the estimate."""

    stage: Literal["propose", "verify", "narrow", "undo", "quant"]
    name: str
    old: Rung
    new: Rung
    saving: float
    added: float
    gap: float | None
    taken: bool


def propose(problem: Problem, limit: float, log: list[Move], *, rss: bool) -> dict[str, Rung]:
    """Takes the moves that keep the estimate within `limit`, by cost saved over estimate added."""
    assignment = problem.widest

    def added(name: str, rung: Rung) -> float:
        """To the sum of the terms, or of their squares, in units of the limit."""
        moved = ChainMap({name: rung}, assignment)
        pairs = ((x.at(moved) / limit, x.at(assignment) / limit) for x in problem.terms_of[name])
        return sum((new - old) * (new + old if rss else 1) for new, old in pairs if new != old)

    def merit(move: tuple[str, Rung]) -> float:
        return ratio(problem.saving(move[0], assignment[move[0]], move[1]), added(*move))

    # The sort is stable, so ties stay by name, with sites before parameters.
    moves = [(name, rung) for name, rungs in problem.rungs.items() for rung in rungs[1:]]
    moves.sort(key=merit, reverse=True)
    estimate = problem.estimate(assignment, rss=rss) / limit
    spent = estimate * estimate if rss else estimate
    for name, rung in moves:
        if (saving := problem.saving(name, assignment[name], rung)) <= 0:
            continue
        more = added(name, rung)
        growth = math.sqrt(max(spent + more, 0)) - math.sqrt(spent) if rss else more
        taken = spent + more <= 1
        log.append(
            Move("propose", name, assignment[name], rung, saving, growth * limit, None, taken)
        )
        if taken:
            assignment[name], spent = rung, spent + more
    return assignment


def optimum(problem: Problem, limit: float) -> Assignment | None:
    """The cheapest assignment whose summed estimate fits, if there are few enough to try all.

    Where none fits it is the widest, as the proposal is.
    """
    counts = [len(rungs) for rungs in problem.rungs.values()]
    if (total := math.prod(counts)) > MAX_ENUMERATED:
        return None
    choices, costs, stride = {}, np.zeros(total), 1
    for name, rungs in problem.rungs.items():
        choices[name] = np.arange(total) // stride % len(rungs)
        costs += np.array([problem.decisions[name].cost(rung) for rung in rungs])[choices[name]]
        stride *= len(rungs)
    estimates = np.zeros(total)
    for term in problem.terms:
        worst = np.full(total, term.sizes[problem.base])
        for name in term.deciders:
            sizes = np.array([term.sizes[rung] for rung in problem.rungs[name]])
            np.maximum(worst, sizes[choices[name]], out=worst)
        estimates += worst
    best = np.where(estimates <= limit, costs, np.inf).argmin()
    return {name: rungs[choices[name][best]] for name, rungs in problem.rungs.items()}
