"""Integer weights as they rest on a GPU: in the panels of `weights.h`, whatever reads them."""

from __future__ import annotations

import math
from dataclasses import replace

from presk.backends.cpu.packed import Matrices, with_packed
from presk.backends.cpu.packing import Packing, packed_buffer
from presk.backends.cpu.program import HostProgram, launches
from presk.backends.cuda.loops import BY_ROWS, kernel_of
from presk.lowering.graph.expressions import Load
from presk.types.polynomial import variables


def packed_program(program: HostProgram) -> HostProgram:
    """A kernel finds an element from its number, so the depth is just the axis of the scales."""
    expanded = set()
    for step in (step for launch, _ in launches(program.body) for step in launch.steps):
        kernel = kernel_of(step)
        guarded = {x.operand for x in kernel.values if isinstance(x, Load) and x.guard is not None}
        is_routine = kernel.effect in BY_ROWS
        expanded |= {x.buffer for k, x in enumerate(step.slots) if is_routine or k in guarded}
    packings, packed = {}, {}
    for buffer in program.inputs:
        if not (buffer and buffer.quant) or buffer in expanded or any(map(variables, buffer.shape)):
            continue
        shape, axis = tuple(n for n in buffer.shape if isinstance(n, int)), buffer.quant.over
        assert isinstance(axis, int)
        is_last = axis == len(shape) - 1
        columns = math.prod(shape[axis - 1 : axis] if is_last else shape[axis + 1 :])
        matrices = Matrices(columns, shape[axis], transposed=is_last)
        if all(shape) and (packing := Packing.of(matrices, shape, buffer.quant)):
            packings[buffer.number], packed[buffer] = packing, packed_buffer(buffer, packing)
    return replace(with_packed(program, packed), packings=packings) if packed else program
