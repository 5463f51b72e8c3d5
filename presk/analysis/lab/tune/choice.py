"""From the times of a nest's points, predicted or measured, to what a plan could state for it.

A plan has one layout for a site, whatever shapes it is launched at. Most layouts also make the nest
a launch of its own, so the fastest point is not always the one to state.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.layout.decisions import IllFormedError, Layout
from presk.backends.cpu.layout.plan import NestKind, Plan
from presk.backends.cpu.layout.planned import keeps_fusions
from presk.backends.cpu.layout.rules import completed
from presk.core.ir import Core, FunctionRole
from presk.lowering.realize.realization import Realization
from presk.running.call.nests import Fusion, Nest

_PRODUCTS = (NestKind.CONTRACTION, NestKind.PRODUCT)


@dataclass(frozen=True)
class Offer:
    """A layout, and the seconds of all the nest's launches in one call."""

    layout: Layout
    seconds: float


@dataclass(frozen=True)
class Choice:
    """What the plan says of a site, and why. `layout` is `None` where it says nothing."""

    site: str
    layout: Layout | None
    reason: str


def unplanned(nest: Nest, vector_bytes: int) -> Layout:
    """What a run without a plan does, which leaves the split to the executor."""
    stated = Layout("packed") if nest.kind in _PRODUCTS else Layout()
    return completed(stated, nest.geometry, vector_bytes)


def common_offers(times: Sequence[tuple[Nest, Mapping[Layout, float]]]) -> list[Offer]:
    """The layouts that every shape has a time for, fastest first. Ties keep the space's order."""
    offers = (
        Offer(layout, sum(nest.launches * own[layout] for nest, own in times))
        for layout in times[0][1]
        if all(layout in own for _, own in times)
    )
    return sorted(offers, key=lambda offer: offer.seconds)


def fusing_offers(offers: Iterable[Offer]) -> list[Offer]:
    """Those that can keep a nest's merges, if the executor is left to find their best split."""
    fusing: dict[Layout, Offer] = {}
    for offer in offers:
        if keeps_fusions(layout := replace(offer.layout, split=None)):
            fusing.setdefault(layout, Offer(layout, offer.seconds))
    return list(fusing.values())


def with_epilogue(layout: Layout, nests: Sequence[Nest], vector_bytes: int) -> Layout:
    """A product that becomes a launch of its own takes along the `add` that alone reads it."""
    if keeps_fusions(layout) or not all(nest.takes_epilogue for nest in nests):
        return layout
    extended = replace(layout, epilogue=True)
    try:
        for nest in nests:
            nest.kernels(extended, vector_bytes)
    except IllFormedError:
        return layout
    return extended


def given_up(site: str, fusion: Fusion) -> str:
    """What stating a layout costs a nest, as words that follow "it gives up"."""
    others = [name for name in dict.fromkeys(fusion.sites) if name != site]
    listed = ", ".join(others[:2]) + (f" and {len(others) - 2} more" if others[2:] else "")
    parts = [f"its merge with {listed}"] * bool(others) + ["causal skipping"] * fusion.clipped
    return ", and ".join(parts) or "its merge"


def plan_of(
    core: Core, choices: Sequence[Choice], realization: Realization, profile: str | None
) -> Plan:
    layouts = {choice.site: choice.layout for choice in choices if choice.layout}
    for choice in choices:
        # A generated function takes its source's layouts, unless it has an entry of its own.
        function, _, number = choice.site.rpartition("/")
        source = core[function].source
        names = (source, FunctionRole.VJP.of(source)) if source else ()
        if not choice.layout and any(f"{name}/{number}" in layouts for name in names):
            layouts[choice.site] = Layout()
    return Plan(realization, layouts, profile)
