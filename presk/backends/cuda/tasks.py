"""What a pass asks of the device: routines with their arguments, and the blocks they can use."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.program import Step
from presk.backends.cuda import fused, products
from presk.backends.cuda.groups import Groups, group_routine, groups_of, part_words, table_of
from presk.backends.cuda.lone import Walk, lone_routine
from presk.backends.cuda.loops import (
    Axes,
    in_lanes,
    kept_axes,
    kernel_of,
    product_axes,
    scatters_whole_rows,
    summed_axes,
)
from presk.backends.cuda.nests import ONE_PIECE, Address, Nest, Word
from presk.backends.cuda.passes import LANES, WARP, Dims, Form, Pass, piece_count, power_above
from presk.backends.cuda.products import Tile
from presk.backends.cuda.source import Routine, prebuilt
from presk.backends.cuda.steps import Member, Pace, Space, Stairs, Use
from presk.core.algebra import Scalar
from presk.data.nearest import Rounding
from presk.lowering.graph.expressions import Compute, Literal, Load, Value
from presk.lowering.graph.summation import Pieces
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import IN_LANES, SCATTERS, Effect, Kernel, Operand, Output, Stride
from presk.types.formats import Format
from presk.types.polynomial import evaluate

# These five are those of the headers.
THREADS, FOLDED, SCANNED, PREFIX_BLOCK, VOTE_BYTES = 256, 32, 32, 256, 4096
# Threads that keep a large device busy.
BUSY_THREADS = 1 << 16
# From this length a whole block chooses in one row.
LONG_CHOICE = 512
# From so many points a thread takes several, which share the work of finding their place.
MANY_POINTS, POINTS_AHEAD = 1 << 18, 4
# It takes more of them as long as it then computes no more values than this.
POINT_VALUES = 128
# By the least length of the last loop, the threads that then stand side by side along it.
POINT_RUNS = {96: WARP, 48: LANES}
# The loads that a thread of a sum has on their way at a time.
SUM_LOADS = 32
# A sum of no more terms, such as over a window, is compiled for its lengths.
FEW_TERMS = 64


@dataclass(frozen=True)
class Task:
    routine: Routine
    blocks: int
    words: tuple[Word, ...]


def _task(routine: Routine, threads: int, *nests: Nest) -> Task:
    return Task(routine, -(-threads // THREADS), tuple(x for nest in nests for x in nest.words))


@dataclass(frozen=True, eq=False)
class Job:
    """A pass with all that the dimensions decide, but its arguments."""

    own: Pass
    # The first step at its largest.
    largest: Nest
    pieces: int
    # The height of the stairs at which its steps stop, or 0.
    stair: int
    tile: Tile | None = None
    groups: Groups | None = None

    @staticmethod
    def of(own: Pass, largest: Nest, stair: int, *, in_block: bool, tf32: bool) -> Job:
        step, dims = own.steps[0], own.dims
        job, kernel = Job(own, largest, piece_count(step, dims), stair), kernel_of(step)
        if own.form is Form.TILES and (axes := job.axes):
            rows, columns, batch = map(largest.count, (axes.rows, axes.columns, axes.batch))
            batch *= 1 if kernel.resumes else job.pieces
            tile = products.best_tile(job.tiles(tf32=tf32), rows, columns, batch, in_block=in_block)
            return replace(job, tile=replace(tile, stages=2) if in_block else tile)
        groups = None if in_block or step.clip is not None else groups_of(kernel)
        if groups and groups.suits(largest, _matrices(step, groups, dims), step.extents):
            return replace(job, groups=groups)
        return job

    def stairs(self, step: Step) -> Stairs | None:
        if not self.stair or step.clip is None or step.row is None:
            return None
        return Stairs(self.stair, step.row, step.clip, step.tail)

    @property
    def axes(self) -> Axes | None:
        stairs = self.stairs(self.own.steps[0])
        return product_axes(self.kernel, (stairs.row, stairs.column) if stairs else ())

    def tiles(self, *, tf32: bool) -> list[Tile]:
        """Those that it can have. None crosses a stair."""
        stair = self.stair if self.stairs(self.own.steps[0]) else 0
        tiles = products.tiles_for(self.kernel, tf32=tf32)
        return [tile for tile in tiles if stair % tile.rows == stair % tile.columns == 0]

    def members(
        self, spaces: Mapping[Buffer | None, Space], headers: Mapping[Buffer | None, Sequence[int]]
    ) -> tuple[Member, ...]:
        """`spaces` has what the kernel writes, and `headers` the packed weights."""
        own = self.own
        names = {reach: f"r{k}{'[k]' * bool(reach[-1])}" for k, reach in enumerate(own.registers)}

        def member(step: Step) -> Member:
            uses = tuple(
                Use(
                    Space.REGISTERS
                    if x.buffer in own.unstored
                    else spaces.get(x.buffer, Space.CONSTANT),
                    names.get(own.reach(step, k) or ()),
                    tuple(headers.get(x.buffer, ())),
                )
                for k, x in enumerate(step.slots)
            )
            held = own.share(step) if any("[k]" in (use.register or "") for use in uses) else 0
            last = step.extents[-1] if held and step.clip is None else None
            length = last if isinstance(last, int) else None
            is_cut = step.cut is not None
            return Member(kernel_of(step), uses, is_cut, held, length, self.stairs(step))

        return tuple(map(member, own.steps))

    @cached_property
    def pace(self) -> Pace:
        own, nest = self.own, self.largest
        if own.form is Form.ROWS:
            longest = max(own.share(step) for step in own.steps if own.is_in_lanes(step))
            return Pace(own.width, min(power_above(longest), 8))
        if own.form is Form.POINTS:
            return _pace_of_points(nest, sum(len(kernel_of(x).values) for x in own.steps))
        return self.walk.pace

    @cached_property
    def walk(self) -> Walk:
        """Of a step that runs alone."""
        kernel, nest, step = self.kernel, self.largest, self.own.steps[0]
        summed, outputs = summed_axes(kernel), nest.count(kept_axes(kernel)) * self.pieces
        if step.windows() and len(summed) == 2:
            return Walk(Pace(), gathers=True)
        if not summed or kernel.effect not in (Effect.SUM, Effect.DOT, *IN_LANES):
            return Walk(Pace())
        terms = nest.count(summed) // max(self.pieces, 1)
        constants = tuple(x for axis in summed if isinstance(x := step.extents[axis], int))
        is_fixed = len(constants) == len(summed) and step.clip is None and not kernel.resumes
        lengths = constants if is_fixed and not step.cut and 0 < terms <= FEW_TERMS else ()
        width = 1 if not in_lanes(kernel) else WARP if terms >= 8 * WARP else LANES
        if width > 1 and lengths and terms <= WARP and outputs * LANES >= BUSY_THREADS:
            return Walk(Pace(1, LANES), lengths)
        # A long body would be compiled many times, and hides its loads' time by itself. Few threads
        # need more loads each, and have the registers.
        loads = SUM_LOADS * (1 if outputs * width >= BUSY_THREADS else 4)
        most, last = (
            min(max(loads // power_above(len(kernel.values)), 2), 32),
            step.extents[summed[-1]],
        )
        # The lanes must be where they started at each line's end.
        cut = pieces_of(step.cut, self.own.dims) if step.cut else Pieces(1, 0, 0)
        ends = (last, cut.line, cut.piece) if isinstance(last, int) and last >= 4 * width else ()
        is_even = bool(ends) and not any(x % min(width, LANES) for x in ends)
        by_lines = is_even and len(summed) > 1 and not lengths and step.clip is None
        if by_lines or is_fixed:  # Otherwise each new length would build a kernel.
            taken = nest.extents[summed[-1]] if by_lines else terms
            most = min(power_above(-(-taken // width)), most)
        return Walk(Pace(width, most), lengths, by_lines)

    @property
    def kernel(self) -> Kernel:
        return kernel_of(self.own.steps[0])

    @property
    def dtype(self) -> Format:
        return _dtype(self.kernel)

    @property
    def is_long_scan(self) -> bool:
        return self.kernel.effect is Effect.CUMSUM and self.largest.extents[-2] > PREFIX_BLOCK

    @property
    def spare(self) -> int:
        """The bytes of the pieces' sums, or of the blocks' totals at every level of a scan."""
        each = (self.pieces.bit_length() if self.kernel.resumes else self.pieces) * (
            self.pieces > 1
        )
        if self.is_long_scan:
            each = 2 * -(-self.largest.extents[-2] // PREFIX_BLOCK)
        return each * self.largest.count(kept_axes(self.kernel)) * _dtype(self.kernel).size

    def routine(self, members: tuple[Member, ...]) -> Routine:
        kernel, form = self.kernel, self.own.form
        if self.tile:
            return products.product_routine(members, self.tile)
        if self.groups:
            return group_routine(members[0], self.groups)
        if form is Form.ROWS:
            return fused.rows_routine(members, self.own.common, self.pace)
        if form is Form.POINTS:
            return fused.points_routine(members, self.pace)
        if self.is_long_scan:
            return _scanning_routine(self.dtype, len(kernel.summed), totals=False)
        if (
            kernel.effect in (Effect.ARGMAX, Effect.PICK)
            and self.largest.extents[-2] >= LONG_CHOICE
        ):
            sizes = len(kernel.operands), len(kernel.summed)
            return prebuilt("presk_choose_in_rows", *sizes, VOTE_BYTES)
        return lone_routine(members[0], self.walk)

    def tasks(
        self, routine: Routine, nests: Sequence[Nest], dims: Dims, spare: Address
    ) -> Iterator[Task]:
        """In order. An accumulating step has its pieces taken by the caller."""
        step, kernel, nest = self.own.steps[0], self.kernel, nests[0]
        kept = range(self.own.common) if self.own.form is Form.ROWS else kept_axes(kernel)
        if not (outputs := nest.count(kept)):
            return
        if self.is_long_scan:
            yield from _scanning(_dtype(kernel), nest, spare)
            return
        if self.groups:
            yield from self._grouped(self.groups, routine, nest, dims, spare)
            return
        pieces, summed = ONE_PIECE, nest
        if step.cut and self.pieces > 1 and not kernel.resumes:
            cut = pieces_of(step.cut, dims)
            if step.clip is not None and kernel.summed[step.clip]:
                cut = Pieces.of([nest.extents[step.clip]], step.cut.limit)
            if cut.count > 1:
                pieces = cut.count, cut.line, cut.piece, cut.per_line
                summed = in_pieces(nest, kernel, spare)
        elif self.walk.gathers:
            outputs *= nest.extents[-1]
        elif kernel.effect in SCATTERS:
            # The classes of rows are a power of two, so that a mask finds a row's.
            if scatters_whole_rows(kernel):
                outputs = -(-outputs // WARP) * WARP
            pieces = power_above(min(nest.extents[-1], BUSY_THREADS // outputs)), 0, 0, 1
        if self.tile and (axes := self.axes):
            rows, columns, batch = map(nest.count, (axes.rows, axes.columns, axes.batch))
            threads = batch * self.tile.count(rows, columns) * THREADS
        elif routine.shared:
            threads = outputs * THREADS
        elif self.own.form is Form.POINTS:
            threads = _threads_of_points(nest, self.pace)
        else:
            threads = outputs * self.pace.width
        yield _task(routine, pieces[0] * threads, replace(summed, pieces=pieces), *nests[1:])
        if summed is not nest:
            yield from folding(nest, kernel, spare, pieces[0])

    def _grouped(
        self, groups: Groups, routine: Routine, nest: Nest, dims: Dims, spare: Address
    ) -> Iterator[Task]:
        """A row's matrix changes with the turn, so each turn's part of each piece is a task."""
        step, depth, turns = self.own.steps[0], nest.count(groups.depth), nest.count(groups.turns)
        matrices, outputs = _matrices(step, groups, dims), nest.count(kept_axes(self.kernel))
        cut = pieces_of(step.cut, dims) if step.cut else Pieces(1, turns * depth, turns * depth)
        threads, before = groups.blocks(nest, matrices) * THREADS, -1
        for turn in range(turns):
            start = turn * depth
            for piece, first, end in [*cut.within(start, start + depth)] or [(0, 0, 0)]:
                sums = spare + piece * outputs * self.dtype.size
                own = in_pieces(nest, self.kernel, sums) if cut.count > 1 else nest
                part = part_words(
                    matrices, turn, first - start, end - start, resumes=piece == before
                )
                yield _task(routine, threads, own, part)
                before = piece
        if cut.count > 1:
            yield from folding(nest, self.kernel, spare, cut.count)


def _pace_of_points(nest: Nest, values: int) -> Pace:
    *loops, _ = nest.extents
    points, last = math.prod(loops), loops[-1] if loops else 1
    widths = [width for least, width in POINT_RUNS.items() if last >= least]
    if points < MANY_POINTS or not widths:
        return Pace()
    ahead, most = POINTS_AHEAD, min(last // WARP, points // BUSY_THREADS, POINT_VALUES // values)
    while 2 * ahead <= min(most, 16):
        ahead *= 2
    return Pace(widths[0], ahead)


def _threads_of_points(nest: Nest, pace: Pace) -> int:
    *outer, last = nest.extents[:-1] or [1]
    return math.prod(outer) * -(-last // (pace.width * pace.ahead)) * pace.width


def _storing(kernel: Kernel, nest: Nest) -> Task:
    """A kernel of the device's own, which writes its first operand."""
    uses = Use(Space.GLOBAL), *[Use(Space.CONSTANT)] * len(kernel.operands[1:])
    pace = _pace_of_points(nest, len(kernel.values))
    routine = fused.points_routine((Member(kernel, uses),), pace)
    return _task(routine, _threads_of_points(nest, pace), nest)


def _matrices(step: Step, groups: Groups, dims: Dims) -> int:
    return evaluate(step.slots[table_of(kernel_of(step), groups)].reach, dims)


def _dtype(kernel: Kernel) -> Format:
    return kernel.operands[0].dtype or Format.I64


def in_pieces(nest: Nest, kernel: Kernel, sums: Address) -> Nest:
    """The nest that leaves each piece's sums there."""
    strides = [nest.dense(kept_axes(kernel)), *nest.strides[1:]]
    return Nest(list(nest.extents), [sums, *nest.starts[1:]], strides)


def folding(nest: Nest, kernel: Kernel, sums: Address, count: int) -> Iterator[Task]:
    """The tree over the sums of `in_pieces`, whose last level goes to the nest's output."""
    kept = kept_axes(kernel)
    routine = prebuilt(f"presk_fold_pieces<{_dtype(kernel).c_type}>", 2, len(kept) + 1)
    extents, own, dense = (
        [x[k] for k in kept] for x in (nest.extents, nest.strides[0], nest.dense(kept))
    )
    outputs = apart = nest.count(kept)
    while count > 1:
        runs, read = -(-count // FOLDED), [apart * FOLDED, *dense, apart]
        target, written = (sums, read) if runs > 1 else (nest.starts[0], [0, *own, 0])
        yield _task(
            routine, runs * outputs, Nest([runs, *extents, count], [target, sums], [written, read])
        )
        count, apart = runs, apart * FOLDED


@dataclass(frozen=True)
class Accumulation:
    """A sum that chunk after chunk adds to. The sums of its pieces wait on a stack.

    Two that cover equally many pieces are added at once, which makes the tree of `folding`.
    """

    kernel: Kernel
    # The whole step.
    output: Nest
    stack: Address
    pieces: int

    def _place(self, depth: int) -> Address:
        size = self.output.count(kept_axes(self.kernel)) * _dtype(self.kernel).size
        return self.stack + depth * size

    def redirect(self, nest: Nest, piece: int) -> None:
        if self.pieces > 1:
            own = in_pieces(self.output, self.kernel, self._place(piece.bit_count()))
            nest.starts[0], nest.strides[0] = own.starts[0], own.strides[0]

    def tasks_before(self, piece: int) -> Iterator[Task]:
        """After the last piece, they leave the whole sum in the output."""
        is_over = piece == self.pieces
        lowest = 0 if is_over else piece.bit_count() - 1
        for depth in reversed(range(lowest, (piece - 1).bit_count()) if piece else ()):
            target = in_pieces(self.output, self.kernel, place := self._place(depth))
            yield from folding(
                self.output if is_over and not depth else target, self.kernel, place, 2
            )
        if not is_over:
            nest = Nest(self.output.extents, self.output.starts[:1], self.output.strides[:1])
            self.redirect(nest, piece)
            yield _zeroing(nest, self.kernel)


def _zeroing(nest: Nest, kernel: Kernel) -> Task:
    axes, dtype = kept_axes(kernel), _dtype(kernel)
    operand, zero = Operand(dtype, (Stride.ANY,) * len(axes)), Literal(dtype, (0.0).hex())
    fill = Kernel((Output(Effect.STORE, (0,)),), (False,) * len(axes), (operand,), (zero,))
    extents, strides = ([x[axis] for axis in axes] for x in (nest.extents, nest.strides[0]))
    return _storing(fill, Nest([*extents, 1], nest.starts, [[*strides, 0]]))


def converting(target: Buffer, source: Buffer, count: int) -> Task:
    """A narrow type is converted only from and to `f32`."""
    ends = source.dtype, target.dtype
    values: list[Value] = [Load(source.dtype, 1)]

    def cast(dtype: Format) -> None:
        if values[-1].dtype is not dtype:
            values.append(Compute(dtype, Scalar.CAST, (len(values) - 1,)))

    if source.dtype.is_narrow or target.format.is_narrow:
        cast(Format.F32)
    if target.emulated:
        values.append(Literal(Format.F32, float(Rounding(target.emulated).code).hex()))
        values.append(Compute(Format.F32, Scalar.NEAREST, (len(values) - 2, len(values) - 1)))
    cast(target.dtype)
    operands = tuple(Operand(dtype, (Stride.ONE,)) for dtype in reversed(ends))
    kernel = Kernel((Output(Effect.STORE, (len(values) - 1,)),), (False,), operands, tuple(values))
    starts: list[Word] = [Address(0, target), Address(0, source)]
    return _storing(kernel, Nest([count, 1], starts, [[1, 0]] * 2))


def _scanning_routine(dtype: Format, rank: int, *, totals: bool) -> Routine:
    function = f"presk_scan_blocks<{dtype.c_type}, {str(totals).lower()}>"
    return prebuilt(function, 3, rank, SCANNED * (PREFIX_BLOCK + 1) * dtype.size)


def _scanning(dtype: Format, nest: Nest, totals: Address) -> Iterator[Task]:
    """The blocks' totals, the scan of those in place, and then the blocks."""
    rank, blocks = len(nest.extents) - 1, -(-nest.extents[-2] // PREFIX_BLOCK)
    count = nest.count(range(rank - 1)) * blocks
    own = Nest(nest.extents, [*nest.starts, totals], [*nest.strides, [0] * (rank + 1)])
    adding, scanning = (
        _task(_scanning_routine(dtype, rank, totals=flag), -(-count // SCANNED) * THREADS, own)
        for flag in (True, False)
    )
    if blocks > 1:
        yield adding
        above = Nest([count // blocks, blocks, 1], [totals, totals], [[blocks, 1, 0]] * 2)
        yield from _scanning(dtype, above, totals + count * dtype.size)
    yield scanning
