"""What must run before what, in a graph whose vertices fuse.

Two vertices may fuse unless a third must run between them. Searching the whole graph for one at
each fusion is quadratic, so two things cut the search short. The vertices keep a topological order
(Pearce and Kelly's method), outside which no path leads. And each knows where it meets the longest
path, which settles distant pairs, such as a layer and its own backward pass, without a search.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Self


@dataclass(eq=False, kw_only=True)
class Ordered:
    """`size` counts the first vertices that have fused into this one.

    On the longest path, the position `follows` leads here, and this leads to `precedes`.
    """

    turn: int
    before: dict[Self, None] = field(default_factory=dict)
    after: dict[Self, None] = field(default_factory=dict)
    size: int = 1
    follows: float = -inf
    precedes: float = inf

    def is_apart_from(self, other: Self) -> bool:
        """Whether something else must run between the two."""
        first, last = sorted((self, other), key=_turn)
        if last.follows - first.precedes >= first.size + last.size:
            return True
        return any(last in between.after for between in first._reach(last, lambda x: x.after))

    def absorb(self, other: Self) -> None:
        """Takes over the edges of a vertex that is not apart from this one."""
        first, last = sorted((self, other), key=_turn)
        earlier = sorted(last._reach(first, lambda x: x.before), key=_turn)
        later = sorted(first._reach(last, lambda x: x.after), key=_turn)
        turns = sorted(vertex.turn for vertex in (first, last, *earlier, *later))
        for vertex, turn in zip((*earlier, self, other, *later), turns, strict=True):
            vertex.turn = turn

        for vertex in other.before:
            del vertex.after[other]
            if vertex is not self:
                vertex.after[self] = self.before[vertex] = None
        for vertex in other.after:
            del vertex.before[other]
            if vertex is not self:
                vertex.before[self] = self.after[vertex] = None
        self.size += other.size
        self.follows = max(self.follows, other.follows)
        self.precedes = min(self.precedes, other.precedes)

    def _reach(self, end: Self, edges: Callable[[Self], Iterable[Self]]) -> list[Self]:
        """The vertices that these edges lead to, as far as they are placed between the two."""
        low, high = sorted((self.turn, end.turn))
        reached, seen = [self], {self}
        for vertex in reached:
            for neighbour in edges(vertex):
                if low < neighbour.turn < high and neighbour not in seen:
                    seen.add(neighbour)
                    reached.append(neighbour)
        return reached[1:]


def _turn(vertex: Ordered) -> int:
    return vertex.turn


def mark_longest_path(vertices: Sequence[Ordered]) -> None:
    """The vertices are in order, and none has fused yet."""
    depths: dict[Ordered, int] = {}
    for vertex in vertices:
        depths[vertex] = 1 + max((depths[neighbour] for neighbour in vertex.before), default=0)
    candidates: Iterable[Ordered] = vertices
    while (deepest := max(candidates, key=depths.__getitem__, default=None)) is not None:
        deepest.follows = deepest.precedes = depths[deepest]
        candidates = deepest.before
    for vertex in vertices:
        vertex.follows = max([vertex.follows, *(neighbour.follows for neighbour in vertex.before)])
    for vertex in reversed(vertices):
        vertex.precedes = min(
            [vertex.precedes, *(neighbour.precedes for neighbour in vertex.after)]
        )
