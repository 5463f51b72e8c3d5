"""The launches of nests whose layouts a plan states, and the conditions that they are held to."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from presk.backends.cpu.launch import Lowering, Run, lower, renamed_accesses, step_of
from presk.backends.cpu.layout import rules
from presk.backends.cpu.layout.decisions import IllFormedError, Split, require
from presk.backends.cpu.layout.planned import NO_AXIS, Laid
from presk.backends.cpu.layout.rewrites import contraction, loop_axes
from presk.backends.cpu.program import HostProgram, Launch, Share, Step, launches, product_routine
from presk.backends.cpu.triangle import Clip
from presk.lowering.schedule.buffers import Access, Buffer
from presk.lowering.schedule.cluster import Cluster, adjoin, alone
from presk.lowering.schedule.ir import Operand
from presk.lowering.schedule.stages import Stage
from presk.types.polynomial import Polynomial, Size, product


def check_layouts(program: HostProgram, dims: Mapping[str, int], workers: int | None) -> None:
    """Refuses (E7002) a layout that these dimensions, or a native run's workers, rule out."""
    for launch, _ in launches(program.body):
        if share := launch.share:
            try:
                rules.check_lengths(share.layout, share.nest.at(dims), workers)
            except IllFormedError as error:
                raise error.at(share.site, share.layout) from None


def _split(laid: Laid) -> tuple[int, int] | None:
    """The axis of the nest's stage that the layout splits, and the length of one iteration."""
    if not isinstance(split := laid.layout.split, Split):
        return None
    with laid.checking():
        kept, step = rules.split_axis(laid.layout, laid.nest, split.depth)
        reason = f"the loop at depth {split.depth} has fewer than two iterations"
        require(laid.nest.kept[kept] != 1, 8, reason)
    return laid.axes[kept], step


def splittable(cluster: Cluster, owners: Mapping[Stage, Laid]) -> list[Cluster]:
    """The cluster, or its stages apart if together they cannot split the planned loop."""
    laid = owners.get(cluster.stages[0])
    if laid and laid.stage in cluster.stages and not laid.parts and (split := _split(laid)):
        assert laid.stage is not None
        if cluster.accumulating or split[0] not in cluster.own(laid.stage):
            return [alone(stage) for stage in cluster.stages]
    return [cluster]


def lower_planned(
    cluster: Cluster,
    renamed: Mapping[Buffer, Buffer],
    clips: Mapping[Stage, Clip],
    owners: Mapping[Stage, Laid],
) -> Launch:
    """The launch of any cluster, with the layouts of the stages that have `owners`."""
    laid = owners.get(cluster.stages[0])
    layouts = {stage: owners[stage].layout for stage in cluster.stages if stage in owners}
    if laid is None or laid.fuses:
        return lower(cluster, renamed, clips, layouts)
    share = Share(laid.site, laid.layout, laid.nest)
    if laid.stage in cluster.stages and laid.parts:
        is_packed = laid.layout.form == "packed"
        steps, unit = (_packed if is_packed else _written)(laid, renamed)
        rows = 1 if steps[0].row is None else steps[0].extents[steps[0].row]
        steps = [replace(step, layout=laid.layout) for step in steps]
        return Launch((), rows, 0, tuple(steps), share=replace(share, axis=0, unit=unit))
    shared = None
    if laid.stage and laid.stage in cluster.stages and (split := _split(laid)):
        shared = cluster.axes[cluster.own(laid.stage).index(split[0])]
    return lower(cluster, renamed, clips, layouts, share, shared)


def _written(laid: Laid, renamed: Mapping[Buffer, Buffer]) -> tuple[list[Step], Size]:
    """A tiled or row-wise contraction. A worker runs it whole, on its part of one axis."""
    stage, layout, kept = laid.stage, laid.layout, len(laid.axes)
    assert stage is not None
    lowering = Lowering(stage, renamed_accesses(stage, renamed), [], [], None)
    runs = [[] if axis == NO_AXIS else [axis] for axis in (*laid.axes, *stage.summed)]
    operands = tuple(
        Operand(slot.buffer.dtype if slot.buffer else None, tuple(map(step_of, slot.strides[:-1])))
        for slot in (lowering.slot(access, runs) for access in lowering.accesses)
    )
    with laid.checking():
        loops = contraction(operands, kept, replace(layout, split=None))
    step = lowering.step(loops, runs, lowering.accesses)
    if isinstance(layout.kblock, int):
        step = _with_kblock(step, layout.kblock)

    parallel = [axis for axis in loop_axes(layout, kept, len(stage.summed)) if axis < kept]
    if split := _split(laid):
        row = laid.axes.index(split[0])
    else:
        # With one worker, the cut only lets an interrupt be noticed.
        row = parallel[0 if layout.split is None else kept - 2]
    unit = dict(zip((kept - 2, kept - 1), layout.tile or (), strict=False)).get(row, 1)
    return [replace(step, row=row)], unit


def _with_kblock(step: Step, length: int) -> Step:
    """The last summed axis as two. Condition 3 is checked before the quotient is evaluated."""
    *extents, depth = step.extents
    if isinstance(depth, int):
        blocks: Size = depth // length
    else:
        blocks = Polynomial(tuple((names, Fraction(k, length)) for names, k in depth.terms))
    slots = tuple(
        replace(x, strides=(*x.strides[:-2], x.strides[-2] * length, *x.strides[-2:]))
        for x in step.slots
    )
    cut = step.cut and replace(step.cut, axes=(*step.cut.axes, len(step.extents)))
    return replace(step, extents=(*extents, blocks, length), slots=slots, cut=cut)


def _packed(laid: Laid, renamed: Mapping[Buffer, Buffer]) -> tuple[list[Step], Size]:
    """The prebuilt product over all its axes, and then the rounding or the epilogue."""
    first, split = laid.parts[0], _split(laid)
    accesses = {part: renamed_accesses(part, renamed) for part in laid.parts}
    kept = [axis for axis in first.order if axis not in first.summed]
    row = [split[0]] if split else kept[:1]
    # Rows that lie one after another, as a batch's do, share the packed panels.
    while first.roles and row and {*row, row[-1] + 1} <= set(first.roles.rows):
        if not all(_runs_on(part, accesses[part], row[-1]) for part in laid.parts):
            break
        row.append(row[-1] + 1)
    steps = [step for part in laid.parts for step in _whole(part, accesses[part], row)]
    return steps, product(first.extents[axis] for axis in row[1:]) if split else 1


def _runs_on(stage: Stage, accesses: Sequence[Access], axis: int) -> bool:
    return adjoin(stage, accesses, axis, axis + 1)


def _whole(stage: Stage, accesses: Sequence[Access], row: Run) -> Iterator[Step]:
    lowering = Lowering(stage, accesses, [], row, None)
    if (roles := stage.roles) is None:
        yield lowering.kernel()
        return
    groups = [lowering.loops(x) or [[]] for x in (roles.rows, roles.columns, roles.depth)]
    further = [run for group in groups for run in group[:-1]]
    loops = [*(group[-1] for group in groups), *lowering.loops(roles.batch), *further]
    c, a, b = (access.buffer.dtype for access in accesses if access.buffer)
    yield lowering.step(product_routine((c, a, b), stage.unit), loops, accesses)
