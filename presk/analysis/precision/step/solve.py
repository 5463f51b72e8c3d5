"""The cheapest types for a training step, from each unit's gap when it alone is narrow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from presk.analysis.lab.tune.profile import Profile
from presk.analysis.precision.case import Truth
from presk.analysis.precision.solver.rounds import largest_first, until_within
from presk.analysis.precision.step.measure import Gaps, TrainingStep
from presk.analysis.precision.step.units import Grain, Unit, cost, realization_of, units
from presk.lowering.realize.realization import Realization
from presk.types.formats import USUAL, Format

NARROW = USUAL[1:]
_WIDER = dict(zip(NARROW, USUAL, strict=False))

Isolated = Mapping[str, Mapping[Format, float]]


@dataclass(frozen=True)
class StepSolution:
    """`budget` and all the gaps are relative to the update. `gaps` is `None` if not measured."""

    grain: Grain
    budget: float
    truth: Truth
    units: tuple[Unit, ...]
    isolated: Isolated
    types: Mapping[str, Format]
    realization: Realization
    gaps: Gaps | None
    widenings: int
    # Of all the step's stored values, offered or not: under the realization, and in `f64`.
    whole_costs: tuple[float, float]
    # Whether the costs are predicted seconds, and not bytes.
    timed: bool = False

    @property
    def estimate(self) -> float:
        return estimate(self.isolated, self.types)

    @property
    def inside(self) -> bool | None:
        return None if self.gaps is None else self.gaps.update <= self.budget

    @property
    def cost(self) -> float:
        return sum(unit.cost(self.types[unit.name]) for unit in self.units)

    @property
    def full_cost(self) -> float:
        return sum(unit.cost(Format.F64) for unit in self.units)


def estimate(isolated: Isolated, types: Mapping[str, Format]) -> float:
    """The root of the summed squares of the narrowed units' isolated gaps."""
    return math.hypot(*(isolated[name].get(format, 0.0) for name, format in types.items()))


def solve(
    step: TrainingStep,
    budget: float,
    grain: Grain,
    *,
    verify: bool = True,
    profile: Profile | None = None,
) -> StepSolution:
    offered = units(step, grain, profile)

    def measure(types: Mapping[str, Format]) -> Gaps:
        return step.gaps(realization_of(offered, grain, types))

    isolated = {}
    with step.stages(f"Measuring each {grain} alone") as progress:
        for done, unit in enumerate(offered, 1):
            isolated[unit.name] = {format: measure({unit.name: format}).update for format in NARROW}
            progress(done / len(offered))
    types, gaps, widenings = propose(offered, isolated, budget), None, 0
    if verify:
        measured: dict[int, Gaps] = {}
        alone = {(name, x): isolated[name][x] for name in isolated for x in NARROW}
        wider = {(name, x): (name, _WIDER[x]) for name, x in alone}

        def gap_after(taken: Sequence[tuple[str, Format]]) -> float:
            measured[len(taken)] = measure(types | dict(taken))
            return measured[len(taken)].update

        with step.stages("Verifying") as progress:
            changes = largest_first(types.items(), alone, wider)
            taken = until_within(changes, gap_after, budget, progress)
        types |= dict(change for change, _ in taken)
        gaps, widenings = measured[len(taken)], len(taken)
    realization = realization_of(offered, grain, types)
    return StepSolution(
        grain,
        budget,
        step.truth,
        tuple(offered),
        isolated,
        types,
        realization,
        gaps,
        widenings,
        (cost(step, realization, profile), cost(step, Realization(), profile)),
        profile is not None,
    )


def propose(offered: Sequence[Unit], isolated: Isolated, budget: float) -> dict[str, Format]:
    """Takes the moves by cost saved per unit of gap, while the estimate stays in the budget."""
    moves = [
        (gap / saved, unit.name, format, unit)
        for unit in offered
        for format, gap in isolated[unit.name].items()
        if (saved := unit.cost(Format.F64) - unit.cost(format)) > 0 and math.isfinite(gap)
    ]
    types, spent = {unit.name: Format.F64 for unit in offered}, Fraction(0)
    for _, name, format, unit in sorted(moves, key=lambda move: move[:3]):
        new, old = (Fraction(isolated[name].get(x, 0.0)) ** 2 for x in (format, types[name]))
        narrows = unit.cost(format) < unit.cost(types[name])
        if narrows and spent + new - old <= Fraction(budget) ** 2:
            types[name], spent = format, spent + new - old
    return types
