"""The host program of an entry. Lengths, strides and offsets are polynomials in its dimensions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from presk.backends.cpu.layout.decisions import Layout
from presk.backends.cpu.layout.ir import Loops
from presk.backends.cpu.layout.launches import LaunchLayout
from presk.backends.cpu.layout.rules import Geometry
from presk.lowering.graph.expressions import Load
from presk.lowering.graph.graph import Loop, Origin
from presk.lowering.graph.indexing import Sizes
from presk.lowering.graph.scalars import HostScalar
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import SCATTERS, Kernel
from presk.lowering.schedule.windows import Counter, Windows, windows_of
from presk.types.formats import Format
from presk.types.polynomial import Size, evaluate, product
from presk.types.units import IntegerDots, TensorCore, Unit

if TYPE_CHECKING:
    from presk.backends.cpu.compressed import InPlace
    from presk.backends.cpu.packing import Packing


@dataclass(frozen=True)
class Product:
    """The prebuilt `c = a · b` over the axes (rows, columns, depth), inside any further axes.

    Each output is one chain of fused multiply-adds, which `resumes` from the value that it finds.
    With `packed`, `b` is a counter into the packed weights that one more operand holds.
    """

    dtypes: tuple[Format, Format, Format]
    resumes: bool = False
    packed: bool = False


@dataclass(frozen=True)
class Grouped(Product):
    """A product whose fourth operand chooses `b` from a table, for each row.

    With `terms` it scatters: that operand chooses `c` for each term, which is rounded to this type.
    """

    terms: Format | None = None


@dataclass(frozen=True)
class Collected(Product):
    """A long scatter of rows, over the columns and then the axes of its terms.

    It writes the result, and a list of the terms in order, and it reads the terms and the index.
    """


@dataclass(frozen=True)
class Emulated(Product):
    """A product whose terms a tensor core adds. It never resumes, and packs its own panels."""

    unit: TensorCore = field(kw_only=True)


@dataclass(frozen=True)
class Dots(Product):
    """A product of int8 activations with a compressed matrix. It never resumes."""


@dataclass(frozen=True)
class Windowed(Product):
    """A product of windows, whose further axes may be a batch.

    Its last axes are the starts and the taps of so many `overlaps`, along which the results are
    added. Or else a factor is zero off so many `lattices`, which only saves time. Each has more
    operands, which `include/overlapped.h` and `include/phases.h` describe.
    """

    overlaps: int = 0
    # The narrow type to which each overlap rounds its terms.
    rounding: Format | None = None
    lattices: int = 0


def product_routine(
    dtypes: tuple[Format, Format, Format], unit: Unit | None, *, resumes: bool = False
) -> Product:
    assert not (unit and resumes)
    if isinstance(unit, IntegerDots):
        return Dots(dtypes)
    return Emulated(dtypes, unit=unit) if unit else Product(dtypes, resumes)


@dataclass(frozen=True)
class Pack:
    """The prebuilt copy of a product's right operand into panels, over (columns, depth)."""

    dtypes: tuple[Format, Format]
    packed: bool = False


@dataclass(frozen=True)
class Touch:
    """Reads a byte of each line of its first operand, over (runs, length), and writes nothing.

    Two counters follow: one that is positive if there is too much to read, and an element's size.
    """


Routine = Kernel | Product | Pack | Loops | Touch


@dataclass(frozen=True)
class Slot:
    """An operand of a step, in elements. Without a buffer it is a counter.

    `offset` may mention the indices of the loops around the launch. `strides` go with the step's
    extents, and `outer` with the launch's. A scratch buffer starts anew at each block's first row.
    `reach` is the length of the axis that the step's last stride walks.
    """

    buffer: Buffer | None
    offset: Size
    strides: Sizes
    outer: Sizes
    reach: Size = 1


@dataclass(frozen=True)
class Cut:
    """What a step needs to take a long sum in the pieces of `lowering/graph/summation.py`."""

    # The most terms of a piece.
    limit: int
    # The summed axes of the graph, which decide where the pieces lie.
    lengths: Sizes
    # The step's own axes that run through those terms, from the outermost.
    axes: tuple[int, ...]
    # Stands for a worker's memory in which the pieces' sums wait.
    stack: Buffer
    # If the step sums block after block, the first of the launch's outer axes that it sums along.
    outer: int | None = None


@dataclass(frozen=True)
class Step:
    """One routine of a launch, run on each block."""

    routine: Routine
    extents: Sizes
    # The routine's operands, those that it writes first.
    slots: tuple[Slot, ...]
    origins: tuple[Origin, ...]
    # The arithmetic operations of the whole launch's runs, the masked ones included.
    work: Size = 0
    # The extent that is cut into blocks.
    row: int | None = None
    # An extent that stops at the block's last row.
    clip: int | None = None
    # Whether that extent starts at the block's last row instead.
    tail: bool = False
    # It runs again only when one of so many outer positions has changed: with 0, only once.
    once: int | None = None
    # A product's right operand, as a `Pack` step left it.
    panels: Slot | None = None
    # The complete layout of a nest that a plan states.
    layout: Layout | None = None
    # How a sum that may be long is taken in pieces.
    cut: Cut | None = None
    # The lengths by which a plan tells its stage from the others of its site.
    stage_extents: Sizes = ()

    @property
    def written(self) -> tuple[Slot, ...]:
        if isinstance(self.routine, Kernel):
            return self.slots[: len(self.routine.outputs)]
        return self.slots[: 2 if isinstance(self.routine, Collected) else 1]

    def windows(self) -> Windows | None:
        """Those whose elements it scatters, if it does."""
        if not (isinstance(kernel := self.routine, Kernel) and kernel.effect in SCATTERS):
            return None
        counters = [
            None if x.buffer else Counter(x.offset, x.strides + x.outer) for x in self.slots
        ]
        summed = [axis for axis, is_summed in enumerate(kernel.summed) if is_summed]
        return windows_of(kernel.values[kernel.results[1]], counters, summed)

    @property
    def read(self) -> tuple[Slot, ...]:
        """With the written slots that it resumes from or updates in place."""
        routine, count = self.routine, len(self.written)
        if isinstance(routine, Kernel | Product) and routine.resumes:
            return self.slots
        values = routine.values if isinstance(routine, Kernel) else ()
        loaded = {value.operand for value in values if isinstance(value, Load)}
        return tuple(slot for k, slot in enumerate(self.slots) if k >= count or k in loaded)

    @property
    def in_turn(self) -> bool:
        return isinstance(self.routine, Kernel) and self.routine.resumes


@dataclass(frozen=True)
class Share:
    """How the workers share a launch that belongs to one nest with a planned layout.

    `axis` counts the launch's outer axes and then its rows, of which `unit` make one iteration of
    the split loop. Without it, the layout only limits the number of workers.
    """

    site: str
    layout: Layout
    nest: Geometry
    axis: int | None = None
    unit: Size = 1


@dataclass(frozen=True, eq=False)
class Launch:
    """For each position of the `outer` axes and each block of `rows`, the steps in order.

    One worker takes the last `sequential` axes in order, the rows being the very last. But if it
    runs `in_turns`, any worker takes the next block, and only the steps `in_turn` keep the order.
    The `prelude` packs operands for all the blocks.
    """

    outer: Sizes
    rows: Size
    sequential: int
    steps: tuple[Step, ...]
    prelude: tuple[Step, ...] = ()
    share: Share | None = None
    # What a plan states of its blocks and workers.
    layout: LaunchLayout | None = None

    @property
    def origins(self) -> tuple[Origin, ...]:
        return tuple(dict.fromkeys(origin for step in self.steps for origin in step.origins))

    @property
    def in_turns(self) -> bool:
        return any(step.in_turn for step in self.steps)

    @property
    def slots(self) -> Iterator[Slot]:
        return (slot for step in self.prelude + self.steps for slot in step.slots)


@dataclass(frozen=True, eq=False)
class Repeat:
    loop: Loop
    body: tuple[Launch | Repeat, ...]


@dataclass(frozen=True, eq=False)
class HostProgram:
    """`inputs` and `outputs` follow the leaves of the arguments and of the result.

    An output that is updated in place is the input's buffer.
    """

    body: tuple[Launch | Repeat, ...]
    inputs: tuple[Buffer | None, ...]
    outputs: tuple[Buffer | HostScalar, ...]
    scalars: tuple[HostScalar, ...]
    # Whether nests may share a launch.
    is_merged: bool = True
    # By leaf, the inputs that it takes packed.
    packings: Mapping[int, Packing | InPlace] = field(default_factory=dict)


def runs_of(loops: Sequence[Loop]) -> Size:
    """How often a call runs a launch that lies inside these loops."""
    return product(loop.count for loop in loops)


def launch_count(program: HostProgram, dims: Mapping[str, int]) -> int:
    """In one call."""
    return sum(evaluate(runs_of(loops), dims) for _, loops in launches(program.body))


def launches(body: Sequence[Launch | Repeat]) -> Iterator[tuple[Launch, tuple[Loop, ...]]]:
    """Each launch once, in order, with the loops around it from the outermost."""
    for item in body:
        if isinstance(item, Launch):
            yield item, ()
        else:
            yield from ((launch, (item.loop, *loops)) for launch, loops in launches(item.body))


def bytes_of(buffers: Iterable[Buffer | None]) -> Size:
    return sum((buffer.bytes for buffer in buffers if buffer), start=0)


def results_of(program: HostProgram) -> list[Buffer]:
    """The arrays that a call makes for its caller. One that is updated in place is an input."""
    return [x for x in program.outputs if isinstance(x, Buffer) and x.home is Home.OUTPUT]
