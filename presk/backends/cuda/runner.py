"""A host program on a GPU. The host's arrays are copied in and out, and a GPU's used in place."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from presk.backends.cpu.program import HostProgram, launches
from presk.backends.cuda.arrays import GpuArray
from presk.backends.cuda.batch import Batch, Replay, Run
from presk.backends.cuda.driver import Clock, Gpu, Owned
from presk.backends.cuda.launches import Block, Grids
from presk.backends.cuda.loops import kernel_of
from presk.backends.cuda.nests import Own
from presk.backends.cuda.passes import power_above
from presk.backends.cuda.products import CHIPS, Tiling
from presk.backends.cuda.table import Line, Table
from presk.backends.interrupts import uninterrupted
from presk.diag.warning import warn
from presk.lowering.graph.elements import Array
from presk.lowering.graph.summation import ROW_PIECE
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.incremental import NEW

# A call with more grids, such as a long scan, is issued so many at a time, and is no graph.
LARGEST_GRAPH = 20_000
# The lengths of a growing context up to this one share a graph, and then those up to each double.
SHORTEST = 256


@dataclass(frozen=True)
class Prepared:
    dims: Mapping[str, int]
    grids: Grids
    # Without it, the call is too long to keep.
    table: Table | None
    # Of the runner's block, before the copies of host arrays.
    size: int
    replay: Replay = field(default_factory=Replay)
    # If the table serves several lengths, and this one's distance from the longest.
    line: Line | None = None
    shorter: int = 0


class CudaRunner:
    """Keeps one block of the device's memory: the arena, and then the copies of host arrays.

    `growing` is a dimension that will be one longer at each run.
    """

    def __init__(
        self,
        gpu: Gpu,
        program: HostProgram,
        growing: str | None = None,
        tiling: Tiling | None = None,
    ) -> None:
        self.gpu, self.program, self._growing, self._tiling = gpu, program, growing, tiling
        self._block: Owned | None = None
        self._size = 0
        steps = [step for launch, _ in launches(program.body) for step in launch.steps]
        for chip in sorted({unit.chip for step in steps if (unit := kernel_of(step).unit)}):
            if CHIPS[chip] != gpu.architecture:
                own = f"cuda:{gpu.ordinal} is sm_{gpu.architecture}"
                warn(f"{own}, so it emulates the unit `{chip}`: the same bits, but more slowly")
        self._written = {slot.buffer for step in steps for slot in step.written}
        # Each buffer's leaf. A result that is updated in place is its argument, which comes first.
        leaves = reversed(list(enumerate((*program.inputs, *program.outputs))))
        self._leaves = {x: number for number, x in leaves if isinstance(x, Buffer)}
        self._longest: Prepared | None = None
        self._walls: Array | None = None

    def prepare(self, dims: Mapping[str, int]) -> Prepared:
        if self._growing and dims[NEW] == 1:
            length = dims[self._growing]
            first, last = _window(length)
            room = {**dims, self._growing: last}
            if self._longest is None or self._longest.dims != room:
                self._longest = self._prepared(room, first)
            if (own := self._longest).line:
                parts = own.grids, own.table, own.size, own.replay, own.line
                return Prepared(dict(dims), *parts, last - length)
        return self._prepared(dims)

    def _prepared(self, dims: Mapping[str, int], shortest: int | None = None) -> Prepared:
        grids = Grids(self.program, dims, tiling=self._tiling)
        block, line = Block(grids.size), None
        table: Table | None = Table.of(islice(grids.at(dims), LARGEST_GRAPH + 1))
        if table is None or len(table.entries) > LARGEST_GRAPH:
            table = None
        elif shortest is not None and (name := self._growing):
            others = (Table.of(grids.at({**dims, name: n})) for n in (dims[name] - 1, shortest))
            span, at = dims[name] - shortest, block.take(table.words.nbytes)
            if (line := Line.of(table, next(others), next(others), span, at)) is None:
                return Prepared(dict(dims), grids, None, 0)
            table = line.table
        with self.gpu.turn():
            self._reserve(block.size)
            self.gpu.load((x.text for x in table.entries) if table else grids.texts())
        return Prepared(dict(dims), grids, table, block.size, line=line)

    def growth(self, prepared: Prepared) -> int:
        """None of the host's memory. The device is asked for its own before each allocation."""
        return 0

    def _reserve(self, size: int) -> int:
        if self._block is None or size > self._size:
            self._block = None  # Let the old one go first.
            self._block, self._size = self.gpu.allocate(size, "the call"), size
        return int(self._block.handle)

    @contextmanager
    def clocks(self, walls: Array) -> Iterator[None]:
        """Runs add each launch's nanoseconds on the device to `walls`. Launches then run apart."""
        self._walls = walls
        try:
            yield
        finally:
            self._walls = None

    def run(
        self,
        prepared: Prepared,
        scalars: Array,
        leaves: list[Any],
        interruptible: bool,
        clock: Clock | None = None,
    ) -> None:
        """A `clock` gets the device's own time for the grids."""
        gpu = self.gpu
        with gpu.turn(), uninterrupted() if not (interruptible or gpu.batch) else nullcontext():
            if self._walls is not None:
                grids = Grids(self.program, prepared.dims, apart=True, tiling=self._tiling)
                gpu.load(grids.texts())
                prepared = Prepared(prepared.dims, grids, None, grids.size)
            batch = gpu.batch or Batch(gpu, self._walls)
            batch.add(self._staged(prepared, scalars, leaves, batch))
            if batch is not gpu.batch:
                batch.finish(clock)

    def _staged(self, prepared: Prepared, scalars: Array, leaves: list[Any], batch: Batch) -> Run:
        """The run, with its arguments on their way."""
        gpu, block, copied = self.gpu, Block(prepared.size), {}
        bases: dict[Buffer | Own, int] = {Own.STOP: batch.stop}
        for buffer, number in self._leaves.items():
            leaf = leaves[number]
            if address := leaf.address if type(leaf) is GpuArray else batch.address_of(leaf):
                bases[buffer] = address
            else:
                copied[buffer] = leaf, block.take(leaf.nbytes)
        bases[Own.BLOCK] = start = self._reserve(block.size)
        results = []
        for buffer, (leaf, offset) in copied.items():
            bases[buffer] = start + offset
            if buffer.home is Home.INPUT:
                gpu.upload(start + offset, leaf)
            if buffer in self._written:
                results.append((leaf, start + offset))
        gpu.upload(start + prepared.grids.scalars, scalars)
        if prepared.line:
            at = start + Block(prepared.grids.size).take(0)
            gpu.upload(at, prepared.line.words(bases, prepared.shorter))
        return Run(prepared.table or partial(_tables, prepared), bases, results, prepared.replay)


def _tables(prepared: Prepared) -> Iterator[Table]:
    grids = prepared.grids.at(prepared.dims)
    while (table := Table.of(islice(grids, LARGEST_GRAPH))).entries:
        yield table


def _window(length: int) -> tuple[int, int]:
    """The lengths that share a graph with this one. A sum over any of them has as many pieces."""
    if length > ROW_PIECE:
        last = -(-length // ROW_PIECE) * ROW_PIECE
        return last - ROW_PIECE + 1, last
    last = max(SHORTEST, power_above(length))
    return 1 if last == SHORTEST else last // 2 + 1, last
