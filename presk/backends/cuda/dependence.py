"""Which launches need each other. A graph lets the device run the others at the same time."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field

from presk.lowering.schedule.buffers import Buffer

# A launch may overtake fewer than so many of those before it.
WINDOW = 8

# Bytes of the runner's block, or all of another buffer.
Range = tuple[Buffer | None, int, int]


@dataclass(eq=False)
class Memory:
    """The memory of some launches."""

    written: list[Range] = field(default_factory=list)
    # With what they write.
    touched: list[Range] = field(default_factory=list)

    def conflicts(self, other: Memory) -> bool:
        return _meet(self.written, other.touched) or _meet(self.touched, other.written)

    def extend(self, other: Memory) -> None:
        self.written += other.written
        self.touched += other.touched


def _meet(some: list[Range], others: list[Range]) -> bool:
    return any(
        buffer is other and max(start, low) < min(end, high)
        for buffer, start, end in some
        for other, low, high in others
    )


class Order:
    """Takes groups of launches as the program has them, each of which is a chain of grids."""

    def __init__(self) -> None:
        # Of the latest groups: its memory, the grids up to its end, and a bit for each of the
        # groups that it follows, from itself backwards.
        self._latest: deque[tuple[Memory, int, int]] = deque(maxlen=2 * WINDOW)
        self._conflicts: dict[tuple[Memory, Memory], bool] = {}
        self._count = 0

    def add(self, memory: Memory, grids: int) -> tuple[int, ...]:
        """How far back the grids are that its first one must wait for."""
        waits, follows = [], 1
        for back, (earlier, end, theirs) in enumerate(reversed(self._latest), 1):
            if not follows >> back & 1 and (back >= WINDOW or self._conflict(earlier, memory)):
                waits.append(self._count - end + 1)
                follows |= theirs << back
        self._count += grids
        self._latest.append((memory, self._count, follows & ((2 << 2 * WINDOW) - 1)))
        return tuple(waits)

    def _conflict(self, earlier: Memory, later: Memory) -> bool:
        if (earlier, later) not in self._conflicts:
            self._conflicts[earlier, later] = earlier.conflicts(later)
        return self._conflicts[earlier, later]
