"""Counts what one worker does in a kernel: operations, accesses, spills and cache traffic.

A buffer's footprint in a block is the bytes that the block touches as its own loops run. A block
whose footprint fits a cache brings it in once each time that it runs. The rules refine this:

lines     the contiguous axis of a footprint is rounded up to whole cache lines
shared    a block fits only if all its buffers do together
overhead  each iteration of each loop is one more operation
latency   a loop with few independent sums waits for each, and works as if it had `CHAINS`
live      only the sums and one operand of a product stay in registers; the other passes through
sets      rows that lie a multiple of a power of two apart compete for the same sets of a cache
pages     a line costs more the further it lies from the one before, as prefetching stops at a page
warm      a cache that holds all of a kernel's operands has them already

`costs.py` has two more, about register tiles and the prebuilt routines.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from presk.analysis.lab.tune.machine import Machine
from presk.analysis.lab.tune.model import Cost, Rules
from presk.backends.cpu.layout.counting import Counted
from presk.backends.cpu.layout.ir import (
    Apply,
    Block,
    For,
    Loops,
    Read,
    Simple,
    When,
    Write,
    variables,
)
from presk.core.algebra import Scalar
from presk.lowering.graph.elements import ELEMENTARY

# The sums that keep a processor's multiply-add units busy: four cycles each, on two units.
CHAINS = 8
# Addresses this far apart share a set of the first cache, and of any whose pages lie anywhere.
SET_PERIOD = PAGE = 4096
# A line on a new page costs so many lines more.
PAGE_LINES = 4
# An instruction takes the place of a multiply-add, which is two operations. A function has thirty.
FUNCTION_WEIGHT = 8

_ACCUMULATING = ("fma", Scalar.ADD)


@dataclass
class _Body:
    """A block without its loops' extents. `reach` is, by operand and axis, the span of one access.

    `direct` lists the operands that the block's own statements touch, and `axes` its inner loops'.
    """

    work: int = 0
    accesses: int = 0
    registers: int = 0
    live: int = 0
    waiting: int = 0
    loops: list[_Loop] = field(default_factory=list)
    direct: set[int] = field(default_factory=set)
    reach: dict[int, dict[int, int]] = field(default_factory=dict)
    axes: dict[int, set[int]] = field(default_factory=dict)


class _Loop(NamedTuple):
    axis: int
    step: int
    depth: int
    body: _Body


class _Footprint(NamedTuple):
    """`room` is the capacity that so many bytes need."""

    bytes: int
    room: int


class Counter:
    """Keeps what it has read of each kernel's loops, which many points have in common."""

    def __init__(self, machine: Machine, rules: Rules) -> None:
        self.machine, self.rules = machine, rules
        self._read: dict[int, tuple[Loops, _Body, int]] = {}

    def lanes(self, kernel: Counted) -> int:
        return self._known(kernel.loops)[2]

    def cost(self, kernel: Counted, width: int = 1, *, panels: bool = False) -> Cost:
        """`width` is that of the vectors which the C compiler makes of a scalar kernel.

        `panels` are read from end to end, whatever strides stand for them in the loops.
        """
        machine, body = self.machine, self._known(kernel.loops)[1]
        extents, workers, depth = _share(kernel, body)
        runs = [(body, 1), *((loop.body, count) for loop, count in _loops(body, extents))]
        waits = self.rules.latency and width == 1
        work = sum((x.work + x.waiting * waits) * count for x, count in runs)
        overhead = sum(count for _, count in runs[1:]) if self.rules.overhead else 0
        innermost = (x for x in runs[1:] if not x[0].loops)
        pressures = ((x.live if self.rules.live else x.registers, n) for x, n in innermost)
        registers, iterations = max(pressures, default=(0, 0))
        spilled = max(0, registers - machine.vector_registers)
        rules = replace(self.rules, sets=False, pages=False) if panels else self.rules
        traffic = _Traffic(kernel, extents, machine.line, rules)
        third = machine.l3 // min(workers, machine.l3_sharing)
        whole = _Traffic(kernel, extents, machine.line, Rules()).into(body, math.inf)
        rooms = machine.l1, machine.l2, third
        q2, q3, qm = (0 if self.is_warm(whole, x) else traffic.into(body, x) for x in rooms)
        return Cost(
            work=work + overhead // width,
            bytes=whole,
            traffic=(q2, q3, qm),
            regs=registers,
            spilled=spilled,
            loads=sum(x.accesses * count for x, count in runs) // width,
            spill=2 * spilled * iterations // width,
            workers=workers,
            depth=depth,
        )

    def is_warm(self, size: int, room: int) -> bool:
        return self.rules.warm and size <= room

    def iterations(self, kernel: Counted) -> list[int]:
        """Of one worker's loops, from the outermost."""
        body = self._known(kernel.loops)[1]
        return [count for _, count in _loops(body, _share(kernel, body)[0])]

    def _known(self, loops: Loops) -> tuple[Loops, _Body, int]:
        # Hashing the loops would take longer than reading them again.
        if id(loops) not in self._read:
            lanes = max((var.lanes for var in variables(loops.body)), default=1)
            self._read[id(loops)] = loops, _body(loops.body, loops, 0, self.rules), lanes
        return self._read[id(loops)]


def _share(kernel: Counted, body: _Body) -> tuple[list[int], int, int | None]:
    """The extents of the busiest worker, the number of workers, and the split loop's depth."""
    extents = list(kernel.extents)
    split = next((x for x, _ in _loops(body, extents) if x.axis == kernel.split), None)
    if split is None:
        return extents, 1, None
    trips = extents[split.axis] // split.step
    workers = max(1, min(kernel.workers, trips))
    extents[split.axis] = -(-trips // workers) * split.step
    return extents, workers, split.depth


def _loops(body: _Body, extents: Sequence[int], runs: int = 1) -> Iterator[tuple[_Loop, int]]:
    """Each loop, with all the iterations that it makes."""
    for loop in body.loops:
        count = runs * (extents[loop.axis] // loop.step)
        yield loop, count
        yield from _loops(loop.body, extents, count)


def _taken(block: Block) -> Iterator[Simple | For]:
    for statement in block:
        if isinstance(statement, When):
            yield from _taken(statement.body + statement.otherwise)
        else:
            yield statement


def _operations(statement: Apply, rules: Rules) -> int:
    op = statement.op
    is_elementary = op in ELEMENTARY or op is Scalar.SQRT
    per_lane = 2 if op == "fma" else 8 if is_elementary else op is not Scalar.CAST
    if rules.routines and op != "fma":
        per_lane *= FUNCTION_WEIGHT if is_elementary else 2
    return per_lane * statement.var.lanes


def _body(block: Block, loops: Loops, depth: int, rules: Rules) -> _Body:
    body, statements = _Body(), list(_taken(block))

    def widen(operand: int, spans: dict[int, int]) -> None:
        known = body.reach.setdefault(operand, {})
        known |= {axis: max(span, known.get(axis, 1)) for axis, span in spans.items()}

    for x in statements:
        if isinstance(x, For):
            inner = _body(x.body, loops, depth + 1, rules)
            body.loops.append(_Loop(x.axis, x.step, depth, inner))
            for operand, spans in inner.reach.items():
                widen(operand, spans)
                body.axes.setdefault(operand, set()).update(inner.axes.get(operand, ()), [x.axis])
        elif isinstance(x, Apply):
            body.work += _operations(x, rules)
        elif isinstance(x, Read | Write):
            operand = x.operand if isinstance(x, Read) else 0
            if loops.operands[operand].dtype is not None:
                spans = {} if loops.vector_axis is None else {loops.vector_axis: x.var.lanes}
                for axis, distance in x.offsets:
                    spans[axis] = spans.get(axis, 1) + distance
                widen(operand, spans)
                body.direct.add(operand)
                body.accesses += 1
    if depth and not body.loops:
        body.registers = body.live = sum(var.dtype.is_real for var in variables(block))
        fresh = {x.var for x in statements if isinstance(x, Read)}
        applied = (x for x in statements if isinstance(x, Apply) and x.op in _ACCUMULATING)
        if sums := [x for x in applied if x.var in x.args and x.var not in fresh]:
            body.waiting = max(0, CHAINS * _operations(sums[0], rules) - body.work)
            held = min(len({x.args[side] for x in sums}) for side in (0, 1))
            body.live = len(sums) + held + 1
    return body


class _Traffic:
    """The bytes that enter a cache while a kernel runs at these extents."""

    def __init__(self, kernel: Counted, extents: Sequence[int], line: int, rules: Rules) -> None:
        self.extents, self.line, self.rules = extents, line, rules
        self.sizes = [x.dtype.size if x.dtype else 0 for x in kernel.loops.operands]
        self.axes = [
            sorted((abs(stride), axis) for axis, stride in enumerate(own[: len(extents)]) if stride)
            for own in kernel.strides
        ]
        self._footprints: dict[tuple[int, int | None], dict[int, _Footprint]] = {}

    def into(self, body: _Body, room: float) -> int:
        if 0 in self.extents:
            return 0
        if not self.rules.pages:
            return sum(self._block(body, operand, room) for operand in body.reach)
        return sum(self._block(body, x, room) * self._jumping(body, x) // PAGE for x in body.reach)

    def _jumping(self, body: _Body, operand: int) -> int:
        """The cost of `PAGE` of the operand's lines, by its stride in its busiest loop."""
        loops = [x for x in _loops(body, self.extents) if operand in x[0].body.direct]
        loop, _ = max(loops, key=lambda counted: counted[1], default=(None, 0))
        if loop is None or loop.body.loops:
            return PAGE
        stride = next((stride for stride, axis in self.axes[operand] if axis == loop.axis), 0)
        jump = stride * loop.step * self.sizes[operand]
        return PAGE + (PAGE_LINES * min(jump, PAGE) if jump > self.line else 0)

    def _block(self, body: _Body, operand: int, room: float) -> int:
        if self._fits(whole := self._in(body, None), operand, room):
            return whole[operand].bytes
        own = self._footprint(body, operand, ()).bytes if operand in body.direct else 0
        return own + sum(
            self._loop(x, operand, room) for x in body.loops if operand in x.body.reach
        )

    def _loop(self, loop: _Loop, operand: int, room: float) -> int:
        if self._fits(whole := self._in(loop.body, loop.axis), operand, room):
            return whole[operand].bytes
        total = self.extents[loop.axis] // loop.step * self._block(loop.body, operand, room)
        reuses = self.rules.lines or self.rules.shared
        if reuses and self._fits(self._in(loop.body, None), operand, room):
            return min(total, whole[operand].bytes)
        return total

    def _fits(self, footprints: dict[int, _Footprint], operand: int, room: float) -> bool:
        if self.rules.shared:
            return sum(footprint.room for footprint in footprints.values()) <= room
        return footprints[operand].room <= room

    def _in(self, body: _Body, around: int | None) -> dict[int, _Footprint]:
        """The footprints of a block, or of the loop of this axis around it."""
        if (key := (id(body), around)) not in self._footprints:
            self._footprints[key] = {
                x: self._footprint(body, x, (around, *body.axes.get(x, ()))) for x in body.reach
            }
        return self._footprints[key]

    def _footprint(self, body: _Body, operand: int, running: Sequence[int | None]) -> _Footprint:
        size, reach = self.sizes[operand], body.reach[operand]
        run, rows, gap = size, 1, 0
        for place, (stride, axis) in enumerate(self.axes[operand]):
            span = self.extents[axis]
            span = span if axis in running else min(span, reach.get(axis, 1))
            if not place and (stride == 1 or not self.rules.lines):
                run *= span
            elif span > 1:
                rows, gap = rows * span, gap or stride * size
        if self.rules.lines:
            run = -(-run // self.line) * self.line
        spread = math.gcd(gap, SET_PERIOD) if self.rules.sets and gap else 0
        return _Footprint(run * rows, max(run, spread) * rows)
