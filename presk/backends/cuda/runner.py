"""A host program on a GPU: the arguments go in, the launches run, and the results come back."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from presk.backends.cpu.program import HostProgram, launch_count, launches
from presk.backends.cuda.driver import Gpu, Owned
from presk.backends.cuda.launches import Address, Memory, grids_of, memory_of
from presk.backends.interrupts import uninterrupted
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.buffers import Buffer, Home

# A call with more launches, such as a long scan, issues them one by one.
LARGEST_GRAPH = 20_000


@dataclass
class Prepared:
    dims: Mapping[str, int]
    memory: Memory
    # Dimensions that are met once, as a growing context's are, are not worth a graph.
    has_run: bool = False
    graph: Owned | None = None
    # The address of the block when the graph was recorded.
    recorded_at: int = 0


class CudaRunner:
    """Keeps one block of the device's memory between calls."""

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
        """None of the host's memory. `prepare` has asked the device for its own."""
        return 0

    def _reserve(self, size: int) -> int:
        if self._block is None or size > self._size:
            self._block = None  # Let the old one go first.
            self._block, self._size = self.gpu.allocate(size, "the call"), size
        return int(self._block.handle)

    def run(
        self, prepared: Prepared, scalars: Array, leaves: list[Any], interruptible: bool
    ) -> None:
        gpu, program, offsets = self.gpu, self.program, prepared.memory.offsets
        pairs = zip((*program.inputs, *program.outputs), leaves, strict=True)
        arrays = [(buffer, leaf) for buffer, leaf in pairs if isinstance(buffer, Buffer)]
        inputs = arrays[: sum(buffer is not None for buffer in program.inputs)]
        results = [(buffer, leaf) for buffer, leaf in arrays if buffer.home is Home.OUTPUT]
        with gpu.turn(), nullcontext() if interruptible else uninterrupted():
            start = self._reserve(prepared.memory.size)
            gpu.upload(start + prepared.memory.scalars, scalars)
            for buffer, array in inputs:
                gpu.upload(start + offsets[buffer], array)
            self._launch(prepared, start)
            for buffer, array in (*inputs, *results):
                if buffer in self._written:
                    gpu.download(array, start + offsets[buffer])
            gpu.wait()

    def _launch(self, prepared: Prepared, start: int) -> None:
        def launch_all() -> None:
            for grid in grids_of(self.program, prepared.dims, prepared.memory):
                words = [start + x.offset if isinstance(x, Address) else x for x in grid.words]
                self.gpu.launch(grid.text, grid.blocks, words)

        if prepared.graph is None or prepared.recorded_at != start:
            if not prepared.has_run or launch_count(self.program, prepared.dims) > LARGEST_GRAPH:
                prepared.has_run = True
                launch_all()
                return
            prepared.graph, prepared.recorded_at = self.gpu.record(launch_all), start
        self.gpu.replay(prepared.graph)
