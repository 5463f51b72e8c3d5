"""Where an entry runs. A device allocates, builds, runs, and counts its memory.

Other folders ask a device what it can do, and never for its name. Methods import what they need,
so that asking loads no backend, and no backend loads another's modules.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from presk.core.defined import check_defined
from presk.diag.activity import compiling
from presk.lowering.realize.realization import Quant, Realization
from presk.types.formats import Format
from presk.types.polynomial import evaluate, product

if TYPE_CHECKING:
    import numpy as np

    from presk.backends.cpu.compressed import InPlace
    from presk.backends.cpu.footprint import Footprint
    from presk.backends.cpu.layout.planned import Layouts
    from presk.backends.cpu.packing import Packing
    from presk.backends.cpu.program import HostProgram
    from presk.core.entry import Entry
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
