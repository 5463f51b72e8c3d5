"""How a GPU sees a step's loops: which the threads share out, and which make a product."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeVar

from presk.backends.cpu.launch import step_of
from presk.backends.cpu.program import Launch, Slot, Step
from presk.lowering.graph.expressions import Fetch, Load
from presk.lowering.schedule.buffers import Home
from presk.lowering.schedule.ir import SCATTERS, Effect, Kernel, Operand, Stride

# These call a routine on their last loop, or on a key.
BY_ROWS = frozenset(
    {Effect.CUMSUM, Effect.ARGMAX, Effect.RANK, Effect.PICK, Effect.NORMAL, Effect.SPLIT_KEY}
)

_T = TypeVar("_T")


@dataclass(frozen=True)
class Axes:
    """The loops of a product. The first factor has the rows, and the second the columns."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]


def kernel_of(step: Step) -> Kernel:
    assert isinstance(step.routine, Kernel)
    return step.routine


def is_scratch(slot: Slot) -> bool:
    return slot.buffer is not None and slot.buffer.home is Home.SCRATCH


def parallel_axes(launch: Launch) -> int:
    """How many of the outer axes the threads share out. The host takes the others in turn."""
    return len(launch.outer) - max(launch.sequential - 1, 0)


def whole(step: Step, launch: Launch) -> Step:
    """The step with the launch's parallel axes as its first loops."""
    if any(is_scratch(slot) for other in launch.steps for slot in other.slots):
        step = _row_first(step)
    kernel, count = kernel_of(step), parallel_axes(launch)

    def operand(number: int) -> Operand:
        slot, own = step.slots[number], kernel.operands[number]
        outer = [Stride.ANY if is_scratch(slot) else step_of(x) for x in slot.outer[:count]]
        steps = (*outer, *own.steps)
        if step.cut and number == 0:
            # The pieces' sums may take the output's place, in another order.
            steps = tuple(x if x is Stride.ZERO else Stride.ANY for x in steps)
        return replace(own, steps=steps)

    operands = tuple(map(operand, range(len(step.slots))))
    return replace(
        step,
        routine=replace(kernel, summed=(False,) * count + kernel.summed, operands=operands),
        extents=launch.outer[:count] + step.extents,
        slots=tuple(
            replace(x, strides=x.outer[:count] + x.strides, outer=x.outer[count:])
            for x in step.slots
        ),
        row=None if step.row is None else step.row + count,
        clip=None if step.clip is None else step.clip + count,
    )


def _row_first(step: Step) -> Step:
    """Steps that hand rows on must agree on which loop the row is, whatever their layouts."""
    kernel, row = kernel_of(step), step.row
    if not row or kernel.summed[row]:
        return step

    def moved(items: tuple[_T, ...]) -> tuple[_T, ...]:
        return items[row], *items[:row], *items[row + 1 :]

    operands = tuple(replace(x, steps=moved(x.steps)) for x in kernel.operands)
    return replace(
        step,
        routine=replace(kernel, summed=moved(kernel.summed), operands=operands),
        extents=moved(step.extents),
        slots=tuple(replace(x, strides=moved(x.strides)) for x in step.slots),
        row=0,
        clip=None if step.clip is None else moved((*range(len(step.extents)),)).index(step.clip),
    )


def kept_axes(kernel: Kernel) -> list[int]:
    """The loops whose positions the threads share out."""
    if kernel.effect in BY_ROWS:
        return list(range(len(kernel.summed) - 1))
    return [axis for axis, is_summed in enumerate(kernel.summed) if not is_summed]


def summed_axes(kernel: Kernel) -> list[int]:
    return [axis for axis, is_summed in enumerate(kernel.summed) if is_summed]


def in_lanes(kernel: Kernel) -> bool:
    """Whether 16 threads take each output. Maxima that lie side by side have one each."""
    is_row = kernel.effect is Effect.MAXIMUM and kernel.summed[-1]
    return is_row or kernel.effect is Effect.TREE_SUM


def _picks(value: Fetch | Load) -> bool:
    return (value.counter if isinstance(value, Fetch) else value).row is not None


def product_axes(kernel: Kernel, alone: Collection[int] = ()) -> Axes | None:
    """If the kernel is a product with columns, or any on a tensor core.

    An axis that is `alone` has its side to itself, and the others of that side join the batch.
    """
    if kernel.effect is not Effect.DOT or len(kernel.operands) < 3:
        return None
    if any(isinstance(x, Fetch | Load) and _picks(x) for x in kernel.values):
        return None  # The rows of a tile would not share their matrix.
    left, right = ([step is not Stride.ZERO for step in x.steps] for x in kernel.operands[1:3])
    kept = kept_axes(kernel)
    rows = [axis for axis in kept if not right[axis]]
    columns = [axis for axis in kept if right[axis] and not left[axis]]
    if not (columns or kernel.unit):
        return None
    rows, columns = ([x for x in side if x in alone][:1] or side for side in (rows, columns))
    batch = (axis for axis in kept if axis not in (*rows, *columns))
    return Axes((*batch,), (*rows,), (*columns,), (*summed_axes(kernel),))


def load_of(kernel: Kernel, number: int) -> Load | None:
    value = kernel.values[number]
    return value.counter if isinstance(value, Fetch) else value if isinstance(value, Load) else None


def moves(kernel: Kernel, number: int, given: Collection[int] = ()) -> set[int]:
    """The loops along which a value changes."""
    loads = filter(None, (load_of(kernel, k) for k in kernel.beneath(number, given)))
    steps = (step for load in loads for step in enumerate(kernel.operands[load.operand].steps))
    return {axis for axis, step in steps if step is not Stride.ZERO}


def scatters_whole_rows(kernel: Kernel) -> bool:
    """Whether it is a scatter in which all the outputs agree on each term's row."""
    return kernel.effect in SCATTERS and moves(kernel, kernel.results[1]).isdisjoint(
        kept_axes(kernel)
    )
