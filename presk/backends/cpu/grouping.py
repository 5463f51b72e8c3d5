"""Stages that the prebuilt grouped product runs: `include/grouped.h` has their two forms.

for t, f, k:                                         sort the t by e[t]
    y[t, f] += x[t, k] · w[e[t], k, f]   becomes     for each e: y[its t] = x[its t] · w[e]
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from presk.backends.cpu.launch import Lowering, renamed_accesses
from presk.backends.cpu.program import Grouped, Launch
from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Compute, Load, beneath_casts
from presk.lowering.schedule.buffers import Access, AxisOrder, Buffer
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.stages import Stage
from presk.types.formats import Format


@dataclass(frozen=True)
class Grouping:
    """A stage's accesses as c, a, b and the index, and those of its kept axes that have a role."""

    operands: tuple[int, int, int, int]
    rows: AxisOrder
    columns: AxisOrder
    terms: Format | None = None


def grouping_of(stage: Stage) -> Grouping | None:
    if stage.roles or not stage.summed or stage.effect not in (Effect.DOT, Effect.SCATTER):
        return None
    return _gathering(stage) if stage.effect is Effect.DOT else _scattering(stage)


def loaded(stage: Stage, number: int) -> Load | None:
    """The value as an element in memory, which packing may have to widen from a narrow type."""
    number, dtypes = beneath_casts(stage.values, number)
    if not isinstance(load := stage.values[number], Load) or load.guard is not None:
        return None
    is_exact = not dtypes[1:] or (load.dtype.is_narrow and dtypes[:-1] == [Format.F32])
    return load if is_exact and stage.accesses[load.operand].buffer else None


def kept_axes(stage: Stage, *still: Access) -> AxisOrder:
    """The kept axes along which none of these moves, as they lie in the result."""
    order = stage.accesses[0].order(len(stage.extents))
    axes = (axis for axis in order if axis in stage.order and axis not in stage.summed)
    return tuple(axis for axis in axes if not any(x.stride(axis) for x in still))


def _gathering(stage: Stage) -> Grouping | None:
    loads = [load for result in stage.results if (load := loaded(stage, result))]
    if sorted(load.row is not None for load in loads) != [False, True]:
        return None
    a, b = sorted(loads, key=lambda load: load.row is not None)
    assert b.row is not None
    if (index := loaded(stage, b.row)) is None or index.row is not None:
        return None
    left, right, chooser = (stage.accesses[load.operand] for load in (a, b, index))
    rows = kept_axes(stage, right)
    columns = tuple(axis for axis in kept_axes(stage, left, chooser) if axis not in rows)
    if not columns or chooser.stride(stage.summed[-1]):
        return None
    return Grouping((0, a.operand, b.operand, index.operand), rows, columns)


def _scattering(stage: Stage) -> Grouping | None:
    number, dtypes = beneath_casts(stage.values, stage.results[0])
    term, index = stage.values[number], loaded(stage, stage.results[1])
    if not (isinstance(term, Compute) and term.op is Scalar.MUL and index and index.row is None):
        return None
    loads = [x for arg in term.args if (x := loaded(stage, arg)) and x.row is None]
    # The product may be rounded once more, from `f32`.
    narrowest = [x for x in dtypes if all(other.holds(x) for other in dtypes)]
    if len(loads) != 2 or not narrowest or (dtypes[1:] and term.dtype is not Format.F32):
        return None
    chooser = stage.accesses[index.operand]
    own = [kept_axes(stage, stage.accesses[other.operand], chooser) for other in reversed(loads)]
    if not all(own) or set(own[0]) & set(own[1]):
        return None
    order = kept_axes(stage)
    a, b = sorted((0, 1), key=lambda side: order.index(own[side][-1]))
    operands = 0, loads[a].operand, loads[b].operand, index.operand
    return Grouping(operands, own[a], own[b], narrowest[0])


def grouped_launch(stage: Stage, grouping: Grouping, renamed: Mapping[Buffer, Buffer]) -> Launch:
    every = renamed_accesses(stage, renamed)
    accesses = [every[operand] for operand in grouping.operands]
    lowering = Lowering(stage, accesses, [], [], None)
    others = [axis for axis in kept_axes(stage) if axis not in grouping.rows + grouping.columns]
    groups = [lowering.loops(x) or [[]] for x in (grouping.rows, grouping.columns, stage.summed)]
    further = [*lowering.loops(others), *(run for group in groups for run in group[:-1])]
    c, a, b = (x.buffer.dtype for x in accesses[:3] if x.buffer)
    routine = Grouped((c, a, b), terms=grouping.terms)
    step = lowering.step(routine, [group[-1] for group in groups] + further, accesses)
    return Launch((), 1, 0, (step,))
