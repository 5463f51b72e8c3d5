"""Where an entry runs. A device allocates, builds, runs, and counts its memory.

Other folders ask a device what it can do, and never for its name. Methods import what they need,
so that asking loads no backend, and no backend loads another's modules.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from presk.core.defined import check_defined
from presk.diag.activity import compiling
from presk.lowering.realize.realization import Quant, Realization
from presk.types import Binding
from presk.types.formats import Format
from presk.types.polynomial import evaluate, product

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
    from presk.core.entry import Entry
    from presk.core.evaluate import Tap
    from presk.core.ir import Core
    from presk.lowering.graph.elements import Array
    from presk.lowering.graph.trace import Trace
    from presk.lowering.realize.parameters import Storage

Backend = Literal["interp", "kernel", "native", "llvm"]
Dims = Mapping[str, int]
# Components of the result, a tuple, and the prepared arguments that they overwrite.
Updates = Mapping[int, int]
Progress = Callable[[float], None]

RESIDENT = object()
F64_BYTES = 8
# Kernels in one module, between two reports of progress.
BATCH = 64


class Executable(Protocol):
    """An entry on one device, at any values of its dimensions.

    Values have the structure of their types (see `presk.types.leaves`). A real tensor is an array
    of a storage type or, on the reference, of `mpfr` objects; indices and masks are int64; a key
    is 32 bytes; a hyperparameter is a Python number. The caller has checked shapes, index ranges
    and the entry's bounds.
    """

    def prepare(self, position: int, value: Any) -> Any:
        """A copy of an argument that stays on the device, which calls do not convert again."""

    def __call__(self, args: Sequence[Any], dims: Dims, out: Any = None) -> Any:
        """The result, each real in its storage type. `out` is an earlier result to write over.

        With `RESIDENT` in its place, the reals that have axes stay in the device's own memory.
        """


class Runner(Protocol):
    """A host program that a device has built. It may keep its arena between runs."""

    @property
    def program(self) -> HostProgram: ...

    def prepare(self, dims: Dims) -> Any: ...

    def growth(self, prepared: Any) -> int:
        """The bytes that a run would allocate, beyond those that earlier runs have left."""

    def run(self, prepared: Any, scalars: Array, leaves: list[Any], interruptible: bool) -> None:
        """`leaves` has the program's inputs and then its outputs."""


class Stages(Protocol):
    """What a device takes from the pipeline."""

    @property
    def entry(self) -> Entry: ...

    @property
    def realization(self) -> Realization: ...

    @property
    def differentiated(self) -> Core:
        """The program before `--opt`, which may drop an operation that is undefined."""

    @property
    def final(self) -> Core: ...

    @property
    def host_depends_on_dims(self) -> bool: ...

    def host(self, dims: Dims | None = None, updates: Updates | None = None) -> HostProgram: ...


class Device(ABC):
    name: ClassVar[Backend]
    # Whether it computes with reals of `bits` bits, and so has no types, buffers or launches.
    is_exact: ClassVar[bool] = False
    # Whether it runs compiled code, whose launches can be timed.
    builds_kernels: ClassVar[bool] = False
    # Whether it computes in the host's memory, as the exports to C and the plans do.
    is_cpu: ClassVar[bool] = True
    # Whether it reads matrices of reals faster once they are packed.
    packs_reals: ClassVar[bool] = False

    @property
    def exact_bits(self) -> int | None:
        """The precision at which an exact device reads its arguments."""
        return None

    def borrow(self, value: Any) -> Any:
        """A caller's value, with each array in the device's own memory as a `Resident`."""
        return value

    @abstractmethod
    def executable(
        self, stages: Stages, updates: Updates | None, progress: Progress | None
    ) -> Executable:
        """Kernels are built at the first call."""

    @abstractmethod
    def argument_memory(self, stages: Stages, dims: Dims, *, synthesized: bool) -> dict[str, int]:
        """The bytes of a call's arguments and result, by name. Synthesized reals start in f64."""

    @abstractmethod
    def working_memory(self, stages: Stages, dims: Dims) -> dict[str, int]:
        """What else a call holds at its peak."""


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


@dataclass(frozen=True)
class MachineDevice(Device):
    """Runs host programs. Unless a subclass says otherwise, the CPU's and in the host's memory."""

    # `None` means the cores that the process may use.
    threads: int | None = None
    # Whether a gradient keeps attention's scores, and does not compute them again.
    keeps_scores: ClassVar[bool] = True

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """A buffer that stays on the device between calls."""
        from presk.backends.memory import allocator

        return allocator(shape, dtype)(shape, dtype)

    def rows(self, buffer: Any, first: int, end: int) -> Any:
        """These positions of the first axis of a buffer from `allocate`, where they lie."""
        return buffer[first:end]

    def copy(self, target: Any, source: Any, part: tuple[slice, ...]) -> None:
        """Copies at least this part of one buffer to another of its shape."""
        target[part] = source[part]

    def hold(
        self, leaf: Any, how: Storage, path: str, packing: Packing | InPlace | None = None
    ) -> Any:
        """A copy of a leaf that stays on the device, as it is stored."""
        import numpy as np

        from presk.backends.arguments import AtRest, Forms, marked, stored
        from presk.data.compressed import Compressed

        if isinstance(leaf, bytes | Forms):
            return leaf
        if isinstance(how, Quant):
            return Forms(np.asarray(leaf), how, path)
        if isinstance(leaf, Compressed) and how is Format.F32:
            return Forms(leaf)
        converted = stored(leaf, how, path, packing)
        if not isinstance(converted, np.ndarray) or isinstance(converted, AtRest):
            return converted
        copy = self.allocate(converted.shape, converted.dtype)
        copy[...] = converted
        return marked(copy, how)

    def assemble(
        self, graph: Trace, updates: Mapping[int, int], *, merge: bool, layouts: Layouts | None
    ) -> HostProgram:
        """The device's own lowering, which only the pipeline calls. `updates` goes by leaf."""
        from presk.backends.cpu.assemble import assemble

        return assemble(graph, updates, merge=merge, layouts=layouts)

    def packed(self, program: HostProgram, weights: int = 0, least: int = 0) -> HostProgram:
        """The program that takes its integers, and its first `weights` inputs, as they rest here.

        Where a device has no packed form, integers are expanded to f32 before a call.
        """
        return program

    @abstractmethod
    def build(self, program: HostProgram, growing: str | None = None) -> Runner:
        """`growing` is a dimension that will be one longer at each run."""

    def require(self) -> object:
        """Refuses a device that this machine lacks."""
        return self

    def footprint(self, program: HostProgram, dims: Dims) -> Footprint:
        """What a call allocates, counted without building it."""
        from presk.backends.cpu.footprint import footprint

        return footprint(program, dims, self.threads)

    def listing(self, program: HostProgram, dims: Dims, inputs: Sequence[str]) -> str:
        """The kernels and launches as text. `inputs` names the leaves of the arguments."""
        from presk.backends.cpu.listing import show_program
        from presk.backends.cpu.planned import check_layouts

        check_layouts(program, dims, None)
        return show_program(program, dims, inputs)

    @property
    def builder(self) -> str:
        """All that decides what a kernel's text is built into."""
        return self.name

    def build_ahead(
        self, programs: Iterable[HostProgram], progress: Progress | None = None
    ) -> tuple[int, int]:
        """Builds many programs' kernels at once. Returns their number, and how many were new."""
        return 0, 0

    @abstractmethod
    def bytes_between(self, program: HostProgram, dims: Dims) -> int:
        """What a run takes beside its inputs and outputs."""

    def executable(
        self, stages: Stages, updates: Updates | None, progress: Progress | None
    ) -> Executable:
        from presk.backends.machine import LEAST_PACKED, Machine, require_room_to_build

        self.require()
        runners: dict[HostProgram, dict[int, Runner]] = {}

        def runner(dims: Dims, bound: int = 0) -> Runner:
            check_defined(stages.differentiated, stages.entry, dims)
            if (program := stages.host(dims, updates)) not in runners:
                if not runners and self.builds_kernels:
                    require_room_to_build(self, stages.entry, program, dims)
                if stages.host_depends_on_dims:
                    runners.clear()
            if bound not in (built := runners.setdefault(program, {})):
                packed = self.packed(program, bound, LEAST_PACKED)
                same = (x for x in built.values() if x.program.packings == packed.packings)
                built[bound] = next(same, None) or self.build(packed)
            return built[bound]

        def announced(dims: Dims, bound: int = 0) -> Runner:
            with nullcontext() if runners else compiling(stages.entry.name):
                return runner(dims, bound)

        return Machine(self, stages.entry, stages.realization, announced)

    def argument_memory(self, stages: Stages, dims: Dims, *, synthesized: bool) -> dict[str, int]:
        from presk.backends.cpu.program import bytes_of, results_of

        check_defined(stages.differentiated, stages.entry, dims)
        program = stages.host(dims)
        narrow = (x for x in program.inputs if x and x.dtype.size < F64_BYTES)
        originals = sum(evaluate(product(x.shape), dims) * F64_BYTES for x in narrow)
        return {
            "the arguments": evaluate(bytes_of(self.packed(program).inputs), dims),
            "the arguments in f64, as they are synthesized": originals * synthesized,
            "the result": evaluate(bytes_of(results_of(program)), dims),
        }

    def working_memory(self, stages: Stages, dims: Dims) -> dict[str, int]:
        return {"the values in between": self.bytes_between(stages.host(dims), dims)}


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
