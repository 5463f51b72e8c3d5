"""The memory in which a step keeps the sums of a long sum's pieces."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from presk.backends.cpu.program import Cut, Step
from presk.lowering.graph.summation import Pieces
from presk.types.polynomial import evaluate

# A step with more outputs than a stack of this size holds takes them a part at a time.
STACK_BYTES = 4 << 20


@dataclass(frozen=True)
class Partials:
    """A stack whose entries have room for so many `outputs`."""

    pieces: int
    outputs: int
    bytes: int


def pieces_of(cut: Cut, dims: Mapping[str, int]) -> Pieces:
    return Pieces.of([evaluate(length, dims) for length in cut.lengths], cut.limit)


def partials_of(step: Step, dims: Mapping[str, int], rows: int, tasks: int = 0) -> Partials | None:
    """For blocks of so many rows, if the step's sum is long. `tasks` share its pieces."""
    if step.cut is None or (pieces := pieces_of(step.cut, dims).count) == 1:
        return None
    outputs = math.prod(
        rows if axis == step.row else evaluate(extent, dims)
        for axis, extent in enumerate(step.extents)
        if axis not in step.cut.axes
    )
    each = (pieces.bit_length() + tasks) * len(step.written) * step.cut.stack.dtype.size
    if step.cut.outer is None and not tasks:
        outputs = min(outputs, STACK_BYTES // each)
    return Partials(pieces, outputs, outputs * each)
