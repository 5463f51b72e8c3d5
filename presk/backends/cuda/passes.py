"""Consecutive steps that the same threads run with no barrier, handing values on in registers.

    for i: m[i] = Σⱼ x[i, j]                       for i, on 16 lanes:
    for i, j: y[i, j] = x[i, j] - m[i]   becomes       r[k] = x[i, 16k + lane];  m = Σ r
                                                       y[i, 16k + lane] = r[k] - m

Each element of what a pass writes belongs to one thread, which is then the only one to read it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from presk.backends.cpu.partials import pieces_of
from presk.backends.cpu.program import Slot, Step
from presk.backends.cuda.loops import is_scratch, kept_axes, kernel_of, product_axes
from presk.lowering.graph.expressions import Fetch, Load
from presk.lowering.schedule.buffers import Buffer
from presk.lowering.schedule.ir import IN_LANES, Effect
from presk.types.polynomial import evaluate

LANES, WARP = 16, 32
# A product gives each output a thread, unless it has so many rows and columns, or is long and deep.
FEWEST_LINES, LONG_LINES, DEEP_TERMS = 8, 16, 64
# Lanes take longer rows only if there are enough of those to keep a device busy.
LONGEST_ROW, MANY_ROWS = 2048, 1024
# The 32-bit registers in which a thread may hold its part of rows.
HELD_WORDS = 80
# From this length a whole warp takes a row.
WIDE_ROW = 64

Dims = Mapping[str, int]
# The elements that a slot reaches from a thread. Its last part is the stride along the lanes.
Reach = tuple[Hashable, ...]


class Form(Enum):
    ALONE = auto()  # One step that is no store.
    POINTS = auto()  # Stores, with a thread for each point of their common loops.
    ROWS = auto()  # Stores and sums in lanes, with half a warp or a whole one for each row.
    TILES = auto()  # A product, and the stores of its epilogue.


@dataclass(frozen=True, eq=False)
class Pass:
    form: Form
    steps: tuple[Step, ...]
    # The first loops, which all its steps share.
    common: int
    # The largest at which it runs.
    dims: Dims
    # The scratch that no other pass touches.
    private: frozenset[Buffer] = frozenset()

    def reach(self, step: Step, number: int) -> Reach | None:
        """`None` for a counter, and for what is read at other points than the thread's own."""
        slot, kernel = step.slots[number], kernel_of(step)
        loads = (x.counter if isinstance(x, Fetch) else x for x in kernel.values)
        is_picked = any(
            isinstance(x, Load) and x.operand == number and (x.row, x.guard) != (None, None)
            for x in loads
        )
        if slot.buffer is None or is_picked or (kernel.effect is Effect.DOT and number):
            return None
        lanes = slot.strides[self.common] if self.is_in_lanes(step) else 0
        return slot.buffer, slot.offset, slot.outer, slot.strides[: self.common], lanes

    def is_in_lanes(self, step: Step) -> bool:
        return self.form is Form.ROWS and len(step.extents) > self.common

    @cached_property
    def width(self) -> int:
        """The threads of a row."""
        lengths = (evaluate(x.extents[-1], self.dims) for x in self.steps if self.is_in_lanes(x))
        return WARP if max(lengths, default=0) >= WIDE_ROW else LANES

    def share(self, step: Step) -> int:
        """The most elements that a thread has of the step's row. Few lengths differ in it."""
        count = -(-evaluate(step.extents[-1], self.dims) // self.width)
        return count if isinstance(step.extents[-1], int) else max(power_above(count), 4)

    def uses(self) -> Iterator[tuple[Step, Slot, Reach | None]]:
        for step in self.steps:
            yield from ((step, x, self.reach(step, k)) for k, x in enumerate(step.slots))

    @cached_property
    def written(self) -> set[Buffer | None]:
        return {step.slots[0].buffer for step in self.steps}

    def is_safe(self) -> bool:
        """Whether no thread reads what another one writes."""
        read = {slot.buffer for step in self.steps for slot in step.read} & self.written
        reaches: dict[Buffer | None, set[Reach | None]] = {}
        for _, slot, reach in self.uses():
            if slot.buffer in read:
                reaches.setdefault(slot.buffer, set()).add(reach)
        if any(len(own) > 1 or None in own for own in reaches.values()):
            return False
        # All the lanes read a row's one value, and the first would overwrite it.
        earlier: set[Buffer | None] = set()
        for step in self.steps if self.form is Form.ROWS else ():
            earlier |= {slot.buffer for slot in step.read}
            if step.slots[0].buffer in earlier and not (self.reach(step, 0) or [0])[-1]:
                return False
        return True

    @cached_property
    def registers(self) -> dict[Reach, int]:
        """What stays in registers between steps, and how many a thread has for each."""
        users: dict[Reach, list[Step]] = {}
        buffers: dict[Reach, Buffer] = {}
        for step, slot, reach in self.uses() if self.form is not Form.ALONE else ():
            if reach and slot.buffer:
                users.setdefault(reach, []).append(step)
                buffers[reach] = slot.buffer
        # The words that each step leaves for later ones.
        held, words = {}, [0] * len(self.steps)
        numbers = {id(step): k for k, step in enumerate(self.steps)}
        for reach in sorted(users, key=lambda reach: buffers[reach] not in self.private):
            steps, buffer = users[reach], buffers[reach]
            if len(steps) < 2 and buffer not in self.private:
                continue
            if not reach[-1]:
                if buffer in self.written or self.form is not Form.ROWS:
                    held[reach] = 1
                continue
            are_alike = len({(step.extents[-1], step.clip) for step in steps}) == 1
            # What all the rows read stays in the cache.
            is_own = reach[-2] != (0,) * self.common
            if are_alike and is_own and (count := self.share(steps[0])):
                life = slice(numbers[id(steps[0])], numbers[id(steps[-1])])
                more = count * -(-buffer.dtype.size // 4)
                if max(words[life], default=0) + more <= HELD_WORDS:
                    held[reach], words[life] = count, [x + more for x in words[life]]
        return held

    @cached_property
    def unstored(self) -> set[Buffer]:
        """The scratch that needs no memory."""
        reaches = {slot.buffer: reach for _, slot, reach in self.uses()}
        return {buffer for buffer in self.private if reaches[buffer] in self.registers}


def passes_of(steps: Sequence[Step], common: int, dims: Dims) -> list[Pass]:
    """The steps share their first `common` loops. Each pass takes as many as it can."""
    users = Counter(x.buffer for step in steps for x in step.slots if is_scratch(x))
    passes, first = [], 0
    while first < len(steps):
        longest = max(_candidates(steps[first:], common, dims), key=lambda x: len(x.steps))
        own = Counter(slot.buffer for _, slot, _ in longest.uses())
        private = frozenset(x for x, count in own.items() if x and users[x] == count)
        passes.append(replace(longest, private=private))
        first += len(longest.steps)
    return passes


def power_above(count: int) -> int:
    """The least power of two that is no smaller."""
    return 1 << max(count - 1, 0).bit_length()


def piece_count(step: Step, dims: Dims) -> int:
    return pieces_of(step.cut, dims).count if step.cut else 1


def _candidates(steps: Sequence[Step], common: int, dims: Dims) -> Iterator[Pass]:
    first = steps[0]
    kernel, kept = kernel_of(first), len(kept_axes(kernel_of(first)))
    form = Form.POINTS if kernel.effect is Effect.STORE else Form.ALONE
    form = Form.TILES if _is_tiled(first, dims) else form
    yield Pass(form, (first,), kept, dims)

    has_result = not (kernel.resumes or first.tail) and piece_count(first, dims) == 1
    clip = first.clip if first.clip in range(kept) else None
    for end, step in enumerate(steps[1:] if form is not Form.ALONE and has_result else (), 2):
        is_store = kernel_of(step).effect is Effect.STORE and not step.tail
        is_alike = (step.extents, step.clip) == (first.extents[:kept], clip)
        longer = Pass(form, (*steps[:end],), kept, dims)
        if not (is_store and is_alike and longer.is_safe()):
            break
        yield longer

    for end, step in enumerate(steps, 1):
        longer = Pass(Form.ROWS, (*steps[:end],), common, dims)
        if not (_is_row(step, common, dims) and longer.is_safe()):
            break
        if end > 1 and _suits_lanes(longer, dims):
            yield longer


def _is_tiled(step: Step, dims: Dims) -> bool:
    if (axes := product_axes(kernel_of(step))) is None:
        return False
    if kernel_of(step).unit:
        return True
    rows, columns, depth = (
        math.prod(evaluate(step.extents[axis], dims) for axis in group)
        for group in (axes.rows, axes.columns, axes.depth)
    )
    is_deep = max(rows, columns) >= LONG_LINES and depth >= DEEP_TERMS
    return min(rows, columns) >= FEWEST_LINES or is_deep


def _is_row(step: Step, common: int, dims: Dims) -> bool:
    kernel = kernel_of(step)
    if kernel.effect in IN_LANES:
        return kernel.summed == (False,) * common + (True,) and piece_count(step, dims) == 1
    return kernel.effect is Effect.STORE and not step.tail and len(step.extents) <= common + 1


def _suits_lanes(own: Pass, dims: Dims) -> bool:
    lengths = [evaluate(step.extents[-1], dims) for step in own.steps if own.is_in_lanes(step)]
    rows = math.prod(evaluate(n, dims) for n in own.steps[0].extents[: own.common])
    sums = any(kernel_of(step).effect in IN_LANES for step in own.steps)
    fills_lanes = sums or min(lengths, default=0) >= LANES
    return fills_lanes and (max(lengths) <= LONGEST_ROW or rows >= MANY_ROWS)
