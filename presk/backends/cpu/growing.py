"""Tables for a dimension that grows by one at each call, without writing each of them anew."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.backends.cpu.native import Native, Prepared, usable_cores
from presk.backends.cpu.program import HostProgram
from presk.backends.cpu.texts import by_texts
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.incremental import NEW

SHORTEST = 256
# Lengths of prompts and numbers of texts recur, so the tables of so many are kept.
REMEMBERED = 256


class Growing(Native):
    """For a cached program, whose sizes are all linear in `length` when one token is new.

    Offsets and blocks are chosen for the next power of two. Every word of the table is then linear
    in the length too, so two tables give all those between.
    """

    def __init__(
        self, program: HostProgram, threads: int | None, length: str, *, clang: bool
    ) -> None:
        threads = threads or usable_cores()
        super().__init__(by_texts(program, length, threads), threads, clang=clang)
        self._length = length
        self._lines: dict[tuple[tuple[str, int], ...], tuple[Prepared, Array | None]] = {}

    def prepare(self, dims: Mapping[str, int], room: Mapping[str, int] | None = None) -> Prepared:
        length = dims[self._length]
        top = length if dims[NEW] > 1 else max(SHORTEST, 1 << length.bit_length())
        room = {**dims, self._length: top}
        if (line := self._lines.get(key := tuple(room.items()))) is None:
            full, slope = super().prepare(room), None
            if top > length:
                slope = full.words - super().prepare({**dims, self._length: top - 1}, room).words
            if len(self._lines) >= REMEMBERED:
                self._lines.clear()
            line = self._lines[key] = full, slope
        full, slope = line
        return full if slope is None else replace(full, words=full.words - (top - length) * slope)
