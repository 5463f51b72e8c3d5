"""The host program at given dimensions, as the table of integers that `host.h` describes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.blocking import Blocking, blocking
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.partials import partials_of
from presk.backends.cpu.planned import check_layouts
from presk.backends.cpu.products import by_batch, paired_panels, shares_rows
from presk.backends.cpu.program import (
    Emulated,
    Grouped,
    HostProgram,
    Launch,
    Pack,
    Product,
    Repeat,
    Routine,
    Slot,
    Step,
    Windowed,
)
from presk.lowering.graph.graph import Loop
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.liveness import Arena
from presk.types.polynomial import Size, evaluate

LAUNCH, REPEAT = 0, 1
# The first bases. The leaves of the arguments follow them, and then those of the result.
COUNTER, SCRATCH, ARENA, SCALARS, LEAVES = range(5)
# The flags of a product or a pack.
RESUMES, PACKED, RESTING = 1, 2, 4
LEFT_BIT, RIGHT_BIT, BLOCKS_BIT = 3, 8, 13
SCATTERS, TERMS_BIT = 1 << BLOCKS_BIT, BLOCKS_BIT + 1
UNIT_BIT = BLOCKS_BIT
LATTICES_BIT, ROUNDING_BIT, OVERLAPS_BIT = BLOCKS_BIT, BLOCKS_BIT + 8, BLOCKS_BIT + 16
PAIRED, SHARED = 1 << BLOCKS_BIT + 48, 1 << BLOCKS_BIT + 49


@dataclass(frozen=True)
class Table:
    """`launches` gives the program's launch for each of the table's. `scratch` is each worker's.

    `steps` has those that each launch runs, its prelude's first.
    """

    words: list[int]
    launches: list[Launch]
    steps: list[tuple[Step, ...]]
    blockings: list[Blocking]
    arena: Arena
    scratch: int
    threads: int


def table_of(
    program: HostProgram,
    dims: Mapping[str, int],
    threads: int,
    address: Callable[[Routine], int],
    room: Mapping[str, int] | None = None,
) -> Table:
    """With `room`, the offsets and the blocks are those of these larger dimensions."""
    check_layouts(program, dims, threads)
    writer = _Writer(program, dims, room or dims, threads, address)
    words = writer.body(program.body, ())
    used = max((cut.threads for cut in writer.blockings), default=1)
    scratch = max((cut.scratch.size for cut in writer.blockings), default=0)
    return Table(
        words, writer.launches, writer.steps, writer.blockings, writer.arena, scratch, used
    )


class _Writer:
    def __init__(
        self,
        program: HostProgram,
        dims: Mapping[str, int],
        room: Mapping[str, int],
        threads: int,
        address: Callable[[Routine], int],
    ) -> None:
        self.program, self.threads, self.address = program, threads, address
        self.values, self.room = dict(dims), room
        self.arena = arena_of(program, room)
        self.launches: list[Launch] = []
        self.steps: list[tuple[Step, ...]] = []
        self.blockings: list[Blocking] = []

    def numbers(self, sizes: Sequence[Size]) -> list[int]:
        return [evaluate(size, self.values) for size in sizes]

    def body(self, items: Sequence[Launch | Repeat], loops: tuple[Loop, ...]) -> list[int]:
        words: list[int] = []
        for item in items:
            if isinstance(item, Repeat):
                self.values[item.loop.index] = 0
                inner = self.body(item.body, (*loops, item.loop))
                count = evaluate(item.loop.count, self.values)
                words += _record([REPEAT, count, item.loop.reverse, *inner])
                continue
            batched = by_batch(item, self.room, self.threads)
            cut = batched[1] if batched else blocking(item, self.room, self.threads)
            self.blockings.append(cut)
            self.launches.append(item)
            prelude = item.prelude if cut.packs else ()
            steps = [s for s in item.steps if cut.packs or not isinstance(s.routine, Pack)]
            self.steps.append((*prelude, *steps))
            if batched:
                item, steps = batched[0], list(batched[0].steps)
            head = [
                LAUNCH,
                len(self.launches) - 1,
                cut.threads,
                cut.within,
                len(prelude),
                len(steps),
            ]
            rows = [
                *self.numbers([item.rows]),
                cut.blocks,
                cut.unit,
                item.sequential,
                item.in_turns,
                -1 if cut.split is None else cut.split,
            ]
            shape = [len(item.outer), *self.numbers(item.outer)]
            flagged = self.flagged(item, (*prelude, *steps), cut)
            calls = [word for step, flags in flagged for word in self.step(step, flags, cut, loops)]
            words += _record([*head, *rows, *shape, *calls])
        return words

    def flagged(
        self, launch: Launch, steps: Sequence[Step], cut: Blocking
    ) -> Iterator[tuple[Step, int]]:
        """Each step with the flags that depend on the rest of its launch."""
        paired = set(paired_panels(self.program, launch, cut, self.room))
        for step in steps:
            is_paired = (step.panels or step.slots[0]).buffer in paired
            yield step, PAIRED * is_paired + SHARED * shares_rows(launch, step, cut, self.room)

    def step(self, step: Step, flags: int, cut: Blocking, loops: tuple[Loop, ...]) -> list[int]:
        slots = list(step.slots)
        if isinstance(step.routine, Product | Pack):
            flags += step.routine.dtypes[-1].code << RIGHT_BIT
            flags += RESTING * step.routine.packed
        if isinstance(step.routine, Product):
            flags += (step.routine.dtypes[1].code << LEFT_BIT) + RESUMES * step.routine.resumes
            if isinstance(step.routine, Grouped) and step.routine.terms:
                flags += SCATTERS + (step.routine.terms.code << TERMS_BIT)
            if isinstance(step.routine, Windowed):
                flags += step.routine.overlaps << OVERLAPS_BIT
                flags += step.routine.lattices << LATTICES_BIT
                flags += (step.routine.rounding or step.routine.dtypes[0]).code << ROUNDING_BIT
            if step.panels and cut.packs:
                slots[2], flags = step.panels, flags + PACKED
            blocks = (step.layout and step.layout.blocks) or ()
            if isinstance(step.routine, Emulated):
                fields = enumerate(step.routine.unit.fields)
                flags += sum(abs(field) << UNIT_BIT + 8 * k for k, field in fields)
            else:
                flags += sum(length << BLOCKS_BIT + 16 * k for k, length in enumerate(blocks))
        optional = [-1 if x is None else x for x in (step.row, step.clip, step.once)]
        words = [
            self.address(step.routine),
            flags,
            len(step.extents),
            len(slots),
            *optional,
            step.tail,
            step.in_turn,
            bool(long_sum := self.long_sum(step, cut)),
        ]
        words += self.numbers([*step.extents, slots[0].reach])
        for slot in slots:
            words += self.numbers(slot.strides)
        for slot in slots:
            words += self.pointer(slot, step, cut, loops)
        return _record(words + long_sum)

    def long_sum(self, step: Step, cut: Blocking) -> list[int]:
        """The words of a `presk_cut`, if the step has room for a sum of several pieces."""
        if not step.cut or not (partials := partials_of(step, self.room, cut.rows, cut.tasks)):
            return []
        lengths, axes = step.cut.lengths, step.cut.axes
        coarse = [1] if isinstance(step.routine, Product) else []
        if isinstance(step.routine, Loops):
            coarse = [axes[0] - 2, axes[0] - 1]
        return [
            step.cut.limit,
            cut.scratch.offsets[step.cut.stack],
            partials.outputs,
            cut.tasks,
            sum(1 << min(axis, 62) for axis in coarse),
            -1 if step.cut.outer is None else step.cut.outer,
            len(step.written),
            len(lengths),
            len(axes),
            *self.numbers(lengths),
            *axes,
        ]

    def pointer(self, slot: Slot, step: Step, cut: Blocking, loops: tuple[Loop, ...]) -> list[int]:
        """A base, the size of an element, and in bytes the offset and how it moves."""
        base, start = self.base(slot, cut)
        size = slot.buffer.dtype.size if slot.buffer else 1
        offset = evaluate(slot.offset, self.values)
        layers = [evaluate(slot.offset, self.values | {loop.index: 1}) - offset for loop in loops]
        row = 0 if step.row is None or base == SCRATCH else slot.strides[step.row]
        moves = [*self.numbers([row]), *layers, *self.numbers(slot.outer)]
        return [base, size, start + offset * size, *(move * size for move in moves)]

    def base(self, slot: Slot, cut: Blocking) -> tuple[int, int]:
        if (buffer := slot.buffer) is None:
            return COUNTER, 0
        match buffer.home:
            case Home.INPUT:
                return LEAVES + buffer.number, 0
            case Home.OUTPUT:
                return LEAVES + len(self.program.inputs) + buffer.number, 0
            case Home.SCALARS:
                return SCALARS, 0
            case Home.ARENA:
                return ARENA, self.arena.offsets[buffer]
            case Home.SCRATCH | Home.PANELS:
                return SCRATCH, cut.scratch.offsets[buffer]


def _record(words: list[int]) -> list[int]:
    return [len(words) + 1, *words]
