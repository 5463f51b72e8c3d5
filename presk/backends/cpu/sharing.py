"""Steps of a launch that walk the same loops become one kernel with several outputs.

    for i, j: p[i, j] = …                        for i, j:
    for i, j: x[i] += p[i, j] · a[j]   becomes       v = …
    for i, j: y[i] += p[i, j] · b[j]                 x[i] += v · a[j];  y[i] += v · b[j]

Each output keeps its terms and their order, so no bit changes. What the steps both load is loaded
once, and what one hands to the other stays in a register. A sum that may be long joins only
others of its kind, whose pieces the host takes together.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from presk.backends.cpu.limits import LIMITS
from presk.backends.cpu.program import Launch, Slot, Step
from presk.backends.printer.printer import CHUNK
from presk.lowering.graph.elements import ELEMENTARY
from presk.lowering.graph.expressions import Compute, Load, Value
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import IN_LANES, Effect, Kernel, Operand, Output, Stride

# Beyond these, a loop runs out of registers for its lanes or its pointers.
MOST_OUTPUTS, MOST_STREAMS = 4, 10
# The lanes take a shorter row faster for each output alone.
SHORTEST_ROW = CHUNK


def share_passes(launch: Launch) -> Launch:
    """Each step joins the nearest earlier one with which that pays, if it may run so early."""
    steps: list[Step] = []
    for step in launch.steps:
        for position in reversed(range(len(steps))) if _may_share(step) else ():
            if _pays(steps[position], step) and (shared := _shared(steps[position], step)):
                steps[position] = shared
                break
            if _depends(steps[position], step):
                steps.append(step)
                break
        else:
            steps.append(step)
    users = Counter(buffer for step in steps for buffer in _buffers(step.slots))
    return replace(launch, steps=tuple(_without_dead_stores(step, users) for step in steps))


def _buffers(slots: Sequence[Slot]) -> set[Buffer]:
    return {slot.buffer for slot in slots if slot.buffer}


def _depends(first: Step, second: Step) -> bool:
    return bool(
        _buffers(first.written) & _buffers(second.read)
        or _buffers(first.slots) & _buffers(second.written)
    )


def _may_share(step: Step) -> bool:
    kernel = step.routine
    if not isinstance(kernel, Kernel) or kernel.resumes or step.layout:
        return False
    # A gather or a padded read reaches other points of its operand than its own.
    if any(isinstance(x, Load) and (x.row, x.guard) != (None, None) for x in kernel.values):
        return False
    # A maximum that is not innermost has no lanes.
    if kernel.effect in IN_LANES and list(kernel.summed) != sorted(kernel.summed):
        return False
    return kernel.effect in (Effect.STORE, Effect.SUM, *IN_LANES) and step.once is None


def _pays(first: Step, second: Step) -> bool:
    """Whether they walk the same loops, and one pass saves a load in the innermost."""
    a, b = first.routine, second.routine
    if not (isinstance(a, Kernel) and isinstance(b, Kernel) and a.summed and _may_share(first)):
        return False
    if _loops(first) != _loops(second):
        return False
    effects = {a.effect, b.effect}
    # A sum in order is not vectorised, and would keep a store or the lanes from it.
    if Effect.SUM in effects and len(effects) > 1:
        return False
    if Effect.STORE not in effects and a.summed != b.summed:
        return False
    length = first.extents[-1]
    is_long = length >= SHORTEST_ROW if isinstance(length, int) else Effect.STORE not in effects
    if effects & IN_LANES and not is_long:
        return False
    # Terms that lie in memory as they are go to the lanes faster than a store could run.
    if Effect.STORE in effects and any(x.effect in IN_LANES and not x.values[1:] for x in (a, b)):
        return False
    # In one loop, an elementary function would wait for the one before it.
    if _is_elementary(a) and _is_elementary(b):
        return False
    # Reductions may also run side by side, along a loop that they keep.
    kept = (k for k, is_summed in enumerate(a.summed) if not is_summed and effects <= IN_LANES)
    for axis in (-1, *kept):
        ours, theirs = _streams(first, a, axis), _streams(second, b, axis)
        # One operand with gaps would keep both loops from being vectorised.
        if all(stride is Stride.ONE for stride in (ours | theirs).values()):
            return len(ours | theirs) <= min(MOST_STREAMS, len(ours) + len(theirs) - 1)
    return False


def _loops(step: Step) -> Hashable:
    """What must agree. The host has one layout for the outputs of a sum in pieces."""
    cut, output = step.cut, step.slots[0]
    pieces = cut and (cut.limit, cut.lengths, cut.axes, cut.stack.dtype, output.strides)
    return step.extents, step.row, step.clip, step.tail, pieces


def _is_elementary(kernel: Kernel) -> bool:
    return any(isinstance(value, Compute) and value.op in ELEMENTARY for value in kernel.values)


def _streams(step: Step, kernel: Kernel, axis: int) -> dict[Slot, Stride]:
    """The memory that moves along this loop."""
    return {
        slot: operand.steps[axis]
        for slot, operand in zip(step.slots, kernel.operands, strict=True)
        if slot.buffer and operand.steps[axis] is not Stride.ZERO
    }


def _shared(first: Step, second: Step) -> Step | None:
    """The one step, if no point of either needs what the other does at another point."""
    for writer, other in ((first, second), (second, first)):
        assert isinstance(writer.routine, Kernel)
        for slot, output in zip(writer.written, writer.routine.outputs, strict=False):
            reads = {read for read in other.read if read.buffer is slot.buffer}
            if slot in other.written or reads - (
                {slot} if output.effect is Effect.STORE else set()
            ):
                return None
    body = _Body.of(first)
    body.append(second)
    if len(body.outputs) > MOST_OUTPUTS or len(body.values) > LIMITS.most_operations:
        return None
    origins = tuple(dict.fromkeys(first.origins + second.origins))
    return body.step(replace(first, origins=origins, work=first.work + second.work))


def _without_dead_stores(step: Step, users: Counter[Buffer]) -> Step:
    """A worker's own buffer that no other step reads needs no memory any more."""
    dead = [
        x
        for x in step.written
        if x.buffer and x.buffer.home is Home.SCRATCH and users[x.buffer] == 1
    ]
    if not dead or len(dead) == len(step.written):
        return step
    body = _Body.of(step)
    for slot in dead:
        del body.outputs[slot], body.operands[slot]
    return body.step(step)


@dataclass
class _Body:
    """A kernel while it grows. Its loads number the `operands` in the order of their arrival."""

    summed: tuple[bool, ...]
    operands: dict[Slot, tuple[int, Operand]]
    values: dict[Value, int]
    outputs: dict[Slot, Output]

    @staticmethod
    def of(step: Step) -> _Body:
        body = _Body((), {}, {}, {})
        body.append(step)
        return body

    def append(self, step: Step) -> None:
        """Adds the step's kernel, which takes what is stored here as the value itself."""
        kernel = step.routine
        assert isinstance(kernel, Kernel)
        self.summed = max(self.summed, kernel.summed)
        for slot, operand in zip(step.slots, kernel.operands, strict=True):
            self.operands.setdefault(slot, (len(self.operands), operand))
        numbers: list[int] = []
        for value in kernel.values:
            match value:
                case Load(_, number) if (slot := step.slots[number]) in self.outputs:
                    numbers.append(self.outputs[slot].results[0])
                    continue
                case Load(dtype, number):
                    value = Load(dtype, self.operands[step.slots[number]][0])
                case Compute(dtype, op, args):
                    value = Compute(dtype, op, tuple(numbers[arg] for arg in args))
            numbers.append(self.values.setdefault(value, len(self.values)))
        for slot, output in zip(step.slots, kernel.outputs, strict=False):
            self.outputs[slot] = Output(output.effect, tuple(numbers[k] for k in output.results))

    def step(self, like: Step) -> Step:
        written = sorted(self.outputs, key=lambda slot: self.outputs[slot].effect is Effect.STORE)
        slots = [*written, *(slot for slot in self.operands if slot not in self.outputs)]
        moved = {self.operands[slot][0]: number for number, slot in enumerate(slots)}
        kernel = Kernel(
            tuple(self.outputs[slot] for slot in written),
            self.summed,
            tuple(self.operands[slot][1] for slot in slots),
            tuple(
                replace(value, operand=moved[value.operand]) if isinstance(value, Load) else value
                for value in self.values
            ),
        )
        return replace(like, routine=kernel, slots=tuple(slots))
