"""A scatter of windows: its row counts along the summed loops alone, so each row can collect."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from presk.lowering.graph.expressions import Load, Value
from presk.lowering.graph.indexing import Sizes
from presk.types.polynomial import Size


class Counter(NamedTuple):
    """An operand without a buffer: its first value, and its stride along every loop."""

    start: Size
    strides: Sizes


class Windows(NamedTuple):
    """The row of the first term, and the row's step along each summed loop."""

    start: Size
    steps: tuple[int, ...]


def windows_of(
    row: Value, counters: Sequence[Counter | None], summed: Sequence[int]
) -> Windows | None:
    """`counters` goes by the operands' numbers. The steps must be known, and positive."""
    if not isinstance(row, Load) or row.row is not None or not (counter := counters[row.operand]):
        return None
    if any(stride != 0 for axis, stride in enumerate(counter.strides) if axis not in summed):
        return None
    steps = tuple(x for axis in summed if isinstance(x := counter.strides[axis], int) and x > 0)
    return Windows(counter.start, steps) if 0 < len(steps) == len(summed) <= 2 else None
