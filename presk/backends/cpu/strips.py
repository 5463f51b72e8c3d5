"""A launch whose blocks are columns, with what its steps hand each other in a worker's own memory.

    for k, j: e[k, j] = …                        for strip:
    for k, j: total[j] += e[k, j]    becomes         for k, j < 512: e[k, j] = …
                                                     for k, j < 512: total[512 strip + j] += e[k, j]

A worker's buffer has the launch's rows outermost, which would put gaps between these columns. So
the columns are cut into strips of one width, and the strips become the rows. No bit depends on it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from presk.backends.cpu.launch import step_of
from presk.backends.cpu.limits import CHOICES
from presk.backends.cpu.program import Launch, Slot, Step
from presk.backends.printer.chunks import LANES
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.cluster import FEWEST_SLICES, Cluster
from presk.lowering.schedule.ir import Kernel
from presk.lowering.schedule.stages import moving
from presk.types.polynomial import product


def has_columns(cluster: Cluster, buffer: Buffer, shared: Sequence[int]) -> bool:
    """Whether the buffer has the launch's rows innermost, and is too large to be laid out anew.

    `shared` has its axes for those of the launch.
    """
    axes = moving(buffer.order, buffer.shape)
    inner = [axis for axis in axes if axis not in shared]
    if cluster.has_product or not (shared and inner) or axes[-1] in inner:
        return False
    depth = product(buffer.shape[axis] for axis in inner)
    volumes = (
        product(stage.extents[k] for k in stage.order if k not in cluster.own(stage))
        for stage in cluster.stages
    )
    return isinstance(depth, int) and all(
        isinstance(volume, int) and volume <= LANES * depth for volume in volumes
    )


def in_strips(launch: Launch, private: Sequence[Buffer]) -> Launch:
    """Only this launch uses the `private` buffers, and each block keeps to its own part of them."""
    columns = launch.rows
    is_plain = all(
        isinstance(x.routine, Kernel) and x.row is not None and x.clip is None for x in launch.steps
    )
    if not isinstance(columns, int) or not is_plain or launch.sequential or launch.share:
        return launch
    depths = {x: depth for x in private if (depth := _depth(launch, x, columns))}
    if not depths or not (width := _width(columns, max(depths.values()))):
        return launch
    strips = columns // width
    own = {
        x: replace(x, home=Home.SCRATCH, shape=(strips, depth * width), order=(0, 1))
        for x, depth in depths.items()
    }
    steps = tuple(_stripped(step, own, columns, width) for step in launch.steps)
    return replace(launch, rows=strips, steps=steps)


def _depth(launch: Launch, buffer: Buffer, columns: int) -> int | None:
    """The buffer's rows at one outer position, if it is a matrix of the launch's columns there."""
    elements, positions = product(buffer.shape), product(launch.outer)
    slots = [(step, x) for step in launch.steps for x in step.slots if x.buffer is buffer]
    matrix = slots[0][1].outer[-1] if slots and launch.outer else elements
    if not (slots and columns and isinstance(matrix, int) and matrix * positions == elements):
        return None
    for step, slot in slots:
        assert step.row is not None
        others = (slot.offset, *slot.strides[: step.row], *slot.strides[step.row + 1 :])
        is_inside = all(isinstance(x, int) and x % columns == 0 and abs(x) < matrix for x in others)
        if slot.strides[step.row] != 1 or not is_inside:
            return None
    return matrix // columns


def _width(columns: int, depth: int) -> int | None:
    """The widest divisor that is not too wide, and one of whole chunks if there is any."""
    widest = max(CHOICES.strip_elements // depth, 2 * CHOICES.narrowest_strip)
    divisors = [k for k in range(CHOICES.narrowest_strip, widest + 1) if columns % k == 0]
    # Workers need several strips to share.
    several = [k for k in divisors if columns // k >= FEWEST_SLICES]
    return max(several or divisors[:1], key=lambda k: (k % LANES == 0, k), default=None)


def _stripped(step: Step, own: Mapping[Buffer, Buffer], columns: int, width: int) -> Step:
    kernel, row = step.routine, step.row
    assert isinstance(kernel, Kernel) and row is not None

    def moved(slot: Slot) -> Slot:
        if slot.buffer is None or slot.buffer not in own:
            return replace(slot, strides=(slot.strides[row] * width, *slot.strides))
        buffer = own[slot.buffer]
        sizes = (slot.offset, *slot.strides)
        offset, *strides = (x // columns * width for x in sizes if isinstance(x, int))
        strides[row] = 1
        return Slot(buffer, offset, (buffer.shape[1], *strides), (0,) * len(slot.outer), slot.reach)

    slots = tuple(map(moved, step.slots))
    operands = tuple(
        replace(operand, steps=(step_of(slot.strides[0]), *operand.steps))
        for operand, slot in zip(kernel.operands, slots, strict=True)
    )
    return replace(
        step,
        routine=replace(kernel, summed=(False, *kernel.summed), operands=operands),
        extents=(columns // width, *step.extents[:row], width, *step.extents[row + 1 :]),
        slots=slots,
        row=0,
        cut=step.cut and replace(step.cut, axes=tuple(axis + 1 for axis in step.cut.axes)),
    )
