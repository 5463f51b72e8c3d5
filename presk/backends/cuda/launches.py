"""A host program at given dimensions, as launches with their arguments."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from presk.backends.cpu.arena import arena_of
from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.program import HostProgram, Launch, Repeat, Slot, Step, launches
from presk.backends.cuda import kernels
from presk.lowering.graph.expressions import Load
from presk.lowering.graph.summation import Pieces
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import Effect, Kernel, Operand, Output, Stride
from presk.types.formats import Format
from presk.types.polynomial import evaluate

# These three are those of `include/grid.h`.
THREADS, FOLDED, ALIGNMENT = 256, 32, 256
# A grid walks its work in strides, so more blocks than this gain nothing.
MOST_BLOCKS = 1 << 16
# Threads that keep a large device busy, and the blocks of a product that do.
BUSY_THREADS, BUSY_BLOCKS = 1 << 16, 256
# A product with fewer rows or columns gives each output a thread.
FEWEST_LINES = 8
TILE, LARGE_TILE = 64, 128


@dataclass(frozen=True)
class Address:
    """So many bytes into an argument or a result, or without one into the runner's block."""

    offset: int
    base: Buffer | None = None


@dataclass(frozen=True)
class Grid:
    """One launch of a kernel. `words` are its `presk_arguments`."""

    text: str
    blocks: int
    words: tuple[int | Address, ...]


@dataclass
class Block:
    size: int

    def take(self, size: int) -> int:
        start = -(-self.size // ALIGNMENT) * ALIGNMENT
        self.size = start + size
        return start


@dataclass(frozen=True)
class Memory:
    """Where the values in between lie in the block, which starts with the arena."""

    offsets: Mapping[Buffer, int]
    scalars: int
    # The sums of the pieces of whichever long sum is running.
    partials: int
    size: int


def memory_of(program: HostProgram, dims: Mapping[str, int]) -> Memory:
    arena = arena_of(program, dims)
    block = Block(arena.size)
    scalars = block.take(Format.F64.size * len(program.scalars))
    steps = (step for launch, _ in launches(program.body) for step in launch.steps)
    partials = block.take(max((_Shape(x, dims).partial_bytes for x in steps), default=0))
    return Memory(arena.offsets, scalars, partials, block.size)


def grids_of(
    program: HostProgram, dims: Mapping[str, int], memory: Memory, *, loops_once: bool = False
) -> Iterator[Grid]:
    """Every launch of a call in order, or with `loops_once`, those of each loop's first step."""
    values = dict(dims)

    def walk(items: Sequence[Launch | Repeat]) -> Iterator[Grid]:
        for item in items:
            if isinstance(item, Launch):
                yield from _grids(item.steps[0], values, memory)
                continue
            order = range(evaluate(item.loop.count, values))[:: -1 if item.loop.reverse else 1]
            for values[item.loop.index] in order[:1] if loops_once else order:
                yield from walk(item.body)

    return walk(program.body)


class _Shape:
    """A step's lengths at given dimensions."""

    def __init__(self, step: Step, dims: Mapping[str, int]) -> None:
        assert isinstance(step.routine, Kernel)
        self.kernel = kernel = step.routine
        self.extents = [evaluate(n, dims) for n in (*step.extents, step.slots[0].reach)]
        self.kept = kernels.kept_axes(kernel)
        self.outputs, terms = map(self.count, (self.kept, kernels.summed_axes(kernel)))
        self.pieces = pieces_of(step.cut, dims) if step.cut else Pieces(1, terms, terms)
        self.dtype = kernel.operands[0].dtype or Format.I64

    def count(self, axes: Sequence[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    @property
    def partial_bytes(self) -> int:
        return self.pieces.count * self.outputs * self.dtype.size * (self.pieces.count > 1)

    def work(self) -> tuple[str, int, int, int]:
        """The kernel's text, the parts of each output, the items, and the threads of an item."""
        kernel, parts = self.kernel, self.pieces.count
        axes = kernels.product_axes(kernel)
        if axes and min(self.count(axes.rows), self.count(axes.columns)) >= FEWEST_LINES:
            is_large = self.dtype is Format.F32 and self._tiles(axes, LARGE_TILE) >= BUSY_BLOCKS
            tile = LARGE_TILE if is_large else TILE
            return kernels.product_text(kernel, axes, tile), parts, self._tiles(axes, tile), THREADS
        if kernel.effect is Effect.SCATTER:
            # The classes of rows are a power of two, so that a mask finds a row's.
            wanted = min(self.extents[-1], BUSY_THREADS // self.outputs)
            parts = 1 << max(wanted.bit_length() - 1, 0)
        threads = kernels.LANES if kernels.in_lanes(kernel) else 1
        return kernels.kernel_text(kernel), parts, parts * self.outputs, threads

    def _tiles(self, axes: kernels.Axes, tile: int) -> int:
        down, across = (-(-self.count(lines) // tile) for lines in (axes.rows, axes.columns))
        return self.pieces.count * self.count(axes.batch) * down * across


def _grid(text: str, items: int, threads: int, *words: int | Address) -> Grid:
    return Grid(text, min(-(-items * threads // THREADS), MOST_BLOCKS), (items, *words))


_NO_PIECES = (1, 0, 0, 1, 0)


def _grids(step: Step, dims: Mapping[str, int], memory: Memory) -> Iterator[Grid]:
    def start(slot: Slot) -> int | Address:
        offset = evaluate(slot.offset, dims)
        if (buffer := slot.buffer) is None:
            return offset
        if buffer.home in (Home.INPUT, Home.OUTPUT):
            return Address(offset * buffer.dtype.size, buffer)
        base = memory.scalars if buffer.home is Home.SCALARS else memory.offsets[buffer]
        return Address(base + offset * buffer.dtype.size)

    shape = _Shape(step, dims)
    if not shape.outputs:
        return
    text, parts, items, threads = shape.work()
    pieces, partials = shape.pieces, Address(memory.partials)
    starts = [start(slot) for slot in step.slots]
    strides = [evaluate(stride, dims) for slot in step.slots for stride in slot.strides]
    cut = parts, pieces.line, pieces.piece, pieces.per_line, partials
    yield _grid(text, items, threads, *cut, *starts, *shape.extents, *strides)
    if pieces.count > 1:
        yield from _folding(shape, partials)
        yield _delivering(shape, partials, starts[0], strides)


def _folding(shape: _Shape, partials: Address) -> Iterator[Grid]:
    text, sums, apart = kernels.fold_text(shape.dtype), shape.pieces.count, shape.outputs
    while sums > 1:
        runs = -(-sums // FOLDED)
        items = runs * shape.outputs
        yield _grid(text, items, 1, *_NO_PIECES, partials, shape.outputs, sums, apart, 0)
        sums, apart = runs, apart * FOLDED


def _delivering(
    shape: _Shape, partials: Address, output: int | Address, strides: Sequence[int]
) -> Grid:
    """The copy of the first piece's sums, which are now the whole ones, to the output."""
    kept = shape.kept
    operands = (Operand(shape.dtype, (Stride.ANY,) * len(kept)),) * 2
    copy = Kernel(
        (Output(Effect.STORE, (0,)),), (False,) * len(kept), operands, (Load(shape.dtype, 1),)
    )
    dense = [shape.count(kept[k + 1 :]) for k in range(len(kept))]
    extents, own = ([numbers[axis] for axis in kept] for numbers in (shape.extents, strides))
    words = *_NO_PIECES, output, partials, *extents, 1, *own, 0, *dense, 0
    return _grid(kernels.kernel_text(copy), shape.outputs, 1, *words)
