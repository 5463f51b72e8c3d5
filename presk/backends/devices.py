"""The devices that there are, and the choice of one by its options.

Methods import what they need, so that choosing a device loads no backend.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from presk.backends.device import (
    F64_BYTES,
    Backend,
    Device,
    Dims,
    Executable,
    MachineDevice,
    Progress,
    Runner,
    Stages,
    Updates,
)
from presk.core.defined import check_defined
from presk.lowering.realize.realization import Quant
from presk.types import Binding
from presk.types.polynomial import evaluate

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    import numpy as np

    from presk.backends.cpu.compressed import InPlace
    from presk.backends.cpu.footprint import Footprint
    from presk.backends.cpu.layout.planned import Layouts
    from presk.backends.cpu.packing import Packing
    from presk.backends.cpu.program import HostProgram
    from presk.backends.cpu.toolchain import Toolchain
    from presk.backends.cuda.batch import Batch
    from presk.backends.cuda.driver import Gpu
    from presk.backends.cuda.products import Tiling
    from presk.core.evaluate import Tap
    from presk.lowering.graph.trace import Trace
    from presk.lowering.realize.parameters import Storage

# Kernels in one module, between two reports of progress.
BATCH = 64


@dataclass(frozen=True)
class ReferenceDevice(Device):
    """The reference interpreter. It overwrites no argument."""

    name = "interp"
    is_exact = True

    bits: int

    @property
    def exact_bits(self) -> int:
        return self.bits

    def executable(
        self,
        stages: Stages,
        updates: Updates | None = None,
        progress: Progress | None = None,
        tap: Tap | None = None,
    ) -> Executable:
        from presk.backends.exact import Reference
        from presk.backends.exact.executable import Exact

        reference = Reference(stages.final, stages.entry, self.bits, progress, tap=tap)
        return Exact(reference, stages.differentiated, stages.realization)

    def argument_memory(self, stages: Stages, dims: Dims, *, synthesized: bool) -> dict[str, int]:
        from presk.core.work import elements

        numbers = Binding.numbers(dims)
        count = sum(elements(numbers.type(parameter.type)) for parameter in stages.entry.parameters)
        return {"the arguments in f64": count * F64_BYTES}

    def working_memory(self, stages: Stages, dims: Dims) -> dict[str, int]:
        from presk.backends.exact.effort import estimate_bytes

        check_defined(stages.differentiated, stages.entry, dims)
        peak = estimate_bytes(stages.final, stages.entry, dims, self.bits)
        return {f"the reals at {self.bits} bits": peak}


class InterpreterDevice(MachineDevice):
    """The kernel interpreter, on NumPy. It keeps dense weights, and so checks the packed ones."""

    name = "kernel"

    def build(self, program: HostProgram, growing: str | None = None) -> Runner:
        from presk.backends.numpy.interpreted import Interpreted

        return Interpreted(program)

    def bytes_between(self, program: HostProgram, dims: Dims) -> int:
        from presk.backends.numpy.interpreted import working_bytes

        return self.footprint(program, dims).arena + working_bytes(program, dims)


class NativeDevice(MachineDevice):
    """Generated kernels on the CPU's threads, built by the system's C compiler."""

    packs_reals = True
    name: ClassVar[Backend] = "native"
    builds_kernels = True
    needs_clang: ClassVar[bool] = False

    @property
    def toolchain(self) -> Toolchain:
        from presk.backends.cpu.toolchain import toolchain

        return toolchain(clang=self.needs_clang)

    @property
    def builder(self) -> str:
        return self.toolchain.identity

    def packed(self, program: HostProgram, weights: int = 0, least: int = 0) -> HostProgram:
        from presk.backends.cpu.packing import packed_program

        return packed_program(program, weights, least)

    def build(self, program: HostProgram, growing: str | None = None) -> Runner:
        from presk.backends.cpu.growing import Growing
        from presk.backends.cpu.native import Native

        if growing:
            return Growing(program, self.threads, growing, clang=self.needs_clang)
        return Native(program, self.threads, clang=self.needs_clang)

    def build_ahead(
        self, programs: Iterable[HostProgram], progress: Progress | None = None
    ) -> tuple[int, int]:
        from presk.backends.cpu import cache
        from presk.backends.cpu.native import kernels_of, text_of, usable_cores

        texts = dict.fromkeys(text_of(x) for program in programs for x in kernels_of(program))
        tools = self.toolchain
        missing = cache.missing(tools, list(texts))
        for first in range(0, len(missing), BATCH):
            cache.addresses(tools, missing[first : first + BATCH], self.threads or usable_cores())
            if progress:
                progress(min(1.0, (first + BATCH) / len(missing)))
        return len(texts), len(missing)

    def bytes_between(self, program: HostProgram, dims: Dims) -> int:
        taken = self.footprint(program, dims)
        return taken.arena + taken.scratch


class ClangDevice(NativeDevice):
    name = "llvm"
    needs_clang = True


@dataclass(frozen=True)
class CudaDevice(MachineDevice):
    """An NVIDIA GPU."""

    ordinal: int = 0
    tiling: Tiling | None = None
    name: ClassVar[Backend] = "native"
    builds_kernels = True
    is_cpu = False
    keeps_scores = False

    def assemble(
        self, graph: Trace, updates: Mapping[int, int], *, merge: bool, layouts: Layouts | None
    ) -> HostProgram:
        from presk.backends.cuda.lowering import assemble

        return assemble(graph, updates, merge=merge)

    def packed(self, program: HostProgram, weights: int = 0, least: int = 0) -> HostProgram:
        from presk.backends.cuda.packing import packed_program

        return packed_program(program)

    def require(self) -> Gpu:
        from presk.backends.cuda.driver import gpu_at

        return gpu_at(self.ordinal)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        from presk.backends.cuda.arrays import GpuArray

        return GpuArray.empty(self.require(), shape, dtype)

    def rows(self, buffer: Any, first: int, end: int) -> Any:
        from presk.backends.cuda.arrays import GpuArray

        address = buffer.address + first * (buffer.nbytes // buffer.shape[0])
        return GpuArray(buffer.gpu, (end - first, *buffer.shape[1:]), buffer.dtype, address, buffer)

    def copy(self, target: Any, source: Any, part: tuple[slice, ...]) -> None:
        with (gpu := self.require()).turn():
            gpu.copy(target.address, source.address, source.nbytes)

    def hold(
        self, leaf: Any, how: Storage, path: str, packing: Packing | InPlace | None = None
    ) -> Any:
        import numpy as np

        from presk.backends.arguments import Forms, stored
        from presk.backends.cuda.arrays import GpuArray

        if not how or isinstance(leaf, Forms):
            return np.array(leaf, np.int64) if isinstance(leaf, np.ndarray) else leaf
        place = partial(GpuArray.holding, self.require(), how=how)
        if isinstance(how, Quant):
            return Forms(np.asarray(leaf), how, path, place)
        return place(stored(np.asarray(leaf), how, path))

    def borrow(self, value: Any) -> Any:
        from presk.backends.cuda.arrays import borrowed

        return borrowed(self.require(), value)

    @staticmethod
    def count() -> int:
        from presk.backends.cuda.driver import count

        return count()

    def build(self, program: HostProgram, growing: str | None = None) -> Runner:
        from presk.backends.cuda.runner import CudaRunner

        return CudaRunner(self.require(), program, growing, self.tiling)

    def bytes_between(self, program: HostProgram, dims: Dims) -> int:
        """None of the host's. The runner asks the device for room before it builds anything."""
        return 0

    def listing(self, program: HostProgram, dims: Dims, inputs: Sequence[str]) -> str:
        from presk.backends.cuda.listing import show_program

        return show_program(self.packed(program), dims)

    def footprint(self, program: HostProgram, dims: Dims) -> Footprint:
        """The whole device is one worker."""
        from presk.backends.cpu.footprint import Footprint
        from presk.backends.cpu.program import bytes_of, results_of
        from presk.backends.cuda.launches import Grids

        grids, ends = Grids(program, dims), (program.inputs, results_of(program))
        inputs, outputs = (evaluate(bytes_of(buffers), dims) for buffers in ends)
        return Footprint(inputs, outputs, grids.arena.size, 1, grids.size - grids.arena.size)

    def batched(self) -> AbstractContextManager[Batch]:
        """The calls inside run when it ends, as one graph."""
        from presk.backends.cuda.batch import batched

        return batched(self.require())


_MACHINES: dict[Backend, Callable[[int | None], MachineDevice]] = {
    "kernel": InterpreterDevice,
    "native": NativeDevice,
    "llvm": ClangDevice,
}


def device_of(
    backend: Backend, threads: int | None = None, bits: int = 256, gpu: int | None = None
) -> Device:
    is_reference = backend == ReferenceDevice.name
    return ReferenceDevice(bits) if is_reference else machine_of(backend, threads, gpu)


def machine_of(
    backend: Backend, threads: int | None = None, gpu: int | None = None
) -> MachineDevice:
    """The reference has no launches, so those that are shown or counted for it are native ones."""
    if gpu is not None and backend == CudaDevice.name:
        return CudaDevice(ordinal=gpu)
    return _MACHINES.get(backend, NativeDevice)(threads)
