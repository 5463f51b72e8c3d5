"""Tables for a dimension that grows by one at each call, without writing each of them anew."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from presk.backends.cpu.native import Native, Prepared
from presk.backends.cpu.program import HostProgram
from presk.lowering.graph.elements import Array
from presk.lowering.schedule.incremental import NEW

SHORTEST = 256


class Growing(Native):
    """For a cached program, whose sizes are all linear in `length` when one token is new.

    Offsets and blocks are chosen for the next power of two. Every word of the table is then linear
    in the length too, so two tables give all those between.
    """

    def __init__(
        self, program: HostProgram, threads: int | None, length: str, *, clang: bool
    ) -> None:
        super().__init__(program, threads, clang=clang)
        self._length = length
        self._room: dict[str, int] = {}
        self._line: tuple[Prepared, Array] | None = None

    def prepare(self, dims: Mapping[str, int], room: Mapping[str, int] | None = None) -> Prepared:
        length = dims[self._length]
        if dims[NEW] > 1:
            return super().prepare(dims)
        top = max(SHORTEST, 1 << length.bit_length())
        room = {**dims, self._length: top}
        if self._line is None or room != self._room:
            full = super().prepare(room)
            shorter = super().prepare({**dims, self._length: top - 1}, room)
            self._room, self._line = room, (full, full.words - shorter.words)
        full, slope = self._line
        return replace(full, words=full.words - (top - length) * slope)
