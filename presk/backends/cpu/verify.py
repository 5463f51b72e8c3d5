"""The invariants of a host program."""

from __future__ import annotations

from collections.abc import Iterator

from presk.backends.cpu.launch import step_of
from presk.backends.cpu.program import HostProgram, Launch, Step, launches
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import Kernel, Stride
from presk.lowering.schedule.verify import kernel_fault
from presk.types.polynomial import variables


def host_faults(program: HostProgram) -> Iterator[str]:
    written: set[Buffer] = set()
    for number, (launch, loops) in enumerate(launches(program.body)):
        own: set[Buffer] = set()  # A worker's buffers last for one launch.
        for step in launch.prelude + launch.steps:
            where = f"launch {number}'s step of {step.origins[0].site or 'the entry'}"
            if fault := _step_fault(launch, step):
                yield f"{where} {fault}"
            for slot in (*step.read, *filter(None, [step.panels])):
                if (
                    _needs_writing(slot.buffer)
                    and slot.buffer not in written
                    and slot.buffer not in own
                ):
                    yield f"{where} reads a buffer before it is written"
            indices = {x for slot in step.slots for x in variables(slot.offset) if x[0] == "#"}
            if not indices <= {loop.index for loop in loops}:
                yield f"{where} moves with a loop that it is not in"
            for slot in step.written:
                if slot.buffer is None or slot.buffer.home is Home.SCALARS:
                    yield f"{where} writes no buffer"
                else:
                    is_own = slot.buffer.home in (Home.SCRATCH, Home.PANELS)
                    (own if is_own else written).add(slot.buffer)
    for number, output in enumerate(program.outputs):
        if _needs_writing(output) and output not in written:
            yield f"no step writes leaf {number} of the result"


def _needs_writing(buffer: object) -> bool:
    given = (Home.INPUT, Home.SCALARS)
    return isinstance(buffer, Buffer) and buffer.home not in given and buffer.bytes != 0


def _step_fault(launch: Launch, step: Step) -> str | None:
    rank, routine = len(step.extents), step.routine
    if any((len(x.strides), len(x.outer)) != (rank + 1, len(launch.outer)) for x in step.slots):
        return "has a slot without a stride for each axis"
    if any(axis is not None and axis not in range(rank) for axis in (step.row, step.clip)):
        return "cuts an axis that it does not have"
    if not isinstance(routine, Kernel):
        return None
    if (len(routine.summed), len(routine.operands)) != (rank, len(step.slots)):
        return "does not have its kernel's loops and operands"
    kinds = {
        (output.effect, operand, slot.strides)
        for output, operand, slot in zip(
            routine.outputs, routine.operands, step.slots, strict=False
        )
    }
    if routine.outputs[1:] and (routine.resumes or (step.cut and len(kinds) > 1)):
        return "takes a sum in parts, beside other outputs"
    for number, (slot, operand) in enumerate(zip(step.slots, routine.operands, strict=True)):
        strides = zip((*operand.steps, operand.picked), map(step_of, slot.strides), strict=True)
        if any(compiled not in (Stride.ANY, actual) for compiled, actual in strides):
            return f"has other strides in slot {number} than its kernel was compiled for"
        if operand.dtype is not (slot.buffer.dtype if slot.buffer else None):
            return f"has another type in slot {number} than its kernel was compiled for"
    fault = kernel_fault(routine)
    return fault and f"has a kernel that {fault}"
