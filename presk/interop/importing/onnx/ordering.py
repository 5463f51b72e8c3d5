"""An order of a graph's nodes in which a module runs in one piece, if it can."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import groupby


def by_modules(
    nodes: Sequence[int],
    paths: Sequence[Sequence[str]],
    sources: Sequence[Sequence[int]],
    depth: int = 0,
) -> list[int]:
    """`nodes` are in a valid order, in one module so deep. `sources` has those that each reads."""

    def part(k: int) -> str | int:
        return paths[k][depth] if len(paths[k]) > depth else k

    # Each part goes by its first node.
    members: dict[int, list[int]] = {}
    firsts: dict[str | int, int] = {}
    for k in nodes:
        members.setdefault(firsts.setdefault(part(k), k), []).append(k)
    leaders = {k: first for first, own in members.items() for k in own}
    needs = {
        first: {leaders[at] for k in own for at in sources[k] if at in leaders} - {first}
        for first, own in members.items()
    }
    try:
        runs = [members[first] for first in _sorted(needs)]
    except CycleError:  # A module is called again with what others made of its result.
        runs = [list(own) for _, own in groupby(nodes, part)]
    inner = (own if len(own) == 1 else by_modules(own, paths, sources, depth + 1) for own in runs)
    return [k for own in inner for k in own]


def _sorted(needs: dict[int, set[int]]) -> list[int]:
    """The lowest that is ready goes first."""
    sorter, ready, order = TopologicalSorter(needs), list[int](), []
    sorter.prepare()
    while sorter.is_active():
        for k in sorter.get_ready():
            heapq.heappush(ready, k)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    return order
