"""From a cluster of stages to a launch: axes that adjoin become one, and stages become steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.limits import CHOICES
from presk.backends.cpu.program import (
    Cut,
    Launch,
    Pack,
    Product,
    Routine,
    Share,
    Slot,
    Step,
    product_routine,
)
from presk.backends.cpu.triangle import Clip
from presk.core.algebra import Scalar
from presk.lowering.graph.elements import ELEMENTARY
from presk.lowering.graph.expressions import Compute, Load, Value
from presk.lowering.graph.indexing import Sizes
from presk.lowering.schedule import ir
from presk.lowering.schedule.buffers import Access, Buffer, Home
from presk.lowering.schedule.cluster import Cluster, SharedAxis, adjoin, has_enough, likely, unknown
from presk.lowering.schedule.ir import Effect, Kernel, Operand, Output
from presk.lowering.schedule.stages import Stage, filling
from presk.types.formats import Format
from presk.types.polynomial import Size, product
from presk.types.units import IntegerDots

T = TypeVar("T")
# Axes that run as one, outermost first.
Run = Sequence[int]

# No instruction set's panel is wider, so a packed operand's size does not depend on the machine.
WIDEST_PANEL = 64


def renamed_accesses(stage: Stage, renamed: Mapping[Buffer, Buffer]) -> list[Access]:
    return [
        replace(x, buffer=renamed.get(x.buffer, x.buffer)) if x.buffer else x
        for x in stage.accesses
    ]


def lower(
    cluster: Cluster,
    renamed: Mapping[Buffer, Buffer],
    clips: Mapping[Stage, Clip],
    layouts: Mapping[Stage, Layout],
    share: Share | None = None,
    split: SharedAxis | None = None,
    lowering: type[Lowering] | None = None,
) -> Launch:
    """The axis that a `share` has `split` stays an axis of the launch, joined to no other."""
    accesses = {stage: renamed_accesses(stage, renamed) for stage in cluster.stages}
    depths = [len(stage.summed) for stage in cluster.accumulating]

    def joins(outer: SharedAxis, inner: SharedAxis) -> bool:
        if (clips and inner is cluster.axes[-1]) or split is outer or split is inner:
            return False
        return all(
            adjoin(stage, accesses[stage], outer[stage], inner[stage])
            and _role(stage, outer[stage]) == _role(stage, inner[stage])
            for stage in cluster.stages
        )

    runs = _runs(cluster.axes, joins)
    first = cluster.stages[0]
    if share and split:
        share = replace(share, axis=next(k for k, run in enumerate(runs) if run[0] is split))
    is_elementwise = all(len(s.order) == len(cluster.axes) and not s.roles for s in cluster.stages)
    if len(runs) > 1 and is_elementwise and runs[-1][0] is not split:
        runs.pop()  # Elementwise work alone: a block is several whole rows, not a part of one.
    may_gather = not (lowering or share or clips or depths or cluster.has_product)
    while may_gather and len(runs) > 1 and _is_small(cluster, runs[:-1]):
        runs.pop()
    if first.roles and not (first.roles.rows or cluster.accumulating or cluster.stages[1:]):
        runs.append([])
    runs = runs or [[]]
    extents = [product(map(cluster.extent, run)) for run in runs]
    summed = cluster.axes[len(cluster.axes) - max(depths) :] if depths else []
    sequential = sum(any(run[0] is axis for axis in summed) for run in runs if run)

    steps: list[Step] = []
    for stage in cluster.stages:
        own = [[axis[stage] for axis in run] for run in runs]
        parts = stage, accesses[stage], own[:-1], own[-1], clips.get(stage)
        made = (lowering or Lowering)(*parts).steps(
            accumulating=stage in cluster.accumulating, fused=len(cluster.stages) > 1
        )
        steps += (replace(x, layout=layouts[stage]) for x in made) if stage in layouts else made
    shared = [step for step in steps if isinstance(step.routine, Pack) and not step.once]
    steps = [step for step in steps if step not in shared]
    return Launch(tuple(extents[:-1]), extents[-1], sequential, tuple(steps), tuple(shared), share)


def _is_small(cluster: Cluster, outer: Sequence[Sequence[SharedAxis]]) -> bool:
    """Whether a block would be too little work, if these axes were outside it.

    Where that is a guess, they must have enough positions, or more dimensions than the block has.
    """
    positions = [cluster.extent(axis) for run in outer for axis in run]
    for stage in cluster.stages:
        outside = {axis[stage] for run in outer for axis in run}
        inside = [stage.extents[axis] for axis in stage.order if axis not in outside]
        is_safe = unknown(inside) < max(1, unknown(positions)) or has_enough(positions)
        if not is_safe or likely(inside) > CHOICES.smallest_block:
            return False
    return True


def _runs(axes: Sequence[T], joins: Callable[[T, T], bool]) -> list[list[T]]:
    runs: list[list[T]] = []
    for axis in axes:
        if runs and joins(runs[-1][-1], axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


def _role(stage: Stage, axis: int) -> tuple[bool, ...]:
    groups = (stage.roles.batch, stage.roles.rows) if stage.roles else ()
    return tuple(axis in group for group in (stage.summed, *groups))


def step_of(stride: Size) -> ir.Stride:
    return ir.Stride.ZERO if stride == 0 else ir.Stride.ONE if stride == 1 else ir.Stride.ANY


def _dtype(access: Access) -> Format:
    assert access.buffer is not None
    return access.buffer.dtype


@dataclass(frozen=True)
class Lowering:
    """One stage, with its own axes for the launch's outer ones and for its rows."""

    stage: Stage
    accesses: Sequence[Access]
    outer: Sequence[Run]
    row: Run
    clip: Clip | None

    def steps(self, *, accumulating: bool, fused: bool) -> Iterator[Step]:
        if accumulating and not self.stage.roles:
            yield replace(self.fill(0.0, whole=True).kernel(), once=0)
            yield self.kernel(resumes=True)
        elif not self.stage.roles:
            yield self.kernel()
            if self.clip and self.clip.fill is not None:
                yield replace(self.fill(self.clip.fill).kernel(), tail=True)
        elif accumulating:
            batch = [run for run in self.outer if run[0] not in self.stage.summed]
            yield replace(self.fill(0.0, whole=True).kernel(), once=len(batch))
            yield self.product(resumes=True)
        else:
            step = self.product(resumes=False)
            shares_panels = fused and len(step.extents) == 3 and not self.stage.unit
            yield from _with_panels(step) if shares_panels else [step]

    def fill(self, value: float, *, whole: bool = False) -> Lowering:
        stage = filling(self.accesses[0], self.stage.extents, value, self.stage.origins)
        stage = replace(stage, order=tuple(k for k in stage.order if k not in self.stage.summed))
        lowering = replace(self, stage=stage, accesses=self.accesses[:1])
        return replace(lowering, row=[], clip=None) if whole else lowering

    def loops(self, axes: Sequence[int]) -> list[Run]:
        """The row, wherever it stands, and the runs of the axes that are not the launch's."""
        launched = {axis for run in self.outer for axis in run} | set(self.row[:-1])
        apart = {*self.row, self.clip.axis if self.clip else None}

        def joins(outer: int, inner: int) -> bool:
            same = _role(self.stage, outer) == _role(self.stage, inner)
            free = apart.isdisjoint((outer, inner))
            return same and free and adjoin(self.stage, self.accesses, outer, inner)

        runs = _runs([axis for axis in axes if axis not in launched], joins)
        return [self.row if run[0] in self.row else run for run in runs]

    def step(self, routine: Routine, loops: Sequence[Run], accesses: Sequence[Access]) -> Step:
        stage = self.stage
        clipped = [self.clip.axis] if self.clip else None
        return Step(
            routine,
            tuple(product(stage.extents[axis] for axis in run) for run in loops),
            tuple(self.slot(access, loops) for access in accesses),
            stage.origins,
            _work(stage),
            row=loops.index(self.row) if self.row else None,
            clip=loops.index(clipped) if clipped else None,
            cut=self.cut(loops),
            stage_extents=stage.extents,
        )

    def cut(self, loops: Sequence[Run]) -> Cut | None:
        stage = self.stage
        if stage.piece is None:
            return None
        firsts = {run[0]: axis for axis, run in enumerate(loops) if run}
        axes = tuple(firsts[axis] for axis in stage.summed if axis in firsts)
        lengths = tuple(stage.extents[axis] for axis in stage.summed)
        stack = Buffer(Home.SCRATCH, _dtype(self.accesses[0]), (), ())
        resumes = any(axis in stage.summed for axis in self.row)
        outer = sum(run[0] not in stage.summed for run in self.outer) if resumes else None
        return Cut(stage.piece, lengths, axes, stack, outer)

    def slot(self, access: Access, loops: Sequence[Run]) -> Slot:
        def strides(runs: Sequence[Run]) -> Sizes:
            return tuple(access.stride(run[-1]) if run else 0 for run in runs)

        picked = len(self.stage.extents)
        local = access.buffer is not None and access.buffer.home is Home.SCRATCH
        outer = (0,) * len(self.outer) if local else strides(self.outer)
        own = (*strides(loops), access.stride(picked))
        return Slot(access.buffer, access.address.start, own, outer, access.reach)

    def kernel(self, *, resumes: bool = False) -> Step:
        stage, loops = self.stage, self.loops(self.stage.order)
        # An element that is updated in place is read through the pointer that writes it.
        shares = stage.values and not stage.unit
        accesses = list(dict.fromkeys(self.accesses) if shares else self.accesses)
        values = tuple(
            replace(value, operand=accesses.index(self.accesses[value.operand]))
            if isinstance(value, Load)
            else value
            for value in stage.values
        )
        operands = tuple(
            Operand(
                access.buffer.dtype if access.buffer else None,
                tuple(step_of(access.stride(run[-1])) for run in loops),
                ir.Stride.ONE if access.stride(len(stage.extents)) == 1 else ir.Stride.ANY,
            )
            for access in accesses
        )
        summed = tuple(run[0] in stage.summed for run in loops)
        outputs = (Output(stage.effect, stage.results),)
        unit = stage.unit
        assert not isinstance(unit, IntegerDots), "only a prebuilt routine has them"
        kernel = Kernel(outputs, summed, operands, values, resumes, stage.recurrence, unit)
        return self.step(kernel, loops, accesses)

    def product(self, *, resumes: bool) -> Step:
        roles = self.stage.roles
        assert roles is not None
        groups = [self.loops(group) or [[]] for group in (roles.rows, roles.columns, roles.depth)]
        if self.row and not resumes:
            groups[0] = [self.row]
        loops = [group[-1] for group in groups] + [run for group in groups for run in group[:-1]]
        c, a, b = map(_dtype, self.accesses)
        routine = product_routine((c, a, b), self.stage.unit, resumes=resumes)
        return self.step(routine, loops, self.accesses)


def _work(stage: Stage) -> Size:
    def count(values: Sequence[Value]) -> int:
        ops = [value.op for value in values if isinstance(value, Compute)]
        return sum(8 if x in ELEMENTARY or x is Scalar.SQRT else x is not Scalar.CAST for x in ops)

    per_point = count(stage.values)
    if stage.recurrence:
        per_point += stage.recurrence.count * count(stage.recurrence.values)
    else:
        per_point += {Effect.STORE: 0, Effect.DOT: 2}.get(stage.effect, 1)
    return product(stage.extents) * per_point


def _with_panels(step: Step) -> list[Step]:
    """The product with a step before it that packs its right operand, for many blocks to read."""
    assert isinstance(step.routine, Product)
    right = step.slots[2]
    assert right.buffer is not None
    _, columns, depth = step.extents[:3]
    if isinstance(columns, int):
        width: Size = -(-columns // WIDEST_PANEL) * WIDEST_PANEL
    else:
        width = columns + (WIDEST_PANEL - 1)
    once = max((axis + 1 for axis, stride in enumerate(right.outer) if stride), default=0)
    dtype = step.routine.dtypes[0]
    home = Home.PANELS if once else Home.ARENA
    buffer = Buffer(home, dtype, (width, depth), (0, 1), origin=step.origins[0])
    # A panel's length stands where the stride along the columns would.
    panels = Slot(buffer, 0, (0, depth, 0, 0), (0,) * len(right.outer))
    slots = tuple(replace(slot, strides=slot.strides[1:]) for slot in (panels, right))
    pack = Step(Pack((dtype, right.buffer.dtype)), (columns, depth), slots, step.origins, once=once)
    return [pack, replace(step, panels=panels)]
