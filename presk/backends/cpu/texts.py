"""How the workers share the step of several texts, and fetch its caches. No bit depends on it.

The weights push the caches out of the processor between two steps. Storing a new key, and a short
text's attention, would then wait for memory line by line. So the worker that stores a text's keys
first reads the earlier ones in one sweep, and the same worker then takes that text's attention.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from presk.backends.cpu.program import HostProgram, Launch, Repeat, Slot, Step, Touch
from presk.lowering.graph.indexing import Sizes
from presk.lowering.schedule.incremental import CAPACITY
from presk.lowering.schedule.together import SPREAD, TEXTS
from presk.types.polynomial import Size, product, variable

# A worker's share of a layer's keys, or of its values. Both must stay in its second cache.
TOUCHED_BYTES = 512 << 10


def by_texts(program: HostProgram, length: str, threads: int) -> HostProgram:
    """Any other program stays as it is."""

    def changed(items: Sequence[Launch | Repeat]) -> Iterator[Launch | Repeat]:
        for item in items:
            if isinstance(item, Repeat):
                yield replace(item, body=tuple(changed(item.body)))
            elif variable(TEXTS) in item.outer and any(map(_is_cache, item.slots)):
                launch = _texts_first(item)
                touches = (_touch(launch, x, variable(length), threads) for x in launch.steps)
                yield replace(launch, steps=(*filter(None, touches), *launch.steps))
            else:
                yield item

    return replace(program, body=tuple(changed(program.body)))


def _is_cache(slot: Slot) -> bool:
    return slot.buffer is not None and variable(CAPACITY) in slot.buffer.shape


def _texts_first(launch: Launch) -> Launch:
    """Each worker starts on an equal part of the first axis."""
    axis = launch.outer.index(variable(TEXTS))
    if not axis or launch.sequential:
        return launch

    def moved(sizes: Sizes) -> Sizes:
        return (sizes[axis], *sizes[:axis], *sizes[axis + 1 :])

    def slot(old: Slot) -> Slot:
        return replace(old, outer=moved(old.outer))

    def step(old: Step) -> Step:
        once = old.once and max(old.once, axis + 1)
        panels = old.panels and slot(old.panels)
        return replace(old, slots=tuple(map(slot, old.slots)), panels=panels, once=once)

    prelude, steps = (tuple(map(step, x)) for x in (launch.prelude, launch.steps))
    return replace(launch, outer=moved(launch.outer), prelude=prelude, steps=steps)


def _touch(launch: Launch, step: Step, length: Size, threads: int) -> Step | None:
    """If the step rewrites a cache's last positions, one that reads the same at all of them."""
    slot, spread = step.slots[0], variable(SPREAD)
    if not (slot.buffer and _is_cache(slot) and spread in step.extents):
        return None
    axis, size = step.extents.index(spread), slot.buffer.dtype.size
    # The axes before the positions must make one, and the others a run without gaps.
    moves = zip(slot.strides, slot.strides[1:], step.extents[1:], strict=False)
    adjoin = (outer == inner * n for k, (outer, inner, n) in enumerate(moves) if k != axis - 1)
    if slot.strides[len(step.extents) - 1] != 1 or not all(adjoin):
        return None
    extents = product(step.extents[:axis]), length * slot.strides[axis]
    offset = slot.offset - (length - spread) * slot.strides[axis]
    whole = replace(slot, offset=offset, strides=(slot.strides[axis - 1] if axis else 0, 1, 0))
    excess = product((*launch.outer, *extents)) * size - TOUCHED_BYTES * threads
    numbers = (Slot(None, x, (0, 0, 0), (0,) * len(launch.outer)) for x in (excess, size))
    return Step(Touch(), extents, (whole, *numbers), step.origins, once=len(launch.outer))
