"""What a pass asks of the device: routines with their arguments, and the blocks they can use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.program import Step
from presk.backends.cuda import fused, products
from presk.backends.cuda.groups import Groups, group_routine, groups_of, part_words, table_of
from presk.backends.cuda.loops import in_lanes, kept_axes, kernel_of, product_axes
from presk.backends.cuda.nests import ONE_PIECE, Address, Nest, Word
from presk.backends.cuda.passes import LANES, Dims, Form, Pass, piece_count
from presk.backends.cuda.products import Tile
from presk.backends.cuda.source import Routine, prebuilt
from presk.backends.cuda.steps import Member, Space, Use, lone_routine
from presk.core.algebra import Scalar
from presk.data.nearest import Rounding
from presk.lowering.graph.expressions import Compute, Literal, Load, Value
from presk.lowering.graph.summation import Pieces
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import SCATTERS, Effect, Kernel, Operand, Output, Stride
from presk.types.formats import Format
from presk.types.polynomial import evaluate

# These four are those of the headers.
THREADS, FOLDED, PREFIX_BLOCK, VOTE_BYTES = 256, 32, 256, 4096
# Threads that keep a large device busy.
BUSY_THREADS = 1 << 16
# From this length a whole block chooses in one row.
LONG_CHOICE = 512


@dataclass(frozen=True)
class Task:
    routine: Routine
    blocks: int
    words: tuple[Word, ...]


def _task(routine: Routine, threads: int, *nests: Nest) -> Task:
    return Task(routine, -(-threads // THREADS), tuple(x for nest in nests for x in nest.words))


def members_of(
    own: Pass, spaces: Mapping[Buffer | None, Space], headers: Mapping[Buffer | None, Sequence[int]]
) -> tuple[Member, ...]:
    """`spaces` has what the kernel writes, and `headers` the packed weights."""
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
        holds_row = any("[k]" in (use.register or "") for use in uses)
        length = step.extents[-1] if holds_row else None
        assert isinstance(length, int | None)
        return Member(kernel_of(step), uses, step.cut is not None, length)

    return tuple(map(member, own.steps))


@dataclass(frozen=True, eq=False)
class Job:
    """A pass with all that the dimensions decide, but its arguments."""

    own: Pass
    # The first step at its largest.
    largest: Nest
    pieces: int
    tile: Tile | None
    groups: Groups | None

    @staticmethod
    def of(own: Pass, largest: Nest, dims: Dims, *, in_block: bool, tf32: bool) -> Job:
        step, tile = own.steps[0], None
        kernel, pieces = kernel_of(step), piece_count(step, dims)
        if own.form is Form.TILES and (axes := product_axes(kernel)):
            rows, columns, batch = map(largest.count, (axes.rows, axes.columns, axes.batch))
            batch *= 1 if kernel.resumes else pieces
            plain = products.tiles_for(_dtype(kernel), tf32=tf32)
            tiles = products.CORE_TILES if kernel.unit else plain
            tile = products.best_tile(tiles, rows, columns, batch, in_block=in_block)
        groups = None if in_block or step.clip is not None else groups_of(kernel)
        if groups and not groups.suits(largest, _matrices(step, groups, dims), step.extents):
            groups = None
        return Job(own, largest, pieces, tile, groups)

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
            return fused.rows_routine(members, self.own.common)
        if form is Form.POINTS:
            return fused.points_routine(members)
        if (
            kernel.effect in (Effect.ARGMAX, Effect.PICK)
            and self.largest.extents[-2] >= LONG_CHOICE
        ):
            sizes = len(kernel.operands), len(kernel.summed)
            return prebuilt("presk_choose_in_rows", *sizes, VOTE_BYTES)
        return lone_routine(members[0])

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
        elif kernel.effect in SCATTERS:
            # The classes of rows are a power of two, so that a mask finds a row's.
            wanted = min(nest.extents[-1], BUSY_THREADS // outputs)
            pieces = 1 << max(wanted.bit_length() - 1, 0), 0, 0, 1
        if self.tile and (axes := product_axes(kernel)):
            rows, columns, batch = map(nest.count, (axes.rows, axes.columns, axes.batch))
            threads = batch * self.tile.count(rows, columns) * THREADS
        elif routine.shared:
            threads = outputs * THREADS
        else:
            threads = outputs * (LANES if self.own.form is Form.ROWS or in_lanes(kernel) else 1)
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
    routine = fused.points_routine((Member(fill, (Use(Space.GLOBAL),)),))
    return _task(routine, nest.count(axes), Nest([*extents, 1], nest.starts, [[*strides, 0]]))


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
    routine = fused.points_routine((Member(kernel, (Use(Space.GLOBAL), Use(Space.CONSTANT))),))
    nest = Nest([count, 1], [Address(0, target), Address(0, source)], [[1, 0]] * 2)
    return _task(routine, count, nest)


def _scanning(dtype: Format, nest: Nest, totals: Address) -> Iterator[Task]:
    """The blocks' totals, the scan of those in place, and then the blocks."""
    rank, blocks = len(nest.extents) - 1, -(-nest.extents[-2] // PREFIX_BLOCK)
    count = nest.count(range(rank - 1)) * blocks
    own = Nest(nest.extents, [*nest.starts, totals], [*nest.strides, [0] * (rank + 1)])
    adding, scanning = (
        _task(prebuilt(f"presk_scan_blocks<{dtype.c_type}, {flag}>", 3, rank), count, own)
        for flag in ("true", "false")
    )
    if blocks > 1:
        yield adding
        above = Nest([count // blocks, blocks, 1], [totals, totals], [[blocks, 1, 0]] * 2)
        yield from _scanning(dtype, above, totals + count * dtype.size)
    yield scanning
