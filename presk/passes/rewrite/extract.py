"""Chooses one node from each class of an e-graph. Costs are whole hundredths, to add up exactly."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterable

from presk.core import ops
from presk.core.ir import Fold, Op
from presk.core.work import Work, work_of
from presk.passes.rewrite.egraph import EGraph, Node, Parameter

UNIT = 100
_POWER = 90
_COSTS = {
    Work.NONE: 1,
    Work.ARITHMETIC: UNIT,
    Work.TRANSCENDENTAL: 2 * UNIT,
    Work.CONTRACTION: 8 * UNIT,
}


def cost(op: Op | Parameter) -> int:
    match op:
        case Parameter():
            return 0
        case ops.Pow():
            return _POWER
        case Fold():
            return _COSTS[Work.CONTRACTION]
    return _COSTS[work_of(op)]


def cheapest(graph: EGraph, shared: Collection[int]) -> dict[int, Node]:
    """For each class, the node that costs least with its operands. A tie goes to the older node.

    An operand among the `shared` classes is free, since it is computed for another reader anyway.
    A node may only read classes that came before its own, which rules out cycles.
    """
    members: dict[int, list[Node]] = {}
    for node in graph.nodes():
        members.setdefault(graph.find(node.number), []).append(node)
    chosen: dict[int, Node] = {}
    to_reader: dict[int, int] = {}
    for number in _by_tree_cost(graph):
        total, _, chosen[number] = min(
            (cost(node.op) + sum(to_reader[arg] for arg in node.args), node.number, node)
            for node in members[number]
            if all(arg in chosen for arg in node.args)
        )
        to_reader[number] = 0 if number in shared else total
    return chosen


def _by_tree_cost(graph: EGraph) -> Iterable[int]:
    """The classes in the order of their cheapest trees, by Knuth's form of Dijkstra's algorithm."""
    readers: dict[int, list[Node]] = {}
    missing: dict[Node, int] = {}
    for node in graph.nodes():
        missing[node] = len(node.args)
        for arg in node.args:
            readers.setdefault(arg, []).append(node)
    ready = sorted((cost(node.op), node.number) for node in missing if not node.args)
    best: dict[int, int] = {}
    while ready:
        total, first = heapq.heappop(ready)
        if (number := graph.find(first)) in best:
            continue
        best[number] = total
        for node in readers.get(number, ()):
            missing[node] -= 1
            if not missing[node]:
                tree = cost(node.op) + sum(best[arg] for arg in node.args)
                heapq.heappush(ready, (tree, node.number))
    return best
