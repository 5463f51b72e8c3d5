"""Weights that rest in the order in which products read them, so that serving copies none.

A leaf qualifies when f32 products read it, always as whole matrices of one shape on their right,
and nothing else does but a gather. Its slots then count elements of the dense leaf, and one more
slot holds the packed array, which `weights.h` describes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from presk.backends.cpu.program import (
    Collected,
    Grouped,
    HostProgram,
    Launch,
    Pack,
    Product,
    Repeat,
    Slot,
    Step,
    Windowed,
    launches,
)
from presk.lowering.graph.expressions import Fetch, Load
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import Kernel, Operand, Stride
from presk.types.formats import Format
from presk.types.polynomial import terms_of


@dataclass(frozen=True)
class Matrices:
    """A leaf as a sequence of matrices: [columns, depth] if `transposed`, else the reverse."""

    columns: int
    depth: int
    transposed: bool


# How a step reads a leaf: as these matrices, by a gather alone, or in any other way.
Use = Matrices | Literal["gather"] | None


def uses_of(program: HostProgram) -> dict[Buffer, set[Use]]:
    uses: dict[Buffer, set[Use]] = {}
    for step in (x for launch, _ in launches(program.body) for x in launch.steps):
        for number, slot in enumerate(() if isinstance(step.routine, Pack) else step.slots):
            if slot.buffer and slot.buffer.home is Home.INPUT:
                use: Use = "gather" if _only_gathered(step, number) else _matrices(step, number)
                uses.setdefault(slot.buffer, set()).add(use)
    return uses


def matrices_of(program: HostProgram) -> dict[Buffer, Matrices]:
    """The inputs that can rest packed."""
    others = {buffer: uses - {"gather"} for buffer, uses in uses_of(program).items()}
    only = {buffer: uses.pop() for buffer, uses in others.items() if len(uses) == 1}
    return {buffer: use for buffer, use in only.items() if isinstance(use, Matrices)}


def _only_gathered(step: Step, number: int) -> bool:
    values = step.routine.values if isinstance(step.routine, Kernel) else ()
    return {x.row is not None for x in values if isinstance(x, Load) and x.operand == number} == {
        True
    }


def _matrices(step: Step, number: int) -> Matrices | None:
    routine, slot = step.routine, step.slots[number]
    if not isinstance(routine, Product) or routine.dtypes[0] is not Format.F32 or routine.resumes:
        return None
    if isinstance(routine, Collected | Grouped | Windowed):
        return None
    if step.layout and step.layout.split:
        return None  # A worker's columns need not start a panel.
    assert slot.buffer is not None
    if slot.buffer.compression and type(routine) is not Product:
        return None
    shape, (_, columns, depth, *further) = slot.buffer.shape, step.extents
    lengths = [n for n in (*shape, columns, depth) if isinstance(n, int) and n > 0]
    if number != 2 or further or len(lengths) < len(shape) + 2:
        return None
    *_, columns, depth = lengths
    moves = [k for size in (slot.offset, *slot.outer) for _, k in terms_of(size)]
    whole = not any(k % (columns * depth) for k in (*moves, math.prod(lengths[:-2])))
    transposed = slot.strides[1:3] == (depth, 1)
    dense = transposed or slot.strides[1:3] == (1, columns)
    return Matrices(columns, depth, transposed) if whole and dense else None


def with_steps(
    program: HostProgram, changed: Callable[[Sequence[Step]], tuple[Step, ...]]
) -> HostProgram:
    def body(items: Sequence[Launch | Repeat]) -> tuple[Launch | Repeat, ...]:
        return tuple(
            replace(item, body=body(item.body))
            if isinstance(item, Repeat)
            else replace(item, steps=changed(item.steps), prelude=changed(item.prelude))
            for item in items
        )

    return replace(program, body=body(program.body))


def with_packed(program: HostProgram, packed: Mapping[Buffer, Buffer]) -> HostProgram:
    """The program that takes each of these inputs as its packed array."""

    def steps(dense: Sequence[Step]) -> tuple[Step, ...]:
        kept = (step for step in dense if not (isinstance(step.routine, Pack) and rests(step)))
        return tuple(counted_in(replace(x, panels=None) if rests(x) else x, packed) for x in kept)

    def rests(step: Step) -> bool:
        """Whether its right operand is reals in f32, which the register tiles read in place."""
        right = step.slots[-1].buffer
        is_real = right and right.dtype is Format.F32 and not (right.quant or right.compression)
        return bool(is_real) and right in packed

    inputs = tuple(buffer and packed.get(buffer, buffer) for buffer in program.inputs)
    return replace(with_steps(program, steps), inputs=inputs)


def counted_in(step: Step, packed: Mapping[Buffer, Buffer], start: int = 0) -> Step:
    """The step whose slots on these leaves count into their packed arrays, from `start` on."""
    routine, slots = step.routine, list(step.slots)
    for number, slot in enumerate(step.slots):
        if slot.buffer is None or slot.buffer not in packed:
            continue
        slots[number] = replace(slot, buffer=None)
        still = (0,) * len(slot.strides), (0,) * len(slot.outer)
        slots.append(Slot(packed[slot.buffer], start, *still))
        if isinstance(routine, Kernel):
            routine = _fetching(routine, number, bool(slot.buffer.compression))
        else:
            assert isinstance(routine, Product | Pack)
            routine = replace(routine, packed=True)
    return replace(step, routine=routine, slots=tuple(slots))


def _fetching(kernel: Kernel, number: int, is_compressed: bool) -> Kernel:
    operands = list(kernel.operands)
    operands[number] = replace(operands[number], dtype=None)
    values = tuple(
        Fetch(x.dtype, len(operands), x, is_compressed)
        if isinstance(x, Load) and x.operand == number
        else x
        for x in kernel.values
    )
    weights = Operand(Format.I64, (Stride.ZERO,) * len(kernel.summed))
    return replace(kernel, operands=(*operands, weights), values=values, form=None)
