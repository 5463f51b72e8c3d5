"""What a step's solver may narrow, and what the stored values of a step cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from presk.analysis.lab.tune.profile import Profile
from presk.analysis.precision.case import Case
from presk.analysis.precision.step.measure import TrainingStep
from presk.analysis.precision.structure import Site
from presk.core.ir import Function, site_name
from presk.lowering.realize.realization import Realization
from presk.lowering.realize.sites import Typing, computes
from presk.types.formats import Format

Grain = Literal["function", "value"]
GRAINS: tuple[Grain, ...] = ("function", "value")


@dataclass(frozen=True)
class Unit:
    """A function or a site. Unless it has a type of its own, it may take that of `original`."""

    name: str
    function: str
    values: tuple[Site, ...]
    original: str | None
    profile: Profile | None = field(default=None, repr=False)

    @property
    def sites(self) -> int:
        return len(self.values)

    @property
    def elements(self) -> int:
        return sum(site.elements for site in self.values)

    def cost(self, format: Format) -> float:
        return sum(_cost_of(site, format, self.profile) for site in self.values)


def _cost_of(site: Site, format: Format, profile: Profile | None) -> float:
    """In seconds with a profile, and otherwise in bytes."""
    size = site.elements * format.size
    return profile.roofline(format).seconds(site.elements * site.weight, size) if profile else size


def units(step: TrainingStep, grain: Grain, profile: Profile | None = None) -> list[Unit]:
    """By value, scalars are not offered, nor are the optimizer's weights and state."""
    values = [value for case in (step.gradient_case, step.update_case) for value in _stored(case)]
    if grain == "value":
        state = _returned(step.update_case.pipeline.final[step.plan.update.step_name])
        return [
            Unit(name, fn.name, (site,), fn.source and site_name(fn.source, number), profile)
            for fn, number, site in values
            if site.elements > 1 and (name := site_name(fn.name, number)) not in state
        ]
    sites: dict[tuple[str, str | None], list[Site]] = defaultdict(list)
    for fn, _, site in values:
        # The entry of the gradient only seeds it and takes its norm.
        if fn.name != step.gradient_case.pipeline.entry.function:
            sites[fn.name, fn.source].append(site)
    return [Unit(name, name, tuple(x), source, profile) for (name, source), x in sites.items()]


def realization_of(
    offered: Sequence[Unit], grain: Grain, types: Mapping[str, Format]
) -> Realization:
    """The units with these types, and all else in `f64`."""
    stated = {
        unit.name: format
        for unit in offered
        if (format := types.get(unit.name, Format.F64)) is not Format.F64
        or types.get(unit.original or "", Format.F64) is not Format.F64
    }
    return Realization(functions=stated) if grain == "function" else Realization(storage=stated)


def cost(step: TrainingStep, realization: Realization, profile: Profile | None = None) -> float:
    """That of the values that the step stores, each site counted once and `paths` aside."""
    total: float = 0
    cases = (step.gradient_case, step.update_case)
    for case, compiled in zip(cases, step.compiled(realization, "kernel"), strict=True):
        typing = Typing(case.pipeline.final, compiled.pipeline.options.realization)
        for fn, number, site in _stored(case):
            total += _cost_of(site, typing.stated(fn)[number].format, profile)
    return total


def _stored(case: Case) -> Iterator[tuple[Function, int, Site]]:
    """The function, the number and the site of each nest that runs."""
    for name, site in case.structure.sites.items():
        if site.root == name:
            function, _, number = name.rpartition("/%")
            yield case.pipeline.final[function], int(number), site


def _returned(fn: Function) -> set[str]:
    """The sites whose values are part of the function's result."""
    held = {fn.result}
    for let in reversed(fn.body):
        if let.var in held and not computes(let):
            held.update(let.args)
    return {site_name(fn.name, var.id) for var in held}
