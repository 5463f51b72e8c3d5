"""How one launch runs at given dimensions. No bit depends on it.

Its passes follow each other as kernels. If it has products, they do so on one chunk of its rows
after another, so that its scratch grows only with a row's length. Under a mask they stop at stairs
along the diagonal. And where the rows are short, one kernel runs all the passes on each block of
them in shared memory, but those that sum over the rows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.program import Launch, Slot, Step
from presk.backends.cuda.fused import blocks_routine
from presk.backends.cuda.loops import is_scratch, kernel_of, parallel_axes, product_axes, whole
from presk.backends.cuda.nests import Address, Nest, Word
from presk.backends.cuda.passes import Dims, Form, Pass, passes_of
from presk.backends.cuda.products import MULTIPROCESSORS, Tile
from presk.backends.cuda.source import Routine
from presk.backends.cuda.steps import Member, Space
from presk.backends.cuda.tasks import Accumulation, Job, Task
from presk.lowering.graph.summation import Pieces
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import Effect
from presk.lowering.schedule.liveness import Arena, Life, placed, rounded
from presk.types.formats import Format
from presk.types.polynomial import evaluate

# What every device from `sm_80` on gives a block that asks for it.
SHARED_BYTES = 99 << 10
# The rows of a block, of which the most are taken that leave enough blocks.
BLOCK_ROWS = (64, 32, 16)
# A product with both more terms and more columns than this does better with tiles of its own.
NARROW = 256
# Longer rows leave a block so few that its tiles are slow, unless all the scratch is only so large.
SHORT_ROW, LITTLE_SCRATCH = 144, 1 << 19
# A chunk has a multiple of so many rows, and scratch of about so many bytes.
CHUNK_ROWS, CHUNK_BYTES = 128, 1 << 30
# Under a mask and with no stairs, so many chunks follow the diagonal closely enough.
MASKED_CHUNKS = 8

Headers = Mapping[Buffer | None, Sequence[int]]
# The address of a slot that is not scratch.
Locate = Callable[[Slot], Word]


class Arrangement:
    """It serves the dimensions `room`, and smaller ones. A `tile` overrules the choice of one."""

    def __init__(
        self,
        launch: Launch,
        room: Dims,
        headers: Headers,
        tile: Tile | None = None,
        *,
        tf32: bool = False,
    ) -> None:
        self.launch, self._room, self._headers, self._tile = launch, room, headers, tile
        self._outer, self._tf32 = parallel_axes(launch), tf32
        self._positions = math.prod(evaluate(n, room) for n in launch.outer[: self._outer])
        self._rows = evaluate(launch.rows, room)
        # An `Accumulation` stands for the fill before an accumulating step.
        steps = [whole(step, launch) for step in launch.steps if step.once is None]
        self.passes = passes_of(steps, self._outer + 1, room)
        # The elements of one row, of each scratch buffer that needs memory.
        self._pitches = {
            slot.buffer: _padded(evaluate(slot.strides[step.row or 0], room))
            for own in self.passes
            for step, slot, _ in own.uses()
            if slot.buffer and is_scratch(slot) and slot.buffer not in own.unstored
        }
        self.block_rows, self.inside, self.in_shared = self._blocks()
        self.chunk = self._chunk_rows(steps, self._rows + CHUNK_ROWS)
        # The height of the stairs, or 0.
        self.stair = CHUNK_ROWS if self._suits_stairs() else 0
        if not self.stair and any(step.clip is not None for step in steps):
            self.chunk = self._chunk_rows(steps, self._rows // MASKED_CHUNKS)
        taken = [job.own for job in self.inside]
        # The passes that are kernels of their own.
        self.jobs = [self._job(own, 0, self.stair) for own in self.passes if own not in taken]
        self.routines = [job.routine(self._members(job, job.own.written)) for job in self.jobs]
        self.block = self._block_routine() if self.inside else None
        self._spares = [Buffer(Home.SCRATCH, Format.I64, (), ()) for _ in self.jobs]
        self.scratch = self._global_scratch()

    @property
    def is_chunked(self) -> bool:
        return self.chunk < self._rows

    @property
    def is_light(self) -> bool:
        """Whether its tasks may run beside those of other launches."""
        is_plain = not (self.block or self.launch.sequential or self.is_chunked)
        return is_plain and all(routine.is_light for routine in self.routines)

    def _job(self, own: Pass, block_rows: int, stair: int = 0) -> Job:
        step = own.steps[0]
        extents = [evaluate(n, self._room) for n in (*step.extents, 1)]
        if step.row is not None:
            extents[step.row] = block_rows or self.chunk
        if block_rows:
            extents[: self._outer] = [1] * self._outer
        largest = Nest(extents, [], [])
        job = Job.of(own, largest, stair, in_block=bool(block_rows), tf32=self._tf32)
        is_overruled = job.tile and self._tile in job.tiles(tf32=self._tf32)
        return replace(job, tile=self._tile) if is_overruled else job

    def _members(self, job: Job, written: Collection[Buffer | None]) -> tuple[Member, ...]:
        spaces: dict[Buffer | None, Space] = dict.fromkeys(written, Space.GLOBAL)
        if job.own.form is Form.ROWS:  # It may write a row over one that it has read.
            spaces |= dict.fromkeys(self._pitches, Space.GLOBAL)
        spaces |= dict.fromkeys(self.in_shared.offsets, Space.SHARED)
        return job.members(spaces, self._headers)

    def _blocks(self) -> tuple[int, list[Job], Arena]:
        """The rows of a block, the passes that it runs, and its scratch. Or none of them."""
        passes = [own for own in self.passes if not _accumulates(own)]
        read: set[Buffer | None] = set()
        for own in self.passes:
            if _accumulates(own):
                read |= {slot.buffer for slot in own.steps[0].slots[1:]}
            elif read & own.written:
                passes = []  # The sums could not wait until the end.
        handed = [buffer for buffer in self._pitches if buffer not in read]
        longest = max((self._pitches[buffer] for buffer in handed), default=0)
        is_short = longest <= SHORT_ROW or self._positions * self._rows * longest <= LITTLE_SCRATCH
        for rows in BLOCK_ROWS if handed and passes and is_short else ():
            is_last, jobs = rows == BLOCK_ROWS[-1], [self._job(own, rows) for own in passes]
            at_once = min(self._rows, CHUNK_ROWS) if read else self._rows
            are_enough = self._positions * (at_once // rows) >= 2 * MULTIPROCESSORS
            # Light work loses nothing in a part of a block, and few rows then need no new kernel.
            is_light = is_last and longest <= SHORT_ROW and not any(job.tile for job in jobs)
            is_filled = self._rows >= rows or (is_light and self._rows > 0)
            if not (is_filled and (is_last or are_enough) and all(map(_suits_block, jobs))):
                continue
            panels = (job.tile.shared_bytes(job.kernel) for job in jobs if job.tile)
            start, arena = rounded(max(panels, default=0)), self._placed(passes, handed, rows, {})
            if start + arena.size <= SHARED_BYTES:
                offsets = {buffer: start + offset for buffer, offset in arena.offsets.items()}
                return rows, jobs, Arena(offsets, start + arena.size)
        return 0, [], Arena({}, 0)

    def _chunk_rows(self, steps: Sequence[Step], most: int) -> int:
        if not any(kernel_of(step).effect is Effect.DOT for step in steps):
            return self._rows
        if self.inside and not self.launch.sequential:
            return self._rows
        stored = (x for x in self._pitches if x not in self.in_shared.offsets)
        each = self._positions * sum(self._pitches[x] * x.dtype.size for x in stored)
        rows = min(CHUNK_BYTES // each, most) if each else most
        return min(self._rows, max(rows // CHUNK_ROWS, 1) * CHUNK_ROWS)

    def _suits_stairs(self) -> bool:
        clipped = [own for own in self.passes if any(x.clip is not None for x in own.steps)]
        if self.inside or not clipped or min(self._rows, self.chunk) <= CHUNK_ROWS:
            return False
        if any(first % CHUNK_ROWS for _, _, first, _ in self._chunks(self._room)):
            return False
        return all(_follows_stairs(own, tf32=self._tf32) for own in clipped)

    def _block_routine(self) -> Routine:
        written, phases = {x for job in self.inside for x in job.own.written}, []
        for job in self.inside:
            members = self._members(job, written)
            # What sums over the rows reads a whole chunk, so all its blocks stop at its end.
            clips = [None if self.launch.sequential else step.clip for step in job.own.steps]
            tails = [step.tail for step in job.own.steps]
            phases.append((job.routine(members), tuple(zip(members, clips, tails, strict=True))))
        routine = blocks_routine(tuple(phases), self._outer + 1, self.block_rows)
        return replace(routine, shared=self.in_shared.size)

    def _global_scratch(self) -> Arena:
        stored = [buffer for buffer in self._pitches if buffer not in self.in_shared.offsets]
        last, rows = len(self.jobs), self._positions * self.chunk
        spares = {
            spare: (job.spare, (0, last) if _accumulates(job.own) else (k, k))
            for k, (job, spare) in enumerate(zip(self.jobs, self._spares, strict=True))
            if job.spare
        }
        if self.inside:  # Its blocks are at different passes at one time.
            sizes = {x: rows * self._pitches[x] * x.dtype.size for x in stored}
            return self._placed([], [], 0, spares | {x: (n, (0, last)) for x, n in sizes.items()})
        return self._placed(self.passes, stored, rows, spares)

    def _placed(
        self,
        passes: Sequence[Pass],
        buffers: Collection[Buffer],
        rows: int,
        others: Mapping[Buffer, tuple[int, Life]],
    ) -> Arena:
        """So many rows of each buffer. A row may take the place of the one that it is made from."""
        homes = _in_place(passes, buffers)
        sizes = {x: size for x, (size, _) in others.items()}
        alive = {x: life for x, (_, life) in others.items()}
        for number, own in enumerate(passes):
            for home in (homes[slot.buffer] for _, slot, _ in own.uses() if slot.buffer in homes):
                sizes[home] = rows * self._pitches[home] * home.dtype.size
                alive[home] = alive.get(home, (number, number))[0], number
        arena = placed(sizes, alive)
        return Arena({**arena.offsets, **{x: arena.offsets[homes[x]] for x in buffers}}, arena.size)

    def tasks(self, dims: Dims, locate: Locate, scratch: Address) -> Iterator[Task]:
        """In order."""
        launch, spares = (
            self.launch,
            [scratch + self.scratch.offsets.get(x, 0) for x in self._spares],
        )
        lengths = [evaluate(n, dims) for n in launch.outer[: self._outer]]
        pieces, sums, current = self._pieces(dims), {}, 0
        for k, job in enumerate(self.jobs):
            if _accumulates(job.own):
                (step,) = job.own.steps
                nest = self._nest(step, dims, locate, scratch)
                sums[k] = Accumulation(job.kernel, nest, spares[k], pieces.count)
                yield from sums[k].tasks_before(0)

        def nests(job: Job, turn: Sequence[int], first: int, end: int) -> list[Nest]:
            own = [self._nest(step, dims, locate, scratch) for step in job.own.steps]
            for step, nest in zip(job.own.steps, own, strict=True):
                # A tail finds its own start on each stair.
                is_climbing = job.stairs(step) is not None
                clips = (job in self.jobs or bool(sums)) and not (is_climbing and step.tail)
                _narrow(nest, step, dims, turn, first, end, clips=clips)
                if is_climbing:
                    nest.extents[-1] = first
            return own

        for turn, piece, first, end in self._chunks(dims):
            if piece != current:
                yield from (task for own in sums.values() for task in own.tasks_before(piece))
                current = piece
            if self.block:
                parts = (x for job in self.inside for x in nests(job, turn, first, end))
                words = *lengths, end - first, *(word for part in parts for word in part.words)
                yield Task(
                    self.block, math.prod(lengths) * -((first - end) // self.block_rows), words
                )
            for k, (job, routine) in enumerate(zip(self.jobs, self.routines, strict=True)):
                own = nests(job, turn, first, end)
                if k in sums:
                    sums[k].redirect(own[0], piece)
                yield from job.tasks(routine, own, dims, spares[k])
        yield from (task for own in sums.values() for task in own.tasks_before(pieces.count))

    def _pieces(self, dims: Dims) -> Pieces:
        """Of the sums over the rows."""
        terms = math.prod(evaluate(n, dims) for n in self.launch.outer[self._outer :])
        terms *= evaluate(self.launch.rows, dims)
        cuts = [own.steps[0].cut for own in self.passes if _accumulates(own)]
        return [Pieces(1, terms, terms), *(pieces_of(cut, dims) for cut in cuts if cut)][-1]

    def _chunks(self, dims: Dims) -> Iterator[tuple[tuple[int, ...], int, int, int]]:
        """Each one's turn, its piece of the sums over the rows, its first row and its end."""
        turns = [range(evaluate(n, dims)) for n in self.launch.outer[self._outer :]]
        rows, pieces = evaluate(self.launch.rows, dims), self._pieces(dims)
        for number, turn in enumerate(itertools.product(*turns)):
            for start in range(0, rows, self.chunk or 1):
                done, end = number * rows, min(start + self.chunk, rows)
                for piece, first, stop in pieces.within(done + start, done + end):
                    yield turn, piece, first - done, stop - done

    def _nest(self, step: Step, dims: Dims, locate: Locate, scratch: Address) -> Nest:
        nest = Nest([evaluate(n, dims) for n in (*step.extents, step.slots[0].reach)], [], [])
        for slot in step.slots:
            strides = [evaluate(stride, dims) for stride in slot.strides]
            start: Word = 0
            if slot.buffer is None or not is_scratch(slot):
                start = locate(slot)
            elif slot.buffer in self._pitches:
                strides[step.row or 0] = size = self._pitches[slot.buffer]
                start = evaluate(slot.offset, dims) * slot.buffer.dtype.size
                if slot.buffer in self.in_shared.offsets:
                    start += self.in_shared.offsets[slot.buffer]
                else:
                    start, size = (
                        scratch + self.scratch.offsets[slot.buffer] + start,
                        size * self.chunk,
                    )
                    for axis in reversed(range(self._outer)):
                        strides[axis], size = size, size * evaluate(step.extents[axis], self._room)
            nest.starts.append(start)
            nest.strides.append(strides)
        return nest


def _narrow(
    nest: Nest, step: Step, dims: Dims, turn: Sequence[int], first: int, end: int, *, clips: bool
) -> None:
    """To one chunk of the rows, at whose first one the scratch starts."""
    if step.row is None:
        return
    reached = min(nest.extents[step.clip], end) if step.clip is not None and clips else None
    for k, slot in enumerate(step.slots):
        moved = 0
        if not is_scratch(slot):
            moved = sum(at * evaluate(x, dims) for at, x in zip(turn, slot.outer, strict=True))
            moved += first * nest.strides[k][step.row]
        if step.clip is not None and step.tail:
            moved += (reached or 0) * nest.strides[k][step.clip]
        nest.starts[k] += moved * (slot.buffer.dtype.size if slot.buffer else 1)
    nest.extents[step.row] = end - first
    if step.clip is not None and reached is not None:
        nest.extents[step.clip] = nest.extents[step.clip] - reached if step.tail else reached


def _accumulates(own: Pass) -> bool:
    return kernel_of(own.steps[0]).resumes


def _padded(pitch: int) -> int:
    """The two rows of a warp then lie in different banks of shared memory."""
    return pitch + 16 * (pitch > 0 and pitch % 32 == 0)


def _follows_stairs(own: Pass, *, tf32: bool) -> bool:
    step = own.steps[0]
    if own.form is Form.ALONE or any(x.row is None for x in own.steps):
        return False
    if own.form is not Form.TILES:
        return True
    job = Job(own, Nest([], [], []), 1, CHUNK_ROWS)
    sides = (job.axes.rows, job.axes.columns, job.axes.depth) if job.axes else ()
    return (step.row,) in sides and (step.clip,) in sides and bool(job.tiles(tf32=tf32))


def _suits_block(job: Job) -> bool:
    axes = product_axes(job.kernel)
    is_wide = axes and min(map(job.largest.count, (axes.columns, axes.depth))) > NARROW
    return job.pieces == 1 and not is_wide


def _in_place(passes: Sequence[Pass], buffers: Collection[Buffer]) -> dict[Buffer | None, Buffer]:
    """Each buffer's home: itself, or one whose element a lane last reads to make its own."""
    homes: dict[Buffer | None, Buffer] = {buffer: buffer for buffer in buffers}
    users: dict[Buffer | None, list[Step]] = {}
    for step, slot, _ in (use for own in passes for use in own.uses()):
        users.setdefault(slot.buffer, []).append(step)
    for own in (own for own in passes if own.form is Form.ROWS):
        reaches: dict[Buffer | None, set[object]] = {}
        for _, slot, reach in own.uses():
            reaches.setdefault(slot.buffer, set()).add(reach and reach[-1] and reach[1:])
        for step in own.steps:
            made, *read = (slot.buffer for slot in step.slots)
            writers = {id(x) for x in users[made] if x.slots[0].buffer is made}
            if not (made and made in homes and len(writers) == len(reaches[made]) == 1):
                continue
            for old in filter(None, read if all(reaches[made]) else ()):
                is_alike = old.dtype.size == made.dtype.size and reaches[old] == reaches[made]
                if old in homes and is_alike and users[old][-1] is step:
                    homes[made] = homes[old]
                    break
    return homes
