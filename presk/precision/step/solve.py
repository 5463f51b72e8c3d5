"""The cheapest types for a training step, from each unit's gap when it alone is narrow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from presk.precision.case import Truth
from presk.precision.step.measure import Gaps, Step
from presk.precision.step.units import Grain, Unit, realization_of, units
from presk.realize.realization import Format, Realization
from presk.tune.profile import Profile

NARROW = (Format.F32, Format.BF16)
_WIDER = {Format.BF16: Format.F32, Format.F32: Format.F64}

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
    step: Step, budget: float, grain: Grain, *, verify: bool = True, profile: Profile | None = None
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
    with step.stages("Verifying") as progress:
        while verify and (gaps := measure(types)).update > budget:
            narrowed = [name for name, format in types.items() if format is not Format.F64]
            if not narrowed:
                break
            worst = max(narrowed, key=lambda name: isolated[name][types[name]])
            types[worst] = _WIDER[types[worst]]
            widenings += 1
            progress(widenings / (widenings + len(narrowed)))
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
    types = {unit.name: Format.F64 for unit in offered}
    for _, name, format, unit in sorted(moves, key=lambda move: move[:3]):
        narrows = unit.cost(format) < unit.cost(types[name])
        if narrows and estimate(isolated, types | {name: format}) <= budget:
            types[name] = format
    return types
