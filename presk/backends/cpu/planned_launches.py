"""Gives fused launches the layouts that a plan states for their stages. No bit depends on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from presk.backends.cpu.forms import with_vector_axis
from presk.backends.cpu.layout.decisions import IllFormedError, Layout
from presk.backends.cpu.layout.launches import (
    LAUNCH_BLOCKS,
    LaunchLayout,
    LaunchLayouts,
    blocks_in,
    layout_at,
    require_blocks,
)
from presk.backends.cpu.program import HostProgram, Launch, Product, Repeat, Step
from presk.lowering.schedule.cluster import Cluster


def keeps_apart(cluster: Cluster, layouts: LaunchLayouts) -> bool:
    """Whether the plan forbids these stages to share a launch."""
    for stage in cluster.stages:
        origin = stage.origins[0]
        layout = layout_at(layouts, origin.site, stage.extents)
        if not (layout and layout.fuse):
            continue
        others = [x for x in cluster.stages if x.origins[0].nest != origin.nest]
        forbidden = {
            "none": bool(others),
            "operands": any(stage.written in x.read for x in others),
            "readers": any(x.written in stage.read for x in others),
        }
        if forbidden[layout.fuse]:
            return True
    return False


def with_launch_layouts(program: HostProgram, layouts: LaunchLayouts) -> HostProgram:
    """All the decisions but `fuse`, which the schedule has taken by now."""

    def body(items: Sequence[Launch | Repeat]) -> tuple[Launch | Repeat, ...]:
        return tuple(
            replace(x, body=body(x.body)) if isinstance(x, Repeat) else laid_out(x, layouts)
            for x in items
        )

    return replace(program, body=body(program.body)) if layouts else program


def takes_blocks(step: Step) -> bool:
    """The other prebuilt products have blocks of their own, and a nest's layout comes first."""
    return type(step.routine) is Product and step.layout is None


def blocks_of(step: Step) -> list[tuple[int, int, int]]:
    """Those that a plan may state for a product."""
    assert isinstance(step.routine, Product)
    return blocks_in(step.routine.dtypes[0], LAUNCH_BLOCKS)


def laid_out(launch: Launch, layouts: LaunchLayouts) -> Launch:
    stated = [layout_at(layouts, x.origins[0].site, x.stage_extents) for x in launch.steps]
    if launch.share or not any(stated):
        return launch
    # Where steps disagree, the last one decides.
    decisions = {name: x for each in stated if each for name, x in each.decisions.items()}
    whole = LaunchLayout(**{name: decisions.get(name) for name in ("workers", "rows", "panels")})
    steps = (_step(x, own) if own else x for x, own in zip(launch.steps, stated, strict=True))
    return replace(launch, steps=tuple(steps), layout=whole if whole.decisions else None)


def _step(step: Step, layout: LaunchLayout) -> Step:
    if layout.blocks and takes_blocks(step):
        try:
            require_blocks(layout.blocks, blocks_of(step))
        except IllFormedError as error:
            raise error.at(step.origins[0].site, layout) from None
        return replace(step, layout=Layout("packed", blocks=layout.blocks))
    return step if layout.vector is None else with_vector_axis(step, layout.vector)
