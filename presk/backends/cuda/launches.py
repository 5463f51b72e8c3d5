"""A host program at given dimensions, as grids with their arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, zip_longest

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.program import HostProgram, Launch, Repeat, Slot, launches
from presk.backends.cuda.arrangement import Arrangement, Headers
from presk.backends.cuda.dependence import Memory, Order, Range
from presk.backends.cuda.nests import Address, Own, Word
from presk.backends.cuda.passes import Dims
from presk.backends.cuda.products import Tiling
from presk.backends.cuda.source import kernel_text
from presk.backends.cuda.tasks import Task
from presk.lowering.graph.graph import Loop
from presk.lowering.schedule.buffers import Home
from presk.types.formats import Format
from presk.types.polynomial import evaluate

# That of the driver's allocations.
ALIGNMENT = 256
# A team walks its work in strides, so more blocks than this gain nothing. Beside other tasks each
# block first looks for its own, so fewer are better.
MOST_BLOCKS, MOST_BESIDE = 1 << 16, 1 << 11
# The launches that may run side by side, and the words of a kernel's parameter.
MOST_LAUNCHES, MOST_WORDS = 64, 4000
# The most bytes of scratch beyond what the largest launch needs.
SPARE_SCRATCH = 32 << 20


@dataclass(frozen=True)
class Grid:
    """One launch of a kernel. `words` are its `presk_given`."""

    text: str
    blocks: int
    # Bytes of shared memory.
    shared: int
    words: tuple[Word, ...]
    # The launches of the host program that it works for.
    numbers: tuple[int, ...] = ()
    # How far back the grids are that it must wait for.
    after: tuple[int, ...] = (1,)


@dataclass
class Block:
    size: int

    def take(self, size: int) -> int:
        start = -(-self.size // ALIGNMENT) * ALIGNMENT
        self.size = start + size
        return start


@dataclass
class _Group:
    """Launches that run side by side."""

    launches: list[Launch] = field(default_factory=list)
    memory: Memory = field(default_factory=Memory)


@dataclass(frozen=True)
class _Loop:
    loop: Loop
    body: list[_Loop | _Group]


class Grids:
    """The choices that are made for the dimensions `room`, and the memory that they need.

    The runner's block has the arena, the `scalars` and the `scratch`, in `size` bytes. Unless they
    are kept `apart`, neighbouring launches that need nothing of each other run side by side.
    """

    def __init__(
        self, program: HostProgram, room: Dims, *, apart: bool = False, tiling: Tiling | None = None
    ) -> None:
        self.program, self.room, self.arena = program, dict(room), arena_of(program, room)
        self.numbers = {launch: k for k, (launch, _) in enumerate(launches(program.body))}
        headers: Headers = {program.inputs[k]: x.header for k, x in program.packings.items()}
        tiling = tiling or Tiling()
        self.arranged = {
            launch: Arrangement(launch, room, headers, tiling.tiles.get(k), tf32=tiling.tf32)
            for launch, k in self.numbers.items()
        }
        self._apart, self._starts = apart or not program.is_merged, dict[Launch, int]()
        self._groups: list[_Group] = []
        self._body = self._grouped(program.body)
        block = Block(self.arena.size)
        self.scalars = block.take(Format.F64.size * len(program.scalars))
        self.scratch = block.take(0)
        self.size = self.scratch + self._place_scratch()

    def _grouped(self, items: Sequence[Launch | Repeat]) -> list[_Loop | _Group]:
        body: list[_Loop | _Group] = []
        group: _Group | None = None
        for item in items:
            if isinstance(item, Repeat):
                body.append(_Loop(item.loop, self._grouped(item.body)))
                group = None
                continue
            written = self._ranges(slot for step in item.steps for slot in step.written)
            memory = Memory(list(written), list(self._ranges(item.slots)))
            is_light = self.arranged[item].is_light and not self._apart
            has_room = is_light and group and len(group.launches) < MOST_LAUNCHES
            if not (group and has_room) or group.memory.conflicts(memory):
                body.append(group := _Group())
                self._groups.append(group)
            group.launches.append(item)
            group.memory.extend(memory)
            group = group if is_light else None
        return body

    def _place_scratch(self) -> int:
        """Groups take turns in a ring, so that neighbours seldom wait for it. Gives its size."""
        blocks = [Block(0) for _ in self._groups]
        for group, block in zip(self._groups, blocks, strict=True):
            self._starts |= {x: block.take(self.arranged[x].scratch.size) for x in group.launches}
        largest = max((block.size for block in blocks), default=0)
        ring, size = Block(0), 0
        for group, block in zip(self._groups, blocks, strict=True):
            if not block.size:
                continue
            if ring.take(0) + block.size > largest + min(largest, SPARE_SCRATCH):
                ring = Block(0)
            start, size = ring.take(block.size), max(size, ring.size)
            self._starts |= {x: start + self._starts[x] for x in group.launches}
            own = None, self.scratch + start, self.scratch + ring.size
            group.memory.extend(Memory([own], [own]))
        return size

    def _ranges(self, slots: Iterable[Slot]) -> Iterator[Range]:
        for buffer in dict.fromkeys(slot.buffer for slot in slots):
            if buffer and buffer.home is Home.ARENA:
                start = self.arena.offsets[buffer]
                yield None, start, start + evaluate(buffer.bytes, self.room)
            elif buffer:
                yield buffer, 0, 1

    def at(self, dims: Dims, *, loops_once: bool = False) -> Iterator[Grid]:
        """Those of a call in order, or with `loops_once`, only the first step's of each loop."""
        values, precedence = dict(dims), Order()

        def walk(items: Sequence[_Loop | _Group]) -> Iterator[Grid]:
            for item in items:
                if not isinstance(item, _Loop):
                    grids = list(self._side_by_side(item.launches, values))
                    if grids:
                        yield replace(grids[0], after=precedence.add(item.memory, len(grids)))
                    yield from grids[1:]
                    continue
                order = range(evaluate(item.loop.count, values))[:: -1 if item.loop.reverse else 1]
                for values[item.loop.index] in order[:1] if loops_once else order:
                    yield from walk(item.body)

        return walk(self._body)

    def texts(self) -> list[str]:
        return list(dict.fromkeys(grid.text for grid in self.at(self.room, loops_once=True)))

    def _side_by_side(self, group: Sequence[Launch], dims: Dims) -> Iterator[Grid]:
        """The first tasks of all the launches, then their second ones, and so on."""
        locate, numbers = partial(self._locate, dims), tuple(self.numbers[x] for x in group)
        own = (
            self.arranged[x].tasks(dims, locate, Address(self.scratch + self._starts[x]))
            for x in group
        )
        for level in zip_longest(*own):
            tasks: list[Task] = []
            for task in (task for task in level if task and task.blocks):
                if tasks and sum(len(x.words) + 2 for x in (*tasks, task)) > MOST_WORDS:
                    yield grid_of(tasks, numbers)
                    tasks = []
                tasks.append(task)
            yield from [grid_of(tasks, numbers)] if tasks else ()

    def _locate(self, dims: Dims, slot: Slot) -> Word:
        offset = evaluate(slot.offset, dims)
        if (buffer := slot.buffer) is None:
            return offset
        if buffer.home in (Home.INPUT, Home.OUTPUT):
            return Address(offset * buffer.dtype.size, buffer)
        base = self.scalars if buffer.home is Home.SCALARS else self.arena.offsets[buffer]
        return Address(base + offset * buffer.dtype.size)


def grid_of(tasks: Sequence[Task], numbers: tuple[int, ...] = ()) -> Grid:
    tasks = sorted(tasks, key=lambda task: task.routine.name)
    spans: list[tuple[Word, ...]] = [tasks[0].words]
    blocks = min(tasks[0].blocks, MOST_BLOCKS)
    if tasks[1:]:
        spans, blocks = [], 0
        for task in tasks:
            spans.append((blocks, own := min(task.blocks, MOST_BESIDE), *task.words))
            blocks += own
    text, shared = kernel_text(tuple(task.routine for task in tasks)), tasks[0].routine.shared
    return Grid(text, blocks, shared, (Address(0, Own.STOP), *chain(*spans)), numbers)
