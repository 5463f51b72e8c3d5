"""A host program on a GPU. The host's arrays are copied in and out, and a GPU's used in place."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from presk.backends.cpu.program import HostProgram, launch_count, launches
from presk.backends.cuda.arrays import GpuArray
from presk.backends.cuda.driver import Gpu, Owned
from presk.backends.cuda.launches import Address, Block, Memory, grids_of, memory_of
from presk.backends.interrupts import uninterrupted
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.buffers import Buffer, Home

# A call with more launches, such as a long scan, issues them one by one.
LARGEST_GRAPH = 20_000
# The address of each argument and result, and under `None` that of the runner's block.
Bases = dict[Buffer | None, int]


@dataclass
class Prepared:
    """A graph holds addresses, so it is recorded when a call has those of the one before."""

    dims: Mapping[str, int]
    memory: Memory
    bases: Bases | None = None
    graph: Owned | None = None


class CudaRunner:
    """Keeps one block of the device's memory: the arena, and then the copies of host arrays."""

    def __init__(self, gpu: Gpu, program: HostProgram) -> None:
        self.gpu, self.program = gpu, program
        self._block: Owned | None = None
        self._size = 0
        steps = (step for launch, _ in launches(program.body) for step in launch.steps)
        self._written = {slot.buffer for step in steps for slot in step.written}

    def prepare(self, dims: Mapping[str, int]) -> Prepared:
        prepared = Prepared(dict(dims), memory_of(self.program, dims))
        with self.gpu.turn():
            self._reserve(prepared.memory.size)
            grids = grids_of(self.program, dims, prepared.memory, loops_once=True)
            self.gpu.load(grid.text for grid in grids)
        return prepared

    def growth(self, prepared: Prepared) -> int:
        """None of the host's memory. The device is asked for its own before each allocation."""
        return 0

    def _reserve(self, size: int) -> int:
        if self._block is None or size > self._size:
            self._block = None  # Let the old one go first.
            self._block, self._size = self.gpu.allocate(size, "the call"), size
        return int(self._block.handle)

    def run(
        self, prepared: Prepared, scalars: Array, leaves: list[Any], interruptible: bool
    ) -> None:
        gpu, program, block = self.gpu, self.program, Block(prepared.memory.size)
        pairs = zip((*program.inputs, *program.outputs), leaves, strict=True)
        # A result that is updated in place is its argument's buffer, whose array comes first.
        arrays = {x: leaf for x, leaf in reversed(list(pairs)) if isinstance(x, Buffer)}
        bases: Bases = {x: leaf.address for x, leaf in arrays.items() if isinstance(leaf, GpuArray)}
        copied = {x: block.take(leaf.nbytes) for x, leaf in arrays.items() if x not in bases}
        with gpu.turn(), nullcontext() if interruptible else uninterrupted():
            bases[None] = start = self._reserve(block.size)
            bases |= {buffer: start + offset for buffer, offset in copied.items()}
            gpu.upload(start + prepared.memory.scalars, scalars)
            for buffer in copied:
                if buffer.home is Home.INPUT:
                    gpu.upload(bases[buffer], arrays[buffer])
            self._launch(prepared, bases)
            for buffer in copied:
                if buffer in self._written:
                    gpu.download(arrays[buffer], bases[buffer])
            gpu.wait()

    def _launch(self, prepared: Prepared, bases: Bases) -> None:
        def launch_all() -> None:
            for grid in grids_of(self.program, prepared.dims, prepared.memory):
                words = [
                    bases[x.base] + x.offset if isinstance(x, Address) else x for x in grid.words
                ]
                self.gpu.launch(grid.text, grid.blocks, words)

        if bases != prepared.bases:
            prepared.graph = None
            prepared.bases = bases
        elif not prepared.graph and launch_count(self.program, prepared.dims) <= LARGEST_GRAPH:
            prepared.graph = self.gpu.record(launch_all)
        if prepared.graph:
            self.gpu.replay(prepared.graph)
        else:
            launch_all()
