"""The adjoint solver: an exact knapsack over variances, whose capacity measurement adjusts.

Variances add, so the least cost under a given total is a multiple-choice knapsack. How the largest
gap relates to that total is unknown, and a few measurements find out.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from presk.analysis.precision.adjoint import Roundings
from presk.analysis.precision.solver.problem import Assignment, Problem, Rung, formats_among
from presk.analysis.precision.solver.search import Search
from presk.analysis.precision.yardsticks import Yardstick
from presk.core.error import ratio
from presk.data.listeners import Progress
from presk.lowering.realize.realization import Quant
from presk.types.formats import Format, join

MAX_TRIES = 8
# Two capacities this close are not worth another measurement.
NEAR = 1.2

Variances = Mapping[str, Mapping[Rung, float]]


@dataclass(frozen=True)
class Knapsack:
    """How the adjoint solver did. `cost` is `None` if nothing that it tried was accepted.

    `typical` is its estimate of the root-mean-square error of an element.
    """

    tried: int
    cost: float | None
    typical: float | None
    default_cost: float

    @property
    def won(self) -> bool:
        return self.cost is not None and self.cost < self.default_cost


def spend(
    search: Search,
    roundings: Roundings,
    yardstick: Yardstick,
    limit: float,
    progress: Progress,
    *,
    verify: bool,
) -> Knapsack:
    """Searches for the largest capacity whose assignment measures within the limit.

    The capacity never passes the limit: a gap below the typical error would be luck.
    The result replaces the search's assignment only if it is cheaper.
    """
    problem, limit = search.problem, yardstick.linear(limit)
    variances = _variances(problem, roundings)
    # The largest of n normal errors is about √(2 ln n) times their deviation.
    capacity = limit / (1 if yardstick.loss else 1 + math.sqrt(2 * math.log(roundings.size)))
    low, high = 0.0, math.inf
    accepted: list[tuple[float, float, Assignment]] = []
    for tried in range(1, MAX_TRIES + 1):
        chosen = cheapest(problem, variances, capacity)
        typical = math.sqrt(sum(variances[name][rung] for name, rung in chosen.items()))
        assignment = _with_free_parameters(problem, chosen)
        gap = yardstick.linear(search.measure(problem.realization(assignment))) if verify else limit
        progress(tried / MAX_TRIES)
        if gap <= limit:
            accepted.append((problem.cost(assignment), typical, assignment))
            low, capacity = capacity, min(capacity * min(max(ratio(limit, gap), NEAR), 4), limit)
        else:
            high = min(capacity, typical or capacity)
            capacity = high * min(max(limit / gap, 1 / 64), 1 / NEAR)
        if low and math.isfinite(high):
            capacity = math.sqrt(low * high)
        if not verify or low >= limit or high <= low * NEAR:
            break
    if not accepted:
        return Knapsack(tried, None, None, search.cost)
    cost, typical, best = min(accepted, key=lambda attempt: attempt[:2])
    if (knapsack := Knapsack(tried, cost, typical, search.cost)).won:
        search.assignment = dict(best)
    return knapsack


def cheapest(problem: Problem, variances: Variances, capacity: float) -> dict[str, Rung]:
    """The assignment of least cost that adds at most `capacity`² to the variance of the widest."""
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    room = capacity * capacity
    moves = [
        (row, name, rung, weight)
        for row, (name, rungs) in enumerate(problem.rungs.items())
        for rung in rungs[1:]
        if (weight := ratio(variances[name][rung] - variances[name][rungs[0]], room)) <= 1
    ]
    assignment = problem.widest
    if not moves:
        return assignment
    rows, names, rungs, weights = zip(*moves, strict=True)
    savings = [problem.saving(x, assignment[x], y) for x, y in zip(names, rungs, strict=True)]
    ones = np.ones(len(moves))
    one_each = coo_array((ones, (np.array(rows), np.arange(len(moves)))))
    # The solver's tolerances are absolute, and would swallow savings that are given in seconds.
    scale = 1e6 / most if 0 < (most := max(savings)) < 1 else 1
    result = milp(
        -scale * np.array(savings, float),
        integrality=ones,
        bounds=Bounds(0, 1),
        constraints=[LinearConstraint(one_each, ub=1), LinearConstraint(np.array([weights]), ub=1)],
        options={"mip_rel_gap": 0},
    )
    assert result.x is not None, "taking no move is always feasible"
    return assignment | {names[k]: rungs[k] for k in np.flatnonzero(result.x > 0.5)}


def _variances(problem: Problem, roundings: Roundings) -> Variances:
    formats = formats_among(problem.rungs)
    floats = {**roundings.site_variances(formats), **roundings.parameter_variances(formats)}

    def variance(name: str, rung: Rung) -> float:
        # A cotangent knows nothing of overflow, but the terms of the default estimate do.
        if math.isinf(problem.share(name, {name: rung})):
            return math.inf
        if isinstance(rung, Quant):
            weights = problem.decisions[name].weights
            assert weights is not None
            return roundings.perturbation_variance(name, weights.change(rung))
        return floats[name][rung]

    return {x: {rung: variance(x, rung) for rung in rungs} for x, rungs in problem.rungs.items()}


def _with_free_parameters(problem: Problem, chosen: dict[str, Rung]) -> Assignment:
    """A parameter stored as its widest reader reads it gives the same bits for fewer bytes."""
    freed = dict(chosen)
    for name, rung in chosen.items():
        if weights := problem.decisions[name].weights:
            read = {chosen.get(site, problem.base) for site in weights.readers}
            reals = sorted(format for format in read if isinstance(format, Format))
            widest = join(reals) if reals else rung
            if widest in problem.rungs[name] and problem.saving(name, rung, widest) > 0:
                freed[name] = widest
    return freed
