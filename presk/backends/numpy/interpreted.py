"""The `kernel` backend: a host program on the kernel interpreter, in the same arena.

It takes all of a launch's rows as one block, packs nothing and skips no masked term, so it checks
the native backend's blocks, panels and triangles as well as its generated code.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cython_kernels.host import FloatMode
from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.blocking import scratch_of
from presk.backends.cpu.compressed import InPlace
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.planned import check_layouts
from presk.backends.cpu.program import (
    Collected,
    Cut,
    Dots,
    Emulated,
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
from presk.backends.interrupts import uninterrupted
from presk.backends.numpy.dots import run_dots
from presk.backends.numpy.kernels import run_collected, run_grouped, run_kernel, run_product
from presk.backends.numpy.loops import run_loops
from presk.backends.numpy.overlaps import Level, overlapped
from presk.backends.numpy.strides import as_strided
from presk.backends.numpy.units import WORKING_BYTES
from presk.lowering.graph.elements import Array
from presk.lowering.graph.expressions import Compute
from presk.lowering.graph.summation import Pieces, as_tree
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import Effect, Kernel
from presk.lowering.schedule.liveness import Arena
from presk.types.formats import Format
from presk.types.polynomial import Size, evaluate, product


@dataclass(frozen=True)
class Prepared:
    dims: Mapping[str, int]
    arena: Arena
    working: int


@dataclass(frozen=True)
class Interpreted:
    program: HostProgram

    def prepare(self, dims: Mapping[str, int]) -> Prepared:
        check_layouts(self.program, dims, None)
        return Prepared(dict(dims), arena_of(self.program, dims), working_bytes(self.program, dims))

    def growth(self, prepared: Prepared) -> int:
        return prepared.arena.size + prepared.working

    def run(
        self, prepared: Prepared, scalars: Array, leaves: list[Any], interruptible: bool
    ) -> None:
        run = _Run(self.program, prepared, scalars, leaves)
        with (
            FloatMode(),
            np.errstate(all="ignore"),
            nullcontext() if interruptible else uninterrupted(),
        ):
            run.body(self.program.body)


def working_bytes(program: HostProgram, dims: Mapping[str, int]) -> int:
    """The most that a launch takes beside the arena: its scratch, and NumPy's temporary arrays."""
    most = 0
    for launch, _ in launches(program.body):
        rows = evaluate(launch.rows, dims)
        temporary = max((_temporary_bytes(step, dims, rows) for step in launch.steps), default=0)
        most = max(most, scratch_of(launch, dims, rows, packs=False).size + temporary)
    return most


def _temporary_bytes(step: Step, dims: Mapping[str, int], rows: int) -> int:
    """Each value of a kernel is an array over all its loops, and a sum copies its terms twice."""
    routine, output = step.routine, step.slots[0]
    if step.tail or isinstance(routine, Pack) or output.buffer is None:
        return 0
    extents = [rows if k == step.row else evaluate(n, dims) for k, n in enumerate(step.extents)]
    width = max(output.buffer.dtype.size, Format.F32.size)
    if isinstance(routine, Windowed) and routine.overlaps:
        return 3 * width * math.prod(extents) // max(extents[2], 1)
    if isinstance(routine, Collected):
        rows = evaluate(output.reach, dims) + 2 * math.prod(extents[1:])
        return Format.F64.size * extents[0] * rows
    if not isinstance(routine, Kernel):
        moving = zip(extents, output.strides, strict=False)
        width = WORKING_BYTES if isinstance(routine, Emulated) else width
        return width * math.prod(n for n, stride in moving if stride != 0)
    values = (*routine.values, *(routine.recurrence.values if routine.recurrence else ()))
    each = sum(x.dtype.size for x in values if isinstance(x, Compute))
    copies = 0 if routine.effect is Effect.STORE else 2
    copies += 2 * len(routine.outputs) if routine.outputs[1:] else 0
    return math.prod(extents) * (each + copies * width)


def _poisoned(size: int) -> Array:
    """NaN in every type, so that reading what was never written shows."""
    return np.full(size, 0xFF, np.uint8)


def _summed_axes(product: Step) -> list[int]:
    return [*(k for k in range(3, len(product.extents)) if product.slots[0].strides[k] == 0), 2]


def _run_routine(step: Step, views: Sequence[Array]) -> None:
    if isinstance(step.routine, Kernel):
        run_kernel(step.routine, views)
    elif isinstance(step.routine, Loops):
        run_loops(step.routine, [view[..., 0] for view in views])
    elif isinstance(step.routine, Collected):
        run_collected(views[0], *(view[..., 0] for view in views[2:]))
    elif isinstance(step.routine, Product):
        if isinstance(step.routine, Grouped):
            run_grouped(step.routine, views, _summed_axes(step))
            return
        c, a, b = (view[..., 0] for view in views[:3])
        run_product(step.routine, c, a, b, _summed_axes(step))


class _Run:
    def __init__(
        self, program: HostProgram, prepared: Prepared, scalars: Array, leaves: list[Any]
    ) -> None:
        self.values, self.packings = dict(prepared.dims), program.packings
        self.offsets = prepared.arena.offsets
        self.arena, self.scalars = _poisoned(prepared.arena.size), scalars
        self.inputs, self.outputs = leaves[: len(program.inputs)], leaves[len(program.inputs) :]
        self.sums: dict[Cut, dict[int, Array]] = {}  # Of the pieces of each unfinished long sum.

    def numbers(self, sizes: Sequence[Size]) -> list[int]:
        return [evaluate(size, self.values) for size in sizes]

    def body(self, items: Sequence[Launch | Repeat]) -> None:
        for item in items:
            if isinstance(item, Launch):
                self.launch(item)
                continue
            count = evaluate(item.loop.count, self.values)
            for index in range(count)[:: -1 if item.loop.reverse else 1]:
                self.values[item.loop.index] = index
                self.body(item.body)

    def launch(self, launch: Launch) -> None:
        self.rows, *outer = self.numbers([launch.rows, *launch.outer])
        for axis in range(len(outer) + 1 - launch.sequential, len(outer)):
            if not outer[axis]:  # The sums over it must still be set to zero.
                self.rows, outer[axis] = 0, 1
        self.outer = outer
        self.scratch_plan = scratch_of(launch, self.values, self.rows, packs=False)
        self.scratch = _poisoned(self.scratch_plan.size)
        for position in np.ndindex(*outer):
            for step in launch.steps:
                due = step.once is None or not any(position[step.once :])
                if due and not step.tail and not isinstance(step.routine, Pack):
                    self.step(step, position)

    def step(self, step: Step, position: tuple[int, ...]) -> None:
        extents = self.numbers(step.extents)
        if step.row is not None:
            extents[step.row] = self.rows
        if isinstance(step.routine, Windowed) and step.routine.overlaps:
            self.overlapping(step, step.routine, extents)
            return
        guarded = step.routine.guarded if isinstance(step.routine, Kernel) else ()
        views = [
            (self.guarded_view if number in guarded else self.view)(slot, extents, position)
            for number, slot in enumerate(step.slots)
        ]
        pieces = pieces_of(step.cut, self.values) if step.cut else None
        if isinstance(step.routine, Dots):
            self.dots(step, views)
        elif pieces is None or pieces.count == 1:
            _run_routine(step, views)
        elif isinstance(step.routine, Kernel) and not step.routine.resumes:
            run_kernel(step.routine, views, pieces)
        else:
            self.piece_by_piece(step, pieces, views, position)

    def dots(self, step: Step, views: list[Array]) -> None:
        assert step.slots[3].buffer is not None
        number = step.slots[3].buffer.number
        form = self.packings[number]
        assert isinstance(form, InPlace)
        c, a, counter = (view[..., 0] for view in views[:3])
        run_dots(form.leaf(self.inputs[number]), c, a, counter, _summed_axes(step))

    def overlapping(self, step: Step, routine: Windowed, extents: list[int]) -> None:
        c, *factors = step.slots[:3]
        first, counters = len(extents) - 2 * routine.overlaps, step.slots[3:]
        levels = [
            Level(
                axis, *self.numbers([*place.strides[axis : axis + 2], place.offset, count.offset])
            )
            for axis, place, count in zip(
                range(first, len(extents), 2), counters[::4], counters[1::4], strict=True
            )
        ]
        a, b = (self.view(slot, extents, ())[..., 0] for slot in factors)
        summed = [*(k for k in range(3, first) if c.strides[k] == 0), 2]
        sums = overlapped(routine, a, b, summed, levels)
        self.view(c, list(sums.shape), ())[..., 0] = sums

    def piece_by_piece(
        self, step: Step, pieces: Pieces, views: list[Array], position: tuple[int, ...]
    ) -> None:
        """A step that resumes has only the terms at one outer position, and goes on at the next."""
        assert step.cut is not None
        axes, first = step.cut.axes, 0
        lengths = [views[0].shape[axis] for axis in axes]
        for axis in range(len(position))[step.cut.outer :] if step.cut.outer is not None else ():
            first = first * self.outer[axis] + position[axis]
        first, end = first * math.prod(lengths), (first + 1) * math.prod(lengths)
        output = views[0][tuple(slice(1 if k in axes else None) for k in range(views[0].ndim))]
        sums = self.sums.setdefault(step.cut, {})
        for number, start, stop in pieces.within(first, end):
            box = [slice(None)] * output.ndim
            corners = (np.unravel_index(term - first, lengths) for term in (start, stop - 1))
            for axis, low, high in zip(axes, *corners, strict=True):
                box[axis] = slice(low, high + 1)
            parts = [view[tuple(box)] for view in views]
            total = sums.setdefault(number, np.zeros_like(output))
            strides = [0 if k in axes else stride for k, stride in enumerate(total.strides)]
            parts[0] = as_strided(total, parts[0].shape, strides)
            _run_routine(step, parts)
        if end == pieces.lines * pieces.line:
            output[...] = as_tree(np.stack(list(self.sums.pop(step.cut).values()), axis=-1))

    def guarded_view(self, slot: Slot, extents: list[int], position: tuple[int, ...]) -> Array:
        """A copy, in which the elements outside the buffer are arbitrary."""
        assert slot.buffer is not None
        whole = Slot(slot.buffer, 0, (1,), (0,) * len(position), product(slot.buffer.shape))
        elements = self.view(whole, [], position)
        numbers = self.view(replace(slot, buffer=None), extents, position)
        if not elements.size:
            return np.zeros(numbers.shape, elements.dtype)
        return elements.take(numbers, mode="clip")

    def view(self, slot: Slot, extents: list[int], position: tuple[int, ...]) -> Array:
        shape, strides = [*extents, *self.numbers([slot.reach])], self.numbers(slot.strides)
        moved = sum(
            k * stride for k, stride in zip(position, self.numbers(slot.outer), strict=True)
        )
        start = evaluate(slot.offset, self.values) + moved
        if (buffer := slot.buffer) is None:
            steps = zip(np.indices(shape, sparse=True), strides, strict=True)
            return np.broadcast_to(sum((k * stride for k, stride in steps), start), shape)
        match buffer.home:
            case Home.INPUT | Home.OUTPUT:
                memory, at = (
                    (self.inputs if buffer.home is Home.INPUT else self.outputs)[buffer.number],
                    0,
                )
            case Home.SCALARS:
                memory, at = self.scalars, 0
            case Home.ARENA:
                memory, at = self.arena, self.offsets[buffer]
            case Home.SCRATCH | Home.PANELS:
                memory, at = self.scratch, self.scratch_plan.offsets[buffer]
        size = buffer.dtype.size
        moving = [n if stride else 1 for n, stride in zip(shape, strides, strict=True)]
        # An empty step may name an empty buffer, whose other axes lead outside the memory.
        if 0 in moving or not memory.size or (0 in shape and 0 in self.numbers(buffer.shape)):
            return np.zeros(shape, buffer.dtype.numpy)
        # NumPy checks that the view lies inside the memory.
        bytes_apart = [stride * size for stride in strides]
        dense = np.ndarray(moving, buffer.dtype.numpy, memory, at + start * size, bytes_apart)
        return as_strided(dense, shape, bytes_apart)
