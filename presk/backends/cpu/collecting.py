"""A long scatter of whole rows and its rounding become one stage, which `include/collected.h` runs.

    t[index[k], j] += f64(a[k, j])                  sort the k by index[k]
    y[r, j] = f32(t[r, j])              becomes     y[r, j] = f32(Σ f64(a[its k, j]))

Each row keeps the order of its terms. The table of `f64`, twice the result's size, gets no memory.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from presk.backends.cpu.grouping import kept_axes, loaded
from presk.backends.cpu.launch import Lowering, renamed_accesses
from presk.backends.cpu.program import Collected, Launch
from presk.backends.printer.chunks import LANES
from presk.core.algebra import Scalar
from presk.lowering.graph.expressions import Compute, Load, Value, beneath_casts, renumbered
from presk.lowering.graph.indexing import Affine, identity
from presk.lowering.schedule.assign import whole
from presk.lowering.schedule.buffers import Access, Buffer, Home
from presk.lowering.schedule.cluster import likely
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.stages import Region, Stage, Users, regions
from presk.types.formats import Format
from presk.types.polynomial import product


@dataclass(frozen=True, eq=False)
class Collecting(Stage):
    """A scatter that rounds its totals to `f32`. It reads the terms, and then the index."""


def collect_rows(top: Region, planned: Collection[Stage]) -> None:
    """Changes the regions' items. A `planned` stage stays as it is."""
    for region in regions(top):
        for position in range(len(region.items))[::-1]:
            scatter = region.items[position]
            if isinstance(scatter, Stage) and scatter not in planned and (made := _sorted(scatter)):
                _replace(region, scatter, *made, Users(top, planned).own_readers(scatter))


def _sorted(stage: Stage) -> tuple[list[Stage], Collecting] | None:
    """After the stage that stores its terms, if those are computed."""
    if stage.effect is not Effect.SCATTER or stage.written.dtype is not Format.F64:
        return None
    number, dtypes = beneath_casts(stage.values, stage.results[0])
    if not Format.F32.holds(dtypes[-1]) or not all(a.holds(b) for a, b in pairwise(dtypes)):
        return None
    index, columns = loaded(stage, stage.results[1]), kept_axes(stage)
    if index is None or index.row is not None or len(columns) != 1:
        return None
    written, chooser = stage.accesses[0], stage.accesses[index.operand]
    if chooser.stride(columns[0]) or likely([stage.extents[columns[0]]]) < LANES:
        return None
    before: list[Stage] = []
    if (term := loaded(stage, number)) and term.row is None:
        terms = stage.accesses[term.operand]
    elif likely(stage.extents[axis] for axis in stage.summed) < likely([written.reach]):
        before.append(_storing(stage, number))
        terms = before[0].accesses[0]
    else:
        return None  # As along the edges of a graph, they would take more memory than the table.
    narrow = replace(written, buffer=replace(stage.written, dtype=Format.F32))
    values = Load(dtypes[-1], 1), Load(index.dtype, 2)
    loops = stage.extents, stage.order, stage.summed
    accesses = narrow, terms, chooser
    return before, Collecting(stage.effect, *loops, accesses, values, (0, 1), stage.origins)


def _storing(scatter: Stage, number: int) -> Stage:
    """The values of a term come before those of its index, and so do their operands."""
    values, axes = scatter.values[: number + 1], tuple(range(len(scatter.extents)))
    used = max((x.operand for x in values if isinstance(x, Load)), default=0)
    buffer = Buffer(Home.ARENA, values[-1].dtype, scatter.extents, axes, origin=scatter.origins[0])
    accesses = whole(buffer), *scatter.accesses[1 : used + 1]
    return replace(
        scatter, effect=Effect.STORE, summed=(), accesses=accesses, values=values, results=(number,)
    )


def _replace(
    region: Region, scatter: Stage, before: list[Stage], made: Collecting, readers: list[Stage]
) -> None:
    changes: dict[Stage | Region, list[Stage]] = {scatter: [*before, made]}
    for reader in readers:
        if reader not in region.items or not (
            own := _reading(reader, scatter.written, made.written)
        ):
            return
        changes[reader] = [own]
    if len(readers) == 1 and _is_copy(copy := changes[readers[0]][0]):
        written = made.accesses[0]
        target = replace(copy.accesses[0].through(written.index), reach=written.reach)
        origins = tuple(dict.fromkeys(made.origins + copy.origins))
        moved = replace(made, accesses=(target, *made.accesses[1:]), origins=origins)
        changes = {scatter: before, readers[0]: [moved]}
    if readers:
        region.items = [item for x in region.items for item in changes.get(x, [x])]


def _is_copy(stage: Stage) -> bool:
    if stage.effect is not Effect.STORE or stage.values != (Load(Format.F32, 1),):
        return False
    read = stage.accesses[1]
    is_whole = read.buffer is not None and stage.extents == read.buffer.shape
    return is_whole and read.index == identity(len(stage.extents))


def _reading(stage: Stage, wide: Buffer, narrow: Buffer) -> Stage | None:
    """The stage on the rounded totals, if it does nothing with the others but round them."""
    loads = {
        k
        for k, x in enumerate(stage.values)
        if isinstance(x, Load) and stage.accesses[x.operand].buffer is wide
    }
    if type(stage) is not Stage or not loads or loads & set(stage.results):
        return None
    values: list[Value] = []
    numbers: list[int] = []
    for k, x in enumerate(stage.values):
        if isinstance(x, Compute) and loads & set(x.args):
            if x.op is not Scalar.CAST or x.dtype is not Format.F32:
                return None
            numbers.append(numbers[x.args[0]])
            continue
        numbers.append(len(values))
        values.append(renumbered(replace(x, dtype=Format.F32) if k in loads else x, numbers))
    accesses = tuple(replace(x, buffer=narrow) if x.buffer is wide else x for x in stage.accesses)
    results = tuple(numbers[k] for k in stage.results)
    return replace(stage, accesses=accesses, values=tuple(values), results=results)


def collected_launch(stage: Collecting, renamed: Mapping[Buffer, Buffer]) -> Launch:
    result, terms, index = renamed_accesses(stage, renamed)
    words = product(stage.extents[axis] for axis in stage.summed) + result.reach + 1
    room = Buffer(Home.ARENA, Format.I64, (words,), (0,), origin=stage.origins[0])
    operands = [result, Access(room, (Affine(),)), terms, index]
    lowering = Lowering(stage, operands, [], [], None)
    routine = Collected((Format.F32, stage.values[0].dtype, Format.I64))
    step = lowering.step(routine, [kept_axes(stage), *lowering.loops(stage.summed)], operands)
    return Launch((), 1, 0, (step,))
