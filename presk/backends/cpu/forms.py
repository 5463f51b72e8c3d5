"""The vector axis of each generated kernel, chosen by where its operands lie. No bit depends on it.

`forms` lists the ways in which a step can run in chunks, each with an estimate of its instructions
for one point, and `with_forms` gives each step the cheapest. A kernel whose last loop is long and
has no gaps needs none, since the C compiler does as well.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from presk.backends.cpu.limits import CHOICES
from presk.backends.cpu.program import Launch, Step
from presk.backends.printer.chunks import LANES, TURNED
from presk.backends.printer.printer import CHUNK
from presk.core.algebra import CUMSUM_BLOCK
from presk.lowering.graph.elements import cost
from presk.lowering.graph.expressions import Compute, Load
from presk.lowering.schedule.buffers import Buffer, Home
from presk.lowering.schedule.ir import IN_LANES, Effect, Form, Kernel, Move, Stride
from presk.types.polynomial import Size

# These can also fill the lanes with the terms of one output.
_ALONG = IN_LANES | {Effect.ARGMAX}
# These write once for all their terms.
_ONCE = _ALONG | {Effect.SUM, Effect.DOT}
_CHUNKED = _ONCE | {Effect.STORE, Effect.CUMSUM, Effect.SCATTER}
# Instructions: of a loop's step, to fold 16 lanes into one, to move 16 elements one at a time, and
# to turn a whole tile.
_LOOP, _FOLD, _APART, _TILE = 3, 12, 32, 100
# The most instructions of a point at which a masked chunk gains nothing on a loop's remainder.
_LIGHT = 8


def with_forms(launch: Launch, finished: Collection[Buffer]) -> Launch:
    """No later launch reads the `finished` buffers."""
    read = {slot.buffer for step in launch.steps for slot in step.read}

    def overflows(buffer: Buffer | None) -> bool:
        """Whether the caches would lose it before it is read."""
        if buffer is None or buffer in read or buffer.home not in (Home.OUTPUT, Home.ARENA):
            return False
        least = CHOICES.streamed_result if buffer in finished else CHOICES.streamed_value
        return isinstance(buffer.bytes, int) and buffer.bytes >= least

    return replace(launch, steps=tuple(_with_form(step, overflows) for step in launch.steps))


def _with_form(step: Step, overflows: Callable[[Buffer | None], bool]) -> Step:
    if not isinstance(kernel := step.routine, Kernel):
        return step
    spent, form = min(forms(step, kernel), key=lambda x: x[0], default=(math.inf, None))
    if form is None or spent >= _one_at_a_time(kernel):
        return step
    large = (k for k, slot in enumerate(step.written) if overflows(slot.buffer))
    form = replace(form, streamed=tuple(k for k in large if _fills_lines(step, kernel, form, k)))
    if not form.streamed and _is_plain(step, kernel, form):
        return step
    return replace(step, routine=replace(kernel, form=form))


def with_vector_axis(step: Step, axis: int | Literal["none"]) -> Step:
    """With the cheapest form along a loop that a plan states, if the kernel has one there."""
    if not isinstance(kernel := step.routine, Kernel) or (kernel.form and kernel.form.axis == axis):
        return step
    along = (x for x in forms(step, kernel) if x[1].axis == axis)
    _, form = min(along, key=lambda x: x[0], default=(0, None if axis == "none" else kernel.form))
    return replace(step, routine=replace(kernel, form=form))


def _fills_lines(step: Step, kernel: Kernel, form: Form, output: int) -> bool:
    """Whether nearly every chunk of the output is a whole cache line, or several."""
    length, operand = step.extents[form.axis], kernel.operands[output]
    if kernel.effect is not Effect.STORE or form.moves[output] not in (Move.RUN, Move.ROWS):
        return False
    if not isinstance(length, int) or not operand.dtype or operand.dtype.is_narrow:
        return False
    return length % LANES == 0 or length > CHOICES.longest_chunked_row


def forms(step: Step, kernel: Kernel) -> Iterator[tuple[float, Form]]:
    loops = range(len(kernel.summed))
    summed = [axis for axis in loops if kernel.summed[axis]]
    if kernel.effect not in _CHUNKED or kernel.unit:
        return
    if kernel.effect is Effect.CUMSUM and not _at_most(step.extents[-1], CUMSUM_BLOCK**2):
        return
    window = found.steps if (found := step.windows()) and found.start == 0 else ()
    if kernel.effect is Effect.SCATTER and not window:
        return
    for axis in reversed(loops):
        turnable: Sequence[int] = [k for k in loops if k != axis]
        if window:
            is_start = axis == summed[0] and window[0] <= LANES and step.slots[0].strides[-1] == 1
            if axis in summed and not is_start:
                continue
            turnable = ()
        elif axis in summed:
            if kernel.effect not in _ALONG or axis != summed[-1]:
                continue
            turnable = ()
        elif kernel.effect is not Effect.STORE:
            turnable = summed[-1:]
        for turned in (None, *turnable):
            form = _form(step, kernel, axis, turned, window)
            if turned is None or any(move in TURNED for move in form.moves):
                yield _spent(step, kernel, form), form


def _at_most(size: Size, limit: int) -> bool:
    return isinstance(size, int) and size <= limit


def _short_length(step: Step, axis: int) -> int | None:
    """The loop's length, if it is short and the host never runs a part of it."""
    length = step.extents[axis]
    is_whole = axis not in (step.row, step.clip) and step.cut is None
    return length if isinstance(length, int) and 0 < length <= LANES and is_whole else None


def _form(
    step: Step, kernel: Kernel, axis: int, turned: int | None, window: tuple[int, ...]
) -> Form:
    lengths = tuple(
        _short_length(step, k) if k != axis and (kernel.summed[k] or k == turned) else None
        for k in range(len(step.extents))
    )
    width = None if turned is None else lengths[turned]
    loads = {k: x for k, x in enumerate(kernel.values) if isinstance(x, Load)}
    moving = {k for k, load in loads.items() if step.slots[load.operand].strides[axis] != 0}
    rows = [(load.operand, load.row) for load in loads.values() if load.row is not None]
    picked = {number for number, row in rows if moving.intersection(kernel.beneath(row))}
    unturned = kernel.guarded | {number for number, _ in rows}
    moves: list[Move] = []
    gaps: list[int | None] = []
    for number, slot in enumerate(step.slots):
        stride, is_written = slot.strides[axis], number < len(kernel.outputs)
        gap = stride if isinstance(stride, int) and abs(stride) <= LANES else None
        if slot.buffer is None:
            move = Move.NONE
        elif number in picked:
            move = Move.PICKED
        elif gap == 1:
            move = Move.RUN
        elif gap == 0:
            is_own = is_written and not kernel.summed[axis]
            move = Move.APART if is_own or number in kernel.guarded else Move.NONE
        elif turned is not None and slot.strides[turned] == 1 and number not in unturned:
            is_close = gap and width and (gap == width or (gap > width and not is_written))
            move = Move.ROWS if is_close else Move.TILE
        else:
            move = Move.APART
        if gap and not is_written and move in (Move.APART, Move.TILE):
            is_near = 0 < gap <= CHOICES.widest_gap
            move = Move.RUN if is_near else Move.REVERSED if gap == -1 else move
        moves.append(move)
        gaps.append(gap if move in (Move.RUN, Move.ROWS) or slot.buffer is None else None)
    # Rows that lie far apart are read a long piece at a time, which the processor foresees.
    terms = [n for n, is_summed in zip(lengths, kernel.summed, strict=True) if is_summed]
    is_deep = None in terms or math.prod(filter(None, terms)) > CHOICES.most_streams
    is_wide = is_deep and turned is None and not (window or kernel.summed[axis])
    loaded = (slot.buffer for slot in step.read if slot.buffer and slot.strides[axis] != 0)
    is_wide &= any(buffer.home is not Home.SCRATCH for buffer in loaded)
    span = _span(kernel) if is_wide and not _at_most(step.extents[axis], 2 * LANES) else LANES
    has_body = turned is None and not _at_most(step.extents[axis], CHOICES.longest_masked_row)
    return Form(axis, turned, span, lengths, tuple(moves), tuple(gaps), window, has_body)


def _span(kernel: Kernel) -> int:
    """The columns that advance together, as many as the stack has room for."""
    rows = sum(LANES if x.effect is Effect.TREE_SUM else 2 for x in kernel.outputs)
    size = max(x.dtype.size for x in kernel.operands if x.dtype)
    return min(CHOICES.span, max(1, CHOICES.span_bytes // (rows * size * LANES)) * LANES)


def _filled(length: Size) -> float:
    """The mean number of a chunk's lanes that exist."""
    return length / -(-length // LANES) if isinstance(length, int) and length else LANES


def _work(kernel: Kernel) -> int:
    return sum(cost(x.op) for x in kernel.values if isinstance(x, Compute)) + len(kernel.outputs)


def _one_at_a_time(kernel: Kernel) -> float:
    return _work(kernel) + len(kernel.operands) + _LOOP


def _spent(step: Step, kernel: Kernel, form: Form) -> float:
    summed = (n for n, is_summed in zip(step.extents, kernel.summed, strict=True) if is_summed)
    terms = max(1, math.prod(n if isinstance(n, int) else 1024 for n in summed))
    spent: float = _work(kernel) + _LOOP
    for number, (move, gap) in enumerate(zip(form.moves, form.gaps, strict=True)):
        if move is Move.TILE and form.turned is not None:
            each = _TILE / _filled(step.extents[form.turned])
        else:
            costs = {Move.NONE: 0, Move.REVERSED: 2, Move.APART: _APART, Move.PICKED: _APART}
            each = costs.get(move, 2 * (gap or 0) - 1 if move is Move.RUN else min(gap or 0, 5))
        is_once = number < len(kernel.outputs) and kernel.outputs[number].effect in _ONCE
        spent += each / terms if is_once else each
    is_folded = kernel.summed[form.axis] and not form.window
    return spent / _filled(step.extents[form.axis]) + is_folded * (_FOLD + _LOOP) / terms


def _is_plain(step: Step, kernel: Kernel, form: Form) -> bool:
    """Whether the loops as they stand fill their vectors as well."""
    if {Move.NONE, Move.APART}.issuperset(form.moves) and _work(kernel) < _LOOP:
        return True
    length = step.extents[-1]
    if form.axis != len(kernel.summed) - 1 or form.window or kernel.effect is Effect.ARGMAX:
        return False
    if kernel.guarded:
        return False  # It would compare every lane's position, and mask every load.
    moving = [x.steps[-1] for x in kernel.operands if x.dtype]
    if Stride.ANY in moving:
        return False
    if not isinstance(length, int):
        # A row may be short, and the C compiler takes its last elements one at a time.
        return not step.extents[1:] or _work(kernel) <= _LIGHT
    if not step.extents[1:] or length > CHOICES.longest_chunked_row:
        return True
    return length % (LANES if kernel.effect is Effect.STORE else CHUNK) == 0
