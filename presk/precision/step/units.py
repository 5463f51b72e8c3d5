"""What a step's solver may narrow, and what the stored values of a step cost in bytes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from presk.core.ir import Function, site_name
from presk.precision.case import Case
from presk.precision.step.measure import Step
from presk.realize.formats import dtype_of
from presk.realize.realization import Format, Realization
from presk.realize.sites import computes, nests
from presk.train import adamw

Grain = Literal["function", "value"]
GRAINS: tuple[Grain, ...] = ("function", "value")


@dataclass(frozen=True)
class Unit:
    """A function or a site. Unless it has a type of its own, it may take that of `original`."""

    name: str
    function: str
    sites: int
    elements: int
    original: str | None

    def cost(self, format: Format) -> int:
        return self.elements * dtype_of(format).itemsize


def units(step: Step, grain: Grain) -> list[Unit]:
    """By value, scalars are not offered, nor are the optimizer's weights and moments."""
    values = [each for case in (step.gradient_case, step.update_case) for each in _stored(case)]
    if grain == "value":
        state = _returned(step.update_case.pipeline.final[adamw.STEP])
        return [
            Unit(site, fn.name, 1, size, fn.source and site_name(fn.source, number))
            for fn, number, size in values
            if size > 1 and (site := site_name(fn.name, number)) not in state
        ]
    sizes: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    for fn, _, size in values:
        # The entry of the gradient only seeds it and takes its norm.
        if fn.name != step.gradient_case.pipeline.entry.function:
            sizes[fn.name, fn.source].append(size)
    return [Unit(name, name, len(x), sum(x), source) for (name, source), x in sizes.items()]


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


def cost(step: Step, realization: Realization) -> int:
    """The bytes of the values that the step stores, each site counted once and `paths` aside."""
    total = 0
    cases = (step.gradient_case, step.update_case)
    for case, compiled in zip(cases, step.compiled(realization, "kernel"), strict=True):
        core, own = case.pipeline.final, compiled.pipeline.options.realization
        for fn, number, size in _stored(case):
            total += size * dtype_of(nests(core, fn, own)[number].format).itemsize
    return total


def _stored(case: Case) -> Iterator[tuple[Function, int, int]]:
    """The function, the number and the elements of each nest that runs."""
    for name, site in case.structure.sites.items():
        if site.root == name:
            function, _, number = name.rpartition("/%")
            yield case.pipeline.final[function], int(number), site.elements


def _returned(fn: Function) -> set[str]:
    """The sites whose values are part of the function's result."""
    held = {fn.result}
    for let in reversed(fn.body):
        if let.var in held and not computes(let):
            held.update(let.args)
    return {site_name(fn.name, var.id) for var in held}
