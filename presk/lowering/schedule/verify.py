"""The invariants of the stages and of kernels."""

from __future__ import annotations

from collections.abc import Iterator

from presk.lowering.graph.expressions import Load
from presk.lowering.graph.indexing import axes_read
from presk.lowering.graph.verify import values_fault
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import IN_LANES, SCATTERS, Effect, Kernel, Stride
from presk.lowering.schedule.stages import Region, Stage
from presk.types.formats import Format

# How many results an effect takes. A routine takes none, and a recurrence one for each variable.
_RESULTS = {
    **dict.fromkeys((Effect.STORE, Effect.SUM, *IN_LANES), 1),
    **dict.fromkeys((Effect.DOT, *SCATTERS), 2),
}
# The effects that one kernel can have together.
_TOGETHER = ({Effect.SUM}, {Effect.STORE, *IN_LANES})


def region_faults(region: Region, written: set[Buffer] | None = None) -> Iterator[str]:
    written = set() if written is None else written
    for item in region.items:
        if isinstance(item, Region):
            yield from region_faults(item, written)
            continue
        if fault := _stage_fault(item, written):
            yield f"the {item.effect} stage of {item.origins[0].site or 'the entry'} {fault}"
        written.add(item.written)


def _stage_fault(stage: Stage, written: set[Buffer]) -> str | None:
    rank = len(stage.extents)
    moving = {axis for axis, extent in enumerate(stage.extents) if extent != 1}
    if sorted(stage.order) != sorted(moving.union(stage.summed)):
        return f"nests the axes {stage.order} of {stage.extents}"
    for number, access in enumerate(stage.accesses):
        beneath = len(access.buffer.shape) if access.buffer else 1
        if len(access.index) != beneath or max(axes_read(access.index), default=0) > rank:
            return f"has an access {number} that does not fit its buffer or its loops"
    if stage.effect is not Effect.CUMSUM and any(map(stage.accesses[0].stride, stage.summed)):
        return "writes along a summed axis"
    if any(x.home is Home.ARENA and x not in written and x.bytes != 0 for x in stage.read):
        return "reads a buffer before it is written"
    return values_fault(stage.values, stage.results, len(stage.accesses))


def kernel_fault(kernel: Kernel) -> str | None:
    if fault := values_fault(kernel.values, kernel.results, len(kernel.operands)):
        return fault
    if any(len(operand.steps) != len(kernel.summed) for operand in kernel.operands):
        return "has an operand without a stride for each loop"
    for load in (value for value in kernel.values if isinstance(value, Load)):
        if load.dtype is not (kernel.operands[load.operand].dtype or Format.I64):
            return f"loads {load.dtype} from operand {load.operand}"
    effects = [output.effect for output in kernel.outputs]
    stores = [effect is Effect.STORE for effect in effects]
    if effects[1:] and not (stores == sorted(stores) and any(x >= {*effects} for x in _TOGETHER)):
        return f"has the outputs {', '.join(effects)}"
    if (kernel.recurrence is not None) != (kernel.effect is Effect.ITERATE):
        return "has a recurrence only if it iterates"
    return next(filter(None, (_output_fault(kernel, k) for k in range(len(effects)))), None)


def _output_fault(kernel: Kernel, number: int) -> str | None:
    output, operand = kernel.outputs[number], kernel.operands[number]
    if output.effect is not Effect.ITERATE and len(output.results) != _RESULTS.get(
        output.effect, 0
    ):
        return f"gives {output.effect} {len(output.results)} results"
    if output.results and kernel.values[output.results[0]].dtype is not operand.dtype:
        return f"writes {kernel.values[output.results[0]].dtype} to {operand.dtype}"
    summed = (
        step for step, is_summed in zip(operand.steps, kernel.summed, strict=True) if is_summed
    )
    if output.effect not in (Effect.STORE, Effect.CUMSUM) and set(summed) - {Stride.ZERO}:
        return f"moves output {number} along a summed loop"
    return None
